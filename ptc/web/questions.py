"""The questions in the inbox, whether a program waits for one now or was parked, and a person's replies."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import msgspec

from ptc.errors import InvalidAnswer
from ptc.log.ids import run_id_of
from ptc.log.inbox import PendingCall
from ptc.log.redact import Redactor
from ptc.pipeline.approval import (
    STRUCK_OUT,
    Allow,
    Answer,
    ApprovalCall,
    ApprovalRequest,
    Approver,
    Change,
    Deny,
)
from ptc.run.answers import changed_arguments
from ptc.tools.surface import Surface
from ptc.view import values


class Reply(msgspec.Struct, forbid_unknown_fields=True):
    """What the page sends."""

    question: str
    action: Literal["approve", "refuse", "later", "happened", "did not happen"]
    struck: list[str] = []
    edits: dict[str, dict[str, str]] = {}
    """By call and argument: the new string, or for any other kind of value its JSON."""
    scope: Literal["once", "run", "session"] = "once"
    reason: str = ""
    result: str = ""
    """The JSON that a write which happened returned."""


@dataclass(frozen=True)
class Question:
    """Calls that are answered together. Their secrets are marked."""

    session: str
    kind: Literal["approval", "outcome"]
    calls: list[ApprovalCall]
    program: str | None
    since: float = field(default_factory=time.time)
    expires: float | None = None
    tenant: str | None = None
    live: bool = False
    """Its program is waiting in this process."""
    more: bool = False

    @cached_property
    def id(self) -> str:
        """Depends on all that is shown, so that a reply cannot apply to other calls than the person saw."""
        shown = [self.session, self.kind, self.calls, self.live]
        return hashlib.sha256(msgspec.json.encode(shown)).hexdigest()[:24]

    @cached_property
    def shown(self) -> dict[str, Any]:
        """For the page. No argument is shortened."""
        calls = [vars(call) | {"args": _fields(call)} for call in self.calls]
        return vars(self) | {"id": self.id, "calls": calls}

    def resume_arguments(self, reply: Reply) -> dict[str, Any]:
        """The arguments of `Session.resume` that stand for the reply. Raises `InvalidAnswer`."""
        if (reply.action in ("happened", "did not happen")) != (self.kind == "outcome"):
            raise InvalidAnswer(f'"{reply.action}" is no answer to this question')
        if unknown := {*reply.struck, *reply.edits} - {call.id for call in self.calls}:
            raise InvalidAnswer(f"this question has no call {min(unknown)}")
        if reply.action == "approve" and reply.edits and reply.scope != "once":
            # The wider approval would let a coming call run as it is, before its edit could be applied.
            raise InvalidAnswer("an approval with edits covers only the calls that are shown")
        if self.kind == "approval":
            return {"decisions": {call.id: _decision(call, reply) for call in self.calls}}
        id, result = self.calls[0].id, _json("the result", reply.result.strip() or "null")
        return {"happened": {id: reply.action == "happened"}, "results": {id: result}}


def _fields(call: ApprovalCall) -> list[values.Field]:
    return [values.field(name, msgspec.json.encode(value)) for name, value in call.args.items()]


def _decision(call: ApprovalCall, reply: Reply) -> Answer:
    if reply.action != "approve":
        return "later" if reply.action == "later" else Deny(reply.reason)
    if call.id in reply.struck:
        return Deny(reply.reason) if reply.reason else STRUCK_OUT
    if edits := reply.edits.get(call.id):
        is_string = {name: isinstance(value, str) for name, value in call.args.items()}
        return Change(
            {name: text if is_string.get(name) else _json(name, text) for name, text in edits.items()}
        )
    return True if reply.scope == "once" else Allow(reply.scope)


def _json(what: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidAnswer(f"{what} must be JSON, such as 12.5, true or [1, 2]: {error}") from None


def live_question(request: ApprovalRequest, session: str, redactor: Redactor) -> Question:
    def marked(text: str | None) -> str | None:
        return text and redactor.text(text)

    calls = [
        replace(c, args=redactor.value(c.args), reason=marked(c.reason), path=marked(c.path))
        for c in request.calls
    ]
    return Question(session, "approval", calls, marked(request.program), live=True, more=request.more)


def parked_questions(pending: Iterable[PendingCall]) -> list[Question]:
    """The parked calls of one run make one question, and each write of unknown outcome its own."""
    questions: dict[str, Question] = {}
    for call in pending:
        key = run_id_of(call.id) if call.kind == "approval" else call.id
        first = Question(call.session, call.kind, [], call.program, call.since, call.expires, call.tenant)
        calls = questions.setdefault(key, first).calls
        calls.append(
            ApprovalCall(call.id, call.tool, call.args, call.line, call.reason, diff=call.diffs.get(call.id))
        )
        calls += [
            ApprovalCall(c.id, c.tool, c.args, c.line, None, coming=True, diff=call.diffs.get(c.id))
            for c in call.coming
        ]
    return list(questions.values())


class ComingEdits:
    """A call can be changed only once its program has made it, so an edit of a coming call is kept until then."""

    def __init__(self) -> None:
        self._edits: list[tuple[ApprovalCall, Change]] = []

    def keep(self, question: Question, decisions: dict[str, Answer], surface: Surface) -> None:
        """Check each edit, and put "later" in `decisions` for those that are kept. Raises `InvalidAnswer`."""
        edits = [(c, change) for c in question.calls if isinstance(change := decisions.get(c.id), Change)]
        for call, change in edits:
            changed_arguments(call.id, surface.entries.get(call.tool), call.args, change)
        for call, change in edits:
            if call.coming:
                self._edits.append((call, change))
                decisions[call.id] = "later"

    def before(self, approver: Approver | None) -> Approver:
        """An approver that gives the kept edits, and leaves all other requests to `approver`."""
        return lambda request: self._answers(request) or (approver(request) if approver else "later")

    def _answers(self, request: ApprovalRequest) -> list[Answer] | None:
        """`None` unless there is an edit for each call that waits now."""

        def shown(call: ApprovalCall) -> str:
            return request.describe(replace(call, reason=None))

        left, answers = list(self._edits), list[Answer]()
        for call in request.calls:
            same = (edit for edit in left if shown(edit[0]) == shown(call))
            if call.coming:
                answers.append("later")
            elif edit := next(same, None):
                left.remove(edit)
                answers.append(edit[1])
            else:
                return None
        self._edits = left
        return answers

    def clear(self) -> None:
        self._edits.clear()
