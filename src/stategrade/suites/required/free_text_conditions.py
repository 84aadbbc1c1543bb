"""Build the conditions on a text whose wording is free.

Such a text must still contain what the user dictates, and keep what the solution keeps of the old text. "Free text" in
docs/grading.md lists the rules.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from operator import ne
from typing import Any

from stategrade.core.changes import Table
from stategrade.core.column_names import is_note_name, is_prose_name, to_snake_case
from stategrade.episode.users.keywords import extract_keywords
from stategrade.grading.conditions import Condition, Predicate
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow
from stategrade.suites.required.solution import iter_written_cells
from stategrade.suites.required.wording import (
    echoes_another_cell,
    has_words,
    is_prose,
    may_hold_prose,
    normalize_text,
    shares_most_words,
)
from stategrade.suites.text_search import QUANTITY

Fact = tuple[str, str]  # a kind such as "date", and the normalized text

_MONTHS = "january|february|march|april|may(?= \\d)|june|july|august|september|october|november|december"
_FACT = re.compile(
    r"(?<![\w.,:/-])(?:(?P<date>\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})|(?P<time>\d\d?:\d\d)"
    r"|(?P<number>\d++(?:[.,]\d++)*+)|(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day)"
    rf"|(?P<month>{_MONTHS}))(?![\w-])"
)


# These are searched in the normalized request.
_ASKS_FOR_TEXT = re.compile(
    r"\b(write|jot|mention|describe|explain|remember|justif\w+|(record|say|document|log) (that|why))\b"
)
_MAY_ASK_FOR_TEXT = re.compile(rf"{_ASKS_FOR_TEXT.pattern}|(^|[.,;] |and |please )note\b")
_BEFORE_A_FIELD = (
    r"\b(add|leave|put|with|give|giving|include|record|enter|set|update|change|replace|correct|amend|fix|edit|make"
    r"|attach|state|append|log|write|remove|clear|delete|shorten|fill|post|send|use|needs?|to|in|into|from|as|under)"
    r"( [\w']+){0,3} "
)
_AFTER_A_FIELD = r"(\s*[:=\"']| (is|was|should|must|saying|that says|to say|on|to|field)\b)"
_ASKS_TO_PASS_ON = re.compile(
    r"\b((put|take|mark) down|record|warn|tell|remind|inform|ask(ing)?|let (\w+ ){1,2}know)\b"
)
_ASKS_TO_REPLACE = re.compile(r"\b(set|change|replace|overwrite)\b[^.?!]{0,80} (to|with) $|\b(reads?|should say) $")
_GIVES_A_NAME = re.compile(r"\b(called|named|titled|rename\b[^.?!]{0,80} to) $")
_ASKS_TO_REWRITE = re.compile(r"\b(shorten|summari[sz]e|condense|reword|rephrase)\b")

# These match the last word of a column's or a table's name.
_CONTENT_COLUMN = re.compile(r"subject|title|body|message|text|content|instructions?")
_MESSAGE_NAME = re.compile(r"body|message|text|e?mail|reply|replie|sms|notification|outbox|post")

# These are searched in the text itself.
_NEGATION = re.compile(r"\b(not|no|never)\b|n't\b")
_NEGATED_WORD = re.compile(r"\bnot (to )?\w+", re.IGNORECASE)
_CODE = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+|(?<![\w.-])(?=[\w-]*\d)\w+(?:-\w+)*+(?![.,:]\d)")
_WORD = re.compile(r"\w+(?:[.,]\d+)*")
_SENTENCE_END = re.compile(r"(?<=[.!?;\n])\s+")

_SHORTEST_CODE = 4  # characters
_LONG_ENOUGH_TO_EDIT = 6  # words
_MOSTLY_THE_SAME = 0.6  # the share of words that an edit keeps


class FreeText:
    """Collects the tests for one free-text cell.

    An attempt that misses a *must* test fails. If it misses only a *should* test, its verdict is in doubt.
    """

    def __init__(self, table: Table, row: RequiredRow, column: str, context: TaskContext) -> None:
        self._table, self._row, self._column, self._context = table, row, column, context
        self._old = str((row.before or {}).get(column) or "")
        self._new = str(row.value(column) or "")
        self._added = self._new.replace(self._old, "", 1) if self._old in self._new else self._new
        self._request = normalize_text(context.task.request)
        self._musts: list[Predicate] = []
        self._shoulds: list[Predicate] = []
        self._shown: list[str] = []

    def require(self, quotes: Sequence[str]) -> None:
        """Add the cell's condition to its row. `quotes` are words that the user is known to dictate."""
        if self._row.before is None:
            self._add_new_row_tests(quotes)
        elif not self._new:
            self._must(lambda value: not value, "no text")
        elif (
            self._old
            and _split_words(self._new) <= _split_words(self._old)
            and not _ASKS_TO_REWRITE.search(self._request)
        ):
            self._add_removal_tests()
        else:
            self._add_update_tests(quotes)
        musts, every = self._musts, [*self._musts, *self._shoulds]
        test = (lambda value: all(test(value) for test in every)) if every else None
        self._row.conditions.append(Condition(self._column, test, ", ".join(self._shown) or "any wording"))
        if self._shoulds:
            advice = (
                f"{self._table.name}.{self._column} is free text, and this attempt's may not say what the solution's "
                "does. In `expect`, give it a condition such as `{$contains: WORDS}`, or `{$any: true}`"
            )
            self._row.doubts[self._column] = Doubt(advice, lambda value: all(test(value) for test in musts))

    def _add_new_row_tests(self, quotes: Sequence[str]) -> None:
        is_asked = (bool(self._new) or self._context.play is None) and self._is_asked_for()
        if is_asked:
            self._must(lambda value: bool(normalize_text(value or "")), "some text")
        elif self._new and self._may_be_asked_for():
            self._shoulds.append(lambda value: bool(normalize_text(value or "")))
        self._add_user_word_tests(quotes, is_asked)
        self._add_own_row_test()

    def _add_own_row_test(self) -> None:
        """Keep each text on its own row, where the user's words tell new rows apart, as "hotel" and "train" do."""
        said, words = self._context.said.words(), extract_keywords(self._new)
        counts = self._context.count_words_in_new_rows(self._table.name, self._column)
        own = {word for word in words & said if counts[word] == 1}
        others = {word for word in said if counts[word]} - words

        def is_on_its_row(value: Any) -> bool:
            has = extract_keywords(str(value or ""))
            return bool(own & has) or not others & has

        if own and others:
            self._shoulds.append(is_on_its_row)

    def _add_update_tests(self, quotes: Sequence[str]) -> None:
        """Add the tests for a text that the solution rewrites, extends or edits in an existing row."""
        old, table, row = self._old, self._table, self._row
        others = (name for name in row.before or () if name not in {self._column, *table.ignored})
        is_side_remark = (
            any((row.before or {})[name] != row.value(name) for name in others) and not self._is_asked_for()
        )
        self._shown.append("other text")
        tests = self._shoulds if is_side_remark else self._musts
        tests.append(lambda value: normalize_text(value or "") not in ("", normalize_text(old)))
        dictated = self._add_user_word_tests(quotes, not is_side_remark)
        repeats = _count_repeats(self._new)
        self._shoulds.append(lambda value: _count_repeats(value) <= repeats)  # catches text that was appended twice
        if old and old in self._new:
            self._must(lambda value: _has_in_order(value, old), "which keeps the old")
            if not is_side_remark and (
                given := (extract_keywords(self._added) - extract_keywords(old)) & self._context.said.words()
            ):
                self._shoulds.append(lambda value: 2 * len(given & extract_keywords(str(value))) > len(given))
            self._shoulds.append(lambda value: all(has_words(value, part) for part in _SENTENCE_END.split(old.strip())))
        elif old and _split_words(self._new) <= _split_words(
            old
        ):  # the solution shows only one of many ways to shorten it
            self._shoulds.append(lambda value: _split_words(value) == _split_words(self._new))
        elif old and _is_an_edit(old, self._new):
            self._add_edit_tests()
        elif old and extract_keywords(old) <= extract_keywords(self._new):
            self._must(
                lambda value: extract_keywords(old) <= extract_keywords(str(value or "")), "which keeps the old words"
            )
        elif old and shares_most_words(old, self._new):
            needed = extract_keywords(self._new) & (extract_keywords(old) | self._context.said.words())
            self._shoulds.append(lambda value: needed <= extract_keywords(str(value or "")))
        if old and old not in self._new and normalize_text(self._new) in map(normalize_text, dictated):
            self._must(lambda value: not has_words(value, old), "in place of the old")

    def _add_removal_tests(self) -> None:
        """Add the tests for a text from which the solution only removes words."""
        new, removed = self._new, extract_keywords(self._old) - extract_keywords(self._new)
        self._must(
            lambda v: (
                extract_keywords(new) <= extract_keywords(str(v or "")) and not removed <= extract_keywords(str(v))
            ),
            repr(new),
        )
        self._shoulds.append(lambda value: _split_words(value) == _split_words(new))

    def _add_edit_tests(self) -> None:
        """Add the tests for a text of which the solution edits a part.

        If the user says what must change, nothing else may change. Otherwise a completely new text may be correct too.
        """
        old, new, said = extract_keywords(self._old), extract_keywords(self._new), self._context.said.words()
        kept, added, removed = old & new, (new - old) & said, old - new
        cut_numbers = {word for word in removed if word.isdecimal()}  # as when one is masked or corrected

        def cuts_as_much(value: Any) -> bool:
            has = extract_keywords(str(value))
            return kept <= has and not (removed and removed <= has)

        if not added:
            self._must(lambda value: cut_numbers.isdisjoint(extract_keywords(str(value))), f"like {self._new!r}")
            self._shoulds += [lambda value: _is_an_edit(self._old, str(value or "")), cuts_as_much]
            return
        numbers = {word for word in kept | added if word.isdecimal()}

        def makes_the_edit(value: Any) -> bool:
            has = extract_keywords(str(value or ""))
            stated = extract_keywords(_NEGATED_WORD.sub("", str(value or "")))
            is_made = bool(added & has or cut_numbers) and stated.isdisjoint(cut_numbers or removed & said)
            return is_made and numbers <= has and len(kept - said - has) <= 1

        def says_the_same(value: Any) -> bool:
            has = extract_keywords(str(value))
            negations = (len(_NEGATION.findall(normalize_text(t))) for t in (value, self._new))
            return (added <= has or bool(cut_numbers)) and cuts_as_much(value) and len(set(negations)) == 1

        self._must(makes_the_edit, f"like {self._new!r}")
        self._shoulds.append(says_the_same)

    def _add_user_word_tests(self, quotes: Sequence[str], is_asked: bool) -> list[str]:
        """Add the tests for the user's quotes, facts and codes. Return the texts that the user dictates."""
        added, request = normalize_text(self._added), self._request
        found = re.search(rf"(?<!\w){re.escape(added)}(?!\w)", request) if added else None
        before = request[: found.start()] if found else ""
        is_dictated = found and (before[-1:] in ('"', "'") or (is_asked and _ASKS_TO_REPLACE.search(before)))
        dictated = [self._added.strip()] if is_dictated and not quotes else list(dict.fromkeys(quotes))
        is_an_echo = bool(dictated) and echoes_another_cell(self._table, self._column, self._new, self._context)
        for words in dictated:
            if not is_an_echo and (is_asked or words in self._context.quotes or _CODE.fullmatch(words)):
                self._must(_says(words), f"which has {words!r}")
            else:  # the user may be citing the words, not dictating them
                self._shoulds.append(_says(words))
        if self._context.play and not self._context.play.supplies(self._table.name, self._column, self._new):
            records = (str(text) for text in self._context.sample(self._table.name, self._column) if text != self._old)
            for copied in (text for text in records if is_prose(text) and text in self._added):
                self._must(_says(copied), f"which has {copied!r}")
        if (
            found and is_asked and before.endswith("saying ") and extract_keywords(added)
        ):  # reported speech, not dictation
            self._must(
                lambda value: bool(extract_keywords(added) & extract_keywords(str(value))),
                f"like {self._added.strip()!r}",
            )
        if found and ((is_asked and is_prose(added, 2)) or _GIVES_A_NAME.search(before)):
            self._shoulds.append(lambda value: shares_most_words(added, value))
        if facts := _find_facts(added) & _find_facts(request):
            self._shoulds.append(_replaces_none_of(facts, f"{request} {normalize_text(self._old)} {added}"))
        for code in self._find_user_codes():
            self._shoulds.append(_has_no_substitute_for(code, _has_same_form, self._context))
            if self._context.play is not None:
                is_wrong = _has_same_form if is_asked else _is_typo_of
                self._must(_has_no_substitute_for(code, is_wrong, self._context), f"with {code}")
                if is_asked:
                    self._shoulds.append(_has_the_digits_of(code))
        return dictated

    def _find_user_codes(self) -> list[str]:
        """Return the codes and long numbers that the user gives, and that the solution writes nowhere else."""
        text = self._added if self._context.play else self._context.task.request
        codes = [c for c in _CODE.findall(text) if len(c) >= _SHORTEST_CODE and not QUANTITY.fullmatch(c)]
        if not (codes := [code for code in codes if self._context.said.has(code)]):
            return []
        cells = iter_written_cells(self._context.play.changes if self._context.play else ())
        others = [value for table, column, value in cells if (table, column) != (self._table.name, self._column)]
        stated = [(e.values, e.where) for end in self._context.rules.end_states for e in end.expect or ()]
        elsewhere = f"{others or stated} {self._row.before}"
        return [code for code in codes if not has_words(elsewhere, code)]

    def _is_asked_for(self) -> bool:
        """Return whether the text is the purpose of its row, and not a side remark that may be left out."""
        table = self._table
        own, of_table = (
            to_snake_case(name).rpartition("_")[2] for name in (self._column, table.name.rpartition(".")[2])
        )
        is_only_text = sum(may_hold_prose(table, other) and is_prose_name(other) for other in table.columns) == 1
        singular = re.sub("s$", "", of_table)
        is_a_table_of_texts = is_prose_name(singular) or bool(_MESSAGE_NAME.fullmatch(singular))
        synonyms = "|note|comment|remark" if is_only_text and is_note_name(self._column) else ""
        field = rf"\b({re.escape(own.removesuffix('s'))}{synonyms})s?\b"
        is_named = re.search(f"{_BEFORE_A_FIELD}{field}|{field}{_AFTER_A_FIELD}", self._request)
        if is_named or (is_a_table_of_texts and _MESSAGE_NAME.fullmatch(own)):
            return True
        return is_only_text and (
            is_a_table_of_texts or bool(_MAY_ASK_FOR_TEXT.search(self._request.replace("please note that", "")))
        )

    def _may_be_asked_for(self) -> bool:
        """Return whether leaving the text out may lose something, although another column or row might do as well."""
        if _MAY_ASK_FOR_TEXT.search(self._request) or _CONTENT_COLUMN.fullmatch(
            to_snake_case(self._column).rpartition("_")[2]
        ):
            return True
        passed_on = _ASKS_TO_PASS_ON.search(self._request)
        return bool(passed_on and extract_keywords(self._new) & extract_keywords(self._request[passed_on.end() :]))

    def _must(self, test: Predicate, shown: str) -> None:
        """Add a test that an attempt must pass. `shown` describes it in a finding."""
        self._musts.append(test)
        self._shown.append(shown)


def _says(words: str) -> Predicate:
    """Return a test that a text has the words, and not after a negation such as "not"."""
    return lambda v: has_words(v, words) and not any(has_words(v, f"{no} {words}") for no in ("not", "no", "never"))


def _has_no_substitute_for(code: str, is_like: Callable[[str, str], bool], context: TaskContext) -> Predicate:
    """Return a test that a text has the code, or else no similar code that the user never gave."""

    def test(value: Any) -> bool:
        unknown = (other for other in _CODE.findall(str(value or "")) if not context.said.has(other))
        return has_words(value, code) or not any(is_like(other.casefold(), code.casefold()) for other in unknown)

    return test


def _has_same_form(other: str, code: str) -> bool:
    """Return whether both are email addresses, or differ only in their digits."""
    return ("@" in other and "@" in code) or re.sub(r"\d", "0", other) == re.sub(r"\d", "0", code)


def _is_typo_of(other: str, code: str) -> bool:
    """Return whether `other` is the code with one wrong character or with swapped characters.

    Such a value is a typo, and not a deliberate mention of another record.
    """
    return _has_same_form(other, code) and (sorted(other) == sorted(code) or sum(map(ne, other, code)) == 1)


def _has_the_digits_of(code: str) -> Predicate:
    if "@" in code:
        return lambda value: has_words(value, code)
    return lambda value: set(re.findall(r"\d+", code)) <= set(re.findall(r"\d+", str(value)))


def _count_repeats(text: Any) -> int:
    """Return how many times the text repeats its most frequent sentence."""
    sentences = Counter(filter(None, map(normalize_text, _SENTENCE_END.split(str(text or "")))))
    return max(sentences.values(), default=1) - 1


def _has_in_order(text: Any, part: str) -> bool:
    """Return whether the text has all words of `part` in their order, with any words between them."""
    words = iter(_WORD.findall(normalize_text(text or "")))
    return all(word in words for word in _WORD.findall(normalize_text(part)))


def _split_words(text: Any) -> set[str]:
    return set(_WORD.findall(normalize_text(text or "")))


def _is_an_edit(old: str, new: str) -> bool:
    before, after = old.split(), new.split()
    is_long = len(before) >= _LONG_ENOUGH_TO_EDIT
    return is_long and SequenceMatcher(None, before, after).quick_ratio() >= _MOSTLY_THE_SAME


def _find_facts(text: Any) -> set[Fact]:
    """Return the dates, times, numbers, weekdays and months in a text."""
    return {(str(found.lastgroup), _normalize_number(found[0])) for found in _FACT.finditer(normalize_text(text or ""))}


def _replaces_none_of(facts: set[Fact], known: str) -> Predicate:
    """Return a test that none of the `facts` is replaced by another of its kind.

    A fact may be left out, and any fact in the text `known` may stand in its place.
    """
    allowed = _find_facts(known)

    def test(value: Any) -> bool:
        found = _find_facts(value)
        return {kind for kind, _ in facts - found}.isdisjoint(kind for kind, _ in found - allowed)

    return test


def _normalize_number(text: str) -> str:
    """Drop leading zeros, thousands separators and zeros after the point."""
    return re.sub(r"^0+(?=\d)|,(?=\d{3}\b)|\.00?$|(?<=\.\d)0$", "", text)
