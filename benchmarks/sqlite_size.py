"""Measure what a large SQLite file costs: memory at each -j, and the CPU of an attempt through a server.

python benchmarks/sqlite_size.py [memory] [cpu] [commands] [--megabytes N]

Each is a command of its own, with a scripted agent that reads a row, updates it and adds another.
memory    The command's peak resident memory, plus the growth of any tmpfs, at 200 MB. Servers' own memory is left out.
cpu       The CPU of one more attempt, in all processes, the server's included: at 50 MB, and at 300 tables.
commands  The time and memory of each command on a file of 5 GB. It needs 17 GB of disk, and runs only if it is named.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil

import stategrade

SERVER = Path(__file__).parents[1] / "tests" / "support" / "backend_server.py"
BACKENDS = {
    "Python tools": {"tools": "tools.py"},
    "a server": {"server": {"command": ["{python}", "-I", str(SERVER), "{database_path}"]}, "settle_time": 0},
}
CALLS = [
    "select status from orders where id = 7",
    "update orders set status = 'cancelled' where id = 7",
    "insert into refunds (order_id, amount) values (7, 5)",
]
FILES = {
    "tools.py": "from stategrade import tool\n\n@tool\ndef sql(db, statement: str):\n    return db.all(statement)\n",
    "task.yaml": json.dumps({"request": "Cancel order 7.", "solution": [{"sql": {"statement": c}} for c in CALLS]}),
    "agent.py": f"""import asyncio, os

async def run(episode):
    for statement in {CALLS}:
        await episode.call("sql", {{"statement": statement}})
    await asyncio.sleep(float(os.environ["PAUSE"]))
""",
}
ROWS_PER_MEGABYTE = 5050


@dataclass
class Cost:
    seconds: float
    cpu: float
    megabytes: float


def make_suite(folder: Path, megabytes: int, tables: int = 2) -> None:
    (folder / "shop.db").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        db.executescript(f"""
            pragma journal_mode = off; pragma synchronous = off;
            create table orders (id integer primary key, status text, total real, code text);
            create table refunds (id integer primary key, order_id integer references orders, amount real);
            with recursive s (n) as (select 1 union all select n + 1 from s limit {megabytes * ROWS_PER_MEGABYTE + 10})
            insert into orders select n, 'paid', n % 9000 / 100.0, hex(zeroblob(82)) || n from s;
        """)
        for n in range(tables - 2):
            db.execute(f"create table t{n} (id integer primary key, code text unique, amount real)")
            db.executemany(f"insert into t{n} values (?1, ?1, ?1)", [(row,) for row in range(20)])
        db.commit()
    for name, text in FILES.items():
        (folder / name).write_text(text)


def use_backend(folder: Path, backend: str) -> None:
    (folder / "suite.yaml").write_text(json.dumps({"database": "shop.db", "tasks": "task.yaml", **BACKENDS[backend]}))


def measure(folder: Path, *arguments: object, pause: float = 0, typed: str = "") -> Cost:
    command, began = [sys.executable, "-m", "stategrade", *map(str, arguments)], time.perf_counter()
    shared = most_shared = psutil.virtual_memory().shared
    log = (folder / "log").open("w")
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": log, "text": True}
    with log, subprocess.Popen(command, cwd=folder, env=os.environ | {"PAUSE": str(pause)}, **streams) as process:
        process.stdin.write(typed)
        process.stdin.close()
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            most_shared = max(most_shared, psutil.virtual_memory().shared)
            time.sleep(0.1)
    _, status, usage = ended
    assert os.waitstatus_to_exitcode(status) == 0, (folder / "log").read_text()
    megabytes = (usage.ru_maxrss * 1024 + most_shared - shared) / 1e6
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes)


def run(folder: Path, attempts: int, jobs: int, pause: float = 0, *, resume: bool = False) -> Cost:
    if not resume:
        (folder / "a.run").unlink(missing_ok=True)
    flags = ["--agent", "python:agent:run", "-k", attempts, "-j", jobs, "--out", "a.run"]
    cost = measure(folder, "run", ".", *flags, pause=pause)
    assert [attempt.status for attempt in stategrade.open_run(folder / "a.run").attempts()] == ["passed"] * attempts
    return cost


def measure_memory(folder: Path, megabytes: int = 200) -> None:
    make_suite(folder, megabytes)
    for backend in BACKENDS:
        use_backend(folder, backend)
        one, many = run(folder, 2, 1).megabytes, run(folder, 32, 32, pause=20).megabytes  # so that all 32 overlap
        print(f"{megabytes} MB, {backend}: {one:.0f} MB at -j 1, {many:.0f} MB at -j 32: {many / one:.2f} times")


def measure_cpu(folder: Path, megabytes: int = 50) -> None:
    for label, shape in {"2 tables": (0, 2), f"{megabytes} MB": (megabytes, 2), "300 tables": (0, 300)}.items():
        make_suite(folder, *shape)
        use_backend(folder, "a server")
        more = 12 if shape[0] else 40
        print(
            f"{label}, a server: {(run(folder, 1 + more, 1).cpu - run(folder, 1, 1).cpu) / more:.3f} CPU s an attempt"
        )


def measure_commands(folder: Path, megabytes: int = 5000) -> None:
    def show(label: str, cost: Cost) -> None:
        print(f"{label:30} {cost.seconds:6.0f} s {cost.cpu:6.0f} CPU s {cost.megabytes:6.0f} MB", flush=True)

    make_suite(folder, megabytes)
    print(f"{(folder / 'shop.db').stat().st_size / 1e6:,.0f} MB")
    show("new --database", measure(folder, "new", "made", "--database", "shop.db"))
    use_backend(folder, "a server")
    show("run, a server", run(folder, 1, 1))
    use_backend(folder, "Python tools")
    show("run, Python tools", run(folder, 2, 1))
    show("resume", run(folder, 20, 1, resume=True))
    show("regrade", measure(folder, "regrade", "a.run"))
    typed = "".join(json.dumps({"tool": "sql", "arguments": {"statement": call}}) + "\n" for call in CALLS)
    show("play", measure(folder, "play", ".", "task", typed=typed))
    show("audit", measure(folder, "audit", "."))


def main() -> None:
    parts = {"memory": measure_memory, "cpu": measure_cpu, "commands": measure_commands}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["memory", "cpu"])
    parser.add_argument("--megabytes", type=int)
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
            parts[part](Path(folder), *filter(None, [options.megabytes]))


if __name__ == "__main__":
    main()
