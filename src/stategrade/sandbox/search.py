"""Ranked keyword search over a fixed set of texts."""

import re
import sqlite3
import threading
from collections.abc import Sequence

_STOP_WORDS = frozenset(
    re.findall(r"\w+", "a an and are as at be by can do does for from how i in is it my of on or that the to what with")
)
_MOST_WORDS = 64


class TextIndex:
    """BM25 over stemmed words, with a heading counting twice. Ties go to the earlier text."""

    def __init__(self, entries: Sequence[tuple[str, str]]) -> None:
        self._lock = threading.Lock()
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self._connection.execute(
            "create virtual table texts using fts5(heading, body, tokenize = 'porter unicode61 remove_diacritics 2')"
        )
        rows = [(position, *entry) for position, entry in enumerate(entries)]
        self._connection.executemany("insert into texts (rowid, heading, body) values (?, ?, ?)", rows)

    def search(self, query: str) -> list[tuple[int, float]]:
        """The position and score of each text that has one of the query's words, best first."""
        words = list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))
        words = [word for word in words if word not in _STOP_WORDS] or words
        if not words:
            return []
        # Quoted, a word is never an operator of the query language.
        expression = " OR ".join(f'"{word}"' for word in words[:_MOST_WORDS])
        with self._lock:
            return self._connection.execute(
                "select rowid, -bm25(texts, 2, 1) as score from texts where texts match ? order by score desc, rowid",
                [expression],
            ).fetchall()
