"""A conversation as a person has it, in a terminal, an editor or a browser: commands, `@file` and goals."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ptc.agent import goal
from ptc.agent.agent import Agent
from ptc.agent.loop import Loop
from ptc.agent.models import ModelError, model, provider_of
from ptc.agent.prices import Spending, spending_of
from ptc.agent.turn import Counts, Outcome, Stopped
from ptc.agent.workspace import WorkspaceFiles
from ptc.common.tasks import in_thread
from ptc.common.text import encodable
from ptc.config.settings import Settings
from ptc.config.values import nearest
from ptc.errors import SettingsError
from ptc.log import events
from ptc.log.events import Cleared, GoalEnded, GoalSet, UserMessage
from ptc.log.history import History
from ptc.log.messages import Message, Transcript
from ptc_workers.protocol import Image

COMMANDS = {
    "help": ("", "List the commands"),
    "clear": ("", "Start the conversation afresh"),
    "compact": ("", "Replace the conversation by a summary"),
    "model": ("[PROVIDER:NAME]", "Show the model, or change it"),
    "cost": ("", "Show the session's tokens and their price"),
    "goal": ("[TEXT [--until COMMAND] | clear]", "Set, show or drop a goal to work toward"),
    "continue": ("", "Go on with a turn that was stopped or parked"),
}
"""By name, the arguments and the summary of each command."""

_COMMAND = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)
"""A path such as `/etc/hosts` does not match."""
_UNSHOWN = (events.Compacted, events.ToolsBriefed, events.FileAttached, events.WorkspaceDescribed)
_UNTIL = re.compile(r"(?:^|\s)--until(?:\s+|=|$)")


class Chat:
    """`settings` give the workspace and the model's server. `max_turns` bounds the work on a goal, for each message."""

    def __init__(
        self, agent: Agent, settings: Settings | None = None, *, max_turns: int = goal.MAX_TURNS
    ) -> None:
        if max_turns < 1:
            raise SettingsError(f"max_turns must be at least 1, not {max_turns}")
        self.agent = agent
        self._settings, self._max_turns = settings, max_turns
        self.directory = Path(
            os.path.realpath(os.path.expanduser(self._row("sandbox").get("workspace", ".")))
        )
        self._files = WorkspaceFiles(agent, self.directory)
        self._described = False

    async def send(self, text: str | None, images: Sequence[Image] = ()) -> Outcome | str:
        """Handle what the user typed. A command that starts no turn gives the text to show."""
        if text is None or not (typed := _COMMAND.fullmatch(text.strip())):
            return await self.run(text, images)
        name, argument = typed[1], encodable(typed[2] or "")
        if name not in COMMANDS:
            advice = nearest(name, COMMANDS)
            return f"There is no command /{name}, so nothing was sent; {advice}"
        if argument and not COMMANDS[name][0]:
            return f"/{name} takes no argument."
        try:
            answer: Outcome | str = await getattr(self, f"_{name}")(argument)
        except (SettingsError, Stopped, ModelError) as error:
            return self.agent.session.journal.redactor.text(f"/{name} failed: {error}")
        return answer

    async def run(self, task: str | None, images: Sequence[Image] = ()) -> Outcome:
        """A turn, and further ones while a goal is open. Without a task, go on where the log ends."""
        if task is not None:
            return await self._start(UserMessage(encodable(task), list(images)))
        async with self.agent.following():
            await self._drop_host_calls()
            return await goal.pursue(self.agent, await self.agent.run(), self._max_turns)

    async def work_toward(self, text: str, until: str | None = None) -> Outcome:
        """Set a goal in place of any other, and work on it. Raises `SettingsError`."""
        wanted = goal.checked(self.agent, text, until)
        return await self._start(goal.prompt(wanted), wanted)

    async def _start(self, message: UserMessage, *news: GoalSet) -> Outcome:
        agent = self.agent
        async with agent.following():
            agent.counts = Counts()
            if not self._described:
                agent.workspace, self._described = await self._files.description(), True
            files = await self._files.mentioned_in(message.text)
            return await goal.pursue(
                agent, await agent.run(message, attached=[*files, *news]), self._max_turns
            )

    async def history(self) -> list[Message]:
        """The conversation since the last `/clear` as the user had it, with what compaction has taken out."""
        shown = Transcript()
        for event in await self.agent.session.journal.read():
            if isinstance(event, GoalSet):
                shown.add(UserMessage(f"/goal {event.text}" + f" --until {event.until}" * bool(event.until)))
            elif not (isinstance(event, _UNSHOWN) or (isinstance(event, UserMessage) and event.automatic)):
                shown.add(event)
        return shown.messages

    async def spending(self) -> Spending:
        session = self.agent.session
        await session.journal.written()
        return await in_thread(spending_of, session.runtime.store, session.id)

    async def _drop_host_calls(self) -> None:
        """A read for a message, or a goal's command, that was cut off is simply made again."""
        if (session := self.agent.session).unfinished:
            runs = History(session.id, await session.journal.read()).unfinished
            if all(run.start.by_host or run.parked for run in runs):
                await session.abandon(parked=False)

    def _row(self, id: str) -> dict[str, Any]:
        return self._settings.rows[id].expanded_options() if self._settings else {}

    # One method for each command.

    async def _help(self, _: str) -> str:
        listed = [f"{f'/{name} {hint}'.strip()}: {summary}" for name, (hint, summary) in COMMANDS.items()]
        return "\n".join([*listed, '@PATH or @"A PATH" in a message: Attach that file'])

    async def _clear(self, _: str) -> str:
        self.agent.session.record(Cleared())
        self._described = False
        return "The conversation starts afresh. The log and the programs' variables are kept."

    async def _compact(self, _: str) -> str:
        agent = self.agent
        async with agent.following():
            if len(agent.messages()) < 2:
                return "There is nothing to compact yet."
            agent.counts = Counts()
            loop = agent.loop if isinstance(agent.loop, Loop) else Loop()
            await loop.compact(agent)
        self._described = False
        return "The conversation is now a summary. The log keeps all of it."

    async def _model(self, name: str) -> str:
        if name:
            row = self._row("model")
            # One provider's key must not go to a server that was set for another.
            same = provider_of(name) == provider_of(row.get("name") or "")
            kept = ("timeout", "base_url", "key_variable", "options") if same else ("timeout",)
            self.agent.model = model(name, **{key: row[key] for key in kept if key in row})
        return f"The model is {self.agent.model.name}."

    async def _cost(self, _: str) -> str:
        return str(await self.spending())

    async def _goal(self, argument: str) -> Outcome | str:
        if argument not in ("", "clear"):
            return await self.work_toward(*_UNTIL.split(argument, maxsplit=1))
        async with self.agent.following():
            if not (current := self.agent.goal):
                return "No goal is open."
        if argument:
            self.agent.session.record(GoalEnded("dropped"))
            return "The goal is dropped."
        return f"The goal: {current.text}" + f"\nUntil this succeeds: {current.until}" * bool(current.until)

    async def _continue(self, _: str) -> Outcome:
        return await self.run(None)
