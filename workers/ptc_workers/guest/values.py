"""Python values on their way out of the worker, where only JSON travels."""

import dataclasses
import datetime
import decimal
import enum
import itertools
import math
import os
import sys
import uuid
from collections.abc import Callable, Mapping, MappingView, Sequence, Set
from typing import Any

import msgspec

from ptc_workers.guest.tables import as_table
from ptc_workers.protocol import Types
from ptc_workers.typed import locate

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode

_MAX_DIGITS = 100_000
"""Writing an int takes quadratic time, and this many digits take about 0.1 s."""
_LONGEST_JSON_INT = 10**4000
_SHAPE_KEYS = 30
_BRIEF_CHARS = 80


class NoJsonForm(Exception):
    """Its message names the value."""


def _as_json(value: Any) -> bytes | None:
    """The encoding of a value, if decoding it gives an equal value."""
    try:
        encoded = _encode(value)
        return encoded if (_decode(encoded) == value) is True else None
    except (TypeError, ValueError, RecursionError):
        return None


def _convert(value: Any, otherwise: Callable[[Any], Any]) -> Any:
    """The natural JSON form of `value`, with `otherwise(part)` for each part that has none."""
    if isinstance(value, enum.Enum):
        return _convert(value.value, otherwise)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) < _LONGEST_JSON_INT else otherwise(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else otherwise(value)
    if isinstance(value, str):
        text = str.__str__(value)
        return text if _as_json(text) else otherwise(text)  # A lone surrogate cannot be encoded.
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return decimal.Decimal(value)  # The encoder writes it as a string.
    if isinstance(value, uuid.UUID | os.PathLike):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        keys = [_convert(key, otherwise) for key in value]
        names = [
            str(key) if isinstance(key, str | decimal.Decimal) else _encode(key).decode() for key in keys
        ]
        if len(set(names)) < len(names) or any(isinstance(key, list | dict | bytes) for key in keys):
            return otherwise(value)
        return {name: _convert(item, otherwise) for name, item in zip(names, value.values(), strict=True)}
    if isinstance(value, Sequence | Set | MappingView) and not isinstance(
        value, bytes | bytearray | memoryview
    ):
        return [_convert(item, otherwise) for item in value]  # type: ignore[union-attr]
    if type(value).__module__.partition(".")[0] == "numpy" and hasattr(value, "tolist"):
        plain = value.tolist()
        return otherwise(value) if type(plain) is type(value) else _convert(plain, otherwise)
    return otherwise(value)


def encode_arguments(args: dict[str, Any], *, allow_bytes: bool = False) -> tuple[bytes, Types]:
    """Raises `NoJsonForm` rather than send a tool anything but what the program meant.

    The table says where bytes and decimals are.
    """
    if encoded := _as_json(args):
        return encoded, {}

    def refuse(value: Any) -> Any:
        if allow_bytes and isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        hint = "; decode it, or encode it as base64" if isinstance(value, bytes | bytearray) else ""
        what = (
            _brief(value)
            if isinstance(value, float | str)
            else repr(value)
            if _needs_await(value)
            else shape(value)
        )
        raise NoJsonForm(f"{what}, which has no JSON form{hint}")

    try:
        converted = _convert(args, refuse)
        return _encode(converted), locate(converted)
    except RecursionError:
        raise NoJsonForm("a value that holds itself or is nested too deeply") from None


def _needs_await(value: Any) -> bool:
    return hasattr(type(value), "__await__")


def render(value: Any) -> tuple[msgspec.Raw, str | None]:
    """A program's value as JSON, and as Python prints it where the JSON loses something."""
    if encoded := _as_json(value):
        return msgspec.Raw(encoded), None
    shown = as_table(value) or _repr(value)
    try:
        return msgspec.Raw(_encode(_convert(value, _repr))), shown
    except RecursionError:
        return msgspec.Raw(_encode(shown)), shown


def _repr(value: Any) -> str:
    digits = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(_MAX_DIGITS)
    try:
        return repr(value).encode(errors="backslashreplace").decode()
    finally:
        sys.set_int_max_str_digits(digits)


def _brief(value: Any) -> str:
    """A short value's `repr`. A long one is not cut, because the host would not recognise half a secret."""
    text = _repr(value)
    return text if len(text) <= _BRIEF_CHARS else f"<a long {type(value).__name__}>"


def shape(value: Any, depth: int = 2) -> str:
    """The keys and types of a value, without its data."""
    if value is None:
        return "None"
    name = type(value).__name__
    if isinstance(value, dict) and depth:
        shown = itertools.islice(value.items(), _SHAPE_KEYS if depth > 1 else _SHAPE_KEYS // 3)
        parts = [f"{_brief(key)}: {shape(item, depth - 1)}" for key, item in shown]
        if len(value) > len(parts):
            parts.append(f"… {len(value) - len(parts)} more")
        return f"{{{', '.join(parts)}}}"
    if isinstance(value, list | tuple):
        inner = (
            f" like {shape(value[0], depth - isinstance(value[0], list | tuple))}" if value and depth else ""
        )
        return f"{name} of {len(value)}{inner}"
    return name
