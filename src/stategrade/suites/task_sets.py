"""Gathers a suite's tasks from its task files and its workflows: those for evaluation, or others for training."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.text import SQLITE_HEADER, digest, read_text
from stategrade.core.io.yaml_files import Document
from stategrade.core.limits import LARGEST_DATA
from stategrade.core.task import Task
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.references import files_in, path_named
from stategrade.suites.tasks import TaskReader, TaskRules
from stategrade.suites.workflows import GeneratedTask, evaluation_tasks, load_workflows, training_tasks

# MERGED: `pinned:` holds a suite still. It has a digest for each part, so that a change can be named.
logger = logging.getLogger(__name__)

_LENGTH = 6  # of each digest after that of the tasks


def pinned_parts(digests: Mapping[str, str], database: Path | str, server_files: Iterable[Path]) -> dict[str, str]:
    """The same on every machine, which not all of a run's digests are. Pins hold them in this order."""
    return {
        "settings": digests["settings"],
        "policy": digests["policy"],
        "knowledge base": digests["knowledge"],
        "database": _script_digest(database) or digests["database"],
        "tools": digest([digests["tools"], *_texts(server_files)]),
        "checks": digest(digests["checks"]),
    }


def check_pin(document: Document, pinned: str, tasks: Sequence[Task], parts: Mapping[str, str]) -> None:
    actual = {"evaluation tasks": digest(sorted([task.id, task.digest] for task in tasks))}
    actual |= {name: value[:_LENGTH] for name, value in parts.items()}
    given, write = pinned.split("-"), f"write `pinned: {'-'.join(actual.values())}`"
    if len(given) not in (1, len(actual)) or len(given[0]) != len(actual["evaluation tasks"]):
        raise document.problem(("pinned",), f"this is not a pin; to hold the suite as it is now, {write}")
    if changed := [name for name, was in zip(actual, given, strict=False) if was != actual[name]]:
        raise document.problem(
            ("pinned",),
            f"the suite has changed since it was pinned, in its {' and its '.join(changed)}, so its scores would not "
            f"compare with earlier runs; if you meant to change it, {write}",
        )
    if len(given) == 1:
        place = document.place(("pinned",))
        logger.warning("%s: this holds only the tasks; to hold the policy, database and tools too, %s", place, write)


def _script_digest(database: Path | str) -> str | None:
    """The pages that a script fills depend on SQLite's version and on the clock."""
    if isinstance(database, str):
        return None
    with database.open("rb") as file:
        if file.read(len(SQLITE_HEADER)) == SQLITE_HEADER or database.suffix == ".py":
            return None
    return digest(read_text(database, LARGEST_DATA))


def _texts(files: Iterable[Path]) -> list[str]:
    """An interpreter or a compiled server differs from one machine to the next."""
    texts = []
    for file in files:
        with suppress(BadInput):
            texts.append(read_text(file))
    return texts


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
