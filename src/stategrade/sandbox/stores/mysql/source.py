"""Connect to the server of the user's MySQL or MariaDB database."""

from __future__ import annotations

import configparser
import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import pymysql
from pymysql.constants import CLIENT
from pymysql.converters import encoders
from pymysql.optionfile import Parser

from stategrade.core.errors import BadInput
from stategrade.core.secrets import Secrets, mask_url_password
from stategrade.sandbox.containment.addresses import LOOPBACK, SOCKET_PARAMETERS, Endpoint, normalize_host
from stategrade.sandbox.source.environment import get_original_environment
from stategrade.sandbox.source.shim.hooks import OWN_PROGRAM

SYSTEM_DATABASES = ("information_schema", "performance_schema", "mysql", "sys")
# In this mode a value that a table holds can be written again as it is.
LENIENT = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION"
STRICT = f"{LENIENT},STRICT_ALL_TABLES"
TLS_PARAMETER = re.compile(r"ssl.*|tls.*|usessl|requiressl|verifyservercertificate", re.IGNORECASE)
_READS_DEFINITIONS = re.compile(r"\binformation_schema\b|^\s*show\b", re.IGNORECASE)
_WAIT_FOR_SLOT = 60.0  # seconds
_NO_SLOT = (1040, 1203, 1226)
_NO_TLS, _NEEDS_TLS, _ACCESS_DENIED = 2026, 3159, 1045
_SESSION = "set time_zone = '+00:00', lock_wait_timeout = 20, innodb_lock_wait_timeout = 20"
_OWN_SESSION = (
    f"{_SESSION}, sql_mode = '{LENIENT}', wait_timeout = 2000000, net_write_timeout = 3600, sql_quote_show_create = 1,"
    " sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615"
    " /*M! , max_statement_time = 0 */ /*!80013 , max_execution_time = 0, information_schema_stats_expiry = 0 */;"
    " set session transaction isolation level repeatable read"
)


class Connection(pymysql.connections.Connection):
    entered: str | None = None  # the copy that a tool's last statement was for

    def run(self, statements: str, *values: Any) -> list[tuple[Any, ...]]:
        """Run statements, and return the rows of all of them."""
        with self.cursor() as cursor:
            cursor.execute(statements, values or None)
            rows = list(cursor.fetchall())
            while cursor.nextset():
                rows += cursor.fetchall()
        return rows

    def __exit__(self, *_: object) -> None:
        if self.open:  # a failure may have closed it
            self.close()


class Source:
    """This is the user's database, with the connection parameters that also reach its copies."""

    def __init__(self, url: str) -> None:
        self.url, self.shown = url, mask_url_password(url)
        try:
            parts = urlsplit(url)
            port, self.query = parts.port, dict(parse_qsl(parts.query))
            if parts.fragment or "@" in parts.path:
                raise ValueError
        except ValueError:
            advice = "write special characters as %40 for @, %2F for /, %23 for #, %25 for %"
            raise BadInput(f"{self.shown} is not a valid URL; {advice}") from None
        self.name = unquote(parts.path).strip("/")
        if not self.name:
            raise BadInput(f"{self.shown}: name the database, as in mysql://USER@HOST/NAME")
        defaults = _read_defaults() | self.query
        self.user = unquote(parts.username or "") or defaults.get("user", "")
        self.password = unquote(parts.password or "") or defaults.get("password", "")
        self.secrets = [self.password]
        self.host, self.port = parts.hostname or defaults.get("host", "localhost"), port or 3306
        self.socket = next((self.query[name] for name in SOCKET_PARAMETERS if name in self.query), None)
        self.server = Endpoint(self.socket) if self.socket else Endpoint(normalize_host(self.host), self.port)
        with self.explain_errors("cannot connect"), self._connect_first() as connection:
            query = (
                "select version(), @@lower_case_table_names, @@socket, current_user(), @@hostname, @@port, @@datadir"
            )
            ((version, folds_case, self.own_socket, account, *self.server_id),) = connection.run(query)
            self.is_mariadb, self.ignores_case = "mariadb" in version.lower(), folds_case != "0"
            self.account = "'{}'@'{}'".format(*account.rsplit("@", 1))
            if tuple(map(int, re.findall(r"\d+", version)[:3])) < ((10, 5) if self.is_mariadb else (8, 0, 16)):
                raise BadInput(f"{self.shown}: stategrade needs MySQL 8.0.16, MariaDB 10.5 or later")
            self.port = int(self.server_id[1]) if self.socket else self.port
            ((self.name, _),) = connection.run(f"show create database `{self.name.replace('`', '``')}`")

    def connect(self, database: str | None = None) -> Connection:
        """Connect for stategrade's own work. Values come as text or bytes, and a query may have several statements."""
        connection = self._log_in(database, conv=encoders, client_flag=CLIENT.MULTI_STATEMENTS, autocommit=True)
        connection.run(_OWN_SESSION)
        return connection

    def connect_as_tool(self, database: str) -> Connection:
        """Connect with the server's own modes, as the application would."""
        return self._log_in(database, client_flag=CLIENT.FOUND_ROWS, autocommit=False, init_command=_SESSION)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Yield a read-only connection. It is in no database, so the watch does not take it for the application's."""
        with self.explain_errors("cannot be read"), self.connect() as connection:
            connection.run("set session transaction read only")
            yield connection

    def make_url(self, database: str, relay: Endpoint) -> str:
        """Return the URL of a copy behind its relay, which takes care of TLS."""
        kept = {
            name: relay.host if name in SOCKET_PARAMETERS else value
            for name, value in self.query.items()
            if not TLS_PARAMETER.fullmatch(name)
        }
        who = quote(self.user, safe="") + (f":{quote(self.password, safe='')}" if self.password else "")
        query = f"?{urlencode(kept, quote_via=quote, safe='/')}" if kept else ""
        return f"mysql://{who}@{relay if relay.port else 'localhost'}/{database}{query}"

    def describe_error(self, error: Exception) -> str:
        """Return an error's message on one line, with the password masked."""
        return Secrets(self.secrets).mask_log(" ".join(get_message(error).split()))

    @contextmanager
    def explain_errors(self, problem: str) -> Iterator[None]:
        """Turn the server's error in the block into `BadInput` that names the source and the `problem`."""
        try:
            yield
        except (pymysql.Error, OSError) as error:
            advice = "; set MYSQL_PWD, or put it in ~/.my.cnf" if "using password: NO" in str(error) else ""
            raise BadInput(f"{self.shown}: {problem}: {self.describe_error(error)}{advice}") from None

    def _connect_first(self) -> Connection:
        """Connect, and settle on TLS: where the URL or the server demands it, or a remote server offers it."""
        context, is_demanded = _make_tls_context(self.query)
        self.tls = context if is_demanded or not (self.socket or self.server.host == LOOPBACK) else None
        try:
            return self.connect()
        except pymysql.Error as error:
            if is_demanded or get_code(error) not in ((_NO_TLS,) if self.tls else (_NEEDS_TLS, _ACCESS_DENIED)):
                raise
            self.tls = None if self.tls else context
            with suppress(pymysql.Error):
                return self.connect()
            raise

    def _log_in(self, database: str | None, **options: Any) -> Connection:
        options |= {"user": self.user or None, "password": self.password.encode(), "database": database}
        options |= {"host": self.host, "port": self.port, "unix_socket": self.socket, "connect_timeout": 20}
        options |= {"ssl": self.tls, "ssl_disabled": not self.tls, "program_name": OWN_PROGRAM, "charset": "utf8mb4"}
        deadline = time.monotonic() + _WAIT_FOR_SLOT
        while True:
            try:
                return Connection(**options)
            except pymysql.Error as error:
                if get_code(error) not in _NO_SLOT or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


def get_code(error: Exception) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def get_message(error: Exception) -> str:
    return str(error.args[-1] if error.args else error) or "the connection was lost"


def list_sessions(connection: Connection, database: str) -> list[tuple[str, str]]:
    """Return the id and the client's address of each session in a database.

    MariaDB also shows a session in each database whose triggers or views it is listing, so those are left out.
    """
    return [
        (session, client)
        for session, _, client, own, _, _, _, statement, *_ in connection.run("show full processlist")
        if own == database and not _READS_DEFINITIONS.search(statement or "")
    ]


def count_free_connections(connection: Connection) -> tuple[int, int]:
    """Return how many more connections the server accepts from our user, and how many it accepts in all."""
    query = "select @@max_connections, @@max_user_connections, count(*) from information_schema.processlist"
    (most, most_own, own), (_, used) = connection.run(
        f"{query} where user = substring_index(user(), '@', 1); show global status like 'Threads_connected'"
    )
    limits = [(int(most) - int(used), int(most)), (int(most_own) - int(own), int(most_own))]
    return min(limit for limit in limits if limit[1] > 0)


def _read_defaults() -> dict[str, str]:
    """Return what MySQL's own client would take for the parts that a URL leaves out."""
    options = Parser(strict=False, interpolation=None)
    with suppress(configparser.Error, UnicodeError, OSError), open(os.path.expanduser("~/.my.cnf")) as file:
        options.read_file(line for line in file if not line.startswith("!"))
    names = (name for name in ("user", "password", "host") if options.has_option("client", name))
    password = get_original_environment().get("MYSQL_PWD")
    return ({"password": password} if password else {}) | {name: options.get("client", name) for name in names}


def _make_tls_context(query: dict[str, str]) -> tuple[ssl.SSLContext, bool]:
    """Return the context that the URL asks for, in any driver's spelling, and whether it demands TLS."""
    given = {re.sub("[-_]", "", name).lower(): value for name, value in query.items() if TLS_PARAMETER.fullmatch(name)}
    modes = {name: value.lower() for name, value in given.items()}
    mode = next((modes[name] for name in ("sslmode", "ssl", "tls", "requiressl", "usessl") if name in modes), "")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = (
        bool(re.search(r'identity|full|unauthorized":\s*true', mode))
        or modes.get("sslaccept") == "strict"
        or modes.get("sslverifyidentity") == "true"
    )
    if "sslca" in given:
        context.load_verify_locations(given["sslca"])
    elif context.check_hostname or mode.startswith("verify") or modes.get("sslverifycert") == "true":
        context.load_default_certs()
    else:
        context.verify_mode = ssl.CERT_NONE
    if "sslkey" in given and "sslcert" in given:
        context.load_cert_chain(given["sslcert"], given["sslkey"])
    is_optional = mode in ("", "0", "false") or mode.startswith(("disable", "prefer"))
    return context, not is_optional or context.verify_mode != ssl.CERT_NONE or "sslkey" in given
