"""A ThinkingBox dataset as a suite."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest, read_bytes
from stategrade.core.protocols import Judge, Suite
from stategrade.integrations.thinkingbox.datasets.case_files import Hydrated, read_hydrated
from stategrade.integrations.thinkingbox.datasets.case_runner import Trial, fixtures_of
from stategrade.integrations.thinkingbox.datasets.dataset import Dataset, find_dataset
from stategrade.integrations.thinkingbox.datasets.formats import validated
from stategrade.integrations.thinkingbox.datasets.options import Clock, DatasetOptions
from stategrade.integrations.thinkingbox.datasets.runtime import DatasetRuntime
from stategrade.integrations.thinkingbox.datasets.tasks import Case, as_case
from stategrade.integrations.thinkingbox.provided.messages import TestContext
from stategrade.integrations.thinkingbox.servers.server import interpreter


def load_dataset(folder: Path, path: Path, server_python: str | None, clock: Clock, typesense: str) -> Suite:
    interpreter(server_python)  # a slip here is told at once, since reading the tests takes seconds
    dataset = Dataset(folder)
    selection = dataset.selection(path)
    cases = read_hydrated(selection) if selection.suffix == ".jsonl" else dataset.cases(selection)
    name = dataset.root.name if selection.is_dir() else selection.stem.removeprefix("testlist_")
    return suite_of(
        cases, dataset.root, DatasetOptions(server_python, clock, typesense, needs_verdicts=True), name, path
    )


def suite_of(written: Iterable[Hydrated], root: Path, options: DatasetOptions, name: str, source: Path) -> Suite:
    cases: dict[str, Case] = {}
    for case in (as_case(each, root) for each in written):
        if (first := cases.setdefault(case.task.id, case)) is not case:
            raise BadInput(f"{case.function.place}: the id {case.task.id} is already used at {first.function.place}")
    if not cases:
        raise BadInput(f"{source}: there is no test here")
    backend = DatasetRuntime(root, cases, interpreter(options.server_python), options)
    server_files = [file for file in sorted(root.glob("servers/**/*")) if _is_source(file, root)]
    server_files += [options.servers_file] if options.servers_file else []
    digests = {
        "agent prompt": "".join(sorted({case.written.agent.digest for case in cases.values()})),
        "servers": digest([digest(read_bytes(file)) for file in server_files]),
    }
    return Suite(name, tuple(case.task for case in cases.values()), backend, str(source.resolve()), digests)


def _is_source(file: Path, root: Path) -> bool:
    """Installing the servers leaves copies of them in the checkout."""
    if file.suffix not in (".py", ".json", ".yaml", ".yml"):
        return False
    return not any(part == "build" or part.startswith(".") for part in file.relative_to(root).parts)


# MERGED: The test cases that ThinkingBox's commands choose by their flags.
_DEFAULTS = DatasetOptions()


@dataclass(frozen=True)
class Selection:
    """One of `inputs`, `name` and `test_list`. A .jsonl of hydrated cases needs no dataset and no agent."""

    dataset: Path | None
    agent: str | None
    inputs: Path | None = None
    name: str | None = None
    test_list: Path | None = None


def load_selection(selection: Selection, options: DatasetOptions = _DEFAULTS) -> Suite:
    cases, root = _chosen(selection)
    source = selection.inputs or selection.test_list or selection.dataset or Path()
    return suite_of(cases, root, options, selection.name or source.stem.removeprefix("testlist_"), source)


def hydrated_cases(selection: Selection) -> Iterator[dict[str, Any]]:
    """The lines of `tb dump-tests`."""
    return (case.as_json() for case in _chosen(selection)[0])


def result_head(suite: Suite, task_id: str) -> dict[str, Any]:
    """What every result line of a task starts from."""
    assert isinstance(suite.runtime, DatasetRuntime)
    case = suite.runtime.cases[task_id].written
    return {"uid": case.uid, "test_tags": case.tags.model_dump(), "metadata": to_jsonable_python(case.metadata)}


async def run_stored_test(
    selection: Selection, context: dict[str, Any], judge: Judge | None, options: DatasetOptions = _DEFAULTS
) -> dict[str, Any]:
    """The `test_result` of the one test that is chosen. No server is started. Raises `InfrastructureError` for one of the judge's."""
    dataset = _dataset(selection)
    (case,) = dataset.named([_checked_name(selection.name or "")], "--name")
    if case.function.test is None:
        raise BadInput(f"{case.function.place}: this case has no test_code")
    stored = validated(TestContext, context, "test_context")
    trial = Trial(case.function.test, fixtures_of(case, dataset.root), options, partial(stored.model_copy, deep=True))
    return (await trial.outcome(judge)).as_result().model_dump()


def _chosen(selection: Selection) -> tuple[list[Hydrated], Path]:
    """With the checkout that their servers are in."""
    inputs = selection.inputs and selection.inputs.expanduser().resolve()
    if inputs is not None and not inputs.exists():
        raise BadInput(f"{selection.inputs}: there is no such file or folder")
    if inputs is not None and inputs.suffix == ".jsonl":
        cases = list(read_hydrated(inputs))
        origins = [selection.dataset, *(Path(str(c.metadata.get("test_case_file", inputs))) for c in cases[:1]), inputs]
        folder = next(filter(None, (find_dataset(origin) for origin in origins if origin)), None)
        return cases, inputs.parent if folder is None else Dataset(folder).root
    dataset = _dataset(selection)
    if inputs is not None:
        return dataset.found_in(inputs), dataset.root
    if selection.test_list is not None:
        return dataset.listed_in(selection.test_list.expanduser()), dataset.root
    cases = dataset.named([_checked_name(selection.name or "")], "--name")
    if cases[0].tags.skip:
        raise BadInput(f"{cases[0].function.place}: this test is tagged skip")
    return cases, dataset.root


def _dataset(selection: Selection) -> Dataset:
    if selection.dataset is None:
        raise BadInput("--dataset is needed, unless the inputs are a .jsonl of hydrated test cases")
    if not (folder := selection.dataset.expanduser().resolve()).joinpath("scenario").is_dir():
        inner = f"; did you mean {selection.dataset / 'dataset'}?" if (folder / "dataset").is_dir() else ""
        raise BadInput(f"{selection.dataset}: a dataset has a folder named scenario, and this has none{inner}")
    return Dataset(folder, selection.agent)


def _checked_name(name: str) -> str:
    if name.count(":") != 1:
        raise BadInput(f"--name {name}: expected an id such as file.py:function")
    return name
