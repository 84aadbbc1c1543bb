"""`reset` and `step`, without the openenv package. tests/services/test_openenv.py has the real server."""

import asyncio
import json
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from stategrade.integrations.openenv.connection import Connection
from stategrade.integrations.openenv.protocol import ACTIONS, RESETS, ClientError, parse_message
from stategrade.integrations.openenv.serving import ServeOptions, open_catalogue
from support.command import cli
from support.provider import error
from support.suites import LIBRARY, make_suite

CHECKOUT = Path(__file__).parents[1] / "thinkingbox" / "checkout"
RENEW = {"type": "call_tool", "tool_name": "renew_loan", "arguments": {"loan_id": 7}}
FINISH = {"type": "finish"}


def say(text):
    return {"type": "submit_message", "content": text}


class Client(Connection):
    async def start(self, **wanted):
        return (await self.reset(parse_message("reset", RESETS, wanted))).model_dump()

    async def send(self, action):
        return (await self.step(parse_message("action", ACTIONS, action))).model_dump()


@asynccontextmanager
async def serving(suite=LIBRARY, **options):
    offer = ServeOptions(**{"suite": str(suite), "connections": 2, "idle": 9, "state_only": True} | options)
    async with open_catalogue(offer.load(), offer) as catalogue:
        yield lambda: Client(catalogue, asyncio.get_running_loop())


def play(reset, *actions, **options):
    async def episode():
        async with serving(**options) as connect:
            client = connect()
            return [await client.start(**reset), *[await client.send(action) for action in actions]]

    return asyncio.run(episode())


def test_only_the_last_observation_has_a_reward_and_it_stays():
    *before, end, again = play({"task_id": "first-renewal"}, say("Your card number?"), RENEW, say("Done."), RENEW)

    assert [(seen["kind"], seen["done"], "reward" in seen) for seen in before] == [
        (kind, False, False) for kind in ("reset", "user", "tool")
    ]
    assert "L-1001" in before[1]["user_message"]
    assert (end["done"], end["reward"], end["steps_taken"]) == (True, 1, 3)
    assert again == end


def test_a_failure_names_its_checks_and_findings():
    end = play({"task_id": "first-renewal"}, FINISH)[-1]

    assert (end["reward"], end["reward_type"]) == (0, "fail")
    assert [(check["kind"], check["passed"]) for check in end["test_summary"]["checks"]] == [("state", False)]
    assert {finding["field"] for finding in end["test_summary"]["findings"]} == {"due", "renewals"}


@pytest.mark.parametrize(("role", "action"), [("user", say("Your card?")), ("judge", FINISH)])
def test_a_system_error_has_no_reward_and_quotes_nothing(provider, caplog, role, action):
    provider.script(role, error(400, "could not read: 12 April 1988"))
    models = {"user": "openai/user", "judge": "openai/judge", "base_url": provider.url, "state_only": False}

    end = play({"task_id": "third-renewal"}, action, **models)[-1]

    assert (end["done"], end["system_error"], end["reward_type"]) == (True, True, "system_error")
    assert "reward" not in end
    assert "1988" not in json.dumps(end)
    assert "1988" in caplog.text


def test_the_judge_reads_what_was_written_beside_a_call(provider):
    provider.script("judge", lambda request: "Yes" if "cannot be renewed, sorry" in request.text else "No")
    look_up = {"type": "call_tool", "tool_name": "get_member", "arguments": '{"card": "L-1001"}'}
    models = {"judge": "openai/judge", "base_url": provider.url, "state_only": False}

    ends = [
        play({"task_id": "third-renewal"}, look_up | beside, FINISH, **models)[-1]
        for beside in ({}, {"content": "It cannot be renewed, sorry."})
    ]

    assert [[check["passed"] for check in end["test_summary"]["checks"]] for end in ends] == [
        [True, False],
        [True, True],
    ]
    assert [end["reward"] for end in ends] == [0, 1]


def test_the_turn_limit_ends_the_episode_and_a_listing_is_no_turn():
    suite = make_suite("create table t (id integer primary key);", "expect: []\nlimits: {turns: 2}")
    look = {"type": "call_tool", "tool_name": "sql", "arguments": {"statement": "delete from t"}}

    seen = play({}, look, {"type": "list_tools"}, look, suite=suite)

    assert [observation["done"] for observation in seen] == [False, False, False, True]
    assert seen[-1]["finish_reason"] == "agent_limit"


def test_a_batch_runs_in_order_and_an_unread_call_does_not_run():
    calls = [
        {"name": "renew_loan", "call_id": "a", "arguments": {"loan_id": 7}, "parse_error": "{}"},
        {"name": "renew\ud83d", "call_id": "b"},
        {"name": "renew_loan", "call_id": "c", "arguments": {"loan_id": 70}},
        {"name": "renew_loan", "call_id": "d", "arguments": {"loan_id": 7}},
    ]

    _, batch, end = play({"test_uid": "first-renewal"}, {"type": "call_tool", "parallel_tool_calls": calls}, FINISH)

    assert [(result["call_id"], result.get("tool_error")) for result in batch["tool_results"]] == [
        ("a", "invalid_args"),
        ("b", "tool_not_found"),
        ("c", "execution_error"),
        ("d", None),
    ]
    assert [message["T"] for message in batch["messages"]] == ["Text"] * 3 + ["ParallelToolCall"] + ["ToolResponse"] * 4
    assert b"renew?" in json.dumps(batch, ensure_ascii=False).encode()
    assert end["reward"] == 1


@pytest.mark.slow
def test_a_tool_that_ends_the_conversation_keeps_the_others_from_running():
    calls = [{"name": "hire", "arguments": {"bike": "B-1", "rider": "Ana"}}, {"name": "raise_alarm"}]
    reset = {"test_uid": "hire_counter.py:two_bikes", "agent": "think", "dataset": None, "config": None}

    end = play(
        reset,
        say("Stop.") | {"terminal_tool_calls": calls},
        suite=CHECKOUT,
        format_options={"server_python": sys.executable},
    )[-1]

    assert (end["finish_reason"], end["reward"], end["test_summary"]["signature"]) == (
        "end_turn_tool",
        0,
        "no_state_change",
    )
    assert [check["kind"] for check in end["test_summary"]["checks"]] == ["test"]


def test_resets_choose_tasks_and_number_attempts():
    async def chosen():
        async with serving(tasks=["first-*", "two-*"]) as connect:
            client = connect()
            seen = [await client.start(**wanted) for wanted in ({}, {}, {}, {"seed": 7}, {"index": 1, "split": "test"})]
            return [(opening["task_uid"], opening["metadata"]["attempt"]) for opening in seen]

    first, two = "first-renewal", "two-lost-books"
    assert asyncio.run(chosen()) == [(first, 0), (two, 0), (first, 1), (two, 7), (two, 1)]


def test_a_clients_mistake_is_named_and_costs_it_nothing():
    resets = {
        "did you mean 'first-renewal'": {"task_id": "first-renewl"},
        "the last task is 3": {"index": 4},
        "only split is 'test'": {"split": "train"},
        "only one of": {"index": 0, "task_id": "first-renewal"},
        "`dataset` and `config` are not supported": {"config": "models.yaml"},
        "reset.tsak": {"tsak": "first-renewal"},
    }
    actions = {
        "'call_tool', 'submit_message'": {"type": "dance"},
        "either tool_name": {"type": "call_tool"},
        "action.call_tool.args": RENEW | {"args": {}},
        "give content": {"type": "submit_message"},
        "none of these tools ends": say("Bye") | {"terminal_tool_calls": [{"name": "renew_loan"}]},
    }

    async def episode():
        async with serving() as connect:
            client = connect()
            assert (await client.send({"type": "list_tools"}))["tools"]
            with pytest.raises(ClientError, match="send reset first"):
                await client.send(FINISH)
            await client.start(task_id="first-renewal")
            await client.send(RENEW)
            for words, wanted in resets.items():
                with pytest.raises(ClientError, match=words):
                    await client.start(**wanted)
            for words, action in actions.items():
                with pytest.raises(ClientError, match=words):
                    await client.send(action)
            return await client.send(FINISH)

    end = asyncio.run(episode())
    assert (end["reward"], end["steps_taken"]) == (1, 1)


def test_episodes_are_limited_and_one_closed_in_mid_step_is_no_failure(provider):
    asked, released = threading.Event(), threading.Event()
    provider.script("user", lambda request: asked.set() or (released.wait(30) and "L-1001"))

    async def episodes():
        async with serving(connections=1, user="openai/user", base_url=provider.url) as connect:
            first, second = connect(), connect()
            await first.start()
            with pytest.raises(ClientError, match="limit of 1"):
                await second.start()
            step = asyncio.create_task(first.send(say("Your card?")))
            await asyncio.to_thread(asked.wait, 30)
            first.close()
            return await step, await second.start()

    end, opening = asyncio.run(episodes())
    released.set()
    assert (end["system_error"], "reward" in end, opening["kind"]) == (True, False, "reset")


@pytest.mark.slow
def test_a_seed_gives_the_same_user_as_that_attempt_number_in_a_run():
    questions = ["What is your card number?", "And your date of birth?"]
    Path("asks.jsonl").write_text(
        (json.dumps({"task": "first-renewal", "steps": [{"say": q} for q in questions]}) + "\n") * 3
    )
    persona = "mistaken"
    assert (
        cli("run", LIBRARY, "--agent", "replay:asks.jsonl", "--seed", 5, "--persona", persona, "--out", "r").code == 0
    )
    in_run = [[m["content"] for m in line["messages"] if m["role"] == "user"][1:] for line in cli("export", "r").lines]

    episodes = [
        play({"task_id": "first-renewal", "seed": n}, *map(say, questions), seed=5, persona=persona) for n in range(3)
    ]

    assert [[seen["user_message"] for seen in episode[1:]] for episode in episodes] == in_run
    assert in_run[0] != in_run[1] or in_run[1] != in_run[2]
