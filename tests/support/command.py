"""The command line, in this process or in its own."""

import io
import json
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import typer.main

from stategrade.cli import main

# Typer would build every command again for each call.
typer.main.get_command = cache(typer.main.get_command)

COMMAND = [sys.executable, "-m", "stategrade"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def cli(*arguments, stdin=""):
    out, err, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    given = patch.multiple(
        sys, argv=["stategrade", *map(str, arguments)], stdin=io.TextIOWrapper(io.BytesIO(stdin.encode()))
    )
    with given, redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as end:
            return Result(end.code or 0, out.getvalue(), err.getvalue())
        finally:
            signal.signal(signal.SIGTERM, handler)
    raise AssertionError("the command did not exit")


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
