"""The tools `bash`, `bash_output` and `bash_stop`."""

import os
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ptc.builtin.define import define
from ptc.builtin.sandbox import Sandbox
from ptc.builtin.shell.backends import choose
from ptc.builtin.shell.terminal import CommandResult, Terminal
from ptc.common.command_limits import PROCESSES, CommandLimits
from ptc.errors import ToolError
from ptc.sources.fixed import FixedSource
from ptc.sources.threads import in_daemon_thread
from ptc.tools import Arguments, Concern, Context, Publish

_DEFAULT_SECONDS, _MAX_SECONDS = 120, 3600
_REACH = {
    "read-only": "It has no network, and can read the workspace but not change it.",
    "workspace-write": "It has no network, and can change only the workspace and $TMPDIR.",
    "danger-full-access": "It is not sandboxed.",
}


class Shell(FixedSource):
    """A source of shell tools that work in `workspace`, at the level `sandbox`.

    With `persistent`, a session's commands share one shell, and so its directory and variables.
    `protected` names further files that take effect outside the sandbox. `memory_mb` and `processes` limit
    each command; by default it may take three quarters of the machine's memory.
    """

    name = "shell"

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        *,
        sandbox: str = "workspace-write",
        persistent: bool = False,
        protected: Iterable[str | os.PathLike[str]] = (),
        memory_mb: int | None = None,
        processes: int = PROCESSES,
    ) -> None:
        self._limits = CommandLimits.checked(memory_mb, processes)
        self._sandbox = Sandbox(workspace, sandbox, protected)
        self._persistent = persistent

    async def open(self, publish: Publish) -> None:
        self._backend = await in_daemon_thread(partial(choose, self._sandbox.root))
        state = (
            "Directory and variables last between calls." if self._persistent else "Each call starts anew."
        )
        # The tools enforce their own timeouts, so that they can return what was printed.
        timeout = _MAX_SECONDS + 10
        bash = define(
            self.bash,
            description=f"Run a bash command in the workspace. {state} {_REACH[self._sandbox.level]} "
            "A failing command raises nothing: check `exit_code`.",
            approval="ask" if self._can_affect_outside() else "allow",
            review=self._review,
            repeatable=True,
            timeout=timeout,
        )
        output = define(self.bash_output, read_only=True, look_ahead=False, timeout=timeout)
        publish([bash, output, define(self.bash_stop, idempotent=True)])

    async def bash(
        self,
        command: str,
        ctx: Context,
        timeout: Annotated[float, Meta(gt=0, le=_MAX_SECONDS)] | None = None,
        background: bool = False,
        escalate: str | None = None,
    ) -> CommandResult:
        """
        Args:
            timeout: Seconds until it is killed: 120 by default, none in the background.
            background: Return a `job` at once, for bash_output and bash_stop.
            escalate: Why it must run outside the sandbox. The user is asked.
        """
        if "\0" in command:
            raise ToolError("a command cannot hold a NUL character", code="INVALID_ARGUMENTS")
        terminal, escalated = await self._terminal(ctx), ctx.concern is not None
        if background:
            started, job = await terminal.start_job(command.encode(), timeout, escalated=escalated)
            ctx.session.pipeline.background_jobs.keep(job)
            return started
        return await terminal.run(
            command.encode(), timeout or _DEFAULT_SECONDS, ctx.progress, escalated=escalated
        )

    async def bash_output(
        self, job: str, ctx: Context, wait: Annotated[float, Meta(ge=0, le=_MAX_SECONDS)] = 0
    ) -> CommandResult:
        """What a background job has printed since it was last read.

        Args:
            wait: Seconds to wait for it to end first.
        """
        return await (await self._terminal(ctx)).read_job(job, wait)

    async def bash_stop(self, job: str, ctx: Context) -> CommandResult:
        """Kill a background job and all that it started."""
        return await (await self._terminal(ctx)).stop_job(job)

    async def _terminal(self, ctx: Context) -> Terminal:
        opener = partial(
            Terminal.open, self._sandbox, self._backend, self._limits, persistent=self._persistent
        )
        terminal: Terminal = await ctx.session.resource(self, opener)
        return terminal

    def _review(self, arguments: Arguments) -> Concern | None:
        if arguments.get("escalate") and self._sandbox.level != "danger-full-access":
            return Concern("escalate", "the command would run outside the sandbox, with all your authority")
        return None

    def _can_affect_outside(self) -> bool:
        level = self._sandbox.level
        if level == "danger-full-access" or self._backend.wrap is None:
            return False
        # Other programs load too many files from these two directories to protect each one.
        shared = (Path.home().resolve(), Path(tempfile.gettempdir()).resolve())
        if level == "workspace-write" and any(path.is_relative_to(self._sandbox.root) for path in shared):
            return True
        return level not in self._backend.trusted_for
