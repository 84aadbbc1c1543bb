"""Copies a database that is in use, which PostgreSQL's own cloning refuses to do."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.sandbox.postgres.source import Source
from stategrade.sandbox.processes import scratch_folder


def copy_by_dump(source: Source, target: str) -> None:
    programs = _programs(source)
    # A subscription would pull rows into every clone. Only a superuser can give objects to their owners.
    options = ["--no-password", "--no-subscriptions", "--no-publications"]
    options += [] if source.is_superuser else ["--no-owner", "--no-privileges", "--no-comments"]
    with scratch_folder() as folder:
        origin, destination = (f"--dbname={source.url_of(name, for_clients=False)}" for name in (source.name, target))
        _run(source, programs / "pg_dump", *options, "--format=custom", "--compress=0", f"--file={folder}/dump", origin)
        _run(source, programs / "pg_restore", *options, destination, f"{folder}/dump")


def _run(source: Source, program: Path, *arguments: str) -> None:
    env = os.environ | ({"PGPASSWORD": source.password} if source.password else {})  # arguments are public
    env |= {"LC_ALL": "C"}  # its messages are read below
    done = subprocess.run([program, *arguments], env=env, capture_output=True, text=True, errors="replace")
    errors = re.findall(r"^pg_\w+: error: (.*)", done.stderr, re.MULTILINE)
    # A newer pg_restore sets this, an older server does not know it, and nothing depends on it.
    serious = [error for error in errors if '"transaction_timeout"' not in error]
    if done.returncode and (serious or not errors or "errors ignored on restore" not in done.stderr):
        cause = serious[0] if serious else done.stderr[-2000:]
        raise BadInput(f"{source.shown}: cannot be copied: {source.described(RuntimeError(cause))}")


def _programs(source: Source) -> Path:
    """The folder of a pg_dump that is no older than the server."""
    major = source.version // 10000
    for candidate in (f"/usr/lib/postgresql/{major}/bin/pg_dump", f"/usr/pgsql-{major}/bin/pg_dump", "pg_dump"):
        if program := shutil.which(candidate):
            said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
            if (version := re.search(r"\d+", said)) and int(version[0]) >= major:
                return Path(program).parent
    raise BadInput(
        f"{source.shown}: this database is in use or belongs to another role, so copying it takes pg_dump and "
        f"pg_restore {major} or later. Put them on PATH, or close its other connections."
    )
