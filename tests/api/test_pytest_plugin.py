import shlex
import shutil

import pytest

from support.command import cli
from support.provider import error
from support.suites import LIBRARY

pytestmark = pytest.mark.slow


@pytest.fixture
def project(pytester, monkeypatch):
    shutil.copytree(LIBRARY, pytester.path / "library")
    pytester.makeini("[pytest]\nstategrade_judge = none\nstategrade_passes = 3/3\n")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *arguments: pytester.runpytest_subprocess("-p", "stategrade.integrations.pytest_plugin", *arguments)


def test_without_an_agent_nothing_is_collected(project):
    assert project().ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_each_task_is_a_test_and_a_failure_prints_its_findings(project):
    result = project("--stategrade-agent", "idle")

    result.assert_outcomes(passed=1, failed=3)
    result.stdout.fnmatch_lines(
        [
            "idle (scripted) passed 0 of 3 attempts, and needs 3",
            '  missing: a row of tickets was not added: *status="hold"* (attempt 0, 1, 2)',
        ]
    )
    command = next(line for line in result.outlines if line.startswith("Read them with: "))
    assert "failed" in cli(*shlex.split(command)[4:]).out


@pytest.mark.parametrize(("bar", "outcome"), [("19/20", "passed"), ("20/20", "failed")])
def test_the_bar_allows_so_many_failures(project, pytester, bar, outcome):
    pytester.makepyfile(
        mine="""
        async def agent(episode):
            if episode.number != 7:
                await episode.call("renew_loan", {"loan_id": 7})
        """
    )
    result = project(
        "library/suite.yaml::first-renewal", "--stategrade-agent=python:mine:agent", f"--stategrade-passes={bar}"
    )

    result.assert_outcomes(**{outcome: 1})


def test_a_system_error_is_not_passed_over(project, provider):
    provider.script("agent", error(503), "No.")
    model = ("--stategrade-agent=openai/agent", f"--stategrade-base-url={provider.url}", "--stategrade-user=scripted")
    result = project("-k", "third", *model, "--stategrade-set=agent.retries=0", "--stategrade-passes=1/2")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*passed 1 of 2 attempts, and needs 1; 1 attempt could not be graded"])


def test_a_broken_suite_or_bar_is_named_without_a_traceback(project, pytester):
    (pytester.path / "library/tasks/new.yaml").write_text("reqest: Hello\n")
    broken = project("--stategrade-agent", "idle")

    broken.stdout.fnmatch_lines(["*new.yaml:1: reqest: unknown key 'reqest'; did you mean 'request'?"])
    assert "Traceback" not in broken.stdout.str()
    assert project("--stategrade-passes", "21/20").ret == pytest.ExitCode.USAGE_ERROR
