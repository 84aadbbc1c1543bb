"""Find the documents in which a collection differs from an earlier state, without decoding the others."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from struct import Struct
from typing import Any

import bson
from bson.raw_bson import RawBSONDocument
from pymongo.collection import Collection

_RAW = bson.CodecOptions(RawBSONDocument)
_SIZE = Struct("<i")  # with which a document or an array starts
_BLOCK = 100  # documents


class Original:
    """This holds a collection's BSON in blocks. A copy has the same order, so most blocks are found again whole."""

    def __init__(self, batches: Iterable[bytes] = ()) -> None:
        documents = (document for batch in batches for document in split_documents(batch))
        self.blocks = list(iter(lambda: b"".join(islice(documents, _BLOCK)), b""))
        self._numbers = {_read_document(block, 0): number for number, block in enumerate(self.blocks)}

    def compare(self, batches: Iterable[bytes]) -> tuple[bytes, bytes]:
        """Return the BSON of the documents that only the original has, and of those that only the batches have."""
        missing, signed = set(range(len(self.blocks))), Counter[bytes]()
        for batch in batches:
            at = 0
            while at < len(batch):
                number = self._numbers.get(document := _read_document(batch, at))
                if number in missing and batch.startswith(self.blocks[number], at):
                    missing.remove(number)
                    at += len(self.blocks[number])
                else:
                    signed[document] += 1
                    at += len(document)
        for number in sorted(missing):
            signed.subtract(split_documents(self.blocks[number]))
        return b"".join((-signed).elements()), b"".join(signed.elements())


def read_batches(collection: Collection[Any]) -> Iterator[bytes]:
    """Yield a collection's BSON, as `find_raw_batches` does. That makes an object of each document, which is slow."""
    command, field = {"find": collection.name}, b"\4firstBatch\0"
    with collection.database.client.start_session() as session:
        while True:
            cursor = bytes(collection.database.command(command, codec_options=_RAW, session=session)["cursor"].raw)
            start = cursor.index(field) + len(field)
            documents, at, end = [], start + 4, start + _SIZE.unpack_from(cursor, start)[0]
            while at < end - 1:
                begins = cursor.index(0, at) + 1  # after the item's type and its number
                at = begins + _SIZE.unpack_from(cursor, begins)[0]
                documents.append(cursor[begins:at])
            yield b"".join(documents)
            others = cursor[4 : start - len(field)] + cursor[end:]
            if not (number := bson.decode(_SIZE.pack(4 + len(others)) + others)["id"]):
                return
            command, field = {"getMore": number, "collection": collection.name}, b"\4nextBatch\0"


def split_documents(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        yield (document := _read_document(data, at))
        at += len(document)


def _read_document(data: bytes, at: int) -> bytes:
    return data[at : at + _SIZE.unpack_from(data, at)[0]]
