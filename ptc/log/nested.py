"""Joins the logs of nested sessions, such as subagents, to the calls that opened them. It waits for the store."""

import contextlib
from collections.abc import Iterable

from ptc.errors import SessionNotFound
from ptc.log.history import History, LoggedRun
from ptc.log.ids import session_id_of
from ptc.log.reader import LogReader, read_events
from ptc.log.redact import Redactor
from ptc.log.store import LogStore


def attach(store: LogStore, runs: Iterable[LoggedRun], redactor: Redactor | None = None) -> None:
    """Set `inner` on those calls of `runs` that may have written, at any depth. A `redactor` puts secrets back."""
    for call in (call for run in runs for call in run.calls.values()):
        if call.nested and (call.start or not call.end):
            with contextlib.suppress(SessionNotFound):
                reader = LogReader(store, call.nested)
                call.inner = History(
                    call.nested, reader.with_secrets(redactor) if redactor else reader.read()
                )
                attach(store, call.inner.runs.values(), redactor)


def waiting_root(store: LogStore, id: str) -> str | None:
    """The session whose resume goes on with the session `id`. That is `id` itself, unless it is nested.

    `None` if the call that opened it has ended, so that nothing goes on with it.
    """
    if not (parent := getattr(next(read_events(store, id), None), "parent", None)):
        return id
    outer = session_id_of(parent)
    with contextlib.suppress(SessionNotFound):
        runs = History(outer, read_events(store, outer)).unfinished
        if any(call.nested == id for run in runs for call in run.open_nested):
            return waiting_root(store, outer)
    return None
