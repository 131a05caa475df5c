"""The host's side of the fork server: it keeps spares ready, so that no caller waits for a fork."""

import asyncio
import contextlib
import math
import signal
import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from ptc_workers import scratch
from ptc_workers.confine import Report
from ptc_workers.interpreter import spawn
from ptc_workers.peer import Peer
from ptc_workers.protocol import ORDER_BYTES
from ptc_workers.wire import WireError
from ptc_workers.worker import Worker

T = TypeVar("T")

_SPARES = 3
_RESUME_SECONDS = 0.1
_UNRESPONSIVE_SECONDS = 10
"""A fork takes milliseconds. A server that makes no worker or takes no order for this long is replaced."""
_MAINTENANCE_SECONDS = 0.005
"""Forks and kills wait, so that they do not compete with a short run for a processor."""


class _Server:
    def __init__(self, *args: str) -> None:
        self._scratch_root = scratch.create_root()
        self.process, connection = spawn("ptc_workers.server", self._scratch_root, *args)
        self.peer = Peer(connection, max_frame=1 << 20)
        self.report = asyncio.ensure_future(self._read_report())

    async def _read_report(self) -> Report:
        try:
            report = msgspec.json.decode(await self.peer.read(), type=Report)
        except WireError:
            return Report(backend="", level="none", gaps=[], refusal="the fork server died while starting")
        self.peer.connection.settimeout(_UNRESPONSIVE_SECONDS)
        return report

    def fork(self) -> Worker:
        ours, theirs = socket.socketpair()
        with theirs, self._ordering():
            socket.send_fds(self.peer.connection, [bytes(ORDER_BYTES)], [theirs.fileno()])
        return Worker(ours)

    def kill(self, worker: Worker) -> None:
        worker.close()
        with self._ordering():
            self.peer.connection.sendall(worker.pid.to_bytes(ORDER_BYTES))

    @contextlib.contextmanager
    def _ordering(self) -> Iterator[None]:
        """Around the sending of an order. A server that has died is noticed when a worker is taken."""
        self.resume()
        try:
            yield
        except TimeoutError:
            self.process.kill()
        except OSError:
            pass

    def resume(self) -> None:
        """Let the server go on, if a signal has stopped it. Replacing it would end every worker."""
        self.process.send_signal(signal.SIGCONT)

    async def wait_for(self, work: asyncio.Future[T], seconds: float = math.inf) -> T:
        """The result of something that needs the server. Cancelling the wait leaves `work` running."""
        deadline = time.monotonic() + seconds
        while not work.done():
            self.resume()
            if time.monotonic() > deadline:
                self.process.kill()
            await asyncio.wait([work], timeout=_RESUME_SECONDS)
        return work.result()

    async def close(self) -> None:
        if not self.report.done():
            self.report.cancel()
            self.process.kill()
        self.peer.close()
        await self.wait_for(asyncio.create_task(asyncio.to_thread(self.process.wait)), _UNRESPONSIVE_SECONDS)
        self.remove_scratch()

    def remove_scratch(self) -> None:
        """For a server that has ended. Unless it was killed, it has done this itself."""
        scratch.remove(self._scratch_root)


class Pool:
    """Must be made inside the event loop that uses it."""

    def __init__(self, confinement: str, imports: Sequence[str], policy: bool) -> None:
        self._args = (confinement, "on" if policy else "off", *imports)
        self._server = _Server(*self._args)
        self._spares = deque([self._spare()])
        self._retired: list[Worker] = []
        self._maintenance: asyncio.TimerHandle | None = None

    async def report(self) -> Report:
        """What the start-up probe found. No worker starts if it holds a refusal."""
        return await self._server.wait_for(self._server.report)

    def wake(self) -> None:
        """Wake the spare that `take` would give."""
        if self._spares and self._spares[0].done():
            self._spares[0].result().wake()

    async def take(self) -> Worker:
        """A worker that has run no program yet. Raises `WireError` if none starts."""
        for _ in range(_SPARES + 2):
            await self.report()
            spare = self._spares.popleft() if self._spares else self._spare()
            if len(self._spares) < _SPARES - 1:
                self._schedule_maintenance()
            try:
                worker = await self._server.wait_for(spare, _UNRESPONSIVE_SECONDS)
            except asyncio.CancelledError:
                self._spares.appendleft(spare)
                raise
            if worker.alive():
                return worker
            self.kill(worker)
            if self._server.process.poll() is not None:
                self._server.peer.close()
                self._server.remove_scratch()
                self._server = _Server(*self._args)
        raise WireError("no worker could be started")

    def kill(self, worker: Worker) -> None:
        self._server.kill(worker)

    def retire(self, worker: Worker) -> None:
        """End an idle worker a moment later, so that the caller does not wait for it."""
        self._retired.append(worker)
        self._schedule_maintenance()

    def _spare(self) -> asyncio.Task[Worker]:
        """Ends when the worker is ready, or dead."""

        async def started(worker: Worker) -> Worker:
            with contextlib.suppress(WireError):
                await worker.ready()
            return worker

        return asyncio.create_task(started(self._server.fork()))

    def _schedule_maintenance(self) -> None:
        if not self._maintenance:
            self._maintenance = asyncio.get_running_loop().call_later(_MAINTENANCE_SECONDS, self._maintain)

    def _maintain(self) -> None:
        self._maintenance = None
        while self._retired:
            self.kill(self._retired.pop())
        while len(self._spares) < _SPARES:
            self._spares.append(self._spare())

    async def close(self) -> None:
        """Returns once the server and every worker have ended."""
        if self._maintenance:
            self._maintenance.cancel()
        await self._server.close()
        for worker in (*await asyncio.gather(*self._spares), *self._retired):
            worker.close()
