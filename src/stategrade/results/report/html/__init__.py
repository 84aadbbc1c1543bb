"""A run, a comparison or an experiment as one HTML file that needs no network."""

from stategrade.results.report.html.pages import comparison_html, experiment_html, report_html

__all__ = ["comparison_html", "experiment_html", "report_html"]
