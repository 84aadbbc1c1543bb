"""Find the columns in which two plays differ only as their clocks do, such as the time of a write."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from stategrade.core.changes import Change
from stategrade.grading.values import SECONDS_PER_DAY
from stategrade.suites.required.solution import iter_written_cells
from stategrade.suites.required.times import Pattern, is_date, parse_time
from stategrade.suites.required.varying import Column

# All of these are in seconds.
_LEEWAY = 75 * 60  # for summer time, and for the length of a play
_EARLIEST = 10 * 365 * SECONDS_PER_DAY  # a smaller number is no time


def find_stamps(first: Sequence[Change], second: Sequence[Change], shifts: Collection[float]) -> set[Column]:
    """Return the columns that differ, and whose times have each moved by one of the `shifts` of a clock."""
    ones, others = _group_by_column(first), _group_by_column(second)
    return {
        column
        for column, values in ones.items()
        if values != others[column]
        and len(values) == len(others[column])
        and all(_has_moved(*pair, shifts) for pair in zip(values, others[column], strict=True))
    }


def _group_by_column(changes: Sequence[Change]) -> dict[Column, list[Any]]:
    values = defaultdict(list)
    for table, column, value in sorted(iter_written_cells(changes), key=str):
        if value is not None:
            values[table, column].append(value)
    return values


def _has_moved(one: Any, other: Any, shifts: Collection[float]) -> bool:
    if one == other:
        return True
    times = [(parse_time(one), parse_time(other))]
    if None in times[0] and (pattern := Pattern.compare(one, [other])):
        times = pattern.times
    leeway = _LEEWAY + SECONDS_PER_DAY * is_date(one)
    return all(
        old and new and old > _EARLIEST and any(abs(new - old - shift) <= leeway for shift in shifts)
        for old, new in times
    )
