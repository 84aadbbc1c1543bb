"""The built-in tool over a suite's knowledge base."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from stategrade.sandbox.search import TextIndex
from stategrade.sandbox.tools import Tool

PASSAGES_RETURNED = 3
_WHOLE_ARTICLE_UP_TO = 2000  # characters
_BEFORE_HEADING = re.compile(r"^(?=#{1,3} )", re.MULTILINE)


def knowledge_tool(articles: Mapping[str, str]) -> Tool[..., Any]:
    passages = [(name, heading, body) for name, text in articles.items() for heading, body in _passages(name, text)]
    index = TextIndex([(heading, body) for _, heading, body in passages])

    def search_knowledge(query: str) -> list[dict[str, str]]:
        """Search the knowledge base by keywords. Returns the passages that match best."""
        best = (passages[position] for position, _ in index.search(query)[:PASSAGES_RETURNED])
        return [{"source": name, "text": body} for name, _, body in best]

    return Tool(search_knowledge, irreversible=False)


def _passages(name: str, text: str) -> Iterator[tuple[str, str]]:
    """A short article is one passage. A long one is cut at its headings, and each part keeps the article's title."""
    title = f"{name.rpartition('.')[0]} {text.strip().partition(chr(10))[0]:.{_WHOLE_ARTICLE_UP_TO}}"
    parts = [text] if len(text) <= _WHOLE_ARTICLE_UP_TO else _BEFORE_HEADING.split(text)
    heading = ""
    for part in filter(None, map(str.strip, parts)):
        if part.startswith("#") and "\n" not in part and len(parts) > 1:
            heading += f"{part}\n\n"  # nothing under it, so it joins the next part
        else:
            yield title, heading + part
            heading = ""
