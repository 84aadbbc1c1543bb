"""Writes in another order: where the records come out the same, so must the verdict."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any

from stategrade.audit.arguments import arguments_in
from stategrade.audit.defects import Defect
from stategrade.audit.plays import Solved, named
from stategrade.core.changes import Change, Row
from stategrade.core.events import Call
from stategrade.core.names import is_id_name, snake_case
from stategrade.core.phrases import some
from stategrade.core.task import ToolStep
from stategrade.suites.readable import leaves

_SERIAL = re.compile(r"[A-Za-z]+[-_#]?\d[\w-]*")


async def order_scored(solved: Solved) -> Defect | None:
    """At most one for a solution, and a certain one before a doubtful one."""
    harmless, doubtful = solved.subject.lessons.harmless, None
    for first, second in _pairs(solved):
        lesson = (solved.likeness(first), solved.likeness(second), "reordered", *_shared_fields(solved, first, second))
        if lesson in harmless and not _new_in(solved, first) & _new_in(solved, second):
            continue
        defect = await _moved(solved, second, before=first)
        if defect is not None and defect.kind == "order_scored":
            return defect
        if defect is None:
            harmless.add(lesson)
        doubtful = doubtful or defect
    return doubtful


def _shared_fields(solved: Solved, first: int, second: int) -> list[tuple[str, str]]:
    one, other = (
        {(c.table, repr(c.key), name) for c in solved.writes[at] for name in solved.subject.states.written(c)}
        for at in (first, second)
    )
    return sorted((table, name) for table, _, name in one & other)[:1]


def _pairs(solved: Solved) -> Iterator[tuple[int, int]]:
    """Inserts into one table, which compete for its next id, and then neighbours."""
    writes = list(solved.writes)
    rivals = [pair for pair in combinations(writes, 2) if _new_in(solved, pair[0]) & _new_in(solved, pair[1])]
    for first, second in dict.fromkeys([*rivals, *pairwise(writes)]):
        rows = [
            {(change.table, repr(change.key)) for change in solved.writes[at] if change.key} for at in (first, second)
        ]
        creates = {(c.table, repr(c.key)) for c in solved.writes[first] if c.before is None}
        if solved.step(first) != solved.step(second) and not creates & rows[1]:
            yield first, second


def _new_in(solved: Solved, position: int) -> set[str]:
    return {change.table for change in solved.writes[position] if change.before is None}


async def _moved(solved: Solved, position: int, *, before: int) -> Defect | None:
    subject, base = solved.subject, solved.play
    order = list(range(len(base.steps)))
    order.insert(before, order.pop(position))

    def renaming(calls: Mapping[int, Call]) -> list[_Label]:
        return [label for at, call in calls.items() for label in _labels(solved, base.calls[order[at]], call)]

    async def with_the_ids_given(step: ToolStep, calls: dict[int, Call]) -> ToolStep:
        labels = renaming(calls)
        for argument in arguments_in(step.arguments, {}):
            step = argument.set_in(step, _renamed(solved, labels, None, argument.name, argument.value))
        return step

    planned = [base.steps[at] for at in order]
    play = await subject.play(planned, adapt=with_the_ids_given)
    if not play.failed or any(call.error != base.calls[order[at]].error for at, call in play.calls.items()):
        return None
    assert play.verdict is not None
    labels = renaming(play.calls)
    if not play.verdict.only_generated_ids and subject.states.differences(
        [_relabelled(solved, labels, change) for change in base.changes], play.changes
    ):
        return None  # the order really changes the records
    columns = list(dict.fromkeys(f"{label.table}.{label.column}" for label in labels))
    cause = f"only the numbering of {some(columns)} differs" if columns else "the records are the same"
    steps = f"{named(base.steps, position)} comes before {named(base.steps, before)}"
    detail = f"the task fails when {steps}, although {cause}"
    if not labels:
        detail += f" ({play.why_failed()})"
    # A suite's own rules promise that no order counts. A grader of another make may mean the one that its policy lays
    # down, unless the two are next to each other and are either twins or tied to no later step.
    are_neighbours = not any(before < at < position for at in solved.writes)
    is_plain = solved.step(before).tool == solved.step(position).tool or play.steps == planned
    if subject.audit_info.ends[solved.end].required is not None or (are_neighbours and is_plain):
        return solved.defect("order_scored", "error", detail, play.steps)
    return solved.defect("ids_scored", "warning", detail, play.steps)


@dataclass(frozen=True, slots=True)
class _Label:
    """A name that a tool gave to a new row in the solution, and the one that it gave in the other order."""

    table: str
    column: str
    old: Any
    new: Any


def _labels(solved: Solved, old: Call, new: Call) -> Iterator[_Label]:
    given = list(leaves(old.arguments))
    inserts = ([c for c in call.changes or () if c.before is None] for call in (old, new))
    for was, now in zip(*inserts, strict=False):
        if was.table != now.table or was.after is None or now.after is None:
            continue
        references = {column for key in solved.subject.states.table(was.table).foreign_keys for column in key.columns}
        for column, value in was.after.items():
            is_serial = isinstance(value, str) and _SERIAL.fullmatch(value) and value not in given
            is_own_id = is_id_name(column) and (value not in given or _is_named_after(column, was.table))
            is_label = (column in was.key or is_serial or is_own_id) and column not in references
            if is_label and value is not None and value != now.after.get(column):
                yield _Label(was.table, column, value, now.after.get(column))


def _relabelled(solved: Solved, labels: list[_Label], change: Change) -> Change:
    def renamed(row: Row) -> Row:
        kept = change.before or {}
        return {
            name: value if value == kept.get(name) else _renamed(solved, labels, change.table, name, value)
            for name, value in row.items()
        }

    return replace(change, key=renamed(change.key), after=change.after and renamed(change.after))


def _renamed(solved: Solved, labels: list[_Label], table: str | None, name: str, value: Any) -> Any:
    """The value of a table's column, or with no table of an argument, in the other order's names."""
    if isinstance(value, list):
        return [_renamed(solved, labels, table, name, item) for item in value]
    for label in labels:
        if str(value) == str(label.old) and _may_refer(solved, label, table, name):
            return str(label.new) if isinstance(value, str) else label.new
    serials = {label.old: str(label.new) for label in labels if _SERIAL.fullmatch(str(label.old))}
    if serials and isinstance(value, str):
        return re.sub(r"[\w#-]+", lambda word: serials.get(word[0], word[0]), value)
    return value


def _may_refer(solved: Solved, label: _Label, table: str | None, name: str) -> bool:
    """A bare number could be anything, so its place has to say whose id it is."""
    if not str(label.old).isdecimal() or (name == label.column and table in (label.table, None)):
        return True
    children = [t for t in solved.subject.audit_info.schema.values() if table in (t.name, None)]
    is_declared = any(key.table == label.table and name in key.columns for t in children for key in t.foreign_keys)
    return is_declared or _is_named_after(name, label.table)


def _is_named_after(name: str, table: str) -> bool:
    stem = re.sub(r"_(ids?|number|no)$", "", snake_case(name)).rpartition("_")[2].removesuffix("y")
    return len(stem) > 2 and stem in table.lower()
