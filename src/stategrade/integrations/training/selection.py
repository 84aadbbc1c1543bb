"""Choose the tasks that a model passes only sometimes. Only there do a group's rewards differ, and teach anything."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from scipy.special import betainc, betaincinv

from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_count
from stategrade.integrations.training.leaks import refuse_reserved
from stategrade.integrations.training.task_list import format_task_list
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.suites.formats import Reserved

_EDGES = (0.0, 0.08, 0.40, 0.60, 0.90, 1.0)
BANDS = dict(zip(("too-hard", "hard", "medium", "easy", "too-easy"), pairwise(_EDGES), strict=True))
_PRIOR = 0.5  # Jeffreys'


@dataclass(frozen=True, slots=True)
class Rule:
    """This class says which difficulty bands to keep, and how many graded attempts a task needs."""

    bands: Collection[str] = ("hard", "medium", "easy")
    min_attempts: int = 4


@dataclass(frozen=True, slots=True)
class Posterior:
    """This class describes what a probe run shows about a task's pass rate."""

    band: str  # the band with the highest probability
    probability: float
    interval: tuple[float, float]  # the central 95% credible interval


@dataclass(frozen=True, slots=True)
class Decision:
    """This class records whether one task is kept, and why. The task list stores it under these field names."""

    task: str
    kept: bool
    reason: str
    band: str | None
    probability: float | None
    interval: tuple[float, float] | None
    passes: int
    attempts: int  # graded attempts only
    errors: int
    digest: str | None


@dataclass(frozen=True, slots=True)
class Selection:
    probe: RunInfo
    stronger: RunInfo | None
    rule: Rule
    decisions: list[Decision]
    dropped: Counter[str]  # counts the dropped tasks by their first cause

    def text(self) -> str:
        """Return the contents of the task list file."""

        def agent(info: RunInfo) -> dict[str, Any]:
            return {"name": info.agent, "scripted": info.scripted}

        rule = {
            "bands": {name: edges for name, edges in BANDS.items() if name in self.rule.bands},
            "min_attempts": self.rule.min_attempts,
            "solved_by": self.stronger and agent(self.stronger),
        }
        heading = {"suite": self.probe.source, "agent": agent(self.probe), "rule": rule}
        return format_task_list(heading, [asdict(decision) for decision in self.decisions])


def estimate_band(passes: int, attempts: int) -> Posterior:
    a, b = _PRIOR + passes, _PRIOR + attempts - passes
    masses = {name: float(betainc(a, b, high) - betainc(a, b, low)) for name, (low, high) in BANDS.items()}
    band = max(masses, key=lambda name: round(masses[name], 12))  # a tie goes to the harder band
    low, high = (round(float(betaincinv(a, b, tail)), 4) for tail in (0.025, 0.975))
    return Posterior(band, round(masses[band], 4), (low, high))


def select(probe: RunReader, reserved: Mapping[str, Reserved], rule: Rule, stronger: RunReader | None) -> Selection:
    """Decide for each task of a probe run whether to train on it.

    `reserved` are the probe's evaluation tasks. Raise `BadInput` if it has no others. With `stronger`, keep only the
    tasks which that run passed.
    """
    tasks, counts = probe.tasks(), _count_statuses(probe)
    if len(reserved) == len(tasks):
        refuse_reserved(probe.path, reserved)
    unsolved = _find_unsolved(tasks, stronger) if stronger else {}
    decisions, dropped = [], Counter[str]()
    for task in tasks:
        passes, errors = counts[task.id]["passed"], counts[task.id]["error"]
        attempts = passes + counts[task.id]["failed"]
        estimate = estimate_band(passes, attempts) if attempts else None
        causes = {}
        if task.id in reserved:
            causes["for evaluation only"] = f"for evaluation only, as part of {reserved[task.id].among}"
        if estimate is None or attempts < rule.min_attempts:
            besides = f" and {format_count(errors, 'system error')}" if errors else ""
            said = f"{format_count(attempts, 'graded attempt')}{besides}, where {rule.min_attempts} graded are needed"
            causes["too few graded attempts"] = said
        elif estimate.band not in rule.bands:
            causes[_band_label(estimate.band)] = _describe_band(estimate, passes, attempts)
        if task.id in unsolved:
            causes["not solved by the stronger agent"] = unsolved[task.id]
        dropped.update(list(causes)[:1])
        solved = "; the stronger agent solved it" if stronger else ""
        reason = (
            "; ".join(causes.values())
            if causes or estimate is None
            else _describe_band(estimate, passes, attempts) + solved
        )
        band, mass, interval = (
            (estimate.band, estimate.probability, estimate.interval) if estimate else (None, None, None)
        )
        decisions.append(
            Decision(task.id, not causes, reason, band, mass, interval, passes, attempts, errors, task.digest or None)
        )
    return Selection(probe.info(), stronger.info() if stronger else None, rule, decisions, dropped)


def _band_label(band: str) -> str:
    return band.replace("-", " ")


def _describe_band(estimate: Posterior, passes: int, attempts: int) -> str:
    return f"{_band_label(estimate.band)}: passed {passes} of {attempts}"


def _count_statuses(run: RunReader) -> Mapping[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (task, _), status in run.statuses().items():
        counts[task][status] += 1
    return counts


def _find_unsolved(tasks: list[TaskInfo], stronger: RunReader) -> dict[str, str]:
    """Return why the stronger agent did not solve each task that it did not solve.

    A pass counts only for the same version of a task, not for another task with the same id.
    """
    their_digests, counts = {task.id: task.digest for task in stronger.tasks()}, _count_statuses(stronger)
    if not any(task.id in their_digests for task in tasks):
        raise BadInput(f"{stronger.path}: this run of {stronger.info().suite} has none of the probe's tasks")
    unsolved = {}
    for task in tasks:
        passes, failures = counts[task.id]["passed"], counts[task.id]["failed"]
        if not passes + failures:
            unsolved[task.id] = "the stronger agent has no graded attempt at it"
        elif task.digest and their_digests[task.id] not in ("", task.digest):
            unsolved[task.id] = "the stronger agent met another version of it"
        elif not passes:
            unsolved[task.id] = f"the stronger agent passed 0 of {failures}"
    return unsolved
