"""Define a service as suite.yaml declares it, and the table in which its requests or messages are graded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from stategrade.core.changes import SERVICE_KEY, ColumnType, Table

_COLUMNS: dict[str, dict[str, ColumnType]] = {
    "http": {"method": "text", "path": "text", "query": "any", "body": "any", "headers": "any"},
    "smtp": {
        "from": "text",
        "to": "text",
        "subject": "text",
        "body": "text",
        "html": "text",
        "attachments": "text",
        "attached": "text",
    },
}
OPTIONAL_COLUMNS = ("headers", "html", "attachments", "attached")  # a row has these only if there was such a part
_NOT_CARRIED_OUT = (429, 503)  # by any other error, a client cannot tell that its request had no effect
_MAY_BE_RETRIED = (408, 429)  # and every 5xx


@dataclass(frozen=True)
class Reply:
    """This is what a stand-in answers to one request."""

    status: int | None = None  # None is 200, or no answer at all if the connection is dropped
    headers: Mapping[str, str] = field(default_factory=dict)
    json: Any = None
    text: str | None = None
    delay: float = 0  # seconds
    drop: bool = False  # close the connection instead of answering
    counts: bool | None = None  # whether the request becomes a row; None leaves it to the method and the status

    def makes_row(self, method: str) -> bool:
        if self.counts is not None:
            return self.counts
        return method not in ("GET", "HEAD", "OPTIONS") and self.status not in _NOT_CARRIED_OUT

    def number(self, n: int) -> "Reply":
        """Return the reply with {n} filled in."""
        return replace(self, headers=_fill(self.headers, n), json=_fill(self.json, n), text=_fill(self.text, n))

    def find_numbered_id(self, n: int) -> Any:
        """Return the id that this reply makes from {n}: its `id`, or else the first value with {n}, or None."""
        own = self.json.get("id") if isinstance(self.json, dict) else None
        return next((_fill(value, n) for value in (own, *_iter_values(self.json)) if _is_numbered(value)), None)

    @property
    def is_final(self) -> bool:
        """Return whether a repeat with the same idempotency key gets this reply again, instead of the next one."""
        if self.status is None:
            return not self.drop or self.json is not None or self.text is not None
        return self.status < 500 and self.status not in _MAY_BE_RETRIED


@dataclass(frozen=True, eq=False)
class Route:
    """This is one line of `replies`."""

    method: str
    path: str  # a glob; with a `?` in it, the query must match too
    replies: Sequence[Reply]  # in turn; the last repeats

    def matches(self, method: str, path: str, query: str) -> bool:
        pattern, has_query, wanted = self.path.replace("[", "[[]").partition("?")
        pairs = query.split("&")
        return (
            self.method in (method, "*")
            and fnmatchcase(path, pattern)
            and (not has_query or all(any(fnmatchcase(pair, part) for pair in pairs) for part in wanted.split("&")))
        )


@dataclass(frozen=True)
class ServiceConfig:
    """This is one entry of `services`."""

    name: str
    place: str  # in suite.yaml, for messages
    protocol: Literal["http", "smtp"]
    url: str | None = None  # the address that the application has built in
    routes: Sequence[Route] = ()  # the first that matches answers
    function: tuple[Path, str] | None = None  # a file and a name; it answers what no route does

    @property
    def table(self) -> Table:
        columns: dict[str, ColumnType] = {SERVICE_KEY: "any", **_COLUMNS[self.protocol]}
        return Table(self.name, columns, (SERVICE_KEY,), frozenset([SERVICE_KEY]), is_service=True)


def _is_numbered(value: Any) -> bool:
    return value == {"n": None} or (isinstance(value, str) and "{n}" in value)


def _iter_values(value: Any) -> Iterator[Any]:
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _iter_values(item)


def _fill(value: Any, n: int) -> Any:
    """Replace {n}. Without quotes, YAML reads it as a mapping, and it becomes a number."""
    if isinstance(value, dict):
        return n if _is_numbered(value) else {key: _fill(item, n) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, n) for item in value]
    return value.replace("{n}", str(n)) if isinstance(value, str) else value
