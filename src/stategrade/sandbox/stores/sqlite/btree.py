"""Parse the pages of a table's b-tree. The format is described at sqlite.org/fileformat2.html."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

_INTERIOR_INDEX, _INTERIOR_TABLE, _LEAF_INDEX, _LEAF_TABLE = 2, 5, 10, 13
_ENCODINGS = {2: "utf-16-le", 3: "utf-16-be"}
_INTEGER_SIZES = (0, 1, 2, 3, 4, 6, 8)  # by serial type
MALFORMED = (ValueError, LookupError, struct.error)  # what parsing raises for a page that is not what it should be


class PageFormat:
    """This holds what a database's header says about its pages."""

    def __init__(self, header: bytes) -> None:
        size, unused = struct.unpack_from(">H2xB", header, 16)
        self.size: int = 65536 if size == 1 else size
        self.usable: int = self.size - unused
        self.encoding = _ENCODINGS.get(header[59], "utf-8")


class Page:
    """This is one page of a b-tree. A WITHOUT ROWID table has index pages, whose interior cells are rows too."""

    def __init__(self, number: int, read: Callable[[int], bytes], form: PageFormat) -> None:
        self._read, self._form = read, form
        self._data = data = read(number)
        self._kind = data[0]
        if self._kind not in (_INTERIOR_INDEX, _INTERIOR_TABLE, _LEAF_INDEX, _LEAF_TABLE):
            raise ValueError(f"page {number} is not in a b-tree")
        self._is_leaf = self._kind >= _LEAF_INDEX
        self._cells = struct.unpack_from(f">{int.from_bytes(data[3:5])}H", data, 8 if self._is_leaf else 12)

    def list_children(self) -> list[int]:
        return [] if self._is_leaf else [int.from_bytes(self._data[at : at + 4]) for at in (*self._cells, 8)]

    def list_overflow_pages(self) -> Iterator[int]:
        """Yield the pages that hold the ends of this page's long rows."""
        data, most = self._data, self._most_local
        least_first_byte = most if most < 0x80 else 0x80 + (most >> 7)  # of a size that is over `most`
        for at in self._payloads:
            if data[at] >= least_first_byte or data[at] & data[at + 1] & 0x80:
                yield from (number for number, _ in self._split_payload(at)[1])

    def list_addresses(self, key_length: int) -> list[tuple[Any, ...]]:
        """Return what locates this page's rows: their first and last rowid, or else the key of each."""
        if self._kind != _LEAF_TABLE:
            return [self._read_key(at, key_length) for at in self._payloads]
        ends = (*self._cells[:1], *self._cells[-1:])
        rowids = [_read_varint(self._data, _read_varint(self._data, at)[1])[0] for at in ends]
        return [tuple(rowid - 2**64 * (rowid >= 2**63) for rowid in rowids)] if rowids else []

    @property
    def _payloads(self) -> tuple[int, ...]:
        """Return where each row starts, with its size."""
        if self._is_leaf:
            return self._cells
        return tuple(at + 4 for at in self._cells) if self._kind == _INTERIOR_INDEX else ()

    @property
    def _most_local(self) -> int:
        usable = self._form.usable
        return usable - 35 if self._kind == _LEAF_TABLE else (usable - 12) * 64 // 255 - 23

    def _split_payload(self, at: int) -> tuple[bytes, Iterator[tuple[int, bytes]]]:
        """Return the part of a row that is on this page, and each further part with its page's number."""
        size, at = _read_varint(self._data, at)
        if self._kind == _LEAF_TABLE:
            _, at = _read_varint(self._data, at)
        local, usable = size, self._form.usable
        if size > self._most_local:
            least = (usable - 12) * 32 // 255 - 23
            local = least + (size - least) % (usable - 4)
            local = local if local <= self._most_local else least

        def follow(number: int) -> Iterator[tuple[int, bytes]]:
            for _ in range(local, size, usable - 4):
                page = self._read(number)
                yield number, page[4:usable]
                number = int.from_bytes(page[:4])

        return self._data[at : at + local], follow(int.from_bytes(self._data[at + local : at + local + 4]))

    def _read_key(self, at: int, length: int) -> tuple[Any, ...]:
        first, rest = self._split_payload(at)
        record = b"".join([first, *(part for _, part in rest)])
        start, at = _read_varint(record, 0)
        key: list[Any] = []
        for _ in range(length):
            kind, at = _read_varint(record, at)
            size = (kind - 12) // 2 if kind >= 12 else _INTEGER_SIZES[kind] if kind < 7 else 8 * (kind == 7)
            cell, start = record[start : start + size], start + size
            if kind >= 12:
                key.append(cell.decode(self._form.encoding) if kind % 2 else cell)
            elif kind == 7:
                key += struct.unpack(">d", cell)
            else:
                key.append(int.from_bytes(cell, signed=True) if size else {8: 0, 9: 1}[kind])
        return tuple(key)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the number at an offset, and the offset after it."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[at + 8], at + 9
