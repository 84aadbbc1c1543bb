"""A task's history, and tools that end the conversation."""

import pytest

import stategrade
from stategrade import BadInput
from support.suites import make_suite, replay, step

SCHEMA = "create table notes (id integer primary key, n integer);"
TRANSFER = '''
@tool{}
def transfer(db: Database, n: int) -> str:
    """Hand the user over."""
    if n < 0:
        raise ToolError("No such desk.")
    db.insert("notes", n=n)
    return "Transferred."
'''
HISTORY = """
history:
  - user: Add note 4.
  - {tool: sql, arguments: {statement: "insert into notes (n) values (4)"}, result: "1"}
  - agent: It is added.
expect: []
"""


@pytest.mark.parametrize(("marked", "settings"), [("(ends_conversation=True)", ""), ("", "end_tools: transfer")])
def test_an_end_tool_runs_and_ends_the_conversation_only_if_it_succeeds(marked, settings):
    suite = make_suite(SCHEMA, "solution: [transfer: {n: 1}]", tools=TRANSFER.format(marked), settings=settings)
    attempts = replay(suite, [step("transfer", n=1)], [step("transfer", n=2)], [step("transfer", n=-1)])
    assert [(a.status, a.ending == "end_turn_tool") for a in attempts] == [
        ("passed", True),
        ("failed", True),
        ("failed", False),
    ]


def test_a_history_reaches_the_agent_and_is_not_run_again():
    requests = []

    async def agent(episode):
        requests.append(episode.request)
        await episode.say("Nothing more is needed. <DONE>")

    (attempt,) = stategrade.run(make_suite(SCHEMA, HISTORY), agent, k=1).attempts()
    assert (attempt.status, attempt.changes) == ("passed", [])
    assert all(text in requests[0] for text in ("Add note 4.", "insert into notes", "It is added.", "Please do it."))


@pytest.mark.parametrize(
    ("task", "settings", "cause"),
    [
        ("history: [{user: a, agent: b}]", "", r"t.yaml:2: history\[0\]: an entry is"),
        ("history: [{tool: sqll, result: a}]", "", "did you mean 'sql'"),
        ("", "end_tools: sqll", "end_tools.*did you mean 'sql'"),
        ("", "end_tools: sql\nuser_tools: sql", "belongs to the user"),
    ],
)
def test_mistakes_are_refused(task, settings, cause):
    with pytest.raises(BadInput, match=cause):
        stategrade.load(make_suite(SCHEMA, f"{task}\nexpect: []", settings=settings))
