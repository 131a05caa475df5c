"""JSON Schemas from a function's annotations, and the conversion of its arguments and result, by pydantic."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import abc
from collections.abc import Callable, Iterator
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, Optional, ParamSpecArgs, Union, Unpack, get_args, get_origin

import msgspec
import typing_extensions
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import SchemaError, to_jsonable_python

from ptc.errors import SettingsError, ToolError
from ptc.sources.signature import Signature, inline_root
from ptc.tools import Arguments, Schema
from ptc.tools.encoding import copied, encode_result
from ptc.tools.typed_arguments import BYTES, PYTHON_TYPE
from ptc.tools.typed_results import keeping_types, may_be_typed
from ptc_workers.typed import locate

_REST = "**"
_STREAMS = (
    abc.Iterable,
    abc.Iterator,
    abc.Generator,
    abc.AsyncIterable,
    abc.AsyncIterator,
    abc.AsyncGenerator,
)
_DUMP_OPTIONS: Any = {"by_alias": True, "polymorphic_serialization": True, "warnings": False}
_CUSTOM_OUTPUT = ("serialization", "serialization_alias", "serialization_exclude", "computed_fields")


class Parameters:
    """The input schema of a function, and the conversion of JSON arguments to its keywords."""

    def __init__(self, signature: Signature) -> None:
        fields: dict[str, Any] = {}
        for parameter in signature.parameters:
            fields |= _fields(parameter)
        record = typing_extensions.TypedDict("Arguments", fields)  # type: ignore[misc]
        # Nested records inherit this, so a misspelt key in one is refused and not dropped.
        config = ConfigDict(extra="forbid", val_json_bytes="base64", ser_json_bytes="base64")
        with _deriving(f"the parameters of the tool {signature.name}"):
            adapter = TypeAdapter(with_config(config)(record))
            self.schema = signature.document(_schema(adapter, "validation"))
        del self.schema["title"]
        properties = self.schema["properties"]
        self._open = _REST in properties
        if self._open:
            self.schema["additionalProperties"] = properties.pop(_REST).get("additionalProperties", True)
        for parameter in signature.parameters:
            if parameter.name in properties and not isinstance(parameter.default, FieldInfo):
                properties[parameter.name] |= _shown_default(parameter)
            if parameter.kind is Parameter.VAR_POSITIONAL:
                properties[parameter.name]["x-variadic"] = True
        # A withheld name is sorted with the named ones, where it is refused as undeclared.
        self._named = signature.withheld.union(properties)
        self._validator = adapter.validator
        self.takes_bytes = PYTHON_TYPE in repr(self.schema)
        self._scalars = _scalars(signature.parameters)

    def convert(self, arguments: Arguments) -> Arguments:
        """The keywords for the function. They are `arguments` itself if all are scalars, and otherwise a deep copy."""
        scalars = self._scalars
        if scalars is not None:
            for name, value in arguments.items():
                if type(value) not in scalars.get(name, ()):
                    break
            else:
                return arguments
        if self._open:
            rest = {name: value for name, value in arguments.items() if name not in self._named}
            arguments = {name: arguments[name] for name in arguments if name not in rest} | {_REST: rest}
        try:
            if self.takes_bytes and locate(arguments):
                # As JSON they would be strings again, which a union with `str` or a nested model would misread.
                keywords: Arguments = self._validator.validate_python(arguments, strict=False)
            else:
                keywords = self._validator.validate_json(msgspec.json.encode(arguments))
        except ValidationError as error:
            raise ToolError(_problems(error), code="INVALID_ARGUMENTS") from None
        keywords.update(keywords.pop(_REST, ()))
        return keywords


class Result:
    """The output schema of a function, if its annotation says anything, and the encoding of its result."""

    def __init__(self, signature: Signature) -> None:
        hint = signature.returns
        if get_origin(hint) in _STREAMS and get_args(hint):
            hint = list[get_args(hint)[0]]  # type: ignore[misc]
        config = ConfigDict(extra="allow", arbitrary_types_allowed=True, ser_json_bytes="base64")
        with _deriving(f"the result of the tool {signature.name}"):
            # A record takes no configuration from its own adapter, only from that of a type around it.
            adapter = TypeAdapter(list[hint], config=config)  # type: ignore[valid-type]
            if not adapter.pydantic_complete:
                # One of its fields has a type that is imported only under `TYPE_CHECKING`.
                adapter = TypeAdapter(list[Any], config=config)
            outer = _schema(adapter, "serialization")
        definitions = {"$defs": outer["$defs"]} if "$defs" in outer else {}
        self.schema = inline_root(outer["items"] | definitions) or None
        self.encode: Callable[[Any], Any] | None = None
        """Only where the annotation changes how the result is written."""
        if _customises_output(adapter.core_schema):
            self._adapter = adapter
            self.encode = self._dump_typed if may_be_typed(adapter.core_schema) else self._dump_json

    def _dump_json(self, value: Any) -> Any:
        return encode_result(value, lambda value: self._adapter.dump_json([value], **_DUMP_OPTIONS)[1:-1])

    def _dump_typed(self, value: Any) -> Any:
        """As Python data, so that the pipeline can tell where its bytes and decimals are."""
        (native,) = self._adapter.dump_python([value], **_DUMP_OPTIONS)
        return keeping_types(native, functools.partial(self._dump_json, value))


class _Generator(GenerateJsonSchema):
    """Leaves out titles, which repeat names, and describes a result as it is really encoded."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def emit_warning(self, kind: Any, detail: str) -> None:
        """Stay silent about a default that JSON cannot show."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        if self.mode == "serialization" and field["type"] != "typed-dict-field":
            return field.get("serialization_exclude_if") is None
        return super().field_is_required(field, total)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return (
            {} if self.mode == "serialization" else super().handle_invalid_for_json_schema(schema, error_info)
        )

    def bytes_schema(self, schema: Any) -> Schema:
        generated = super().bytes_schema(schema)
        if generated["format"] == "base64url" or self.mode == "serialization":
            return dict(BYTES)
        # A nested model reads the string of a direct call as UTF-8 text.
        return generated | {PYTHON_TYPE: "bytes"}

    def decimal_schema(self, schema: Any) -> Schema:
        generated = super().decimal_schema(schema)
        return {"type": "string", PYTHON_TYPE: "Decimal"} if self.mode == "serialization" else generated

    def generate_inner(self, schema: Any) -> Schema:
        generated = super().generate_inner(schema)
        if generated.get("format") in ("base64", "base64url", "password"):
            # Types such as `Base64Bytes` are defined as text on the outside.
            generated.pop(PYTHON_TYPE, None)
        return generated

    def date_schema(self, schema: Any) -> Schema:
        return self._with_date_pattern(super().date_schema(schema))

    def datetime_schema(self, schema: Any) -> Schema:
        return self._with_date_pattern(super().datetime_schema(schema))

    def _with_date_pattern(self, generated: Schema) -> Schema:
        """Require a year and a dash, or pydantic would read "20240101" as seconds since 1970."""
        return generated | {"pattern": "^[0-9]{4}-"} if self.mode == "validation" else generated

    def model_schema(self, schema: Any) -> Schema:
        return self._closed(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> Schema:
        return self._closed(super().dataclass_schema(schema), schema["cls"])

    def _closed(self, generated: Schema, cls: type) -> Schema:
        """An instance has just its class's fields, but one of a subclass may stand in for it."""
        if "properties" not in generated:
            return generated
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        if self.mode == "validation":
            # By default a model drops a misspelt key. One with computed fields must take its own output back.
            if "extra" not in config and not getattr(cls, "model_computed_fields", None):
                generated["additionalProperties"] = False
        elif cls.__subclasses__():
            generated.pop("additionalProperties", None)
        elif config.get("extra") != "allow":
            generated["additionalProperties"] = False
        return generated


def _schema(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> Schema:
    return adapter.json_schema(mode=mode, schema_generator=_Generator)


@contextlib.contextmanager
def _deriving(what: str) -> Iterator[None]:
    """Lets pydantic read `typing.TypedDict`, and turns its refusals into ours.

    On Python 3.11 it refuses that class, at any depth, only because a subclass cannot inherit its base's
    pydantic settings there. It has no public switch for this.
    """
    from pydantic._internal import _generate_schema

    if sys.version_info < (3, 12):
        _generate_schema._SUPPORTS_TYPEDDICT = True
    try:
        yield
    except (PydanticUserError, SchemaError, NameError) as error:
        cause = str(error).partition("\n")[0].partition(" Set `arbitrary")[0]
        raise SettingsError(
            f"{what} cannot be described in JSON Schema: {cause} "
            "Use JSON types, records or pydantic models; objects such as connections belong in ptc.Context."
        ) from error
    finally:
        _generate_schema._SUPPORTS_TYPEDDICT = sys.version_info >= (3, 12)


def _fields(parameter: Parameter) -> dict[str, Any]:
    """One parameter as fields of a TypedDict."""
    hint = parameter.annotation
    if parameter.kind is Parameter.VAR_KEYWORD:
        if get_origin(hint) not in (Unpack, typing_extensions.Unpack):
            return {_REST: NotRequired[dict[str, hint]]}  # type: ignore[valid-type]
        (record,) = get_args(hint)
        hints = typing_extensions.get_type_hints(record, include_extras=True)
        return {
            key: hint if key in record.__required_keys__ else NotRequired[hint] for key, hint in hints.items()
        }
    if parameter.kind is Parameter.VAR_POSITIONAL:
        # `*args: *tuple[int, str]` and `*args: P.args` give no one type for the items.
        uniform = get_origin(hint) is not Unpack and not isinstance(hint, ParamSpecArgs)
        return {parameter.name: NotRequired[list[hint if uniform else Any]]}  # type: ignore[misc]
    if parameter.default is None and get_origin(hint) is not Annotated:
        hint = Optional[hint]  # noqa: UP045 - `|` fails on some hints
    if get_origin(hint) is Annotated and (
        texts := [note for note in hint.__metadata__ if isinstance(note, str)]
    ):
        hint = Annotated[hint, Field(description=texts[-1])]
    if isinstance(parameter.default, FieldInfo):
        return {parameter.name: Annotated[hint, parameter.default]}
    return {parameter.name: hint if parameter.default is Parameter.empty else NotRequired[hint]}


def _shown_default(parameter: Parameter) -> Schema:
    with contextlib.suppress(ValueError):
        if parameter.default is not Parameter.empty:
            shown = to_jsonable_python(parameter.default)
            # Infinity has no JSON form, and a set's order would differ from run to run.
            if copied(shown) == shown and not isinstance(parameter.default, abc.Set):
                return {"default": shown}
    return {}


def _scalars(parameters: list[Parameter]) -> dict[str, set[type]] | None:
    """By parameter, the types of value that need no conversion. None if pydantic has defaults to fill."""
    types = {}
    for parameter in parameters:
        hint = parameter.annotation
        if any(
            isinstance(note, FieldInfo) for note in (parameter.default, *getattr(hint, "__metadata__", ()))
        ):
            return None
        members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            types[parameter.name] = {
                kind for kind in (str, int, float, bool, NoneType) if kind in members or hint is Any
            }
    return types


def _customises_output(node: Any) -> bool:
    """Whether a core schema has aliases or serializers. Without them, a value alone decides its JSON."""
    if isinstance(node, dict):
        return any(map(node.get, _CUSTOM_OUTPUT)) or _customises_output(list(node.values()))
    return isinstance(node, list | tuple) and any(map(_customises_output, node))


def _problems(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(str(step) for step in problem['loc'] if step != _REST) or 'arguments'}: {problem['msg']}"
        for problem in error.errors(include_url=False)[:5]
    )
