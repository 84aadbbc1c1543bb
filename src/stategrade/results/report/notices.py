"""Write a report's title, and the notices that a reader needs before trusting its figures."""

import re
from collections.abc import Mapping
from itertools import islice

from stategrade.core.formatting import format_count, format_names
from stategrade.core.registry import Registry
from stategrade.results.report.model_settings import describe_settings
from stategrade.results.report.scorecard import Scorecard
from stategrade.results.report.wording import format_agent, format_percent
from stategrade.results.stats.reliability import lowest_plausible_rate
from stategrade.results.store.records import TASKS_CHOSEN

COST_CAVEAT = "Costs are estimates, from token counts and list prices or your own table."
# Each is named after a condition that a format records, so a stored run shows it without loading its suite.
_NOTICES = Registry[str]("stategrade.notices")
_MAX_WARNINGS = 3  # the JSON lists all of them
_COMMIT = re.compile(r"^([0-9a-f]{7})[0-9a-f]*")
_REAL_CLOCK = re.compile(r"\breal( in .*)?$")
_DIGEST = re.compile(r"[0-9a-f]{16,}")


def format_title(card: Scorecard) -> str:
    return f"{format_agent(card.agent, card.scripted)} on {card.suite}"


def format_progress(card: Scorecard) -> str:
    planned = format_count(card.planned, "planned attempt")
    return f"{card.attempts:,} of {planned} graded, {format_count(card.errors, 'error')}"


def format_subtitle(card: Scorecard) -> str:
    named = {"user": card.user, "judge": card.judge, **summarise_conditions(card), "imported from": card.imported_from}
    named |= {f"{owner}'s commit": _COMMIT.sub(r"\1", commit) for owner, commit in card.commits.items()}
    tasks = format_task_count(card.tasks, card.suite_tasks)
    return "; ".join([tasks, format_progress(card), *(f"{name}: {value}" for name, value in named.items() if value)])


def summarise_conditions(card: Scorecard) -> dict[str, str]:
    """Return the conditions for a heading. Digests tell a reader nothing, and a real clock has its own notice."""
    shown = {name: value for name, value in card.conditions.items() if not _DIGEST.fullmatch(value)}
    if "clock" in shown:
        shown["clock"] = _REAL_CLOCK.sub("", shown["clock"]).removesuffix(", but ")
    return shown


def format_task_count(tasks: int, in_suite: int | None) -> str:
    """Format a number of tasks, with the suite's size if it is larger, so that a part is not taken for the whole."""
    return (
        f"{tasks:,} of the suite's {in_suite:,} tasks" if in_suite and tasks < in_suite else format_count(tasks, "task")
    )


def list_notices(card: Scorecard) -> list[str]:
    found = []
    if critical := card.failures.critical:
        causes = [cause.cause for cause in card.failures.causes if cause.critical]
        found.append(f"{format_count(critical, 'critical failure')}: {'; '.join(causes[:_MAX_WARNINGS])}.")
    if card.scripted:
        found.append("The agent is scripted. These figures exercise the suite, and measure no model.")
    if TASKS_CHOSEN in card.conditions:
        found.append(
            "The tasks were chosen because they failed before, and some would pass by chance with no fix. "
            "The fix may also have broken others. So this run meets no gate: run the whole suite for a score."
        )
    if not card.complete:
        notice = f"This run is incomplete: {format_progress(card)}."
        if card.ungraded_tasks:
            notice += f" The rates leave out {format_count(card.ungraded_tasks, 'task')} with no graded attempt."
        found.append(notice)
    if card.errors:
        parties = ", ".join(f"{party} {count:,}" for party, count in card.errors_by_party.items())
        graded, strict = card.pass_at.get("1"), card.errors_as_failures.pass_at.get("1")
        found.append(
            f"System errors ({parties}) are neither passes nor failures. "
            f"pass@1 is {format_percent(graded)} over the graded attempts, "
            f"and {format_percent(strict)} with the errors counted as failures."
        )
    if replaced := sum(card.replaced_errors.values()):
        parties = ", ".join(f"{party} {count:,}" for party, count in card.replaced_errors.items())
        found.append(
            f"A resume or a regrade has replaced {format_count(replaced, 'earlier system error')} ({parties})."
        )
    for warning, attempts in islice(card.warnings.items(), _MAX_WARNINGS):
        found.append(f"In {attempts:,} of {format_count(card.attempts, 'graded attempt')}: {warning}")
    if card.imported_from and card.failures.count and card.failures.findings["wrong"].count is None:
        found.append(
            f"These results come from {card.imported_from}, which does not record which rows were wrong. So they lack "
            "findings, and causes come from its checks and from comparing the calls with its solution, if it has one."
        )
    if card.state_only:
        found.append("Graded with --state-only: the records alone count, and rubrics were left out.")
    if not card.scripted:
        found += [_NOTICES.load(name) for name in _NOTICES.names() if name in card.conditions]
    if real := _REAL_CLOCK.search(card.conditions.get("clock", "")):
        found.append(f"The clock was {real[0]}, so results that depend on the time may differ on another day.")
    if card.stop_at_first_failure:
        found.append(
            "Each task stopped at its first failure. pass@1, cost per success and times come from first attempts "
            "alone. pass@k, flaky, never, cost per dependable task and the shares of failures are withheld."
        )
    if "faults" in card.conditions:
        found.append(f"Tool calls were made to fail on purpose: {card.conditions['faults']}.")
    counts = card.interventions.counts if card.interventions else {}
    if missed := counts.get("reviews missed"):
        cause = "a scripted agent reads no answer" if card.scripted else "the agent ended without answering it"
        found.append(f"The review before the end could not help in {format_count(missed, 'attempt')}: {cause}.")
    if unchecked := counts.get("calls unchecked"):
        found.append(
            f"verify could not try {format_count(unchecked, 'call')} on a copy, which behaved unlike the backend."
        )
    if card.skipped:
        found.append(f"Skipped, because they have no solution: {format_names(card.skipped)}.")
    return found + describe_settings(card.settings)


def group_runs_by_notice(cards: Mapping[str, Scorecard]) -> dict[str, list[str]]:
    """Map each notice to the names of the runs that it applies to."""
    runs: dict[str, list[str]] = {}
    for name, card in cards.items():
        for notice in list_notices(card):
            runs.setdefault(notice, []).append(name)
    return runs


def format_streak_caveat(k: int) -> str:
    """Explain how little k passes in a row prove."""
    decimals = 0 if k < 100 else 1 if k < 1000 else 3
    return (
        f"{k} of {k} does not prove that a task always passes: it still allows a true pass rate as low as "
        f"{lowest_plausible_rate(k):.{decimals}%} (at 95% confidence)."
    )
