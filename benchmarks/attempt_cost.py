"""What a graded and stored attempt costs beside its bare tool calls, and on a large database beside a small one.

python benchmarks/attempt_cost.py [-k 20]
"""

import argparse
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import stategrade
from stategrade.api import world_names
from stategrade.core.task import ToolStep
from stategrade.sandbox.stores.database import SqliteDatabase
from stategrade.sandbox.stores.sqlite.template import connect
from stategrade.sandbox.tools.python import format_result

LIBRARY = Path(__file__).parents[1] / "examples" / "library"


def cpu_per_attempt(suite: stategrade.Suite, k: int, folder: Path) -> float:
    """After a first run, so that what is done once for a suite is left out."""
    options = {"state_only": True, "workers": 1}
    stategrade.run(suite, "reference", k=1, out=folder / f"{time.time()}.run", **options)
    start = time.process_time()
    run = stategrade.run(suite, "reference", k=k, out=folder / f"{time.time()}.run", **options)
    seconds, statuses = time.process_time() - start, [attempt.status for attempt in run.attempts()]
    assert set(statuses) == {"passed"}
    return seconds / len(statuses)


def cpu_of_bare_calls(suite: stategrade.Suite, k: int) -> float:
    """Each call checks its arguments, runs on a plain connection and turns its result into text. No more is timed."""
    sandboxes, seconds = suite.runtime.sandboxes, 0.0
    template, tools = sandboxes.store._template, sandboxes._functions
    with closing(connect(template.now)) as connection:
        template.connection.backup(connection)
        connection.execute("pragma foreign_keys = on")
        db = SqliteDatabase(connection, template.now)
        for task in suite.tasks:
            connection.executescript("begin; pragma defer_foreign_keys = on")
            for table, rows in suite.runtime.rules[task.id].start.items():
                for row in rows:
                    db.insert(table, **row)
            calls = [step for step in task.solution if isinstance(step, ToolStep) and not step.fails]
            for repeat in range(k + 1):
                connection.execute("savepoint attempt")
                start = time.process_time()
                for step in calls:
                    try:
                        tools[step.tool].run(db, step.arguments).send(None)
                    except StopIteration as end:
                        format_result(end.value)
                seconds += (time.process_time() - start) * bool(repeat)  # the first compiles the statements
                connection.execute("rollback to attempt")
            connection.rollback()
    return seconds / k / len(suite.tasks)


def attempts_a_second(name: str, k: int, folder: Path) -> float:
    start = time.perf_counter()
    run = stategrade.run(name, "reference", k=k, state_only=True, out=folder / f"{time.time()}.run")
    seconds = time.perf_counter() - start
    return run.report()["attempts"] / seconds


def library_with(rows: int, folder: Path) -> stategrade.Suite:
    """With that many more rows in the tables that its tasks read and write."""
    suite = Path(shutil.copytree(LIBRARY, folder / f"library-{rows}"))
    with closing(sqlite3.connect(suite / "library.db")) as db, db:
        db.executescript((suite / "schema.sql").read_text())
        numbers = [(n,) for n in range(10_000, 10_000 + rows // 2)]
        db.executemany("insert into members values ('X-' || ?1, 'Reader ' || ?1, '1990-01-01')", numbers)
        db.executemany(
            "insert into loans (id, card, title, due) values (?1, 'X-' || ?1, 'A book', '2026-04-01')", numbers
        )
        db.execute("create index loans_by_card on loans (card)")  # else the tools' own queries scan the table
    (suite / "suite.yaml").write_text((suite / "suite.yaml").read_text().replace("schema.sql", "library.db"))
    return stategrade.load(suite)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", type=int, default=20)
    k = parser.parse_args().k
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print("The agent is `reference` (scripted). Times are CPU.")
        for name in world_names():
            suite = stategrade.load(name)
            whole, bare = cpu_per_attempt(suite, k, folder), cpu_of_bare_calls(suite, k)
            print(f"{name:<10} attempt {whole * 1e3:.2f} ms, bare calls {bare * 1e3:.2f} ms: {whole / bare:.1f} times")
        small, large = (cpu_per_attempt(library_with(rows, folder), 50 * k, folder) for rows in (2_000, 200_000))
        print(f"2,000 rows {small * 1e3:.2f} ms, 200,000 rows {large * 1e3:.2f} ms: {large / small:.2f} times")
        rate = attempts_a_second("retail", 10 * k, folder)
        print(f"retail at k = {10 * k}, on every core, start-up included: {rate:,.0f} attempts a second")


if __name__ == "__main__":
    main()
