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

_ASKS = re.compile(r"\b(write|jot|mention|describe|explain|remember|record (that|why)|say (that|why))\b", re.IGNORECASE)
_CODE_IN_TEXT = re.compile(r"(?<![\w.-])(?=[\w-]*\d)\w+(?:-\w+)*+(?![.,:]\d)")
_SHORTEST_CODE = 4  # characters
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
                _free_in_old_row(table, row, column, text.quotes, context)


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
    is_asked = (bool(row.value(column)) or context.play is None) and _is_asked_for(table, column, context)
    codes = _users_codes(row, column, context)
    required = [*quotes, *(codes if is_asked else ())]

    def test(value: Any) -> bool:
        is_there = bool(str(value or "").strip()) or not is_asked
        return is_there and _has_all(value, required) and not any(_miscopies(value, code) for code in codes)

    shown = _shown(required or codes) if required or codes else "some text" if is_asked else "any wording"
    row.conditions.append(Condition(column, test if quotes or codes or is_asked else None, shown))


def _users_codes(row: RequiredRow, column: str, context: TaskContext) -> list[str]:
    """Return the codes and long numbers that the user gives, and that the row holds only in this text."""
    elsewhere = " ".join(str(value) for name, value in (row.after or {}).items() if name != column)
    old = (row.before or {}).get(column)
    shortest = _SHORTEST_CODE if old is None else 2  # in an edit, a number is likely to be the point
    codes = (code for code in _CODE_IN_TEXT.findall(str(row.value(column) or "")) if len(code) >= shortest)
    return [code for code in codes if context.said.has(code) and not has_words(f"{elsewhere} {old}", code)]


def _miscopies(value: Any, code: str) -> bool:
    """Return whether the text lacks the code, and has another of the same form."""
    forms = {re.sub(r"\d", "0", other.casefold()) for other in _CODE_IN_TEXT.findall(str(value or ""))}
    return not has_words(value, code) and re.sub(r"\d", "0", code.casefold()) in forms


def _has_all(value: Any, parts: Sequence[str]) -> bool:
    """A part that is only there after a "not" says the opposite."""
    return all(
        has_words(value, part) and not any(has_words(value, f"{word} {part}") for word in ("not", "no", "never"))
        for part in parts
    )


def _is_asked_for(table: Table, column: str, context: TaskContext) -> bool:
    """Return whether the text is the point of its row, and not a remark on the side that may be left out."""
    own, of_table = (snake_case(name).rpartition("_")[2] for name in (column, table.name.rpartition(".")[2]))
    is_only_text = sum(may_hold_prose(table, other) and is_prose_name(other) for other in table.columns) == 1
    is_a_table_of_texts = is_only_text and is_prose_name(re.sub("s$", "", of_table))
    request = context.task.request
    return is_a_table_of_texts or bool(keywords(own) & keywords(request) or (is_only_text and _ASKS.search(request)))


def _free_in_old_row(table: Table, row: RequiredRow, column: str, quotes: list[str], context: TaskContext) -> None:
    old, new = str((row.before or {}).get(column) or ""), str(row.value(column) or "")
    edits = f"the solution edits {table.name}.{column}, and this attempt edits it in another way; give it a condition"
    if not new:
        row.conditions.append(Condition(column, lambda value: not value and bool(old), row.value(column)))
        return
    if old and set(re.findall(r"\w+", folded(new))) <= set(re.findall(r"\w+", folded(old))):  # it only cuts
        gone = keywords(old) - keywords(new)
        row.conditions.append(equal_to(table, column, new))
        row.doubts[column] = Doubt(edits, lambda v: _is_an_edit(new, str(v)) and not gone <= keywords(str(v)))
        return
    parts = [*[old] * bool(old and old in new), *quotes, *_users_codes(row, column, context)]

    def is_rewritten(value: Any) -> bool:
        return folded(value or "") not in ("", folded(old)) and _has_all(value, parts)

    shown = "other text" + f", which has {parts}" * bool(parts)
    if old and old not in new and _is_an_edit(old, new):
        row.conditions.append(
            Condition(column, lambda value: is_rewritten(value) and _is_an_edit(old, str(value)), shown)
        )
        row.doubts[column] = Doubt(edits, is_rewritten)
        return
    row.conditions.append(Condition(column, is_rewritten, shown))
    graded = ((name, value) for name, value in (row.before or {}).items() if name not in {column, *table.ignored})
    if not quotes and any(value != row.value(name) for name, value in graded):
        advice = (
            f"the solution also writes {table.name}.{column}, and this attempt left it as it was. In `expect`, give it "
            "`{$any: true}` if that is fine, and a condition such as `$matches` if it is not"
        )
        row.doubts[column] = Doubt(advice, lambda value: (value or "") == old)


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
