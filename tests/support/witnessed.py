"""A suite whose tool says which process ran it from where, and kills that process when given POISON."""

import os
from pathlib import Path

import stategrade
from support.suites import make_suite

POISON = 13
TOOLS = '''
import os, pathlib, signal, time

HOME, FOLDER = pathlib.Path({home!r}), pathlib.Path(__file__).resolve().parent

@tool
def add(db: Database, n: int) -> None:
    """Add a row."""
    with (HOME / "calls").open("a") as calls:
        print(os.getpid(), n, FOLDER, *sorted(os.listdir(FOLDER)), file=calls)
    if n == {poison}:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep({seconds})
    db.insert("t", n=n)
'''


def witnessed_suite(seconds=0.0):
    tasks = "".join(
        f"- {{id: t{n}, request: Add., expect: [{{insert: t, values: {{n: {n}}}}}], solution: [add: {{n: {n}}}]}}\n"
        for n in (1, 2, 3)
    )
    tools = TOOLS.format(home=str(Path.cwd()), seconds=seconds, poison=POISON)
    return make_suite("create table t (n integer);", "", tools=tools, files={"tasks/t.yaml": tasks})


def callers():
    """The processes that have run the tool, in the order of their first calls."""
    lines = Path("calls").read_text().split("\n")[:-1] if Path("calls").exists() else []
    return list(dict.fromkeys(int(line.split()[0]) for line in lines))


def verdicts(path):
    return [(a.task, a.number, a.status, a.findings, a.events) for a in stategrade.open_run(path).attempts()]


def saved(path):
    try:
        return sum(1 for _ in stategrade.open_run(path).attempts())
    except stategrade.BadInput:
        return 0


def is_running(pid):
    try:
        os.kill(pid, 0)
        return not Path("/proc").is_dir() or Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
