import os
import shutil
import time

import pytest

from support.backends import SERVER, postgres_database, server, suite_with

STAMP = '''
@tool
def stamp(db: Database) -> dict:
    """Leave a mark."""
    return db.insert("marks", value=str(%s))
'''
MARKS = "create table marks (id integer primary key, value text);"
COVER = '''
@tool
def cover(db: Database, code: str) -> bool:
    """Whether an order is still covered."""
    until = db.one("select until from orders where code = :code", code=code)["until"]
    return "2026-01-01" <= str(%s) <= until
'''
HOLD = "set_status: {code: OR-7301, status: held}"


@pytest.mark.parametrize(
    ("now", "severity"),
    [
        ("datetime.now(UTC)", "note"),  # grading lets it follow the clock
        ("time.gmtime().tm_year", "error"),
        ("date.fromordinal(date.today().toordinal() + 3)", "error"),
        ("time.time() + 86400 * time.gmtime().tm_wday", "error"),  # it does not keep its distance from the clock
    ],
)
@pytest.mark.slow
def test_a_tool_that_writes_the_wall_clock(shop, only, now, severity):
    before = dict(os.environ), time.time()
    suite = shop("solution: [stamp]", tools=STAMP % now, schema=MARKS)
    assert "marks.value" in only(suite, "reads_clock", severity)["detail"]
    assert dict(os.environ) == before[0]
    assert 0 < time.time() - before[1] < 3600


@pytest.mark.parametrize("now", ["db.now", """db.one("select datetime('now') as t")["t"]"""])
def test_the_suites_clock_is_no_finding(shop, audit, now):
    assert audit(shop("solution: [stamp]", tools=STAMP % now, schema=MARKS)) == []


@pytest.mark.slow
def test_a_result_that_depends_on_the_clock_is_a_warning(shop, audit, only):
    task = f"solution: [cover: {{code: OR-7301}}, {HOLD}]"
    assert "step 0 (cover)" in only(shop(task, tools=COVER % "date.today()"), "reads_clock", "warning")["detail"]
    assert audit(shop(task, tools=COVER % "db.now.date()")) == []


@pytest.mark.slow
def test_a_tool_that_no_solution_calls_is_tried_on_the_records(shop, only):
    finding = only(shop(f"solution: [{HOLD}]", tools=COVER % "date.today()"), "reads_clock", "warning")
    assert finding["replay"]["steps"][-1] == {"tool": "cover", "arguments": {"code": "OR-7301"}}


@pytest.mark.slow
def test_a_solution_that_the_clock_has_already_broken_says_so(shop, audit):
    tools = '''
    @tool
    def claim(db: Database) -> int:
        """Claim, until the end of 2019."""
        if date.today().year > 2019:
            raise ToolError("Too late.")
        return db.insert("marks", value="claimed")["id"]
    '''
    suite = shop("solution: [claim]", tools=tools, schema=MARKS)
    assert [f["kind"] for f in audit(suite, "--now", "2019-06-01T00:00:00Z")] == ["solution_fails", "reads_clock"]


@pytest.mark.slow
def test_a_check_that_reads_the_clock(shop, only):
    files = {"checks.py": f"import time\ndef soon(x):\n    return time.time() < {time.time() + 86400}"}
    suite = shop(f"solution: [{HOLD}]\nchecks: [soon]", settings="checks: checks.py", files=files)
    assert "another verdict" in only(suite, "reads_clock")["detail"]


@pytest.mark.parametrize("expect", ["", pytest.param("expect: [{insert: marks, values: {}}]", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_random_value_is_not_repeatable(shop, only, expect):
    suite = shop(f"solution: [stamp]\n{expect}", tools=STAMP % "uuid.uuid4()", schema=MARKS)
    assert "marks.value" in only(suite, "not_repeatable")["detail"]


@pytest.mark.parametrize("value", ["uuid.uuid4()", "datetime.now(UTC)"])
def test_an_ignored_field_may_hold_anything_and_be_echoed(shop, audit, value):
    assert audit(shop("solution: [stamp]", tools=STAMP % value, schema=MARKS, ignore="marks.value")) == []


@pytest.mark.slow
def test_a_random_result_is_a_warning(shop, only):
    tools = '@tool\ndef quote(db: Database) -> float:\n    """A price."""\n    return random.random()'
    only(shop(f"solution: [quote, {HOLD}]", tools=tools), "not_repeatable", "warning")


def served(*steps, command=None):
    task = "solution:\n" + "".join(f"  - {step}\n" for step in (*steps, "sql: {statement: delete from due}"))
    schema = f"{MARKS} create table due (day text); insert into due values ('2026-01-20');"
    return suite_with({"server": {"command": command} if command else server()}, task, schema=schema)


@pytest.mark.slow
def test_a_clock_that_cannot_be_moved_may_be_written_but_not_told(audit):
    out_of_reach = ["sh", "-c", 'exec "$@"', "sh", *server()["command"]]
    step = """sql: {statement: "insert into marks (value) values (datetime('now'));; select %s"}"""
    assert audit(served(step % "value from marks", command=out_of_reach)) == []
    (finding,) = audit(served(step % "datetime('now', '+5 seconds')", command=out_of_reach))
    assert (finding["kind"], finding["severity"]) == ("reads_clock", "warning")


@pytest.mark.slow
def test_a_python_server_that_decides_by_its_clock_or_by_sqls(audit):
    steps = (
        """sql: {statement: "select day < date('now') from due"}""",
        "python: {code: \"__import__('time').time() > 2e9\"}",
    )
    found = audit(served(*steps, command=["{python}", str(SERVER), "{database_path}"]))
    assert sorted(f["detail"].split(" gives")[0] for f in found) == ["step 0 (sql)", "step 1 (python)"]


NODE_SERVER = """
const results = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities: {}, serverInfo: { name: "n", version: "1" } }),
  "tools/list": () => ({ tools: [{ name: "is_late", inputSchema: { type: "object" } }] }),
  "tools/call": () => ({ content: [{ type: "text", text: String(new Date() > new Date("2020-01-01")) }] }),
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: results[method](params) }));
});
"""


@pytest.mark.service
def test_a_node_server_that_decides_by_its_clock(audit):
    if shutil.which("node") is None:
        pytest.skip("there is no node")
    settings, task = (
        {"server": {"command": ["node", "server.js"]}, "now": "2019-01-01T00:00:00Z"},
        "solution: [is_late]",
    )
    suite = suite_with(settings, task, schema=MARKS, files={"server.js": NODE_SERVER})
    assert [(f["kind"], f["severity"]) for f in audit(suite)] == [("passes_idle", "error"), ("reads_clock", "note")]


@pytest.mark.service
@pytest.mark.parametrize(
    ("statement", "severities"),
    [
        ("insert into marks (due) values (now() + interval '3 days')", ["error"]),
        ("insert into marks default values", []),
        ("insert into marks (sent) values (now() + interval '3 days') returning sent", []),
        ("insert into marks (at) values (null);; select current_date > '2030-01-01'", ["warning"]),
        ("insert into marks (at) values (null);; select 'now()'", []),
    ],
)
def test_postgresqls_clock(audit, statement, severities):
    schema = "create table marks (id serial primary key, at timestamptz default now(), due date, sent timestamptz)"
    with postgres_database(schema) as url:
        found = audit(
            suite_with({"database": url, "tools": "tools.py"}, f'solution: [sql: {{statement: "{statement}"}}]')
        )
    assert [(f["kind"], f["severity"]) for f in found] == [("reads_clock", severity) for severity in severities]
