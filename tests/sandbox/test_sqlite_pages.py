"""Compare the changes that are found from a file's pages with a full read of it, whatever is done to the file."""

import os
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import pytest

from stategrade.sandbox.stores.sqlite import comparison
from stategrade.sandbox.stores.sqlite.file import SqliteFileStore
from stategrade.sandbox.stores.sqlite.template import load_template
from stategrade.sandbox.stores.sqlite.tracking import row_to_json

pytestmark = pytest.mark.slow

ROWS = 1500
TABLES = {  # each one's columns and the key of its nth row
    "numbered": ("(k integer primary key, u unique, v)", "(n - 700) * 1000000000000007 / 1000"),
    "twin": ("(k integer primary key, u unique, v)", "n"),
    "keyless": ("(k, u, v)", "n"),
    "texts": (
        "(v, u, k text, primary key (k collate nocase desc)) without rowid",
        "printf('é%d%.*c', n, n % 200, 'x')",
    ),
    "mixed": (
        "(v, k, u real, primary key (u, k)) without rowid",
        "case n % 4 when 0 then -n * n * n when 1 then n + 0.5 when 2 then cast(n as blob) else n % 2 end",
    ),
}
WRITES = [
    "update {t} set v = 'changed' where u = {n}",
    "update {t} set v = randomblob({size}) where u = {n}",
    "update {t} set v = replace(v, 'end', 'END') where u between {n} and {n} + 50",  # only an overflow page changes
    "update or replace {t} set u = {n} + 9 where u = {n}",
    "update or ignore {t} set k = -{n} where u = {n}",
    "delete from {t} where u = {n}",
    "delete from {t} where u between {n} and {n} + 60",
    "replace into {t} (k, u, v) select k, u, 'replaced' from {t} where u between {n} and {n} + 3",
    "insert or ignore into {t} (k, u, v) select u + 5000, u + 0.25, v from {t} where u between {n} and {n} + 40",
    "begin; update {t} set v = zeroblob(900); rollback",
]
OTHERS = [
    "vacuum",
    "pragma wal_checkpoint",
    "pragma wal_checkpoint(restart)",
    "pragma incremental_vacuum",
    "delete from {t}",
    "drop table if exists first",  # with auto_vacuum, another table's root moves
    "create table if not exists extra as select * from {t}",
    "pragma journal_mode = delete; pragma page_size = 2048; vacuum",
    "pragma journal_mode = wal",
    "alter table twin rename to x; alter table numbered rename to twin; alter table x rename to numbered",
    "replace the file",
]


def make_store(random):
    with closing(sqlite3.connect("source.db", isolation_level=None)) as db:
        db.executescript(
            f"pragma page_size = {random.choice([512, 1024])}; pragma auto_vacuum = {random.randrange(3)};"
            f"pragma encoding = '{random.choice(['utf-8', 'utf-16le', 'utf-16be'])}'; pragma synchronous = off;"
            f"pragma secure_delete = off; pragma journal_mode = {random.choice(['wal', 'delete'])};"
            "create table first (a)"
        )
        for name, (columns, key) in TABLES.items():
            db.executescript(
                f'create table "{name}" {columns};'
                f"with recursive s (n) as (select 1 union all select n + 1 from s where n < {ROWS})"
                f" insert into {name} (k, u, v) select {key}, n, printf('%.*cend', iif(n % 40, 9, n * 2), 'v') from s;"
                f"delete from {name} where u between 100 and 200"
            )
    return SqliteFileStore(load_template(Path("source.db"), datetime.now(UTC), shared=True))


def scan(db):
    return Counter(
        (name, repr(row_to_json(zip("kuv", row, strict=True))))
        for name in TABLES
        for row in db.execute(f"select k, u, v from {name}")
    )


def split(changes):
    """Return the removed and the added rows."""
    return tuple(
        Counter((c.table, repr({n: row[n] for n in "kuv"})) for c in changes if c.table in TABLES and (row := side(c)))
        for side in (lambda c: c.before, lambda c: c.after)
    )


def open_as_a_server(path):
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    db.executescript("pragma secure_delete = off; pragma synchronous = off; pragma cache_size = 5")
    return db


@pytest.mark.parametrize("seed", range(int(os.environ.get("STATEGRADE_FUZZ", 6))))
def test_the_changes_are_those_of_a_full_read(seed):
    random = Random(seed)
    store = make_store(random)
    with store.running():
        for _ in range(2):
            with store.copy({}) as copy:
                path = copy.address.path
                db = open_as_a_server(path)
                start, done = scan(db), []
                for _ in range(8):
                    form = random.choice(WRITES if random.random() < 0.8 else OTHERS)
                    values = {
                        "t": random.choice([*TABLES]),
                        "n": random.randrange(ROWS),
                        "size": random.randrange(3000),
                    }
                    done.append(form.format(**values))
                    if form == "replace the file":
                        db.execute("vacuum into ?", [f"{path}.new"])
                        db.close()
                        os.replace(f"{path}.new", path)
                        db = open_as_a_server(path)
                    else:
                        db.executescript(done[-1])
                    now = scan(db)
                    assert split(copy.net_changes()) == (start - now, now - start), done
                db.close()


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_only_the_written_pages_rows_are_compared(mode, monkeypatch):
    store, compare, asked = make_store(Random(0)), comparison._read_rows_only_in, []
    monkeypatch.setattr(comparison, "_read_rows_only_in", lambda *given: asked.append(given) or compare(*given))
    with store.running(), store.copy({}) as copy, closing(open_as_a_server(copy.address.path)) as db:
        db.execute(f"pragma journal_mode = {mode}")
        for table in ("twin", "mixed"):
            db.execute(f"update {table} set v = replace(v, 'end', 'END') where u = 1400")
        assert len(copy.net_changes()) == 2
    assert {stored.table.name for _, stored, *_ in asked} == {"twin", "mixed"}
    assert all(len(addresses) < ROWS / 10 for *_, addresses in asked)


def test_a_file_that_is_overwritten_with_the_same_counters_is_read_anew():
    with closing(sqlite3.connect("source.db")) as db:
        db.executescript("create table t (a, b); insert into t values ('a', 'one')")
    store = SqliteFileStore(load_template(Path("source.db"), datetime.now(UTC), shared=True))
    with store.running(), store.copy({}) as copy:
        path = Path(copy.address.path)
        assert not copy.net_changes()
        path.write_bytes(path.read_bytes().replace(b"one", b"two"))
        assert [change.after for change in copy.net_changes() if change.after] == [{"a": "a", "b": "two"}]
        path.write_bytes(path.read_bytes().replace(b"(a, b)", b"(b, a)"))
        assert {"a": "two", "b": "a"} in [change.after for change in copy.net_changes()]
        with closing(sqlite3.connect(path, 0)) as db:  # no lock is left behind, in either mode
            for mode in ("wal", "delete"):
                assert db.execute(f"pragma journal_mode = {mode}").fetchall() == [(mode,)]
                db.execute("select * from t").fetchall()
                copy.net_changes()


def test_a_writer_that_never_pauses_is_seen_between_its_transactions():
    store, stop = make_store(Random(0)), threading.Event()
    with store.running(), store.copy({}) as copy, closing(open_as_a_server(copy.address.path)) as db:
        db.executescript("pragma journal_mode = wal; pragma wal_autocheckpoint = 20")

        def move_a_row():
            """Each commit leaves exactly one row of each table changed."""
            for n in range(300, 10**9):
                now, last = 300 + n * 37 % 1000, 300 + (n - 1) * 37 % 1000
                moves = (
                    f"update {t} set v = rtrim(v, '!') where u = {last}; update {t} set v = v || '!' where u = {now};"
                    for t in ("twin", "mixed")
                )
                db.executescript(f"begin; {''.join(moves)} commit")
                if stop.is_set():
                    return

        stop.set()
        move_a_row()
        stop.clear()
        (writer := threading.Thread(target=move_a_row)).start()
        try:
            seen = [[(c.table, c.after["u"]) for c in copy.net_changes()] for _ in range(60)]
        finally:
            stop.set()
            writer.join()
    assert all(changes == [("mixed", changes[0][1]), ("twin", changes[0][1])] for changes in seen), seen
    assert len({changes[0] for changes in seen}) > 1
