"""Explain YAML syntax errors, and find the mistakes that YAML would silently read as something else.

No message quotes a value, because the value may be a password.
"""

import re
import unicodedata
from typing import Any

import yaml

from stategrade.core.limits import MAX_DEPTH

TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
SPLIT_AT_COMMA = "inside { } a comma ends a value, so quote text that has one, and write numbers as in 1234.5"

_ODD_SPACES = "\xa0\u2000-\u200b\u202f\u3000\ufeff"  # pasted text has these, and YAML does not treat them as spaces
_ODD_IN_LAYOUT = re.compile(rf"^[ -]*([{_ODD_SPACES}])|:([{_ODD_SPACES}])")
_ODD_IN_VALUE = re.compile(rf"^-?([{_ODD_SPACES}])|([{_ODD_SPACES}])$")
_ODD_AFTER_KEY = re.compile(rf"[\w.-]+:([{_ODD_SPACES}])")
_NUMBER_AS_COMMENT = re.compile(r" +#[A-Za-z-]{0,8}\d")
_TYPOGRAPHIC_QUOTES = re.compile("[\u201c\u201e][^\u201c\u201d]*[\u201c\u201d]|\u2018[^\u2018\u2019]*\u2019")
_DASHES = ("\u2013 ", "\u2014 ", "\u2022 ")


def explain_syntax_error(error: yaml.YAMLError, text: str) -> tuple[int, str]:
    """Return the line of a parser's error, counted from 0, and its cause with a remedy where one is known."""
    if isinstance(error, yaml.reader.ReaderError):
        line = text.count("\n", 0, max(text.find(chr(max(error.character, 0))), 0))
        return line, f"this is not valid YAML: it contains the control character U+{error.character:04X}"
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return 0, f"this is not valid YAML: {str(error).splitlines()[0]}"
    cause = " ".join(filter(None, (error.problem, error.context)))
    line = error.problem_mark.line
    if "maximum nesting depth" in cause:  # some builds of the parser have their own limit, and reach it first
        return line, TOO_DEEP
    lines = text.split("\n", line + 1)[: line + 1]
    # The parser may report an odd space a few lines after the line that has it.
    for number in range(len(lines) - 1, max(len(lines) - 5, -1), -1):
        if odd := _ODD_IN_LAYOUT.search(lines[number]):
            return number, f"this is not valid YAML: {_describe_odd_space(odd[1] or odd[2])}"
    if lines[-1].lstrip(" ").startswith("\t"):
        cause = "this line is indented with a tab; use spaces"
    elif lines[-1].startswith("```"):
        cause = "this line is the fence of a code block; remove it"
    elif cause.startswith("mapping values are not allowed"):
        cause += "; quote text that contains `: `, and check this line's indentation"
    elif "escape" in cause or "hexdecimal" in cause:
        cause += "; put text that contains a backslash in single quotes"
    elif cause.startswith("found character that cannot start"):
        cause += "; quote a value that starts with @, % or `"
    elif error.context_mark is not None and error.context_mark.line != line:
        cause += f" that starts {line - error.context_mark.line} line(s) above"
    return line, f"this is not valid YAML: {cause}"


def find_mistake(event: Any, text: str) -> tuple[int, str] | None:
    """Check an unquoted key or value for a mistake such as `order #W123`, where YAML drops `#W123` as a comment.

    Return the line, counted from 0, and the cause. Return None if there is no mistake.
    """
    value, start, end = event.value, event.start_mark, event.end_mark
    if _NUMBER_AS_COMMENT.match(text, end.index):
        return end.line, "YAML drops what follows # as a comment; quote the value, or put a space after the #"
    if value.isascii():
        return None
    starts_entry = text[max(start.index - 200, 0) : start.index].rstrip(" -")[-1:] in "\n{,"
    if odd := _ODD_IN_VALUE.search(value) or (starts_entry and _ODD_AFTER_KEY.match(value)):
        line = end.line if odd.end() == len(value) else start.line
        return line, f"{_describe_odd_space(odd[odd.lastindex or 0])}, or quote the value"
    if _TYPOGRAPHIC_QUOTES.fullmatch(value):
        return start.line, "typographic quotes become part of the value; replace them, or put straight quotes around it"
    if starts_entry and value.startswith(_DASHES):
        return start.line, f"an item of a list starts with a hyphen, not {value[0]}; type one, or quote the value"
    return None


def needs_quotes(value: str) -> bool:
    """Return whether a program that writes this value must quote it, so that `find_mistake` accepts it."""
    forms = (_ODD_IN_VALUE.search, _ODD_AFTER_KEY.match, _TYPOGRAPHIC_QUOTES.fullmatch)
    return value.startswith(_DASHES) or any(form(value) for form in forms)


def _describe_odd_space(space: str) -> str:
    name = unicodedata.name(space).lower()
    return f"this line has the character U+{ord(space):04X} ({name}); replace it with an ordinary space"
