"""Turns a session's events into the steps that a page shows.

A saved page gets all the steps at once. A live page gets them in batches, each with only what has changed.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from ptc.agent.prices import Spending, spending_of
from ptc.errors import LogError
from ptc.log import events
from ptc.log.history import History, LoggedRun, spelled_call
from ptc.log.messages import Request, Transcript, answer_text
from ptc.log.store import LogStore
from ptc.log.withheld import shown_bytes, withheld_bytes
from ptc.view import outcomes
from ptc.view.calls import CallDetails, describe_call, value_sizes
from ptc.view.markdown import markdown
from ptc.view.notes import note
from ptc.view.values import ValueBudget

Step = dict[str, Any]
"""It has a `kind`, and the `seq` of its first event, by which a later batch replaces it."""

_LIVE_OUTPUT_CHARS = 20_000
_NO_DETAILS = CallDetails()


class Timeline:
    """`store` has the nested sessions. With `live`, a run that has no result may still be going."""

    def __init__(self, id: str, store: LogStore | None = None, *, live: bool = False) -> None:
        self._history, self._transcript = History(id, []), Transcript()
        self._store, self._live = store, live
        self._budget = ValueBudget()
        self._details: defaultdict[tuple[int, int], CallDetails] = defaultdict(CallDetails)
        self._nested_counts: defaultdict[int, dict[str, outcomes.Counts]] = defaultdict(dict)
        self._spending = Spending()
        self._nested_spending: dict[str, Spending] = {}
        self._early_reads: defaultdict[int, dict[int, str]] = defaultdict(dict)
        """Those of each run that it has not used."""
        self._output: dict[int, str] = {}
        """The end of what each unfinished run has printed."""
        self._last_request: Request | None = None
        self._request_step: Step = {}
        self._changed_steps: dict[int, Step] = {}
        self._changed_calls: defaultdict[int, set[int]] = defaultdict(set)

    def advance(self, log: Iterable[events.Event]) -> list[Step]:
        """The steps that these events add or change, in order. A run comes with only its changed calls.

        This may wait for the store, and raises `LogError`.
        """
        for event in log:
            self._history.add(event)
            # Most events are these few, so they skip the checks for all the others.
            if isinstance(event, events.CallEnded):
                self._changed_calls[event.run].add(event.n)
            elif isinstance(event, events.Stepped):
                self._changed_calls[event.run].update(request.n for request in event.calls)
            elif not isinstance(event, events.Delivered):
                self._add(event)
        runs, changed = self._history.runs, self._changed_calls.items()
        self._budget.plan(
            [size for run, ns in changed for n in ns for size in value_sizes(runs[run].calls[n])]
        )
        steps = [*self._changed_steps.values(), *(self._run(runs[run], ns) for run, ns in changed)]
        self._changed_steps.clear()
        self._changed_calls.clear()
        return [*sorted(steps, key=lambda step: step["seq"]), self._total_spending()] if steps else []

    def _add(self, event: events.Event) -> None:
        if step := self._step(event):
            self._changed_steps[step.setdefault("seq", event.seq)] = step
        elif isinstance(event, events.EarlyStarted):
            # It may be logged before its run, which may never start.
            self._early_reads[event.run][event.call.n] = spelled_call(event.call.tool, event.call.args)
        elif isinstance(event, events.EarlyEnded) and event.used_by:
            self._early_reads[event.run].pop(event.n, None)
        elif (run := getattr(event, "run", 0)) in self._history.runs:
            self._changed_calls[run].update(self._update_run(run, event))
        self._spending.add(event)
        self._transcript.add(event)

    def _total_spending(self) -> Step:
        """Not a step to show, but the session's totals so far, with those of its subagents."""
        total = Spending()
        for part in (self._spending, *self._nested_spending.values()):
            total.include(part)
        tokens = total.counts.input_tokens + total.counts.output_tokens
        return {"kind": "spending", "seq": 0, "tokens": tokens, "dollars": total.dollars, "text": str(total)}

    def _step(self, event: events.Event) -> Step | None:
        """The step of an event that is not part of a run."""
        match event:
            case events.Opened():
                settings = (
                    event.settings and msgspec.json.format(msgspec.json.encode(event.settings)).decode()
                )
                return {"kind": "session", **msgspec.structs.asdict(event), "settings": settings}
            case events.Announced():
                return {"kind": "surface", "text": event.instructions, "tools": event.tools}
            case events.UserMessage():
                return {
                    "kind": "user",
                    "text": event.text,
                    "images": event.images,
                    "automatic": event.automatic,
                }
            case events.ModelRequested():
                self._request_step = self._request(event)
                return self._request_step
            case events.Replied() if self._request_step:
                details = {"usage": event.usage, "stop": event.stop, "markdown": markdown(event.text)}
                return self._request_step | {"reply": _reply(event) | details}
        return note(event)

    def _request(self, event: events.ModelRequested) -> Step:
        """Only what a request adds to the one before, or the page would grow with the square of their number.

        `head` is there when it has changed, and `kept` counts the messages that are those of the request before.
        """
        request, before = self._transcript.request(event.aside), self._last_request
        self._last_request, earlier = request, before.messages if before else []
        kept = len(earlier) if request.messages[: len(earlier)] == earlier else 0
        same = before and (request.system, request.tools) == (before.system, before.tools)
        return {
            "kind": "model",
            "aside": event.aside is not None,
            "model": request.model,
            "head": None if same else {"system": request.system, "tools": request.tools},
            "kept": kept,
            "added": [_reply(m) if isinstance(m, events.Replied) else m for m in request.messages[kept:]],
        }

    def _update_run(self, run: int, event: events.Event) -> Iterable[int]:
        """Note an event of a run, and return the numbers of the calls that it changes."""
        calls = self._history.runs[run].calls
        match event:
            case events.RunStarted() | events.Resumed():
                self._output[run] = ""
                return calls
            case events.RunEnded():
                self._output.pop(run, None)
                return [*(n for n, call in calls.items() if not call.end), *(r.n for r in event.unsent)]
            case events.Printed() if run in self._output:
                self._output[run] = (self._output[run] + event.text)[-_LIVE_OUTPUT_CHARS:]
            case events.Decided() | events.Settled() | events.CallUndone(by=str()):
                self._details[run, event.n].decisions.append(event)
            case events.Nested() if event.id not in self._details[run, event.n].nested:
                self._details[run, event.n].nested.append(event.id)
            case events.FileChanged():
                self._details[run, event.n].changes.append(event)
            case events.Progress():
                details = self._details[run, event.n]
                details.progress = (details.progress + event.text.removesuffix("\n") + "\n")[
                    -_LIVE_OUTPUT_CHARS:
                ]
        return [n] if (n := getattr(event, "n", 0)) in calls else []

    def _read_nested(self, run: int, sessions: list[str]) -> None:
        if store := self._store:
            for id in sessions:
                self._nested_counts[run][id] = outcomes.count_session(store, id)
                with contextlib.suppress(LogError):
                    self._nested_spending[id] = spending_of(store, id)

    def _run(self, run: LoggedRun, changed: set[int]) -> Step:
        start, number = run.start, run.start.run
        unfinished = number in self._output
        end = run.end if run.end and not unfinished else events.RunEnded(number, "")
        running, writes = self._live and unfinished, set(run.bindings.writes)
        calls = []
        for n in sorted(changed):
            call, details = run.calls[n], self._details.get((number, n), _NO_DETAILS)
            facts = {"writes": call.request.tool in writes, "outcome": outcomes.outcome(call, running)}
            calls.append(describe_call(call, details, self._budget) | facts)
            if details.nested and (call.end or not running):
                self._read_nested(number, details.nested)
        nested = sum(self._nested_counts[number].values(), outcomes.Counts())
        returned = sum(len(call.value) for call in run.calls.values() if call.end and call.end.gave_result)
        printed = "" if end.output.strip() in end.text else self._budget.text(end.output)
        return {
            "kind": "run",
            "seq": start.seq,
            "number": number,
            "code": start.code,
            "status": "unfinished" if unfinished else end.error.code if end.error else "ok",
            "line": end.error and end.error.line,
            "seconds": end.seconds,
            "early": end.early,
            "unused": end.unused,
            "unusedReads": [] if unfinished else list(self._early_reads[number].values()),
            "byHost": start.by_host,
            "hidden": start.ref == "restore",
            "text": end.text,
            "images": end.images,
            "answer": _answer(end.value) if end.answered else None,
            "printed": self._output.get(number, printed),
            "shown": shown_bytes(end),
            "withheld": 0 if unfinished else withheld_bytes(returned, end),
            "counts": [(*key, n) for key, n in (outcomes.count(run, running) + nested).items()],
            "nestedCalls": nested.total(),
            "calls": calls,
        }


def _reply(reply: events.Replied) -> Step:
    return {"type": "assistant", "text": reply.text, "calls": reply.calls}


def _answer(value: Any) -> list[Any]:
    text = answer_text(value)
    return markdown(text) if isinstance(value, str) else [["pre", {}, msgspec.json.format(text)]]
