"""Requires of free text only what the task can ask: that it is there, and has the words that the user dictates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from stategrade.core.changes import Schema, Table
from stategrade.core.names import is_prose_name, snake_case
from stategrade.episode.keywords import keywords
from stategrade.grading.conditions import Condition
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow, equal_to, open_cells
from stategrade.suites.required.wording import Wording, folded, has_words, is_free_by_name, is_prose, may_hold_prose

_LONG_ENOUGH_TO_EDIT = 6  # words
_MOSTLY_THE_SAME = 0.6


@dataclass(frozen=True, slots=True)
class GradedFreeText:
    """Text that a task requires to the letter, and that no agent could be expected to word alike."""

    place: str
    advice: str
    columns: Sequence[str]  # those that `free_text` would mend


def free_declared_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Free the wording of the columns that the suite or the task lists, unless `expect` states it."""
    for table, row, column, value in list(open_cells(schema, rows)):
        if _is_declared_free(table, column, context) and not row.is_stated(column):
            text = Wording(table, column, value if isinstance(value, str) else None, context)
            if text.is_a_copy:
                row.conditions.append(equal_to(table, column, value))
            elif row.before is None:
                _free_in_new_row(table, row, column, text.quotes, context)
            else:
                _free_in_old_row(table, row, column, text.quotes)


def settle_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> GradedFreeText | None:
    """Free the free text that an insert leaves out, and return any other."""
    graded: dict[str, tuple[RequiredRow, str]] = {}
    for table, row, column, value in list(open_cells(schema, rows)):
        if not may_hold_prose(table, column) or not isinstance(value, str | None):
            continue
        text = Wording(table, column, value, context)
        if (row.is_left_out(column) and text.is_free) or (
            row.before is None and row.stated is None and text.is_optional
        ):
            _free_in_new_row(table, row, column, text.quotes, context)
        elif (not row.is_moved and text.is_a_sentence_of_its_own) if row.is_stated(column) else text.is_own_words:
            row.doubts[column] = Doubt(_graded_advice(table, row, column), bool)
            graded.setdefault(f"{table.name}.{column}", (row, column))
        elif not row.is_stated(column) and (test := text.other_wordings()):
            row.doubts[column] = Doubt(_undeclared_advice(table, column), test)
    if not graded:
        return None
    advice = ". Also, ".join(row.doubts[column].advice for row, column in graded.values())
    unstated = [name for name, (row, column) in graded.items() if not row.is_stated(column)]
    return GradedFreeText(next(iter(graded.values()))[0].place, advice, unstated)


def free_without_solution(table: Table, row: RequiredRow, column: str, context: TaskContext) -> bool:
    """Free a column that an insert leaves out, and return whether it is free text."""
    if not (_is_declared_free(table, column, context) or is_free_by_name(table, column, context)):
        return False
    stated = folded([entry.values for end in context.rules.end_states for entry in end.expect or ()])
    quotes = [quote for quote in context.quotes if folded(quote) not in stated]
    if not quotes:
        _free_in_new_row(table, row, column, [], context)
        return True
    # Nothing shows whether the user's quote belongs in this column.
    row.conditions.append(
        Condition(column, lambda value: any(has_words(value, quote) for quote in quotes), _shown(quotes))
    )
    advice = (
        f"the user quotes {quotes[0]!r}, and {table.name}.{column} does not hold that. In `expect`, give it "
        "`{$contains: WORDS}` if it has to, and `{$any: true}` if not"
    )
    row.doubts[column] = Doubt(advice)
    return True


def doubt_other_prose(table: Table, row: RequiredRow, column: str) -> None:
    """A column that has to keep its default may be free text under a name that does not show it."""
    if may_hold_prose(table, column):
        row.doubts[column] = Doubt(_undeclared_advice(table, column), is_prose)


def _is_declared_free(table: Table, column: str, context: TaskContext) -> bool:
    return column in table.free_text or (table.name, column) in context.rules.free_text


def _free_in_new_row(table: Table, row: RequiredRow, column: str, quotes: list[str], context: TaskContext) -> None:
    is_written = bool(row.value(column)) or context.play is None
    if quotes:
        row.conditions.append(Condition(column, lambda value: all(has_words(value, q) for q in quotes), _shown(quotes)))
    elif is_written and _is_asked_for(table, column, context):
        row.conditions.append(Condition(column, lambda value: bool(str(value or "").strip()), "some text"))
    else:
        row.conditions.append(Condition(column, None, "any wording"))


def _is_asked_for(table: Table, column: str, context: TaskContext) -> bool:
    """Return whether the text is the point of its row, and not a remark on the side that may be left out."""
    own, of_table = (snake_case(name).rpartition("_")[2] for name in (column, table.name.rpartition(".")[2]))
    is_only_text = sum(may_hold_prose(table, other) and is_prose_name(other) for other in table.columns) == 1
    is_a_table_of_texts = is_only_text and is_prose_name(re.sub("s$", "", of_table))
    return is_a_table_of_texts or bool(keywords(own) & keywords(context.task.request))


def _free_in_old_row(table: Table, row: RequiredRow, column: str, quotes: list[str]) -> None:
    old, new = (row.before or {}).get(column), row.value(column)
    if not new:
        row.conditions.append(Condition(column, lambda value: not value and value != old, new))
        return
    if old and str(old) not in str(new) and _is_an_edit(str(old), str(new)):
        advice = f"the solution edits {table.name}.{column}, and this attempt edits it otherwise; give it a condition"
        row.conditions.append(equal_to(table, column, new))
        gone = keywords(str(old)) - keywords(str(new))
        row.doubts[column] = Doubt(advice, lambda v: _is_an_edit(str(new), str(v)) and not gone <= keywords(str(v)))
        return
    kept = [*[str(old)] * bool(old and str(old) in str(new)), *quotes]

    def is_rewritten(value: Any) -> bool:
        return folded(value or "") not in ("", folded(old or "")) and all(has_words(value, part) for part in kept)

    row.conditions.append(Condition(column, is_rewritten, "other text" + f", which has {kept}" * bool(kept)))
    graded = ((name, value) for name, value in (row.before or {}).items() if name not in {column, *table.ignored})
    if not quotes and any(value != row.value(name) for name, value in graded):
        advice = (
            f"the solution also writes {table.name}.{column}, and this attempt left it as it was. In `expect`, give it "
            "`{$any: true}` if that is fine, and a condition such as `$matches` if it is not"
        )
        row.doubts[column] = Doubt(advice, lambda value: value == old)


def _is_an_edit(old: str, new: str) -> bool:
    before, after = old.split(), new.split()
    is_long = len(before) >= _LONG_ENOUGH_TO_EDIT
    return new in old or (is_long and SequenceMatcher(None, before, after).quick_ratio() >= _MOSTLY_THE_SAME)


def _shown(quotes: Sequence[str]) -> dict[str, str]:
    return {"$contains": quotes[0]}


def _undeclared_advice(table: Table, column: str) -> str:
    return (
        f"{table.name}.{column} may be free text, and only its wording is in question. If it is, add "
        f"`free_text: [{table.name}.{column}]` to suite.yaml or to the task, and if not, give its value in `expect`"
    )


def _graded_advice(table: Table, row: RequiredRow, column: str) -> str:
    name = f"{table.name}.{column}"
    remedy = "In `expect`, give it `{$any: true}` or `{$contains: WORDS}`"
    if not row.is_stated(column):
        remedy = f"Add `free_text: [{name}]` to suite.yaml or to the task"
    return (
        f"{name} has to be {row.value(column)!r:.200} to the letter, and nothing gives the agent those words. "
        f"{remedy}. If they are required, write `{{$in: [WORDS]}}` in `expect`"
    )
