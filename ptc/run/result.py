"""What the application gets back from a run. All of it is plain data, with secrets marked out."""

import time
from typing import Any

import msgspec
from msgspec import Struct

from ptc.log.events import Error, RunEnded
from ptc.log.history import CallRecord
from ptc.log.withheld import withheld_bytes
from ptc.pipeline.call import Scope
from ptc.run.report import report
from ptc_workers.protocol import Image


class Result(Struct, frozen=True, kw_only=True):
    ok: bool
    value: Any
    output: str
    """All that the program printed."""
    text: str
    """Exactly what the model is to read."""
    error: Error | None
    calls: list[CallRecord]
    answered: bool = False
    """The program ended the model's turn, with `value` as its answer."""
    images: list[Image] = []
    """For the model too, beside `text`."""
    pending: list[CallRecord] = []
    """The calls that `session.resume` needs an answer about, after `PARKED` or `OUTCOME_UNKNOWN`."""
    withheld: int = 0
    """Bytes of results that stayed out of the model's context."""
    early: int = 0
    """How many reads started before the program reached them."""
    unused: int = 0
    """How many of those it did not use."""
    warnings: list[str] = []
    """For the application and not the model, such as a type check that could not be made."""


class Draft(Struct):
    """What a run has gathered for its result, still with real secrets."""

    output: list[str] = []
    value: Any = None
    shown: str | None = None
    """The value as the model reads it, where that is not its JSON."""
    images: list[Image] = []
    details: list[str] = []
    """Lines that follow the error."""
    warnings: list[str] = []
    result_bytes: int = 0
    answered: bool = False
    troubled: bool = False
    """Something went wrong on the way, although the run may have ended well."""


def make_result(
    run: Scope, draft: Draft, event: RunEnded, calls: list[CallRecord], pending: list[CallRecord]
) -> Result:
    """Also completes `event`, so that the log has exactly what the model is to read."""
    redactor, writing = run.journal.redactor, run.surface.writing
    error = event.error = event.error and Error(
        event.error.code, redactor.text(event.error.message), event.error.line
    )
    writes = [call for call in calls if call.tool in writing] if writing else []
    if run.code is None:
        # A direct call's answer speaks for it, unless an error hides what it did.
        writes = [write for write in writes if error and write.status in ("ok", "unknown", "pending")]
    event.value, event.images = redactor.value(draft.value), draft.images
    event.answered = draft.answered
    event.output = redactor.text("".join(draft.output)) if draft.output else ""
    event.seconds = int((time.monotonic() - run.began) * 1e6) / 1e6
    if draft.shown is not None:
        shown: str | None = redactor.text(draft.shown)
    elif event.value is None or isinstance(event.value, str):
        shown = event.value if event.value != "" else '""'
    else:
        shown = msgspec.json.encode(event.value).decode()
    event.text = report(
        output=event.output,
        value=shown,
        error=error,
        details=[*map(redactor.text, draft.details)],
        writes=writes,
        commands={w.tool for w in writes if run.surface.entries[w.tool].tool.repeatable} if error else (),
        reads=[call.status for call in calls if call.tool not in writing] if error else [],
        notices=[*map(redactor.text, run.notices)],
        limit=run.limits.text_chars,
        is_program=run.code is not None,
    )
    return Result(
        ok=error is None,
        value=event.value,
        output=event.output,
        text=event.text,
        error=error,
        calls=calls,
        answered=draft.answered,
        images=draft.images,
        pending=pending,
        withheld=withheld_bytes(draft.result_bytes, event),
        early=event.early,
        unused=event.unused,
        warnings=draft.warnings,
    )
