"""Define `stategrade new`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_DATABASE = "Draft the suite for your own SQLite file, .sql script or postgresql:// URL, which is only read."
_FOR_STARTER = """\
Next:
  stategrade run {suite} --agent reference       # plays each task's solution; needs no key
  stategrade run {suite} --agent sloppy:0.3      # shows what failures look like
  stategrade play {suite} cancel-in-time         # be the agent yourself
  stategrade run {suite} --agent PROVIDER/MODEL  # or your own, as python:MODULE:FUNCTION or command:COMMAND
Then put in your own tables, tools, policy and tasks, and check them with `stategrade audit {suite}`."""
_FOR_DRAFT = """\
It runs as it is:
  stategrade run {suite} --agent reference -k 1
Next:
  1. Read suite.yaml. The lines that are commented out are yours to decide.
  2. Name your MCP server or your Python tools there, unless your agent brings its own.
  3. Put the agent's rules in policy.md.
  4. Add tasks. With a server or tools, you can record one:
     stategrade play {suite} first --request 'What the user asks' --record {task}
  5. Check that they measure something: stategrade audit {suite}"""


def new(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write it. No file is overwritten.")],
    database: Annotated[str | None, Option("--database", metavar="DATABASE", help=_DATABASE)] = None,
) -> None:
    """Write a working suite to start from."""
    from stategrade.cli.output import isolate_suite_code
    from stategrade.core.formatting import escape_controls
    from stategrade.suites.scaffold.draft import build_draft_files
    from stategrade.suites.scaffold.folder import read_starter_files, write_suite

    with isolate_suite_code():
        files = read_starter_files() if database is None else build_draft_files(database, folder)
    write_suite(folder, files)
    # A bare name could be taken for a bundled world or an option.
    suite = str(folder) if folder.is_absolute() or str(folder).startswith(".") else f"./{folder}"
    steps = _FOR_STARTER if database is None else _FOR_DRAFT
    print(escape_controls(f"Wrote {', '.join(files)} in {folder}.\n"))
    print(escape_controls(steps.format(suite=shlex.quote(suite), task=shlex.quote(f"{suite}/tasks/first.yaml"))))
