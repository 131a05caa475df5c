"""The names that a program finds ready: `tools`, `search_tools`, `describe` and `show`."""

import sys
from collections.abc import Generator
from typing import Any

import msgspec

from ptc_workers.guest.binding import CannotBind, by_name
from ptc_workers.guest.calls import PendingCall, ToolError, UnknownTool
from ptc_workers.guest.files import Files
from ptc_workers.guest.link import Link
from ptc_workers.guest.pictures import images_in
from ptc_workers.guest.source import filename, line_in
from ptc_workers.guest.values import NoJsonForm, encode_arguments
from ptc_workers.protocol import VERSION, Bindings, Image, Lookup, Parameters, Request, Run

_MAX_IMAGES = 8
_REQUEST_OVERHEAD = 1024


class LookupText(str):
    """What `search_tools` and `describe` return. Awaiting it does no harm."""

    def __await__(self) -> Generator[None, None, "LookupText"]:
        yield from ()
        return self


class Node:
    """`tools`, one source, or one tool."""

    __slots__ = ("__dict__", "__target")
    __spec__ = None
    __path__ = ()

    def __init__(self, sdk: "Sdk", path: str, again: bool = False, raw: bool = False) -> None:
        # In one attribute, since each read of one is slow in a class that has `__getattr__`.
        self.__target = sdk, path, (again, raw)

    def __getattr__(self, name: str) -> Any:
        sdk, own, (again, raw) = self.__target
        if name == "__all__":
            return dir(self)
        if name == "__name__":
            return own.rpartition(".")[2] or "tools"
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        path = f"{own}.{name}" if own else name
        if path in sdk.paths or path in sdk.sources:
            node = Node(sdk, path)
        elif own in sdk.paths and name in ("again", "raw"):
            node = Node(sdk, own, again or name == "again", raw or name == "raw")
        else:
            raise sdk.unknown(path)
        vars(self)[name] = node
        return node

    def __call__(self, /, *positional: Any, **args: Any) -> PendingCall:
        sdk, path, flags = self.__target
        return sdk.call(path, positional, args, flags)

    def __dir__(self) -> list[str]:
        sdk, path, _ = self.__target
        prefix = f"{path}." if path else ""
        return sorted({p[len(prefix) :].partition(".")[0] for p in sdk.paths if p.startswith(prefix)})

    def __repr__(self) -> str:
        return f"<tools.{path}>" if (path := self.__target[1]) else "<tools>"


def target_of(node: Any) -> tuple[str, bool, bool]:
    """The path of a `Node`, and whether it has `.again` and `.raw`."""
    _, path, flags = node._Node__target
    return path, *flags


class Sdk:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._filename, self._version = "", VERSION
        self._asked: set[str] = set()
        self.tools = Node(self, "")
        self.files = Files(link, self.tools)
        self.images: list[Image] = []
        self.sources: set[str] = set()
        self.bind(Bindings([], []))

    def names(self) -> dict[str, Any]:
        functions = (self.search_tools, self.describe, self.show)
        return {"tools": self.tools, "ToolError": ToolError} | {f.__name__: f for f in functions}

    def bind(self, bindings: Bindings) -> None:
        for source in self.sources:
            sys.modules.pop(f"tools.{source}", None)
        vars(self.tools).clear()
        self._parameters: dict[str, Parameters] = {}
        self.files.bind(bindings.files)
        self._take_bytes = set(bindings.take_bytes or ())
        self.writes = set(bindings.writes)
        self.paths = self.writes.union(bindings.reads)
        self.sources = {path.partition(".")[0] for path in self.paths if "." in path}
        self.write_names = {path.rpartition(".")[2] for path in bindings.writes}
        modules = {f"tools.{source}": getattr(self.tools, source) for source in self.sources}
        sys.modules.update(modules, tools=self.tools)  # type: ignore[call-overload]

    def begin(self, run: Run) -> None:
        self._filename, self._version = filename(run.run), run.version
        self._asked.clear()
        self.images = []
        self.files.begin()

    def request(
        self, path: str, positional: tuple[Any, ...], args: dict[str, Any], flags: tuple[bool, bool]
    ) -> Request:
        """Bind and encode the arguments of a call. The scout does this too, so it must have no effect."""
        if path not in self.paths:
            raise self.unknown(path)
        if positional:
            args = self._by_name(path, positional, args)
        try:
            encoded, types = encode_arguments(args, allow_bytes=path in self._take_bytes)
        except NoJsonForm as error:
            raise self._invalid(path, f"cannot be sent {error}") from None
        again, raw = flags
        return Request(0, path, msgspec.Raw(encoded), 0, again, raw, (), types or None)  # type: ignore[arg-type]

    def _by_name(self, path: str, positional: tuple[Any, ...], args: dict[str, Any]) -> dict[str, Any]:
        if self._version < 2:
            if len(positional) > 1 or not isinstance(positional[0], dict):
                raise self._invalid(path, "takes keyword arguments only")
            return positional[0] | args
        # Each run asks for itself, so that its log is the same whichever runs the worker has seen before.
        if path not in self._asked and (answer := self._link.look_up(Lookup("parameters", path))):
            self._parameters[path] = msgspec.json.decode(answer, type=Parameters)
            self._asked.add(path)
        try:
            if path not in self._parameters:
                raise CannotBind("takes only keyword arguments here")
            return by_name(self._parameters[path], positional, args)
        except CannotBind as error:
            raise self._invalid(path, str(error)) from None

    def paths_named(self, name: str) -> list[str]:
        """The tools that have this name, in whichever source."""
        candidates = (name, *(f"{source}.{name}" for source in self.sources))
        return sorted(path for path in candidates if path in self.paths)

    def call(
        self, path: str, positional: tuple[Any, ...], args: dict[str, Any], flags: tuple[bool, bool]
    ) -> PendingCall:
        if self.files.drafts.dropped:
            self.files.drafts.save_dropped()
        request = self.request(path, positional, args, flags)
        encoded: Any = request.args
        link, room = self._link, self._link.max_frame - _REQUEST_OVERHEAD
        if path in self.writes and link.drawn:
            request.drawn = tuple(link.drawn.pieces(msgspec.json.decode(encoded)))
            room -= sum(len(piece) + 3 for piece in request.drawn)
        if len(encoded) > room:
            size = f"{len(encoded):,} bytes, and the limit is {link.max_frame:,}"
            raise ToolError(f"the arguments of tools.{path}() are {size}", "LIMIT", path)
        request.line = line_in(self._filename, sys._getframe(2))
        return PendingCall(link, request)

    def unknown(self, path: str) -> UnknownTool:
        return UnknownTool(self._link.look_up(Lookup("unknown", path)), "UNKNOWN_TOOL", path)

    def _invalid(self, path: str, problem: str) -> ToolError:
        signature = self._link.look_up(Lookup("signature", path))
        return ToolError(f"tools.{path}() {problem}.\n{signature}", "INVALID_ARGUMENTS", path)

    def search_tools(self, query: str, limit: int = 5) -> LookupText:
        return LookupText(self._link.look_up(Lookup("search", str(query), int(limit))))

    def describe(self, name: object) -> LookupText:
        path = repr(name)[1:-1] if isinstance(name, Node) else str(name)
        return LookupText(self._link.look_up(Lookup("describe", path.removeprefix("tools."))))

    def show(self, image: Any) -> None:
        images = list(images_in(image))
        if not images:
            raise TypeError(
                "show() takes an image block, a result that holds one, image bytes, a figure or a Pillow image"
            )
        if len(self.images) + len(images) > _MAX_IMAGES:
            raise ValueError(f"a program can show at most {_MAX_IMAGES} images")
        self.images += images
