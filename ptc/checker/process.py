"""The checking process. It loads what mypy needs, confines itself, and only then reads a request."""

import contextlib
import dataclasses
import gc
import json
import os
import resource
import socket
import sys
from pathlib import Path
from typing import Any

from ptc_workers import confine
from ptc_workers.wire import Channel, WireError

MEMORY_BYTES = 2 << 30
# Twice the usual, since a program that compiles nests less deeply than mypy's walk over it.
_RECURSION_LIMIT = 2000
_COLLECT_AFTER_MS = 10


def main(connection: socket.socket, cache: str, confinement: str) -> None:
    """Answer each request with findings or an error. The host ends the process after an error."""
    channel = Channel(connection)
    # mypy prints a report when it crashes, which belongs neither in the host's terminal nor in its logs.
    sys.stderr = sys.stdout
    with contextlib.suppress(WireError, ConnectionError):
        try:
            _serve(channel, Path(cache), confinement)
        except (Exception, SystemExit) as error:
            channel.send(json.dumps({"error": f"{type(error).__name__}: {error}"[:200]}).encode())
    os._exit(0)


def _serve(channel: Channel, cache: Path, confinement: str) -> None:
    # Nearly all that is allocated at the start lasts, so collecting then is wasted time.
    gc.disable()
    from ptc_sdkgen.check.contract import Contract, Tool, read_tools
    from ptc_sdkgen.check.inference import Inference
    from ptc_sdkgen.check.library import load_library
    from ptc_sdkgen.check.rules import check

    inference = Inference(load_library(cache))
    _confine(confinement)
    loaded: dict[str, Tool] = {}
    while True:
        request: dict[str, Any] = json.loads(channel.receive())
        keys: dict[str, str] = request["keys"]
        if "source" in request:
            tools = {path: loaded[key] for path, key in keys.items()}
            contract = Contract(tools, request["sources"], request["modules"])
            findings = check(inference, contract, request["source"], request["defined"])
        else:
            if request["forget"]:
                loaded.clear()
            loaded |= {keys[path]: tool for path, tool in read_tools(inference, **request["sdk"]).items()}
            findings = []
        channel.send(json.dumps({"findings": list(map(dataclasses.asdict, findings))}).encode())
        # The program that was just checked is starting, and should not have to share a processor with this.
        channel.wait(_COLLECT_AFTER_MS)
        inference.collect_garbage()


def _confine(confinement: str) -> None:
    backend = confine.load(confinement)
    backend.prepare([])
    sys.setrecursionlimit(_RECURSION_LIMIT)
    # macOS refuses to lower this limit, and an inherited limit may be lower already.
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    backend.apply()
