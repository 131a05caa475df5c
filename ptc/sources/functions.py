"""Python functions as tools."""

from __future__ import annotations

import functools
import inspect
import os
import weakref
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, NoReturn, TypedDict, TypeVar, Unpack, overload

import msgspec

from ptc.errors import OutcomeUnknown, SettingsError, ToolError
from ptc.sources.modules import run_file
from ptc.sources.outcomes import may_have_acted
from ptc.sources.signature import as_async, read_signature
from ptc.tools import Arguments, Context, Schema, Tool
from ptc.tools.encoding import copied

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__ptc_tool__"
_wrappers: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


class Flags(TypedDict, total=False):
    """The fields of `Tool` that a tool's author sets."""

    description: str
    source: str
    read_only: bool
    approval: Literal["allow", "ask"]
    concurrent: bool
    idempotent: bool
    look_ahead: bool
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None


@overload
def tool(function: F, /, *, name: str | None = None, **flags: Unpack[Flags]) -> F: ...
@overload
def tool(*, name: str | None = None, **flags: Unpack[Flags]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, **flags: Unpack[Flags]) -> Any:
    """Mark a function or method as a tool, with or without options. It stays callable as before."""
    _check(flags)
    if function is None:
        return functools.partial(tool, name=name, **flags)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(function.__func__, name=name, **flags))
    if not callable(function):
        raise SettingsError(f'ptc.tool takes a function and keywords such as name="...", not {function!r}')
    marked = _wrapper(function)
    setattr(marked, _MARK, {**(_options(function) or {}), **flags, **({"name": name} if name else {})})
    return marked


def as_tool(function: Callable[..., Any] | Tool) -> Tool:
    """The tool for any callable, marked or not, with schemas from its annotations and docstring."""
    if isinstance(function, Tool):
        return function
    if not callable(function):
        raise SettingsError(f"a tool must be a function or a ptc.Tool, not {function!r}")
    from ptc.sources.conversion import Parameters, Result  # imports pydantic

    signature = read_signature(function)
    fields = {"name": signature.name, "description": signature.description, **(_options(function) or {})}
    if fields["name"] == "<lambda>":
        raise SettingsError('a lambda has no name to be called by; pass ptc.tool(the_lambda, name="...")')
    parameters, result = Parameters(signature), Result(signature)
    call, convert, encode = as_async(_unwrapped(function)), parameters.convert, result.encode
    injected, positional = signature.context, signature.positional

    async def handler(arguments: Arguments, context: Context) -> Any:
        keywords = convert(arguments)
        if injected:
            keywords = {**keywords, injected: context}
        leading, keywords = signature.split(keywords) if positional else ((), keywords)
        try:
            result = await call(*leading, **keywords)
        except (Exception, SystemExit) as error:
            _raise_for_pipeline(error)
        return encode(result) if encode else result

    return Tool(
        handler=handler,
        input_schema=parameters.schema,
        output_schema=result.schema,
        takes_bytes=parameters.takes_bytes,
        **fields,
    )


def schema_tool(
    name: str,
    input_schema: Schema,
    function: Callable[..., Any | Awaitable[Any]],
    *,
    output_schema: Schema | None = None,
    **flags: Unpack[Flags],
) -> Tool:
    """A tool from a JSON Schema and a callable, sync or async, which gets the arguments as keywords."""
    _check(flags)
    if not isinstance(input_schema, dict) or not callable(function):
        raise SettingsError(f"the tool {name} needs a JSON Schema, as a dict, and then a function")
    call = as_async(function)

    async def handler(arguments: Arguments, context: Context) -> Any:
        copy = copied(arguments)
        try:
            return await call(**copy)
        except (Exception, SystemExit) as error:
            _raise_for_pipeline(error)

    flags.setdefault("description", str(input_schema.get("description", "")))
    return Tool(name=name, handler=handler, input_schema=input_schema, output_schema=output_schema, **flags)


def load_tools(path: str | os.PathLike[str]) -> list[Tool]:
    """Run a Python file, and return the marked functions and the `Tool`s that it defines or imports."""
    values = {id(value): value for value in vars(run_file(path)).values()}.values()
    found = [value for value in values if isinstance(value, Tool) or _options(value) is not None]
    if not found:
        raise SettingsError(f"{path} has no tools; mark its functions with @ptc.tool")
    try:
        return [as_tool(value) for value in found]
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from error


def _wrapper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A new object to hold the options, so that one function can be several tools, and a bound method can be one."""
    if not inspect.isroutine(function):
        return functools.partial(function)

    async def awaiting(*args: Any, **keywords: Any) -> Any:
        return await function(*args, **keywords)

    def calling(*args: Any, **keywords: Any) -> Any:
        return function(*args, **keywords)

    wrapper = functools.wraps(function)(awaiting if inspect.iscoroutinefunction(function) else calling)
    _wrappers.add(wrapper)
    return wrapper


def _unwrapped(function: Any) -> Any:
    """The function behind a wrapper of ours, which would only slow each call."""
    is_ours = inspect.isfunction(function) and function in _wrappers
    return function.__wrapped__ if is_ours else function


def _options(function: Any) -> dict[str, Any] | None:
    """What `tool` was told of a function, or of the one behind a partial. None if it was never marked."""
    if inspect.ismethod(function):
        return _options(function.__func__)
    # Looked up statically, since `getattr` would load a lazy proxy, and a mock has every attribute.
    options: dict[str, Any] | None = inspect.getattr_static(function, _MARK, None)
    if options is None and isinstance(function, functools.partial):
        return _options(function.func)
    return options


def _check(flags: Flags) -> None:
    if unknown := sorted(flags.keys() - Flags.__optional_keys__):
        known = ", ".join(Flags.__annotations__)
        raise SettingsError(f"a tool has no option {unknown[0]!r}; the options are {known}")
    try:
        msgspec.convert(flags, Flags)
    except msgspec.ValidationError as error:
        raise SettingsError(f"a tool's options are wrong: {error}") from None


def _raise_for_pipeline(error: BaseException) -> NoReturn:
    """Raise a function's exception again, as `OutcomeUnknown` if the function may have acted before it failed."""
    if isinstance(error, SystemExit):
        # `sys.exit` in a task would stop the event loop, and every session with it.
        raise ToolError(f"the tool called sys.exit({error.code!r})") from error
    if isinstance(error, OutcomeUnknown) or not may_have_acted(error):
        raise error
    if isinstance(error, ToolError):
        raise OutcomeUnknown(error.message, code=error.code, details=error.details) from error
    raise OutcomeUnknown(f"{type(error).__name__}: {error}".removesuffix(": ")) from error
