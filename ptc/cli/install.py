"""`ptc install`."""

import sys
from typing import Annotated

from ptc.cli.output import note, out
from ptc.cli.parameters import Many, argument, option, switch
from ptc.clients import read_client
from ptc.clients.client import Client
from ptc.clients.edits import Edit, change_files, loses_comments
from ptc.clients.plan import Installation, current, planned
from ptc.common.text import printable
from ptc.errors import SettingsError
from ptc.sources.threads import in_daemon_thread


async def command(
    client: Annotated[str, argument("CLIENT", "claude, codex or gemini.")],
    server: Annotated[Many, option("--server", "NAME", "Take this server, instead of all.")] = (),
    allow: Annotated[Many, option("--allow", "GLOB", "Run these tools without asking.")] = (),
    undo: Annotated[bool, switch("--undo", "Remove the gateway, and give the servers back.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Only show what would change.")] = False,
    yes: Annotated[bool, switch("--yes", "Change the files without asking.")] = False,
) -> int:
    """Put the gateway between a coding client and the MCP servers that it already trusts.

    It shows the changes and asks first. The client's rules and hooks then apply to the calls inside programs.
    Run it in your project, and again after adding a server.

    \b
    Examples:
      ptc install claude  # needs Claude Code
      ptc install codex --allow 'git.*' --yes  # needs Codex
      ptc install gemini --undo  # needs Gemini CLI
    """
    if undo and (server or allow):
        raise SettingsError("--undo gives all servers back, so it takes neither --server nor --allow")
    settings = read_client(client)
    before = current(settings)
    after = Installation() if undo else planned(settings, client, server, allow)
    if not undo:
        _show_servers(settings, after)
        if not (after.servers or before.servers):
            raise SettingsError(
                f"{client} has no server that the gateway can take here, so nothing was changed"
            )
    if before.edits == after.edits:
        note("Nothing to change.")
        return 0
    _show_edits(before.edits, after.edits)
    if dry_run:
        return 0
    if not (yes or await _confirmed()):
        note("Nothing was changed." + " Add --yes to make these changes." * (not sys.stdin.isatty()))
        return 1
    change_files(before.edits, after.edits)
    note(f"Done. Restart {client}." + f" To go back, run `ptc install {client} --undo`." * (not undo))
    return 0


def _show_servers(settings: Client, plan: Installation) -> None:
    lines = [f"The gateway serves: {', '.join(plan.servers) or 'nothing'}"]
    lines += [f"  {name} stays with the client: {reason}" for name, reason in plan.left.items()]
    lines += [f"Rules come from {path}" for path in settings.permissions]
    for name in (name for name in plan.servers if name in settings.trusted):
        lines += [f"Rule: {decision} {name}.{pattern}" for decision, pattern in settings.rules(name)]
    lines += [f"Hooks come from {path}" for path in settings.hooks]
    out(printable("\n".join(lines)))


def _show_edits(old: list[Edit], new: list[Edit]) -> None:
    changes = [("-", edit) for edit in old if edit not in new] + [
        ("+", edit) for edit in new if edit not in old
    ]
    for file in dict.fromkeys(edit.file for _, edit in changes):
        out(printable(f"\n{file}") + " (its comments will be dropped)" * loses_comments(file))
        out(printable("\n".join(f"  {sign} {edit}" for sign, edit in changes if edit.file == file)))


async def _confirmed() -> bool:
    if not sys.stdin.isatty():
        return False
    print("\nMake these changes? [y/N] ", end="", file=sys.stderr, flush=True)
    return (await in_daemon_thread(sys.stdin.readline)).strip().lower() in ("y", "yes")
