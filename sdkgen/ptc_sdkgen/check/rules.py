"""Finds the type errors that stop a program before it runs, and the hints to show if it fails."""

import ast
from collections.abc import Collection, Coroutine, Iterator

from mypy import types

from ptc_sdkgen.check import guards
from ptc_sdkgen.check.arguments import Arguments, did_you_mean, listed, quoted
from ptc_sdkgen.check.certainty import TypeCertainty
from ptc_sdkgen.check.contract import Contract, fields_of
from ptc_sdkgen.check.finding import Finding
from ptc_sdkgen.check.inference import Inference
from ptc_sdkgen.check.program import COMPREHENSIONS, FORMAT, Program, last_name, name_at, text_of
from ptc_sdkgen.check.references import bare_names, exists, references

MAX_CERTAIN = 100
MAX_HINTS = 10

# The errors of mypy's that predict an exception. The rest are about annotations and style.
_HINTS = frozenset({"attr-defined", "call-arg", "index", "name-defined", "operator", "union-attr"})
_NOISE = ('"object"', "Never", "Invalid index type", "Module has no", "Coroutine[")
_CALL_ERRORS = guards.CATCH_ALL | {"ToolError"}
_MISSING_TOOL_ERRORS = _CALL_ERRORS | {"AttributeError", "ImportError"}
_MISSING_KEY_ERRORS = frozenset({"KeyError", "LookupError"})
_LOOPS = (ast.For, ast.AsyncFor, ast.While, *COMPREHENSIONS)
_NEEDING_VALUES = (FORMAT, "dumps", "enumerate", "len", "list", "loads", "print", "sorted", "str", "sum")


def check(inference: Inference, contract: Contract, source: str, defined: Collection[str]) -> list[Finding]:
    """The findings in a program, by line. `defined` are the names that earlier runs left."""
    # The worker reports a program that does not compile.
    try:
        program = Program(source, defined)
    except (SyntaxError, ValueError):
        return []
    if program.would_crash_mypy:
        return []
    certain: dict[Finding, None] = {}
    hints: dict[Finding, None] = {}
    for finding in _Check(inference, contract, program).findings():
        (certain if finding.certain else hints)[finding] = None
        if len(certain) == MAX_CERTAIN:
            break
    return sorted([*certain, *list(hints)[:MAX_HINTS]], key=lambda finding: finding.line)


class _Check:
    def __init__(self, inference: Inference, contract: Contract, program: Program) -> None:
        self._program = program
        self._tools = contract.tools
        self._calls: dict[ast.Call, str] = {}
        self._unknown: list[tuple[ast.expr | ast.alias, str]] = []
        self._bare_writes = [name for name in bare_names(program, contract) if self._tools[name.path].writes]
        callees = {}
        for node, path, raw in references(program, contract):
            call = program.parent[node]
            called = isinstance(call, ast.Call) and call.func is node
            if path in contract.tools and isinstance(call, ast.Call) and called:
                self._calls[call] = path
                if not raw:
                    call.func = name_at(f"<{path}>", node)
                    program.parent[call.func] = call
                    callees[call.func.id] = contract.tools[path].callee
            elif called or not exists(contract, path):
                self._unknown.append((node, path))
        self._inferred = inference.infer(program, callees)
        self._certainty = TypeCertainty(program, self._inferred, self._calls)

    def findings(self) -> Iterator[Finding]:
        for node, path in self._unknown:
            if not guards.looks_for_tool(self._program, path):
                certain = not self._handled(node, _MISSING_TOOL_ERRORS)
                yield Finding(
                    node.lineno, f"{f'tools.{path[:200]}'.removesuffix('.')} is not a tool", certain, path
                )
        for node, path, _ in self._bare_writes:
            call = self._program.parent[node]
            if isinstance(call, ast.Call) and call.func is node:
                certain = not self._handled(node, guards.CATCH_ALL | {"NameError"})
                message = f"{last_name(node)} is not defined; to call the tool, write tools.{path}"
                yield Finding(node.lineno, message, certain, path)
        for call, path in self._calls.items():
            yield from self._arguments(call, path)
            yield from self._not_awaited(call, path)
        for read in self._program.all(ast.Subscript):
            yield from self._missing_key(read)
        yield from self._hints()

    def _arguments(self, call: ast.Call, path: str) -> Iterator[Finding]:
        for node, message, premise, possible in Arguments(self._inferred, path, self._tools[path]).problems(
            call
        ):
            certain = (
                not possible
                and (premise is None or self._certainty.is_certain(premise))
                and not self._handled(call, _CALL_ERRORS)
            )
            yield Finding(node.lineno, message, certain, path)

    def _not_awaited(self, call: ast.Call, path: str) -> Iterator[Finding]:
        program = self._program
        node: ast.AST = call
        while isinstance(parent := program.parent[node], ast.List | ast.Tuple | ast.ListComp):
            node = parent
        match parent:
            case ast.Expr():
                lost = node is not call or not _is_result(program, parent)
            case ast.Assign([ast.Name(name) as target]):
                lost = not program.uses(name, target) and name not in program.shared
            case ast.Subscript(value) | ast.For(iter=value) | ast.comprehension(iter=value):
                lost = value is call
            case ast.Attribute(attr=name):
                lost = node is call and not hasattr(Coroutine, name)
            case ast.Call(function):
                lost = node is call and last_name(function) in _NEEDING_VALUES
            case _:
                lost = False
        if lost:
            yield Finding(call.lineno, f"tools.{path}() is never awaited; put `await` before it", True)

    def _missing_key(self, read: ast.Subscript) -> Iterator[Finding]:
        program, key = self._program, text_of(read.slice)
        if key is None or not (
            isinstance(read.ctx, ast.Load) or isinstance(program.parent[read], ast.AugAssign)
        ):
            return
        present = [t for t in self._inferred.members(read.value) if not isinstance(t, types.NoneType)]
        shapes = [fields_of(t) for t in present if isinstance(t, types.TypedDictType) and key not in t.items]
        if not present or len(shapes) < len(present) or key in self._certainty.own_keys:
            return
        if next(guards.handlers(program, read, _MISSING_KEY_ERRORS), None):
            return
        closed = all(shape.closed for shape in shapes)
        certain = (
            closed
            and self._certainty.is_certain(read.value)
            and not guards.looks_at_shape(program, read)
            and not self._handled(read, guards.CATCH_ALL)
        )
        keys = dict.fromkeys(name for shape in shapes for name in shape.types)
        subject = read.value.id if isinstance(read.value, ast.Name) else "this result"
        hint = did_you_mean(key, keys) or f"; its keys are {listed(keys)}"
        message = f"{subject} {'has no' if certain else 'may have no'} key {quoted(key)}{hint}"
        yield Finding(read.lineno, message, certain, self._certainty.tool_behind(read.value))

    def _hints(self) -> Iterator[Finding]:
        for error in self._inferred.errors:
            predicts = error.severity == "error" and error.code and error.code.code in _HINTS
            if predicts and not any(noise in error.message for noise in _NOISE):
                yield Finding(error.line, error.message[:200])

    def _handled(self, node: ast.AST, errors: Collection[str]) -> bool:
        """Whether the program catches the error at `node`, and catching it does not leave writes half done.

        A handler that tries another tool is a deliberate fallback. One that carries on is harmless only if the error
        skips no write, and is not itself one write among several.
        """
        is_write = isinstance(node, ast.Call) and self._tools[self._calls[node]].writes
        repeats = is_write and any(isinstance(up, _LOOPS) for _, up in self._program.ancestry(node))
        for covered, instead in guards.handlers(self._program, node, errors):
            if self._calls_in(instead):
                return True
            others = self._calls.keys() if is_write else self._calls_in(covered)
            if not repeats and not any(self._tools[self._calls[c]].writes for c in others if c is not node):
                return True
        return False

    def _calls_in(self, code: Collection[ast.AST]) -> list[ast.Call]:
        return [call for call in self._calls if any(up in code for up, _ in self._program.ancestry(call))]


def _is_result(program: Program, statement: ast.Expr) -> bool:
    """Whether `statement` gives the program its value, which is awaited if need be."""
    block = program.tree.body
    while isinstance(last := block[-1], ast.If) and "__name__" in ast.dump(last.test):
        block = last.body
    return last is statement
