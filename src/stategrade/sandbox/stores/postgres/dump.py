"""Copy a database with pg_dump and pg_restore. PostgreSQL's own cloning refuses a database that is in use."""

from __future__ import annotations

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import psycopg

from stategrade.core.errors import BadInput
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.postgres.rights import Rights, bypass_source_policies
from stategrade.sandbox.stores.postgres.source import Connection, Source

logger = logging.getLogger(__name__)

# All that depends on an extension. A view depends through its rule, which is a part of it.
_DEPENDENTS = """
    with recursive needs (catalogue, oid) as (
        select tableoid, oid from pg_extension where extname = %s
        union
        select step.* from needs, lateral (
            select classid, objid from pg_depend where (refclassid, refobjid) = (catalogue, needs.oid)
            union all select 'pg_class'::regclass::oid, ev_class from pg_rewrite w
                where (w.tableoid, w.oid) = (catalogue, needs.oid) and rulename = '_RETURN'
        ) step
    )
    select catalogue, oid, o.type, o.identity,
        exists (select from pg_depend where (classid, objid) = (catalogue, needs.oid) and deptype in ('e', 'i'))
    from needs, pg_identify_object(catalogue, oid, 0) o order by 3 desc, 4
"""
_STATELESS_KINDS = ("extension", "view", "function", "procedure", "aggregate")


_HIDDEN = """
    select oid::regclass::text, (
        select string_agg(quote_ident(attname), ', ') from pg_attribute
        where attrelid = c.oid and attnum > 0 and not attisdropped and attgenerated = ''
    ) from pg_class c where relkind = 'r' and relpersistence <> 't' and relrowsecurity and row_security_active(oid)
"""
_ENTRY = re.compile(r"^\d+; (\d+) (\d+) (ACL |DEFAULT ACL |COMMENT |SECURITY LABEL |ROW SECURITY |)\S.*", re.MULTILINE)
_ROW_SECURITY = "ROW SECURITY "
_CHUNK = 2**20  # bytes


def copy_by_dump(source: Source, target: str) -> Rights | None:
    """Copy the source into an empty database. If we may now own some of its objects, return the source's rights."""
    programs = _find_programs(source)
    with scratch_folder() as folder, source.connect(source.name) as original, source.connect(target) as copy:
        original.execute("set search_path = ''; set idle_in_transaction_session_timeout = 0")
        archive = _Archive(source, programs, folder, target)
        if not source.is_superuser:
            return _copy_in_steps(source, archive, original, copy)
        archive.dump()
        archive.restore(only=lambda entry: entry[3] != _ROW_SECURITY)
        copy.execute("set session_replication_role = replica")  # do not fire the user's event triggers
        _enable_row_security(original, copy)
        return None


def _copy_in_steps(source: Source, archive: _Archive, original: Connection, copy: Connection) -> Rights:
    """Copy the source as a role that is not a superuser, which pg_dump and pg_restore cannot do alone."""
    left_out, rights = _find_superuser_objects(source, original, copy), Rights.read(original)
    hidden = original.execute(_HIDDEN).fetchall()
    with original.transaction(force_rollback=True):
        original.execute("set transaction isolation level repeatable read")
        ((snapshot,),) = original.execute("select pg_export_snapshot()")
        archive.dump(f"--snapshot={snapshot}", *(f"--exclude-table-data={table}" for table, _ in hidden))
        for number, (table, columns) in enumerate(hidden):
            with (
                bypass_source_policies(source, original, table),
                original.cursor().copy(f"copy {table} ({columns}) to stdout") as rows,
                (archive.folder / str(number)).open("wb") as file,
            ):
                file.writelines(rows)

    def is_restorable(entry: re.Match[str]) -> bool:
        return not entry[3] and (int(entry[1]), int(entry[2])) not in left_out

    archive.restore("--no-owner", "--section=pre-data", "--section=data", only=is_restorable)
    for number, (table, columns) in enumerate(hidden):
        with (
            copy.cursor().copy(f"copy {table} ({columns}) from stdin") as rows,
            (archive.folder / str(number)).open("rb") as saved,
        ):
            while chunk := saved.read(_CHUNK):
                rows.write(chunk)
    archive.restore("--no-owner", "--section=post-data", only=is_restorable)
    _enable_row_security(original, copy)
    rights.restore_owners(copy)
    # Some grants and comments are on omitted objects, or on PostgreSQL's own, so restoring them may fail.
    archive.restore("--no-owner", only=lambda entry: entry[3] not in ("", _ROW_SECURITY), may_fail=True)
    return rights


def _enable_row_security(original: Connection, copy: Connection) -> None:
    """Enable row-level security. Do this last, so that foreign keys and materialized views see every row."""
    secured = "select oid::regclass::text from pg_class where relrowsecurity and relpersistence <> 't'"
    for (table,) in original.execute(secured):
        copy.execute(f"alter table {table} enable row level security")


def _find_superuser_objects(source: Source, original: Connection, copy: Connection) -> set[tuple[int, int]]:
    """Return the catalogue and oid of each object that only a superuser can create, so the copy must omit it.

    Raises `BadInput` if a table needs such an object.
    """
    left_out = set(original.execute("select tableoid, oid from pg_event_trigger"))
    for (extension,) in original.execute("select extname from pg_extension order by oid").fetchall():
        try:
            with copy.transaction(force_rollback=True):
                copy.execute(f"create extension if not exists {quote(extension)} cascade")
        except psycopg.errors.InsufficientPrivilege:
            for catalogue, oid, kind, name, is_a_part in original.execute(_DEPENDENTS, [extension]):
                if not is_a_part and kind not in _STATELESS_KINDS:
                    raise BadInput(
                        f"{source.shown}: the {kind} {name} needs the extension {extension}, which only a superuser "
                        "can create. Connect as one, or as the database's owner while nothing else is connected to it"
                    ) from None
                left_out.add((catalogue, oid))
            logger.warning(
                "%s: clones lack the extension %s, which only a superuser can create", source.shown, extension
            )
    return left_out


class _Archive:
    """This is a dump file of the source, which can be restored in parts."""

    def __init__(self, source: Source, programs: Path, folder: Path, target: str) -> None:
        self._source, self._programs, self.folder, self._target = source, programs, folder, target
        self._file = str(folder / "dump")

    def dump(self, *options: str) -> None:
        options += ("--format=custom", "--compress=0", f"--file={self._file}", *self._options(self._source.name))
        _run(self._source, self._programs / "pg_dump", *options)

    def restore(self, *options: str, only: Callable[[re.Match[str]], bool], may_fail: bool = False) -> None:
        program = self._programs / "pg_restore"
        entries = filter(only, _ENTRY.finditer(_run(self._source, program, "--list", self._file)))
        if not (listed := "".join(f"{entry[0]}\n" for entry in entries)):
            return
        (self.folder / "list").write_text(listed, encoding="utf-8")
        options += (f"--use-list={self.folder / 'list'}",)
        _run(self._source, program, *options, *self._options(self._target), self._file, may_fail=may_fail)

    def _options(self, database: str) -> list[str]:
        # A subscription would pull rows into every clone.
        options = ["--no-password", "--no-subscriptions", "--no-publications", f"--role={self._source.role}"]
        return [*options, f"--dbname={self._source.make_url(database, for_clients=False)}"]


def _run(source: Source, program: Path, *arguments: str, may_fail: bool = False) -> str:
    # Other users can see a process's arguments.
    env = os.environ | ({"PGPASSWORD": source.password} if source.password else {})
    env |= {"LC_ALL": "C", "PGAPPNAME": program.name}  # we parse its messages, and the watcher knows it by name
    done = subprocess.run([program, *arguments], env=env, capture_output=True, text=True, errors="replace")
    errors = re.findall(r"^pg_\w+: error: (.*)", done.stderr, re.MULTILINE)
    # A newer pg_restore sets this, an older server does not know it, and nothing depends on it.
    serious = [error for error in errors if '"transaction_timeout"' not in error and not may_fail]
    if done.returncode and (serious or not errors or "errors ignored on restore" not in done.stderr):
        cause = serious[0] if serious else done.stderr[-2000:]
        raise BadInput(f"{source.shown}: cannot be copied: {source.describe_error(RuntimeError(cause))}")
    return done.stdout


def _find_programs(source: Source) -> Path:
    """Return the folder of a pg_dump that is no older than the server."""
    major = source.version // 10000
    for candidate in (f"/usr/lib/postgresql/{major}/bin/pg_dump", f"/usr/pgsql-{major}/bin/pg_dump", "pg_dump"):
        if program := shutil.which(candidate):
            output = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
            if (version := re.search(r"\d+", output)) and int(version[0]) >= major:
                return Path(program).parent
    raise BadInput(
        f"{source.shown}: this database is in use or belongs to another role, so copying it takes pg_dump and "
        f"pg_restore {major} or later. Put them on PATH, or close its other connections."
    )
