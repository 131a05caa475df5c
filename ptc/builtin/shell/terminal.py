"""The commands of one session: its scratch directory, its persistent shell and its background jobs."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

import msgspec

from ptc.builtin.sandbox import Sandbox
from ptc.builtin.shell import access
from ptc.builtin.shell.backends import Backend, CommandAccess
from ptc.builtin.shell.live import reporting
from ptc.builtin.shell.protected import ProtectedPathGuard
from ptc.common.bash_process import Launch, Process
from ptc.common.command_limits import CommandLimits
from ptc.errors import ToolError
from ptc.sources.threads import in_daemon_thread

MAX_JOBS = 32
_CHECK_SECONDS = 0.25
_QUOTED_CHARACTERS = 2000


class CommandResult(msgspec.Struct):
    """`exit_code` is None while a job runs. `truncated` says that the middle of the output was left out."""

    exit_code: int | None
    stdout: str
    stderr: str
    truncated: bool
    job: str | None


class _Running:
    """A process, with the periodic checks of its limits and of the protected paths."""

    def __init__(self, process: Process, guard: ProtectedPathGuard | None) -> None:
        self.process = process
        self.guard = guard
        self._notices: list[str] = []
        self.task = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        while not await _within(_CHECK_SECONDS, self.process.gone):
            if limit := await in_daemon_thread(self.process.exceeded_limit):
                self.end(f"the command was killed, because it used more than {limit}.")
            await self._block_new_files()
        await self._block_new_files()

    async def _block_new_files(self) -> None:
        if self.guard:
            notices = await in_daemon_thread(self.guard.block_new_files)
            self._notices += notices

    def end(self, notice: str) -> None:
        if not self.process.gone.is_set() and notice not in self._notices:
            self._notices.append(notice)
            self.process.kill()

    async def stop(self) -> None:
        self.process.kill()
        await asyncio.shield(self.task)

    async def result(self, job: str | None = None) -> CommandResult:
        await (asyncio.shield(self.task) if self.process.gone.is_set() else self._block_new_files())
        final = self.process.finished.is_set()
        stdout, stdout_cut = self.process.stdout.take(final=final)
        stderr, stderr_cut = self.process.stderr.take(final=final)
        stderr += "".join(f"ptc: {notice}\n" for notice in self._notices)
        self._notices.clear()
        return CommandResult(self.process.exit_code, stdout, stderr, stdout_cut or stderr_cut, job)


class Terminal:
    def __init__(
        self, sandbox: Sandbox, backend: Backend, limits: CommandLimits, scratch: Path, *, persistent: bool
    ) -> None:
        self._limits = limits
        self._sandbox = sandbox
        self._backend = backend
        self._scratch = scratch
        self._persistent = persistent
        self._readable: list[Path] = []
        self._live: set[_Running] = set()
        self._jobs: dict[str, _Running] = {}
        self._shell: _Running | None = None
        self._turn = asyncio.Lock()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, sandbox: Sandbox, backend: Backend, limits: CommandLimits, *, persistent: bool
    ) -> AsyncIterator["Terminal"]:
        scratch = tempfile.TemporaryDirectory(prefix="ptc-shell-", ignore_cleanup_errors=True)
        terminal = cls(sandbox, backend, limits, Path(scratch.name).resolve(), persistent=persistent)
        try:
            await in_daemon_thread(partial(access.prepare_scratch, terminal._scratch, sandbox.root))
            terminal._readable = await in_daemon_thread(partial(access.readable, sandbox))
            yield terminal
        finally:
            await asyncio.gather(*(running.stop() for running in terminal._live))
            await in_daemon_thread(scratch.cleanup)

    async def run(
        self, command: bytes, timeout: float, report: Callable[[str], object], *, escalated: bool
    ) -> CommandResult:
        if escalated or not self._persistent:
            return await _finish(await self._start(escalated=escalated), command, timeout, report)
        async with self._turn:
            previous = self._shell
            if previous and previous.guard and previous.guard.is_stale():
                await previous.stop()
            if self._shell is None or self._shell.process.gone.is_set():
                self._shell = await self._start(persistent=True)
            result = await _finish(self._shell, command, timeout, report)
            if previous and previous is not self._shell:
                result.stderr += (
                    "ptc: this is a new shell; the last one's directory and variables are gone.\n"
                )
            return result

    async def start_job(
        self, command: bytes, timeout: float | None, *, escalated: bool
    ) -> tuple[CommandResult, asyncio.Task[None]]:
        """Also returns a task that ends with the job."""
        if len(self._live.intersection(self._jobs.values())) >= MAX_JOBS:
            raise ToolError(f"{MAX_JOBS} jobs are running, which is the limit; end one with bash_stop")
        running = await self._start(escalated=escalated)
        running.process.submit(command)
        if timeout is not None:
            notice = f"the job was killed at its timeout of {timeout:g} s."
            timer = asyncio.get_running_loop().call_later(timeout, running.end, notice)
            running.task.add_done_callback(lambda _: timer.cancel())
        job = f"job{len(self._jobs) + 1}"
        self._jobs[job] = running
        return CommandResult(None, "", "", False, job), running.task

    async def read_job(self, job: str, wait: float) -> CommandResult:
        running = self._job(job)
        await _within(wait, running.process.gone)
        return await running.result(job)

    async def stop_job(self, job: str) -> CommandResult:
        running = self._job(job)
        await running.stop()
        return await running.result(job)

    def _job(self, job: str) -> _Running:
        if job not in self._jobs:
            raise ToolError(f"there is no job {job!r}; this session has {', '.join(self._jobs) or 'none'}")
        return self._jobs[job]

    async def _start(self, *, escalated: bool = False, persistent: bool = False) -> _Running:
        sandbox, guard = self._sandbox, None
        if escalated or sandbox.level == "danger-full-access":
            launch = Launch([], access.full_environment())
        elif self._backend.wrap is None:
            raise ToolError(
                f"commands cannot be sandboxed: {self._backend.summary}. To run one without a sandbox, pass "
                "`escalate` with a reason, or have the user choose `--sandbox danger-full-access`.",
                code="DENIED",
            )
        else:
            read_only = sandbox.level == "read-only"
            guard = None if read_only else await in_daemon_thread(partial(ProtectedPathGuard, sandbox))
            protected = guard.protected if guard else []
            plan = CommandAccess(
                sandbox.root, read_only, self._scratch, self._readable, access.hidden(sandbox), protected
            )
            prefix, descriptors = self._backend.wrap(plan)
            launch = Launch(prefix, access.scrubbed_environment(self._scratch), descriptors)
        process = Process(persistent=persistent, limits=self._limits)
        await process.start(launch, sandbox.root)
        running = _Running(process, guard)
        self._live.add(running)
        running.task.add_done_callback(lambda _: self._live.discard(running))
        return running


async def _finish(
    running: _Running, command: bytes, timeout: float, report: Callable[[str], object]
) -> CommandResult:
    running.process.submit(command)
    try:
        with reporting(running.process, report):
            finished = await _within(timeout, running.process.finished)
        if finished:
            return await running.result()
    finally:
        if not running.process.finished.is_set():
            await running.stop()
    result = await running.result()
    message = f"the command was killed after {timeout:g} s; raise `timeout`, or pass background=True."
    if printed := (result.stdout[-_QUOTED_CHARACTERS:] + result.stderr[-_QUOTED_CHARACTERS:]):
        message += f" Its last output:\n{printed}"
    raise ToolError(message, code="TOOL_TIMEOUT", details={"stdout": result.stdout, "stderr": result.stderr})


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
