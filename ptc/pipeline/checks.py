"""What is checked of a call on its way in, and what becomes of its result or error on the way out."""

from typing import Any

import msgspec

from ptc.common.text import encodable
from ptc.errors import LogError, ToolError
from ptc.log.redact import credentials_in_json
from ptc.pipeline.call import Call
from ptc.tools import Arguments
from ptc.tools.encoding import copied
from ptc.tools.registry import RegisteredTool
from ptc.tools.typed_arguments import WrongType
from ptc.tools.typed_results import encode_typed
from ptc.tools.validate import Validator
from ptc_workers.protocol import CallError, Types
from ptc_workers.typed import restore, texts_at, unchanged

_CONTAINERS = frozenset({dict, list})
_MAX_MESSAGE = 100_000


def find_tool(call: Call) -> RegisteredTool:
    """Raises `UNKNOWN_TOOL`, with the nearest names, unless the call's run may use its tool."""
    run = call.run
    if entry := run.tools.get(call.tool):
        return entry
    direct = run.code is None
    message = run.surface.not_direct(call.tool, call.args) if direct else run.surface.unknown(call.tool)
    raise ToolError(message, code="UNKNOWN_TOOL")


def check_arguments(call: Call) -> None:
    """Raises `INVALID_ARGUMENTS`."""
    run, args, validator = call.run, call.args, call.entry.arguments
    if not _CONTAINERS.isdisjoint(map(type, args.values())) and deeper_than(run.limits.depth, args):
        problem: str | None = f"got arguments nested more than {run.limits.depth} deep"
    elif (call.request.types or call.entry.typed.takes_bytes) and run.typed and call.bytes_passed is None:
        problem = _match_types(call) or _problem(call, validator, call.args)
    else:
        problem = None if validator.accepts(args) else _problem(call, validator, args)
    if problem:
        message = f"tools.{call.tool}() {problem}\n{run.surface.sdk.signature(call.tool)}"
        raise ToolError(message, code="INVALID_ARGUMENTS")


def _match_types(call: Call) -> str | None:
    """What is wrong with the bytes and decimals that a program passed, if anything."""
    try:
        call.args, places = call.entry.match_types(call.args, call.request.types or {})
    except WrongType as error:
        return str(error)
    call.bytes_passed = texts_at(call.args, {"bytes": places})
    return None


def arguments_with_bytes(call: Call) -> Arguments:
    """A copy for the handler, in which the bytes that the program passed are bytes again."""
    args: Arguments = restore(copied(call.args), unchanged(call.args, call.bytes_passed or []))
    return args


def encoded_result(call: Call, value: Any) -> tuple[msgspec.Raw, Types]:
    """The result as JSON, and the table of its bytes and decimals. Raises `ToolError`, also if it is too large."""
    encoded, types = encode_typed(value)
    if call.typed_in_result:
        for kind, places in unchanged(value, call.typed_in_result).items():
            types.setdefault(kind, []).extend(places)
    if len(encoded) > call.run.limits.value_bytes:
        size = f"{len(encoded):,} bytes, and the limit is {call.run.limits.value_bytes:,}"
        raise ToolError(f"tools.{call.tool} ran, but its result is {size}; ask for less")
    return encoded, types


def learn_credentials(call: Call, result: bytes | msgspec.Raw) -> None:
    """Have the credentials in a call's result or error marked from now on, before the program can print them."""
    # After a direct call, only the model can pass a token on.
    if found := [*credentials_in_json(bytes(result), token_fields=call.run.code is not None)]:
        call.run.journal.redactor.learn(found)


def schema_note(call: Call, value: Any, encoded: msgspec.Raw) -> str | None:
    """How a result departs from its schema. That is only noted, since the call has happened."""
    validator = call.entry.result
    if validator and not call.request.raw and (value is encoded or not validator.accepts(value)):
        return _problem(call, validator, msgspec.json.decode(encoded))
    return None


def deeper_than(limit: int, value: Any) -> bool:
    level = [value]
    for _ in range(int(limit) + 1):
        containers = [item for item in level if type(item) in _CONTAINERS]
        if not containers:
            return False
        level = [inner for item in containers for inner in (item.values() if type(item) is dict else item)]
    return True


def _problem(call: Call, validator: Validator, value: Any) -> str | None:
    problem = validator.problem(value)
    # The message quotes the start of a value, and half a secret would not be recognised.
    return problem and (validator.problem(call.run.journal.redactor.value(value)) or problem)


def as_tool_error(call: Call, error: BaseException) -> ToolError:
    if isinstance(error, ToolError):
        return error
    if isinstance(error, LogError):
        return ToolError(f"tools.{call.tool} did not run: {error}")
    return ToolError(f"{type(error).__name__}: {error}".removesuffix(": "))


def as_call_error(call: Call, error: BaseException) -> CallError:
    """The error as the log and the worker get it."""
    failure = as_tool_error(call, error)
    details = {str(name): _as_json(detail) for name, detail in failure.details.items()}
    return CallError(failure.code, encodable(str(failure.message)[:_MAX_MESSAGE]), details)


def _as_json(detail: Any) -> Any:
    try:
        return msgspec.json.decode(msgspec.json.encode(detail, enc_hook=repr))
    except (TypeError, ValueError, RecursionError):
        return encodable(repr(detail))
