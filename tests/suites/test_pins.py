"""A pin covers everything that a score depends on."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from support.suites import write

SETTINGS = """
database: schema.sql
tools: tools.py
workflows: workflows.py
policy: policy.md
knowledge: articles
checks: checks.py
limits: {replies: 4}
server: {command: [./runtime, server.js, "{database_path}"]}
"""
FILES = {
    "suite.yaml": SETTINGS,
    "schema.sql": "create table loans (id integer primary key, due text);\ninsert into loans values (7, date('now'));",
    "tools.py": "from stategrade import tool\n\n@tool\ndef fee() -> int:\n    'The fee.'\n    return 30\n",
    "workflows.py": "from stategrade import workflow\n\n@workflow\ndef ask(draw):\n"
    "    return {'request': f'Please renew {draw.between(1, 9999)}', 'expect': []}\n",
    "policy.md": "Renew twice.\n",
    "articles/hours.md": "Nine to five.\n",
    "checks.py": "def polite(evidence):\n    return True\n",
    "server.js": "serve(1)\n",
    "runtime": "\x7fELF\0built here",
}


def edit(file, old, new):
    text = Path("suite", file).read_text()
    assert old in text
    Path("suite", file).write_text(text.replace(old, new))


def pin_it():
    with Path("suite/suite.yaml").open("a") as file:
        file.write("pinned: x\n")
    with pytest.raises(BadInput, match=r"suite.yaml:10: pinned") as refusal:
        stategrade.load("suite")
    pin = re.search(r"`pinned: (\S+)`", str(refusal.value))[1]
    edit("suite.yaml", "pinned: x", f"pinned: {pin}")
    return pin


@pytest.fixture
def pin():
    write(Path("suite"), FILES)
    return pin_it()


@pytest.mark.parametrize(
    ("file", "old", "new", "part"),
    [
        ("workflows.py", "Please", "Do", "evaluation tasks"),
        ("schema.sql", "(7,", "(8,", "database"),
        ("policy.md", "twice", "once", "policy"),
        ("articles/hours.md", "five", "six", "knowledge base"),
        ("tools.py", "30", "31", "tools"),
        ("server.js", "1", "2", "tools"),
        ("checks.py", "True", "False", "checks"),
        ("suite.yaml", "replies: 4", "replies: 5", "settings"),
    ],
)
def test_a_changed_part_is_named_and_refused_until_it_is_pinned_again(pin, file, old, new, part):
    edit(file, old, new)

    for suite in ("suite:train=2", "suite"):
        with pytest.raises(BadInput, match=f"changed .* in its {part},") as refusal:
            stategrade.load(suite)

    edit("suite.yaml", f"pinned: {pin}", re.search(r"`(pinned: \S+)`", str(refusal.value))[1])
    assert len(stategrade.load("suite").tasks) == 10


def test_a_pin_is_valid_on_another_machine_and_at_another_time(pin, caplog):
    edit("runtime", "here", "there")
    for file in ("schema.sql", "tools.py", "server.js", "policy.md"):
        edit(file, "\n", "\r\n")

    assert len(stategrade.load(Path("suite").rename("moved"), now="2031-01-01T00:00:00Z").tasks) == 10
    assert caplog.text == ""


@pytest.mark.slow
def test_a_pin_covers_the_rows_of_a_database_file():
    write(Path("suite"), FILES | {"suite.yaml": SETTINGS.replace("schema.sql", "shop.db")})
    with closing(sqlite3.connect("suite/shop.db", isolation_level=None)) as connection:
        connection.executescript(FILES["schema.sql"])
        pin_it()
        assert stategrade.load("suite").tasks
        connection.execute("update loans set id = 8")

    with pytest.raises(BadInput, match="in its database,"):
        stategrade.load("suite")


def test_a_pin_of_only_the_tasks_loads_with_a_warning(pin, caplog):
    edit("suite.yaml", pin, f"'{pin.partition('-')[0]}'")

    assert len(stategrade.load("suite").tasks) == 10
    assert "holds only the tasks" in caplog.text
    assert f"`pinned: {pin}`" in caplog.text
    edit("workflows.py", "Please", "Do")
    with pytest.raises(BadInput, match="in its evaluation tasks,"):
        stategrade.load("suite")
