"""What a function's signature and docstring say about it as a tool."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import docstring_parser

from ptc.errors import SettingsError
from ptc.sources.threads import in_daemon_thread
from ptc.tools import Context, Schema

_GOOGLE_ARGUMENTS = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):[ \t]*\n(?:[ \t].*\n?|\n)*", re.MULTILINE
)
# From Python 3.14 on, reading a signature evaluates its annotations. Format 3 (FORWARDREF) lets names be missing.
_LAZY_ANNOTATIONS: dict[str, Any] = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}


@dataclass(frozen=True)
class Signature:
    """A function with its annotations evaluated. A missing annotation is `Any`."""

    name: str
    description: str
    parameters: list[Parameter]
    """Those that the model fills in, with `*args` and `**kwargs`."""
    descriptions: dict[str, str]
    context: str | None
    """The parameter that receives the `Context`."""
    positional: list[Parameter]
    """Those that must be passed by position: the positional-only ones, or `*args` and all before it."""
    withheld: frozenset[str]
    """The names that a partial has bound, and the context's. `**kwargs` must not be a way to set them."""
    returns: Any

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Arguments by name, as the positional ones and the keywords to call the function with."""
        leading, keywords = [], dict(arguments)
        for parameter in self.positional:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                leading += keywords.pop(parameter.name, ())
            else:
                leading.append(keywords.pop(parameter.name, parameter.default))
        return leading, keywords

    def document(self, schema: Schema) -> Schema:
        """Give each property of the input schema its text from the docstring, unless it has its own."""
        for name, field in schema.setdefault("properties", {}).items():
            if text := self.descriptions.get(name) or self.descriptions.get(f"*{name}"):
                field.setdefault("description", text)
        return schema


def read_signature(function: Callable[..., Any]) -> Signature:
    """Works on functions, bound methods, partials and callable objects. What a partial binds is hidden."""
    target, bound = function, set[str]()
    while isinstance(target, functools.partial):
        bound |= set(target.keywords)
        target = target.func
    name = getattr(function, "__name__", None) or getattr(target, "__name__", type(target).__name__)
    documented = target
    if not inspect.isroutine(target) and not inspect.isclass(target) and not hasattr(target, "__wrapped__"):
        target = target.__call__  # type: ignore[operator]
    try:
        signature = inspect.signature(function, **_LAZY_ANNOTATIONS)
        hints = _hints(signature, inspect.unwrap(target))
    except Exception as error:
        raise SettingsError(
            f"the signature of the tool {name} cannot be read: {error}. "
            "Each name in its parameters' annotations must be defined in its module, outside TYPE_CHECKING."
        ) from error
    parameters = [
        parameter.replace(annotation=hints.get(parameter.name, Any))
        for parameter in signature.parameters.values()
        if parameter.name not in bound
    ]
    variadic = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters)
    last_positional = Parameter.VAR_POSITIONAL if variadic else Parameter.POSITIONAL_ONLY
    context = next((parameter.name for parameter in parameters if _is_context(parameter.annotation)), None)
    description, descriptions = _docstring((target.__doc__ and target) or documented)
    return Signature(
        name=name,
        description=description,
        parameters=[parameter for parameter in parameters if parameter.name != context],
        descriptions=descriptions,
        context=context,
        positional=[parameter for parameter in parameters if parameter.kind <= last_positional],
        withheld=frozenset(bound | {context} if context else bound),
        returns=hints.get("return", Any),
    )


def as_async(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """`function` itself if it is async, or else one that calls it in a thread and drains a generator."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return function

    async def threaded(*args: Any, **keywords: Any) -> Any:
        def call() -> Any:
            result = function(*args, **keywords)
            return list(result) if isinstance(result, Iterator) else result

        result = await in_daemon_thread(call)
        if isinstance(result, AsyncIterator):
            return [item async for item in result]
        # A lambda or a plain decorator around an async function looks synchronous.
        return await result if inspect.isawaitable(result) else result

    return threaded


def inline_root(schema: Schema) -> Schema:
    """Put the definition that a schema merely refers to at its top, where consumers look for `properties`."""
    if "$ref" not in schema:
        return schema
    definitions = dict(schema["$defs"])
    name = schema["$ref"].rpartition("/")[2]
    root = definitions[name]
    if repr(schema["$ref"]) not in repr(definitions):
        del definitions[name]
    return {**root, "$defs": definitions} if definitions else dict(root)


def _hints(signature: inspect.Signature, target: Any) -> dict[str, Any]:
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    module = getattr(sys.modules.get(target.__module__), "__dict__", {})
    namespace = getattr(target, "__globals__", module)

    def evaluated(annotations: dict[str, Any]) -> dict[str, Any]:
        written = {name: hint for name, hint in annotations.items() if hint is not Parameter.empty}
        return get_type_hints(SimpleNamespace(__annotations__=written), namespace, include_extras=True)

    hints = evaluated(annotations)
    # A type that is imported only under `TYPE_CHECKING` does not exist now. A result can do without its type.
    with contextlib.suppress(NameError):
        hints |= evaluated({"return": signature.return_annotation})
    return hints


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(hint)))
    return hint is Context


def _docstring(function: Any) -> tuple[str, dict[str, str]]:
    """The description, with what the docstring says of the result and of failures, and each parameter's."""
    text = inspect.getdoc(function) or ""
    parsed = docstring_parser.parse(text)
    descriptions = {entry.arg_name: entry.description for entry in parsed.params if entry.description}
    if parsed.style is docstring_parser.DocstringStyle.GOOGLE and parsed.meta:
        # The parser drops what it does not know, such as a `Warning:` or a last paragraph.
        return _GOOGLE_ARGUMENTS.sub("", text).strip(), descriptions
    paragraphs = [(parsed.description or "").strip()]
    for section in parsed.meta:
        if section.description and section not in parsed.params:
            raised = f" {section.type_name}" if section in parsed.raises else ""
            paragraphs.append(f"{section.args[0].capitalize()}{raised}: {section.description}")
    return "\n\n".join(filter(None, paragraphs)), descriptions
