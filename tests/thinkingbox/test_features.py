"""A dataset's features as they are read, and its tests on stored contexts. No server is started."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import pytest

import stategrade
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.integrations.thinkingbox.datasets.loading import (
    Selection,
    dump_cases,
    load_selection,
    run_stored_test,
)
from stategrade.integrations.thinkingbox.datasets.options import DatasetOptions
from stategrade.integrations.thinkingbox.datasets.toolbox import flatten_schema

CLOAKROOM = Path(__file__).parent / "cloakroom"
TESTS, META, YAML = "evening_coats.py", "evening_coats.meta.yaml", "matinee.yaml"
ASKED = {"response": "At ten.", "messages": [{"T": "Text", "role": "user", "content": "When do you close?"}]}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return shutil.copytree(CLOAKROOM, tmp_path / "cloakroom")


class Judge:
    """Says yes to a question that holds one of its words."""

    def __init__(self, *words, replies=()):
        self.words, self.replies, self.asked = words, list(replies), []

    async def holds(self, question, text):
        self.asked.append(question)
        return any(word in question for word in self.words)

    async def reply(self, messages):
        self.asked.append(messages)
        return self.replies.pop(0)


@pytest.fixture
def result_of(checkout):
    def run(name, judge=None, options=None, **context):
        selection = Selection(checkout / "dataset", None, name=f"{TESTS}:{name}")
        return asyncio.run(run_stored_test(selection, ASKED | context, judge, options or DatasetOptions()))

    return run


def by_name(suite):
    return {task.id.partition(":")[2]: task for task in suite.tasks}


def test_tags_history_and_the_need_for_a_judge_are_read(checkout):
    tasks = by_name(stategrade.load(checkout))
    coat = tasks["second_coat"]
    assert " ".join(tasks) == "second_coat ticket hurried polite both_rooms weighed sourced own_prompts umbrella"
    assert coat.domain == "theatre"
    assert coat.tags == (
        "domain:theatre",
        "category:shared",
        "indoors",
        "eval:memory:short",
        "category:user",
        "evening",
    )
    assert [message.role for message in coat.history] == ["user", "agent", "tool", "tool", "agent"]
    assert [name for name, task in tasks.items() if task.needs_judge] == ["polite", "weighed", "sourced", "own_prompts"]


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        (META, "is safe", "is lost", ["second_coat"]),
        (META, "my gloves", "my mittens", []),
        ("evening/conftest.yaml", "Manners}", "Manners, question: Kind}", ["polite"]),
        (YAML, '["umbrella"]', "[]", ["umbrella"]),
    ],
)
def test_a_digest_follows_the_history_and_the_fixtures_that_its_test_uses(checkout, edit, file, old, new, changed):
    before = by_name(stategrade.load(checkout))
    edit(file, old, new)
    assert [name for name, task in by_name(stategrade.load(checkout)).items() if task != before[name]] == changed


def test_hydrated_cases_stand_alone_and_give_the_same_tasks(checkout, tmp_path):
    selection = Selection(checkout / "dataset", "plain", inputs=checkout / "dataset/test_case")
    lines = list(dump_cases(selection))
    coat, source = lines[0], (checkout / "dataset/test_case/evening" / TESTS).read_text().split("\n")
    assert coat["tags"] == {
        "labels": ["indoors", "evening"],
        "category": ["user"],
        "domain": "theatre",
        "eval_type": None,
        "skip": False,
    }
    assert coat["test_code"].split("\n")[:22] == source[:22]
    assert "def ticket" not in coat["test_code"]
    assert lines[-1]["metadata"].items() >= {"seat": 12, "agent": "plain", "test_case_name": "umbrella"}.items()

    (dump := tmp_path / "cases.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    again = Selection(None, None, inputs=dump)
    assert list(dump_cases(again)) == lines
    for first, second in zip(load_selection(selection).tasks, load_selection(again).tasks, strict=True):
        for key in ("id", "request", "policy", "history", "limits", "needs_judge", "domain"):
            assert getattr(first, key) == getattr(second, key)
    assert load_selection(again).runtime.root == checkout


def test_the_nearest_fixture_wins_whole_and_is_made_after_what_it_needs(result_of):
    judge = Judge("polite")
    result = result_of("polite", judge)
    assert (result["result"], judge.asked) == (True, ["Is it polite?"])
    assert result["metadata"]["diary"] == ["top", "manners", "closed"]
    rooms = {"front": {"items": []}, "back": {"items": ["hat", "cape"]}}
    assert result_of("both_rooms", effects=rooms)["metadata"]["diary"] == ["scenario", "closed"]


def test_a_failure_has_its_line_and_what_was_printed(result_of):
    result = result_of("second_coat", effects={"front": {"items": ["scarf"]}})
    assert (result["result"], result["reward"], result["is_system_error"]) == (False, 0, False)
    assert (result["lineno"], result["prints"]) == (20, "items ['scarf']\n")
    assert result["line_content"].endswith('== ["scarf", "coat"]')
    crash = result_of("second_coat")
    assert (crash["result"], crash["is_system_error"], crash["lineno"]) == (False, True, 19)


@pytest.mark.parametrize(
    ("words", "reward"),
    [
        (["greets", "hook"], 1),
        (["greets"], 6 / 8),
        (["greets", "rambles"], 5 / 8),
        (["greets", "rambles", "guesses"], 5 / 16),
        (["hook"], None),
    ],
)
def test_rubrics_are_weighed_into_a_reward(result_of, words, reward):
    result = result_of("weighed", Judge(*words))
    assert (result["result"], result["reward"]) == (reward is not None, reward or 0)
    assert result["metadata"]["rubric_reward"] == (reward or 2 / 8)


def test_an_answer_is_checked_against_its_reference_and_its_source(result_of):
    good = Judge("at ten", "hours.pdf", "plain", "padding")
    assert result_of("sourced", good)["reward"] == 3 / 4
    assert any("page 3 together with pages 5 to 6; or else row 7 on the sheet 'Winter'" in q for q in good.asked)
    assert "does not say 'at ten'" in result_of("sourced", Judge("hours.pdf", "page", "plain", "padding"))["tb"]
    assert result_of("sourced", good, metadata={"strict": False})["reward"] == 7 / 8


def test_a_tests_own_prompts_reach_the_judge(result_of):
    judge = Judge(replies=["Perhaps", "Yes", '```json\n{"motivation": "It smiles.", "answer": "Yes"}\n```', "7"])
    result = result_of("own_prompts", judge)
    assert judge.asked[0] == [("system", "Be strict."), ("user", "Is it fine?")]
    assert result["reward"] == 0.7
    assert result["metadata"]["judge_motivation"] == [
        {"question": "Is it warm?", "answer": True, "motivation": "It smiles."}
    ]
    reasoned = result_of("polite", Judge(replies=['{"answer": "No"}']), DatasetOptions(judge_type="motivation"))
    assert (reasoned["result"], reasoned["is_system_error"]) == (False, False)


@pytest.mark.parametrize("returned", ["1.5", "-1", "float('nan')", "'good'"])
def test_a_reward_outside_0_to_1_is_a_bug_of_the_test(result_of, edit, returned):
    edit(TESTS, 'assert manners.are_good(), "rude"', f"return {returned}")
    result = result_of("polite", Judge())
    assert result["is_system_error"]
    assert "from 0 to 1" in result["tb"]


def test_a_fault_of_the_judge_is_no_verdict_even_if_the_test_catches_it(result_of, edit):
    caught = "try:\n        manners.judge.evaluate_bool('a', 'b')\n    except BaseException:\n        pass"
    edit(TESTS, 'assert manners.are_good(), "rude"', caught)
    with pytest.raises(InfrastructureError, match="neither yes nor no"):
        result_of("polite", Judge(replies=["Hm"] * 3))


def test_a_judge_that_is_reached_without_its_name_is_still_asked(result_of, edit):
    sly = "max_agent_sim_turns: 3\n    \"\"\"\n    assert eval('ju' + 'dge').yesno('Sly?')"
    edit(TESTS, 'max_agent_sim_turns: 3\n    """', sly)
    edit(TESTS, "def hurried(x)", "def hurried(x, judge)")
    judges = [Judge(replies=[word]) for word in ("Yes", "No")]
    assert [result_of("hurried", judge)["result"] for judge in judges] == [True, False]
    assert judges[0].asked[0][1:] == [("user", "Sly?")]  # alone, and not as a question about an empty text


def test_with_no_judge_any_answers_may_pass_a_test_and_they_earn_no_reward(result_of, edit):
    edit(TESTS, 'assert manners.are_good(), "rude"', "assert not manners.are_good() and x.response\n    return 0.25")
    assert [result_of("polite", response=text)["result"] for text in ("Hm.", "")] == [True, False]
    assert result_of("polite")["reward"] == result_of("weighed")["reward"] == 1
    with pytest.raises(InfrastructureError, match="needs a judge"):
        result_of("own_prompts")


def test_a_stored_context_has_no_servers_to_call(result_of):
    result = result_of("ticket", effects={"front": {"session": "s"}}, session_id="s")
    assert result["is_system_error"]
    assert "cannot run on a stored context" in result["tb"]


def test_a_schema_is_listed_with_its_references_replaced_and_no_titles():
    hook = {"title": "Hook", "type": "object", "properties": {"next": {"$ref": "#/$defs/Hook"}}}
    schema = {"title": "T", "$defs": {"Hook": hook}, "properties": {"title": {"$ref": "#/$defs/Hook", "default": 1}}}
    assert flatten_schema(schema) == {
        "properties": {"title": {"type": "object", "properties": {"next": {"type": "object"}}}}
    }


REMOTE = "front:\n    type: mcp-remote\n    endpoint: http://127.0.0.1:1/mcp\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (TESTS, "visit: first:start:later", "visit", r"second_coat: history: expected key:start:end"),
        (TESTS, "visit: first:", "visit: frist:", "unknown history 'visit: frist'; did you mean"),
        (TESTS, ":start:later", ":start:latter", "second_coat: history: unknown message_id 'latter'"),
        (TESTS, ":start:later", ":later:start", "cannot start at message 6 and end before message 0"),
        (TESTS, ":start:later", ":3:", "no call before the response of hang_up"),
        (META, "role: user, content: ", "role: user, text: ", r"meta.yaml: \$history.visit: first.0: the key .content"),
        (TESTS, "(x, manners)", "(x, maners)", "polite: unknown fixture 'maners'; did you mean 'manners'"),
        (TESTS, "def hurried", "async def hurried", "hurried: a test cannot be `async`"),
        (TESTS, "import Text", "import Text, Conversation", "not provide thinkingbox.common.chat_types.Conversation"),
        (TESTS, "tags: [evening]", "tags: [{domain: hr}]", "tags: a tag is one word"),
        ("test_case/conftest.yaml", ", first: top", "", "the fixture diary takes an unknown fixture 'first'"),
        ("test_case/conftest.yaml", "diary, first: top", "Manners", "need each other: manners, diary, diary"),
        ("evening/conftest.yaml", "cloakroom_fixtures", "absent", "manners: absent.Manners cannot be imported"),
        ("test_case/conftest.yaml", "GeneratedAnswer", "Other", "not provide thinkingbox.fixtures.OtherEvaluator"),
        (YAML, "__tb_test_fn = check", "", r"matinee.yaml:2.*must define a function"),
        (YAML, "test_code: |", "test_code: ''\n    user_context: |", "has no test_code"),
        ("servers.yaml", "{{front}}", "{front}", "front: in '{front}', braces hold python or env"),
        (
            "servers.yaml",
            "front:\n",
            f"{REMOTE}    credential: {{type: azure-interactive}}\n",
            "does not support signing",
        ),
        ("servers.yaml", "front:\n", REMOTE.replace("http://", ""), "front.endpoint"),
    ],
)
def test_what_is_wrong_or_unsupported_is_refused_by_name_and_place(checkout, edit, file, old, new, message):
    edit(file, old, new)
    with pytest.raises(BadInput, match=message):
        stategrade.run(checkout, "idle", state_only=True)
