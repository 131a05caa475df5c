"""The one writer of a session's log, and the stream of its events inside this process.

An event takes three steps. `append` numbers it and tells the subscribers. `flush` encodes it, so it must not
change before that, and starts to write it. Once `stored` has reached its number, it outlives this process.

Writes go through a thread, so that a slow store holds up no other session. The exception is a small write to a
local directory, which takes less time than handing it to a thread would. So does a sync of one, on a disk
where the last few each took under a millisecond. One write or sync that is slower ends the exception.
"""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from ptc.common.tasks import in_thread
from ptc.errors import LogError, SessionBusy, WrongTenant
from ptc.log import lines
from ptc.log.events import BaseEvent, Event, RunEnded
from ptc.log.history import History
from ptc.log.reader import Followers, LogReader
from ptc.log.redact import Redactor
from ptc.log.store import DirectoryStore, FileWriter, LogStore, LogWriter, unwritable

Subscriber = Callable[[BaseEvent], object]
"""Gets each event with its real secrets, and must neither change it nor wait."""

_QUICK_SECONDS = 0.001
_QUICK_SYNCS = 3
_LONGEST_PAUSE = 0.1


class Journal:
    def __init__(
        self, store: LogStore, id: str, redactor: Redactor, followers: Followers | None = None
    ) -> None:
        self.id = id
        self.redactor = redactor
        self.seq = 0
        """The number of the last event."""
        self.stored = 0
        """The number of the last event that the store has."""
        self.subscribers: list[Subscriber] = []
        self._store, self._followers = store, followers or Followers()
        self._local = self.quick = type(store) is DirectoryStore
        """Whether small writes are made without a thread."""
        self._writer: LogWriter | None = None
        self._closed = False
        self._pending: list[Event] = []
        self._encoded: deque[tuple[int, bytes]] = deque()
        """What each flush has encoded, with the number of its last event."""
        self._formatter = lines.LineFormatter()
        self._lines: list[bytes] = []
        """What has been formatted and not written. After a failed write, the next one starts with the same bytes."""
        self._formatted = 0
        """The number of the last event in those lines."""
        self._last_result = self._quick_syncs = 0
        self._writing: asyncio.Future[None] | None = None
        self._lock = threading.Lock()
        self._sync_lock = threading.Lock()

    async def reopen(self, tenant: str | None, wait: float = 0) -> History:
        """Take the lease now, and go on after the events that the log has. A damaged log is left untouched.

        A session that is held elsewhere is tried again for `wait` seconds. The history has its secrets put back.
        """
        deadline, pause = time.monotonic() + wait, 0.005
        while True:
            opening = in_thread(self._reopen, tenant)
            try:
                return await asyncio.shield(opening)
            except asyncio.CancelledError:
                opening.add_done_callback(lambda done: done.exception() or in_thread(self._close))
                raise
            except SessionBusy:
                if (left := deadline - time.monotonic()) <= 0:
                    raise
            await asyncio.sleep(min(pause := min(2 * pause, _LONGEST_PAUSE), left))

    def _reopen(self, tenant: str | None) -> History:
        writer, reader = self._store.open(self.id), LogReader(self._store, self.id)
        try:
            history = History(self.id, reader.with_secrets(self.redactor))
            if history.opened and history.opened.tenant != tenant:
                raise WrongTenant(f"session {self.id} belongs to another tenant")
            writer.truncate(reader.size)
        except BaseException:
            writer.close()
            raise
        self._writer = writer
        self.seq = self.stored = reader.seq
        return history

    def append(self, event: Event) -> None:
        self.seq = event.seq = self.seq + 1
        self._pending.append(event)
        if self.subscribers:
            self.publish(event)

    def publish(self, event: BaseEvent) -> None:
        """Tell the subscribers alone. By itself, this is for an event that is not logged."""
        for subscriber in tuple(self.subscribers):
            try:
                subscriber(event)
            except Exception as error:
                problem = {"message": "a subscriber to a session's events failed", "exception": error}
                asyncio.get_running_loop().call_exception_handler(problem)

    @contextlib.contextmanager
    def subscribed(self, subscriber: Subscriber) -> Iterator[None]:
        self.subscribers.append(subscriber)
        try:
            yield
        finally:
            self.subscribers.remove(subscriber)

    def flush(self) -> bool:
        """Start to write the events so far, and return whether the store has them all already.

        What cannot be written is tried again by the next flush, and `written` raises the error.
        """
        if self.stored == self.seq:
            return True
        small = self._encode_pending()
        if not self._writing:
            if not (small and self.quick):
                self._write_in_thread()
                return False
            try:
                self._write()
            except LogError:
                return False
            self._followers.wake(self.id)
        return self.stored == self.seq

    async def written(self, seq: int | None = None) -> None:
        """Wait until the store has the events up to `seq`, by default all so far. Raises `LogError`."""
        wanted = seq or self.seq
        self.flush()
        while self.stored < wanted:
            writing = self._writing
            await asyncio.shield(writing if writing and not writing.done() else self._write_in_thread())

    async def sync(self) -> None:
        """Wait until the events so far would survive a power cut. Raises `LogError`."""
        small = self._encode_pending() and len(self._encoded) <= 1
        busy = self._writing or self._sync_lock.locked()
        if self.quick and self._quick_syncs >= _QUICK_SYNCS and small and not busy:
            self._sync()
        else:
            await in_thread(self._sync)
        self._followers.wake(self.id)

    async def read(self, after: int = 0, reader: LogReader | None = None) -> list[Event]:
        """The events above the number `after` that `reader` has not had, from the store. Raises `LogError`."""
        await self.written(seq := self.seq)
        events = await in_thread((reader := reader or self.reader()).read, after)
        if reader.seq < seq:
            raise LogError(f"the store does not hold all that was logged of session {self.id}")
        return events

    def reader(self) -> LogReader:
        """For those who `read` again and again, so that each line is fetched once."""
        return LogReader(self._store, self.id)

    def read_now(self, after: int = 0) -> list[Event]:
        """Like `read`, for callers that cannot await. It blocks until the store has answered."""
        self.write_now()
        return LogReader(self._store, self.id, whole=True).read(after)

    def write_now(self) -> None:
        self._encode_pending()
        self._write()

    def close(self) -> asyncio.Future[None] | None:
        """Write what is left and give up the lease. Returns what to await, unless that is done already."""
        if self.flush() and self.quick and not self._sync_lock.locked():
            self._close()
            return None
        return in_thread(self._close)

    def _encode_pending(self) -> bool:
        """Returns whether that gave little enough to write without a thread."""
        if not self._pending:
            return True
        if not self._local and any(isinstance(event, RunEnded) for event in self._pending):
            self._last_result = self.seq
        self._encoded.append((self.seq, data := lines.encode(self._pending, self.redactor)))
        self._pending.clear()
        return len(data) <= lines.LARGE or lines.are_few_and_short(data)

    def _write_in_thread(self) -> asyncio.Future[None]:
        self._writing = in_thread(self._write)
        self._writing.add_done_callback(self._wrote)
        return self._writing

    def _wrote(self, writing: asyncio.Future[None]) -> None:
        failed = writing.exception()
        self._followers.wake(self.id)
        if writing is self._writing:
            self._writing = None
            if self._encoded and not failed:
                self._write_in_thread()

    # What follows waits for the store, and may run in any thread.

    def _write(self, durable: bool = False) -> None:
        with self._lock:
            if not (self._encoded or self._lines):
                return
            began, size = time.monotonic(), 0
            try:
                writer = self._writer or self._create()
                for _ in range(len(self._encoded)):
                    seq, chunk = self._encoded[0]
                    self._lines.append(self._formatter.format(chunk, writer, self.redactor))
                    self._formatted, size = seq, size + len(chunk)
                    self._encoded.popleft()
                data = b"".join(self._lines)
                if durable or self.stored < self._last_result:
                    getattr(writer, "commit", writer.append)(data)
                else:
                    writer.append(data)
            except OSError as error:
                raise unwritable(error) from None
            if self._local and size <= lines.LARGE:
                self.quick = time.monotonic() - began < _QUICK_SECONDS
            self._lines.clear()
            self.stored = self._formatted

    def _create(self) -> LogWriter:
        """A new log is made by the first write, while the worker is busy with the first program."""
        if self._closed:
            raise LogError(f"session {self.id} is closed")
        writer = self._store.open(self.id)
        try:
            if writer.size if isinstance(writer, FileWriter) else self._store.read(self.id):
                raise LogError(f"session {self.id} was started elsewhere")
        except BaseException:
            writer.close()
            raise
        self._writer = writer
        return writer

    def _sync(self) -> None:
        began = time.monotonic()
        self._write(durable=True)
        with self._sync_lock:
            try:
                if self._writer:
                    self._writer.sync()
            except OSError as error:
                raise unwritable(error) from None
        self._quick_syncs = self._quick_syncs + 1 if time.monotonic() - began < _QUICK_SECONDS else 0

    def _close(self) -> None:
        # Each run has reported its own failure to write.
        with contextlib.suppress(LogError):
            self._write()
        with self._sync_lock, self._lock:
            self._closed = True
            if writer := self._writer:
                self._writer = None
                writer.close()
