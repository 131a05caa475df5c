"""A user's JSON, YAML or TOML, read as plain JSON data. An error names the file and the line."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from typing import TYPE_CHECKING, Any

from ptc.errors import SettingsError

if TYPE_CHECKING:
    from collections.abc import Iterator

    import yaml

MAX_BYTES = 64 * 2**20
MAX_YAML_VALUES = 5_000_000
"""An alias counts as a copy of its anchor, since code that walks the data visits it again."""
MAX_JSONC_CHARACTERS = 256_000
"""Longer JSON must be strict, because the parser for comments and trailing commas is slow."""

_WORDS = {"": None, "~": None} | {
    spell(word): value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spell in (str.lower, str.title, str.upper)
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")


def read_data(path: str | os.PathLike[str]) -> Any:
    """The content of a JSON, YAML or TOML file, as `parse_data` reads it."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}.") from None
    return parse_data(content, os.fspath(path))


def parse_data(content: bytes, name: str) -> Any:
    """JSON, which may have comments and trailing commas, YAML or TOML. Raises `SettingsError`, citing `name`.

    The suffix of `name` gives the format; without a known one, what starts with a bracket is JSON.
    A key given twice is an error. In YAML, keys are strings, and so are `no`, `0123`, `12:30` and dates.
    """
    if len(content) > MAX_BYTES:
        raise SettingsError(f"{name}: is larger than {MAX_BYTES >> 20} MB.")
    try:
        text = content.decode("utf-8-sig")
        if name.lower().endswith(".toml"):
            import tomllib

            return tomllib.loads(text)
        if name.lower().endswith((".yaml", ".yml")):
            return _yaml(text, name)
        if name.lower().endswith((".json", ".jsonc")) or text.lstrip().startswith(("{", "[", "/")):
            return _json(text)
        return _yaml(text, name)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"{name}, line {line}: not UTF-8; save the file in that encoding.") from None
    except json.JSONDecodeError as error:
        raise SettingsError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except ValueError as error:
        raise SettingsError(f"{name}: {error}.") from None
    except RecursionError:
        raise SettingsError(f"{name}: is nested too deeply.") from None


def _json(text: str) -> Any:
    hooks: dict[str, Any] = {"object_pairs_hook": _unique, "parse_constant": _refuse}
    try:
        return json.loads(text, **hooks)
    except json.JSONDecodeError as error:
        if len(text) > MAX_JSONC_CHARACTERS:
            error.msg += (
                f" (above {MAX_JSONC_CHARACTERS:,} characters, comments and trailing commas are not read)"
            )
        if len(text) > MAX_JSONC_CHARACTERS or not text:
            raise
    import json5

    value, fault, position = json5.parse(text, **hooks)
    if fault:
        raise json.JSONDecodeError(fault.removeprefix("<string>:").lstrip("0123456789 "), text, position)
    return value


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value; quote it if it is text")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'the key "{key}" is given twice in one object')
    return found


def _yaml(text: str, name: str) -> Any:
    import yaml

    reader = _YamlReader(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    try:
        return reader.document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SettingsError(f"{name}, line {line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise SettingsError(f"{name}: not valid YAML: {str(error).splitlines()[0]}.") from None
    except ValueError as error:
        raise SettingsError(f"{name}, line {reader.line}: {error}.") from None


class _YamlReader:
    """Builds JSON data from the events of libyaml's parser.

    PyYAML's own loaders follow YAML 1.1, accept a repeated key, and take four times as long. The loaders for YAML 1.2
    (ruamel.yaml, yamlcore, py-yaml12) read `0123` as the number 123, and give keys and values that JSON cannot hold.
    """

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0
        self.line = 1

    def document(self) -> Any:
        self._next()
        if self._next()[0] == "StreamEnd":
            return None
        value = self._value(*self._next())
        self._next()
        if self._next()[0] != "StreamEnd":
            raise ValueError("a second document starts here, and a file holds one")
        return value

    def _next(self) -> tuple[str, Any]:
        event: Any = next(self._events)
        self.line = event.start_mark.line + 1
        return type(event).__name__.removesuffix("Event"), event

    def _value(self, kind: str, event: Any) -> Any:
        before = self._count
        if kind == "Alias":
            if event.anchor not in self._anchors:
                raise ValueError(f"*{event.anchor} names no finished anchor; quote it if it is text")
            value, size = self._anchors[event.anchor]
            self._count += size
            if self._count > MAX_YAML_VALUES:
                raise ValueError(f"aliases expand to more than {MAX_YAML_VALUES:,} values")
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise ValueError(f"the tag {event.tag} is not supported; quote it if it is text")
        self._count += 1
        if kind == "Scalar":
            value = event.value if event.style or event.tag else _plain(event.value)
        elif kind == "MappingStart":
            value = self._mapping()
        else:
            value = []
            while (item := self._next())[0] != "SequenceEnd":
                value.append(self._value(*item))
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _mapping(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while (item := self._next())[0] != "MappingEnd":
            kind, key = item
            if kind != "Scalar":
                raise ValueError("a key must be plain text")
            if key.value in found:
                raise ValueError(f'the key "{key.value}" is given twice')
            found[key.value] = self._value(*self._next())
        merged = found.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise ValueError("<< merges mappings only")
            found = base | found
        return found


def _plain(text: str) -> Any:
    return json.loads(text) if _NUMBER.fullmatch(text) else _WORDS.get(text, text)
