"""The rules of docs/grading.md, through real suites."""

import pytest

from support.suites import found, make_suite, replay, step, verdicts

PEOPLE = """
    create table people (id integer primary key, name text, city text, age integer);
    insert into people values (1, 'Ada', 'Leeds', 30), (2, 'Bo', 'York', 40);
"""
PETS = (
    PEOPLE + "create table pets (id integer primary key, owner integer references people on delete cascade, name text);"
)


def test_findings_name_what_happened_to_each_field():
    suite = make_suite(PEOPLE, "expect: [{update: people, where: {id: 1}, values: {city: Hull, age: 31}}]")
    (attempt,) = replay(
        suite, ["update people set name = 'Eve', city = 'Bath' where id = 1", "delete from people where id = 2"]
    )
    assert {(f.kind, f.field, str(f.expected), f.actual, f.key["id"]) for f in attempt.findings} == {
        ("extra", "name", "Ada", "Eve", 1),
        ("wrong", "city", "Hull", "Bath", 1),
        ("missing", "age", "31", 30, 1),
        ("extra", None, "{'id': 2, 'name': 'Bo', 'city': 'York', 'age': 40}", None, 2),
    }


def test_a_change_that_was_undone_does_not_count():
    assert (
        verdicts(
            make_suite(PEOPLE, "expect: []"),
            ["update people set age = 1", "update people set age = 20 + 10 * id"],
            ["insert into people (name) values ('Cy')", "delete from people where name = 'Cy'"],
            ["delete from people where id = 2", "insert into people (name, city, age) values ('Bo', 'York', 40)"],
        )
        == ["passed"] * 3
    )


def test_rows_from_the_start_keep_their_identity():
    assert (
        verdicts(
            make_suite(PEOPLE, "expect: []"),
            ["delete from people where id = 1", "insert into people (name, city, age) values ('Ada', 'Leeds', 30)"],
            ["replace into people values (2, 'Ada', 'Leeds', 30), (1, 'Bo', 'York', 40)"],
        )
        == ["failed"] * 2
    )


@pytest.mark.parametrize(
    "end_state",
    [
        "expect: [{delete: people, where: {id: 2}}, {insert: people, values: {name: Cy}}]",
        """solution: [sql: {statement: delete from people where id = 2}, sql: {statement: "insert into people (name) values ('Cy')"}]""",  # noqa: E501
    ],
)
def test_a_key_that_sqlite_hands_out_again_does_not_make_order_count(end_state):
    delete, insert = "delete from people where id = 2", "insert into people (name) values ('Cy')"
    assert verdicts(make_suite(PEOPLE, end_state), [delete, insert], [insert, delete], [insert]) == [
        "passed",
        "passed",
        "failed",
    ]


def test_an_update_may_be_made_by_any_path():
    suite = make_suite(PEOPLE, "expect: [{update: people, where: {name: Bo}, values: {age: 41}}]")
    assert (
        verdicts(
            suite,
            ["replace into people values (2, 'Bo', 'York', 41)"],
            ["delete from people where id = 2", "insert into people (name, city, age) values ('Bo', 'York', 41)"],
        )
        == ["passed"] * 2
    )


def test_what_triggers_and_cascades_did_counts():
    schema = (
        PETS
        + """insert into pets values (1, 1, 'Rex'); create table log (what text);
        create trigger noted after delete on people begin insert into log values (old.name); end;"""
    )
    listed = "expect:\n- {delete: people, where: {id: 1}}\n"
    (attempt,) = replay(make_suite(schema, listed), ["delete from people where id = 1"])
    assert found(attempt) == [("extra", "log", ""), ("extra", "pets", "")]
    listed += "- {delete: pets, where: {owner: 1}}\n- {insert: log, values: {what: Ada}}"
    assert verdicts(make_suite(schema, listed), ["delete from people where id = 1"]) == ["passed"]


@pytest.mark.parametrize(("cy", "di", "keys"), [(70, 80, ("id: 70,", "id: 80,")), (3, 4, ("", ""))])
def test_an_expected_insert_can_be_named_by_its_key(cy, di, keys):
    suite = make_suite(
        PETS,
        f"""
        expect:
          - {{insert: people, values: {{{keys[0]} name: Cy}}}}
          - {{insert: people, values: {{{keys[1]} name: Di}}}}
          - {{insert: pets, values: {{owner: {cy}, name: Rex}}}}
          - {{insert: pets, values: {{owner: {di}, name: Tom}}}}
        """,
    )
    people, pets = "insert into people (name) values ('Di'), ('Cy')", "insert into pets (owner, name) values "
    assert verdicts(suite, [people, pets + "(4, 'Rex'), (3, 'Tom')"], [people, pets + "(3, 'Rex'), (4, 'Tom')"]) == [
        "passed",
        "failed",
    ]


def test_generated_text_keys_are_followed_through_chains_and_composite_keys():
    schema = """
        create table orders (id text primary key, note text);
        create table invoices (order_id text primary key references orders);
        create table lines (order_id text references invoices, n integer, item text, primary key (order_id, n));
        create table claims (order_id text, n integer, foreign key (order_id, n) references lines);
    """

    def writes(key, claimed=1):
        return [
            f"insert into orders values ('{key}', 'x')",
            f"insert into invoices values ('{key}')",
            f"insert into lines values ('{key}', 1, 'pen'), ('{key}', 2, 'ink')",
            f"insert into claims values ('{key}', {claimed})",
        ]

    task = "solution:\n" + "".join(f'- sql: {{statement: "{statement}"}}\n' for statement in writes("A"))
    assert verdicts(make_suite(schema, task, settings="generated: [orders.id]"), writes("B"), writes("B", 2)) == [
        "passed",
        "failed",
    ]
    assert verdicts(make_suite(schema, task), writes("B")) == ["failed"]


def test_a_reference_that_the_schema_does_not_declare_can_be_declared():
    schema = PEOPLE + "create table notes (person integer);"
    task = "expect: [{insert: people, values: {id: 3, name: Cy}}, {insert: notes, values: {person: 3}}]"
    steps = ["insert into people (id, name) values (9, 'Cy')", "insert into notes values (9)"]
    assert verdicts(make_suite(schema, task, settings="references: {notes.person: people.id}"), steps) == ["passed"]


def test_a_table_with_no_key_is_a_multiset():
    schema = "create table stock (item text, n integer); insert into stock values ('pen', 1), ('pen', 1), ('ink', 1);"
    suite = make_suite(schema, "expect: [{update: stock, where: {item: ink}, values: {n: 2}}]")
    right = "update stock set n = 2 where item = 'ink'"
    attempts = replay(
        suite,
        ["delete from stock", "insert into stock values ('ink', 2), ('pen', 1), ('pen', 1)"],
        [],
        ["update stock set n = 3 where item = 'ink'"],
        [right, "insert into stock values ('pen', 1)"],
        [right, "delete from stock where rowid = 1"],
        [right, "update stock set n = 5 where rowid = 1"],
    )
    assert [(found(attempt), attempt.blame) for attempt in attempts] == [
        ([], None),
        ([("missing", "stock", "n")], None),
        ([("wrong", "stock", "n")], 0),
        ([("extra", "stock", "")], 1),
        ([("extra", "stock", "")], 1),
        ([("extra", "stock", "n")], 1),
    ]


@pytest.mark.parametrize(
    ("column", "expected", "same", "different"),
    [
        ("numeric", "12.50", ["12.5", "'12.500'"], ["12.51", "null"]),
        ("decimal(10,2)", "130", ["'130.00'", "'130.0'", "130.0"], ["130.01"]),
        ("real", "0.3", ["0.1 + 0.2", "100.1 + 0.2 - 100"], ["0.300001"]),
        ("real", "1234567890123.45", ["1234567890123.45"], ["1234567890123.46"]),
        ("integer", "9007199254740993", ["9007199254740993"], ["9007199254740992"]),
        ("integer", "0150", ["150"], ["104"]),
        ("text", "007", ["'007'"], ["'7'"]),
        ("text", "0150", ["'0150'"], ["'150'", "'104'"]),
        ("text", "NO", ["'NO'"], ["'no'", "'NO '", "0"]),
        ("varchar(9)", "12.50", ["'12.50'"], ["'12.5'"]),
        ("text", "1:30", ["'1:30'"], ["'90'"]),
        ("text", "true", ["'true'"], ["1"]),
        ("text", "null", ["null"], ["''", "'null'"]),
        ("text", "''", ["''"], ["null"]),
        ("text", "!!str null", ["'null'"], ["null"]),
        ("text", "2026-03-02T09:00:00Z", ["'2026-03-02T09:00:00+00:00'"], ["'2026-03-02T09:00:01Z'", "1772442000"]),
        ("text", """'{"a": 1, "b": 2}'""", ["""'{"b":2,"a":1}'"""], ["""'{"a": 1}'"""]),
        ("text", "2026-03-02", ["'2026-03-02'"], ["'2026-03-02 00:00:00'"]),
        ("integer", "1000", ["'1000'"], ["'1_000'", "'1 000'", "'\u0661000'"]),
        ("decimal(20,2)", "12345678901234.56", ["12345678901234.56"], ["12345678901234.57"]),
        ("real", "0.0000000004", ["4e-10"], ["1e-10", "0"]),
        ("real", "1", ["0.1 + 0.2 + 0.7"], ["1.0000000004", "1.0000000000001"]),
        ("real", "3.3333333333333335", ["1.0 / 3 * 10"], ["3.3333333333"]),
        ("real", "0", ["0.1 + 0.2 - 0.3"], ["1e-12"]),
        ("real", "0.1", ["1000000.1 - 1000000"], ["0.1000000001"]),
        ("json", "{n: 1.0000000004}", ["""'{"n": 1.00000000040}'"""], ["""'{"n": 1}'"""]),
        ("json", "[1.000000000000000001]", ["'[1.000000000000000001]'"], ["'[1]'", "'[1.000000000000000002]'"]),
        ("json", "[0.3]", ["'[0.30000000000000004]'"], ["'[0.3000000001]'"]),
        (
            "datetime",
            "2026-03-02T09:00:00Z",
            [
                *("1772442000", "1772442000000", "1772442000000000", "julianday('2026-03-02 09:00')"),
                *("'2026-03-02 09:00:00.000 +00:00'", "'2026-03-02 09:00:00 UTC'", "'2026-03-02 09:00:00.0000000'"),
                *("'2026-03-02 10:00:00 +0100 CET'", "'2026-03-02 09:00:00 +0000 UTC'"),
            ],
            ["1772442060000", "1772442000001", "'2026-03-02 09:00:00.0000001'", "'2026-03-02 09:00:00.000 +01:00'"],
        ),
        ("boolean", "yes", ["1", "true"], ["0", "null"]),
        ("boolean", "no", ["0"], ["'False'", "'false'"]),
        ("boolean default 'f'", "yes", ["'t'"], ["'f'", "1"]),
        ("timestamp", "2026-03-02T09:00:00Z", ["'2026-03-02T10:00:00+01:00'", "current_timestamp"], ["'2026-03-02'"]),
        ("time", "14:30", ["'14:30:00'", "'14:30:00.000000'"], ["'14:30:01'", "'02:30'"]),
        ("date", "2026-03-02", ["date('now')"], ["'2026-03-03'"]),
        ("json", "{a: 1, b: [x, y]}", ["""'{"b": ["x", "y"], "a": 1.0}'"""], ["""'{"a": 1, "b": ["y", "x"]}'"""]),
        ("json", "{a: true}", ["""'{"a": true}'"""], ["""'{"a": 1}'""", """'{"a": "true"}'"""]),
        ("blob", "'\\x00ff'", ["x'00ff'"], ["x'00fe'"]),
    ],
)
def test_values_compare_by_their_columns_type(column, expected, same, different):
    suite = make_suite(f"create table t (v {column});", f"expect:\n- insert: t\n  values:\n    v: {expected}")
    attempts = ([f"insert into t values ({value})"] for value in same + different)
    assert verdicts(suite, *attempts) == ["passed"] * len(same) + ["failed"] * len(different)


def test_the_order_of_a_list_counts_unless_the_field_is_declared_unordered():
    tools = '''
        @tool
        def exchange(db: Database, old: list[str], new: list[str]) -> None:
            """Exchange items pairwise."""
            db.insert("exchanges", pairs=[{"old": a, "new": b} for a, b in zip(old, new)])
    '''
    schema, task = "create table exchanges (pairs json);", "solution: [exchange: {old: [a, b], new: [x, y]}]"
    reordered, crossed = ([step("exchange", old=list(old), new=["y", "x"])] for old in ("ba", "ab"))
    unordered = make_suite(schema, task, tools=tools, settings="unordered: [exchanges.pairs]")
    assert verdicts(unordered, reordered, crossed) == ["passed", "failed"]
    assert verdicts(make_suite(schema, task, tools=tools), reordered) == ["failed"]


def test_ignored_fields_and_tables_are_stored_and_never_graded():
    suite = make_suite(PETS, "expect: []", settings="ignore: ['*.city', pets]")
    reworded, other = replay(
        suite,
        ["update people set city = 'Hull'", "insert into pets (name) values ('Rex')"],
        ["update people set age = 1"],
    )
    assert (reworded.status, len(reworded.changes), other.status) == ("passed", 3, "failed")


def test_either_accepts_each_end_state_and_explains_by_the_nearest():
    suite = make_suite(
        PEOPLE,
        """
        either:
          - expect: [{update: people, where: {id: 1}, values: {city: Hull, age: 1}}]
          - expect: [{update: people, where: {id: 2}, values: {city: Hull, age: 2}}]
        """,
    )
    change = "update people set city = 'Hull', age = {} where id {}"
    attempts = replay(suite, *([change.format(*case)] for case in [(1, "= 1"), (2, "= 2"), (3, "= 2"), ("id", "> 0")]))
    assert [attempt.status for attempt in attempts] == ["passed", "passed", "failed", "failed"]
    assert found(attempts[2]) == [("wrong", "people", "age")]


def test_a_row_that_differs_in_most_fields_is_another_row_unless_its_key_names_it():
    insert = ["insert into t values (5, 'x', 'x', 'x')"]
    task = "expect: [{insert: t, values: {k: 5, a: y, b: y, c: y}}]"
    (generated,) = replay(make_suite("create table t (k integer primary key, a, b, c);", task), insert)
    (named,) = replay(make_suite("create table t (k text primary key, a, b, c);", task), insert)
    assert found(generated) == [("extra", "t", ""), ("missing", "t", "")]
    assert found(named) == [("wrong", "t", column) for column in "abc"]


def test_how_a_solution_spells_an_address_or_a_time_decides_no_verdict():
    insert = "insert into t values ('{}', '{}')"
    solution = insert.format("ann@x.com", "2026-03-12 14:00:00")
    files = {"suite.yaml": "database: schema.sql\ntools: tools.py\nnow: 2026-03-02T09:00:00-05:00"}
    suite = make_suite(
        "create table t (email text, at text);", f'solution: [sql: {{statement: "{solution}"}}]', files=files
    )
    tried = [("ann@x.com", "14:00"), ("Ann@x.com", "14:00"), ("ann@x.com", "14:00-05:00"), ("ann@x.com", "15:00-05:00")]
    attempts = ([insert.format(email, f"2026-03-12T{time}")] for email, time in tried)
    assert verdicts(suite, *attempts) == ["passed", "error", "error", "failed"]
