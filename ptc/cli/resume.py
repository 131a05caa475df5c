"""`ptc resume`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from ptc.cli.approver import Terminal
from ptc.cli.options import Shared
from ptc.cli.output import note, spelled
from ptc.cli.parameters import Json, Many, SessionId, option, switch
from ptc.cli.results import report, with_progress
from ptc.cli.start import started
from ptc.common.user import login_name
from ptc.errors import NothingToResume, SettingsError
from ptc.log import archive, nested
from ptc.log.events import AgentConfigured
from ptc.log.history import History, LoggedCall
from ptc.log.ids import numbers_of
from ptc.pipeline.approval import Change, Deny
from ptc.run.resumable import require_resumable

_UNKNOWN = "has an unknown outcome"
_PARKED = "waits for a decision"
_HAPPENED = {"y": True, "yes": True, "n": False, "no": False, "l": None, "later": None}


@dataclass
class Answers:
    approve: Annotated[Many, option("--approve", "CALL", "Let a parked call run, or `all`.")] = ()
    reject: Annotated[Many, option("--reject", "CALL", "Refuse a parked call, or `all`.")] = ()
    reason: Annotated[str | None, option("--reason", "TEXT", "What the model is told with --reject.")] = None
    change: Annotated[
        Many, option("--change", "CALL=JSON", "Let a parked call run with these arguments.")
    ] = ()
    happened: Annotated[Many, option("--happened", "CALL", "This write took place, or `all`.")] = ()
    not_happened: Annotated[Many, option("--not-happened", "CALL", "This write did not, so make it.")] = ()
    result: Annotated[Many, option("--result", "CALL=JSON", "This write took place, and returned JSON.")] = ()
    by: Annotated[str | None, option("--by", "NAME", "Who answers, for the log. By default your login.")] = (
        None
    )


async def command(
    id: SessionId,
    answers: Answers,
    shared: Shared,
    abandon: Annotated[bool, switch("--abandon", "Give the run up instead.")] = False,
    json: Json = False,
) -> int:
    """Go on with a session that was parked or cut off, under the settings that it recorded.

    Logged calls are answered from the log, and the rest run. On a terminal you are asked about each call that
    waits for a decision, and each write that may or may not have happened. CALL is a number such as 1.3, from
    `ptc log ID`. `all` stands for the calls that no other option names.

    \b
    Examples:
      ptc resume last --approve all  # needs a parked session
      ptc resume last --happened 1.31  # needs a session that was cut off in a write
    """
    id, settings = await shared.continuing(id)
    terminal = Terminal.find()
    # With nobody to ask, a call stays parked; a denial could not be taken back.
    async with started(settings, terminal or (lambda _: "later")) as (runtime, _):
        history = archive.load(runtime.store, id)
        if any(isinstance(event, AgentConfigured) for event in history.events):
            note(f"This is an agent's session: its model goes on with `ptc agent --resume {id}`.")
        if (root := nested.waiting_root(runtime.store, id)) not in (id, None):
            raise SettingsError(f"session {id} is a subagent's; go on with `ptc resume {root}`")
        nested.attach(runtime.store, runs := history.unfinished)
        if not (runs or (history.pending and not abandon)):
            raise NothingToResume(f"session {id} has nothing to resume: each of its runs has ended")
        if not abandon:
            require_resumable(history, runtime.surface)
        programs = any(run.start.code is not None for run in runs)
        async with runtime.session(
            id=id, presentation="code" if programs else None, tenant=history.tenant
        ) as session:
            if abandon:
                await session.abandon()
                note(f"Gave up the unfinished run of session {id}; `ptc log {id}` shows what it had done.")
                return 0
            given = await _answered(answers, history, terminal)
            return report(session, await with_progress(session, session.resume(**given)), json)


async def _answered(answers: Answers, history: History, terminal: Terminal | None) -> dict[str, Any]:
    """The arguments of `Session.resume`."""
    runs = [run for log in history.with_waiting() for run in log.runs.values()]
    calls = {f"{run.id}.{n}": call for run in runs for n, call in run.calls.items()}
    unknown = [id for id, call in calls.items() if call.outcome_unknown]
    parked = [id for id, call in calls.items() if call.parked]
    parked += [call.id for call in history.pending if call.id not in (*parked, *unknown)]
    results = dict(_with_json("--result", given) for given in answers.result)
    results = {_id(name, unknown, _UNKNOWN): value for name, value in results.items()}
    happened = _chosen([*answers.happened, *results], answers.not_happened, unknown, _UNKNOWN)
    changes = dict(_with_json("--change", given) for given in answers.change)
    approved = _chosen([*answers.approve, *changes], answers.reject, parked, _PARKED)
    for id in unknown:
        if terminal and id not in happened and (did := await _ask(terminal, calls[id])) is not None:
            happened[id] = did
    decisions: dict[str, Any] = {id: yes or Deny(answers.reason or "") for id, yes in approved.items()}
    decisions |= {_id(name, parked, _PARKED): Change(args) for name, args in changes.items()}
    return {
        "decisions": decisions,
        "happened": happened,
        "results": results,
        "by": answers.by or login_name(),
    }


def _with_json(option: str, given: str) -> tuple[str, Any]:
    name, _, text = given.partition("=")
    try:
        return name, msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise SettingsError(f"{option} takes CALL=JSON, as in 1.3='{{\"id\": 7}}': {error}") from None


def _chosen(yes: Iterable[str], no: Iterable[str], ids: list[str], what: str) -> dict[str, bool]:
    chosen: dict[str, bool] = {}
    for answer, names in (True, yes), (False, no):
        for name in names:
            if chosen.setdefault(name if name == "all" else _id(name, ids, what), answer) != answer:
                raise SettingsError(f"the options answer both yes and no for {name}")
    rest = chosen.pop("all", None)
    return chosen if rest is None else dict.fromkeys(ids, rest) | chosen


def _id(name: str, ids: list[str], what: str) -> str:
    """A number will do, unless the calls of several subagents share it."""
    short = Counter(map(numbers_of, ids))
    numbers = {number if short[number := numbers_of(id)] == 1 else id: id for id in ids}
    if name not in numbers and name not in ids:
        raise SettingsError(f"no call {name} {what}" + f"; these do: {', '.join(numbers)}" * bool(ids))
    return numbers.get(name, name)


async def _ask(terminal: Terminal, call: LoggedCall) -> bool | None:
    record = call.record("")
    note(
        f"This write had started, and its outcome is not known:\n  {spelled(record.tool, record.args, 2000)}"
    )
    no = "[n]o" if call.end else "[n]o so make it now"
    while (typed := await terminal.ask(f"Did it happen? [y]es, {no}, [l]ater: ")) is not None:
        if typed.lower() in _HAPPENED:
            return _HAPPENED[typed.lower()]
    return None
