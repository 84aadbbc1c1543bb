"""Finds the evaluation tasks of a run, also one that was imported or whose suite is gone."""

from collections.abc import Iterator
from pathlib import Path

from stategrade import api
from stategrade.core.events import messages_in
from stategrade.core.protocols import Suite
from stategrade.integrations.thinkingbox.datasets.dataset import BENCHMARK
from stategrade.integrations.training.leaks import HELD_OUT, PUBLIC, Reserved, evaluation_only, of_world, world_tasks
from stategrade.integrations.training.leaks_public import is_public_id, is_public_request
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo
from stategrade.suites.workflows import HELD_OUT_TAG

_IDS_THAT_TELL = 3  # fewer may have a world's names by chance


def suite_is_at_hand(info: RunInfo) -> bool:
    if not info.source:
        return False
    folder = info.source.rpartition(":train=")[0] or info.source
    return folder in api.bundled_names() or Path(folder).exists()


def evaluation_only_in(run: RunReader, suite: Suite | None) -> dict[str, Reserved]:
    """By what the run recorded, and by today's suite: either may have lost what gives a task away."""
    ids = [task.id for task in run.tasks()]
    today = {task.id: task for task in suite.tasks} if suite else {}
    found = evaluation_only(suite, [today[task] for task in ids if task in today]) if suite else {}
    if len(found) < len(ids):
        found = dict(_by_the_record(run)) | found
    return {task: found[task] for task in ids if task in found}


def _by_the_record(run: RunReader) -> Iterator[tuple[str, Reserved]]:
    """The surest signs come last."""
    info, tasks, worlds = run.info(), run.tasks(), world_tasks()
    yield from ((task.id, HELD_OUT) for task in tasks if HELD_OUT_TAG in task.tags)
    for world, ids in worlds.ids.items():
        nameless = [task.id for task in tasks if task.id in ids and not task.digest]
        if info.suite == world or len(nameless) >= max(_IDS_THAT_TELL, len(tasks) / 2):
            yield from ((task, of_world(world)) for task in nameless)
    yield from ((task.id, of_world(worlds.digests[task.digest])) for task in tasks if task.digest in worlds.digests)

    requests = {task.id: _request_of(run, task.id) for task in tasks}
    public = {t for t, said in requests.items() if is_public_id(t) or is_public_request(said, distinctive=True)}
    if public:  # in such company a short request is no coincidence
        public |= {task for task, said in requests.items() if is_public_request(said, distinctive=False)}
    yield from ((task.id, PUBLIC) for task in tasks if task.id in public or info.suite == BENCHMARK)


def _request_of(run: RunReader, task: str) -> str:
    said = (message for attempt in run.attempts(task) for message in messages_in(attempt.events))
    return next((message.text for message in said if message.role == "user"), "")
