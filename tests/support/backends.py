"""Suites over each kind of backend. All have a tool `sql`, which runs statements that `;;` separates."""

import json
import os
import secrets
import textwrap
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.suites import make_suite

SERVER = Path(__file__).with_name("backend_server.py")
TOOLS = '''
from stategrade import Database, tool

@tool
def sql(db: Database, statement: str) -> list:
    """Run statements."""
    return [[list(row.values()) for row in db.all(part)] for part in statement.split(";;")][-1]
'''


def server(*arguments, database="{database_path}", **keys):
    """The `server` key of a suite.yaml."""
    return {"command": ["{python}", "-I", str(SERVER), database, *arguments], **keys}


def suite_with(settings, task="expect: []", *, schema="", files=None):
    """Make a suite that waits for no late writes, unless `settings` has a `settle_time`. None leaves a key out."""
    settings = {"database": "schema.sql"} | settings | {"settle_time": settings.get("settle_time", 0)}
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items() if value is not None)
    return make_suite(textwrap.dedent(schema), task, files={"suite.yaml": lines, "tools.py": TOOLS, **(files or {})})


def postgres_url(database=None):
    if not (url := os.environ.get("STATEGRADE_TEST_POSTGRES")):
        pytest.skip("STATEGRADE_TEST_POSTGRES is not set; see .ci/install-postgres")
    return urlsplit(url)._replace(path=f"/{database}").geturl() if database else url


def query(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def postgres_database(schema, name=None):
    """The URL of a new database on the tests' own server."""
    name = name or f"source_{secrets.token_hex(4)}"
    query(postgres_url(), f"create database {name}")
    try:
        query(postgres_url(name), schema)
        yield postgres_url(name)
    finally:
        query(postgres_url(), f"drop database if exists {name} with (force)")


def mysql_url(database=""):
    if not (url := os.environ.get("STATEGRADE_TEST_MYSQL")):
        pytest.skip("STATEGRADE_TEST_MYSQL is not set; see .ci/install-mysql")
    return urlsplit(url)._replace(path=f"/{database}").geturl()


def mysql_query(url, statements):
    """The rows of the last statement."""
    import pymysql

    parts = urlsplit(url)
    login = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    options = {"autocommit": True, "ssl_disabled": True, "client_flag": pymysql.constants.CLIENT.MULTI_STATEMENTS}
    with pymysql.connect(**login, database=parts.path[1:] or None, **options) as connection:
        cursor = connection.cursor()
        cursor.execute(statements)
        rows = cursor.fetchall()
        while cursor.nextset():
            rows = cursor.fetchall()
        return list(rows)


@contextmanager
def mysql_database(schema):
    """The URL of a new database on the tests' own server. In the schema, SOURCE stands for its name."""
    name = f"source_{secrets.token_hex(4)}"
    mysql_query(mysql_url(), f"create database {name}")
    try:
        mysql_query(mysql_url(name), schema.replace("SOURCE", name).strip())
        yield mysql_url(name)
    finally:
        mysql_query(mysql_url(), f"drop database if exists {name}")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
