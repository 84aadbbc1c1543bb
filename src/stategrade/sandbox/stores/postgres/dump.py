"""Copies a database that is in use, which PostgreSQL's own cloning refuses to do."""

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
from stategrade.sandbox.stores.postgres.rights import Rights, past_policies
from stategrade.sandbox.stores.postgres.source import Connection, Source

# MERGED: Finds what a dump has to leave out because only a superuser can create it.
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
_HOLD_NO_STATE = ("extension", "view", "function", "procedure", "aggregate")


def beyond_our_rights(source: Source, original: Connection, copy: Connection) -> set[tuple[int, int]]:
    """Return the catalogue and the oid of each object to leave out. Raises `BadInput` if a table needs one."""
    left_out = set(original.execute("select tableoid, oid from pg_event_trigger"))
    for (extension,) in original.execute("select extname from pg_extension order by oid").fetchall():
        try:
            with copy.transaction(force_rollback=True):
                copy.execute(f"create extension if not exists {quote(extension)} cascade")
        except psycopg.errors.InsufficientPrivilege:
            for catalogue, oid, kind, name, is_a_part in original.execute(_DEPENDENTS, [extension]):
                if not is_a_part and kind not in _HOLD_NO_STATE:
                    raise BadInput(
                        f"{source.shown}: the {kind} {name} needs the extension {extension}, which only a superuser "
                        "can create. Connect as one, or as the database's owner while nothing else is connected to it"
                    ) from None
                left_out.add((catalogue, oid))
            logger.warning("%s: clones lack the extension %s, which takes a superuser", source.shown, extension)
    return left_out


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
    """Copy the source into an empty database. Return its rights, if some objects may have become ours."""
    programs = _programs(source)
    with scratch_folder() as folder, source.connect(source.name) as original, source.connect(target) as copy:
        original.execute("set search_path = ''; set idle_in_transaction_session_timeout = 0")
        archive = _Archive(source, programs, folder, target)
        if not source.is_superuser:
            return _copy_in_steps(source, archive, original, copy)
        archive.dump()
        archive.restore(only=lambda entry: entry[3] != _ROW_SECURITY)
        copy.execute("set session_replication_role = replica")  # the user's event triggers are not to hear of it
        _enable_row_security(original, copy)
        return None


def _enable_row_security(original: Connection, copy: Connection) -> None:
    """Come last, so that foreign keys are checked and materialized views filled from every row."""
    secured = "select oid::regclass::text from pg_class where relrowsecurity and relpersistence <> 't'"
    for (table,) in original.execute(secured):
        copy.execute(f"alter table {table} enable row level security")


def _copy_in_steps(source: Source, archive: "_Archive", original: Connection, copy: Connection) -> Rights:
    """Do without a superuser what pg_dump and pg_restore need one for."""
    left_out, rights = beyond_our_rights(source, original, copy), Rights.read(original)
    hidden = original.execute(_HIDDEN).fetchall()
    with original.transaction(force_rollback=True):
        original.execute("set transaction isolation level repeatable read")
        ((snapshot,),) = original.execute("select pg_export_snapshot()")
        archive.dump(f"--snapshot={snapshot}", *(f"--exclude-table-data={table}" for table, _ in hidden))
        for number, (table, columns) in enumerate(hidden):
            with (
                past_policies(source, original, table),
                original.cursor().copy(f"copy {table} ({columns}) to stdout") as rows,
                (archive.folder / str(number)).open("wb") as file,
            ):
                file.writelines(rows)

    def first(entry: re.Match[str]) -> bool:
        return not entry[3] and (int(entry[1]), int(entry[2])) not in left_out

    archive.restore("--no-owner", "--section=pre-data", "--section=data", only=first)
    for number, (table, columns) in enumerate(hidden):
        with (
            copy.cursor().copy(f"copy {table} ({columns}) from stdin") as rows,
            (archive.folder / str(number)).open("rb") as saved,
        ):
            while chunk := saved.read(_CHUNK):
                rows.write(chunk)
    archive.restore("--no-owner", "--section=post-data", only=first)
    _enable_row_security(original, copy)
    rights.restore_owners(copy)
    # Some are on what was left out, or on PostgreSQL's own objects, and those cannot be given.
    archive.restore("--no-owner", only=lambda entry: entry[3] not in ("", _ROW_SECURITY), may_fail=True)
    return rights


class _Archive:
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
        return [*options, f"--dbname={self._source.url_of(database, for_clients=False)}"]


def _run(source: Source, program: Path, *arguments: str, may_fail: bool = False) -> str:
    env = os.environ | ({"PGPASSWORD": source.password} if source.password else {})  # arguments are public
    env |= {"LC_ALL": "C", "PGAPPNAME": program.name}  # its messages are read below, and the watch goes by its name
    done = subprocess.run([program, *arguments], env=env, capture_output=True, text=True, errors="replace")
    errors = re.findall(r"^pg_\w+: error: (.*)", done.stderr, re.MULTILINE)
    # A newer pg_restore sets this, an older server does not know it, and nothing depends on it.
    serious = [error for error in errors if '"transaction_timeout"' not in error and not may_fail]
    if done.returncode and (serious or not errors or "errors ignored on restore" not in done.stderr):
        cause = serious[0] if serious else done.stderr[-2000:]
        raise BadInput(f"{source.shown}: cannot be copied: {source.described(RuntimeError(cause))}")
    return done.stdout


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
