"""The format of a log: events to lines and back.

A line is an event's JSON with three changes. Its secrets are replaced by marks, and sealed. Its large or repeated
fields are stored beside the log. It ends with a checksum. A line of version 1 has no seals and no checksum, and
lines of version 2 may follow it.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Container, Iterable, Iterator
from zlib import crc32

import msgspec
from msgspec import Raw

from ptc.errors import LogError
from ptc.log.events import VERSION, CallEnded, Event, Opened
from ptc.log.redact import Redactor
from ptc.log.sealing import marked_line, with_sealed_seeds
from ptc.log.store import LogStore, LogWriter

LARGE = 64_000
"""A field whose JSON has more bytes than this is stored beside the log, under its SHA-256."""
_WORTH_SHARING = 2_000
"""So is a field of more bytes than this, from the second time that it occurs."""

_STORED = b'{"stored":'
_DIGEST = re.compile("[0-9a-f]{64}")
_CHECKED = b'%b,"crc":"%08x"}\n'
_CHECKSUM = re.compile(rb',"crc":"([0-9a-f]{8})"}')
_CHECKSUM_BYTES = 18

_encoder = msgspec.json.Encoder()
_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_event: Callable[[bytes], Event] = msgspec.json.Decoder(Event).decode


def encode(events: Iterable[Event], redactor: Redactor) -> bytes:
    """One line for each event, still with its secrets and large values."""
    return _encoder.encode_lines(with_sealed_seeds(events, redactor))


def encode_again(event: Event) -> bytes:
    """The line of an event that was read from a log."""
    return _encoder.encode(event) + b"\n"


def are_few_and_short(data: bytes) -> bool:
    """Whether these lines take about a millisecond at most to format, and none has a value to store beside the log."""
    return len(data) <= 4 * LARGE and max(map(len, data.split(b"\n"))) <= _WORTH_SHARING


class LineFormatter:
    """Turns what `encode` gave into what a store may hold, for one session."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._stored: set[str] = set()

    def format(self, data: bytes, writer: LogWriter, redactor: Redactor | None) -> bytes:
        """`writer` gets the values that go beside the log. Lines from `encode_again` need no redactor."""
        lines = data.split(b"\n")[:-1]
        if redactor and redactor.secrets.may_be_in(data):
            lines = [marked_line(line, redactor) for line in lines]
        if len(data) > _WORTH_SHARING and max(map(len, lines)) > _WORTH_SHARING:
            lines = [
                self._without_values(line, writer) if len(line) > _WORTH_SHARING else line for line in lines
            ]
        return b"".join([_CHECKED % (line[:-1], crc32(line)) for line in lines])

    def _without_values(self, line: bytes, writer: LogWriter) -> bytes:
        fields, stored = _fields(line), {}
        for name, value in fields.items():
            if len(value) > LARGE or (len(value) > _WORTH_SHARING and self._is_repeated(value)):
                digest = stored[name] = hashlib.sha256(value).hexdigest()
                if digest not in self._stored:
                    writer.put_value(digest, bytes(value))
                    self._stored.add(digest)
        if not stored:
            return line
        return _encoder.encode(
            {"stored": stored} | {name: fields[name] for name in fields if name not in stored}
        )

    def _is_repeated(self, value: Raw) -> bool:
        """A wrong yes, for two values with one checksum, only moves a value out of its line."""
        count = len(self._seen)
        self._seen.add(crc32(value))
        return len(self._seen) == count


def decode(
    store: LogStore, id: str, lines: Iterable[bytes], first: int, deferred: Container[tuple[int, int]] = ()
) -> Iterator[Event]:
    """The events of a session's lines, which start at the number `first`. Damage raises `LogError`.

    `deferred` has the run and number of each call whose stored result is fetched only when someone needs it.
    """
    values: dict[str, Raw] = {}
    for number, line in enumerate(lines, first):
        try:
            if checksum := _CHECKSUM.fullmatch(line, len(line) - _CHECKSUM_BYTES):
                line = line[:-_CHECKSUM_BYTES] + b"}"
                if crc32(line) != int(checksum[1], 16):
                    raise ValueError("it does not match its checksum")
            if number == 1 and (version := msgspec.json.decode(_fields(line)["version"])) > VERSION:
                raise LogError(f"session {id} has log format {version}, and this ptc reads up to {VERSION}")
            event = (
                _with_values(line, store, id, values, deferred) if line.startswith(_STORED) else _event(line)
            )
            if event.seq != number or isinstance(event, Opened) != (number == 1):
                raise ValueError(f"event {event.seq} is out of place")
        except (ValueError, KeyError, TypeError, msgspec.DecodeError) as error:
            raise _damaged(id, number, error) from None
        yield event


def check_torn(id: str, number: int, tail: bytes) -> None:
    """Raise `LogError` if what follows the last line break is a whole line whose own line break was damaged.

    Dropping it as torn could lose the record of a write. A write that is cut short can end in zero bytes.
    """
    for checksum in _CHECKSUM.finditer(tail):
        whole = crc32(tail[: checksum.start()] + b"}") == int(checksum[1], 16)
        if whole and tail[checksum.end() :].strip(b"\0"):
            raise _damaged(id, number, "its line break has changed")


def value_names(line: bytes) -> dict[str, str]:
    """The fields of a line that are stored beside the log, each with the name of its value."""
    if not line.startswith(_STORED):
        return {}
    return msgspec.json.decode(_fields(line)["stored"], type=dict[str, str])


def _with_values(
    line: bytes, store: LogStore, id: str, values: dict[str, Raw], deferred: Container[tuple[int, int]]
) -> Event:
    """`values` holds those that were read before. Calls with one answer share one copy of it."""
    fields = _fields(line)
    del fields["stored"]
    names = value_names(line)
    if deferred and [*names] == ["value"]:
        event = _event(_encoder.encode(fields))
        if isinstance(event, CallEnded) and (event.run, event.n) in deferred and not event.marks:
            event.fetch = functools.partial(_value, store, id, names["value"])
            return event
    for name, digest in names.items():
        if digest not in values:
            values[digest] = _value(store, id, digest)
        fields[name] = values[digest]
    answer = fields.pop("value", None) if fields["type"] == Raw(b'"end"') else None
    event = _event(_encoder.encode(fields))
    if answer is not None and isinstance(event, CallEnded):
        event.value = answer
    return event


def _value(store: LogStore, id: str, digest: str) -> Raw:
    data = store.read_value(id, digest) if _DIGEST.fullmatch(digest) else b""
    if hashlib.sha256(data).hexdigest() != digest:
        raise ValueError(f"its value {digest} has changed")
    return Raw(data)


def _damaged(id: str, number: int, why: object) -> LogError:
    return LogError(f"the log of session {id} is damaged at line {number}: {why}")
