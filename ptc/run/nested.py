"""A session together with the nested sessions that wait inside it: reading their logs, and answering their calls.

A person's answer for a subagent's call is written to the subagent's log. The outer run is then resumed, its call
reopens that log, and the subagent finds the answer there.
"""

from collections.abc import Mapping
from typing import TypeVar

from ptc.common.tasks import in_thread
from ptc.errors import NotPending
from ptc.log import nested
from ptc.log.events import Event, Nested
from ptc.log.history import History
from ptc.log.ids import session_id_of
from ptc.log.journal import Journal
from ptc.pipeline.call import Call
from ptc.pipeline.pipeline import Pipeline
from ptc.run import answers
from ptc.run.resources import Resources
from ptc.run.restore import read_history
from ptc.tools.surface import Surface

T = TypeVar("T")

WAIT_SECONDS = 30
"""For a nested session's lease, which a host that was killed may still hold."""


async def link(journal: Journal, outer: Call) -> None:
    """Log that `outer` has opened this journal's session. If a resume must find it, both logs go to disk first."""
    if resumable := outer.entry.tool.resumable:
        await journal.sync()
    outer.run.journal.append(Nested(outer.run.number, outer.request.n, journal.id))
    if resumable:
        await outer.run.journal.sync()


async def read_with_nested(journal: Journal, resources: Resources) -> History:
    """The history with its secrets, and with the logs that are nested in its unfinished runs."""
    history = await read_history(journal)
    await in_thread(nested.attach, resources.store, history.unfinished, journal.redactor)
    return history


def answer_events(
    given: answers.Answers, history: History, pipeline: Pipeline, surface: Surface
) -> dict[History, list[Event]]:
    """The events for each log. An id of no nested session is taken as the outer one's, which refuses it."""
    if given.decisions and history.opened and history.opened.parent:
        raise NotPending(
            f"session {history.id} was opened by the call {history.opened.parent}; "
            "its calls can be answered only through that session, while that call waits"
        )
    logs = {log.id: log for log in history.with_waiting()}

    def of(log: History, by_id: Mapping[str, T]) -> dict[str, T]:
        return {id: value for id, value in by_id.items() if logs.get(session_id_of(id), history) is log}

    events = {}
    for log in logs.values():
        own = answers.Answers(of(log, given.decisions), of(log, given.happened), given.results, given.by)
        around = next((run.id for run in history.unfinished if log in run.waiting_logs()), None)
        events[log] = answers.as_events(own, log, pipeline, surface, around)
    return events


async def append_to_logs(events: Mapping[History, list[Event]], own: Journal, resources: Resources) -> None:
    """Also adds the events to their histories."""
    for history, new in events.items():
        if history.id == own.id:
            for event in new:
                own.append(event)
        elif new:
            await _append(
                Journal(resources.store, history.id, own.redactor, resources.followers), history, new
            )
        for event in new:
            history.add(event)


async def _append(journal: Journal, history: History, events: list[Event]) -> None:
    await journal.reopen(history.tenant, WAIT_SECONDS)
    try:
        for event in events:
            journal.append(event)
        await journal.written()
    finally:
        if closing := journal.close():
            await closing
