"""Build the address of a PostgreSQL database, with the variables that libpq reads."""

from urllib.parse import parse_qsl, unquote, urlsplit

from stategrade.core.protocols import DatabaseAddress


def make_address(url: str) -> DatabaseAddress:
    """Return the address for a URL. One of PostgreSQL comes with PGHOST, PGDATABASE and the like."""
    if not url.startswith("postgresql://"):
        return DatabaseAddress(url)
    parts = urlsplit(url)
    named = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    given = {name: unquote(str(value)) for name, value in (named | {"database": parts.path[1:]}).items() if value}
    given |= {name: value for name, value in parse_qsl(parts.query) if name in named}
    return DatabaseAddress(url, driver_variables={f"PG{name.upper()}": value for name, value in given.items()})
