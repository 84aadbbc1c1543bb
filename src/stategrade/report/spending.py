"""What a run spent: money, tokens and time. What is unknown is None, never 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum

import numpy as np

from stategrade.core.attempt import ROLES, Role, Tokens, Usage, total_cost, total_tokens
from stategrade.report.results import TaskResults
from stategrade.store.records import RunInfo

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


def agent_cost(tasks: Sequence[TaskResults]) -> Cost:
    played = [task for task in tasks if task.graded]
    costs = [attempt.cost_usd for task in played for attempt in task.graded]
    coverage = sum(cost is not None for cost in costs) / len(costs) if costs else None
    # An attempt that broke before its first answer cost nothing. One that broke later was paid for.
    total = total_cost(u.cost_usd for task in tasks for a in task.attempts for u in a.usage if u.role == "agent")
    if coverage != 1:
        return Cost(None, None, None, None, None, coverage)
    sweep = fsum(fsum(attempt.cost_usd or 0 for attempt in task.sample) / len(task.sample) for task in played)
    successes = fsum(task.pass_all(1)[0] for task in played)
    always = sum(not task.failures for task in played)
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


def usage_by_role(tasks: Sequence[TaskResults], info: RunInfo) -> dict[Role, RoleUsage]:
    requests: dict[Role, list[Usage]] = {role: [] for role in ROLES}
    for usage in (usage for task in tasks for attempt in task.attempts for usage in attempt.usage):
        requests.setdefault(usage.role, []).append(usage)
    # An agent that reported nothing for an attempt still used something.
    silent = any(all(u.role != "agent" for u in attempt.usage) for task in tasks for attempt in task.graded)
    return {
        role: RoleUsage(info.models[role], len(made), None, None)
        if role == "agent" and silent
        else RoleUsage(
            info.models[role], len(made), total_tokens(u.tokens for u in made), total_cost(u.cost_usd for u in made)
        )
        for role, made in requests.items()
    }


def latency(tasks: Sequence[TaskResults]) -> Latency:
    attempts = [attempt for task in tasks for attempt in task.sample]
    requests = [usage.seconds for attempt in attempts for usage in attempt.usage if usage.role == "agent"]
    return Latency(_percentiles([attempt.seconds for attempt in attempts]), _percentiles(requests))


def _percentiles(seconds: Sequence[float | None]) -> dict[str, float] | None:
    if not (known := [value for value in seconds if value is not None]):
        return None
    return {f"p{p}": float(value) for p, value in zip(PERCENTILES, np.percentile(known, PERCENTILES), strict=True)}
