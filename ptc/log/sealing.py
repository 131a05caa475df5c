"""Takes the secrets out of events, and puts them back.

An event's `marks` lists the marks that replaced its secrets, and its `seals` holds those secrets, encrypted. So each
event can be restored by itself, by whoever has the key. A seed is encrypted in place, since anyone who reads it can
compute each password that its program generated.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ptc.log.events import NULL, BaseEvent, CallEnded, Delivered, Event, RunStarted
from ptc.log.redact import Redactor

_SEALED = "sealed:"
_SEEDED = (RunStarted, Delivered)
_NEVER_MARKED = frozenset(
    {
        "type",
        "id",
        "parent",
        "forked_from",
        "tenant",
        "seed",
        "status",
        "decision",
        "marks",
        "seals",
        "sealed",
    }
)

_encode = msgspec.json.Encoder().encode
_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_event: Callable[[bytes], Event] = msgspec.json.Decoder(Event).decode


def with_sealed_seeds(events: Iterable[Any], redactor: Redactor) -> list[Event]:
    """It sees each event of each call, and `isinstance` is slow for a struct."""
    return [
        replace(event, seed=_SEALED + redactor.seal(event.seed.encode()))
        if type(event) in _SEEDED and event.seed
        else event
        for event in events
    ]


def marked_line(line: bytes, redactor: Redactor) -> bytes:
    """One event's JSON, with marks in place of its secrets."""
    fields: dict[str, Any] = _fields(line)
    marks: set[str] = set()
    for name in fields.keys() - _NEVER_MARKED:
        fields[name] = Raw(redactor.json(bytes(fields[name]), marks))
    if not marks:
        return line
    return _encode(fields | {"marks": sorted(marks), "seals": redactor.seal_marks(sorted(marks))})


def marked(event: Event, redactor: Redactor) -> Event:
    """A copy of the event as a reader of the log gets it."""
    return _event(marked_line(_encode(with_sealed_seeds([event], redactor)[0]), redactor))


def unmarked(events: Iterable[Event], redactor: Redactor) -> Iterator[Event]:
    """The events with their secrets back. An event's `marks` keeps those that cannot be restored."""
    answers: dict[tuple[int, str], tuple[Raw, Raw]] = {}
    for event in events:
        if isinstance(event, _SEEDED) and event.seed and event.seed.startswith(_SEALED):
            seed = redactor.unseal(event.seed.removeprefix(_SEALED))
            event = replace(event, seed=seed.decode()) if seed else event
        if not event.marks:
            yield event
            continue
        if event.seals:
            redactor.unseal_marks(event.seals)
        answer = event.value if isinstance(event, CallEnded) else NULL
        rest = replace(event, marks=(), seals="", **({} if answer is NULL else {"value": NULL}))
        encoded, missing = redactor.restore(_encode(rest), event.marks)
        restored = _event(encoded)
        restored.marks, restored.seals = tuple(missing), event.seals if missing else ""
        if isinstance(restored, CallEnded):
            # Calls that share one stored answer share its restored form. The entry keeps the answer's id in use.
            if (key := (id(answer), event.seals or str(event.marks))) not in answers:
                answers[key] = answer, Raw(redactor.restore(bytes(answer), event.marks)[0])
            restored.value = answers[key][1]
        yield restored


def needs_another_key(event: BaseEvent) -> bool:
    """Whether `unmarked` has left some of the event sealed."""
    return bool(event.seals or (isinstance(event, _SEEDED) and (event.seed or "").startswith(_SEALED)))
