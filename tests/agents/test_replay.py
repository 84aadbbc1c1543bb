import json
from pathlib import Path

import pytest

from stategrade.core.events import list_calls
from support.command import cli
from support.suites import LIBRARY, make_suite, replay, step

RENEW = step("renew_loan", loan_id=7)


def line(*steps, task="first-renewal", **others):
    return json.dumps({"task": task, "steps": steps, **others}, ensure_ascii=False)


def run(text, *arguments, suite=LIBRARY, encoding="utf-8"):
    Path("steps.jsonl").write_bytes(text.encode(encoding))
    return cli("run", suite, "--agent", "replay:steps.jsonl", "--out", "a.run", *arguments)


def outcomes():
    return sorted((line["task"], line["attempt"], line["status"]) for line in cli("export", "a.run").lines)


@pytest.mark.slow
def test_the_nth_line_of_a_task_is_its_nth_attempt_and_k_is_not_used():
    lines = [line(), line(task="already-returned", note="ignored"), line(RENEW)]

    assert run("\n".join(lines), "-k", "7").code == 0
    assert outcomes() == [
        ("already-returned", 0, "failed"),
        ("first-renewal", 0, "failed"),
        ("first-renewal", 1, "passed"),
    ]
    assert all(line["scripted"] for line in cli("export", "a.run").lines)


def test_steps_are_played_to_the_end_whatever_is_answered():
    steps = [{"say": "Bye. <DONE>"}, step("no_such_tool"), step("renew_loan", loan_id=70), {"say": "Hm?"}, RENEW]

    (attempt,) = replay(LIBRARY, steps, task="first-renewal")

    assert attempt.status == "passed"
    assert [call.error for call in list_calls(attempt.events)] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"\r\n{line(RENEW)}\r\n\r\n", "utf-8-sig"),
        (line(RENEW, {"say": "Voilà\u2028fini"}), "utf-16"),
        (line({"tool": "renew_loan", "arguments": '{"loan_id": 7}'}), "utf-8"),
        (line(RENEW | {"say": None}, {"tool": None, "arguments": None, "say": "Done."}), "utf-8"),
    ],
)
@pytest.mark.slow
def test_files_as_other_programs_write_them(text, encoding):
    assert run(text, encoding=encoding).code == 0
    assert outcomes() == [("first-renewal", 0, "passed")]


def test_a_task_whose_id_is_a_number():
    suite = make_suite("create table t (id integer primary key);", "id: '7'\nexpect: []")

    assert run(line(task=7).replace("[]", '[{"say": "No."}]'), suite=suite).code == 0
    assert outcomes() == [("7", 0, "passed")]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ('{"task": "first-renewal", "steps": [', "not valid JSON"),
        ('{"task": "first-renewal", "steps": [{"tool": "renew_loan", "arguments": {"loan_id": NaN}}]}', "NaN"),
        ("[]", "a line must be"),
        ('{"task": "first-renewal"}', "a line must be"),
        (line(task="first-renewl"), "did you mean 'first-renewal'"),
        (line(RENEW, "Done."), "steps[1]"),
        (line(RENEW | {"say": "Done."}), "steps[0]"),
        (line({"tool": "renew_loan", "arguments": [7]}), "steps[0]"),
        (line({"tool": "renew_loan", "args": {"loan_id": 7}}), 'not "args"'),
    ],
)
def test_a_bad_line_is_named_before_anything_runs(bad, words):
    result = run(f"{line(RENEW)}\n\n{bad}\n")

    assert result.code == 2
    assert "steps.jsonl:3: " in result.err
    assert words in result.err
    assert not Path("a.run").exists()


def test_an_empty_or_missing_file_is_refused():
    empty, missing = run("\n"), cli("run", LIBRARY, "--agent", "replay:nowhere.jsonl")

    assert (empty.code, missing.code) == (2, 2)
    assert "nothing to replay" in empty.err
    assert "nowhere.jsonl" in missing.err


@pytest.mark.slow
def test_other_steps_cannot_resume_a_run():
    run(line(RENEW))

    assert run(line()).code == 2
    assert outcomes() == [("first-renewal", 0, "passed")]
