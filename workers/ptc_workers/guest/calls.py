"""A tool call as the program holds it: lazy like a coroutine, and noticed if it is never awaited."""

import asyncio
import functools
from collections.abc import Coroutine, Generator, Sequence
from typing import Any

from ptc_workers.guest.link import Link, Waiter
from ptc_workers.protocol import CallError, Request

_gather = asyncio.gather


class ToolError(Exception):
    """A call failed. `code` says how, and `tool` which."""

    __module__ = "builtins"

    def __init__(self, message: str = "", code: str = "TOOL_FAILED", tool: str = "", line: int = 0) -> None:
        super().__init__(message)
        self.message, self.code, self.tool, self.line = message, code, tool, line


class UnknownTool(ToolError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(tools, name)` answers."""

    __module__ = "builtins"


def _failure(request: Request, error: CallError) -> ToolError:
    failure = ToolError(error.message, error.code, request.tool, request.line)
    vars(failure).update(error.details | vars(failure))
    return failure


def _settle(future: asyncio.Future[Any], request: Request, value: Any, error: CallError | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(_failure(request, error))
    else:
        future.set_result(value)


class PendingCall(Coroutine[Any, Any, Any]):
    __slots__ = ("_link", "_steps", "request")

    unstarted: dict["PendingCall", None] = {}
    """The calls that have been made and not yet awaited, oldest first."""

    def __init__(self, link: Link, request: Request) -> None:
        self.request = request
        self._link = link
        self._steps: Generator[Any, Any, Any] | None = None
        PendingCall.unstarted[self] = None

    def __repr__(self) -> str:
        return f"<call of tools.{self.request.tool} that needs `await`>"

    def __getitem__(self, _: object) -> Any:
        raise TypeError(f"tools.{self.request.tool}() needs `await`: write (await tools.…(…))[…]")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"tools.{self.request.tool}() needs `await` before .{name}")

    def start(self, waiter: Waiter) -> None:
        if (request := self.request).n:
            raise RuntimeError(f"this call of tools.{request.tool} has been awaited already")
        PendingCall.unstarted.pop(self, None)
        self._link.start(request, waiter)

    def start_for(self, future: asyncio.Future[Any]) -> None:
        self.start(functools.partial(_settle, future))

    def cancel(self) -> None:
        PendingCall.unstarted.pop(self, None)
        self._link.cancel(self.request.n)

    def __await__(self) -> Generator[Any, Any, Any]:
        future: asyncio.Future[Any] = asyncio.Future()
        self.start_for(future)
        try:
            return (yield from future)
        except asyncio.CancelledError:
            self.cancel()
            raise

    def _stepper(self) -> Generator[Any, Any, Any]:
        if self._steps is None:
            PendingCall.unstarted.pop(self, None)
            self._steps = self.__await__()
        return self._steps

    def send(self, value: Any) -> Any:
        return self._stepper().send(value)

    def throw(self, *error: Any) -> Any:
        return self._stepper().throw(*error)

    def close(self) -> None:
        self._stepper().close()


class Gathering(asyncio.Future[list[Any]]):
    """`asyncio.gather` over plain calls, which need no task each."""

    def __init__(self, calls: Sequence[PendingCall], return_exceptions: bool) -> None:
        super().__init__()
        self._calls, self._link = calls, calls[0]._link
        self._values: list[Any] = [None] * len(calls)
        self._missing = len(calls)
        self.return_exceptions = return_exceptions
        calls[0].start(settle := self._settle)
        self._first = calls[0].request.n
        """The others have the numbers that follow."""
        for call in calls[1:]:
            call.start(settle)
        # Like `asyncio.gather`, it has started; but if the program ends at once, no call ever leaves.
        PendingCall.unstarted[calls[0]] = None

    def add_done_callback(self, callback: Any, /, *, context: Any = None) -> None:
        PendingCall.unstarted.pop(self._calls[0], None)
        super().add_done_callback(callback, context=context)

    def __hash__(self) -> int:
        return self._first

    def _settle(self, request: Request, value: Any, error: CallError | None) -> None:
        if not (index := request.n - self._first):
            PendingCall.unstarted.pop(self._calls[0], None)
        if error and self.return_exceptions:
            self._link.note_trouble()
        if self.done():
            return
        if error and not self.return_exceptions:
            self.set_exception(_failure(request, error))
            return
        self._values[index] = _failure(request, error) if error else value
        self._missing -= 1
        if not self._missing:
            self.set_result(self._values)

    def cancel(self, msg: Any = None) -> bool:
        if not self.done():
            for call in self._calls:
                call.cancel()
        return super().cancel(msg)


def gather(*awaitables: Any, return_exceptions: bool = False) -> Any:
    if set(map(type, awaitables)) == {PendingCall} and len(set(awaitables)) == len(awaitables):
        return Gathering(awaitables, return_exceptions)
    return _gather(*awaitables, return_exceptions=return_exceptions)
