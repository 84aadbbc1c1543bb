"""How runs were made, for a reader who has a page and not its run files."""

from collections.abc import Mapping

from stategrade.report.page import Section
from stategrade.report.wording import value_text
from stategrade.store.records import RunInfo

_DIGITS = 12  # of a digest
_UNTOLD = ("base_url", "prompt")  # a private address, and a digest that is shown in short


def set_up_section(runs: Mapping[str, RunInfo]) -> Section:
    """A column for each run. An imported one may say next to nothing."""
    facts = [_facts(info) for info in runs.values()]
    names = dict.fromkeys(name for known in facts for name in known)
    rows = [[name, *(known.get(name, "") for known in facts)] for name in names if any(k.get(name) for k in facts)]
    imported = any(info.imported_from for info in runs.values())
    notes = ["Imported results tell only what their file did." if imported else "Other settings had their defaults."]
    title = "How the runs were made" if len(runs) > 1 else "How the run was made"
    return Section(title, ["", *runs], rows, notes, tuple(range(len(runs) + 1)))


def _facts(info: RunInfo) -> dict[str, str]:
    facts = {"started": info.started, "graded again": info.regraded, "stategrade": info.version, "seed": info.seed}
    for role, model in info.models.items():
        settings = info.settings.get(role, {})
        told = [f"{key} = {value_text(value)}" for key, value in settings.items() if key not in _UNTOLD]
        facts[role] = "\n".join(filter(None, [model, *told]))
        facts[f"digest of the {role}'s prompt"] = str(settings.get("prompt") or "")[:_DIGITS]
    for part, digest in info.identity.items():
        if part.startswith("suite's "):
            facts[f"digest of the {part}"] = digest[:_DIGITS]
    return {name: "" if fact is None else str(fact) for name, fact in facts.items()}
