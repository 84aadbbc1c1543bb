"""What is known about a task while its required rows are worked out."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from stategrade.core.changes import Row, Schema
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import Task
from stategrade.episode.users.keywords import keywords
from stategrade.sandbox.stores.base import Store
from stategrade.suites.readable import Text, dictated_in, plain_text, said_by_user, shared_text
from stategrade.suites.required.solution import Play
from stategrade.suites.table_names import TableNames
from stategrade.suites.tasks import TaskRules


@dataclass
class SuiteContext:
    schema: Schema
    store: Store
    tools: Sequence[ToolSpec]
    knowledge: Callable[[str], str]
    now: datetime
    has_servers: bool
    _samples: dict[tuple[str, str], list[Any]] = field(default_factory=dict)

    def sample(self, table: str, column: str) -> list[Any]:
        if (table, column) not in self._samples:
            self._samples[table, column] = self.store.sample(table, column)
        return self._samples[table, column]

    @cached_property
    def table_names(self) -> TableNames:
        return TableNames(self.schema.values())

    @cached_property
    def tool_descriptions(self) -> Text:
        return Text("\n".join(f"{tool.description} {plain_text(tool.parameters)}" for tool in self.tools))


@dataclass
class TaskContext:
    suite: SuiteContext
    task: Task
    rules: TaskRules
    play: Play | None = None
    next_keys: dict[tuple[str, str], int] = field(default_factory=dict)  # at the start, by table and column
    content_types: Sequence[Row] = ()  # the rows of Django's table
    _words: dict[tuple[str, str], Counter[str]] = field(default_factory=dict)

    @cached_property
    def said(self) -> Text:
        """The request, and what the user knows."""
        return said_by_user(self.task)

    @cached_property
    def quotes(self) -> list[str]:
        """What the user puts in quotation marks after a word such as "write" or "note"."""
        facts = map(": ".join, self.task.user.knows.items())
        return dictated_in("\n".join([self.task.request, self.task.user.goal, *facts]))

    def sample(self, table: str, column: str) -> list[Any]:
        """Return some of the values that the column holds at the start."""
        own = (row.get(column) for row in self.rules.start.get(table, ()))
        return [*(value for value in own if value is not None), *self.suite.sample(table, column)]

    def words_in_new_rows(self, table: str, column: str) -> Counter[str]:
        """Count, for each word, the solution's new rows that have it in the column."""
        if (table, column) not in self._words:
            changes = self.play.changes if self.play else ()
            texts = (str((c.after or {}).get(column) or "") for c in changes if c.table == table and c.before is None)
            self._words[table, column] = Counter(word for text in texts for word in keywords(text))
        return self._words[table, column]

    def written_sources(self, table: str, column: str, value: Any) -> list[Text]:
        """Return what the agent can read before it writes the value, apart from the user's words."""
        calls = self.play.calls_up_to(table, column, value) if self.play else []
        # A result after the value was sent may only echo it.
        before = next((number for number, call in enumerate(calls) if call.sent.has(value)), len(calls))
        return [
            shared_text(self.task.policy),
            self.suite.tool_descriptions,
            shared_text(self.suite.knowledge(str(value))),
            *(call.answer for call in calls[:before]),
        ]

    def refusal(self, place: str, cause: str) -> str:
        return f"{place}: the task {self.task.id} is refused, because {cause}"
