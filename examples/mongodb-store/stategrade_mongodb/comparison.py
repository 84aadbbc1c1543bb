"""Find the documents in which a collection differs from an earlier state, without decoding the others."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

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


def split_documents(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        yield (document := _read_document(data, at))
        at += len(document)


def _read_document(data: bytes, at: int) -> bytes:
    return data[at : at + int.from_bytes(data[at : at + 4], "little")]
