"""Digests of what a task says, which no id, file name, layout, case or order of rows changes."""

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
from stategrade.suites.runtime import FolderRuntime

_TOKEN = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[^\W\d_]+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


@dataclass(frozen=True, slots=True)
class Substance:
    """The parts of a task, each in a form that is the same however it was written."""

    request: str
    user: Any
    start: Any  # its own rows, without those that the suite's tasks share
    calls: list[Any]  # of its solution
    expected: list[Any]

    @property
    def content(self) -> str:
        """The same for tasks that ask the same of the same records."""
        return digest([self.request, self.user, self.start])

    @property
    def cases(self) -> set[str]:
        """One is shared by tasks that start and end alike, in whatever words they ask."""
        return {digest([self.start, outcome]) for outcome in (self.calls, self.expected) if outcome}

    @property
    def wording(self) -> str:
        return _NUMBER.sub("0", self.request)


def substance_of(suite: Suite, task: Task) -> Substance:
    steps = [step for step in task.solution or () if isinstance(step, ToolStep)]
    user = [words(task.user.goal), words(task.user.background), _canonical(list(task.user.knows.values()))]
    user += [words(earlier.text) for earlier in task.history]
    start, expected = _start_and_expected(suite, task)
    calls = _canonical([{step.tool: step.arguments or True} for step in steps])
    return Substance(words(task.request), user, _canonical(start), calls, _canonical(expected))


def workflow_of(suite: Suite, task: Task) -> str | None:
    return suite.runtime.rules[task.id].workflow if isinstance(suite.runtime, FolderRuntime) else None


def is_generated_for_training(suite: Suite, task: Task) -> bool:
    """Not by its tag, which any task file can claim."""
    workflow = workflow_of(suite, task)
    return workflow is not None and task.id.startswith(f"{workflow}-train-")


def words(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(_TOKEN.findall(folded)) or folded.strip()


def _start_and_expected(suite: Suite, task: Task) -> tuple[Any, list[Any]]:
    if isinstance(suite.runtime, FolderRuntime):
        rules = suite.runtime.rules[task.id]
        changes = [change for end in rules.end_states for change in end.expect or ()]
        return rules.start, [{c.action: c.table, "where": c.where, "values": c.values} for c in changes]
    from stategrade.integrations.thinkingbox.datasets.runtime import (
        DatasetRuntime,  # the MCP client takes a second to import
    )

    assert isinstance(suite.runtime, DatasetRuntime)
    by_server = suite.runtime.cases[task.id].function.config.init.values()
    states = [state for state in by_server if isinstance(state, Mapping)]
    return [{key: part for key, part in state.items() if key != "golden_test_case"} for state in states], []


def _canonical(value: Any) -> Any:
    if isinstance(value, Mapping):
        items = ((str(key), _canonical(item)) for key, item in value.items())
        return {key: item for key, item in items if item}
    if isinstance(value, list | tuple):
        return sorted(filter(None, map(_canonical, value)), key=lambda item: json.dumps(item, sort_keys=True))
    return "" if value is None else words(str(value))


# MERGED: Knows the tasks of ThinkingBox's public releases by one-way digests, so that none of them is kept here.
#
# benchmarks/public_digests.py writes the file.
DIGESTS_FILE = "public_digests.txt"
_DIGITS = 12
# Anybody's task may open with "I need to cancel my booking", or be solved by one lookup.
_DISTINCTIVE_REQUEST, _DISTINCTIVE_PART = 100, 150  # characters


def digests_of(task_id: str, task: Substance) -> set[str]:
    """All that is kept of one public task."""
    return {_short("id", task_id), _short("request", task.request), *_telling_parts(task)}


def is_public(task: Substance) -> bool:
    """One part that is long enough gives a copy away, whatever was changed in the others."""
    return is_public_request(task.request, distinctive=True) or not _known().isdisjoint(_telling_parts(task))


def is_public_id(task_id: str) -> bool:
    return _short("id", task_id) in _known()


def is_public_request(request: str, *, distinctive: bool) -> bool:
    said = words(request)
    return (len(said) >= _DISTINCTIVE_REQUEST or not distinctive) and _short("request", said) in _known()


def _telling_parts(task: Substance) -> Iterable[str]:
    yield _short("asked", [task.request, task.user])
    for name, part in (("start", task.start), ("calls", task.calls)):
        if len(json.dumps(part)) >= _DISTINCTIVE_PART:
            yield _short(name, part)


def _short(name: str, part: object) -> str:
    return digest([name, part])[:_DIGITS]


@cache
def _known() -> frozenset[str]:
    return frozenset(files(__package__).joinpath(DIGESTS_FILE).read_text(encoding="ascii").split())
