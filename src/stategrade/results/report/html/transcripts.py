"""Compress each task's attempts into a pack, which the page unpacks when the reader opens one of them.

If the packs do not fit in the file, the least informative conversations are dropped first.
"""

import json
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stategrade.core.attempt import Attempt, Finding
from stategrade.core.events import Call, Event, Message, list_calls
from stategrade.core.formatting import escape_controls, format_change, format_count, format_row, format_value
from stategrade.results.report import wording
from stategrade.results.report.divergence import PassingAttempts
from stategrade.results.report.explanations import explain_by_passes, find_mismatched_inserts

View = dict[str, Any]  # one attempt, in the form that conversation.js and verdict.js read
_CONVERSATION_KEYS = ("steps", "changes", "beside")
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


_PACK_OVERHEAD = 64  # bytes of markup

Views = dict[int, View]


@dataclass(frozen=True, slots=True)
class Pack:
    """Holds the attempts at one task as compressed JSON."""

    data: bytes
    conversations: dict[int, bool]  # whether each attempt passed, for those whose conversation is included

    @property
    def text(self) -> str:
        return b64encode(self.data).decode()


def pack_attempts(attempts: Sequence[Attempt]) -> Pack:
    attempts = explain_by_passes(attempts)
    passes = PassingAttempts(attempts)
    return _compress(
        {
            attempt.number: _build_verdict_view(attempt) | _build_conversation_view(attempt, passes)
            for attempt in attempts
        }
    )


def fit_packs(packs: Mapping[str, Pack], room: int) -> dict[str, Pack]:
    """Trim packs until they take at most `room` bytes. If even the verdicts are too large, drop the largest packs."""
    kept = dict(packs)
    excess = sum(map(_measure_pack, kept.values())) - room
    for keep in [*_SELECTORS, None]:
        for task in sorted(kept, key=lambda task: -len(kept[task].data)):
            if excess <= 0:
                return kept
            excess -= _measure_pack(kept[task])
            if keep is None:
                del kept[task]
            else:
                kept[task] = _trim_pack(kept[task], keep)
                excess += _measure_pack(kept[task])
    return kept


def describe_omissions(original: Mapping[str, Pack], kept: Mapping[str, Pack]) -> str | None:
    """Return a notice of what `fit_packs` left out, or None if it left out nothing."""
    passed = [
        has_passed
        for task, pack in original.items()
        for number, has_passed in pack.conversations.items()
        if task not in kept or number not in kept[task].conversations
    ]
    others = passed.count(False)
    tasks = len(original) - len(kept)
    parts = {
        f"the conversations of {format_count(sum(passed), 'passed attempt')}": sum(passed),
        f"the conversations of {format_count(others, 'attempt')} that did not pass": others,
        f"the findings at {format_count(tasks, 'task')}": tasks,
    }
    if not any(parts.values()):
        return None
    return (
        f"To stay small enough to send, this file leaves out {', and '.join(p for p, n in parts.items() if n)}. "
        "The figures count every attempt, and stategrade show prints any of them."
    )


def _measure_pack(pack: Pack) -> int:
    return len(pack.data) * 4 // 3 + _PACK_OVERHEAD


def _trim_pack(pack: Pack, keep: Callable[[dict[int, View]], Iterable[int]]) -> Pack:
    """Keep only the conversations of the attempts that `keep` selects. The other attempts keep their verdicts."""
    content = json.loads(zlib.decompress(pack.data))
    steps = [_json(step) for step in content["steps"]]
    views: dict[int, View] = {int(number): view for number, view in content["attempts"].items()}
    kept = set(keep({number: view for number, view in views.items() if "steps" in view}))
    for number, view in views.items():
        if number in kept:
            view["steps"] = [steps[position] for position in view["steps"]]
            if "beside" in view and view["beside"]["number"] not in kept:
                del view["beside"]
        elif "steps" in view:
            views[number] = {key: value for key, value in view.items() if key not in _CONVERSATION_KEYS} | {
                "leftOut": True
            }
    return _compress(views)


def _compress(views: dict[int, View]) -> Pack:
    # Each step is stored once. Sorting sets near copies side by side, within the 32 KB that deflate looks back over.
    steps = sorted({step for view in views.values() for step in view.get("steps", ())})
    position = {step: index for index, step in enumerate(steps)}
    indexed = {
        n: view | {"steps": [position[s] for s in view["steps"]]} for n, view in views.items() if "steps" in view
    }
    text = f'{{"steps":[{",".join(steps)}],"attempts":{_json(views | indexed)}}}'
    return Pack(zlib.compress(text.encode()), {number: view["status"] == "passed" for number, view in indexed.items()})


def _build_verdict_view(attempt: Attempt) -> View:
    facts = {
        **{escape_controls(name): escape_controls(text) for name, text in attempt.details.items()},
        "Signature": attempt.signature and attempt.signature.replace("_", " "),
        "Ending": attempt.ending and wording.ENDINGS[attempt.ending],
        "Note": attempt.only_generated_ids and wording.ONLY_GENERATED_IDS,
        "Estimated cost": attempt.cost_usd is not None and wording.format_dollars(attempt.cost_usd),
        "Time": attempt.seconds is not None and f"{attempt.seconds:,.2f} s",
    }
    return {
        "status": attempt.status,
        "error": attempt.error and escape_controls(f"{attempt.error.party}: {attempt.error.message}"),
        "findings": [list(map(escape_controls, line)) for line in _format_findings(attempt.findings)],
        "checks": [[check.passed, escape_controls(wording.format_check(check))] for check in attempt.checks],
        "facts": {name: text for name, text in facts.items() if text},
        "blame": attempt.blame,
    }


def _format_findings(findings: Sequence[Finding]) -> Iterator[list[str]]:
    for table, row in find_mismatched_inserts(findings).items():
        if row.expected:
            yield ["in short", f"the new row of {table} differs in", format_row(row.expected), format_row(row.actual)]
    yield from map(_format_finding, findings)


def _format_finding(finding: Finding) -> list[str]:
    """Return a finding's kind, place, expected value and actual value."""
    values = (finding.expected, finding.actual)
    if finding.field is not None:
        key = f" ({format_row(finding.key)})" if finding.key else ""
        return [finding.kind, f"{finding.table}.{finding.field}{key}", *wording.format_field_values(finding)]
    rows = (
        "no row" if row is None else format_row(row) if isinstance(row, dict) else format_value(row) for row in values
    )
    return [finding.kind, f"a row of {finding.table} {wording.describe_row_finding(finding)}", *rows]


def _build_conversation_view(attempt: Attempt, passes: PassingAttempts) -> View:
    if not (attempt.events or attempt.changes):
        return {}
    view: View = {"steps": [_json(_build_step_view(event)) for event in attempt.events]}
    if not attempt.events or any(call.changes is None for call in list_calls(attempt.events)):
        view["changes"] = [escape_controls(format_change(change)) for change in attempt.changes]
    if attempt.status == "failed" and (divergence := passes.find_divergence(attempt)):
        pairs = [[pair.passed, pair.failed, pair.same] for pair in divergence.pairs]
        view["beside"] = {"number": divergence.passed.number, "pairs": pairs, "at": divergence.at}
    return view


def _build_step_view(event: Event) -> View:
    if isinstance(event, Call):
        return {
            "tool": escape_controls(event.tool),
            "result": escape_controls(event.result),
            "error": event.error,
            **({"byUser": True} if event.by_user else {}),
            "arguments": [
                [escape_controls(name), escape_controls(format_value(value))] for name, value in event.arguments.items()
            ],
            "changes": [escape_controls(format_change(change)) for change in event.changes or ()],
        }
    who = event.role if isinstance(event, Message) else wording.format_note_label(event)
    return {"who": who, "text": escape_controls(event.text)}


def _select_not_passed(views: Views) -> list[int]:
    return [number for number, view in views.items() if view["status"] != "passed"]


def _select_not_passed_and_compared(views: Views) -> list[int]:
    return _select_not_passed(views) + [view["beside"]["number"] for view in views.values() if "beside" in view]


def _select_one_per_findings(views: Views) -> list[int]:
    return list({repr(views[number]["findings"]): number for number in reversed(_select_not_passed(views))}.values())


# Each selects fewer conversations than the one before.
_SELECTORS: list[Callable[[Views], Iterable[int]]] = [
    _select_not_passed_and_compared,
    _select_not_passed,
    _select_one_per_findings,
    lambda views: _select_not_passed(views)[:1],
    lambda views: [],
]
