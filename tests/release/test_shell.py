"""The installed command at a terminal, in a pipe and in a script."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest

from support.command import COMMAND, cli, wait_until
from support.runs import write_run
from support.suites import LIBRARY

RUN = ["run", str(LIBRARY), "--agent", "sloppy:0.5", "-k", "2", "--state-only"]
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]\d|10\d)[;m]")


@pytest.fixture(autouse=True)
def _an_ordinary_shell(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def at_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs), open(ours, "rb", 0) as screen:
        os.close(theirs)
        with suppress(OSError):
            while part := screen.read(4096):
                shown += part
    return shown.decode()


def in_bash(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=120)


def test_version():
    result = cli("--version")

    assert (result.code, result.out, result.err) == (0, f"stategrade {version('stategrade')}\n", "")


@pytest.mark.slow
def test_no_color_takes_the_colour_away_and_a_pipe_gets_no_escape_at_all(monkeypatch):
    piped, coloured = subprocess.run([*COMMAND, *RUN], capture_output=True, text=True), at_a_terminal(*RUN)
    monkeypatch.setenv("NO_COLOR", "1")
    plain = at_a_terminal(*RUN)

    assert all("pass@1" in text for text in (piped.stdout, coloured, plain))
    assert (bool(COLOUR.search(coloured)), COLOUR.findall(plain)) == (True, [])
    assert "\x1b" not in piped.stdout + piped.stderr
    assert [line.split()[0] for line in piped.stderr.splitlines() if line] == ["warning:", "Saved"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--help"], 0),
        (["report", "a.run", "--json"], 0),
        (["report", "a.run", "--json", "--require", "pass@1>=1"], 1),
        (["report", "none.run"], 2),
        (RUN, 0),
    ],
)
def test_a_reader_that_has_gone_changes_no_exit_code(arguments, code):
    write_run("a.run", [".F"])
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as gone:
        assert subprocess.run([*COMMAND, *arguments], stdout=gone, stderr=gone).returncode == code


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
@pytest.mark.parametrize("command", ["--version", "export a.run"])
def test_a_full_disk_is_named(command):
    write_run("a.run", ["." * 200])
    result = in_bash(f"stategrade {command} > /dev/full")

    assert (result.returncode, result.stderr) == (
        2,
        "error: standard output cannot be written: No space left on device\n",
    )


@pytest.mark.slow
def test_bash_completes_commands_flags_and_choices():
    result = in_bash("""
        eval "$(stategrade --show-completion)"
        offer() {
            COMP_WORDS=(stategrade "$@") COMP_CWORD=$#
            _stategrade_completion stategrade
            echo "${COMPREPLY[@]}"
        }
        offer reg; offer run --state; offer export --format c; offer tb mcp
    """)

    assert (result.stdout.splitlines(), result.stderr) == (["regrade", "--state-only", "csv", "mcp-start"], "")


@pytest.mark.slow
def test_kill_stops_a_scripts_background_job():
    agent = "command:touch started; sleep 100"
    with subprocess.Popen(
        [*COMMAND, *RUN, "--agent", agent],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    ) as job:
        try:
            wait_until(Path("started").exists)
            job.terminate()
            errors = job.communicate(timeout=60)[1]
        finally:
            job.kill()

    assert (job.returncode, errors) == (130, "Stopped.\n")
