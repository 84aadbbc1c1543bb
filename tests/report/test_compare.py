import pytest

import stategrade
from support.command import cli
from support.runs import marks, write_run
from support.suites import LIBRARY


def pair(first, second, **second_info):
    runs = write_run("a.run", first), write_run("b.run", second, **second_info)
    return cli("compare", *runs, "--json").json["pairs"][0]


@pytest.mark.slow
def test_two_tasks_in_twenty_five_are_listed_and_not_distinguishable():
    result = pair([marks(10, 10)] * 25, [marks(0, 10), marks(9, 10)] + [marks(10, 10)] * 23)

    assert result["verdict"] == "not distinguishable"
    assert [(change["task"], change["beyond_chance"]) for change in result["worse"]] == [("t0", True), ("t1", False)]
    assert result["better"] == []
    assert result["measures"]["pass^10"]["difference"] == pytest.approx(-0.08)
    assert all(measure["interval"][0] < 0 <= measure["interval"][1] for measure in result["measures"].values())
    assert "b.run is not distinguishable from a.run" in cli("compare", "a.run", "b.run").out


@pytest.mark.slow
def test_pairing_finds_a_small_steady_gain_among_tasks_that_differ_widely():
    result = pair([marks(n % 19) for n in range(40)], [marks(n % 19 + 1) for n in range(40)])
    gain = result["measures"]["pass@1"]

    assert (result["verdict"], gain["verdict"], len(result["better"])) == ("better", "better", 40)
    assert gain["difference"] == pytest.approx(0.05)
    assert 0 < gain["interval"][0] <= 0.05 <= gain["interval"][1] < 0.1


def test_a_run_against_itself():
    result = cli("compare", *[write_run("a.run", [marks(n % 5, 4) for n in range(12)])] * 2)

    assert (result.code, result.err) == (0, "")
    assert "not distinguishable" in result.out


def test_with_few_tasks_the_verdict_is_about_those_alone():
    result = pair([marks(20)] * 3, [marks(2)] * 3)

    assert (result["verdict"], result["generalises"]) == ("worse", False)
    assert "these 3 tasks alone" in cli("compare", "a.run", "b.run").out


@pytest.mark.slow
def test_a_clear_verdict_beside_an_interval_that_holds_zero_is_explained():
    result = pair([marks(20)] * 4 + [marks(12)], [marks(20)] * 5)

    assert result["verdict"] == "better"
    assert "The intervals allow for tasks that the suite lacks" in cli("compare", "a.run", "b.run").out


@pytest.mark.slow
def test_a_ranking_that_flips_between_measures_is_shown():
    steady, lucky = [marks(5, 5)] * 15 + [marks(0, 5)] * 15, [marks(3, 5)] * 30
    runs = write_run("steady.run", steady), write_run("lucky.run", lucky)
    comparison = cli("compare", *runs, "--json").json

    assert comparison["rankings"]["pass@5"] == ["lucky.run", "steady.run"]
    assert comparison["rankings"]["pass^5"] == ["steady.run", "lucky.run"]
    assert comparison["pairs"][0]["verdict"] == "mixed"
    assert "steady.run is ahead on pass^5, and lucky.run on pass@1 and pass@5" in cli("compare", *runs).out


@pytest.mark.slow
def test_the_frontier_leaves_out_beaten_and_unpriced_runs():
    costs = {"cheap": (10, 0.01), "good": (18, 1), "beaten": (9, 0.5), "unpriced": (20, None)}
    runs = [write_run(name, [marks(passes)] * 2, cost=cost) for name, (passes, cost) in costs.items()]

    assert cli("compare", *runs, "--json").json["frontier"] == ["cheap", "good"]


def test_unequal_runs_are_compared_on_shared_tasks_at_the_lower_k():
    result = pair({"a": "....", "b": "....", "c": "FFFF"}, {"b": "..", "a": "..", "d": ".."})

    assert (result["tasks"], result["k"], result["measures"]["pass^2"]["difference"]) == (2, 2, 0)
    assert [warning.rpartition(": ")[2] for warning in result["warnings"][:2]] == ["c", "d"]
    assert "attempts differ: 8 in a.run, 4 in b.run" in result["warnings"][2]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"suite": "bank"}, "the suite differs: shop in a.run, bank in b.run"),
        ({"user": "openai/other"}, "the user differs"),
        ({"judge": "openai/other"}, "the judge differs"),
        ({"conditions": {"search": "Typesense"}}, "the search differs"),
        ({"identity": {"suite's policy": "b"}}, "the suite's policy changed"),
        ({"settings": {"user": {"temperature": 1}}}, "the user's settings differ: temperature"),
        ({"state_only": True}, "the grading differs"),
    ],
)
def test_different_circumstances_are_warned_of(change, words):
    usual = {"user": "openai/user", "conditions": {"search": "embedded"}, "identity": {"suite's policy": "a"}}
    result = cli("compare", write_run("a.run", [".."], **usual), write_run("b.run", [".."], **usual | change))

    assert result.code == 0
    assert words in result.err


def test_runs_that_cannot_be_compared():
    one, other = write_run("a.run", {"a": "."}), write_run("b.run", {"b": "."})

    assert (cli("compare", one).code, cli("compare", one, other).code) == (2, 2)
    assert "no graded task in common" in cli("compare", one, other).err


@pytest.mark.slow
def test_a_part_of_a_suite_is_not_taken_for_the_whole():
    for name, chosen in {"part.run": ["--task", "first-renewal"], "whole.run": []}.items():
        cli("run", LIBRARY, "--agent", "idle", "-k", 1, "--state-only", "--out", name, *chosen)
    part = f"1 of the suite's {len(stategrade.load(LIBRARY).tasks)} tasks"

    assert part in cli("report", "part.run").out
    assert part in cli("compare", "part.run", "whole.run").out
    assert "of the suite's" not in cli("report", "whole.run").out
