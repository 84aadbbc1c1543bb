import re

import pytest

import stategrade
from stategrade import BadInput
from support.suites import LIBRARY, copy_of_library, make_suite, replay, step, verdicts, write

SCHEMA = """
    create table orders (id integer primary key, code text, price real, paid boolean default 0);
    create table notes (order_id integer references orders);
    insert into orders (id, code) values (1, 'A');
"""
TOOLS = '''
    @tool
    def pay(db: Database, code: str) -> dict:
        """Pay for an order."""
        if code == "soft":
            return {"error": "no such order"}
        if code == "bug":
            return 1 / 0
        if not db.execute("update orders set paid = 1 where code = :code", code=code):
            raise ToolError("No such order.")
        return {}

    @tool
    def order(db: Database, code: str, price: float | None = None, paid: bool = False) -> dict:
        """Place an order."""
        return db.insert("orders", code=code, price=price, paid=paid)
'''


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("rubrics: [Is it polite?]", "t.yaml:1: there is no end state"),
        ("either: [{}]", "t.yaml:2: either[0]: there is no end state"),
        ("expect: []\neither: [{expect: []}]", "t.yaml:3: either: with `either`"),
        (
            "solution:\n- order: {code: B}\n- pay: {code: nope}",
            "t.yaml:4: solution[1]: the task t is refused, because pay fails: No such order",
        ),
        ("solution: [pay: {code: soft}]", 'pay fails: {"error": "no such order"}'),
        ("solution: [pay: {code: bug}]", "the tool pay crashed: ZeroDivisionError"),
        ("solution: [pay: {cod: A}]", "Bad arguments"),
        ("solution: [payy: {code: A}]", "unknown tool 'payy'; did you mean 'pay'?"),
        ("solution: [{pay: {code: A}, fails: true}]", "declared to fail and does not"),
        ("expect: []\nsolution: [pay: {code: nope}]", "pay fails"),
        ("either: [{expect: []}, {solution: [pay: {code: nope}]}]", "either[1].solution[0]"),
        ("expekt: []", "t.yaml:2: expekt: unknown key 'expekt'; did you mean 'expect'?"),
        ("expect: []\nuser:\n  gaol: x", "t.yaml:4: user.gaol: unknown key 'gaol'; did you mean 'goal'?"),
        ("expect: []\nexpect: []", "t.yaml:3: expect: this key is given twice"),
        ("expect: [\n", "this is not valid YAML"),
        ("expect: &a [*a]", "aliases refer to themselves"),
        ("expect: " + "[" * 150 + "]" * 150, "nested more than 100"),
        ("expect:\n- insert: order", "t.yaml:3: expect[0].insert: unknown table 'order'; did you mean 'orders'?"),
        ("expect:\n- insert: orders\n  values: {cod: B}", "t.yaml:4: expect[0].values.cod: unknown column of orders"),
        ("expect: [{insert: orders, values: {price: '12,50'}}]", "expected a number, not '12,50'"),
        ("expect: [{update: orders, values: {paid: true}}]", "`update` needs `where`"),
        ("expect: [{update: orders, where: {id: 9}, values: {paid: true}}]", "no row of orders matches"),
        ("expect: [{insert: orders, values: {id: 1}}]", "at the start; use `update`"),
        ("expect: [{insert: notes, values: {order_id: 9}}]", "order_id names no row of orders"),
        (
            "expect: []\nstart:\n  notes: [{order_id: 9}]",
            "t.yaml:3: start: these rows do not fit the database: FOREIGN",
        ),
        ("expect: []\nchecks: [polite]", "unknown check 'polite'"),
    ],
    ids=lambda value: value[:40],
)
def test_a_task_that_cannot_be_graded_is_refused_with_its_place(task, message, tmp_path):
    with pytest.raises(BadInput, match=re.escape(message)):
        stategrade.run(make_suite(SCHEMA, task, tools=TOOLS), "idle", state_only=True, out="r.run")
    assert not list(tmp_path.glob("r.run*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": "ignore: [orders.cod]"}, "suite.yaml:4: ignore[0]: unknown column 'orders.cod'"),
        ({"settings": "ignore: [note]"}, "unknown table 'note'"),
        ({"settings": "ignore: ['*']"}, "no table to grade"),
        ({"settings": "polcy: p.md"}, "did you mean 'policy'?"),
        ({"settings": "policy: p.md"}, "p.md does not exist"),
        ({"settings": "types: {orders.code: txt}"}, "types.orders.code: expected 'text'"),
        ({"tools": "def broken(:"}, "tools.py:8:"),
        ({"tools": "import not_installed"}, "ModuleNotFoundError: No module named 'not_installed' (tools.py:8)"),
        ({"tools": "@tool\ndef f(*things): ..."}, "f cannot be a tool"),
        ({"files": {"schema.sql": "create table a (x);\n\n-- next\ncreate tabel b (x);"}}, "schema.sql:4: near"),
        ({"files": {"tasks/u.yml": "{id: t, request: Hi, expect: []}"}}, "the id 't' is already used"),
    ],
)
def test_a_broken_suite_is_refused_with_its_place(arguments, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        stategrade.load(make_suite(SCHEMA, "expect: []", **arguments))


def test_a_step_may_be_declared_to_fail():
    suite = make_suite(SCHEMA, "solution: [{pay: {code: nope}, fails: true}, pay: {code: A}]", tools=TOOLS)
    assert verdicts(suite, [step("pay", code="A")], []) == ["passed", "failed"]


def test_a_suite_can_say_that_its_tools_never_return_errors():
    suite = make_suite(SCHEMA, "solution: [pay: {code: soft}]", tools=TOOLS, settings="error_key: null")
    assert verdicts(suite, []) == ["passed"]


def test_a_solutions_values_take_their_parameters_types():
    suite = make_suite(
        SCHEMA, "solution: [order: {code: 0150, price: 12.50, paid: no}, order: {code: NO}]", tools=TOOLS
    )
    assert [s.arguments for s in stategrade.load(suite).tasks[0].solution] == [
        {"code": "0150", "price": 12.5, "paid": False},
        {"code": "NO"},
    ]


def test_a_bug_in_a_tool_cannot_pass_a_task_that_declares_its_end_state():
    tools = '''
        @tool
        def reprice(db: Database, prices: list[float]) -> None:
            """Wrongly gives every order the last price."""
            db.execute("update orders set price = :price", price=prices[-1])
    '''
    task = """
        start: {orders: [{id: 2}]}
        expect:
        - {update: orders, where: {id: 1}, values: {price: 5}}
        - {update: orders, where: {id: 2}, values: {price: 7}}
        solution: [reprice: {prices: [5, 7]}]
    """
    with pytest.raises(stategrade.BadInput, match=r"does not leave what `expect` requires.*price is 7.0, and not 5"):
        stategrade.run(make_suite(SCHEMA, task, tools=tools), "reference", k=1)


def test_a_file_may_hold_a_list_of_tasks_that_share_parts():
    more = """
        - &first {id: one, request: Hi, expect: [], domain: shop, tags: [a]}
        - {<<: *first, id: two, limits: {replies: 3}}
        - {request: Hi, expect: []}
    """
    tasks = stategrade.load(
        make_suite(SCHEMA, "expect: []", settings="limits: {turns: 7}", files={"tasks/more.yaml": more})
    ).tasks
    assert [(t.id, t.domain, t.limits.turns, t.limits.replies) for t in tasks] == [
        ("one", "shop", 7, 10),
        ("two", "shop", 7, 3),
        ("more-3", None, 7, 10),
        ("t", None, 7, 10),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_the_same_suite(encoding):
    suite = copy_of_library()
    for file in filter(lambda path: path.is_file() and "__pycache__" not in path.parts, suite.rglob("*")):
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    saved, original = stategrade.load(suite), stategrade.load(LIBRARY)
    assert (saved.tasks, saved.digests) == (original.tasks, original.digests)


def test_two_suites_may_import_neighbours_of_the_same_name():
    tools = 'import rates\n@tool\ndef rate() -> int:\n    """The rate."""\n    return rates.RATE'
    suites = [make_suite(SCHEMA, "expect: []", tools=tools, files={"rates.py": f"RATE = {n}"}) for n in (1, 2)]
    assert [replay(suite, [step("rate")])[0].events[1].result for suite in suites] == ["1", "2"]
    before = stategrade.load(suites[0]).digests
    assert stategrade.load(write(suites[0], {"rates.py": "RATE = 30"})).digests != before
