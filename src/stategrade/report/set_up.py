"""How runs were made, for a reader who has a page and not its run files."""

from collections.abc import Mapping
from typing import Any

from stategrade.core.prices import Price
from stategrade.core.secrets import marks_secret
from stategrade.report.page import Section
from stategrade.report.results import Results
from stategrade.report.wording import agent_label, value_text
from stategrade.store.records import RunInfo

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
