"""The events of a log. docs/log.md describes the format; a change to a field is a change to it."""

from typing import Any, Literal

from msgspec import DecodeError, Raw, Struct, json

from ptc.tools import ToolDefinition
from ptc_workers.protocol import EVERYTHING, Bindings, CallError, Image, Lookup, Readings, Request, Types

VERSION = 2

Status = Literal["ok", "failed", "denied", "cancelled", "pending", "unknown"]
Decider = Literal["approver", "rule", "middleware", "earlier answer", "no approver", "expiry"]

NULL = Raw(b"null")


class Error(Struct, frozen=True):
    """Why a run failed. `line` is in the model's own program."""

    code: str
    message: str
    line: int | None = None


class BaseEvent(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    seq: int = 0
    marks: tuple[str, ...] = ()
    """The marks that replaced secrets in this event, as opposed to text that merely looks like one."""
    seals: str = ""
    """The secrets that `marks` stand for, encrypted. A log of version 1 lacks them."""


class Opened(BaseEvent, tag="session"):
    version: int
    id: str
    time: float
    confinement: dict[str, Any] | None = None
    """What the probe found: `backend`, `level` and `gaps`."""
    imports: list[str] = []
    settings: dict[str, Any] | None = None
    parent: str | None = None
    """The id of the call that opened this session, for a subagent or a saved program."""
    forked_from: str | None = None
    tenant: str | None = None


class Announced(BaseEvent, tag="surface"):
    """What was handed out for the model to read."""

    instructions: str
    tools: list[ToolDefinition]


class ToolsBriefed(BaseEvent, tag="brief"):
    """Signatures that were handed out to be appended to a user's message."""

    text: str
    afresh: bool = False
    """The model no longer has the earlier briefs."""


class Bound(BaseEvent, tag="bindings"):
    """The tools that later runs can call."""

    bindings: Bindings


class CallerIdentified(BaseEvent, tag="caller"):
    """The claims of the token with which a team's gateway was asked for the runs that follow."""

    claims: dict[str, Any]


class RunStarted(BaseEvent, tag="run"):
    """A program with its `seed`, or one direct `call`."""

    run: int
    time: float
    code: str | None = None
    seed: str = ""
    call: Request | None = None
    ref: str | None = None
    """The caller's own name for this run, such as the id of the model's tool call."""
    version: int = 1
    """The rules by which the worker read the program; see `ptc_workers.protocol.VERSION`."""
    answer: dict[str, Any] | None = None
    """If the program has `answer`, the schema for its value."""
    other_calls: bool = False
    """The model's reply has other calls, so an answer would be refused."""
    by_host: bool = False
    """The application made this call for itself, as to read a file that the user mentions."""


class Stepped(BaseEvent, tag="step"):
    """What the program asked for when it could not go on."""

    run: int
    calls: list[Request] = []
    cancels: list[int] = []
    lookup: Lookup | None = None
    clock: Readings = []


class Delivered(BaseEvent, tag="batch"):
    """The answer to the step before it: the calls whose results the program got, in this order."""

    run: int
    calls: list[int] = []
    answer: str | None = None
    paused: float = 0
    seed: str | None = None


class Decided(BaseEvent, tag="approval"):
    run: int
    n: int
    decision: Literal["allow", "deny", "later"]
    reason: str = ""
    args: dict[str, Any] | None = None
    """The arguments that were shown, if they differ from those asked for."""
    concern: str | None = None
    changed: bool = False
    """`args` are those that a person put in their place."""
    by: str | None = None
    """Who answered a parked call."""
    time: float = 0
    """When the call was parked, or when that was answered."""
    expires: float | None = None
    diff: str | None = None
    """For a parked call that would change a file, the change as it was when the call was parked."""
    decider: Decider | None = None
    """What decided. A log of version 1 does not say."""
    question: str | None = None
    """Why a hook or other middleware wanted the call approved."""


class ComingCall(Struct, omit_defaults=True):
    """A call that a program was about to make, as the approver saw it."""

    tool: str
    args: dict[str, Any]
    line: int | None = None
    reason: str | None = None
    """Why it needs approval although its tool may not."""
    decision: Literal["allow", "deny", "later"] = "later"
    refusal: str = ""
    diff: str | None = None


class Foreseen(BaseEvent, tag="coming"):
    """The coming calls that were shown with the call `n`, and the answer for each."""

    run: int
    n: int
    calls: list[ComingCall]
    earlier: list[ComingCall] = []
    """If the run is parked now: those that were answered before, and that the program has still to make."""


class EarlyStarted(BaseEvent, tag="early"):
    """A read starts before its program asks for it. Its number is below zero. A replay ignores it."""

    run: int
    call: Request


class EarlyEnded(BaseEvent, tag="early-end"):
    """What became of an early read. The result is logged only with the program's call that used it."""

    run: int
    n: int
    status: Status
    error: CallError | None = None
    used_by: int | None = None


class CallStarted(BaseEvent, tag="start"):
    """A write is about to begin. This is on disk before it does."""

    run: int
    n: int
    idempotent: bool = False
    args: dict[str, Any] | None = None
    """The arguments that run, if they differ from those asked for."""
    repeatable: bool = False
    resumable: bool = False
    """Its work is logged in a nested session, where a resume goes on with it."""


class CallUndone(BaseEvent, tag="not-done"):
    """A write with a start record did not happen: the operator says so, or its run was parked first."""

    run: int
    n: int
    by: str | None = None


class CallEnded(BaseEvent, tag="end"):
    run: int
    n: int
    status: Status
    value: Raw = NULL
    error: CallError | None = None
    began: int = 0
    """Microseconds after its run started."""
    took: int = 0
    args: dict[str, Any] | None = None
    note: str | None = None
    """How the result departs from the tool's schema, or that the operator supplied it."""
    types: Types | None = None
    """The strings in `value` that the program got as bytes or decimals."""
    fetch: Any = None
    """Never logged. Where a reader has left `value` in the store, the function that fetches it."""

    @property
    def gave_result(self) -> bool:
        """A write that took place can still end in an error, as when its result is too large."""
        return self.status == "ok" and self.error is None


class FileChanged(BaseEvent, tag="diff"):
    """What a call has done to a text file, as the hunks of a unified diff. The model does not read it."""

    run: int
    n: int
    path: str
    diff: str


class Settled(BaseEvent, tag="settled"):
    """A person has said whether a write of unknown outcome took place."""

    run: int
    n: int
    happened: bool
    by: str | None = None


class Printed(BaseEvent, tag="output"):
    """More of what the program has printed. Its result has all of it."""

    run: int
    text: str


class Progress(BaseEvent, tag="progress"):
    """What a tool says of its progress. The model does not read it."""

    run: int
    n: int
    tool: str
    text: str


class Resumed(BaseEvent, tag="resume"):
    """A run that was parked or cut off goes on, with the calls that it still has to make."""

    run: int
    calls: list[Request] = []


class RunEnded(BaseEvent, tag="result"):
    """With a code of `SUSPENDED` the run can still be resumed, and a later result replaces this one."""

    run: int
    text: str
    value: Any = None
    output: str = ""
    error: Error | None = None
    images: list[Image] = []
    seconds: float = 0
    kept: bool = False
    """The program ran and ended by itself, so what it did to the variables lasts."""
    left: list[str] | None = None
    """The names of what a kept program left for later ones; see `ptc_workers.protocol.Done`."""
    order: tuple[str, str] | None = None
    """Lets a replay notice that a list has changed its order; see `ptc_workers.protocol.Done`."""
    failure: str | None = None
    """The code that the program itself ended with, which the host may have added to in `error`."""
    clock: Readings = []
    unsent: list[Request] = []
    early: int = 0
    """How many reads started early."""
    unused: int = 0
    """How many of those the program did not use."""
    troubled: bool = False
    """It failed, or something in it did, so the model may send it again."""
    late: bool = False
    """The conversation has gone on, so the model reads this with the next result."""
    answered: bool = False
    """The program gave `value` to `answer`, and that ended the model's turn."""

    @property
    def names_left(self) -> list[str]:
        return [EVERYTHING] if self.left is None else self.left

    @property
    def suspended(self) -> bool:
        return bool(self.error and self.error.code in SUSPENDED)


class ResultLost(BaseEvent, tag="lost"):
    """A run had ended well, but its result was not handed over. So its writes are guarded."""

    run: int


SUSPENDED = frozenset({"PARKED", "OUTCOME_UNKNOWN", "DIVERGED"})


class Nested(BaseEvent, tag="nested"):
    """A call has opened a session of its own."""

    run: int
    n: int
    id: str


class Reset(BaseEvent, tag="reset"):
    """The variables could not be restored, so later runs start without them."""

    reason: str


class Noted(BaseEvent, tag="note"):
    """Something for the operator, such as a type check that could not be made."""

    text: str
    run: int | None = None
    notice: bool = False
    """The agent says it in the middle of a turn, as when it tries a request again."""


class AgentConfigured(BaseEvent, tag="agent"):
    """The model that is asked from here on, and the text that comes before the surface's instructions."""

    model: str
    prompt: str
    options: dict[str, Any] = {}
    server: str = ""


class WorkspaceDescribed(BaseEvent, tag="workspace"):
    """The date, and the text about the workspace that ends the instructions. Without `text`, only the date is new."""

    date: str
    text: str | None = None


class UserMessage(BaseEvent, tag="user"):
    text: str
    images: list[Image] = []
    automatic: bool = False
    """The agent wrote it for the user, to start a turn toward a goal."""


class FileAttached(BaseEvent, tag="file"):
    """A file that the user's last message mentions, and that is sent with it."""

    path: str
    text: str


class Cleared(BaseEvent, tag="clear"):
    """The conversation starts afresh, with no message and no goal."""


class GoalSet(BaseEvent, tag="goal"):
    text: str
    until: str | None = None
    """The command whose success means that the goal is met."""


class GoalEnded(BaseEvent, tag="goal-end"):
    status: Literal["met", "blocked", "dropped"]
    reason: str = ""


class ModelRequested(BaseEvent, tag="request"):
    """A request is about to be sent: the conversation so far, or else `aside` alone, with no tools."""

    aside: str | None = None


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be JSON."""

    @property
    def program(self) -> str | None:
        """The code of a well-formed call of `run_code`."""
        try:
            code = json.decode(self.arguments, type=dict).get("code") if self.name == "run_code" else None
        except (DecodeError, RecursionError):
            return None
        return code if isinstance(code, str) else None


class Usage(Struct, frozen=True):
    input: int = 0
    """All of the request's tokens, `cached` ones included."""
    cached: int = 0
    output: int = 0
    cache_written: int = 0
    """Those of `input` that the provider wrote to its cache, where that has a price of its own."""


class Replied(BaseEvent, tag="assistant"):
    parts: list[str | ToolCall]
    usage: Usage = Usage()
    stop: Literal["end", "length", "refusal", "pause"] = "end"
    sealed: bytes = b""
    """What the provider must get back unchanged, such as signed reasoning: a JSON object for each part."""

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in self.parts if isinstance(part, str) and part.strip())

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class ReplyText(BaseEvent):
    """More of a reply that is still being written. Only subscribers get it; the log gets the whole reply."""

    text: str


class Compacted(BaseEvent, tag="compaction"):
    """The conversation starts afresh, with this text as its one message."""

    text: str


class LlmReplied(BaseEvent, tag="llm"):
    """A request for the call of `llm` with the id `call`. That call's own events have the prompt and the result."""

    call: str
    model: str
    usage: Usage
    correction: str = ""
    """What followed the prompt, when an earlier reply did not fit the schema."""
    server: str = ""


class ReasoningDropped(BaseEvent, tag="no-reasoning"):
    """The provider refused the model's earlier reasoning, so later requests leave it out."""


class ImagesDropped(BaseEvent, tag="no-images"):
    """The model refused the images so far, so later requests leave them out."""


Event = (
    Opened
    | Announced
    | ToolsBriefed
    | Bound
    | CallerIdentified
    | RunStarted
    | Stepped
    | Delivered
    | Decided
    | Foreseen
    | EarlyStarted
    | EarlyEnded
    | CallStarted
    | CallUndone
    | CallEnded
    | FileChanged
    | Settled
    | Printed
    | Progress
    | Resumed
    | RunEnded
    | ResultLost
    | Nested
    | Reset
    | Noted
    | AgentConfigured
    | WorkspaceDescribed
    | UserMessage
    | FileAttached
    | Cleared
    | GoalSet
    | GoalEnded
    | ModelRequested
    | Replied
    | Compacted
    | ImagesDropped
    | ReasoningDropped
    | LlmReplied
)
