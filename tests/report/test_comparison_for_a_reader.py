"""A comparison has to make sense to someone who did not make the runs."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from stategrade.core.attempt import Tokens, Usage
from stategrade.results.report.comparison import Difference
from stategrade.results.report.text.comparison import format_difference_cells
from support.command import cli
from support.runs import write_run


def test_the_page_names_what_the_runs_share_and_lets_an_id_wrap_at_its_colon():
    write_run("a.run", {"<i>.py:one": ".."}, user="openai/sim", judge="openai/old")
    write_run("b.run", {"<i>.py:one": ".F"}, user="openai/sim", judge="openai/new")
    cli("compare", "a.run", "b.run", "--html", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")

    assert "k = 2; suite: shop; user: openai/sim<" in page
    assert "&lt;i&gt;.py:<wbr>one" in page


def test_an_unknown_cost_is_told_apart_from_there_being_no_dependable_task():
    out = cli("compare", write_run("a.run", [".."]), write_run("b.run", [".F"], cost=0.5)).out
    rows = {line.split()[0]: line.split()[-3:] for line in out.splitlines() if line.startswith(("a.run  ", "b.run  "))}

    assert rows == {"a.run": ["unknown"] * 3, "b.run": ["$0.500", "$1.00", "none"]}
    assert "since its cost is unknown: a.run. Try --prices FILE." in out


def test_the_caveat_names_the_measure_that_it_is_about():
    first = ["...."] * 5 + ["...F"] * 7
    out = cli("compare", write_run("a.run", first), write_run("b.run", [".FFF"] * 12)).out

    assert "For pass^4 the interval leaves out zero" in out


def test_a_comparison_for_the_web_names_the_agents_and_its_verdict_is_printed():
    runs = write_run("a.run", ["...."] * 12, agent="openai/big"), write_run("b.run", ["FFFF"] * 12)

    assert "Against a.run, b.run is worse" in cli("compare", *runs, "--html", "page.html").out
    assert "<h1>openai/big and openai/model compared</h1>" in Path("page.html").read_text()
    assert "a.run is openai/big; b.run is openai/model." in Path("page.html").read_text()


def test_each_domain_has_every_run_and_only_the_tasks_in_common():
    first = write_run("a.run", {"bank/1": "..", "bank/2": "FF", "shop/1": "FF"})
    second = write_run("b.run", {"bank/1": ".F", "shop/1": ".."})
    lines = [line.split() for line in cli("compare", first, second).out.partition("By domain")[2].splitlines()]
    cli("compare", first, second, "--html", "page.html")

    assert [line for line in lines if "a.run" in line or "b.run" in line] == [
        ["bank", "1", "a.run", "100.0%", "100.0%", "100.0%", "1"],
        ["b.run", "50.0%", "100.0%", "0.0%", "0"],
        ["shop", "1", "a.run", "0.0%", "0.0%", "0.0%", "0"],
        ["b.run", "100.0%", "100.0%", "100.0%", "1"],
    ]
    assert '<section id="domains">' in Path("page.html").read_text()


def test_one_domain_gets_no_table_of_its_own():
    assert "By domain" not in cli("compare", write_run("a.run", [".."]), write_run("b.run", [".F"])).out


def test_every_format_says_how_the_scores_came_about():
    runs = [write_run(name, [".F"], state_only=True, conditions={"search": "embedded"}) for name in ("a.run", "b.run")]
    cli("compare", *runs, "--html", "page.html", "--markdown", "page.md")
    at_terminal = " ".join(cli("compare", *runs).out.split())

    for text in (at_terminal, Path("page.html").read_text(), Path("page.md").read_text()):
        assert "a.run, b.run: Graded with --state-only" in text
        assert "published ones, not identical" in text
    assert "published" not in cli("report", write_run("own.run", [".F"])).out


def test_runs_with_tokens_and_no_price_are_told_how_to_get_a_cost():
    def with_tokens(attempt):
        return replace(attempt, usage=[Usage("agent", Tokens(input=5, output=1), None)])

    runs = [write_run(name, [".F"], adjust=with_tokens) for name in ("a.run", "b.run")]

    assert "--prices FILE" in cli("compare", *runs).out
    assert "--prices" not in cli("compare", write_run("c.run", [".F"]), write_run("d.run", [".F"])).out


def test_a_page_says_how_each_run_was_made_and_names_no_address():
    own = {"agent": {"temperature": 0.2, "extra": {"tag": "<b>"}, "base_url": "http://gateway.internal/v1"}}
    identity = {"suite's policy": "0123456789abcdef", "agent.top_p": "0.9"}
    write_run("a.run", [".F"], seed=41, settings=own, started="2026-03-02T09:00:00+00:00")
    write_run("b.run", [".."], agent="idle", scripted=True, seed=42, identity=identity)
    cli("compare", "a.run", "b.run", "--html", "both.html")
    cli("report", "a.run", "--html", "one.html")
    both, one = (Path(name).read_text(encoding="utf-8") for name in ("both.html", "one.html"))

    for page in (both, one):
        table = page.partition('<section id="set-up">')[2]
        assert all(fact in table for fact in ("temperature = 0.2", "&lt;b&gt;", ">41<", "2026-03-02 09:00"))
        assert "gateway.internal" not in page
    assert ">42<" in both
    assert "top_p = 0.9" in both
    assert "idle (scripted)" in both.partition('<section id="set-up">')[2]
    assert ">0123456789ab<" in both


def test_a_comparison_for_the_web_has_the_causes_of_the_runs_that_failed():
    cli("compare", write_run("a.run", [".."]), write_run("b.run", ["FF", ".F"]), "--html", "page.html")
    causes = Path("page.html").read_text().partition('<section id="causes">')[2].partition("</section>")[0]

    assert "b.run" in causes
    assert ">2 of 2<" in causes
    assert "a.run" not in causes


@pytest.mark.parametrize(("p_value", "shown"), [(0.00025, "<0.001"), (0.05, "0.050"), (0.05025, "0.051"), (1, "1.000")])
def test_a_p_value_is_shown_on_its_own_side_of_the_level(p_value, shown):
    assert format_difference_cells(Difference(0.1, None, p_value, "better"))[2] == shown


def test_a_page_names_the_prices_that_were_stated_for_it():
    Path("prices.yaml").write_text("openai/model: {input: 2.5, output: 10}")
    cli("report", write_run("a.run", [".F"]), "--prices", "prices.yaml", "--html", "stated.html")
    cli("report", "a.run", "--html", "plain.html")

    assert "$2.5 in, $2.5 cached, $10 out" in Path("stated.html").read_text()
    assert "from --prices" not in Path("plain.html").read_text()


def test_a_gap_within_chance_is_not_passed_off_as_equality():
    first, second = write_run("a.run", ["..", ".."]), write_run("b.run", [".F", ".."])

    assert "does not make them equal" in cli("compare", first, second).out
    assert "does not make them equal" not in cli("compare", first, first).out


def test_an_unpaired_surrogate_in_a_warning_or_a_tool_reaches_the_json_whole():
    line = {"task": "a", "status": "failed", "warnings": ["cut \ud83d"], "blamed_tool": "pay\ud83d"}
    Path("lines.jsonl").write_text(json.dumps(line))
    cli("import", "lines.jsonl", "--out", "a.run")
    alone = json.loads(cli("report", "a.run", "--json").out)
    compared = json.loads(cli("compare", "a.run", "a.run", "--json").out)["runs"]["a.run"]

    for card in (alone, compared):
        assert (card["warnings"], card["failures"]["blamed_tools"]) == ({"cut \ud83d": 1}, {"pay\ud83d": 1})


def test_a_page_withholds_a_setting_that_is_named_like_a_secret():
    extra = {"api_key": "first-secret", "routes": [{"password": "second-secret"}], "budget_tokens": 900}
    cli("report", write_run("a.run", [".F"], settings={"agent": {"extra": extra}}), "--html", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")

    assert "-secret" not in page
    assert "budget_tokens&#34;: 900" in page
