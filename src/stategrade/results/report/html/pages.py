"""Render the HTML page of a run, a comparison or an experiment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from stategrade.core.attempt import Attempt
from stategrade.core.formatting import format_count
from stategrade.results.report import notices, wording
from stategrade.results.report.comparison import Comparison
from stategrade.results.report.experiment import Experiment
from stategrade.results.report.gate import Gate
from stategrade.results.report.html import charts
from stategrade.results.report.html.changed_tasks import COMPARISON_SELECTORS, pack_changed_tasks
from stategrade.results.report.html.document import (
    _TEMPLATES,
    _allow_line_breaks,
    _format_address,
    render_document,
)
from stategrade.results.report.html.glossary import describe_faults, describe_safeguard
from stategrade.results.report.html.grid import build_grid
from stategrade.results.report.html.packs import (
    RUN_SELECTORS,
    Pack,
    Selector,
    describe_omissions,
    fit_packs,
    pack_attempts,
    read_whole_attempts,
)
from stategrade.results.report.html.set_up import build_set_up_section
from stategrade.results.report.notices import COST_CAVEAT
from stategrade.results.report.results import Results
from stategrade.results.report.scorecard import Scorecard
from stategrade.results.report.text import comparison as comparison_text
from stategrade.results.report.text import scorecard as scorecard_text
from stategrade.results.report.text.comparison import format_measure_verdict
from stategrade.results.report.text.experiment import (
    BASELINE,
    build_cost_section,
    build_experiment_page,
    build_lift_section,
)
from stategrade.results.store.reader import RunReader

MAX_FILE_SIZE = 24_500_000  # bytes; mail servers commonly refuse more than 25 MB
_ROOM_FOR_A_NOTICE = 1_000
_VIEWER_STYLES = ["viewer.css", "conversation.css"]
_VIEWER_SCRIPTS = [
    "elements.js",
    "address.js",
    "packs.js",
    "text.js",
    "matches.js",
    "changes.js",
    "verdict.js",
    "conversation.js",
    "viewer.js",
]

_TEMPLATES.globals |= {"address": _format_address, "enumerate": enumerate, "zip": zip}
_TEMPLATES.filters |= {
    "breakable": _allow_line_breaks,
    "counted": format_count,
    "dollars": wording.format_dollars,
    "number": "{:,}".format,
    "percent": wording.format_percent,
    "points": wording.format_points,
    "tally": wording.format_tally,
}


def render_comparison_html(comparison: Comparison, runs: Mapping[str, Results], notes: Sequence[str] = ()) -> str:
    page = comparison_text.build_comparison_page(comparison)
    packs = pack_changed_tasks(comparison, runs)
    render = partial(
        render_document,
        "comparison.html",
        ["comparison.css", *_VIEWER_STYLES],
        [*_VIEWER_SCRIPTS, "changed_tasks.js"],
        title=page.title,
        subtitle="; ".join([page.subtitle, *_list_shared_conditions(comparison)]),
        critical=_list_critical_notices(comparison.runs.values()),
        pack_positions={task: position for position, task in enumerate(packs)},
        comparison=comparison,
        ranking=comparison_text.build_ranking_section(comparison),
        domains=comparison_text.build_domains_section(comparison),
        causes=comparison_text.build_causes_section(comparison),
        set_up=build_set_up_section(runs),
        pairs=[
            (pair, comparison_text.build_differences_section(pair), charts.draw_differences(pair.measures))
            for pair in comparison.pairs
        ],
        curves={curve: charts.draw_compared_curves(comparison.runs, curve, comparison.k) for curve in charts.CURVES},
        cost_chart=charts.draw_cost_chart(comparison.runs, comparison.frontier),
        directions=comparison_text.choose_direction_words,
        cost_caveat=COST_CAVEAT,
        price_hint=comparison_text.suggest_prices(comparison),
    )
    return _render_within_limit(render, [*page.notices, *notes], packs, COMPARISON_SELECTORS)


def _list_shared_conditions(comparison: Comparison) -> list[str]:
    """List the conditions that all runs share, for a reader who has only the page. Warnings name the differences."""
    first, *others = (
        {"suite": card.suite, "user": card.user, "judge": card.judge, **notices.summarise_conditions(card)}
        for card in comparison.runs.values()
    )
    return [f"{what}: {value}" for what, value in first.items() if value and all(o.get(what) == value for o in others)]


def render_experiment_html(experiment: Experiment) -> str:
    page, arms = build_experiment_page(experiment), experiment.safeguards
    cards = {BASELINE: experiment.baseline.report} | {name: arm.report for name, arm in arms.items()}
    return render_document(
        "experiment.html",
        ["comparison.css"],
        [],
        title=page.title,
        subtitle=page.subtitle,
        notices=page.notices,
        experiment=experiment,
        descriptions={name: describe_safeguard(name) for name in arms},
        faults=describe_faults(experiment.baseline.report.conditions.get("faults", "")),
        verdict_word=format_measure_verdict,
        lift=build_lift_section(experiment),
        cost=build_cost_section(experiment),
        lift_charts={
            measure: charts.draw_differences({name: arm.lift[measure] for name, arm in arms.items()})
            for measure in experiment.baseline.rates
        },
        curves=charts.draw_compared_curves(cards, "pass_all", experiment.k),
    )


def render_report_html(reader: RunReader, results: Results, card: Scorecard, gate: Gate | None) -> str:
    packs = {task.info.id: pack_attempts(read_whole_attempts(reader, task)) for task in results.tasks if task.attempts}
    render = partial(
        render_document,
        "run.html",
        ["answers.css", "grid.css", *_VIEWER_STYLES],
        [*_VIEWER_SCRIPTS, "grid.js", "search.js", "filters.js", "attempts.js"],
        title=notices.format_title(card),
        subtitle=notices.format_subtitle(card),
        card=card,
        info=results.info,
        grid=build_grid(results, card),
        critical=_list_critical_notices([card]),
        requests={task: pack.request for task, pack in packs.items()},
        first_errors=_find_first_errors(results),
        gate=gate,
        set_up=build_set_up_section({"": results}),
        cost_caveat=notices.COST_CAVEAT,
        weak_graders=scorecard_text.WEAK_GRADERS,
        curves_chart=charts.draw_run_curves(card),
        cost_chart=charts.draw_cost_chart({card.agent: card}),
        tables={
            "reliability": card.k and scorecard_text.build_reliability_section(card),
            "curves": card.k > 2 and scorecard_text.build_curves_section(card),
            "cost": card.k and scorecard_text.build_cost_section(card),
            "faults": scorecard_text.build_faults_section(card),
            "safeguards": scorecard_text.build_safeguards_section(card),
            "domains": scorecard_text.build_groups_section("domain", card.domains, card.k, len(card.domains)),
            "tags": scorecard_text.build_groups_section("tag", card.tags, card.k, len(card.tags)),
            "gate": gate and scorecard_text.build_gate_section(gate),
        },
    )
    return _render_within_limit(render, notices.list_notices(card), packs, RUN_SELECTORS)


def _render_within_limit(
    render: Callable[..., str], page_notices: Sequence[str], packs: Mapping[str, Pack], selectors: Sequence[Selector]
) -> str:
    """Render a page with its packs. Leave out conversations as needed to stay below `MAX_FILE_SIZE`."""
    room = MAX_FILE_SIZE - _ROOM_FOR_A_NOTICE - len(render(notices=page_notices, packs={}).encode())
    kept = fit_packs(packs, room, selectors)
    left_out = describe_omissions(packs, kept)
    return render(notices=[*page_notices, left_out] if left_out else page_notices, packs=kept)


def _list_critical_notices(cards: Iterable[Scorecard]) -> tuple[str, ...]:
    return tuple(notices.list_notices(card)[0] for card in cards if card.failures.critical)


def _find_first_errors(results: Results) -> dict[str, Attempt]:
    """Return the first error of each party."""
    errors = [attempt for task in results.tasks for attempt in task.attempts if attempt.status == "error"]
    return {attempt.error.party if attempt.error else "unknown": attempt for attempt in reversed(errors)}
