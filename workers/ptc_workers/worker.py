"""The host's handle on one worker, which it treats as hostile."""

import contextlib
import resource
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import msgspec

from ptc_workers import scratch
from ptc_workers.peer import Peer
from ptc_workers.protocol import GuestFrame, HostFrame, Ready, Wake
from ptc_workers.wire import WireError, frame

KERNEL_LIMITS_MEMORY = sys.platform == "linux"

_MEASURE_SECONDS = 0.1
_encode = msgspec.json.Encoder().encode
_WAKE = frame(_encode(Wake()))
_decode: Callable[[bytes], GuestFrame] = msgspec.json.Decoder(GuestFrame).decode


class Worker(Peer):
    pid = 0
    _scratch: str | None = None
    _package_bytes = _scratch_limit = 0
    _measure_at = 0.0

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection, max_frame=1024)

    async def send(self, message: HostFrame) -> int:
        """Returns how many bytes it took."""
        await self.write(payload := _encode(message))
        return len(payload)

    def alive(self) -> bool:
        """Whether an idle worker is still running, and has sent nothing since its last run."""
        return self.connection.fileno() >= 0 and not (self._payloads or self._spinner.poll(0))

    def wake(self) -> None:
        """Tell an idle worker that a run may be about to come."""
        # A write to a dead worker would end a host that has not ignored SIGPIPE.
        if self.alive():
            with contextlib.suppress(OSError):
                self.connection.send(_WAKE)

    async def receive(self, *, soon: bool = True) -> GuestFrame:
        """Raises `WireError` when the worker has died, or sends anything but a frame of the protocol."""
        try:
            return _decode(await self.read(soon=soon))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise WireError("it sent something that is not part of the protocol") from None

    async def ready(self) -> None:
        """Wait until the worker is confined and warm."""
        first = await self.receive(soon=False)
        if not isinstance(first, Ready):
            raise WireError("it did not start")
        self.pid, self._scratch, self._package_bytes = first.pid, first.scratch, first.package_bytes
        self._yield_at = 0

    def limit(self, memory: int, max_frame: int, scratch_bytes: int = 1 << 30) -> None:
        """Cap the worker's address space beyond its packages, the size of its frames, and that of its files."""
        self.reader.limit, self._scratch_limit = max_frame, scratch_bytes
        self._measure_at = time.monotonic() + _MEASURE_SECONDS
        if sys.platform == "linux":
            memory += self._package_bytes
            resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (scratch_bytes, scratch_bytes))
            resource.prlimit(self.pid, resource.RLIMIT_AS, (memory, memory))

    def scratch_is_full(self) -> bool:
        """Whether its scratch directory is above the limit. It looks at the disk only a few times a second."""
        if not self._scratch or time.monotonic() < self._measure_at:
            return False
        self._measure_at = time.monotonic() + _MEASURE_SECONDS
        return scratch.is_over(self._scratch, self.pid, self._scratch_limit)

    def cpu_seconds(self) -> float:
        """The processor time that the worker has used since it started."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                # The id of a process's CPU clock, as clock_getcpuclockid(3) makes it.
                return time.clock_gettime(~self.pid << 3 | 2)
        return self._observe(lambda process: sum(process.cpu_times()[:2]))

    def resident_bytes(self) -> float:
        """The memory in use, for systems whose kernel does not limit it."""
        return self._observe(lambda process: process.memory_info().rss)

    def _observe(self, read: Callable[[Any], float]) -> float:
        import psutil

        try:
            return read(psutil.Process(self.pid))
        except psutil.Error:
            return 0
