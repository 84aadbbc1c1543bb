"""What becomes of the servers' processes."""

import json
import signal
import subprocess
import threading

import pytest

from stategrade.core.events import list_calls
from support.command import cli, start, wait_until
from support.provider import calls


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


@pytest.mark.slow
def test_attempts_are_forks_of_one_warm_parent_and_see_only_their_own_rows(replay, monkeypatch):
    monkeypatch.delenv("STATEGRADE_COLD_START", raising=False)

    def steps(rider):
        return [("surroundings", {}), ("hire", {"bike": "B-1", "rider": rider}), ("look_up", {"table": "hires"})]

    attempts = replay({rider: ("two_bikes", steps(rider)) for rider in ("Ana", "Bo", "Cy")})

    probes = []
    for rider, attempt in attempts.items():
        probe, _, hires = (json.loads(call.result) for call in list_calls(attempt.events))
        assert [row["rider"] for row in hires] == [rider]
        probes.append(probe)
    (importer,) = {probe["importer"] for probe in probes}
    assert len({probe["pid"] for probe in probes} - {importer}) == 3


@pytest.mark.slow
def test_runs_at_once_leave_each_other_the_checkout_and_no_process_however_they_end(
    checkout, edit, provider, monkeypatch, tmp_path
):
    edit("bike_hire.yaml", "  - name: crash", "  - name: hang")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    before = {file: file.is_file() and file.read_bytes() for file in checkout.rglob("*")}
    probes, go_on, runs = {}, threading.Event(), {}

    def wait(request):
        probes[request.body["model"]] = json.loads(request.body["messages"][-1]["content"])
        if request.body["model"] == "killed":
            return calls("hang", mark=str(tmp_path / "hanging"))
        go_on.wait(120)
        return calls("search_rules", query="deposit")

    for name in ("interrupted", "killed", "finished"):
        provider.script(name, calls("surroundings"), wait, "<DONE>")
        options = ["--agent", f"openai/{name}", "--base-url", provider.url, "--out", name]
        if name != "finished":
            runs[name] = start("run", checkout, "--task", "*:two_bikes", "-k", 1, *options)

    def end_the_others():
        try:
            wait_until(lambda: len(probes) == 3 and (tmp_path / "hanging").exists(), 120)
            runs["interrupted"].send_signal(signal.SIGINT)
            runs["killed"].kill()
            for run in runs.values():
                run.communicate(timeout=60)
        finally:
            go_on.set()

    threading.Thread(target=end_the_others, daemon=True).start()
    assert cli("run", checkout, "--task", "*:two_bikes", "-k", 1, *options).code == 0

    assert [run.returncode for run in runs.values()] == [130, -signal.SIGKILL]
    assert "A deposit of 50" in provider.seen("finished")[-1].text
    servers = {probe[key] for probe in probes.values() for key in ("pid", "parent", "importer")}
    assert len(servers) == 9
    wait_until(lambda: not any(map(is_alive, servers)), 10)
    assert {file: file.is_file() and file.read_bytes() for file in checkout.rglob("*")} == before


@pytest.mark.slow
def test_a_server_that_does_not_import_says_why_and_names_the_versions(checkout, edit):
    edit("on_mcp.py", "import http.client", "import a_missing_library")
    result = cli("run", checkout, "--agent", "idle", "--state-only")
    message = " ".join(result.err.split())
    assert result.code == 2
    assert "Traceback" not in message
    for part in ("No module named 'a_missing_library'", "--server-python", "fastmcp<4", "mcp<2"):
        assert part in message


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (["--server-python", "no/such/python"], "no/such/python is not a program"),
        (["--typesense", "yes"], "auto, embedded or HOST:PORT"),
        (["--now", "soon"], "--now"),
    ],
)
def test_a_bad_option_is_named(checkout, option, cause):
    result = cli("run", checkout, "--agent", "idle", "--state-only", *option)
    assert result.code == 2
    assert cause in " ".join(result.err.split())
