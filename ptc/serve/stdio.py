"""MCP over this process's standard input and output."""

import contextlib
import os
from typing import Any, Self

from mcp.server.stdio import stdio_server

from ptc.serve.gateway import Gateway
from ptc.sources.threads import in_daemon_thread


async def serve_stdio(gateway: Gateway, input: int, output: int) -> None:
    """Serve one client on two descriptors, until its input ends."""
    pipes: Any = _Pipes(input, output)
    async with stdio_server(pipes, pipes) as (reader, writer):
        await gateway.run(reader, writer, gateway.create_initialization_options())


class _Pipes:
    """The part of an async file that the `mcp` package uses. Its own cannot be cancelled while it reads."""

    def __init__(self, input: int, output: int) -> None:
        self._input, self._output = os.fdopen(input, "rb"), output

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if line := await in_daemon_thread(self._input.readline):
            return line.decode("utf-8-sig", "replace")
        raise StopAsyncIteration

    async def write(self, text: str) -> None:
        def write_all() -> None:
            # A client that has gone has closed the input too, which ends the serving.
            with contextlib.suppress(BrokenPipeError), open(self._output, "wb", closefd=False) as output:
                output.write(text.encode())

        await in_daemon_thread(write_all)

    async def flush(self) -> None:
        pass
