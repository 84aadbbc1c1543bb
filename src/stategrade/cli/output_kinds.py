"""The kinds of file that commands write, and how an earlier one is recognised."""

import json
import re
from pathlib import Path

from stategrade.core.outputs import OutputKind, head_of

_HTML = re.compile(
    rb'<!doctype html>\n.*?<body[^>]*>\s*<header>.{0,200}?<span class="brand">stategrade</span>', re.DOTALL
)
_JUNIT = re.compile(rb'<\?xml [^>]*>\n<testsuites name="stategrade"')
# The title, and the line under it of a scorecard, a comparison or an experiment.
_MARKDOWN = re.compile(
    rb"## .+\n\n.*?\d tasks?; [\d,]+ of [\d,]+ planned attempts? graded"
    rb"|## .+ compared\n\n.*?\d tasks? in common, k = \d"
    rb"|## Safeguards for .+\n\n[\d,]+ tasks?, k = \d"
)
_TASK_LIST = re.compile(rb'\{\n  "suite": .*\n  "agent": .*\n  "rule": \{"bands": ')
_FINDING = {"task", "steps", "kind", "severity", "detail"}


def _starting_like(name: str, start: re.Pattern[bytes]) -> OutputKind:
    return OutputKind(name, lambda file: bool(start.match(head_of(file))))


def _holds_only_findings(file: Path) -> bool:
    """Tell an audit's replays from a file of replays that has any of the user's own."""
    if not head_of(file).startswith(b"{"):
        return False
    with file.open("rb") as lines:
        try:
            return all(json.loads(line).keys() >= _FINDING for line in lines if line.strip())
        except (ValueError, AttributeError, RecursionError):
            return False


HTML = _starting_like("an HTML page of stategrade's", _HTML)
JUNIT = _starting_like("a JUnit report of stategrade's", _JUNIT)
MARKDOWN = _starting_like("a Markdown report of stategrade's", _MARKDOWN)
TASK_LIST = _starting_like("a task list from `stategrade select`", _TASK_LIST)
AUDIT_REPLAYS = OutputKind("a file of an audit's replays", _holds_only_findings)
