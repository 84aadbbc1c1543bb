"""The digests of an agent's or a suite's inputs, by `KIND NAME`, and how those of a stored run differ from today's."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from stategrade.agents.inputs.digests import (
    MISSING,
    VAGUE,
    file_digest,
    folder_digest,
    may_name_variables,
    package_digest,
    site_digest,
    state_digest,
    variable_digests,
)

AGENT = "the agent"
OWN = "own"  # in place of a digest: the run changes it itself
LOG_OR_CACHE = re.compile(r"(.*/)?(\.?(\w+[-_])?caches?|logs?)/.*|.*\.log")

# Those that can be looked at again without the agent.
ON_DISK: dict[str, Callable[[str], str]] = {
    "file": file_digest,
    "database": file_digest,  # or any file that may be written past the hooks
    "absent": file_digest,
    "script": file_digest,
    "source": file_digest,  # beside a program that does not report its files
    "rewritten": state_digest,  # the agent reads and writes it; as the run left it
    "package": package_digest,
    "folder": folder_digest,
    "site": site_digest,
}
_CHANGES = {
    "file": "{owner}'s file {} changed",
    "database": "{owner}'s file {} changed",
    "package": "the installed package {} changed",
    "variable": "the variable {}, which the agent reads, changed",
    "expanded": "the variable {}, which the agent's command expands, changed",
    "value": "the agent's definition changed, in {}",
}
_DOUBTS = {
    "absent": "{owner} looked for {}, which is there now",
    "file": "{owner}'s file {} is no longer there",
    "database": "{owner}'s file {} is no longer there",
    "source": "{} changed, and may be a part of a program that {owner} runs",
    "rewritten": "{}, which the agent reads and writes, changed after the run's last record of it",
    "package": "the installed package {} is no longer there",
    "folder": "the folder {}, which {owner} lists, has other files",
    "site": "the editable installs in {} changed",
    "setting": "the variable {} changed",
    "expanded": "the variable {}, which the agent's command expands, changed",
    "matches": "a wildcard in the agent's command matches other files",
    "value": "the agent's value {} differs",
    "script": "{}, which makes the agent, changed",
    "link": "{} leads to another file now",
    "program": "{} is another program now",
    "unknown": "{}",
}


@dataclass
class Differences:
    changes: list[str] = field(default_factory=list)  # the agent is another
    doubts: list[str] = field(default_factory=list)  # it may be


def variables_in(inputs: Mapping[str, str], folder: str, environment: Mapping[str, str]) -> dict[str, str]:
    files = (key.removeprefix("file ") for key, value in inputs.items() if key.startswith("file ") and value != OWN)
    return variable_digests((os.path.join(folder, file) for file in files if may_name_variables(file)), environment)


def compare(
    stored: Mapping[str, str],
    loaded: Mapping[str, str],
    folder: str,
    environment: Mapping[str, str],
    owner: str = AGENT,
) -> tuple[Differences, dict[str, str]]:
    """Compare a run's inputs with the disk and with what has been `loaded` so far. Also returns today's digests."""
    found, today = Differences(), variables_in(stored, folder, environment)
    for key, was in (dict.fromkeys(today, MISSING) | dict(stored)).items():
        kind, _, name = key.partition(" ")
        if OWN in (was, loaded.get(key)):
            now = today[key] = OWN
            continue
        if kind in ("variable", "setting"):
            now = today.get(key, MISSING)
        elif kind == "value":  # one that was loaded before the earlier run may come from a file that no hook saw
            now = today[key] = loaded.get(key, VAGUE + MISSING)
        else:
            now = today[key] = loaded.get(key) or (
                ON_DISK[kind](os.path.join(folder, name)) if kind in ON_DISK else was
            )
        if kind == "absent" and now != was:
            del today[key]
        # A value that attempts change, such as a counter, has two digests: from before them and from after.
        if kind != "unknown" and not set(now.split()).isdisjoint(was.split()):
            today[key] = was
            continue
        is_cleared = now == MISSING and bool(LOG_OR_CACHE.fullmatch(name))
        if is_cleared and kind == "rewritten":
            continue
        is_vague = VAGUE in was + now or " " in was or (kind, now) == ("package", MISSING) or is_cleared
        if kind in _CHANGES and not is_vague:
            found.changes.append(
                _CHANGES[kind].format(os.path.basename(name) if kind == "package" else name, owner=owner)
            )
        else:
            found.doubts.append(_DOUBTS.get(kind, "{}").format(name, owner=owner))
    for key in loaded.keys() - stored.keys():
        kind, _, name = key.partition(" ")
        is_module = kind == "file" and name.endswith(".py")
        if kind == "unknown" or (owner == AGENT and is_module and loaded[key] not in (OWN, MISSING)):
            found.doubts.append(name if kind == "unknown" else f"the agent now loads {name}")
    return found, today
