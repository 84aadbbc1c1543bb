"""Create and drop a run's databases on the user's server: one template, and a clone of it for each attempt."""

from __future__ import annotations

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psycopg

from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.postgres.cells import quote_text
from stategrade.sandbox.stores.postgres.claims import Claim, find_abandoned_runs
from stategrade.sandbox.stores.postgres.dump import copy_by_dump
from stategrade.sandbox.stores.postgres.rights import Rights
from stategrade.sandbox.stores.postgres.source import APPLICATION, Connection, Source
from stategrade.sandbox.stores.run_names import find_run, make_prefix, make_run

_LISTS = ("search_path", "temp_tablespaces", "session_preload_libraries", "local_preload_libraries")
_GRANTS = """
    select privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'public'), is_grantable
    from pg_database, aclexplode(datacl) where datname = %s
"""
_SETTINGS = """
    select nullif(setrole, 0)::regrole::text, setrole = 0 or pg_get_userbyid(setrole) = session_user, unnest(setconfig)
    from pg_db_role_setting join pg_database d on d.oid = setdatabase where datname = %s order by setrole
"""


logger = logging.getLogger(__name__)

READY_AHEAD = 2
SECONDS_TO_COME_BACK = 60.0  # the time to wait for a server that is restarting
_WORKERS = 3
_CRASHED_AT = "select pg_stat_get_bgwriter_stat_reset_time()"  # recovery from a crash resets the statistics
_LARGE = 64 * 2**20  # bytes; above this, copying files is faster than logging every page
_UNLOGGED = """
    select oid::regclass::text from pg_class where relpersistence = 'u' and relkind = 'r' and pg_relation_size(oid) > 0
"""


class Clones:
    """This makes one run's template and clones. It keeps a few clones ready in the background."""

    settings: DatabaseSettings
    _prepare: Callable[[str], None]

    def __init__(self, source: Source) -> None:
        self._source = source
        self._run = make_run()
        self.template = f"{make_prefix(self._run)}_template"
        self._numbers = itertools.count(1)
        self._ready: deque[tuple[int, Future[str]]] = deque()  # each with the claim's count of reconnections
        self._workers = ThreadPoolExecutor(_WORKERS, "stategrade-clones")
        self._per_thread = threading.local()
        self._lock = threading.Lock()
        self._connections: list[Connection] = []
        self._strategy = ""
        self._claim = Claim(self._run, self.template, self._connect)
        self._reconnections = 0
        self._down_since: float | None = None
        self._unlogged: list[str] = []
        self._crashed_at: object = None

    @property
    def _admin(self) -> Connection:
        return self._claim.connection

    @contextmanager
    def reserve(self) -> Iterator[None]:
        """Claim this run's databases, and drop them after the block. Also drop the databases of killed runs."""
        with self._claim.held():
            try:
                self._drop_abandoned(self._admin)
                yield
            finally:
                self._workers.shutdown(cancel_futures=True)
                for connection in self._connections:
                    connection.close()
                try:
                    with self._connect() as connection:
                        self._drop_abandoned(connection, finished=self._run)
                except psycopg.Error as error:
                    logger.warning(
                        "the next run will drop this one's databases: %s", self._source.describe_error(error)
                    )

    def copy_source(self, *, by_dump: bool = False) -> Rights | None:
        """Make the template. If restoring it may have made us the owner of some objects, return the source's rights."""
        ((size, described),) = self._admin.execute(
            "select pg_database_size(oid), to_jsonb(d) from pg_database d where datname = %s", [self._source.name]
        )
        self.settings = DatabaseSettings.read(self._source, self._admin)
        self._strategy = " strategy file_copy" if self._source.version >= 150000 and size > _LARGE else ""
        self._drop(self.template, self._admin)
        is_restored = by_dump or not self._copy_directly()
        if is_restored:
            self._create(self.template, f"template0 {_format_locale(described)}", self._admin)
        self._claim.sign_template()
        return copy_by_dump(self._source, self.template) if is_restored else None

    def configure_template(self) -> None:
        self.settings.apply(self.template, self._admin)

    def seal_template(self, prepare: Callable[[str], None]) -> None:
        """Close the template to connections, which would prevent cloning, and start making clones.

        `prepare` is called with the name of each new clone.
        """
        self._prepare = prepare
        with self._source.connect(self.template) as template:
            self._unlogged = [name for (name,) in template.execute(_UNLOGGED)]
            self._crashed_at = template.execute(_CRASHED_AT).fetchone()
        self._admin.execute(f"alter database {self.template} allow_connections false")
        self._ready.extend((self._claim.renew(), self._workers.submit(self._make_clone)) for _ in range(READY_AHEAD))

    @contextmanager
    def take(self) -> Iterator[str]:
        """Yield the name of a fresh clone, and drop it after the block.

        Raises `InfrastructureError` if there is none, after waiting for a server that is restarting.
        """
        name = self._await_clone()
        try:
            yield name
        finally:
            self._drop_later(name)

    def _await_clone(self) -> str:
        while True:
            try:
                if name := self._next_clone():
                    self._down_since = None
                    return name
            except psycopg.Error as error:
                problem = f"the database could not be cloned: {self._source.describe_error(error)}"
                if not _is_outage(error) or self._claim.released.is_set():
                    raise InfrastructureError("sandbox", problem) from None
                # Wait once per outage, so that a server that stays down does not cost every attempt a minute.
                down_since = self._down_since = self._down_since or time.monotonic()
                if time.monotonic() - down_since > SECONDS_TO_COME_BACK:
                    raise InfrastructureError(
                        "sandbox", f"{problem} (after waiting {SECONDS_TO_COME_BACK:g} s for the server)"
                    ) from None
                time.sleep(0.2)

    def _next_clone(self) -> str | None:
        """Return the oldest ready clone, or None if it was requested before a restart, which broke its connections."""
        reconnections = self._claim.renew()
        with self._lock:
            if reconnections > self._reconnections:
                self._reconnections, self._down_since = reconnections, None
            self._ready.append((reconnections, self._workers.submit(self._make_clone)))
            requested_at, oldest = self._ready.popleft()
        error = oldest.exception()
        if requested_at != self._claim.renew():
            if error is None:
                self._drop_later(oldest.result())
            return None
        if reconnections and self._unlogged and self._admin.execute(_CRASHED_AT).fetchone() != self._crashed_at:
            tables = ", ".join(self._unlogged)
            raise InfrastructureError(
                "sandbox", f"PostgreSQL crashed, which empties unlogged tables such as {tables}; run again"
            )
        return oldest.result()

    def _drop_later(self, name: str) -> None:
        """Drop a clone in the background. If the server is down, the clone is dropped at the end of the run."""
        with suppress(RuntimeError):  # the run is over, and all that it made is being dropped
            self._workers.submit(lambda: self._drop(name, self._get_thread_connection()))

    def _copy_directly(self) -> bool:
        """Try to copy the source with `create database`. Return whether that worked."""
        # Trying while the application is connected would keep its new connections out for five seconds.
        ((in_use,),) = self._admin.execute(
            "select count(*) from pg_stat_activity where datname = %s and usename is not null"
            " and application_name <> %s",
            [self._source.name, APPLICATION],
        )
        if not in_use:
            with suppress(psycopg.errors.ObjectInUse, psycopg.errors.InsufficientPrivilege):
                self._create(self.template, quote(self._source.name) + self._strategy, self._admin)
                return True
        return False

    def _create(self, name: str, template: str, admin: Connection) -> None:
        admin.execute(f"create database {name} template {template} owner {self.settings.owner or 'default'}")
        if self.settings.is_private:  # otherwise roles that cannot connect to the source could read its rows here
            admin.execute(f"revoke connect on database {name} from public")

    def _make_clone(self) -> str:
        name, admin = f"{make_prefix(self._run)}_{next(self._numbers)}", self._get_thread_connection()
        self._create(name, self.template + self._strategy, admin)
        self.settings.apply(name, admin)
        self._prepare(name)
        return name

    def _drop_abandoned(self, admin: Connection, finished: str | None = None) -> None:
        # List the databases before the locks, because a run takes its lock before it creates any database.
        listed = admin.execute(
            "select datname, shobj_description(oid, 'pg_database') from pg_database"
            " where pg_has_role(datdba, 'usage') order by datname"  # templates last, because they hold the claims
        )
        runs: dict[str, str] = {}
        comments: dict[str, str | None] = {}
        for name, comment in listed.fetchall():
            if (run := find_run(name)) and name != self._source.name:
                runs[name], comments[run] = run, comment
        dead = {finished} | find_abandoned_runs(admin, comments)
        for name in (name for name, run in runs.items() if run in dead):
            try:
                self._drop(name, admin)
            except psycopg.Error as error:
                logger.warning("the database %s could not be dropped: %s", name, self._source.describe_error(error))

    @staticmethod
    def _drop(name: str, admin: Connection) -> None:
        admin.execute(f"drop database if exists {name} with (force)")

    def _get_thread_connection(self) -> Connection:
        connection: Connection | None = getattr(self._per_thread, "connection", None)
        if connection is not None:
            with suppress(psycopg.OperationalError):  # a failure marks the connection as closed
                connection.execute("")
        if connection is None or connection.closed:
            connection = self._per_thread.connection = self._connect()
            self._connections.append(connection)
        return connection

    def _connect(self) -> Connection:
        connection = self._source.connect_to_server()
        if self._source.version >= 140000:
            connection.execute("set idle_session_timeout = 0")
        return connection


@dataclass
class DatabaseSettings:
    """This holds what PostgreSQL does not copy with a database: its owner, its grants and its settings."""

    source: Source
    owner: str | None  # None if our role may not give a database to the source's owner
    grants: list[tuple[str, str, bool]]
    settings: list[tuple[str | None, bool, str]]  # the role or None, whether it applies to our role, and name=value
    for_sessions: dict[str, str] = field(default_factory=dict)  # the settings that our role may set only per connection

    @classmethod
    def read(cls, source: Source, admin: Connection) -> DatabaseSettings:
        query = "select datdba::regrole::text, pg_has_role(datdba, 'usage') from pg_database where datname = %s"
        ((owner, may_give),) = admin.execute(query, [source.name])
        grants, settings = (admin.execute(query, [source.name]).fetchall() for query in (_GRANTS, _SETTINGS))
        return cls(source, owner if may_give else None, grants, settings)

    @property
    def is_private(self) -> bool:
        return bool(self.grants) and not any(grant[:2] == ("CONNECT", "public") for grant in self.grants)

    def apply(self, database: str, admin: Connection) -> None:
        """Give a database these grants and settings."""
        if self.grants:
            roles = f"public, {self.owner}" if self.owner else "public"
            statements = [f"revoke all on database {database} from {roles}"]
            for right, grantee, is_grantable in self.grants:
                option = " with grant option" if is_grantable else ""
                statements.append(f"grant {right} on database {database} to {grantee}{option}")
            admin.execute(";".join(statements))
        for_sessions: dict[str, str] = {}
        for role, is_ours, setting in self.settings:
            name, _, value = setting.partition("=")
            if name == "default_transaction_read_only":  # that guards the source, and attempts have to write
                continue
            target = f"role {role} in database {database}" if role else f"database {database}"
            text = value if name in _LISTS and value != '""' else quote_text(value)
            try:
                admin.execute(f"alter {target} set {'.'.join(map(quote, name.split('.')))} = {text}")
            except psycopg.errors.InsufficientPrivilege:
                if is_ours and self._may_set(name, value, admin):
                    for_sessions[name] = value
        self.for_sessions = for_sessions

    def _may_set(self, name: str, value: str, admin: Connection) -> bool:
        with suppress(psycopg.errors.InsufficientPrivilege), admin.transaction(force_rollback=True):
            admin.execute("select set_config(%s, %s, true)", [name, value])
            return True
        if name == "session_replication_role":  # the other superuser settings concern only logs and resources
            raise BadInput(f"{self.source.shown}: only a superuser can give a clone its {name}; connect as one")
        return False


def require_rights(source: Source, connection: Connection) -> None:
    """Raise `BadInput` if the server is too old, or our role cannot create databases."""
    if source.version < 130000:
        raise BadInput(f"{source.shown}: stategrade needs PostgreSQL 13 or later")
    ((role, may_create),) = connection.execute("select rolname, rolcreatedb from pg_roles where rolname = current_user")
    if not (may_create or source.is_superuser):
        raise BadInput(
            f"{source.shown}: each attempt needs a database of its own; run: alter role {quote(role)} createdb"
        )


def _is_outage(error: psycopg.Error) -> bool:
    """Return whether the error means that the server is down, starting or shutting down."""
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))


def _format_locale(database: dict[str, str]) -> str:
    options = {"lc_collate": database["datcollate"], "lc_ctype": database["datctype"]}
    locale = database.get("datlocale") or database.get("daticulocale")
    if locale and (provider := {"i": "icu", "b": "builtin"}.get(database["datlocprovider"])):
        options |= {"locale_provider": provider, f"{provider}_locale": locale}
    return f"encoding {database['encoding']} " + " ".join(f"{k} {quote_text(v)}" for k, v in options.items())
