"""No write leaves a clone for another server."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.backends import postgres_database, query, suite_with
from support.command import cli
from support.suites import replay

pytestmark = pytest.mark.service


@pytest.fixture
def databases():
    with postgres_database("create table far (n int); insert into far values (100)") as remote:
        to = urlsplit(remote)
        schema = f"""
            create extension postgres_fdw;
            create server other foreign data wrapper postgres_fdw
                options (host '{to.hostname}', port '{to.port}', dbname '{to.path[1:]}');
            create user mapping for public server other options (user '{to.username}', password '{to.password}');
            create foreign table far (n int) server other;
            create view nearer as select * from far;
            create table parts (n int) partition by range (n);
            create table low partition of parts for values from (0) to (100);
            create foreign table high partition of parts for values from (100) to (200) server other
                options (table_name 'far');
        """
        with postgres_database(schema) as source:
            yield source, remote


def check(databases, right, refused_here, refused_otherwise):
    suite = suite_with({"database": databases[0], "tools": "tools.py", "ignore": ["far"]})
    reader, *writers = replay(suite, right, *([write] for write in refused_here + refused_otherwise))
    assert (reader.status, reader.events[1].result) == ("passed", "[[100]]")
    assert {attempt.status for attempt in writers} == {"error"}
    assert [a.error.message for a in writers[: len(refused_here)] if "another server" not in a.error.message] == []
    assert query(databases[1], "select n from far") == [(100,)]


def test_reads_go_through_and_each_write_is_refused_and_is_an_error(databases):
    writes = [
        "insert into far values (1)",
        "update nearer set n = 1",
        "delete from parts",
        "insert into parts values (150)",
    ]
    check(databases, ["select n from far", "update parts set n = n where n % 2 = 1"], writes, ["truncate parts"])


def test_dblink_reads_and_each_of_its_writes_is_an_error(databases):
    query(databases[0], "create extension dblink")
    writes = [
        "select dblink_exec('other', 'delete from far')",
        f"select dblink_exec('{databases[1]}', 'truncate far', false)",
    ]
    returning = "select * from dblink('other', 'delete from far returning n') t (n int)"
    check(databases, ["select * from dblink('other', 'table far') t (n int)"], writes, [returning])


def test_a_drafted_suite_does_not_ignore_a_foreign_table(databases):
    assert cli("new", "drafted", "--database", databases[0]).code == 0
    assert "far" not in Path("drafted/suite.yaml").read_text()
