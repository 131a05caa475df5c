"""A session's events, sorted into its runs and their calls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Raw, Struct, json

from ptc.errors import LogError
from ptc.log import events
from ptc.log.events import Event, Status
from ptc.log.ids import numbers_of, session_id_of
from ptc.tools import Arguments
from ptc_workers.protocol import Bindings, Request

_ARGUMENT_CHARS = 60


class CallRecord(Struct, frozen=True, gc=False):
    """A call as applications see it."""

    tool: str
    args: Arguments
    status: Status
    id: str = ""
    line: int | None = None


def spelled_call(tool: str, args: Arguments) -> str:
    """A call as a model reads it in a report, with long arguments cut."""
    texts = {name: json.encode(value).decode() for name, value in args.items()}
    cut = (
        f"{name}={text[:_ARGUMENT_CHARS]}{'…' * (len(text) > _ARGUMENT_CHARS)}"
        for name, text in texts.items()
    )
    return f"{tool}({', '.join(cut)})"


def undecided_calls(run_id: str, shown: events.Foreseen) -> dict[str, events.ComingCall]:
    numbered = enumerate(shown.calls, 1)
    return {f"{run_id}.{shown.n}+{k}": call for k, call in numbered if call.decision == "later"}


def coming_records(calls: dict[str, events.ComingCall]) -> list[CallRecord]:
    return [CallRecord(call.tool, call.args, "pending", id, call.line) for id, call in calls.items()]


@dataclass(slots=True)
class LoggedCall:
    request: Request
    approval: events.Decided | None = None
    start: events.CallStarted | None = None
    end: events.CallEnded | None = None
    happened: bool | None = None
    """What a person has said of a write that ended as `unknown`."""
    first_parked: events.Decided | None = None
    """A call that is parked again keeps its age and its time of expiry."""
    answered: events.Decided | events.Settled | events.CallUndone | None = None
    """The latest answer that a person gave while it waited."""
    nested: str | None = None
    """The id of the session that it opened."""
    inner: "History | None" = None
    """That session's history, once `ptc.log.nested.attach` has read it."""

    @classmethod
    def unsent(cls, run: int, request: Request) -> "LoggedCall":
        return cls(request, end=events.CallEnded(run, request.n, "cancelled"))

    @property
    def value(self) -> Raw:
        return self.end.value if self.end else events.NULL

    @property
    def parked(self) -> bool:
        return bool(self.approval and self.approval.decision == "later" and not (self.start or self.end))

    @property
    def approved_but_not_made(self) -> bool:
        return bool(self.first_parked and not (self.parked or self.start or self.end))

    @property
    def may_be_under_way(self) -> bool:
        """For a pending call: it waits for a person only if no host is running it, which the log cannot tell."""
        return not (self.parked or self.end)

    @property
    def expires(self) -> float | None:
        return self.first_parked.expires if self.first_parked and self.parked else None

    @property
    def resumable(self) -> bool:
        """It has begun and not ended, and a resume goes on where its nested session's log ends."""
        return not self.end and (self.start.resumable if self.start else bool(self.nested))

    @property
    def outcome_unknown(self) -> bool:
        """Whether only a person can say if this write took place. A command that was stopped is no such question."""
        if not self.start or self.start.idempotent or self.resumable or self.happened is not None:
            return False
        return not self.end or (self.end.status == "unknown" and not self.start.repeatable)

    @property
    def in_doubt(self) -> bool:
        """A write that began and has no end record, and that is not safe to do again."""
        return bool(self.start and not (self.end or self.start.idempotent or self.resumable))

    @property
    def status(self) -> Status:
        return self.end.status if self.end else "unknown" if self.in_doubt else "pending"

    def record(self, prefix: str) -> CallRecord:
        """`prefix` is the id of its run."""
        request, changed = self.request, self.end or self.start
        args = request.args if not changed or changed.args is None else changed.args
        return CallRecord(request.tool, args, self.status, f"{prefix}.{request.n}", request.line or None)


@dataclass(slots=True)
class LoggedRun:
    id: str
    start: events.RunStarted
    bindings: Bindings
    calls: dict[int, LoggedCall] = field(default_factory=dict)
    steps: list[events.Stepped] = field(default_factory=list)
    batches: list[events.Delivered] = field(default_factory=list)
    end: events.RunEnded | None = None
    after: int = 0
    """The number of the program whose variables it started from, or 0."""
    coming: events.Foreseen | None = None
    """The latest answers about coming calls, until the program goes on and may use them up."""
    was_parked: bool = False
    result_lost: bool = False
    overtaken: bool = False
    """Another run started while it was parked, so its result reaches the model late."""

    @property
    def finished(self) -> bool:
        return bool(self.end and not self.end.suspended)

    @property
    def kept(self) -> bool:
        return bool(self.end and self.end.kept)

    @property
    def parked(self) -> bool:
        """Whether it has waited for a person, and so stays until it is resumed or abandoned."""
        asked = any(call.parked for call in self.calls.values())
        return not self.finished and (asked or self.was_parked)

    @property
    def undecided(self) -> dict[str, events.ComingCall]:
        """The coming calls that wait for a decision with a parked one, by their ids."""
        if not (self.coming and self.calls[self.coming.n].parked) or self.finished:
            return {}
        return undecided_calls(self.id, self.coming)

    @property
    def pending(self) -> list[LoggedCall]:
        """The calls that wait for a person. One that was approved just before a crash is asked about again."""
        calls, finished = self.calls.values(), self.finished
        waiting = [call for call in calls if (call.parked and not finished) or call.outcome_unknown]
        return waiting if waiting or finished else [call for call in calls if call.approved_but_not_made]

    @property
    def open_nested(self) -> list[LoggedCall]:
        """The calls whose nested sessions go on when this run is resumed."""
        return (
            [] if self.finished else [call for call in self.calls.values() if call.nested and call.resumable]
        )

    def waiting_logs(self) -> "Iterator[History]":
        """The histories of those sessions, at any depth, as far as they are attached."""
        for call in self.open_nested:
            yield from call.inner.with_waiting() if call.inner else ()

    @property
    def a_call_failed(self) -> bool:
        return any(call.end and not call.end.gave_result for call in self.calls.values())

    @property
    def troubled(self) -> bool:
        """Whether the model may have reason to send it again."""
        end = self.end
        return not end or bool(end.error) or end.troubled or self.result_lost or self.a_call_failed

    def add(self, requests: Iterable[Request]) -> None:
        self.calls.update((request.n, LoggedCall(request)) for request in requests)


class History:
    """Raises `LogError` for events that do not belong together."""

    def __init__(self, id: str, log: Iterable[Event]) -> None:
        self.id = id
        self.events: list[Event] = []
        self.opened: events.Opened | None = None
        self.announced: events.Announced | None = None
        self.bindings: Bindings | None = None
        self.runs: dict[int, LoggedRun] = {}
        self.after = 0
        """The number of the program that left the variables that the session now has, or 0."""
        self.left: set[str] = set()
        """The names of all that programs have left for later ones."""
        self._latest_program: LoggedRun | None = None
        self._parked: dict[int, LoggedRun] = {}
        self.unheard: list[events.RunEnded] = []
        """The late results that the model has not been told of yet."""
        for event in log:
            self.add(event)

    def add(self, event: Event) -> None:
        self.events.append(event)
        try:
            self._add(event)
        except KeyError:
            raise LogError(
                f"the log of session {self.id} is damaged at line {event.seq}: no such call"
            ) from None

    @property
    def unfinished(self) -> list[LoggedRun]:
        return [run for run in self.runs.values() if not run.finished]

    @property
    def pending(self) -> list[CallRecord]:
        """The calls that wait for a person: those that are parked, and the writes of unknown outcome."""
        found = []
        for run in self.runs.values():
            found += [*(call.record(run.id) for call in run.pending), *coming_records(run.undecided)]
            found += [record for call in run.open_nested if call.inner for record in call.inner.pending]
        return found

    def with_waiting(self) -> "Iterator[History]":
        """This history, and those of the nested sessions that wait inside it."""
        yield self
        for run in self.unfinished:
            yield from run.waiting_logs()

    @property
    def tenant(self) -> str | None:
        return self.opened.tenant if self.opened else None

    def call(self, id: str) -> LoggedCall | None:
        run, _, n = numbers_of(id).partition(".")
        if session_id_of(id) == self.id and run.isdecimal() and n.isdecimal() and int(run) in self.runs:
            return self.runs[int(run)].calls.get(int(n))
        return None

    def programs_up_to(self, number: int) -> list[LoggedRun]:
        """The programs that made the variables as the program `number` left them, oldest first."""
        programs = []
        while number:
            programs.append(self.runs[number])
            number = programs[-1].after
        return programs[::-1]

    def _add(self, event: Event) -> None:
        match event:
            case events.CallEnded():
                self.runs[event.run].calls[event.n].end = event
            case events.Stepped():
                self.runs[event.run].steps.append(event)
                self.runs[event.run].add(event.calls)
                self.runs[event.run].coming = None
            case events.Foreseen():
                self.runs[event.run].coming = event
            case events.Delivered():
                self.runs[event.run].batches.append(event)
            case events.CallStarted():
                self.runs[event.run].calls[event.n].start = event
            case events.CallUndone():
                call = self.runs[event.run].calls[event.n]
                call.start, call.answered = None, event if event.by else call.answered
            case events.Decided():
                call = self.runs[event.run].calls[event.n]
                call.approval = event
                if event.decision == "later":
                    call.first_parked = call.first_parked or event
                elif call.first_parked:
                    call.answered = event
            case events.RunStarted():
                run = LoggedRun(f"{self.id}:{event.run}", event, self.bindings or Bindings([], []))
                run.add([event.call] if event.call else [])
                self.runs[event.run], run.after = run, self.after
                self._latest_program = self._latest_program if event.code is None else run
                if not event.by_host:
                    for parked in self._parked.values():
                        parked.overtaken = True
                    self.unheard.clear()
            case events.Nested():
                self.runs[event.run].calls[event.n].nested = event.id
            case events.Resumed():
                self.runs[event.run].was_parked = False
            case events.Settled():
                call = self.runs[event.run].calls[event.n]
                call.happened, call.answered = event.happened, event
            case events.RunEnded():
                self._end(self.runs[event.run], event)
            case events.ResultLost():
                self.runs[event.run].result_lost = True
            case events.Reset():
                self.after = 0
                if self._latest_program:
                    self._latest_program.after = 0
            case events.Bound():
                self.bindings = event.bindings
            case events.Announced():
                self.announced = event
            case events.Opened():
                self.opened = event

    def _end(self, run: LoggedRun, event: events.RunEnded) -> None:
        run.end = event
        run.was_parked |= bool(event.error and event.error.code == "PARKED")
        if run.finished:
            self._parked.pop(event.run, None)
            self.unheard += [event] * event.late
        else:
            self._parked[event.run] = run
        run.calls.update((request.n, LoggedCall.unsent(event.run, request)) for request in event.unsent)
        # A program that others overtook while it was parked leaves no variables.
        if event.kept and run.after == self.after:
            self.after = event.run
            self.left.update(event.names_left)
