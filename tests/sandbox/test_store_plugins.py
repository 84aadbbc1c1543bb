"""A store from another package: how it is found, what its defaults protect, and how its author checks it."""

import json
from pathlib import Path

import pytest

import stategrade
from stategrade.core.errors import InfrastructureError, SourceWritten
from stategrade.plugins import BadInput, DatabaseAddress, RowsRejected, UrlNames, check_store
from stategrade.suites.databases import read_database
from support.backends import postgres_database, server, suite_with
from support.command import cli
from support.json_store import find_example, install_json_store
from support.suites import replay, step

ORDERS = json.dumps({"orders": [{"id": 1, "status": "open"}, {"id": 2, "status": "open"}]})
TOOLS = """
import os
from pathlib import Path
from stategrade import Database, tool

@tool
def pay(db: Database, file: str = "") -> str:
    path = Path(os.path.expandvars(file) or db.address.path)
    path.write_text(path.read_text().replace("open", "paid", 1))
    return "paid"
"""
TASK = "solution: [{pay: {}}]"
SCHEMA = "create table t (id integer primary key, v text); insert into t values (1, 'a'), (2, 'b');"


def make_json_suite():
    return suite_with(
        {"database": "shop.json", "tools": "tools.py"}, TASK, files={"shop.json": ORDERS, "tools.py": TOOLS}
    )


def run_the_manuals_test(folder):
    names = {}
    exec(find_example("python", "check_store("), names)
    names["test_json_store"](folder)


@pytest.fixture
def json_store():
    with install_json_store():
        yield


def test_the_manuals_store_passes_the_manuals_test(json_store, tmp_path):
    run_the_manuals_test(tmp_path)


@pytest.mark.slow
def test_the_manuals_store_works_in_run_and_new(json_store):
    suite = make_json_suite()
    for agent, status in (("reference", "passed"), ("idle", "failed")):
        assert cli("run", suite, "--agent", agent, "-k", "2", "--out", f"{agent}.db").code == 0
        assert [attempt.status for attempt in stategrade.open_run(f"{agent}.db").attempts()] == [status] * 2
    assert cli("new", "drafted", "--database", Path(suite, "shop.json")).code == 0
    assert stategrade.load("./drafted").runtime.sandboxes.store.tables["orders"].key == ("id",)


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        ("SimpleInstance.net_changes = lambda self: []", "`net_changes` does not match"),
        ("SimpleInstance.apply_changes = lambda *_: None", "does not restore"),
        ("TemporaryDirectory = lambda: __import__('contextlib').nullcontext(Path.cwd())", "shows in another"),
    ],
)
def test_the_check_finds_a_broken_store(mistake, problem, tmp_path):
    code = f"class SimpleInstance(SimpleInstance): pass\n{mistake}\n"
    with install_json_store(code), pytest.raises(AssertionError, match=problem):
        run_the_manuals_test(tmp_path)


@pytest.mark.parametrize("kind", ["memory", "file", pytest.param("postgres", marks=pytest.mark.service)])
def test_our_own_stores_pass_the_check(kind):
    def write(copy):
        with copy.transaction() as db:
            db.execute("insert into t values (7, 'c')")
            db.execute("update t set v = 'z' where id = 2")
            db.execute("delete from t where id = 1")

    start = {"t": [{"id": 9, "v": "s"}]}
    if kind == "postgres":
        with postgres_database(SCHEMA) as url:
            check_store(url, write, start)
    else:
        Path("s.sql").write_text(SCHEMA)
        check_store("s.sql", write, start, shared=kind == "file")


def test_an_unknown_scheme_lists_the_installed_stores(json_store):
    with pytest.raises(BadInput, match=r"me:\*\*\*@db.*\*\.json files.*postgresql://"):
        read_database("nosuch://me:secret@db/shop")


@pytest.mark.slow
def test_a_variable_that_names_the_source_leads_to_the_copy_and_its_path_cannot_be_written(json_store, monkeypatch):
    suite = make_json_suite()
    source = Path(suite, "shop.json").absolute()
    monkeypatch.setenv("SHOP", str(source))
    assert [attempt.status for attempt in replay(suite, [step("pay", file="$SHOP")])] == ["passed"]
    with pytest.raises(SourceWritten):
        replay(suite, [step("pay", file=str(source))])
    assert source.read_text() == ORDERS


def test_a_source_that_changes_during_an_attempt_stops_the_run(json_store):
    Path("shop.json").write_text(ORDERS)
    with pytest.raises(SourceWritten, match="in orders"), read_database("shop.json").copy({}):
        Path("shop.json").write_text(ORDERS.replace("open", "paid"))


@pytest.mark.parametrize(
    ("mistake", "start", "error", "problem"),
    [
        ("DatabaseAddress = lambda **_: None", {}, BadInput, "no address"),
        ("A = DatabaseAddress\nDatabaseAddress = lambda **_: A('shop.json')", {}, BadInput, "address of the source"),
        ("", {"orders": [{"id": 1, "status": "new"}]}, RowsRejected, "two rows"),
        (
            "make = JsonStore.make_copy\nJsonStore.make_copy = lambda self, start: make(self, {})",
            {"orders": [{"id": 3}]},
            RowsRejected,
            "not in the copy",
        ),
    ],
)
def test_a_copy_that_would_give_a_wrong_verdict_is_refused(mistake, start, error, problem):
    Path("shop.json").write_text(ORDERS)
    with install_json_store(mistake), pytest.raises(error, match=problem):
        read_database("shop.json", shared=True).copy(start).__enter__()


@pytest.mark.slow
def test_a_store_is_found_by_its_scheme_and_its_url_is_hidden_from_the_run(monkeypatch):
    url = "shelf+driver://me:made-up@127.0.0.1/shop"
    monkeypatch.setenv("SHOP", url)
    tools = f"{TOOLS}\n@tool\ndef look() -> str:\n    return os.environ['SHOP']\n"
    with install_json_store(f"JsonStore.read_source = lambda self: {ORDERS}", name="shelf"):
        suite = suite_with({"database": url, "tools": "tools.py"}, TASK, files={"tools.py": tools})
        (attempt,) = replay(suite, [step("look"), step("pay")])
    assert attempt.status == "passed"
    assert attempt.events[1].result.endswith("/copy.json")


def test_a_sources_url_is_recognized_with_another_driver_or_user():
    names, copy = UrlNames("mysql://me:pw@localhost:3306/shop"), DatabaseAddress("mysql://me@127.0.0.1:3306/copy")
    assert names.replace("mysql+x://you@127.0.0.1:3306/shop?a=1", copy) == "mysql+x://me@127.0.0.1:3306/copy"
    assert names.find_lines(["A=mysql://localhost:3306/shop_test", "B='mysql://localhost:3306/shop'"], Path()) == [1]


@pytest.mark.service
def test_a_run_learns_how_many_attempts_the_server_has_room_for():
    with postgres_database(SCHEMA) as url:
        suite = stategrade.load(suite_with({"database": url, "server": server(database="{database_url}")}))
        assert suite.capabilities.max_sandboxes() > 0


def test_the_check_reads_start_rows_as_a_task_file_does(json_store):
    Path("shop.json").write_text(json.dumps({"orders": [{"id": "1", "total": 5}]}))

    def write(copy):
        Path(copy.address.path).write_text(json.dumps({"orders": [{"id": "2", "total": 6}]}))

    check_store("shop.json", write, {"orders": [{"id": 9, "total": 1}]})
    with pytest.raises(AssertionError, match=r"'many' for orders.total \(integer\)"):
        check_store("shop.json", write, {"orders": [{"id": 9, "total": "many"}]})


def test_a_source_without_tables_is_refused(json_store):
    Path("shop.json").write_text("{}")
    with pytest.raises(BadInput, match="no table"):
        read_database("shop.json")


@pytest.mark.parametrize("result", ["['text']", "1 / 0"])
def test_a_mistake_in_a_stores_method_names_the_store(result):
    Path("shop.json").write_text(ORDERS)
    code = f"class SimpleInstance(SimpleInstance):\n    def net_changes(self): return {result}\n"
    with (
        install_json_store(code),
        read_database("shop.json").copy({}) as copy,
        pytest.raises(InfrastructureError, match="JsonStore failed in net_changes"),
    ):
        copy.net_changes()


@pytest.mark.parametrize("types", [{}, {"order_id": "text"}])
@pytest.mark.slow
def test_an_empty_table_needs_its_types_declared(types):
    tools = TOOLS.replace('"open", "paid"', """'[]', '[{"order_id": "9"}]'""")
    task = f"{TASK}\nexpect: [{{insert: refunds, values: {{order_id: 9}}}}]"
    files = {"shop.json": '{"refunds": []}', "tools.py": tools}
    with install_json_store(f"JsonStore.TABLES = {{'refunds': {{'columns': ['order_id'], 'types': {types}}}}}"):
        suite = suite_with({"database": "shop.json", "tools": "tools.py"}, task, files=files)
        done = cli("run", suite, "--agent", "reference", "-k", "1", "--out", "a.run")
    assert (done.code, "refunds.order_id: text" in " ".join(done.err.split())) == ((0, False) if types else (2, True))
