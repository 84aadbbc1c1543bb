"""Describe how runs were set up, for a reader who has the HTML page but not the run files."""

from collections.abc import Mapping
from typing import Any

from stategrade.core.formatting import format_value
from stategrade.core.prices import Price
from stategrade.core.secrets import mentions_secret
from stategrade.results.report.results import Results
from stategrade.results.report.text.page import Section
from stategrade.results.report.wording import format_agent
from stategrade.results.store.records import RunInfo

_DIGEST_LENGTH = 12
_HIDDEN_SETTINGS = ("base_url", "prompt")  # the address is private, and the prompt's digest has its own row


def build_set_up_section(runs: Mapping[str, Results]) -> Section:
    """Build a table with a column per run. An imported run may have almost no entries."""
    facts = [_collect_facts(run) for run in runs.values()]
    names = dict.fromkeys(name for known in facts for name in known)
    rows = [[name, *(known.get(name, "") for known in facts)] for name in names if any(k.get(name) for k in facts)]
    notes = ["This table leaves out the settings that were at their defaults."]
    title = "How the runs were made" if len(runs) > 1 else "How the run was made"
    return Section(title, ["", *runs], rows, notes, tuple(range(len(runs) + 1)))


def _collect_facts(run: Results) -> dict[str, str]:
    info = run.info
    started, regraded = (_format_time(time or "") for time in (info.started, info.regraded))
    facts = {"started": started, "graded again": regraded, "stategrade": info.version, "seed": info.seed}
    facts |= {f"{owner}'s commit": commit for owner, commit in info.commits.items()}
    facts["label"] = info.agent_spec and info.agent
    for role, model in (info.models | {"agent": format_agent(info.unlabelled_agent, info.scripted)}).items():
        settings = _format_settings(info, role)
        shown = [f"{key} = {value}" for key, value in settings.items() if key not in _HIDDEN_SETTINGS]
        facts[role] = "\n".join(filter(None, [model, *shown]))
        facts[f"digest of the {role}'s prompt"] = settings.get("prompt", "")[:_DIGEST_LENGTH]
        facts[f"{role}'s price, from --prices"] = (
            _format_price(run.custom_prices[role]) if role in run.custom_prices else ""
        )
    for part, digest in info.identity.items():
        if part.startswith("suite's "):
            facts[f"digest of the {part}"] = digest[:_DIGEST_LENGTH]
    return {name: "" if fact is None else str(fact) for name, fact in facts.items()}


def _format_price(price: Price) -> str:
    return f"${price.input:g} in, ${price.cached:g} cached, ${price.output:g} out, for a million tokens"


def _format_time(time: str) -> str:
    return time.replace("T", " ").replace("+00:00", " UTC")


def _format_settings(info: RunInfo, role: str) -> dict[str, str]:
    """Return a role's settings as text. For an agent that is not a provider's model, they are only in `identity`."""
    if role in info.settings:
        settings = _withhold_secrets(info.settings[role])
        return {key: value if isinstance(value, str) else format_value(value) for key, value in settings.items()}
    return {key.partition(".")[2]: value for key, value in info.identity.items() if key.startswith(f"{role}.")}


def _withhold_secrets(value: Any, name: str = "") -> Any:
    """Hide values whose names suggest a secret. `extra` can hold anything, and pages are shared widely."""
    if mentions_secret(name) and isinstance(value, str | list | dict):
        return "withheld"
    if isinstance(value, dict):
        return {key: _withhold_secrets(inner, key) for key, inner in value.items()}
    return [_withhold_secrets(inner) for inner in value] if isinstance(value, list) else value
