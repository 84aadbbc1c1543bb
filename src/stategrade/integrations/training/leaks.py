"""Keep evaluation tasks out of training, whether they come from a suite or from a stored run.

This loads no model, optional extra or server.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from stategrade import api
from stategrade.core.errors import BadInput, blame_plugin
from stategrade.core.events import list_messages
from stategrade.core.formatting import format_names
from stategrade.core.plugin_values import validate_returned
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.thinkingbox.datasets.dataset import BENCHMARK
from stategrade.integrations.training.fingerprints import (
    fingerprint_task,
    get_workflow,
    is_generated_for_training,
    is_public,
    is_public_id,
    is_public_request,
)
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo
from stategrade.suites.formats import Reserved, get_format, label_format, load_formats
from stategrade.suites.workflows import HELD_OUT_TAG

_MIN_MATCHING_IDS = 3  # fewer tasks could have a world's ids by chance


PUBLIC = Reserved(
    "ThinkingBox's public benchmark, whose terms forbid training on it",
    "tasks of your own, or a bundled world's training tasks, such as retail:train",
)


HELD_OUT = Reserved(f"the tasks tagged {HELD_OUT_TAG}", "the other tasks, which --task chooses")


@dataclass(frozen=True)
class WorldTasks:
    """This class indexes the evaluation tasks of all bundled worlds.

    The first three fields map a digest to a world's name.
    """

    contents: dict[str, str] = field(default_factory=dict)
    cases: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    ids: dict[str, set[str]] = field(default_factory=dict)  # by world


def load_for_training(name: str, **options: str | None) -> Suite:
    """Load a suite like `api.load`, but with a better error for two ways of naming an evaluation set.

    These are a format's suite with `:train`, and a folder of such suites. `api.load` would only say that it cannot load
    them.
    """
    try:
        return api.load(name, **options)
    except BadInput:
        path, part = api.split_suite_name(name)
        for format_name, plugin in load_formats().items():
            with blame_plugin(label_format(format_name), "find_root or list_suites_in"):
                is_for_training = part is not None and part.partition("=")[0] == "train" and plugin.find_root(path)
                suites = [path] if is_for_training else validate_returned(plugin.list_suites_in(path), list[Path])
            for meant in suites:
                whole = api.load(meant, **options)
                refuse_evaluation_only(whole, whole.tasks)
        raise


def refuse_evaluation_only(suite: Suite, tasks: Sequence[Task]) -> None:
    """Raise `BadInput` if any of the tasks is for evaluation only."""
    refuse_reserved(suite.source, find_evaluation_only(suite, tasks))


def refuse_reserved(place: object, reserved: Mapping[str, Reserved]) -> None:
    """Raise `BadInput` naming the reserved tasks, if there are any."""
    if not reserved:
        return
    reason = next(iter(reserved.values()))
    ids = [task for task, other in reserved.items() if other == reason]
    subject = f"{format_names(ids)} is" if len(ids) == 1 else f"{format_names(ids)} are"
    raise BadInput(f"{place}: {subject} for evaluation only, as part of {reason.among}. Train on {reason.instead}")


def find_evaluation_only(suite: Suite, tasks: Sequence[Task]) -> dict[str, Reserved]:
    """Return the tasks that must not be trained on, by id, each with its reason."""
    if suite.source in api.bundled_names():
        return {task.id: _world_reason(suite.source) for task in tasks}
    found = {task.id: reason for task in tasks if (reason := _find_reason(suite, task))}
    if len(found) < len(tasks) and (plugin := get_format(suite)):
        with blame_plugin(label_format(suite.format), "find_reserved"):
            found = {**validate_returned(plugin.find_reserved(suite, tasks), dict[str, Reserved]), **found}
    return {task.id: found[task.id] for task in tasks if task.id in found}


def find_evaluation_only_in_run(run: RunReader, suite: Suite | None) -> dict[str, Reserved]:
    """Return the evaluation tasks of a run, even if it was imported or its suite is gone.

    Check both the run's records and the current suite, because either may lack what identifies a task.
    """
    ids = [task.id for task in run.tasks()]
    current = {task.id: task for task in suite.tasks} if suite else {}
    found = find_evaluation_only(suite, [current[task] for task in ids if task in current]) if suite else {}
    if len(found) < len(ids):
        found = dict(_find_in_records(run)) | found
    return {task: found[task] for task in ids if task in found}


def is_suite_available(info: RunInfo) -> bool:
    """Tell whether the suite of a run can still be loaded."""
    if not info.source:
        return False
    folder = info.source.rpartition(":train=")[0] or info.source
    return folder in api.bundled_names() or api.split_suite_name(folder)[0].exists()


def _world_reason(world: str) -> Reserved:
    """Return the reason that applies to a bundled world's evaluation tasks."""
    return Reserved(f"the evaluation tasks of the world {world}", f"its training tasks: {world}:train")


def _find_reason(suite: Suite, task: Task) -> Reserved | None:
    fingerprint, for_training = fingerprint_task(suite, task), is_generated_for_training(suite, task)
    if is_public(fingerprint):
        return PUBLIC
    worlds = _index_world_tasks()
    if world := worlds.contents.get(fingerprint.content):
        return _world_reason(world)
    if for_training:
        return None  # a small workflow repeats its cases in other words; `measure_overlap` counts those
    if world := next((worlds.cases[case] for case in sorted(fingerprint.cases) if case in worlds.cases), None):
        return _world_reason(world)
    if get_workflow(suite, task):
        return Reserved("the evaluation tasks of its workflows", f"its training tasks: {suite.source}:train")
    return HELD_OUT if HELD_OUT_TAG in task.tags else None


@cache
def _index_world_tasks() -> WorldTasks:
    found = WorldTasks()
    for name in api.bundled_names():
        world = api.load(name)
        found.ids[name] = {task.id for task in world.tasks}
        for task in world.tasks:
            fingerprint = fingerprint_task(world, task)
            found.contents[fingerprint.content] = found.digests[task.digest] = name
            if fingerprint.start:  # without its own rows, an unrelated task could match by a single call
                found.cases.update(dict.fromkeys(fingerprint.cases, name))
    return found


def _find_in_records(run: RunReader) -> Iterator[tuple[str, Reserved]]:
    """Yield the evaluation tasks that a run's own records reveal. More reliable signs come later, and win."""
    info, tasks, worlds = run.info(), run.tasks(), _index_world_tasks()
    yield from ((task.id, HELD_OUT) for task in tasks if HELD_OUT_TAG in task.tags)
    for world, ids in worlds.ids.items():
        without_digest = [task.id for task in tasks if task.id in ids and not task.digest]
        if info.suite == world or len(without_digest) >= max(_MIN_MATCHING_IDS, len(tasks) / 2):
            yield from ((task, _world_reason(world)) for task in without_digest)
    yield from (
        (task.id, _world_reason(worlds.digests[task.digest])) for task in tasks if task.digest in worlds.digests
    )

    requests = {task.id: _first_request(run, task.id) for task in tasks}
    public = {t for t, text in requests.items() if is_public_id(t) or is_public_request(text, distinctive=True)}
    if public:  # next to other public tasks, even a short matching request is no coincidence
        public |= {task for task, text in requests.items() if is_public_request(text, distinctive=False)}
    yield from ((task.id, PUBLIC) for task in tasks if task.id in public or info.suite == BENCHMARK)


def _first_request(run: RunReader, task: str) -> str:
    text = (message for attempt in run.attempts(task) for message in list_messages(attempt.events))
    return next((message.text for message in text if message.role == "user"), "")
