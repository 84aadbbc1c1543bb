"""A small shop with no tasks, and logs of its conversations."""

import json
from pathlib import Path

import yaml

from support.command import cli
from support.suites import write

SCHEMA = """
create table orders (id integer primary key, email text, status text, cents integer, due date, note text, pin text);
create table refunds (id integer primary key, order_id integer references orders, cents integer, note text,
  created_at text);
create table approvals (id integer primary key, refund_id integer references refunds, level text);
insert into orders values (101, 'ann@example.com', 'placed', 1500, '2026-03-09', null, '4471'),
  (102, 'bob@example.com', 'shipped', 2000, '2026-03-01', null, '9023');
"""
TOOLS = '''
import uuid
from datetime import date, timedelta
from stategrade import Database, ToolError, tool

@tool
def get_order(db: Database, order_id: int) -> dict:
    """Look an order up."""
    if not (order := db.one("select id, email, status, cents from orders where id = :id", id=order_id)):
        raise ToolError("No such order.")
    return order

@tool
def verify(db: Database, order_id: int, pin: str) -> dict:
    """Check the caller."""
    if not db.one("select 1 from orders where id = :id and pin = :pin", id=order_id, pin=pin):
        raise ToolError("That is wrong.")
    return {"verified": True}

@tool
def cancel_order(db: Database, order_id: int, note: str = "") -> dict:
    """Cancel an order whose box is sealed."""
    db.execute("update orders set status = 'cancelled', note = :note where id = :id", id=order_id, note=note or None)
    return {"status": "cancelled", "trace": str(uuid.uuid4())}

@tool
def postpone(db: Database, order_id: int) -> str:
    """Deliver a week later."""
    due = date.fromisoformat(db.one("select due from orders where id = :id", id=order_id)["due"]) + timedelta(7)
    db.execute("update orders set due = :due where id = :id", id=order_id, due=due)
    return f"It is due on {due}."

@tool
def refund(db: Database, order_id: int, cents: int, note: str) -> dict:
    """Pay money back."""
    row = db.insert("refunds", order_id=order_id, cents=cents, note=note, created_at=db.now)
    return {"id": row["id"], "cents": cents, "created_at": row["created_at"]}

@tool
def approve(db: Database, refund_id: int) -> str:
    """Approve a refund."""
    db.insert("approvals", refund_id=refund_id, level="desk")
    return f"Approved refund {refund_id}."
'''
ORDER = {"id": 101, "email": "ann@example.com", "status": "placed", "cents": 1500}
CANCELLED = {"status": "cancelled", "trace": "0b1f5c1e-8a34-4a53-9d55-3f0e6f1b2c77"}
# A text is the user's and the agent's by turns. A call is its tool, its arguments and its result.
REFUND = [
    "I would like my money back for a broken lamp.",
    "Of course. Which order is it?",
    "It is order 101. By the way, my neighbour's phone is 020 7946 0958.",
    ("get_order", {"order_id": 110}, "Error: No such order."),
    ("get_order", {"order_id": 101}, ORDER),
    (
        "refund",
        {"order_id": 101, "cents": 1500, "note": "Lamp arrived in pieces"},
        {"created_at": "2025-11-02T14:03:11Z", "cents": 1500.0, "id": 5012},
    ),
    ("approve", {"refund_id": 5012}, "Approved refund 5012."),
    "I have refunded $15.",
]
REFUSAL = [
    "Please cancel order 102.",
    ("get_order", {"order_id": 102}, {"id": 102, "email": "bob@example.com", "status": "shipped", "cents": 2000}),
    "I'm sorry, but I cannot cancel an order that has shipped. Is there anything else?",
]


def make_shop(name="shop", settings="", database="schema.sql"):
    keys = f"database: {database}\ntools: tools.py\nnow: 2026-03-02T09:00:00Z\n{settings}"
    return write(Path(name), {"suite.yaml": keys, "schema.sql": SCHEMA, "tools.py": TOOLS})


def list_turns(conversation):
    """Each turn as a role and a text, or as an id, a tool, its arguments and its result as text."""
    role = "assistant"
    for number, turn in enumerate(conversation):
        if isinstance(turn, str):
            role = "user" if role == "assistant" else "assistant"
            yield role, turn
        else:
            role = "user"
            yield f"call_{number}", turn[0], turn[1], turn[2] if isinstance(turn[2], str) else json.dumps(turn[2])


def as_chat(conversation):
    messages = [{"role": "system", "content": "Be brief."}]
    for turn in list_turns(conversation):
        if len(turn) == 2:
            messages.append({"role": turn[0], "content": turn[1]})
        else:
            call = {"id": turn[0], "type": "function", "function": {"name": turn[1], "arguments": json.dumps(turn[2])}}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": turn[0], "content": turn[3]})
    return {"messages": messages}


def write_log(*records, name="log.jsonl"):
    lines = (r if isinstance(r, str) else json.dumps(as_chat(r) if isinstance(r, list) else r) for r in records)
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def draft(suite, *records, flags=()):
    """The command's result with its spacing removed, and the suite's tasks by id."""
    result = cli("draft", suite, "--from", write_log(*records), *flags)
    result.out = " ".join(result.out.split())
    return result, {file.stem: yaml.safe_load(file.read_text()) for file in sorted(suite.glob("tasks/*.yaml"))}
