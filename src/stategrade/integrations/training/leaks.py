"""Keeps evaluation tasks out of training. It loads no model, no extra and no server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from stategrade import api
from stategrade.core.errors import BadInput
from stategrade.core.events import messages_in
from stategrade.core.phrases import some
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.thinkingbox.datasets.dataset import BENCHMARK, Dataset, find_dataset
from stategrade.integrations.training.fingerprints import (
    is_generated_for_training,
    is_public,
    is_public_id,
    is_public_request,
    substance_of,
    workflow_of,
)
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo
from stategrade.suites.runtime import FolderRuntime
from stategrade.suites.workflows import HELD_OUT_TAG

_TEST_LISTS = "testlist*.y*ml"


@dataclass(frozen=True, slots=True)
class Reserved:
    """Why a task is for evaluation only."""

    among: str
    instead: str


PUBLIC = Reserved(
    "ThinkingBox's public benchmark, whose terms forbid training on it",
    "tasks of your own, or a bundled world's training tasks, such as retail:train",
)
HELD_OUT = Reserved(f"the tasks tagged {HELD_OUT_TAG}", "the other tasks, which --task chooses")


def of_world(world: str) -> Reserved:
    return Reserved(f"the evaluation tasks of the world {world}", f"its training tasks: {world}:train")


@dataclass(frozen=True)
class WorldTasks:
    """The evaluation tasks of every bundled world. Each mapping gives the world's name."""

    contents: dict[str, str] = field(default_factory=dict)
    cases: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    ids: dict[str, set[str]] = field(default_factory=dict)  # by world


def load_for_training(
    name: str, *, server_python: str | None = None, now: str | None = None, typesense: str | None = None
) -> Suite:
    """As `load`, but the benchmark with `:train`, or a release's folder, gets the real reason why it cannot be used."""
    given, bare = Path(name).expanduser(), Path(name.rpartition(":train")[0] or name).expanduser()
    meant = [bare] if not given.exists() else [] if find_dataset(given) else sorted(given.glob(_TEST_LISTS))
    for path in (path for path in meant if path.exists() and find_dataset(path)):
        whole = api.load(path, server_python=server_python, now=now, typesense=typesense)
        refuse_evaluation_only(whole, whole.tasks)
    return api.load(name, server_python=server_python, now=now, typesense=typesense)


def refuse_evaluation_only(suite: Suite, tasks: Sequence[Task]) -> None:
    refuse(suite.source, evaluation_only(suite, tasks))


def refuse(place: object, reserved: Mapping[str, Reserved]) -> None:
    if not reserved:
        return
    why = next(iter(reserved.values()))
    ids = [task for task, reason in reserved.items() if reason == why]
    subject = f"{some(ids)} is" if len(ids) == 1 else f"{some(ids)} are"
    raise BadInput(f"{place}: {subject} for evaluation only, as part of {why.among}. Train on {why.instead}")


def evaluation_only(suite: Suite, tasks: Sequence[Task]) -> dict[str, Reserved]:
    """Those of `tasks` that nothing may be trained on, by id."""
    if suite.source in api.bundled_names():
        return {task.id: of_world(suite.source) for task in tasks}
    found = {task.id: why for task in tasks if (why := _reason(suite, task))}
    if len(found) < len(tasks) and not isinstance(suite.runtime, FolderRuntime):
        found = dict(_released(suite, tasks)) | found
    return {task.id: found[task.id] for task in tasks if task.id in found}


def _reason(suite: Suite, task: Task) -> Reserved | None:
    substance, for_training = substance_of(suite, task), is_generated_for_training(suite, task)
    if is_public(substance):
        return PUBLIC
    worlds = world_tasks()
    if world := worlds.contents.get(substance.content):
        return of_world(world)
    if for_training:
        return None  # a workflow with few cases meets the same one again in other words; `overlap` counts those
    if world := next((worlds.cases[case] for case in sorted(substance.cases) if case in worlds.cases), None):
        return of_world(world)
    if workflow_of(suite, task):
        return Reserved("the evaluation tasks of its workflows", f"its training tasks: {suite.source}:train")
    return HELD_OUT if HELD_OUT_TAG in task.tags else None


@cache
def world_tasks() -> WorldTasks:
    found = WorldTasks()
    for name in api.bundled_names():
        world = api.load(name)
        found.ids[name] = {task.id for task in world.tasks}
        for task in world.tasks:
            substance = substance_of(world, task)
            found.contents[substance.content] = found.digests[task.digest] = name
            if substance.start:  # without rows of its own, one call is all that another task would have to share
                found.cases.update(dict.fromkeys(substance.cases, name))
    return found


def _released(suite: Suite, tasks: Sequence[Task]) -> Iterator[tuple[str, Reserved]]:
    """The checkout's own releases, which may be newer than the digests that are kept here."""
    folder = find_dataset(Path(suite.source))
    for test_list in sorted(Dataset(folder).root.glob(f"releases/*/{_TEST_LISTS}")) if folder else ():
        why = Reserved(f"the released test list {test_list.name}", "tasks that no list under releases/ names")
        with suppress(BadInput):  # a checkout may be cut down to some of its files
            release = api.load(test_list)
            contents = {substance_of(release, task).content for task in release.tasks}
            yield from ((task.id, why) for task in tasks if substance_of(suite, task).content in contents)


# MERGED: Finds the evaluation tasks of a run, also one that was imported or whose suite is gone.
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
