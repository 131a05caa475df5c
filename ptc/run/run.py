"""One thing that the model asked for, from its start to its result. Nothing outlives its run."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import msgspec

from ptc.common.tasks import BackgroundTasks
from ptc.errors import LogError
from ptc.log.events import NULL, SUSPENDED, CallEnded, Error, ResultLost, Resumed, RunEnded
from ptc.log.history import CallRecord, LoggedCall, LoggedRun, coming_records, undecided_calls
from ptc.pipeline.call import Call, Scope
from ptc.pipeline.pipeline import Outcome, Pipeline
from ptc.pipeline.telemetry import run_span
from ptc.pipeline.writes import Write, logged_writes
from ptc.run.result import Draft, Result, make_result
from ptc_workers.protocol import CallError, Request

_TICK_SECONDS = 0.02
_HURRIED_GRACE_SECONDS = 0.15
_HURRIED = ("TIMEOUT", "CANCELLED", "LIMIT", "MEMORY")
_PARKED = "a call waits for a person's decision. Do not send it again."


class Driver(Protocol):
    """What makes a run's calls: a program in a worker, or one direct call."""

    async def drive(self) -> None:
        """Do the work, until the run has been ended."""

    def tick(self, now: float) -> None:
        """Look at the limits. Called every 20 ms."""

    async def conclude(self, event: RunEnded) -> None:
        """Add what only the driver knows, once no call is open."""


class Run:
    retry: Callable[[Call, CallError], None]
    """Set by whoever starts reads early, for the reads that fail among those."""

    def __init__(self, scope: Scope, pipeline: Pipeline, logged: LoggedRun | None = None) -> None:
        self.scope = scope
        self.control = scope.control
        self.logged = logged
        """What the log has of it, if it is being resumed or given up."""
        self.late = False
        """Whether the model will read its result only with that of a later run."""
        self.draft = Draft()
        self.calls: list[Call] = []
        self.open: dict[int, Call] = {}
        self.ready: list[CallEnded] = []
        """The calls that have ended, and whose results have not been passed on."""
        self.pipeline = pipeline
        self._parking = False
        """A nested session is parked, and the run follows once the others have finished or are parked too."""
        self._backlog: deque[Call] = deque()
        self._tasks = BackgroundTasks()

    @property
    def suspended(self) -> bool:
        return bool((error := self.control.error) and error.code in SUSPENDED)

    async def execute(self, driver: Driver | None) -> Result:
        """If the caller is cancelled, the run is too, and is logged before the cancellation goes on.

        A run without a driver has been ended already, and only reports that.
        """
        if driver is None:
            return await self._finish(None)
        with run_span(self.scope, self.pipeline.traced):
            self._driving = asyncio.create_task(self._drive(driver))
            self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick, driver)
            try:
                await self.control.over
            except asyncio.CancelledError:
                self.control.end("CANCELLED", "the run was cancelled")
                self.draft.troubled = True
                await self._finish(driver)
                raise
            return await self._finish(driver)

    async def _drive(self, driver: Driver) -> None:
        try:
            await driver.drive()
        except LogError as error:
            self.control.end("LIMIT", str(error))
        except Exception as error:
            self.control.end("WORKER_LOST", f"ptc itself failed: {type(error).__name__}: {error}")
            problem = {"message": "a run failed inside ptc", "exception": error}
            asyncio.get_running_loop().call_exception_handler(problem)

    def _tick(self, driver: Driver) -> None:
        self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick, driver)
        self.pipeline.time_out(self.open.values(), now := time.monotonic())
        driver.tick(now)
        self.scope.journal.flush()

    # For drivers.

    def add(self, requests: Iterable[Request]) -> list[Call]:
        """Take on calls that the latest event of the log asks for."""
        scope, seq = self.scope, self.scope.journal.seq
        calls = [Call(scope, request, seq, request.tool, request.args) for request in requests]
        self.calls += calls
        for call in calls:
            self.open[call.request.n] = call
        return calls

    def add_logged(self, requests: Sequence[Request], logged: LoggedRun) -> list[Call]:
        """Take on the calls of a resumed run, and return those that still have to be made."""
        delivered = {n for batch in logged.batches for n in batch.calls}
        self.pipeline.guard.resume(logged, self.scope.surface)
        self.scope.journal.append(
            Resumed(self.scope.number, [r for r in requests if not logged.calls[r.n].end])
        )
        if logged.coming:
            self.scope.coming.remember(logged.coming, logged.coming.earlier)
        for call in self.add(requests):
            known = logged.calls[call.request.n]
            self.pipeline.restore(call, known)
            if known.end:
                del self.open[call.request.n]
                self.ready += [known.end] * (call.request.n not in delivered)
                self._count(known.end)
        return list(self.open.values())

    def add_unsent(self, requests: Iterable[Request]) -> list[Call]:
        """List calls that the program had started and never sent. The run's last event has them."""
        calls = [Call(self.scope, request, 0, request.tool, request.args) for request in requests]
        self.calls += calls
        for call in calls:
            self.pipeline.restore(call, LoggedCall.unsent(self.scope.number, call.request))
        return calls

    async def make(self, call: Call) -> None:
        """Make one call in the driver's own task."""
        self.settle(call, await self.pipeline.process(call, self._driving))

    def start(self, calls: Sequence[Call]) -> None:
        """Start `calls`, in their order.

        A task costs more than a quick call does. So one task works through them, and only if it has to wait
        does each of the rest get a task of its own.
        """
        self._backlog += calls
        self._tasks.start(self._work_through_backlog())
        asyncio.get_running_loop().call_soon(self._start_a_task_each)

    def _start_a_task_each(self) -> None:
        for _ in range(len(self._backlog)):
            self._tasks.start(self._work_through_backlog())

    async def _work_through_backlog(self) -> None:
        task, backlog, process = asyncio.current_task(), self._backlog, self.pipeline.process
        while backlog:
            if (call := backlog.popleft()).phase == "new" and not self.control.ended:
                self.settle(call, await process(call, task))

    def cancel(self, call: Call) -> None:
        """The program no longer waits for `call`. A write that has started goes on, so that its outcome is known."""
        if call.effect:
            self.draft.troubled = True
            self.pipeline.guard.guard_now(call)
        else:
            self.settle(call, self.pipeline.cancel(call))

    def settle(self, call: Call, outcome: Outcome) -> None:
        if type(outcome) is CallEnded:
            del self.open[outcome.n]
            self.ready.append(outcome)
            self._count(outcome)
            if self.control.waiting:
                self.control.wake()
            if self._parking and not self.has_nested_work():
                self.control.end("PARKED", _PARKED)
        elif outcome == "parked":
            self._parking = True
            if call.waits_for is None or not self.has_nested_work():
                self.control.end("PARKED", _PARKED)
                self.control.wake()
        elif isinstance(outcome, CallError):
            self.retry(call, outcome)

    def _count(self, ended: CallEnded) -> None:
        if ended.gave_result:
            self.draft.result_bytes += len(ended.value)
        else:
            self.draft.troubled = True

    def has_nested_work(self) -> bool:
        """Whether a call of a `resumable` tool, such as a subagent, is under way."""
        return any(not call.closed and self._resumable(call) for call in self.open.values())

    def _resumable(self, call: Call) -> bool:
        return bool((entry := self.scope.tools.get(call.tool)) and entry.tool.resumable)

    # The end of a run.

    async def _finish(self, driver: Driver | None) -> Result:
        event = RunEnded(self.scope.number, "")
        try:
            if driver:
                try:
                    if self.open:
                        await self._wind_down()
                finally:
                    for call in list(self.open.values()):
                        if self.suspended and self._resumable(call):
                            self.pipeline.set_aside(self.open.pop(call.request.n))
                        else:
                            self.settle(call, self.pipeline.cancel(call))
                    self._ticker.cancel()
                    self._driving.cancel()
                    await driver.conclude(event)
        except BaseException:
            self.draft.troubled = True
            raise
        finally:
            result = self._log_result(event)
        return result if self.scope.journal.flush() else await self._once_written(result)

    async def _wind_down(self) -> None:
        """Stop all but the writes that have started, and give those their grace."""
        limits, error = self.scope.limits, self.control.error
        for call in reversed(list(self.open.values())):
            if self.suspended and not call.effect:
                self.pipeline.set_aside(self.open.pop(call.request.n))
            elif not call.effect or (
                call.entry.tool.nests and not (self.suspended and self._resumable(call))
            ):
                self.settle(call, self.pipeline.cancel(call))
        grace = limits.grace_seconds
        if self.suspended:
            grace += max((c.entry.tool.timeout or limits.tool_seconds for c in self.open.values()), default=0)
        if error and error.code in _HURRIED:
            grace = min(grace, _HURRIED_GRACE_SECONDS)
        deadline = time.monotonic() + grace
        while (
            any(call.phase != "parked" for call in self.open.values())
            and (left := deadline - time.monotonic()) > 0
        ):
            await self.control.news(left)

    def _log_result(self, event: RunEnded) -> Result:
        scope, logged = self.scope, self.logged
        event.error, event.late = self.control.error, self.late
        event.troubled = self.draft.troubled or bool(event.error) or bool(logged and logged.a_call_failed)
        earlier = logged_writes(logged, scope.surface).writes if logged else []
        if self.calls:
            records = [call.record() for call in self.calls]
            parked = (pair for pair in zip(records, self.calls, strict=True) if pair[1].phase == "parked")
            pending = [waiting for record, call in parked for waiting in call.waits_for or [record]]
            if (shown := scope.coming.latest) and self.calls[shown.n - 1].phase == "parked":
                pending += map(self._redacted, coming_records(undecided_calls(scope.id, shown)))
        else:
            records, pending = self._logged_records(logged) if logged else ([], [])
        waiting = self._waiting_writes() if self.suspended else []
        if self.calls or not self.suspended:
            earlier = [write for write in earlier if write.status != "pending"]
        self._writes = self.pipeline.guard.run_ended(
            scope, event.troubled, self.suspended, [*earlier, *waiting]
        )
        result = make_result(scope, self.draft, event, records, pending)
        scope.journal.append(event)
        return result

    def _waiting_writes(self) -> list[Write]:
        waiting = [(call, self.scope.tools.get(call.tool)) for call in self.calls if call.status == "pending"]
        return [
            Write(call.id, entry, call.request, entry.own_names(call.args), "pending", NULL)
            for call, entry in waiting
            if entry and not entry.tool.read_only
        ]

    def _logged_records(self, logged: LoggedRun) -> tuple[list[CallRecord], list[CallRecord]]:
        """The calls of a run that ended before it had caught up with its log, and those that need an answer."""
        records, pending = [], []
        for call in logged.calls.values():
            record = self._redacted(call.record(logged.id))
            if not (call.end or self.suspended):
                record = msgspec.structs.replace(record, status="unknown" if call.start else "cancelled")
            records.append(record)
            pending += [record] * (self.suspended and (call.in_doubt or call.parked))
        if self.suspended:
            pending += map(self._redacted, coming_records(logged.undecided))
            pending += [
                self._redacted(r) for call in logged.open_nested if call.inner for r in call.inner.pending
            ]
        return records, pending

    def _redacted(self, record: CallRecord) -> CallRecord:
        return msgspec.structs.replace(record, args=self.scope.journal.redactor.value(record.args))

    async def _once_written(self, result: Result) -> Result:
        """What the model reads must be in the log, so a result that cannot be written is a failure."""
        try:
            await self.scope.journal.written()
        except asyncio.CancelledError:
            self._lose_result()
            raise
        except LogError as failure:
            self._lose_result()
            if not result.error:
                error = Error("LIMIT", str(failure))
                return msgspec.structs.replace(
                    result, ok=False, answered=False, error=error, text=f"{result.text}\n{failure}"
                )
        return result

    def _lose_result(self) -> None:
        """The run has ended, but its caller will not see that it ended well, and may send it again."""
        if (writes := self._writes) and not writes.troubled:
            writes.troubled = True
            self.pipeline.guard.add(writes)
            self.scope.journal.append(ResultLost(self.scope.number))
            self.scope.journal.flush()
