"""What a run spent: money, tokens and time. What is unknown is None, never 0."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import fsum

import numpy as np

from stategrade.core.attempt import ROLES, Role, Tokens, Usage, total_cost, total_tokens
from stategrade.results.report.results import Outcomes, TaskResults
from stategrade.results.stats.intervals import Values
from stategrade.results.store.records import RunInfo

PERCENTILES = (50, 90, 95, 99)


@dataclass(frozen=True, slots=True)
class Cost:
    """The agent's, in US dollars."""

    total: float | None
    per_attempt: float | None
    per_success: float | None
    per_dependable_task: float | None
    projected: float | None  # for every planned attempt, where some are still to make
    coverage: float | None  # the share of graded attempts whose cost is known


@dataclass(frozen=True, slots=True)
class RoleUsage:
    model: str | None
    requests: int
    tokens: Tokens | None
    cost_usd: float | None


@dataclass(frozen=True, slots=True)
class Latency:
    """Percentiles in seconds, under the keys p50, p90, p95 and p99."""

    attempt: dict[str, float] | None
    request: dict[str, float] | None  # the agent's, to its model


class Spent:
    """By one task's attempts."""

    def __init__(self, task: TaskResults) -> None:
        requests: dict[Role, list[Usage]] = defaultdict(list)
        for usage in (usage for attempt in task.attempts for usage in attempt.usage):
            requests[usage.role].append(usage)
        # An attempt that broke before its first answer cost nothing. One that broke later was paid for.
        self.by_role = {
            role: RoleUsage(None, len(made), total_tokens(u.tokens for u in made), total_cost(u.cost_usd for u in made))
            for role, made in requests.items()
        }
        # An agent that reported nothing for an attempt still used something.
        self.agent_was_silent = any(all(u.role != "agent" for u in attempt.usage) for attempt in task.graded)
        costs = [attempt.cost_usd for attempt in task.graded]
        self.priced_attempts = sum(cost is not None for cost in costs)
        self.mean_cost = fsum(cost or 0 for cost in costs[: len(task.sample)]) / max(len(task.sample), 1)
        self.attempt_seconds = _known(attempt.seconds for attempt in task.sample)
        self.request_seconds = _known(u.seconds for attempt in task.sample for u in attempt.usage if u.role == "agent")


def agent_cost(tasks: Sequence[Outcomes], spent: Sequence[Spent]) -> Cost:
    played = [task for task in tasks if task.tally.n]
    coverage = sum(own.priced_attempts for own in spent) / sum(task.tally.n for task in played) if played else None
    if coverage != 1:
        return Cost(None, None, None, None, None, coverage)
    total = total_cost(own.by_role["agent"].cost_usd for own in spent if "agent" in own.by_role)
    sweep = fsum(own.mean_cost for own in spent)
    successes = fsum(task.pass_all(1)[0] for task in played)
    always = sum(not task.has_failed for task in played)
    to_make = sum(max(task.info.planned - task.depth, 0) for task in tasks)
    whole_campaign = None if played[0].stopped_early else total
    return Cost(
        total=total,
        per_attempt=sweep / len(played),
        per_success=sweep / successes if successes else None,
        per_dependable_task=whole_campaign / always if whole_campaign is not None and always else None,
        projected=total + to_make * sweep / len(played) if to_make and total is not None else None,
        coverage=coverage,
    )


def usage_by_role(spent: Sequence[Spent], info: RunInfo) -> dict[Role, RoleUsage]:
    def of(role: Role) -> RoleUsage:
        parts = [own.by_role[role] for own in spent if role in own.by_role]
        requests = sum(part.requests for part in parts)
        if role == "agent" and any(own.agent_was_silent for own in spent):
            return RoleUsage(info.models[role], requests, None, None)
        tokens, cost = total_tokens(part.tokens for part in parts), total_cost(part.cost_usd for part in parts)
        return RoleUsage(info.models[role], requests, tokens, cost)

    return {role: of(role) for role in dict.fromkeys([*ROLES, *(role for own in spent for role in own.by_role)])}


def latency(spent: Sequence[Spent]) -> Latency:
    return Latency(*map(_percentiles, ([own.attempt_seconds for own in spent], [own.request_seconds for own in spent])))


def _known(seconds: Iterable[float | None]) -> Values:
    return np.array([value for value in seconds if value is not None], dtype=np.float64)


def _percentiles(parts: Sequence[Values]) -> dict[str, float] | None:
    if not any(len(part) for part in parts):
        return None
    values = np.percentile(np.concatenate(parts), PERCENTILES)
    return {f"p{p}": float(value) for p, value in zip(PERCENTILES, values, strict=True)}
