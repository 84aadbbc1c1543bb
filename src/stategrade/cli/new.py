"""Define `stategrade new`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_DATABASE = "Draft the suite for your own SQLite file, .sql script, postgresql:// or mysql:// URL, which is only read."
_DATABASE += " For several, repeat it as NAME=DATABASE."
_APP = "With --database: the command that starts your web application on {port}, or on the port in PORT."
_OPENAPI = "With --app: its OpenAPI document, as a file or a path on the application."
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
_FOR_APP = """\
Next:
  1. Read suite.yaml. Under `env`, give the database by the names that your application reads.
  2. If it sends mail or calls an API, give each a stand-in under `services`. What it sends is then graded.
  3. Check that it starts: stategrade run {suite} --agent reference -k 1
  4. Put the agent's rules in policy.md.
  5. Record a task: stategrade play {suite} first --request 'What the user asks' --record {task}
  6. Check that the tasks measure something: stategrade audit {suite}
  7. Run your agent: stategrade run {suite} --agent python:MODULE:FUNCTION"""


def new(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write it. No file is overwritten.")],
    database: Annotated[list[str] | None, Option("--database", metavar="DATABASE", help=_DATABASE)] = None,
    app: Annotated[str | None, Option("--app", metavar="COMMAND", help=_APP)] = None,
    openapi: Annotated[str | None, Option("--openapi", metavar="DOCUMENT", help=_OPENAPI)] = None,
) -> None:
    """Write a working suite to start from."""
    from stategrade.cli.output import isolate_suite_code
    from stategrade.core.errors import BadInput
    from stategrade.core.formatting import escape_controls
    from stategrade.suites.scaffold.draft import build_draft_files
    from stategrade.suites.scaffold.folder import read_starter_files, write_suite

    if app is not None and database is None:
        raise BadInput("--app needs --database, which names the database that the application works on")
    if openapi is not None and app is None:
        raise BadInput("--openapi needs --app, which gives the command that starts the application")
    with isolate_suite_code():
        files = read_starter_files() if database is None else build_draft_files(database, folder, app, openapi)
    write_suite(folder, files)
    # A bare name could be taken for a bundled world or an option.
    suite = str(folder) if folder.is_absolute() or str(folder).startswith(".") else f"./{folder}"
    steps = _FOR_STARTER if database is None else _FOR_DRAFT if app is None else _FOR_APP
    print(escape_controls(f"Wrote {', '.join(files)} in {folder}.\n"))
    print(escape_controls(steps.format(suite=shlex.quote(suite), task=shlex.quote(f"{suite}/tasks/first.yaml"))))
