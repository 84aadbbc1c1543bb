"""A task's attempts in words, compressed as one, which the page unpacks when one of them is opened."""

import json
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stategrade.core.attempt import Attempt, Finding
from stategrade.core.events import Call, Event, Message, calls_in
from stategrade.core.phrases import counted
from stategrade.results.report import wording
from stategrade.results.report.causes import askew_rows
from stategrade.results.report.divergence import Passes
from stategrade.results.report.wording import printable, row_text, value_text

View = dict[str, Any]  # of one attempt, as conversation.js and verdict.js read it
_CONVERSATION = ("steps", "changes", "beside")
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Pack:
    data: bytes
    conversations: dict[int, bool]  # the attempts whose conversation it holds, and whether each passed

    @property
    def text(self) -> str:
        return b64encode(self.data).decode()


def pack_of(attempts: Sequence[Attempt]) -> Pack:
    passes = Passes(attempts)
    return _packed({attempt.number: _verdict(attempt) | _conversation(attempt, passes) for attempt in attempts})


def trimmed(pack: Pack, keep: Callable[[dict[int, View]], Iterable[int]]) -> Pack:
    """With the conversations of some of its attempts alone. The others keep their verdicts."""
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
            views[number] = {key: value for key, value in view.items() if key not in _CONVERSATION} | {"leftOut": True}
    return _packed(views)


def _packed(views: dict[int, View]) -> Pack:
    # Each step is stored once. Sorting sets near copies side by side, within the 32 KB that deflate looks back over.
    steps = sorted({step for view in views.values() for step in view.get("steps", ())})
    position = {step: index for index, step in enumerate(steps)}
    told = {n: view | {"steps": [position[s] for s in view["steps"]]} for n, view in views.items() if "steps" in view}
    text = f'{{"steps":[{",".join(steps)}],"attempts":{_json(views | told)}}}'
    return Pack(zlib.compress(text.encode()), {number: view["status"] == "passed" for number, view in told.items()})


def _verdict(attempt: Attempt) -> View:
    facts = {
        "Signature": attempt.signature and attempt.signature.replace("_", " "),
        "Ending": attempt.ending and wording.ENDINGS[attempt.ending],
        "Note": attempt.only_generated_ids and wording.ONLY_GENERATED_IDS,
        "Estimated cost": attempt.cost_usd is not None and wording.dollars(attempt.cost_usd),
        "Time": attempt.seconds is not None and f"{attempt.seconds:,.2f} s",
    }
    return {
        "status": attempt.status,
        "error": attempt.error and printable(f"{attempt.error.party}: {attempt.error.message}"),
        "findings": [list(map(printable, line)) for line in _findings(attempt.findings)],
        "checks": [[check.passed, printable(wording.check_text(check))] for check in attempt.checks],
        "facts": {name: text for name, text in facts.items() if text},
        "blame": attempt.blame,
    }


def _findings(findings: Sequence[Finding]) -> Iterator[list[str]]:
    for table, row in askew_rows(findings).items():
        if row.expected:
            yield ["in short", f"the new row of {table} differs in", row_text(row.expected), row_text(row.actual)]
    yield from map(_finding, findings)


def _finding(finding: Finding) -> list[str]:
    """Its kind, its place, what was expected and what there was."""
    values = (finding.expected, finding.actual)
    if finding.field is not None:
        key = f" ({row_text(finding.key)})" if finding.key else ""
        return [finding.kind, f"{finding.table}.{finding.field}{key}", *map(value_text, values)]
    rows = ("no row" if row is None else row_text(row) if isinstance(row, dict) else value_text(row) for row in values)
    return [finding.kind, f"a row of {finding.table} {wording.row_outcome(finding)}", *rows]


def _conversation(attempt: Attempt, passes: Passes) -> View:
    if not (attempt.events or attempt.changes):
        return {}
    view: View = {"steps": [_json(_step(event)) for event in attempt.events]}
    if not attempt.events or any(call.changes is None for call in calls_in(attempt.events)):
        view["changes"] = [printable(wording.change_text(change)) for change in attempt.changes]
    if attempt.status == "failed" and (parted := passes.parting(attempt)):
        pairs = [[pair.passed, pair.failed, pair.same] for pair in parted.pairs]
        view["beside"] = {"number": parted.passed.number, "pairs": pairs, "at": parted.at}
    return view


def _step(event: Event) -> View:
    if isinstance(event, Call):
        return {
            "tool": printable(event.tool),
            "result": printable(event.result),
            "error": event.error,
            **({"byUser": True} if event.by_user else {}),
            "arguments": [[printable(name), printable(value_text(value))] for name, value in event.arguments.items()],
            "changes": [printable(wording.change_text(change)) for change in event.changes or ()],
        }
    who = event.role if isinstance(event, Message) else wording.note_label(event)
    return {"who": who, "text": printable(event.text)}


# MERGED: Leaves conversations out until the packs fit into the file, the least telling first.
_AROUND_A_PACK = 64  # bytes of markup

Views = dict[int, View]


def _not_passed(views: Views) -> list[int]:
    return [number for number, view in views.items() if view["status"] != "passed"]


def _with_the_passes_beside_them(views: Views) -> list[int]:
    return _not_passed(views) + [view["beside"]["number"] for view in views.values() if "beside" in view]


def _one_for_each_set_of_findings(views: Views) -> list[int]:
    return list({repr(views[number]["findings"]): number for number in reversed(_not_passed(views))}.values())


_KEEP: list[Callable[[Views], Iterable[int]]] = [
    _with_the_passes_beside_them,
    _not_passed,
    _one_for_each_set_of_findings,
    lambda views: _not_passed(views)[:1],
    lambda views: [],
]


def fitted(packs: Mapping[str, Pack], room: int) -> dict[str, Pack]:
    """Within `room` bytes of the page. Where even the verdicts are too much, the largest tasks have no pack."""
    kept = dict(packs)
    excess = sum(map(_size, kept.values())) - room
    for keep in [*_KEEP, None]:
        for task in sorted(kept, key=lambda task: -len(kept[task].data)):
            if excess <= 0:
                return kept
            excess -= _size(kept[task])
            if keep is None:
                del kept[task]
            else:
                kept[task] = trimmed(kept[task], keep)
                excess += _size(kept[task])
    return kept


def left_out_text(whole: Mapping[str, Pack], kept: Mapping[str, Pack]) -> str | None:
    passed = [
        has_passed
        for task, pack in whole.items()
        for number, has_passed in pack.conversations.items()
        if task not in kept or number not in kept[task].conversations
    ]
    others, tasks = passed.count(False), len(whole) - len(kept)
    parts = {
        f"the conversations of {counted(sum(passed), 'passed attempt')}": sum(passed),
        f"the conversations of {counted(others, 'attempt')} that did not pass": others,
        f"the findings at {counted(tasks, 'task')}": tasks,
    }
    if not any(parts.values()):
        return None
    return (
        f"To stay small enough to send, this file leaves out {', and '.join(p for p, n in parts.items() if n)}. "
        "The figures count every attempt, and stategrade show prints any of them."
    )


def _size(pack: Pack) -> int:
    return len(pack.data) * 4 // 3 + _AROUND_A_PACK
