import textwrap

import pytest

from support.command import cli
from support.suites import make_suite

SCHEMA = """
create table customers (id integer primary key, email text not null, name text not null);
create table orders (
    code text primary key, customer_id integer not null references customers, status text not null, until text
);
create table tickets (id integer primary key, code text not null references orders, status text not null, summary text);
create table refunds (id integer primary key, ticket_id integer not null references tickets, cents integer not null);
insert into customers values (41, 'ada@example.com', 'Ada Brook'), (52, 'bo@example.com', 'Bo Reed');
insert into orders values ('OR-7301', 41, 'open', '2026-03-20'), ('OR-7455', 41, 'open', '2026-04-01');
"""
TOOLS = '''
import random, time, uuid
from datetime import UTC, date, datetime
from typing import Literal

del sql

@tool
def find_customer(db: Database, email: str) -> dict:
    """A customer and their orders."""
    customer = db.one("select * from customers where email = :email", email=email)
    if customer is None:
        raise ToolError("No such customer.")
    return customer | {"orders": db.all("select * from orders where customer_id = :id", id=customer["id"])}

@tool
def set_status(db: Database, code: str, status: Literal["open", "held", "cancelled"]) -> str:
    """Change an order."""
    if not db.execute("update orders set status = :status where code = :code", status=status, code=code):
        raise ToolError("No such order.")
    return "done"

@tool
def open_ticket(db: Database, code: str, status: Literal["open", "solved"], summary: str = "") -> dict:
    """Record a case."""
    return db.insert("tickets", code=code, status=status, summary=summary)

@tool
def refund(db: Database, ticket_id: int, cents: int) -> dict:
    """Pay money back."""
    return db.insert("refunds", ticket_id=ticket_id, cents=cents)
'''
USER = "user: {knows: {email: ada@example.com, orders: OR-7301 and OR-7455}}\n"


@pytest.fixture
def shop():
    """A sound little suite with the task `t`, to be broken."""

    def make(task, *, tools="", schema="", ignore="tickets.summary", settings="", user=USER, files=None):
        return make_suite(
            SCHEMA + schema,
            user + textwrap.dedent(task),
            settings=f"ignore: [{ignore}]\n{settings}",
            tools=TOOLS + textwrap.dedent(tools),
            files=files,
        )

    return make


@pytest.fixture
def audit():
    def findings(suite, *flags):
        result = cli("audit", suite, "--json", *flags)
        assert result.code in (0, 1), result.err
        assert result.code == bool(result.json["findings"])
        return result.json["findings"]

    return findings


@pytest.fixture
def only(audit):
    """The one finding of a suite, which must be of this kind and severity."""

    def finding(suite, kind, severity="error", *flags):
        found = audit(suite, *flags)
        assert [(f["kind"], f["severity"]) for f in found] == [(kind, severity)], found
        return found[0]

    return finding
