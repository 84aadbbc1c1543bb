"""Tells whether stored attempts met the start that today's suite gives."""

import re
from collections.abc import Iterator, Mapping, Sequence

from stategrade.core.attempt import Attempt
from stategrade.core.events import messages_in
from stategrade.core.io.text import digest
from stategrade.core.phrases import some
from stategrade.core.task import Task
from stategrade.results.store.records import RunInfo, TaskInfo

_DETAIL = re.compile(r"\d+")
_OF_THE_RUN = {
    "clock": "`now`",
    "clocks": "the set of clocks that start at `now`",
    "database's content": "the source database",
}


def can_be_graded(attempt: Attempt) -> bool:
    """Return False for an attempt that broke before its end."""
    return attempt.status != "error" or attempt.span is not None


def start_of(task: Task) -> dict[str, str]:
    """Return a digest of each part of what an attempt at the task meets, by its name in words."""
    return {
        "the rows at the start": task.start_digest,
        "what the user knows or wants": digest([task.user.goal, dict(task.user.knows), task.user.background]),
    }


def changed_data(
    info: RunInfo, digests: Mapping[str, str], stored: Sequence[TaskInfo], today: Mapping[str, Task]
) -> Iterator[str]:
    if info.identity.get("suite's database", digests.get("database")) != digests.get("database"):
        yield "the source database changed"
    changed: dict[str, list[str]] = {}
    for task in stored:
        for part, value in start_of(today[task.id]).items():
            if task.start.get(part, value) != value:
                changed.setdefault(part, []).append(task.id)
    yield from (f"{part} changed, in {some(tasks)}" for part, tasks in changed.items())


def detail_no_longer_known(attempt: Attempt, task: Task) -> str | None:
    """Return a number or id that a scripted user said, and that neither today's task nor the agent gave it."""
    user = task.user
    known = set(
        _DETAIL.findall(" ".join([task.request, user.goal, user.background, *user.knows, *user.knows.values()]))
    )
    for message in messages_in(attempt.events):
        details: set[str] = set(_DETAIL.findall(message.text))
        if message.role == "user" and details - known:
            return min(details - known)
        known |= details
    return None


def changed_conditions(info: RunInfo, conditions: Mapping[str, str]) -> Iterator[str]:
    for key, name in _OF_THE_RUN.items():
        if key in conditions and (was := info.conditions.get(key, conditions[key])) != conditions[key]:
            yield f"{name} was {was}, and is now {conditions[key]}" if key == "clock" else f"{name} changed"
