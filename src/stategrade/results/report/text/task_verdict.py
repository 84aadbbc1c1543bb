"""Explain why a run of one task has too few passes, for a test runner to print."""

import shlex
from math import ceil
from pathlib import Path

from stategrade.core.formatting import escape_controls, format_count
from stategrade.results.report.results import read_results
from stategrade.results.report.wording import format_agent, summarise_problems
from stategrade.results.store.reader import open_reader


def explain_shortfall(path: Path, needed: int, out_of: int) -> str | None:
    """Explain why the task did not pass `needed` of `out_of` attempts, or return None if it did."""
    with open_reader(path) as run:
        results = read_results(run)
    (task,) = results.tasks
    needed = max(needed, ceil(needed * task.info.planned / out_of))  # a replay makes as many attempts as its file has
    if task.complete and task.tally.passes >= needed:
        return None
    agent = format_agent(results.info.agent, results.info.scripted)
    heading = f"{agent} passed {task.tally.passes} of {format_count(task.info.planned, 'attempt')}, and needs {needed}"
    if not task.complete:
        heading += f"; {format_count(task.info.planned - task.tally.n, 'attempt')} could not be graded"
    lines = [f"  {problem}" for problem in summarise_problems(task.attempts)]
    command = shlex.join(["stategrade", "show", str(path), task.info.id])
    return escape_controls("\n".join([heading, *lines, f"Read them with: {command}"]))
