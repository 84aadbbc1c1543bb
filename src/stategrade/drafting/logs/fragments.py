"""Put together the conversations that a log holds in pieces, such as spans or single requests to a model.

The pieces may come in any order, so they wait on disk until the whole file is read.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from stategrade.core.io.text import digest
from stategrade.drafting.logs.messages import Item

# A `request` may repeat the conversation so far, a `tool` reports on one call, and a `message` is always new.
Source = Literal["request", "tool", "message"]


@dataclass(frozen=True, slots=True)
class Fragment:
    """Holds a piece of a conversation."""

    trace: str
    conversation: str | None  # its id, which one fragment of a trace gives for all of them
    time: int
    source: Source
    items: Sequence[Item]


class FragmentStore:
    """Collects fragments in a scratch database, and merges those of each conversation."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._scratch = scratch
        scratch.executescript(
            """create table fragments (trace, time, place, source, items);
            create table traces (trace primary key, conversation) without rowid;
            create table spoilt (trace primary key) without rowid;
            create table responses (id primary key, trace) without rowid;
            create table merged (place, items, fingerprint);
            create table beginnings (fingerprint primary key) without rowid;"""
        )

    def add(self, place: str, fragment: Fragment) -> None:
        trace = json.dumps(fragment.trace)  # SQLite takes no unpaired surrogate
        if fragment.conversation is not None:
            self._scratch.execute("replace into traces values (?, ?)", [trace, json.dumps([fragment.conversation])])
        if fragment.items:
            row = [trace, fragment.time, json.dumps(place), fragment.source, json.dumps(fragment.items)]
            self._scratch.execute("insert into fragments values (?, ?, ?, ?, ?)", row)

    def link_response(self, response: str, previous: str | None, trace: str) -> str:
        """Note a response, and return the trace of its chain. Raise `ValueError` if `previous` is not known."""
        if previous is not None:
            row = self._scratch.execute("select trace from responses where id = ?", [json.dumps(previous)]).fetchone()
            if row is None:
                raise ValueError(
                    "its previous_response_id is on no earlier line, so a part of the conversation is missing"
                )
            trace = json.loads(row[0])
        self._scratch.execute("replace into responses values (?, ?)", [json.dumps(response), json.dumps(trace)])
        return trace

    def spoil(self, trace: object) -> None:
        """Leave out the conversation of a trace, because a piece of it is lost."""
        self._scratch.execute("replace into spoilt values (?)", [json.dumps(str(trace))])

    def merge(self) -> Iterator[tuple[str, list[Item]]]:
        """Yield each conversation with its first place. One without an id is left out if another continues it."""
        rows = self._scratch.execute(
            "select coalesce(conversation, trace), conversation is null, place, source, items from fragments"
            " left join traces using (trace) where coalesce(conversation, trace) not in"
            " (select coalesce(conversation, trace) from spoilt left join traces using (trace))"
            " order by 1, time, fragments.rowid"
        )
        for (_, lacks_id), group in groupby(rows, lambda row: row[:2]):
            pieces = [(place, source, _decode(items)) for _, _, place, source, items in group]
            items = _merge([(source, items) for _, source, items in pieces])
            fingerprints = [""]
            for item in items if lacks_id else ():
                fingerprints.append(digest([fingerprints[-1], _identify(item)]))
            self._scratch.executemany("replace into beginnings values (?)", zip(fingerprints[1:-1]))
            row = [pieces[0][0], json.dumps(items), fingerprints[-1]]
            self._scratch.execute("insert into merged values (?, ?, ?)", row)
        for place, encoded in self._scratch.execute(
            "select place, items from merged where fingerprint not in beginnings order by rowid"
        ):
            yield json.loads(place), _decode(encoded)


def _decode(encoded: str) -> list[Item]:
    return [Item(*item) for item in json.loads(encoded)]


def _merge(pieces: Sequence[tuple[Source, list[Item]]]) -> list[Item]:
    """Join the fragments, without what they repeat. Tools' own reports give only what the model's messages lack."""
    told = {item.kind for source, items in pieces if source != "tool" for item in items}
    errors = {item.call_id for _, items in pieces for item in items if item.kind == "error"} - {None}
    merged: list[Item] = []
    seen = Counter[Hashable]()
    for source, items in pieces:
        here = Counter[Hashable]()
        for item in items:
            here[identity := _identify(item)] += 1
            if source != "tool":
                is_new = source == "message" or here[identity] > seen[identity]
            elif "call" not in told:
                is_new = True
            else:
                is_new = item.kind != "call" and ("result" not in told or bool(item.call_id and item.text))
                is_new &= not (item.call_id and seen[identity])
            if is_new:
                seen[identity] += 1
                merged.append(item._replace(kind="error") if item.kind == "result" and item.call_id in errors else item)
    return merged


def _identify(item: Item) -> Hashable:
    """Return what is equal in two reports of the same item."""
    if item.kind == "call":
        with suppress(ValueError, RecursionError):
            return "call", item.call_id, item.tool, digest(json.loads(item.text))
    return ("result", item.call_id or item.text) if item.kind in ("result", "error") else item
