"""Provide the built-in tool that searches a suite's knowledge base."""

import re
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stategrade.sandbox.tools.python import Tool

_STOP_WORDS = frozenset(
    re.findall(r"\w+", "a an and are as at be by can do does for from how i in is it my of on or that the to what with")
)
_MAX_QUERY_WORDS = 64


PASSAGES_RETURNED = 3
_WHOLE_ARTICLE_UP_TO = 2000  # characters
_BEFORE_HEADING = re.compile(r"^(?=#{1,3} )", re.MULTILINE)


def make_knowledge_tool(articles: Mapping[str, str]) -> Tool[..., Any]:
    """Build the `search_knowledge` tool from the articles' texts, given by file name."""
    passages = [
        (name, heading, body) for name, text in articles.items() for heading, body in _split_passages(name, text)
    ]
    index = TextIndex([(heading, body) for _, heading, body in passages])

    def search_knowledge(query: str) -> list[dict[str, str]]:
        """Search the knowledge base by keywords. Returns the passages that match best."""
        best = (passages[position] for position, _ in index.search(query)[:PASSAGES_RETURNED])
        return [{"source": name, "text": body} for name, _, body in best]

    return Tool(search_knowledge, irreversible=False)


def _split_passages(name: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the title and text of each passage of an article.

    A short article is one passage. A long article is split at its headings, and each part keeps the article's title.
    """
    title = f"{name.rpartition('.')[0]} {text.strip().partition(chr(10))[0]:.{_WHOLE_ARTICLE_UP_TO}}"
    parts = [text] if len(text) <= _WHOLE_ARTICLE_UP_TO else _BEFORE_HEADING.split(text)
    heading = ""
    for part in filter(None, map(str.strip, parts)):
        if part.startswith("#") and "\n" not in part and len(parts) > 1:
            heading += f"{part}\n\n"  # a heading with no text joins the next part
        else:
            yield title, heading + part
            heading = ""


class TextIndex:
    """This is a keyword index of (heading, body) pairs.

    It ranks by BM25 over stemmed words, and a heading counts twice. In a tie, the earlier text wins.
    """

    def __init__(self, entries: Sequence[tuple[str, str]]) -> None:
        self._lock = threading.Lock()
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self._connection.execute(
            "create virtual table texts using fts5(heading, body, tokenize = 'porter unicode61 remove_diacritics 2')"
        )
        rows = [(position, *entry) for position, entry in enumerate(entries)]
        self._connection.executemany("insert into texts (rowid, heading, body) values (?, ?, ?)", rows)

    def search(self, query: str) -> list[tuple[int, float]]:
        """Return the position and score of each text that has one of the query's words, best first."""
        words = list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))
        words = [word for word in words if word not in _STOP_WORDS] or words
        if not words:
            return []
        # Quote each word, so that it is never read as an operator of the query language.
        expression = " OR ".join(f'"{word}"' for word in words[:_MAX_QUERY_WORDS])
        with self._lock:
            return self._connection.execute(
                "select rowid, -bm25(texts, 2, 1) as score from texts where texts match ? order by score desc, rowid",
                [expression],
            ).fetchall()
