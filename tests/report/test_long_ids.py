"""A task's id can be copied from a terminal of any width."""

import re
from dataclasses import replace

import pytest

from stategrade.core.attempt import Finding
from support.command import cli
from support.runs import write_run
from support.suites import make_suite

PUBLIC = "sandbox_external_retail_group1.py:test_case_ST002_001"
WRONG = Finding("wrong", "zendesk_tickets", "resolution_category", "refund_issued", "information_provided", {"id": 1})


@pytest.fixture(
    params=[(120, PUBLIC), (80, PUBLIC), (40, "a-" * 15 + PUBLIC)], ids=["wide", "narrow", "narrower than the id"]
)
def narrow(request, monkeypatch):
    width, task = request.param
    monkeypatch.setattr("stategrade.cli.output.PIPE_WIDTH", width)

    def printed(*arguments):
        out = cli(*arguments).out
        assert task in re.split(r"[\s,]+", out), out
        assert all(len(line) <= width for line in out.splitlines() if task not in line), out
        return out

    return task, printed


def failing(name, task, marks):
    return write_run(name, {task: marks, "b": "." * len(marks)}, adjust=lambda made: replace(made, findings=[WRONG]))


def test_in_a_report_with_the_rest_of_its_row(narrow):
    task, printed = narrow

    out = printed("report", failing("a.run", task, "FFF."))

    assert re.search(r"zendesk_tickets.resolution_category.*\b3\s+(tasks: )?1\b", out, re.S)
    assert re.search(rf"{task}\s+0\n", out)


def test_in_a_comparison(narrow):
    task, printed = narrow
    runs = [failing(f"shop-gpt-20260302-09000{n}.run", task, marks) for n, marks in enumerate(["....", "FFF."])]

    assert re.search(r"4/4.*1/4", printed("compare", *runs), re.S)


def test_in_show_where_only_the_marks_may_fold(narrow):
    task, printed = narrow
    run = failing("a.run", task, "F" * 130)

    assert "".join(re.findall("FF+", printed("show", run))) == "F" * 130
    assert "attempt 0" in " ".join(printed("show", run, task, 0).split())


def test_in_an_audit(narrow):
    task, printed = narrow

    out = printed("audit", make_suite("create table t (a);", f"id: '{task}'\nexpect: []"))

    assert "the task passes when the agent does nothing but say" in " ".join(out.replace(task, "").split())
