"""The shapes of the results in logs, for the tools that declare none."""

from collections.abc import Iterable

import msgspec

from ptc.log.events import BaseEvent, CallEnded, Event, RunStarted, Stepped
from ptc_sdkgen import Sdk
from ptc_sdkgen.shapes import Shapes
from ptc_workers.protocol import Request


class ResultFinder:
    """Pairs each call's result with its request, as the events of a log go by."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, int], Request] = {}

    def result_in(self, event: BaseEvent) -> tuple[Request, msgspec.Raw] | None:
        """If the event is the end of a call that gave plain JSON data, and was not made with `.raw`."""
        if type(event) is Stepped:
            for request in event.calls:
                self._open[event.run, request.n] = request
        elif type(event) is CallEnded:
            asked = self._open.pop((event.run, event.n), None)
            if asked and event.gave_result and not (asked.raw or event.types):
                return asked, event.value
        elif type(event) is RunStarted and event.call:
            self._open[event.run, event.call.n] = event.call
        return None


class ShapeReader:
    def __init__(self) -> None:
        self.shapes = Shapes()
        self._finder = ResultFinder()

    def read(self, sdk: Sdk, events: Iterable[Event]) -> Shapes:
        """Take in more of a log, or another whole one."""
        for request, value in filter(None, map(self._finder.result_in, events)):
            spec = sdk.specs.get(request.tool)
            if spec and self.shapes.wants(request.tool, spec, request.args):
                self.shapes.observe(request.tool, spec, request.args, msgspec.json.decode(value))
        return self.shapes
