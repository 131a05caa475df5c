"""Takes one call through: validate → middleware → guard → approve → schedule → log start → execute → log end."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec

from ptc.common.tasks import BackgroundTasks, Slots, in_thread
from ptc.errors import LogError, OutcomeUnknown, ToolError
from ptc.log.events import NULL, CallEnded, CallStarted, CallUndone, Status
from ptc.log.history import LoggedCall, spelled_call
from ptc.log.inbox_index import SessionEntries
from ptc.pipeline.approval import Approver
from ptc.pipeline.approval_queue import ApprovalQueue, Changed, Parked, denial, refuse, use_earlier_answer
from ptc.pipeline.call import CLOSED, Call
from ptc.pipeline.caller import Caller
from ptc.pipeline.checks import (
    arguments_with_bytes,
    as_call_error,
    as_tool_error,
    check_arguments,
    encoded_result,
    find_tool,
    learn_credentials,
    schema_note,
)
from ptc.pipeline.diffs import change_event
from ptc.pipeline.grants import Grants
from ptc.pipeline.guard import Guard
from ptc.pipeline.overload import is_overload
from ptc.pipeline.schedule import Queue
from ptc.pipeline.telemetry import call_span, tracing
from ptc.tools import Context
from ptc.tools.encoding import copied, encode_result
from ptc.tools.rules import decide
from ptc.tools.typed_results import encode_typed
from ptc_workers.protocol import CallError, Types
from ptc_workers.typed import texts_at

Middleware = Callable[[Call, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""`async def middleware(call, proceed)`: returns the call's result, as a rule from `await proceed()`."""

Outcome = CallEnded | Literal["parked"] | CallError | None
"""A call's end record, or that it is parked. `None` if its run has stopped it, and so knows already.

A read that fails among early ones gives its error, and has not ended.
"""

_WITHOUT_TEXT = frozenset({type(None), bool, int, float})
_SCANNED_IN_A_THREAD = 4_000_000
"""The bytes above which a read's result is searched for credentials in a thread. A write must end without a wait."""


class Pipeline:
    """One session's. The sessions nested in it share it, and so its order, grants and guard against repeats."""

    def __init__(
        self,
        approver: Approver | None,
        middleware: Sequence[Middleware],
        concurrency: int,
        source_slots: Mapping[str, Slots],
        guard: Guard,
        caller: Caller | None,
        inbox: SessionEntries,
    ) -> None:
        self.traced, self.has_approver = tracing(), approver is not None
        self.guard, self.inbox, self._caller = guard, inbox, caller
        self._queue = Queue()
        self.grants = Grants()
        self._approvals = ApprovalQueue(approver, self._queue, self.grants, inbox)
        self._middleware = middleware
        self._slots = Slots(concurrency)
        self._source_slots = source_slots
        self.background_jobs = BackgroundTasks()
        """Work that a tool leaves running may change what a read gives, so none starts early until it ends."""

    async def process(self, call: Call, task: asyncio.Task[Any] | None) -> Outcome:
        """Take one call all the way, in `task`. A call that fails raises nothing."""
        call.task, call.phase = task, "checking"
        try:
            self._validate(call)
            self._queue.enter(call)
            journal, entry, wrapped = call.run.journal, call.entry, self._middleware or self.traced
            # Nobody sees a call before it is logged. The request of a plain write is synced with its start record.
            if (
                call.seq > journal.stored
                and (entry.tool.read_only or entry.may_ask or wrapped)
                and not journal.flush()
            ):
                await journal.written(call.seq)
            try:
                value = await (self._with_middleware(call) if wrapped else self._make(call))
            except Changed:
                value = await self._with_changed_arguments(call)
            if type(value) in _WITHOUT_TEXT:
                encoded, types = encode_result(value), None
            else:
                encoded, types = encoded_result(call, value)
                if len(encoded) > _SCANNED_IN_A_THREAD and not call.effect:
                    await in_thread(learn_credentials, call, encoded)
                else:
                    learn_credentials(call, encoded)
            return self._end(call, "ok", encoded, None, schema_note(call, value, encoded), types)
        except (Exception, SystemExit, Parked) as error:
            return self._fail(call, error)
        except asyncio.CancelledError as error:
            if task and task.cancelling() and call.task:
                raise
            return self._fail(call, error)
        finally:
            if task and not call.task:
                # Only the call was cancelled. Its task may go on to other work.
                task.uncancel()

    def _validate(self, call: Call) -> None:
        call.entry = entry = call.run.tools.get(call.tool) or find_tool(call)
        if entry.renamed:
            call.args = entry.own_names(call.args)
        check_arguments(call)

    async def _with_changed_arguments(self, call: Call) -> Any:
        """What a person puts in passes the schema, middleware, the guard and the rules, as the model's own does."""
        while True:
            call.decision = call.reason = None
            with contextlib.suppress(Changed):
                self._validate(call)
                return await self._with_middleware(call)

    async def _with_middleware(self, call: Call) -> Any:
        layers = [call_span, *self._middleware] if self.traced else [*self._middleware]
        call.args = copied(call.args)

        async def through(depth: int) -> Any:
            if depth < len(layers):
                return await layers[depth](call, lambda: through(depth + 1))
            if call.closed:
                raise asyncio.CancelledError
            # The copy is what gets checked, approved and run, whatever middleware still holds.
            call.args = copied(call.args)
            self._validate(call)
            encoded, types = encode_typed(await self._make(call))
            value = msgspec.json.decode(encoded)
            call.typed_in_result = texts_at(value, types)
            return value

        return await through(0)

    async def _make(self, call: Call) -> Any:
        """Guard, approve, wait for the call's turn, and execute."""
        entry, queue = call.entry, self._queue
        tool = entry.tool
        if not tool.read_only:
            await self._guard(call)
        if entry.may_ask or call.decision or call.refusal is not None or call.run.coming.answered:
            await self._approve(call)
        if self._approvals.gathering:
            self._approvals.moved_on()
        if call.phase not in CLOSED:
            call.phase = "waiting"
        if not (tool.read_only or entry.is_idempotent(call.args)):
            await self.inbox.add(call.run.id)
        if not queue.may_start(call):
            await queue.turn(call)
        if tool.nests:
            return await self._execute(call)
        if tool.source:
            await self._source_slots[tool.source].take()
        try:
            if self._slots.free:
                self._slots.free -= 1
            else:
                await self._slots.take()
            try:
                return await self._execute(call)
            finally:
                self._slots.give_back()
        finally:
            if tool.source:
                self._source_slots[tool.source].give_back()

    async def _guard(self, call: Call) -> None:
        if mark := call.run.journal.redactor.mark_in(call.args):
            reason = f"{mark} only stands for a secret. Pass the variable that holds the real value."
            raise ToolError(denial(call.tool, reason), code="DENIED")
        if self._caller:
            await self._caller.before_write(call.run.root, self.guard)
        if self.guard.check(call):
            # Calls that were gathered with this one meet the guard first.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            self.guard.check_order(call)

    async def _approve(self, call: Call) -> None:
        entry = call.entry
        tool = entry.tool
        if tool.review:
            call.concern = tool.review(call.args)
        by_rule = decide(entry.rules, entry.in_effect(call.args), call.concern) if entry.rules else None
        default = "ask" if call.concern else call.decision or tool.approval
        if call.early:
            if call.decision in ("ask", "deny") or (by_rule or default) != "allow":
                raise ToolError(denial(call.tool, "it may not start early"), code="DENIED")
        elif call.run.coming.answered:
            use_earlier_answer(call)
        if call.refusal is not None:
            raise refuse(call, call.refusal, "earlier answer")
        if "deny" in (by_rule, call.decision):
            raise refuse(call, "a rule forbids it", "rule" if by_rule == "deny" else "middleware")
        if (insisted := "ask" in (by_rule, call.decision)) or (by_rule or default) == "ask":
            call.phase = "asking"
            await self._approvals.ask(call, insisted)
            if call.closed:
                raise asyncio.CancelledError

    async def _execute(self, call: Call) -> Any:
        run, tool = call.run, call.entry.tool
        changed = await in_thread(change_event, call) if tool.file_change else None
        if tool.review and (concern := tool.review(call.args)) and concern != call.concern:
            reason = f"while it waited, things changed: {concern.reason}"
            raise ToolError(denial(call.tool, reason), code="DENIED")
        if call.changed_by_person:
            run.notices.append(f"A person changed a call to {spelled_call(call.tool, call.record().args)}.")
        if not tool.read_only and not (run.control.ended or call.closed):
            self.guard.check(call)
            call.phase = "starting"
            idempotent = call.entry.is_idempotent(call.args)
            run.journal.append(
                CallStarted(
                    run.number, call.request.n, idempotent, call.changed_args, tool.repeatable, tool.resumable
                )
            )
            self._queue.started(call)
            await run.journal.sync()
        if call.phase in CLOSED or (run.outer and run.outer.closed):
            raise asyncio.CancelledError
        if run.control.ended:
            # The run is winding down, and is about to cancel this call.
            await asyncio.Future()
        before, call.effect = call.effect, None if tool.read_only else "unknown"
        seconds = tool.timeout or run.limits.tool_seconds
        call.phase, call.began = "running", time.monotonic()
        call.deadline = call.began + seconds - (run.control.paused_seconds if tool.nests else 0)
        try:
            # A handler may change what it is given, and a write is later known by its arguments.
            if call.bytes_passed:
                args = arguments_with_bytes(call)
            else:
                args = call.args if tool.read_only else copied(call.args)
            value = await tool.handler(args, Context(call))
        except asyncio.CancelledError:
            if not call.timed_out:
                raise
            doubt = "" if tool.read_only else "; it may or may not have happened"
            message = f"tools.{call.tool} took more than {seconds:g} s{doubt}"
            raise ToolError(message, code="TOOL_TIMEOUT") from None
        except Parked as parked:
            if not call.closed:
                call.phase, call.waits_for = "parked", list(parked.args)
            raise
        except (Exception, SystemExit) as error:
            if not isinstance(error, OutcomeUnknown):
                call.effect = before
            raise as_tool_error(call, error) from error
        finally:
            if call.phase == "running":
                call.phase = "returned"
            if call.timed_out and call.task:
                call.timed_out = False
                call.task.uncancel()
        if not tool.read_only:
            call.effect = "ok"
            if changed and not call.closed:
                run.journal.append(changed)
        return value

    def _fail(self, call: Call, error: BaseException) -> Outcome:
        if call.phase in CLOSED:
            return "parked" if call.phase == "parked" else None
        if isinstance(error, LogError):
            call.run.control.end("LIMIT", str(error))
        failure = as_call_error(call, error)
        if call.began:
            learn_credentials(call, msgspec.json.encode(failure))
        if (
            (call.among_early or (call.after_early and is_overload(failure)))
            and failure.code in ("TOOL_FAILED", "TOOL_TIMEOUT")
            and not call.run.control.ended
        ):
            call.phase, call.task, call.args = "new", None, call.request.args
            return failure
        status: Status = "denied" if failure.code in ("DENIED", "REPEATED") else "failed"
        return self._end(call, call.effect or status, NULL, failure)

    def _end(
        self,
        call: Call,
        status: Status,
        value: msgspec.Raw,
        error: CallError | None,
        note: str | None = None,
        types: Types | None = None,
    ) -> Outcome:
        """Log the end of a call, and make way for the next."""
        if call.phase in CLOSED:
            return "parked" if call.phase == "parked" else None
        run = call.run
        call.phase, call.status = "ended", status
        request, began = call.request, call.began
        since, took = (
            (int((began - run.began) * 1e6), int((time.monotonic() - began) * 1e6)) if began else (0, 0)
        )
        args = None if call.args is request.args else call.changed_args
        event = CallEnded(run.number, request.n, status, value, error, since, took, args, note)
        if types and run.typed:
            event.types = types
        if not call.early:
            run.journal.append(event)
        self._queue.leave(call)
        if call.effect:
            self.guard.write_ended(call, value)
            # The end of a lone write goes to a quick store with the event that follows it at once.
            if self._queue.places or run.control.ended or not run.journal.quick:
                run.journal.flush()
        if self._approvals.gathering:
            self._approvals.moved_on()
        return event

    # What follows is for a run to use on its own calls.

    @property
    def last_write(self) -> int:
        """Changes whenever a write arrives, from any run or nested session."""
        return self._queue.last_write

    def is_quiet(self, besides: Collection[Call]) -> bool:
        """Whether nothing is under way, besides these calls and early reads."""
        return not self.background_jobs and all(call.early or call in besides for call in self._queue.places)

    def reserve(self, call: Call) -> None:
        """Give a call its place in the queue now, ahead of `process` or `adopt`. Raises `ToolError`."""
        self._validate(call)
        self._queue.enter(call)

    def adopt(self, call: Call, early: Call, ended: CallEnded) -> Outcome:
        """End a call with the result of the equal read that started early."""
        call.args = early.args
        call.began = early.began and max(early.began, call.run.began)
        call.run.notices.extend([line for line in early.run.notices if line not in call.run.notices])
        if isinstance(
            outcome := self._end(call, "ok", ended.value, None, ended.note, ended.types), CallEnded
        ):
            outcome.took = ended.took
        return outcome

    def restore(self, call: Call, logged: LoggedCall) -> None:
        """Give a call of a resumed run what the log has of it."""
        call.nested = logged.nested if logged.resumable else None
        if (changed := logged.approval) and changed.changed and changed.args is not None:
            call.args, call.changed_by_person = changed.args, True
        if end := logged.end:
            call.phase, call.status = "ended", end.status
            call.args = call.args if end.args is None else end.args
        elif (approval := logged.approval) and approval.decision == "allow":
            args = call.args if approval.args is None else approval.args
            call.approved = msgspec.json.encode(args), approval.concern
        elif approval and approval.decision == "deny":
            call.refusal = approval.reason
        elif approval:
            call.was_parked = True

    def time_out(self, calls: Iterable[Call], now: float) -> None:
        """Cancel the tools that are past their limit. That of a nesting tool leaves out its waits for approval."""
        for call in calls:
            if call.phase == "running" and call.task and not call.timed_out:
                paused = call.run.control.paused_seconds if call.entry.tool.nests else 0
                if now - paused > call.deadline:
                    call.timed_out, call.deadline = True, now
                    call.task.cancel()

    def cancel(self, call: Call) -> Outcome:
        """End a call now. A write that has started stays `unknown`."""
        self._stop_task(call)
        if call.phase == "parked":
            call.phase = "asking"
        error = CallError("TOOL_FAILED", f"this call of tools.{call.tool} was cancelled")
        return self._end(call, call.effect or "cancelled", NULL, error)

    def set_aside(self, call: Call) -> None:
        """Stop a call that has not acted, and leave it without an end record, for a resume to make."""
        self._stop_task(call)
        self._queue.leave(call)
        if call.phase in ("starting", "returned") and not call.entry.tool.read_only:
            call.run.journal.append(CallUndone(call.run.number, call.request.n))
        if call.phase != "parked":
            call.phase = "set aside"

    def _stop_task(self, call: Call) -> None:
        task, call.task = call.task, None
        if task:
            task.cancel()
