"""Which keys may be renamed, and which links are followed."""

import json

import pytest

import stategrade
from support.backends import postgres_database, server, suite_with
from support.suites import make_suite, replay, step, verdicts

ROOMS = "create table rooms (room_no integer primary key, beds integer); insert into rooms values (101, 1);"
TICKETS = "create table tickets (id integer primary key, title text);"
LEAK, BULB = (f"insert into tickets (title) values ('{title}')" for title in ("Leak", "Bulb"))


def solution(*statements):
    return "solution: " + json.dumps([{"sql": {"statement": statement}} for statement in statements]) + "\n"


def asked(request, schema, task, **options):
    return make_suite(schema, "", files={"tasks/t.yaml": f"request: {request}\n{task}"}, **options)


def room(number, beds=2):
    return f"insert into rooms values ({number}, {beds})"


EXPECT_412 = "expect: [{insert: rooms, values: {room_no: 412, beds: 2}}]\n"


@pytest.mark.parametrize("task", [EXPECT_412, solution(room(412)), EXPECT_412 + solution(room(412))])
def test_a_key_that_people_choose_is_not_renamed(task):
    attempts = replay(asked("Add room 412.", ROOMS, task), [room(412)], [room(214)], [room("null")])
    assert [attempt.status for attempt in attempts] == ["passed", "failed", "failed"]


@pytest.mark.parametrize("task", [EXPECT_412, solution(room(412))])
def test_a_chosen_key_that_the_user_does_not_name_is_in_doubt_only_where_the_database_assigned_one(task):
    right, other, assigned = replay(make_suite(ROOMS, task), [room(412)], [room(214)], [room("null")])
    assert (right.status, other.status, assigned.status) == ("passed", "failed", "error")
    assert "generated: [rooms.room_no]" in assigned.error.message
    assert verdicts(make_suite(ROOMS, task, settings="generated: rooms.room_no"), [room(214)]) == ["passed"]


@pytest.mark.parametrize("tools", [{"tools": "tools.py"}, pytest.param({"server": server()}, marks=pytest.mark.slow)])
def test_chosen_keys_that_the_database_would_also_give_are_not_swapped(tools):
    settings = {**tools, "settle_time": 0}
    chosen, assigned = (
        suite_with(settings, "", schema=ROOMS, files={"tasks/t.yaml": f"request: {request}\n{task}"})
        for request, task in (
            ("Rooms 102 and 103.", solution(room(102, 2), room(103, 4))),
            ("Two rooms.", solution(room("null", 2), room("null", 4))),
        )
    )
    assert verdicts(chosen, [room(103, 4), room(102, 2)], [room(102, 4), room(103, 2)]) == ["passed", "failed"]
    assert verdicts(assigned, [room("null", 4), room("null", 2)]) == ["passed"]


def test_a_key_that_an_update_gives_is_required():
    suite = make_suite(ROOMS, "expect: [{update: rooms, where: {room_no: 101}, values: {room_no: 412}}]")
    moves = ([f"update rooms set room_no = {number}"] for number in (412, 214, 102))
    assert verdicts(suite, *moves) == ["passed", "failed", "failed"]


@pytest.mark.slow
def test_a_linked_number_is_a_label_unless_the_user_names_it():
    schema = ROOMS + "create table bars (room_no integer references rooms);"
    task = "expect: [{insert: rooms, values: {room_no: 412, beds: 2}}, {insert: bars, values: {room_no: 412}}]"
    attempts = [[room(n), "insert into bars select max(room_no) from rooms"] for n in (412, 214, "null")]
    assert verdicts(make_suite(schema, task), *attempts) == ["passed"] * 3
    assert verdicts(asked("Add room 412.", schema, task), *attempts) == ["passed", "failed", "failed"]
    assert verdicts(asked("I paid 412.", schema, task), *attempts) == ["passed", "failed", "error"]


@pytest.mark.parametrize(("key", "swapped"), [("n + 1", "passed"), ("f'T-{n}'", "error")])
def test_keys_that_a_tool_counts_out_never_fail_another_order(key, swapped):
    tools = f'''
    @tool
    def add(db: Database, title: str) -> None:
        """Open a ticket."""
        n = db.one("select count(*) n from tickets")["n"]
        db.insert("tickets", id={key}, title=title)
    '''
    schema = TICKETS if swapped == "passed" else TICKETS.replace("integer", "text")
    suite = make_suite(schema, "solution: [add: {title: Leak}, add: {title: Bulb}]", tools=tools)
    attempts = ([step("add", title=title) for title in titles] for titles in (["Bulb", "Leak"], ["Leak", "Door"]))
    assert verdicts(suite, *attempts) == [swapped, "failed"]


DJANGO = """
    create table django_content_type (id integer primary key, app_label text, model text);
    insert into django_content_type values (7, 'desk', 'ticket'), (8, 'desk', 'customer');
    create table desk_ticket (id integer primary key, title text);
    create table desk_customer (id integer primary key);
    create table flags (content_type_id integer references django_content_type, object_id %s);
"""


@pytest.mark.parametrize(
    ("schema", "kind", "settings", "form"),
    [
        (DJANGO % "integer", "7, ", "", "solution"),
        (DJANGO % "integer", "7, ", "", "expect"),
        (DJANGO % "text", "7, ", "", "both"),
        (TICKETS + "create table flags (flaggable_type text, flaggable_id integer);", "'Ticket', ", "", "expect"),
        (
            TICKETS + "create table flags (owner_type text, owner_id integer);",
            "'App\\Models\\Ticket', ",
            "",
            "solution",
        ),
        (TICKETS + "create table flags (ticket_id integer);", "", "", "solution"),
        (TICKETS + "create table flags (ticket_id integer);", "", "", "expect"),
        (TICKETS + "create table flags (ticket_id integer);", "", "", "both"),
        (TICKETS + "create table flags (sort text, target integer);", "'T', ", "{sort: {T: tickets.id}}", "both"),
    ],
)
def test_a_link_without_a_foreign_key_is_followed(schema, kind, settings, form):
    table = "desk_ticket" if "django" in schema else "tickets"
    leak, bulb = (statement.replace("tickets", table) for statement in (LEAK, BULB))
    flag = f"insert into flags select {kind}id from {table} where title = '{{}}'"
    columns = [part.split()[0] for part in schema.rpartition("(")[2].split(",")]
    values = dict(zip(columns, [kind.strip("', "), 900][-len(columns) :], strict=True))
    rows = [{"insert": table, "values": {"id": key, "title": title}} for key, title in ((900, "Leak"), (901, "Bulb"))]
    task = f"expect: {json.dumps([*rows, {'insert': 'flags', 'values': values}])}\n" * (form != "solution")
    task += solution(leak, bulb, flag.format("Leak")) * (form != "expect")
    suite = make_suite(schema, task, settings=settings and f"references: {{flags.target: {settings}}}")
    assert verdicts(suite, [bulb, leak, flag.format("Leak")], [bulb, leak, flag.format("Bulb")]) == ["passed", "failed"]


def test_the_type_of_a_link_says_which_rows_may_be_renamed():
    on_customer = "insert into flags values (8, {})"
    leak, bulb = (statement.replace("tickets", "desk_ticket") for statement in (LEAK, BULB))
    schema = DJANGO % "integer" + "insert into desk_customer values (1), (2);"
    suite = make_suite(schema, solution(leak, bulb, on_customer.format(1)))
    assert verdicts(suite, *([bulb, leak, on_customer.format(n)] for n in (1, 2))) == ["passed", "failed"]


def test_a_link_that_cannot_be_known_is_refused_with_the_line_to_add():
    schema = TICKETS + "create table flags (target_kind text, target_id integer);"
    task = solution(LEAK, BULB, "insert into flags values ('T', 1)")
    with pytest.raises(stategrade.BadInput, match=r"references: \{flags.target_id: \{target_kind: \{T: tickets.id"):
        stategrade.run(make_suite(schema, task), "idle")
    no_link = make_suite(schema, task, settings="references: {flags.target_id: null}")
    assert verdicts(no_link, [BULB, LEAK, "insert into flags values ('T', 1)"]) == ["passed"]


@pytest.mark.parametrize(
    ("column", "value"),
    [("about integer", "id"), ("line text", "'See #' || id"), ("data json", "json_object('id', id)")],
)
def test_what_may_be_a_key_decides_only_attempts_with_the_same_keys(column, value):
    flag = f"insert into flags select {value} from tickets where title = '{{}}'"
    suite = make_suite(TICKETS + f"create table flags ({column});", solution(LEAK, BULB, flag.format("Leak")))
    attempts = ([*order, flag.format(title)] for order in ([LEAK, BULB], [BULB, LEAK]) for title in ("Leak", "Bulb"))
    assert verdicts(suite, *attempts, [BULB, LEAK]) == ["passed", "failed", "error", "error", "failed"]


def test_a_number_that_only_equals_a_new_key_is_no_link():
    sale = "insert into sales values ({}, 2)"
    suite = make_suite(TICKETS + "create table sales (qty, tier);", solution(LEAK, BULB, sale.format(1)))
    assert verdicts(suite, *([BULB, LEAK, sale.format(n)] for n in (1, 2))) == ["passed", "failed"]


def on_postgres(url, task):
    return suite_with({"database": url, "tools": "tools.py"}, task)


@pytest.mark.service
def test_a_postgresql_key_without_a_sequence_is_not_renamed():
    with postgres_database(ROOMS) as url:
        assert verdicts(on_postgres(url, EXPECT_412), [room(412)], [room(102)]) == ["passed", "failed"]


@pytest.mark.service
@pytest.mark.parametrize(
    "flags",
    [
        """create table flags (paid_for int) partition by range (paid_for);
        create table low partition of flags for values from (0) to (99);
        alter table low add foreign key (paid_for) references tickets""",
        "create table base (paid_for int references tickets); create table flags () inherits (base)",
    ],
)
def test_a_foreign_key_of_a_partition_or_an_ancestor_is_followed(flags):
    flag = "insert into flags select id from tickets where title = '{}'"
    with postgres_database(TICKETS.replace("integer", "serial") + flags) as url:
        suite = on_postgres(url, solution(LEAK, BULB, flag.format("Leak")))
        assert verdicts(suite, *([BULB, LEAK, flag.format(title)] for title in ("Leak", "Bulb"))) == [
            "passed",
            "failed",
        ]


@pytest.mark.service
def test_a_table_that_inherits_a_serial_key_renames_new_rows_and_keeps_old_ones():
    schema = """create table receipt (receipt_id serial primary key, cents int);
        create table recent () inherits (receipt); insert into recent (cents) values (1)"""
    add, raise_it = "insert into recent (cents) values ({})", "update recent set cents = 2 where cents = 1"
    with postgres_database(schema) as url:
        suite = on_postgres(url, solution(add.format(3), add.format(5), raise_it))
        replaced = ["delete from recent", *map(add.format, (2, 3, 5))]
        assert verdicts(suite, [raise_it, add.format(5), add.format(3)], replaced) == ["passed", "failed"]


@pytest.mark.parametrize("spelling", ["'INV-' || id", "printf('INV-%05d', id)", "id || ' ' || title"])
def test_a_text_that_a_tool_makes_from_the_key_follows_the_key(spelling):
    schema = f"""create table tickets (id integer primary key, title text, label text);
        create trigger numbered after insert on tickets
        begin update tickets set label = {spelling} where id = new.id; end"""
    suite = asked("Open 2 tickets.", schema, solution(LEAK, BULB))
    stale = "update tickets set label = (select label from tickets where id = 1) where id = 2"
    assert verdicts(suite, [BULB, LEAK], [BULB, LEAK, stale]) == ["passed", "failed"]


def test_the_id_of_a_row_that_only_joins_two_others_does_not_count():
    schema = """create table people (id integer primary key); insert into people values (1), (2), (3);
        create table pairs (id integer primary key autoincrement, a references people, b references people);
        insert into pairs (a, b) values (1, 1), (1, 2)"""
    add = "insert into pairs (a, b) values (1, {})"
    suite = make_suite(schema, solution("delete from pairs where b = 2", add.format(3)))
    anew, moved = ["delete from pairs", add.format(3), add.format(1)], ["update pairs set b = 3 where b = 2"]
    assert verdicts(suite, anew, moved, anew[:2], [add.format(3)]) == ["passed", "passed", "failed", "failed"]


def test_a_key_that_the_user_names_is_not_any_key():
    device = "3f2b8c1e-9d4a-4e6b-8a7c-1b2c3d4e5f60"
    schema, task = (
        "create table devices (id uuid primary key);",
        f"expect: [{{insert: devices, values: {{id: {device}}}}}]",
    )
    listed = asked(f"Register {device}.", schema, task, settings="generated: devices.id")
    assert verdicts(listed, *([f"insert into devices values ('{key}')"] for key in (device, "x"))) == [
        "passed",
        "failed",
    ]
    assigned = asked("Add room 102.", ROOMS, solution(room("null")))
    assert verdicts(assigned, [room(102)], [room(201)]) == ["passed", "failed"]


@pytest.mark.service
def test_rows_that_a_rule_routes_to_an_inheriting_table_are_those_of_its_parent():
    schema = """create table pay (id serial primary key, cents int); create table small () inherits (pay);
        create rule route as on insert to pay where new.cents < 10
        do instead insert into small values (default, new.cents)"""
    task = """
        start: {pay: [{cents: 1}]}
        expect: [{insert: pay, values: {cents: 5}}, {update: pay, where: {cents: 1}, values: {cents: 2}}]
    """
    add, change = "insert into pay (cents) values ({})", "update pay set cents = 2 where cents = 1"
    with postgres_database(schema) as url:
        attempts = [add.format(5), change], [add.format(6), change], [add.format(5)]
        assert verdicts(on_postgres(url, task), *attempts) == ["passed", "failed", "failed"]


@pytest.mark.service
@pytest.mark.parametrize("task", ["expect: [insert: bills]", solution("insert into bills default values")])
def test_a_serial_number_beside_the_key_has_to_be_a_new_one(task):
    with postgres_database(
        "create table bills (id serial primary key, n serial); insert into bills default values"
    ) as url:
        attempts = ([f"insert into bills (n) values ({number})"] for number in ("default", 1))
        assert verdicts(on_postgres(url, task), *attempts) == ["passed", "failed"]


def test_a_label_in_a_field_of_json_is_refused():
    task = "expect: [{insert: tickets, values: {id: 900}}, {insert: events, values: {body.ticket_id: 900}}]"
    with pytest.raises(stategrade.BadInput, match="a link inside JSON cannot be followed"):
        stategrade.run(make_suite(TICKETS + "create table events (body json)", task), "idle")


@pytest.mark.parametrize(("column", "value"), [("number", "'INV-' || (count(*) + 100)"), ("position", "count(*) + 10")])
def test_numbers_that_are_handed_out_in_turn_do_not_fail_another_order(column, value):
    schema = f"""create table tickets (id integer primary key, title text, {column});
        insert into tickets (title) values ('old'), ('older');
        create trigger numbered after insert on tickets
        begin update tickets set {column} = (select {value} from tickets) where id = new.id; end"""
    suite = asked("Open tickets for the leak and the bulb.", schema, solution(LEAK, BULB))
    cleared = f"update tickets set {column} = null"
    assert verdicts(suite, [LEAK, BULB], [BULB, LEAK], [LEAK, BULB, cleared]) == ["passed", "error", "failed"]


@pytest.mark.parametrize(("request_", "swapped"), [("Order for a and b.", "error"), ("701 is a, 702 is b.", "failed")])
def test_ids_that_the_solution_counts_out_itself_are_required_only_if_the_user_names_them(request_, swapped):
    add = "insert into orders values (701, '{}'), (702, '{}')"
    schema = "create table orders (order_id smallint primary key, customer text)"
    suite = asked(request_, schema, solution(add.format("a", "b")))
    assert verdicts(suite, [add.format("b", "a")], [add.format("a", "c")]) == [swapped, "failed"]


@pytest.mark.parametrize(
    ("column", "link"),
    [("duplicate_of", "{}"), ("data", "'/tickets/{}'"), ("data", "json_object('linked', json_array({}))")],
)
def test_a_small_key_in_an_undeclared_link_decides_only_with_the_same_keys(column, link):
    schema = f"create table tickets (id integer primary key, title, {column}); insert into tickets (id) values (1)"
    to_second, to_third = (f"update tickets set {column} = {link.format(key)} where id = 1" for key in (2, 3))
    suite = make_suite(schema, solution(LEAK, BULB, to_second))
    attempts = ([*rows, last] for rows in ([LEAK, BULB], [BULB, LEAK]) for last in (to_second, to_third))
    assert verdicts(suite, *attempts) == ["passed", "failed", "error", "error"]


@pytest.mark.parametrize("stated", ["void first", "bill first", "expect"])
def test_the_order_does_not_count_where_sqlite_hands_a_deleted_key_out_again(stated):
    schema = """
        create table invoices (id integer primary key, customer integer);
        create table lines (id integer primary key, invoice_id integer references invoices, track integer);
        insert into invoices values (411, 1), (412, 2); insert into lines values (1, 411, 8), (2, 412, 9);
    """
    void = ["delete from lines where invoice_id = 412", "delete from invoices where id = 412"]
    bill = ["insert into invoices (customer) values (5)"]
    bill += ["insert into lines (invoice_id, track) select max(id), 9 from invoices"]
    solution = [{"sql": {"statement": s}} for s in (void + bill if stated == "void first" else bill + void)]
    expect = [{"delete": "lines", "where": {"id": 2}}, {"delete": "invoices", "where": {"id": 412}}]
    expect += [{"insert": "invoices", "values": {"id": 900, "customer": 5}}]
    expect += [{"insert": "lines", "values": {"invoice_id": 900, "track": 9}}]
    task = {"request": "Void invoice 412, and bill customer 5."}
    task |= {"expect": expect} if stated == "expect" else {"solution": solution}
    suite = make_suite(schema, "", files={"tasks/t.yaml": json.dumps(task)})
    assert verdicts(suite, void + bill, bill + void, void + bill[:1], bill) == ["passed", "passed", "failed", "failed"]
