"""Define the exceptions, and build common error messages.

Every error belongs to one party. Only the agent's mistakes count as failed attempts.
"""

import difflib
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from stategrade.core.changes import Change
from stategrade.core.secrets import mask, mask_log

Party = Literal["provider", "user", "judge", "sandbox", "task", "safeguard"]
OUTAGE_OR_CRASH = "the agent gave up after an outage, or for a reason of its own"  # how that error's message starts
# People who know sqlite3 or psycopg tend to pass the values of a statement by position.
_POSITIONAL_VALUES_ERROR = re.compile(r"\w*Database\.\w+\(\) takes \d positional")
_NAMED_VALUES_ADVICE = '; give values by name, as in db.all("... where id = :id", id=7)'


class BadInput(Exception):
    """A file, option or key is wrong, so the run stops. The message names the place and the cause."""

    def __str__(self) -> str:
        return mask(super().__str__())


class SourceWritten(BadInput):
    """A process of the run wrote to the suite's source database instead of a copy, so no verdict is valid."""


class ToolError(Exception):
    """Raised by a tool to refuse a call. The call is rolled back, and the agent is given the message."""


class ProviderUnavailable(Exception):
    """Raised by your own agent when its model's provider is down. The attempt is then an error, and not a failure."""


class InfrastructureError(Exception):
    """Something other than the agent broke, so the attempt is neither a pass nor a failure."""

    def __init__(self, party: Party, message: str) -> None:
        super().__init__(message)
        self.party: Party = party
        self.sent: list[Change] | None = None  # what the call that broke had sent to services by then


@contextmanager
def blame_plugin(
    plugin: str, action: str, party: Party | None = None, *, allowed: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Turn a crash of a plug-in's code into an error of `party`. Without a party, it stops the command."""
    passed_on: tuple[type[Exception], ...] = (BadInput, InfrastructureError, *allowed)
    try:
        yield
    except passed_on:
        raise
    except Exception as error:
        message = f"{plugin} failed in {action}: {describe_crash(error, installed=True)}"
        raise (BadInput(message) if party is None else InfrastructureError(party, message)) from error


def describe_unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Return the error message for a name that does not exist, and suggest the nearest name that does."""
    names = list(known)
    if len(name) > 200:
        name = f"{name[:200]}..."
    if same := [other for other in names if other != name and normalize("NFC", other) == normalize("NFC", name)]:
        return f"unknown {what} {name!a}; did you mean {same[0]!a}, whose accents are encoded in another way?"
    in_another_case = [other for other in names if other.lower() == name.lower().strip() and other != name]
    qualified = [other for other in names if name and ":" in other and other.endswith(name)]  # as in file.py:function
    if nearest := in_another_case or sorted(qualified, key=len) or difflib.get_close_matches(name, names, n=1):
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    if 0 < len(names) <= 15:
        return f"unknown {what} {name!r}; choose from {', '.join(names)}"
    return f"unknown {what} {name!r}"


def find_misspelling(given: Iterable[object], known: Iterable[str], cutoff: float = 0.85) -> tuple[str, str] | None:
    """Find a given name that is probably a typo of a known name which is missing. Return both names, or None.

    This is for formats that allow unknown names, in which a typo would otherwise be ignored.
    """
    names = dict.fromkeys(name for name in given if isinstance(name, str))
    wanted = list(known)
    absent = [name for name in wanted if name not in names]
    for name in names:
        if name not in wanted and (meant := difflib.get_close_matches(name.lower(), absent, n=1, cutoff=cutoff)):
            return name, meant[0]
    return None


def describe_crash(error: BaseException, *, installed: bool = False) -> str:
    """Describe an exception from a suite's code in one line, with the last file and line of that code.

    `installed` means that the code may be a plug-in, which lies among the libraries.
    """
    package = Path(__file__).parent.parent
    libraries = (package, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")))
    location = ""
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if path.is_relative_to(package / "worlds") or (path.suffix and not any(map(path.is_relative_to, libraries))):
            location = f" ({path.name}:{frame.lineno})"
    if installed and not location:
        location = _locate_installed_code(error, package)
    advice = _NAMED_VALUES_ADVICE if isinstance(error, TypeError) and _POSITIONAL_VALUES_ERROR.match(str(error)) else ""
    return f"{type(error).__name__}: {mask_log(str(error))}{location}{advice}"


def _locate_installed_code(error: BaseException, package: Path) -> str:
    """Return the last file and line in the first installed package that the engine called, or an empty string."""
    places = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    installed = sysconfig.get_path("purelib")
    places = [
        (path, line) for path, line in places if path.is_relative_to(installed) and not path.is_relative_to(package)
    ]
    if not places:
        return ""
    path, line = [(path, line) for path, line in places if path.parent == places[0][0].parent][-1]
    return f" ({path.name}:{line})"
