"""What a set of training tasks shares with the tasks that will measure the training."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest
from stategrade.core.phrases import counted, some
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.fingerprints import substance_of, words, workflow_of
from stategrade.suites.runtime import FolderRuntime


@dataclass(frozen=True, slots=True)
class Overlap:
    training_tasks: int
    evaluation_tasks: int
    identical: dict[str, str]  # an evaluation task, and a training task with the same request, user and rows
    reworded: dict[str, str]  # the same rows and the same outcome, in other words
    same_wording: int  # other evaluation tasks whose request is a training task's, but for its numbers
    workflows: list[str]  # that give tasks to both
    unseen_workflows: list[str]  # that give evaluation tasks alone
    tools: bool
    policy: bool
    starting_data: bool  # the rows that every task starts with

    def refuse_identical(self) -> None:
        if self.identical:
            pairs = [f"{trained} (as {measured})" for measured, trained in self.identical.items()]
            raise BadInput(
                f"these training tasks are also evaluation tasks, which are for evaluation only: {some(pairs)}. "
                "They have the same request, user and starting rows. Take them out of one of the two sets"
            )

    def sentences(self) -> list[str]:
        total = counted(self.evaluation_tasks, "evaluation task")
        said = [
            f"Identical to one of the {counted(self.training_tasks, 'training task')}: "
            f"{len(self.identical) or 'none'} of the {total}{_named(self.identical)}."
        ]
        if self.reworded:
            said.append(
                f"The same rows and outcome as a training task, in other words: {len(self.reworded):,}"
                f"{_named(self.reworded)}. A gain on those may be recall."
            )
        if self.same_wording:
            said.append(f"Worded like a training task, with other facts: {self.same_wording:,}.")
        if self.workflows:
            said.append(f"The two sets share {counted(len(self.workflows), 'workflow')}{_named(self.workflows)}.")
        if self.unseen_workflows:
            unseen = counted(len(self.unseen_workflows), "workflow")
            said.append(f"Not trained on: {unseen}{_named(self.unseen_workflows)}.")
        parts = {"tools": self.tools, "policy": self.policy, "starting data": self.starting_data}
        if shared := [name for name, same in parts.items() if same]:
            said.append(f"The same in both sets: {', '.join(shared)}.")
        if different := [name for name, same in parts.items() if not same]:
            said.append(f"Different in the two sets: {', '.join(different)}.")
        return said

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def overlap(
    training_suite: Suite, training: Sequence[Task], evaluation_suite: Suite, evaluation: Sequence[Task]
) -> Overlap:
    trained = {task.id: substance_of(training_suite, task) for task in reversed(training)}
    contents = {substance.content: task for task, substance in trained.items()}
    cases = {case: task for task, substance in trained.items() for case in substance.cases}
    wordings = {substance.wording for substance in trained.values()}
    identical, reworded, same_wording = {}, {}, 0
    for task in evaluation:
        substance = substance_of(evaluation_suite, task)
        if substance.content in contents:
            identical[task.id] = contents[substance.content]
        elif shared := sorted(substance.cases & cases.keys()):
            reworded[task.id] = cases[shared[0]]
        else:
            same_wording += substance.wording in wordings

    tools = _tools(training_suite) == _tools(evaluation_suite)
    policy = not {words(task.policy) for task in training}.isdisjoint(words(task.policy) for task in evaluation)
    data = not _data(training_suite, training).isdisjoint(_data(evaluation_suite, evaluation))
    measured = _workflows(evaluation_suite, evaluation)
    # Two suites that have nothing else in common may each have a workflow named refund.
    both = measured & _workflows(training_suite, training) if tools or policy or data else set()
    return Overlap(
        len(training),
        len(evaluation),
        identical,
        reworded,
        same_wording,
        sorted(both),
        sorted(measured - both),
        tools,
        policy,
        data,
    )


def same_content(suite: Suite, tasks: Sequence[Task]) -> list[list[Task]]:
    """Every task, in a group with its duplicates. A split into two sets has to keep each group on one side."""
    groups = defaultdict(list)
    for task in tasks:
        groups[substance_of(suite, task).content].append(task)
    return list(groups.values())


def _named(names: Iterable[str]) -> str:
    return f" ({some(listed)})" if (listed := list(names)) else ""


def _workflows(suite: Suite, tasks: Sequence[Task]) -> set[str]:
    return {workflow for task in tasks if (workflow := workflow_of(suite, task))}


def _tools(suite: Suite) -> list[str | None]:
    return [suite.digests.get(part) for part in ("tools", "server", "servers")]


def _data(suite: Suite, tasks: Sequence[Task]) -> set[str]:
    if isinstance(suite.runtime, FolderRuntime):
        return {suite.digests["database"]}
    from stategrade.integrations.thinkingbox.datasets.runtime import (
        DatasetRuntime,  # the MCP client takes a second to import
    )

    assert isinstance(suite.runtime, DatasetRuntime)
    cases = suite.runtime.cases
    scenarios = {cases[task.id].scenario.digest: cases[task.id].scenario for task in tasks}
    return {digest(scenario.world_state) for scenario in scenarios.values()}
