"""The differences that the benchmark's tests list in their message, for results that hold no states.

They become checks and not findings: without the starting state, a wrong value cannot be told from a missing change.
"""

import re

from stategrade.core.attempt import Check

_DIFFERENCE = re.compile(
    r"^\d+\. Path: (?P<table>[^\[.\n]+)(\[\d+\])?(?P<field>\.[^\[.\n]+)?.*\n"
    r" +Type: (?P<type>.*)(\n +Result: +(?P<result>.*)\n +Golden: +(?P<golden>.*))?",
    re.MULTILINE,
)


def listed_differences(message: str) -> list[Check]:
    """One for each column that differs. A table with too many or too few rows gets one, since its rows have shifted."""
    differences = list(_DIFFERENCE.finditer(message))
    resized = {found["table"] for found in differences if found["type"] == "length mismatch" and not found["field"]}
    details: dict[str, str] = {}
    for found in differences:
        if found["table"] in resized and found["field"]:
            continue
        name = found["table"] + found["field"] if found["field"] else f"rows of {found['table']}"
        # The other types give the name of a value's type in its place.
        has_values = found["type"] in ("value mismatch", "length mismatch") and found["result"]
        details.setdefault(name, f"{found['result']}, not {found['golden']}" if has_values else found["type"])
    return [Check("check", name, False, detail) for name, detail in details.items()]
