"""Lay out a comparison of runs as a page of tables and sentences."""

from math import ceil

from stategrade.core.formatting import format_count
from stategrade.results.report.comparison import Comparison, Difference, PairComparison
from stategrade.results.report.notices import COST_CAVEAT, format_task_count, group_runs_by_notice
from stategrade.results.report.scorecard import Scorecard
from stategrade.results.report.text.page import Page, Section
from stategrade.results.report.wording import format_agent, format_dollars, format_percent, format_points, format_tally

_MAX_TASKS = 10  # listed in each direction; the JSON and the HTML list all of them
_MAX_CAUSES = 3  # per run
_MAX_AGENT_LENGTH_IN_TITLE = 50  # an agent may be a whole command


def build_comparison_page(comparison: Comparison) -> Page:
    sections = [build_ranking_section(comparison)]
    for pair in comparison.pairs:
        sections.append(build_differences_section(pair))
        if pair.better or pair.worse:
            sections.append(_build_tasks_section(pair))
    if (domains := build_domains_section(comparison)).rows:
        sections.append(domains)
    warnings = [f"Warning: {warning}." for warning in comparison.warnings]
    in_suite = max(card.suite_tasks or 0 for card in comparison.runs.values())
    subtitle = f"{format_task_count(comparison.tasks, in_suite)} in common, k = {comparison.k}"
    run_notices = [f"{', '.join(names)}: {notice}" for notice, names in group_runs_by_notice(comparison.runs).items()]
    return Page(_format_title(comparison), subtitle, [*warnings, *run_notices], sections)


def _format_title(comparison: Comparison) -> str:
    agents = [format_agent(card.agent, card.scripted) for card in comparison.runs.values()]
    can_name_both = len(agents) == len(set(agents)) == 2 and all(
        len(agent) <= _MAX_AGENT_LENGTH_IN_TITLE for agent in agents
    )
    return f"{' and '.join(agents)} compared" if can_name_both else f"{len(agents)} runs compared"


def _format_verdict(pair: PairComparison) -> str:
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


def _list_caveats(pair: PairComparison) -> list[str]:
    notes = []
    if pair.verdict == "not distinguishable" and any(measure.difference for measure in pair.measures.values()):
        notes.append("That does not make them equal: chance could explain this gap, and a larger run might settle it.")
    if not pair.generalises:
        which = f"these {pair.tasks} tasks" if pair.tasks > 1 else "this one task"
        notes.append(f"The verdict is about {which} alone: too few to speak for other tasks like them.")
    elif doubtful := [
        name
        for name, result in pair.measures.items()
        if result.interval and result.interval[0] * result.interval[1] > 0 and result.verdict == "not distinguishable"
    ]:
        notes.append(
            f"For {' and '.join(doubtful)} the interval leaves out zero, "
            "but with several measures tested that is still within chance."
        )
    if any(
        result.interval and result.interval[0] <= 0 <= result.interval[1] and result.verdict != "not distinguishable"
        for result in pair.measures.values()
    ):
        notes.append("The intervals allow for tasks that the suite lacks, so one can hold zero beside a clear verdict.")
    if significant := sum(change.beyond_chance for change in pair.better + pair.worse):
        notes.append(f"Taken one by one, {format_count(significant, 'task')} changed by more than chance.")
    return notes


def build_ranking_section(comparison: Comparison) -> Section:
    rows = []
    priced = any(card.cost_usd.per_attempt is not None for card in comparison.runs.values())
    for name, card in comparison.runs.items():
        costs = _format_costs(card) if priced else []
        rows.append([name, format_agent(card.agent, card.scripted), *_format_scores(card, comparison.k), *costs])
    header = ["run", "agent", *_list_score_names(comparison.k)]
    if priced:
        header += ["$/attempt", "$/success", "$/dependable task"]
    notes = [f"The ranking flips: {flip}." for flip in comparison.flips]
    if comparison.frontier:
        notes.append(f"On the frontier of cost per success and pass@1: {', '.join(comparison.frontier)}. {COST_CAVEAT}")
    elif priced:
        notes.append(COST_CAVEAT)
    unpriced = [name for name, card in comparison.runs.items() if card.cost_usd.per_attempt is None]
    if priced and unpriced and comparison.is_ranked:
        notes.append(f"Off the frontier, since its cost is unknown: {', '.join(unpriced)}. Try --prices FILE.")
    elif not priced and (hint := suggest_prices(comparison)):
        notes.append(f"No cost is known. {hint}")
    return Section("", header, rows, notes, (0, 1))


def suggest_prices(comparison: Comparison) -> str:
    """Suggest `--prices` if a run has token counts but no cost. Otherwise return an empty string."""
    unpriced = (card for card in comparison.runs.values() if card.cost_usd.per_attempt is None)
    has_tokens = any(card.usage["agent"].tokens for card in unpriced)
    return "State the models' prices with --prices FILE." if has_tokens else ""


def build_domains_section(comparison: Comparison) -> Section:
    """Build the table of scores by domain. It is empty unless all runs have the same domains, as imports may not."""
    first, *others = ({name: set(d.per_task) for name, d in card.domains.items()} for card in comparison.runs.values())
    domains = first if len(first) > 1 and all(other == first for other in others) else {}
    rows = []
    for domain, tasks in domains.items():
        for position, (run, card) in enumerate(comparison.runs.items()):
            heading = ["", ""] if position else [domain, f"{len(tasks):,}"]
            rows.append([*heading, run, *_format_scores(card.domains[domain], comparison.k)])
    header = ["domain", "tasks", "run", *_list_score_names(comparison.k)]
    return Section("By domain", header, rows, ["These differences are not tested against chance."], (0, 2))


def build_causes_section(comparison: Comparison) -> Section:
    rows = [
        ["" if place else run, cause.cause, f"{cause.attempts:,} of {card.failures.count:,}", f"{cause.tasks:,}"]
        for run, card in comparison.runs.items()
        for place, cause in enumerate(card.failures.causes[:_MAX_CAUSES])
    ]
    notes = ["A failure can have several causes. A run's own report has them all, with the conversations."]
    return Section("What went wrong most often", ["run", "cause", "failures", "tasks"], rows, notes, (0, 1))


def _list_score_names(k: int) -> list[str]:
    return ["pass@1", f"pass@{k}", f"pass^{k}", "always"] if k > 1 else ["pass@1", "always"]


def _format_scores(card: Scorecard, k: int) -> list[str]:
    rates = [card.pass_at["1"]]
    if k > 1:
        rates += [card.pass_at[str(k)], card.pass_all[str(k)]]
    return [*map(format_percent, rates), f"{card.always:,}"]


def _format_costs(card: Scorecard) -> list[str]:
    """Format the cost per attempt, success and dependable task. Say "none", not "unknown", if there is no result."""
    cost = card.cost_usd
    return [
        format_dollars(cost.per_attempt),
        format_dollars(cost.per_success) if card.pass_at["1"] else "none",
        format_dollars(cost.per_dependable_task) if card.always else "none",
    ]


def build_differences_section(pair: PairComparison) -> Section:
    if pair.obstacles:
        rows = [[name, format_points(measure.difference)] for name, measure in pair.measures.items()]
        cause = f"The difference may not be due to the agents: {'; '.join(pair.obstacles)}."
        return Section(_format_verdict(pair), ["", "difference"], rows, [cause, *pair.remedies])
    rows = [[name, *format_difference_cells(measure)] for name, measure in pair.measures.items()]
    return Section(
        _format_verdict(pair), ["", "difference", "95% interval", "p", ""], rows, _list_caveats(pair), (0, 4)
    )


def format_difference_cells(measure: Difference) -> list[str]:
    interval = " to ".join(f"{end * 100:+.1f}" for end in measure.interval or ())
    return [
        format_points(measure.difference),
        interval,
        _format_p_value(measure.p_value),
        format_measure_verdict(measure),
    ]


def _format_p_value(p_value: float | None) -> str:
    """Round a p-value up, so that one above the significance level is never shown as equal to it."""
    if p_value is None:
        return ""
    return "<0.001" if p_value < 0.001 else f"{ceil(round(p_value * 1000, 6)) / 1000:.3f}"


def format_measure_verdict(measure: Difference) -> str:
    return "within chance" if measure.verdict == "not distinguishable" else measure.verdict


def choose_direction_words(pair: PairComparison) -> tuple[str, str]:
    """Return the words for a task that fell and one that rose. They are neutral if there is no verdict."""
    return ("lower", "higher") if pair.obstacles else ("worse", "better")


def _build_tasks_section(pair: PairComparison) -> Section:
    down, up = choose_direction_words(pair)
    rows = [
        [
            direction,
            change.task,
            format_tally(change.baseline),
            format_tally(change.run),
            "beyond chance" if change.beyond_chance else "",
        ]
        for direction, changes in ((down, pair.worse), (up, pair.better))
        for change in changes[:_MAX_TASKS]
    ]
    rest = "; --json and --html list them all" if max(len(pair.worse), len(pair.better)) > _MAX_TASKS else ""
    verb = "scored" if pair.obstacles else "got"
    note = f"{format_count(len(pair.worse), 'task')} {verb} {down}, and {len(pair.better):,} {up}{rest}."
    return Section("", ["", "task", pair.baseline, pair.run, ""], rows, [note], (0, 1, 4))
