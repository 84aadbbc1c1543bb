"""A comparison has to make sense to someone who did not make the runs."""

from pathlib import Path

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
    rows = {line.split()[0]: line.split()[-2:] for line in out.splitlines() if line.startswith(("a.run  ", "b.run  "))}

    assert rows == {"a.run": ["unknown", "unknown"], "b.run": ["$1.00", "none"]}
    assert "since its cost is unknown: a.run. Try --prices FILE." in out


def test_the_caveat_names_the_measure_that_it_is_about():
    first = ["...."] * 5 + ["...F"] * 7
    out = cli("compare", write_run("a.run", first), write_run("b.run", [".FFF"] * 12)).out

    assert "For pass^4 the interval leaves out zero" in out


def test_a_comparison_for_the_web_names_the_agents_and_its_verdict_is_printed():
    runs = write_run("a.run", ["...."] * 12, agent="openai/big"), write_run("b.run", ["FFFF"] * 12)

    assert "Against a.run, b.run is worse" in cli("compare", *runs, "--html", "page.html").out
    assert "a.run is openai/big; b.run is openai/model." in Path("page.html").read_text()
