"""`stategrade tb infer`, `run-test` and `dump-tests` on a small dataset of our own."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest
import yaml

from support.command import cli, start, wait_until
from support.provider import calls, error
from support.tb_config import KEY, model, write_config

CHECKOUT = Path(__file__).parent.parent / "thinkingbox" / "checkout"
CHAIN, RULES, BUG = (f"hire_counter.py:{name}" for name in ("broken_chain", "asks_the_rules", "has_a_bug"))
REPAIR = calls("set_status", bike="B-1", status="repair")


def command(*tests, out="out.jsonl", dataset=CHECKOUT / "dataset"):
    Path("tests.yaml").write_text(yaml.safe_dump(list(tests)))
    return ["tb", "infer", "-c", "config.yaml", "-d", dataset, "-a", "think", "--test-list", "tests.yaml", "-o", out]


def results(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def slots(name="out.jsonl"):
    return [(result["uid"], result["metadata"]["repetition"]) for result in results(name)]


@pytest.mark.slow
def test_results_are_in_their_format_and_order_and_hold_no_key(provider):
    write_config(provider)
    provider.script("agent", "Where?", REPAIR, f"Sorry, {KEY}. <DONE>", "Shall I look?", "Done. <DONE>")
    provider.script("user", "On the hill.")
    provider.script("judge", "Yes", "No")
    done = cli(*command(CHAIN, RULES), "-r", 2, "-b", 1, "--dump", "tools, testcontext,userllm,raw", "-v")
    assert (done.code, done.err.splitlines()[-1]) == (0, "Results in out.jsonl: 1 passed, 3 failed.")
    assert done.out.count("[test::result]") == 4
    assert slots() == [(CHAIN, 0), (CHAIN, 1), (RULES, 0), (RULES, 1)]
    passed, failed, alone, _ = results()
    assert [result["finish_reason"] for result in (passed, failed, alone)] == ["done", "done", "no_user_llm"]
    assert [(r["test_result"]["result"], r["test_result"]["reward"]) for r in (passed, failed)] == [
        (True, 1),
        (False, 0),
    ]
    kinds = [message.get("role", message["T"]) for message in passed["messages"][2:]]
    assert kinds == ["user", "assistant", "user", "ParallelToolCall", "ToolResponse", "assistant"]
    assert passed["test_context"]["effects"]["shop"]["result_db_hash"]
    assert passed["tools"][0]["name"] == "raise_alarm"
    assert passed["raw_messages"][:-1] == provider.seen("agent")[2].body["messages"]
    assert [asked[-1]["content"] for asked in passed["user_llm_history"]] == ["On the hill."]
    assert [usage["output_tokens"] for usage in passed["usage"]] == [10, 10, 10]
    written = [file for file in Path().iterdir() if file.name not in ("config.yaml", "tests.yaml")]
    assert sorted(file.name for file in written) == ["out.jsonl", "out_run_metadata.yaml"]
    assert KEY not in done.out + "".join(file.read_text() for file in written)

    assert cli("import", "out.jsonl", "--out", "imported.run").code == 0
    assert cli("report", "imported.run", "--json").json["pass_at"]["1"] == 0.25


@pytest.mark.slow
def test_errors_exit_3_and_are_made_again_in_place_by_the_same_models_only(provider):
    write_config(provider)
    provider.script("agent", "Done. <DONE>", error(500, "out of order"), "Again. <DONE>")
    infer = [*command(RULES), "-r", 2, "-b", 1]
    assert cli(*infer).code == 3
    first, broken = results()
    assert (broken["is_system_error"], broken["test_result"]) == (True, None)
    assert "out of order" in broken["metadata"]["error"]["message"]

    before, resume = Path("out.jsonl").read_text(), [*infer, "--previous-results-file", "out.jsonl"]
    write_config(provider, model(provider, "other"))
    refused = cli(*resume)
    assert (refused.code, "agent.deployment was agent, and is now other" in refused.err) == (2, True)
    write_config(provider)
    assert "would be lost" in cli(*command(CHAIN), "--previous-results-file", "out.jsonl").err
    assert Path("out.jsonl").read_text() == before

    command(RULES)
    assert cli(*resume).code == 0
    assert results()[0] == first
    assert results()[1]["messages"][-1]["content"] == "Again. <DONE>"
    assert len(provider.seen("agent")) == 3


@pytest.mark.slow
def test_results_of_thinkingbox_are_checked_against_the_file_beside_them(provider):
    write_config(provider, model(provider, "earlier"), "old.yaml")
    Path("old_run_metadata.yaml").write_text(
        yaml.safe_dump({"setup_config": yaml.safe_load(Path("old.yaml").read_text())})
    )
    theirs = {"uid": RULES, "messages": [], "test_result": {"result": True, "reward": 1}, "metadata": {"repetition": 0}}
    Path("old.jsonl").write_text(json.dumps(theirs) + '\n{"uid": "cut of')
    write_config(provider)
    resume = [*command(RULES), "--previous-results-file", "old.jsonl"]
    assert "agent.deployment was earlier" in cli(*resume).err
    write_config(provider, model(provider, "earlier"))
    assert cli(*resume).code == 0
    assert (results(), provider.requests) == ([theirs], [])


@pytest.mark.slow
def test_a_killed_run_keeps_what_ended_behind_a_slow_attempt(provider):
    write_config(provider)
    release = threading.Event()

    def reply(request):
        if "chain" in request.body["messages"][-1]["content"]:
            release.wait(60)
        return "Done. <DONE>"

    provider.script("agent", reply)
    infer = [*command(CHAIN, RULES), "-r", 2]
    with start(*infer) as run:
        wait_until(lambda: Path("out.jsonl").exists() and Path("out.jsonl").read_text().count("\n") == 2)
        assert "another run is writing" in cli(*infer).err
        run.kill()
    release.set()
    provider.requests.clear()
    assert cli(*infer, "--previous-results-file", "out.jsonl").code == 0
    assert slots() == [(CHAIN, 0), (CHAIN, 1), (RULES, 0), (RULES, 1)]
    assert len(provider.seen("agent")) == 2


@pytest.mark.slow
def test_a_wrong_key_leaves_the_earlier_output_and_a_stall_is_an_error(provider):
    write_config(provider)
    Path("out.jsonl").write_text(earlier := '{"uid": "earlier", "messages": []}')
    provider.script("agent", error(401, "wrong key"))
    refused = cli(*command(RULES))
    assert (refused.code, "check orchestrator.agent_model" in refused.err) == (2, True)
    assert Path("out.jsonl").read_text() == earlier
    release = threading.Event()
    provider.script("agent", lambda request: release.wait(60) and "Late.")
    assert cli(*command(RULES), "--timeout", 0.5).code == 3
    release.set()
    assert "--timeout" in results()[0]["metadata"]["error"]["message"]


@pytest.mark.slow
def test_a_test_that_crashes_and_a_judge_that_fails_are_errors(provider):
    write_config(provider)
    provider.script("agent", REPAIR, "Done. <DONE>")
    provider.script("judge", "Perhaps.")
    assert cli(*command(CHAIN, BUG), "-b", 1).code == 3
    unjudged, crashed = results()
    assert (unjudged["is_system_error"], unjudged["metadata"]["error"]["type"]) == (True, "judge")
    assert (crashed["is_system_error"], crashed["test_result"]["is_system_error"]) == (False, True)
    assert "no_such_server" in crashed["test_result"]["tb"]


@pytest.mark.slow
def test_a_tool_has_the_configs_time_and_unreadable_effects_are_no_verdict(provider):
    dataset = shutil.copytree(CHECKOUT, Path("checkout").resolve()) / "dataset"
    shop = dataset.parent / "servers" / "shop.py"
    broken = shop.read_text().replace("return json.dumps(effects)", "return 'Closed.'")
    shop.write_text(broken.replace("os._exit(1)", "time.sleep(600)"))
    write_config(provider, mcp_proxy={"endpoint_url": provider.origin, "timeout": 3})
    provider.script("agent", calls("crash"), "Done. <DONE>")
    assert cli(*command(RULES, dataset=dataset), "-r", 2, "-b", 1).code == 3
    hung, unread = (result["metadata"]["error"]["message"] for result in results())
    assert "within 3 s" in hung
    assert "did not answer in JSON: Closed." in unread


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "reason", "replies"),
    [
        ({}, "user_limit", 2),
        ({"user_model": None}, "no_user_llm", 0),
        ({"user_can_end_conversation": True}, "user_done", 3),
    ],
)
def test_the_config_says_how_long_the_user_answers(provider, settings, reason, replies):
    write_config(provider, **settings)
    provider.script("agent", "Noted.")
    provider.script("user", "Good.", "Good.", "<DONE>")
    assert cli(*command(CHAIN), "--no-test").code == 0
    (result,) = results()
    assert (result["finish_reason"], result["test_result"], len(provider.seen("user"))) == (reason, None, replies)


@pytest.mark.slow
def test_dumped_tests_run_without_their_dataset_and_without_an_agent(provider):
    write_config(provider)
    Path("tests.yaml").write_text(yaml.safe_dump([CHAIN]))
    dump = ["tb", "dump-tests", "-d", CHECKOUT / "dataset", "-a", "think", "--test-list", "tests.yaml"]
    assert cli(*dump, "-o", "cases.jsonl").code == 0
    assert cli("tb", "infer", "-c", "config.yaml", "-i", "cases.jsonl", "--skip-agent", "-o", "out.jsonl").code == 0
    (result,) = results()
    assert (result["uid"], result["messages"], result["finish_reason"]) == (CHAIN, [], "skipped")
    assert "the records differ" in result["test_result"]["tb"]
    assert provider.requests == []


@pytest.mark.slow
def test_a_result_holds_no_secret_and_its_masks_decide_no_verdict(provider, monkeypatch):
    monkeypatch.setenv("DB_PW", "s3cret-of-the-shop")
    write_config(provider)
    provider.script("agent", REPAIR, "Sorry, s3cret-of-the-shop. <DONE>")
    provider.script("judge", "Yes", "No")
    done = cli(*command(CHAIN, out="one.yaml"), "--dump", "testcontext,raw", "-v")
    assert "Sorry, ***." in done.out
    assert "s3cret" not in done.out + done.err + Path("one.yaml").read_text()

    again = cli("tb", "run-test", "-c", "config.yaml", "-d", CHECKOUT / "dataset", "-r", "one.yaml", "--update")
    assert (again.code, "masked" in again.err) == (2, True)


@pytest.mark.slow
def test_run_test_grades_a_stored_result_by_the_test_as_it_is_now(provider):
    dataset = shutil.copytree(CHECKOUT, Path("checkout").resolve()) / "dataset"
    write_config(provider)
    provider.script("agent", REPAIR, "Mended. <DONE>")
    provider.script("judge", "No")
    assert cli(*command(CHAIN, out="one.yaml", dataset=dataset), "--dump", "testcontext").code == 0
    stored = yaml.safe_load(Path("one.yaml").read_text())
    again = ["tb", "run-test", "-c", "config.yaml", "-d", dataset, "-r", "one.yaml"]
    assert cli(*again, "-o", "verdict.yaml").code == 0
    assert "no apology" in yaml.safe_load(Path("verdict.yaml").read_text())["test_result"]["tb"]

    os.mkfifo("stream")  # as /dev/null is, it is written to and not replaced
    with open(os.open("stream", os.O_RDONLY | os.O_NONBLOCK)) as stream:
        assert cli(*again, "-o", "stream").code == 0
        assert "no apology" in yaml.safe_load(stream)["test_result"]["tb"]

    (tests,) = dataset.rglob("hire_counter.py")
    tests.write_text(tests.read_text().replace("assert judge.text_yesno", "assert not judge.text_yesno"))
    assert "Result: True" in cli(*again, "--update", "-v").out
    updated = yaml.safe_load(Path("one.yaml").read_text())
    assert (stored.pop("test_result")["result"], updated.pop("test_result")["result"]) == (False, True)
    assert updated == stored

    Path("one.yaml").write_text(yaml.safe_dump(stored | {"test_context": None}))
    assert "--dump testcontext" in cli(*again, "--update").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--linger-sessions"], "does not support --linger-sessions"),
        (["--name", CHAIN], "exactly one of --name, --inputs, --test-list"),
        (["--dump", "tool"], "did you mean 'tools'"),
        (["--debug-test"], "give --name"),
        (["-r", 2, "-o", "two.yaml"], "a YAML file holds one result"),
        (["-o", "config.yaml"], "would be overwritten"),
        (["-o", "."], "not an ordinary file"),
        (["--previous-results-file", "gone.jsonl"], "gone.jsonl"),
        (["--previous-results-file", "gone.jsonl", "-o", "new/out.jsonl"], "gone.jsonl"),
    ],
)
def test_what_cannot_work_is_refused_before_any_attempt(provider, flags, message):
    write_config(provider)
    done = cli(*command(RULES), *flags)
    assert (done.code, provider.requests) == (2, [])
    assert message in done.err
    assert sorted(file.name for file in Path().iterdir()) == ["config.yaml", "tests.yaml"]


def test_tui_is_refused_by_name():
    done = cli("tb", "tui", "-c", "config.yaml", "--scenario", "any")
    assert (done.code, "does not support `tb tui`" in done.err) == (2, True)
