"""Add up the money, tokens and time that a run used. An unknown amount is None, never 0."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import fsum

import numpy as np

from stategrade.core.attempt import ROLES, Role, Tokens, Usage, sum_costs, sum_tokens
from stategrade.results.report.results import TaskOutcomes, TaskResults
from stategrade.results.stats.intervals import Values
from stategrade.results.store.records import RunInfo

PERCENTILES = (50, 90, 95, 99)


@dataclass(frozen=True, slots=True)
class Cost:
    """Holds the agent's costs, in US dollars."""

    total: float | None
    per_attempt: float | None
    per_success: float | None
    per_dependable_task: float | None
    projected: float | None  # the expected total for all planned attempts, if some are not made yet
    coverage: float | None  # the share of graded attempts whose cost is known


@dataclass(frozen=True, slots=True)
class RoleUsage:
    model: str | None
    requests: int
    tokens: Tokens | None
    cost_usd: float | None


@dataclass(frozen=True, slots=True)
class Latency:
    """Holds percentiles in seconds, under the keys p50, p90, p95 and p99."""

    attempt: dict[str, float] | None
    request: dict[str, float] | None  # the agent's requests to its model


class TaskSpending:
    """Adds up the usage of one task's attempts."""

    def __init__(self, task: TaskResults) -> None:
        requests: dict[Role, list[Usage]] = defaultdict(list)
        for usage in (usage for attempt in task.attempts for usage in attempt.usage):
            requests[usage.role].append(usage)
        # Errors count too: the requests that were answered before an error were paid for.
        self.by_role = {
            role: RoleUsage(None, len(made), sum_tokens(u.tokens for u in made), sum_costs(u.cost_usd for u in made))
            for role, made in requests.items()
        }
        # An agent that reported nothing for an attempt still used something.
        self.lacks_agent_usage = any(all(u.role != "agent" for u in attempt.usage) for attempt in task.graded)
        costs = [attempt.cost_usd for attempt in task.graded]
        self.priced_attempts = sum(cost is not None for cost in costs)
        self.mean_cost = fsum(cost or 0 for cost in costs[: len(task.sample)]) / max(len(task.sample), 1)
        self.attempt_seconds = _drop_unknown(attempt.seconds for attempt in task.sample)
        self.request_seconds = _drop_unknown(
            u.seconds for attempt in task.sample for u in attempt.usage if u.role == "agent"
        )


def compute_agent_cost(tasks: Sequence[TaskOutcomes], spent: Sequence[TaskSpending]) -> Cost:
    graded = [task for task in tasks if task.tally.n]
    coverage = (
        sum(spending.priced_attempts for spending in spent) / sum(task.tally.n for task in graded) if graded else None
    )
    if coverage != 1:
        return Cost(None, None, None, None, None, coverage)
    total = sum_costs(spending.by_role["agent"].cost_usd for spending in spent if "agent" in spending.by_role)
    cost_of_one_round = fsum(spending.mean_cost for spending in spent)
    successes = fsum(task.pass_all(1)[0] for task in graded)
    always = sum(not task.has_failed for task in graded)
    remaining = sum(max(task.info.planned - task.max_k, 0) for task in tasks)
    full_run_cost = None if graded[0].stopped_early else total
    return Cost(
        total=total,
        per_attempt=cost_of_one_round / len(graded),
        per_success=cost_of_one_round / successes if successes else None,
        per_dependable_task=full_run_cost / always if full_run_cost is not None and always else None,
        projected=total + remaining * cost_of_one_round / len(graded) if remaining and total is not None else None,
        coverage=coverage,
    )


def sum_usage_by_role(spent: Sequence[TaskSpending], info: RunInfo) -> dict[Role, RoleUsage]:
    def sum_role(role: Role) -> RoleUsage:
        parts = [spending.by_role[role] for spending in spent if role in spending.by_role]
        requests = sum(part.requests for part in parts)
        if role == "agent" and any(spending.lacks_agent_usage for spending in spent):
            return RoleUsage(info.models[role], requests, None, None)
        tokens, cost = sum_tokens(part.tokens for part in parts), sum_costs(part.cost_usd for part in parts)
        return RoleUsage(info.models[role], requests, tokens, cost)

    return {
        role: sum_role(role)
        for role in dict.fromkeys([*ROLES, *(role for spending in spent for role in spending.by_role)])
    }


def compute_latency(spent: Sequence[TaskSpending]) -> Latency:
    return Latency(
        attempt=_compute_percentiles([spending.attempt_seconds for spending in spent]),
        request=_compute_percentiles([spending.request_seconds for spending in spent]),
    )


def _drop_unknown(seconds: Iterable[float | None]) -> Values:
    return np.array([value for value in seconds if value is not None], dtype=np.float64)


def _compute_percentiles(parts: Sequence[Values]) -> dict[str, float] | None:
    if not any(len(part) for part in parts):
        return None
    values = np.percentile(np.concatenate(parts), PERCENTILES)
    return {f"p{p}": float(value) for p, value in zip(PERCENTILES, values, strict=True)}
