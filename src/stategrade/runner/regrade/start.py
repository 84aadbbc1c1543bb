"""Check that stored attempts started from the same state that the current suite gives."""

import re
from collections.abc import Iterator, Mapping, Sequence

from stategrade.core.attempt import Attempt
from stategrade.core.events import list_messages
from stategrade.core.formatting import format_names
from stategrade.core.task import Task
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.runner.plan import digest_start

_DIGITS = re.compile(r"\d+")
_CONDITION_NAMES = {
    "clock": "`now`",
    "clocks": "the set of clocks that start at `now`",
    "database's content": "the source database",
}


def find_changed_data(
    info: RunInfo, digests: Mapping[str, str], stored: Sequence[TaskInfo], current: Mapping[str, Task]
) -> Iterator[str]:
    """Describe each change to the source database, or to a task's starting rows or user."""
    if info.identity.get("suite's database", digests.get("database")) != digests.get("database"):
        yield "the source database changed"
    changed: dict[str, list[str]] = {}
    for task in stored:
        for part, value in digest_start(current[task.id]).items():
            if task.start.get(part, value) != value:
                changed.setdefault(part, []).append(task.id)
    yield from (f"{part} changed, in {format_names(tasks)}" for part, tasks in changed.items())


def find_unknown_detail(attempt: Attempt, task: Task) -> str | None:
    """Return a number that the scripted user said, and that neither the current task nor the agent gave it."""
    user = task.user
    known = set(
        _DIGITS.findall(" ".join([task.request, user.goal, user.background, *user.knows, *user.knows.values()]))
    )
    for message in list_messages(attempt.events):
        details: set[str] = set(_DIGITS.findall(message.text))
        if message.role == "user" and details - known:
            return min(details - known)
        known |= details
    return None


def find_changed_conditions(info: RunInfo, conditions: Mapping[str, str]) -> Iterator[str]:
    """Describe each change to the clocks or to the content of the source database."""
    for key, name in _CONDITION_NAMES.items():
        if key in conditions and (was := info.conditions.get(key, conditions[key])) != conditions[key]:
            yield f"{name} was {was}, and is now {conditions[key]}" if key == "clock" else f"{name} changed"
