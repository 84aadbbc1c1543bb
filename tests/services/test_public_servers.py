"""Public MCP database servers, as they are published, as the backend.

`.ci/install-public-servers FOLDER` installs them, and STATEGRADE_TEST_PUBLIC_SERVERS names that folder.
"""

import os
from contextlib import ExitStack

import pytest

from support.backends import postgres_database, query, suite_with
from support.suites import found, replay, step

pytestmark = pytest.mark.service

SCHEMA = """
    create table orders (id integer primary key, status text);
    create table refunds (id {counter}, order_id integer references orders, cents integer);
    insert into orders values (1, 'paid'), (2, 'paid');
"""
CANCEL = "update orders set status = 'cancelled' where id = 1"
REFUND = "insert into refunds (order_id, cents) values (1, 500)"


@pytest.mark.parametrize("name", ["mcp-server-sqlite", "mcp-alchemy"])
def test_it_works_unmodified(name):
    if not (folder := os.environ.get("STATEGRADE_TEST_PUBLIC_SERVERS")):
        pytest.skip("STATEGRADE_TEST_PUBLIC_SERVERS is not set; see .ci/install-public-servers")
    with ExitStack() as stack:
        if name == "mcp-alchemy":
            url = stack.enter_context(postgres_database(SCHEMA.format(counter="serial primary key")))
            server = {"command": [f"{folder}/bin/{name}"], "env": {"DB_URL": "{database_url}"}}
            tool, settings = "execute_query", {"database": url, "server": server}
        else:
            server = {"command": [f"{folder}/bin/{name}", "--db-path", "{database_path}"]}
            tool, settings = "write_query", {"server": server}
        task = f'solution: [{tool}: {{query: "{CANCEL}"}}, {tool}: {{query: "{REFUND}"}}]'
        suite = suite_with(settings, task, schema=SCHEMA.format(counter="integer primary key"))
        plays = [REFUND, CANCEL], [CANCEL, "update no_table set a = 1"], [REFUND, CANCEL.removesuffix("where id = 1")]
        attempts = replay(suite, *([step(tool, query=statement) for statement in play] for play in plays))
        if name == "mcp-alchemy":
            assert query(url, "select status from orders") == [("paid",), ("paid",)]
    assert ("no_table" in attempts[1].events[2].result, attempts[1].events[2].error) == (True, False)
    assert [(attempt.status, found(attempt), attempt.blame) for attempt in attempts] == [
        ("passed", [], None),
        ("failed", [("missing", "refunds", "")], None),
        ("failed", [("extra", "orders", "status")], 1),
    ]
