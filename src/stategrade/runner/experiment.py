"""Run a baseline and each safeguard on the same tasks, seeds and faults, and save the run files in one folder."""

import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from stategrade.agents.inputs.agent_tracker import track_agent_inputs
from stategrade.agents.inputs.suite_tracker import track_suite_inputs
from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import check_output
from stategrade.core.io.text import digest
from stategrade.core.protocols import Suite
from stategrade.episode.episode import Agent
from stategrade.results.store.writer import RUN_FILE
from stategrade.runner.options import APPROVE_BY_PERSON, SAFEGUARD_SETTINGS_PREFIX, RunOptions
from stategrade.runner.participants import open_participants
from stategrade.runner.scheduler import ProgressCallback, run_suite
from stategrade.runner.workers.policy import check_worker_options

BASELINE = "baseline"
DEFAULT_SAFEGUARDS = ("verify", "retry", "narrow", "approve")


class ProgressDisplay(Protocol):
    """This shows the progress of one run while its context is open."""

    def __call__(self, label: str, *, quiet: bool) -> AbstractContextManager[ProgressCallback]: ...


async def run_experiment(
    suite: Suite,
    agent: str | Agent,
    folder: Path,
    options: RunOptions,
    show_progress: ProgressDisplay = lambda label, *, quiet: nullcontext(lambda progress: None),
) -> dict[str, Path]:
    """Make one run without safeguards, and one for each of `options.safeguards` alone.

    Return the run files by the name of their safeguard, with the baseline first.
    """
    runs = _plan_runs(options)
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder}: an experiment is a folder of run files, and this is a file; choose another --out")
    files = {name: folder / _make_file_name(name) for name in runs}
    for file in files.values():
        check_output(file, RUN_FILE)
    # Watch the agent's and the suite's files across all the runs, so that an edit between two runs is noticed.
    with track_agent_inputs(agent), track_suite_inputs(suite.capabilities.files):
        # Check every run first, so that nothing is spent on the baseline if a safeguard cannot run.
        for run_options in runs.values():
            check_worker_options(suite, agent, run_options)
            async with open_participants(suite, agent, run_options):
                pass
        for name, run_options in runs.items():
            with show_progress(name, quiet=run_options.asks_a_person) as on_progress:
                await run_suite(suite, agent, files[name], run_options, on_progress)
    return files


def _plan_runs(options: RunOptions) -> dict[str, RunOptions]:
    """Return the options of each run by its name. Only a safeguard that asks a model gets `safeguard.*` settings."""
    names = [str(name) for name in options.given_safeguards or DEFAULT_SAFEGUARDS]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"--safeguard {repeated}: this safeguard has been given already")
    if BASELINE in names:
        raise BadInput(f"--safeguard {BASELINE}: an experiment always has a baseline; name only the safeguards")

    model_safeguards = list(filter(_asks_a_model, names))
    baseline = replace(options, safeguards=())
    if model_safeguards:
        baseline = baseline.without_settings(SAFEGUARD_SETTINGS_PREFIX)
    runs = {BASELINE: baseline}
    for name in names:
        runs[name] = replace(options if name in model_safeguards else baseline, safeguards=(name,))
    return runs


def _asks_a_model(safeguard: str) -> bool:
    return safeguard != APPROVE_BY_PERSON and re.match(r"(approve|narrow):(?!python:)", safeguard) is not None


def _make_file_name(name: str) -> str:
    """Return a run's file name. A digest separates names that differ only in characters unfit for a file name."""
    if name.isalpha():
        return f"{name}.run"
    return re.sub(r"[^\w.]+", "-", name)[:80] + f"-{digest(name)[:6]}.run"
