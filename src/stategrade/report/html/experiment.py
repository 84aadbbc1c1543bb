"""The page of an experiment."""

from stategrade.report.comparison_page import verdict_word
from stategrade.report.experiment import Experiment
from stategrade.report.experiment_page import BASELINE, cost_section, experiment_page, lift_section
from stategrade.report.html import charts
from stategrade.report.html.document import document


def experiment_html(experiment: Experiment) -> str:
    page, arms = experiment_page(experiment), experiment.safeguards
    cards = {BASELINE: experiment.baseline.report} | {name: arm.report for name, arm in arms.items()}
    return document(
        "experiment.html",
        ["comparison.css"],
        [],
        title=page.title,
        subtitle=page.subtitle,
        notices=page.notices,
        experiment=experiment,
        verdict_word=verdict_word,
        lift=lift_section(experiment),
        cost=cost_section(experiment),
        lift_charts={
            measure: charts.differences_chart({name: arm.lift[measure] for name, arm in arms.items()})
            for measure in experiment.baseline.rates
        },
        curves=charts.compared_curves(cards, "pass_all", experiment.k),
    )
