"""Chooses the tasks that a model sometimes passes: only there do a group's rollouts differ, and teach anything."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from scipy.special import betainc, betaincinv

from stategrade.core.errors import BadInput
from stategrade.core.phrases import counted
from stategrade.integrations.training.leaks import Reserved, refuse
from stategrade.integrations.training.selection_list import list_text
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo, TaskInfo

_EDGES = (0.0, 0.08, 0.40, 0.60, 0.90, 1.0)
BANDS = dict(zip(("too-hard", "hard", "medium", "easy", "too-easy"), pairwise(_EDGES), strict=True))
_PRIOR = 0.5  # Jeffreys'


@dataclass(frozen=True, slots=True)
class Rule:
    bands: Collection[str] = ("hard", "medium", "easy")
    min_attempts: int = 4


@dataclass(frozen=True, slots=True)
class Posterior:
    band: str  # the one that holds the most probability
    probability: float
    interval: tuple[float, float]  # 95% of the probability, in the middle


@dataclass(frozen=True, slots=True)
class Decision:
    task: str
    kept: bool
    reason: str
    band: str | None
    probability: float | None
    interval: tuple[float, float] | None
    passes: int
    attempts: int  # graded ones
    errors: int
    digest: str | None


@dataclass(frozen=True, slots=True)
class Selection:
    probe: RunInfo
    stronger: RunInfo | None
    rule: Rule
    decisions: list[Decision]
    dropped: Counter[str]  # by the first cause

    def text(self) -> str:
        def agent(info: RunInfo) -> dict[str, Any]:
            return {"name": info.agent, "scripted": info.scripted}

        rule = {
            "bands": {name: edges for name, edges in BANDS.items() if name in self.rule.bands},
            "min_attempts": self.rule.min_attempts,
            "solved_by": self.stronger and agent(self.stronger),
        }
        heading = {"suite": self.probe.source, "agent": agent(self.probe), "rule": rule}
        return list_text(heading, [asdict(decision) for decision in self.decisions])


def posterior(passes: int, attempts: int) -> Posterior:
    a, b = _PRIOR + passes, _PRIOR + attempts - passes
    masses = {name: float(betainc(a, b, high) - betainc(a, b, low)) for name, (low, high) in BANDS.items()}
    band = max(masses, key=lambda name: round(masses[name], 12))  # of equals, the harder
    low, high = (round(float(betaincinv(a, b, tail)), 4) for tail in (0.025, 0.975))
    return Posterior(band, round(masses[band], 4), (low, high))


def select(probe: RunReader, reserved: Mapping[str, Reserved], rule: Rule, stronger: RunReader | None) -> Selection:
    """`reserved` are the probe's evaluation tasks. A probe of nothing else is refused."""
    tasks, counts = probe.tasks(), _counts(probe)
    if len(reserved) == len(tasks):
        refuse(probe.path, reserved)
    unsolved = _unsolved(tasks, stronger) if stronger else {}
    decisions, dropped = [], Counter[str]()
    for task in tasks:
        passes, errors = counts[task.id]["passed"], counts[task.id]["error"]
        attempts = passes + counts[task.id]["failed"]
        belief = posterior(passes, attempts) if attempts else None
        causes = {}
        if task.id in reserved:
            causes["for evaluation only"] = f"for evaluation only, as part of {reserved[task.id].among}"
        if belief is None or attempts < rule.min_attempts:
            besides = f" and {counted(errors, 'system error')}" if errors else ""
            said = f"{counted(attempts, 'graded attempt')}{besides}, where {rule.min_attempts} graded are needed"
            causes["too few graded attempts"] = said
        elif belief.band not in rule.bands:
            causes[_spoken(belief.band)] = _placed(belief, passes, attempts)
        if task.id in unsolved:
            causes["not solved by the stronger agent"] = unsolved[task.id]
        dropped.update(list(causes)[:1])
        solved = "; the stronger agent solved it" if stronger else ""
        reason = "; ".join(causes.values()) if causes or belief is None else _placed(belief, passes, attempts) + solved
        band, mass, interval = (belief.band, belief.probability, belief.interval) if belief else (None, None, None)
        decisions.append(
            Decision(task.id, not causes, reason, band, mass, interval, passes, attempts, errors, task.digest or None)
        )
    return Selection(probe.info(), stronger.info() if stronger else None, rule, decisions, dropped)


def _spoken(band: str) -> str:
    return band.replace("-", " ")


def _placed(belief: Posterior, passes: int, attempts: int) -> str:
    return f"{_spoken(belief.band)}: passed {passes} of {attempts}"


def _counts(run: RunReader) -> Mapping[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (task, _), status in run.statuses().items():
        counts[task][status] += 1
    return counts


def _unsolved(tasks: list[TaskInfo], stronger: RunReader) -> dict[str, str]:
    """A pass counts only at the very same task, not at another that has its name."""
    theirs, counts = {task.id: task.digest for task in stronger.tasks()}, _counts(stronger)
    if not any(task.id in theirs for task in tasks):
        raise BadInput(f"{stronger.path}: this run of {stronger.info().suite} has none of the probe's tasks")
    unsolved = {}
    for task in tasks:
        passes, failures = counts[task.id]["passed"], counts[task.id]["failed"]
        if not passes + failures:
            unsolved[task.id] = "the stronger agent has no graded attempt at it"
        elif task.digest and theirs[task.id] not in ("", task.digest):
            unsolved[task.id] = "the stronger agent met another version of it"
        elif not passes:
            unsolved[task.id] = f"the stronger agent passed 0 of {failures}"
    return unsolved
