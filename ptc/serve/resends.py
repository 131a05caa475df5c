"""Answers a program that a client sends again with the result of its first try, if that try wrote.

A client that has timed out cannot know what became of its request. Its first try may still be running, or may
have ended with nobody to hear of it. Once a result has been sent, the same program is a new request.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Iterator
from functools import partial

import msgspec

from ptc.checker import names_in
from ptc.common.tasks import in_thread
from ptc.errors import SessionBusy, SessionNotFound
from ptc.log import archive
from ptc.log.events import RunEnded
from ptc.log.history import LoggedRun
from ptc.log.ids import numbers_of, session_id_of
from ptc.log.reader import POLL_SECONDS
from ptc.pipeline.caller import Caller
from ptc.run.result import Result
from ptc.runtime import Runtime
from ptc.serve.exchange import Exchange
from ptc.session import Session


class Resends:
    """For one caller."""

    def __init__(self, runtime: Runtime, name: str) -> None:
        self.caller = Caller(name, runtime.store, runtime.records)
        self._runtime = runtime
        self._running: dict[str, Exchange] = {}

    def arrived(self, exchange: Exchange, conversation: str | None, code: str) -> None:
        """`conversation` is what the client named it by, if anything."""
        exchange.request_id = request = hashlib.sha256(repr([conversation, code]).encode()).hexdigest()
        exchange.first_try, self._running[request] = self._running.get(request), exchange
        exchange.task.add_done_callback(
            lambda _: self._running.get(request) is exchange and self._running.pop(request)
        )

    async def first_result(self, exchange: Exchange, code: str) -> Result | None:
        """The result of an earlier try of this request, once that has ended. `None` if the program is to run."""
        first, exchange.first_try, request = exchange.first_try, None, exchange.request_id
        if not (request and (self._names_a_write(code) or (first and first.task.done()))):
            return None
        if first:
            await asyncio.wait([first.task])
            if not (first.task.cancelled() or first.task.exception()):
                if not self._wrote(result := first.task.result()):
                    return None
                exchange.handle, exchange.on_answered = first.handle, first.on_answered
                return result
        if (run := await self.caller.unanswered(request)) and (logged := await self._logged_result(run)):
            exchange.handle, exchange.on_answered = None, partial(self.caller.mark_answered, run)
            return logged
        return None

    @contextlib.contextmanager
    def serving(self, exchange: Exchange, session: Session) -> Iterator[None]:
        self.caller.requests[session.id] = exchange.request_id
        try:
            yield
        finally:
            exchange.on_answered = self.caller.request_ended(session.id)

    def _names_a_write(self, code: str) -> bool:
        """A program that writes without naming the tool still meets the guard."""
        return not names_in(code).isdisjoint(self._runtime.surface.write_names)

    def _wrote(self, result: Result) -> bool:
        writing = self._runtime.surface.writing
        return any(call.tool in writing and call.status in ("ok", "unknown") for call in result.calls)

    async def _logged_result(self, id: str) -> Result | None:
        """That of the run `id`, if it wrote. A run that was cut off is given up, which gives it a result."""
        session, number = session_id_of(id), int(numbers_of(id))
        with contextlib.suppress(SessionNotFound, KeyError):  # Its session has been deleted.
            while True:
                history = await in_thread(archive.load, self._runtime.store, session)
                run = history.runs[number]
                if (end := run.end) and (run.finished or run.parked):
                    break
                try:
                    async with self._runtime.session(id=session, tenant=history.tenant) as cut_off:
                        await cut_off.abandon(parked=False)
                except SessionBusy:
                    await asyncio.sleep(POLL_SECONDS)
            if any(call.start for call in run.calls.values()):
                return logged_result(run, end)
        self.caller.mark_answered(id)
        return None


def logged_result(run: LoggedRun, end: RunEnded) -> Result:
    fields = {name: getattr(end, name) for name in ("value", "output", "text", "error", "images")}
    return Result(ok=not end.error, calls=[call.record(run.id) for call in run.calls.values()], **fields)


def local_caller(runtime: Runtime) -> str:
    """The name of a caller without a token of its own: its workspace and settings."""
    described = runtime.settings or sorted(runtime.surface.entries)
    return hashlib.sha256(
        msgspec.json.encode([os.fsencode(os.getcwd()), described], order="sorted")
    ).hexdigest()
