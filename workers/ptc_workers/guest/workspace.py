"""The workspace as the guest reaches it: blocking calls of the tools `read`, `glob` and `write`.

The calls are ordinary ones, so rules, approval, the log and replay apply. While one waits, no task of the
program runs, as with real file I/O.
"""

import asyncio
import base64
import errno
import operator
import os
import stat
from collections.abc import Callable
from threading import get_ident
from typing import Any, NamedTuple

from ptc_workers.guest.calls import ToolError
from ptc_workers.guest.link import Link
from ptc_workers.guest.policy import PolicyError
from ptc_workers.protocol import FileTools

PIECE_BYTES = 2 << 20

_MODES = {"file": stat.S_IFREG | 0o644, "directory": stat.S_IFDIR | 0o755, "other": stat.S_IFIFO | 0o644}


class Refused(ToolError, PermissionError):
    """A file may not be opened. It is the error that both kinds of handler expect."""

    __module__ = "builtins"


class _Outcome(asyncio.Future[Any]):
    def __del__(self) -> None:
        """Its base class would report the error of a piece that was read ahead and never needed."""


class Piece(NamedTuple):
    """Some bytes of a file."""

    data: bytes
    start: int
    size: int
    """Of the whole file."""
    version: str = ""
    """Differs once the file has changed."""


class Entry:
    """A file or directory. It has the methods of `os.DirEntry`."""

    def __init__(self, record: dict[str, Any], path: Any) -> None:
        self.path = path
        self.name = os.fsencode(record["name"]) if isinstance(path, bytes) else record["name"]
        self._record = record

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def is_symlink(self) -> bool:
        return "link" in self._record

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._record["kind"] == "directory" and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._record["kind"] == "file" and (follow_symlinks or not self.is_symlink())

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        """Only the kind, the size and the time of the last change are real."""
        record = self._record
        mode = _MODES[record["kind"]] if follow_symlinks or not self.is_symlink() else stat.S_IFLNK | 0o777
        return with_times((mode, record["id"], 0, 1, 0, 0, record["size"]), record["modified"])


class Workspace:
    """Paths are as the tools take them. `name` is the path as the program wrote it, for errors."""

    def __init__(self, link: Link, tools: Any) -> None:
        self.tools = FileTools()
        self._link, self._sdk = link, tools
        self._open: list[asyncio.Future[Any]] = []
        """The calls that have no result yet."""

    def start_read(self, path: str, name: Any, offset: int) -> Callable[[], Piece]:
        """Ask for the piece that holds the byte at `offset`. Returns a function that waits for it."""
        span = {"offset": offset + 1} if offset else {}
        future = self._start(self.tools.read, "raw", name, path=path, **span, limit=PIECE_BYTES, exact=True)

        def wait() -> Piece:
            if future.cancelled():
                return self.start_read(path, name, offset)()
            if isinstance(result := self._result(future, name), str):
                return Piece(data := result.encode(), 0, len(data))
            text, encoding = result["data"], result["encoding"]
            data = base64.b64decode(text) if encoding == "base64" else text.encode(encoding)
            return Piece(data, result["start"], result["size"], result["version"])

        return wait

    def finish_reads(self) -> None:
        """Wait for the pieces that were asked for ahead, so that the run leaves no call behind."""
        while self._open:
            self._wait(self._open[0])

    def cancel_reads(self) -> None:
        while self._open:
            self._open.pop().cancel()

    def entry(self, path: str, name: Any) -> Entry | None:
        record = self._call(self.tools.glob, "raw", name, pattern="", path=path, ignored=True)
        return Entry(record, name) if record else None

    def entries(self, path: str, name: Any) -> list[Entry]:
        found = self._call(self.tools.glob, "raw", name, pattern="*", path=path, ignored=True)
        if not isinstance(found, list):
            raise os_error(errno.ENOTDIR if found else errno.ENOENT, name)
        spell = os.fsencode if isinstance(name, bytes) else str
        return [Entry(record, os.path.join(name, spell(record["name"]))) for record in found]

    def write(self, path: str, name: Any, data: bytes, *, append: bool = False) -> None:
        content: str | bytes
        try:
            # As text, approvers and hooks can read it, and secrets in it are marked.
            content = data if b"\0" in data else data.decode()
        except UnicodeDecodeError:
            content = data
        mode = {"append": True} if append else {}
        try:
            self._call(self.tools.write, "", name, path=path, content=content, exact=True, **mode)
        except ToolError as error:
            if error.code != "LIMIT":
                raise
            advice = "compress it, or write it in parts by opening it with mode 'a' for each"
            raise ToolError(
                f"{path} was not written, since {error.message}; {advice}", "LIMIT", error.tool
            ) from None

    def make_directory(self, path: str, name: Any) -> None:
        self._call(self.tools.write, "", name, path=f"{path}/", content="")

    def _call(self, tool: str, form: str, name: Any, /, **args: Any) -> Any:
        return self._result(self._start(tool, form, name, **args), name)

    def _start(self, tool: str, form: str, name: Any, /, **args: Any) -> asyncio.Future[Any]:
        if not tool:
            raise PolicyError("open", need="files")
        self._require_own_thread(name)
        future = _Outcome()
        operator.attrgetter(f"{tool}.{form}".rstrip("."))(self._sdk)(**args).start_for(future)
        self._open.append(future)
        return future

    def _require_own_thread(self, name: Any) -> None:
        if get_ident() != self._link.thread:
            advice = f"load it first, as in io.BytesIO(open({name!r}, 'rb').read())"
            raise OSError(errno.EDEADLK, f"a package's own thread cannot reach the workspace; {advice}")

    def _wait(self, future: asyncio.Future[Any]) -> None:
        while not future.done():
            self._link.wait(None)
        self._open = [other for other in self._open if not other.done()]

    def _result(self, future: asyncio.Future[Any], name: Any) -> Any:
        self._require_own_thread(name)
        self._wait(future)
        if not isinstance(error := future.exception(), ToolError):
            return future.result()
        number = getattr(error, "errno", None)
        if number not in (None, errno.EACCES, errno.EPERM):
            raise os_error(number, name)
        # `os.path.exists` would turn a `PermissionError` into a wrong "no".
        if (number or error.code == "DENIED") and error.tool != self.tools.glob:
            raise Refused(error.message, error.code, error.tool, error.line)
        raise error


def os_error(number: int, name: Any) -> OSError:
    """The exception that the system call would have raised."""
    error = OSError(number, os.strerror(number), name)
    vars(error)["from_workspace"] = True
    return error


def with_times(fields: tuple[Any, ...], seconds: float) -> os.stat_result:
    """`fields` are those from the mode to the size."""
    times = {f"st_{kind}time": seconds for kind in "amc"}
    times |= {f"{name}_ns": int(seconds * 1e9) for name in times}
    return os.stat_result((*fields, *[int(seconds)] * 3), times)
