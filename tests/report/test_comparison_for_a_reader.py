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
