"""Shares the guard against repeated writes among the sessions of one caller, across processes too.

A client of the gateway may retry on a new connection, or after a restart, and so in a new session. Before a run's
first write, a record names that run. The caller's other sessions then read its writes from its log. The record
goes once the run's answer has been sent, unless the guard still has a use for it, and after an hour at the latest.
"""

import asyncio
import contextlib
import heapq
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import msgspec

from ptc.common.tasks import in_thread
from ptc.errors import LogError, StoreUnavailable
from ptc.log.history import History, LoggedRun
from ptc.log.ids import session_id_of
from ptc.log.journal import Journal
from ptc.log.reader import read_events
from ptc.log.records import Records
from ptc.log.redact import Redactor
from ptc.log.sealing import unmarked
from ptc.log.store import LogStore
from ptc.pipeline.call import Scope
from ptc.pipeline.guard import Guard, in_order_of_ending
from ptc.pipeline.writes import logged_writes
from ptc.tools.surface import Surface

GUARD_SECONDS = 3600


class RunRecord(msgspec.Struct):
    time: float
    request: str
    """Tells a resent request from a new one."""
    answered: bool = False


class Caller:
    def __init__(self, name: str, store: LogStore, records: Records) -> None:
        self.requests: dict[str, str] = {}
        """By session, what identifies the request that it is serving."""
        self._group, self._store, self._records = f"runs of {name}", store, records
        self._writing: dict[str, tuple[str, Guard, asyncio.Future[None]]] = {}
        """By session, its present run if that has come to a write."""
        self._just_answered: set[str] = set()
        self._finished: dict[str, LoggedRun] = {}
        self._shared: WeakKeyDictionary[Guard, dict[str, object]] = WeakKeyDictionary()
        """For each guard, the state in which it was given each run."""

    async def before_write(self, run: Scope, guard: Guard) -> None:
        """Record `run`, and tell `guard` of the caller's other sessions. It does so once. Raises `LogError`."""
        session = run.journal.id
        if self._writing.get(session, ("",))[0] != run.id:
            self._writing[session] = run.id, guard, asyncio.ensure_future(self._share(run, guard))
        await asyncio.shield(self._writing[session][2])

    def request_ended(self, session: str) -> Callable[[], None] | None:
        """Returns what to call when the answer is on its way to the client, if the request came to a write."""
        self.requests.pop(session, None)
        writing = self._writing.pop(session, None)
        return writing and partial(self.mark_answered, writing[0], keep=writing[1].in_use)

    def mark_answered(self, run: str, *, keep: bool = True) -> None:
        def store() -> None:
            # If this fails, the run only stays guarded.
            with contextlib.suppress(LogError):
                if keep:
                    self._records.put(self._group, run, msgspec.json.encode(RunRecord(time.time(), "", True)))
                else:
                    self._records.delete(self._group, run)

        self._just_answered.add(run)
        in_thread(store).add_done_callback(lambda _: self._just_answered.discard(run))

    async def unanswered(self, request: str) -> str | None:
        """The id of a run that came to a write for this very request, and whose answer was never sent."""
        records = await self._recent()
        runs = [run for run, record in records.items() if record.request == request and not record.answered]
        return min(runs, key=lambda run: records[run].time, default=None)

    async def _share(self, run: Scope, guard: Guard) -> None:
        record = RunRecord(time.time(), self.requests.get(run.journal.id, ""))
        await in_thread(self._records.put, self._group, run.id, msgspec.json.encode(record))
        others = await self._elsewhere(await self._recent(), run.journal)
        shared = self._shared.setdefault(guard, {})
        for id in shared.keys() - {logged.id for logged, _ in others}:
            guard.forget(id)
            del shared[id]
        for logged, record in others:
            if shared.get(logged.id) != (record.answered, logged.finished) or not logged.finished:
                self._add(guard, logged, record, run.surface)

    async def recall(self, guard: Guard, history: History, surface: Surface, journal: Journal) -> None:
        """Give the guard of a reopened session its own runs and the caller's others, in the order of their times.

        The guard judges by that order whether a write may have been undone. Raises `LogError`.
        """
        records = await self._recent() if history.runs else {}
        own: list[tuple[LoggedRun, RunRecord | None]] = [(run, None) for run in in_order_of_ending(history)]
        others = await self._elsewhere(records, journal)
        for logged, record in heapq.merge(own, others, key=lambda pair: _ended(pair[0])):
            if record:
                self._add(guard, logged, record, surface)
            else:
                guard.recall_run(logged, surface, logged.id in records and not records[logged.id].answered)

    async def _elsewhere(
        self, records: dict[str, RunRecord], journal: Journal
    ) -> list[tuple[LoggedRun, RunRecord]]:
        """The runs of the caller's other sessions, in the order in which they ended."""
        ids = [id for id in records if session_id_of(id) != journal.id]
        logs = await in_thread(self._read, ids, journal.redactor) if ids else {}
        return [(logged, records[logged.id]) for logged in sorted(logs.values(), key=_ended)]

    def _add(self, guard: Guard, logged: LoggedRun, record: RunRecord, surface: Surface) -> None:
        writes = logged_writes(logged, surface)
        wanted = ("ok", "unknown", "pending") if logged.parked else ("ok", "unknown")
        writes.writes = [write for write in writes.writes if write.status in wanted]
        writes.troubled, writes.suspended = writes.troubled or not record.answered, False
        guard.add(writes, record.time + GUARD_SECONDS)
        self._shared.setdefault(guard, {})[logged.id] = record.answered, logged.finished

    async def _recent(self) -> dict[str, RunRecord]:
        answered = set(self._just_answered)
        records = await in_thread(self._without_expired)
        for id in answered & records.keys():
            records[id].answered = True
        self._finished = {id: run for id, run in self._finished.items() if id in records}
        return records

    def _without_expired(self) -> dict[str, RunRecord]:
        records = {}
        for id, data in self._records.all(self._group).items():
            if (record := msgspec.json.decode(data, type=RunRecord)).time > time.time() - GUARD_SECONDS:
                records[id] = record
            else:
                self._records.delete(self._group, id)
        return records

    def _read(self, ids: list[str], redactor: Redactor) -> dict[str, LoggedRun]:
        """The runs from their logs. That of a deleted or damaged session is left out."""
        runs = dict(self._finished)
        for session in {session_id_of(id) for id in ids if id not in runs}:
            try:
                history = History(session, unmarked(read_events(self._store, session), redactor))
            except StoreUnavailable:
                raise
            except LogError:
                continue
            runs |= {run.id: run for run in history.runs.values()}
        wanted = {id: runs[id] for id in ids if id in runs}
        self._finished = {id: run for id, run in wanted.items() if run.finished}
        return wanted


def _ended(run: LoggedRun) -> float:
    return run.start.time + (run.end.seconds if run.end and run.finished else 0)
