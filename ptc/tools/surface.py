"""What one model can see and call. Its text, stub, bindings and dispatch table all come from one mapping."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from ptc.errors import SettingsError
from ptc.tools.preamble import how_to_program, sources_down
from ptc.tools.registry import RegisteredTool, Registry
from ptc.tools.remembered import RememberedShapes, with_shapes
from ptc.tools.rules import names
from ptc.tools.source_notes import notes_of, notes_text
from ptc.tools.tool import Arguments, ToolDefinition
from ptc_sdkgen import python_name
from ptc_workers.protocol import Bindings, FileTools

RUN_CODE = ToolDefinition(
    "run_code",
    "Run a program.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)

Presentation = Literal["code", "native"]

MIN_BUDGET = 1600
_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class View:
    """The choices that turn a registry into a surface."""

    presentation: Presentation = "code"
    direct: tuple[str, ...] = ()
    includes: tuple[tuple[str, ...], ...] = ()
    """A tool must be named in each of these lists, so a session can narrow its runtime and never widen it."""
    exclude: tuple[str, ...] = ()
    budget: int = 24_000
    lasting: bool = True
    """Whether the model's next program will run in the same session."""
    answer: str | None = None
    """The JSON text of the schema for `answer(value)`, if programs may end the turn with that."""
    briefs: bool = True
    """Whether messages get briefs, so that an SDK over the budget can be a short index and need not fill it."""
    shapes: RememberedShapes = ()

    def __post_init__(self) -> None:
        if self.presentation not in ("code", "native"):
            raise SettingsError(f'presentation must be "code" or "native", not {self.presentation!r}')
        if self.budget < MIN_BUDGET:
            raise SettingsError(f"the budget must be at least {MIN_BUDGET:,} characters, not {self.budget}")

    def narrowed(
        self,
        include: Sequence[str] | None,
        exclude: Sequence[str],
        presentation: Presentation | None = None,
        *,
        lasting: bool = True,
        answer: str | None = None,
    ) -> "View":
        """The view of a session inside this one, which may have fewer tools and never more."""
        if isinstance(include, str) or isinstance(exclude, str):
            raise SettingsError('include and exclude take lists of patterns, such as ["git.*"]')
        includes = self.includes if include is None else (*self.includes, tuple(include))
        return replace(
            self,
            includes=includes,
            exclude=(*self.exclude, *exclude),
            presentation=presentation or self.presentation,
            lasting=lasting,
            answer=answer,
        )

    def shows(self, entry: RegisteredTool) -> bool:
        included = all(_named(entry, patterns, loosely=False) for patterns in self.includes)
        return included and not _named(entry, self.exclude, loosely=True)


def _named(entry: RegisteredTool, patterns: Iterable[str], *, loosely: bool) -> bool:
    return any(names(pattern, entry.path, entry.tool, loosely=loosely) for pattern in patterns)


class Surface:
    """Immutable. `instructions` and `tools` are for the model; the rest is for the host."""

    def __init__(self, registry: Registry, view: View) -> None:
        self.view = view
        self.version = registry.version
        self.entries: Mapping[str, RegisteredTool] = {
            p: e for p, e in registry.entries.items() if view.shows(e)
        }
        sdk = registry.sdk if len(self.entries) == len(registry.entries) else registry.sdk.only(self.entries)
        self.sdk = with_shapes(sdk, view.shapes)
        self.runs_code = view.presentation == "code"
        self.direct: Mapping[str, RegisteredTool] = {
            self.sdk.native_name(path): entry
            for path, entry in self.entries.items()
            if not self.runs_code or _named(entry, view.direct, loosely=False)
        }
        self.notes = notes_of(registry.sources, self.entries)
        """What each source says of its tools."""
        self._registry = registry
        self._down = sorted(registry.down)
        if self.runs_code and RUN_CODE.name in self.direct:
            raise SettingsError(f"a direct tool cannot be named {RUN_CODE.name}; rename it")

    @cached_property
    def preamble(self) -> str:
        """The part of the instructions that comes before the SDK."""
        view = self.view
        lines = how_to_program(self.sdk, lasting=view.lasting, answer=view.answer) if self.runs_code else []
        return "\n".join(lines + [sources_down(_some(self._down)[:100])] * bool(self._down))

    @cached_property
    def instructions(self) -> str:
        """The text for the model's system prompt: how to write a program, and the SDK."""
        notes = notes_text(self.notes, self.view.budget // 4)
        if not self.runs_code:
            return (self.preamble + notes).strip()
        within = self.sdk.overview if self.view.briefs else self.sdk.text
        return f"{self.preamble}\n\n{within(self.view.budget - len(self.preamble) - len(notes) - 2)}{notes}"

    @cached_property
    def tools(self) -> list[ToolDefinition]:
        """What the model may call directly."""
        direct = [
            ToolDefinition(n, e.tool.description, e.typed.direct_schema()) for n, e in self.direct.items()
        ]
        return [RUN_CODE, *direct] if self.runs_code else direct

    @cached_property
    def bindings(self) -> Bindings:
        reads = [path for path, entry in self.entries.items() if entry.tool.read_only]
        writes = [path for path, entry in self.entries.items() if not entry.tool.read_only]
        take_bytes = [path for path, entry in self.entries.items() if entry.tool.takes_bytes]
        roots = {entry.tool.workspace for entry in self.entries.values()} - {None}
        files = {entry.tool.name: path for path, entry in self.entries.items() if entry.tool.workspace}
        # With several workspaces, a relative path would not say which is meant.
        file_tools = FileTools(str(*roots), **files) if len(roots) == 1 else FileTools()
        return Bindings(reads, writes, files=file_tools, take_bytes=take_bytes)

    @cached_property
    def write_names(self) -> frozenset[str]:
        """The last part of each path in `writing`."""
        return frozenset(path.rpartition(".")[2] for path in self.writing)

    @cached_property
    def writing(self) -> frozenset[str]:
        """The paths of the tools that write."""
        return frozenset(self.bindings.writes)

    @cached_property
    def direct_by_path(self) -> Mapping[str, RegisteredTool]:
        return {entry.path: entry for entry in self.direct.values()}

    def reading(self, instructions: str, tools: list[ToolDefinition]) -> "Surface":
        """This surface, under the text that a session began with, which prompt caches hold on to."""
        frozen = copy.copy(self)
        frozen.instructions, frozen.tools = instructions, tools
        return frozen

    def changes_since(self, before: Bindings) -> str:
        """The notice for a model that last heard of the tools in `before`. Empty if they are the same."""
        known = {*before.reads, *before.writes}
        added, gone = sorted(self.entries.keys() - known), sorted(known - self.entries.keys())
        parts = [f"New tools: {_some(added)}."] * bool(added) + [f"Gone: {_some(gone)}."] * bool(gone)
        return " ".join(parts + ['See describe("name").'] * bool(added and self.runs_code))

    def unknown(self, path: str) -> str:
        """For a program that names no tool of this surface."""
        if (
            (entry := self._registry.entries.get(path))
            and path not in self.entries
            and self.view.shows(entry)
        ):
            return f"tools.{path} appeared after this program started. Call it in the next program."
        lines = [f"tools.{path[:200]} does not exist."]
        if path.partition(".")[0] in map(python_name, self._down):
            return f"tools.{path[:200]} is down: it could not be started or reached."
        if nearest := self.sdk.suggest(path[:200]):
            lines += ["Nearest:", *map(self.sdk.signature, nearest)]
        return "\n".join(lines)

    def not_direct(self, name: str, args: Arguments) -> str:
        """For a model that calls directly what it cannot."""
        spelled = name.removeprefix("tools.").replace("__", ".")
        for path, entry in self.entries.items() if self.runs_code else ():
            if spelled in (path, self.sdk.native_name(path), entry.tool.name):
                python = {own: name for name, own in entry.renamed.items()}
                call = ", ".join(f"{python.get(key, key)}={_literal(value)}" for key, value in args.items())
                return (
                    f"{name} can be called only in a program. Call run_code with:\nawait tools.{path}({call})"
                )
        if self.runs_code:
            return f"Call run_code with a program. {self.unknown(spelled)}"
        nearest = [self.sdk.native_name(path) for path in self.sdk.suggest(spelled[:200])]
        return f"There is no tool {name[:200]}." + f" Nearest: {', '.join(nearest)}." * bool(nearest)


def _literal(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 500 else "..."


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
