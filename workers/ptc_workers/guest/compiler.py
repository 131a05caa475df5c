"""Turns a program's tree into code that runs in the session's namespace and leaves a value.

Most programs compile as a module, which gives CPython's own meaning for free. Two kinds are wrapped in a
function whose names are declared global: those with a `return` inside a top-level block, and those with a
top-level loop, whose variables run twice as fast as locals and are written back when the program ends. A variable
becomes a local only if nothing in the session could tell the difference.
"""

import ast
import builtins
import dis
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ptc_workers.guest.syntax import call_node, located, own_statements

VALUE = "__value__"
ECHO = "__echo__"
_KEEP, _LOCALS = "__keep__", "__locals__"

_AWAIT = re.compile(r"\bawait\b")
_SCALARS = (int, float, str, bool, type(None))
_OWN_LOCALS = inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS


class Program(NamedTuple):
    code: CodeType
    fast: frozenset[str] = frozenset()
    """The top-level variables that are locals while it runs."""

    def start(self, namespace: dict[str, Any]) -> Any:
        """Run it. Returns a coroutine if the program is one; its value is returned or left under `VALUE`."""
        if not self.fast:
            return eval(self.code, namespace)

        def keep(variables: Mapping[str, Any]) -> None:
            for name in self.fast:
                if name in variables:
                    namespace[name] = variables[name]
                else:
                    namespace.pop(name, None)

        parameters = self.code.co_varnames[2 : self.code.co_argcount]
        return FunctionType(self.code, namespace)(keep, locals, *[namespace[name] for name in parameters])


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The functions, classes and comprehensions inside `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def names_in(codes: Iterable[CodeType]) -> set[str]:
    """Every global, attribute and module that the code mentions."""
    return {name for code in codes for name in code.co_names}


class Exposure:
    """Which of a session's variables can be seen by code other than a program's own top level."""

    def __init__(self, reflective: Set[str]) -> None:
        self._reflective = reflective
        self._everything = False
        self._names: set[str] = set()

    def add(self, mentioned: Set[str], in_functions: Set[str]) -> None:
        """Note a program that is about to run."""
        self._everything = self._reflects(mentioned)
        self._names |= in_functions

    def private(self, names: Set[str], mentioned: Set[str] = frozenset()) -> set[str]:
        """Those of `names` that neither earlier programs expose, nor one that mentions `mentioned`."""
        return set() if self._reflects(mentioned) else set(names) - self._names

    def _reflects(self, mentioned: Set[str]) -> bool:
        return self._everything or any(name.partition(".")[0] in self._reflective for name in mentioned)


def compile_program(
    tree: ast.Module, source: str, name: str, namespace: Mapping[str, Any], exposure: Exposure
) -> Program:
    """Changes `tree`. Raises `SyntaxError`."""
    _capture_value(tree.body)
    statements = list(own_statements(tree.body))
    returns = any(isinstance(statement, ast.Return) for statement in statements)
    hot = _local_candidates(statements, source, namespace)
    hot = hot and exposure.private(hot)
    if not returns and (
        not hot or ast.get_docstring(tree) is not None or any(map(_needs_module, statements))
    ):
        return _as_module(tree, name)

    _fit_into_function(statements)
    draft = _function(tree, name, "async def", [], [])
    if draft.co_flags & inspect.CO_ASYNC_GENERATOR:
        line = next(node.lineno for node in ast.walk(tree) if isinstance(node, ast.Yield))
        raise SyntaxError("'yield' outside function", (name, line, 1, None))
    inner = list(nested_code(draft))
    fast = hot.intersection(draft.co_varnames) - names_in(inner) - set(draft.co_cellvars)
    fast -= {code.co_name for code in inner}
    fast = exposure.private(fast, names_in([draft, *inner]))
    if not fast and not returns:
        return _as_module(tree, name)
    declared = sorted({*draft.co_varnames, *draft.co_cellvars} - fast)
    # A program that awaits nothing runs in no task, where `asyncio.all_tasks()` would find it.
    keyword = "async def" if dis.opmap["SEND"] in draft.co_code[::2] else "def"
    if not fast:
        code = _function(tree, name, keyword, [], declared)
        # Without locals of its own, `locals()`, `eval` and `exec` see the namespace, as in a module.
        return Program(code.replace(co_flags=code.co_flags & ~_OWN_LOCALS))
    parameters = [_KEEP, _LOCALS, *sorted(fast & namespace.keys())]
    return Program(_function(tree, name, keyword, parameters, declared), frozenset(fast))


def _as_module(tree: ast.Module, name: str) -> Program:
    return Program(compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True))


def _capture_value(body: list[ast.stmt]) -> None:
    """Keep the last expression, also under a `__main__` guard, and print lookups that would be dropped."""
    for statement in body[:-1]:
        match statement:
            case ast.Expr(ast.Call(ast.Name("search_tools" | "describe")) as lookup):
                statement.value = call_node(ECHO, lookup, lookup)
    match body[-1] if body else None:
        case ast.Expr(value) | ast.Return(ast.expr() as value):
            body[-1] = located(ast.Assign([located(ast.Name(VALUE, ast.Store()), value)], value), body[-1])
        case ast.If(ast.Compare(ast.Name("__name__")), guarded):
            _capture_value(guarded)


def _local_candidates(statements: list[Any], source: str, namespace: Mapping[str, Any]) -> set[str]:
    """The names that top-level loops assign, and that would behave the same as locals."""
    names: set[str] = set()
    lines = source.split("\n")
    for loop in (statement for statement in statements if type(statement) in (ast.For, ast.While)):
        # A loop that awaits spends its time waiting anyway. Its text is much quicker to search than its tree.
        if not _AWAIT.search("\n".join(lines[loop.lineno - 1 : loop.end_lineno])):
            names.update(n.id for n in ast.walk(loop) if type(n) is ast.Name and type(n.ctx) is ast.Store)
    for statement in statements if names else ():
        # Reading an unset local raises another error than reading an unset global, and these could catch it.
        if isinstance(statement, ast.Try | ast.TryStar | ast.With | ast.AsyncWith):
            names.difference_update(node.id for node in ast.walk(statement) if type(node) is ast.Name)
    # The namespace keeps an earlier value until the program ends, so it must not matter when that is freed.
    return {name for name in names if name not in vars(builtins) and type(namespace.get(name)) in _SCALARS}


def _needs_module(statement: ast.AST) -> bool:
    """Whether a function would treat the statement differently: only a module fills `__annotations__`."""
    return isinstance(statement, ast.AnnAssign) or _imports_all(statement)


def _imports_all(statement: ast.AST) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*"


def _fit_into_function(statements: list[Any]) -> None:
    """Rewrite the two statements that a module allows and a function with global names does not."""
    for statement in statements:
        if isinstance(statement, ast.AnnAssign):
            statement.simple = 0
        elif _imports_all(statement):
            text = located(ast.Constant(ast.unparse(statement)), statement)
            statement.__class__, statement.value = ast.Expr, call_node("exec", statement, text)


def _function(
    tree: ast.Module, name: str, keyword: str, parameters: list[str], declared: list[str]
) -> CodeType:
    futures = [s for s in tree.body if isinstance(s, ast.ImportFrom) and s.module == "__future__"]
    body = [statement for statement in tree.body if statement not in futures]
    header = f"{keyword} program({', '.join(parameters)}):\n global {', '.join([*declared, '__name__'])}\n"
    module = ast.parse(header + (f" try: pass\n finally: {_KEEP}({_LOCALS}())" if parameters else " pass"))
    function: Any = module.body[0]
    if parameters:
        function.body[1].body = body
    else:
        function.body[1:] = body
    module.body[:0] = futures
    code = next(nested_code(compile(module, name, "exec", dont_inherit=True)))
    return code.replace(co_name="<module>", co_qualname="<module>")
