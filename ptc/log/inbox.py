"""Lists the calls that wait for a person, in all sessions of a store."""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from ptc.errors import LogError, SessionBusy, SessionNotFound, StoreUnavailable
from ptc.log import archive, nested
from ptc.log.history import CallRecord, History, LoggedCall, LoggedRun, coming_records
from ptc.log.ids import numbers_of, session_id_of
from ptc.log.inbox_index import Entry, InboxIndex
from ptc.log.records import MemoryRecords, Records
from ptc.log.store import LogStore
from ptc.tools import Arguments

_ABANDONED_SECONDS = 60
"""An unfinished run with nothing pending is most likely still going on. After this long, that is checked."""
_SCANNED = ("inbox state", "scanned")


class PendingCall(Struct, frozen=True, kw_only=True):
    """A call that waits for a person. It is as the log has it, with marks in place of secrets."""

    id: str
    session: str
    """The session to resume with the answer. For a subagent's call, that is the outermost one."""
    tenant: str | None
    kind: Literal["approval", "outcome"]
    """It is parked and needs a decision, or it is a write and somebody must say whether it happened."""
    tool: str
    args: Arguments
    reason: str | None
    """Why it needs approval although its tool may not."""
    program: str | None
    """`None` for a direct call."""
    line: int | None
    since: float
    """When it began to wait, as `time.time()` gives it."""
    expires: float | None
    """When it is refused, if nobody has answered."""
    coming: list[CallRecord] = []
    """The further calls that its program is about to make, and that can be answered together with it."""
    diffs: dict[str, str] = {}
    """By the id of this call or a coming one, its change to a file as that was when the call was parked."""

    @property
    def age(self) -> float:
        """In seconds."""
        return max(time.time() - self.since, 0)

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()


class Inbox:
    """Its methods wait for the store, so call them with `in_thread`. They raise `LogError`."""

    def __init__(self, store: LogStore, records: Records | None = None) -> None:
        self._store = store
        self._records = records or getattr(store, "records", None) or MemoryRecords()
        self.index = InboxIndex(self._records)
        self._complete = False

    def calls(self, tenant: str | None = None) -> list[PendingCall]:
        """Those of one tenant, or with `None` of all, oldest first. Expired ones are included."""
        if not self._complete:
            if self._has_unindexed_logs() and not self._records.get(*_SCANNED):
                self.scan()
            self._complete = True
        by_session: defaultdict[str, dict[int, Entry]] = defaultdict(dict)
        for run, entry in self.index.all().items():
            if tenant in (None, entry.tenant):
                by_session[session_id_of(run)][int(numbers_of(run))] = entry
        found: list[PendingCall] = []
        for session, entries in by_session.items():
            with self._unless_unreadable(session, [f"{session}:{number}" for number in entries]):
                found += self._calls_in(session, entries)
        # An id may have been used again, by another tenant, since its entry was made.
        return sorted((call for call in found if tenant in (None, call.tenant)), key=lambda call: call.since)

    def scan(self) -> None:
        """Read every log, and add what the index lacks."""
        for stored in self._store.sessions():
            with self._unless_unreadable(stored.id, []):
                self.index.add_waiting(archive.load(self._store, stored.id), stopped=False)
        self._records.put(*_SCANNED, b"yes")

    def _has_unindexed_logs(self) -> bool:
        """Logs of version 1 have no entries, and only a store with such logs has a key of its own."""
        return isinstance(self._records, MemoryRecords) or bool(getattr(self._store, "key", bytes)())

    @contextlib.contextmanager
    def _unless_unreadable(self, session: str, runs: list[str]) -> Iterator[None]:
        """One deleted or damaged log must not hide the others."""
        try:
            yield
        except SessionNotFound:
            for run in runs:
                self.index.remove(run)
        except StoreUnavailable:
            raise
        except LogError as error:
            logging.getLogger("ptc").warning("the inbox leaves out session %s: %s", session, error)

    def _calls_in(self, session: str, entries: dict[int, Entry]) -> list[PendingCall]:
        history = archive.load(self._store, session)
        stopped = {number for number, entry in entries.items() if entry.stopped}
        runs = [(history.runs.get(number), entry) for number, entry in entries.items()]
        if any(_may_be_cut_off(run, entry) for run, entry in runs):
            with contextlib.suppress(SessionBusy):
                history, stopped = self._after_a_crash(session, entries), set(entries)
        found = []
        root = (
            nested.waiting_root(self._store, session) if history.opened and history.opened.parent else session
        )
        for number in sorted(entries):
            if (run := history.runs.get(number)) and run.finished and not run.pending:
                self.index.remove(run.id)
            # If nothing goes on with a nested run, the call around it is the one to ask about.
            elif run and (run.finished or root):
                waiting = (call for call in run.pending if number in stopped or not call.may_be_under_way)
                found += [_pending_call(root or session, history, run, call) for call in waiting]
            elif run and run.parked:
                self.index.remove(run.id)
        return found

    def _after_a_crash(self, session: str, entries: dict[int, Entry]) -> History:
        """Raises `SessionBusy` if a host holds the session. Taking the lease also shuts out one that is frozen."""
        with contextlib.closing(self._store.open(session)):
            history = archive.load(self._store, session)
            self.index.add_waiting(history, stopped=True)
            for number in entries:
                # If such a run is resumed, it gets a new entry before it writes or parks.
                if not ((run := history.runs.get(number)) and run.pending):
                    self.index.remove(f"{session}:{number}")
        return history


def _may_be_cut_off(run: LoggedRun | None, entry: Entry) -> bool:
    if run and run.finished:
        return False
    if run and run.pending:
        return not entry.stopped and any(call.may_be_under_way for call in run.pending)
    return entry.time < time.time() - _ABANDONED_SECONDS


def _pending_call(session: str, history: History, run: LoggedRun, call: LoggedCall) -> PendingCall:
    record, asked = call.record(run.id), None if call.start else call.approval
    coming = run.undecided if run.coming and run.coming.n == call.request.n else {}
    diffs = {record.id: asked.diff if asked else None} | {id: later.diff for id, later in coming.items()}
    return PendingCall(
        id=record.id,
        session=session,
        tenant=history.tenant,
        kind="approval" if asked else "outcome",
        tool=record.tool,
        args=record.args if not asked or asked.args is None else asked.args,
        reason="; ".join(filter(None, [asked.concern, asked.reason])) or None if asked else None,
        program=run.start.code,
        line=record.line,
        since=call.first_parked.time or run.start.time if call.first_parked else run.start.time,
        expires=call.expires,
        coming=coming_records(coming),
        diffs={id: diff for id, diff in diffs.items() if diff},
    )
