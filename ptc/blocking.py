"""The runtime for code that is not async: the same objects, on an event loop in a thread of their own."""

import asyncio
import concurrent.futures
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from ptc.errors import PtcError
from ptc.log.events import Event
from ptc.runtime import Runtime
from ptc.session import Session
from ptc.sources.signature import as_async
from ptc.tools import Tool

T = TypeVar("T")


class LoopThread:
    """An event loop that runs until `stop`."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="ptc-loop", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def submit(self, function: Callable[[], Any]) -> concurrent.futures.Future[Any]:
        """Call `function` on the loop, with the caller's context variables, and await its result if need be."""

        async def call() -> Any:
            result = function()
            return await result if inspect.isawaitable(result) else result

        if not self.running:
            raise PtcError("the runtime has been closed, or was made before this process was forked")
        return asyncio.run_coroutine_threadsafe(call(), self._loop)

    def call(self, function: Callable[[], Any]) -> Any:
        """Wait for `submit`. Ctrl-C cancels the work."""
        if threading.current_thread() is self._thread:
            raise PtcError("an async tool or approver cannot wait for its own blocking runtime")
        future = self.submit(function)
        try:
            return future.result()
        finally:
            future.cancel()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()


class _Blocking(Generic[T]):
    """Has each attribute of `wrapped`, and waits where that would be awaited."""

    thread: LoopThread
    wrapped: T

    def __init__(self, thread: LoopThread, wrapped: T) -> None:
        vars(self).update(thread=thread, wrapped=wrapped)

    def __setattr__(self, name: str, value: Any) -> None:
        given = _with_threaded_approver({name: value})[name]
        self.thread.call(lambda: setattr(self.wrapped, name, given))

    def __getattr__(self, name: str) -> Any:
        value = self.thread.call(lambda: getattr(self.wrapped, name))
        if not inspect.ismethod(value):
            return value
        return lambda *args, **keywords: self.thread.call(lambda: value(*args, **keywords))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class BlockingRuntime(_Blocking[Runtime]):
    """`Runtime`, with the same options and no `await`. Any thread may use it.

    It is open from the start, until `close` or the end of a `with` block. Its processes never outlive this one.
    """

    def __init__(self, tools: Iterable[Callable[..., Any] | Tool] = (), **options: Any) -> None:
        runtime = Runtime(tools, **_with_threaded_approver(options))
        super().__init__(LoopThread(), runtime)
        try:
            self.thread.call(runtime.__aenter__)
        except BaseException:
            self.close()
            raise

    def session(self, **options: Any) -> _Blocking[Session]:
        """A `Session` that is open already."""
        options = _with_threaded_approver(options)
        return _Blocking(self.thread, self.thread.call(lambda: self.wrapped.session(**options).__aenter__()))

    def follow(self, id: str, after: int = 0) -> Iterator[Event]:
        """`Runtime.follow`, for a plain `for` loop."""
        events = self.wrapped.follow(id, after)
        while self.thread.running and (event := self.thread.call(lambda: anext(events, None))):
            yield event

    def close(self) -> None:
        if self.thread.running:
            try:
                self.thread.call(self.wrapped.close)
            finally:
                self.thread.stop()


def _with_threaded_approver(options: dict[str, Any]) -> dict[str, Any]:
    """One that waits in `input()` would otherwise hold up every session, and Ctrl-C with them."""
    return options | {"approve": as_async(options["approve"])} if options.get("approve") else options
