"""Compress each task's attempts into a pack, which the page unpacks when the reader opens or searches them.

If the packs do not fit in the file, the least informative conversations are dropped first.
"""

import json
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from stategrade.core.attempt import Attempt
from stategrade.core.formatting import format_count
from stategrade.results.report.divergence import PassingAttempts
from stategrade.results.report.explanations import explain_by_passes
from stategrade.results.report.html.views import (
    CONVERSATION_KEYS,
    View,
    build_attempt_view,
    build_divergence_view,
    encode_json,
)
from stategrade.results.report.results import TaskResults
from stategrade.results.store.reader import RunReader

_PACK_OVERHEAD = 64  # bytes of markup

Views = dict[str, View]
Selector = Callable[[Views], Iterable[str]]  # returns the keys of the attempts that keep their conversations


@dataclass(frozen=True, slots=True)
class Pack:
    """Holds the attempts at one task as compressed JSON."""

    data: bytes
    conversations: dict[str, bool]  # whether each attempt passed, for those whose conversation is included
    request: str

    @property
    def text(self) -> str:
        return b64encode(self.data).decode()


def read_whole_attempts(reader: RunReader, task: TaskResults) -> list[Attempt]:
    """Return a task's attempts with their conversations, and with the verdicts and prices that the figures used."""
    stored = {attempt.number: attempt for attempt in reader.attempts(task.info.id)}
    pairs = ((counted, stored.get(counted.number, counted)) for counted in task.attempts)
    return [replace(counted, events=whole.events, changes=whole.changes) for counted, whole in pairs]


def pack_attempts(attempts: Sequence[Attempt]) -> Pack:
    """Pack the attempts of one run at one task, with each failure aligned with the most similar pass."""
    attempts = explain_by_passes(attempts)
    passes = PassingAttempts(attempts)
    views = {}
    for attempt in attempts:
        view = views[str(attempt.number)] = build_attempt_view(attempt)
        if attempt.status == "failed" and (divergence := passes.find_divergence(attempt)):
            view["beside"] = build_divergence_view(divergence, str(divergence.passed.number))
    return compress_views(views)


def compress_views(views: Views) -> Pack:
    # Each step is stored once. Sorting sets near copies side by side, within the 32 KB that deflate looks back over.
    steps = sorted({step for view in views.values() for step in view.get("steps", ())})
    position = {step: index for index, step in enumerate(steps)}
    indexed = {
        key: view | {"steps": [position[s] for s in view["steps"]]} for key, view in views.items() if "steps" in view
    }
    text = f'{{"steps":[{",".join(steps)}],"attempts":{encode_json(views | indexed)}}}'
    passed = {key: view["status"] == "passed" for key, view in indexed.items()}
    request = next((view["request"] for view in views.values() if view["request"]), "")
    return Pack(zlib.compress(text.encode()), passed, request)


def fit_packs(packs: Mapping[str, Pack], room: int, selectors: Sequence[Selector]) -> dict[str, Pack]:
    """Trim packs until they take at most `room` bytes. If even the verdicts are too large, drop the largest packs."""
    kept = dict(packs)
    excess = sum(map(_measure_pack, kept.values())) - room
    stages: list[Selector | None] = [*selectors, lambda views: [], None]
    for keep in stages:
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
        for key, has_passed in pack.conversations.items()
        if task not in kept or key not in kept[task].conversations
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


def add_compared_passes(views: Views, keys: Iterable[str]) -> list[str]:
    """Return these failures' keys, and those of the passes that are shown beside them."""
    return [*(chosen := list(keys)), *(views[key]["beside"]["key"] for key in chosen if "beside" in views[key])]


def _measure_pack(pack: Pack) -> int:
    return len(pack.data) * 4 // 3 + _PACK_OVERHEAD


def _trim_pack(pack: Pack, keep: Selector) -> Pack:
    """Keep only the conversations of the attempts that `keep` selects. The other attempts keep their verdicts."""
    content = json.loads(zlib.decompress(pack.data))
    steps = [encode_json(step) for step in content["steps"]]
    views: Views = content["attempts"]
    whole = {key: view for key, view in views.items() if "steps" in view}
    kept = set(keep(whole))
    for key, view in whole.items():
        if key in kept:
            view["steps"] = [steps[position] for position in view["steps"]]
            if "beside" in view and view["beside"]["key"] not in kept:
                del view["beside"]
        else:
            views[key] = {name: part for name, part in view.items() if name not in CONVERSATION_KEYS}
            views[key]["leftOut"] = True
    return compress_views(views)


def _select_not_passed(views: Views) -> list[str]:
    """Return the attempts that did not pass, with the critical failures first."""
    keys = (key for key, view in views.items() if view["status"] != "passed")
    return sorted(keys, key=lambda key: not any(is_critical for _, is_critical in views[key]["causes"]))


def _select_one_per_cause(views: Views) -> list[str]:
    return list({repr(views[key]["causes"]): key for key in reversed(_select_not_passed(views))}.values())


# Each selects fewer conversations than the one before.
RUN_SELECTORS: list[Selector] = [
    lambda views: add_compared_passes(views, _select_not_passed(views)),
    _select_not_passed,
    _select_one_per_cause,
    lambda views: _select_not_passed(views)[:1],
]
