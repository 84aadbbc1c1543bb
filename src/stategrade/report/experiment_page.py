"""An experiment for people: what does each safeguard gain, and what does it cost?"""

from collections.abc import Callable

from stategrade.core.phrases import counted
from stategrade.report.comparison_page import difference_cells
from stategrade.report.experiment import Arm, Experiment
from stategrade.report.notices import COST_CAVEAT, runs_by_notice, title
from stategrade.report.page import Page, Section
from stategrade.report.wording import UNKNOWN, dollars, percent

BASELINE = "baseline"


def experiment_page(experiment: Experiment) -> Page:
    card = experiment.baseline.report
    named = {"faults": card.conditions.get("faults", "none"), "user": card.user, "judge": card.judge}
    named["persona"] = card.conditions.get("persona")
    facts = [f"{counted(experiment.tasks, 'task')}, k = {experiment.k}", *(f"{n}: {v}" for n, v in named.items() if v)]
    sections = [lift_section(experiment), cost_section(experiment)]
    return Page(f"Safeguards for {title(card)}", "; ".join(facts), _notices(experiment), sections)


def lift_section(experiment: Experiment) -> Section:
    rows = []
    for measure, rate in experiment.baseline.rates.items():
        rows.append([measure, BASELINE, percent(rate), "", "", "", ""])
        for name, arm in experiment.safeguards.items():
            rows.append(["", name, percent(arm.rates[measure]), *difference_cells(arm.lift[measure])])
    notes = ["Each lift is paired by task, and is tested alone: with several safeguards, a false alarm is likelier."]
    if not experiment.generalises:
        these = "this task alone" if experiment.tasks == 1 else f"these {experiment.tasks} tasks alone"
        notes.append(f"The verdicts are about {these}: too few to speak for others.")
    return Section("What does each gain?", ["", "", "rate", "lift", "95% interval", "p", ""], rows, notes, (0, 1, 6))


def cost_section(experiment: Experiment) -> Section:
    arms = _arms(experiment)
    spent = [arm.per_attempt for arm in arms.values()]
    columns = {}
    if any(each.tokens is not None for each in spent) or not experiment.baseline.report.scripted:
        columns["tokens"] = _beside_the_first([each.tokens for each in spent], "{:,.0f}".format)
        columns["cost"] = _beside_the_first([each.usd for each in spent], dollars)
        note = f"Tokens and cost are those of the agent and of a safeguard's model. {COST_CAVEAT}"
    else:
        note = "A scripted agent uses no tokens."
    columns["seconds"] = _beside_the_first([each.seconds for each in spent], "{:,.3f}".format)
    columns["approvals"] = [f"{each.approvals:,.2f}" for each in spent]
    if "faults" in experiment.baseline.report.conditions:
        columns["recovery rate"] = ["-" if a.recovery_rate is None else percent(a.recovery_rate) for a in arms.values()]
        columns["duplicate writes"] = [f"{arm.duplicate_writes:,}" for arm in arms.values()]
    rows = [list(row) for row in zip(arms, *columns.values(), strict=True)]
    totals = " Duplicate writes are those of all attempts." * ("duplicate writes" in columns)
    notes = [
        f"The mean of one attempt.{totals} {note}",
        "Attempts that run at once slow each other; -j 1 times each alone.",
    ]
    return Section("What does each cost?", ["", *columns], rows, notes)


def _arms(experiment: Experiment) -> dict[str, Arm]:
    return {BASELINE: experiment.baseline, **experiment.safeguards}


def _beside_the_first(values: list[float | None], text: Callable[[float], str]) -> list[str]:
    first, cells = values[0], []
    for position, value in enumerate(values):
        change = f" ({value / first - 1:+,.0%})" if position and first and value is not None else ""
        cells.append(UNKNOWN if value is None else text(value) + change)
    return cells


def _notices(experiment: Experiment) -> list[str]:
    arms = _arms(experiment)
    names_by_notice = runs_by_notice({name: arm.report for name, arm in arms.items()})
    found = [text if len(n) == len(arms) else f"{', '.join(n)}: {text}" for text, n in names_by_notice.items()]
    if experiment.baseline.report.scripted:
        found.insert(1, "The lifts show how each safeguard works, and not what it would do for any model.")
    return found + [f"Warning: {warning}." for warning in experiment.warnings]
