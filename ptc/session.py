"""One conversation: its surface, its variables and its log. Its `Runner` starts every run."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar, cast

import msgspec

from ptc.common.held import HeldResources
from ptc.common.tasks import in_thread
from ptc.common.text import encodable
from ptc.errors import OutcomeUnknown, PtcError
from ptc.limits import Limits
from ptc.log.events import VERSION, Event, Nested, Opened
from ptc.log.history import CallRecord, History
from ptc.log.ids import new_session_id
from ptc.log.inbox_index import SessionEntries
from ptc.log.journal import Journal
from ptc.log.nested import attach
from ptc.log.watchers import Watcher
from ptc.pipeline.approval import Answer, Approver
from ptc.pipeline.call import Call
from ptc.pipeline.caller import Caller
from ptc.pipeline.guard import Guard
from ptc.pipeline.pipeline import Pipeline
from ptc.run import answers, resume
from ptc.run.announcer import Announcer
from ptc.run.briefs import Briefs
from ptc.run.final_answer import AnswerCheck, schema_text
from ptc.run.nested import WAIT_SECONDS, link
from ptc.run.program import new_seed
from ptc.run.resources import Credentials, Resources
from ptc.run.restore import Variables
from ptc.run.result import Result
from ptc.run.resumer import Resumer
from ptc.run.runner import NOT_OPEN, Runner
from ptc.tools import Arguments, Context, Schema
from ptc.tools.surface import RUN_CODE, Presentation, Surface, View
from ptc_workers.protocol import VERSION as PROGRAM_VERSION
from ptc_workers.protocol import Request

T = TypeVar("T")

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Session:
    """Made by `Runtime.session`, and opened with `async with`."""

    journal: Journal
    pipeline: Pipeline

    def __init__(
        self,
        runtime: Resources,
        view: View,
        *,
        id: str | None = None,
        context: Any,
        approve: Approver | None = None,
        limits: Limits,
        credentials: Credentials,
        tenant: str | None,
        caller: Caller | None = None,
        wait: float = 0,
        outer: Call | None = None,
    ) -> None:
        self.runtime = runtime
        self.id = new_session_id() if id is None else id
        self.context = context
        self.limits = limits
        self.credentials = credentials
        self.tenant = tenant
        self.watchers: list[Watcher] = []
        """Each is told of every call twice: as `pending` when it arrives, and when it has ended."""
        self.answer_schema: Schema | None = msgspec.json.decode(view.answer) if view.answer else None
        """For the value of `answer`, or `None` if programs do not have it."""
        self.answer_check: AnswerCheck | None = None
        """Has the last word on an answer that would otherwise end the turn."""
        self.variables = Variables()
        self._view, self._approve, self._reopening, self._outer = view, approve, id is not None, outer
        self._caller = caller
        self._state: Literal["new", "open", "closed"] = "new"
        self._wait = wait
        self._held = HeldResources()
        self._closing: asyncio.Future[None] | None = None

    async def __aenter__(self) -> Self:
        runtime = self.runtime
        if self._state != "new":
            raise PtcError("a session is opened once; reopen it with runtime.session(id=...)")
        if remembers := self.tenant is not None or runtime.shapes.shared:
            self._view = replace(self._view, shapes=await runtime.shapes.load(self.tenant))
        surface = runtime.surface_for(self._view, self.tenant)
        confinement = await runtime.confinement() if surface.runs_code else None
        if outer := self._outer:
            redactor, self.pipeline = outer.run.journal.redactor, outer.session.pipeline
        else:
            await runtime.prepare_store()
            redactor, concurrency = runtime.redactor(self.credentials), int(self.limits.concurrency)
            self.pipeline = Pipeline(
                self._approve,
                runtime.middleware,
                concurrency,
                runtime.source_slots,
                Guard(redactor),
                self._caller,
                SessionEntries(runtime.inbox.index, self.tenant),
            )
        self.journal = Journal(runtime.store, self.id, redactor, runtime.followers)
        self._announcer = Announcer(runtime, surface, self.journal, self.tenant)
        self._briefs, self._runner = Briefs(self.journal), Runner(self, self._announcer, outer)
        self._resumer = Resumer(self._runner)
        if remembers:
            self.journal.subscribers.append(
                runtime.shapes.learner(self.tenant, lambda: self.current, redactor)
            )
        history = await self.journal.reopen(self.tenant, self._wait) if self._reopening else None
        if not self.journal.seq and not (outer and history):
            opened = Opened(VERSION, self.id, time.time(), imports=runtime.imports, settings=runtime.settings)
            opened.parent, opened.tenant = outer.id if outer else None, self.tenant
            if confinement:
                opened.confinement = {
                    "backend": confinement.backend,
                    "level": confinement.level,
                    "gaps": confinement.gaps,
                }
            self.journal.append(opened)
        try:
            if history:
                await self._recall(history)
            elif outer:
                await link(self.journal, outer)
        except BaseException:
            if closing := self._let_go():
                await asyncio.shield(closing)
            raise
        self._state = "open"
        runtime.sessions.add(self)
        return self

    async def _recall(self, history: History) -> None:
        """Take up where the log leaves off."""
        if self._outer and not history.opened:
            raise OutcomeUnknown(
                f"the log of its session {self.id} is gone, so what it had done is not known"
            )
        if any(isinstance(event, Nested) for event in history.events):
            await in_thread(attach, self.runtime.store, history.runs.values(), self.journal.redactor)
        self._announcer.recall(history)
        self._briefs.recall(history)
        self._runner.recall(history)
        self.variables.recall(history, self.runtime.leases if self.current.runs_code else None, self.limits)
        self._resumer.lost_secrets = resume.reads_with_lost_secrets(history, self.current)
        if self._caller:
            await self._caller.recall(self.pipeline.guard, history, self.current, self.journal)
        elif not self._outer:  # The outermost session has told the guard of all the nested ones.
            self.pipeline.guard.recall(history, self.current)
        if self._runner.suspended:
            await self.pipeline.inbox.reopened(history)

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancel what is running, and give up the worker and the log. Once begun, it goes on if cancelled."""
        if self._state == "open":
            self._state, self._runner.closed = "closed", True
            self.cancel()
            busy = self._runner.busy or self._held
            self._closing = asyncio.create_task(self._wind_up()) if busy else self._let_go()
        if self._closing:
            await asyncio.shield(self._closing)

    async def _wind_up(self) -> None:
        try:
            await self._runner.idle()
            await self._held.close()
        finally:
            if closing := self._let_go():
                await closing

    def _let_go(self) -> asyncio.Future[None] | None:
        if self.variables.lease.worker:
            self.variables.close(self.runtime.leases, self.id if self._reopening else None, self.limits)
        if closing := self.journal.close():
            closing.add_done_callback(lambda _: self.runtime.sessions.discard(self))
        else:
            self.runtime.sessions.discard(self)
        return closing

    @property
    def surface(self) -> Surface:
        """What to show the model. Taking it logs it, and from then on its instructions stay the same."""
        self._require_open()
        return self._announcer.announce()

    @property
    def current(self) -> Surface:
        """The tools of the latest run."""
        return self._announcer.current

    @property
    def parent(self) -> "Session | None":
        """The session that this one is nested in."""
        return self._outer.session if self._outer else None

    async def brief(self, text: str, *, afresh: bool = False) -> str:
        """Signatures chosen for a user's message, to append to it. Empty if the model has been shown them all.

        Pass `afresh` if the earlier briefs have been dropped from the conversation.
        """
        return await self._briefs.for_message(self.surface, text, afresh)

    async def run(self, code: str) -> Result:
        """Run one program."""
        return await self.call(RUN_CODE.name, {"code": code})

    async def call(
        self,
        name: str,
        args: Arguments | str,
        *,
        ref: str | None = None,
        again: bool = False,
        other_calls: bool = False,
    ) -> Result:
        """Do whatever the model asked for. `args` may still be JSON text.

        Programs run one after another, and direct calls as the pipeline orders them. `ref` is logged with the
        run. `again` lets a direct call repeat a guarded write. `other_calls` says that the model's reply has
        more calls than this one, whose results it must read, so that `answer` is refused.
        """
        self._require_open()
        runner, resumer = self._runner, self._resumer
        if is_program := name == RUN_CODE.name and self.current.runs_code:
            self.runtime.leases.wake(self.variables.lease.worker)
        if runner.suspended:
            await self.abandon(parked=False)
            await self.expire()
        try:
            text = (args or "{}") if isinstance(args, str) else msgspec.json.encode(args)
            given = _decode_object(text)
        except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
            return await runner.refuse(ref, "INVALID_ARGUMENTS", f"the arguments are no JSON object: {error}")
        if not is_program:
            surface = self._announcer.refresh()
            if entry := surface.direct.get(name):
                return await runner.execute(
                    runner.start(ref, call=Request(1, entry.path, given, again=again))
                )
            return await runner.execute(runner.start(ref, call=Request(1, encodable(name), given)))
        if not isinstance(code := given.get("code"), str):
            return await runner.refuse(
                ref, "INVALID_ARGUMENTS", 'run_code needs the argument "code", a string'
            )
        if len(code) > (limit := self.limits.program_chars):
            return await runner.refuse(ref, "LIMIT", f"a program may have at most {limit:,} characters")
        async with runner.turn:
            self._require_open()
            if resumer.lost_secrets and (stop := await resumer.recover_secrets()):
                return await runner.refuse(ref, stop.code, stop.message)
            self._announcer.refresh()
            start = runner.start(
                ref,
                code=code,
                seed=new_seed(),
                version=PROGRAM_VERSION,
                answer=self.answer_schema,
                other_calls=other_calls,
            )
            return await runner.execute(start)

    async def host_call(self, tool: str, args: Arguments) -> Result:
        """Call any of the session's tools for the application itself, under all the rules. The model is not told."""
        self._require_open()
        self._announcer.refresh()
        return await self._runner.execute(self._runner.start(None, call=Request(1, tool, args), by_host=True))

    def preview(self, code_so_far: str) -> None:
        """Start the reads of a program that the model is still writing. Call it again as the text grows.

        Nothing of the program runs. If the session's next call is not this program, the reads go unused.
        """
        self._require_open()
        if not self._resumer.lost_secrets:
            self._runner.preview(code_so_far)

    def cancel(self) -> None:
        """End whatever is running, with the result `CANCELLED`."""
        if self._state != "new":
            self._runner.cancel()

    @property
    def unfinished(self) -> bool:
        """Whether a run was parked or cut off, so that there is something to `resume`."""
        return self._state != "new" and bool(self._runner.suspended)

    async def pending(self) -> list[CallRecord]:
        """The calls that wait for a person: those that are parked, and the writes of unknown outcome."""
        history = History(self.id, await self.journal.read())
        await in_thread(attach, self.runtime.store, history.unfinished)
        return history.pending

    async def resume(
        self,
        *,
        decisions: Mapping[str, Answer] = {},
        happened: Mapping[str, bool] = {},
        results: Mapping[str, Any] = {},
        by: str | None = None,
        late: bool = False,
    ) -> Result:
        """Go on with the runs that were parked or cut off. Calls that the log has answers for are not made again.

        Each mapping is by the id of a pending call. `decisions` answers parked requests as an approver would.
        `happened` says whether a write of unknown outcome took place, and `results` what it returned if it did
        (by default `None`). With answers, only their runs go on; without, the approver is asked again.
        `by` is logged as who answered. With `late`, the model is not given this result, but reads it with its next.
        """
        self._require_open()
        outcomes = dict.fromkeys(results, True) | dict(happened)
        return await self._resumer.resume(answers.Answers(decisions, outcomes, results, by), late)

    async def expire(self) -> list[Result]:
        """Refuse the parked calls whose time has passed, and go on with their runs. `call` does this first."""
        self._require_open()
        return await self._resumer.expire()

    async def abandon(self, *, parked: bool = True) -> None:
        """Give up the runs that were cut off or `parked`. The model hears of their writes with the next result."""
        self._require_open()
        await self._resumer.abandon(parked)

    def nested(
        self,
        ctx: Context,
        *,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        presentation: Presentation | None = None,
        answer: bool | Schema = False,
    ) -> "Session":
        """A session for a tool with `nests=True` to make its calls in, such as a subagent.

        It has its own worker and its own log, linked to the call. It can have fewer tools than this one and never
        more, and its calls go through this session's pipeline. When a `resumable` tool's call is resumed, this
        reopens the session that it had.
        """
        call = cast(Call, ctx._call)
        id, call.nested = call.nested, None
        return Session(
            self.runtime,
            self._view.narrowed(include, exclude, presentation, answer=schema_text(answer)),
            context=self.context,
            limits=self.limits,
            credentials=self.credentials,
            tenant=self.tenant,
            id=id,
            wait=WAIT_SECONDS,
            outer=call,
        )

    async def resource(
        self, key: Hashable, factory: Callable[[], contextlib.AbstractAsyncContextManager[T]]
    ) -> T:
        """What `factory()` gives when entered. It is entered once for each `key`, and left when the session closes."""
        return await self._held.get(key, factory)

    def record(self, event: Event) -> None:
        """Add an event to the log, and start to write it."""
        self._require_open()
        self.journal.append(event)
        self.journal.flush()

    def events(self) -> list[Event]:
        """The log so far, as the store has it. This waits for the store; `runtime.follow` does not."""
        return self.journal.read_now()

    def history(self) -> History:
        return History(self.id, self.events())

    def _require_open(self) -> None:
        if self._state != "open":
            raise PtcError(NOT_OPEN)
