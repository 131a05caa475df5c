"""Reads a log from its store, and takes up each time where it left off."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any

from ptc.common.tasks import in_thread
from ptc.errors import LogError, StoreUnavailable
from ptc.log import lines
from ptc.log.events import Bound, Event, Opened, RunEnded, Stepped
from ptc.log.redact import MARK, Redactor
from ptc.log.sealing import unmarked
from ptc.log.store import LogStore

POLL_SECONDS = 0.2
"""How often a follower looks for events that another process has written."""
OLD_KEY = "0" * 64
"""The name of the value in which a copy of a version 1 log keeps the key of the store that it came from."""


class LogReader:
    """Its methods wait for the store, so call them with `in_thread`. They raise `LogError`.

    The pieces of files that programs opened can add up to more than the host's memory, and only a replay needs
    them. So unless `whole`, their results have `fetch` in place of a value.
    """

    def __init__(self, store: LogStore, id: str, *, whole: bool = False) -> None:
        self._whole, self._file_reader = whole, ""
        self._pieces: set[tuple[int, int]] = set()
        self._store, self.id = store, id
        self.seq = 0
        """The number of the last event that has been read or passed over."""
        self.size = 0
        """The bytes of the log up to the end of that event."""

    def events(self, after: int = 0) -> Iterator[Event]:
        """The events since the last call whose number is above `after`. A torn last line is left for later."""
        store: Any = self._store
        if self.size and _takes_a_start(type(store).read):
            data = store.read(self.id, self.size)
        else:
            data = store.read(self.id)[self.size :]
        *complete, torn = data.split(b"\n")
        lines.check_torn(self.id, self.seq + len(complete) + 1, torn)
        first = max(self.seq, after) + 1
        wanted = complete[first - self.seq - 1 :]
        self.seq, self.size = self.seq + len(complete), self.size + len(data) - len(torn)
        events = lines.decode(store, self.id, wanted, first, self._pieces)
        return events if self._whole else map(self._note_pieces, events)

    def _note_pieces(self, event: Event) -> Event:
        if isinstance(event, Bound):
            self._file_reader = event.bindings.files.read if event.bindings.files else ""
        elif isinstance(event, Stepped):
            self._pieces.update(
                (event.run, c.n) for c in event.calls if c.raw and c.tool == self._file_reader
            )
        return event

    def with_secrets(self, redactor: Redactor) -> Iterator[Event]:
        """`events`, with each secret put back that can be. The redactor takes the log's marks as its own."""

        def recalled(event: Event) -> Event:
            redactor.issued.update(event.marks)
            if isinstance(event, RunEnded):
                redactor.issued.update(MARK.findall(event.text))
            elif isinstance(event, Opened) and event.version == 1 and (key := old_key(self._store, self.id)):
                redactor.use_hash_key(key)
            return event

        return unmarked(map(recalled, self.events()), redactor)

    def read(self, after: int = 0) -> list[Event]:
        """Like `events`. After a failure, the next call starts at the same event."""
        before = self.seq, self.size
        try:
            return list(self.events(after))
        except LogError:
            self.seq, self.size = before
            raise


@functools.cache
def _takes_a_start(read: Callable[..., bytes]) -> bool:
    return "start" in inspect.signature(read).parameters


def old_key(store: LogStore, id: str) -> bytes:
    """The key of the marks in a log of version 1, or nothing if the store has none."""
    with contextlib.suppress(LogError):
        return store.read_value(id, OLD_KEY)
    key: Callable[[], bytes] = getattr(store, "key", bytes)
    return key()


def read_events(store: LogStore, id: str) -> Iterator[Event]:
    """All the complete events of a session."""
    return LogReader(store, id, whole=True).events()


class Followers:
    """Those in this process who wait for a session's next events."""

    def __init__(self) -> None:
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self._closed = False

    def wake(self, id: str) -> None:
        for changed in self._waiting.get(id, ()):
            changed.set()

    def close(self) -> None:
        """End each `follow`, once it has given what the store holds."""
        self._closed = True
        for id in self._waiting:
            self.wake(id)

    async def follow(self, store: LogStore, id: str, after: int) -> AsyncGenerator[Event, None]:
        reader, changed = LogReader(store, id, whole=True), asyncio.Event()
        self._waiting.setdefault(id, set()).add(changed)
        try:
            while True:
                changed.clear()
                last = self._closed
                # A follower outlasts an outage of the store.
                with contextlib.suppress(StoreUnavailable):
                    for event in await in_thread(reader.read, after):
                        yield event
                if last:
                    return
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await changed.wait()
        finally:
            self._waiting[id].remove(changed)
            if not self._waiting[id]:
                del self._waiting[id]
