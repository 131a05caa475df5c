"""What the host tells the model about its program: type findings, and the tools for what it tried by itself."""

import asyncio
import logging
import re
from collections.abc import Sequence

from ptc.checker import CheckerLost, Finding, names_in
from ptc.log.events import Error, Noted
from ptc.run.resources import Resources
from ptc.run.run import Run
from ptc.tools.surface import Surface
from ptc_workers.images import as_image
from ptc_workers.protocol import Done, Failure, Hold, Need

_MAX_FINDINGS = 20
_MAX_BLOCKS = 8
_WORTH_A_CHECK = frozenset({"EXCEPTION", "INVALID_ARGUMENTS", "UNKNOWN_TOOL"})
_CATCHING = "A program can catch this as ToolError (.code, .message)."
_SHOWING = "To see an image, pass the result that holds it to show()."
_IMAGE_BLOCK = re.compile(r"""mimeType["']: ?["']image/""")
_JOBS: dict[Need, tuple[set[str], set[str]]] = {
    # The words of a tool's name that show it does the job: any of the first, or its whole name in the second.
    "files": (
        {"file", "files", "directory"},
        {"read", "write", "edit", "glob", "grep", "str_replace_editor"},
    ),
    "network": ({"fetch", "http", "web", "url", "navigate", "download"}, set()),
    "commands": ({"bash", "shell", "command", "terminal"}, set()),
}


class Adviser:
    """For one run."""

    def __init__(self, run: Run, resources: Resources) -> None:
        self._run, self._surface, self._resources = run, run.scope.surface, resources
        self._findings: Sequence[Finding] = ()
        self._begun: tuple[str, list[str], asyncio.Task[list[Finding]]] | None = None

    async def begin_check(self, code: str, variables: set[str]) -> bool:
        """If the program is likely to need a check, start that while the worker compiles it, and return `True`."""
        when, writes = self._resources.check, self._surface.write_names
        if when == "never" or (when == "writes" and not writes):
            return False
        names = names_in(code)
        if when == "writes" and names.isdisjoint(writes):
            return False
        defined = sorted(names & variables)
        self._begun = code, defined, self._resources.checker.start(self._surface.sdk, code, defined)
        await asyncio.sleep(0)
        return True

    async def type_error(self, hold: Hold) -> Error | None:
        """Why the program must not start. Findings that do not stop it are kept in case it fails."""
        self._findings = await self._check(hold)
        if certain := [finding for finding in self._findings if finding.certain]:
            return Error("TYPE_CHECK", "\n".join(["nothing ran.", *self._listed(certain)]), certain[0].line)
        return None

    async def after_failure(self, failure: Failure, unchecked: Hold | None) -> list[str]:
        if failure.need:
            return [_tools_for(self._surface, failure.need)]
        if failure.code in ("TOOL_FAILED", "TOOL_TIMEOUT"):
            return [_CATCHING]
        if failure.code not in _WORTH_A_CHECK:
            return []
        findings = await self._check(unchecked) if unchecked else self._findings
        # The mistake that the run has just reported need not be told twice.
        news = [f for f in findings if f.line != failure.line or failure.code == "EXCEPTION"]
        return ["The type check also found:", *self._listed(news)] if news else []

    def about_images(self, done: Done) -> list[str]:
        """Teaches `show` to a model that is about to read an image's data as text."""
        if done.images:
            return [f"Images shown: {len(done.images)}."]
        output = self._run.draft.output
        shows_data = (output and _IMAGE_BLOCK.search("".join(output))) or _holds_image(done.value)
        return [_SHOWING] if shows_data and not done.answered else []

    async def _check(self, hold: Hold) -> Sequence[Finding]:
        try:
            if self._begun and self._begun[:2] == (hold.source, hold.defined):
                return await asyncio.shield(self._begun[2])
            return await self._resources.checker.check(self._surface.sdk, hold.source, hold.defined)
        except CheckerLost as error:
            scope, text = self._run.scope, f"the program was not type-checked: {error}"
            scope.journal.append(Noted(text, scope.number))
            self._run.draft.warnings.append(text)
            logging.getLogger("ptc").warning("run %s: %s", scope.id, text)
            return []

    def _listed(self, findings: Sequence[Finding]) -> list[str]:
        shown = findings[:_MAX_FINDINGS]
        tools = dict.fromkeys(finding.tool for finding in shown if finding.tool in self._surface.entries)
        lines = [f"line {finding.line}: {finding.message}" for finding in shown]
        lines += [f"and {len(findings) - len(shown)} more"] * (len(findings) > len(shown))
        return lines + [self._surface.sdk.signature(tool) for tool in tools if tool]


def _holds_image(value: object) -> bool:
    return any(map(as_image, value[:_MAX_BLOCKS] if isinstance(value, list) else [value]))


def _tools_for(surface: Surface, need: Need) -> str:
    words, names = _JOBS[need]
    found = [
        f"tools.{path}"
        for path in surface.entries
        if path in names or words.intersection(path.lower().replace(".", "_").split("_"))
    ]
    found.sort(key=lambda path: path.count("."))
    if found:
        return f"For {need}, use {', '.join(found[:8])}."
    return f'No tool here is named for {need}; search_tools("...") finds what there is.'
