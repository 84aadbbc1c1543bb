"""Error messages for common mistakes with a dataset."""

import sys
from pathlib import Path
from types import SimpleNamespace

from stategrade.integrations.thinkingbox.datasets.case_runner import Outcome
from support.command import cli


def test_a_folder_given_as_the_interpreter_is_reported_before_the_tests_are_read(checkout, edit):
    edit("hire_counter.py", "def two_bikes", "def two bikes")
    Path("servers/bin").mkdir(parents=True)
    Path("servers/bin/python").symlink_to(sys.executable)

    result = cli("run", checkout, "--agent", "idle", "--server-python", "servers")

    assert result.code == 2
    assert "did you mean servers/bin/python?" in result.err


def test_a_test_list_outside_its_checkout_is_explained():
    Path("mine.yaml").write_text("- hire_counter.py:two_bikes\n")

    assert "a test list has to be inside its dataset's checkout" in cli("tasks", "mine.yaml").err


def test_a_question_that_the_assertion_quotes_is_not_repeated():
    problem = AssertionError("Unkind: Is it kind?")
    outcome = Outcome(SimpleNamespace(name="kind"), problem, asked=[("Is it kind?", False)])

    assert outcome.as_check().detail == "Unkind\nNo: Is it kind?"


def test_a_task_named_without_its_file_gets_a_suggestion(checkout):
    assert "did you mean 'hire_counter.py:two_bikes'?" in cli("tasks", checkout, "--task", "bikes").err
