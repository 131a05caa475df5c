"""The MCP server of a team's gateway. Each request opens its session and closes it, so any replica can serve it.

Nothing waits in memory for a person either. A call that needs approval is parked. If the client can ask its user,
the reply is the question, and the answer resumes the run. Otherwise the call stays in the inbox, and the reply has
a ticket for its result.
"""

import asyncio
import contextlib
import functools
import secrets
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server.lowlevel.server import Server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from ptc.common.tasks import BackgroundTasks, in_thread
from ptc.errors import AlreadyAnswered, PtcError, SessionBusy, SessionNotFound
from ptc.log.events import Announced, CallerIdentified, RunEnded
from ptc.log.ids import run_id_of, session_id_of
from ptc.pipeline.approval import Answer, ApprovalCall, ApprovalRequest
from ptc.run.result import Result
from ptc.runtime import Runtime
from ptc.serve.approval_form import answers_in, approval_form
from ptc.serve.description import describe
from ptc.serve.exchange import MAX_QUESTIONS, Exchange, Request, can_ask
from ptc.serve.replies import error_reply, listed_tools, reply
from ptc.serve.resends import Resends, logged_result
from ptc.serve.team.callers import Member
from ptc.serve.team.delivery import ON_DELIVERED
from ptc.serve.team.metrics import Metrics
from ptc.serve.team.quotas import Quotas
from ptc.serve.team.sessions import BUSY_SECONDS, run_of, session_id
from ptc.serve.team.settings import Team
from ptc.session import Session
from ptc.tools.surface import RUN_CODE, View

MEMBER = "ptc.member"
"""The key of a request's caller in its ASGI scope."""
RESULT_SECONDS = 20
"""How long `get_result` waits. Clients commonly give up on a call after 60."""

Reply = types.CallToolResult | types.InputRequiredResult

_CACHED_CALLERS = 1024
_GET_RESULT = types.Tool(
    name="get_result",
    description="The result of a program that was waiting for a person's approval.",
    input_schema={"type": "object", "properties": {"ticket": {"type": "string"}}, "required": ["ticket"]},
    annotations=types.ToolAnnotations(read_only_hint=True),
)
RAN_BEFORE = "\nThis is the result of when you last sent this program. It did not run again."
_UNKNOWN_SESSION = "That session is unknown or has ended, so nothing ran. Leave `session` out."


class _Asked(msgspec.Struct):
    """Travels with a question, and back with its answer. It gives no right that its caller lacks."""

    handle: str
    calls: list[str]
    questions: int


class _Job:
    """One call of `run_code` or of a direct tool."""

    def __init__(self, member: Member, resends: Resends, params: types.CallToolRequestParams) -> None:
        self.member, self.resends, self.params = member, resends, params
        self.args = dict(params.arguments or {})
        given = self.args.pop("session", None) if params.name == RUN_CODE.name else None
        self.continues = bool(given)
        try:
            self.asked = (
                msgspec.json.decode(params.request_state, type=_Asked) if params.request_state else None
            )
        except msgspec.DecodeError:
            raise MCPError(types.INVALID_PARAMS, "The requestState is not that of a question.") from None
        self.handle = self.asked.handle if self.asked else str(given or secrets.token_hex(12))
        self.session = session_id(member, self.handle)
        self.answer = (params.input_responses or {}).get("approval")
        self.dismissed = isinstance(self.answer, types.ElicitResult) and self.answer.action == "cancel"
        self.question: ApprovalRequest | None = None

    def park(self, question: ApprovalRequest) -> Answer:
        self.question = question
        return "later"


class TeamServer(Server[Any]):
    def __init__(self, runtime: Runtime, team: Team, quotas: Quotas, metrics: Metrics) -> None:
        super().__init__(
            "ptc",
            version=version("ptc-runtime"),
            instructions="run_code runs a Python program that calls tools.",
            get_tool_input_schema=lambda name: None,  # No argument is mirrored in a header.
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self._runtime, self._team, self._quotas, self._metrics = runtime, team, quotas, metrics
        self._resends = functools.lru_cache(_CACHED_CALLERS)(functools.partial(Resends, runtime))
        self._described = functools.lru_cache(_CACHED_CALLERS)(self._describe)
        self.work = BackgroundTasks()

    def _view(self, member: Member) -> View:
        return self._runtime.view.narrowed(member.tools, (), "code")

    def _describe(self, view: View, tenant: str, version: int) -> str:
        return describe(self._runtime, (), stateless=True, view=view, tenant=tenant)

    async def _description(self, member: Member) -> str:
        view = replace(self._view(member), shapes=await self._runtime.shapes.load(member.tenant))
        return self._described(view, member.tenant, self._runtime.registry.version)

    async def _list_tools(self, request: Request, _: object) -> types.ListToolsResult:
        member = _scope(request)[MEMBER]
        self._runtime.prepare_check(surface := self._runtime.surface_for(self._view(member), member.tenant))
        tools = listed_tools(self._runtime, surface, await self._description(member), stateless=True)
        return types.ListToolsResult(tools=[*tools, _GET_RESULT])

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Reply:
        member = _scope(request)[MEMBER]
        resends = self._resends(member.name)
        try:
            self._quotas.count_request(member.tenant)
            if params.name == _GET_RESULT.name:
                return await self._fetch(
                    request, member, resends, str((params.arguments or {}).get("ticket"))
                )
            return await self._serve(request, _Job(member, resends, params))
        except PtcError as error:
            self._metrics.refused.add(1, {"error.type": type(error).__name__})
            return error_reply(_UNKNOWN_SESSION if isinstance(error, SessionNotFound) else str(error))

    async def _serve(self, request: Request, job: _Job) -> Reply:
        began, is_program = time.monotonic(), job.params.name == RUN_CODE.name
        exchange = Exchange(request, functools.partial(self._resume if job.asked else self._run, job))
        self.work.keep(exchange.task)
        if is_program:
            exchange.handle = None if job.continues else job.handle
            job.resends.arrived(exchange, job.handle if job.continues else None, str(job.args.get("code")))
        result = await exchange.follow(request)
        assert isinstance(result, Result), "no question is asked while a program runs"
        self._metrics.ended(result, began, self._runtime.registry.entries)
        if not (result.error and result.error.code == "PARKED" and result.calls):
            _when_delivered(request, exchange.on_answered)
            return reply(result, exchange.handle)
        count = job.asked.questions if job.asked else 0
        asks = (
            request.protocol_version in MODERN_PROTOCOL_VERSIONS
            and can_ask(request)
            and count < MAX_QUESTIONS
        )
        if job.question and asks and job.member.decides_for_itself and not job.dismissed:
            form = approval_form(job.question, lasting=False)
            state = _Asked(job.handle, [call.id for call in job.question.calls], count + 1)
            return types.InputRequiredResult(
                input_requests={"approval": types.ElicitRequest(params=form)},
                request_state=msgspec.json.encode(state).decode(),
            )
        ticket = run_id_of(result.calls[0].id)
        text = f'{result.text}\nIt is in the inbox. get_result(ticket="{ticket}") gives its result.'
        return reply(msgspec.structs.replace(result, text=text), exchange.handle)

    @contextlib.asynccontextmanager
    async def _opened(self, job: _Job, member: Member) -> AsyncIterator[Session]:
        options = member.session_options()
        options["approve"] = self._runtime.approve or job.park
        async with (
            self._quotas.worker(member.tenant),
            self._runtime.session(
                id=job.session, caller=job.resends.caller, wait=BUSY_SECONDS, **options
            ) as session,
        ):
            with self._metrics.running():
                yield session

    async def _run(self, job: _Job, exchange: Exchange) -> Result:
        if job.continues:
            # This raises for an unknown handle, where opening the session would make a new one.
            await in_thread(self._runtime.store.read, job.session)
        if exchange.first_try:
            await asyncio.wait([exchange.first_try.task])
        async with self._opened(job, job.member) as session:
            # Only now has an earlier try at another replica ended, or been cut off.
            await session.abandon(parked=False)
            if earlier := await job.resends.first_result(exchange, str(job.args.get("code"))):
                return msgspec.structs.replace(earlier, text=earlier.text + RAN_BEFORE)
            if not job.continues:
                tools = session.current.tools
                session.journal.append(Announced(await self._description(job.member), tools))
            session.journal.append(CallerIdentified(dict(job.member.claims)))
            with job.resends.serving(exchange, session):
                return await exchange.call(session, job.params.name, job.args)

    async def _resume(self, job: _Job, exchange: Exchange) -> Result:
        """Go on with the answer to a question, which any replica may have asked."""
        calls, answer = job.asked.calls if job.asked else [], job.answer
        runs = set(map(run_id_of, calls))
        if not (
            isinstance(answer, types.ElicitResult)
            and len(runs) == 1
            and session_id_of(calls[0]) == job.session
        ):
            raise MCPError(types.INVALID_PARAMS, "The requestState is not that of a question to this caller.")
        caller, _ = await run_of(self._runtime, self._team, calls[0])
        if not (job.member.decides_for_itself and caller.decides_for_itself):
            raise MCPError(types.INVALID_PARAMS, "This call is decided in the inbox.")
        async with self._opened(job, caller) as session:
            try:
                with job.resends.serving(exchange, session):
                    return await session.resume(decisions=_decisions(calls, answer), by=job.member.subject)
            except AlreadyAnswered:
                await session.abandon(parked=False)
                await session.journal.written()
                _, run = await run_of(self._runtime, self._team, calls[0])
                if not run.end:
                    raise
                return logged_result(run, run.end)

    async def _fetch(self, request: Request, member: Member, resends: Resends, ticket: str) -> Reply:
        unknown = error_reply("That ticket is unknown. Pass it exactly as the result gave it.")
        try:
            caller, run = await run_of(self._runtime, self._team, ticket.strip())
        except SessionNotFound:
            return unknown
        if caller.name != member.name:
            return unknown
        session = session_id_of(run.id)
        if not (run.finished or run.parked):
            # Unless a replica holds it, the run was cut off after its approval. Giving it up gives it a result.
            with contextlib.suppress(SessionBusy):
                async with self._runtime.session(id=session, **caller.session_options()) as cut_off:
                    await cut_off.abandon(parked=False)
        end = run.end if run.finished else await self._end_of(session, run.start.run, run.start.seq)
        if not end:
            text = (
                "It still waits for a person. Do not send it again; tell the user, and call get_result later."
            )
            return types.CallToolResult(content=[types.TextContent(text=text)])
        _when_delivered(request, functools.partial(resends.caller.mark_answered, run.id))
        return reply(logged_result(run, end), None)

    async def _end_of(self, id: str, number: int, after: int) -> RunEnded | None:
        with contextlib.suppress(TimeoutError):
            async with (
                asyncio.timeout(RESULT_SECONDS),
                contextlib.aclosing(self._runtime.followers.follow(self._runtime.store, id, after)) as log,
            ):
                async for event in log:
                    if isinstance(event, RunEnded) and event.run == number and not event.suspended:
                        return event
        return None


def _decisions(calls: list[str], given: types.ElicitResult) -> dict[str, Answer]:
    """A question that was dismissed, as a client without a user does, is left to the inbox."""
    asked = ApprovalRequest([ApprovalCall(id, "", {}, None, None) for id in calls], None, "", None, str)
    answers = "later" if given.action == "cancel" else answers_in(given, asked)
    each: Any = answers if isinstance(answers, list) else [answers] * len(calls)
    return dict(zip(calls, each, strict=True))


def _scope(request: Request) -> Any:
    assert request.request
    return request.request.scope


def _when_delivered(request: Request, action: Callable[[], None] | None) -> None:
    if action:
        _scope(request)[ON_DELIVERED].append(action)
