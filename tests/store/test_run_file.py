import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from support.command import cli
from support.runs import write_run
from support.suites import LIBRARY, replay


def change(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_the_file_has_a_version_and_a_later_one_is_refused():
    assert change(write_run("a.run", ["."]), "pragma user_version") == [(2,)]
    change("a.run", "pragma user_version = 3")

    with pytest.raises(stategrade.BadInput, match="format 3"):
        stategrade.open_run("a.run")


@pytest.mark.parametrize("kind", ["text", "database", "folder"])
def test_a_file_that_is_no_run_is_neither_read_nor_touched(kind):
    path = Path("mine")
    {
        "text": lambda: path.write_text("my notes\n" * 99),
        "database": lambda: change(path, "create table t (a)"),
        "folder": path.mkdir,
    }[kind]()
    before = path.is_file() and path.read_bytes()

    for command in (
        ["report", path],
        ["show", path],
        ["regrade", path],
        ["run", LIBRARY, "--agent", "idle", "--state-only", "--out", path],
    ):
        result = cli(*command)
        assert (result.code, result.err.startswith("error: mine: ")) == (2, True)
    assert (path.is_file() and path.read_bytes()) == before


def test_a_damaged_attempt_is_named():
    change(write_run("a.run", {"broken": "."}), "update attempts set transcript = x'00'")

    assert "an attempt at broken is damaged" in cli("show", "a.run", "broken").err


def test_a_run_that_never_starts_leaves_no_file():
    assert cli("run", LIBRARY, "--agent", "idle", "--out", "a.run").code == 2
    assert list(Path().iterdir()) == []


def test_any_text_survives():
    text = "half an emoji \ud83d, a nul \0, and naïve 日本語"
    (attempt,) = replay(LIBRARY, [{"say": text}], task="first-renewal", out="a.run")

    assert attempt.events[1].text == text
    assert cli("show", "a.run", "first-renewal").code == 0


@pytest.mark.parametrize(
    "command", [["run"], ["run", "--out", "kept/new/deep/a.run"], ["experiment", "--safeguard", "retry"]]
)
@pytest.mark.slow
def test_a_start_that_fails_leaves_no_folder_of_its_own_making(provider, command):
    Path("kept").mkdir()

    result = cli(*command, LIBRARY, "--agent", "openai/typo", "--base-url", provider.url, "-k", 1)

    assert (result.code, "model cannot be used" in result.err) == (2, True)
    assert list(Path().rglob("*")) == [Path("kept")]
