"""The databases that a run makes on the user's server: one template, and clones of it that are ready ahead."""

import hashlib
import itertools
import logging
import re
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg

from stategrade.core.errors import BadInput
from stategrade.sandbox.database import quote
from stategrade.sandbox.postgres.cells import text_literal
from stategrade.sandbox.postgres.dump import copy_by_dump
from stategrade.sandbox.postgres.rights import Rights
from stategrade.sandbox.postgres.settings import DatabaseSettings
from stategrade.sandbox.postgres.source import APPLICATION, Connection, Source

logger = logging.getLogger(__name__)

READY_AHEAD = 2
_WORKERS = 3
_LARGE = 64 * 2**20  # bytes, from which copying files beats logging every page
_OURS = re.compile(r"(stategrade_([0-9a-f]{15})_[0-9a-f]{8})_(template|\d+)")


def _prefix(run: str) -> str:
    """With a checksum, so that no name that a person would choose is taken for one of ours."""
    return f"stategrade_{run}_{hashlib.sha256(f'stategrade {run}'.encode()).hexdigest()[:8]}"


class Clones:
    _keeper: Connection
    settings: DatabaseSettings
    _prepare: Callable[[str], None]

    def __init__(self, source: Source) -> None:
        self._source, self._run = source, secrets.token_hex(8)[:15]
        self.template = f"{_prefix(self._run)}_template"
        self._numbers = itertools.count(1)
        self._ready: deque[Future[str]] = deque()
        self._workers = ThreadPoolExecutor(_WORKERS, "stategrade-clones")
        self._of_thread, self._lock = threading.local(), threading.Lock()
        self._connections: list[Connection] = []
        self._strategy = ""

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """The lock tells other runs that this one is alive. The server releases it however we end."""
        with self._connect() as self._keeper:
            self._keeper.execute("select pg_advisory_lock(%s)", [int(self._run, 16)])
            try:
                self._drop_abandoned(self._keeper)
                yield
            finally:
                self._workers.shutdown(cancel_futures=True)
                for connection in self._connections:
                    connection.close()
                try:
                    with self._connect() as connection:
                        self._drop_abandoned(connection, finished=self._run)
                except psycopg.Error as error:
                    logger.warning("the next run will drop this one's databases: %s", self._source.described(error))

    def copy_source(self, *, by_dump: bool = False) -> Rights | None:
        """Make the template. Return the source's rights, if some of its objects may have become ours."""
        ((size, described),) = self._keeper.execute(
            "select pg_database_size(oid), to_jsonb(d) from pg_database d where datname = %s", [self._source.name]
        )
        self.settings = DatabaseSettings.read(self._source, self._keeper)
        self._strategy = " strategy file_copy" * (self._source.version >= 150000 and size > _LARGE)
        self._drop(self.template, self._keeper)
        if not by_dump and self._copy_directly():
            return None
        self._create(self.template, f"template0 {_locale_of(described)}", self._keeper)
        return copy_by_dump(self._source, self.template)

    def configure_template(self) -> None:
        self.settings.apply(self.template, self._keeper)

    def seal_template(self, prepare: Callable[[str], None]) -> None:
        """Start making clones, and `prepare` each. No database can be cloned while something is connected to it."""
        self._prepare = prepare
        self._keeper.execute(f"alter database {self.template} allow_connections false")
        self._ready.extend(self._workers.submit(self._make) for _ in range(READY_AHEAD))

    @contextmanager
    def taken(self) -> Iterator[str]:
        with self._lock:
            self._ready.append(self._workers.submit(self._make))
            oldest = self._ready.popleft()
        name = oldest.result()
        try:
            yield name
        finally:
            with suppress(RuntimeError):  # the run is over, and all that it made is being dropped
                self._workers.submit(lambda: self._drop(name, self._own_connection()))

    def _copy_directly(self) -> bool:
        # Trying while the application is connected would keep its new connections out for five seconds.
        ((in_use,),) = self._keeper.execute(
            "select count(*) from pg_stat_activity where datname = %s and usename is not null"
            " and application_name <> %s",
            [self._source.name, APPLICATION],
        )
        if not in_use:
            with suppress(psycopg.errors.ObjectInUse, psycopg.errors.InsufficientPrivilege):
                self._create(self.template, quote(self._source.name) + self._strategy, self._keeper)
                return True
        return False

    def _create(self, name: str, template: str, admin: Connection) -> None:
        admin.execute(f"create database {name} template {template} owner {self.settings.owner or 'default'}")
        if self.settings.is_private:  # else roles that are kept out of the source could read its rows here
            admin.execute(f"revoke connect on database {name} from public")

    def _make(self) -> str:
        name, admin = f"{_prefix(self._run)}_{next(self._numbers)}", self._own_connection()
        self._create(name, self.template + self._strategy, admin)
        self.settings.apply(name, admin)
        self._prepare(name)
        return name

    def _drop_abandoned(self, admin: Connection, finished: str | None = None) -> None:
        # Databases first: a run takes its lock before it makes any.
        names = admin.execute("select datname from pg_database where pg_has_role(datdba, 'usage')").fetchall()
        locks = admin.execute("select classid::bigint, objid::bigint from pg_locks where locktype = 'advisory'")
        alive = {high << 32 | low for high, low in locks}
        for (name,) in names:
            match = _OURS.fullmatch(name)
            if not match or match[1] != _prefix(match[2]) or name == self._source.name:
                continue
            if match[2] == finished or int(match[2], 16) not in alive:
                try:
                    self._drop(name, admin)
                except psycopg.Error as error:
                    logger.warning("the database %s could not be dropped: %s", name, self._source.described(error))

    @staticmethod
    def _drop(name: str, admin: Connection) -> None:
        admin.execute(f"drop database if exists {name} with (force)")

    def _own_connection(self) -> Connection:
        connection: Connection | None = getattr(self._of_thread, "connection", None)
        if connection is None or connection.closed:
            connection = self._of_thread.connection = self._connect()
            self._connections.append(connection)
        return connection

    def _connect(self) -> Connection:
        """Not to the source if it can be helped, where we would stand in the way of another run's copying it."""
        try:
            connection = self._source.connect("postgres")
        except psycopg.OperationalError:
            connection = self._source.connect(self._source.name)
        if self._source.version >= 140000:
            connection.execute("set idle_session_timeout = 0")
        return connection


def require_rights(source: Source, connection: Connection) -> None:
    if source.version < 130000:
        raise BadInput(f"{source.shown}: stategrade needs PostgreSQL 13 or later")
    ((role, may_create),) = connection.execute("select rolname, rolcreatedb from pg_roles where rolname = current_user")
    if not (may_create or source.is_superuser):
        raise BadInput(
            f"{source.shown}: each attempt needs a database of its own; run: alter role {quote(role)} createdb"
        )


def _locale_of(database: dict[str, str]) -> str:
    options = {"lc_collate": database["datcollate"], "lc_ctype": database["datctype"]}
    locale = database.get("datlocale") or database.get("daticulocale")
    if locale and (provider := {"i": "icu", "b": "builtin"}.get(database["datlocprovider"])):
        options |= {"locale_provider": provider, f"{provider}_locale": locale}
    return f"encoding {database['encoding']} " + " ".join(f"{k} {text_literal(v)}" for k, v in options.items())
