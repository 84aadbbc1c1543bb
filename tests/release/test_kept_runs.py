"""Every release opens the run files of every earlier one, whole, and says of them at least what that one said."""

import json
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest
from own_agent.test_secrets import stored
from release.keep_run import PRINTED, RUNS

import stategrade
from support.command import cli


@pytest.fixture(params=sorted(folder.name for folder in RUNS.iterdir()))
def kept(request):
    shutil.copytree(RUNS / request.param, ".", dirs_exist_ok=True)
    return Path("kept.run")


def assert_holds(now, then, place):
    """Later releases may add keys."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), place
        for key, value in then.items():
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        for position, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}[{position}]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), place


def test_this_version_has_one():
    assert (RUNS / version("stategrade") / "kept.run").is_file(), "make it with: python tests/release/keep_run.py"


def test_it_holds_a_bit_of_everything_and_no_path(kept):
    attempts = list(stategrade.open_run(kept).attempts())

    assert {attempt.status for attempt in attempts} == {"passed", "failed", "error"}
    assert all(attempt.cost_usd for attempt in attempts if attempt.status != "error")
    assert {"fault", "safeguard"} <= {event.kind for made in attempts for event in made.events if event.type == "note"}
    assert '"/' not in stored(kept)


@pytest.mark.parametrize("name", PRINTED)
def test_programs_read_what_they_read_then(kept, name):
    now, then = cli(*PRINTED[name]).out, Path(name).read_text(encoding="utf-8")
    parse = json.loads if name.endswith(".json") else lambda text: list(map(json.loads, text.splitlines()))

    assert_holds(parse(now), parse(then), name)


def test_every_reader_takes_it_and_leaves_it_as_it_was(kept):
    before = kept.read_bytes()
    assert cli("import", "export.jsonl", "--out", "imported.run").code == 0
    results = [
        cli("show", kept, "free"),
        cli("report", kept, "--html", "a.html", "--junit", "a.xml", "--markdown", "a.md"),
        cli("compare", kept, "imported.run"),
        *(cli("export", kept, "--format", form) for form in ("csv", "thinkingbox")),
    ]

    assert [result.code for result in results] == [0] * 5
    assert 'is "Anna", expected "Ana"' in results[0].out
    assert kept.read_bytes() == before


def test_its_suite_still_loads_and_gives_the_same_verdicts(kept):
    def verdicts():
        return [(attempt.status, attempt.findings) for attempt in stategrade.open_run(kept).attempts()]

    before = verdicts()
    assert cli("regrade", kept).code == 0
    assert verdicts() == before


def test_regrading_explains_its_failures_anew_and_replaces_no_verdict(kept):
    assert cli("regrade", kept).code == 0
    failed = [attempt for attempt in stategrade.open_run(kept).attempts() if attempt.findings]
    assert failed
    assert all(attempt.mistakes for attempt in failed)
    with closing(sqlite3.connect(kept)) as connection:
        assert connection.execute("select * from replaced where status != 'error'").fetchall() == []
