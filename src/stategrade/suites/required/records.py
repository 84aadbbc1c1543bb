"""Record what playing a solution showed, so that a worker or a later command need not play it again."""

import pickle
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.changes import Row
from stategrade.core.io.text import digest
from stategrade.sandbox.attempt import Leak
from stategrade.sandbox.stores.base import DatabaseInstance
from stategrade.suites.required.solution import Play


@dataclass
class SolutionRecord:
    """Holds all that one end state's requirements take from its sandboxes."""

    play: Play
    second_play: Play | None
    answers: dict[str, Any]  # see `StartState`
    calls_a_server: bool
    writes_late: bool
    leaks: dict[str, Leak]


@dataclass
class SolutionRecords:
    """Holds one command's records. Each is pickled, because later steps change the rows that it shares with them."""

    by_end_state: dict[str, bytes] = field(default_factory=dict)
    # Adds the records of earlier commands. It takes `Sandboxes.digest_state`.
    load: Callable[[Callable[[], str | None]], None] = lambda digest_state: None

    def find(self, key: str) -> SolutionRecord | None:
        return pickle.loads(self.by_end_state[key]) if key in self.by_end_state else None

    def add(self, key: str, record: SolutionRecord) -> None:
        with suppress(pickle.PicklingError, TypeError, AttributeError, RecursionError):  # such as a plug-in's values
            self.by_end_state[key] = pickle.dumps(record)


current_records = ContextVar[SolutionRecords | None]("current_records", default=None)


class NotRecorded(Exception):
    """A record does not have the answer to a question about the start state."""


@dataclass
class StartState:
    """Answers questions about a task's start state from its database, or without one from the `answers` so far."""

    database: DatabaseInstance | None
    answers: dict[str, Any]

    def rows(self, table: str, where: Row) -> list[Row]:
        return list(self._ask("rows", table, where))

    def next_key(self, table: str, column: str) -> int:
        return int(self._ask("next_key", table, column))

    def normalize_values(self, table: str, values: Row, labels: Collection[str]) -> Row:
        return dict(self._ask("normalize_values", table, values, sorted(labels)))

    def _ask(self, method: str, *arguments: Any) -> Any:
        question = digest(repr((method, arguments)))
        if self.database is not None:
            self.answers[question] = getattr(self.database, method)(*arguments)
        elif question not in self.answers:
            raise NotRecorded
        return deepcopy(self.answers[question])
