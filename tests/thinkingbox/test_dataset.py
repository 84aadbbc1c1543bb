"""Reading a dataset's files. No server is started."""

import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.core.task import ToolStep

TESTS, SCENARIO, LIST = "hire_counter.py", "bike_hire.yaml", "testlist_first.yaml"
QUERY = "query: The chain of B-1 is broken."


def names(path):
    return [task.id.removeprefix("hire_counter.py:") for task in stategrade.load(path).tasks]


def test_the_root_is_the_released_list_and_a_folder_or_file_is_all_that_is_not_skipped(checkout):
    released = ["two_bikes", "broken_chain", "asks_the_rules"]
    assert names(checkout) == names(checkout / "releases/first" / LIST) == released
    assert names(checkout / "dataset") == names(checkout / "dataset/test_case/hire" / TESTS) == [*released, "has_a_bug"]


def test_a_folder_of_tests_is_those_tests_alone(checkout):
    other = checkout / "dataset/test_case/other"
    other.mkdir()
    (other / "more.py").write_text('def greet(x):\n    """!\n    scenario: bike_hire\n    query: Hi\n    """\n')
    assert names(other) == ["more.py:greet"]
    assert len(names(checkout / "dataset/test_case")) == 5


def test_a_test_becomes_a_task(checkout):
    pair, chain, rules = stategrade.load(checkout).tasks
    assert (pair.domain, pair.tags) == ("bikes", ("domain:bikes", "counter", "pair"))
    assert pair.solution[-1] == ToolStep("charge", {"rider": "Ana", "amount": 12})
    assert rules.solution is None
    assert [task.needs_judge for task in (pair, chain, rules)] == [False, True, False]
    assert [task.limits.replies for task in (pair, chain, rules)] == [10, 2, 0]


def test_init_merges_into_the_world_and_joins_lists_for_that_test_alone(checkout):
    pair, chain, _ = (case.world["shop"] for case in stategrade.load(checkout).runtime.cases.values())
    assert [bike["id"] for bike in pair["data_patch"]["bikes"]] == ["B-1", "B-2"]
    assert [bike["id"] for bike in chain["data_patch"]["bikes"]] == ["B-1"]
    assert len(pair["sources"]) == 2


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        (TESTS, "Chain broken.", "Chain lost.", [False, True, False]),
        (TESTS, '"no apology"', '"rude"', [False, True, False]),
        (TESTS, "the records differ", "they differ", [True, True, True]),
        (SCENARIO, "deposit of 50", "deposit of 60", [True, True, True]),
        (TESTS, "def two_bikes", "\n# A comment between tests.\ndef two_bikes", [False, False, False]),
    ],
)
def test_a_tasks_digest_follows_what_it_depends_on(checkout, edit, file, old, new, changed):
    before = stategrade.load(checkout).tasks
    edit(file, old, new)
    assert [a.digest != b.digest for a, b in zip(before, stategrade.load(checkout).tasks, strict=True)] == changed


def test_files_saved_on_windows_give_the_same_tasks(checkout):
    before = stategrade.load(checkout).tasks
    for file in (*checkout.rglob("*.yaml"), *checkout.rglob(TESTS)):
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert stategrade.load(checkout).tasks == before


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (TESTS, QUERY, f"{QUERY}\n    user_contxt: Hi", "broken_chain: .*did you mean 'user_context'"),
        (TESTS, QUERY, "", r"hire_counter.py:35: broken_chain: the key 'query' is required"),
        (TESTS, QUERY, "query: a: b", r"hire_counter.py:37: this is not valid YAML"),
        (TESTS, "    state_is_right(x)", "    state_is_right(x))", r"hire_counter.py:32: unmatched"),
        (TESTS, "- {tool: look_up, parameters: {table: bikes}}", "- look_up", "two_bikes: golden_test_case"),
        (TESTS, "scenario: bike_hire", "scenario: boats", "boats.yaml: cannot be read"),
        (SCENARIO, "world_state:", "world:", "bike_hire.yaml:1: the key 'world_state' is required"),
        (LIST, "two_bikes", "three_bikes", "testlist_first.yaml: .* has no test named three_bikes"),
        (LIST, "hire_counter.py:two", "till.py:two", "testlist_first.yaml: there is no till.py"),
        (LIST, "hire_counter.py:two_bikes", "two_bikes", "testlist_first.yaml: expected a list of ids"),
        ("servers.yaml", "  shop:", "  shops:", "servers.yaml: unknown server 'shop'"),
        (
            "servers.yaml",
            "THINKINGBOX_DATA",
            "NOT_SET",
            r"servers.yaml:\d+: servers.shop: .*needs the variable 'NOT_SET'",
        ),
    ],
)
def test_what_is_wrong_is_refused_by_name_and_place(checkout, edit, file, old, new, message):
    edit(file, old, new)
    with pytest.raises(BadInput, match=message):
        stategrade.run(checkout, "idle", state_only=True)
