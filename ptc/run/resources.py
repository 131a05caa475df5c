"""What the runs of all sessions share: the tools, the workers, the type checker and the store."""

import collections
import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Protocol

from ptc.checker import Checker
from ptc.common.home import home
from ptc.common.tasks import Slots, in_thread
from ptc.errors import ConfinementError, PtcError
from ptc.log.inbox import Inbox
from ptc.log.journal import Journal
from ptc.log.key import sealing_key
from ptc.log.reader import Followers
from ptc.log.records import MemoryRecords, Records
from ptc.log.redact import Redactor, Secrets
from ptc.log.shape_memory import ShapeMemory
from ptc.log.store import LogStore
from ptc.pipeline.pipeline import Middleware
from ptc.run.leases import WorkerLeases
from ptc.tools.registry import Registry
from ptc.tools.remembered import RememberedShapes
from ptc.tools.surface import Surface, View
from ptc_workers.confine import Report
from ptc_workers.pool import Pool

_CACHED_SURFACES = 64

Credentials = Mapping[str, str | Mapping[str, str]]
"""By the name of a source: a bearer token, or headers."""


class OpenSession(Protocol):
    @property
    def journal(self) -> Journal: ...

    async def close(self) -> None: ...


class Resources:
    """The part of a `Runtime` that its sessions use. The workers and the checker start at their first use."""

    def __init__(
        self,
        *,
        registry: Registry,
        store: LogStore,
        secrets: Secrets,
        middleware: Iterable[Middleware],
        check: Literal["writes", "always", "never"],
        look_ahead: bool,
        imports: Sequence[str],
        confinement: str,
        policy: bool,
        capacity: tuple[int, float, float],
        source_concurrency: int,
        settings: dict[str, Any] | None,
    ) -> None:
        self.registry = registry
        self.store = store
        self.records: Records = getattr(store, "records", None) or MemoryRecords()
        self.inbox = Inbox(store, self.records)
        self.shapes = ShapeMemory(self.records)
        self._shared_shapes: RememberedShapes = ()
        """For a surface that belongs to no session and no tenant, such as a gateway's description."""
        self.middleware = list(middleware)
        """Outermost first. A change applies from the next call on."""
        self.check = check
        self.look_ahead = look_ahead
        self.imports = list(imports)
        self.settings = settings
        self.sessions: set[OpenSession] = set()
        self.followers = Followers()
        self.source_slots: dict[str, Slots] = collections.defaultdict(lambda: Slots(source_concurrency))
        self._secrets = secrets
        self._confinement, self._policy, self._capacity = confinement, policy, capacity
        self._surfaces: dict[tuple[View, Registry], Surface] = {}
        self._exits: contextlib.AsyncExitStack | None = None
        self._key = b""
        self._store_checked = False
        registry.listeners.append(self._learn_secrets)

    def _opened(self) -> contextlib.AsyncExitStack:
        if self._exits is None:
            raise PtcError("the runtime is not open; use it inside `async with ptc.Runtime(...) as runtime:`")
        return self._exits

    @cached_property
    def leases(self) -> WorkerLeases:
        exits = self._opened()
        leases = WorkerLeases(Pool(self._confinement, self.imports, self._policy), *self._capacity)
        exits.push_async_callback(leases.close)
        return leases

    @cached_property
    def checker(self) -> Checker:
        checker = Checker(home() / "cache" / "mypy", self._confinement, modules=self.imports)
        self._opened().push_async_callback(checker.close)
        return checker

    async def confinement(self) -> Report:
        """What the kernel was seen to enforce. Raises `ConfinementError` if no program may run."""
        report = await self.leases.pool.report()
        if report.refusal:
            raise ConfinementError(report.refusal)
        return report

    def surface_for(self, view: View, tenant: str | None = None) -> Surface:
        self._opened()
        if self._shared_shapes and tenant is None and not view.shapes:
            view = replace(view, shapes=self._shared_shapes)
        surface = self._surfaces.get(key := (view, registry := self.registry.of(tenant)))
        if surface is None or surface.version != self.registry.version:
            if len(self._surfaces) >= _CACHED_SURFACES:
                del self._surfaces[next(iter(self._surfaces))]
            surface = self._surfaces[key] = Surface(registry, view)
        return surface

    def prepare_check(self, surface: Surface) -> None:
        """Let mypy load while the model is still thinking."""
        checks = self.check == "always" or (self.check == "writes" and surface.bindings.writes)
        if surface.runs_code and checks:
            self.checker.warm()

    async def prepare_store(self) -> None:
        """Load the key, and raise now if the store cannot be used. After one success it does nothing."""
        if not self._store_checked:
            if check := getattr(self.store, "check", None):
                await in_thread(check)
            self._load_key()
            self._store_checked = True

    def _load_key(self) -> None:
        if not self._key:
            key = sealing_key(shared=getattr(self.store, "shared", False))
            self._key, self._secrets = os.fsencode(key), self._secrets.plus([("PTC_KEY", key)])

    def redactor(self, credentials: Credentials) -> Redactor:
        """For a session with these credentials of its own."""
        own = [
            (source, value)
            for source, given in credentials.items()
            for value in ([given] if isinstance(given, str) else given.values())
        ]
        self._load_key()
        return Redactor(self._secrets.plus(own) if own else self._secrets, self._key)

    def _learn_secrets(self) -> None:
        pairs = [pair for source in self.registry.sources for pair in source.secrets.items()]
        self._secrets = self._secrets.plus(pairs).sparing(self.registry.entries)
        for redactor in {session.journal.redactor for session in self.sessions}:
            redactor.secrets = redactor.secrets.plus(pairs).sparing(self.registry.entries)
