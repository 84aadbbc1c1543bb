"""Describe an attempt in the form that the viewer's scripts read."""

import json
from collections.abc import Iterator
from typing import Any

from stategrade.core.attempt import Attempt, Check, Finding
from stategrade.core.changes import SERVICE_KEY, Change, Row
from stategrade.core.events import Call, Event, Message, list_messages
from stategrade.core.formatting import escape_controls, format_row, format_value
from stategrade.results.report import wording
from stategrade.results.report.divergence import Divergence
from stategrade.results.report.explanations import (
    explain_check,
    explain_failure,
    find_mismatched_inserts,
    format_missing_calls,
    label_blamed_events,
)
from stategrade.results.report.html.markdown import parse_markdown

View = dict[str, Any]
CONVERSATION_KEYS = ("steps", "changes", "labels", "beside")
encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

_MAX_REQUEST_LENGTH = 240  # characters
# A run file has no schema, so a service's row is known by its columns.
_SENT_COLUMNS = {"request": {"method", "path", "query", "body"}, "mail": {"from", "to", "subject", "body"}}


def build_attempt_view(attempt: Attempt) -> View:
    """Return an attempt's verdict and conversation. Each step is encoded already, so that a pack can store it once."""
    view = _build_verdict_view(attempt)
    if not (attempt.events or attempt.changes):
        return view
    made = {
        repr(change): [position, index]
        for position, event in enumerate(attempt.events)
        if isinstance(event, Call)
        for index, change in enumerate(event.changes or ())
    }
    labels = label_blamed_events(attempt) if attempt.status == "failed" else {}
    return view | {
        "steps": [encode_json(_build_step_view(event)) for event in attempt.events],
        "changes": [made.get(repr(change)) or _build_change_view(change) for change in attempt.changes],
        "labels": {position: escape_controls(label) for position, label in labels.items()},
    }


def build_divergence_view(divergence: Divergence, key: str) -> View:
    """Return how a failure's steps line up with those of the pass that has this `key` in the pack."""
    return {"key": key, "pairs": [[p.passed, p.failed, p.same] for p in divergence.pairs], "at": divergence.at}


def find_request(attempt: Attempt) -> str:
    """Return the start of the user's first message, on one line."""
    first = next((message.text for message in list_messages(attempt.events) if message.role == "user"), "")
    text = " ".join(first.split())
    return escape_controls(text if len(text) <= _MAX_REQUEST_LENGTH else f"{text[:_MAX_REQUEST_LENGTH]}…")


def _build_verdict_view(attempt: Attempt) -> View:
    facts = {
        **{escape_controls(name): escape_controls(text) for name, text in attempt.details.items()},
        "Signature": attempt.signature and attempt.signature.replace("_", " "),
        "Ending": attempt.ending and wording.ENDINGS[attempt.ending],
        "Note": attempt.only_generated_ids and wording.ONLY_GENERATED_IDS,
        "Warning": escape_controls(" ".join(attempt.warnings)),
        "Estimated cost": attempt.cost_usd is not None and wording.format_dollars(attempt.cost_usd),
        "Time": attempt.seconds is not None and f"{attempt.seconds:,.2f} s",
    }
    causes = explain_failure(attempt) if attempt.status == "failed" else []
    return {
        "number": attempt.number,
        "status": attempt.status,
        "request": find_request(attempt),
        "error": attempt.error and escape_controls(f"{attempt.error.party}: {attempt.error.message}"),
        "causes": [[escape_controls(cause.exact), cause.is_critical] for cause in causes],
        "missing": list(map(escape_controls, format_missing_calls(attempt))),
        "findings": [list(map(escape_controls, line)) for line in _format_findings(attempt)],
        "checks": [[check.passed, escape_controls(_format_check(check))] for check in attempt.checks],
        "facts": {name: text for name, text in facts.items() if text},
    }


def _format_check(check: Check) -> str:
    """Format a check. A failed one that has only a name, as imported ones do, is put into words."""
    return wording.format_check(check) if check.passed or check.detail else explain_check(check).exact


def _format_findings(attempt: Attempt) -> Iterator[list[str]]:
    """Yield what differs. Imported results have no findings, so their wrong arguments are shown instead."""
    for mistake in () if attempt.findings else attempt.mistakes or ():
        for name, value in mistake.actual.items():
            yield ["wrong", f"{name} in {mistake.tool}", format_value(mistake.expected.get(name)), format_value(value)]
    for table, row in find_mismatched_inserts(attempt.findings).items():
        if row.expected:
            yield ["in short", f"the new row of {table} differs in", format_row(row.expected), format_row(row.actual)]
    yield from map(_format_finding, attempt.findings)


def _format_finding(finding: Finding) -> list[str]:
    """Return a finding's kind, place, expected value and actual value."""
    if finding.field is not None:
        key = f" ({format_row(finding.key)})" if finding.key else ""
        return [finding.kind, f"{finding.table}.{finding.field}{key}", *wording.format_field_values(finding)]
    place, absent = f"a row of {finding.table} {wording.describe_row_finding(finding)}", "no row"
    if finding.expected is None and isinstance(finding.actual, dict) and (kind := _find_sent_kind(finding.actual)):
        place, absent = f"a {kind} was sent to {finding.table}", f"no such {kind}"
    rows = (
        absent if row is None else format_row(row) if isinstance(row, dict) else format_value(row)
        for row in (finding.expected, finding.actual)
    )
    return [finding.kind, place, *rows]


def _build_step_view(event: Event) -> View:
    if isinstance(event, Call):
        return {
            "tool": escape_controls(event.tool),
            "result": escape_controls(event.result),
            "error": event.error,
            **({"byUser": True} if event.by_user else {}),
            "arguments": _list_fields(event.arguments),
            "changes": list(map(_build_change_view, event.changes or ())),
        }
    text = escape_controls(event.text)
    if not isinstance(event, Message):
        return {"who": wording.format_note_label(event), "text": text}
    blocks = parse_markdown(text)
    return {"who": event.role, "text": text} | ({"blocks": blocks} if blocks else {})


def _build_change_view(change: Change) -> View:
    """Describe a changed row, or a request or mail that was sent. A changed field has its old and its new value."""
    before, after = change.before, change.after or {}
    view: View = {"table": escape_controls(change.table)}
    if before is None and SERVICE_KEY in change.key.keys() - after.keys() and (kind := _find_sent_kind(after)):
        rest = {name: value for name, value in after.items() if value not in (None, "", {}, [])}
        if kind == "request":
            view["head"] = escape_controls(f"{rest.pop('method', '')} {rest.pop('path', '')}")
        if isinstance(rest.get("body"), str):
            view["text"] = escape_controls(rest.pop("body"))
        elif isinstance(rest.get("body"), dict):
            return view | {"kind": kind, "fields": _list_fields(rest.pop("body")) + _list_fields(rest)}
        return view | {"kind": kind, "fields": _list_fields(rest)}
    if before is None or change.after is None:
        return view | {"kind": "added" if before is None else "deleted", "fields": _list_fields(before or after)}
    fields = [
        [escape_controls(text) for text in (name, format_value(value), format_value(before.get(name)))]
        for name, value in after.items()
        if value != before.get(name)
    ]
    return view | {"kind": "changed", "head": escape_controls(format_row(change.key)), "fields": fields}


def _find_sent_kind(row: Row) -> str | None:
    return next((kind for kind, columns in _SENT_COLUMNS.items() if columns <= row.keys()), None)


def _list_fields(row: Row) -> list[list[str]]:
    return [[escape_controls(name), escape_controls(format_value(value))] for name, value in row.items()]
