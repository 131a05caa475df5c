"""The type check: a warm, confined mypy process, and the host's handle on it."""

from ptc.checker.client import Checker, CheckerLost, names_in
from ptc_sdkgen.check.finding import Finding

__all__ = ["Checker", "CheckerLost", "Finding", "names_in"]
