"""Builds the objects that settings name."""

import contextlib
import inspect
import re
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from ptc.common.data_files import read_data
from ptc.config.factories import SELF_EXPANDING, load
from ptc.config.option_types import union_members
from ptc.config.protected import protected_files
from ptc.config.rows import KINDS, MANY, Row
from ptc.config.settings import Settings
from ptc.config.signatures import BUILT, RUNTIME_ROWS, parameters, signature
from ptc.config.values import expanded
from ptc.errors import PtcError, SettingsError
from ptc.limits import Limits
from ptc.log.store import LogStore
from ptc.pipeline.approval import Approver
from ptc.runtime import Runtime, default_store
from ptc.tools import Source, Tool


class Parts(contextlib.AsyncExitStack):
    """Builds each row once, when it is asked for. Leaving `async with` closes them all in reverse."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self._built: dict[str, Any] = {}
        self._building: list[str] = []
        self._sandbox = _options(settings.rows["sandbox"])

    async def get(self, id: str) -> Any:
        """What the factory of a row returns: awaited if it is awaitable, entered if it is a context manager.

        `None` for a row that is not in use or names no factory.
        """
        row = self.settings.rows[id]
        if id not in self._built and "use" in row.values and row in self.settings.active():
            if id in self._building:
                raise row.values["use"].error(f"the rows {' and '.join(self._building)} need each other.")
            self._building.append(id)
            try:
                self._built[id] = await self._build(row)
            finally:
                self._building.pop()
        return self._built.get(id)

    async def require(self, id: str) -> Any:
        """As `get`, for a part that the caller cannot do without."""
        if (part := await self.get(id)) is None:
            row = self.settings.rows[id]
            raise row.values.get("disabled", row.start).error(f'the row "{id}" is needed, but is not in use.')
        return part

    async def store(self) -> LogStore:
        return await self.get("store") or default_store()

    async def runtime(self, *, approve: Approver | None = None, sources: Sequence[Source] = ()) -> Runtime:
        """The runtime, not yet open. `approve` is used unless the settings name an approver."""
        store, approver = await self.store(), await self.get("approver")
        offered: list[Any] = [*sources, *await self._all("source")]
        middleware = await self._all("middleware")
        try:
            options: dict[str, Any] = {}
            for id in RUNTIME_ROWS.keys() - {"sandbox"}:
                options |= _options(self.settings.rows[id])
            limits = Limits(**_options(self.settings.rows["limits"]))
            return Runtime(
                [item for item in offered if not hasattr(item, "open")],
                sources=[item for item in offered if hasattr(item, "open")],
                middleware=middleware,
                approve=approver or approve,
                store=store,
                limits=limits,
                confinement=self.settings.rows["confinement"].get("use"),
                secrets=self.settings.secrets(),
                settings=self.settings.record(),
                **_with_files_read(options, self._sandbox["workspace"]),
            )
        except SettingsError:
            self._raise_with_origin()
            raise

    async def open_runtime(
        self, *, approve: Approver | None = None, sources: Sequence[Source] = ()
    ) -> Runtime:
        return await self.enter_async_context(await self.runtime(approve=approve, sources=sources))

    async def _all(self, kind: str) -> list[Any]:
        return [item for row in self.settings.active(kind) for item in _items(await self.get(row.id))]

    async def _protected(self) -> list[Path]:
        """Builds the other rows first, since the files that they load must be protected too."""
        rows = [row for kind in MANY for row in self.settings.active(kind)]
        others = [row for row in rows if "protected" not in parameters(row)]
        built = [item for row in others for item in _items(await self.get(row.id))]
        return protected_files(self.settings, self._sandbox["workspace"], built)

    def _raise_with_origin(self) -> None:
        """Try each option alone, to say where the one that the runtime refuses was written."""
        for id in ("limits", "surface", "rules", "workers", "secrets"):
            for key, value in self.settings.rows[id].options.items():
                for part in value.data if isinstance(value.data, list) else [value]:
                    given = part.plain(expanded)
                    option: dict[str, Any] = {key: given if part is value else [given]}
                    receiver: Any = Limits if id == "limits" else Runtime
                    try:
                        receiver(**_with_files_read(option))
                    except SettingsError as error:
                        raise part.error(str(error)) from None

    async def _build(self, row: Row) -> Any:
        use = row.values["use"]
        factory = load(use, row.get("kind"))
        provided = {
            "workspace": self._sandbox["workspace"],
            "sandbox": self._sandbox.get("level", "workspace-write"),
            "settings": self.settings,
        }
        options = _options(row)
        for name, parameter in signature(factory).items():
            if name in provided:
                options[name] = provided[name]
            elif name == "protected":
                options[name] = await self._protected()
            elif name in BUILT and name != row.id and name not in options:
                options[name] = await self._get_for(parameter)
                if options[name] is None and parameter.default is parameter.empty:
                    raise use.error(f'the row "{row.id}" needs the {name} of `ptc agent`; add "agent: true".')
            elif name not in options and name != "**" and parameter.default is parameter.empty:
                raise use.error(f'the row "{row.id}" needs the key "{name}".')
            if isinstance(options.get(name), str) and Path in union_members(parameter.annotation):
                options[name] = Path(options[name])
        try:
            part = await self._entered(factory(**options))
        except PtcError as error:
            given = self.settings.rows["sandbox"].options | row.options
            words = set(re.findall(r"\w+", str(error)))
            cause = next((value for key, value in given.items() if key in words & options.keys()), use)
            if cause.layer.flag or cause.layer.shipped:
                raise
            raise cause.error(str(error)) from error
        except Exception as error:
            raise use.error(f"{use.data} failed: {type(error).__name__}: {error}") from error
        if not _is_of_kind(kind := row.get("kind"), part):
            raise use.error(f"{use.data} did not return {'an' if kind == 'approver' else 'a'} {kind}.")
        return part

    async def _get_for(self, parameter: inspect.Parameter) -> Any:
        """A factory that can do without the model must not make each command need the model's key."""
        try:
            return await self.get(parameter.name)
        except SettingsError:
            if parameter.default is not None:
                raise
            return None

    async def _entered(self, part: Any) -> Any:
        if inspect.isawaitable(part):
            part = await part
        if isinstance(part, contextlib.AbstractAsyncContextManager):
            return await self.enter_async_context(part)
        return self.enter_context(part) if isinstance(part, contextlib.AbstractContextManager) else part


@contextlib.asynccontextmanager
async def open_runtime(settings: Settings, *, approve: Approver | None = None) -> AsyncIterator[Runtime]:
    """An open runtime with all that `settings` name. `approve` is used unless they name an approver."""
    async with Parts(settings) as parts:
        yield await parts.open_runtime(approve=approve)


def _options(row: Row) -> dict[str, Any]:
    verbatim = row.get("use") in SELF_EXPANDING
    return {key: value.plain() for key, value in row.options.items()} if verbatim else row.expanded_options()


def _items(part: Any) -> Sequence[Any]:
    return part if isinstance(part, list | tuple) else [part]


def _is_of_kind(kind: str, part: Any) -> bool:
    """Checked at the start, since a wrong part would otherwise fail in the middle of a run."""
    return all(
        all(hasattr(item, name) for name in KINDS[kind])
        or (kind == "source" and (callable(item) or isinstance(item, Tool)))
        for item in (_items(part) if kind in MANY else [part])
    )


def _with_files_read(options: dict[str, Any], workspace: str = ".") -> dict[str, Any]:
    """The options of the rows, as `Runtime` takes them."""
    options = dict(options)
    for file in options.pop("permissions", ()):
        from ptc.claude.permissions import read_permissions

        for rule in read_permissions(file, workspace):
            options[rule.decision] = [*options.get(rule.decision, ()), rule]
    if file := options.pop("learned", None):
        options["learned"] = learned = read_data(file)
        if not isinstance(learned, dict) or not all(isinstance(item, dict) for item in learned.values()):
            raise SettingsError(
                f"{file} does not map tools to schemas; `ptc sdk --learn FILE` writes such a file."
            )
    return options
