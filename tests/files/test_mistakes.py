"""A mistake in a file is named with its line, and never read as something else."""

import json
import os
import re
from pathlib import Path

import pytest

import stategrade
from stategrade.core.errors import BadInput
from support.command import cli
from support.samples import SAMPLES, SUITE
from support.suites import write

DISH = "values: {dish: crème brûlée,"
# Each case is a kind of file, a text in it, its replacement, and part of the message, where … matches any words.
MISTAKES = [
    # A key given twice
    ("suite", "tools: tools.py", "tools: tools.py\npolicy: x", ":6: policy: … twice"),
    ("task", DISH, "values: {dish: a, dish: b,", ":9: expect[0].values.dish: … twice"),
    ("prices", "b:", "modèle:", ":4: modèle: … twice"),
    ("scenario", "world_state:", "tags: []\ntags: []\nworld_state:", ": tags: … twice"),
    (
        "replay",
        '"dish": "thé"',
        '"dish": "a", "dish": "b"',
        ":1: … 'dish' is given twice",
    ),
    ("export", '"attempt": 1', '"attempt": 1, "attempt": 2', ":2: … 'attempt' is given"),
    ("tau", '"trial": 1,', '"trial": 1,\n"reward": 0,', ":21: … 'reward' is given twice"),
    ("tau2", '"db_match": true', '"db_match": true,\n"db_match": false', ":25: … 'db_match'"),
    ("csv", "domain", "Passed", ":1: the column 'passed' is given twice"),
    ("servers", "    env:", "    command: []\n    env:", ":4: servers.café.command: … twice"),
    ("tb config", "  type: aoai", "  deployment: a", ":4: judge_model.deployment: … twice"),
    ("task list", '"kept": true', '"kept": true, "kept": false', ":5: tasks[0].kept: … twice"),
    ("task list", "[", '[{"task": "crème", "kept": false},', ":3: tasks[1]: 'crème' is listed twice"),
    # A misspelt key
    ("export", '"task"', '"Task"', ":1: unknown key 'Task'; did you mean 'task'?"),
    ("servers", "env:", "envs:", ":4: servers.café.envs: unknown key 'envs'; did you mean 'env'?"),
    ("tb config", "temperature", "temprature", ":7: orchestrator.agent_model.temprature: unknown key"),
    ("task list", '"kept"', '"kep"', ":5: tasks[0].kep: unknown key 'kep'; did you mean 'kept'?"),
    ("suite", "ignore:", "ignor:", ":7: ignor: unknown key 'ignor'; did you mean 'ignore'?"),
    ("task", "  knows:", "  Knows:", ":3: user.Knows: unknown key 'Knows'; did you mean 'knows'?"),
    ("prices", "output: 1.5", "ouput: 1.5", ":3: modèle.ouput: unknown key 'ouput'; did you mean 'output'?"),
    ("scenario", "bot_instructions:", "bot_instruction:", "did you mean 'bot_instructions'?"),
    ("scenario", "world_state:", "worldstate:", "did you mean 'world_state'?"),
    ("scenario", "- name: hire", "- {name: hire, is_endturn: true}", "].is_endturn: unknown key 'is_endturn'"),
    ("replay", '"arguments"', '"argumnets"', ":1: steps[0]: unknown key 'argumnets'; did you mean 'arguments'?"),
    ("replay", '"steps"', '"step"', ":1: unknown key 'step'; did you mean 'steps'?"),
    ("export", '"messages"', '"mesages"', ":1: unknown key 'mesages'; did you mean 'messages'?"),
    ("tau", '"trial": 1', '"trail": 1', ":17: item 2: unknown key 'trail'; did you mean 'trial'?"),
    ("thinkingbox", '"test_result"', '"test_results"', ":1: unknown key 'test_results'; did you mean 'test_result'?"),
    ("csv", "cost_usd", "cost_us", ":1: unknown column 'cost_us'; did you mean 'cost_usd'?"),
    # An unknown table, column, task or file
    ("task list", "crème", "crime", ":4: tasks[0].task: unknown task 'crime'; did you mean 'crème'?"),
    ("suite", "knowledge: aide", "knowledge: \\", ":3: knowledge: \\ does not exist"),
    ("suite", "knowledge: aide", f"knowledge: {'x' * 300}", "x does not exist"),
    ("suite", "orders.note", "orders.notes", ":8: ignore[0]: unknown column 'orders.notes'"),
    ("task", "insert: orders", "insert: ORDERS", ":8: expect[0].insert: unknown table 'ORDERS'; did you mean 'orders'"),
    ("task", "price:", "prize:", ":9: expect[0].values.prize: unknown column of orders 'prize'"),
    ("sql", "insert into orders", "/* the\nfirst */ insert into order_", ":11: no such table: order_"),
    ("sql", "(dish) values", "(dishes) values", ":10: table orders has no column named dishes"),
    ("sql", "note text", "note text references Order_", ":5: … unknown table 'Order_'"),
    ("sql", "note text", 'note text REFERENCES "Orders" (dsh)', ":5: … unknown column of"),
    # What would be read as something else
    ("task", "name: Zoë", "name:\xa0Zoë", ":4: user.knows: … U+00A0"),
    ("task", "request: Une", "request:\xa0Une", ":1: … U+00A0"),
    ("task", "- dessert", "-\xa0dessert", ":6: tags: … U+00A0"),
    ("task", "    name", "\xa0\xa0\xa0\xa0name", ":4: … U+00A0"),
    ("task", DISH, "values: {dish: crème\u200b,", ":9: expect[0].values.dish: … U+200B"),
    ("task", DISH, "values: {dish:\xa0crème,", ":9: expect[0].values: … U+00A0"),
    ("scenario", "world_state:\n", "world_state:\xa0\n", "U+00A0"),
    ("sql", "price numeric", "price\xa0numeric", ":4: … no-break space"),
    ("task", "- dessert", "\u2013 dessert", ":6: tags: … hyphen"),
    ("task", DISH, "values: {dish: “crème”,", ":9: expect[0].values.dish: typographic quotes"),
    ("task", "brûlée, please.", "for order #W123.", ":1: request: … comment … quote"),
    ("task", "name: Zoë", "name: #12", ":4: user.knows.name: … comment … quote"),
    ("task", "4.50", "4,50", ":9: expect[0].values: inside { } a comma ends a value"),
    (
        "task",
        "order: {dish: crème brûlée}",
        "order: {dish: tea, hot}",
        ":11: solution[0].order: inside { } a comma ends",
    ),
    ("task", "name: Zoë", "name: !secret", ":4: user.knows.name: … tag … quote"),
    ("task", "name: Zoë", "name: *star", ":4: user.knows.name: … alias … quote"),
    ("task", "tags:", "---\ntags:", ":6: a second document"),
    ("prices", "0.5", "0,5", ":2: modèle.input: expected a number such as 1234.5"),
    ("scenario", "world_state:", "metadata: {on: 2026-02-30}\nworld_state:", "looks like a date or number"),
    ("csv", "12.25\n", "12.25\nTotal,1,,,12.75\n", ":4: … totals"),
    # What YAML or JSON alone would not explain
    ("task", "    name", "\tname", ":4: … indented with a tab"),
    ("task", "Une crème", "Note: une crème", "quote text that contains `: `"),
    ("task", "Zoë", '"C:\\users"', "put text that contains a backslash in single quotes"),
    ("task", "Zoë", '"\\ud83d"', ":4: … found invalid Unicode character escape"),
    ("task", "Zoë", '"\\UFFFFFFFF"', ":4: … found invalid Unicode character escape"),
    ("task", "Zoë", "Zo\x1bë", ":4: … control character U+001B"),
    ("task", "request:", "```yaml\nrequest:", ":1: … the fence of a code block"),
    ("replay", '"task"', "“task”", "at column 2, where it has '“'"),
    ("tau", "[\n  {", "```json\n[\n  {", ": it starts with a comment or the fence of a code block"),
]


@pytest.mark.parametrize(("kind", "old", "new", "message"), MISTAKES, ids=lambda value: ascii(value)[:24])
def test_a_mistake_is_named_with_its_file_and_line(kind, old, new, message):
    file = SAMPLES[kind].make(Path())
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(BadInput) as refusal:
        SAMPLES[kind].read(file)
    assert f"{file.name}:" in str(refusal.value)
    assert re.search(".*".join(re.escape(part.strip()) for part in message.split("…")), str(refusal.value))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Un café\xa0! Note:\xa0hot", "Un café\xa0! Note:\xa0hot"),
        ("'order #12, “hot”\xa0'", "order #12, “hot”\xa0"),
        ("Tea  # 2 of them", "Tea"),
        ("Tea #comment", "Tea"),
        ("“Tea” or “coffee”", "“Tea” or “coffee”"),
        ("😀 #a", "😀"),
    ],
)
def test_text_that_only_looks_like_a_mistake_is_read(written, meant):
    suite = write(Path("suite"), SUITE | {"tasks/crème.yaml": f"tags: [é😀]\nrequest: {written}\nexpect: []"})
    assert stategrade.load(suite).tasks[0].request == meant


@pytest.mark.parametrize("password", ["!hush1", "*hush1", "#hush1", "a,hush1", "“hush1”", "@hush1", "hush1\xa0"])
def test_a_password_that_needs_quotes_is_not_printed(password):
    settings = f"database: données.sql\nserver:\n  command: [node]\n  env: {{PASSWORD: {password}}}\n"
    with pytest.raises(BadInput, match=r"suite\.yaml:[45]") as refusal:
        stategrade.load(write(Path("suite"), SUITE | {"suite.yaml": settings}))
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("row", [{}, {"expected": ""}, {"actual": [1]}])
def test_an_imported_finding_with_no_row_can_be_shown(row):
    line = {"task": "a", "status": "failed", "findings": [{"kind": "missing", "table": "orders", **row}]}
    Path("r.jsonl").write_text(json.dumps(line))
    assert cli("import", "r.jsonl", "--out", "a.run").code == cli("export", "a.run", "--format", "csv").code == 0
    assert "a row of orders" in cli("show", "a.run", "a").out


def test_an_imported_domain_with_an_unpaired_surrogate_is_refused():
    Path("r.jsonl").write_text(json.dumps({"task": "a", "status": "failed", "domain": "\ud83d"}))
    result = cli("import", "r.jsonl", "--out", "a.run")
    assert (result.code, "r.jsonl:1: '\\ud83d'" in result.err) == (2, True)


def test_a_suite_with_both_names_is_ambiguous():
    with pytest.raises(BadInput, match=r"both suite\.yaml and suite\.yml"):
        stategrade.load(write(Path("suite"), SUITE | {"suite.yml": SUITE["suite.yaml"]}))


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("tasks/more.yaml.txt", "more.yaml.txt: this file is left out"),
        ("tasks/more.json", "tasks: only .yaml and .yml files are read, so not more.json"),
        ("aide/Fees.PDF", "aide: only .md and .txt files are read, so not Fees.PDF"),
        ("règles.md", "règles.md: this file is empty"),
    ],
)
def test_an_ignored_or_empty_file_gets_a_warning(name, warning):
    result = cli("tasks", write(Path("suite"), SUITE | {name: "\n"}))
    assert (result.code, warning in result.err) == (0, True)


def test_a_link_to_a_task_that_is_gone_is_not_skipped():
    (write(Path("suite"), SUITE) / "tasks/gone.yaml").symlink_to("nowhere.yaml")
    with pytest.raises(BadInput, match=r"gone\.yaml: cannot be read"):
        stategrade.load("suite")


def test_a_file_name_in_a_legacy_encoding():
    try:
        write(Path("suite"), SUITE | {os.fsdecode(b"tasks/\xe9t\xe9.yaml"): "request: Hi\nexpect: []"})
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    with pytest.raises(BadInput, match="the name of this file is not UTF-8"):
        stategrade.load("suite")


@pytest.mark.parametrize(("kind", "encoding"), [("export", "utf-8"), ("thinkingbox", "utf-16"), ("csv", "utf-8")])
def test_a_torn_last_line_of_results_is_reported_and_the_rest_is_read(kind, encoding):
    file = SAMPLES[kind].make(Path())
    file.write_bytes(file.read_text(encoding="utf-8")[:-18].encode(encoding))
    result = cli("import", file, "--out", "a.run")
    assert (result.code, "the last line is cut off" in result.err) == (0, True)
    assert len(cli("export", "a.run").lines) == 1
