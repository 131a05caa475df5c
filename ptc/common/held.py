"""Context managers that are entered at their first use, and left together."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class HeldResources:
    def __init__(self) -> None:
        self._opening: dict[Hashable, asyncio.Task[Any]] = {}

    @functools.cached_property
    def _exits(self) -> contextlib.AsyncExitStack:
        return contextlib.AsyncExitStack()

    def __bool__(self) -> bool:
        return bool(self._opening)

    async def get(self, key: Hashable, factory: Callable[[], contextlib.AbstractAsyncContextManager[T]]) -> T:
        """What `factory()` gave when it was entered for `key`. If that failed, it is tried again."""
        opening = self._opening.get(key)
        if opening is None or (opening.done() and (opening.cancelled() or opening.exception())):
            opening = self._opening[key] = asyncio.create_task(self._exits.enter_async_context(factory()))
        resource: T = opening.result() if opening.done() else await asyncio.shield(opening)
        return resource

    async def close(self) -> None:
        for opening in self._opening.values():
            opening.cancel()
        await self._exits.aclose()
