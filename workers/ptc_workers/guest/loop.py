"""An event loop with no I/O, whose order of events depends only on what the host says and on the clock."""

# The overrides take what the base class does, which typeshed spells with variadic generics.
# mypy: disable-error-code="override, assignment"

import asyncio
import contextlib
import heapq
import itertools
import sys
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Iterable
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

from ptc_workers.guest.clock import Clock

T = TypeVar("T")

_BUSY_TURNS = 1000
"""A program that polls with `sleep(0)` is never idle; after this many turns its calls are sent anyway."""
_CLEANUP_TURNS = 100


class Stuck(BaseException):
    """Nothing is left that could wake the program."""


class Host(Protocol):
    @property
    def expecting(self) -> bool:
        """Whether some call has no result yet."""

    def wait(self, wake: float | None) -> None:
        """Block until a call has ended, or for `wake` seconds."""

    def note_trouble(self) -> None:
        """A task or a callback did not end well."""


class Task(asyncio.Task[Any]):
    """Hashed by its ordinal rather than its address, so that a set of tasks has the same order each time."""

    def __init__(self, coroutine: Any, ordinal: int, **options: Any) -> None:
        self._ordinal = ordinal
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._ordinal


class Loop(asyncio.BaseEventLoop):
    def __init__(self, clock: Clock, host: Host) -> None:
        super().__init__()
        self._clock = clock
        self._host = host
        self._due: deque[asyncio.Handle] = deque()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._ordinals = itertools.count(1)
        self._busy = 0
        self.tasks: dict[Task, None] = {}
        """Those not yet done, oldest first."""
        self.awaited: list[asyncio.Future[Any]] = []
        """What each `run_until_complete` in progress waits for, outermost first."""

    def time(self) -> float:
        return self._clock.monotonic()

    def get_debug(self) -> bool:
        return False

    def set_debug(self, enabled: bool) -> None:
        """Debug mode reports by the real clock, which a replay could not follow."""

    def is_running(self) -> bool:
        return True

    def close(self) -> None:
        """The loop serves the whole session, whatever a program does with it."""

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._due.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._ordinals), handle))
        return handle

    def create_task(self, coro: Any, **options: Any) -> Task:
        ordinal = next(self._ordinals)
        options["name"] = options.get("name") or f"Task-{ordinal}"
        task = Task(coro, ordinal, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: Task) -> None:
        self.tasks.pop(task, None)
        # Asking `task.exception()` would silence the warning that nobody has retrieved it.
        if task.cancelled() or isinstance(task._exception, Exception):
            self._host.note_trouble()

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:
        """There are no threads, so the function runs in this one."""

        async def inline() -> Any:
            return func(*args)

        return self.create_task(inline())

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            if "handle" in context:
                self._host.note_trouble()
            print(f"{context['message'].partition('(')[0]}: {type(error).__name__}: {error}")

    def run_until_complete(self, future: Awaitable[T]) -> T:
        """Re-entrant, so that `asyncio.run` works in a program that also has a top-level `await`."""
        awaited = asyncio.ensure_future(future, loop=self)
        outer = asyncio.current_task(self)
        if outer:
            asyncio._leave_task(self, outer)
        self.awaited.append(awaited)
        try:
            while not awaited.done():
                self._wait()
                self._run_due()
        finally:
            self.awaited.pop()
            if outer:
                asyncio._enter_task(self, outer)
        return awaited.result()

    def _run_due(self) -> None:
        due = self._due
        for _ in range(len(due)):
            # A nested `run_until_complete` may have emptied the queue.
            if due and not (handle := due.popleft()).cancelled():
                handle._run()

    def _wait(self) -> None:
        wake = self._release_timers() if self._timers else None
        if self._due:
            self._busy += 1
            if self._busy < _BUSY_TURNS or not self._host.expecting:
                return
            wake = 0
        elif wake is None and not self._host.expecting:
            raise Stuck
        self._busy = 0
        self._host.wait(wake)

    def _release_timers(self) -> float | None:
        """Queue the timers that are due. Returns the seconds until the next one."""
        timers, now = self._timers, self.time()
        while timers and (timers[0][0] <= now or timers[0][2].cancelled()):
            self._due.append(heapq.heappop(timers)[2])
        return min(timers[0][0] - now, 86_400) if timers else None

    def clear(self) -> None:
        """End every task and timer, so that nothing outlives its run."""
        for task in list(self.tasks):
            if task.cancel():
                self._host.note_trouble()
        for _ in range(_CLEANUP_TURNS):
            if not self._due:
                break
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._run_due()
        self.tasks.clear()
        self._due.clear()
        self._timers.clear()
        self._ordinals = itertools.count(1)
        self._busy = 0

    def install(self) -> None:
        """Make this the only loop that `asyncio` hands out."""
        as_completed = asyncio.as_completed

        def run(main: Awaitable[T], **_: Any) -> T:
            earlier = set(self.tasks)
            try:
                return self.run_until_complete(main)
            finally:
                # One that has not started is left to be reported as never awaited.
                started = [task for task in self.tasks if getattr(task.get_coro(), "cr_suspended", False)]
                if left := [task for task in started if task not in earlier and task.cancel()]:
                    self.run_until_complete(asyncio.wait(left))

        def in_order(awaitables: Iterable[Any], *, timeout: float | None = None) -> Any:
            # The original starts them in the order of a set, which depends on their addresses.
            return as_completed(
                [asyncio.ensure_future(a) for a in dict.fromkeys(awaitables)], timeout=timeout
            )

        runner = SimpleNamespace(
            run=lambda main, **_: self.run_until_complete(main), get_loop=lambda: self, close=self.close
        )
        vars(asyncio).update(
            run=run,
            as_completed=in_order,
            new_event_loop=lambda: self,
            Runner=lambda **_: contextlib.nullcontext(runner),
        )
        sys.set_asyncgen_hooks(finalizer=self._close_generator)

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        self.call_soon(self.create_task, generator.aclose())
