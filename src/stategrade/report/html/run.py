"""The page of one run."""

from dataclasses import replace
from functools import partial

from stategrade.core.attempt import Attempt
from stategrade.report import notices, scorecard_page
from stategrade.report.gate import Gate
from stategrade.report.html import charts
from stategrade.report.html.document import document
from stategrade.report.html.fitting import fitted, left_out_text
from stategrade.report.html.grid import grid_of
from stategrade.report.html.packs import Pack, pack_of
from stategrade.report.results import Results, TaskResults
from stategrade.report.scorecard import Scorecard
from stategrade.report.set_up import set_up_section
from stategrade.store.reader import RunReader

LARGEST_FILE = 24_500_000  # bytes; mail servers commonly refuse more than 25 MB
_ROOM_FOR_A_NOTICE = 1_000
_STYLES = ["answers.css", "grid.css", "viewer.css"]
_SCRIPTS = ["elements.js", "packs.js", "verdict.js", "conversation.js", "grid.js", "filters.js", "viewer.js"]


def report_html(opened: RunReader, results: Results, card: Scorecard, gate: Gate | None) -> str:
    page = partial(
        document,
        "run.html",
        _STYLES,
        _SCRIPTS,
        title=notices.title(card),
        subtitle=notices.circumstances(card),
        card=card,
        info=results.info,
        grid=grid_of(results, card),
        first_errors=_first_errors(results),
        gate=gate,
        set_up=set_up_section({"": results}),
        cost_caveat=notices.COST_CAVEAT,
        weak_graders=scorecard_page.WEAK_GRADERS,
        curves_chart=charts.run_curves(card),
        cost_chart=charts.cost_chart({card.agent: card}),
        tables={
            "reliability": card.k and scorecard_page.reliability_section(card),
            "curves": card.k > 2 and scorecard_page.curves_section(card),
            "cost": card.k and scorecard_page.cost_section(card),
            "faults": scorecard_page.faults_section(card),
            "safeguards": scorecard_page.safeguards_section(card),
            "domains": scorecard_page.groups_section("domain", card.domains, card.k, len(card.domains)),
            "tags": scorecard_page.groups_section("tag", card.tags, card.k, len(card.tags)),
            "gate": gate and scorecard_page.gate_section(gate),
        },
    )
    told = notices.notices(card)
    packs = {task.info.id: _pack(opened, task) for task in results.tasks if task.attempts}
    kept = fitted(packs, LARGEST_FILE - _ROOM_FOR_A_NOTICE - len(page(notices=told, packs={}).encode()))
    left_out = left_out_text(packs, kept)
    return page(notices=[*told, left_out] if left_out else told, packs=kept)


def _pack(opened: RunReader, task: TaskResults) -> Pack:
    """With the costs of `task`, which may come from the user's own prices."""
    whole = zip(opened.attempts(task.info.id), task.attempts, strict=True)
    return pack_of([replace(attempt, usage=priced.usage) for attempt, priced in whole])


def _first_errors(results: Results) -> dict[str, Attempt]:
    """By party."""
    errors = [attempt for task in results.tasks for attempt in task.attempts if attempt.status == "error"]
    return {attempt.error.party if attempt.error else "unknown": attempt for attempt in reversed(errors)}
