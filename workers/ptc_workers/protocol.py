"""What the host and a guest say to each other.

They take turns. The host sends `Run`. The guest runs the program until nothing in it can go on, then sends a
`Step` with its new calls, and waits. The host answers with a `Batch` once some result is ready or a timer is
due. That repeats until the guest sends `Done`. `Output` may come at any time, and needs no answer.

While the guest waits, for a `Batch` or a `Run`, the host may send `Look`. The guest answers with an `Outlook` and
goes on waiting. That changes nothing in the guest, so a replay leaves it out.

Whatever could differ between two executions of a program crosses this wire: results and their order, the
seed, and each reading of the clock. A host that logged the frames can therefore run the program again.
"""

from typing import Any, Literal

from msgspec import Raw, Struct, json

VERSION = 2
"""Version 2 runs programs that version 1 refused or misread: positional arguments, tools called or imported by
their bare names, and escaped line breaks after a comment."""

EVERYTHING = "*"
"""In `Done.left` and `Needs`: the program may have changed, or may read, anything in the worker."""

ORDER_BYTES = 4
"""The size of an order to the fork server."""

Readings = list[tuple[int, int]]
"""What the clock showed during one turn of the guest: pairs of the read's ordinal and nanoseconds."""

Need = Literal["files", "network", "commands"]

Kind = Literal["bytes", "decimal"]
Steps = list[str | int]
"""The keys and indexes that lead to a part of a JSON value."""
Types = dict[Kind, list[Steps]]
"""Which strings of a JSON value stand for bytes or decimals; see `typed`."""


class Message(Struct, omit_defaults=True, gc=False):
    """A frame or a part of one. None of them holds a cycle."""


class FileTools(Message):
    """The workspace's directory, and the paths of the tools that `open` and `pathlib` call. Any may be missing."""

    root: str = ""
    read: str = ""
    glob: str = ""
    write: str = ""


class Bindings(Message):
    """The paths that exist under `tools`."""

    reads: list[str]
    writes: list[str]
    files: FileTools | None = None
    """None if programs may not even use their scratch directory."""
    take_bytes: list[str] | None = None
    """The tools that may be sent bytes. None in a log of version 1, whose programs had no bytes or decimals."""


class Run(Message, tag=True):
    run: int
    code: str
    seed: str
    max_frame: int
    bindings: Bindings | None = None
    """Sent when they differ from the run before."""
    check: Literal["writes", "always", "never"] = "never"
    """When to send `Hold` before starting."""
    clock: Readings | None = None
    """In a replay, the readings for the guest's coming turn."""
    answer: bool = False
    """Whether the program has `answer`."""
    version: int = 1
    """The rules by which the program is read: `VERSION`, or in a replay those that it first ran under."""


class CallError(Message):
    code: str
    message: str
    details: dict[str, Any] = {}


class Batch(Message, tag=True):
    results: list[tuple[int, Any, CallError | None]] = []
    """The number, value and error of each call that has ended."""
    answer: str | None = None
    """The answer to the step's `lookup`."""
    paused: float = 0
    """Seconds spent waiting for approval, which the program's timers do not count."""
    seed: str | None = None
    clock: Readings | None = None
    types: dict[int, Types] = {}
    """By the call's number, for the results that have any."""


class Abort(Message, tag=True):
    """The answer to `Hold` when the program must not start. Otherwise the answer is an empty `Batch`."""


class Look(Message, tag=True):
    """Asks the scout which calls are coming."""

    run: int
    limit: int
    """The most calls to name."""
    max_frame: int
    answers: list[tuple[str, Raw]] = []
    """The results of reads that started early, each by its `call_key`."""
    past_writes: bool = False
    """Go on past writes and sleeps, where the scout otherwise stops."""
    code: str | None = None
    """The start of a program that is still being written. Otherwise the scout reads the one that waits."""
    bindings: Bindings | None = None
    parameters: dict[str, "Parameters"] = {}
    """Those of the tools that an earlier `Outlook` named as `unbound`."""


class Inspect(Message, tag=True):
    """Asks, between runs, what a program would need from earlier ones. The answer is `Needs`."""

    code: str
    version: int


class Wake(Message, tag=True):
    """Says, between runs, that a `Run` may be about to come. It has no answer and no effect.

    A process that has slept takes longer to wake than the host takes to prepare the run, so the two overlap.
    """


class Needs(Message, tag=True):
    names: list[str]
    """As in `Done.left`, but without the variables that the worker has."""


class Ready(Message, tag=True):
    """A worker's first frame, sent once it is confined and before it has seen any program."""

    pid: int
    scratch: str | None = None
    package_bytes: int = 0
    """The address space that the packages in `imports` took as they loaded."""


class Hold(Message, tag=True):
    """The program compiles, and waits for the type check."""

    run: int
    source: str
    defined: list[str]


class Output(Message, tag=True):
    run: int
    text: str


class Request(Message):
    n: int
    tool: str
    args: dict[str, Any]
    line: int = 0
    again: bool = False
    raw: bool = False
    drawn: tuple[str, ...] = ()
    """For a write, the pieces of `args` that this run drew from `uuid`, `secrets` or the clock, longest first.

    Each is a substring of a string or key, or the whole JSON text of a number.
    """
    types: Types | None = None


def call_key(request: Request) -> str:
    """Equal for two requests if the result of one can serve as the result of the other."""
    args = json.decode(request.args) if isinstance(request.args, Raw) else request.args
    return json.encode([request.tool, request.raw, args, request.types], order="sorted").decode()


class Outlook(Message, tag=True):
    run: int
    calls: list[Request | str] = []
    """In the program's order. A call that is not certain, or whose arguments are not, is only its tool's path."""
    complete: bool = False
    """Whether the program makes no other call."""
    unbound: list[str] = []
    """The tools that are called with positional arguments, and whose parameters the `Look` did not have."""


class Lookup(Message):
    """A question about the SDK, which the host answers at once."""

    kind: Literal["search", "describe", "signature", "parameters", "unknown"]
    subject: str
    limit: int = 5


class Parameters(Message):
    """The answer to a lookup of "parameters", which is sent as JSON text."""

    names: list[str]
    """In the order that the signature shows. `*values` takes all further positional arguments."""
    aliases: dict[str, str] = {}
    """Other spellings that the tool accepts, such as `from` for `from_`."""
    open: bool = False
    """Whether the tool also takes keywords that it does not declare."""
    unseen: bool = False
    """Whether it is a write whose signature the model has not been shown, so that any order is a guess."""


class Step(Message, tag=True):
    run: int
    calls: list[Request] = []
    cancels: list[int] = []
    lookup: Lookup | None = None
    wake: float | None = None
    """Seconds until the program's next timer."""
    slept: bool = False
    """Whether it called `time.sleep` since the last step."""
    clock: Readings = []


class Failure(Message):
    code: str
    message: str
    line: int | None = None
    trace: list[str] = []
    """The program's own lines that led here, outermost first, and the shapes of the values involved."""
    need: Need | None = None
    """What the program tried to do by itself, and a tool might do for it."""


class Image(Message):
    data: str
    """Base64."""
    mime_type: str


class Guess(Message):
    """A `.get` of a key that was in none of the results that it was tried on."""

    key: str
    line: int
    tool: str
    """The tool that the results most likely came from."""
    keys: list[str]
    """Some keys that the first of them did have."""
    shape: str


class Done(Message, tag=True):
    run: int
    value: Any = None
    shown: str | None = None
    """The value as Python prints it, where JSON would not be faithful."""
    failure: Failure | None = None
    images: list[Image] = []
    unsent: list[Request] = []
    """Calls that had been started, but no step carried them before the program ended."""
    checkable: Hold | None = None
    """What the type check needs, when the program failed and had not been checked."""
    clock: Readings = []
    answered: bool = False
    """Whether the program ended by giving `value` to `answer`."""
    types: Types = {}
    """Where the decimals are in an answer."""
    troubled: bool = False
    """Whether an exception reached a catch-all handler, or a task failed or was cancelled."""
    guesses: list[Guess] = []
    order: tuple[str, str] | None = None
    """For lists that may have come from a set: a digest of their items, and one of their items in order."""
    left: list[str] | None = None
    """The names of what the program left for later ones, that this worker has not reported before.

    They are variables, or stand for other state. None is the same as `EVERYTHING`.
    """


HostFrame = Run | Batch | Abort | Look | Inspect | Wake
GuestFrame = Ready | Hold | Output | Step | Done | Outlook | Needs
