"""`ptc fork`."""

from typing import Annotated

from ptc.cli.last import session_id
from ptc.cli.options import Logs
from ptc.cli.output import out, out_json
from ptc.cli.parameters import Json, SessionId, option
from ptc.log import copying
from ptc.log.ids import new_session_id


async def command(
    id: SessionId,
    logs: Logs,
    at: Annotated[int | None, option("--at", "SEQ", "The last event to keep, from `ptc log ID`.")] = None,
    json: Json = False,
) -> None:
    """Copy a session, whole or up to an event, and print the id of the copy. The original stays as it is.

    \b
    Examples:
      echo '1 + 1' | ptc run - --session "$(ptc fork last)"
      ptc fork last --at 2
    """
    async with logs.store() as store:
        copying.fork(store, session_id(store, id), at, copy := new_session_id())
    return out_json({"session": copy}) if json else out(copy)
