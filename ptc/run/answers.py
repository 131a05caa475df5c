"""Turns a person's answers about pending calls into events of the log."""

import copy
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ptc.common.text import encodable
from ptc.errors import AlreadyAnswered, InvalidAnswer, NotPending, RequestExpired
from ptc.log.events import CallEnded, CallUndone, Decided, Event, Settled
from ptc.log.history import History, LoggedCall, LoggedRun, undecided_calls
from ptc.log.ids import run_id_of
from ptc.pipeline.approval import Allow, Answer, Change, Deny, checked_answer
from ptc.pipeline.approval_queue import decide_coming, denial
from ptc.pipeline.grants import Grants
from ptc.pipeline.pipeline import Pipeline
from ptc.tools import Arguments
from ptc.tools.registry import RegisteredTool
from ptc.tools.surface import Surface
from ptc_workers.protocol import CallError

_EXPIRED = Deny("nobody answered in time")


class Answers(NamedTuple):
    """Each mapping is by the id of a call."""

    decisions: Mapping[str, Answer]
    happened: Mapping[str, bool]
    results: Mapping[str, Any]
    by: str | None


def as_events(
    given: Answers, history: History, pipeline: Pipeline, surface: Surface, root: str | None = None
) -> list[Event]:
    """The pipeline also learns the answers. If one cannot be used, none counts.

    For a nested session, `root` is the outermost run, which a grant for "this run" is about.
    """
    by = given.by and encodable(given.by)
    outcomes = [
        event
        for id, did in given.happened.items()
        for event in _outcome_events(history, id, did, given.results.get(id), by)
    ]
    decided = _decision_events(history, given.decisions, by, pipeline.grants, surface, root)
    for id, did in given.happened.items():
        pipeline.guard.settle(id, did)
    return decided + outcomes


def next_expiry(history: History) -> float:
    calls = (call for log in history.with_waiting() for run in log.unfinished for call in run.pending)
    return min((call.expires or math.inf for call in calls), default=math.inf)


def expiry_events(history: History) -> list[Event]:
    return [
        event
        for run in history.unfinished
        for call in run.pending
        if call.approval and _has_expired(call)
        for event in _decided(call, call.approval, _EXPIRED, None)
    ]


def has_expired(run: LoggedRun) -> bool:
    """Whether a call that waits in the run, or in a session nested in it, is past its time."""
    runs = [run, *(inner for log in run.waiting_logs() for inner in log.unfinished)]
    return any(_has_expired(call) for run in runs for call in run.pending)


def _has_expired(call: LoggedCall) -> bool:
    return (call.expires or math.inf) <= time.time()


def _decision_events(
    history: History,
    decisions: Mapping[str, Answer],
    by: str | None,
    grants: Grants,
    surface: Surface,
    root: str | None,
) -> list[Event]:
    asked = {}
    waiting = {record.id for record in history.pending} if decisions else set()
    for id, answer in decisions.items():
        call = history.call(id)
        if id not in waiting or (call and (call.start or _has_expired(call))):
            raise _not_pending(id, call, "waits for a decision")
        if call and call.approval:
            asked[id] = call, call.approval, answer
        elif isinstance(answer, Change):
            raise InvalidAnswer(f"the program has not made the call {id} yet, so it cannot be changed yet")
        try:
            checked_answer(answer)
        except TypeError as error:
            raise InvalidAnswer(f"the decision for {id} cannot be used: {error}") from None
    events: list[Event] = []
    with grants.answering() as decide:
        for id, (call, request, answer) in asked.items():
            entry, args = surface.entries.get(call.request.tool), request.args or call.request.args
            if isinstance(answer, Allow):
                answer = not entry or decide(answer, entry, entry.own_names(args), root or run_id_of(id))
            elif isinstance(answer, Change):
                request, answer = (
                    replace(request, args=changed_arguments(id, entry, args, answer), changed=True),
                    True,
                )
            if answer != "later":
                events += _decided(call, request, answer, by)
        for run in history.unfinished:
            if run.coming and run.undecided.keys() & decisions.keys():
                events.append(shown := copy.deepcopy(run.coming))
                shown.marks = ()
                for id, later in undecided_calls(run.id, shown).items():
                    if id in decisions and (entry := surface.entries.get(later.tool)):
                        decide_coming(later, decisions[id], decide, entry, root or run.id)
    return events


def changed_arguments(id: str, entry: RegisteredTool | None, args: Arguments, change: Change) -> Arguments:
    """The arguments of the call `id` after `change`. Raises `InvalidAnswer` unless they fit its tool."""
    if entry is None:
        raise InvalidAnswer(f"the arguments of {id} cannot be changed, since its tool is not there now")
    try:
        given = msgspec.json.decode(msgspec.json.encode(change.args), type=dict[str, Any])
    except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
        raise InvalidAnswer(f"the changed arguments of {id} are no JSON object: {error}") from None
    changed = entry.own_names(args) | entry.own_names(given)
    if problem := entry.arguments.problem(changed):
        raise InvalidAnswer(f"with that change, tools.{entry.path}() {problem}")
    return changed


def _decided(
    call: LoggedCall, asked: Decided, answer: Answer, by: str | None
) -> Iterator[Decided | CallEnded]:
    reason = encodable(answer.reason) if isinstance(answer, Deny) else ""
    decision = Decided(asked.run, asked.n, "allow" if answer is True else "deny", reason, asked.args)
    decision.decider = "expiry" if answer is _EXPIRED else "approver"
    yield replace(decision, concern=asked.concern, changed=asked.changed, by=by, time=time.time())
    if answer is not True:
        error = CallError("DENIED", denial(call.request.tool, reason))
        yield CallEnded(asked.run, asked.n, "denied", error=error)


def _outcome_events(history: History, id: str, happened: object, result: Any, by: str | None) -> list[Event]:
    call = history.call(id)
    if not (call and (start := call.start) and call.outcome_unknown):
        raise _not_pending(id, call, "has an unknown outcome")
    if not isinstance(happened, bool):
        raise InvalidAnswer(f"whether {id} happened must be True or False, not {happened!r}")
    settled = Settled(start.run, start.n, happened, by)
    if call.end or history.runs[start.run].finished:
        return [settled]
    if not happened:
        return [CallUndone(start.run, start.n, by)]
    value, note = msgspec.Raw(msgspec.json.encode(result)), "the operator says that it happened"
    return [CallEnded(start.run, start.n, "ok", value, args=start.args, note=note), settled]


def _not_pending(id: str, call: LoggedCall | None, what: str) -> NotPending:
    answered = call and call.answered
    if call and (
        _has_expired(call) or (isinstance(answered, Decided) and answered.reason == _EXPIRED.reason)
    ):
        return RequestExpired(f"no call {id} {what}: {_EXPIRED.reason}, so it is refused")
    if not answered:
        return NotPending(f"no call {id} {what}")
    error = AlreadyAnswered(f"no call {id} {what}: {answered.by or 'somebody'} has answered it")
    error.by = answered.by
    return error
