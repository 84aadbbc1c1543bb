"""The test dataset on fastmcp, mcp 1 and the real Typesense client, under an interpreter of their own."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.command import cli

pytestmark = pytest.mark.service

CHECKOUT = Path(__file__).parent.parent / "thinkingbox" / "checkout"
ANA = ("hire", {"bike": "B-1", "rider": "Ana", "extras": ["bell", "lock"]})
BO = ("hire", {"bike": "B-2", "rider": "Bo"})
CHARGE = ("charge", {"rider": "Ana", "amount": 12})
ATTEMPTS = [
    [("surroundings", {}), ("search_rules", {"query": "who mends a puncture?"}), ANA, BO, CHARGE],
    [ANA, BO, BO, CHARGE],
    [BO, ANA, CHARGE],
    [("hire", {"bike": 7}), ("hire", {"bike": "B-1", "rider": None}), ("charge", {"rider": "Zoë\n", "amount": "x"})],
]


@pytest.fixture
def server_python():
    return os.environ.get("STATEGRADE_TEST_SERVER_PYTHON") or pytest.skip("STATEGRADE_TEST_SERVER_PYTHON is not set")


@pytest.fixture
def checkout(tmp_path):
    copy = shutil.copytree(CHECKOUT, tmp_path / "checkout")
    (copy / "servers/servers.yaml").write_text(
        json.dumps({"servers": {"shop": {"command": ["{python}", "-m", "on_fastmcp"], "cwd": str(copy / "servers")}}})
    )
    return copy


def test_forked_and_cold_servers_give_the_same_results(server_python, checkout, monkeypatch):
    with open("replays.jsonl", "w") as file:
        for calls in ATTEMPTS:
            steps = [{"tool": tool, "arguments": arguments} for tool, arguments in calls]
            print(json.dumps({"task": "hire_counter.py:two_bikes", "steps": steps}), file=file)

    def played(out):
        result = cli("run", checkout, "--agent", "replay:replays.jsonl", "--server-python", server_python, "--out", out)
        assert result.code == 0, result.err
        lines = cli("export", out).lines
        return lines, *[json.loads(m["content"]) for m in lines[0]["messages"] if m["role"] == "tool"][:2]

    attempts, probe, hits = played("forked")
    monkeypatch.setenv("STATEGRADE_COLD_START", "1")
    cold_attempts, cold_probe, cold_hits = played("cold")

    assert os.getpid() not in (probe["parent"], cold_probe["parent"])  # a warm parent, and a reaper
    assert probe["parent"] != cold_probe["parent"]
    assert (probe["clocks"], probe["dice"], hits) == (cold_probe["clocks"], cold_probe["dice"], cold_hits)
    for key in ("status", "findings", "changes", "blame"):
        assert [attempt[key] for attempt in attempts] == [attempt[key] for attempt in cold_attempts]
    assert [a["messages"] for a in attempts[1:]] == [a["messages"] for a in cold_attempts[1:]]
    assert [(a["status"], a["blame"], a["only_generated_ids"], a["signature"]) for a in attempts] == [
        ("passed", None, False, None),
        ("failed", 2, False, "wrong_state_update"),
        ("failed", 0, True, "wrong_state_update"),
        ("failed", None, False, "tool_usage"),
    ]
    assert [(f["kind"], f["table"], "remark" in f["actual"]) for f in attempts[1]["findings"]] == [
        ("extra", "hires", False)
    ]
    assert probe["clocks"][0] == "2024-05-06T09:30:00+00:00"
    assert (hits[0], len(hits)) == ("Punctured tyres are mended free of charge.", 3)
    assert attempts[0]["conditions"] == {"clock": "2024-05-06T09:30:00+00:00", "search": "embedded keyword search"}


def test_our_own_interpreter_is_refused_with_the_cause(checkout):
    result = cli("run", checkout, "--agent", "idle", "--state-only")
    assert result.code == 2
    assert "No module named" in result.err
    assert "fastmcp<4" in result.err
