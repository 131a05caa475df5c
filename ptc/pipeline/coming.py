"""The calls that a program is about to make and that will need approval, so that one question covers them all.

An answer about a coming call is kept until the program makes exactly that call, and is then used up.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Iterable, Mapping

import msgspec

from ptc.log.events import ComingCall, Foreseen
from ptc.pipeline.barriers import expected_decision
from ptc.tools import Arguments
from ptc.tools.registry import RegisteredTool
from ptc_workers.protocol import Outlook

OutlookRequests = asyncio.Queue[asyncio.Future[Outlook | None]]


def _key(tool: str, args: Arguments) -> bytes:
    return msgspec.json.encode([tool, args], order="sorted")


class ComingCalls:
    """Those of one run."""

    requests: OutlookRequests | None = None
    """A run that has a scout waits on this queue, and completes each future with what the scout sees."""
    latest: Foreseen | None = None

    def __init__(self) -> None:
        self.answered: dict[bytes, deque[ComingCall]] = {}

    async def find(
        self,
        tools: Mapping[str, RegisteredTool],
        insisted: Mapping[str, str | None],
        over: asyncio.Future[None],
    ) -> tuple[list[ComingCall], bool]:
        """Those that have no answer yet, and whether others may follow.

        `insisted` has the tools about which middleware is asking now, each with its reason. `over` is the run's end.
        """
        if not (outlook := await self._outlook(over)):
            return [], True
        found, more, seen = [], not outlook.complete, Counter[bytes]()
        for request in outlook.calls:
            entry = tools.get(request if isinstance(request, str) else request.tool)
            if entry is None:
                continue
            if isinstance(request, str):
                more |= entry.may_ask or entry.path in insisted
            else:
                decision, concern = expected_decision(entry, args := entry.arguments_of(request))
                seen[key := _key(entry.path, args)] += 1
                asks = decision == "ask" or (decision == "allow" and entry.path in insisted)
                if asks and seen[key] > len(self.answered.get(key, ())):
                    reason = joined_reasons(concern, insisted.get(entry.path))
                    found.append(ComingCall(entry.path, args, request.line or None, reason))
        return found, more

    async def _outlook(self, over: asyncio.Future[None]) -> Outlook | None:
        if self.requests is None:
            return None
        self.requests.put_nowait(reply := asyncio.get_running_loop().create_future())
        await asyncio.wait([reply, over], return_when=asyncio.FIRST_COMPLETED)
        return reply.result() if reply.done() else None

    @property
    def unused(self) -> list[ComingCall]:
        """Those that have an answer, and that the program has not made yet."""
        return [call for calls in self.answered.values() for call in calls]

    def remember(self, shown: Foreseen, earlier: Iterable[ComingCall] = ()) -> None:
        self.latest = shown
        for call in (*earlier, *shown.calls):
            if call.decision in ("allow", "deny"):
                self.answered.setdefault(_key(call.tool, call.args), deque()).append(call)

    def take(self, tool: str, args: Arguments) -> ComingCall | None:
        waiting = self.answered.get(_key(tool, args))
        return waiting.popleft() if waiting else None


def joined_reasons(*reasons: str | None) -> str | None:
    return "; ".join(filter(None, reasons)) or None
