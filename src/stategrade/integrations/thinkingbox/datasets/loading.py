"""A ThinkingBox dataset as a suite."""

from collections.abc import Iterable
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest, read_bytes
from stategrade.core.protocols import Suite
from stategrade.integrations.thinkingbox.datasets.backend import DatasetRuntime
from stategrade.integrations.thinkingbox.datasets.cases import Case, as_case
from stategrade.integrations.thinkingbox.datasets.dataset import Dataset
from stategrade.integrations.thinkingbox.datasets.hydrated import Hydrated, read_hydrated
from stategrade.integrations.thinkingbox.datasets.options import Clock, DatasetOptions
from stategrade.integrations.thinkingbox.datasets.servers import interpreter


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
