"""Implement the public Python API: `stategrade.load`, `run`, `run_async` and `open_run`."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, Literal, ParamSpec, Protocol, cast, get_type_hints

from stategrade.core.attempt import Attempt
from stategrade.core.concurrency import make_sync
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.masked_output import mask_own_log_records
from stategrade.core.protocols import Suite, SuiteLoader
from stategrade.core.signatures import set_parameters
from stategrade.episode.episode import Agent
from stategrade.integrations.thinkingbox.datasets.dataset import Dataset, find_dataset
from stategrade.models.prices import load_price_table
from stategrade.results.report.scorecard import read_scorecard
from stategrade.results.store.reader import open_reader
from stategrade.runner.interventions.safeguard import Safeguard
from stategrade.runner.options import RunOptions
from stategrade.runner.scheduler import run_suite
from stategrade.suites.config import parse_instant
from stategrade.suites.loader import SUITE_FILES, load_suite
from stategrade.suites.task_sets import TaskSelection

mask_own_log_records()

WORLDS = Path(__file__).parent / "worlds"
PRACTICE_WORLD = "kiosk"  # small enough to train on with a CPU
TYPESENSE_VARIABLE = "STATEGRADE_TYPESENSE"
DEFAULT_TRAINING_TASKS = 200
_TRAINING_SUFFIX = re.compile(r"(?P<suite>.+):train(=(?P<count>[1-9]\d{0,8}))?")

Clock = datetime | Literal["real"] | None
P = ParamSpec("P")


class Run:
    """This gives access to a run file. Each method reads the file again, so it also works on a run in progress."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def report(self, *, prices: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Return the data that `stategrade report --json` prints."""
        return read_scorecard(self.path, load_price_table(prices)).as_json()

    def require(
        self,
        *rules: str,
        baseline: "Run | str | os.PathLike[str] | None" = None,
        prices: str | os.PathLike[str] | None = None,
    ) -> None:
        """Raise `AssertionError` unless the run passes the gate of `stategrade report --require … --baseline …`."""
        from stategrade.results.report.gate import assert_gate

        if isinstance(baseline, Run):
            baseline = baseline.path
        assert_gate(self.path, rules, None if baseline is None else Path(baseline), load_price_table(prices))

    def attempts(self, task: str | None = None) -> Iterator[Attempt]:
        """Yield the attempts at `task`, or at all tasks.

        Raise `BadInput` if the run has no such task, so that a misspelled name does not look like a task with no
        failures.
        """
        with open_reader(self.path) as run:
            if task is not None and task not in (known := [info.id for info in run.tasks()]):
                raise BadInput(f"{self.path}: {describe_unknown('task', task, known)}")
            yield from run.attempts(task)


def bundled_names() -> list[str]:
    """Return the names of all bundled worlds, including the small one for practice."""
    return sorted(file.parent.name for file in WORLDS.glob("*/suite.yaml"))


def world_names() -> list[str]:
    """Return the names of the full-size bundled worlds, which are meant for evaluating agents."""
    return [name for name in bundled_names() if name != PRACTICE_WORLD]


def load(
    suite: str | os.PathLike[str],
    *,
    server_python: str | None = None,
    now: str | datetime | None = None,
    typesense: str | None = None,
) -> Suite:
    """Load a bundled world by name, a folder with a suite.yaml, or a ThinkingBox dataset.

    `retail:train=500` gives 500 training tasks instead of the evaluation tasks. Raise `BadInput` if the suite cannot be
    loaded.
    """
    return load_selected(suite, TaskSelection(), server_python, now, typesense)


def load_selected(
    suite: str | os.PathLike[str],
    wanted: TaskSelection,
    server_python: str | None,
    now: str | datetime | None,
    typesense: str | None,
) -> Suite:
    """Load a suite as `load` does, but generate only the tasks that `wanted` selects."""
    clock = parse_clock(now)
    loaded = _load(suite, wanted, server_python, clock, typesense)
    return replace(loaded, now=clock.isoformat() if isinstance(clock, datetime) else clock)


def _load(
    suite: str | os.PathLike[str], wanted: TaskSelection, server_python: str | None, clock: Clock, typesense: str | None
) -> Suite:
    path, suffix = Path(os.path.expanduser(suite)), ""
    if isinstance(suite, str) and not os.path.exists(path) and (match := _TRAINING_SUFFIX.fullmatch(suite)):
        suite, wanted = match["suite"], replace(wanted, training=int(match["count"] or DEFAULT_TRAINING_TASKS))
        path, suffix = Path(os.path.expanduser(suite)), f":train={wanted.training}"
    # With `--now real`, fix the time once, so that every worker loads the same tasks.
    fixed_now = datetime.now(UTC).replace(microsecond=0) if isinstance(clock, str) else clock
    if isinstance(suite, str) and suite in bundled_names():
        world = load_suite(WORLDS / suite / "suite.yaml", suite + suffix, fixed_now, wanted)
        return replace(world, loader=SuiteLoader(partial(load, now=fixed_now), None, suite + suffix))
    if not os.path.exists(path):
        raise BadInput(
            f"{path}: there is no such folder, and it is an {describe_unknown('world', str(suite), bundled_names())}"
        )
    for file in (path, *(path / name for name in SUITE_FILES)):
        if file.name in SUITE_FILES and file.is_file():
            loaded = load_suite(file, f"{file.parent.resolve()}{suffix}", fixed_now, wanted)
            recipe = SuiteLoader(
                partial(load, now=fixed_now), file.parent.resolve(), suffix, loaded.capabilities.is_in_memory
            )
            return loaded if loaded.capabilities.one_sandbox_at_a_time else replace(loaded, loader=recipe)
    if (dataset := find_dataset(path)) is None:
        message = f"{path}: this is neither a folder with a suite.yaml nor a ThinkingBox dataset"
        if path.suffix in (".yaml", ".yml"):
            message += (
                "; a test list has to be inside its dataset's checkout, "
                "or else name the checkout and choose with --task"
            )
        raise BadInput(message)
    if wanted.training is not None:
        raise BadInput(f"{path}: a ThinkingBox dataset has no training tasks; they come from a suite's workflows")
    # Imported late, because the MCP client takes a second to import.
    from stategrade.integrations.thinkingbox.datasets.loading import load_dataset

    typesense = typesense or os.environ.get(TYPESENSE_VARIABLE) or "auto"
    loaded = load_dataset(dataset, path, server_python, clock, typesense)
    root = Dataset(dataset).root
    # A worker may have another working directory, so it needs an absolute path.
    python = os.path.abspath(os.path.expanduser(server_python)) if server_python and os.sep in server_python else None
    load_again = partial(load, server_python=python or server_python, now=clock, typesense=typesense)
    return replace(loaded, loader=SuiteLoader(load_again, root, f"/{os.path.relpath(path.resolve(), root)}"))


class _RunFunction(Protocol[P]):
    """This is the type of `run_async`. `Concatenate` would hide from a type checker the names `suite` and `agent`."""

    async def __call__(
        self, suite: Suite | str | os.PathLike[str], agent: str | Agent, *args: P.args, **kwargs: P.kwargs
    ) -> Run:
        """Run an agent on a suite, as `stategrade run` does, and return the run."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _RunKeywords(RunOptions):
    out: str | os.PathLike[str] | None = None


def _declare_keywords(keywords: Callable[P, object]) -> Callable[[Callable[..., object]], _RunFunction[P]]:
    """Return a decorator that shows a dataclass's fields as a function's keywords, to `help()` and to type checkers."""

    def decorate(function: Callable[..., object]) -> _RunFunction[P]:
        types = get_type_hints(keywords, localns={"Safeguard": Safeguard})
        suite, agent, *_ = signature(function).parameters.values()
        declared = [given.replace(annotation=types[name]) for name, given in signature(keywords).parameters.items()]
        set_parameters(function, [suite, agent, *declared])
        return cast("_RunFunction[P]", function)

    return decorate


@_declare_keywords(_RunKeywords)
async def run_async(
    suite: Suite | str | os.PathLike[str],
    agent: str | Agent,
    *,
    out: str | os.PathLike[str] | None = None,
    **given: Any,
) -> Run:
    """Run an agent on a suite, as `stategrade run` does, and return the run.

    `agent` is a name as for `--agent`, or a function that takes an `Episode`. Raise `BadInput` for a wrong file, option
    or key.
    """
    options = RunOptions(**given)
    loaded = suite if isinstance(suite, Suite) else load(suite)
    path = Path(out) if out is not None else choose_run_path(loaded, agent if isinstance(agent, str) else "python")
    await run_suite(loaded, agent, path, options)
    return Run(path)


run = make_sync(run_async, "run")


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open an existing run file. Raise `BadInput` if it is not one."""
    with open_reader(Path(path)) as opened:
        opened.info()
    return Run(Path(path))


def choose_run_path(suite: Suite, agent: str) -> Path:
    """Return an unused path in `runs/`, named after the suite, the agent and the time."""
    words = [suite.name, agent.partition(":")[0].rpartition("/")[2], datetime.now(UTC).strftime("%Y%m%d-%H%M%S")]
    stem = re.sub(r"[^\w.]+", "-", "-".join(words))
    candidates = (Path("runs", f"{stem}{f'-{n}' if n else ''}.run") for n in range(10**6))
    return next(path for path in candidates if not os.path.exists(path))


def parse_clock(now: str | datetime | None) -> Clock:
    """Parse the value of `--now`: a time, "real", or None for the suite's own time."""
    if now is None:
        return None
    try:
        return "real" if now == "real" else parse_instant(now)
    except ValueError as error:
        raise BadInput(f"--now: {error}") from None
