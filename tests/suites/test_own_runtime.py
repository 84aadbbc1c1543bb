"""A format with its own sandbox and grader, starting from the manual's example."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import stategrade
from stategrade import BadInput, ToolSpec
from stategrade.core.plugin_values import validate_returned
from stategrade.plugins import Change, Check, EndSignal, FormatOption, SuiteRuntime, Verdict
from stategrade.suites import formats
from support.command import cli
from support.manual import blocks
from support.suites import LIBRARY, replay_file, step


@pytest.fixture
def lamps(monkeypatch):
    names = {"__name__": "lamps"}
    exec(next(block for block in blocks("plugins", "python") if "LampFormat" in block), names)
    plugins = {"lamps": names["FORMAT"]}
    monkeypatch.setattr(formats._FORMATS, "names", lambda: list(plugins))
    monkeypatch.setattr(formats._FORMATS, "load", plugins.get)
    Path("hall.lamps").write_text(json.dumps({"evening": ["porch"], "noon": []}))
    return SimpleNamespace(**names)


def run(agent="reference"):
    done = cli("run", "hall.lamps", "--agent", agent, "-k", "1", "--out", "a.run")
    return done, {attempt.task: attempt for attempt in stategrade.open_run("a.run").attempts()}


def statuses(attempts):
    return [attempts[task].status for task in ("evening", "noon")]


async def crash(*arguments):
    raise KeyError("oops")


async def stay_silent(episode):
    pass


@pytest.mark.slow
def test_the_example_runs_regrades_and_is_audited(lamps):
    assert statuses(run()[1]) == ["passed", "passed"]
    assert "Regraded 2 attempts: 0 verdicts" in cli("regrade", "a.run").out
    audit = cli("audit", "hall.lamps")
    assert (audit.code, "noon" in audit.out, "evening" in audit.out) == (1, True, False)  # any reply passes noon


@pytest.mark.slow
def test_a_changed_task_or_answer_is_not_resumed(lamps):
    assert [run()[0].code, run()[0].code] == [0, 0]
    before = stategrade.load("hall.lamps")
    Path("hall.lamps").write_text(json.dumps({"evening": ["attic"], "noon": []}))
    after = stategrade.load("hall.lamps")
    assert [old.digest == new.digest for old, new in zip(before.tasks, after.tasks, strict=True)] == [False, True]
    assert before.digests != after.digests
    assert run()[0].code == 2


@pytest.mark.parametrize(("fields", "status"), [({}, "failed"), ({"requires_no_change": False}, "passed")])
def test_silence_passes_only_if_the_format_says_so(lamps, fields, status):
    async def grade(*arguments):
        return Verdict(True, **fields)

    lamps.LampRuntime.grade = grade
    assert [a.status for a in stategrade.run("hall.lamps", stay_silent, k=1).attempts("noon")] == [status]


@pytest.mark.slow
def test_a_pass_with_a_failed_check_is_an_error_until_the_suite_is_fixed(lamps):
    async def contradict(*arguments):
        return Verdict(True, checks=[Check("check", "dark", False)])

    right, lamps.LampRuntime.grade = lamps.LampRuntime.grade, contradict
    done, attempts = run()
    assert "'dark'" in attempts["noon"].error.message
    assert ("regrade" in done.err, "retry" in done.err) == (True, False)
    assert "without a verdict: 2 attempts" in cli("regrade", "a.run").err
    lamps.LampRuntime.grade = right
    cli("regrade", "a.run")
    assert statuses(run()[1]) == ["passed", "passed"]


@pytest.mark.parametrize(("validates", "status"), [(True, "failed"), (False, "error")])
def test_bad_arguments_are_the_agents_mistake(lamps, validates, status):
    lamps.Room.tools = [replace(lamps.Room.tools[0], validate_arguments=validates)]
    script = replay_file([("evening", [step("switch_on", light="porch")]), ("noon", [{"say": "Done."}])])
    assert statuses(run(f"replay:{script}")[1]) == [status, "passed"]


@pytest.mark.parametrize(
    ("owner", "method", "party"),
    [("Room", "call", "sandbox"), ("Room", "changes", "sandbox"), ("LampRuntime", "grade", "task")],
)
def test_a_crash_is_an_error_that_names_the_format(lamps, owner, method, party):
    setattr(getattr(lamps, owner), method, crash)
    error = run()[1]["evening"].error
    assert (error.party, "'lamps'" in error.message, "oops" in error.message) == (party, True, True)


def test_a_formats_user_is_named_and_answers_for_its_crash(lamps):
    lamps.LampFormat.make_user = lambda *arguments: SimpleNamespace(answer=crash)
    done, attempts = run()
    assert attempts["noon"].error.party == "user"
    assert "lamps format's own" in done.out


def test_a_runtime_that_lacks_methods_is_refused_when_it_loads(lamps):
    lamps.LampFormat.load = lambda *arguments: type("Bare", (SuiteRuntime,), {})()
    with pytest.raises(BadInput, match=r"'lamps'.*restore_sandbox"):
        stategrade.load("hall.lamps")


def test_an_option_of_another_format_is_refused(lamps):
    lamps.LampFormat.options = (FormatOption("greeting"),)
    assert stategrade.load("hall.lamps", greeting="hi").format_options == {"greeting": "hi"}
    with pytest.raises(BadInput, match="greeting belongs to another"):
        stategrade.load(LIBRARY, greeting="hi")


def test_the_options_with_their_own_flags_are_harmless_on_other_suites():
    assert stategrade.load(LIBRARY, server_python="python", typesense="builtin").format_options == {}


@pytest.mark.parametrize(
    ("verdict", "field"),
    [
        (Verdict("False"), "Verdict.passed"),
        (Verdict(True, checks=[Check("balance", "sum", True)]), "checks.0.kind"),
        (Verdict(True, details={"paid": 7}), "details.paid"),
        (Verdict(False, findings=["text"]), "findings.0"),
        (Verdict(False, blame=1), "Verdict.blame"),
    ],
)
def test_a_malformed_verdict_is_an_error_that_names_the_field(lamps, verdict, field):
    async def grade(*arguments):
        return verdict

    lamps.LampRuntime.grade = grade
    message = run()[1]["evening"].error.message
    assert ("'lamps'" in message, field in message) == (True, True)


def test_what_a_plugin_returns_is_copied_and_keeps_its_subclass():
    row = {"id": 1, "tags": ["a"]}
    change = validate_returned(Change("t", {"id": 1}, None, row), Change)
    row["tags"].append("b")
    assert change.after == {"id": 1, "tags": ["a"]}
    assert validate_returned(Verdict(True, checks=(Check("check", "a", True),)), Verdict).checks == [
        Check("check", "a", True)
    ]
    assert type(validate_returned(EndSignal("end", "", {}), ToolSpec)) is EndSignal
    for value in ({1, 2}, object()):
        with pytest.raises(TypeError, match=r"after\.tags"):
            validate_returned(Change("t", {}, None, {"tags": [value]}), Change)


@pytest.mark.slow
def test_a_file_that_the_runtime_names_must_not_change_before_resuming(lamps):
    def remember(self, wanted):
        self.wanted, self.answers = wanted, Path("answers.txt")

    lamps.LampRuntime.__init__ = remember
    Path("answers.txt").write_text("7")
    assert [run()[0].code, run()[0].code] == [0, 0]
    Path("answers.txt").write_text("8")
    done = run()[0]
    assert (done.code, "file or data changed" in done.err, "checks" in done.err) == (2, True, False)
