import json
from pathlib import Path

import pytest

from support.command import cli

STOP = {"role": "user", "content": "###STOP###"}


def trial(task, number, reward, steps=(), grading=None):
    info = {"user_cost": 0.002, "reward_info": {"reward": reward, "info": grading or {"r_actions": reward}}}
    opening = [{"role": "system", "content": "Policy."}, {"role": "user", "content": "Move my flight."}]
    return {"task_id": task, "reward": reward, "info": info, "traj": [*opening, *steps], "trial": number}


def tool_use(name, result):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": '{"id": 4}'}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def test_tau_bench_gives_its_own_pass_all(imported):
    trials = [trial(task, n, float(n < passes)) for n in range(3) for task, passes in enumerate([3, 2, 0])]
    made = imported(json.dumps(trials, indent=2))
    assert made.report["pass_all"] == pytest.approx({"1": 5 / 9, "2": 4 / 9, "3": 1 / 3})
    assert made.report["cost_usd"]["total"] is None
    first = made.lines[0]
    assert (first["task"], first["imported_from"], first["system"]) == ("0", "tau-bench", ["Policy."])
    assert [(usage["role"], usage["cost_usd"]) for usage in first["usage"]] == [("user", 0.002)]


@pytest.mark.parametrize(
    ("steps", "grading", "signature", "ending"),
    [
        ([*tool_use("move_flight", '{"id": 4}'), STOP], None, "wrong_state_update", "user_done"),
        ([*tool_use("move_flight", "Error: no seats"), STOP], None, "tool_usage", "user_done"),
        (
            [*tool_use("get_flight", "4"), *tool_use("transfer_to_human_agents", "ok")],
            None,
            "no_state_change",
            "end_turn_tool",
        ),
        ([*tool_use("move_flight", "4"), STOP], {"outputs": {"120": True}}, "wrong_state_update", "user_done"),
    ],
)
def test_tau_bench_failures_are_explained(imported, steps, grading, signature, ending):
    (line,) = imported(json.dumps([trial(0, 0, 0.0, steps, grading)])).lines
    assert (line["signature"], line["ending"]) == (signature, ending)
    assert (line["checks"][0]["name"], line["checks"][0]["passed"]) == ("database", False)


def test_tau_bench_exceptions_are_errors_and_running_out_of_steps_is_not(imported):
    crashed = trial(0, 0, 0.0) | {"info": {"error": "rate limit", "traceback": "…"}, "traj": []}
    endless = trial(0, 1, 0.0, tool_use("move_flight", "4")) | {"info": {"reward_info": None}}
    made = imported(json.dumps([crashed, endless]))
    assert (made.column("status"), made.column("ending")) == (["error", "failed"], [None, "turn_limit"])


def test_actions_written_as_text_become_calls(imported):
    steps = [
        {"role": "assistant", "content": 'Thought: move it.\nAction:\n{"name": "move_flight", "arguments": {"id": 4}}'},
        {"role": "user", "content": "API output: Error: no seats"},
        {"role": "assistant", "content": 'Action: {"name": "respond", "arguments": {"content": "Moved."}}'},
    ]
    (line,) = imported(json.dumps([trial(0, 0, 0.0, steps)])).lines
    assert [m["content"] for m in line["messages"][2:]] == ["Error: no seats", "Moved."]
    assert line["signature"] == "tool_usage"


def test_a_repeated_trial_is_refused(refused):
    assert "item 2: duplicate attempt" in refused(json.dumps([trial(0, 0, 1.0), trial(0, 0, 0.0)]))


def turn(role, content, cost, **keys):
    return {
        "role": role,
        "content": content,
        "cost": cost,
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
        **keys,
    }


def simulation(number=0, reward=1.0, cost=0.01, **keys):
    cached = {"usage": {"prompt_tokens_details": {"cached_tokens": 600}}}
    messages = [
        {"role": "assistant", "content": "Hello.", "cost": 0.0, "usage": None},
        turn("user", "No signal.", 0.001),
        turn("assistant", None, cost, tool_calls=[{"id": "c", "name": "reset_line", "arguments": {}}], raw_data=cached),
        {"role": "tool", "id": "c", "content": "reset", "requestor": "assistant", "error": False},
        turn("assistant", "It is reset.", cost),
    ]
    return {
        "task_id": "signal",
        "trial": number,
        "duration": 8.5,
        "termination_reason": "user_stop",
        "agent_cost": 2 * cost,
        "user_cost": 0.001,
        "reward_info": {"reward": reward, "db_check": {"db_match": reward == 1}, "reward_basis": ["DB"]},
        "messages": messages,
    } | keys


def results(*simulations, model="gpt-4o", tasks=("signal",)):
    info = {
        "num_trials": 2,
        "agent_info": {"implementation": "llm_agent", "llm": model, "llm_args": {"api_key": "sk-secret"}},
        "user_info": {"implementation": "user_simulator", "llm": "small"},
        "environment_info": {"domain_name": "phones", "policy": "Policy."},
    }
    return json.dumps({"info": info, "tasks": [{"id": id} for id in tasks], "simulations": simulations}, indent=2)


def test_tau2_keeps_models_costs_usage_and_the_plan(imported):
    made = imported(results(simulation(), simulation(1, 0.0), tasks=["signal", "unstarted"]))
    first, second = made.lines
    expected = {"agent": "gpt-4o", "user": "small", "domain": "phones", "cost_usd": 0.02, "seconds": 8.5}
    assert {key: first[key] for key in expected} == expected
    assert [(u["role"], u["tokens"]["input"], u["tokens"]["cached"]) for u in first["usage"]] == [
        ("user", 1000, 0),
        ("agent", 400, 600),
        ("agent", 1000, 0),
    ]
    assert [(task["task"], task["planned"]) for task in first["unattempted"]] == [("unstarted", 2)]
    assert (first["status"], second["status"], second["signature"]) == ("passed", "failed", "wrong_state_update")
    assert b"sk-secret" not in Path(made.run).read_bytes()


@pytest.mark.parametrize(
    ("model", "keys", "cost"),
    [
        ("gpt-4o", {}, pytest.approx((1400 * 2.5 + 600 * 1.25 + 200 * 10) / 1e6)),
        ("our-own-model", {}, None),
        ("gpt-4o", {"agent_cost": 0.3}, 0.3),
        ("gpt-4o", {"agent_cost": 0.3, "messages": []}, 0.3),
    ],
)
def test_a_cost_of_zero_in_tau2_is_not_free(imported, model, keys, cost):
    assert imported(results(simulation(cost=0.0, **keys), model=model)).column("cost_usd") == [cost]


@pytest.mark.parametrize(
    ("keys", "status", "party"),
    [
        ({"termination_reason": "infrastructure_error", "reward_info": None, "messages": []}, "error", "provider"),
        ({"termination_reason": "user_error"}, "error", "user"),
        ({"reward_info": None}, "error", "task"),
        ({"termination_reason": "max_steps"}, "failed", None),
        ({"termination_reason": "agent_error"}, "failed", None),
    ],
)
def test_only_the_agents_faults_are_failures_in_tau2(imported, keys, status, party):
    (line,) = imported(results(simulation(reward=0.0, **keys))).lines
    assert (line["status"], line["error"] and line["error"]["party"]) == (status, party)


def test_only_the_checks_that_count_are_kept(imported):
    reward = {
        "reward": 0.0,
        "reward_basis": ["DB", "COMMUNICATE"],
        "db_check": {"db_match": True},
        "communicate_checks": [{"info": "15", "met": False, "justification": ""}],
        "action_checks": [{"action": {"name": "get_line"}, "action_match": False}],
    }
    (line,) = imported(results(simulation(reward_info=reward))).lines
    assert [(c["name"], c["passed"]) for c in line["checks"]] == [
        ("database", True),
        ("says 15", False),
    ]
    assert line["signature"] == "incomplete_resolution"


def test_the_users_own_calls_are_not_the_agents(imported):
    messages = [
        turn("user", None, 0.001, tool_calls=[{"id": "u", "name": "reboot", "arguments": {}}]),
        {"role": "tool", "id": "u", "content": "Error: flat battery", "requestor": "user", "error": True},
    ]
    (line,) = imported(results(simulation(reward=0.0, messages=messages))).lines
    assert [m["role"] for m in line["messages"]] == ["user", "user"]
    assert line["signature"] == "no_state_change"


def test_a_folder_of_voice_simulations():
    ticks = [{"user_chunk": {"role": "user", "content": word}} for word in ("No ", "signal.")]
    ticks += [
        {
            "agent_tool_calls": [{"id": "c", "name": "reset_line", "arguments": {}}],
            "agent_tool_results": [{"role": "tool", "id": "c", "content": "reset"}],
        },
        {"agent_chunk": {"role": "assistant", "content": "Fixed."}},
    ]
    Path("voice/simulations").mkdir(parents=True)
    Path("voice/results.json").write_text(results())
    Path("voice/simulations/a.json").write_text(json.dumps(simulation(messages=None, ticks=ticks)))
    assert cli("import", "voice", "--out", "voice.run").code == 0
    (line,) = cli("export", "voice.run").lines
    assert [m["content"] for m in line["messages"]] == ["No signal.", "", "reset", "Fixed."]
    assert line["cost_usd"] == 0.02
