"""Play a solution's writes in another order. If the records come out the same, the verdict must too."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any

from stategrade.audit.arguments import find_arguments
from stategrade.audit.defects import Defect
from stategrade.audit.plays import PassingSolution, describe_step
from stategrade.core.changes import Change, Row
from stategrade.core.column_names import is_id_name, to_snake_case
from stategrade.core.events import Call
from stategrade.core.formatting import format_names
from stategrade.core.task import ToolStep
from stategrade.suites.text_search import iter_leaves

_SERIAL = re.compile(r"[A-Za-z]+[-_#]?\d[\w-]*")


async def check_order(solved: PassingSolution) -> Defect | None:
    """Return at most one defect for the solution, preferring a certain one to an uncertain one."""
    harmless = solved.audited.cache.harmless
    uncertain = None
    for first, second in _find_pairs_to_swap(solved):
        cache_key = (
            solved.similarity_key(first),
            solved.similarity_key(second),
            "reordered",
            *_shared_fields(solved, first, second),
        )
        if cache_key in harmless and not _tables_inserted_into(solved, first) & _tables_inserted_into(solved, second):
            continue
        defect = await _try_reordered(solved, second, before=first)
        if defect is not None and defect.kind == "order_scored":
            return defect
        if defect is None:
            harmless.add(cache_key)
        uncertain = uncertain or defect
    return uncertain


def _shared_fields(solved: PassingSolution, first: int, second: int) -> list[tuple[str, str]]:
    one, other = (
        {(c.table, repr(c.key), name) for c in solved.writes[at] for name in solved.audited.comparer.written_fields(c)}
        for at in (first, second)
    )
    return sorted((table, name) for table, _, name in one & other)[:1]


def _find_pairs_to_swap(solved: PassingSolution) -> Iterator[tuple[int, int]]:
    """Yield pairs of writes: first inserts into the same table, which compete for its next id, then neighbours."""
    writes = list(solved.writes)
    same_table = [
        pair
        for pair in combinations(writes, 2)
        if _tables_inserted_into(solved, pair[0]) & _tables_inserted_into(solved, pair[1])
    ]
    for first, second in dict.fromkeys([*same_table, *pairwise(writes)]):
        rows = [
            {(change.table, repr(change.key)) for change in solved.writes[at] if change.key} for at in (first, second)
        ]
        creates = {(c.table, repr(c.key)) for c in solved.writes[first] if c.before is None}
        if solved.step(first) != solved.step(second) and not creates & rows[1]:
            yield first, second


def _tables_inserted_into(solved: PassingSolution, position: int) -> set[str]:
    return {change.table for change in solved.writes[position] if change.before is None}


async def _try_reordered(solved: PassingSolution, position: int, *, before: int) -> Defect | None:
    """Move the step at `position` ahead of the step at `before`. Return a defect if that alone fails the task."""
    audited = solved.audited
    base = solved.play
    order = list(range(len(base.steps)))
    order.insert(before, order.pop(position))

    def find_all_new_ids(calls: Mapping[int, Call]) -> list[_NewId]:
        return [new_id for at, call in calls.items() for new_id in _find_new_ids(solved, base.calls[order[at]], call)]

    async def use_new_ids(step: ToolStep, calls: dict[int, Call]) -> ToolStep:
        new_ids = find_all_new_ids(calls)
        for argument in find_arguments(step.arguments, {}):
            step = argument.replace_in(step, _renumber_value(solved, new_ids, None, argument.name, argument.value))
        return step

    planned = [base.steps[at] for at in order]
    play = await audited.play(planned, adapt=use_new_ids)
    if not play.failed or any(call.error != base.calls[order[at]].error for at, call in play.calls.items()):
        return None
    assert play.verdict is not None
    if any(check.kind == "rule" and not check.passed for check in play.verdict.checks):
        return None  # The task asks for this order.
    new_ids = find_all_new_ids(play.calls)
    expected = [_renumber_change(solved, new_ids, change) for change in base.changes]
    if not play.verdict.only_generated_ids and audited.comparer.differences(expected, play.changes):
        return None  # The order really changes the records.
    columns = list(dict.fromkeys(f"{new_id.table}.{new_id.column}" for new_id in new_ids))
    cause = f"only the numbering of {format_names(columns)} differs" if columns else "the records are the same"
    steps = f"{describe_step(base.steps, position)} comes before {describe_step(base.steps, before)}"
    detail = f"the task fails when {steps}, although {cause}"
    if not new_ids:
        detail += f" ({play.describe_failure()})"
    # stategrade's own grading promises that the order never counts. Another grader may intend the order that the policy
    # prescribes, unless the two writes are neighbours, and either call the same tool or affect no later step's ids.
    are_neighbours = not any(before < at < position for at in solved.writes)
    is_plain = solved.step(before).tool == solved.step(position).tool or play.steps == planned
    if audited.audit_info.outcomes[solved.end].required is not None or (are_neighbours and is_plain):
        return solved.make_defect("order_scored", "error", detail, play.steps)
    return solved.make_defect("ids_scored", "warning", detail, play.steps)


@dataclass(frozen=True, slots=True)
class _NewId:
    """This is an id that a tool gave a new row: `old` in the solution, and `new` after reordering."""

    table: str
    column: str
    old: Any
    new: Any


def _find_new_ids(solved: PassingSolution, old: Call, new: Call) -> Iterator[_NewId]:
    given = list(iter_leaves(old.arguments))
    inserts = ([c for c in call.changes or () if c.before is None] for call in (old, new))
    for was, now in zip(*inserts, strict=False):
        if was.table != now.table or was.after is None or now.after is None:
            continue
        references = {column for key in solved.audited.comparer.table(was.table).foreign_keys for column in key.columns}
        for column, value in was.after.items():
            is_serial = isinstance(value, str) and _SERIAL.fullmatch(value) and value not in given
            is_own_id = is_id_name(column) and (value not in given or _is_named_after(column, was.table))
            is_generated = (column in was.key or is_serial or is_own_id) and column not in references
            if is_generated and value is not None and value != now.after.get(column):
                yield _NewId(was.table, column, value, now.after.get(column))


def _renumber_change(solved: PassingSolution, new_ids: list[_NewId], change: Change) -> Change:
    def renamed(row: Row) -> Row:
        kept = change.before or {}
        return {
            name: value if value == kept.get(name) else _renumber_value(solved, new_ids, change.table, name, value)
            for name, value in row.items()
        }

    return replace(change, key=renamed(change.key), after=change.after and renamed(change.after))


def _renumber_value(solved: PassingSolution, new_ids: list[_NewId], table: str | None, name: str, value: Any) -> Any:
    """Return a column's value with the ids of the reordered play. Without a table, `name` is an argument."""
    if isinstance(value, list):
        return [_renumber_value(solved, new_ids, table, name, item) for item in value]
    for new_id in new_ids:
        if str(value) == str(new_id.old) and _may_refer(solved, new_id, table, name):
            return str(new_id.new) if isinstance(value, str) else new_id.new
    serials = {new_id.old: str(new_id.new) for new_id in new_ids if _SERIAL.fullmatch(str(new_id.old))}
    if serials and isinstance(value, str):
        return re.sub(r"[\w#-]+", lambda word: serials.get(word[0], word[0]), value)
    return value


def _may_refer(solved: PassingSolution, new_id: _NewId, table: str | None, name: str) -> bool:
    """Return whether a column or an argument may hold this id. A bare number counts only if its place says so."""
    if not str(new_id.old).isdecimal() or (name == new_id.column and table in (new_id.table, None)):
        return True
    children = [t for t in solved.audited.audit_info.schema.values() if table in (t.name, None)]
    is_declared = any(key.table == new_id.table and name in key.columns for t in children for key in t.foreign_keys)
    return is_declared or _is_named_after(name, new_id.table)


def _is_named_after(name: str, table: str) -> bool:
    stem = re.sub(r"_(ids?|number|no)$", "", to_snake_case(name)).rpartition("_")[2].removesuffix("y")
    return len(stem) > 2 and stem in table.lower()
