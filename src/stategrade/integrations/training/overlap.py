"""Measure what a set of training tasks shares with the tasks that will evaluate the training."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_count, format_names
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.fingerprints import fingerprint_task, get_workflow, normalise_text


@dataclass(frozen=True, slots=True)
class Overlap:
    """This class describes what the two sets share. `training.json` stores it under these field names."""

    training_tasks: int
    evaluation_tasks: int
    identical: dict[str, str]  # maps an evaluation task to a training task with the same request, user and rows
    reworded: dict[str, str]  # likewise, for the same rows and outcome in other words
    same_wording: int  # how many others have a training task's request, apart from its numbers
    workflows: list[str]  # the workflows that have tasks in both sets
    unseen_workflows: list[str]  # the workflows that have only evaluation tasks
    tools: bool
    policy: bool
    starting_data: bool  # whether the rows that all tasks start with are the same

    def refuse_identical(self) -> None:
        """Raise `BadInput` if a task is in both sets."""
        if self.identical:
            pairs = [f"{trained} (as {measured})" for measured, trained in self.identical.items()]
            raise BadInput(
                f"these training tasks are also evaluation tasks, which are for evaluation only: "
                f"{format_names(pairs)}. "
                "They have the same request, user and starting rows. Take them out of one of the two sets"
            )

    def sentences(self) -> list[str]:
        """Describe the overlap for the report."""
        total = format_count(self.evaluation_tasks, "evaluation task")
        lines = [
            f"Identical to one of the {format_count(self.training_tasks, 'training task')}: "
            f"{len(self.identical) or 'none'} of the {total}{_format_names(self.identical)}."
        ]
        if self.reworded:
            lines.append(
                f"The same rows and outcome as a training task, in other words: {len(self.reworded):,}"
                f"{_format_names(self.reworded)}. A gain on those may be recall."
            )
        if self.same_wording:
            lines.append(f"Worded like a training task, with other facts: {self.same_wording:,}.")
        if self.workflows:
            lines.append(
                f"The two sets share {format_count(len(self.workflows), 'workflow')}{_format_names(self.workflows)}."
            )
        if self.unseen_workflows:
            unseen = format_count(len(self.unseen_workflows), "workflow")
            lines.append(f"Not trained on: {unseen}{_format_names(self.unseen_workflows)}.")
        parts = {"tools": self.tools, "policy": self.policy, "starting data": self.starting_data}
        if shared := [name for name, same in parts.items() if same]:
            lines.append(f"The same in both sets: {', '.join(shared)}.")
        if different := [name for name, same in parts.items() if not same]:
            lines.append(f"Different in the two sets: {', '.join(different)}.")
        return lines

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def measure_overlap(
    training_suite: Suite, training: Sequence[Task], evaluation_suite: Suite, evaluation: Sequence[Task]
) -> Overlap:
    trained = {task.id: fingerprint_task(training_suite, task) for task in reversed(training)}
    contents = {fingerprint.content: task for task, fingerprint in trained.items()}
    cases = {case: task for task, fingerprint in trained.items() for case in fingerprint.cases}
    wordings = {fingerprint.wording for fingerprint in trained.values()}
    identical, reworded, same_wording = {}, {}, 0
    for task in evaluation:
        fingerprint = fingerprint_task(evaluation_suite, task)
        if fingerprint.content in contents:
            identical[task.id] = contents[fingerprint.content]
        elif shared := sorted(fingerprint.cases & cases.keys()):
            reworded[task.id] = cases[shared[0]]
        else:
            same_wording += fingerprint.wording in wordings

    tools = _tool_digests(training_suite) == _tool_digests(evaluation_suite)
    policy = not {normalise_text(task.policy) for task in training}.isdisjoint(
        normalise_text(task.policy) for task in evaluation
    )
    data = not _data_digests(training_suite, training).isdisjoint(_data_digests(evaluation_suite, evaluation))
    measured = _workflow_names(evaluation_suite, evaluation)
    # Two suites that have nothing else in common may each have a workflow named refund.
    both = measured & _workflow_names(training_suite, training) if tools or policy or data else set()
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


def group_duplicates(suite: Suite, tasks: Sequence[Task]) -> list[list[Task]]:
    """Group tasks with their duplicates. A split must keep each group on one side."""
    groups = defaultdict(list)
    for task in tasks:
        groups[fingerprint_task(suite, task).content].append(task)
    return list(groups.values())


def _format_names(names: Iterable[str]) -> str:
    return f" ({format_names(listed)})" if (listed := list(names)) else ""


def _workflow_names(suite: Suite, tasks: Sequence[Task]) -> set[str]:
    return {workflow for task in tasks if (workflow := get_workflow(suite, task))}


def _tool_digests(suite: Suite) -> list[str | None]:
    return [suite.digests.get(part) for part in ("tools", "server", "servers")]


def _data_digests(suite: Suite, tasks: Sequence[Task]) -> set[str]:
    """Return digests of the data that the tasks share."""
    return {suite.runtime.read_content(task).shared_digest for task in tasks}
