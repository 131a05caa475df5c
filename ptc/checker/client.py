"""The host's side of the checking process: starts it, sends it requests, and replaces it when it is lost."""

import asyncio
import contextlib
import hashlib
import json
import re
import unicodedata
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ptc.common.tasks import BackgroundTasks
from ptc_sdkgen import Sdk, Spec
from ptc_sdkgen.check.finding import Finding
from ptc_workers.interpreter import spawn
from ptc_workers.peer import Peer
from ptc_workers.wire import WireError

T = TypeVar("T")

MAX_LOADED_TOOLS = 2000
START_SECONDS = 60.0
_MAX_REPLY_BYTES = 1 << 20
# Any character outside ASCII may be part of an identifier.
_NAME = re.compile(r"[\w\x80-\U0010ffff]+")


def names_in(source: str) -> set[str]:
    """Each word that could be a name, as Python would read it."""
    return set(_NAME.findall(unicodedata.normalize("NFKC", source)))


class CheckerLost(Exception):
    """The check gave no result. The message says why, and the next check starts a new process."""


class _Reply(msgspec.Struct):
    findings: list[Finding] = []
    error: str | None = None


class _ToolKeys:
    """Finds the tools of one SDK by name. A key is a digest of all that a check knows of a tool."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self._specs = specs
        self._keys: dict[str, str] = {}
        self._paths: dict[str, list[str]] = defaultdict(list)
        for path in specs:
            self._paths[path.rpartition(".")[2]].append(path)
        self.sources = {path.partition(".")[0] for path in specs if "." in path}

    def named(self, names: set[str]) -> dict[str, str]:
        """The key of each tool that has one of these names, by path."""
        return {path: self._key(path) for name in names & self._paths.keys() for path in self._paths[name]}

    def _key(self, path: str) -> str:
        if path not in self._keys:
            spec = self._specs[path]
            facts = repr([path, spec.input_schema, spec.output_schema, spec.read_only])
            self._keys[path] = hashlib.sha256(facts.encode()).hexdigest()[:24]
        return self._keys[path]


class _Process:
    """One checking process, and the keys of the tools that it has loaded."""

    def __init__(self, cache: Path, confinement: str) -> None:
        self._child, connection = spawn("ptc.checker.process", str(cache), confinement)
        self._peer = Peer(connection, _MAX_REPLY_BYTES)
        self.loaded: set[str] = set()
        self.ready = False

    def alive(self) -> bool:
        return self._child.poll() is None

    async def ask(self, request: dict[str, Any], seconds: float) -> list[Finding]:
        try:
            async with asyncio.timeout(seconds):
                await self._peer.write(json.dumps(request).encode())
                reply = msgspec.json.decode(await self._peer.read(), type=_Reply)
        except TimeoutError:
            raise CheckerLost(f"the type checker took more than {seconds:g} s") from None
        except (WireError, msgspec.DecodeError) as error:
            raise CheckerLost(f"the type checker gave no answer: {error}") from None
        if reply.error is not None:
            raise CheckerLost(f"the type checker failed: {reply.error}")
        return reply.findings

    async def load(self, sdk: Sdk, keys: Mapping[str, str]) -> None:
        """Send the stub of those tools that the process lacks. The first request also waits for its start."""
        missing = {path: key for path, key in keys.items() if key not in self.loaded}
        if self.ready and not missing:
            return
        if forget := len(self.loaded) + len(missing) > MAX_LOADED_TOOLS:
            self.loaded, missing = set(), dict(keys)
        contract = await asyncio.to_thread(_contract, sdk.only(missing))
        await self.ask({"keys": missing, "forget": forget, "sdk": contract}, START_SECONDS)
        self.loaded.update(missing.values())
        self.ready = True

    def kill(self) -> None:
        self._child.kill()

    def stop(self) -> None:
        self.kill()
        self._child.wait()
        self._peer.close()


class Checker:
    """Checks programs, one at a time, in a process that starts on first use.

    `seconds` limits one check, not its wait for others, nor the start of the process.
    `modules` are those that programs can import besides the standard library.
    """

    def __init__(
        self, cache: Path, confinement: str = "auto", seconds: float = 10.0, modules: Iterable[str] = ()
    ) -> None:
        self._modules = [name.partition(".")[0] for name in modules]
        self._cache = cache.absolute()
        self._confinement = confinement
        self._seconds = seconds
        self._process: _Process | None = None
        self._lock = asyncio.Lock()
        self._tasks = BackgroundTasks()
        self._keys: weakref.WeakKeyDictionary[Sdk, _ToolKeys] = weakref.WeakKeyDictionary()
        self._closed = False

    def warm(self) -> None:
        """Start the process in the background. A failure is left for the next check to meet."""
        self._detach(self._warm())

    def start(self, sdk: Sdk, source: str, defined: Iterable[str] = ()) -> asyncio.Task[list[Finding]]:
        """Start a check. Await it only through `asyncio.shield`, since cancelling it ends the warm process."""
        return self._detach(self._check(sdk, source, list(defined)))

    async def check(self, sdk: Sdk, source: str, defined: Iterable[str] = ()) -> list[Finding]:
        """The findings in `source`, by line. `defined` are the names that earlier runs left."""
        return await asyncio.shield(self.start(sdk, source, defined))

    async def close(self) -> None:
        """End the process. Checks that are under way, and later ones, raise `CheckerLost`."""
        self._closed = True
        if self._process:
            self._process.kill()
        async with self._lock:  # The checks that wait for it fail first.
            self._stop()

    def _detach(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._tasks.start(work)
        # Marks an exception as retrieved. A caller that still waits gets it too.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def _warm(self) -> None:
        async with self._loaded(Sdk([]), {}):
            pass

    async def _check(self, sdk: Sdk, source: str, defined: list[str]) -> list[Finding]:
        if sdk not in self._keys:
            self._keys[sdk] = _ToolKeys(sdk.specs)
        # Only the tools whose names occur in the program are typed, so the size of the SDK does not matter.
        names = names_in(source)
        keys, sources = self._keys[sdk].named(names), list(self._keys[sdk].sources & names)
        request = {"source": source, "defined": defined, "keys": keys, "sources": sources}
        async with self._loaded(sdk, keys) as process:
            findings = await process.ask(request | {"modules": self._modules}, self._seconds)
        return [_with_suggestion(finding, sdk) for finding in findings]

    @contextlib.asynccontextmanager
    async def _loaded(self, sdk: Sdk, keys: Mapping[str, str]) -> AsyncIterator[_Process]:
        """Sole use of a process that has loaded these tools. Any failure discards the process."""
        async with self._lock:
            try:
                process = self._running()
                await process.load(sdk, keys)
                yield process
            except BaseException:
                self._stop()
                raise

    def _running(self) -> _Process:
        if self._closed:
            raise CheckerLost("the type checker is closed")
        if self._process is None or not self._process.alive():
            self._stop()
            try:
                self._process = _Process(self._cache, self._confinement)
            except OSError as error:
                raise CheckerLost(f"the type checker could not start: {error}") from None
        return self._process

    def _stop(self) -> None:
        if self._process:
            self._process.stop()
            self._process = None


def _contract(sdk: Sdk) -> dict[str, Any]:
    return {
        "stub": sdk.bare_stub(),
        "renamed": {path: names for path in sdk.specs if (names := dict(sdk.renamed(path)))},
        "writes": [path for path, spec in sdk.specs.items() if not spec.read_only],
    }


def _with_suggestion(finding: Finding, sdk: Sdk) -> Finding:
    if finding.tool is None or finding.tool in sdk.specs:
        return finding
    nearest = sdk.suggest(finding.tool)
    hint = f"; did you mean {' or '.join(f'tools.{path}' for path in nearest)}?" if nearest else ""
    return replace(finding, message=finding.message + hint, tool=next(iter(nearest), None))
