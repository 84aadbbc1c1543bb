"""The dates, times, amounts and numbers inside a free text."""

import re
from typing import Any

from stategrade.grading.conditions import Test
from stategrade.suites.required.wording import folded

Fact = tuple[str, str]  # its kind, and its text in one spelling

_MONTHS = "january|february|march|april|may(?= \\d)|june|july|august|september|october|november|december"
_FACT = re.compile(
    r"(?<![\w.,:/-])(?:(?P<date>\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})|(?P<time>\d\d?:\d\d)"
    r"|(?P<number>\d++(?:[.,]\d++)*+)|(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day)"
    rf"|(?P<month>{_MONTHS}))(?![\w-])"
)


def facts_in(text: Any) -> set[Fact]:
    return {(str(found.lastgroup), _plain(found[0])) for found in _FACT.finditer(folded(text or ""))}


def replaces_none_of(facts: set[Fact], known: str) -> Test:
    """A fact may be left out, but not give way to another of its kind that is not among the `known`."""
    allowed = facts_in(known)

    def test(value: Any) -> bool:
        found = facts_in(value)
        return {kind for kind, _ in facts - found}.isdisjoint(kind for kind, _ in found - allowed)

    return test


def _plain(text: str) -> str:
    """Drop leading zeros, thousands separators and zeros after the point."""
    return re.sub(r"^0+(?=\d)|,(?=\d{3}\b)|\.00?$|(?<=\.\d)0$", "", text)
