import json
from pathlib import Path

import pytest

from support import shop_app
from support.backends import postgres_database, server, suite_with
from support.logs import REFUND, SCHEMA, draft, make_shop
from support.suites import step, verdicts, write

pytestmark = pytest.mark.slow
ORDERS = """create table orders (id integer primary key, total integer); insert into orders values (7, 1500);
create table refunds (id integer primary key, order_id integer, cents integer);"""


def test_an_application_and_what_it_sends_to_a_service():
    env = {"DATABASE_PATH": "{database_name}", "PAYMENTS_URL": "{payments_url}"}
    app = {"command": ["{python}", "shop.py", "{port}"], "openapi": "/openapi.json", "env": env}
    settings = {
        "database": "schema.sql",
        "app": app,
        "settle_time": 0,
        "services": {"payments": {"replies": {"POST /v1/refunds": {}}}},
    }
    files = {"schema.sql": ORDERS, "shop.py": Path(shop_app.__file__).read_text(), "suite.yaml": json.dumps(settings)}
    shop = write(Path("shop"), files)
    log = ["Refund order 7.", ("mcp__shop__create_refund", {"id": 7, "cents": 1500}, {"refunded": True}), "Done."]
    ((name, task),) = draft(shop, log)[1].items()
    assert task["expect"] == [
        {"insert": "refunds", "values": {"order_id": 7, "cents": 1500}},
        {"insert": "payments", "values": {"method": "POST", "path": "/v1/refunds", "body.amount": 1500}},
    ]
    attempts = ([step("create_refund", id=7, cents=cents)] for cents in (1500, 15))
    assert verdicts(shop, *attempts, task=name, drafts=True) == ["passed", "failed"]


def test_an_mcp_server():
    suite = suite_with({"server": server()}, schema=ORDERS)
    log = ["Drop order 7.", ("sql", {"statement": "delete from orders where id = 7"}, []), "Done."]
    task = next(task for task in draft(suite, log)[1].values() if task.get("draft"))
    assert task["expect"] == [{"delete": "orders", "where": {"id": 7}}]


def test_a_python_backend_with_random_keys():
    backend = """
        TABLES = {"carts": {"key": "id", "columns": ["id", "items"], "types": {"id": "text", "items": "json"}}}
        carts = {}
        def reset(): carts.clear()
        def snapshot(): return {"carts": list(carts.values())}
    """
    tools = '''
        import uuid
        from backend import carts
        from stategrade import tool

        @tool
        def open_cart() -> str:
            """Open a cart."""
            carts[key] = {"id": (key := str(uuid.uuid4())), "items": []}
            return f"Opened cart {key}."

        @tool
        def add_item(cart_id: str, item: str) -> int:
            """Add an item."""
            carts[cart_id]["items"].append(item)
            return len(carts[cart_id]["items"])
    '''
    settings = "database: backend.py\ntools: tools.py\ngenerated: [carts.id]\nsettle_time: 0"
    suite = write(Path("carts"), {"suite.yaml": settings, "backend.py": backend, "tools.py": tools})
    key = "5d1c7a52-0c52-4f0b-8a63-0e7f4f1d9b11"
    log = [
        "One pen, please.",
        ("open_cart", {}, f"Opened cart {key}."),
        ("add_item", {"cart_id": key, "item": "pen"}, 1),
    ]
    (task,) = draft(suite, log)[1].values()
    assert task["expect"] == [{"insert": "carts", "values": {"items": ["pen"]}}]
    assert task["solution"][1]["add_item"]["cart_id"] == task["solution"][0]["returns"] != key


@pytest.mark.service
def test_postgresql():
    schema = SCHEMA.replace("id integer primary", "id serial primary").replace(
        "created_at text", "created_at timestamptz"
    )
    with postgres_database(schema) as url:
        shop = make_shop(database=url, settings="settle_time: 0")
        ((name, task),) = draft(shop, REFUND)[1].items()
        assert {"insert": "refunds", "values": {"id": 1, "order_id": 101, "cents": 1500}} in task["expect"]
        right = [step("refund", order_id=101, cents=1500, note="Broken on arrival"), step("approve", refund_id=1)]
        assert verdicts(shop, right, right[:1], task=name, drafts=True) == ["passed", "failed"]
