"""Solvers on a Ray cluster: one actor for each, which Ray restarts if its process or node dies."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator
from typing import Any

from ptc.bench.plan import BenchSetup, Job
from ptc.bench.runner import Solver
from ptc.bench.trial import Bench, Trial
from ptc.errors import PtcError, SettingsError
from ptc.sources.threads import in_daemon_thread

# An actor mostly waits for a model. Its small share of a CPU leaves room to restart it when a node is lost.
_ACTOR = {"num_cpus": 0.1, "scheduling_strategy": "SPREAD", "max_restarts": -1, "max_task_retries": 3}
_ACTORS_PER_CPU = 4


class BenchActor:
    def __init__(self, plan: BenchSetup) -> None:
        self._plan = plan
        self._bench: Bench | None = None

    async def run(self, job: Job) -> Trial | str:
        """A `PtcError` comes back as its message, which Ray would bury in a traceback."""
        try:
            self._bench = self._bench or Bench(self._plan, self._plan.suites())
            return await self._bench.run(job)
        except PtcError as error:
            return str(error)

    async def close(self) -> None:
        if self._bench:
            await self._bench.aclose()


@contextlib.asynccontextmanager
async def on_ray(plan: BenchSetup, address: str, count: int | None) -> AsyncIterator[list[Solver]]:
    """By default, one for each of the cluster's CPUs."""
    try:
        import ray
    except ImportError:
        raise SettingsError("--ray needs the extra `ray`: pip install ray, here and on each node") from None

    async def solve(actor: Any, job: Job) -> Trial:
        try:
            answer: Trial | str = await actor.run.remote(job)
        except ray.exceptions.RayError as error:
            raise PtcError(f"Ray could not run {job.task} of {job.suite}: {error}") from None
        if isinstance(answer, str):
            raise PtcError(answer)
        return answer

    try:
        # In a thread, so that Ctrl-C ends the long wait for a cluster that is not there.
        await in_daemon_thread(lambda: ray.init(address, logging_level=logging.ERROR, log_to_driver=False))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot join a Ray cluster at {address}: {error}") from None
    try:
        cpus = int(ray.cluster_resources().get("CPU", 1))
        remote: Any = ray.remote(BenchActor).options(**_ACTOR)
        actors = [remote.remote(plan) for _ in range(min(count or cpus, cpus * _ACTORS_PER_CPU))]
        yield [functools.partial(solve, actor) for actor in actors]
        ray.wait([actor.close.remote() for actor in actors], num_returns=len(actors), timeout=30)
    finally:
        ray.shutdown()
