"""Time what stategrade adds to an attempt on each store, at two sizes of database.

python benchmarks/store_overhead.py STORE... [--rows 10000 1000000] [--attempts 20] [--pause 2]

A STORE is `sqlite`, or the URL of a PostgreSQL, MySQL or MongoDB server on which databases may be created, as the
.ci/install-* scripts print. MongoDB needs examples/mongodb-store. An attempt makes two calls of Python tools, which
update one row and add one. Overhead is all of it: taking a copy, the calls with their changes, grading, and handing the
copy back. With no pause, every attempt waits for its copy. With one, as when a model is thinking, a store may make
copies meanwhile. CPU is this process's, without the database server's.
"""

import argparse
import asyncio
import os
import secrets
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import mean
from urllib.parse import urlsplit

import stategrade
from stategrade.core.attempt import Transcript

TABLES = [
    "create table orders (id integer primary key, status varchar(20), total numeric(10, 2), code varchar(40))",
    "create table refunds (order_id integer primary key, amount int, foreign key (order_id) references orders (id))",
]
FILL = """
    insert into orders with d (n) as ({digits})
    select n + 1, 'paid', n % 9000 / 100.0, 'a code of about thirty letters'
    from (select {number} as n from {tables}) numbers where n < {rows}
"""
SQL_TOOLS = """
from stategrade import tool

@tool
def cancel(db):
    db.execute("update orders set status = 'cancelled' where id = 7")

@tool
def refund(db):
    db.execute("insert into refunds values (7, 5)")
"""
MONGODB_TOOLS = """
from pymongo import MongoClient
from stategrade import tool

@tool
def cancel(db):
    with MongoClient(db.address.url) as client:
        client.get_database().orders.update_one({"_id": 7}, {"$set": {"status": "cancelled"}})

@tool
def refund(db):
    with MongoClient(db.address.url) as client:
        client.get_database().refunds.insert_one({"_id": 7, "amount": 5})
"""
TASK = """
request: Cancel order 7.
expect:
  - {update: orders, where: {%s: 7}, values: {status: cancelled}}
  - {insert: refunds, values: {%s: 7, amount: 5}}
"""


def list_statements(rows: int) -> list[str]:
    """Return SQL that every dialect takes."""
    places = range(len(str(rows - 1)))
    fill = FILL.format(
        digits=" union all ".join(f"select {digit}" for digit in range(10)),
        number=" + ".join(f"d{place}.n * {10**place}" for place in places),
        tables=", ".join(f"d d{place}" for place in places),
        rows=rows,
    )
    return [*TABLES, fill]


@contextmanager
def fill_sqlite(folder: Path, rows: int) -> Iterator[str]:
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        db.executescript(";".join(list_statements(rows)))
    yield "shop.db"


@contextmanager
def fill_postgres(server: str, name: str, url: str, rows: int) -> Iterator[str]:
    import psycopg

    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"create database {name}")
        try:
            with psycopg.connect(url, autocommit=True) as source:
                for statement in (*list_statements(rows), "vacuum analyze"):
                    source.execute(statement)
            yield url
        finally:
            admin.execute(f"drop database {name} with (force)")


@contextmanager
def fill_mysql(server: str, name: str, url: str, rows: int) -> Iterator[str]:
    import pymysql

    parts = urlsplit(server)
    login = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    with pymysql.connect(**login, autocommit=True) as connection, connection.cursor() as admin:
        admin.execute(f"create database {name}")
        try:
            for statement in (f"use {name}", *list_statements(rows)):
                admin.execute(statement)
            yield url
        finally:
            admin.execute(f"drop database {name}")


@contextmanager
def fill_mongodb(server: str, name: str, url: str, rows: int) -> Iterator[str]:
    import pymongo

    with pymongo.MongoClient(server) as client:
        try:
            order = {"status": "paid", "code": "a code of about thirty letters"}
            client[name].orders.insert_many({"_id": n + 1, "total": n % 9000 / 100, **order} for n in range(rows))
            client[name].refunds.insert_one({"_id": 1, "amount": 1})
            yield url
        finally:
            client.drop_database(name)


SERVERS = {"postgresql": fill_postgres, "mysql": fill_mysql, "mongodb": fill_mongodb}


async def time_attempts(suite: stategrade.Suite, count: int, pause: float) -> float:
    (task,), runtime, seconds = suite.tasks, suite.runtime, []
    for _ in range(count):
        began = time.perf_counter()
        async with runtime.sandbox(task) as sandbox:
            for tool in ("cancel", "refund"):
                await sandbox.call(tool, {})
            verdict = await runtime.grade(task, sandbox, Transcript([], await sandbox.changes(), "agent_done"), None)
            assert verdict.passed, verdict
            await asyncio.sleep(pause)
        seconds.append(time.perf_counter() - began - pause)
    return mean(seconds)


async def measure(folder: Path, count: int, pause: float) -> list[float]:
    began, suite = time.perf_counter(), stategrade.load(folder)
    async with suite.runtime.open_for_run(suite.tasks):
        prepared, cpu = time.perf_counter() - began, time.process_time()
        rushed = await time_attempts(suite, count, 0)
        cpu = (time.process_time() - cpu) / count
        return [prepared, rushed, await time_attempts(suite, count, pause) if pause else rushed, cpu]


def measure_store(store: str, rows: int, count: int, pause: float) -> list[float]:
    name, kind = f"benchmark_{secrets.token_hex(4)}", store.partition(":")[0]
    url = urlsplit(store)._replace(path=f"/{name}").geturl()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "suite.yaml").write_text("database: ${BENCHMARK}\ntools: tools.py\ntasks: task.yaml\nsettle_time: 0")
        (folder / "tools.py").write_text(MONGODB_TOOLS if kind == "mongodb" else SQL_TOOLS)
        (folder / "task.yaml").write_text(TASK % (("_id", "_id") if kind == "mongodb" else ("id", "order_id")))
        with fill_sqlite(folder, rows) if kind == "sqlite" else SERVERS[kind](store, name, url, rows) as database:
            os.environ["BENCHMARK"] = database
            return asyncio.run(measure(folder, count, pause))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stores", nargs="+")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--attempts", type=int, default=20)
    parser.add_argument("--pause", type=float, default=2)
    options = parser.parse_args()
    print("".join(f"{title:>12}" for title in ("ms", "rows", "preparing", "no pause", "with pause", "CPU", "load")))
    for store in options.stores:
        for rows in options.rows:
            figures = "".join(f"{s * 1000:12,.1f}" for s in measure_store(store, rows, options.attempts, options.pause))
            print(f"{store.partition(':')[0]:>12}{rows:12,}{figures}{os.getloadavg()[0]:12.1f}", flush=True)


if __name__ == "__main__":
    main()
