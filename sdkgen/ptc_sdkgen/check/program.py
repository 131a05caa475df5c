"""A program's syntax tree, with each node's parent and each name's bindings."""

import ast
import functools
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# Names that no program can spell: a value of unknown type, and a function from anything to `str`.
ANY, FORMAT = "<any>", "<format>"

_SCOPES = frozenset({ast.Module, ast.ClassDef, *FUNCTIONS, *COMPREHENSIONS})
_NAMING: tuple[type[Any], ...] = (
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
    *(ast.ExceptHandler, ast.MatchAs, ast.MatchStar),
)
_WITHOUT_NODES = frozenset({"attr", "ctx", "id", "kind", "op", "ops", "type_comment"})


class Program:
    """The tree has no annotations: Python ignores them, so a wrong one must not mislead mypy.

    Each expression's `col_offset` is a serial number, by which its type is found again in mypy's tree.
    """

    def __init__(self, source: str, defined: Collection[str]) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(source)
        self.defined = frozenset(defined)
        self.parent: dict[ast.AST, ast.AST] = {}
        self.shared: set[str] = set()
        """The names declared `global` or `nonlocal`."""
        self._nodes: defaultdict[type, list[Any]] = defaultdict(list)
        self._bindings: defaultdict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._index()
        for name, node in self._binders():
            self._bindings[self.scope(node), name].append(node)
        self._reads: defaultdict[str, list[ast.Name]] = defaultdict(list)
        for read in self.all(ast.Name):
            if type(read.ctx) is ast.Load:
                self._reads[read.id].append(read)

    @property
    def would_crash_mypy(self) -> bool:
        """mypy assumes that these mistakes, which Python's parser lets through, have been refused."""
        jumps: list[ast.AST] = [*self.all(ast.Break), *self.all(ast.Continue)]
        starred = [self.parent[star] for star in self.all(ast.MatchStar)]
        return not all(map(self._is_in_loop, jumps)) or len(set(starred)) < len(starred)

    def _is_in_loop(self, statement: ast.AST) -> bool:
        for child, parent in self.ancestry(statement):
            if type(parent) in _SCOPES:
                break
            if isinstance(parent, ast.For | ast.AsyncFor | ast.While) and child not in parent.orelse:
                return True
        return False

    def all(self, kind: type[Node]) -> list[Node]:
        return self._nodes[kind]

    def ancestry(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Pairs of child and parent, from `node` up to the module."""
        while parent := self.parent.get(node):
            yield node, parent
            node = parent

    def scope(self, node: ast.AST) -> ast.AST:
        """The module, class, function or comprehension in which `node` is evaluated or bound."""
        parent = self.parent[node]
        leaks = type(parent) is ast.NamedExpr and parent.target is node
        below = None
        while True:
            if type(parent) in _SCOPES and not (
                isinstance(parent, COMPREHENSIONS) and (leaks or below is parent.generators[0].iter)
            ):
                return parent
            below, node, parent = node, parent, self.parent[parent]

    def bindings(self, name: ast.Name) -> list[ast.AST]:
        """Each node that binds the variable that `name` means; none if the program never does."""
        scope = self.scope(name)
        while (scope, name.id) not in self._bindings:
            if scope is self.tree:
                return []
            scope = self.scope(scope)
            while isinstance(scope, ast.ClassDef):
                scope = self.scope(scope)
        return self._bindings[scope, name.id]

    def uses(self, name: str, binding: ast.AST) -> list[ast.Name]:
        """Each read of the variable `name` that `binding` binds."""
        return [node for node in self.reads(name) if binding in self.bindings(node)]

    def reads(self, name: str) -> list[ast.Name]:
        """Each read of `name`, in any scope."""
        return self._reads[name]

    def assigned(self, target: ast.AST) -> ast.AST:
        """The expression that `target` gets its value from, or else the statement that binds it."""
        for _, parent in self.ancestry(target):
            match parent:
                case ast.Assign([ast.Tuple(left)], ast.Tuple(right)) if target in left and _pairs(
                    left, right
                ):
                    return next(value for name, value in zip(left, right, strict=True) if name is target)
                case ast.Assign(value=value) | ast.AugAssign(value=value) | ast.NamedExpr(value=value):
                    return value
                case ast.For(iter=value) | ast.comprehension(iter=value) | ast.withitem(context_expr=value):
                    return value
                case ast.stmt():
                    break
        return parent

    def top_level(self) -> dict[str, list[ast.AST]]:
        return {name: nodes for (scope, name), nodes in self._bindings.items() if scope is self.tree}

    def is_builtin(self, node: ast.AST, *names: str) -> bool:
        return (
            isinstance(node, ast.Name)
            and node.id in names
            and node.id not in self.defined
            and not self.bindings(node)
        )

    def _index(self) -> None:
        parents, pending = self.parent, list[Any]([self.tree])
        for serial, node in enumerate(pending):
            if type(node) is ast.JoinedStr or not isinstance(node, ast.expr):
                self._simplify(node)
            node.col_offset = serial
            kind: type = type(node)
            self._nodes[kind].append(node)
            for field in _child_fields(kind):
                value = getattr(node, field)
                for child in value if type(value) is list else (value,):
                    if isinstance(child, ast.AST):
                        parents[child] = node
                        pending.append(child)

    def _simplify(self, node: Any) -> None:
        kind = type(node)
        if kind is ast.arg:
            node.annotation = None
        elif kind in FUNCTIONS:
            node.returns = None
        elif kind is ast.JoinedStr:
            # mypy would check a chain of `format` and `join` calls, at several times the cost.
            fields = [part for part in node.values if type(part) is ast.FormattedValue]
            node.__class__, node.func, node.keywords = ast.Call, name_at(FORMAT, node), []
            node.args = [part for field in fields for part in (field.value, field.format_spec) if part]
        elif kind is ast.AnnAssign:
            node.__class__ = ast.Assign if node.value else ast.Pass
            node.targets, node.type_comment = [node.target], None
        elif kind is ast.ClassDef:
            # A class may gain any attribute and any constructor from its decorators and bases.
            node.bases, node.decorator_list, node.keywords = [name_at(ANY, node)], [], []
        elif kind in (ast.Global, ast.Nonlocal):
            self.shared.update(node.names)
            node.__class__ = ast.Pass

    def _binders(self) -> Iterator[tuple[str, ast.AST]]:
        yield from ((node.id, node) for node in self.all(ast.Name) if type(node.ctx) is not ast.Load)
        yield from ((node.arg, node) for node in self.all(ast.arg))
        yield from ((bound_name(node), node) for node in self.all(ast.alias))
        yield from ((node.rest, node) for node in self.all(ast.MatchMapping) if node.rest)
        yield from ((node.name, node) for kind in _NAMING for node in self.all(kind) if node.name)


@functools.cache
def _child_fields(kind: type[ast.AST]) -> list[str]:
    return [] if kind is ast.Constant else [field for field in kind._fields if field not in _WITHOUT_NODES]


def _pairs(left: list[ast.expr], right: list[ast.expr]) -> bool:
    """Whether `left = right` is the same as one assignment after another. mypy takes even a swap so."""
    read = {node.id for value in right for node in ast.walk(value) if isinstance(node, ast.Name)}
    return (
        len(left) == len(right)
        and ast.Starred not in map(type, left + right)
        and read.isdisjoint(map(last_name, left))
    )


def name_at(name: str, model: ast.AST) -> ast.Name:
    """A new name on the line of `model`, with no serial number."""
    node = ast.copy_location(ast.Name(name, ast.Load()), model)
    node.col_offset = -1
    return node


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def text_of(node: ast.AST | None) -> str | None:
    """The value of a string literal."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def last_name(node: ast.AST | None) -> str | None:
    """`b`, for `b` or `a.b`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None
