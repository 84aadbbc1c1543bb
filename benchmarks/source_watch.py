"""Measures what guarding and watching the source costs.

Usage: python benchmarks/source_watch.py [POSTGRES_URL]. The server's CPU is counted if it runs on this machine.
"""

import asyncio
import os
import resource
import secrets
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil

import stategrade

SCHEMA = "create table orders (id integer primary key, n integer)"
SECONDS, ATTEMPTS, STARTS = 10, 2000, 40


def cpu(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def start_cost(env):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for _ in range(STARTS):
        subprocess.run([sys.executable, "-c", ""], env=env, check=True)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / STARTS


async def measure(label, database, server_processes=list):
    folder = Path(tempfile.mkdtemp(dir="."))
    (folder / "suite.yaml").write_text(f"database: {database}\ntasks: t.yaml\n")
    (folder / "t.yaml").write_text("request: Hello\nexpect: []\n")
    guard, plain = stategrade.load(folder).runtime.sandboxes._guard, dict(os.environ)
    with guard.around_suite([folder]):
        processes = [psutil.Process(), *psutil.Process().children(), *server_processes()]
        before = cpu(processes)
        await asyncio.sleep(SECONDS)
        share = (cpu(processes) - before) / SECONDS
        before = time.thread_time()
        for _ in range(ATTEMPTS):
            async with guard.stop_on_write():
                with guard.redirect_to_copy(None), guard.redirect_to_copy(None):
                    pass
        each = (time.thread_time() - before) / ATTEMPTS
        start = start_cost(dict(os.environ)) - start_cost(plain)
    print(f"{label}: {share:.1%} of a core, {each * 1000:.2f} ms an attempt, {start * 1000:.1f} ms a Python process")


def measure_postgres(url):
    import psycopg

    name = f"watched_{secrets.token_hex(4)}"
    source = urlsplit(url)._replace(path=f"/{name}").geturl()
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"create database {name}")
        try:
            with psycopg.connect(source) as connection:
                connection.execute(SCHEMA)
            query = "select pid from pg_stat_activity where application_name = 'stategrade' order by backend_start desc"
            asyncio.run(measure("PostgreSQL", source, lambda: [psutil.Process(admin.execute(query).fetchone()[0])]))
        finally:
            admin.execute(f"drop database {name} with (force)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        with closing(sqlite3.connect("shop.db")) as db:
            db.execute(SCHEMA)
        asyncio.run(measure("SQLite", Path("shop.db").absolute()))
        if sys.argv[1:]:
            measure_postgres(sys.argv[1])
