"""Connect to the user's PostgreSQL database, and to the other databases on its server."""

import os
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote, urlencode
from weakref import WeakKeyDictionary

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader

from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.secrets import Secrets, mask_url_password
from stategrade.sandbox.source.environment import get_original_environment
from stategrade.sandbox.stores.base import OUT_OF_CONNECTIONS

Connection = psycopg.Connection[tuple[Any, ...]]

APPLICATION = "stategrade"
GRADING_SETTING = "stategrade.grading"  # is on in grading's connections to a clone
_WAIT_FOR_SLOT = 60.0  # seconds
_KEPT_IDLE = 6
_RANGES = [f"{of}{kind}" for of in ("int4", "int8", "num", "date", "ts", "tstz") for kind in ("range", "multirange")]
# These are Prisma's parameters, which libpq refuses. A server still gets them in its URL.
_FOR_CLIENTS = re.compile(r"(schema|connection_limit|pool_timeout|socket_timeout|statement_cache_size|pgbouncer)=.*")
# Our time zone and lock timeout override the server's configuration files, but not the database, the role or the URL.
_SESSION = """
    set synchronous_commit = off; set jit = off;
    select set_config(name, value, false) from pg_settings
    join (values ('TimeZone', 'UTC'), ('lock_timeout', '20s'), ('idle_session_timeout', '0')) ours (name, value)
        using (name)
    where source not in ('database', 'user', 'database user', 'client') or name = 'idle_session_timeout'
"""
# The URL or a setting may start each session in another role. We use the login role, unless it has fewer rights.
_OWN_ROLE = """
    select rolname, rolsuper from (
        select login.rolname, login.rolsuper, 0 from pg_roles login, pg_roles taken
        where login.rolname = session_user and taken.rolname = current_user and (
            login.rolsuper or pg_has_role(login.oid, taken.oid, 'usage') and not taken.rolsuper
            and login.rolcreatedb >= taken.rolcreatedb and login.rolbypassrls >= taken.rolbypassrls
        )
        union all select rolname, rolsuper, 1 from pg_roles where rolname = current_user order by 3 limit 1
    ) roles
"""


# After the crash of one backend the server's own process lives on, but recovery resets the statistics.
_UPTIME_AND_SNAPSHOT = """
select extract(epoch from now() - greatest(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())),
    pg_current_snapshot()::text
"""
_FREE_CONNECTIONS = """
select least(
    current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        - (select count(*) from pg_stat_activity where datid is not null),
    (select rolconnlimit - (select count(*) from pg_stat_activity where usesysid = pg_roles.oid)
     from pg_roles where rolname = session_user and rolconnlimit > 0 and not rolsuper)
)
"""

_prepared: WeakKeyDictionary[Connection, dict[str, str]] = WeakKeyDictionary()  # the name of each query


class Source:
    """This is the user's database, with the connection parameters that also reach its clones."""

    def __init__(self, url: str) -> None:
        self.shown = mask_url_password(url)
        self._parameters, self._for_clients = _parse_url(url)
        self.secrets = [self._parameters.get("password", "")]
        database = self._parameters.get("dbname") or get_original_environment().get("PGDATABASE")
        with self.explain_errors("cannot connect"), self.log_in(database) as connection:
            # Keep what libpq took from the environment or ~/.pgpass. A server that gets only a URL could not find it.
            info = connection.info
            self.name, self.version = info.dbname, info.server_version
            if "PGSERVICE" in os.environ:  # which a run unsets
                self._parameters |= {k: v for k, v in info.get_parameters().items() if k.startswith(("ssl", "options"))}
            self.host, self.port = info.host, str(info.port)
            self._parameters |= {"host": info.host, "port": str(info.port), "user": info.user}
            self._parameters |= {"password": info.password} if info.password else {}
            self.secrets.append(info.password)
            ((self.role, self.is_superuser),) = connection.execute(_OWN_ROLE)

    def connect(self, database: str, settings: Mapping[str, str] = {}) -> Connection:
        """Connect for stategrade's own work, without the role and the limits that sessions start with."""
        connection = self.log_in(database, settings)
        connection.execute(
            "set role %s; set statement_timeout = 0; set default_transaction_read_only = off; set row_security = on",
            [self.role],
        )
        return connection

    def connect_to_server(self) -> Connection:
        """Connect to the `postgres` database if possible. A session in the source would stop runs from copying it."""
        try:
            return self.connect("postgres")
        except psycopg.OperationalError:
            return self.connect(self.name)

    def log_in(self, database: str | None, settings: Mapping[str, str] = {}) -> Connection:
        """Connect as the application would."""
        given: dict[str, Any] = {"connect_timeout": 20, **self._add_settings(settings), "dbname": database}
        given |= {"application_name": APPLICATION, "client_encoding": "utf8"}
        deadline = time.monotonic() + _WAIT_FOR_SLOT
        while True:
            try:
                # Values are quoted by the client, so that `:x is null` needs no type, as in SQLite.
                return psycopg.connect(autocommit=True, cursor_factory=psycopg.ClientCursor, **given)
            except psycopg.OperationalError as error:
                if not OUT_OF_CONNECTIONS.search(str(error)) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def _add_settings(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Return the connection parameters with more settings. The URL's own settings take precedence."""
        if not settings:
            return self._parameters
        options = [re.sub(r"([\s\\])", r"\\\1", f"-c{name}={value}") for name, value in settings.items()]
        own = self._parameters.get("options", os.environ.get("PGOPTIONS", ""))
        return self._parameters | {"options": " ".join([*options, own]).strip()}

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.explain_errors("cannot be read"), self.connect(self.name) as connection:
            connection.execute("set default_transaction_read_only = on")
            yield connection

    def make_url(self, database: str, settings: Mapping[str, str] = {}, *, for_clients: bool = True) -> str:
        """Return a database's URL, in the plain form that every driver reads.

        With `for_clients=False`, the URL is for PostgreSQL's own programs, and has no password.
        """
        rest = {name: value for name, value in self._add_settings(settings).items() if name != "dbname"}
        rest |= self._for_clients if for_clients else {}
        user, password, host, port = (rest.pop(name, "") for name in ("user", "password", "host", "port"))
        if host.startswith(("/", "@")):  # a socket
            place, rest = "", rest | {"host": host, "port": port}
        else:
            place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        who = quote(user, safe="") + (f":{quote(password, safe='')}" if password and for_clients else "")
        query = f"?{urlencode(rest, quote_via=quote, safe='/')}" if rest else ""
        return f"postgresql://{who}@{place}/{quote(database, safe='')}{query}"

    @property
    def password(self) -> str:
        return self._parameters.get("password", "")

    def describe_error(self, error: Exception) -> str:
        """Return an error's message on one line, with the passwords masked."""
        primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        return Secrets(self.secrets).mask_log(" ".join((primary or str(error)).split()))

    @contextmanager
    def explain_errors(self, problem: str) -> Iterator[None]:
        """Turn a PostgreSQL error in the block into `BadInput` that names the source and the `problem`."""
        try:
            yield
        except psycopg.Error as error:
            advice = "; set PGPASSWORD, or put it in ~/.pgpass" if "no password supplied" in str(error) else ""
            raise BadInput(f"{self.shown}: {problem}: {self.describe_error(error)}{advice}") from None


def _parse_url(url: str) -> tuple[dict[str, str], dict[str, str]]:
    """Parse a URL into the parameters that libpq accepts, and those that only other clients accept."""
    place, _, query = url.rpartition("?") if "?" in url.rpartition("/")[2] else (url, "", "")
    theirs = [pair for pair in query.split("&") if _FOR_CLIENTS.fullmatch(pair)]
    ours = "&".join(pair for pair in query.split("&") if pair not in theirs)
    advice = "write special characters as %40 for @, %2F for /, %25 for %"
    for_libpq = f"{place}?{ours}" if ours else place
    try:
        parameters = {name: str(value) for name, value in conninfo_to_dict(for_libpq).items()}
        if all("@" not in parameters.get(name, "") for name in ("host", "port", "dbname")):
            return parameters, {name: unquote(value) for name, _, value in (p.partition("=") for p in theirs)}
    except psycopg.Error as error:  # do not show its message, which may quote the password
        if (named := re.search(r'query parameter: "(\w+)"', str(error))) and f"{named[1]}=" in mask_url_password(url):
            advice = f"PostgreSQL has no parameter {named[1]}"
    raise BadInput(f"{mask_url_password(url)} is not a valid URL; {advice}")


class ConnectionPool:
    """This is a pool of our connections to the clones.

    It is small, because each attempt's server also needs its share of max_connections. Tools and grading have
    separate pools, so that a tool's role, settings and temporary tables never affect grading.
    """

    def __init__(self, source: Source, most_in_use: int, settings: Mapping[str, str], *, for_grading: bool) -> None:
        self._source = source
        self._slots = threading.Semaphore(most_in_use)
        self._settings, self._for_grading = settings, for_grading
        self._idle: OrderedDict[str, Connection] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def acquire(self, database: str) -> Iterator[Connection]:
        """Lend a connection to a database during the block."""
        with self._slots:
            with self._lock:
                connection = self._idle.pop(database, None)
            connection = connection or self._open(database)
            try:
                yield connection
            finally:
                self._return_to_pool(database, connection)

    def forget(self, database: str) -> None:
        """Close the idle connection to a database, if there is one."""
        with self._lock:
            if connection := self._idle.pop(database, None):
                connection.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.popitem()[1].close()

    def open_ahead(self, database: str, warm_up: Callable[[Connection], object]) -> None:
        """Open a connection before it is needed, unless that would evict one that an attempt is using."""
        if len(self._idle) < _KEPT_IDLE - 1:
            connection = self._open(database)
            try:
                warm_up(connection)
            finally:
                self._return_to_pool(database, connection)

    def _open(self, database: str) -> Connection:
        connection = (self._source.connect if self._for_grading else self._source.log_in)(database, self._settings)
        connection.execute(f"{_SESSION}; set {GRADING_SETTING} = on" if self._for_grading else _SESSION)
        for name in _RANGES:  # a tool could not return psycopg's own class for them
            connection.adapters.register_loader(name, TextLoader)
        return connection

    def _return_to_pool(self, database: str, connection: Connection) -> None:
        if connection.closed or connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            connection.close()
            return
        with self._lock:
            self._idle[database] = connection
            while len(self._idle) > _KEPT_IDLE:
                self._idle.popitem(last=False)[1].close()


def fetch_prepared(connection: Connection, query: str) -> list[tuple[Any, ...]]:
    """Run a query that is planned once for each connection. psycopg would forget its own at each `alter`."""
    names = _prepared.setdefault(connection, {})
    if query not in names:
        connection.execute(f"prepare {APPLICATION}_{len(names)} as {query}")
        names[query] = f"{APPLICATION}_{len(names)}"
    return connection.execute(f"execute {names[query]}").fetchall()


def read_snapshot(connection: Connection, *, up_for: float) -> str:
    """Return a text that changes with each commit. Raise `InfrastructureError` if the server restarted in `up_for` s.

    An application may have lost writes in the restart, and may report that with any message.
    """
    ((uptime, snapshot),) = connection.execute(_UPTIME_AND_SNAPSHOT)
    if uptime < up_for:
        raise InfrastructureError("sandbox", "PostgreSQL restarted during the attempt")
    return str(snapshot)


def count_free_connections(connection: Connection) -> int:
    """Return how many more connections the server accepts from our role."""
    ((free,),) = connection.execute(_FREE_CONNECTIONS)
    return int(free)
