"""Throwaway programs that make a worker's first real one quick.

CPython specialises a function's bytecode only after several calls, so the fork server runs them many times. Each
worker then runs them once more, because a fork copies each page when it first writes to it.
"""

import msgspec

from ptc_workers.guest.runner import Runner
from ptc_workers.protocol import VERSION, Batch, Bindings, HostFrame, Run

# It clears what it printed. `_output` would otherwise join the built-ins, which undoes the specialising.
_PRINTING = """
import sys
rows = await asyncio.gather(tools.t(n="a"), tools.t(n=[2]))
for row in rows:
    print(f"{row['a']}")
sys.stdout.printed.clear()
{"sum": sum(row["a"] for row in rows)}
"""
_CALLING = """
n = 0
for _ in range(1):
    n = await tools.t(n=n)
n + 1
"""


class _ScriptedHost:
    def __init__(self, code: str, results: Batch) -> None:
        self._frames: list[HostFrame] = [
            Run(-1, code, "0", 1 << 20, Bindings(["t"], []), version=VERSION),
            results,
        ]

    def send(self, payload: bytes) -> None:
        pass

    def receive(self, *, soon: bool = False) -> bytes:
        return msgspec.json.encode(self._frames.pop(0))


def warm_up(runner: Runner, times: int = 1) -> None:
    """The runner forgets each program. It has to be given its real wire afterwards."""
    rows = Batch([(1, {"a": 1}, None), (2, {"a": 2}, None)])
    for code, results in [(_PRINTING, rows), (_CALLING, Batch([(1, 1, None)]))] * times:
        runner.attach(_ScriptedHost(code, results))
        runner.serve_one()
        runner.reset()
