"""Collect a suite's evaluation tasks or training tasks, from its task files and its workflows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.task import Task
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.paths import find_named_path, list_files
from stategrade.suites.pins import check_pin
from stategrade.suites.tasks import TaskReader, TaskRules
from stategrade.suites.workflows import (
    GeneratedTask,
    generate_evaluation_tasks,
    generate_training_tasks,
    load_workflows,
)


@dataclass(frozen=True, slots=True)
class TaskSelection:
    """Says which tasks to load. The default is the evaluation tasks."""

    training: int | None = None  # load this many training tasks instead
    # For recording: accept tasks without an end state, and add a new task for each id and request given here.
    recorded: Mapping[str, str] | None = None
    given: Mapping[str, YamlDocument] | None = None  # a format's tasks by id, which replace the task files
    may_be_empty: bool = False  # for a command that adds tasks


def load_tasks(
    document: YamlDocument, reader: TaskReader, modules: SuiteModules, wanted: TaskSelection, digests: Mapping[str, str]
) -> tuple[list[Task], dict[str, TaskRules]]:
    """Return the wanted tasks, and their rules by id. The pin holds the evaluation tasks that are not drafts."""
    suite, training = reader.suite, wanted.training
    workflows = []
    if suite.workflows:
        workflows = load_workflows(
            list_files(find_named_path(document, "workflows", suite.workflows), (".py",)), modules
        )
        if not workflows:
            raise document.make_error(("workflows",), f"no function in {suite.workflows} is marked with @workflow")
    files: list[Path] = []
    try:
        if wanted.given is None:
            files = list_files(find_named_path(document, "tasks", suite.tasks), (".yaml", ".yml"))
    except BadInput:
        if not (wanted.may_be_empty or (workflows and "tasks" not in suite.model_fields_set)):
            raise

    def read(generated: Iterable[GeneratedTask]) -> Iterator[tuple[Task, TaskRules]]:
        for source in generated:
            task, rules = reader.read_task(source, (), source.data, source.name)
            yield task, replace(rules, workflow=source.workflow)

    written = [entry for file in files for entry in reader.read_file(file)]
    written += [reader.read_task(task, (), task.data, name) for name, task in (wanted.given or {}).items()]
    written += [
        reader.read_task(document, (), {"request": text}, name) for name, text in (wanted.recorded or {}).items()
    ]
    tasks, rules = _index_tasks([*written, *read(generate_evaluation_tasks(workflows, suite.now))])
    if suite.pinned is not None and wanted.recorded is None:
        check_pin(document, str(suite.pinned), [task for task in tasks if not rules[task.id].is_draft], digests)
    if training is None:
        if not (tasks or wanted.may_be_empty):
            raise document.make_error(("workflows",), "every workflow has `tasks=0`, so there is no evaluation task")
        return tasks, rules
    if all(workflow.held_out for workflow in workflows):
        raise document.make_error((), "training tasks come from `workflows` that are not held out, and it has none")
    fresh = generate_training_tasks(workflows, suite.now, (task.content for task in tasks))
    tasks, rules = _index_tasks(read(islice(fresh, training)))
    if len(tasks) < training:
        raise document.make_error(
            ("workflows",), f"they give only {len(tasks)} different training tasks, not {training}"
        )
    return tasks, rules


def _index_tasks(entries: Iterable[tuple[Task, TaskRules]]) -> tuple[list[Task], dict[str, TaskRules]]:
    """Return the tasks, and their rules by id. Raise `BadInput` if two have the same id."""
    tasks: list[Task] = []
    rules: dict[str, TaskRules] = {}
    for task, task_rules in entries:
        if task.id in rules:
            raise BadInput(f"{task_rules.place}: the id {task.id!r} is already used at {rules[task.id].place}")
        tasks.append(task)
        rules[task.id] = task_rules
    return tasks, rules
