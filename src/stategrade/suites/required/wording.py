"""Weighs the evidence of whether an agent words a text for itself, or has to get it right."""

import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from stategrade.core.changes import Table
from stategrade.core.names import is_note_name, is_prose_name, snake_case
from stategrade.episode.users.keywords import keywords
from stategrade.grading.conditions import Test
from stategrade.suites.readable import QUANTITY, Text, leaves
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import linking_columns
from stategrade.suites.required.solution import written_cells

_SENTENCE = 3  # words
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u2013\u2014", "''" + '"' * 5 + "--")
_CODE = re.compile(r"\S*[\d_]\S*")
_NAMES_A_FACT = re.compile(r"(^|_)(\w*name|address|addr|street|line|city|town|region|state|country|company)_?\d?$")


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


def folded(text: Any) -> str:
    """Return the text without what a faithful copy may change: case, spacing, curly quotes and a full stop."""
    return " ".join(str(text).casefold().translate(_PLAIN_MARKS).split()).strip(" .,;!")


def has_words(text: Any, part: str) -> bool:
    return text is not None and bool(re.search(rf"(?<!\w){re.escape(folded(part))}(?!\w|(?<=\d)[.,]\d)", folded(text)))


def shares_most_words(text: str, other: Any) -> bool:
    return 2 * len(keywords(text) & keywords(str(other))) >= len(keywords(text)) > 0


def echoes_another_cell(table: Table, column: str, value: str, context: TaskContext) -> bool:
    """Return whether the solution only repeats here what the user gave for another column, such as a title."""
    text, name = folded(value), snake_case(column).rpartition("_")[2]
    if not text or name in ("subject", "title") or context.play is None:
        return False
    request = folded(context.task.request)
    if re.search(rf"\b{re.escape(name.removesuffix('s'))}[^.?!\"']{{0,40}}[\"']?{re.escape(text)}", request):
        return False
    cells = written_cells(context.play.changes)
    return any(
        folded(other) == text for t, c, other in cells if isinstance(other, str) and (t, c) != (table.name, column)
    )


def _is_a_like_title(title: str, other: Any) -> bool:
    ours, theirs = keywords(title), keywords(str(other or ""))
    return bool(theirs) and (ours <= theirs or (theirs < ours and not re.search(r"\d", title)))


class Wording:
    """One required text, and where it came from."""

    def __init__(self, table: Table, column: str, value: str | None, context: TaskContext, old: Any = None) -> None:
        self._old = str(old or "")
        self._table, self._column, self._value, self._context = table, column, value or "", context
        self.is_named = is_free_by_name(table, column, context) and not _CODE.fullmatch(self._value)
        self._argument, self._typed = self._source()

    @cached_property
    def quotes(self) -> list[str]:
        """The parts of it that the user dictates: all of it, if they set it apart or it is a code of theirs."""
        said, value = self._context.said, self._value
        if value and (said.quotes(value) or (_CODE.fullmatch(value) and said.has(value))):
            return [value]
        return [quote for quote in self._context.quotes if has_words(value, quote)]

    @property
    def is_a_copy(self) -> bool:
        """Whether the solution's tool or statement took it from a record."""
        return bool(self._value) and self._typed is None and self._is_recorded(self._value)

    @property
    def is_free(self) -> bool:
        """Whether it is free where an insert leaves it out."""
        if self._typed is None:
            return self.is_named and not self._value and not self._is_to_stay_empty
        if self._is_given(self._typed):
            return False
        if self.is_named:
            return is_note_name(self._column) or len(self._typed.split()) > 1
        return self.is_own_words

    @property
    def is_optional(self) -> bool:
        """Whether the solution leaves empty a text that its tools let an agent give."""
        is_open = self.is_named and not self._value and not self._is_to_stay_empty
        calls = self._context.play.calls if self._context.play and is_open else ()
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
        typed = self._typed
        if typed is None or QUANTITY.fullmatch(typed) or self._is_a_fact or self._can_be_copied(typed):
            return False
        if self._old and keywords(typed) - keywords(self._old) <= self._context.said.words():
            return False  # an edit that the user spells out
        if self.is_named or is_prose_name(self._argument):
            return is_prose(typed, 2) or (is_note_name(self._argument) and not _CODE.fullmatch(typed))
        known = self._context.said.words().union(*(source.words() for source in self._sources))
        return is_prose(typed) and 2 * len(keywords(typed) & known) < len(keywords(typed))

    @property
    def is_a_sentence_of_its_own(self) -> bool:
        """Whether even a value in `expect` cannot be meant to the letter."""
        if self._context.play is not None:
            return self.is_own_words and is_prose(self._typed)
        return self.is_named and is_prose(self._value, _SENTENCE + 1) and not self._can_be_copied(self._value)

    def other_wordings(self) -> Test | None:
        """Return a test of the other texts that might do as well, if any might."""
        typed = self._typed
        if not self._value:
            return (lambda other: is_prose(other, 2)) if self.is_named and not self._is_to_stay_empty else None
        is_title = snake_case(self._column).endswith("title")
        if typed is None or not (self.is_named or is_title or is_prose(typed, 2)):
            return None
        if self.is_named and echoes_another_cell(self._table, self._column, self._value, self._context):
            return lambda other: True
        if self.quotes:
            is_copy = self._context.said.quotes(self._value)
            return None if is_copy else lambda other: all(has_words(other, quote) for quote in self.quotes)
        if self._is_given(typed):
            return None
        if self.is_named:
            return lambda other: is_prose(other, min(2, len(typed.split()))) or folded(other) == folded(typed)
        if self._can_be_copied(typed):  # such as a name, which another must not replace
            return partial(_is_a_like_title, typed) if is_title else None
        if self._is_a_fact:  # such as an address that was tidied up
            numbers = re.findall(r"\d+", typed)
            return lambda other: shares_most_words(typed, other) and re.findall(r"\d+", str(other)) == numbers
        return lambda other: is_prose(other, 2)

    @property
    def _is_to_stay_empty(self) -> bool:
        name = re.escape(snake_case(self._column).rpartition("_")[2].removesuffix("s"))
        asked = rf"\b{name}s? (\w+ )?(empty|blank)\b|\b(no|without( an?y?)?) {name}"
        return bool(re.search(asked, self._context.task.request, re.IGNORECASE))

    @property
    def _is_a_fact(self) -> bool:
        return bool(_NAMES_A_FACT.search(snake_case(self._column)))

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

    def _is_given(self, text: str) -> bool:
        """Return whether it is a choice that the tools or the policy offer, or a text that is there to be copied."""
        if is_note_name(self._column):
            return self._sources[0].quotes(text) and is_prose(text, 2)
        is_offered = len(text.split()) <= _SENTENCE and any(source.has(text) for source in self._sources[:2])
        return is_offered or self._is_recorded(text) or any(source.quotes(text) for source in self._sources)

    def _is_recorded(self, text: str) -> bool:
        own_rows = leaves([*map(list, self._context.rules.start.values())])
        return text in own_rows or text in self._context.sample(self._table.name, self._column)

    @cached_property
    def _sources(self) -> list[Text]:
        """The policy and the tools' descriptions come first."""
        return self._context.written_sources(self._table.name, self._column, self._value)
