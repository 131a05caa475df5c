"""Every tool that a runtime has, under its path, with the settings that apply to it."""

import asyncio
import contextlib
import copy
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from ptc.errors import SettingsError, SourceError
from ptc.tools.rules import Rule, names
from ptc.tools.tool import Arguments, Schema, Source, Tool
from ptc.tools.typed_arguments import TypedArguments, WrongType
from ptc.tools.validate import Validator
from ptc_sdkgen import Sdk, Spec
from ptc_workers.protocol import Request, Steps, Types

_OVERRIDABLE = {
    "read_only": (True, False),
    "concurrent": (True, False),
    "idempotent": (True, False),
    "look_ahead": (True, False),
    "approval": ("allow", "ask"),
}


class RegisteredTool:
    """One tool as the pipeline needs it. What is costly is made at its first call."""

    def __init__(self, path: str, tool: Tool, sdk: Sdk, rules: Sequence[Rule]) -> None:
        self.path, self.tool = path, tool
        self._sdk, self._all_rules = sdk, rules

    @cached_property
    def may_ask(self) -> bool:
        """Whether the tool or a rule can make a call of it need approval, or forbid it."""
        return self.tool.approval != "allow" or bool(self.rules or self.tool.review)

    @cached_property
    def arguments(self) -> Validator:
        return Validator(self.tool.input_schema, arguments=True)

    @cached_property
    def typed(self) -> TypedArguments:
        return TypedArguments(self.tool.input_schema, self.tool.takes_bytes)

    @cached_property
    def result(self) -> Validator | None:
        schema = None if self.tool.trusted_output else self.tool.output_schema
        return None if schema is None else Validator(schema, arguments=False)

    @cached_property
    def renamed(self) -> Mapping[str, str]:
        return self._sdk.renamed(self.path)

    @cached_property
    def rules(self) -> list[Rule]:
        return self.rules_among(self._all_rules)

    def rules_among(self, rules: Sequence[Rule]) -> list[Rule]:
        """Those that name this tool, with their arguments spelled as it spells them."""
        return [
            dataclasses.replace(rule, args=self.own_names(dict(rule.args)))
            for rule in rules
            if names(rule.tool, self.path, self.tool, loosely=rule.decision != "allow")
        ]

    @cached_property
    def _defaults(self) -> Arguments:
        properties = self.tool.input_schema.get("properties")
        listed = properties.items() if isinstance(properties, dict) else ()
        return {
            name: item["default"] for name, item in listed if isinstance(item, dict) and "default" in item
        }

    def own_names(self, args: Arguments) -> Arguments:
        """With `from_` and the like spelled as the tool spells them, unless both spellings are there."""
        renamed = self.renamed
        return {name if renamed.get(name, name) in args else renamed[name]: v for name, v in args.items()}

    def match_types(self, args: Arguments, types: Types) -> tuple[Arguments, list[Steps]]:
        """As `TypedArguments.match`. `args` have the tool's own names, and `types` those of the program."""
        renamed = self.renamed
        own = {
            kind: [[renamed.get(str(steps[0]), steps[0]), *steps[1:]] for steps in places if steps]
            for kind, places in types.items()
        }
        return self.typed.match(args, own)

    def arguments_of(self, request: Request) -> Arguments:
        """Those that the tool gets for a program's request, unless middleware or a person changes them."""
        args = self.own_names(request.args)
        if request.types:
            with contextlib.suppress(WrongType):
                return self.match_types(args, request.types)[0]
        return args

    def is_idempotent(self, args: Arguments) -> bool:
        """Whether making this call twice equals making it once."""
        return self.tool.idempotent and not args.get(self.tool.idempotent_unless or "")

    def in_effect(self, args: Arguments) -> Arguments:
        """With the defaults filled in, so that leaving an argument out gets round no rule."""
        return self._defaults | args


class Registry:
    """`entries` and `sdk` are replaced together, and never changed, when a source publishes anew."""

    def __init__(
        self,
        tools: Sequence[Tool],
        sources: Sequence[Source],
        rules: Sequence[Rule],
        overrides: Mapping[str, Mapping[str, Any]],
        learned: Mapping[str, Schema],
    ) -> None:
        for pattern, facts in overrides.items():
            _check_override(pattern, facts)
        self.sources = sources
        self.down: dict[str, str] = {}
        """Why each source that could not be opened failed."""
        self.version = 0
        self.listeners: list[Callable[[], object]] = []
        """Called whenever a source has published, which it also does when its credentials change."""
        self._rules, self._overrides, self._learned = rules, overrides, learned
        self._published: list[Sequence[Tool]] = [*([] for _ in sources), tools]
        self._open = False
        self._rebuild()

    async def open(self) -> None:
        """Open the sources in parallel. Raises `SourceError` only if that leaves no tool at all."""
        opening = [source.open(partial(self._publish, n)) for n, source in enumerate(self.sources)]
        for source, error in zip(
            self.sources, await asyncio.gather(*opening, return_exceptions=True), strict=True
        ):
            if isinstance(error, SourceError):
                self.down[source.name] = str(error)
            elif isinstance(error, BaseException):
                raise error
        if self.sources:
            self._rebuild()
        if self.down and not self.entries:
            raise SourceError("\n".join(self.down.values()))
        self._open = True

    async def close(self) -> None:
        self._open = False
        await asyncio.gather(*[source.close() for source in reversed(self.sources)])

    def of(self, tenant: str | None) -> "Registry":
        """What a tenant's sessions have: this one, without any private tool but their own."""
        owner = tenant if tenant in self._owners else None
        if not tenant or (owner is None and "" not in self._owners):
            return self
        if owner not in self._by_owner:
            self._by_owner[owner] = own = copy.copy(self)
            own._build(owner)
        return self._by_owner[owner]

    def idle_patterns(self, others: Sequence[str]) -> list[str]:
        """Those of the overrides and `others` that name no tool, as a misspelt one does."""
        patterns = dict.fromkeys([*self._overrides, *others])
        entries = self.entries.values()
        return [p for p in patterns if not any(names(p, e.path, e.tool, loosely=True) for e in entries)]

    def _publish(self, index: int, tools: Sequence[Tool]) -> None:
        before, self._published[index] = self._published[index], tools
        if not self._open:
            return
        try:
            self._rebuild()
        except SettingsError as error:
            self._published[index] = before
            logging.getLogger("ptc").warning(
                "%s keeps its earlier tools: %s", self.sources[index].name, error
            )
        for listener in list(self.listeners):
            listener()

    def _rebuild(self) -> None:
        self._build("")
        self._owners = {tool.private_to for tools in self._published for tool in tools}
        self._by_owner: dict[str | None, Registry] = {}
        self.version += 1

    def _build(self, owner: str | None) -> None:
        listed = [tool for tools in self._published for tool in tools if tool.private_to in (None, owner)]
        by_name = {(tool.source, tool.name): tool for tool in listed}
        try:
            sdk = Sdk(map(_spec, listed))
        except ValueError as error:
            raise SettingsError(str(error)) from None
        tools = {path: self._adjusted(path, by_name[s.source, s.name]) for path, s in sdk.specs.items()}
        if self._overrides or self._learned:
            sdk = Sdk(_spec(tool, self._learned.get(path)) for path, tool in tools.items())
        self.sdk = sdk
        self.entries = {path: RegisteredTool(path, tool, sdk, self._rules) for path, tool in tools.items()}

    def _adjusted(self, path: str, tool: Tool) -> Tool:
        for pattern, facts in self._overrides.items():
            if names(pattern, path, tool, loosely=False):
                tool = dataclasses.replace(tool, **facts)
        return tool


def _spec(tool: Tool, learned: Schema | None = None) -> Spec:
    return Spec(
        tool.source,
        tool.name,
        tool.description,
        tool.input_schema,
        tool.output_schema,
        tool.read_only,
        learned,
    )


def _check_override(pattern: str, facts: Mapping[str, Any]) -> None:
    for name, value in facts.items():
        if name == "timeout":
            valid = isinstance(value, int | float) and value > 0
        else:
            valid = value in _OVERRIDABLE.get(name, ())
        if not valid:
            known = ", ".join([*_OVERRIDABLE, "timeout"])
            raise SettingsError(
                f"cannot override {name}={value!r} for {pattern}; the facts of a tool are {known}"
            )
