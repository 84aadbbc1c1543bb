"""A run, a comparison or an experiment as one HTML file that needs no network."""

from stategrade.report.html.comparison import comparison_html
from stategrade.report.html.experiment import experiment_html
from stategrade.report.html.run import report_html

__all__ = ["comparison_html", "experiment_html", "report_html"]
