"""Drives a run that is a program: it gets a worker, and answers each of the program's steps."""

import asyncio
import os
import time
from typing import get_args

from ptc.errors import CallCode
from ptc.log.events import Delivered, Error, RunEnded, RunStarted, Stepped
from ptc.log.history import LoggedRun
from ptc.pipeline.call import Call
from ptc.pipeline.checks import deeper_than
from ptc.pipeline.coming import OutlookRequests
from ptc.run.advice import Adviser
from ptc.run.early import EarlyReads
from ptc.run.final_answer import AnswerCheck, settle_answer
from ptc.run.guesses import guess_notices
from ptc.run.leases import NoWorker
from ptc.run.look_ahead import SLOW_SECONDS, LookAhead
from ptc.run.lookups import Lookups
from ptc.run.printing import OutputLog
from ptc.run.program_limits import ProgramLimits
from ptc.run.program_worker import ProgramWorker
from ptc.run.replay import Diverged, Replay
from ptc.run.report import account
from ptc.run.resources import Resources
from ptc.run.restore import Variables
from ptc.run.run import Run
from ptc.run.talk import Talk, TooMuchOutput, batch_of
from ptc.tools.typed_arguments import with_numbers
from ptc_workers.protocol import Abort, Batch, Done, Hold, Step
from ptc_workers.wire import FrameTooLarge, WireError

_GUEST_CODES = frozenset({"SYNTAX", "POLICY", "EXCEPTION", "MEMORY", "LIMIT", *get_args(CallCode)})
_FLUSH_BYTES = 1 << 16


def new_seed() -> str:
    return os.urandom(16).hex()


class ProgramDriver:
    def __init__(
        self, run: Run, start: RunStarted, resources: Resources, variables: Variables, lookups: Lookups
    ) -> None:
        self._run, self._scope, self._control = run, run.scope, run.control
        self._start, self._resources, self._lookups = start, resources, lookups
        self._adviser, self._variables = Adviser(run, resources), variables
        self._worker = ProgramWorker(run, start, resources.leases, variables)
        self.answer_check: AnswerCheck | None = None
        self._talk: Talk | None = None
        """Set once the program runs live."""
        self.previewed: EarlyReads | None = None
        """The reads that started while the program was being written."""
        self._ahead: LookAhead | None = None
        self._answering: asyncio.Task[None] | None = None
        self._waiting: Step | None = None
        """The step whose answer the worker waits for."""
        self._done: Done | None = None
        self._left_behind: list[Call] = []
        self._reseed: str | None = None
        self._pause_told = 0.0

    async def drive(self) -> None:
        run, control = self._run, self._control
        try:
            talk = Talk(await self._worker.acquire(), self._start, self._scope.limits, run.draft.output)
            if run.logged and run.logged.steps:
                await self._catch_up(talk, run.logged)
            else:
                await self._begin(talk)
            while not control.ended:
                frame = await talk.receive()
                if control.ended:
                    break
                if type(frame) is Step:
                    await self._step(talk, frame)
                elif isinstance(frame, Done):
                    if self._limits.scratch_has_room():
                        self._end_with(frame)
                elif isinstance(frame, Hold):
                    await self._type_check(talk, frame)
        except (NoWorker, FrameTooLarge, TooMuchOutput) as error:
            control.end("LIMIT", str(error))
        except WireError as error:
            control.end("WORKER_LOST", f"the worker was lost: {error}")
        except Diverged as error:
            control.end("DIVERGED", str(error))

    async def _begin(self, talk: Talk) -> None:
        frame = talk.opening(self._scope.surface.bindings)
        frame.check = self._resources.check
        if self._run.logged:
            self._run.add_logged([], self._run.logged)
        await talk.worker.send(frame)
        self._go_live(talk)
        # A check takes longest, so it gets this processor first. The log is then written while the worker waits for it.
        if not await self._adviser.begin_check(frame.code, self._variables.left):
            self._scope.journal.flush()

    async def _catch_up(self, talk: Talk, logged: LoggedRun) -> None:
        """Replay as far as the log goes, then make the calls that it has no answer for."""
        replay = Replay(logged, self._scope.journal.redactor, self._scope.limits)
        await replay.play(talk)
        self._reseed = new_seed()
        # To the program's timers, the time since its last step is one long pause.
        clocks = [step.clock[-1][1] / 1e9 for step in logged.steps if step.clock]
        self._pause_told = min(clocks[-1] - time.time(), 0) if clocks else 0
        self._go_live(talk)
        calls = self._run.add_logged(replay.requests, logged)
        self._cancel([n for step in logged.steps for n in step.cancels])
        self._run.start(calls)
        if replay.unanswered:
            self._waiting = replay.unanswered
            await self._answer(talk, replay.unanswered)

    def _go_live(self, talk: Talk) -> None:
        """From here on the program's limits count, and what it prints is new."""
        self._talk, self._limits = talk, ProgramLimits(self._run, talk.worker)
        self._output = OutputLog(self._scope, talk.output)
        if self.previewed:
            self._look_ahead()
        if self._resources.look_ahead and self._run.pipeline.has_approver:
            self._scope.coming.requests = requests = OutlookRequests()
            self._answering = asyncio.create_task(self._name_coming_writes(requests))

    def _look_ahead(self) -> LookAhead:
        if not self._ahead and self._talk:
            self._ahead = LookAhead(self._run, self._talk.worker, self.previewed)
            if self._waiting:
                self._ahead.waits_at(self._waiting)
        assert self._ahead
        return self._ahead

    async def _name_coming_writes(self, requests: OutlookRequests) -> None:
        """Wait until a question for the approver is being put together, and tell it what the scout sees."""
        while reply := await requests.get():
            try:
                reply.set_result(await self._look_ahead().coming_writes())
            except Exception as error:
                reply.set_exception(error)

    async def _type_check(self, talk: Talk, hold: Hold) -> None:
        self._scope.journal.flush()
        with self._control.paused():
            error = await self._adviser.type_error(hold)
        self._pause_told = self._control.paused_seconds
        await talk.worker.send(Abort() if error else Batch())
        if error:
            if not isinstance(await talk.receive(), Done):
                raise WireError("it ran a program that it was told not to")
            self._control.end(error.code, error.message, error.line)

    async def _step(self, talk: Talk, step: Step) -> None:
        run, scope = self._run, self._scope
        if len(run.calls) + len(step.calls) > scope.limits.calls:
            line = step.calls[int(scope.limits.calls) - len(run.calls)].line or None
            self._control.end("LIMIT", f"a program may make at most {scope.limits.calls:,} calls", line)
            return
        scope.journal.append(Stepped(scope.number, step.calls, step.cancels, step.lookup, step.clock))
        calls, self._waiting = run.add(step.calls), step
        if self._ahead:
            calls = self._ahead.waits_at(step, calls)
        if len(calls) == len(run.open) == 1 and step.wake is None and not (run.ready or step.cancels):
            # Nothing else can happen until this call ends, so it needs no task of its own.
            await run.make(calls[0])
        else:
            if not scope.journal.flush() and len(calls) > 1:
                # Otherwise each call would wait for the store in a task of its own.
                await scope.journal.written()
            if calls:
                run.start(calls)
            self._cancel(step.cancels)
        await self._answer(talk, step)

    def _cancel(self, numbers: list[int]) -> None:
        for n in numbers:
            if call := self._run.open.get(n):
                self._left_behind += [call] * bool(call.effect)
                self._run.cancel(call)

    async def _answer(self, talk: Talk, step: Step) -> None:
        run, control = self._run, self._control
        answer, ready = None, []
        if step.lookup:
            answer = await self._lookups.answer(self._scope.surface, step.lookup)
        else:
            if (control.pauses or not run.ready) and not control.ended:
                await self._await_results(step.wake)
            ready, run.ready = run.ready, []
        self._waiting = None
        if self._ahead:
            await self._ahead.goes_on()
        if control.ended:
            return
        paused = control.paused_seconds - self._pause_told
        self._pause_told += paused
        seed, self._reseed = self._reseed, None
        journal = self._scope.journal
        delivered = Delivered(self._scope.number, [ended.n for ended in ready], answer, paused, seed)
        journal.append(delivered)
        size = await talk.worker.send(batch_of(ready, delivered))
        # The results are logged while the worker reads them, unless that would keep a slow store busy.
        if journal.quick or size > _FLUSH_BYTES:
            journal.flush()

    async def _await_results(self, wake: float | None) -> None:
        """Until a call has ended or the program's timer is due. The program sees nothing of a pause."""
        control = self._control
        due = None if wake is None else time.monotonic() - control.paused_seconds + wake
        await control.news(wake)
        while not control.ended and (control.pauses or not self._run.ready):
            left = None if due is None or control.pauses else due + control.paused_seconds - time.monotonic()
            if left is not None and left <= 0:
                return
            await control.news(left)

    def _end_with(self, done: Done) -> None:
        run, draft, failure = self._run, self._run.draft, done.failure
        self._done, draft.images = done, done.images
        draft.troubled |= done.troubled
        if done.guesses:
            self._scope.notices.extend(guess_notices(self._scope.surface, done.guesses))
        self._left_behind += [*run.open.values(), *run.add_unsent(done.unsent)]
        self._scope.notices.extend(self._adviser.about_images(done))
        if failure:
            draft.details += failure.trace
            code = failure.code if failure.code in _GUEST_CODES else "EXCEPTION"
            self._control.end(code, failure.message, failure.line)
        elif deeper_than(self._scope.limits.depth, done.value):
            self._control.end("LIMIT", f"the value is nested more than {self._scope.limits.depth} deep")
        else:
            draft.value, draft.shown = with_numbers(done.value, done.types, self._start.answer), done.shown
            self._control.end()

    def tick(self, now: float) -> None:
        if not self._talk or self._control.ended:
            return
        self._output.log()
        if self._ahead:
            self._ahead.time_out(now)
        elif self._resources.look_ahead and any(
            0 < c.began < now - SLOW_SECONDS for c in self._run.open.values()
        ):
            self._look_ahead()
        self._limits.check(now, self._ahead.cpu_seconds if self._ahead else 0)

    async def conclude(self, event: RunEnded) -> None:
        done = self._done
        if self._answering:
            self._answering.cancel()
        if early := self._ahead or self.previewed:
            early.close(event)
        if done:
            event.unsent = done.unsent
        self._worker.release(done, event, ran=self._talk is not None)
        if self._talk:
            self._output.log(final=True)
        if self._left_behind and not self._control.error:
            self._account_for_left_behind()
        if done and done.failure:
            self._run.draft.details += await self._adviser.after_failure(done.failure, done.checkable)
        if done and done.answered and self._start.answer is not None and not self._control.error:
            await settle_answer(self._run, self._start, self.answer_check)

    def _account_for_left_behind(self) -> None:
        """A program that ends well must not hide a write that never started, or one that it did not see end."""
        draft = self._run.draft
        draft.troubled = True
        for call in self._left_behind:
            if call.status == "cancelled" and call.tool in self._scope.surface.writing:
                message = f"the program ended before tools.{call.tool}() had started; await it"
                self._control.error = Error("EXCEPTION", message, call.line)
                draft.value = draft.shown = None
                return
        if unheard := [call.record() for call in dict.fromkeys(self._left_behind) if call.effect == "ok"]:
            self._scope.notices.extend(["The program had stopped waiting for these.", *account(unheard)])
