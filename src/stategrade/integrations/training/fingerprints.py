"""Fingerprint the content of a task, and recognise the tasks of ThinkingBox's public releases.

A fingerprint does not depend on ids, file names, layout, letter case or the order of rows. The public tasks are known
only by one-way digests, so that none of their text is kept here. benchmarks/public_digests.py writes them.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from stategrade.core.io.text import digest
from stategrade.core.protocols import Suite
from stategrade.core.task import Task, ToolStep

_TOKEN = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[^\W\d_]+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
DIGESTS_FILE = "public_digests.txt"
_DIGITS = 12
# Short parts prove nothing: any task may start with "I need to cancel my booking", or need only one lookup.
_DISTINCTIVE_REQUEST, _DISTINCTIVE_PART = 100, 150  # characters


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """This class holds the parts of a task, each normalised so that the way it was written does not matter."""

    request: str
    user: Any
    start: Any  # its own rows, without those that the suite's tasks share
    calls: list[Any]  # of its solution
    expected: list[Any]

    @property
    def content(self) -> str:
        """Return a digest that is equal for tasks with the same request, user and starting rows."""
        return digest([self.request, self.user, self.start])

    @property
    def cases(self) -> set[str]:
        """Return digests of the start and the outcome. Tasks that differ only in wording share at least one."""
        return {digest([self.start, outcome]) for outcome in (self.calls, self.expected) if outcome}

    @property
    def wording(self) -> str:
        """Return the request with its numbers blanked."""
        return _NUMBER.sub("0", self.request)


def fingerprint_task(suite: Suite, task: Task) -> Fingerprint:
    steps = [step for step in task.solution or () if isinstance(step, ToolStep)]
    user = [
        normalise_text(task.user.goal),
        normalise_text(task.user.background),
        _normalise(list(task.user.knows.values())),
    ]
    user += [normalise_text(earlier.text) for earlier in task.history]
    content = suite.runtime.read_content(task)
    calls = _normalise([{step.tool: step.arguments or True} for step in steps])
    return Fingerprint(
        normalise_text(task.request), user, _normalise(content.start), calls, _normalise(content.expected)
    )


def get_workflow(suite: Suite, task: Task) -> str | None:
    return suite.runtime.read_content(task).workflow


def is_generated_for_training(suite: Suite, task: Task) -> bool:
    """Tell whether a workflow generated the task for training. Tags are ignored: any file can claim one."""
    workflow = get_workflow(suite, task)
    return workflow is not None and task.id.startswith(f"{workflow}-train-")


def normalise_text(text: str) -> str:
    """Normalise text to lower-case words and numbers, separated by single spaces."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(_TOKEN.findall(folded)) or folded.strip()


def _normalise(value: Any) -> Any:
    """Normalise a value: drop empty parts, sort lists and normalise text."""
    if isinstance(value, Mapping):
        items = ((str(key), _normalise(item)) for key, item in value.items())
        return {key: item for key, item in items if item}
    if isinstance(value, list | tuple):
        return sorted(filter(None, map(_normalise, value)), key=lambda item: json.dumps(item, sort_keys=True))
    return "" if value is None else normalise_text(str(value))


def compute_public_digests(task_id: str, task: Fingerprint) -> set[str]:
    """Return the digests that are stored for one public task."""
    return {_short_digest("id", task_id), _short_digest("request", task.request), *_distinctive_digests(task)}


def is_public(task: Fingerprint) -> bool:
    """Tell whether a task is a copy of a public one. One long matching part is enough, even if the rest was changed."""
    return is_public_request(task.request, distinctive=True) or not _known().isdisjoint(_distinctive_digests(task))


def is_public_id(task_id: str) -> bool:
    return _short_digest("id", task_id) in _known()


def is_public_request(request: str, *, distinctive: bool) -> bool:
    """Tell whether a request is a public task's. With `distinctive`, a short request never counts."""
    normalised = normalise_text(request)
    return (len(normalised) >= _DISTINCTIVE_REQUEST or not distinctive) and _short_digest(
        "request", normalised
    ) in _known()


def _distinctive_digests(task: Fingerprint) -> Iterable[str]:
    yield _short_digest("asked", [task.request, task.user])
    for name, part in (("start", task.start), ("calls", task.calls)):
        if len(json.dumps(part)) >= _DISTINCTIVE_PART:
            yield _short_digest(name, part)


def _short_digest(name: str, part: object) -> str:
    return digest([name, part])[:_DIGITS]


@cache
def _known() -> frozenset[str]:
    return frozenset(files(__package__).joinpath(DIGESTS_FILE).read_text(encoding="ascii").split())
