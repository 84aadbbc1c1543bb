"""Holds a run to requirements, and to a baseline. What is incomplete or unknown never passes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from stategrade.core.errors import BadInput, unknown
from stategrade.core.phrases import some
from stategrade.report.comparison import equally_deep, pairing, shared_tasks
from stategrade.report.mismatches import mismatches
from stategrade.report.notices import progress_text
from stategrade.report.requirements import Requirement
from stategrade.report.results import Results, TaskResults
from stategrade.report.scorecard import Scorecard, domain_of, scorecard_of
from stategrade.report.wording import points, tally_text

logger = logging.getLogger(__name__)

RUN, BASELINE = "this run", "the baseline"


@dataclass(frozen=True, slots=True)
class Outcome:
    requirement: str
    met: bool
    detail: str
    tasks: dict[str, str | None]  # for a requirement on each task: why that task does not meet it, or None


@dataclass(frozen=True, slots=True)
class Gate:
    passed: bool
    outcomes: list[Outcome]


def gate(results: Results, card: Scorecard, requirements: Sequence[Requirement], baseline: Results | None) -> Gate:
    outcomes = [Outcome("the run is complete", card.complete, progress_text(card), {})]
    outcomes += [_outcome(requirement, results, baseline) for requirement in requirements]
    if baseline is not None:
        for warning in mismatches({BASELINE: baseline, RUN: results}):
            logger.warning("%s", warning)
        if all(requirement.baseline_factor is None for requirement in requirements):
            outcomes.append(_no_worse(results, baseline))
    return Gate(all(outcome.met for outcome in outcomes), outcomes)


def _no_worse(results: Results, baseline: Results) -> Outcome:
    pair = pairing({BASELINE: baseline, RUN: results})
    worse = [f"{name} {points(m.difference)}" for name, m in pair.measures.items() if m.verdict == "worse"]
    worse += [
        f"{c.task} went from {tally_text(c.baseline)} to {tally_text(c.run)}" for c in pair.worse if c.beyond_chance
    ]
    return Outcome("no worse than the baseline, beyond chance", not worse, "; ".join(worse) or pair.verdict, {})


def _outcome(requirement: Requirement, results: Results, baseline: Results | None) -> Outcome:
    tasks = [task for task in results.tasks if task.info.planned or task.attempts]
    earlier: dict[str, TaskResults] = {}
    if requirement.baseline_factor is not None:
        if baseline is None:
            raise BadInput(f"--require {requirement.text}: name the baseline with --baseline RUN")
        shared = shared_tasks({RUN: results, BASELINE: baseline})
        # A rate is the better for every attempt. A count or a total would go by how many were made.
        tasks, matching = (shared if requirement.figure.startswith("pass") else equally_deep(shared)).values()
        earlier = {task.info.id: task for task in matching}

    verdicts: dict[str, tuple[bool, str]] = {}
    for name, group in _groups(requirement, results, tasks).items():
        card = scorecard_of(results.info, group)
        old = scorecard_of(baseline.info, [earlier[task.info.id] for task in group]) if baseline and earlier else None
        verdicts[name] = _verdict(requirement, card, old)
    if requirement.scope is None:
        return Outcome(requirement.text, *verdicts[""], {})
    kind = requirement.scope[0]
    short = [f"{name}: {detail}" for name, (met, detail) in verdicts.items() if not met]
    per_task = {name: None if met else detail for name, (met, detail) in verdicts.items()} if kind == "task" else {}
    return Outcome(requirement.text, not short, "\n".join(short) or f"holds for {some(list(verdicts))}", per_task)


def _verdict(requirement: Requirement, card: Scorecard, old: Scorecard | None) -> tuple[bool, str]:
    k = min(card.k, old.k) if old else card.k
    value, before = requirement.figure_in(card, k), requirement.figure_in(old, k) if old else None
    bound = requirement.bound(before)
    if value is None or bound is None:
        whose, lacking = (BASELINE, old) if value is not None and old else (RUN, card)
        hint = f" (it has k = {lacking.k})" if requirement.figure.startswith("pass") else ""
        return False, f"{whose} does not know {requirement.figure}{hint}"
    against = "" if before is None else f", and {before:.6g} in the baseline"
    return requirement.holds(value, bound), f"{requirement.figure} is {value:.6g}{against}"


def _groups(requirement: Requirement, results: Results, tasks: list[TaskResults]) -> dict[str, list[TaskResults]]:
    if requirement.scope is None:
        return {"": tasks}
    kind, glob = requirement.scope
    groups = defaultdict(list)
    for task in tasks:
        names = {"task": [task.info.id], "domain": [domain_of(task, results.info)], "tag": task.info.tags}[kind]
        for name in dict.fromkeys(names):
            groups[name].append(task)
    if not (matching := {name: group for name, group in groups.items() if name == glob or fnmatchcase(name, glob)}):
        raise BadInput(f"--require {requirement.text}: {unknown(kind, glob, groups)}")
    return matching
