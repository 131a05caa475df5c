"""Keeps a program that is sent again from making its writes again. docs/repeats.md has the rules.

When a run is troubled, the model may well resend it, so its writes are *guarded*: an equal write raises
`REPEATED`. From the first guarded write on, the guard also lists every later one in order. That list tells
whether skipping a write is safe, and what happened while a run was parked.
"""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NoReturn

import msgspec

from ptc.errors import ToolError
from ptc.log.events import NULL
from ptc.log.history import History, LoggedCall, LoggedRun, spelled_call
from ptc.log.redact import Redactor
from ptc.pipeline.call import Call, Scope
from ptc.pipeline.writes import (
    RunWrites,
    Write,
    held_in,
    identities,
    logged_write,
    logged_writes,
    troubled_nested_runs,
)
from ptc.tools.registry import RegisteredTool
from ptc.tools.surface import Surface

CLEAN_RUNS = 3
"""A guard ends once this many untroubled runs have written to its tool's source."""
NEAR_COPY = 0.75
"""The share of their words that two programs must have in common."""

_SHOWN_CHARS = 300
_LISTED = 10
_WORD = re.compile(r"\w+")


@dataclass(eq=False, slots=True)
class _Known:
    """A write of an earlier run, or one of the present run that is guarded at once."""

    write: Write
    keys: set[bytes]
    run: str
    code: str | None
    guarded: bool
    clean_runs: int
    """How many untroubled runs had written to its source before it."""
    position: float = math.inf
    expires: float = math.inf


@dataclass(slots=True)
class _Attempt:
    """What the guard tracks of a run that is going on."""

    writes: dict[str, Write] = field(default_factory=dict)
    met: set[_Known] = field(default_factory=set)
    """The earlier writes that it has asked for again, whether or not they were made."""
    skipped: list[_Known] = field(default_factory=list)
    """Those of them that were refused, since its last real write."""
    parked_at: float = math.inf
    """For a resumed run, the position from which all writes count as guarded."""
    near_copy_of: dict[str | None, bool] = field(default_factory=dict)

    def skip_one_of(self, equal: list[_Known]) -> _Known:
        """Equal writes are met in their order."""
        skipped = next((known for known in equal if known not in self.met), equal[-1])
        self.met.add(skipped)
        self.skipped.append(skipped)
        return skipped


class Guard:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._ordered: list[_Known] = []
        self._by_key: defaultdict[bytes, list[_Known]] = defaultdict(list)
        self._drawn: defaultdict[str, set[str]] = defaultdict(set)
        """By tool, the values that its guarded writes drew. A retry may still have them in variables."""
        self._never_set: dict[str, str] = {}
        """The values that skipped writes drew, each with that write's tool."""
        self._clean_runs: defaultdict[str, int] = defaultdict(int)
        self._attempts: defaultdict[str, _Attempt] = defaultdict(_Attempt)
        self._parked_at: dict[str, int] = {}
        self._suspended_nested: dict[str, RunWrites] = {}
        self._without_tool: defaultdict[str, dict[str, tuple[RunWrites, LoggedCall, float]]] = defaultdict(
            dict
        )
        """By tool and id, the logged writes to guard if that tool comes back: each with its run and its expiry."""
        self._runs: set[str] = set()
        self._position = 0

    @property
    def in_use(self) -> bool:
        """Whether any write is guarded, so that later ones matter too."""
        return any(known.guarded and known.expires > time.time() for known in self._ordered)

    def check(self, call: Call) -> bool:
        """Raise `REPEATED` if `call` repeats a guarded write. Returns whether it needs `check_order` too."""
        if self._without_tool:
            self._meet_tool(call.entry)
        if not (self._by_key or self._never_set):
            return False
        attempt, tool = self._attempts[call.run.id], call.entry.tool
        equal = self._equal_to(call)
        barring = [known for known in equal if self._bars(known, call, attempt)]
        if barring and not call.request.again and tool.still_applied and not tool.still_applied(call.args):
            barring = [known for known in barring if known.write.status == "pending"]
        if barring and not call.request.again:
            skipped = attempt.skip_one_of(barring)
            self._skip(Write(call.id, call.entry, call.request, call.args, "denied", NULL))
            raise self._repeated(call, skipped.write, len(barring))
        attempt.met.update(equal)
        if not call.request.again and (held := held_in(call.args, self._never_set)):
            source = self._never_set[held[0]]
            _end_run(
                call,
                f"this call of tools.{call.tool} holds a random value or a time that was made for tools.{source}."
                " That write was skipped as a repeat, so the value was never set. Take the one that was from"
                f" `error.earlier_args`, or set the new one with tools.{source}.again(...).",
            )
        return bool(attempt.skipped)

    def check_order(self, call: Call) -> None:
        """End the run if it has skipped a write that a later one, which it has not met, may have undone."""
        attempt = self._attempts[call.run.id]
        first = min((known.position for known in attempt.skipped), default=math.inf)
        unmet = [known for known in self._ordered if known.position > first and known not in attempt.met]
        for skipped in attempt.skipped if unmet else ():
            later = [k.write for k in unmet if k.position > skipped.position and not k.keys & skipped.keys]
            if later := [write for write in later if write.status != "pending"]:
                more = f"; and {len(later) - _LISTED} more" * (len(later) > _LISTED)
                _end_run(
                    call,
                    f"{self._spelled(skipped.write)} was skipped as a repeat, but these writes came after it and may"
                    f" have undone it: {'; '.join(map(self._spelled, later[:_LISTED]))}{more}. So tools.{call.tool}"
                    " was not called. Remove the skipped call if it still holds, or make it with .again(...).",
                )
        attempt.skipped.clear()

    def write_ended(self, call: Call, value: msgspec.Raw) -> None:
        """Note a write that has acted, or may have."""
        writes = self._attempts[call.run.id].writes
        if write := writes.get(call.id):
            write.status, write.value = call.status, value
        elif call.status == "unknown":
            self.guard_now(call)
        else:
            writes[call.id] = Write(call.id, call.entry, call.request, call.args, call.status, value)
        if self._never_set and call.request.again:
            self._set(call.args)

    def guard_now(self, call: Call) -> None:
        """Guard a write whose outcome is unknown, or that its program has stopped waiting for."""
        write = Write(call.id, call.entry, call.request, call.args, "unknown", NULL)
        self._attempts[call.run.id].writes[call.id] = write
        if not write.safe_to_repeat:
            self._learn(write, call.run.id, call.run.code, guarded=True)

    def run_ended(
        self, run: Scope, troubled: bool, suspended: bool, others: Iterable[Write] = ()
    ) -> RunWrites | None:
        """`others` are the run's writes that did not end here: those from before a resume, and those that wait.

        Returns what it has added, if anything.
        """
        attempt, added = self._attempts.pop(run.id, None), None
        writes = {write.id: write for write in others} | (attempt.writes if attempt else {})
        if run.outer and not troubled:
            # The model has not seen this success, and the program around it may still fail.
            self._attempts[run.outer.run.id].writes |= writes
        elif writes or suspended or self._parked_at:
            ordered = sorted(writes.values(), key=lambda write: write.status == "pending")
            root = run.root.id if run.outer else None
            self.add(added := RunWrites(run.id, run.code, troubled, suspended, ordered, root))
        if self._suspended_nested and not suspended:
            self._give_up_nested(run.id)
        return added

    def _give_up_nested(self, root: str) -> None:
        """The run `root` has ended, so the calls that were waiting inside it will never be made."""
        for run in [run for run in self._suspended_nested.values() if run.root == root]:
            made = [write for write in run.writes if write.status != "pending"]
            self.add(replace(run, suspended=False, writes=made))

    def recall(self, history: History, surface: Surface) -> None:
        """Take in the runs of a session's log."""
        for run in in_order_of_ending(history):
            self.recall_run(run, surface)

    def recall_run(self, run: LoggedRun, surface: Surface, troubled: bool = False) -> None:
        """Take in one run, with the sessions nested in it. `troubled` adds to what its log says."""
        for nested in troubled_nested_runs(run, surface, run.id):
            self.add(nested)
        writes = logged_writes(run, surface)
        self.add(replace(writes, troubled=writes.troubled or troubled))
        if run.finished:
            self._give_up_nested(run.id)

    def add(self, run: RunWrites, expires: float = math.inf) -> None:
        """Take in a run that has ended or is suspended, in place of what was known of it."""
        self.forget(run.id)
        if run.suspended and run.root:
            self._suspended_nested[run.id] = run
        if run.suspended:
            self._parked_at.setdefault(run.id, self._position)
        else:
            self._parked_at.pop(run.id, None)
        for write in run.writes:
            if write.status == "denied":
                self._skip(write)
                continue
            guarded = write.status == "pending" or (run.troubled and not write.safe_to_repeat)
            if guarded or self._ordered or self._parked_at:
                known = self._learn(write, run.id, run.code, guarded)
                known.position = self._position = self._position + 1
                known.expires = expires
                self._ordered.append(known)
                if write.request.again:
                    self._set(write.args)
                    for earlier in () if run.troubled else self._with_keys(known.keys):
                        earlier.guarded = earlier.write.status == "pending"
        for source in () if run.troubled else {write.entry.tool.source for write in run.writes}:
            self._clean_runs[source] += 1
        for id, call in run.without_tool.items() if run.troubled else ():
            self._without_tool[call.request.tool][id] = run, call, expires

    def _meet_tool(self, entry: RegisteredTool) -> None:
        """Guard the writes of a tool that was missing when their log was read."""
        for id, (run, call, expires) in self._without_tool.pop(entry.path, {}).items():
            if not (write := logged_write(id, call, entry)).safe_to_repeat:
                known = self._learn(write, run.id, run.code, guarded=True)
                known.position, known.expires = 0, expires
                self._ordered.insert(0, known)

    def forget(self, run: str) -> None:
        self._suspended_nested.pop(run, None)
        if run in self._runs:
            self._runs.remove(run)
            self._ordered = [known for known in self._ordered if known.run != run]
            for key, equal in list(self._by_key.items()):
                self._by_key[key] = [known for known in equal if known.run != run]

    def resume(self, run: LoggedRun, surface: Surface) -> None:
        """Let a suspended run go on. Writes made meanwhile bar it, as do its own that were guarded at once."""
        self.forget(run.id)
        attempt, writes = self._attempts[run.id], logged_writes(run, surface).writes
        attempt.parked_at = self._parked_at.get(run.id, math.inf)
        for write in writes if self._by_key else ():
            # What `check` had noted before the run was suspended.
            equal = [known for known in self._equal_to(write) if known.position <= attempt.parked_at]
            if write.status == "denied" and equal:
                attempt.skip_one_of(equal)
            elif write.status != "denied":
                attempt.met.update(equal)
                attempt.skipped.clear()
        given_up = {n for step in run.steps for n in step.cancels}
        unseen = {
            f"{run.id}.{n}" for n, call in run.calls.items() if n in given_up or call.status == "unknown"
        }
        for write in writes:
            if write.id in unseen and write.status in ("ok", "unknown") and not write.safe_to_repeat:
                self._learn(write, run.id, run.start.code, guarded=True)

    def settle(self, call: str, happened: bool) -> None:
        """Take a person's word on a write of unknown outcome."""
        for known in self._ordered:
            if known.write.id == call:
                known.write.status, known.guarded = "ok" if happened else "failed", happened

    def _learn(self, write: Write, run: str, code: str | None, guarded: bool) -> _Known:
        keys = identities(write.entry, write.request, write.args, write.request.drawn, self._redactor)
        if guarded and (resent_as := write.entry.tool.resent_as):
            for args in resent_as(write.args):
                keys |= identities(write.entry, write.request, args, write.request.drawn, self._redactor)
        known = _Known(write, keys, run, code, guarded, self._clean_runs[write.entry.tool.source])
        for key in keys:
            self._by_key[key].append(known)
        if guarded:
            self._drawn[write.entry.path].update(write.request.drawn)
        self._runs.add(run)
        return known

    def _equal_to(self, call: Call | Write) -> list[_Known]:
        drawn = [*call.request.drawn, *held_in(call.args, self._drawn[call.entry.path])]
        return self._with_keys(identities(call.entry, call.request, call.args, drawn, self._redactor))

    def _with_keys(self, keys: set[bytes]) -> list[_Known]:
        found = {known for key in keys for known in self._by_key.get(key, ())}
        return sorted(found, key=lambda known: known.position)

    def _bars(self, known: _Known, call: Call, attempt: _Attempt) -> bool:
        write = known.write
        if write.id == call.id or write.status == "failed" or known.expires < time.time():
            return False
        if known.position > attempt.parked_at:
            # Of two parked runs that want one write, the first to be resumed makes it.
            return write.status != "pending" and not write.safe_to_repeat
        if write.status == "pending":
            return attempt.parked_at == math.inf
        if not known.guarded or write.status == "unknown":
            return known.guarded
        if self._clean_runs[write.entry.tool.source] - known.clean_runs < CLEAN_RUNS:
            return True
        if known.code not in attempt.near_copy_of:
            attempt.near_copy_of[known.code] = _near_copy(known.code, call.run.code)
        return attempt.near_copy_of[known.code]

    def _skip(self, write: Write) -> None:
        path = write.entry.path
        self._never_set |= {piece: path for piece in write.request.drawn if piece not in self._drawn[path]}

    def _set(self, args: dict[str, object]) -> None:
        for piece in held_in(args, self._never_set):
            del self._never_set[piece]

    def _repeated(self, call: Call, earlier: Write, count: int) -> ToolError:
        this, again = f"this call of tools.{call.tool}", f"tools.{call.tool}.again(...)"
        if earlier.status == "pending":
            message = f"{this} already waits for a person's decision. Leave it; you will hear the outcome."
        elif earlier.status == "unknown":
            message = (
                f"{this} was made before, and may have happened. Find out; {again} repeats it on purpose."
            )
        else:
            shown = self._redactor.json(bytes(earlier.value)).decode()[:_SHOWN_CHARS]
            times = "once" if count == 1 else f"{count} times"
            message = (
                f"{this} was already made {times}, so it was not made again. It returned {shown} (`error.result`)."
                f" Leave out the writes that are done; each further one like this needs {again}."
            )
        return ToolError(
            message, code="REPEATED", details={"result": earlier.value, "earlier_args": earlier.args}
        )

    def _spelled(self, write: Write) -> str:
        return spelled_call(write.entry.path, self._redactor.value(write.args))


def in_order_of_ending(history: History) -> list[LoggedRun]:
    """A run that is suspended counts from its start."""
    return sorted(history.runs.values(), key=lambda r: r.end.seq if r.end and r.finished else r.start.seq)


def _end_run(call: Call, message: str) -> NoReturn:
    """A program that could catch this would go on from a state that is not the one it assumes."""
    call.run.control.end("REPEATED", message, call.line)
    raise ToolError(message, code="REPEATED")


def _near_copy(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return False
    words, others = Counter(_WORD.findall(one)), Counter(_WORD.findall(other))
    return (words & others).total() >= NEAR_COPY * min(words.total(), others.total())
