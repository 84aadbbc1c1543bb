"""Implement the public Python API: `stategrade.load`, `run`, `run_async` and `open_run`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec, Protocol, cast, get_type_hints

from stategrade.core.attempt import Attempt
from stategrade.core.concurrency import make_sync
from stategrade.core.errors import BadInput, blame_plugin, describe_unknown
from stategrade.core.masked_output import mask_own_log_records
from stategrade.core.protocols import Suite, SuiteLoader
from stategrade.core.signatures import set_parameters
from stategrade.episode.episode import Agent
from stategrade.models.prices import load_price_table
from stategrade.results.report.scorecard import read_scorecard
from stategrade.results.store.reader import open_reader
from stategrade.results.store.records import RunInfo
from stategrade.runner.interventions.safeguard import Safeguard
from stategrade.runner.options import RunOptions
from stategrade.runner.scheduler import run_suite
from stategrade.suites.config import parse_instant
from stategrade.suites.formats import (
    Clock,
    LoadRequest,
    check_option_names,
    check_options_apply,
    find_format,
    label_format,
)
from stategrade.suites.loader import SUITE_FILES, fix_clock, load_suite
from stategrade.suites.own_runtime import validate_suite
from stategrade.suites.task_sets import TaskSelection

mask_own_log_records()

WORLDS = Path(__file__).parent / "worlds"
PRACTICE_WORLD = "kiosk"  # small enough to train on with a CPU
DEFAULT_TRAINING_TASKS = 200
_TRAINING_SUFFIX = re.compile(r"(?P<suite>.+):train(=(?P<count>[1-9]\d{0,8}))?")
_OPTION_PART = "option "  # starts the name under which a suite's digests hold a recorded option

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


def load(suite: str | os.PathLike[str], *, now: str | datetime | None = None, **options: str | None) -> Suite:
    """Load a bundled world by name, a folder with a suite.yaml, or a suite in an installed format.

    `retail:train=500` gives 500 training tasks instead of the evaluation tasks. `options` are those of the suite's
    format. Raise `BadInput` if the suite cannot be loaded.
    """
    return load_selected(suite, TaskSelection(), now, options)


def load_selected(
    suite: str | os.PathLike[str], wanted: TaskSelection, now: str | datetime | None, options: Mapping[str, str | None]
) -> Suite:
    """Load a suite as `load` does, but generate only the tasks that `wanted` selects."""
    clock = parse_clock(now)
    given = {name: str(value) for name, value in options.items() if value is not None}
    check_option_names(given)
    loaded = _load(suite, wanted, clock, given)
    check_options_apply(given, loaded)
    return replace(loaded, now=clock.isoformat() if isinstance(clock, datetime) else clock)


def find_recorded_options(info: RunInfo) -> dict[str, str]:
    """Return the format's options that a run recorded."""
    prefix = f"suite's {_OPTION_PART}"
    return {name.removeprefix(prefix): value for name, value in info.identity.items() if name.startswith(prefix)}


def split_suite_name(suite: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Split PATH:PART. The name of an existing path is never split, even if it has a colon."""
    name = os.path.expanduser(suite)
    head, _, part = name.rpartition(":")
    is_split = isinstance(suite, str) and part and not os.path.exists(name) and os.path.exists(head)
    return (Path(head), part) if is_split else (Path(name), None)


def _load(suite: str | os.PathLike[str], wanted: TaskSelection, clock: Clock, options: Mapping[str, str]) -> Suite:
    suffix = ""
    is_path = os.path.exists(os.path.expanduser(suite))
    if isinstance(suite, str) and not is_path and (match := _TRAINING_SUFFIX.fullmatch(suite)):
        suite, wanted = match["suite"], replace(wanted, training=int(match["count"] or DEFAULT_TRAINING_TASKS))
        suffix = f":train={wanted.training}"
    fixed_now = fix_clock(clock)  # once, so that every worker loads the same tasks
    if isinstance(suite, str) and suite in bundled_names():
        world = load_suite(WORLDS / suite / "suite.yaml", suite + suffix, fixed_now, wanted)
        return replace(world, loader=SuiteLoader(partial(load, now=fixed_now), None, suite + suffix))
    path, part = split_suite_name(suite)
    file = next(
        (f for f in (path, *(path / n for n in SUITE_FILES)) if f.name in SUITE_FILES and os.path.isfile(f)), None
    )
    head = str(path).rpartition(":")[0]
    if not os.path.exists(path) and isinstance(suite, str) and head and head not in bundled_names():
        raise BadInput(
            f"{path}: there is no folder {head}. The part before the colon is a path, such as that of a τ²-bench "
            "checkout in CHECKOUT:DOMAIN"
        )
    if not os.path.exists(path) or (file and part):
        raise BadInput(
            f"{os.path.expanduser(suite)}: there is no such folder, and it is an "
            f"{describe_unknown('world', str(suite), bundled_names())}"
        )
    if file is None:
        return _load_with_format(LoadRequest(path, part, options, clock), wanted)
    loaded = load_suite(file, f"{file.parent.resolve()}{suffix}", fixed_now, wanted)
    return _add_loader(loaded, partial(load, now=fixed_now), file.parent.resolve(), suffix)


def _load_with_format(request: LoadRequest, wanted: TaskSelection) -> Suite:
    """Load a suite with the installed format that recognises it. That format gets only its own options."""
    path, suffix = request.path, f":{request.part}" if request.part else ""
    name, plugin, root = find_format(path)
    if wanted.training is not None:
        raise BadInput(f"{path}: {plugin.title} has no training tasks; they come from a suite's workflows")
    if request.part and not plugin.has_parts:
        raise BadInput(f"{path}: {plugin.title} has no parts; remove {suffix} from its name")
    values = {option: value for option in plugin.options if (value := option.resolve(request.options.get(option.name)))}
    clock = request.now if plugin.has_real_clock else fix_clock(request.now)
    own = {option.name: value for option, value in values.items()}
    with blame_plugin(label_format(name), "load"):
        loaded = validate_suite(plugin.load(replace(request, options=own, now=clock)), label_format(name), path)
    # A worker may have another working directory, so it needs absolute paths.
    portable = {
        option.name: os.path.abspath(os.path.expanduser(value)) if option.is_path and os.sep in value else value
        for option, value in values.items()
    }
    recorded = {_OPTION_PART + option.name: portable[option.name] for option in values if option.is_recorded}
    source, digests = f"{path.resolve()}{suffix}", {**loaded.digests, **recorded}
    loaded = replace(loaded, source=source, digests=digests, format=name, format_options=own)
    inside = os.path.relpath(path.resolve(), root.resolve())
    return _add_loader(loaded, partial(load, now=clock, **portable), root.resolve(), f"/{inside}{suffix}")


def _add_loader(suite: Suite, load_again: Callable[[str], Suite], folder: Path, name: str) -> Suite:
    """Tell workers how to load the suite, unless its attempts must take turns."""
    if suite.capabilities.one_sandbox_at_a_time:
        return suite
    return replace(suite, loader=SuiteLoader(load_again, folder, name, suite.capabilities.is_cheap_to_load))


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
    name = options.label or (agent if isinstance(agent, str) else "python")
    path = Path(out) if out is not None else choose_run_path(loaded, name)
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
    name = agent.partition(":")[0].rpartition("/")[2]
    words = [suite.name, name[:40], datetime.now(UTC).strftime("%Y%m%d-%H%M%S")]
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
