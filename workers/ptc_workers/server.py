"""The fork server: a clean interpreter that loads everything once, then forks a confined worker on demand.

After one frame with its `Report`, it only listens. Each order is four bytes: zero, with a socket attached,
asks for a worker on that socket, and a process id asks for that worker's end. A worker is reaped only on
such an order, so its id cannot pass to another process while the host still uses it.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
from typing import NoReturn

import msgspec

from ptc_workers import confine, packages, scratch
from ptc_workers.confine import paths
from ptc_workers.guest import pictures
from ptc_workers.guest.runner import Runner
from ptc_workers.guest.warm_up import warm_up
from ptc_workers.protocol import ORDER_BYTES, Ready
from ptc_workers.wire import Channel, WireError

_COMMON = "collections dataclasses datetime decimal functools itertools math re string textwrap typing"
_REAP_MS = 50
_WARM_UPS = 8


def main(control: socket.socket, scratch_root: str, confinement: str, policy: str, *imports: str) -> NoReturn:
    runner = Runner(imports, enforce_policy=policy == "on")
    for module in _COMMON.split():
        importlib.import_module(module)
    root = scratch_root or None
    try:
        backend = confine.load(confinement, root)
        backend.prepare(imports)
        runner.files.use_packages(paths.import_packages(imports))
        pictures.install(runner.show)
        report = confine.probe(backend, root, threads=bool(imports))
    except (ImportError, ValueError, OSError) as error:
        hint = "; install it beside ptc, or take it out of `imports` (--import)" * isinstance(
            error, ImportError
        )
        report = confine.Report(backend=confinement, level="none", gaps=[], refusal=f"{error}{hint}")
    for name in os.environ.keys() - {"TZ"}:
        del os.environ[name]
    if not report.refusal:
        # A program replaces standard error, and this process still needs its own.
        with contextlib.redirect_stderr(sys.stderr):
            warm_up(runner, _WARM_UPS)
    gc.freeze()
    with contextlib.suppress(ConnectionError):
        Channel(control).send(msgspec.json.encode(report))
        if not report.refusal:
            _take_orders(control, backend, runner, root)
    if root:
        scratch.remove(root)
    os._exit(0)


def _take_orders(
    control: socket.socket, backend: confine.Confinement, runner: Runner, root: str | None
) -> None:
    channel = Channel(control)
    living: set[int] = set()
    dying: set[int] = set()
    try:
        while True:
            if dying and not channel.wait(_REAP_MS):
                dying = _reap(dying, root)
                continue
            order, descriptors, _, _ = socket.recv_fds(control, ORDER_BYTES, 1)
            if not order:
                return
            if descriptors:
                with socket.socket(fileno=descriptors[0]) as connection, contextlib.suppress(BlockingIOError):
                    if not (pid := os.fork()):
                        control.close()
                        _work(connection, backend, runner, root)
                    living.add(pid)
            elif (pid := int.from_bytes(order)) in living:
                os.kill(pid, signal.SIGKILL)
                living.remove(pid)
                dying.add(pid)
            dying = _reap(dying, root)
    finally:
        for pid in living:
            os.kill(pid, signal.SIGKILL)
        for pid in living | dying:
            os.waitpid(pid, 0)


def _reap(dying: set[int], root: str | None) -> set[int]:
    """Delete the scratch directories of the workers that have ended. Returns the others."""
    ended = {pid for pid in dying if os.waitpid(pid, os.WNOHANG)[0]}
    for pid in ended if root else ():
        scratch.remove(scratch.path_of(str(root), pid))
    return dying - ended


def _work(
    connection: socket.socket, backend: confine.Confinement, runner: Runner, root: str | None
) -> NoReturn:
    try:
        os.dup2(1, 2)  # The server's standard error is the host's.
        channel = Channel(connection)
        runner.files.router.scratch = own = scratch.enter(root) if root else None
        packages.enter_worker()
        backend.apply()
        warm_up(runner)
        runner.attach(channel)
        channel.send(msgspec.json.encode(Ready(os.getpid(), own, packages.loaded.address_bytes)))
        with contextlib.suppress(WireError):
            while True:
                runner.serve_one()
    finally:
        os._exit(1)
