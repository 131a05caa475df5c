"""Shares a bounded number of workers among sessions.

A session keeps its worker between runs for as long as there is room. Taking one away loses nothing, because
the session's next run restores its variables from the log. A closed session's worker is kept for a while too, in
case the session is opened again. Those workers are the first to go.
"""

import asyncio
import threading
import time
from collections import OrderedDict

from ptc.common.tasks import Slots
from ptc.limits import Limits
from ptc_workers.pool import Pool
from ptc_workers.protocol import Bindings
from ptc_workers.worker import Worker

KEPT_SECONDS = 120.0
"""How long a closed session's worker is kept, unless `idle_seconds` is less."""
_SWEEP_SECONDS = 2.0
_AWAKE_SECONDS = 0.002
_IDLE_CPU_SECONDS = 0.3
_FRAME_OVERHEAD = 1 << 17


class NoWorker(Exception):
    """None came free in time."""


class Lease:
    """One session's hold on a worker."""

    worker: Worker | None = None
    bindings: Bindings | None = None
    """Those that the worker has."""
    after = 0
    """The number of the last program that the worker has run to its end, or 0."""
    missing: frozenset[str] = frozenset()
    """The names of what was left by the programs up to `after` that the worker has skipped."""
    closed_session: str | None = None
    """The id of its session, while that is closed."""
    stamp: object = None
    """Tells the program `after`, and the limits of its worker, from any other with that number."""
    idle_since = 0.0
    idle_cpu: float | None = None


class WorkerLeases:
    def __init__(self, pool: Pool, count: int, queue_seconds: float, idle_seconds: float) -> None:
        self.pool = pool
        self._count, self._queue_seconds, self._idle_seconds = count, queue_seconds, idle_seconds
        self._running = Slots(count)
        self._idle: OrderedDict[Lease, None] = OrderedDict()
        self._kept: dict[str, Lease] = {}
        self._last_wake, self._thread = 0.0, threading.get_ident()
        self._sweep()

    def wake(self, worker: Worker | None = None) -> None:
        """Wake a session's worker, or else the next spare. That gains nothing while programs keep coming."""
        now = time.monotonic()
        # Another thread could put the frame in the middle of one that the event loop is sending.
        quiet = self._running.free == self._count and threading.get_ident() == self._thread
        if quiet and now > self._last_wake + _AWAKE_SECONDS:
            (worker or self.pool).wake()
        self._last_wake = now

    async def acquire(self, lease: Lease) -> None:
        """Wait for the right to run, which lasts until `release`. The lease may or may not still have a worker."""
        if self._running.free:
            self._running.free -= 1
        else:
            try:
                async with asyncio.timeout(self._queue_seconds):
                    await self._running.take()
            except TimeoutError:
                busy = f"all {self._count} workers stayed busy for {self._queue_seconds:g} s"
                raise NoWorker(f"{busy}, so nothing ran. Try again, or raise max_workers.") from None
        self._idle.pop(lease, None)

    async def replace_worker(self, lease: Lease, limits: Limits) -> Worker:
        """Give an acquired lease a new worker."""
        self.kill_worker(lease)
        if len(self._idle) > self._running.free:
            self.retire(next(iter(self._kept.values() or self._idle)))
        lease.worker = worker = await self.pool.take()
        worker.limit(
            int(limits.memory_mb * 2**20),
            int(limits.value_bytes) + _FRAME_OVERHEAD,
            int(limits.scratch_mb * 2**20),
        )
        return worker

    def release(self, lease: Lease) -> None:
        if lease.worker:
            lease.idle_since, lease.idle_cpu = time.monotonic(), None
            self._idle[lease] = None
        self._running.give_back()

    def keep(self, session: str, lease: Lease) -> None:
        """Keep the idle worker of a session that is closing."""
        if earlier := self.take_back(session):
            self.retire(earlier)
        lease.closed_session, lease.idle_since = session, time.monotonic()
        self._kept[session] = lease

    def take_back(self, session: str) -> Lease | None:
        """The caller must check its `stamp` against the log, which may have been deleted and made again."""
        if lease := self._kept.pop(session, None):
            lease.closed_session = None
        return lease

    def kill_worker(self, lease: Lease) -> None:
        if lease.worker:
            self.pool.kill(lease.worker)
        lease.worker, lease.bindings, lease.after, lease.missing = None, None, 0, frozenset()

    def retire(self, lease: Lease) -> None:
        """End the worker of a lease that is not acquired, without making the caller wait for that."""
        self._idle.pop(lease, None)
        if lease.closed_session:
            self.take_back(lease.closed_session)
        if lease.worker:
            self.pool.retire(lease.worker)
        lease.worker, lease.bindings, lease.after, lease.missing = None, None, 0, frozenset()

    def _sweep(self) -> None:
        """End the workers that have been idle for long, and any that goes on computing outside a run."""
        interval = min(_SWEEP_SECONDS, self._idle_seconds)
        self._sweeper = asyncio.get_running_loop().call_later(interval, self._sweep)
        for lease in list(self._idle):
            cpu = lease.worker.cpu_seconds() if lease.worker else 0
            lease.idle_cpu = cpu if lease.idle_cpu is None else lease.idle_cpu
            idle_for = time.monotonic() - lease.idle_since
            longest = min(self._idle_seconds, KEPT_SECONDS) if lease.closed_session else self._idle_seconds
            if idle_for > longest or cpu - lease.idle_cpu > _IDLE_CPU_SECONDS:
                self.retire(lease)

    async def close(self) -> None:
        self._sweeper.cancel()
        for lease in list(self._idle):
            self.retire(lease)
        await self.pool.close()
