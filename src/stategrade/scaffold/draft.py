"""The files of a suite for a database that exists. The database is only read."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from stategrade.core.errors import BadInput
from stategrade.core.secrets import url_passwords, without_password
from stategrade.sandbox.stores import DeclaredTable
from stategrade.scaffold.proposals import (
    Proposal,
    append_only,
    free_text,
    generated_keys,
    to_ignore,
    undeclared_references,
)
from stategrade.suites.databases import locate, read_database
from stategrade.suites.variables import Variables

_POLICY = """\
You are the service desk's agent. Help the user with your tools, and change only what their request needs.
"""
_TOOLS = """\
# With neither `server` nor `tools`, your own agent brings its tools and is handed each attempt's database.
# server:
#   command: [node, server.js]  # any MCP server, started in this folder for each attempt
#   env: {{{variable}: "{{{placeholder}}}"}}  # under the name that your server reads
# tools: tools.py  # or Python functions
"""
_TASK = """\
# Delete this task once you have your own: doing nothing passes it, which `stategrade audit` calls an error.
# It needs no change, so any write fails it. For a task that does, list every change, as in:
# expect:
#   - {{update: {table}, where: {{{key}: ...}}, values: {{{column}: ...}}}}
#   - {{insert: {table}, values: {{{column}: ...}}}}
request: What can you help me with? Please do not change anything yet.
expect: []
solution:
  - say: I can look up your records and change them. What do you need?
"""


def draft_files(database: str, folder: Path) -> dict[str, str]:
    """`database` is as the command line gives it, and `folder` is where the suite will be."""
    store = read_database(database)
    tables = list(store.declared.values())
    if not tables:
        raise BadInput(f"{without_password(database)}: there is no table to grade")
    location = locate(database, Path(), Variables())
    is_file = isinstance(location, Path) and location.suffix != ".py"
    variable, placeholder = ("DATABASE_FILE", "database_path") if is_file else ("DATABASE_URL", "database_url")
    parts = [
        f"policy: policy.md\n{_database_line(database, location, folder)}\n",
        _TOOLS.format(variable=variable, placeholder=placeholder),
        _section("ignore", "Stored and shown, but never graded", to_ignore(store)),
        _section("free_text", "Any wording will do where a task writes these; other changes count", free_text(store)),
        _section("append_only", "New rows are not graded; deleting or changing one counts", append_only(store)),
        _section("generated", "Keys whose values mean nothing, beside those the database fills", generated_keys(store)),
        _section("references", "Renamed keys are followed through these", undeclared_references(store)),
    ]
    return {
        "suite.yaml": "\n".join(filter(None, parts)),
        "policy.md": _POLICY,
        "tasks/changes-nothing.yaml": _first_task(tables),
    }


def _database_line(given: str, location: Path | str, folder: Path) -> str:
    note = "only ever read"
    holding = [name for name, value in os.environ.items() if value == given and re.fullmatch(r"[A-Z]\w*", name)]
    if isinstance(location, Path):
        named = re.sub(r"^(?=~)", "./", os.path.relpath(location.resolve(), folder.resolve())).replace("${", "$${")
    elif "${" in given and not any(url_passwords(given)):
        named = given
    elif holding:
        named = f"${{{min(holding, key=lambda name: (name != 'DATABASE_URL', name))}}}"
    elif (named := _without_credential(location)) != location:
        note += "; the password comes from PGPASSWORD or ~/.pgpass"
    return f"database: {_scalar(named)}  # {note}"


def _without_credential(url: str) -> str:
    for password in sorted(url_passwords(url), key=len, reverse=True):
        url = url.replace(f":{password}@", "@", 1)
    place, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not pair.partition("=")[0].endswith("password"))
    return f"{place}?{kept}" if kept else place


def _section(key: str, heading: str, proposals: Iterable[Proposal]) -> str:
    entries = [(_entry(proposal), proposal.reason) for proposal in sorted(proposals, key=lambda p: not p.is_sure)]
    if not entries:
        return ""
    width = min(max(len(entry) for entry, _ in entries), 48)
    return f"# {heading}:\n{key}:\n" + "".join(f"  {entry:{width}}  # {reason}\n" for entry, reason in entries)


def _entry(proposal: Proposal) -> str:
    if proposal.target is not None:
        return f"{_scalar(proposal.pattern)}: {_scalar(proposal.target)}"
    return f"{'' if proposal.is_sure else '# '}- {_scalar(proposal.pattern)}"


def _first_task(tables: Sequence[DeclaredTable]) -> str:
    table = max((declared.table for declared in tables), key=lambda table: (bool(table.key), len(table.columns)))
    columns = [*table.key, *(column for column in table.columns if column not in table.key)] or ["id"]
    changed = next((column for column in columns if column in ("status", "state")), columns[-1])
    return _TASK.format(table=_scalar(table.name), key=_scalar(columns[0]), column=_scalar(changed))


def _scalar(text: str) -> str:
    """On one line, so that it may stand in a comment too."""
    if re.fullmatch(r"[\w./][\w./-]*", text, re.ASCII) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=float("inf")).strip()
