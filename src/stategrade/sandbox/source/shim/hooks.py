"""Make this interpreter's connections to a source read-only, and report each write that they refuse.

Every Python process of a run loads this start-up hook, so it imports almost nothing. It reports to the run by
appending lines to the files in a report folder.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

SOURCES_VARIABLE = "_STATEGRADE_SOURCES"  # the report folder of each guarded source
NO_COPY = "stategrade_no_copy_here"  # replaces the source's name where there is no attempt's copy
# The files in a report folder.
TARGET = "target"  # describes the source
NO_TARGET = "0 "  # as its content, matches no file and no database
WRITES = "writes"  # writes to the source, refused or not
LOSSES = "losses"  # the source's file was deleted, replaced or overwritten
UNTRACED = "untraced"  # the source changed, and no writer was seen
MISSING_COPY = "strays"  # the places that connected to NO_COPY
GUARDED = "guarded"  # the processes, or a server's sessions, that were made read-only
OTHERS = "others"  # the sessions of the caller's own threads, which inherit the run's application name

_HAS_HANDLE_EVENT = sys.version_info >= (3, 10)
_SQLITE_DENY, _SQLITE_IGNORE, _SQLITE_PRAGMA, _SQLITE_DETACH, _SQLITE_ALTER = 1, 2, 19, 25, 26
_SQLITE_ROWS = {18: "insert into", 23: "update", 9: "delete from"}
_SQLITE_DEFINITIONS = {
    1: "create index",
    2: "create table",
    7: "create trigger",
    8: "create view",
    29: "create virtual table",
    10: "drop index",
    11: "drop table",
    16: "drop trigger",
    17: "drop view",
    30: "drop table",
}
_SQLITE_ASKED_IF_PRESENT = (2, 8)  # SQLite also asks for `if not exists`, which may change nothing
_ATTACH = r"""(?i)\battach\s+(?:database\s*)?['"](?:file:)?([^'"?]+)[^'"]*['"]\s*as\s+['"`\[]?(\w+)"""
_FILE_EVENTS = {"open": "overwrite", "os.remove": "remove", "os.rename": "rename", "os.truncate": "truncate"}
# A connection pooler reports a process id of its own. Other people share its sessions, so they are not changed.
_READ_ONLY = """
    select set_config('default_transaction_read_only', 'on', false), set_config('transaction_read_only', 'on', true)
    where extract(epoch from pg_postmaster_start_time())::bigint = {started} and pg_backend_pid() = {pid}
"""
OWN_PROGRAM = "stategrade"  # the name that our own connections give MySQL
# Through an attempt's relay the name becomes the copy's, so the number differs there too.
MYSQL_IDENTITY = (
    "select connection_id(), crc32(concat(@@hostname, @@port, @@datadir, schema_name))"
    " from information_schema.schemata where schema_name = %s"
)
_MYSQL_READ_ONLY = 1792
# The start of a write, up to where it may name a table that it changes.
_MYSQL_WRITE = (
    r"(?is)(^|\*/)\s*((insert|replace|load|create|alter|drop|truncate|rename)\b((?!\bselect\b)[^('])*"
    r"|update\b((?!\bset\b)[^('])*|delete\b((?!\bwhere\b)[^('])*)"
)


class Target:
    """This is a guarded source and its report folder.

    A SQLite file is identified by its path, and a database on a server by its name and a number, which for PostgreSQL
    is the server's start time. Any other source has no name here, and gets no hooks.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(os.path.join(folder, TARGET), encoding="utf-8", errors="surrogateescape") as file:
            self.started, _, self.name = file.read().partition(" ")
        self.is_file = bool(self.name) and not self.started
        self.has_read_only_sessions = False
        self.connections: list[Any] = []  # weak references to the connections that were made read-only
        self.mysql_connections: list[Any] = []  # likewise

    def is_at(self, path: Any) -> bool:
        """Return whether the source is the file at `path`."""
        try:
            return self.is_file and not isinstance(path, int) and os.path.samefile(path, self.name)
        except (OSError, TypeError, ValueError):
            return False

    def append_report(self, file: str, text: object) -> None:
        """Append a line to a file in the report folder."""
        try:
            with open(os.path.join(self.folder, file), "a", encoding="utf-8", errors="replace") as notes:
                notes.write(" ".join(str(text).split()) + "\n")
        except OSError:  # the run is over
            pass

    def has_pid(self, file: str, pid: int) -> bool:
        """Return whether a file in the report folder contains the process id."""
        try:
            with open(os.path.join(self.folder, file), encoding="utf-8") as notes:
                return str(pid) in notes.read().split()
        except FileNotFoundError:
            return False

    def report_write(self, description: str) -> None:
        """Report a write of the run that reached the source. This stops the run."""
        self.append_report(WRITES, description)

    def report_refusal(self, write: str) -> None:
        """Report a refused write, with the place in the user's code that tried it."""
        self.append_report(WRITES, f"{_describe_caller()} tried this, which was refused: {write[:500]}")


targets: list[Target] = []
is_run_code: Callable[[], bool] = lambda: True  # noqa: E731 (stategrade's own process has other threads too)
_installed: set[str] = set()


def start() -> None:
    """Guard each source that the environment names. `sitecustomize` calls this."""
    for folder in filter(os.path.isdir, os.environ.get(SOURCES_VARIABLE, "").split(os.pathsep)):
        guard(Target(folder))


def guard(target: Target) -> None:
    """Start guarding a source, and install the hooks for its kind of database."""
    targets.append(target)
    if target.is_file and _is_first("audit"):
        sys.addaudithook(_audit)
    elif target.started and _is_first("drivers"):
        sys.meta_path.insert(0, _DriverFinder())
        for name in _DRIVERS.keys() & sys.modules.keys():
            _DRIVERS[name](sys.modules[name])


def release(target: Target) -> None:
    """Stop guarding a source, and make the connections that the caller still has writable again."""
    targets.remove(target)
    for connection in filter(None, (reference() for reference in target.connections)):
        try:  # noqa: SIM105
            _run_blocking(connection, "reset default_transaction_read_only")
        except Exception:  # it is closed
            pass
    for connection in filter(None, (reference() for reference in target.mysql_connections)):
        _ask_mysql(connection, "set session transaction read write")


def _is_first(name: str) -> bool:
    """Return True only the first time that it is called with this name."""
    is_new = name not in _installed
    _installed.add(name)
    return is_new


def _list_frames() -> list[FrameType]:
    frames = [sys._getframe()]
    while (outer := frames[-1].f_back) is not None:
        frames.append(outer)
    return [frame for frame in frames if frame.f_code.co_filename != __file__]


def _describe_caller() -> str:
    """Return the file and line of the innermost caller that is not in a library."""
    standard = os.path.dirname(os.__file__)
    for frame in _list_frames():
        file = frame.f_code.co_filename
        if os.path.isfile(file) and not file.startswith(standard) and "-packages" not in file:
            return f"{file}:{frame.f_lineno}"
    return os.path.basename(sys.argv[0]) if sys.argv[0] not in ("", "-c") else "a Python process"


def _set_on_c_type(kind: type, **attributes: Any) -> None:
    """Set attributes that `setattr` refuses. A subclass would not reach the connections that already exist."""
    import ctypes
    import gc

    gc.get_referents(kind.__dict__)[0].update(attributes)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _report_missing_copy() -> None:
    for target in targets:
        target.append_report(MISSING_COPY, _describe_caller())


# SQLite


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not targets:
        return
    if event == "sqlite3.connect":
        _guard_sqlite_methods()
        if NO_COPY in str(arguments[0]):
            _report_missing_copy()
        for target in targets:  # do this before the watcher can see that the file is open
            if _HAS_HANDLE_EVENT and (
                target.is_at(arguments[0]) or (target.is_file and target.name in str(arguments[0]))
            ):
                target.append_report(GUARDED, os.getpid())
    elif event == "sqlite3.connect/handle":
        if is_run_code():
            _guard_when_ready(arguments[0])
    elif event in _FILE_EVENTS and (event != "open" or arguments[2] & (os.O_WRONLY | os.O_TRUNC)):
        count = 2 if event == "os.rename" else 1
        if event in ("os.remove", "os.rename") and max(arguments[count:]) >= 0:  # the paths start from other folders
            return
        for target in targets:
            if any(map(target.is_at, arguments[:count])) and is_run_code():
                target.report_refusal(f"{_FILE_EVENTS[event]} the file")
                raise PermissionError(f"stategrade keeps a run from writing to its source, {target.name}")


def _guard_when_ready(connection: Any) -> None:
    """Guard the connection at the next call or return, because it cannot be used during its audit event."""
    previous = sys.getprofile()

    def profile(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code.co_filename != __file__ or frame.f_code.co_name.startswith("guarded_"):
            sys.setprofile(previous if callable(previous) else None)
            guard_sqlite(connection)

    sys.setprofile(profile)


def guard_sqlite(connection: Any, script: str = "") -> None:
    """Refuse the run's writes to a source through a connection. `script` is SQL that the connection will run next."""
    _guard_sqlite_methods()
    if not (sources := _find_sources(connection, script)):
        return

    def authorize(action: int, first: str, second: str | None, schema: str | None, trigger: str | None) -> int:
        if action == _SQLITE_DETACH:
            sources.pop((first or "").lower(), None)
        target = sources.get((first if action == _SQLITE_ALTER else schema or "main").lower())
        if target is None or target not in targets or not is_run_code():
            return 0
        if action in _SQLITE_ASKED_IF_PRESENT and _has_table(target, first):
            return 0
        if action == _SQLITE_PRAGMA and second and first.lower() == "journal_mode":
            return _SQLITE_IGNORE  # readers set it too
        if action == _SQLITE_PRAGMA and second and first.lower() in ("user_version", "application_id"):
            target.report_refusal(f"pragma {first} = {second}")
        elif action == _SQLITE_ALTER:
            target.report_refusal(f"alter table {second}")
        elif action in _SQLITE_ROWS and not first.startswith("sqlite_"):
            target.report_refusal(f"{_SQLITE_ROWS[action]} {first}" + (f" set {second}" if second else ""))
        elif action in _SQLITE_DEFINITIONS:
            target.report_refusal(f"{_SQLITE_DEFINITIONS[action]} {first}")
        else:
            return 0
        return _SQLITE_DENY

    for target in set(sources.values()):
        target.append_report(GUARDED, os.getpid())
    connection.set_authorizer(authorize)


def _find_sources(connection: Any, script: str = "") -> dict[str, Target]:
    """Return the sources that a connection has open, or that the script will attach, by schema name."""
    sqlite3 = sys.modules["_sqlite3"]
    try:
        cursor = sqlite3.Cursor(connection)  # without the connection's row factory
        files = [(os.fsdecode(path), os.fsdecode(name)) for _, name, path in cursor.execute("pragma database_list")]
    except (sqlite3.Error, TypeError):  # it is closed, belongs to another thread, or is no connection
        return {}
    if script:
        files += __import__("re").findall(_ATTACH, script)
    return {name.lower(): target for path, name in files for target in targets if target.is_at(path)}


def _has_table(target: Target, name: str) -> bool:
    from contextlib import closing, suppress
    from pathlib import Path

    sqlite3 = sys.modules["_sqlite3"]
    query = "select 1 from sqlite_master where type in ('table', 'view') and name = ? collate nocase"
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{Path(target.name).as_uri()}?mode=ro", uri=True)) as other:
        return bool(other.execute(query, [name]).fetchall())
    return False


def _guard_sqlite_methods() -> None:
    """Guard the methods that write without asking the authorizer, and notice when a source is attached."""
    if not _is_first("sqlite3"):
        return
    sqlite3 = sys.modules["_sqlite3"]
    backup, blobopen = sqlite3.Connection.backup, getattr(sqlite3.Connection, "blobopen", None)

    def refuse(connection: Any, schema: str, write: str) -> None:
        if targets and is_run_code() and (target := _find_sources(connection).get(schema.lower())):
            target.report_refusal(write)
            raise sqlite3.DatabaseError(f"stategrade keeps a run from writing to its source, {target.name}")

    def guarded_backup(self: Any, target: Any, **options: Any) -> None:
        refuse(target, "main", "overwrite it with a backup")
        backup(self, target, **options)

    def guarded_blobopen(self: Any, table: str, *args: Any, **options: Any) -> Any:
        if not options.get("readonly"):
            refuse(self, options.get("name", "main"), f"open a blob of {table} for writing")
        return blobopen(self, table, *args, **options)  # type: ignore[misc]

    # An authorizer on every connection would also work, but it can deadlock a connection that threads share.
    def wrap_execute(run: Any, is_script: bool) -> Any:
        def guarded_execute(self: Any, sql: Any, *args: Any) -> Any:
            if not (targets and isinstance(sql, str) and "attach" in sql.lower() and is_run_code()):
                return run(self, sql, *args)
            connection = self.connection if isinstance(self, sqlite3.Cursor) else self
            if is_script:
                guard_sqlite(connection, sql)
            result = run(self, sql, *args)
            guard_sqlite(connection)
            return result

        return guarded_execute

    _set_on_c_type(sqlite3.Connection, backup=guarded_backup, **({"blobopen": guarded_blobopen} if blobopen else {}))
    for kind in (sqlite3.Connection, sqlite3.Cursor):
        execute, executescript = wrap_execute(kind.execute, False), wrap_execute(kind.executescript, True)
        _set_on_c_type(kind, execute=execute, executescript=executescript)


# PostgreSQL


def _find_targets(database: str | None) -> list[Target]:
    return [target for target in targets if target.started and target.name == database]


def _make_read_only(connection: Any, database: str) -> None:
    import weakref

    for target in _find_targets(database):
        pid = connection.info.backend_pid
        if not is_run_code():
            target.append_report(OTHERS, pid)
            continue
        is_ours = connection.info.parameter_status("application_name") == "stategrade"
        if is_ours or not _run_blocking(connection, _READ_ONLY.format(started=target.started, pid=pid)):
            continue
        target.has_read_only_sessions = True
        if (reference := weakref.ref(connection)) not in target.connections:
            target.connections = [*(kept for kept in target.connections if kept()), reference]
            target.append_report(GUARDED, pid)


def _is_kept_read_only(connection: Any) -> bool:
    return is_run_code() and any(kept() is connection for target in targets for kept in target.connections)


def _run_blocking(connection: Any, statement: str) -> bool:
    """Run a statement without starting a transaction. Return whether it returned a row."""
    if connection.info.transaction_status not in (0, 2):  # neither idle nor in a transaction without errors
        return False
    if hasattr(connection, "pgconn"):
        return not connection.pgconn.pipeline_status and bool(connection.pgconn.exec_(statement.encode()).ntuples)
    autocommit, connection.autocommit = connection.autocommit, True
    try:
        with connection.cursor() as cursor:
            cursor.execute(statement)
            return bool(cursor.rowcount > 0)
    finally:
        connection.autocommit = autocommit


def _find_statement() -> str | None:
    """Return the statement that a driver is running, or else the line of code that called the driver."""
    import linecache

    frames = _list_frames()
    for frame in frames[:12]:
        for name in ("query", "sql", "statement"):
            if isinstance(text := frame.f_locals.get(name), (str, bytes)):
                return text if isinstance(text, str) else text.decode(errors="replace")
    return linecache.getline(frames[0].f_code.co_filename, frames[0].f_lineno) if frames else None


def _report_errors(refusal: Any, no_database: Any) -> None:
    """Report these two kinds of error when they are created, because the application may catch them."""

    def on_refusal(message: str) -> None:
        for target in targets:
            if target.has_read_only_sessions and is_run_code():
                target.report_refusal(_find_statement() or message)

    def on_no_database(message: str) -> None:
        if NO_COPY in message:
            _report_missing_copy()

    for kind, report in ((refusal, on_refusal), (no_database, on_no_database)):

        def init(error: Any, *args: Any, _init: Any = kind.__init__, _report: Any = report, **options: Any) -> None:
            _init(error, *args, **options)
            _report(str(args[0]) if args else "")

        kind.__init__ = init


def _guard_psycopg(psycopg: Any) -> None:
    # Check at each use, not on connecting, to cover a pool that was opened before the run.
    for kind in (psycopg.Connection, psycopg.AsyncConnection):

        def cursor(connection: Any, *args: Any, _cursor: Any = kind.cursor, **options: Any) -> Any:
            if targets and not connection.closed:
                _make_read_only(connection, connection.pgconn.db.decode(errors="replace"))
            return _cursor(connection, *args, **options)

        kind.cursor = cursor

        def start_query(connection: Any, _start_query: Any = kind._start_query) -> Any:
            yield from _start_query(connection)  # which may say `begin read write`
            if _is_kept_read_only(connection):
                _run_blocking(connection, "set default_transaction_read_only = on; set transaction read only")

        kind._start_query = start_query
    _report_errors(psycopg.errors.ReadOnlySqlTransaction, psycopg.OperationalError)


def _guard_psycopg2(psycopg2: Any) -> None:
    original = psycopg2._connect

    def connect(*args: Any, **options: Any) -> Any:
        connection = original(*args, **options)
        if not connection.async_:
            _make_read_only(connection, connection.info.dbname)
        return connection

    kind = psycopg2.extensions.connection
    set_session, readonly = kind.set_session, kind.readonly

    def guarded_set_session(
        self: Any, isolation_level: Any = None, readonly: Any = None, *args: Any, **options: Any
    ) -> None:
        set_session(self, isolation_level, None if _is_kept_read_only(self) else readonly, *args, **options)

    def set_readonly(connection: Any, value: Any) -> None:
        if not _is_kept_read_only(connection):
            readonly.__set__(connection, value)

    psycopg2._connect = connect
    _set_on_c_type(kind, set_session=guarded_set_session, readonly=property(readonly.__get__, set_readonly))
    _report_errors(__import__("psycopg2.errors").errors.ReadOnlySqlTransaction, psycopg2.OperationalError)


def _guard_asyncpg(asyncpg: Any) -> None:
    original = asyncpg.connect_utils._connect

    async def connect(**options: Any) -> Any:
        connection = await original(**options)
        for target in _find_targets(connection._params.database) if is_run_code() else ():
            pid = connection.get_server_pid()
            if await connection.fetch(_READ_ONLY.format(started=target.started, pid=pid)):
                target.append_report(GUARDED, pid)
                target.has_read_only_sessions = True
                # Its pool ends each use with `reset all`.
                reset = connection.get_reset_query() if hasattr(connection, "get_reset_query") else "reset all;"
                connection._reset_query = f"{reset} set default_transaction_read_only = on;"
        return connection

    asyncpg.connect_utils._connect = connect
    _report_errors(asyncpg.ReadOnlySQLTransactionError, asyncpg.InvalidCatalogNameError)


# MySQL


def _ask_mysql(connection: Any, statement: str, *values: str) -> list[str]:
    """Run a statement past the hooks. Return its first row, or nothing if it has none or fails."""
    connection._stategrade_asks = True
    try:
        cursor = connection.cursor()
        cursor.execute(statement, values or None)
        rows = list(cursor.fetchall()) if cursor.description else []
        cursor.close()
        return [str(cell) for row in rows[:1] for cell in (row.values() if isinstance(row, dict) else row)]
    except Exception:  # the caller's own statement will meet the same problem
        return []
    finally:
        connection._stategrade_asks = False


def _follow_mysql_session(connection: Any) -> list[Target]:
    """Make a session read-only while it is in a source. Return the sources that it can reach by name."""
    import weakref

    reached = []
    for target in (target for target in targets if target.started):
        found = _ask_mysql(connection, MYSQL_IDENTITY.replace(" from", ", schema_name = database() from"), target.name)
        if found[1:2] != [target.started]:
            continue
        if not is_run_code():
            target.append_report(OTHERS, found[0])
            continue
        reached.append(target)
        if found[2] == "1":
            _ask_mysql(connection, "set session transaction read only")
            target.append_report(GUARDED, found[0])
            target.mysql_connections = [*(kept for kept in target.mysql_connections if kept()), weakref.ref(connection)]
        elif weakref.ref(connection) in target.mysql_connections:
            _ask_mysql(connection, "set session transaction read write")
            target.mysql_connections = [kept for kept in target.mysql_connections if kept() is not connection]
    if not getattr(connection, "_stategrade_is_used", True):  # our question may have begun a transaction
        _ask_mysql(connection, "commit")
    return reached


def _guard_mysql(kind: Any, query: str, select_db: str, connect: str, refusal: Any) -> None:
    """Guard a driver's class of connections, given the names of its methods."""
    import re

    run = getattr(kind, query)

    def guarded_query(connection: Any, *args: Any, **options: Any) -> Any:
        is_ours = getattr(connection, "_connect_attrs", {}).get("program_name") == OWN_PROGRAM
        if not targets or is_ours or getattr(connection, "_stategrade_asks", False):
            return run(connection, *args, **options)
        sql = args[0] if args else options.get("query", options.get("sql", ""))
        text, state = sql if isinstance(sql, str) else bytes(sql).decode(errors="replace"), (*targets, is_run_code())
        if getattr(connection, "_stategrade_state", None) != state and text[:4].lower() != "set ":  # as in a login
            connection._stategrade_state, connection._stategrade_reached = state, _follow_mysql_session(connection)
        reached = [target for target in getattr(connection, "_stategrade_reached", ()) if target in targets]
        for target in reached:
            # A transaction that was open before the session entered the source is still writable.
            is_inside = any(kept() is connection for kept in target.mysql_connections)
            table = "" if is_inside else rf"(?<![\w.`])`?{re.escape(target.name)}`?\s*\."
            bare = re.sub(r"'(?:[^'\\]|\\.)*'", "''", text) if is_inside or target.name in text else ""
            if any(
                re.search(_MYSQL_WRITE + table, part) and " temporary " not in part.lower() for part in bare.split(";")
            ):
                target.report_refusal(text)
                raise refusal(f"stategrade keeps a run from writing to its source, {target.name}")
        connection._stategrade_is_used = getattr(connection, "_stategrade_is_used", True) or text[:4].lower() != "set "
        if re.match(r"(?i)\s*(use\b|set\b.*read[ _](write|only))", text):
            connection._stategrade_state = None
        try:
            return run(connection, *args, **options)
        except Exception as error:
            for target in reached if _MYSQL_READ_ONLY in error.args[:1] else ():
                if any(kept() is connection for kept in target.mysql_connections):
                    target.report_refusal(text)
            raise

    def wrap_entering(enter: Any, is_login: bool) -> Any:
        def guarded_enter(connection: Any, *args: Any, **options: Any) -> Any:
            if is_login:
                connection._stategrade_is_used = False
            try:
                return enter(connection, *args, **options)
            except Exception as error:
                if NO_COPY in str(error):
                    _report_missing_copy()
                raise
            finally:
                connection._stategrade_state = None

        return guarded_enter

    setattr(kind, query, guarded_query)
    for name in (select_db, connect):
        setattr(kind, name, wrap_entering(getattr(kind, name), name == connect))


def _guard_connector(kind: Any, refusal: Any) -> None:
    _guard_mysql(kind, "cmd_query", "cmd_init_db", "connect", refusal)


_DRIVERS: dict[str, Callable[[Any], None]] = {
    "psycopg": _guard_psycopg,
    "psycopg2": _guard_psycopg2,
    "asyncpg": _guard_asyncpg,
    "pymysql.connections": lambda m: _guard_mysql(
        m.Connection, "query", "select_db", "connect", m.err.OperationalError
    ),
    "MySQLdb.connections": lambda m: _guard_mysql(m.Connection, "query", "select_db", "__init__", m.OperationalError),
    "mysql.connector.connection": lambda m: _guard_connector(m.MySQLConnection, m.OperationalError),
    "mysql.connector.connection_cext": lambda m: _guard_connector(m.CMySQLConnection, m.OperationalError),
}


class _DriverFinder:
    """This import finder guards a driver as soon as it is imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _DRIVERS:
            return None
        others = (finder for finder in sys.meta_path if type(finder).__name__ != type(self).__name__)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    _DRIVERS[name](module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
