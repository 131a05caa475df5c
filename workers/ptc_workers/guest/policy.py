"""The language policy: it turns what could never work in a worker into an early error that says what to use.

It is no security boundary. With it switched off, the kernel refuses the same things, only less helpfully.
"""

import ast
import re
import sys
from collections.abc import Collection, Set
from typing import Any

from RestrictedPython.transformer import RestrictingNodeTransformer

from ptc_workers.guest.syntax import bound_name
from ptc_workers.modules import EXCLUDED
from ptc_workers.protocol import Need

_NO_THREADS = "programs have no threads; use asyncio.gather"
_INSTEAD = {
    "input": "nobody is there to answer",
    "breakpoint": "nobody is there to answer",
    "threading.Thread": _NO_THREADS,
    "threading.Timer": _NO_THREADS,
    "concurrent.futures.ThreadPoolExecutor": _NO_THREADS,
    "concurrent.futures.ProcessPoolExecutor": _NO_THREADS,
    "multiprocessing": _NO_THREADS,
}
_NAMES_BY_NEED: dict[Need, str] = {
    "files": """open io.open shutil tempfile glob fileinput aiofiles os.open os.listdir os.scandir os.walk os.stat
        os.mkdir os.makedirs os.remove os.unlink os.rmdir os.rename os.replace os.chdir os.chmod os.access
        os.path.exists os.path.isfile os.path.isdir os.path.getsize os.path.getmtime""",
    "network": """requests httpx aiohttp urllib3 socket ssl smtplib ftplib urllib.request http.client http.server
        asyncio.open_connection asyncio.start_server""",
    "commands": """subprocess pty os.system os.popen os.fork os.kill os.execv os.execvp
        asyncio.create_subprocess_exec asyncio.create_subprocess_shell""",
}
_NEEDS = {name: need for need, names in _NAMES_BY_NEED.items() for name in names.split()}
IN_SCRATCH = frozenset(_NAMES_BY_NEED["files"].split()) - {"aiofiles", "os.chdir", "os.chmod"}
"""The names that work on files in the scratch directory."""
IN_WORKSPACE = IN_SCRATCH - {
    f"os.{name}" for name in ("open", "remove", "unlink", "rmdir", "rename", "replace")
}
_BUILTINS = frozenset({"open", "input", "breakpoint"})
_SUSPECTS = frozenset(name.rpartition(".")[2] for name in [*_NEEDS, *_INSTEAD])
_IMPORTED = re.compile(r"from +([\w.]+) +import|import +(.*)")
_DOTTED = re.compile(r"[\w.]+")
_IMPORT_ERRORS = frozenset({"ImportError", "ModuleNotFoundError"})


class PolicyError(BaseException):
    """Not an `Exception`: a program that swallowed it would go on as if a file were missing."""

    def __init__(self, name: str, line: int | None = None, need: Need | None = None) -> None:
        instead = f": {_INSTEAD[name]}" if name in _INSTEAD else ""
        super().__init__(f"`{name}` is not available in a program{instead}.")
        self.line = line
        self.need = need or _NEEDS.get(name)


class Policy(RestrictingNodeTransformer):
    """Allows the whole language and rewrites nothing, where the stock policy rejects much and adds guards."""

    def __init__(self, modules: Collection[str], defined: Collection[str], working: Set[str]) -> None:
        super().__init__()
        self._working = working
        self._modules = modules
        self._defined = defined
        self._aliases: dict[str, str] = {"asyncio": "asyncio"}
        self._import_is_optional = False

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Import():
                for alias in node.names:
                    self._check_module(alias.name, node)
                    top = alias.name.partition(".")[0]
                    self._aliases[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom():
                module = "." * node.level + (node.module or "")
                self._check_module(module, node)
                for alias in node.names:
                    self._aliases[alias.asname or alias.name] = name = f"{module}.{alias.name}"
                    if name in EXCLUDED:
                        self._check_module(name, node)
            case ast.Call() if refused := self._refused(self._qualified(node.func) or ""):
                self.error(node, refused)
            case ast.Try():
                outer = self._import_is_optional
                self._import_is_optional |= any(map(_catches_import_error, node.handlers))
                self.node_contents_visit(node)
                self._import_is_optional = outer
                return node
        self.node_contents_visit(node)
        return node

    def error(self, node: Any, info: str) -> None:
        raise PolicyError(info, node.lineno)

    def _check_module(self, name: str, node: ast.AST) -> None:
        top = name.partition(".")[0]
        if not self._import_is_optional and (
            refused := self._refused(name) or (top not in self._modules and top)
        ):
            self.error(node, refused)

    def _qualified(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute) and (owner := self._qualified(node.value)):
            return f"{owner}.{node.attr}"
        if isinstance(node, ast.Name):
            if node.id in _BUILTINS and node.id not in self._defined and node.id not in self._aliases:
                return node.id
            return self._aliases.get(node.id)
        return None

    def _refused(self, name: str) -> str | None:
        """The start of a dotted name that is not available."""
        parts = name.split(".")
        starts = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
        return next((s for s in starts if (s in _NEEDS or s in _INSTEAD) and s not in self._working), None)


def _catches_import_error(handler: ast.ExceptHandler) -> bool:
    return any(getattr(node, "id", None) in _IMPORT_ERRORS for node in ast.walk(handler.type or ast.Pass()))


def enforce(
    source: str, mentioned: set[str], modules: Set[str], defined: Set[str], working: Set[str]
) -> None:
    """Raise `PolicyError` for the first thing that cannot work. `working` names the file functions that can.

    Walking a tree takes longer than compiling it, so only a program whose names give cause is walked.
    """
    imported = {word for hit in _IMPORTED.findall(source) for word in _DOTTED.findall("".join(hit))}
    if mentioned & _SUSPECTS or (imported & mentioned) - modules:
        tree = ast.parse(source)
        bound = {
            name for node in ast.walk(tree) if type(node) is not ast.alias and (name := bound_name(node))
        }
        Policy(modules, bound | defined, working).visit(tree)


def is_real_module(name: str) -> bool:
    """Whether this is a standard module, or a well-known package that programs cannot use."""
    return name in sys.stdlib_module_names or name in _NEEDS
