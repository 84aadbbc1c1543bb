"""Every link of the manual leads somewhere, and every command in it is one that exists."""

import re

import pytest
from typer.main import get_command

from stategrade.cli import app
from support.manual import PAGES, commands
from support.suites import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "code", prose(page)))
    return [link.partition("#")[::2] for link in found if "://" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links(page)]

    assert [(t.name, a) for t, a in targets if not t.exists() or (a and a not in anchors(t))] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / file for file, _ in links(ROOT / "README.md")}

    assert [page.name for page in PAGES[1:] if page not in linked] == []


@each_page
def test_commands_use_flags_that_exist(page):
    stray = []
    for words in commands(page):
        command = get_command(app)
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {"--help", *(flag for param in command.params for flag in (*param.opts, *param.secondary_opts))}
        stray += [word for word in words if word.startswith("-") and word.partition("=")[0] not in {*known, "-"}]

    assert stray == []
