"""The ids of sessions, runs and calls. A run's is `SESSION:1`, and a call's is `SESSION:1.3`.

A session's id may hold dots, and never a colon.
"""

import os
import time


def new_session_id() -> str:
    # After idle time this is much quicker than `strftime`.
    return "%d%02d%02d-%02d%02d%02d-%s" % (*time.gmtime()[:6], os.urandom(5).hex())  # noqa: UP031


def session_id_of(id: str) -> str:
    """From the id of a run or of a call. Empty for any other text."""
    return id.rpartition(":")[0]


def run_id_of(call: str) -> str:
    return call.rpartition(".")[0]


def numbers_of(id: str) -> str:
    """What follows the session: `1` for a run, and `1.3` for a call."""
    return id.rpartition(":")[2]
