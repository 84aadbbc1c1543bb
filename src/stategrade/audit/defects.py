"""Define the defects that an audit reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stategrade.core.task import SayStep, Step

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
Kind = Literal[
    "solution_fails",
    "no_verdict",
    "passes_idle",
    "order_scored",
    "ids_scored",
    "unchecked_field",
    "redundant_step",
    "reads_clock",
    "not_repeatable",
    "reuse_unsafe",
    "graded_free_text",
    "unreachable_value",
    "rule_cannot_fail",
    "never_passed",
]


@dataclass(frozen=True, slots=True)
class Defect:
    """A defect is one finding of the audit. `replay` holds steps that demonstrate it."""

    task: str
    kind: Kind
    severity: Severity
    detail: str
    replay: Sequence[Step]

    def as_json(self) -> dict[str, Any]:
        fields = {"task": self.task, "kind": self.kind, "severity": self.severity, "detail": self.detail}
        return fields | {"replay": {"task": self.task, "steps": [_step_json(step) for step in self.replay]}}

    def as_replay_line(self) -> dict[str, Any]:
        """Return a line for a `replay:` file. The replay agent ignores the keys that describe the defect."""
        described = self.as_json()
        return dict(described.pop("replay")) | described


def deduplicate(defects: Iterable[Defect]) -> list[Defect]:
    """Keep the first of the defects with the same text, which occur when two required rows hold the same value."""
    first: dict[tuple[str, Kind, str], Defect] = {}
    for defect in defects:
        first.setdefault((defect.task, defect.kind, defect.detail), defect)
    return list(first.values())


def _step_json(step: Step) -> dict[str, Any]:
    if isinstance(step, SayStep):
        return {"say": step.text}
    return {"tool": step.tool, "arguments": step.arguments, **({"by_user": True} if step.by_user else {})}
