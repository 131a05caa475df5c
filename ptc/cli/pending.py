"""`ptc pending`."""

from typing import Annotated

import msgspec

from ptc.cli.options import Logs
from ptc.cli.output import clipped, note, out, out_json, spelled
from ptc.cli.parameters import Json, option, switch
from ptc.common.text import printable
from ptc.log.ids import numbers_of
from ptc.log.inbox import Inbox, PendingCall

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))
_QUESTIONS = {"approval": "needs approval", "outcome": "may or may not have happened"}


async def command(
    logs: Logs,
    tenant: Annotated[str | None, option("--tenant", "NAME", "Only this tenant's calls.")] = None,
    scan: Annotated[bool, switch("--scan", "Read every log first, as after restoring some by hand.")] = False,
    json: Json = False,
) -> None:
    """List the calls that wait for a person, oldest first. `ptc resume` answers them.

    \b
    Examples:
      ptc pending
      ptc pending --tenant acme --json
    """
    async with logs.store() as store:
        inbox = Inbox(store)
        if scan:
            inbox.scan()
        calls = [call for call in inbox.calls(tenant) if not call.expired]
    if json:
        return out_json([msgspec.structs.asdict(call) | {"age": round(call.age, 3)} for call in calls])
    if not calls:
        return note("Nothing waits for a person.")
    out("\n\n".join(map(_described, calls)))
    return note(
        "\nTo answer SESSION:CALL, run `ptc resume SESSION` with --approve, --reject, --change, --happened or"
        " --not-happened CALL."
    )


def _described(call: PendingCall) -> str:
    facts = [f"{_QUESTIONS[call.kind]}, for {_duration(call.age)}"]
    facts += [f"expires in {_duration(call.expires - call.since - call.age)}"] if call.expires else []
    facts += [f"tenant {clipped(call.tenant, 200)}"] if call.tenant is not None else []
    lines = [f"{call.id}  {'; '.join(facts)}", f"  {spelled(call.tool, call.args, 2000)}"]
    lines += [f"  because {clipped(call.reason, 500)}"] if call.reason else []
    lines += [f"    {line}" for line in printable(call.diffs.get(call.id, "")).splitlines()]
    lines += [
        f"  then {numbers_of(later.id)}  {spelled(later.tool, later.args, 2000)}" for later in call.coming
    ]
    for number, line in enumerate((call.program or "").replace("\r\n", "\n").rstrip().split("\n"), 1):
        lines += [f"  {'>' if number == call.line else ' '}{number:>4}  {printable(line)}"] * bool(
            call.program
        )
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= size), ("s", 1))
    return f"{int(seconds // size)} {unit}"
