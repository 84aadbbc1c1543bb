"""What a run pays for waiting for late writes, in settle times. One wait after another would cost one for each attempt.

python benchmarks/late_writes.py [-k 40] [-j 2]
"""

import argparse
import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import stategrade

SETTLE_TIME, DELAY = 3, 2  # seconds
SCHEMA = "create table orders (id integer primary key, status text); insert into orders values (1, 'paid');"
TASK = "request: Cancel order 1.\nexpect: [{update: orders, where: {id: 1}, values: {status: cancelled}}]\n"


def cancel(path: str) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("update orders set status = 'cancelled'")


def does_nothing(episode) -> None:
    """Take no more of a slot than `cancels_later` does."""


def cancels_later(episode) -> None:
    threading.Timer(DELAY, cancel, [episode.database_path]).start()


def seconds_of_run(agent, settle_time: float, k: int, jobs: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "tasks").mkdir()
        (folder / "tasks/cancel.yaml").write_text(TASK)
        (folder / "schema.sql").write_text(SCHEMA)
        (folder / "suite.yaml").write_text(f"database: schema.sql\nsettle_time: {settle_time}\n")
        start = time.perf_counter()
        run = stategrade.run(folder, agent, k=k, jobs=jobs, out=folder / "late.run")
        seconds = time.perf_counter() - start
        assert [attempt.status for attempt in run.attempts()] == ["passed" if agent is cancels_later else "failed"] * k
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", type=int, default=40)
    parser.add_argument("-j", type=int, default=2)
    given = parser.parse_args()
    seconds_of_run(does_nothing, 0, 1, 1)  # so that neither run pays for imports
    without = seconds_of_run(does_nothing, 0, given.k, given.j)
    waiting = seconds_of_run(cancels_later, SETTLE_TIME, given.k, given.j)
    print(f"{given.k} attempts at -j {given.j}: {without:.1f} s with no wait, {waiting:.1f} s with {SETTLE_TIME} s")
    paid, in_slots = (waiting - without) / SETTLE_TIME, given.k / given.j
    print(f"The run paid for {paid:.1f} waits. Attempts that kept their slots would pay for {in_slots:.0f}.")


if __name__ == "__main__":
    main()
