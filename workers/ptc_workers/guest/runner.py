"""Runs one session's programs, one after another, in one namespace."""

import asyncio
import builtins
import contextlib
import contextvars
import decimal
import gc
import inspect
import json
import linecache
import mmap
import sys
import types
import warnings
from collections.abc import Sequence
from typing import Any

import msgspec

from ptc_workers.guest import answer, file_use, policy, trouble
from ptc_workers.guest.calls import gather
from ptc_workers.guest.compiler import ECHO, VALUE, Exposure, Program, compile_program, names_in, nested_code
from ptc_workers.guest.failure import describe_failure, failure_at, syntax_failure
from ptc_workers.guest.hashing import StableHashes, order_digests
from ptc_workers.guest.isolation import REFLECTIVE, Leftovers, needs
from ptc_workers.guest.link import Link, Wire
from ptc_workers.guest.loop import Loop, Stuck
from ptc_workers.guest.scout.scout import look_ahead
from ptc_workers.guest.sdk import LookupText, Sdk
from ptc_workers.guest.source import filename, line_in, parse
from ptc_workers.guest.tool_names import Reached, ToolNames
from ptc_workers.guest.unawaited import Unawaited
from ptc_workers.guest.values import render
from ptc_workers.modules import AVAILABLE
from ptc_workers.protocol import (
    EVERYTHING,
    Abort,
    Done,
    Failure,
    Hold,
    Inspect,
    Look,
    Needs,
    Outlook,
    Run,
    Wake,
)

_DYNAMIC = frozenset({"getattr", "vars", "eval", "exec", "attrgetter", "methodcaller"})
_BUILT_ON_NUMPY = frozenset({"pandas", "matplotlib"})
"""Programs that use these import NumPy as a matter of course."""
_REHEARSAL = "await tools.t(n=1)"
"""Compiled on `Wake` and never run, to bring the compiler back into the processor's caches."""
_RESERVE_BYTES = 16 << 20
_OWN_FRAMES = 30
_DATA = (str, int, float, bool, type(None))


class Runner:
    """Made once in the fork server, where it takes over the interpreter; each worker inherits a copy."""

    def __init__(self, imports: Sequence[str], enforce_policy: bool) -> None:
        self._link = link = Link()
        self._loop = Loop(link.clock, link)
        self._sdk = Sdk(link)
        self._hashes = StableHashes()
        self.files, self.show = self._sdk.files, self._sdk.show
        link.scout = self._look_ahead
        self._enforce_policy = enforce_policy
        packages = {name.partition(".")[0] for name in imports}
        self._companions = {"numpy"} if packages & _BUILT_ON_NUMPY else set()
        self._modules = AVAILABLE | {"tools", "__future__"} | packages
        # Packages read their caller's variables, as in pandas' `frame.query("price > @limit")`.
        self._reflective = REFLECTIVE | packages
        self._tool_names = ToolNames(self._sdk, self._modules | self._companions)
        self._name = ""
        self._unawaited = Unawaited(link, self._loop)
        # Address space to give back when memory runs out, so that there is enough to say so.
        self._reserve = mmap.mmap(-1, _RESERVE_BYTES, mmap.MAP_PRIVATE)
        self.reset()

        sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
        self._loop.install()
        link.clock.install()
        link.random.install()
        link.guesses.install()
        self._hashes.install()
        self._tool_names.install()
        trouble.install(link.note_trouble)
        self.files.install(enforce_policy)
        vars(asyncio)["gather"] = gather
        self._unawaited.install()
        vars(builtins).update(self._sdk.names(), asyncio=asyncio, json=json, exit=sys.exit, quit=sys.exit)
        vars(builtins)[ECHO] = lambda value: print(value) if isinstance(value, LookupText) else None

    def reset(self) -> None:
        """Forget every program."""
        sys.modules["__main__"] = module = types.ModuleType("__main__")
        self._namespace = vars(module)
        self._namespace["__builtins__"] = builtins
        # One for all programs, so that settings such as the precision of `decimal` last as variables do.
        self._context = contextvars.Context()
        self._exposure = Exposure(self._reflective)
        self._leftovers = Leftovers(self._namespace)
        self._may_write: set[str] = set()
        vars(builtins).pop("_output", None)
        self._link.guesses.forget_results()

    def attach(self, wire: Wire) -> None:
        self._link.wire = wire
        # A fork forgets its running loop, and packages change the warning filters as they load.
        asyncio._set_running_loop(self._loop)
        vars(sys).update(__stdout__=self._link.stdout, __stderr__=self._link.stdout)
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", UserWarning)
        # Results are large trees without cycles, which the default threshold would walk again and again.
        gc.set_threshold(50_000, 20, 100)

    def serve_one(self) -> None:
        link = self._link
        run: Run | Inspect | Wake = link.receive()
        while type(run) is Wake:
            with contextlib.suppress(MemoryError, RecursionError):
                compile_program(parse(_REHEARSAL, "")[1], _REHEARSAL, "", {}, self._exposure)
            run = link.receive(soon=True)
        if isinstance(run, Inspect):
            link.send(Needs(self._needs(run)))
            return
        assert type(run) is Run
        if run.bindings:
            self._sdk.bind(run.bindings)
        answer.offer(run.answer)
        self._name = filename(run.run)
        self._sdk.begin(run)
        self._hashes.begin(run.run)
        link.begin(run)
        # An earlier program may have failed while it had them redirected.
        sys.stdout = sys.stderr = link.stdout
        done = self._run(run)
        link.end()
        link.stdout.flush()
        if link.stdout.printed:
            vars(builtins)["_output"] = "".join(link.stdout.printed)
            self._leftovers.note_builtin("_output")
        done.clock, done.troubled, done.left = link.clock.readings, link.troubled, self._leftovers.report()
        payload = msgspec.json.encode(done)
        if len(payload) > run.max_frame:
            message = (
                f"the value is {len(payload):,} bytes, and the limit is {run.max_frame:,}; it is kept in `_`"
            )
            failure = Failure("LIMIT", message)
            payload = msgspec.json.encode(Done(run.run, failure=failure, clock=done.clock, left=done.left))
        link.run = 0
        link.wire.send(payload)

    def _needs(self, asked: Inspect) -> list[str]:
        try:
            return needs(parse(asked.code, "", asked.version)[1], self._namespace.keys(), self._reflective)
        except (SyntaxError, ValueError):
            return []
        except (RecursionError, MemoryError):
            return [EVERYTHING]

    def _look_ahead(self, look: Look) -> Outlook:
        if look.bindings:
            self._sdk.bind(look.bindings)
        # The scout computes with the program's settings for `decimal`, in a copy of them.
        with decimal.localcontext(self._context.copy().run(decimal.getcontext)):
            return look_ahead(look, self._namespace, self._sdk, self._tool_names, self._loop)

    def _run(self, run: Run) -> Done:
        try:
            source, tree = parse(run.code, self._name, run.version)
            trouble.watch_handlers(tree, source)
            answer.route_calls(tree, source)
            self._link.guesses.watch(tree, source)
            reached = (
                self._tool_names.rewrite(tree, source, self._namespace) if run.version > 1 else Reached()
            )
            program = compile_program(tree, source, self._name, self._namespace, self._exposure)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return Done(run.run, failure=syntax_failure(error, run.code))
        linecache.cache[self._name] = (len(source), None, source.splitlines(keepends=True), self._name)
        nested = list(nested_code(program.code))
        inner = names_in(nested)
        mentioned = inner.union(program.code.co_names, reached.names)
        if self._enforce_policy:
            try:
                working = self.files.working_names("tempfile" in mentioned)
                more = self._companions.union(reached.modules) if run.version > 1 else None
                modules = self._modules | more if more else self._modules
                policy.enforce(source, mentioned, modules, self._namespace.keys(), working)
            except policy.PolicyError as error:
                failure = describe_failure(error, self._name)
                failure.message += " Nothing ran."
                return Done(run.run, failure=failure)

        ready, namespace = vars(builtins), self._namespace
        defined = [n for n in namespace.keys() & mentioned if namespace[n] is not ready.get(n, ready)]
        hold = Hold(run.run, source, sorted({*defined, *program.fast} & namespace.keys()))
        writes = self._can_write(source, mentioned)
        checked = run.check == "always" or (run.check == "writes" and writes)
        if checked:
            self._link.send(hold)
            if isinstance(self._link.receive(), Abort):
                return Done(run.run)
        self._exposure.add(mentioned, inner)
        self._leftovers.note_program(tree, [program.code, *nested], mentioned)
        if writes:
            self._may_write |= mentioned
        done = self._execute(program, run.run)
        done.order = order_digests(
            (self._namespace[name] for name in sorted(self._namespace.keys() & mentioned)), run.seed
        )
        if done.failure and not checked and run.check != "never" and "tools" in mentioned:
            done.checkable = hold
        return done

    def _can_write(self, source: str, mentioned: set[str]) -> bool:
        """Whether the program names a tool that writes, or something that an earlier one made from such."""
        writes = self._sdk.write_names
        if not writes or mentioned & writes or ("tools" in mentioned and mentioned & _DYNAMIC):
            return bool(writes)
        if self.files.workspace.tools.write and file_use.may_write(source, mentioned):
            return True
        return any(_holds_code(self._namespace.get(name)) for name in mentioned & self._may_write)

    def _execute(self, program: Program, run: int) -> Done:
        done = Done(run)
        self._unawaited.begin()
        waiting = None
        try:
            try:
                value = self._context.run(program.start, self._namespace)
                if program.code.co_flags & inspect.CO_COROUTINE:
                    value = self._await(waiting := value)
                value = self._namespace.pop(VALUE, value)
                if hasattr(type(value), "__await__"):
                    value = self._await(value)
            except answer.Answered as answered:
                value, done.types, done.answered = answered.value, answered.types, True
            done.failure = self._unawaited.failure(self._name, self._namespace.values())
            if value is not None and not done.failure:
                self._namespace["_"] = value
                done.value, done.shown = render(str(value) if isinstance(value, LookupText) else value)
        except Stuck:
            line = line_in(self._name, getattr(waiting, "cr_frame", None))
            done.failure = failure_at(
                self._name, line, "the program waits for something that nothing will ever provide"
            )
        except MemoryError as error:
            self._reserve.close()
            done.failure = describe_failure(error, self._name)
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (0, None)):
                done.failure = describe_failure(error, self._name)
                done.failure.trace += self._tool_names.advice_for(error)
                done.failure.trace += file_use.advice_for(error, self.files.router)
        self._finish_files(done)
        done.unsent = self._link.end()
        self._loop.clear()
        self._namespace.pop(VALUE, None)
        done.images, done.guesses = self._sdk.images, self._link.guesses.found()
        return done

    def _finish_files(self, done: Done) -> None:
        """Save the files that are still open if the program ended well, and otherwise discard them."""
        try:
            if not done.failure:
                self.files.finish()
        except (Exception, policy.PolicyError) as error:
            done.value, done.shown, done.answered = None, None, False
            done.failure = describe_failure(error, self._name)
        if done.failure:
            self.files.abandon()

    def _await(self, awaitable: Any) -> Any:
        async def guarded() -> Any:
            try:
                return await awaitable
            except MemoryError:
                self._reserve.close()
                raise

        return self._loop.run_until_complete(self._loop.create_task(guarded(), context=self._context))


def _holds_code(value: Any) -> bool:
    """Whether a value may hold functions or tools. Only the first item at each level is looked at."""
    for _ in range(8):
        if type(value) is dict:
            value = next(iter(value.values()), None)
        elif type(value) in (list, tuple, set):
            value = next(iter(value), None)
    return not isinstance(value, (*_DATA, types.ModuleType))
