"""Tells the text that an agent words for itself from the text that it has to get right."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stategrade.core.changes import Schema, Table
from stategrade.core.names import is_note_name, is_prose_name, snake_case
from stategrade.episode.keywords import keywords
from stategrade.grading.conditions import Condition, Test
from stategrade.suites.readable import QUANTITY, Text, leaves
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow, linking_columns, open_cells

_SENTENCE = 3  # words
_CODE = re.compile(r"\S*[\d_]\S*")


@dataclass(frozen=True, slots=True)
class GradedFreeText:
    """Text that a task requires to the letter, and that no agent could be expected to word alike."""

    place: str
    advice: str
    columns: Sequence[str]  # those that `free_text` would mend


def free_declared_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Free the wording of the columns that the suite or the task lists, unless `expect` or the user gives it."""
    for table, row, column, value in list(open_cells(schema, rows)):
        if is_declared_free(table, column, context) and not row.is_stated(column):
            if isinstance(value, str) and value and context.said.quotes(value):
                row.conditions.append(Condition(column, _contains(value), {"$contains": value}))
            elif row.before is None:
                row.conditions.append(any_wording(column))
            elif value:
                _require_a_write(table, row, column)


def any_wording(column: str) -> Condition:
    return Condition(column, None, "any wording")


def is_declared_free(table: Table, column: str, context: TaskContext) -> bool:
    return column in table.free_text or (table.name, column) in context.rules.free_text


def settle_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> GradedFreeText | None:
    """Free the free text that an insert leaves out, and return any other."""
    graded: dict[str, tuple[RequiredRow, str]] = {}
    for table, row, column, value in list(open_cells(schema, rows)):
        if not may_hold_prose(table, column) or not isinstance(value, str | None):
            continue
        cell = _Text(table, column, value, context)
        if row.is_stated(column):
            is_refused = not row.is_moved and cell.is_a_sentence_of_its_own
        elif (row.is_left_out(column) and cell.is_free) or (row.before is None and cell.is_optional):
            row.conditions.append(any_wording(column))
            continue
        elif not (is_refused := cell.is_own_words) and (doubt := cell.doubt()):
            row.doubts[column] = doubt
        if is_refused:
            row.doubts[column] = Doubt(_graded_advice(table, row, column), lambda other: bool(other))
            graded.setdefault(f"{table.name}.{column}", (row, column))
    return _gathered(graded) if graded else None


def may_hold_prose(table: Table, column: str) -> bool:
    is_text = table.columns[column] in ("text", "any")
    return is_text and column not in {*table.key, *table.coded, *table.generated, *linking_columns(table)}


def is_free_by_name(table: Table, column: str, context: TaskContext) -> bool:
    """Return whether the column's name, its values at the start and the tools all let it be free text."""
    if not may_hold_prose(table, column) or not is_prose_name(column):
        return False
    parameters = (tool.parameters.get("properties", {}).get(column) for tool in context.suite.tools)
    has_choices = any(word in str(parameter) for parameter in parameters for word in ("'enum'", "'const'", "'$ref'"))
    return not has_choices and not holds_codes(column, context.sample(table.name, column))


def holds_codes(column: str, values: Sequence[Any]) -> bool:
    """Return whether a column's values are single words or codes. A note may be one word and still be free."""
    texts = [str(value) for value in values if value != ""]
    is_code = _CODE.fullmatch if is_note_name(column) else lambda text: len(text.split()) == 1
    return bool(texts) and all(map(is_code, texts))


def is_prose(value: Any, words: int = _SENTENCE) -> bool:
    if not isinstance(value, str) or value[:1] in ("{", "["):
        return False
    return sum(word.strip(".,:;!?'\"()").isalpha() for word in value.split()) >= words


def undeclared_advice(table: Table, column: str) -> str:
    return (
        f"{table.name}.{column} may be free text, and only its wording is in question. If it is, add "
        f"`free_text: [{table.name}.{column}]` to suite.yaml or to the task, and if not, give its value in `expect`"
    )


class _Text:
    """One required text, and the evidence of where it came from."""

    def __init__(self, table: Table, column: str, value: str | None, context: TaskContext) -> None:
        self._table, self._column, self._value, self._context = table, column, value or "", context
        self._is_named = is_free_by_name(table, column, context) and not _CODE.fullmatch(self._value)
        self._argument, self._typed = self._source()

    @property
    def is_free(self) -> bool:
        """Whether it is free where an insert leaves it out."""
        if self._is_named and not self._value:
            return True
        is_worded = self._typed is not None and (is_note_name(self._column) or len(self._typed.split()) > 1)
        return (self._is_named and is_worded) or self.is_own_words

    @property
    def is_optional(self) -> bool:
        """Whether the solution leaves empty a text that its tools let an agent give."""
        calls = self._context.play.calls if self._context.play and self._is_named and not self._value else ()
        tools = {tool.name: tool for tool in self._context.suite.tools} if calls else {}
        return any(
            is_prose_name(name) and not call.step.arguments.get(name)
            for call in calls
            if any(change.table == self._table.name for change in call.result.changes or ())
            for name in tools[call.step.tool].parameters.get("properties", {})
        )

    @property
    def is_own_words(self) -> bool:
        """Whether the solution typed it, and an agent has nowhere to copy it from."""
        if self._typed is None or QUANTITY.fullmatch(self._typed):
            return False
        if self._is_named or is_prose_name(self._argument):
            is_a_note = is_note_name(self._argument) and not _CODE.fullmatch(self._typed)
            return (is_a_note or is_prose(self._typed, 2)) and not self._can_be_copied(self._typed)
        return is_prose(self._typed) and not self._can_be_copied(self._typed) and not self._has_its_words(self._typed)

    @property
    def is_a_sentence_of_its_own(self) -> bool:
        """Whether even a value in `expect` cannot be meant to the letter."""
        if self._context.play is not None:
            return self.is_own_words and is_prose(self._typed)
        return self._is_named and is_prose(self._value, _SENTENCE + 1) and not self._can_be_copied(self._value)

    def doubt(self) -> Doubt | None:
        """Return a doubt where other words might do as well."""
        advice, typed = undeclared_advice(self._table, self._column), self._typed
        if not self._value:
            return Doubt(advice, lambda other: is_prose(other, 2)) if self._is_named else None
        if typed is None or not (self._is_named or is_prose(typed, 2)) or self._is_dictated(typed):
            return None
        if self._is_named:
            return Doubt(advice, lambda other: is_prose(other, min(2, len(typed.split()))) or _alike(other, typed))
        if self._can_be_copied(typed):  # a name or an address, which another must not replace
            return Doubt(advice, lambda other: keywords(typed) <= keywords(str(other))) if self._is_title else None
        may_differ = self._is_title or not self._has_its_words(typed)
        return Doubt(advice, lambda other: is_prose(other, 2)) if may_differ else None

    @property
    def _is_title(self) -> bool:
        return snake_case(self._column).rpartition("_")[2] == "title"

    def _source(self) -> tuple[str, str | None]:
        """Return the argument that gave the text, and the part of the text that it gave."""
        play, value = self._context.play, self._value
        if play is None or not value:
            return "", None
        for call in reversed(play.calls_up_to(self._table.name, self._column, value)):
            texts = [(name, given.strip()) for name, given in call.arguments if isinstance(given, str)]
            for name, given in sorted(texts, key=lambda pair: pair[1] != value):
                if given == value or (is_prose_name(name) and is_prose(given, 2) and given in value):
                    return name, given
                if "'{}'".format(value.replace("'", "''")) in given:  # in a statement
                    return "", value
        return "", None

    def _can_be_copied(self, text: str) -> bool:
        return self._is_recorded(text) or any(source.has(text) for source in (self._context.said, *self._sources))

    def _has_its_words(self, text: str) -> bool:
        """An address may be put together from its parts."""
        return keywords(text) <= self._context.said.words().union(*(source.words() for source in self._sources))

    def _is_dictated(self, text: str) -> bool:
        is_offered = len(text.split()) == 1 and any(source.has(text) for source in self._sources[:2])
        is_quoted = any(source.quotes(text) for source in (self._context.said, *self._sources))
        return is_offered or is_quoted or (self._is_recorded(text) and not is_note_name(self._column))

    def _is_recorded(self, text: str) -> bool:
        own_rows = leaves([*map(list, self._context.rules.start.values())])
        return text in own_rows or text in self._context.sample(self._table.name, self._column)

    @cached_property
    def _sources(self) -> list[Text]:
        return self._context.written_sources(self._table.name, self._column, self._value)


def _contains(text: str) -> Test:
    return lambda other: isinstance(other, str) and text.casefold().rstrip(".") in other.casefold()


def _alike(other: Any, text: str) -> bool:
    return isinstance(other, str) and other.casefold().strip(" .!") == text.casefold().strip(" .!")


def _require_a_write(table: Table, row: RequiredRow, column: str) -> None:
    """Any new wording will do, as long as it keeps what the solution keeps of the old text."""
    old, new = (row.before or {}).get(column), row.value(column)
    kept = str(old) if old and str(old) in str(new) else ""
    shown = f"other text that still has {kept!r}" if kept else "other text"
    row.conditions.append(Condition(column, lambda value: bool(value) and value != old and kept in str(value), shown))
    graded = ((name, value) for name, value in (row.before or {}).items() if name not in {column, *table.ignored})
    if any(value != row.value(name) for name, value in graded):
        advice = (
            f"the solution also writes {table.name}.{column}, and this attempt left it as it was. In `expect`, give it "
            "`{$any: true}` if that is fine, and a condition such as `$matches` if it is not"
        )
        row.doubts[column] = Doubt(advice, lambda value: value == old)


def _gathered(graded: dict[str, tuple[RequiredRow, str]]) -> GradedFreeText:
    row = next(iter(graded.values()))[0]
    advice = ". Also, ".join(other.doubts[column].advice for other, column in graded.values())
    unstated = [name for name, (other, column) in graded.items() if not other.is_stated(column)]
    return GradedFreeText(row.place, advice, unstated)


def _graded_advice(table: Table, row: RequiredRow, column: str) -> str:
    name = f"{table.name}.{column}"
    remedy = "In `expect`, give it `{$any: true}` or `{$contains: WORDS}`"
    if not row.is_stated(column):
        remedy = f"Add `free_text: [{name}]` to suite.yaml or to the task"
    return (
        f"{name} has to be {row.value(column)!r:.200} to the letter, and nothing gives the agent those words. "
        f"{remedy}. If they are required, write `{{$in: [WORDS]}}` in `expect`"
    )
