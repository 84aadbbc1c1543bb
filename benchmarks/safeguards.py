"""The experiment on the five worlds, with scripted agents. It shows how each safeguard works, and no model's lift.

    python benchmarks/safeguards.py [-k 3] [--out FOLDER]

Tasks of all worlds are pooled, and each lift is paired by task. With --out, running it again resumes.
"""

import argparse
import asyncio
import tempfile
from dataclasses import replace
from pathlib import Path

import stategrade
from stategrade.agents.scripted import ReferenceAgent, get_solution_steps
from stategrade.api import world_names
from stategrade.core.task import SayStep, ToolStep
from stategrade.results.report.comparison import compare_pair
from stategrade.results.report.experiment import read_experiment
from stategrade.results.report.results import Results, read_results
from stategrade.results.report.scorecard import build_subset_scorecard
from stategrade.results.store.reader import open_reader
from stategrade.runner.experiment import BASELINE, run_experiment
from stategrade.runner.interventions.builtin import select_tools
from stategrade.runner.options import RunOptions

SAFEGUARDS = ("verify", "retry:0", "narrow", "approve")  # no back-off: a script would spend most of its time in it


class Insistent(ReferenceAgent):
    """Plays the solution, and makes a call up to three times while it gives an error."""

    name = "insistent"

    async def play(self, task, episode, state):
        for step in get_solution_steps(task):
            if isinstance(step, SayStep):
                await episode.say(step.text)
                continue
            for _ in range(1 if step.fails else 3):
                if not (await episode.call(step.tool, step.arguments)).error:
                    break


SET_UPS = {
    "reference": ("reference", ["transient:0.1"]),
    "insistent": (Insistent(), ["lost-reply:0.1"]),
    "sloppy": ("sloppy:0.3", []),
}


def pooled(files):
    parts = []
    for world, path in files.items():
        with open_reader(path) as run:
            results = read_results(run)
        parts += [replace(task, info=replace(task.info, id=f"{world}/{task.info.id}")) for task in results.tasks]
    return Results(results.info, parts)


def lift_text(measure):
    low, high = measure.interval
    return f"{measure.difference * 100:+.1f} ({low * 100:+.1f} to {high * 100:+.1f})"


def measure(label, suites, k, folder):
    agent, faults = SET_UPS[label]
    options = RunOptions(k=k, state_only=True, faults=faults, safeguards=SAFEGUARDS, jobs=1, workers=1)
    files = {w: asyncio.run(run_experiment(suite, agent, folder / label / w, options)) for w, suite in suites.items()}
    runs = {arm: pooled({world: own[arm] for world, own in files.items()}) for arm in (BASELINE, *SAFEGUARDS)}
    print(f"\n{runs[BASELINE].info.agent} (scripted), faults: {', '.join(faults) or 'none'}, k = {k}\n")
    print(f"| | pass@1 | lift | pass^{k} | lift | duplicate writes | approvals | time |\n|{' --- |' * 8}")
    first = None
    for arm, results in runs.items():
        card, graded = (
            build_subset_scorecard(results.info, results.tasks),
            [a for task in results.tasks for a in task.graded],
        )
        assert card.complete, f"{label}, {arm}: {card.errors_by_party}"
        seconds = sum(attempt.seconds for attempt in graded)
        first = first or seconds
        lifts = {} if arm == BASELINE else compare_pair({BASELINE: runs[BASELINE], arm: results}).measures
        cells = [arm]
        for name, rate in (("pass@1", card.pass_at["1"]), (f"pass^{k}", card.pass_all[str(k)])):
            cells += [f"{rate:.1%}", lift_text(lifts[name]) if lifts else ""]
        done = card.interventions
        cells += [f"{done.duplicate_writes if done else 0}", f"{done.approvals / len(graded) if done else 0:.2f}"]
        print(f"| {' | '.join(cells)} | {seconds / first:.1f}x |")
    print(f"\n{card.tasks} tasks. The lift in pass@1, in points, by world:")
    for world, own in files.items():
        arms = read_experiment(own).safeguards
        print(f"  {world}: " + ", ".join(f"{n} {a.lift['pass@1'].difference * 100:+.1f}" for n, a in arms.items()))


def choice_from_requests(suites):
    """How `narrow` does where a suite declares nothing."""
    covered, offered = [], []
    for suite in suites.values():
        tools = suite.runtime.sandboxes.tools
        for task in suite.tasks:
            chosen = select_tools(task.request, task.policy, tools)
            covered.append(all(step.tool in chosen for step in task.solution or () if isinstance(step, ToolStep)))
            offered.append(len(chosen) / len(tools))
    print(
        f"\nChosen from the request alone, narrow keeps {sum(offered) / len(offered):.0%} of the tools, and all that "
        f"the solution uses in {sum(covered)} of {len(covered)} tasks."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", type=int, default=3)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    suites = {world: stategrade.load(world) for world in world_names()}
    choice_from_requests(suites)
    with tempfile.TemporaryDirectory() as scratch:
        for label in SET_UPS:
            measure(label, suites, arguments.k, arguments.out or Path(scratch))


if __name__ == "__main__":
    main()
