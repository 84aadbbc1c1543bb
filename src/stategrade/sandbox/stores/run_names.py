"""Name a run's databases on the user's server, so that a later run can tell them from the user's own."""

import hashlib
import re
import secrets

_OURS = re.compile(r"(stategrade_([0-9a-f]{15})_[0-9a-f]{8})_(template|\d+)")


def make_run() -> str:
    return secrets.token_hex(8)[:15]


def make_prefix(run: str) -> str:
    """Return the prefix of a run's database names. It has a checksum, so a user's database is never taken for ours."""
    return f"stategrade_{run}_{hashlib.sha256(f'stategrade {run}'.encode()).hexdigest()[:8]}"


def find_run(database: str) -> str | None:
    """Return the run that made a database, or None if none did."""
    match = _OURS.fullmatch(database)
    return match[2] if match and match[1] == make_prefix(match[2]) else None
