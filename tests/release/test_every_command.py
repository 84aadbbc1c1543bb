"""What every command does at a terminal and in a pipe. They run in this process; test_shell.py starts real ones."""

import io
import re
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from typer.main import get_command

from stategrade.cli import app, main
from support.command import cli
from support.suites import LIBRARY

COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]\d|10\d)[;m]")
# Each with its exit code, and whether it has a result for standard output.
COMMANDS = {
    "show a.run first-renewal": (0, True),
    "compare a.run b.run": (0, True),
    "select a.run": (0, True),
    "export a.run --format sft": (0, True),
    "import a.jsonl --out c.run": (0, False),
    "tb agg a.jsonl": (0, True),
    "tb pp a.jsonl --line 1": (0, True),
    "tb sbs -b a.jsonl -c a.jsonl": (0, True),
    "tb infer --help": (0, True),
    "tb infer -c none.yaml -o r.jsonl": (2, False),
    "tb mcp-start --gc-minutes 0": (2, False),
    "serve none --port 0": (2, False),
    "serve --prot 0": (2, False),
    "train library --tasks a.jsonl --model none --out tuned": (2, False),
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def at_a_terminal(line):
    screen, handler = Terminal(), signal.getsignal(signal.SIGTERM)
    with patch.multiple(sys, argv=["stategrade", *line.split()], stdout=screen, stderr=screen):
        with pytest.raises(SystemExit):
            main()
        signal.signal(signal.SIGTERM, handler)
    return screen.getvalue()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    shutil.copytree(LIBRARY, folder / "library")
    with pytest.MonkeyPatch.context() as patched:
        patched.chdir(folder)
        for name, agent in (("a.run", "sloppy:0.5"), ("b.run", "reference")):
            cli("run", "library", "--agent", agent, "-k", 6, "--task", "first-renewal", "--out", name)
        Path("a.jsonl").write_text(cli("export", "a.run", "--format", "thinkingbox").out, encoding="utf-8")
    return folder


@pytest.fixture
def files(made, monkeypatch):
    shutil.copytree(made, ".", dirs_exist_ok=True)
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")


@pytest.mark.parametrize("line", COMMANDS)
@pytest.mark.slow
def test_a_pipe_gets_the_result_alone_and_no_escape(files, line):
    result = cli(*line.split())

    assert (result.code, bool(result.out)) == COMMANDS[line], result.err
    assert "\x1b" not in result.out + result.err
    assert not re.search(r"^(warning|error|Next):", result.out, re.MULTILINE)


@pytest.mark.parametrize("line", COMMANDS)
@pytest.mark.slow
def test_no_color(files, monkeypatch, line):
    monkeypatch.setenv("NO_COLOR", "1")
    shown = at_a_terminal(line)

    assert (bool(shown), COLOUR.findall(shown)) == (True, [])


@pytest.mark.parametrize("line", ["show a.run first-renewal", "tb pp a.jsonl --line 1"])
def test_without_it_a_terminal_gets_colour(files, line):
    assert COLOUR.search(at_a_terminal(line))


def long_flags(path, command):
    shown = [param for param in command.params if not getattr(param, "hidden", True)]
    yield path, {flag for param in shown for flag in (*param.opts, *param.secondary_opts) if flag.startswith("--")}
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from long_flags(f"{path} {name}", subcommand)


def test_each_command_completes_its_own_flags(monkeypatch):
    monkeypatch.setenv("_STATEGRADE_COMPLETE", "complete_bash")
    flags = dict(long_flags("stategrade", get_command(app)))
    assert {"stategrade train", "stategrade tb mcp-start"} <= flags.keys()

    for command, expected in flags.items():
        monkeypatch.setenv("COMP_WORDS", f"{command} --")
        monkeypatch.setenv("COMP_CWORD", str(len(command.split())))
        assert set(cli().out.split()) - {"--help"} == expected, command
