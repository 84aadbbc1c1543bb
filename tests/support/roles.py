"""Roles on the tests' own PostgreSQL server."""

import secrets
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

from support.backends import postgres_url, query


@contextmanager
def role(options, password="a password"):
    """Yields its name, and a function that gives a URL with its credentials."""
    name = f"role_{secrets.token_hex(4)}"

    def logged_in(url):
        parts = urlsplit(url)
        return parts._replace(netloc=f"{name}:{quote(password, safe='')}@{parts.hostname}:{parts.port}").geturl()

    query(postgres_url(), f"create role {name} login {options} password '{password}'")
    try:
        yield name, logged_in
    finally:
        query(postgres_url(), f"drop role {name}")
