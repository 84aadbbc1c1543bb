"""The page of several runs."""

from collections.abc import Mapping, Sequence

from stategrade.report import comparison_page
from stategrade.report.comparison import Comparison
from stategrade.report.html import charts
from stategrade.report.html.document import document
from stategrade.report.notices import COST_CAVEAT
from stategrade.report.results import Results
from stategrade.report.set_up import set_up_section


def comparison_html(comparison: Comparison, runs: Mapping[str, Results], notes: Sequence[str] = ()) -> str:
    page = comparison_page.comparison_page(comparison)
    return document(
        "comparison.html",
        ["comparison.css"],
        [],
        title=page.title,
        subtitle="; ".join([page.subtitle, *_shared_setting(comparison)]),
        notices=[*page.notices, *notes],
        comparison=comparison,
        ranking=comparison_page.ranking_section(comparison),
        domains=comparison_page.domains_section(comparison),
        causes=comparison_page.causes_section(comparison),
        set_up=set_up_section(runs),
        pairs=[
            (pair, comparison_page.differences_section(pair), charts.differences_chart(pair.measures))
            for pair in comparison.pairs
        ],
        curves={curve: charts.compared_curves(comparison.runs, curve, comparison.k) for curve in charts.CURVES},
        cost_chart=charts.cost_chart(comparison.runs, comparison.frontier),
        directions=comparison_page.directions,
        cost_caveat=COST_CAVEAT,
        price_hint=comparison_page.price_hint(comparison),
    )


def _shared_setting(comparison: Comparison) -> list[str]:
    """What all runs agree on, for a reader who has nothing but the page. A warning names what differs."""
    first, *others = (
        {"suite": card.suite, "user": card.user, "judge": card.judge, **card.conditions}
        for card in comparison.runs.values()
    )
    return [f"{what}: {value}" for what, value in first.items() if value and all(o.get(what) == value for o in others)]
