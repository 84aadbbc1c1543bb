"""Allow for columns that the database sets to its time whenever their row changes."""

from collections.abc import Sequence
from dataclasses import replace

from stategrade.suites.required.context import SuiteContext
from stategrade.suites.required.rows import RequiredRow
from stategrade.suites.required.times import ClockTime, build_write_time


def allow_stamps(rows: Sequence[RequiredRow], suite: SuiteContext) -> None:
    """Let each such column of an updated row hold the time of the write, unless the task gives it a value.

    It may also keep its value, which is what the database does if no other column changes, or within the same second.
    """
    for row in rows:
        if row.before is None or row.after is None or row.table not in suite.store.declared:
            continue
        for column in suite.store.declared[row.table].stamped - suite.schema[row.table].ignored:
            is_untouched = row.after[column] == row.before[column] and not row.is_decided(column)
            if not row.is_stated(column) and (is_untouched or isinstance(row.times.get(column), ClockTime)):
                time = row.times.get(column) or build_write_time(suite.now, is_date=False)
                assert isinstance(time, ClockTime)
                row.times[column] = replace(time, kept=(row.before[column],))
