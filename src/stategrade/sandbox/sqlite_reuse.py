"""A database in memory that can be put back to a task's start, or to the suite's, by the rows that were touched."""

import sqlite3
from contextlib import closing
from functools import cached_property
from typing import Any
from uuid import uuid4

from stategrade.sandbox.database import quote
from stategrade.sandbox.sqlite_collations import StandIns
from stategrade.sandbox.sqlite_schema import StoredTable
from stategrade.sandbox.sqlite_template import Template, connect
from stategrade.sandbox.sqlite_tracking import Images, Tracker, at_address, from_json
from stategrade.sandbox.stores import StartRows

_LARGEST_SHARED = 2**29  # bytes; a database that several connections share cannot grow past twice this
_STEPS_BETWEEN_BREATHS = 1_000_000
_INFINITIES = ("inf", "-inf")  # an image does not tell these numbers from that text


class Reusable:
    """Reading and putting back have connections of their own, because a pragma would throw compiled statements away."""

    def __init__(self, template: Template) -> None:
        source = template.connection
        (size,) = source.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()
        self._is_shared = size < _LARGEST_SHARED and not template.virtual.tables and not template.unreadable
        self._name = f"file:/stategrade-{uuid4().hex}?vfs=memdb" if self._is_shared else ":memory:"
        self._connections: list[sqlite3.Connection] = []
        self.stand_ins = StandIns(template.collations, shares_order=False)
        self.template, self.connection = template, self._connect(template)
        _copy(template, self.connection)
        self.connection.execute(f"pragma foreign_keys = {template.foreign_keys}")
        self.tracker = Tracker(self.connection, source, template.ordinary)
        self.start: StartRows | None = None  # the task's rows that it holds
        self.is_spoilt = False  # by something that putting rows back would not undo
        self._triggers = source.execute("select name, sql from sqlite_schema where type = 'trigger'").fetchall()
        self._has_counters = bool(
            source.execute("select 1 from sqlite_schema where name = 'sqlite_sequence'").fetchall()
        )
        self._suites_counters = self._tasks_counters = self._counters()

    @cached_property
    def reader(self) -> sqlite3.Connection | None:
        if not self._is_shared:
            return None
        reader = self._connect(self.template)
        reader.execute("pragma query_only = on")
        return reader

    @property
    def may_be_reused(self) -> bool:
        return self._is_shared and not self.is_spoilt and not self.connection.in_transaction

    def began_with(self, start: StartRows | None) -> None:
        self.tracker.mark_start()
        self.start, self._tasks_counters = start, self._counters()

    def rewind(self, *, to_task: bool) -> bool:
        """False if it cannot be done, and the database is of no more use."""
        try:
            images = self.tracker.rewind(to_mark=to_task)
            counters = self._tasks_counters if to_task else self._suites_counters
            if any(images.values()) or counters != self._counters():
                self._write(images, counters)
        except (sqlite3.Error, ValueError):
            return False
        self.start = self.start if to_task else None
        return True

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    @cached_property
    def _writer(self) -> sqlite3.Connection:
        writer = self._connect(self.template)
        writer.execute("pragma foreign_keys = off")
        return writer

    def _connect(self, template: Template) -> sqlite3.Connection:
        self._connections.append(connection := connect(template.now, self._name, timeout=0))
        self.stand_ins.register(connection)
        connection.set_progress_handler(lambda: None, _STEPS_BETWEEN_BREATHS)  # lets Ctrl-C and time limits in
        return connection

    def _counters(self) -> list[Any]:
        return self.connection.execute("select * from sqlite_sequence").fetchall() if self._has_counters else []

    def _write(self, images: Images, counters: list[Any]) -> None:
        writer = self._writer
        writer.execute("begin")
        with writer:
            for name, _ in self._triggers:
                writer.execute(f"drop trigger {quote(name)}")
            for name, rows in images.items():
                stored = self.template.tables[name]
                writer.executemany(f"delete from {quote(name)} where {at_address(stored.address)}", rows)
                kept = [(*at[: len(_hidden(stored))], *row.values()) for at, row in rows.items() if row is not None]
                if any(value in _INFINITIES for row in kept for value in row):
                    raise ValueError
                if kept:
                    columns = [*_hidden(stored), *stored.table.columns]
                    target = (
                        f"{quote(name)} ({', '.join(map(quote, columns))}) values ({', '.join('?' * len(columns))})"
                    )
                    writer.executemany(f"insert or abort into {target}", (list(map(from_json, row)) for row in kept))
            if self._has_counters:
                writer.execute("delete from sqlite_sequence")
                writer.executemany("insert into sqlite_sequence values (?, ?)", counters)
            for _, definition in self._triggers:
                writer.execute(definition)


def _hidden(stored: StoredTable) -> tuple[str, ...]:
    """The rowid, where no column holds it. Rows come back in its order."""
    return () if stored.key_is_rowid or stored.address == stored.table.key else stored.address


def _copy(template: Template, target: sqlite3.Connection) -> None:
    if not template.uses_wal or not template.tables:
        return template.connection.backup(target)
    pages = bytearray(template.connection.serialize())
    pages[18:20] = b"\1\1"  # a shared database in memory cannot be opened with the mark of a write-ahead log
    with closing(sqlite3.connect(":memory:")) as unmarked:
        unmarked.deserialize(pages)
        return unmarked.backup(target)
