"""Runs blocking functions off the event loop.

The loop's own executor has a handful of threads, so gathered calls would queue, and the interpreter
joins them at exit, so one stuck call would hang it. These are daemons, and there is one for each call.
"""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], contextvars.Context, asyncio.Future[Any]]]

_MAX_IDLE = 128
_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


async def in_daemon_thread(function: Callable[[], T]) -> T:
    """Call `function` in a thread, with the caller's context variables. Cancelling abandons the thread."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="ptc-tool", daemon=True).start()
    outcome: asyncio.Future[tuple[T, BaseException | None]] = asyncio.get_running_loop().create_future()
    inbox.put((function, contextvars.copy_context(), outcome))
    value, error = await outcome
    if error is not None:
        raise error
    return value


def _serve(inbox: _Inbox) -> None:
    while True:
        _run(*inbox.get())
        if len(_idle) >= _MAX_IDLE:
            return
        _idle.append(inbox)


def _run(function: Callable[[], Any], context: contextvars.Context, outcome: asyncio.Future[Any]) -> None:
    # An error travels as a value, since a future refuses to hold StopIteration.
    value = error = None
    try:
        value = context.run(function)
    except BaseException as raised:
        error = raised
    with contextlib.suppress(RuntimeError):  # the loop has closed
        outcome.get_loop().call_soon_threadsafe(_settle, outcome, (value, error))


def _settle(outcome: asyncio.Future[Any], result: object) -> None:
    if not outcome.done():
        outcome.set_result(result)
