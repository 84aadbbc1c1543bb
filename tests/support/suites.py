"""Small suites, and ways to play them."""

import itertools
import json
import shutil
import textwrap
from pathlib import Path

import stategrade

ROOT = Path(__file__).parents[2]
LIBRARY = ROOT / "examples" / "library"
SQL_TOOL = '''
from stategrade import Database, ToolError, tool

@tool
def sql(db: Database, statement: str) -> int:
    """Run a statement."""
    return db.execute(statement)
'''
_numbers = itertools.count()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
    return folder


def make_suite(schema, task, *, settings="", tools="", files=None):
    """A suite in the working folder with one task, `t`, and a tool that runs any statement."""
    return write(
        Path(f"suite{next(_numbers)}"),
        {
            "suite.yaml": "database: schema.sql\ntools: tools.py\nnow: 2026-03-02T09:00:00Z\n"
            + textwrap.dedent(settings),
            "schema.sql": schema,
            "tools.py": SQL_TOOL + textwrap.dedent(tools),
            "tasks/t.yaml": "request: Please do it.\n" + textwrap.dedent(task),
            **(files or {}),
        },
    )


def copy_of_library():
    return Path(shutil.copytree(LIBRARY, f"library{next(_numbers)}"))


def step(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


def replay_file(lines):
    path = Path(f"replay{next(_numbers)}.jsonl")
    path.write_text("".join(json.dumps({"task": task, "steps": steps}) + "\n" for task, steps in lines))
    return path


def replay(suite, *attempts, task="t", **options):
    """An attempt for each list of steps. A step that is text is a statement. One that says nothing gets a reply."""
    lines = [(task, [step("sql", statement=s) if isinstance(s, str) else s for s in steps]) for steps in attempts]
    for _, steps in lines:
        steps += [] if any("say" in each for each in steps) else [{"say": "That is all."}]
    return list(stategrade.run(suite, f"replay:{replay_file(lines)}", **options).attempts())


def verdicts(suite, *attempts, **options):
    return [attempt.status for attempt in replay(suite, *attempts, **options)]


def found(attempt):
    return sorted((finding.kind, finding.table, finding.field or "") for finding in attempt.findings)


def ask_model(provider, task="first-renewal", suite=LIBRARY, agent="openai/agent", **options):
    """One attempt by the provider's model `agent`."""
    base = {"k": 1, "tasks": task, "user": "scripted"} | (
        {"base_url": provider.url} if agent.startswith("openai/") else {}
    )
    (attempt,) = stategrade.run(suite, agent, **base | options).attempts()
    return attempt
