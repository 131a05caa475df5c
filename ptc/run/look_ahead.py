"""Asks the scout of a waiting program what is coming, starts those reads, and hands their results to the program.

A run makes a `LookAhead` only once a call is slow or needs approval, so quick calls pay nothing for it.
"""

import asyncio
import time
from collections.abc import Sequence

from ptc.common.tasks import BackgroundTasks
from ptc.log.events import CallEnded, RunEnded
from ptc.pipeline.barriers import is_barrier
from ptc.pipeline.call import Call
from ptc.pipeline.checks import deeper_than
from ptc.run.early import EarlyRead, EarlyReads
from ptc.run.lookups import parameters_of
from ptc.run.run import Run
from ptc_workers.protocol import CallError, Look, Outlook, Step, call_key
from ptc_workers.wire import WireError
from ptc_workers.worker import Worker

SLOW_SECONDS = 0.005
"""The scout runs when the program has waited this long."""
READS_AHEAD = 200
WRITES_AHEAD = 500
_LONGEST_PAUSE = 32
"""After looks that found nothing, the pause before the next is up to this many times as long as a look."""


async def ask_scout(worker: Worker, look: Look, reads: EarlyReads) -> Outlook:
    """Adds to `look` what is known of `reads`. Raises `WireError`."""
    surface = reads.scope.surface
    look.answers, look.parameters = reads.answers(), reads.parameters
    while True:
        await worker.send(look)
        if not isinstance(outlook := await worker.receive(soon=False), Outlook):
            raise WireError("it did not say which calls are coming")
        if not (paths := [p for p in outlook.unbound if p in surface.entries and p not in look.parameters]):
            break
        look.parameters.update({path: parameters_of(surface, path) for path in paths})
    calls = outlook.calls = outlook.calls[: look.limit]
    if any(not isinstance(call, str) and deeper_than(reads.scope.limits.depth, call.args) for call in calls):
        return Outlook(look.run)
    return outlook


class LookAhead:
    def __init__(self, run: Run, worker: Worker, reads: EarlyReads | None) -> None:
        """`reads` are those that started while the program was being written."""
        self.cpu_seconds = 0.0
        """What the scout has used, which does not count against the program."""
        self._run, self._pipeline, self._worker = run, run.pipeline, worker
        self._reads = reads = reads or EarlyReads(run.pipeline, run.scope)
        reads.scope, reads.on_end, run.retry = run.scope, self._early_read_ended, self._retry
        self._claimed: dict[EarlyRead, Call] = {}
        self._failed: set[str] = set()
        self._tasks = BackgroundTasks()
        self._step: Step | None = None
        """The step whose answer the worker waits for."""
        self._looking: asyncio.Task[Outlook | None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._not_before = 0.0
        self._pause = 1

    def waits_at(self, step: Step, calls: Sequence[Call] = ()) -> list[Call]:
        """Note that the program waits, for its new `calls` too. Returns those that no early read answers."""
        self._step = step
        self._not_before = max(self._not_before, time.monotonic() + SLOW_SECONDS * bool(calls))
        self._look_soon()
        reads, tools = self._reads, self._run.scope.tools
        if step.slept or step.wake is not None:
            reads.discard()
        if not reads.started:
            return list(calls)
        keys = {
            call: call_key(call.request) for call in calls if not is_barrier(tools.get(call.tool), call.args)
        }
        # A program that repeats a call that failed may be polling, which the scout did not expect.
        if len(keys) < len(calls) or not self._failed.isdisjoint(keys.values()):
            reads.discard()
        unanswered = []
        for call in calls:
            call.after_early = call in keys
            call.among_early = call.after_early and reads.under_way
            if call in keys and (read := reads.claim(keys[call])):
                self._claim(read, call)
            else:
                unanswered.append(call)
        return unanswered

    async def goes_on(self) -> None:
        """Wait until the worker may be sent its answer."""
        self._step = None
        if self._looking:
            await asyncio.wait([self._looking])

    def _claim(self, read: EarlyRead, call: Call) -> None:
        self._pipeline.reserve(call)
        self._claimed[read] = call
        if read.ended:
            self._early_read_ended(read)

    def _early_read_ended(self, read: EarlyRead) -> None:
        self._look_soon()
        if not (call := self._claimed.pop(read, None)):
            return
        used = read.succeeded and not call.closed
        self._reads.finish(read, call.request.n if used else None)
        if used and read.ended:
            self._run.settle(call, self._pipeline.adopt(call, read.call, read.ended))
        elif not call.closed:
            self._retry(call, None)

    def _retry(self, call: Call, error: CallError | None) -> None:
        """Make a read once more, alone. `error` is that of the program's own attempt."""
        if error:
            self._reads.note_failure(error)
        call.among_early = call.after_early = False
        self._reads.retrying += 1
        self._tasks.start(self._make_alone(call))

    async def _make_alone(self, call: Call) -> None:
        try:
            await self._reads.drained()
            if call.closed or self._run.control.ended:
                return
            outcome = await self._pipeline.process(call, asyncio.current_task())
            if isinstance(outcome, CallEnded) and outcome.status == "ok":
                self._reads.overloaded = True
            else:
                self._failed.add(call_key(call.request))
            self._run.settle(call, outcome)
        finally:
            self._reads.retrying -= 1

    def _look_soon(self) -> None:
        if not self._timer and not self._reads.overloaded:
            delay = max(self._not_before - time.monotonic(), 0)
            self._timer = asyncio.get_running_loop().call_later(delay, self._consider_looking)

    def _consider_looking(self) -> None:
        self._timer = None
        if self._looking or time.monotonic() < self._not_before:
            self._not_before = max(self._not_before, time.monotonic() + SLOW_SECONDS / 5)
            self._look_soon()
        elif self._may_start_reads():
            self._tasks.start(self._start_reads())

    def _may_start_reads(self) -> bool:
        run, step = self._run, self._step
        if not step or step.lookup or step.wake is not None or run.ready or run.control.ended:
            return False
        if not run.open or any(
            is_barrier(run.scope.tools.get(call.tool), call.args) for call in run.open.values()
        ):
            return False
        return self._reads.room(run.open.values()) > 0

    async def _start_reads(self) -> None:
        run, step, began = self._run, self._step, time.monotonic()
        outlook = await self._look(READS_AHEAD, past_writes=False)
        started = 0
        if outlook and self._step is step and self._may_start_reads():
            most = int(run.scope.limits.calls) - len(run.calls)
            started = self._reads.start(outlook.calls[:most], run.open.values())
        if started:
            for call in run.open.values():
                call.among_early = True
        self._pause = 1 if started else min(2 * self._pause, _LONGEST_PAUSE)
        self._not_before = max(self._not_before, (now := time.monotonic()) + self._pause * (now - began))

    async def coming_writes(self) -> Outlook | None:
        while self._looking:
            await asyncio.wait([self._looking])
        return await self._look(WRITES_AHEAD, past_writes=True)

    async def _look(self, limit: int, past_writes: bool) -> Outlook | None:
        if not self._step or self._looking:
            return None
        scope = self._run.scope
        look = Look(scope.number, limit, int(scope.limits.value_bytes), past_writes=past_writes)
        # In a task of its own, since the worker's answer must be read even if nobody wants it any more.
        self._looking = self._tasks.start(self._exchange(look))
        return await asyncio.shield(self._looking)

    async def _exchange(self, look: Look) -> Outlook | None:
        worker = self._worker
        cpu, received = worker.cpu_seconds(), worker.received
        try:
            return await ask_scout(worker, look, self._reads)
        except WireError as error:
            self._run.control.end("WORKER_LOST", f"the worker was lost: {error}")
            return None
        finally:
            self._looking, worker.received = None, received
            self.cpu_seconds += max(worker.cpu_seconds() - cpu, 0)

    def time_out(self, now: float) -> None:
        self._reads.time_out(now)

    def close(self, event: RunEnded) -> None:
        self._step, reads = None, self._reads
        if self._timer:
            self._timer.cancel()
        while self._claimed:
            reads.finish(self._claimed.popitem()[0])
        reads.close(event)
        self._tasks.cancel_now()
