"""From what happened in a run to the text that the model reads."""

from collections import Counter
from collections.abc import Collection, Sequence

from ptc.common.text import capped
from ptc.log.events import Error, Status
from ptc.log.history import CallRecord, spelled_call

_LIST_CHARS = 5000
_HEADINGS: dict[str, str] = {
    "ok": "Writes that completed, not to be made again",
    "ran": "Commands that ran, and would run again if resent",
    "unknown": "Writes that may or may not have happened",
    "denied": "Writes that were denied",
    "failed": "Writes that failed",
    "cancelled": "Writes that never started",
    "pending": "Writes that are waiting",
}
_REACH_IN_PROGRAM = (
    "The next program has the whole value in `_` and all that was printed in `_output`;"
    " give it a name, and print a slice or a summary."
)


def report(
    *,
    output: str,
    value: str | None,
    error: Error | None,
    details: Sequence[str],
    writes: Sequence[CallRecord],
    commands: Collection[str],
    reads: Sequence[Status],
    notices: Sequence[str],
    limit: int,
    is_program: bool,
) -> str:
    """`value` is already text. `details` follow the error; `notices` end the report.

    `commands` are the tools that the guard against repeats leaves alone.
    """
    body = output.removesuffix("\n")
    if value is not None:
        body = f"{body}\nValue: {value}" if output else value
    ending = []
    if error:
        where = f" at line {error.line}" if error.line else ""
        ending += [capped(f"{error.code}{where}: {error.message}", limit // 3)]
        ending += [capped(detail, limit // 8) for detail in details]
        ending += account(writes, commands)
        if reads and set(reads) != {"ok"} and len(reads) > 1:
            ending.append(f"Reads: {', '.join(f'{n} {status}' for status, n in Counter(reads).items())}.")
    else:
        if not_done := [write for write in writes if write.status != "ok"]:
            ending += account(not_done)
        if not body and value is None:
            done = Counter(write.tool for write in writes if write.status == "ok")
            wrote = f" Wrote with {', '.join(f'{tool} ({n})' for tool, n in done.items())}." if done else ""
            body = f"Done, with no output and no value.{wrote}"
    tail = capped("\n".join([*ending, *notices]), limit if not body else limit * 3 // 4)
    body = capped(body, limit - len(tail) - bool(tail), _REACH_IN_PROGRAM if is_program else "Ask for less.")
    return f"{body}\n{tail}" if body and tail else body or tail


def account(writes: Sequence[CallRecord], commands: Collection[str] = ()) -> list[str]:
    """One paragraph for each outcome, with as many of its calls as fit."""
    paragraphs = []
    for kind, heading in _HEADINGS.items():
        if calls := [
            w for w in writes if ("ran" if w.status == "ok" and w.tool in commands else w.status) == kind
        ]:
            room = _LIST_CHARS if kind in ("ok", "unknown") else _LIST_CHARS // 3
            shown = []
            for call in calls:
                if (room := room - len(text := spelled_call(call.tool, call.args))) < 0:
                    break
                shown.append(text)
            if len(shown) < len(calls):
                last = spelled_call(calls[-1].tool, calls[-1].args)
                shown.append(f"and {len(calls) - len(shown)} more, the last being {last}")
            paragraphs.append(f"{heading} ({len(calls)}): {'; '.join(shown)}")
    return paragraphs
