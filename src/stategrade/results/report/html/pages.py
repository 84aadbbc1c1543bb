"""Render the HTML page of a run, a comparison or an experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from stategrade.core.attempt import Attempt
from stategrade.core.formatting import format_count
from stategrade.results.report import notices, wording
from stategrade.results.report.comparison import Comparison
from stategrade.results.report.experiment import Experiment
from stategrade.results.report.gate import Gate
from stategrade.results.report.html import charts
from stategrade.results.report.html.document import (
    _TEMPLATES,
    _allow_line_breaks,
    _link_to_attempt,
    render_document,
)
from stategrade.results.report.html.grid import build_grid
from stategrade.results.report.html.set_up import build_set_up_section
from stategrade.results.report.html.transcripts import Pack, describe_omissions, fit_packs, pack_attempts
from stategrade.results.report.notices import COST_CAVEAT
from stategrade.results.report.results import Results, TaskResults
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

_TEMPLATES.globals |= {"attempt_link": _link_to_attempt, "enumerate": enumerate, "zip": zip}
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
    return render_document(
        "comparison.html",
        ["comparison.css"],
        [],
        title=page.title,
        subtitle="; ".join([page.subtitle, *_list_shared_conditions(comparison)]),
        notices=[*page.notices, *notes],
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


def _list_shared_conditions(comparison: Comparison) -> list[str]:
    """List the conditions that all runs share, for a reader who has only the page. Warnings name the differences."""
    first, *others = (
        {"suite": card.suite, "user": card.user, "judge": card.judge, **card.conditions}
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
        verdict_word=format_measure_verdict,
        lift=build_lift_section(experiment),
        cost=build_cost_section(experiment),
        lift_charts={
            measure: charts.draw_differences({name: arm.lift[measure] for name, arm in arms.items()})
            for measure in experiment.baseline.rates
        },
        curves=charts.draw_compared_curves(cards, "pass_all", experiment.k),
    )


MAX_FILE_SIZE = 24_500_000  # bytes; mail servers commonly refuse more than 25 MB
_ROOM_FOR_A_NOTICE = 1_000
_STYLES = ["answers.css", "grid.css", "viewer.css"]
_SCRIPTS = ["elements.js", "packs.js", "verdict.js", "conversation.js", "grid.js", "filters.js", "viewer.js"]


def render_report_html(reader: RunReader, results: Results, card: Scorecard, gate: Gate | None) -> str:
    """Render the page of one run. Leave out conversations as needed to stay below `MAX_FILE_SIZE`."""
    render = partial(
        render_document,
        "run.html",
        _STYLES,
        _SCRIPTS,
        title=notices.format_title(card),
        subtitle=notices.format_subtitle(card),
        card=card,
        info=results.info,
        grid=build_grid(results, card),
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
    run_notices = notices.list_notices(card)
    packs = {task.info.id: _pack_task(reader, task) for task in results.tasks if task.attempts}
    kept = fit_packs(packs, MAX_FILE_SIZE - _ROOM_FOR_A_NOTICE - len(render(notices=run_notices, packs={}).encode()))
    left_out = describe_omissions(packs, kept)
    return render(notices=[*run_notices, left_out] if left_out else run_notices, packs=kept)


def _pack_task(reader: RunReader, task: TaskResults) -> Pack:
    """Pack a task's full attempts with the costs in `task`, which may come from the user's own prices."""
    pairs = zip(reader.attempts(task.info.id), task.attempts, strict=True)
    return pack_attempts([replace(attempt, usage=priced.usage) for attempt, priced in pairs])


def _find_first_errors(results: Results) -> dict[str, Attempt]:
    """Return the first error of each party."""
    errors = [attempt for task in results.tasks for attempt in task.attempts if attempt.status == "error"]
    return {attempt.error.party if attempt.error else "unknown": attempt for attempt in reversed(errors)}
