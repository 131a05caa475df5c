"""One row of settings, and how a later layer changes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ptc.config.values import Value, expanded

KINDS = {
    "source": ("name", "secrets", "open", "close"),
    "middleware": ("__call__",),
    "approver": ("__call__",),
    "store": ("sessions", "open", "read", "read_value", "delete"),
    "model": ("name", "options", "reply"),
    "loop": ("run",),
}
"""The kinds of row, each with the attributes that the object it builds must have."""
MANY = ("source", "middleware")
"""The kinds that may have several rows. Each other kind has exactly one."""
OWN_KEYS = ("kind", "use", "disabled", "agent")
"""A row's other keys are its options."""

# A later layer adds to these lists, so that it cannot drop an entry by accident.
_ADDING = {
    "rules": ("allow", "ask", "deny", "permissions"),
    "surface": ("exclude",),
    "workers": ("imports",),
    "secrets": ("secret_patterns",),
}


@dataclass
class Row:
    id: str
    start: Value
    """Where it was first written."""
    values: dict[str, Value] = field(default_factory=dict)
    inherited: set[str] = field(default_factory=set)
    """The options that were written for a factory which `use` has since replaced."""

    def get(self, key: str) -> Any:
        return self.values[key].plain() if key in self.values else None

    @property
    def options(self) -> dict[str, Value]:
        return {key: value for key, value in self.values.items() if key not in OWN_KEYS}

    def expanded_options(self) -> dict[str, Any]:
        """As plain data, with variables put in."""
        return {key: value.plain(expanded) for key, value in self.options.items()}

    def merge(self, later: Value) -> None:
        if "use" in later.data and later.data["use"].data != self.get("use"):
            self.inherited = set(self.options)
        self.inherited -= later.data.keys()
        for key, value in later.data.items():
            earlier = self.values.get(key)
            adding = key in _ADDING.get(self.id, ())
            self.values[key] = earlier.merged(value, adding=adding) if earlier else value
