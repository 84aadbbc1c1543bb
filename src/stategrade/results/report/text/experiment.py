"""Lay out an experiment as a page that shows what each safeguard gains and costs."""

from collections.abc import Callable

from stategrade.core.formatting import format_count
from stategrade.results.report.experiment import Arm, Experiment
from stategrade.results.report.notices import COST_CAVEAT, format_title, group_runs_by_notice
from stategrade.results.report.text.comparison import (
    format_difference_cells,
)
from stategrade.results.report.text.page import Page, Section
from stategrade.results.report.wording import (
    UNKNOWN,
    format_dollars,
    format_percent,
)

BASELINE = "baseline"


def build_experiment_page(experiment: Experiment) -> Page:
    card = experiment.baseline.report
    named = {"faults": card.conditions.get("faults", "none"), "user": card.user, "judge": card.judge}
    named["persona"] = card.conditions.get("persona")
    facts = [
        f"{format_count(experiment.tasks, 'task')}, k = {experiment.k}",
        *(f"{n}: {v}" for n, v in named.items() if v),
    ]
    sections = [build_lift_section(experiment), build_cost_section(experiment)]
    return Page(f"Safeguards for {format_title(card)}", "; ".join(facts), _list_notices(experiment), sections)


def build_lift_section(experiment: Experiment) -> Section:
    rows = []
    for measure, rate in experiment.baseline.rates.items():
        rows.append([measure, BASELINE, format_percent(rate), "", "", "", ""])
        for name, arm in experiment.safeguards.items():
            rows.append(["", name, format_percent(arm.rates[measure]), *format_difference_cells(arm.lift[measure])])
    notes = ["Each lift is paired by task, and is tested alone: with several safeguards, a false alarm is likelier."]
    if not experiment.generalises:
        these = "this task alone" if experiment.tasks == 1 else f"these {experiment.tasks} tasks alone"
        notes.append(f"The verdicts are about {these}: too few to speak for others.")
    return Section("What does each gain?", ["", "", "rate", "lift", "95% interval", "p", ""], rows, notes, (0, 1, 6))


def build_cost_section(experiment: Experiment) -> Section:
    arms = _get_arms(experiment)
    spent = [arm.per_attempt for arm in arms.values()]
    columns = {}
    if any(each.tokens is not None for each in spent) or not experiment.baseline.report.scripted:
        columns["tokens"] = _format_against_baseline([each.tokens for each in spent], "{:,.0f}".format)
        columns["cost"] = _format_against_baseline([each.usd for each in spent], format_dollars)
        note = f"Tokens and cost are those of the agent and of a safeguard's model. {COST_CAVEAT}"
    else:
        note = "A scripted agent uses no tokens."
    columns["seconds"] = _format_against_baseline([each.seconds for each in spent], "{:,.3f}".format)
    columns["approvals"] = [f"{each.approvals:,.2f}" for each in spent]
    if "faults" in experiment.baseline.report.conditions:
        columns["recovery rate"] = [
            "-" if a.recovery_rate is None else format_percent(a.recovery_rate) for a in arms.values()
        ]
        columns["duplicate writes"] = [f"{arm.duplicate_writes:,}" for arm in arms.values()]
    rows = [list(row) for row in zip(arms, *columns.values(), strict=True)]
    totals = " Duplicate writes are those of all attempts." if "duplicate writes" in columns else ""
    notes = [
        f"The mean of one attempt.{totals} {note}",
        "Attempts that run at once slow each other; -j 1 times each alone.",
    ]
    return Section("What does each cost?", ["", *columns], rows, notes)


def _get_arms(experiment: Experiment) -> dict[str, Arm]:
    return {BASELINE: experiment.baseline, **experiment.safeguards}


def _format_against_baseline(values: list[float | None], format_value: Callable[[float], str]) -> list[str]:
    """Format each value, with its relative change from the first one."""
    first = values[0]
    cells = []
    for position, value in enumerate(values):
        change = f" ({value / first - 1:+,.0%})" if position and first and value is not None else ""
        cells.append(UNKNOWN if value is None else format_value(value) + change)
    return cells


def _list_notices(experiment: Experiment) -> list[str]:
    arms = _get_arms(experiment)
    names_by_notice = group_runs_by_notice({name: arm.report for name, arm in arms.items()})
    found = [
        text if len(names) == len(arms) else f"{', '.join(names)}: {text}" for text, names in names_by_notice.items()
    ]
    if experiment.baseline.report.scripted:
        found.insert(1, "The lifts show how each safeguard works, and not what it would do for any model.")
    return found + [f"Warning: {warning}." for warning in experiment.warnings]
