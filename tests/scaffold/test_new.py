import shlex
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

import stategrade
from support.backends import TOOLS, postgres_database
from support.command import cli
from support.suites import verdicts, write

SHOP = """
    create table orders (
        id text primary key, status text, notes text, reason text, shippedAt datetime, starts_at datetime,
        created_at text default (datetime('now')), updated_at text
    );
    create table refunds (id integer primary key, order_id text, cents integer, updated_at text);
    create table products (sku text primary key, notes integer);
    create table audit_log (line text);
    create table "odd: [name]\n#" ("at *" text default current_timestamp, n integer);
    create virtual table search using fts5(text);
    insert into orders (id, status) values ('ckx3f9a2b0001qzrm', 'paid');
    create trigger noted after insert on refunds begin insert into audit_log values ('refund'); end;
"""
NO_WAIT = "settle_time: 0\n"  # a draft has no tools, so each attempt would wait for late writes


def read_files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def settings_of(folder):
    return yaml.safe_load(Path(folder, "suite.yaml").read_text())


@pytest.mark.slow
def test_the_printed_command_runs_the_starter_and_an_idle_agent_fails_it():
    made = cli("new", "retail")
    command = next(line for line in made.out.splitlines() if "--agent reference" in line)
    assert cli(*shlex.split(command, comments=True)[1:], "-k", 1, "--out", "r.run").code == 0
    attempts = {attempt.task: attempt.status for attempt in stategrade.open_run("r.run").attempts()}
    assert attempts == dict.fromkeys(["book-a-class", "cancel-in-time", "cancel-too-late"], "passed")
    assert {attempt.status for attempt in stategrade.run("./retail", "idle", k=1).attempts()} == {"failed"}
    for file in Path("retail").rglob("*.yaml"):
        first_line = file.read_text().splitlines()[0]
        assert (file.parent / first_line.removeprefix("# yaml-language-server: $schema=")).is_file()


@pytest.mark.parametrize("in_the_way", ["suite.yml", ".schemas/task.json", "tasks"])
def test_nothing_is_overwritten_and_nothing_is_left_half_written(in_the_way):
    before = read_files(write(Path("mine"), {in_the_way: "mine", "notes.txt": "mine"}))
    result = cli("new", "mine")
    assert (result.code, f"mine/{in_the_way}" in result.err) == (2, True)
    assert read_files("mine") == before


@pytest.mark.parametrize(
    ("database", "message"),
    [("gone.db", "gone.db does not exist"), ("empty.sql", "no table"), ("oracle://me:secret@db/shop", "me:***@db")],
)
def test_a_database_that_cannot_be_drafted_leaves_no_folder(database, message):
    Path("empty.sql").touch()
    result = cli("new", "draft", "--database", database)
    assert (result.code, message in result.err, Path("draft").exists()) == (2, True, False)


@pytest.mark.parametrize("database", ["my ${shop}.sql", "shop.db"])
def test_a_draft_proposes_what_to_ignore_and_runs(database, caplog):
    Path("my ${shop}.sql").write_text(SHOP)
    with closing(sqlite3.connect("shop.db")) as file:
        file.executescript(SHOP)
    before = read_files(".")
    assert cli("new", "a/b", "--database", database.replace("$", "$$")).code == 0
    settings, text = settings_of("a/b"), Path("a/b/suite.yaml").read_text()
    assert (set(settings["ignore"]), settings["free_text"]) == ({"*.updated_at"}, ["orders.notes"])
    assert (settings["generated"], settings["references"]) == (["orders.id"], {"refunds.order_id": "orders.id"})
    assert (settings["append_only"], "# - orders.reason" in text, "starts_at" in text) == (["audit_log"], True, False)
    assert all(" # " in line for line in text.splitlines() if line.startswith("  - "))
    Path("a/b/suite.yaml").write_text(text + NO_WAIT)
    assert [attempt.status for attempt in stategrade.run("a/b", "reference", k=1).attempts()] == ["passed"]
    assert (caplog.text, read_files(".").items() >= before.items()) == ("", True)


@pytest.mark.slow
def test_a_summary_that_may_be_the_title_is_not_proposed_as_free_text():
    Path("db.sql").write_text("create table events (summary text); create table calls (title text, summary text);")
    assert cli("new", "a", "--database", "db.sql").code == 0
    assert settings_of("a")["free_text"] == ["calls.summary"]


def test_a_draft_passes_a_correct_attempt_with_other_keys_times_and_wording():
    def order(key, cents, status="new"):
        return (
            f"insert into orders (id, status, notes, updated_at) values ('{key}', '{status}', '{key}', '{key}');;"
            f"insert into refunds (order_id, cents) values ('{key}', {cents});; insert into audit_log values ('{key}')"
        )

    Path("shop.sql").write_text(SHOP)
    cli("new", ".", "--database", "shop.sql")
    settings = Path("suite.yaml").read_text().replace("# tools:", "tools:")
    task = f'request: Do it.\nsolution: [sql: {{statement: "{order("a", 5)}"}}]'
    write(Path(), {"suite.yaml": settings, "tools.py": TOOLS, "tasks/t.yaml": task})
    assert verdicts(".", [order("b", 5)], [order("b", 6)], [order("b", 5, "paid")]) == ["passed", "failed", "failed"]


@pytest.mark.slow
def test_a_draft_hides_no_damage():
    Path("d.sql").write_text("""
        create table invoices (
            id integer primary key, due_on date default (date('now', '+30 days')), credit_note text, notes text,
            created_at text default current_timestamp
        );
        create table audits (id integer primary key, fee integer);
        create table audit_log (line text);
        create table countries (id text primary key);
        insert into invoices values (1, '2026-02-01', 'CN-17', 'Call first', '2025-12-01 09:00:00');
        insert into audits values (1, 90000);
        insert into audit_log values ('opened');
        insert into countries values ('FR');
        create trigger noted after insert on invoices begin insert into audit_log values ('new'); end;
    """)
    cli("new", ".", "--database", "d.sql")
    settings = Path("suite.yaml").read_text().replace("# tools:", "tools:")
    task = "expect: [{insert: invoices, values: {credit_note: CN-18}}, {insert: countries, values: {id: DE}}]"
    write(Path(), {"suite.yaml": settings, "tools.py": TOOLS, "tasks/t.yaml": f"request: Do it.\n{task}"})
    right = [
        "insert into invoices (credit_note, notes) values ('CN-18', 'Any words')",
        "insert into countries values ('DE')",
    ]
    damage = [
        *(f"update invoices set {column} = '2036-02-01' where id = 1" for column in ("due_on", "created_at", "notes")),
        *(f"update invoices set {column} = '2036-02-01' where id = 2" for column in ("due_on", "credit_note")),
        *(
            "delete from audits",
            "insert into audits (fee) values (1)",
            "update countries set id = 'DK' where id = 'DE'",
        ),
        *("delete from audit_log", "update audit_log set line = 'closed'"),
    ]
    assert verdicts(".", right, *([*right, harm] for harm in damage)) == ["passed"] + ["failed"] * len(damage)


@pytest.mark.service
@pytest.mark.parametrize("form", ["in the URL", "in the query", "DATABASE_URL", "a variable", "a variable's default"])
def test_a_draft_for_postgresql_runs_and_holds_no_password(form, monkeypatch):
    schema = """
        create schema app;
        create type notes as enum ('a');
        create table app.users (id uuid primary key, joined timestamptz default now(), notes notes, bio tsvector);
        create table tokens (id uuid primary key default gen_random_uuid(), user_id uuid references app.users);
    """
    with postgres_database(schema) as url:
        password = urlsplit(url).password
        given = {
            "in the query": f"{url.replace(f':{password}', '')}?password={password}&connect_timeout=5",
            "a variable": url.replace(password, "${SHOP_PASSWORD}"),
            "a variable's default": f"${{NOT_SET_HERE:-{url}}}",
        }.get(form, url)
        monkeypatch.setenv(*{"DATABASE_URL": (form, url)}.get(form, ("SHOP_PASSWORD", password)))
        made = cli("new", "draft", "--database", given)
        assert not any(password.encode() in text for text in [made.out.encode(), *read_files("draft").values()])
        with Path("draft/suite.yaml").open("a") as file:
            file.write(NO_WAIT)
        if form not in ("DATABASE_URL", "a variable"):
            monkeypatch.delenv("PGPASSWORD", raising=False)
            assert "set PGPASSWORD" in cli("tasks", "draft").err
            monkeypatch.setenv("PGPASSWORD", password)
        assert [attempt.status for attempt in stategrade.run("draft", "reference", k=1).attempts()] == ["passed"]
    settings = settings_of("draft")
    assert (settings["ignore"], settings["generated"]) == (["app.users.bio"], ["app.users.id"])


def test_a_draft_leaves_out_an_orms_history_and_not_a_ledger_with_like_names():
    schema = """
        create table bill (id integer primary key, cents integer);
        create table bill_version (
            id integer, cents integer, transaction_id integer, end_transaction_id integer, operation_type integer,
            primary key (id, transaction_id)
        );
        create table "transaction" (id integer primary key, issued_at datetime);
        create table shop_historicalbill (history_id integer primary key, history_date text, history_type text);
        create table ledger (id integer primary key, transaction_id integer, operation_type text);
    """
    write(Path(), {"a.sql": schema, "b.sql": schema.replace("issued_at datetime", "issued_at datetime, cents integer")})
    for name in "ab":
        assert cli("new", name, "--database", f"{name}.sql").code == 0

    assert set(settings_of("a")["append_only"]) == {"bill_version", "transaction", "shop_historicalbill"}
    assert set(settings_of("b")["append_only"]) == {"bill_version", "shop_historicalbill"}
    assert settings_of("a")["ignore"] == ["bill_version.end_transaction_id"]
    assert "bill_version" not in Path("a/tasks/changes-nothing.yaml").read_text()


def test_an_applications_draft_has_stand_ins_that_load_once_uncommented():
    write(Path(), {"shop.sql": "create table orders (id integer primary key);"})
    assert "stand-in under `services`" in cli("new", "a", "--database", "shop.sql", "--app", "node server.js").out
    assert "services" not in settings_of("a")

    before, block = Path("a/suite.yaml").read_text().split("# services:")
    Path("a/suite.yaml").write_text(before + "services:" + block.replace("\n#  ", "\n "))
    assert set(settings_of("a")["services"]) == {"mail", "payments"}
    assert cli("tasks", "./a").code == 0
