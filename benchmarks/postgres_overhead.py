"""Times what stategrade adds to an attempt on PostgreSQL, at two sizes of database.

python benchmarks/postgres_overhead.py URL [--rows 10000 1000000] [--attempts 20] [--pause 2]

URL is a server on which databases may be created, such as the one that .ci/install-postgres prints. An attempt makes
two calls of Python tools, which update one row and add one. Overhead is all of it: taking a clone, the calls with their
changes, grading, and handing the clone back. With no pause, every attempt waits for its clone to be made. With one, as
when a model is thinking, clones are made meanwhile. A full read shows the least that grading by comparison would cost.
"""

import argparse
import asyncio
import os
import secrets
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median
from urllib.parse import urlsplit

import psycopg

import stategrade
from stategrade.core.attempt import Transcript

SCHEMA = """
    create table orders (id serial primary key, status text, total numeric(10, 2), placed timestamptz, details jsonb);
    create table refunds (id serial primary key, order_id integer references orders, amount numeric(10, 2));
    insert into orders (status, total, placed, details)
    select 'paid', n % 9000 / 100.0, '2026-01-01'::timestamptz + n * interval '1s',
        jsonb_build_object('code', md5(n::text))
    from generate_series(1, {rows}) n;
"""
FILES = {
    "suite.yaml": "database: ${BENCHMARK_DATABASE}\ntools: tools.py\ntasks: task.yaml\n",
    "tools.py": "from stategrade import tool\n\n@tool\ndef sql(db, statement: str):\n    return db.all(statement)\n",
    "task.yaml": """
        request: Cancel order 7.
        expect:
          - {update: orders, where: {id: 7}, values: {status: cancelled}}
          - {insert: refunds, values: {order_id: 7, amount: 5}}
    """,
}
CALLS = ("update orders set status = 'cancelled' where id = 7", "insert into refunds (order_id, amount) values (7, 5)")
# By the server's own count, of which one view has the part that is not yet in the other.
ROWS_READ = """
    select sum(s.seq_tup_read + s.idx_tup_fetch + x.seq_tup_read + x.idx_tup_fetch)::int as n
    from pg_stat_user_tables s join pg_stat_xact_user_tables x using (relid)
"""


async def attempts(suite: stategrade.Suite, count: int, pause: float) -> dict[str, list[float]]:
    (task,), backend, measured = suite.tasks, suite.runtime, defaultdict(list)
    for _ in range(count):
        began = time.perf_counter()
        async with backend.sandbox(task) as sandbox:
            ready = time.perf_counter()
            for statement in CALLS:
                await sandbox.call("sql", {"statement": statement})
            called = time.perf_counter()
            verdict = await backend.grade(task, sandbox, Transcript([], await sandbox.changes(), "agent_done"), None)
            graded = time.perf_counter()
            assert verdict.passed
            measured["rows read"].append((await sandbox.call("sql", {"statement": ROWS_READ})).json()[0]["n"])
            await asyncio.sleep(pause)
            leaving = time.perf_counter()
        measured["overhead"].append(graded - began + time.perf_counter() - leaving)
        measured["clone"].append(ready - began)
        measured["calls"].append(called - ready)
        measured["grading"].append(graded - called)
    return measured


async def measure(folder: Path, count: int, pause: float) -> dict[str, str]:
    began, suite = time.perf_counter(), stategrade.load(folder)
    async with suite.runtime.open_for_run(suite.tasks):
        prepared = time.perf_counter() - began
        rushed, paced = await attempts(suite, count, 0), await attempts(suite, count, pause)
    return {
        "preparing, once for a run": milliseconds(prepared),
        "overhead with no pause, mean": milliseconds(mean(rushed["overhead"])),
        f"overhead with a pause of {pause:g} s, mean": milliseconds(mean(paced["overhead"])),
        **{f"  {part}, median": milliseconds(median(paced[part])) for part in ("clone", "calls", "grading")},
        "rows of the tables read, most": str(max(rushed["rows read"] + paced["rows read"])),
    }


def at_size(server: str, rows: int, count: int, pause: float) -> dict[str, str]:
    name = f"benchmark_{secrets.token_hex(4)}"
    url = os.environ["BENCHMARK_DATABASE"] = urlsplit(server)._replace(path=f"/{name}").geturl()
    with psycopg.connect(server, autocommit=True) as admin, tempfile.TemporaryDirectory() as folder:
        admin.execute(f"create database {name}")
        try:
            with psycopg.connect(url, autocommit=True) as source:
                source.execute(SCHEMA.format(rows=rows))
                source.execute("vacuum analyze")
                began = time.perf_counter()
                source.execute("select orders::text from orders").fetchall()
                full_read = time.perf_counter() - began
                ((size,),) = source.execute("select pg_size_pretty(pg_database_size(current_database()))")
            for file, text in FILES.items():
                Path(folder, file).write_text(text)
            figures = asyncio.run(measure(Path(folder), count, pause))
        finally:
            admin.execute(f"drop database {name} with (force)")
    return {"rows": f"{rows:,}", "size": size, **figures, "a full read, for comparison": milliseconds(full_read)}


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--attempts", type=int, default=20)
    parser.add_argument("--pause", type=float, default=2)
    options = parser.parse_args()
    with psycopg.connect(options.url) as server:
        ((version, fsync),) = server.execute("select current_setting('server_version'), current_setting('fsync')")
    load_before = os.getloadavg()[0]
    columns = [at_size(options.url, rows, options.attempts, options.pause) for rows in options.rows]
    load = f"load {load_before:.1f} before and {os.getloadavg()[0]:.1f} after"
    print(f"PostgreSQL {version}, fsync {fsync}; {os.cpu_count()} cores, {load}")
    for label in columns[0]:
        print(f"{label:40}" + "".join(f"{column[label]:>14}" for column in columns))


if __name__ == "__main__":
    main()
