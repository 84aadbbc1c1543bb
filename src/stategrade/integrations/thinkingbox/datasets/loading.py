"""Load a dataset as a suite, from a path or from the flags of ThinkingBox's commands."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest, read_bytes
from stategrade.core.processes.environment import find_interpreter
from stategrade.core.protocols import Judge, Suite
from stategrade.integrations.thinkingbox.datasets.case_files import HydratedCase, read_hydrated
from stategrade.integrations.thinkingbox.datasets.case_runner import CaseRunner
from stategrade.integrations.thinkingbox.datasets.dataset import Dataset, find_dataset
from stategrade.integrations.thinkingbox.datasets.fixtures import resolve_fixtures
from stategrade.integrations.thinkingbox.datasets.formats import validate_model
from stategrade.integrations.thinkingbox.datasets.options import FORMAT_NAME, DatasetOptions
from stategrade.integrations.thinkingbox.datasets.runtime import DatasetRuntime
from stategrade.integrations.thinkingbox.datasets.tasks import Case, build_case
from stategrade.integrations.thinkingbox.messages import TestContext

_DEFAULTS = DatasetOptions()
_TEST_ID = re.compile(rb"[\w.-]+\.py:\w+")
# The agent's settings in ThinkingBox's paper. Its harness also turns parallel calls off.
_PUBLISHED_SETTINGS = {
    "agent.reasoning_effort": "medium",
    "agent.temperature": 1,
    "agent.max_tokens": 4096,
    "agent.parallel_tool_calls": False,
}


@dataclass(frozen=True)
class Selection:
    """This class says which tests a `tb` command works on. Exactly one of `inputs`, `name` and `test_list` is set.

    A .jsonl file of hydrated cases needs no dataset and no agent.
    """

    dataset: Path | None
    agent: str | None
    inputs: Path | None = None
    name: str | None = None
    test_list: Path | None = None


def load_dataset(folder: Path, path: Path, options: DatasetOptions) -> Suite:
    """Load the tests that `path` selects from the dataset in `folder`."""
    find_interpreter(options.server_python)  # report a wrong interpreter first, because reading the tests takes seconds
    dataset = Dataset(folder)
    selection = dataset.resolve_selection(path)
    cases = read_hydrated(selection) if selection.suffix == ".jsonl" else dataset.read_cases(selection)
    name = dataset.root.name if selection.is_dir() else selection.stem.removeprefix("testlist_")
    suite = _build_suite(cases, dataset.root, options, name, path)
    return replace(suite, default_settings=_PUBLISHED_SETTINGS) if _has_benchmark_tasks(suite, dataset.root) else suite


def _has_benchmark_tasks(suite: Suite, root: Path) -> bool:
    """Return whether the suite has a task that the checkout's release of ThinkingBox-Bench lists."""
    test_lists = root.glob("releases/thinkingbox_bench_*/testlist*")
    listed = {word.decode(errors="replace") for file in test_lists for word in _TEST_ID.findall(read_bytes(file))}
    return any(task.id in listed for task in suite.tasks)


def load_selection(selection: Selection, options: DatasetOptions = _DEFAULTS) -> Suite:
    """Load the selected tests as a suite."""
    cases, root = _read_selection(selection)
    source = selection.inputs or selection.test_list or selection.dataset or Path()
    return _build_suite(cases, root, options, selection.name or source.stem.removeprefix("testlist_"), source)


def dump_cases(selection: Selection) -> Iterator[dict[str, Any]]:
    """Return the records that `tb dump-tests` writes."""
    return (case.as_json() for case in _read_selection(selection)[0])


async def run_stored_test(
    selection: Selection, context: dict[str, Any], judge: Judge | None, options: DatasetOptions = _DEFAULTS
) -> dict[str, Any]:
    """Run the one selected test on a stored context, and return its `test_result`.

    No server is started. Raise `InfrastructureError` if the judge fails.
    """
    dataset = _open_dataset(selection)
    (case,) = dataset.read_by_id([_check_test_id(selection.name or "")], "--name")
    if case.function.test is None:
        raise BadInput(f"{case.function.place}: this case has no test_code")
    stored = validate_model(TestContext, context, "test_context")
    runner = CaseRunner(
        case.function.test, resolve_fixtures(case, dataset.root), options, partial(stored.model_copy, deep=True)
    )
    return (await runner.run(judge)).as_result().model_dump()


def _build_suite(
    hydrated_cases: Iterable[HydratedCase], root: Path, options: DatasetOptions, name: str, source: Path
) -> Suite:
    cases: dict[str, Case] = {}
    for hydrated in hydrated_cases:
        case = build_case(hydrated, root)
        if (first := cases.setdefault(case.task.id, case)) is not case:
            raise BadInput(f"{case.function.place}: the id {case.task.id} is already used at {first.function.place}")
    if not cases:
        raise BadInput(f"{source}: there is no test here")
    runtime = DatasetRuntime(root, cases, find_interpreter(options.server_python), options)
    server_files = [file for file in sorted(root.glob("servers/**/*")) if _is_source(file, root)]
    server_files += [options.servers_file] if options.servers_file else []
    digests = {
        "agent prompt": "".join(sorted({case.hydrated.agent.digest for case in cases.values()})),
        "servers": digest([digest(read_bytes(file)) for file in server_files]),
    }
    return Suite(
        name, tuple(case.task for case in cases.values()), runtime, str(source.resolve()), digests, format=FORMAT_NAME
    )


def _is_source(file: Path, root: Path) -> bool:
    """Tell whether a file is part of the servers' source, and not a copy that installing them left behind."""
    if file.suffix not in (".py", ".json", ".yaml", ".yml"):
        return False
    return not any(part == "build" or part.startswith(".") for part in file.relative_to(root).parts)


def _read_selection(selection: Selection) -> tuple[list[HydratedCase], Path]:
    """Return the selected cases, and the checkout that holds their servers."""
    inputs = selection.inputs and selection.inputs.expanduser().resolve()
    if inputs is not None and not inputs.exists():
        raise BadInput(f"{selection.inputs}: there is no such file or folder")
    if inputs is not None and inputs.suffix == ".jsonl":
        cases = list(read_hydrated(inputs))
        origins = [selection.dataset, *(Path(str(c.metadata.get("test_case_file", inputs))) for c in cases[:1]), inputs]
        folder = next(filter(None, (find_dataset(origin) for origin in origins if origin)), None)
        return cases, inputs.parent if folder is None else Dataset(folder).root
    dataset = _open_dataset(selection)
    if inputs is not None:
        return dataset.read_path(inputs), dataset.root
    if selection.test_list is not None:
        return dataset.read_test_list(selection.test_list.expanduser()), dataset.root
    cases = dataset.read_by_id([_check_test_id(selection.name or "")], "--name")
    if cases[0].tags.skip:
        raise BadInput(f"{cases[0].function.place}: this test is tagged skip")
    return cases, dataset.root


def _open_dataset(selection: Selection) -> Dataset:
    if selection.dataset is None:
        raise BadInput("--dataset is needed, unless the inputs are a .jsonl of hydrated test cases")
    if not (folder := selection.dataset.expanduser().resolve()).joinpath("scenario").is_dir():
        inner = f"; did you mean {selection.dataset / 'dataset'}?" if (folder / "dataset").is_dir() else ""
        raise BadInput(f"{selection.dataset}: a dataset has a folder named scenario, and this has none{inner}")
    return Dataset(folder, selection.agent)


def _check_test_id(name: str) -> str:
    if name.count(":") != 1:
        raise BadInput(f"--name {name}: expected an id such as file.py:function")
    return name
