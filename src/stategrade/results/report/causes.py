"""Group failed attempts by cause, across attempts and tasks."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from stategrade.core.attempt import Attempt
from stategrade.results.report.explanations import CRASH, explain_failure


@dataclass(frozen=True, slots=True)
class Cause:
    cause: str
    attempts: int
    tasks: int
    blamed_tool: str | None  # the tool blamed most often
    example: tuple[str, int]  # the task and number of an attempt with as few other causes as possible
    in_example: str  # the cause with the values that it has there
    critical: int  # the attempts in which it broke a critical rule or failed a critical task


@dataclass(frozen=True, slots=True, order=True)
class _Example:
    is_minor: bool
    causes: int
    attempt: tuple[str, int] = field(compare=False)
    description: str = field(compare=False)


@dataclass(slots=True)
class _Group:
    description: str  # the exact description while all attempts share it, otherwise the general one
    attempts: int
    critical: int
    tasks: set[str]
    tools: Counter[str]
    examples: dict[str | None, _Example]  # by the tool to blame

    def as_cause(self) -> Cause:
        tool = max(self.tools, key=self.tools.__getitem__, default=None)
        example = self.examples[tool]
        return Cause(
            self.description, self.attempts, len(self.tasks), tool, example.attempt, example.description, self.critical
        )


class CauseCounts:
    """Counts failures by the general description of their causes. An attempt with several causes counts for each."""

    def __init__(self, failures: Iterable[Attempt] = ()) -> None:
        self._groups: dict[str, _Group] = {}
        for attempt in failures:
            causes = explain_failure(attempt)
            for cause in causes:
                example = _Example(not cause.is_critical, len(causes), (attempt.task, attempt.number), cause.exact)
                tools = Counter([cause.tool] if cause.tool else [])
                group = _Group(cause.exact, 1, int(cause.is_critical), {attempt.task}, tools, {cause.tool: example})
                self._add(cause.general, group)

    def update(self, other: Self) -> None:
        for name, group in other._groups.items():
            self._add(name, group)

    def rank(self) -> dict[str, Cause]:
        """Return the causes by their general description: the critical ones first, and then the largest."""
        causes = {name: group.as_cause() for name, group in self._groups.items()}

        def order(name: str) -> tuple[object, ...]:
            cause = causes[name]
            return -cause.critical, -cause.attempts, -cause.tasks, name != CRASH, name

        return {name: causes[name] for name in sorted(causes, key=order)}

    def _add(self, name: str, addition: _Group) -> None:
        if (group := self._groups.get(name)) is None:
            group = self._groups[name] = _Group(addition.description, 0, 0, set(), Counter(), {})
        group.description = group.description if group.description == addition.description else name
        group.attempts += addition.attempts
        group.critical += addition.critical
        group.tasks |= addition.tasks
        group.tools.update(addition.tools)
        for tool, example in addition.examples.items():
            group.examples[tool] = min(group.examples.get(tool, example), example)
