"""What the log says about going on with a run that was parked or cut off. `Resumer` acts on it."""

import itertools
from collections.abc import Iterator, Mapping

import msgspec

from ptc.log.events import SUSPENDED, CallEnded, Error
from ptc.log.history import History, LoggedRun
from ptc.log.ids import run_id_of, session_id_of
from ptc.run.replay import Diverged
from ptc.run.restore import require_secrets
from ptc.run.result import Result
from ptc.tools.registry import RegisteredTool
from ptc.tools.surface import Surface
from ptc_workers.protocol import Request

GIVEN_UP = Error("CANCELLED", "it was given up")


def runs_to_resume(history: History, answered: set[str]) -> list[LoggedRun]:
    """The unfinished runs. When there are answers, a run that still waits and got none is left as it is."""

    def left_waiting(run: LoggedRun) -> bool:
        waits = any(call.parked or call.in_doubt for call in run.calls.values())
        waits = waits or any(log.pending for log in run.waiting_logs())
        sessions = {log.id for log in run.waiting_logs()}
        mine = (run_id_of(id) == run.id or session_id_of(id) in sessions for id in answered)
        return waits and not any(mine)

    return [run for run in history.unfinished if not (answered and left_waiting(run))]


def in_turns(runs: list[LoggedRun]) -> Iterator[list[LoggedRun]]:
    """Each program by itself, and neighbouring direct calls together."""
    for _, together in itertools.groupby(runs, lambda run: run.start.code is not None and run.id):
        yield list(together)


def tools_of(
    run: LoggedRun, offered: Mapping[str, RegisteredTool], surface: Surface
) -> dict[str, RegisteredTool]:
    """A run goes on with no tool that it did not have, whoever has opened its session now.

    A direct call that was accepted then stays so, even if the tool is now offered only to programs.
    """
    accepted = any(call.approval or call.start for call in run.calls.values())
    had = {*run.bindings.reads, *run.bindings.writes}
    return {path: entry for path, entry in (surface.entries if accepted else offered).items() if path in had}


def obstacle(history: History, run: LoggedRun, surface: Surface) -> Error | None:
    """Why a run cannot go on yet."""
    if any(call.in_doubt for call in run.calls.values()):
        return Error(
            "OUTCOME_UNKNOWN", "a write had started when the session was cut off; say whether it happened"
        )
    if run.start.code is None and run.start.call is None:
        return GIVEN_UP
    for call in run.calls.values():
        # Its server may only be down, and going on would lose the call for good.
        if call.first_parked and not call.end and (tool := call.request.tool) not in surface.entries:
            advice = "Resume it with that tool, or deny the call"
            return Error("DIVERGED", f"it waits to call tools.{tool}, which is not there now. {advice}")
    try:
        require_secrets([*history.programs_up_to(run.after if run.start.code else 0), run])
    except Diverged as error:
        return Error("DIVERGED", str(error))
    return None


def combined(results: list[Result]) -> Result:
    """One result for several resumed runs: the first that still waits, with all that is pending, or the last."""
    waiting = [result for result in results if result.error and result.error.code in SUSPENDED]
    pending = [call for result in waiting for call in result.pending]
    return msgspec.structs.replace(waiting[0], pending=pending) if waiting else results[-1]


def nothing_to_run(history: History) -> Result:
    """For answers about writes whose runs have ended."""
    text = "The answers are logged, and no run waited for them."
    return Result(ok=True, value=None, output="", text=text, error=None, calls=[], pending=history.pending)


def closing_events(run: LoggedRun) -> Iterator[CallEnded]:
    """End the open calls of a run that is given up, in `run` too."""
    for call in run.calls.values():
        if not call.end:
            call.end = CallEnded(run.start.run, call.request.n, "cancelled")
            if call.start:
                call.end.status, call.end.args = "unknown", call.start.args
            yield call.end


def reads_with_lost_secrets(history: History, surface: Surface) -> list[Request]:
    """The reads of a version 1 log whose results held a secret that it lacks. Making them again may find it."""
    entries, writing = surface.entries, surface.writing
    reads = {
        msgspec.json.encode([call.request.tool, call.request.args]): call.request
        for run in history.programs_up_to(history.after) + history.unfinished
        for call in run.calls.values()
        if call.end and call.end.marks and not call.end.seals
        if call.request.tool in entries and call.request.tool not in writing
    }
    return [msgspec.structs.replace(request, n=1, line=0) for request in reads.values()]
