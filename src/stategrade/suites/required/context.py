"""Hold the facts about a suite and a task that the steps of this package read."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from stategrade.core.changes import Row, Schema
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import Task
from stategrade.episode.users.keywords import extract_keywords
from stategrade.sandbox.stores.base import Store
from stategrade.suites.required.solution import Play
from stategrade.suites.table_names import TableNames
from stategrade.suites.tasks import TaskRules
from stategrade.suites.text_search import (
    SearchableText,
    build_user_text,
    find_dictated_quotes,
    format_plain_text,
    get_cached_text,
    iter_leaves,
)


@dataclass
class SuiteContext:
    """Holds the facts that all tasks of a suite share."""

    schema: Schema
    store: Store
    tools: Sequence[ToolSpec]
    knowledge: Callable[[str], str]  # searches the knowledge base
    now: datetime
    has_servers: bool
    _samples: dict[tuple[str, str], list[Any]] = field(default_factory=dict)

    def sample(self, table: str, column: str) -> list[Any]:
        """Return some values that the column has in the suite's database."""
        if (table, column) not in self._samples:
            self._samples[table, column] = [] if self.schema[table].is_service else self.store.sample(table, column)
        return self._samples[table, column]

    @cached_property
    def table_names(self) -> TableNames:
        return TableNames(self.schema.values())

    @cached_property
    def tool_descriptions(self) -> SearchableText:
        return SearchableText(
            "\n".join(f"{tool.description} {format_plain_text(tool.parameters)}" for tool in self.tools)
        )


@dataclass
class TaskContext:
    """Holds the facts about one end state of one task. `resolve` fills in more of them as it goes."""

    suite: SuiteContext
    task: Task
    rules: TaskRules
    play: Play | None = None
    next_keys: dict[tuple[str, str], int] = field(default_factory=dict)  # next counter values, by table and column
    content_types: Sequence[Row] = ()  # the rows of django_content_type
    _word_counts: dict[tuple[str, str], Counter[str]] = field(default_factory=dict)

    @cached_property
    def said(self) -> SearchableText:
        """Return the text of the request and of everything that the user knows."""
        return build_user_text(self.task)

    @cached_property
    def quotes(self) -> list[str]:
        """Return the quotations that the user dictates, after a word such as "write" or "note"."""
        facts = map(": ".join, self.task.user.knows.items())
        return find_dictated_quotes("\n".join([self.task.request, self.task.user.goal, *facts]))

    @cached_property
    def start_values(self) -> SearchableText:
        """Return the values of the task's own start rows, and of the rows that its solution changes."""
        changed = [change.before for change in (self.play.changes if self.play else ())]
        return SearchableText("\n".join(map(str, iter_leaves([*map(list, self.rules.start.values()), changed]))))

    def sample(self, table: str, column: str) -> list[Any]:
        """Return some of the values that the column holds at the start."""
        task_values = (row.get(column) for row in self.rules.start.get(table, ()))
        return [*(value for value in task_values if value is not None), *self.suite.sample(table, column)]

    def count_words_in_new_rows(self, table: str, column: str) -> Counter[str]:
        """Count, for each keyword, how many of the solution's new rows have it in the column."""
        if (table, column) not in self._word_counts:
            changes = self.play.changes if self.play else ()
            texts = (str((c.after or {}).get(column) or "") for c in changes if c.table == table and c.before is None)
            self._word_counts[table, column] = Counter(word for text in texts for word in extract_keywords(text))
        return self._word_counts[table, column]

    def list_readable_sources(self, table: str, column: str, value: Any) -> list[SearchableText]:
        """Return the texts that the agent can read before it writes the value, except the user's words.

        The order is fixed: the policy, the tool descriptions, the knowledge base, and then the earlier tool results.
        """
        calls = self.play.get_calls_until_write(table, column, value) if self.play else []
        # Leave out the results after the value was first sent, since they may only echo it.
        first_sent = next((number for number, call in enumerate(calls) if call.sent.has(value)), len(calls))
        return [
            get_cached_text(self.task.policy),
            self.suite.tool_descriptions,
            get_cached_text(self.suite.knowledge(str(value))),
            *(call.answer for call in calls[:first_sent]),
        ]

    def format_refusal(self, place: str, cause: str) -> str:
        return f"{place}: the task {self.task.id} is refused, because {cause}"
