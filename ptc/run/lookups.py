"""Answers a program's questions about the SDK: searches, descriptions, and the order of a tool's parameters."""

from functools import cached_property

import msgspec

from ptc.common.text import capped
from ptc.log.events import RunEnded, ToolsBriefed
from ptc.log.journal import Journal
from ptc.log.reader import LogReader
from ptc.log.shapes import ShapeReader
from ptc.tools.source_notes import heading
from ptc.tools.surface import Surface
from ptc_sdkgen.sdk import DESCRIBE_CHARACTERS, Sdk
from ptc_workers.protocol import Lookup, Parameters

_MAX_QUERY = 1000
_MAX_MATCHES = 50


def parameters_of(surface: Surface, path: str) -> Parameters:
    entry = surface.entries[path]
    schema = entry.tool.input_schema
    return Parameters(
        names=list(surface.sdk.parameters(path)),
        aliases={own: python for python, own in entry.renamed.items() if own != python},
        open=schema.get("additionalProperties", False) is not False or "patternProperties" in schema,
    )


class Lookups:
    """One session's. It learns from the log which results were seen and which signatures were shown."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._texts: list[str] = []
        """What the model has read since its instructions, as far as that can hold a signature."""
        self._searched = 0
        self._sdk: Sdk | None = None
        self._shown: set[str] = set()

    @cached_property
    def _results(self) -> tuple[LogReader, ShapeReader]:
        return self._journal.reader(), ShapeReader()

    @cached_property
    def _log(self) -> LogReader:
        return self._journal.reader()

    async def answer(self, surface: Surface, lookup: Lookup) -> str:
        sdk, subject = surface.sdk, lookup.subject[:_MAX_QUERY]
        if lookup.kind == "search":
            return sdk.search(subject, min(lookup.limit, _MAX_MATCHES)).text
        if lookup.kind == "describe":
            return await self._describe(surface, subject)
        if lookup.kind == "parameters":
            return await self._parameters(surface, subject)
        if lookup.kind == "signature" and subject in sdk.specs:
            return sdk.signature(subject)
        return surface.unknown(subject)

    async def _describe(self, surface: Surface, subject: str) -> str:
        sdk, (log, shapes) = surface.sdk, self._results
        text = sdk.describe(subject, shapes.read(sdk, await self._journal.read(reader=log)))
        if notes := surface.notes.get(source := subject.removeprefix("tools.")):
            text += heading(source) + capped(notes, DESCRIBE_CHARACTERS)
        untyped = subject in sdk.specs and sdk.specs[subject].output_schema is None
        return f"{text}\n# tools.{subject}.raw(...) gives its answer as it was sent." if untyped else text

    async def _parameters(self, surface: Surface, path: str) -> str:
        """`Parameters` as JSON, or nothing if there is no such tool.

        A write takes positional arguments only once the model has been shown its signature.
        """
        if not (entry := surface.entries.get(path)):
            return ""
        parameters = parameters_of(surface, path)
        parameters.unseen = not entry.tool.read_only and not await self._was_shown(surface, path)
        return msgspec.json.encode(parameters).decode()

    async def _was_shown(self, surface: Surface, path: str) -> bool:
        # With other tools, a signature that was shown may no longer be the present one.
        if self._sdk is not (sdk := surface.sdk):
            self._sdk, self._shown, self._searched = sdk, sdk.shown_in(surface.instructions), 0
        if path not in self._shown:
            events = await self._journal.read(reader=self._log)
            self._texts += [
                e.text for e in events if isinstance(e, RunEnded | ToolsBriefed) and "tools." in e.text
            ]
            self._shown |= sdk.shown_in("\n".join(self._texts[self._searched :]))
            self._searched = len(self._texts)
        return path in self._shown
