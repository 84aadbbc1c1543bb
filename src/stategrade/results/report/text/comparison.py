"""A comparison for people."""

from collections.abc import Callable
from math import ceil

from stategrade.core.phrases import counted
from stategrade.results.report.comparison import Comparison, Difference, Pairing
from stategrade.results.report.experiment import Arm, Experiment
from stategrade.results.report.notices import COST_CAVEAT, runs_by_notice, tasks_among, title
from stategrade.results.report.scorecard import Scorecard
from stategrade.results.report.text.page import Page, Section
from stategrade.results.report.wording import UNKNOWN, agent_label, dollars, percent, points, tally_text

MOST_TASKS = 10  # listed in each direction; the JSON and the HTML have them all
MOST_CAUSES = 3  # of each run
_LONGEST_IN_TITLE = 50  # an agent may be a whole command


def comparison_page(comparison: Comparison) -> Page:
    sections = [ranking_section(comparison)]
    for pair in comparison.pairs:
        sections += (
            [differences_section(pair), _tasks(pair)] if pair.better or pair.worse else [differences_section(pair)]
        )
    if (domains := domains_section(comparison)).rows:
        sections.append(domains)
    warnings = [f"Warning: {warning}." for warning in comparison.warnings]
    in_suite = max(card.suite_tasks or 0 for card in comparison.runs.values())
    subtitle = f"{tasks_among(comparison.tasks, in_suite)} in common, k = {comparison.k}"
    of_runs = [f"{', '.join(names)}: {notice}" for notice, names in runs_by_notice(comparison.runs).items()]
    return Page(_title(comparison), subtitle, [*warnings, *of_runs], sections)


def _title(comparison: Comparison) -> str:
    agents = [agent_label(card.agent, card.scripted) for card in comparison.runs.values()]
    tell_apart = len(agents) == len(set(agents)) == 2 and all(len(agent) <= _LONGEST_IN_TITLE for agent in agents)
    return f"{' and '.join(agents)} compared" if tell_apart else f"{len(agents)} runs compared"


def _verdict_text(pair: Pairing) -> str:
    if pair.obstacles:
        return f"No verdict on {pair.run} against {pair.baseline}"
    if pair.verdict == "not distinguishable":
        return f"{pair.run} is not distinguishable from {pair.baseline}"
    parts = [
        f"{verdict} on {' and '.join(names)}"
        for verdict in ("better", "worse")
        if (names := [name for name, measure in pair.measures.items() if measure.verdict == verdict])
    ]
    return f"Against {pair.baseline}, {pair.run} is {', and '.join(parts)}"


def _caveats(pair: Pairing) -> list[str]:
    notes = []
    if pair.verdict == "not distinguishable" and any(measure.difference for measure in pair.measures.values()):
        notes.append("That does not make them equal: chance could explain this gap, and a larger run might settle it.")
    if not pair.generalises:
        notes.append(
            f"The verdict is about these {pair.tasks} tasks alone, which are too few to speak for others like them."
        )
        if any(
            m.interval and m.interval[0] <= 0 <= m.interval[1] and m.verdict != "not distinguishable"
            for m in pair.measures.values()
        ):
            notes.append("The intervals are for such other tasks, so one can hold zero beside a clear verdict.")
    elif doubtful := [
        name
        for name, m in pair.measures.items()
        if m.interval and m.interval[0] * m.interval[1] > 0 and m.verdict == "not distinguishable"
    ]:
        notes.append(
            f"For {' and '.join(doubtful)} the interval leaves out zero, "
            "but with several measures tested that is still within chance."
        )
    if certain := sum(change.beyond_chance for change in pair.better + pair.worse):
        notes.append(f"Taken one by one, {counted(certain, 'task')} changed by more than chance.")
    return notes


def ranking_section(comparison: Comparison) -> Section:
    rows = []
    priced = any(card.cost_usd.per_attempt is not None for card in comparison.runs.values())
    for name, card in comparison.runs.items():
        costs = _costs(card) if priced else []
        rows.append([name, agent_label(card.agent, card.scripted), *_scores(card, comparison.k), *costs])
    header = ["run", "agent", *_score_names(comparison.k), *["$/success", "$/dependable task"] * priced]
    notes = [f"The ranking flips: {flip}." for flip in comparison.flips]
    if comparison.frontier:
        notes.append(f"On the frontier of cost per success and pass@1: {', '.join(comparison.frontier)}. {COST_CAVEAT}")
    elif priced:
        notes.append(COST_CAVEAT)
    unpriced = [name for name, card in comparison.runs.items() if card.cost_usd.per_attempt is None]
    if priced and unpriced and comparison.is_ranked:
        notes.append(f"Off the frontier, since its cost is unknown: {', '.join(unpriced)}. Try --prices FILE.")
    elif not priced and (hint := price_hint(comparison)):
        notes.append(f"No cost is known. {hint}")
    return Section("", header, rows, notes, (0, 1))


def price_hint(comparison: Comparison) -> str:
    """A price is of use only where tokens were counted."""
    unpriced = (card for card in comparison.runs.values() if card.cost_usd.per_attempt is None)
    return "State the models' prices with --prices FILE." * any(card.usage["agent"].tokens for card in unpriced)


def domains_section(comparison: Comparison) -> Section:
    """It has no rows unless every run sorts the tasks into the same domains, which an imported one may not."""
    first, *others = ({name: set(d.per_task) for name, d in card.domains.items()} for card in comparison.runs.values())
    domains = first if len(first) > 1 and all(other == first for other in others) else {}
    rows = []
    for domain, tasks in domains.items():
        for position, (run, card) in enumerate(comparison.runs.items()):
            heading = ["", ""] if position else [domain, f"{len(tasks):,}"]
            rows.append([*heading, run, *_scores(card.domains[domain], comparison.k)])
    header = ["domain", "tasks", "run", *_score_names(comparison.k)]
    return Section("By domain", header, rows, ["These differences are not tested against chance."], (0, 2))


def causes_section(comparison: Comparison) -> Section:
    rows = [
        ["" if place else run, cause.cause, f"{cause.attempts:,} of {card.failures.count:,}", f"{cause.tasks:,}"]
        for run, card in comparison.runs.items()
        for place, cause in enumerate(card.failures.causes[:MOST_CAUSES])
    ]
    notes = ["A failure can have several causes. A run's own report has them all, with the conversations."]
    return Section("What went wrong most often", ["run", "cause", "failures", "tasks"], rows, notes, (0, 1))


def _score_names(k: int) -> list[str]:
    return ["pass@1", *[f"pass@{k}", f"pass^{k}"] * (k > 1), "always"]


def _scores(card: Scorecard, k: int) -> list[str]:
    rates = [card.pass_at["1"], *[card.pass_at[str(k)], card.pass_all[str(k)]] * (k > 1)]
    return [*map(percent, rates), f"{card.always:,}"]


def _costs(card: Scorecard) -> list[str]:
    """Where there is no success or no dependable task, there is no cost to know."""
    cost = card.cost_usd
    return [
        dollars(cost.per_success) if card.pass_at["1"] else "none",
        dollars(cost.per_dependable_task) if card.always else "none",
    ]


def differences_section(pair: Pairing) -> Section:
    if pair.obstacles:
        rows = [[name, points(measure.difference)] for name, measure in pair.measures.items()]
        cause = f"The difference need not be the agents': {'; '.join(pair.obstacles)}."
        return Section(_verdict_text(pair), ["", "difference"], rows, [cause, *pair.remedies])
    rows = [[name, *difference_cells(measure)] for name, measure in pair.measures.items()]
    return Section(_verdict_text(pair), ["", "difference", "95% interval", "p", ""], rows, _caveats(pair), (0, 4))


def difference_cells(measure: Difference) -> list[str]:
    interval = " to ".join(f"{end * 100:+.1f}" for end in measure.interval or ())
    return [points(measure.difference), interval, _p_text(measure.p_value), verdict_word(measure)]


def _p_text(p_value: float | None) -> str:
    """Rounded up, so that one above the level is never shown as the level."""
    if p_value is None:
        return ""
    return "<0.001" if p_value < 0.001 else f"{ceil(round(p_value * 1000, 6)) / 1000:.3f}"


def verdict_word(measure: Difference) -> str:
    return "within chance" if measure.verdict == "not distinguishable" else measure.verdict


def directions(pair: Pairing) -> tuple[str, str]:
    """Return the words for a task that fell and one that rose. They pass no judgement where there is no verdict."""
    return ("lower", "higher") if pair.obstacles else ("worse", "better")


def _tasks(pair: Pairing) -> Section:
    down, up = directions(pair)
    rows = [
        [direction, c.task, tally_text(c.baseline), tally_text(c.run), "beyond chance" * c.beyond_chance]
        for direction, changes in ((down, pair.worse), (up, pair.better))
        for c in changes[:MOST_TASKS]
    ]
    rest = "; --json and --html list them all" * (max(len(pair.worse), len(pair.better)) > MOST_TASKS)
    verb = "scored" if pair.obstacles else "got"
    note = f"{counted(len(pair.worse), 'task')} {verb} {down}, and {len(pair.better):,} {up}{rest}."
    return Section("", ["", "task", pair.baseline, pair.run, ""], rows, [note], (0, 1, 4))


# MERGED: An experiment for people: what does each safeguard gain, and what does it cost?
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
