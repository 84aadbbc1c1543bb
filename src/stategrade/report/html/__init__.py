"""A run or a comparison as one HTML file that needs no network."""

from jinja2 import Environment, PackageLoader

from stategrade.report.comparison import Comparison
from stategrade.report.comparison_page import comparison_page
from stategrade.report.gate import Gate
from stategrade.report.results import Results
from stategrade.report.scorecard import Scorecard
from stategrade.report.scorecard_page import scorecard_page
from stategrade.store.reader import RunReader

_PAGE = Environment(loader=PackageLoader(__name__), autoescape=True).get_template("page.html")


def report_html(opened: RunReader, results: Results, card: Scorecard, gate: Gate | None) -> str:
    return _PAGE.render(page=scorecard_page(card, gate))


def comparison_html(comparison: Comparison) -> str:
    return _PAGE.render(page=comparison_page(comparison))
