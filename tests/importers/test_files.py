"""Test the import behaviour that all formats share, using the JSON Lines of `export`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from stategrade.core.io.json_files import read_json_records
from support.command import cli

LINE = {
    "task": "café",
    "attempt": 0,
    "status": "failed",
    "blame": 0,
    "signature": "wrong_state_update",
    "findings": [{"kind": "wrong", "table": "tickets", "field": "status", "expected": "hold", "actual": "solved"}],
    "cost_usd": 0.5,
    "messages": [],
}
TWO = [LINE, {"task": "café", "attempt": 1, "status": "passed", "cost_usd": None}]
TEXT = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in TWO)


def test_a_line_with_only_the_documented_keys(imported):
    first, second = imported(TWO, name="mine.jsonl").lines
    assert {key: first[key] for key in LINE} == LINE | {"findings": [LINE["findings"][0] | {"key": {}}]}
    assert (first["agent"], first["imported_from"], first["planned"]) == ("mine", "stategrade", 2)
    assert (first["appearance"], second["cost_usd"]) == (None, None)


def test_a_failure_with_only_a_conversation_gets_a_signature(imported):
    messages = [{"role": "user", "content": "Cancel it."}, {"role": "assistant", "content": "Done."}]
    (line,) = imported([{"task": "a", "status": "failed", "messages": messages}]).lines
    assert (line["signature"], line["messages"]) == ("no_state_change", messages)


def test_the_agent_can_be_named_and_stays_scripted(imported):
    (line,) = imported([LINE | {"agent": "idle", "scripted": True}], "--agent", "ours v2").lines
    assert (line["agent"], line["scripted"]) == ("ours v2", True)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-16"),
        "".join(f"\ufeff{line}\n" for line in TEXT.splitlines()),
        "\n" + TEXT.replace("\n", "\r\n \r\n"),
        TEXT.rstrip(),
        json.dumps(TWO, indent=2),
        "\n".join(json.dumps(line, indent=2) for line in TWO),
        TEXT.replace("null", "NaN"),
    ],
)
def test_lines_read_the_same_however_they_were_saved(imported, content):
    assert [(line["task"], line["status"], line["cost_usd"]) for line in imported(content).lines] == [
        ("café", "failed", 0.5),
        ("café", "passed", None),
    ]


@pytest.mark.parametrize(
    "content",
    [
        TEXT + '{"task": "b", "att',
        (TEXT + '{"task": "é').encode()[:-1],
        (TEXT + '{"task').encode("utf-16")[:-1],
        TEXT + "\0" * 9,
    ],
)
def test_a_torn_last_line_is_reported_and_the_rest_is_read(imported, content):
    result = imported(content)
    assert result.column("status") == ["failed", "passed"]
    assert "warning: results.txt:3: the last line is cut off" in result.said


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + '{"task": \n' + TEXT, ":3: this is not valid JSON"),
        (TEXT + '{"task": "b"}{"task": "c"}', ":3: this is not valid JSON: Extra data"),
        (
            TEXT + '{"task": "b", "status": "passed", "status": "failed"}',
            ":3: this is not valid JSON: the key 'status' is given twice",
        ),
        (TEXT + '{"task": ' + "[" * 50_000, ":3: this is not valid JSON: it is nested too deeply"),
        (TEXT + "7\n", ":3: the record should be"),
        (TEXT + TEXT, ":3: duplicate attempt"),
        (TEXT.encode("cp1252"), ":1: this is not UTF-8 text"),
        (json.dumps(TWO, indent=1)[:40], ":4: this is not valid JSON"),
        ([LINE | {"status": "ok"}], ":1: status should be 'passed', 'failed' or 'error', not 'ok'"),
        ([LINE | {"passed": True}], ":1: passed is true, but status is 'failed'"),
        ([LINE | {"attempt": 10**30}], ":1: attempt should be less"),
        ([LINE | {"task": " "}], ":1: ' ' cannot be the id of a task"),
        ([{"task": "a"}], ":1: status is missing"),
        ([LINE | {"scriptd": True}], ":1: unknown key 'scriptd'; did you mean 'scripted'?"),
        ([LINE, TWO[1] | {"scripted": True}], ":2: scripted is True here and False at results.txt:1"),
        ([{"task": "a", "steps": []}], ": these are steps with no verdicts"),
        ([{"name": "a"}], ":1: the format is not known"),
        ("Dear all,\nit went well.\n", ": the format is not known"),
        ("[]", ": there are no attempts"),
        (" \n", ": this file is empty"),
        (b"PK\x03\x04\xff\x00", ": this is a workbook or an archive"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_file_is_refused_and_leaves_nothing_behind(refused, content, message):
    assert f"results.txt{message}" in refused(content)


@pytest.mark.slow
def test_a_line_cut_at_any_place_counts_as_torn():
    last = json.dumps(LINE | {"messages": [{"role": "user", "content": 'é {"a": 1}'}]})
    for length in range(1, len(last)):
        Path("torn.jsonl").write_text(TEXT + last[:length], encoding="utf-8")
        assert len(list(read_json_records(Path("torn.jsonl")))) == 2


def test_an_unknown_key_is_named_once(imported):
    assert imported([line | {"branch": "main"} for line in TWO]).said.count("left out the unknown key branch") == 1


def test_an_existing_file_is_never_touched(imported):
    run = imported(TWO).run
    Path("killed.run-wal").write_bytes(b"attempts")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for out in (run, "results.txt", "killed.run", "."):
        result = cli("import", "results.txt", "--out", out)
        assert (result.code, "import never overwrites" in result.err) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_missing_file_and_a_place_that_cannot_be_written():
    assert "gone.csv: there is no such file" in cli("import", "gone.csv", "--out", "a.run").err
    Path("mine.jsonl").write_text(TEXT, encoding="utf-8")
    assert "cannot be written" in cli("import", "mine.jsonl", "--out", "mine.jsonl/a.run").err


@pytest.mark.parametrize("has_links", [True, False])
def test_only_the_run_file_is_made(monkeypatch, has_links):
    def no_links(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", no_links)
    Path("mine.jsonl").write_text(TEXT, encoding="utf-8")
    assert cli("import", "mine.jsonl", "--out", "runs/été.run").code == 0
    assert sorted(map(str, Path().rglob("*"))) == ["mine.jsonl", "runs", "runs/été.run"]


@pytest.mark.slow
def test_importing_loads_no_client_library():
    readers = ["results.exchange.importing", "integrations.tau2.results", "integrations.thinkingbox.results.importing"]
    code = f"import sys, {', '.join(f'stategrade.{reader}' for reader in readers)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"mcp", "openai", "anthropic"} & set(loaded)
