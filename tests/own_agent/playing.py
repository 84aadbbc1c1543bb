"""Small own agents, and ways to run them on the library."""

import os
import shlex
import sys
import textwrap
from pathlib import Path

import stategrade
from stategrade.core.events import Message, Note
from support.suites import LIBRARY, ROOT

EXAMPLES = ROOT / "examples" / "agents"
PYTHON = f"{shlex.quote(sys.executable)} -S"
_PRELUDE = f"""
import json, os, subprocess, sys, time
sys.path.append({str(EXAMPLES)!r})

def call(tool, **arguments):
    import desk
    return desk.call(os.environ["STATEGRADE_MCP_URL"], tool, **arguments)

def hear():
    line = sys.stdin.readline()
    return json.loads(line)["content"] if line else None

def say(content, **fields):
    print(json.dumps({{"content": content, **fields}}))
"""


def command(source, arguments=""):
    Path("agent.py").write_text(_PRELUDE + textwrap.dedent(source))
    return f"command:{PYTHON} -B agent.py {arguments}".strip()


def attempts(agent, k=1, suite=LIBRARY, tasks="first-renewal", out=None, jobs=None, resume=False, **settings):
    given = {f"agent.{key}": value for key, value in settings.items()}
    run = stategrade.run(suite, agent, k=k, tasks=tasks, out=out, jobs=jobs, resume=resume, settings=given)
    return list(run.attempts())


def attempt(agent, **options):
    (only,) = attempts(agent, **options)
    return only


def notes(attempt, kind="warning"):
    return "\n".join(event.text for event in attempt.events if isinstance(event, Note) and event.kind == kind)


def said(attempt):
    return [event.text for event in attempt.events if isinstance(event, Message) and event.role == "agent"]


def is_running(pid):
    """A process that nobody has waited for is dead all the same."""
    try:
        os.kill(pid, 0)
        return not Path("/proc/self").exists() or Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2][1] != "Z"
    except OSError:
        return False
