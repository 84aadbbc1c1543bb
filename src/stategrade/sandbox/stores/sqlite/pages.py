"""Narrow down which rows of a file can differ from the original's, by comparing the two files' pages.

A subtree that a table still has, with the same bytes in all its pages, holds the same rows. So only the rows on the
other pages need to be compared. That is left to SQLite, as is a whole table wherever the pages are in doubt.
"""

import os
import shutil
import sqlite3
import struct
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from stategrade.sandbox.stores.sqlite.btree import MALFORMED, Page, PageFormat

Schema = tuple[list[Any], list[Any]]
Addresses = list[tuple[Any, ...]]  # ranges of rowids, or the keys of a WITHOUT ROWID table

_CHUNK = 2**17  # bytes; two of them fit a processor's cache
_WHOLE_TABLE_SHARE = 4  # once one page in this many has changed, a scan is quicker than look-ups
_TRIES = 3
_DEEPEST = 20  # SQLite's own limit on a b-tree
_WAL_HEADER, _FRAME_HEADER = 32, 24
_WAL_INDEX = struct.Struct("=16xI76xI")  # the last committed frame and the last checkpointed one; see walformat.html
_WAL_INDEX_HEADERS = 96


def _read_schema(connection: sqlite3.Connection) -> Schema:
    """Return the rows of the schema, and the settings that count as part of it."""
    settings = [connection.execute(f"pragma main.{name}").fetchall() for name in ("user_version", "application_id")]
    return connection.execute("select type, name, rootpage, sql from main.sqlite_schema").fetchall(), settings


def uses_wal(connection: sqlite3.Connection) -> bool:
    return connection.execute("pragma main.journal_mode").fetchall() == [("wal",)]


def _find_roots(schema: Schema) -> dict[str, int]:
    return {name: root for kind, name, root, _ in schema[0] if kind == "table" and root}


class OriginalPages:
    """This knows the table and the parent of each page of the original file, which nothing writes to."""

    def __init__(self, descriptor: int, connection: sqlite3.Connection) -> None:
        self.descriptor, self.schema = descriptor, _read_schema(connection)
        self.roots = _find_roots(self.schema)
        self.form = PageFormat(os.pread(descriptor, 100, 0))
        self.count = os.fstat(descriptor).st_size // self.form.size
        self.parents, self.owners = (array("I", [0]) * (self.count + 1) for _ in range(2))
        self.sizes: Counter[int] = Counter()  # by root
        for root in self.roots.values():
            self.owners[root] = root
            for number, page in _walk(root, self.read, self.form, lambda number: False):
                for child in (*page.list_children(), *page.list_overflow_pages()):
                    if self.owners[child]:
                        raise ValueError(f"page {child} is used twice")
                    self.parents[child], self.owners[child] = number, root
                    self.sizes[root] += 1

    def read(self, number: int) -> bytes:
        return os.pread(self.descriptor, self.form.size, (number - 1) * self.form.size)

    def find_differing(self, other: int) -> Iterator[int]:
        """Yield the pages that have other bytes in another file."""
        size, ours, theirs = self.form.size, bytearray(_CHUNK), bytearray(_CHUNK)
        for offset in range(0, self.count * size, _CHUNK):
            length, found = os.preadv(self.descriptor, [ours], offset), os.preadv(other, [theirs], offset)
            if found < length or ours != theirs:
                for at in range(0, length, size):
                    if at + size > found or ours[at : at + size] != theirs[at : at + size]:
                        yield (offset + at) // size + 1


class ChangedPages:
    """This is how a file's pages differ from the original's, during one read transaction."""

    def __init__(
        self, original: OriginalPages, schema: Schema, read: Callable[[int], bytes], differing: Iterable[int]
    ) -> None:
        self._original, self._read = original, read
        self.has_same_schema = schema == original.schema
        self._roots = original.roots if self.has_same_schema else _find_roots(schema)
        self._is_touched = bytearray(original.count + 1)  # the page has changed, or one below it in the original
        self._touched_counts: Counter[int] = Counter()
        for number in differing:
            while 0 < number <= original.count and not self._is_touched[number]:
                self._is_touched[number] = True
                self._touched_counts[original.owners[number]] += 1
                number = original.parents[number]

    def is_intact(self, table: str) -> bool:
        root = self._original.roots.get(table)
        return root is not None and self._roots.get(table) == root and not self._is_touched[root]

    def find_addresses(self, table: str, key_length: int) -> tuple[Addresses, Addresses] | None:
        """Return where a table may have rows of its own, in the file and in the original. None means anywhere."""
        original = self._original
        root, shared = original.roots[table], set()
        if self._touched_counts[root] * _WHOLE_TABLE_SHARE > original.sizes[root]:
            return None

        def is_shared(number: int) -> bool:
            if number <= original.count and original.owners[number] == root and not self._is_touched[number]:
                shared.add(number)
            return number in shared

        def list_addresses(pages: Iterable[tuple[int, Page]]) -> Addresses:
            return [address for _, page in pages for address in page.list_addresses(key_length)]

        try:
            now = list_addresses(_walk(self._roots[table], self._read, original.form, is_shared))
            return now, list_addresses(_walk(root, original.read, original.form, shared.__contains__))
        except MALFORMED:
            return None


class PageReader:
    """This reads the bytes of one attempt's files.

    It keeps them open, because closing a file releases every lock that this process has on it, such as an agent's.
    """

    def __init__(self, original: OriginalPages | None) -> None:
        self._original = original
        self._descriptors: dict[tuple[int, int], int] = {}

    def open(self, path: Path | str) -> int:
        status = os.stat(path)
        if (status.st_dev, status.st_ino) not in self._descriptors:
            descriptor = os.open(path, os.O_RDONLY)
            status = os.fstat(descriptor)
            self._descriptors[status.st_dev, status.st_ino] = descriptor
        return self._descriptors[status.st_dev, status.st_ino]

    def copy(self, path: str, target: str) -> None:
        with open(self.open(path), "rb", closefd=False) as source, open(target, "wb") as copy:
            source.seek(0)
            shutil.copyfileobj(source, copy)

    def close(self, *, only_deleted: bool = False) -> None:
        for identity, descriptor in list(self._descriptors.items()):
            if not (only_deleted and os.fstat(descriptor).st_nlink):
                os.close(self._descriptors.pop(identity))

    def begin(self, connection: sqlite3.Connection, path: Path, descriptor: int) -> ChangedPages | None:
        """Begin a read transaction, and return its pages, or None if it is not certain which pages it sees.

        `descriptor` must have been opened before the connection.
        """
        for _ in range(_TRIES):
            connection.rollback()
            before = self._read_wal_index(connection, path)
            connection.execute("begin")
            schema = _read_schema(connection)
            index = self._read_wal_index(connection, path)
            with suppress(OSError, *MALFORMED):
                if index is None:
                    return self._compare(path, descriptor, schema, range(0))
                # If nothing was committed meanwhile, the transaction sees the frames that the index lists.
                if before and index[:_WAL_INDEX_HEADERS] == before[:_WAL_INDEX_HEADERS]:
                    # Until the transaction ends, these frames stay in the log, and a checkpoint writes no other pages.
                    committed, checkpointed = _WAL_INDEX.unpack(index)
                    return self._compare(path, descriptor, schema, range(checkpointed, committed))
        return None

    def _read_wal_index(self, connection: sqlite3.Connection, path: Path) -> bytes | None:
        """Return the start of the log's index, or None if the database is not in WAL mode."""
        if not uses_wal(connection):
            return None
        with suppress(OSError):
            return os.pread(self.open(f"{path}-shm"), _WAL_INDEX.size, 0)
        return b""

    def _compare(self, path: Path, descriptor: int, schema: Schema, frames: range) -> ChangedPages | None:
        original = self._original
        if original is None or self.open(path) != descriptor:  # the file has just been replaced
            return None
        if vars(PageFormat(os.pread(descriptor, 100, 0))) != vars(original.form):
            return None
        size, logged = original.form.size, {}
        log = self.open(f"{path}-wal") if frames else descriptor
        for frame in frames:
            offset = _WAL_HEADER + frame * (_FRAME_HEADER + size)
            logged[struct.unpack(">I", os.pread(log, 4, offset))[0]] = offset + _FRAME_HEADER

        def read(number: int) -> bytes:
            if number in logged:
                return os.pread(log, size, logged[number])
            return os.pread(descriptor, size, (number - 1) * size)

        return ChangedPages(original, schema, read, chain(original.find_differing(descriptor), logged))


def _walk(
    root: int, read: Callable[[int], bytes], form: PageFormat, skips: Callable[[int], bool]
) -> Iterator[tuple[int, Page]]:
    """Yield the pages of a b-tree, without the subtrees that it skips."""
    waiting = [(root, 0)]
    while waiting:
        number, depth = waiting.pop()
        if not skips(number):
            if depth > _DEEPEST:
                raise ValueError(f"page {number} is its own ancestor")
            page = Page(number, read, form)
            yield number, page
            waiting += [(child, depth + 1) for child in reversed(page.list_children())]
