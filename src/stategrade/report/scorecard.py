"""The figures of a run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from stategrade.core.attempt import Attempt, total_cost
from stategrade.stats.reliability import Tally, pass_all_curve, pass_at_curve
from stategrade.store.reader import RunReader
from stategrade.store.records import TaskInfo


def scorecard(run: RunReader) -> dict[str, Any]:
    info, tasks = run.info(), run.tasks()
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in run.attempts(transcripts=False):
        attempts[attempt.task].append(attempt)
    played = [task for task in tasks if task.planned]
    domains = dict.fromkeys(task.domain or info.suite for task in played)
    return {
        "suite": info.suite,
        "agent": info.agent,
        "scripted": info.scripted,
        "state_only": info.state_only,
        "conditions": info.conditions,
        "skipped": [task.id for task in tasks if not task.planned],
        **_figures(played, attempts),
        "domains": {d: _figures([t for t in played if (t.domain or info.suite) == d], attempts) for d in domains},
    }


def _figures(tasks: Sequence[TaskInfo], attempts: dict[str, list[Attempt]]) -> dict[str, Any]:
    made = [attempt for task in tasks for attempt in attempts[task.id]]
    statuses = [[a.status for a in attempts[task.id] if a.status != "error"] for task in tasks]
    tallies = [Tally(len(graded), graded.count("passed")) for graded in statuses if graded]
    k, graded = min((tally.n for tally in tallies), default=0), sum(tally.n for tally in tallies)
    curves = {
        name: {
            str(n + 1): sum(column) / len(tallies)
            for n, column in enumerate(zip(*(curve(t, k) for t in tallies), strict=True))
        }
        for name, curve in (("pass_at", pass_at_curve), ("pass_all", pass_all_curve))
    }
    always, never = sum(t.passes == t.n for t in tallies), sum(t.passes == 0 for t in tallies)
    passes, cost = sum(tally.passes for tally in tallies), total_cost(a.cost_usd for a in made if a.status != "error")
    return {
        "tasks": len(tasks),
        "planned": sum(task.planned for task in tasks),
        "attempts": graded,
        "errors": len(made) - graded,
        "k": k,
        **curves,
        "always": always,
        "flaky": len(tallies) - always - never,
        "never": never,
        "retention": always / len(tallies) / curves["pass_at"]["1"] if passes else None,
        "cost_usd": {
            "total": cost,
            "per_success": cost / passes if cost and passes else None,
            "per_dependable_task": cost / always if cost and always else None,
        },
    }
