"""Gathers a suite's tasks from its task files and its workflows: those for evaluation, or others for training."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.task import Task
from stategrade.suites.document import Document
from stategrade.suites.folders import files_in, path_named
from stategrade.suites.modules import SuiteModules
from stategrade.suites.pin import check_pin
from stategrade.suites.tasks import TaskReader, TaskRules
from stategrade.suites.workflows import GeneratedTask, evaluation_tasks, load_workflows, training_tasks


@dataclass(frozen=True, slots=True)
class Wanted:
    training: int | None = None  # so many training tasks, in place of those for evaluation
    drafts: Mapping[str, str] | None = None  # accepts tasks with no end state, and adds these: a request for each id


def load_tasks(
    document: Document, reader: TaskReader, modules: SuiteModules, wanted: Wanted, pinned_parts: Mapping[str, str]
) -> tuple[list[Task], dict[str, TaskRules]]:
    suite, training, workflows = reader.suite, wanted.training, []
    if suite.workflows:
        workflows = load_workflows(files_in(path_named(document, "workflows", suite.workflows), (".py",)), modules)
        if not workflows:
            raise document.problem(("workflows",), f"no function in {suite.workflows} is marked with @workflow")
    files: list[Path] = []
    try:
        files = files_in(path_named(document, "tasks", suite.tasks), (".yaml", ".yml"))
    except BadInput:
        if not (wanted.drafts or (workflows and "tasks" not in suite.model_fields_set)):
            raise

    def read(generated: Iterable[GeneratedTask]) -> Iterator[tuple[Task, TaskRules]]:
        for source in generated:
            task, rules = reader.task(source, (), source.data, source.name)
            yield task, replace(rules, workflow=source.workflow)

    written = [entry for file in files for entry in reader.read(file)]
    written += [reader.task(document, (), {"request": text}, name) for name, text in (wanted.drafts or {}).items()]
    tasks, rules = _indexed([*written, *read(evaluation_tasks(workflows, suite.now))])
    if suite.pinned is not None and wanted.drafts is None:
        check_pin(document, str(suite.pinned), tasks, pinned_parts)
    if training is None:
        if not tasks:
            raise document.problem(("workflows",), "every workflow has `tasks=0`, so there is no evaluation task")
        return tasks, rules
    if all(workflow.held_out for workflow in workflows):
        raise document.problem((), "training tasks come from `workflows` that are not held out, and it has none")
    fresh = training_tasks(workflows, suite.now, (task.content for task in tasks))
    tasks, rules = _indexed(read(islice(fresh, training)))
    if len(tasks) < training:
        raise document.problem(("workflows",), f"they give only {len(tasks)} different training tasks, not {training}")
    return tasks, rules


def _indexed(entries: Iterable[tuple[Task, TaskRules]]) -> tuple[list[Task], dict[str, TaskRules]]:
    tasks: list[Task] = []
    rules: dict[str, TaskRules] = {}
    for task, task_rules in entries:
        if task.id in rules:
            raise BadInput(f"{task_rules.place}: the id {task.id!r} is already used at {rules[task.id].place}")
        tasks.append(task)
        rules[task.id] = task_rules
    return tasks, rules
