"""Finds the bytes and decimals in a tool's result, so that the program gets them as such and not as strings."""

import functools
import gc
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import Any
from uuid import UUID

import msgspec
import orjson
from ahocorasick_rs import BytesAhoCorasick

from ptc.errors import ToolError
from ptc.tools.encoding import encode_result, simplify
from ptc_workers.protocol import Types
from ptc_workers.typed import KINDS, locate, value_at

_LEAVES = frozenset({str, int, float, bool, type(None), date, datetime, time, timedelta, UUID, msgspec.Raw})
_PLAIN = _LEAVES | {dict, list, tuple}
_ONLY_PLAIN = (
    orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_COPIED_BYTES = 16_384
"""orjson leaves kilobytes unused behind its result, which adds up over the many small ones of a gather."""
_MAY_BE_TYPED = re.compile(r"'type': '(any|bytes|decimal)'")

_find_nulls = BytesAhoCorasick([b"null"]).find_matches_as_indexes
_encode = msgspec.json.Encoder().encode


def encode_typed(value: Any) -> tuple[msgspec.Raw, Types]:
    """Like `encode_result`, with the table of the result's bytes and decimals."""
    if type(value) in _LEAVES:
        return encode_result(value), {}
    try:
        # It refuses bytes, decimals and keys that are not text, so one pass shows that a result has none of them.
        encoded = orjson.dumps(value, option=_ONLY_PLAIN)
    except orjson.JSONEncodeError:
        pass
    else:
        if len(encoded) < _COPIED_BYTES:
            encoded = bytes(memoryview(encoded))
        # NaN is written as null, so only a result with a null needs the check for it.
        return encode_result(value, lambda _: encoded) if _has_null(encoded) else msgspec.Raw(encoded), {}
    types: Types = {}
    return encode_result(value, functools.partial(_encode_noting, types)), types


def _has_null(encoded: bytes) -> bool:
    """`in` stops at the first match, but takes as long as the encoding to rule one out in a large result."""
    return b"null" in encoded[:_COPIED_BYTES] or (len(encoded) > _COPIED_BYTES and bool(_find_nulls(encoded)))


def _encode_noting(types: Types, value: Any) -> bytes:
    try:
        encoded = _encode(value)
        if _is_plain([value]):
            return encoded
    except TypeError:
        pass  # It has to be simplified, and only once, since it may hold an iterator.
    simple = msgspec.to_builtins(value, builtin_types=(*KINDS, msgspec.Raw), enc_hook=_simplify)
    types.update(_table(simple))
    return _encode(simple)


def _table(value: Any) -> Types:
    return {} if _is_plain([value]) else locate(value)


def _is_plain(level: list[Any]) -> bool:
    """Whether values that have no cycle are only containers and scalars, without bytes or decimals.

    It goes a level at a time, in C. A walk in Python would take many times as long as the encoding.
    """
    while not _LEAVES.issuperset(kinds := set(map(type, level))):
        if not _PLAIN.issuperset(kinds):
            return False
        level = gc.get_referents(*level)
    return True


def _simplify(value: Any) -> Any:
    model: Any = type(value)
    if hasattr(value, "model_dump") and _model_may_be_typed(model):
        native = value.model_dump(by_alias=True, polymorphic_serialization=True, warnings=False)
        return keeping_types(native, lambda: encode_result(value))
    return simplify(value)


def may_be_typed(core_schema: Any) -> bool:
    """Whether a value that pydantic describes so can hold bytes or decimals."""
    return bool(_MAY_BE_TYPED.search(repr(core_schema)))


@functools.lru_cache(1024)
def _model_may_be_typed(model: Any) -> bool:
    return may_be_typed(getattr(model, "__pydantic_core_schema__", None))


def keeping_types(native: Any, as_json: Callable[[], msgspec.Raw]) -> Any:
    """The JSON that pydantic writes for a value, with the bytes and decimals of its dump as Python data."""
    if not (types := _table(holder := [native])):
        return as_json()
    try:
        dumped = [msgspec.json.decode(as_json())]
    except ToolError:
        if "bytes" not in types:
            raise
        return native  # By default a model writes bytes as UTF-8 text, which fails for most.
    for steps in (steps for places in types.values() for steps in places):
        # A serializer of the model's own may have made something other than a string of it.
        if isinstance(value_at(dumped, steps), str) and (kept := value_at(holder, steps)) is not None:
            value_at(dumped, steps[:-1])[steps[-1]] = kept
    return dumped[0]
