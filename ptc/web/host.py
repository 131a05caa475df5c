"""What the page can ask for: chats, forks, and answers to the inbox's questions."""

import asyncio
import os
from dataclasses import replace
from typing import Protocol

from ptc.common.tasks import BackgroundTasks, in_thread
from ptc.common.user import login_name
from ptc.config import Settings
from ptc.errors import NotPending, PtcError, SettingsError
from ptc.log import archive, copying
from ptc.log.ids import new_session_id
from ptc.log.store import LogStore
from ptc.web.chat import OpenChat
from ptc.web.overview import Overview
from ptc.web.parked import Start, answer_parked
from ptc.web.questions import Question, Reply

_SHIPPED_PARTS = ("ptc.builtin.", "ptc.agent.", "ptc.log.")
"""They take their paths from the settings, and so work in any working directory."""


def _may_use_relative_paths(settings: Settings) -> bool:
    factories = [row.get("use") for row in settings.active() if row.get("kind") and row.get("use")]
    return not all(factory.startswith(_SHIPPED_PARTS) for factory in factories)


class SettingsSource(Protocol):
    def for_new_chat(self, preset: str | None, workspace: str | None) -> Settings: ...

    async def for_session(self, id: str, *, agent: bool) -> Settings:
        """The settings that a logged session goes on under."""


class Host:
    """Its methods raise `PtcError`."""

    def __init__(self, store: LogStore, settings: SettingsSource, start: Start) -> None:
        self.store, self.overview = store, Overview(store)
        self.closing = False
        self._settings, self._start = settings, start
        self._chats: dict[OpenChat, tuple[str | None, asyncio.Task[None]]] = {}
        """Each with the id that it was opened for, if it is not new, and the task that holds it."""
        self._answering: set[str] = set()
        self._tasks = BackgroundTasks()

    async def close(self) -> None:
        self.closing = True
        for chat in self._chats:
            chat.close()
        if holding := [task for chat, (_, task) in self._chats.items() if chat.opened.done()]:
            await asyncio.wait(holding)
        await self._tasks.cancel()

    @property
    def open_chats(self) -> dict[str, OpenChat]:
        return {
            chat.session.id: chat for chat in self._chats if hasattr(chat, "session") and not chat.closing
        }

    def questions(self) -> list[Question]:
        """Oldest first. A parked call is left out while a chat is asking about it again."""
        live = [chat.question for chat in self.open_chats.values() if chat.question]
        asked = {call.id for question in live for call in question.calls}
        parked = [question for question in self.overview.parked if question.calls[0].id not in asked]
        return sorted([*parked, *live], key=lambda question: question.since)

    async def new_chat(self, preset: str | None, workspace: str | None) -> OpenChat:
        return await self._open(self._settings.for_new_chat(preset, workspace), None)

    async def chat(self, id: str) -> OpenChat:
        """The chat of a logged session, which is opened if need be."""
        if chat := self.open_chats.get(id):
            return chat
        settings = await self._settings.for_session(id, agent=True)
        if settings.directory != os.getcwd() and _may_use_relative_paths(settings):
            raise SettingsError(
                f"this chat began in {settings.directory}, and its tools may use paths relative to that; "
                "to go on with it, start `ptc web` there"
            )
        return await self._open(replace(settings, directory=os.getcwd()), id)

    async def _open(self, settings: Settings, id: str | None) -> OpenChat:
        if self.closing:
            raise PtcError("ptc web is closing")
        opening = (chat for chat, (its, _) in self._chats.items() if id and its == id and not chat.closing)
        if not (chat := next(opening, None)):
            chat = new = OpenChat()
            self._chats[new] = id, (task := self._tasks.start(new.hold(self._start, settings, id)))
            task.add_done_callback(lambda _: self._chats.pop(new))
        await asyncio.shield(chat.opened)
        return chat

    async def fork(self, id: str, at: int | None) -> str:
        await in_thread(copying.fork, self.store, id, at, copy := new_session_id())
        await self.overview.refresh(now=True)
        return copy

    async def answer(self, reply: Reply) -> str | None:
        """Returns how the run ended, or `None` if a chat is going on with it."""
        await self.overview.refresh(now=True)
        question = next((question for question in self.questions() if question.id == reply.question), None)
        if not question or question.id in self._answering:
            raise NotPending("this request no longer waits: it was answered, or it has expired")
        given = question.resume_arguments(reply)
        if question.live:
            self.open_chats[question.session].answer(question, given["decisions"])
        if question.live or reply.action == "later":
            return None
        self._answering.add(question.id)
        try:
            return await self._answer_parked(question, given | {"by": login_name()})
        finally:
            self._answering.remove(question.id)
            await self.overview.refresh(now=True)

    async def _answer_parked(self, question: Question, given: dict[str, object]) -> str | None:
        opened = await in_thread(archive.first_event, self.store, question.session)
        is_chat = bool(opened and opened.settings and opened.settings.get("agent"))
        chat = self.open_chats.get(question.session)
        if is_chat and not chat:
            try:
                chat = await self.chat(question.session)
            except SettingsError:
                # The run can go on although the chat cannot, as when the model's key is missing.
                chat = None
        if chat:
            await chat.resume(question, given)
            return None
        settings = await self._settings.for_session(question.session, agent=is_chat)
        ended: str = await asyncio.shield(
            self._tasks.start(answer_parked(self._start, settings, question, given))
        )
        return ended
