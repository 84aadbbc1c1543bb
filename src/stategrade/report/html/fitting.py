"""Leaves conversations out until the packs fit into the file, the least telling first."""

from collections.abc import Callable, Iterable, Mapping

from stategrade.core.phrases import counted
from stategrade.report.html.packs import Pack, View, trimmed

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
