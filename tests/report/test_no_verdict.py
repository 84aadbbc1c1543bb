"""`compare` gives no verdict where something other than the agents could explain the difference."""

import re
from pathlib import Path

import pytest

from stategrade.core.task import sample_tasks
from stategrade.results.report.comparison import compare_pair, read_named_runs
from support.command import cli
from support.runs import marks, write_run

JUDGED = {"user": "openai/user", "judge": "openai/judge", "task_info": {"digest": "d", "needs_judge": True}}
UNJUDGED = JUDGED | {"task_info": {"digest": "d"}}
MIXED = {f"t{n}": "F" if n < 12 else "." for n in range(40)}


def verdict_of_files(*names):
    return compare_pair(read_named_runs(list(map(Path, names)), {})).verdict


def verdict(first, second, usual=JUDGED, **change):
    runs = write_run("a.run", first, **usual), write_run("b.run", second, **usual | change)
    return verdict_of_files(*runs)


@pytest.mark.parametrize(
    ("change", "if_judged", "if_not"),
    [
        ({"user": "scripted"}, "no verdict", "no verdict"),
        ({"conditions": {"persona": "vague"}}, "no verdict", "no verdict"),
        ({"settings": {"user": {"temperature": 1}}}, "no verdict", "no verdict"),
        ({"judge": "openai/other"}, "no verdict", "better"),
        ({"settings": {"judge": {"prompt": "other"}}}, "no verdict", "better"),
        ({"state_only": True, "judge": None}, "no verdict", "better"),
        ({"settings": {"judge": {"base_url": "http://127.0.0.1:1"}}}, "better", "better"),
        ({"agent": "openai/other", "conditions": {"safeguards": "retry"}}, "better", "better"),
    ],
)
def test_another_user_or_a_judge_that_was_asked_rules_out_a_verdict(change, if_judged, if_not):
    found = [verdict([marks(0, 6)], [marks(6, 6)], usual, **change) for usual in (JUDGED, UNJUDGED)]

    assert found == [if_judged, if_not]


def test_two_servers_that_play_their_own_users_under_one_name_get_no_verdict():
    def at(port):
        return {"settings": {role: {"base_url": f"http://127.0.0.1:{port}"} for role in ("agent", "user")}}

    assert verdict([marks(0, 6)], [marks(6, 6)], {"user": "openai/model"} | at(1), **at(2)) == "no verdict"


@pytest.mark.slow
def test_every_format_withholds_the_verdict_and_names_the_flags():
    for name, passes in (("a", 0), ("b", 4)):
        roles = dict.fromkeys(("agent", "user", "judge"), f"openai/{name}")
        write_run(f"{name}.run", [marks(passes, 4)] * 12, cost=1, **JUDGED | roles)
    data = cli("compare", "a.run", "b.run", "--json", "--html", "a.html", "--markdown", "a.md").json
    (pair,) = data["pairs"]
    html = re.sub(r"<style.*?</style>", "", Path("a.html").read_text(), flags=re.S)

    assert {(m["verdict"], m["p_value"]) for m in pair["measures"].values()} == {("no verdict", None)}
    assert not any([*data["rankings"].values(), data["frontier"], *(c["beyond_chance"] for c in pair["better"])])
    for text in (" ".join(cli("compare", "a.run", "b.run").out.split()), Path("a.md").read_text(), html):
        assert "No verdict" in text
        assert "--user openai/a --judge openai/a" in text.replace("\\", "")
        assert not re.search("better|worse|frontier|beyond chance", text)


@pytest.mark.parametrize(
    ("chosen", "mark"), [(range(12), "."), (range(4), "."), (range(14), "."), (range(12, 40), "F"), ([0], ".")]
)
def test_tasks_that_were_chosen_by_their_results_get_no_verdict(chosen, mark):
    assert verdict(MIXED, {f"t{n}": mark for n in chosen}) == "no verdict"
    assert verdict_of_files("b.run", "a.run") == "no verdict"


def test_tasks_that_were_chosen_in_another_way_get_one():
    assert verdict(MIXED, {f"t{n}": "F" for n in range(0, 40, 2)}) == "worse"


def test_a_sample_gets_one_whatever_its_results():
    sample = sample_tasks(dict.fromkeys(MIXED), 12)

    assert verdict({task: "F" if task in sample else "." for task in MIXED}, dict.fromkeys(sample, ".")) == "better"


def test_a_run_was_not_chosen_by_one_that_started_later():
    later, earlier = JUDGED | {"started": "2026-03-02T09:00:00+00:00"}, "2026-03-01T09:00:00+00:00"

    assert verdict(MIXED, {f"t{n}": "." for n in range(12)}, later, started=earlier) == "better"
