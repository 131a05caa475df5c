"""The tool `str_replace_editor`, in the form that many models were trained on."""

from pathlib import Path
from typing import Literal, TypeVar

from ptc.builtin import changes, search
from ptc.builtin.define import define
from ptc.builtin.files import Sandboxed, with_line_feeds
from ptc.common.text import lines
from ptc.errors import ToolError
from ptc.sources.threads import in_daemon_thread
from ptc.tools import Arguments, Concern, Context, Publish
from ptc.tools.tool import FileChange

T = TypeVar("T")


class Editor(Sandboxed):
    name = "editor"

    async def open(self, publish: Publish) -> None:
        publish(
            [
                define(
                    self.str_replace_editor,
                    review=self._review,
                    still_applied=self._is_applied,
                    file_change=self._change,
                )
            ]
        )

    def _change(self, args: Arguments) -> FileChange | None:
        files, path, new = self._files, args["path"], args.get("new_str") or ""
        match args:
            case {"command": "create", "file_text": str(text)}:
                return changes.of_write(files, {"path": path, "content": text})
            case {"command": "str_replace", "old_str": str(old)}:
                return changes.of_edit(files, path, old, new)
            case {"command": "insert", "insert_line": int(after)}:
                return changes.change(
                    files, path, lambda text, style: _inserted(text, after, style.plain(new))
                )
        return None

    def _review(self, args: Arguments) -> Concern | None:
        return self._files.review(args, write=args["command"] != "view")

    def _is_applied(self, args: Arguments) -> bool:
        """Whether the file still has what an earlier call with these arguments wrote."""
        command, path, new = args["command"], args["path"], args.get("new_str") or ""
        if command == "str_replace":
            return self._files.is_replaced(path, args.get("old_str") or "", new)
        if command == "view" or (text := self._files.current_text(path)) is None:
            return False
        if command == "create":
            return text == with_line_feeds(args.get("file_text") or "")
        inserted = with_line_feeds(new).removesuffix("\n")
        return f"\n{inserted}\n" in f"\n{text}"

    async def str_replace_editor(
        self,
        command: Literal["view", "create", "str_replace", "insert"],
        path: str,
        ctx: Context,
        file_text: str | None = None,
        old_str: str | None = None,
        new_str: str | None = None,
        insert_line: int | None = None,
        view_range: tuple[int, int] | None = None,
    ) -> str:
        """View a file or a directory, create a file, replace text that occurs once, or insert lines.

        Args:
            file_text: For create.
            old_str: For str_replace.
            new_str: For str_replace and insert.
            insert_line: The line to insert after; 0 is the top.
            view_range: The first and last line to view; -1 is the end.
        """
        files = self._files
        if command == "view":
            if (resolved := files.permitted(path, ctx, write=False)).is_dir():
                names = await search.find(files.sandbox, resolved, "**", ignored=False)
                return _outline(names, len(Path(files.sandbox.display(resolved)).parts) + 2)
            return _numbered(await in_daemon_thread(lambda: files.read(path, ctx)), *view_range or (1, -1))
        if command == "create":
            await in_daemon_thread(lambda: files.write(path, _given(file_text, "file_text"), ctx))
        elif command == "str_replace":
            await in_daemon_thread(
                lambda: files.replace(path, _given(old_str, "old_str"), new_str or "", ctx)
            )
        else:
            after, text = _given(insert_line, "insert_line"), _given(new_str, "new_str")
            await in_daemon_thread(
                lambda: files.write(path, _inserted(files.read(path, ctx), after, text), ctx)
            )
        return f"Wrote {path}."


def _given(value: T | None, name: str) -> T:
    if value is None:
        raise ToolError(f"this command needs {name}", code="INVALID_ARGUMENTS")
    return value


def _outline(names: list[str], depth: int) -> str:
    """A file that lies deeper than `depth` is shown as its directory at that depth."""
    parts = (name.split("/") for name in names)
    return "\n".join(dict.fromkeys("/".join(steps[:depth]) + "/" * (len(steps) > depth) for steps in parts))


def _numbered(text: str, first: int, last: int) -> str:
    numbered = [f"{number:6}\t{line}" for number, line in enumerate(lines(text), 1)]
    if not 1 <= first <= max(len(numbered), 1) or (last != -1 and last < first):
        raise ToolError(
            f"view_range must lie within the lines 1 to {len(numbered)}", code="INVALID_ARGUMENTS"
        )
    return "".join(numbered[first - 1 : None if last == -1 else last])


def _inserted(text: str, after: int, new: str) -> str:
    old = lines(text)
    if not 0 <= after <= len(old):
        raise ToolError(f"insert_line must be from 0 to {len(old)}", code="INVALID_ARGUMENTS")
    head = "".join(old[:after])
    return "".join([head and head.removesuffix("\n") + "\n", new.removesuffix("\n"), "\n", *old[after:]])
