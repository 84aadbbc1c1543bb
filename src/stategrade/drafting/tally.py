"""Count conversations by group and by end state, on disk, so that memory does not grow with the log."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Outcome:
    """Summarizes what one conversation did. `Candidate` describes the first four fields."""

    kind: str
    case: str
    state: str
    request: str
    changes: list[str]  # a line for each


@dataclass(frozen=True, slots=True)
class End:
    """Counts the conversations with one request that ended in one state."""

    count: int
    place: str  # of the first
    state: str
    request: str
    changes: list[str]


class Tally:
    """Finds the sizes of the groups, and the requests that ended in different states."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._scratch = scratch
        scratch.executescript(
            """create table kinds (kind primary key, count) without rowid;
            create table ends (request, state, count, first, primary key (request, state)) without rowid;"""
        )

    def add(self, place: str, outcome: Outcome) -> None:
        first = json.dumps([place, outcome.state, outcome.request, outcome.changes])
        more = "on conflict do update set count = count + 1"
        self._scratch.execute(f"insert into kinds values (?, 1) {more}", [json.dumps(outcome.kind)])
        self._scratch.execute(f"insert into ends values (?, ?, 1, ?) {more}", [outcome.case, outcome.state, first])

    def list_groups(self) -> Iterator[tuple[str, int]]:
        """Yield each kind with its number of conversations, the largest first."""
        for kind, count in self._scratch.execute("select kind, count from kinds order by count desc, kind"):
            yield json.loads(kind), count

    def list_conflicts(self) -> Iterator[str]:
        """Yield the cases that have several end states, those with the most conversations first."""
        query = "select request from ends group by request having count(*) > 1 order by sum(count) desc, request"
        return (case for (case,) in self._scratch.execute(query))

    def list_ends(self, case: str, most: int) -> list[End]:
        query = "select count, first from ends where request = ? order by count desc, first limit ?"
        return [End(count, *json.loads(first)) for count, first in self._scratch.execute(query, [case, most])]
