"""Turns a session's events into a record for each call, when it arrives and when it has ended."""

from collections.abc import Callable, Iterable

from ptc.log import events
from ptc.log.history import CallRecord
from ptc.log.journal import Journal
from ptc_workers.protocol import Request

Watcher = Callable[[CallRecord], object]


class CallFeed:
    """A subscriber that tells `watchers`, a list that its owner may change at any time."""

    def __init__(self, journal: Journal, watchers: list[Watcher]) -> None:
        self._journal, self._watchers = journal, watchers
        self._open: dict[tuple[int, int], Request] = {}

    def __call__(self, event: events.BaseEvent) -> None:
        match event:
            case events.Stepped() | events.Resumed():
                self._arrived(event.run, event.calls)
            case events.RunStarted(call=Request() as request):
                self._arrived(event.run, [request])
            case events.CallEnded() if (event.run, event.n) in self._open:
                self._tell(event.run, self._open.pop((event.run, event.n)), event.args, event.status)

    def _arrived(self, run: int, requests: Iterable[Request]) -> None:
        # Writing the results so far lets the redactor learn their secrets, which the arguments may hold.
        self._journal.flush()
        for request in requests:
            self._open[run, request.n] = request
            self._tell(run, request, None, "pending")

    def _tell(self, run: int, request: Request, changed: object, status: events.Status) -> None:
        args = self._journal.redactor.value(request.args if changed is None else changed)
        record = CallRecord(
            request.tool, args, status, f"{self._journal.id}:{run}.{request.n}", request.line or None
        )
        for watcher in self._watchers:
            watcher(record)
