"""Draft the files of a suite for an existing database. The database is only read."""

import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import yaml

from stategrade.core.errors import BadInput
from stategrade.core.protocols import ONLY_DATABASE
from stategrade.core.secrets import find_url_passwords, mask_url_password
from stategrade.sandbox.stores.base import DeclaredTable
from stategrade.sandbox.stores.kinds import is_url
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.databases import LocatedDatabase, is_database_name, locate_database, open_databases
from stategrade.suites.scaffold.app_section import format_app_section
from stategrade.suites.scaffold.history import find_history_tables
from stategrade.suites.scaffold.proposals import (
    Proposal,
    propose_append_only,
    propose_free_text,
    propose_generated,
    propose_ignore,
    propose_references,
)
from stategrade.suites.variables import Variables

_POLICY = """\
You are the service desk's agent. Help the user with your tools, and change only what their request needs.
"""
_TOOLS = """\
# With neither `server` nor `tools`, your own agent brings its tools and gets each attempt's database.
# server:
#   command: [node, server.js]  # any MCP server, started in this folder for each attempt
#   env: {{{env}}}  # under the name that your server reads
# tools: tools.py  # or Python functions
"""
_TASK = """\
# Delete this task once you have your own. Doing nothing passes it, and `stategrade audit` reports that as an error.
# This task requires no change, so any write fails it. If a task requires changes, list them all, like this:
# expect:
#   - {{update: {table}, where: {{{key}: ...}}, values: {{{column}: ...}}}}
#   - {{insert: {table}, values: {{{column}: ...}}}}
request: What can you help me with? Please do not change anything yet.
expect: []
solution:
  - say: I can look up your records and change them. What do you need?
"""


def build_draft_files(
    databases: Sequence[str], folder: Path, app: str | None = None, openapi: str | None = None
) -> dict[str, str]:
    """Return the text of each file of the draft, by relative path.

    `databases`, `app` and `openapi` come from the command line. `folder` is where the suite will be written.
    """
    given = _name_databases(databases)
    try:
        located = {name: locate_database(value, Path(), Variables()) for name, value in given.items()}
    except ValueError as error:
        raise BadInput(str(error)) from None
    store = open_databases(located, datetime.now(UTC), SuiteModules(Path()), shared=False)
    tables = list(store.declared.values())
    if not tables:
        raise BadInput(f"{mask_url_password(databases[0])}: there is no table to grade")
    server_env: dict[str, str] = {}
    app_env: dict[str, str] = {}
    for name, own in store.by_name.items():
        url, path = f"{{{name}_url}}", f"{{{name}_path}}"
        is_file = "database_path" in own.placeholders
        server_env |= {f"{name.upper()}_FILE": path} if is_file else {f"{name.upper()}_URL": url}
        app_env |= {f"{name.upper()}_URL": url} | ({f"{name.upper()}_PATH": path} if is_file else {})
    lines = [f"{name}: {_format_database(given[name], own, folder)}\n" for name, own in located.items()]
    parts = [
        "policy: policy.md\n" + "  ".join(lines if ONLY_DATABASE in given else ["databases:\n", *lines]),
        _TOOLS.format(env=", ".join(f'{name}: "{value}"' for name, value in server_env.items()))
        if app is None
        else format_app_section(app, openapi, folder, app_env),
        _format_section("ignore", "Stored and shown, but never graded", propose_ignore(store)),
        _format_section(
            "free_text", "Any wording passes where a task writes these; other changes fail", propose_free_text(store)
        ),
        _format_section(
            "append_only", "New rows are not graded; deleting or changing one counts", propose_append_only(store)
        ),
        _format_section(
            "generated", "Keys that may have any value, like those the database assigns", propose_generated(store)
        ),
        _format_section(
            "references", "Links between rows that the database does not declare", propose_references(store)
        ),
    ]
    return {
        "suite.yaml": "\n".join(filter(None, parts)),
        "policy.md": _POLICY,
        "tasks/changes-nothing.yaml": _format_first_task(tables),
    }


def _name_databases(values: Sequence[str]) -> dict[str, str]:
    """Return the values of --database by their names. A single one needs none."""
    named: dict[str, str] = {}
    for value in values:
        name, _, rest = value.partition("=")
        has_name = bool(rest) and is_database_name(name, named)
        if len(values) == 1 and (not has_name or os.path.exists(value) or " " in value):
            return {ONLY_DATABASE: value}
        if not has_name:
            raise BadInput("give each --database a name of its own, as in --database shop=shop.db")
        named[name] = rest
    return named


def _format_database(given: str, located: LocatedDatabase, folder: Path) -> str:
    """Return a value of `database` with its comment, without any password in it."""
    location, note = located.location, "only ever read"
    variables_with_url = [
        name for name, value in os.environ.items() if value == given and re.fullmatch(r"[A-Z]\w*", name)
    ]
    if not is_url(location):
        named = re.sub(r"^(?=~)", "./", os.path.relpath(Path(location).resolve(), folder.resolve())).replace(
            "${", "$${"
        )
    elif "${" in given and not any(find_url_passwords(given)):
        named = given
    elif variables_with_url:
        named = f"${{{min(variables_with_url, key=lambda name: (name != 'DATABASE_URL', name))}}}"
    elif (named := _strip_password(location)) != location:
        if located.kind.password_source:
            note += f"; the password comes from {located.kind.password_source}"
        else:
            note += "; its password was left out, so put the whole URL in a variable and write ${NAME} here"
    return f"{_format_scalar(named)}  # {note}"


def _strip_password(url: str) -> str:
    for password in sorted(find_url_passwords(url), key=len, reverse=True):
        url = url.replace(f":{password}@", "@", 1)
    place, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not pair.partition("=")[0].endswith("password"))
    return f"{place}?{kept}" if kept else place


def _format_section(key: str, heading: str, proposals: Iterable[Proposal]) -> str:
    entries = [
        (_format_entry(proposal), proposal.reason) for proposal in sorted(proposals, key=lambda p: not p.is_sure)
    ]
    if not entries:
        return ""
    width = min(max(len(entry) for entry, _ in entries), 48)
    return f"# {heading}:\n{key}:\n" + "".join(f"  {entry:{width}}  # {reason}\n" for entry, reason in entries)


def _format_entry(proposal: Proposal) -> str:
    if proposal.target is not None:
        return f"{_format_scalar(proposal.pattern)}: {_format_scalar(proposal.target)}"
    return f"{'' if proposal.is_sure else '# '}- {_format_scalar(proposal.pattern)}"


def _format_first_task(tables: Sequence[DeclaredTable]) -> str:
    candidates = [declared.table for declared in tables]
    history = find_history_tables(candidates)
    table = max(candidates, key=lambda table: (table.name not in history, bool(table.key), len(table.columns)))
    columns = [*table.key, *(column for column in table.columns if column not in table.key)] or ["id"]
    changed = next((column for column in columns if column in ("status", "state")), columns[-1])
    return _TASK.format(
        table=_format_scalar(table.name), key=_format_scalar(columns[0]), column=_format_scalar(changed)
    )


def _format_scalar(text: str) -> str:
    """Format text as a YAML scalar on one line, so that it can also be used in a comment."""
    if re.fullmatch(r"[\w./][\w./-]*", text, re.ASCII) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=float("inf")).strip()
