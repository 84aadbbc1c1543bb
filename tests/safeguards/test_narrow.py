from fnmatch import fnmatchcase

import pytest

import stategrade
from stategrade.api import world_names
from stategrade.core.events import list_calls
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import ToolStep
from stategrade.runner.interventions.builtin import select_tools
from support.guarded import notes, till
from support.suites import ask_model, replay, step

TAGGED = "tags: [payout]\nsolution: [pay: {cents: 60}]"


def test_a_tool_of_another_workflow_can_do_no_harm():
    suite = till(TAGGED, "toolsets: {payout: [pay], other: [sql]}")
    steps = ["insert into payments (cents) values (1)", step("pay", cents=60)]
    (bare,), (narrowed,) = (replay(suite, steps, safeguards=s) for s in ((), "narrow"))

    assert (bare.status, narrowed.status) == ("failed", "passed")
    assert list_calls(narrowed.events)[0].result == "There is no tool named 'sql'."
    assert notes(narrowed, "safeguard") == ["narrow: As the suite declares, these are not offered: sql."]


def test_narrow_cannot_stop_a_wrong_use_of_the_right_tool():
    (attempt,) = replay(till(TAGGED, "toolsets: {payout: [pay]}"), [step("pay", cents=61)], safeguards="narrow")
    assert attempt.status == "failed"


@pytest.mark.parametrize(
    ("toolsets", "offered"), [("{'t*': pay}", ["pay"]), ("{payout: [pay], '*': [s*]}", ["sql", "pay"])]
)
def test_a_model_is_sent_the_tools_of_every_entry_that_matches(provider, toolsets, offered):
    provider.script("agent", "Done.")
    ask_model(provider, "t", till(TAGGED, f"toolsets: {toolsets}"), safeguards="narrow")
    assert [tool["function"]["name"] for tool in provider.seen("agent")[0].body["tools"]] == offered


def test_a_model_can_choose_from_the_request_and_is_told_nothing_of_the_users_brief(provider):
    provider.script("picker", "It needs pay, and not sql.", "- `pay`.")
    provider.script("agent", "Done.")
    suite = till(TAGGED + "\nuser: {goal: SECRET}", "toolsets: {payout: [sql]}")
    attempt = ask_model(provider, "t", suite, safeguards="narrow:openai/picker")

    assert [tool["function"]["name"] for tool in provider.seen("agent")[0].body["tools"]] == ["pay"]
    asked = provider.seen("picker")[0].text
    assert ("Please do it." in asked, "pay: Pay out." in asked, "SECRET" in asked) == (True, True, False)
    assert [usage.role for usage in attempt.usage] == ["safeguard", "safeguard", "agent"]


@pytest.mark.slow
def test_declaring_toolsets_affects_resuming_only_for_a_narrowed_run():
    suite = till(TAGGED)
    for out, safeguards in (("bare.run", ()), ("narrow.run", "narrow")):
        stategrade.run(suite, "reference", k=1, out=out, safeguards=safeguards)
    with (suite / "suite.yaml").open("a") as file:
        file.write("toolsets: {payout: [pay]}\n")

    assert stategrade.run(suite, "reference", k=2, out="bare.run").report()["attempts"] == 2
    with pytest.raises(stategrade.BadInput, match="the definition of narrow changed"):
        stategrade.run(suite, "reference", k=2, out="narrow.run", safeguards="narrow")


def test_mistakes_in_the_declaration_are_named(caplog):
    with pytest.raises(stategrade.BadInput, match=r"suite\.yaml:\d+.*unknown tool 'pai'"):
        stategrade.load(till(TAGGED, "toolsets: {payout: [pai]}"))
    stategrade.run(till(TAGGED, "toolsets: {payuot: [pay]}"), "reference", k=1, safeguards="narrow")
    assert "matches these toolsets: payuot" in caplog.text


@pytest.mark.parametrize(
    ("request_text", "withheld"),
    [
        ("Please cancel my flight.", {"book_hotel"}),
        ("I need a hotel.", {"cancel_flight", "issue_refund"}),
        ("Something is amiss.", set()),
    ],
)
def test_with_no_declaration_the_request_and_the_policy_choose(request_text, withheld):
    names = {"getCustomer", "search_offers", "cancel_flight", "issue_refund", "book_hotel"}
    policy = "A cancelled flight gets a refund.\n\nHotels take no pets."
    assert names - select_tools(request_text, policy, [ToolSpec(name, "", {}) for name in names]) == withheld


@pytest.mark.slow
@pytest.mark.parametrize("world", world_names())
def test_a_worlds_toolsets_cover_every_right_end_and_no_safeguard_fails_a_solution(world):
    for name in (f"{world}:train=150", world):
        suite = stategrade.load(name)
        toolsets = suite.capabilities.toolsets
        for task in suite.tasks:
            keys = {task.id, *task.tags} & toolsets.keys()
            assert len(keys - {"two-requests"}) <= 1 <= len(keys)  # a tag of its case could give the answer away
            globs = [glob for key in ("*", *keys) for glob in toolsets[key]]
            steps = (step for end in suite.runtime.rules[task.id].end_states for step in end.solution or ())
            needed = {step.tool for step in steps if isinstance(step, ToolStep)}
            assert not [t for t in needed if not any(fnmatchcase(t, g) for g in globs)]
    run = stategrade.run(suite, "reference", k=1, state_only=True, safeguards=["narrow", "verify", "approve", "retry"])
    assert [attempt.task for attempt in run.attempts() if attempt.status != "passed"] == []
