"""Build a workflow's task step by step, instead of writing out its dict."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self

from stategrade.suites.workflows import Draw

Row = dict[str, Any]


@dataclass
class Outcome:
    """This is one right way to handle a request: the changes that are graded, and steps that lead to them.

    No tool runs here. The changes are declared apart from the steps, so a bug in a tool shows as a failing solution.
    Each method changes the outcome and returns it.
    """

    reply: str = ""  # the agent's last message
    team: str | None = field(default=None, kw_only=True)  # that the case is passed to, for a workflow's own ticket
    tags: list[str] = field(default_factory=list, kw_only=True)
    rubrics: list[str] = field(default_factory=list, kw_only=True)
    says: list[str] = field(default_factory=list, kw_only=True)
    never_says: list[str] = field(default_factory=list, kw_only=True)
    rules: list[Row] = field(default_factory=list, kw_only=True)
    expect: list[Row] = field(default_factory=list, kw_only=True)
    steps: list[Row] = field(default_factory=list, kw_only=True)

    # The changes

    def insert(self, table: str, /, **values: Any) -> Self:
        self.expect.append({"insert": table, "values": values})
        return self

    def update(self, table: str, where: Mapping[str, Any], /, **values: Any) -> Self:
        self.expect.append({"update": table, "where": where, "values": values})
        return self

    def delete(self, table: str, /, **where: Any) -> Self:
        self.expect.append({"delete": table, "where": where})
        return self

    # The solution

    def call(self, tool: str, /, **arguments: Any) -> Self:
        self.steps.append({tool: arguments})
        return self

    def search(self, query: str) -> Self:
        """Add a search of the suite's knowledge base."""
        return self.call("search_knowledge", query=query)

    def ask(self, question: str) -> Self:
        """Add a message to the user between two calls."""
        self.steps.append({"say": question})
        return self

    def tell(self, sentence: str) -> Self:
        """Add a sentence to the last message."""
        self.reply = f"{self.reply} {sentence}".strip()
        return self

    def __add__(self, other: "Outcome") -> "Outcome":
        """Return a new outcome that does both in order. A step that both have, such as a lookup, is made once."""
        return Outcome(
            f"{self.reply} {other.reply}".strip(),
            team=self.team or other.team,
            tags=self.tags + other.tags,
            rubrics=self.rubrics + other.rubrics,
            says=self.says + other.says,
            never_says=self.never_says + other.never_says,
            rules=self.rules + other.rules,
            expect=self.expect + other.expect,
            steps=self.steps + [step for step in other.steps if step not in self.steps],
        )


class TaskBuilder:
    """This collects the rows that a task starts with, and builds the task from them and its right outcomes."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self.today = draw.day()
        self.rows: dict[str, list[Row]] = defaultdict(list)  # by table
        self._used_numbers: set[int] = set()

    def add_row(self, table: str, /, **values: Any) -> Row:
        """Add a starting row and return it. It can still be changed until the task is built."""
        self.rows[table].append(values)
        return values

    def draw_unique(self, low: int, high: int) -> int:
        """Draw a whole number that this method has not returned before. Both ends are included."""
        if sum(low <= number <= high for number in self._used_numbers) > high - low:
            raise ValueError(f"there is no unused number between {low} and {high}")
        number = self.draw.between(low, high)
        while number in self._used_numbers:
            number = self.draw.between(low, high)
        self._used_numbers.add(number)
        return number

    def build(
        self,
        request: str,
        *outcomes: Outcome,
        goal: str | None = None,
        knows: Mapping[str, str] | None = None,
        opening: Outcome | None = None,
        tags: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Return the task, in which any one of `outcomes` passes. Every solution starts with the steps of `opening`.

        The task gets the tags, rubrics and rules that all its outcomes have.
        """
        if not outcomes:
            raise ValueError("a task needs at least one outcome")
        first, *others = outcomes

        def list_shared(key: str) -> list[Any]:
            return [item for item in getattr(first, key) if all(item in getattr(other, key) for other in others)]

        end_states = [_describe_end_state(outcome, opening or Outcome()) for outcome in outcomes]
        return {
            "request": request,
            "user": {key: value for key, value in {"goal": goal, "knows": knows}.items() if value},
            "start": {table: rows for table, rows in self.rows.items() if rows},
            "rubrics": list_shared("rubrics"),
            **{key: shared for key in ("says", "never_says", "rules") if (shared := list_shared(key))},
            "tags": [*tags, *list_shared("tags"), *(["either"] if others else [])],
            **({"either": end_states} if others else end_states[0]),
        }


def _describe_end_state(outcome: Outcome, opening: Outcome) -> dict[str, Any]:
    reply = [{"say": outcome.reply}] if outcome.reply else []
    return {"expect": outcome.expect, "solution": [*opening.steps, *outcome.steps, *reply]}


def format_dollars(cents: int) -> str:
    """Write an amount as people do in a chat: `$1,250` or `$3.50`."""
    return f"${cents / 100:,.2f}".removesuffix(".00")


def format_date(day: date, *, year: bool = False) -> str:
    """Write a date as people do in a chat: `March 2` or `March 2, 2026`."""
    text = f"{day:%B} {day.day}"
    return f"{text}, {day.year}" if year else text
