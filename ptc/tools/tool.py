"""What a tool is, what it is told about a call, and where tools come from."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from ptc.common.text import encodable
from ptc_workers.protocol import Request

Schema = dict[str, Any]
Arguments = dict[str, Any]


class ToolDefinition(msgspec.Struct, frozen=True):
    """A tool that the model may call directly."""

    name: str
    description: str
    input_schema: dict[str, Any]


class Concern(NamedTuple):
    """Why one call needs approval although its tool may not.

    Only a rule or grant that bounds `argument` covers it, so `--allow write` opens no way out of the sandbox.
    With an empty `argument` none does, and an approver is asked every time.
    """

    argument: str
    reason: str


class FileChange(NamedTuple):
    """What a call would do to a text file."""

    path: str
    text: str
    """The file's text now, which is empty if there is no such file."""
    apply: Callable[[str], str | None]
    """From the text before the call to the text after it, or to `None` if the call would fail."""


class CallView(Protocol):
    """What a `Context` reads of its call."""

    @property
    def id(self) -> str: ...

    @property
    def request(self) -> Request: ...

    @property
    def definition(self) -> Tool: ...

    @property
    def session(self) -> Any: ...

    @property
    def context(self) -> Any: ...

    @property
    def concern(self) -> Concern | None: ...

    @property
    def approved(self) -> object: ...

    @property
    def learned_schema(self) -> Schema | None: ...

    def progress(self, text: str) -> None: ...

    def waiting_for_user(self) -> AbstractContextManager[None]: ...


class Context:
    """What a tool may know about the call that it serves. The model never sees it."""

    __slots__ = ("_call",)

    def __init__(self, call: CallView) -> None:
        self._call = call

    @property
    def value(self) -> Any:
        """The application's own object, as given to `runtime.session(context=...)`."""
        return self._call.context

    @property
    def call_id(self) -> str:
        """Unique to this call and the same after a resume, so it serves as an idempotency key."""
        return self._call.id

    @property
    def session(self) -> Any:
        """The `ptc.Session` in which the call is made."""
        return self._call.session

    @property
    def tool(self) -> Tool:
        """The tool being called, with the settings' overrides applied."""
        return self._call.definition

    def progress(self, text: str) -> None:
        """Tell whoever watches the session how far the call is. The model does not read it."""
        self._call.progress(encodable(text))

    def waiting_for_user(self) -> AbstractContextManager[None]:
        """Time in this `with` block counts against neither the call's limit nor the program's."""
        return self._call.waiting_for_user()

    @property
    def learned_schema(self) -> Schema | None:
        """The type that the model was given for the result, if that was learned from earlier results."""
        return self._call.learned_schema

    @property
    def approved(self) -> bool:
        """An approver has said yes to this call."""
        return bool(self._call.approved)

    @property
    def raw(self) -> bool:
        """The program wrote `tools.name.raw(...)`, and wants the source's answer untouched."""
        return self._call.request.raw

    @property
    def concern(self) -> Concern | None:
        """What the tool's `review` raised about this call, which has then been approved."""
        return self._call.concern


@dataclass(frozen=True, eq=False, kw_only=True, slots=True, weakref_slot=True)
class Tool:
    """One callable thing, under its source's own names.

    `handler` gets arguments that passed `input_schema`, with any bytes that a program passed as `bytes`. It
    returns anything that has a JSON form (`msgspec.Raw` for JSON that is encoded already, on one line).
    It fails by raising.
    """

    name: str
    handler: Callable[[Arguments, Context], Awaitable[Any]]
    input_schema: Schema
    output_schema: Schema | None = None
    description: str = ""
    source: str = ""
    """The namespace: `tools.<source>.<name>`, or `tools.<name>` when empty."""
    read_only: bool = False
    concurrent: bool = False
    """May overlap with other calls although it writes."""
    idempotent: bool = False
    """Doing it twice equals doing it once, so a resume or retry may redo it."""
    idempotent_unless: str | None = None
    """An argument that, when it is true, makes a call of an idempotent tool not so."""
    approval: Literal["allow", "ask"] = "allow"
    timeout: float | None = None
    """Seconds for one call, in place of `Limits.tool_seconds`."""
    review: Callable[[Arguments], Concern | None] | None = None
    """Asked before approval, and again just before the call starts."""
    repeatable: bool = False
    """Exempt from the `REPEATED` rule, as a shell is."""
    still_applied: Callable[[Arguments], bool] | None = None
    """Whether an earlier call with these arguments still has its effect. If not, making it again is no repeat."""
    resent_as: Callable[[Arguments], list[Arguments]] | None = None
    """The other arguments with which a program that is sent again may ask for the same write."""
    file_change: Callable[[Arguments], FileChange | None] | None = None
    """Lets a call be approved and logged as a diff. It runs in a thread, and must change nothing."""
    look_ahead: bool | None = None
    """Whether a read may start before the program reaches it. By default, unless it seems to wait or consume."""
    private_to: str | None = None
    """Only this tenant's sessions have it, or with `""` only those that have no tenant."""
    nests: bool = False
    """Makes calls of its own, so it holds no slot in the session's queue."""
    resumable: bool = False
    """It `nests`, and does all its work in that session. A resume calls it again, and it gets the same session."""
    takes_bytes: bool = False
    """Whether a program may pass it bytes, where `input_schema` says so with `x-python`."""
    workspace: str | None = None
    """On the built-in `read`, `glob` and `write`: the directory in which a program's `open` calls them."""
    trusted_output: bool = False
    """Its results follow `output_schema` by construction, so they are not checked against it."""


Publish = Callable[[Sequence[Tool]], None]


class Source(Protocol):
    """A provider of tools, opened and closed with the runtime.

    It may also have `instructions`: text about its tools for the model, read whenever it publishes.
    """

    @property
    def name(self) -> str: ...

    @property
    def secrets(self) -> Mapping[str, str]:
        """The credentials that it holds, by name, so that the log and the model never see them."""

    async def open(self, publish: Publish) -> None:
        """Call `publish` with all tools before returning, and again whenever they change.

        Raises `SourceError`. Sources open in parallel, each in a task that ends when this returns.
        """

    async def close(self) -> None:
        """Release everything. Also called when `open` failed or was cancelled."""
