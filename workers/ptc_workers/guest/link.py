"""The guest's side of the protocol: what it has to tell the host, and what it still expects."""

import asyncio
import io
from collections.abc import Callable
from threading import get_ident
from typing import Any, Protocol

import msgspec

from ptc_workers.guest.clock import Clock
from ptc_workers.guest.drawn import Drawn
from ptc_workers.guest.guesses import Guesses
from ptc_workers.guest.randomness import SeededRandom
from ptc_workers.protocol import (
    Batch,
    CallError,
    GuestFrame,
    HostFrame,
    Look,
    Lookup,
    Outlook,
    Output,
    Request,
    Run,
    Step,
)
from ptc_workers.typed import restore

_encode = msgspec.json.Encoder().encode
_decode: Callable[[bytes], Any] = msgspec.json.Decoder(HostFrame).decode

_OUTPUT_CHUNK = 16_384
_EAGER_LINES = 1000
_MAY_HOLD_KEYS = frozenset({dict, list, str})


class Wire(Protocol):
    def send(self, payload: bytes) -> None: ...
    def receive(self, *, soon: bool = False) -> bytes: ...


Waiter = Callable[[Request, Any, CallError | None], None]
"""Gets a call's request, and its value or error."""


class Link:
    wire: Wire
    scout: Callable[[Look], Outlook]

    def __init__(self) -> None:
        self.thread = get_ident()
        """The program's own. Packages may start others, which must leave the wire alone."""
        self.drawn = Drawn()
        self.clock = Clock(self.drawn)
        self.random = SeededRandom(self.drawn)
        self.guesses = Guesses()
        self.stdout = Printer(self)
        self.run = 0
        self.max_frame = 0
        self.open = False
        self.troubled = False
        self._count = 0
        self._unsent: dict[int, Request] = {}
        self._cancels: list[int] = []
        self._waiters: dict[int, tuple[Request, Waiter]] = {}

    def send(self, frame: GuestFrame) -> None:
        self.wire.send(_encode(frame))

    def receive(self, *, soon: bool = False) -> Any:
        """Answer each `Look`, and return the first other frame."""
        frame = _decode(self.wire.receive(soon=soon))
        while type(frame) is Look:
            # While the link is closed, nothing that the scout does can reach the host.
            was_open, self.open, self.max_frame = self.open, False, frame.max_frame
            self.send(self.scout(frame))
            self.open = was_open
            frame = _decode(self.wire.receive())
        return frame

    def begin(self, run: Run) -> None:
        self.run, self.max_frame, self.open, self._count = run.run, run.max_frame, True, 0
        self.troubled = False
        self.drawn.clear()
        self.guesses.begin()
        self.stdout.printed.clear()
        if run.version > 1:
            self.clock.forget_pauses()
        self.clock.begin_turn(run.clock)
        self.random.reseed(run.seed)

    def end(self) -> list[Request]:
        """Take no more calls. Returns those that were started and never sent."""
        unsent = list(self._unsent.values())
        self.open, self._unsent, self._cancels, self._waiters = False, {}, [], {}
        return unsent

    def note_trouble(self) -> None:
        """Something went wrong that the program may hide; see `Done.troubled`."""
        self.troubled = True

    def start(self, request: Request, waiter: Waiter) -> None:
        if not self.open:
            raise asyncio.CancelledError
        if get_ident() != self.thread:
            raise RuntimeError("only the program's own thread can call tools")
        self._count = request.n = n = self._count + 1
        self._unsent[n] = request
        self._waiters[n] = request, waiter

    def cancel(self, n: int) -> None:
        if self._waiters.pop(n, None):
            self._cancels.append(n)

    @property
    def expecting(self) -> bool:
        return bool(self._waiters)

    def wait(self, wake: float | None) -> None:
        calls, clock = list(self._unsent.values()), self.clock
        step = Step(self.run, calls, self._cancels, None, wake, clock.slept, clock.readings)
        payload = _encode(step)
        # Calls that do not fit one frame together follow in the next steps.
        while len(payload) > self.max_frame and len(step.calls) > 1:
            step.calls, step.wake = step.calls[: len(step.calls) // 2], 0
            payload = _encode(step)
        if len(step.calls) == len(self._unsent):
            self._unsent, self._cancels = {}, []
        else:
            self._unsent = dict(list(self._unsent.items())[len(step.calls) :])
            step.cancels = [n for n in self._cancels if n not in self._unsent]
            self._cancels = [n for n in self._cancels if n in self._unsent]
            payload = _encode(step)
        waiters = self._waiters
        batch = self._exchange(payload)
        types = batch.types
        for n, value, error in batch.results:
            if waiting := waiters.pop(n, None):
                request, waiter = waiting
                if n in types:
                    value = restore(value, types[n])
                if type(value) in _MAY_HOLD_KEYS:
                    self.guesses.note_result(request.tool, value)
                waiter(request, value, error)

    def look_up(self, lookup: Lookup) -> str:
        if not self.open or get_ident() != self.thread:
            return ""
        step = Step(self.run, lookup=lookup, slept=self.clock.slept, clock=self.clock.readings)
        return self._exchange(_encode(step)).answer or ""

    def _exchange(self, payload: bytes) -> Batch:
        self.stdout.flush()
        self.wire.send(payload)
        batch: Batch = self.receive(soon=True)
        self.clock.begin_turn(batch.clock, batch.paused)
        if batch.seed:
            self.random.reseed(batch.seed)
        return batch


class Printer(io.TextIOBase):
    """Standard output and error. A run's first lines are sent at once, so that they survive the worker's death."""

    encoding = "utf-8"

    def __init__(self, link: Link) -> None:
        self._link = link
        self._held = ""
        self.printed: list[str] = []

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self._held += text
        if ("\n" in text and len(self.printed) < _EAGER_LINES) or len(self._held) > _OUTPUT_CHUNK:
            self.flush()
        return len(text)

    def flush(self) -> None:
        # Between runs only a finalizer can print, and that waits for the next run.
        if self._held and self._link.run and get_ident() == self._link.thread:
            text, self._held = self._held.encode(errors="backslashreplace").decode(), ""
            self.printed.append(text)
            for start in range(0, len(text), _OUTPUT_CHUNK):
                self._link.send(Output(self._link.run, text[start : start + _OUTPUT_CHUNK]))

    def reconfigure(self, **_: Any) -> None:
        """Scripts ask for UTF-8 and for line buffering, which they have already."""

    def close(self) -> None:
        """Later runs still print."""
