"""A baseline and each safeguard, on the same tasks, seeds and faults, as run files in one folder."""

import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from stategrade.agents.inputs.suite_watch import watching_suite
from stategrade.agents.inputs.watching import watching as watching_agent
from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import check_output
from stategrade.core.io.text import digest
from stategrade.core.protocols import Suite
from stategrade.episode.episode import Agent
from stategrade.results.store.writer import RUN_FILE
from stategrade.runner.options import OF_SAFEGUARDS, PERSON, RunOptions
from stategrade.runner.participants import casting
from stategrade.runner.scheduler import Watch, run_suite
from stategrade.runner.workers.policy import refuse_impossible_workers

BASELINE = "baseline"
BUILT_IN = ("verify", "retry", "narrow", "approve")


class Watching(Protocol):
    def __call__(self, label: str, *, quiet: bool) -> AbstractContextManager[Watch]: ...


async def run_experiment(
    suite: Suite,
    agent: str | Agent,
    folder: Path,
    options: RunOptions,
    watching: Watching = lambda label, *, quiet: nullcontext(lambda progress: None),
) -> dict[str, Path]:
    """Each of `options.safeguards` runs alone. Returns the files by their safeguard's name, the baseline's first."""
    arms = _arms(options)
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder}: an experiment is a folder of run files, and this is a file; choose another --out")
    files = {name: folder / _file_name(name) for name in arms}
    for file in files.values():
        check_output(file, RUN_FILE)
    # Both watch all the runs, so that an edit between two is noticed.
    with watching_agent(agent), watching_suite(suite.capabilities.files):
        for own in arms.values():  # so that nothing is spent on a baseline for a safeguard that cannot run
            refuse_impossible_workers(suite, agent, own)
            async with casting(suite, agent, own):
                pass
        for name, own in arms.items():
            with watching(name, quiet=own.asks_a_person) as watch:
                await run_suite(suite, agent, files[name], own, watch)
    return files


def _arms(options: RunOptions) -> dict[str, RunOptions]:
    names = [str(name) for name in options.safeguards or BUILT_IN]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"--safeguard {repeated}: this safeguard has been given already")
    if BASELINE in names:
        raise BadInput(f"--safeguard {BASELINE}: an experiment always has a baseline; name only the safeguards")
    with_a_model = [name for name in names if re.match(r"(approve|narrow):(?!python:)", name) and name != PERSON]
    others = {
        key: value for key, value in options.settings.items() if not (with_a_model and key.startswith(OF_SAFEGUARDS))
    }
    return {BASELINE: replace(options, safeguards=(), settings=others)} | {
        name: replace(options, safeguards=(name,), settings=options.settings if name in with_a_model else others)
        for name in names
    }


def _file_name(name: str) -> str:
    """Two names may differ only in what a file's name cannot hold."""
    if name.isalpha():
        return f"{name}.run"
    return re.sub(r"[^\w.]+", "-", name)[:80] + f"-{digest(name)[:6]}.run"
