"""The application's entry point: it opens the tools, makes sessions, and works on their logs."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

from ptc.common.home import home
from ptc.common.tasks import in_thread
from ptc.errors import NotPending, PtcError, SessionBusy, SettingsError
from ptc.limits import Limits
from ptc.log import archive, copying, nested
from ptc.log.events import Event
from ptc.log.ids import new_session_id, session_id_of
from ptc.log.inbox import PendingCall
from ptc.log.locations import store_at
from ptc.log.reader import LogReader
from ptc.log.redact import Secrets, secrets_in
from ptc.log.store import DirectoryStore, LogStore
from ptc.pipeline.approval import Answer, Approver
from ptc.pipeline.caller import Caller
from ptc.pipeline.pipeline import Middleware
from ptc.run.final_answer import schema_text
from ptc.run.resources import Credentials, Resources
from ptc.run.restore import Replayed, read_with_secrets, replay_session
from ptc.run.result import Result
from ptc.session import Session
from ptc.sources.functions import as_tool
from ptc.tools import Schema, Source, Tool
from ptc.tools.registry import Registry
from ptc.tools.rules import Decision, Rule
from ptc.tools.surface import Presentation, Surface, View

ANSWER_WAIT_SECONDS = 30
"""How long an answer waits for a session that is held, unless `wait` is given."""


def default_store() -> DirectoryStore:
    return DirectoryStore(home() / "sessions")


class Runtime(Resources):
    """Opened with `async with`. docs/library.md describes each option."""

    def __init__(
        self,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        *,
        sources: Iterable[Source] = (),
        approve: Approver | None = None,
        allow: Sequence[str | Rule] = (),
        ask: Sequence[str | Rule] = (),
        deny: Sequence[str | Rule] = (),
        overrides: Mapping[str, Mapping[str, Any]] = {},
        middleware: Iterable[Middleware] = (),
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        presentation: Presentation = "code",
        direct: Sequence[str] = (),
        budget: int = View.budget,
        learned: Mapping[str, Schema] = {},
        limits: Limits | None = None,
        check: Literal["writes", "always", "never"] = "writes",
        look_ahead: bool = True,
        imports: Sequence[str] = (),
        confinement: str = "auto",
        policy: bool = True,
        max_workers: int = 256,
        queue_seconds: float = 30,
        idle_seconds: float = 900,
        source_concurrency: int = 100,
        store: LogStore | str | os.PathLike[str] | None = None,
        secrets: Mapping[str, str] = {},
        secret_patterns: Sequence[str] = (),
        settings: dict[str, Any] | None = None,
    ) -> None:
        lists = {"allow": allow, "ask": ask, "deny": deny, "direct": direct, "imports": imports}
        for name, given in (lists | {"secret_patterns": secret_patterns}).items():
            if isinstance(given, str):
                raise SettingsError(f"{name} takes a list, such as [{given!r}]")
        if check not in ("writes", "always", "never"):
            raise SettingsError(f'check must be "writes", "always" or "never", not {check!r}')
        if min(max_workers, source_concurrency, idle_seconds) <= 0:
            raise SettingsError("max_workers, source_concurrency and idle_seconds must be above zero")
        decided: dict[Decision, Sequence[str | Rule]] = {"allow": allow, "ask": ask, "deny": deny}
        rules = [Rule.parse(decision, rule) for decision, listed in decided.items() for rule in listed]
        # A ready-made `Rule`, such as one from a client's permission list, may well be for another runtime.
        self._patterns = [Rule.parse("ask", r).tool for r in (*allow, *ask, *deny) if isinstance(r, str)]
        self._owns_store = isinstance(store, str | os.PathLike)
        store = (
            store_at(os.fspath(store)) if isinstance(store, str | os.PathLike) else store or default_store()
        )
        known = [*secrets_in(os.environ).items(), *secrets.items(), *getattr(store, "secrets", {}).items()]
        super().__init__(
            registry=Registry([as_tool(tool) for tool in tools], list(sources), rules, overrides, learned),
            store=store,
            secrets=Secrets(known, secret_patterns),
            middleware=middleware,
            check=check,
            look_ahead=look_ahead,
            imports=imports,
            confinement=confinement,
            policy=policy,
            capacity=(max_workers, queue_seconds, idle_seconds),
            source_concurrency=source_concurrency,
            settings=settings,
        )
        self.view = View(presentation=presentation, direct=tuple(direct), budget=budget).narrowed(
            include, exclude
        )
        self.approve = approve
        self.limits = limits or Limits()
        self._used = False

    async def __aenter__(self) -> Self:
        if self._used:
            raise PtcError("a runtime is opened once")
        self._used = True
        self._exits = contextlib.AsyncExitStack()
        try:
            if self._owns_store and (close := getattr(self.store, "close", None)):
                self._exits.push_async_callback(in_thread, close)
            if getattr(self.store, "shared", False):
                await self.prepare_store()
            if self.view.presentation == "code":
                # The fork server starts while the sources do.
                _ = self.leases
            self._exits.push_async_callback(self.registry.close)
            await self.registry.open()
            self._learn_secrets()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the sessions, then all else in the reverse order of opening. No process is left."""
        if exits := self._exits:
            async with exits:
                exits.callback(self.followers.close)
                exits.push_async_callback(self.shapes.close)
                await asyncio.gather(*[session.close() for session in self.sessions])
                self._exits = None

    def session(
        self,
        *,
        id: str | None = None,
        context: Any = None,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        approve: Approver | None = None,
        limits: Limits | None = None,
        credentials: Credentials | None = None,
        presentation: Presentation | None = None,
        lasting: bool = True,
        tenant: str | None = None,
        wait: float = 0,
        caller: Caller | None = None,
        answer: bool | Schema = False,
    ) -> Session:
        """A session, to open with `async with`. An `id` reopens that session, or starts it if there is none.

        `lasting=False` tells the model that its next program will not see this one's variables. Opening a
        session that is held elsewhere raises `SessionBusy`, after `wait` seconds.
        With `answer`, a program can end the model's turn with any value, or with one that fits this schema.
        The sessions of one `caller` share the guard against repeated writes.
        """
        view = self.view
        if self._exits and view.presentation == "code":
            # Many sessions are opened for a program that is already written.
            self.leases.wake()
        if include is not None or exclude or presentation or not lasting or answer is not False:
            view = view.narrowed(include, exclude, presentation, lasting=lasting, answer=schema_text(answer))
        return Session(
            self,
            view,
            id=id,
            context=context,
            approve=approve or self.approve,
            limits=limits or self.limits,
            credentials=credentials or {},
            tenant=tenant,
            wait=wait,
            caller=caller,
        )

    async def share_shapes(self) -> None:
        """Let the sessions that have no tenant remember result shapes for each other, as one user's may."""
        self.shapes.shared = True
        self._shared_shapes = await self.shapes.load(None)

    @property
    def surface(self) -> Surface:
        """What a session with no filter of its own would show now."""
        return self.surface_for(self.view)

    @property
    def warnings(self) -> list[str]:
        """For the operator: the sources that are down, and the patterns that name no tool."""
        idle = self.registry.idle_patterns(
            [*self._patterns, *self.view.exclude, *self.view.direct, *sum(self.view.includes, ())]
        )
        return [*self.registry.down.values(), *(f"the pattern {pattern!r} names no tool" for pattern in idle)]

    @contextlib.contextmanager
    def using(self, middleware: Middleware) -> Iterator[None]:
        """Add middleware, innermost, for the time of a `with` block."""
        self.middleware.append(middleware)
        try:
            yield
        finally:
            self.middleware.remove(middleware)

    async def follow(self, id: str, after: int = 0) -> AsyncIterator[Event]:
        """A session's events above the number `after`, past and coming, whichever host writes them.

        They are as the log has them, with marks in place of secrets. It ends when the runtime closes.
        """
        for session in [session for session in self.sessions if session.journal.id == id]:
            await session.journal.written()
        async with contextlib.aclosing(self.followers.follow(self.store, id, after)) as events:
            async for event in events:
                yield event

    async def pending(self, tenant: str | None = None) -> list[PendingCall]:
        """The calls that wait for a person, oldest first: those of one tenant, or by default of all."""
        return [call for call in await in_thread(self.inbox.calls, tenant) if not call.expired]

    async def answer(
        self, id: str | Sequence[str], answer: Answer, *, by: str | None = None, **options: Any
    ) -> Result:
        """Decide on a parked call, or several of one session, and go on. `options` are those of `session`."""
        ids = [id] if isinstance(id, str) else list(id)
        async with await self._session_of(ids[0] if ids else "", options) as session:
            return await session.resume(decisions=dict.fromkeys(ids, answer), by=by, late=True)

    async def settle(
        self, id: str, *, happened: bool, result: Any = None, by: str | None = None, **options: Any
    ) -> Result:
        """Say whether the write `id` took place and what it returned, and go on with its run."""
        async with await self._session_of(id, options) as session:
            return await session.resume(happened={id: happened}, results={id: result}, by=by, late=True)

    async def expire(self, options: Callable[[PendingCall], dict[str, Any]] = lambda _: {}) -> list[Result]:
        """Refuse the expired calls of the sessions that are not open, and go on with their runs."""
        results = []
        expired = {call.session: call for call in await in_thread(self.inbox.calls) if call.expired}
        for call in expired.values():
            with contextlib.suppress(SessionBusy):
                async with await self._session_of(call.id, {"wait": 0} | options(call)) as session:
                    results += await session.expire()
        return results

    async def _session_of(self, call: str, options: dict[str, Any]) -> Session:
        """By default it has the tenant and the tools that its log names.

        With no approver, a later call of the run is parked too, because a denial could not be taken back.
        """
        if not (id := session_id_of(call)):
            raise NotPending(f"{call!r} is not the id of a call, which looks like SESSION:1.3")
        root = await in_thread(nested.waiting_root, self.store, id)
        id = root or id
        history = await in_thread(archive.load, self.store, id)
        had = history.bindings and [*history.bindings.reads, *history.bindings.writes]
        approve = self.approve or (lambda _: "later")
        options = {
            "tenant": history.tenant,
            "include": had,
            "approve": approve,
            "wait": ANSWER_WAIT_SECONDS,
        } | options
        return self.session(id=id, **options)

    async def replay(self, id: str) -> Replayed:
        """Run a logged session's programs again, with no tool called and nothing logged."""
        await self.confinement()
        await self.prepare_store()
        redactor = self.redactor({})
        history = await in_thread(read_with_secrets, LogReader(self.store, id), redactor)
        return await replay_session(history, self.leases, redactor, self.limits)

    def fork(self, id: str, *, at: int | None = None) -> str:
        """Copy a session, up to and with the event `at`, and return the id of the copy."""
        copying.fork(self.store, id, at, copy := new_session_id())
        return copy

    def delete(self, id: str) -> None:
        """Delete a session for good, with its large values and the sessions nested in it. Its forks stay."""
        archive.delete(self.store, id)
