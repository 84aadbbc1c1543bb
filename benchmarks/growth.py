"""CPU time and memory at ten times the usual size, as ratios, for each kind of input. About 10 is linear.

python benchmarks/growth.py [--scale 1] [--only WORD]

Each measurement is a fork of this process, so that imports are not counted. It exits with 1 if a ratio is over 20.
"""

import argparse
import asyncio
import json
import logging
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import stategrade
from stategrade.agents.scripted import ReplayAgent
from stategrade.core.events import Message
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.episode.judge import parse_decision
from stategrade.episode.state import AttemptState
from stategrade.episode.users.scripted.user import ScriptedUser
from stategrade.models.prices import read_prices
from stategrade.results.exchange.importing import import_results

Work = Callable[[], object]
LIBRARY = Path(__file__).parents[1] / "examples" / "library"
MOST_RATIO = 20
_BYTES_IN_RSS = 1 if sys.platform == "darwin" else 1024
_LEAST_MIB = 2  # below this, memory is the allocator's noise
_SCHEMA = "create table notes (id integer primary key, parent integer references notes, body text);\n"
_TOOLS = '''
from stategrade import Database, tool

@tool
def note(db: Database, body: str) -> dict:
    """Keep a note."""
    return db.insert("notes", body=body)
'''
_TASK = "request: Note this.\nexpect:\n  - insert: notes\n    values: {body: café}\n"


def saved(name: str, pieces) -> Path:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open(name, "w", encoding="utf-8") as file:
        file.writelines(pieces)
    return Path(name)


def suite(files: dict[str, str]) -> Work:
    settings = "database: schema.sql\ntools: tools.py\nknowledge: kb\n"
    usual = {"suite.yaml": settings, "schema.sql": _SCHEMA, "tools.py": _TOOLS, "kb/a.md": "A", "tasks/t.yaml": _TASK}
    for name, text in (usual | files).items():
        saved(name, [text])
    return lambda: stategrade.load(".")


def played(steps: list[dict], files: dict[str, str] | None = None) -> Work:
    suite(files or {})
    saved("steps.jsonl", [json.dumps({"task": "t", "steps": steps})])
    return lambda: stategrade.run(".", "replay:steps.jsonl", out="a.run")


def imported(name: str, pieces) -> Work:
    file = saved(name, pieces)
    return lambda: import_results(file, Path("a.run"))


def turns(calls: int, result: str) -> list[dict]:
    asked = [{"id": f"c{n}", "function": {"name": "find", "arguments": json.dumps({"id": n})}} for n in range(calls)]
    answers = [{"role": "tool", "tool_call_id": call["id"], "content": result} for call in reversed(asked)]
    return [{"role": "user", "content": "Find them."}, {"role": "assistant", "tool_calls": asked}, *answers]


def their_lines(n: int) -> Work:
    result = json.dumps([{"id": row, "status": "open", "note": "A row of a table."} for row in range(18)])
    call = {"tool_calls": [{"id": "c", "name": "find", "arguments": {"id": 1}}]}
    messages = [call, {"id": "c", "name": "find", "content": result}] * 19  # 26 KB
    lines = (
        {
            "uid": f"t{i // 20}",
            "messages": messages,
            "test_result": {"result": True},
            "metadata": {"repetition": i % 20},
        }
        for i in range(n)
    )
    return imported("r.jsonl", (json.dumps(line) + "\n" for line in lines))


def tau(n: int) -> Work:
    trials = [{"task_id": i, "reward": 1, "trial": 0, "traj": turns(8, "x" * 300)} for i in range(n)]
    return imported("r.json", [json.dumps(trials, indent=2)])


def replays(n: int) -> Work:
    steps = [{"tool": "note", "arguments": {"body": "café"}}] * 10
    file = saved("steps.jsonl", (json.dumps({"task": f"t{i}", "steps": steps}) + "\n" for i in range(n)))
    return lambda: ReplayAgent(file, [f"t{i}" for i in range(n)])


def prices(n: int) -> Work:
    file = saved("prices.yaml", (f"model-{i}: {{input: 0.5, output: 1.5}}\n" for i in range(n)))
    return lambda: read_prices(file)


def scenario(n: int) -> Work:
    file = saved("scenario.yaml", (f"- id: {i}\n  name: Row {i}\n  open: true\n  tags: [a, b]\n" for i in range(n)))
    return lambda: YamlDocument(file, typed=True)


def expected_rows(n: int) -> Work:
    entries = "".join(f"  - {{insert: notes, values: {{id: {i + 2}, parent: {i + 1}}}}}\n" for i in range(n))
    return played([], {"tasks/t.yaml": f"{_TASK}{entries}"})


def changed_rows(n: int) -> Work:
    rows = "insert into notes default values;\n" * n
    trigger = "create trigger spill after insert on notes begin update notes set body = 'spoilt'; end;"
    return played([{"tool": "note", "arguments": {"body": "x"}}], {"schema.sql": _SCHEMA + rows + trigger})


def said(unit: str, end: str = " Shall I go ahead for a fee of $5?") -> Callable[[int], Work]:
    def prepare(n: int) -> Work:
        task, state = stategrade.load(LIBRARY).tasks[0], AttemptState()
        text = "".join(map(unit.format, range(n // len(unit)))) + end
        state.events += [Message("user", task.request), Message("agent", text)]
        return lambda: (asyncio.run(ScriptedUser(task, 0).answer(state)), parse_decision(text))

    return prepare


def listed(text: str) -> str:
    return "- " + text.replace("\n", "\n  ").rstrip(" ")


# The usual size, and what writes an input of a given size and returns the work on it.
CASES: dict[str, tuple[int, Callable[[int], Work]]] = {
    "task files": (500, lambda n: suite({f"tasks/{i}.yaml": _TASK for i in range(n)})),
    "tasks in one file": (500, lambda n: suite({"tasks/t.yaml": listed(_TASK) * n})),
    "tasks that merge an anchor": (
        500,
        lambda n: suite({"tasks/t.yaml": listed(f"&first\n{_TASK}") + "- {<<: *first, request: Again}\n" * n}),
    ),
    "entries of one `expect`": (200, expected_rows),
    "SQL statements": (10_000, lambda n: suite({"schema.sql": _SCHEMA + "insert into notes default values;\n" * n})),
    "rows of one SQL statement, with semicolons": (
        10_000,
        lambda n: suite({"schema.sql": f"{_SCHEMA}insert into notes (body) values " + "('a; b'),\n" * n + "('');"}),
    ),
    "sections of an article": (5000, lambda n: suite({"kb/a.md": "# Fees\nA lost book costs twelve dollars.\n" * n})),
    "rows of a ThinkingBox scenario": (2000, scenario),
    "models in a price table": (1000, prices),
    "lines of a replay": (1000, replays),
    "ThinkingBox results, 26 KB a line": (1014, their_lines),
    "τ-bench trials": (460, tau),
    "CSV rows": (
        1014,
        lambda n: imported("r.csv", ["task;passed;cost_usd\n", *(f"t{i // 20};yes;0,25\n" for i in range(n))]),
    ),
    "calls in one imported reply": (
        2000,
        lambda n: imported("r.jsonl", [json.dumps({"task": "t", "passed": True, "messages": turns(n, "x")})]),
    ),
    "characters of an argument and its result": (
        400_000,
        lambda n: played([{"tool": "note", "arguments": {"body": "x" * n}}]),
    ),
    "rows that one call changes": (1000, changed_rows),
    "calls in an attempt": (100, lambda n: played([{"tool": "note", "arguments": {"body": "x"}}] * n)),
    "characters of an agent's message: prose": (20_000, said("The loan is due in March, and has no fee. ")),
    "characters of an agent's message: questions": (20_000, said("Which of the {0} would you like? Is ${0} okay?\n")),
    "characters of an agent's message: digits": (20_000, said("1,")),
    "characters of an agent's message: blank lines": (20_000, said(" \n")),
}


def in_a_fork(work: Work) -> tuple[float, float]:
    """Its CPU seconds, and the MiB by which it raised the peak."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
            work()
            grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
            os.write(writing, json.dumps([time.process_time() - start, grown * _BYTES_IN_RSS / 2**20]).encode())
        except BaseException:
            logging.exception("the work failed")
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as answer:
        seconds, memory = json.load(answer)
    os.waitpid(child, 0)
    return seconds, memory


def measured(prepare: Callable[[int], Work], size: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return in_a_fork(prepare(size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="times the usual sizes")
    parser.add_argument("--only", default="", help="the cases whose name has this in it")
    options, worst = parser.parse_args(), 0.0
    print(f"{'':<46}{'usual':>8}{'CPU s':>8}{'at 10x':>8}{'ratio':>7}{'MiB':>7}{'at 10x':>8}{'ratio':>7}")
    for name, (usual, prepare) in CASES.items():
        if options.only not in name:
            continue
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            prepare(5)()  # for what it imports
        size = round(usual * options.scale)
        (seconds, memory), (longer, more) = measured(prepare, size), measured(prepare, size * 10)
        ratios = longer / seconds, more / max(memory, _LEAST_MIB)
        worst = max(worst, *ratios)
        figures = f"{seconds:8.2f}{longer:8.2f}{ratios[0]:7.1f}{memory:7.0f}{more:8.0f}{ratios[1]:7.1f}"
        print(f"{name:<46}{size:8,}{figures}", flush=True)
    sys.exit(worst > MOST_RATIO)


if __name__ == "__main__":
    main()
