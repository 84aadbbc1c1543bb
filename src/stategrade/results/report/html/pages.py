"""The page of one run."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stategrade.core.attempt import Attempt
from stategrade.core.phrases import counted
from stategrade.core.prices import Price
from stategrade.core.secrets import marks_secret
from stategrade.results.report import notices, wording
from stategrade.results.report.comparison import Comparison
from stategrade.results.report.experiment import Experiment
from stategrade.results.report.gate import Gate
from stategrade.results.report.html import charts
from stategrade.results.report.html.grid import grid_of
from stategrade.results.report.html.transcripts import Pack, fitted, left_out_text, pack_of
from stategrade.results.report.notices import COST_CAVEAT
from stategrade.results.report.results import Results, TaskResults
from stategrade.results.report.scorecard import Scorecard
from stategrade.results.report.text import comparison as comparison_page
from stategrade.results.report.text import scorecard as scorecard_page
from stategrade.results.report.text.comparison import (
    BASELINE,
    cost_section,
    experiment_page,
    lift_section,
    verdict_word,
)
from stategrade.results.report.text.page import Section
from stategrade.results.report.wording import agent_label, value_text
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo

# MERGED: Fills a template, with its styles and scripts inside it and a policy that allows nothing else.
_PACKAGE = "stategrade.results.report.html"


def document(template: str, styles: Sequence[str], scripts: Sequence[str], **context: Any) -> str:
    style = _joined("styles", ["page.css", "charts.css", *styles, "print.css"])
    script = _joined("scripts", ["theme.js", *scripts])
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return _TEMPLATES.get_template(template).render(context, style=style, script=script, policy=Markup(policy))


def _joined(folder: str, names: Sequence[str]) -> Markup:
    return Markup("\n".join((files(_PACKAGE) / folder / name).read_text(encoding="utf-8") for name in names))


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def _attempt_link(task: str, number: int) -> str:
    return "#" + urlencode({"task": wording.printable(task), "attempt": number})


def _breakable(task: str) -> Markup:
    """A dataset's id may wrap between its file and its function."""
    return Markup(":<wbr>").join(wording.printable(task).split(":"))


def _shown(value: Any) -> Any:
    return wording.printable(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader(_PACKAGE),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"attempt_link": _attempt_link, "enumerate": enumerate, "zip": zip}
_TEMPLATES.filters |= {
    "breakable": _breakable,
    "counted": counted,
    "dollars": wording.dollars,
    "number": "{:,}".format,
    "percent": wording.percent,
    "points": wording.points,
    "tally": wording.tally_text,
}


# MERGED: How runs were made, for a reader who has a page and not its run files.
_DIGITS = 12  # of a digest
_UNTOLD = ("base_url", "prompt")  # a private address, and a digest that is shown in short


def set_up_section(runs: Mapping[str, Results]) -> Section:
    """A column for each run. An imported one may say next to nothing."""
    facts = [_facts(run) for run in runs.values()]
    names = dict.fromkeys(name for known in facts for name in known)
    rows = [[name, *(known.get(name, "") for known in facts)] for name in names if any(k.get(name) for k in facts)]
    notes = ["Settings that were left at their defaults are not listed."]
    title = "How the runs were made" if len(runs) > 1 else "How the run was made"
    return Section(title, ["", *runs], rows, notes, tuple(range(len(runs) + 1)))


def _facts(run: Results) -> dict[str, str]:
    info = run.info
    started, regraded = (_time_text(time or "") for time in (info.started, info.regraded))
    facts = {"started": started, "graded again": regraded, "stategrade": info.version, "seed": info.seed}
    for role, model in (info.models | {"agent": agent_label(info.agent, info.scripted)}).items():
        settings = _settings(info, role)
        told = [f"{key} = {value}" for key, value in settings.items() if key not in _UNTOLD]
        facts[role] = "\n".join(filter(None, [model, *told]))
        facts[f"digest of the {role}'s prompt"] = settings.get("prompt", "")[:_DIGITS]
        facts[f"{role}'s price, from --prices"] = _price_text(run.restated[role]) if role in run.restated else ""
    for part, digest in info.identity.items():
        if part.startswith("suite's "):
            facts[f"digest of the {part}"] = digest[:_DIGITS]
    return {name: "" if fact is None else str(fact) for name, fact in facts.items()}


def _price_text(price: Price) -> str:
    return f"${price.input:g} in, ${price.cached:g} cached, ${price.output:g} out, for a million tokens"


def _time_text(time: str) -> str:
    return time.replace("T", " ").replace("+00:00", " UTC")


def _settings(info: RunInfo, role: str) -> dict[str, str]:
    """Those of an agent that is no provider's model are only in what a resumed run has to match."""
    if role in info.settings:
        settings = _without_secrets(info.settings[role])
        return {key: value if isinstance(value, str) else value_text(value) for key, value in settings.items()}
    return {key.partition(".")[2]: value for key, value in info.identity.items() if key.startswith(f"{role}.")}


def _without_secrets(value: Any, name: str = "") -> Any:
    """`extra` can hold anything, and a page travels further than its run file."""
    if marks_secret(name) and isinstance(value, str | list | dict):
        return "withheld"
    if isinstance(value, dict):
        return {key: _without_secrets(inner, key) for key, inner in value.items()}
    return [_without_secrets(inner) for inner in value] if isinstance(value, list) else value


# MERGED: The page of several runs.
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


# MERGED: The page of an experiment.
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
