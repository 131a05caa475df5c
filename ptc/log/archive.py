"""Work on whole logs, which needs no tool and no worker."""

import contextlib
import time

from ptc.errors import LogError
from ptc.log import nested
from ptc.log.events import Nested, Opened
from ptc.log.history import History
from ptc.log.ids import session_id_of
from ptc.log.reader import read_events
from ptc.log.store import LogStore, Stored


def load(store: LogStore, id: str) -> History:
    return History(id, read_events(store, id))


def first_event(store: LogStore, id: str) -> Opened | None:
    """`None` while the log is still empty."""
    event = next(read_events(store, id), None)
    return event if isinstance(event, Opened) else None


def nested_in(store: LogStore, id: str) -> list[str]:
    """The sessions that the calls of this one opened. A fork names those of its original, which are left out."""
    own = []
    for child in [event.id for event in read_events(store, id) if isinstance(event, Nested)]:
        with contextlib.suppress(LogError):
            if (opened := first_event(store, child)) and session_id_of(opened.parent or "") == id:
                own.append(child)
    return own


def tenant_of(store: LogStore, id: str | None) -> str | None:
    """For an operator, who may open any tenant's session. A new session, which has no id yet, has none."""
    opened = None if id is None else first_event(store, id)
    return opened.tenant if opened else None


def delete(store: LogStore, id: str) -> None:
    """A damaged log is deleted too; only its nested sessions are then left to `prune`."""
    children = []
    with contextlib.suppress(LogError):
        children = nested_in(store, id)
    store.delete(id)
    for child in children:
        with contextlib.suppress(LogError):
            delete(store, child)


def prune(store: LogStore, seconds: float, spared: list[Stored] | None = None) -> list[Stored]:
    """Delete the sessions that have not changed for `seconds`, and return them.

    Open sessions are left. So are those in which a call waits for a person, which are added to `spared`.
    """
    deleted, cutoff = [], time.time() - seconds
    for stored in store.sessions():
        if stored.modified >= cutoff:
            continue
        if not _waits_for_a_person(store, stored.id):
            with contextlib.suppress(LogError):
                store.delete(stored.id)
                deleted.append(stored)
        elif spared is not None:
            spared.append(stored)
    return deleted


def _waits_for_a_person(store: LogStore, id: str) -> bool:
    try:
        history, root = load(store, id), nested.waiting_root(store, id)
        if root and root != id:
            return _waits_for_a_person(store, root)
        nested.attach(store, history.unfinished)
    except LogError:
        return False
    if not root:
        return any(run.pending for run in history.runs.values() if run.finished)
    return bool(history.pending) or any(run.parked for run in history.runs.values())
