"""Count conversations by group and by end state, on disk, so that memory does not grow with the log."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from stategrade.drafting.asks import Ask

_COMPARED = 200  # wordings about one subject that are compared with each other


@dataclass(frozen=True, slots=True)
class Outcome:
    """Summarizes what one conversation did. `Candidate` describes the first four fields."""

    kind: str
    about: str
    ask: Ask
    state: str
    request: str
    changes: list[str]  # a line for each


@dataclass(frozen=True, slots=True)
class End:
    """Counts the conversations with one request that ended in one state."""

    count: int
    ask: Ask
    state: str
    place: str  # of the first
    request: str
    changes: list[str]


class Tally:
    """Finds the sizes of the groups, and the requests that ended in different states."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._scratch = scratch
        scratch.executescript(
            """create table kinds (kind primary key, count) without rowid;
            create table ends (about, ask, state, count, first, primary key (about, ask, state));"""
        )

    def add(self, place: str, outcome: Outcome) -> None:
        first = json.dumps([place, outcome.request, outcome.changes])
        row = [outcome.about, json.dumps(asdict(outcome.ask)), outcome.state, first]
        more = "on conflict do update set count = count + 1"
        self._scratch.execute(f"insert into kinds values (?, 1) {more}", [json.dumps(outcome.kind)])
        self._scratch.execute(f"insert into ends values (?, ?, ?, 1, ?) {more}", row)

    def list_groups(self) -> Iterator[tuple[str, int]]:
        """Yield each kind with its number of conversations, the largest first."""
        for kind, count in self._scratch.execute("select kind, count from kinds order by count desc, kind"):
            yield json.loads(kind), count

    def list_conflicts(self) -> Iterator[list[End]]:
        """Yield the end states of each request that has several, beginning with the busiest subject."""
        query = "select about from ends group by about having count(distinct state) > 1 order by sum(count) desc, about"
        for (about,) in self._scratch.execute(query):
            for ends in self._read_ends(about):
                shown: set[str] = set()
                for end in sorted(ends, key=lambda end: -end.count):
                    alike = [] if end.place in shown else [other for other in ends if end.ask.is_like(other.ask)]
                    if len(states := _join_by_state([end, *(e for e in alike if e is not end)])) > 1:
                        shown.update(other.place for other in alike)
                        yield states

    def list_other_ends(self, about: str, ask: Ask, state: str) -> list[End]:
        """Return the other states in which a request ended."""
        ends = (end for ends in self._read_ends(about) for end in ends)
        return _join_by_state(end for end in ends if end.state != state and ask.is_like(end.ask))

    def _read_ends(self, about: str) -> Iterator[Sequence[End]]:
        rows = self._scratch.execute("select count, ask, state, first from ends where about = ? order by ask", [about])
        while batch := rows.fetchmany(_COMPARED):
            yield [End(count, Ask(**json.loads(ask)), state, *json.loads(first)) for count, ask, state, first in batch]


def _join_by_state(ends: Iterable[End]) -> list[End]:
    """Return the first end of each state with the count of all, the most frequent first."""
    joined: dict[str, End] = {}
    for end in ends:
        first = joined.get(end.state)
        joined[end.state] = replace(first, count=first.count + end.count) if first else end
    return sorted(joined.values(), key=lambda end: -end.count)
