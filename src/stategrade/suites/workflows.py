"""Generate a suite's tasks from its workflows, which are Python functions marked with `@workflow`."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, overload

from stategrade.core.errors import BadInput, describe_crash
from stategrade.core.io.text import digest
from stategrade.core.io.yaml_files import to_digest_form
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.python_data import PythonData

T = TypeVar("T")
HELD_OUT_TAG = "held-out"
TRAINING_TAG = "training"
_MOST_REPEATS_IN_A_ROW = 200  # after this many duplicates, a workflow counts as exhausted
_TASKS_GENERATED_TWICE = 20  # a workflow's first tasks are generated twice; this many reveal stray randomness


class Draw:
    """Makes the seeded random choices for one generated task.

    Every method is built on `random.random()`, the only one whose results stay the same across Python versions.
    """

    def __init__(self, seed: str, turn: int, now: datetime) -> None:
        self._random = random.Random(seed).random
        self._turn = turn
        self.now = now  # as suite.yaml states it

    def in_turn(self, options: Sequence[T]) -> T:
        """Return the first option for the workflow's first task, the second for its second, and so on in a cycle.

        Unlike a random choice, this covers every option.
        """
        return _check_options(options)[self._turn % len(options)]

    def one_of(self, options: Sequence[T]) -> T:
        """Return a random option."""
        return _check_options(options)[self.between(0, len(options) - 1)]

    def some_of(self, options: Sequence[T], count: int) -> list[T]:
        """Return `count` different options, in a random order."""
        left = list(_check_options(options))
        if not 0 <= count <= len(left):
            raise ValueError(f"cannot draw {count} of {len(left)} options")
        return [left.pop(self.between(0, len(left) - 1)) for _ in range(count)]

    def between(self, low: int, high: int, step: int = 1) -> int:
        """Return a random whole number from `low` to `high`, including both."""
        try:
            options = range(low, high + 1, step)
        except TypeError:
            raise TypeError(
                f"`between` takes whole numbers, not {low!r}, {high!r} and the step {step!r}; "
                "for a fraction write `draw.between(70, 99) / 10`, and for a date `draw.day(draw.between(1, 30))`"
            ) from None
        if not options:
            raise ValueError(f"there is no number between {low} and {high}")
        return options[int(self._random() * len(options))]

    def chance(self, share: float) -> bool:
        """Return True with the probability `share`."""
        return self._random() < share

    def day(self, offset: int = 0) -> date:
        """Return the date `offset` days after the suite's today. A negative offset gives an earlier date."""
        return self.now.date() + timedelta(days=offset)


def _check_options(options: Sequence[T]) -> Sequence[T]:
    if not isinstance(options, Sequence):
        raise TypeError(f"the options need a fixed order, as in a list or a tuple, not a {type(options).__name__}")
    if not options:
        raise ValueError("there is no option to draw from")
    return options


WorkflowFunction = Callable[[Draw], Mapping[str, Any]]


@dataclass(frozen=True)
class Workflow:
    generate: WorkflowFunction
    tasks: int
    held_out: bool

    @property
    def name(self) -> str:
        return self.generate.__name__.replace("_", "-")

    def __call__(self, draw: Draw) -> Mapping[str, Any]:
        return self.generate(draw)


@overload
def workflow(function: WorkflowFunction, /) -> Workflow: ...
@overload
def workflow(*, tasks: int = 10, held_out: bool = False) -> Callable[[WorkflowFunction], Workflow]: ...
def workflow(
    function: WorkflowFunction | None = None, /, *, tasks: int = 10, held_out: bool = False
) -> Workflow | Callable[[WorkflowFunction], Workflow]:
    """Mark a function that takes a `Draw` and returns one task, as a dict with the keys of a task file.

    It generates `tasks` evaluation tasks and, unless it is `held_out`, any number of other tasks for training.
    """
    if not isinstance(tasks, int) or tasks < 0:
        raise ValueError(f"`tasks` must be a whole number, 0 or more, not {tasks!r}")

    def mark(generate: WorkflowFunction) -> Workflow:
        return Workflow(generate, tasks, held_out)

    return mark if function is None else mark(function)


class GeneratedTask(PythonData):
    """Runs a workflow, and presents its result as if it had been read from a task file."""

    def __init__(self, workflow: Workflow, name: str, draw: Draw, tags: Sequence[str]) -> None:
        code = workflow.generate.__code__
        self.workflow = workflow.name
        self.name = name
        super().__init__(f"{code.co_filename}:{code.co_firstlineno}: the task {name}")
        try:
            returned = workflow(draw)
        except (Exception, SystemExit) as error:
            raise self.make_error((), f"its workflow crashed: {describe_crash(error)}") from None
        if not isinstance(returned, Mapping):
            raise self.make_error((), f"a workflow returns a dict with the keys of a task file, not {returned!r:.60}")
        if "id" in returned:
            raise self.make_error(("id",), "a generated task is named after its workflow")
        self.data = self.to_yaml_value(returned, ())
        own = self.data.get("tags") or []
        self.data["tags"] = list(dict.fromkeys([workflow.name, *tags, *(own if isinstance(own, list) else [own])]))


def load_workflows(files: Iterable[Path], modules: SuiteModules) -> list[Workflow]:
    """Import the files, and return their workflows sorted by name."""
    found: dict[str, Workflow] = {}
    for file in files:
        for workflow in vars(modules.load(file)[0]).values():
            if isinstance(workflow, Workflow) and found.setdefault(workflow.name, workflow) is not workflow:
                raise BadInput(f"{file}: there is another workflow named {workflow.name}")
    return sorted(found.values(), key=lambda workflow: workflow.name)


def digest_content(task: Mapping[str, Any]) -> str:
    """Return a digest that is equal for two tasks with the same request, user and start rows, whatever their ids."""
    history = [task["history"]] if task.get("history") else []
    return digest(to_digest_form([task.get("request"), task.get("user") or {}, task.get("start") or {}, *history]))


def _generate(workflow: Workflow, name: str, turn: int, now: datetime, tags: Sequence[str]) -> GeneratedTask:
    """Generate one task, and check that the workflow is deterministic.

    Workers, a resumed run and `regrade` each generate the task again, and must get the same one.
    """
    task = GeneratedTask(workflow, name, Draw(name, turn, now), tags)
    if turn < _TASKS_GENERATED_TWICE:
        again = GeneratedTask(workflow, name, Draw(name, turn, now), tags)
        if differing := [key for key in task.data | again.data if task.data.get(key) != again.data.get(key)]:
            raise task.make_error(
                differing[:1],
                "it differs each time the task is generated; take every choice from `draw`, "
                "and none from `random`, `uuid`, the clock or a counter",
            )
    return task


def generate_evaluation_tasks(workflows: Sequence[Workflow], now: datetime) -> Iterator[GeneratedTask]:
    for workflow in workflows:
        for turn in range(workflow.tasks):
            name = f"{workflow.name}-{turn + 1:02}"
            yield _generate(workflow, name, turn, now, [HELD_OUT_TAG] if workflow.held_out else [])


def generate_training_tasks(
    workflows: Sequence[Workflow], now: datetime, taken: Iterable[str]
) -> Iterator[GeneratedTask]:
    """Yield training tasks, one from each workflow in turn, so that a longer list begins with a shorter one.

    No task repeats an earlier one, or has a content digest that is in `taken`.
    """
    seen = set(taken)

    def generate_new(workflow: Workflow) -> Iterator[GeneratedTask]:
        repeats = 0
        for turn in count():
            name = f"{workflow.name}-train-{turn + 1:04}"
            task = _generate(workflow, name, turn, now, [TRAINING_TAG])
            if (content := digest_content(task.data)) not in seen:
                seen.add(content)
                repeats = 0
                yield task
            elif (repeats := repeats + 1) == _MOST_REPEATS_IN_A_ROW:
                return

    sources = deque(generate_new(workflow) for workflow in workflows if not workflow.held_out)
    while sources:
        if (task := next(sources[0], None)) is None:
            sources.popleft()
        else:
            yield task
            sources.rotate(-1)
