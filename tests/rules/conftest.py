import pytest

from support.suites import make_suite

SCHEMA = """
create table customers (id integer primary key, closed integer default 0);
create table refunds (id integer primary key, customer_id integer, cents integer);
create table tries (id integer primary key);
create table branches (id integer primary key);
insert into customers (id) values (7), (8);
"""
TOOLS = '''
from pydantic import BaseModel

class Payment(BaseModel):
    customer_id: int
    region: str = "eu"

@tool
def verify(db: Database, customer_id: int, region: str = "eu", pin: str = "1234") -> dict:
    """Check who the caller is."""
    if pin != "1234":
        db.insert("tries")
        return {"error": "Wrong PIN."}
    return {"ok": True}

@tool
def refund(db: Database, customer_id: int, cents: int = 5, region: str = "eu", idempotency_key: str = "") -> str:
    """Pay back."""
    if cents < 0:
        raise ToolError("Not an amount.")
    if not (idempotency_key and db.all("select * from refunds")):
        db.insert("refunds", customer_id=customer_id, cents=cents)
    return "Paid."

@tool
def pay(db: Database, payment: Payment) -> str:
    """Pay."""
    return "Paid."

@tool
def close_account(db: Database, customer_id: int) -> str:
    """Close an account."""
    if not db.execute("update customers set closed = 1 where id = :id and not closed and id = 7", id=customer_id):
        raise ToolError("It cannot be closed.")
    return "Closed."

@tool(user=True)
def confirm(db: Database) -> str:
    """Confirm in the app."""
    return "Confirmed."

@tool
def crash(db: Database) -> str:
    """Break."""
    raise RuntimeError("down")
'''


@pytest.fixture
def bank():
    def build(task, settings="ignore: [refunds, tries]\n", tools="", files=None):
        return make_suite(SCHEMA, task, settings=settings, tools=TOOLS + tools, files=files)

    return build
