"""Starts every run of one session, in `execute`, and knows which are going on and which are suspended."""

import asyncio
import math
import time
from typing import Any, Protocol

from ptc.common.text import encodable
from ptc.errors import PtcError
from ptc.limits import Limits
from ptc.log.events import Error, RunStarted
from ptc.log.history import History, LoggedRun
from ptc.log.journal import Journal
from ptc.log.watchers import CallFeed, Watcher
from ptc.pipeline.call import Call, Scope
from ptc.pipeline.control import RunControl
from ptc.pipeline.pipeline import Pipeline
from ptc.run import answers, resume
from ptc.run.announcer import Announcer
from ptc.run.direct import DirectDriver
from ptc.run.final_answer import AnswerCheck
from ptc.run.lookups import Lookups
from ptc.run.preview import Preview
from ptc.run.program import ProgramDriver
from ptc.run.resources import Resources
from ptc.run.restore import Variables
from ptc.run.result import Result
from ptc.run.run import Driver, Run

NOT_OPEN = "the session is not open; use it inside `async with runtime.session() as session:`"


class SessionState(Protocol):
    """What is read from the session. The application may change its context and limits between runs."""

    runtime: Resources
    journal: Journal
    pipeline: Pipeline
    variables: Variables
    watchers: list[Watcher]
    context: Any
    limits: Limits
    answer_check: AnswerCheck | None


class Runner:
    def __init__(self, session: SessionState, announcer: Announcer, outer: Call | None) -> None:
        self.session, self.announcer = session, announcer
        self.closed = False
        self.turn = asyncio.Lock()
        """Held by whoever uses the session's worker."""
        self.suspended: dict[int, bool] = {}
        """The runs that can be resumed, and whether each was parked as opposed to cut off."""
        self.expires = math.inf
        """No parked call expires before this time."""
        self._outer, self._lookups, self._watched = outer, Lookups(session.journal), False
        self._runs = 0
        self._active: dict[RunControl, asyncio.Future[None]] = {}
        self._preview: Preview | None = None

    def recall(self, history: History) -> None:
        self._runs = max(history.runs, default=0)
        self.suspended = {run.start.run: run.parked for run in history.unfinished}
        self.expires = answers.next_expiry(history)

    def require_open(self) -> None:
        if self.closed:
            raise PtcError(NOT_OPEN)

    def start(self, ref: str | None, **what: Any) -> RunStarted:
        """Number a new run, and log its start."""
        session = self.session
        self._runs += 1
        self._feed_watchers()
        session.journal.append(
            start := RunStarted(self._runs, time.time(), ref=ref and encodable(ref), **what)
        )
        return start

    def _feed_watchers(self) -> None:
        """A session that has never had watchers is spared the cost."""
        if (session := self.session).watchers and not self._watched:
            self._watched = True
            session.journal.subscribers.append(CallFeed(session.journal, session.watchers))

    async def refuse(self, ref: str | None, code: str, message: str) -> Result:
        return await self.execute(self.start(ref), stop=Error(code, message))

    async def execute(
        self,
        start: RunStarted,
        logged: LoggedRun | None = None,
        stop: Error | None = None,
        late: bool = False,
    ) -> Result:
        """Carry out a run. `logged` is what the log has of one that goes on; with `stop`, it only reports that.

        The model reads a `late` result only with that of its next run.
        """
        session = self.session
        if logged:
            self._feed_watchers()
        run = Run(scope := self._scope(start, logged), session.pipeline, logged)
        # The model writes its next program before it has read a late result, and may repeat these writes in it.
        run.late = run.draft.troubled = late
        driver: Driver | None = None
        if stop or self.closed:
            scope.control.end(*(stop.code, stop.message) if stop else ("CANCELLED", "the session was closed"))
        elif start.call:
            driver = DirectDriver(run, start.call)
            scope.control.over.add_done_callback(lambda _: self._park_those_behind(scope.control))
        else:
            driver = ProgramDriver(run, start, session.runtime, session.variables, self._lookups)
            driver.answer_check = session.answer_check
            driver.previewed = self._preview.end(scope) if self._preview and not logged else None
        if self._preview:
            self._preview.end()
        self._active[scope.control] = over = asyncio.get_running_loop().create_future()
        try:
            result = await run.execute(driver)
        finally:
            del self._active[scope.control]
            over.set_result(None)
            parked = self.suspended.pop(start.run, False)
            if run.suspended and (error := scope.control.error):
                self.suspended[start.run] = parked or error.code == "PARKED"
                self.expires = min(self.expires, start.time + session.limits.parked_seconds)
        session.pipeline.inbox.run_ended(session.journal, scope.id, result.calls, bool(logged), run.suspended)
        if late and not run.suspended:
            self.announcer.tell_of_late_result(result.text)
        return result

    def _scope(self, start: RunStarted, logged: LoggedRun | None, take_notices: bool = True) -> Scope:
        session, surface, outer = self.session, self.announcer.current, self._outer
        for_the_model = not start.by_host
        tools = surface.direct_by_path if start.call and for_the_model else surface.entries
        return Scope(
            id=f"{session.journal.id}:{start.run}",
            number=start.run,
            code=start.code,
            began=time.monotonic() - (time.time() - start.time if logged else 0),
            session=session,
            context=session.context,
            surface=surface,
            tools=resume.tools_of(logged, tools, surface) if logged else tools,
            limits=session.limits,
            journal=session.journal,
            control=RunControl(outer.run.control if outer else None),
            notices=self.announcer.take_notices() if take_notices and for_the_model and not logged else [],
            outer=outer,
            typed=not start.call and (not logged or logged.bindings.take_bytes is not None),
            can_park=for_the_model and (not outer or (outer.entry.tool.resumable and outer.run.can_park)),
        )

    def _park_those_behind(self, control: RunControl) -> None:
        """Direct calls keep their order, so those that came with a parked one and after it wait too."""
        if control.error and control.error.code == "PARKED" and control in (active := list(self._active)):
            for later in active[active.index(control) + 1 :]:
                later.end("PARKED", "an earlier call waits for a person's decision, and this one with it")

    def preview(self, code: str) -> None:
        """Start or extend the preview of the next run's program."""
        session, resources = self.session, self.session.runtime
        if self._preview and not self._preview.fits(code):
            self._preview.end()
        if not self._preview or self._preview.over:
            if self._active or not (code and resources.look_ahead and self.announcer.current.runs_code):
                return
            scope = self._scope(RunStarted(self._runs + 1, time.time(), ""), None, take_notices=False)
            self._preview = Preview(scope, session.pipeline, resources.leases, session.variables, self.turn)
        self._preview.extend(code)

    def cancel(self) -> None:
        if self._preview:
            self._preview.end()
        for control in self._active:
            control.end("CANCELLED", "the run was cancelled")

    @property
    def busy(self) -> bool:
        return bool(self._active or self._preview)

    async def idle(self) -> None:
        """Wait until what was cancelled has ended."""
        if self._active:
            await asyncio.wait(self._active.values())
        if self._preview:
            await self._preview.ended()
