"""Judge whether an agent may word a text as it likes, or must reproduce it."""

import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from stategrade.core.changes import Table
from stategrade.core.column_names import is_note_name, is_prose_name, to_snake_case
from stategrade.episode.users.keywords import extract_keywords
from stategrade.grading.conditions import Predicate
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.encoded import iter_prose_spans
from stategrade.suites.required.rows import get_link_columns
from stategrade.suites.required.solution import iter_written_cells
from stategrade.suites.text_search import QUANTITY, SearchableText, iter_leaves

_SHORTEST_SENTENCE = 3  # words
_TO_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u2013\u2014", "''" + '"' * 5 + "--")
_CODE = re.compile(r"\S*[\d_]\S*")
_NAME_OR_ADDRESS_COLUMN = re.compile(
    r"(^|_)(\w*name|address|addr|street|line|city|town|region|state|country|company)_?\d?$"
)


class Wording:
    """Analyzes one required text, and where the solution got it from."""

    def __init__(self, table: Table, column: str, value: str | None, context: TaskContext, old: Any = None) -> None:
        self._old = str(old or "")
        self._value = value or ""
        self._table, self._column, self._context = table, column, context
        self._is_free_by_name = is_free_by_name(table, column, context) and not _CODE.fullmatch(self._value)
        self._argument, self._typed = self._find_argument()

    @cached_property
    def quotes(self) -> list[str]:
        """Return the parts of the text that the user dictates.

        That is the whole text if the user quotes it, or if it is a code that the user gives.
        """
        said, value = self._context.said, self._value
        if value and (said.quotes(value) or (_CODE.fullmatch(value) and said.has(value))):
            return [value]
        return [quote for quote in self._context.quotes if has_words(value, quote)]

    @property
    def is_a_copy(self) -> bool:
        """Return whether the solution's tool or SQL statement copied the text from a record."""
        return bool(self._value) and self._typed is None and self._is_recorded(self._value)

    @property
    def is_free(self) -> bool:
        """Return whether any wording is allowed when an insert leaves the column out."""
        if self._typed is None:
            return self._is_free_by_name and not self._value and not self._must_stay_empty
        if self._is_given(self._typed):
            return False
        if self._is_free_by_name:
            return is_note_name(self._column) or len(self._typed.split()) > 1
        return self.is_own_words

    @property
    def is_optional(self) -> bool:
        """Return whether the solution leaves the text empty, although its tools let an agent give one."""
        is_open = self._is_free_by_name and not self._value and not self._must_stay_empty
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
        """Return whether the solution typed the text, and an agent has nowhere to copy it from."""
        typed = self._typed
        if typed is None or QUANTITY.fullmatch(typed) or self._is_name_or_address or self._can_be_copied(typed):
            return False
        if self._old and extract_keywords(typed) - extract_keywords(self._old) <= self._context.said.words():
            return False  # an edit that the user spells out
        if self._is_free_by_name or is_prose_name(self._argument):
            return is_prose(typed, 2) or (is_note_name(self._argument) and not _CODE.fullmatch(typed))
        known = self._context.said.words().union(*(source.words() for source in self._sources))
        return is_prose(typed) and 2 * len(extract_keywords(typed) & known) < len(extract_keywords(typed))

    @property
    def is_invented_sentence(self) -> bool:
        """Return whether the text is an invented sentence, which even `expect` cannot mean to require exactly."""
        if self._context.play is not None:
            return self.is_own_words and is_prose(self._typed)
        return (
            self._is_free_by_name
            and is_prose(self._value, _SHORTEST_SENTENCE + 1)
            and not self._can_be_copied(self._value)
        )

    def build_other_wordings_test(self) -> Predicate | None:
        """Return a test for the other texts that might be correct too, or None if only this one is."""
        typed = self._typed
        if not self._value:
            return (lambda other: is_prose(other, 2)) if self._is_free_by_name and not self._must_stay_empty else None
        is_title = to_snake_case(self._column).endswith("title")
        if typed is None or not (self._is_free_by_name or is_title or is_prose(typed, 2)):
            return None
        if self._is_free_by_name and echoes_another_cell(self._table, self._column, self._value, self._context):
            return lambda other: True
        if self.quotes:
            is_copy = self._context.said.quotes(self._value)
            return None if is_copy else lambda other: all(has_words(other, quote) for quote in self.quotes)
        if self._is_given(typed):
            return None
        if self._is_free_by_name:
            return lambda other: (
                is_prose(other, min(2, len(typed.split()))) or normalize_text(other) == normalize_text(typed)
            )
        if self._can_be_copied(typed):  # such as a name, which must not be replaced by another
            return partial(_is_similar_title, typed) if is_title else None
        if self._is_name_or_address:  # such as an address that was tidied up
            numbers = re.findall(r"\d+", typed)
            return lambda other: shares_most_words(typed, other) and re.findall(r"\d+", str(other)) == numbers
        return lambda other: is_prose(other, 2)

    @property
    def _must_stay_empty(self) -> bool:
        """Return whether the request asks to leave the column empty."""
        name = re.escape(to_snake_case(self._column).rpartition("_")[2].removesuffix("s"))
        asked = rf"\b{name}s? (\w+ )?(empty|blank)\b|\b(no|without( an?y?)?) {name}"
        return bool(re.search(asked, self._context.task.request, re.IGNORECASE))

    @property
    def _is_name_or_address(self) -> bool:
        """Return whether the column is named like a name or a part of an address."""
        return bool(_NAME_OR_ADDRESS_COLUMN.search(to_snake_case(self._column)))

    def _find_argument(self) -> tuple[str, str | None]:
        """Return the argument that gave the text, and the part of the text that it gave."""
        play, value = self._context.play, self._value
        if play is None or not value:
            return "", None
        for call in reversed(play.get_calls_until_write(self._table.name, self._column, value)):
            texts = [(name, given.strip()) for name, given in call.arguments if isinstance(given, str)]
            for name, given in sorted(texts, key=lambda pair: pair[1] != value):
                if given == value or (is_prose_name(name) and is_prose(given, 2) and self._holds(given)):
                    return name, given
                if "'{}'".format(value.replace("'", "''")) in given:  # quoted in a SQL statement
                    return "", value
        return "", None

    def _holds(self, prose: str) -> bool:
        """Return whether the text has the prose, which may be escaped or wrapped unless the user gives it."""
        if prose in self._value:
            return True
        is_given = self._context.said.has(prose) or any(has_words(prose, quote) for quote in self._context.quotes)
        return not is_given and any(iter_prose_spans(prose, self._value))

    def _can_be_copied(self, text: str) -> bool:
        return self._is_recorded(text) or any(source.has(text) for source in (self._context.said, *self._sources))

    def _is_given(self, text: str) -> bool:
        """Return whether the text is a choice that the tools or the policy offer, or is there to be copied."""
        if is_note_name(self._column):
            return self._sources[0].quotes(text) and is_prose(text, 2)
        is_offered = len(text.split()) <= _SHORTEST_SENTENCE and any(source.has(text) for source in self._sources[:2])
        return is_offered or self._is_recorded(text) or any(source.quotes(text) for source in self._sources)

    def _is_recorded(self, text: str) -> bool:
        """Return whether the text is in the database at the start."""
        own_rows = iter_leaves([*map(list, self._context.rules.start.values())])
        return text in own_rows or text in self._context.sample(self._table.name, self._column)

    @cached_property
    def _sources(self) -> list[SearchableText]:
        """Return the texts that the agent can read. The first is the policy, and the second the tool descriptions."""
        return self._context.list_readable_sources(self._table.name, self._column, self._value)


def may_hold_prose(table: Table, column: str) -> bool:
    """Return whether the column holds text, and is not a key, a link or limited to codes."""
    is_text = table.columns[column] in ("text", "any")
    return is_text and column not in {*table.key, *table.coded, *table.generated, *get_link_columns(table)}


def is_free_by_name(table: Table, column: str, context: TaskContext) -> bool:
    """Return whether the column is named like free text, and neither its values nor the tools suggest codes."""
    if not may_hold_prose(table, column) or not is_prose_name(column):
        return False
    parameters = (tool.parameters.get("properties", {}).get(column) for tool in context.suite.tools)
    has_choices = any(word in str(parameter) for parameter in parameters for word in ("'enum'", "'const'", "'$ref'"))
    return not has_choices and not holds_codes(column, context.sample(table.name, column))


def holds_codes(column: str, values: Sequence[Any]) -> bool:
    """Return whether all the values are single words or codes. In a column of notes, a plain word is not a code."""
    texts = [str(value) for value in values if value != ""]
    is_code = _CODE.fullmatch if is_note_name(column) else lambda text: len(text.split()) == 1
    return bool(texts) and all(map(is_code, texts))


def is_prose(value: Any, words: int = _SHORTEST_SENTENCE) -> bool:
    """Return whether the value is text with at least that many plain words, and is not JSON."""
    if not isinstance(value, str) or value[:1] in ("{", "["):
        return False
    return sum(word.strip(".,:;!?'\"()").isalpha() for word in value.split()) >= words


def normalize_text(text: Any) -> str:
    """Remove what a faithful copy may change: case, spacing, curly quotes and punctuation at the ends."""
    return " ".join(str(text).casefold().translate(_TO_ASCII_PUNCTUATION).split()).strip(" .,;!")


def has_words(text: Any, part: str) -> bool:
    """Return whether `part` appears in the text as whole words, after both are normalized."""
    return text is not None and bool(
        re.search(rf"(?<!\w){re.escape(normalize_text(part))}(?!\w|(?<=\d)[.,]\d)", normalize_text(text))
    )


def shares_most_words(text: str, other: Any) -> bool:
    """Return whether `other` has at least half of the text's keywords."""
    return 2 * len(extract_keywords(text) & extract_keywords(str(other))) >= len(extract_keywords(text)) > 0


def echoes_another_cell(table: Table, column: str, value: str, context: TaskContext) -> bool:
    """Return whether the solution only repeats here what the user gave for another column, such as a title."""
    text, name = normalize_text(value), to_snake_case(column).rpartition("_")[2]
    if not text or name in ("subject", "title") or context.play is None:
        return False
    request = normalize_text(context.task.request)
    if re.search(rf"\b{re.escape(name.removesuffix('s'))}[^.?!\"']{{0,40}}[\"']?{re.escape(text)}", request):
        return False
    cells = iter_written_cells(context.play.changes)
    return any(
        normalize_text(other) == text
        for t, c, other in cells
        if isinstance(other, str) and (t, c) != (table.name, column)
    )


def _is_similar_title(title: str, other: Any) -> bool:
    """Return whether `other` has all the title's keywords, or only some of them if the title has no number."""
    ours, theirs = extract_keywords(title), extract_keywords(str(other or ""))
    return bool(theirs) and (ours <= theirs or (theirs < ours and not re.search(r"\d", title)))
