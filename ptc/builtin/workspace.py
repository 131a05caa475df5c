"""The tools `read`, `glob`, `grep`, `write` and `edit`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from ptc.builtin import changes, disk, raw, search
from ptc.builtin.define import define
from ptc.builtin.files import Sandboxed, explained
from ptc.builtin.search import Match
from ptc.sources.threads import in_daemon_thread
from ptc.tools import Arguments, Context, Publish
from ptc.tools.tool import FileChange
from ptc.tools.typed_arguments import TEXT_OR_BYTES

Positive = Annotated[int, Meta(ge=1)]
Content = Annotated[Any, Meta(extra_json_schema=TEXT_OR_BYTES)]


class Written(TypedDict):
    path: str
    created: bool


class Edited(TypedDict):
    path: str
    replacements: int


_HEADER_LINES = 4
"""As many as a title and the head of a table have in Markdown."""


class Workspace(Sandboxed):
    """A source of file tools that work in `workspace`, at the level `sandbox`."""

    name = "files"

    async def open(self, publish: Publish) -> None:
        reading, writing = (partial(self._files.review, write=write) for write in (False, True))
        root = str(self._files.sandbox.root)
        tools = [
            define(self.read, read_only=True, review=reading, workspace=root),
            define(self.glob, read_only=True, review=reading, workspace=root),
            define(self.grep, read_only=True, review=reading),
            define(
                self.write,
                idempotent=True,
                idempotent_unless="append",
                still_applied=self._is_appended,
                resent_as=_without_header,
                takes_bytes=True,
                review=writing,
                file_change=partial(changes.of_write, self._files),
                workspace=root,
            ),
            define(self.edit, review=writing, still_applied=self._is_edited, file_change=self._edit_change),
        ]
        publish(tools)

    def _edit_change(self, args: Arguments) -> FileChange | None:
        return changes.of_edit(
            self._files, args["path"], args["old"], args["new"], bool(args.get("replace_all"))
        )

    def _is_appended(self, args: Arguments) -> bool:
        return self._files.is_appended(args["path"], args["content"])

    def _is_edited(self, args: Arguments) -> bool:
        return self._files.is_replaced(args["path"], args["old"], args["new"])

    def read(
        self,
        path: str,
        ctx: Context,
        offset: Positive = 1,
        limit: Positive | None = None,
        exact: bool = False,
    ) -> str:
        """The text of a file. Paths are relative to the workspace. In a program, `open` and pathlib work too.

        Args:
            offset: The first line, counted from 1.
            limit: How many lines.
            exact: Keep a BOM and CRLF line ends.
        """
        if ctx.raw and exact:
            with self._files.opened(path, ctx) as file:
                return raw.read_bytes(file, offset - 1, limit or disk.MAX_BYTES)  # type: ignore[return-value]
        return self._files.read(path, ctx, skip=offset - 1, count=limit, exact=exact)

    async def glob(self, pattern: str, ctx: Context, path: str = ".", ignored: bool = False) -> list[str]:
        """The sorted paths of the files that match a pattern such as `*.md` or `**/*.{py,pyi}`.

        Args:
            ignored: Include what .gitignore names.
        """
        directory = self._files.permitted(path, ctx, write=False)
        if ctx.raw and ignored and pattern in ("", "*"):
            return await in_daemon_thread(partial(self._describe, path, directory, listing=bool(pattern)))  # type: ignore[no-any-return]
        return await search.find(self._files.sandbox, directory, pattern, ignored)

    def _describe(self, path: str, resolved: Path, *, listing: bool) -> Any:
        sandbox = self._files.sandbox
        with explained(path):
            if listing:
                return raw.list_directory(sandbox, resolved)
            return raw.describe_path(resolved, os.path.islink(sandbox.root / path))

    async def grep(
        self,
        pattern: str,
        ctx: Context,
        path: str = ".",
        glob: str | None = None,
        ignore_case: bool = False,
        literal: bool = False,
        ignored: bool = False,
    ) -> list[Match]:
        """Every line that matches a regular expression (ripgrep's syntax), in a file or below a directory.

        Args:
            glob: Only files like this, such as `*.py` (at any depth).
            literal: The pattern is plain text.
            ignored: Include what .gitignore names.
        """
        query = search.Query(pattern, ignore_case, literal)
        resolved = self._files.permitted(path, ctx, write=False)
        return await search.search(self._files.sandbox, resolved, query, glob, ignored)

    def write(
        self, path: str, content: Content, ctx: Context, exact: bool = False, append: bool = False
    ) -> Written:
        """Create or replace a file, with its directories.

        Args:
            exact: Do not keep the file's BOM and CRLF line ends.
        """
        return Written(path=path, created=self._files.write(path, content, ctx, exact=exact, append=append))

    def edit(self, path: str, old: str, new: str, ctx: Context, replace_all: bool = False) -> Edited:
        """Replace text in a file. `old` must be there exactly once, unless `replace_all`."""
        return Edited(
            path=path, replacements=self._files.replace(path, old, new, ctx, everywhere=replace_all)
        )


def _without_header(args: Arguments) -> list[Arguments]:
    """Programs start an append with a header or a byte order mark only if the file is new, so only the first time."""
    if not args.get("append") or not isinstance(content := args.get("content"), str):
        return []
    forms: list[Arguments] = []
    rest = content.removeprefix("\ufeff")
    while len(forms) <= _HEADER_LINES and rest.strip():
        forms.append(args | {"content": rest})
        rest = rest.partition("\n")[2]
    return forms
