"""A session's log as lines of text, each with the sequence number of its event."""

import time
from collections.abc import Iterator

from ptc.cli.output import clipped, counted, spelled
from ptc.log import events
from ptc.log.history import History, LoggedCall, LoggedRun
from ptc.log.ids import numbers_of

_WIDTH = 120
_LINES = 40


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def state(run: LoggedRun) -> str:
    """`ok`, the code of its error, or `unfinished`."""
    return "unfinished" if not run.end else clipped(run.end.error.code, 40) if run.end.error else "ok"


def tree(history: History) -> Iterator[str]:
    nested: dict[tuple[int, int], list[events.Nested]] = {}
    for event in history.events:
        if isinstance(event, events.Nested):
            nested.setdefault((event.run, event.n), []).append(event)
    used = {event.n for event in history.events if isinstance(event, events.EarlyEnded) and event.used_by}
    for event in history.events:
        if isinstance(event, events.RunStarted):
            yield from _run(history.runs[event.run], nested)
        elif isinstance(event, events.EarlyStarted) and event.call.n not in used:
            yield _line(event, f"unused early read {spelled(event.call.tool, event.call.args, _WIDTH)}")
        elif described := _described(event):
            yield _line(event, described[0])
            yield from _block("│ ", described[1])


def _described(event: events.Event) -> tuple[str, str] | None:
    """The heading and text of an event that belongs to no run."""
    match event:
        case events.Opened(confinement=found):
            facts = [f"session {event.id}", moment(event.time)]
            facts += [f"confinement {found.get('level')} ({found.get('backend')})"] if found else []
            facts += [f"forked from {event.forked_from}"] if event.forked_from else []
            return ", ".join(facts + ([f"opened by {event.parent}"] if event.parent else [])), ""
        case events.AgentConfigured():
            return f"model {event.model}", ""
        case events.UserMessage():
            return "user", event.text
        case events.Replied(usage=usage):
            return f"assistant, {counted(len(event.calls), 'tool call')}, {_tokens(usage)}", event.text
        case events.LlmReplied():
            return f"llm {event.model} for call {numbers_of(event.call)}, {_tokens(event.usage)}", ""
        case events.WorkspaceDescribed():
            return f"workspace on {event.date}", event.text or ""
        case events.FileAttached():
            return f"attached {event.path}", ""
        case events.GoalSet():
            return "goal" + f" until {event.until}" * bool(event.until), event.text
        case events.GoalEnded():
            return f"goal {event.status}", event.reason
        case events.Cleared():
            return "conversation cleared", ""
        case events.Compacted():
            return "compaction", event.text
        case events.Reset():
            return "variables lost", event.reason
        case events.Noted():
            return "note", event.text
    return None


def _tokens(usage: events.Usage) -> str:
    return f"{usage.input:,} tokens in ({usage.cached:,} cached), {usage.output:,} out"


def _run(run: LoggedRun, nested: dict[tuple[int, int], list[events.Nested]]) -> Iterator[str]:
    number = run.start.run
    yield _line(run.start, f"run {number}")
    yield from _block("│ ", run.start.code or "")
    for n, call in run.calls.items():
        yield _line(call.end or call.start or call.approval, f"├─ {number}.{n} {_call(call)}")
        yield from (_line(child, f"│  └─ session {child.id}") for child in nested.get((number, n), ()))
    yield _line(run.end, f"└─ {state(run)}" + (f" in {run.end.seconds:.3f} s" if run.end else ""))
    yield from _block("   ", run.end.text if run.end else "")


def _call(call: LoggedCall) -> str:
    record, end = call.record(""), call.end
    text = f"{spelled(record.tool, record.args, _WIDTH)} {record.status}"
    if call.approval:
        by = f" by {clipped(call.approval.by, _WIDTH)}" if call.approval.by else ""
        text += f" (approval: {call.approval.decision}{by})"
    if end and end.error:
        return f"{text}: {clipped(end.error.message, _WIDTH)}"
    if end and end.status == "ok":
        start = bytes(memoryview(end.value)[: 4 * _WIDTH]).decode(errors="replace")
        return f"{text}: {clipped(start, _WIDTH)}"
    return text


def _line(event: events.Event | None, text: str) -> str:
    seq = event.seq if event and event.seq else ""
    return f"{seq:>6}  {clipped(text, 5 * _WIDTH)}"


def _block(margin: str, text: str) -> Iterator[str]:
    lines = text.replace("\r\n", "\n").rstrip().split("\n") if text.strip() else []
    if len(lines) > _LINES:
        lines[_LINES:] = [f"... {counted(len(lines) - _LINES, 'more line')}"]
    return (_line(None, margin + line.expandtabs(4)).rstrip() for line in lines)
