"""Run a small domain in τ²-bench's layout, through the command line."""

import asyncio
import json
import shutil
import socket
from pathlib import Path

import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.integrations.openenv.connection import Connection
from stategrade.integrations.openenv.protocol import ACTIONS, RESETS, parse_message
from stategrade.integrations.openenv.serving import ServeOptions, open_catalogue
from stategrade.integrations.training.leaks import refuse_evaluation_only
from support.command import cli
from support.provider import calls, chat, tool_call

pytestmark = pytest.mark.slow

MODULES = (
    "config agent/llm_agent user/user_simulator user/user_simulator_base orchestrator/orchestrator data_model/message "
    "data_model/tasks evaluator/evaluator_env evaluator/evaluator_action evaluator/evaluator_communicate"
)
DATA = Path("bench/data/tau2/domains/lockers")
RENT = {"name": "rent", "arguments": {"number": "A1", "holder": "Ada", "days": 2}}
SWIPE = {"name": "swipe", "requestor": "user"}
IS_OPEN = {"func_name": "is_open", "arguments": {}, "assert_value": True}
CRITERIA = {
    "rent": {"actions": [RENT], "communicate_info": ["2 days"]},
    "open": {"actions": [RENT, SWIPE], "env_assertions": [IS_OPEN], "reward_basis": ["ENV_ASSERTION"]},
    "ask": {
        "actions": [{"name": "list_free"}],
        "nl_assertions": ["It is polite."],
        "reward_basis": ["DB", "NL_ASSERTION"],
    },
    "look": {"actions": [{"name": "list_free"}], "reward_basis": ["ACTION"]},
    "idle": {},
}
TASKS = [{"id": name, "user_scenario": f"You want: {name}.", "evaluation_criteria": c} for name, c in CRITERIA.items()]
TASKS[0]["user_tools"] = []
TASKS[1]["initial_state"] = {"initialization_actions": [{"name": "take_card", "requestor": "user"}]}
SPLITS = {"base": list(CRITERIA), "train": ["rent", "open"], "test": ["ask", "look", "idle"], "small": ["rent"]}


@pytest.fixture(autouse=True)
def checkout(tmp_path):
    here = Path(__file__).parent
    files = {
        **{f"src/tau2/{name}.py": "from tau2.stand_in import *" for name in MODULES.split()},
        "src/tau2/__init__.py": "raise SystemExit('this imports every domain')",
        "src/tau2/stand_in.py": (here / "stand_in.py").read_text(encoding="utf-8"),
        "src/tau2/domains/lockers/environment.py": (here / "lockers.py").read_text(encoding="utf-8"),
        "data/tau2/user_simulator/plain.md": "Be a customer.",
        "data/tau2/user_simulator/tools.md": "Be a customer with a card.",
        "data/tau2/domains/lockers/policy.md": "One locker each.",
        "data/tau2/domains/lockers/db.json": json.dumps({"lockers": {n: {"number": n} for n in ("A1", "B2", "C3")}}),
        "data/tau2/domains/lockers/tasks.json": json.dumps(TASKS),
        "data/tau2/domains/lockers/tasks_small.json": json.dumps(TASKS[:1]),
        "data/tau2/domains/lockers/split_tasks.json": json.dumps(SPLITS),
        ".env": "FROM_DOTENV=yes",
    }
    for name, text in files.items():
        (tmp_path / "bench" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "bench" / name).write_text(text, encoding="utf-8")
    yield
    assert {str(file.relative_to(tmp_path / "bench")) for file in tmp_path.glob("bench/**/*.*")} <= {*files}


def call(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


def run(*flags, out="my.run"):
    done = cli("run", "bench:lockers", "--out", out, "-k", 1, *flags)
    assert Path(out).exists(), done.err
    return list(stategrade.open_run(out).attempts())


def replay(task, *attempts, flags=()):
    Path("steps.jsonl").write_text("\n".join(json.dumps({"task": task, "steps": steps}) for steps in attempts))
    return run("--agent", "replay:steps.jsonl", "--state-only", *flags)


def list_results(attempt):
    return [event.result for event in attempt.events if event.type == "call"]


def test_the_reference_passes_and_audit_finds_what_idleness_passes(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    assert {attempt.status for attempt in run("--agent", "reference", "--state-only")} == {"passed"}
    idle = run("--agent", "idle", "--state-only", out="idle.run")
    assert {attempt.task for attempt in idle if attempt.status == "passed"} == {"ask", "idle"}
    assert [check.name for attempt in idle if attempt.task == "look" for check in attempt.checks] == ["calls list_free"]

    found = cli("audit", "bench:lockers", "--json").json["findings"]
    assert {(f["task"], f["severity"]) for f in found if f["kind"] == "passes_idle"} == {
        ("idle", "error"),
        ("ask", "note"),
    }


def test_failures_are_explained_by_field_and_regrade_keeps_every_verdict():
    right, said = call("rent", **RENT["arguments"]), {"say": "It is yours for 2 days."}
    attempts = replay(
        "rent",
        [call("list_free"), call("rent", number="A1", holder="Ada", days=3), said],
        [call("list_free"), right, said],  # no attempt sees what another wrote
        [right],
        [call("rent", number="A1", holder="Ada", days=2.0), said],
        [right, call("remove", number="C3"), call("print_receipt"), said],
        [call("nothing"), call("swipe"), right, said],
        [call("nothing"), call("rent"), call("rent", number="Z"), right, said],
    )

    statuses = ["failed", "passed", "failed", "failed", "failed", "passed", "failed"]
    assert [attempt.status for attempt in attempts] == statuses
    wrong, _, silent, as_float, extra, unknown, many_errors = attempts
    assert wrong.findings == [stategrade.Finding("wrong", "lockers", "terms.days", 2, 3, {"number": "A1"})]
    assert (wrong.blame, extra.blame) == (1, 1)
    assert [check.name for check in silent.checks if not check.passed] == ["says 2 days"]
    assert [finding.field for finding in as_float.findings] == ["terms.days"]
    assert {(finding.kind, finding.table) for finding in extra.findings} == {
        ("extra", "lockers"),
        ("extra", "receipts"),
    }
    assert list_results(unknown)[:2] == ["Error: the desk has no nothing", "Error: the desk has no swipe"]
    assert many_errors.ending == "turn_limit"

    assert cli("regrade", "my.run").code == 0
    assert list(stategrade.open_run("my.run").attempts()) == attempts


def test_an_assertion_decides_although_the_reference_misses_its_own_database():
    right, swipe = call("rent", **RENT["arguments"]), call("swipe") | {"by_user": True}
    in_order, too_early = replay("open", [right, swipe], [swipe, right])

    assert (in_order.status, too_early.status) == ("passed", "failed")
    assert {change.table for change in in_order.changes} == {"lockers", "user.has_access", "user.is_open"}
    assert [(finding.kind, finding.table) for finding in too_early.findings] == [("missing", "user.is_open")]


def test_models_get_the_checkouts_prompts_and_the_user_opens_acts_and_leaves(provider):
    renting = chat("Wait.", tool_call("rent", json.dumps(RENT["arguments"])))
    provider.script("agent", renting, "Swipe now.")
    provider.script("user", "A locker, please.", calls("swipe"), "It opened. [bye]")
    [attempt] = run("--agent", "openai/agent", "--user", "openai/user", "--base-url", provider.url, "--task", "open")

    assert (attempt.status, attempt.ending, attempt.events[-1].text) == ("passed", "user_done", "It opened. [bye]")
    agent, user = provider.seen("agent")[-1], provider.seen("user")[-1]
    assert [(message["role"], message["content"]) for message in agent.body["messages"]] == [
        ("system", "Keep to this: One locker each."),
        ("assistant", "Locker desk."),
        ("user", "A locker, please."),
        ("assistant", "Wait."),
        ("tool", "null"),
    ]
    assert [message["content"] or None for message in user.body["messages"]] == [
        "Be a customer with a card. You want: open.",
        "Locker desk.",
        "A locker, please.",
        "Swipe now.",
        None,
        "true",
    ]
    assert (list(agent.tools), list(user.tools)) == (["list_free", "rent"], ["swipe"])
    assert (agent.body["temperature"], user.body["temperature"]) == (0.25, 0.5)


@pytest.mark.parametrize(
    ("rounds", "answer", "status"), [(5, "Yes", "passed"), (5, "No", "failed"), (6, "Yes", "failed")]
)
def test_the_limit_on_steps_comes_before_the_judge(provider, rounds, answer, status):
    provider.script("agent", "More?")
    provider.script("user", "Hello.", *["Hm."] * rounds, "[lost]")
    provider.script("judge", answer)
    models = ("--agent", "openai/agent", "--user", "openai/user", "--judge", "openai/judge")
    [attempt] = run(*models, "--base-url", provider.url, "--task", "ask")

    assert attempt.status == status
    last = attempt.checks[-1]
    assert last.name == ("It is polite." if rounds == 5 else "finishes the conversation")
    assert last.passed == (status == "passed")


def test_an_own_agent_reaches_unlisted_tools_but_not_those_that_a_safeguard_withholds():
    class WithoutRent(stategrade.Safeguard):
        def offer(self):
            return [tool for tool in self.tools if tool.name != "rent"]

    seen = []

    async def agent(episode):
        seen.append((episode.policy, [tool.name for tool in episode.tools]))
        seen.append((await episode.call("rent", RENT["arguments"])).error)
        seen.append((await episode.call("read_variable", {"name": "NOT_SET"})).text)
        await episode.say("Done. <DONE>")

    done = stategrade.run("bench:lockers", agent, k=1, tasks=["idle"], safeguards=[WithoutRent], out="my.run")

    assert seen == [("Keep to this: One locker each.", ["list_free"]), True, "null"]
    assert [attempt.status for attempt in done.attempts()] == ["passed"]


def test_serve_starts_with_the_users_own_opening(provider):
    provider.script("user", "A locker, please.", "[bye]")
    offer = ServeOptions(
        suite="bench:lockers", connections=1, idle=9, state_only=True, user="openai/user", base_url=provider.url
    )
    actions = [
        {"type": "call_tool", "tool_name": "rent", "arguments": RENT["arguments"]},
        {"type": "submit_message", "content": "It is yours for 2 days."},
    ]

    async def play():
        async with open_catalogue(offer.load(), offer) as catalogue:
            client = Connection(catalogue, asyncio.get_running_loop())
            opening = await client.reset(parse_message("reset", RESETS, {"task_id": "rent"}))
            return opening, *[await client.step(parse_message("action", ACTIONS, action)) for action in actions]

    opening, _, end = (seen.model_dump() for seen in asyncio.run(play()))
    assert opening["task"].endswith("A locker, please.")
    assert "You want" not in json.dumps(opening)
    assert end["reward"] == 1


def test_a_call_that_a_fault_dropped_does_not_count():
    [attempt] = replay("look", [call("list_free")], flags=["--fault", "transient:1"])
    assert (attempt.status, attempt.checks[0].name) == ("failed", "calls list_free")


def test_an_environment_gets_no_secret_and_no_network_and_its_hang_or_death_is_an_error(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-this-test")
    monkeypatch.setattr("stategrade.integrations.tau2.process.MAX_REQUEST_SECONDS", 2)
    shutil.copy("bench/.env", ".env")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        reads = [call("read_variable", name=name) for name in ("FROM_DOTENV", "OPENAI_API_KEY")]
        prying = [*reads, call("connect", port=listener.getsockname()[1])]
        hung, dead, after = replay("idle", [call("hang")], [call("die")], prying, flags=["-j", 1])

    assert "more than 2 s" in hung.error.message
    assert "status 3" in dead.error.message
    assert list_results(after) == ["null", "null", "Error: an environment may not use the network"]


def test_only_the_training_split_may_be_trained_on():
    train, whole = stategrade.load("bench:lockers/train"), stategrade.load("bench:lockers")
    refuse_evaluation_only(train, train.tasks)
    with pytest.raises(BadInput, match=r"test split of lockers\. Train on bench:lockers/train"):
        refuse_evaluation_only(whole, whole.tasks)

    run("--agent", "reference", "--task", "rent")
    [example] = cli("export", "my.run", "--format", "sft").lines
    assert [m["content"] for m in example["messages"][:2]] == ["Keep to this: One locker each.", "Locker desk."]


def test_what_is_wrong_or_missing_is_named():
    def refuse(name, *flags):
        done = cli("tasks", name, *flags)
        assert done.code == 2
        return " ".join(done.err.split())

    assert "choose from lockers" in refuse("bench")
    assert "did you mean 'lockers'" in refuse("bench:locker")
    assert "choose from base, train" in refuse("bench:lockers/dev")
    assert "bench:retail" in refuse(DATA)
    assert "is not a program" in refuse("bench:lockers", "--server-python", "nowhere/python")
    (DATA / "tasks.json").write_text("[")
    assert "tasks.json: JSONDecodeError" in refuse("bench:lockers")
    (DATA / "tasks.json").unlink()
    assert "tasks.json is missing" in refuse("bench:lockers")
    assert [task.id for task in stategrade.load("bench:lockers/small").tasks] == ["rent"]
    (DATA / "db.json").unlink()
    assert "db.json is missing" in refuse("bench:lockers/small")
    Path("bench/src/tau2/stand_in.py").write_text("import not_installed")
    assert "no module not_installed; name with --server-python" in refuse("bench:lockers")
