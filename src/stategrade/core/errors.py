"""Every error belongs to one party. Only the agent's mistakes count as failures."""

import difflib
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from stategrade.core.secrets import mask, mask_log

Party = Literal["provider", "user", "judge", "sandbox", "task", "safeguard"]
OUTAGE_OR_CRASH = "the agent gave up after an outage, or for a reason of its own"  # how such an error begins
_BY_POSITION = re.compile(r"\w*Database\.\w+\(\) takes \d positional")  # the habit of sqlite3 and psycopg
_BY_NAME = '; give values by name, as in db.all("... where id = :id", id=7)'


class BadInput(Exception):
    """A file, option or key is wrong. The message names the place and the cause. It stops a run."""

    def __str__(self) -> str:
        return mask(super().__str__())


class SourceWritten(BadInput):
    """Something that a run started has used the suite's source in place of a copy, so the run has no verdicts."""


class ToolError(Exception):
    """Raised by a tool to refuse a call. The call is rolled back, and the agent is given the message."""


class ProviderUnavailable(Exception):
    """Raised by your own agent when its model's provider is down. The attempt is then an error, and not a failure."""


class InfrastructureError(Exception):
    """Something other than the agent broke, so the attempt is neither a pass nor a failure."""

    def __init__(self, party: Party, message: str) -> None:
        super().__init__(message)
        self.party: Party = party


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Words for a name that does not exist, with the nearest one that does."""
    names, name = list(known), name if len(name) <= 200 else f"{name[:200]}..."
    if same := [other for other in names if other != name and normalize("NFC", other) == normalize("NFC", name)]:
        return f"unknown {what} {name!a}; did you mean {same[0]!a}, whose accents are encoded in another way?"
    in_another_case = [other for other in names if other.lower() == name.lower().strip() and other != name]
    in_a_file = [other for other in names if name and ":" in other and other.endswith(name)]  # as in file.py:function
    if nearest := in_another_case or sorted(in_a_file, key=len) or difflib.get_close_matches(name, names, n=1):
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    if 0 < len(names) <= 15:
        return f"unknown {what} {name!r}; choose from {', '.join(names)}"
    return f"unknown {what} {name!r}"


def misspelling(given: Iterable[object], known: Iterable[str], cutoff: float = 0.85) -> tuple[str, str] | None:
    """Where other names are allowed: one that is so near a known one, which is absent, that it was meant for it."""
    names, wanted = dict.fromkeys(name for name in given if isinstance(name, str)), list(known)
    absent = [name for name in wanted if name not in names]
    for name in names:
        if name not in wanted and (meant := difflib.get_close_matches(name.lower(), absent, n=1, cutoff=cutoff)):
            return name, meant[0]
    return None


def describe_crash(error: BaseException) -> str:
    """An exception from a suite's own code on one line, with the last place in that code."""
    package = Path(__file__).parent.parent
    libraries = (package, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")))
    where = ""
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if path.is_relative_to(package / "worlds") or (path.suffix and not any(map(path.is_relative_to, libraries))):
            where = f" ({path.name}:{frame.lineno})"
    advice = _BY_NAME if isinstance(error, TypeError) and _BY_POSITION.match(str(error)) else ""
    return f"{type(error).__name__}: {mask_log(str(error))}{where}{advice}"
