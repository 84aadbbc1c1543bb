"""The example store for MongoDB, installed as a package of its own, on a real server."""

import ast
import os
import runpy
import secrets
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest

from stategrade.core.events import list_calls
from stategrade.core.registry import Registry
from stategrade.plugins import BadInput, check_store
from stategrade.sandbox.containment import namespace
from support import built_in_app
from support.backends import suite_with
from support.command import cli
from support.suites import ROOT, found, replay, replay_file, step, write

EXAMPLE = ROOT / "examples" / "mongodb-store"
TOOLS = '''
import os, time
from datetime import datetime
from pathlib import Path
from bson import Decimal128, ObjectId
from pymongo import MongoClient
from stategrade import Database, tool

@tool
def run(db: Database, code: str, among: int = 0) -> str:
    """Run some Python on the database, and wait until so many attempts have done so."""
    with MongoClient(db.address.url) as client:
        shop = client.get_database()
        exec(code)
        Path(f"{db.address.name}.done").touch()
        while len(list(Path().glob("*.done"))) < among:
            time.sleep(0.05)
        if among and os.environ.get("KILL"):
            os.kill(os.getpid(), 9)
        return str(shop.customers.count_documents({}))
'''
ADD_BOB = "shop.customers.insert_one({'email': 'bob@example.com'})"
BOB = "expect: [{insert: customers, values: {email: bob@example.com, address: null}}]"


@pytest.fixture
def shop(monkeypatch):
    """The example's database. It has to be unchanged afterwards."""
    if not (server := os.environ.get("STATEGRADE_TEST_MONGODB")):
        pytest.skip("STATEGRADE_TEST_MONGODB is not set; see .ci/install-mongodb")
    from pymongo import MongoClient

    ((group, entries),) = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"].items()
    points = f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
    metadata = "Metadata-Version: 2.1\nName: stategrade-mongodb\nVersion: 1\n"
    site = Path(shutil.copytree(EXAMPLE, "site")).absolute()
    write(site / "stategrade_mongodb-1.dist-info", {"METADATA": metadata, "entry_points.txt": points})
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setattr("stategrade.sandbox.stores.kinds.STORES", Registry(group))
    monkeypatch.setenv("SHOP_URL", f"{server}/source_{secrets.token_hex(4)}")
    with MongoClient(os.environ["SHOP_URL"]) as client:
        try:
            runpy.run_path(EXAMPLE / "shop" / "seed.py")
            before = (source := client.get_database()).command("dbHash")["md5"]
            yield source
            assert source.command("dbHash")["md5"] == before
        finally:
            client.drop_database(client.get_database())


def make_suite(task, **settings):
    return suite_with({"database": "${SHOP_URL}", "tools": "tools.py"} | settings, task, files={"tools.py": TOOLS})


def test_it_imports_only_the_public_names():
    nodes = (node for file in EXAMPLE.glob("stategrade_mongodb/*.py") for node in ast.walk(ast.parse(file.read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {module for module in modules if module.partition(".")[0] == "stategrade"} == {"stategrade.plugins"}


@pytest.mark.service
def test_it_keeps_the_contract_and_copies_indexes(shop):
    def change(copy):
        own = shop.client[copy.address.name]
        assert own.customers.index_information()["email_1"]["unique"]
        own.refunds.delete_many({})
        own.customers.update_one({}, {"$set": {"address.city": "York"}})
        own.orders.insert_one({"number": 104})

    start = {"refunds": [{"order": "65f0c0ffee00000000000a01", "amount": 0.1, "paid_at": "2026-01-01T01:00+01:00"}]}
    check_store(os.environ["SHOP_URL"], change, start=start)


@pytest.mark.service
def test_the_examples_verdicts(shop):
    first, second = step("refund", number=101), step("refund", number=102)
    attempts = replay("./site/shop", [second, first], [first], [first, first, second], task="two-refunds", out="a.run")
    assert [attempt.status for attempt in attempts] == ["passed", "failed", "failed"]
    assert cli("regrade", "a.run").code == 0
    wrong = step("set_address_lines", email="ann@example.com", lines=["Flat 2", "8 Mill Lane"])
    (attempt,) = replay("./site/shop", [wrong], task="new-address")
    assert [(f.field, f.expected, f.actual) for f in attempt.findings] == [
        ("address.lines[1]", "7 Mill Lane", "8 Mill Lane")
    ]
    assert (audited := cli("audit", "./site/shop")).code == 0, audited.out


@pytest.mark.service
def test_ids_dates_and_decimals_are_compared_by_their_meaning(shop):
    task = """
        start: {customers: [{email: cy@example.com}]}
        expect:
        - insert: orders
          values: {_id: new, customer: null, number: 104, total: 1234567890123456789.01, refunds: [back]}
        - {insert: refunds, values: {_id: back, order: new, amount: 0.3, paid_at: "2026-01-01T01:00:00+01:00"}}
    """
    right = (
        "o, r = ObjectId(), ObjectId()\n"
        "shop.orders.insert_one(dict(_id=o, number=104, total=Decimal128('1234567890123456789.010'), refunds=[r]))\n"
        "shop.refunds.insert_one(dict(_id=r, order=o, amount=Decimal128('0.30'), paid_at=datetime(2026, 1, 1)))"
    )
    mistakes = {
        ("order=o", "order=ObjectId()"): "order",
        ("order=o", "order=str(o)"): "order",
        ("[r]", "[ObjectId()]"): "refunds[0]",
        (".010", ".02"): "total",
        ("'0.30'", "'0.30000000000000004'"): "amount",
        ("1, 1)", "1, 1, 1)"): "paid_at",
    }
    codes = [right, *(right.replace(*mistake) for mistake in mistakes)]
    attempts = replay(make_suite(task), *([step("run", code=code)] for code in codes))
    assert [attempt.status for attempt in attempts] == ["passed"] + ["failed"] * len(mistakes)
    assert [[field for *_, field in found(attempt)] for attempt in attempts[1:]] == [[f] for f in mistakes.values()]
    with pytest.raises(BadInput, match="duplicate key"):
        replay(make_suite("start: {customers: [{email: ann@example.com}]}\nexpect: []"), [])


@pytest.mark.service
def test_changes_are_found_among_many_documents_and_in_definitions(shop):
    source = shop.client[f"{shop.name}_large"]
    try:
        source.items.insert_many({"_id": n, "v": "a"} for n in range(450))
        source.items.create_index("v", expireAfterSeconds=1)
        source.create_collection("log", capped=True, size=4096).insert_one({"_id": 1})
        source.create_collection("days", timeseries={"timeField": "at"}).insert_one({"at": datetime.now(UTC)})
        source.create_collection("strict", clusteredIndex={"key": {"_id": 1}, "unique": True}).insert_one({"_id": 1})
        source.command("collMod", "strict", validator={"v": "never"})
        source.create_collection("view", viewOn="items")
        right = "shop.items.update_one({'_id': 200}, {'$set': {'v': 'b'}})\n"
        others = {
            "": [],
            "shop.items.insert_one(shop.items.find_one_and_delete({'_id': 7}))": [],
            "shop.items.delete_one({'_id': 449})": [("items", {"_id": 449})],
            "shop.log.drop()": [("log", {"_id": 1}), ("(schema)", {"table": "log", "object": "options"})],
            "shop.items.drop_index('v_1')": [("(schema)", {"table": "items", "object": "index v_1"})],
            "shop.items.create_index('w')": [("(schema)", {"table": "items", "object": "index w_1"})],
            "shop.command('collMod', 'strict', validator={})": [("(schema)", {"table": "strict", "object": "options"})],
            "shop.view.drop()": [("(schema)", {"table": "view", "object": "view"})],
            "shop.items.update_one({'_id': 0}, {'$set': {'w': 1}})": [("(schema)", {"table": "items"})],
        }
        task = "expect: [{update: items, where: {_id: 200}, values: {v: b}}]"
        suite = make_suite(task, database="${SHOP_URL}_large", settle_time=0)
        attempts = replay(suite, *([step("run", code=right + other)] for other in others), out="a.run")
        assert [attempt.status for attempt in attempts] == ["failed" if more else "passed" for more in others.values()]
        for attempt, more in zip(attempts, others.values(), strict=True):
            changes = [(change.table, change.key) for change in attempt.changes]
            assert sorted(map(repr, changes)) == sorted(map(repr, [("items", {"_id": 200}), *more]))
        assert cli("regrade", "a.run").code == 0
        with pytest.raises(BadInput, match="changed while it ran, in items"):
            replay(suite, [step("run", code=f"client[{source.name!r}].items.delete_one({{}})")])
    finally:
        shop.client.drop_database(source)


@pytest.mark.service
def test_32_attempts_see_only_their_own_writes_and_a_killed_runs_copies_are_dropped_by_the_next(shop):
    suite, together = make_suite(BOB), [[step("run", code=ADD_BOB, among=32)]] * 32
    agent = f"replay:{replay_file(('t', steps) for steps in together)}"
    command = [sys.executable, "-m", "stategrade", "run", suite, "--agent", agent, "-j", "32"]
    assert subprocess.run(command, env=os.environ | {"KILL": "1"}, capture_output=True).returncode == -9
    assert len({file.stem for file in Path().glob("*.done")} & set(shop.client.list_database_names())) == 32
    for file in Path().glob("*.done"):
        file.rename(file.with_suffix(".killed"))
    attempts = replay(suite, *together, jobs=32)
    assert [(attempt.status, list_calls(attempt.events)[0].result) for attempt in attempts] == [("passed", "2")] * 32
    assert not {file.stem for file in Path().iterdir()} & set(shop.client.list_database_names())


@pytest.mark.service
def test_the_sources_address_leads_a_contained_process_to_its_copy(shop):
    if obstacle := namespace.find_obstacle():
        pytest.skip(f"no namespaces: {obstacle}")
    connect = f"import pymongo; shop = pymongo.MongoClient({os.environ['SHOP_URL']!r}).get_database(); "
    merge = f"{{'$merge': {{'into': {{'db': '{shop.name}', 'coll': 'orders'}}}}}}"
    codes = [
        ADD_BOB,
        f"shop.client.bulk_write([pymongo.InsertOne({{'email': 'bob@example.com'}}, '{shop.name}.customers')])",
        f"shop.customers.aggregate([{merge}])",
        "shop.refunds.rename('gone')",
        f"shop.client['{shop.name}_other'].customers.insert_one({{}})",
    ]
    suite = make_suite(BOB, tools=None, app={"command": ["{python}", built_in_app.__file__, "{port}"]})
    attempts = replay(suite, *([step("http_request", method="POST", path="/run", text=connect + c)] for c in codes))
    assert [attempt.status for attempt in attempts] == ["passed", "passed", "failed", "failed", "error"]
    assert "which is not the source" in attempts[-1].error.message
