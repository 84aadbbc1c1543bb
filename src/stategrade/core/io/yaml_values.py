"""Builds a YAML text's values in one pass over the parser's events, within the limits, and notes each one's line."""

import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml
from yaml.constructor import SafeConstructor
from yaml.resolver import Resolver

from stategrade.core.limits import DEEPEST, LARGEST_TEXT, LONGEST_NUMBER, MOST_VALUES, in_mib

# MERGED: Names what is behind a YAML error, and finds the slips that YAML would read as something else without one.
#
# No message quotes a value, which may be a password.
TOO_DEEP = f"it is nested more than {DEEPEST} levels deep"
AFTER_A_COMMA = "inside { } a comma ends a value, so quote text that has one, and write numbers as in 1234.5"

_ODD = "\xa0\u2000-\u200b\u202f\u3000\ufeff"  # spaces that come with pasted text, and are none to YAML
_ODD_IN_LAYOUT = re.compile(rf"^[ -]*([{_ODD}])|:([{_ODD}])")
_ODD_IN_VALUE = re.compile(rf"^-?([{_ODD}])|([{_ODD}])$")
_ODD_AFTER_KEY = re.compile(rf"[\w.-]+:([{_ODD}])")
_NUMBER_AS_COMMENT = re.compile(r" +#[A-Za-z-]{0,8}\d")
_TYPOGRAPHIC = re.compile("[\u201c\u201e][^\u201c\u201d]*[\u201c\u201d]|\u2018[^\u2018\u2019]*\u2019")
_DASHES = ("\u2013 ", "\u2014 ", "\u2022 ")


def explained(error: yaml.YAMLError, text: str) -> tuple[int, str]:
    """The line, from 0, and the cause."""
    if isinstance(error, yaml.reader.ReaderError):
        line = text.count("\n", 0, max(text.find(chr(max(error.character, 0))), 0))
        return line, f"this is not valid YAML: it holds the control character U+{error.character:04X}"
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return 0, f"this is not valid YAML: {str(error).splitlines()[0]}"
    cause, line = " ".join(filter(None, (error.problem, error.context))), error.problem_mark.line
    if "maximum nesting depth" in cause:  # some builds of the parser look further ahead, and have a limit of their own
        return line, TOO_DEEP
    lines = text.split("\n", line + 1)[: line + 1]
    # YAML may only notice a few lines further down.
    for number in range(len(lines) - 1, max(len(lines) - 5, -1), -1):
        if odd := _ODD_IN_LAYOUT.search(lines[number]):
            return number, f"this is not valid YAML: {_odd_space(odd[1] or odd[2])}"
    if lines[-1].lstrip(" ").startswith("\t"):
        cause = "this line is indented with a tab; use spaces"
    elif lines[-1].startswith("```"):
        cause = "this line is the fence of a code block; remove it"
    elif cause.startswith("mapping values are not allowed"):
        cause += "; quote text that holds `: `, and check this line's indentation"
    elif "escape" in cause or "hexdecimal" in cause:
        cause += "; put text that holds a backslash in single quotes"
    elif cause.startswith("found character that cannot start"):
        cause += "; quote a value that starts with @, % or `"
    elif error.context_mark is not None and error.context_mark.line != line:
        cause += f" that starts {line - error.context_mark.line} line(s) above"
    return line, f"this is not valid YAML: {cause}"


def slip_in(event: Any, text: str) -> tuple[int, str] | None:
    """For an unquoted key or value: the line, from 0, and the cause."""
    value, start, end = event.value, event.start_mark, event.end_mark
    if _NUMBER_AS_COMMENT.match(text, end.index):
        return end.line, "YAML drops what follows # as a comment; quote the value, or put a space after the #"
    if value.isascii():
        return None
    opens_line = text[max(start.index - 200, 0) : start.index].rstrip(" -")[-1:] in "\n{,"
    if odd := _ODD_IN_VALUE.search(value) or (opens_line and _ODD_AFTER_KEY.match(value)):
        line = end.line if odd.end() == len(value) else start.line
        return line, f"{_odd_space(odd[odd.lastindex or 0])}, or quote the value"
    if _TYPOGRAPHIC.fullmatch(value):
        return start.line, "typographic quotes are part of the value to YAML; use straight ones, around them if need be"
    if opens_line and value.startswith(_DASHES):
        return start.line, f"an item of a list starts with a hyphen, not {value[0]}; type one, or quote the value"
    return None


def invites_a_slip(value: str) -> bool:
    """Whether a writer has to quote it, so that `slip_in` lets it pass."""
    forms = (_ODD_IN_VALUE.search, _ODD_AFTER_KEY.match, _TYPOGRAPHIC.fullmatch)
    return value.startswith(_DASHES) or any(form(value) for form in forms)


def _odd_space(space: str) -> str:
    name = unicodedata.name(space).lower()
    return f"this line has the character U+{ord(space):04X} ({name}), which is no space to YAML; type an ordinary one"


Where = tuple[str | int, ...]
# A value's line, counted from 0. With a list or a mapping go the lines of what it holds.
Lines = int | tuple[int, "list[Lines] | dict[Any, Lines]"]

FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD = "tag:yaml.org,2002:"
_TYPES = frozenset(_STANDARD + name for name in ("null", "bool", "int", "float", "binary", "timestamp"))
_RESOLVER, _CONSTRUCTOR = Resolver(), SafeConstructor()
_STARTS, _ENDS = (yaml.SequenceStartEvent, yaml.MappingStartEvent), (yaml.SequenceEndEvent, yaml.MappingEndEvent)


class Plain(str):
    """An unquoted value, as it was written. YAML's own guess would make `NO` false and `0150` 104."""

    __slots__ = ()


class YamlProblem(Exception):
    def __init__(self, line: int, cause: str, where: Sequence[str | int] = ()) -> None:
        super().__init__(cause)
        self.line, self.where = line, tuple(where)


@dataclass(frozen=True, slots=True)
class _Anchored:
    """An alias shares the value, and counts for all that a copy would hold."""

    value: Any
    lines: Lines
    values: int
    characters: int
    levels: int


def read_yaml(text: str, *, typed: bool) -> tuple[Any, Lines]:
    """With `typed`, values are as PyYAML's `safe_load` gives them. Raises `YamlProblem`."""
    try:
        try:
            _refuse_too_many_values(text)
            return _Builder(text, typed, FAST_LOADER).document()
        except yaml.MarkedYAMLError as error:
            # JSON writes an emoji as two escapes, which only the slow parser takes.
            if "Unicode character escape" in (error.problem or ""):
                with suppress(ValueError, OverflowError):
                    return _Builder(text, typed, yaml.SafeLoader).document()
            raise
    except yaml.YAMLError as error:
        raise YamlProblem(*explained(error, text)) from None
    except UnicodeError:
        raise YamlProblem(0, "this is not valid YAML: it holds half of a character") from None


def _refuse_too_many_values(text: str) -> None:
    """Only a short cut, since counting is several times as quick as building. A file of usual size skips it."""
    if sum(map(text.count, "\n,:")) <= MOST_VALUES:
        return
    values = depth = 0
    events: Iterator[Any] = yaml.parse(text, FAST_LOADER)
    for event in events:
        kind = type(event)
        if kind is yaml.ScalarEvent or kind in _STARTS:
            values, depth = values + 1, depth + (kind in _STARTS)
            if values > MOST_VALUES:
                raise YamlProblem(event.start_mark.line, _too_many_values())
            if depth > DEEPEST:
                return
        elif kind in _ENDS:
            depth -= 1


def _too_many_values() -> str:
    return f"the file has more than the limit of {MOST_VALUES:,} values"


def line_at(lines: Lines, where: Sequence[str | int]) -> int:
    """Of the nearest place that exists. A step that does not, such as the name of a union's member, is passed over."""
    for part in where:
        match lines:
            case (_, dict(inner)) if part in inner:
                lines = inner[part]
            case (_, list(inner)) if isinstance(part, int) and part < len(inner):
                lines = inner[part]
    return lines if isinstance(lines, int) else lines[0]


class _Builder:
    def __init__(self, text: str, typed: bool, loader: Any) -> None:
        self._events: Iterator[Any] = yaml.parse(text, loader)
        self._text, self._typed = text, typed
        self._anchors: dict[str, _Anchored | None] = {}  # None until its value is whole
        self._where: list[str | int] = []
        self._values = self._characters = self._deepest = 0

    def document(self) -> tuple[Any, Lines]:
        found: tuple[Any, Lines] = None, 0
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value, lines = self._value(first := next(self._events))
                if value is not None and found[0] is not None:
                    raise self._problem(
                        first, "a file holds one document, and this is a second after `---`; use a list"
                    )
                found = found if value is None else (value, lines)
        return found

    def _value(self, event: Any) -> tuple[Any, Lines]:
        if type(event) is yaml.AliasEvent:
            return self._alias(event)
        if event.anchor is None:
            return self._written(event)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._anchors[event.anchor], self._deepest = None, len(self._where)
        value, lines = self._written(event)
        size = self._values - values, self._characters - characters, self._deepest - len(self._where)
        self._anchors[event.anchor], self._deepest = _Anchored(value, lines, *size), max(deepest, self._deepest)
        return value, lines

    def _written(self, event: Any) -> tuple[Any, Lines]:
        self._values += 1
        if self._values > MOST_VALUES:
            raise self._problem(event, _too_many_values(), whole=True)
        if event.tag is not None:
            self._check_tag(event)
        line: int = event.start_mark.line
        if type(event) is yaml.ScalarEvent:
            self._characters += len(event.value)
            return self._scalar(event), line
        self._reach(event, 1)
        return self._sequence(event) if type(event) is yaml.SequenceStartEvent else self._mapping(event)

    def _alias(self, event: Any) -> tuple[Any, Lines]:
        if event.anchor not in self._anchors:
            raise self._problem(event, "this alias has no anchor before it; quote a value that starts with *")
        if (anchored := self._anchors[event.anchor]) is None:
            raise self._problem(event, "its aliases refer to themselves", whole=True)
        self._values += anchored.values
        self._characters += anchored.characters
        if self._values > MOST_VALUES or self._characters > LARGEST_TEXT:
            limit = f"{MOST_VALUES:,} values" if self._values > MOST_VALUES else in_mib(LARGEST_TEXT)
            raise self._problem(event, f"its aliases expand past the limit of {limit}", whole=True)
        self._reach(event, anchored.levels)
        return anchored.value, _moved(anchored.lines, event.start_mark.line)

    def _reach(self, event: Any, levels: int) -> None:
        self._deepest = max(self._deepest, len(self._where) + levels)
        if self._deepest > DEEPEST:
            raise self._problem(event, TOO_DEEP, whole=True)

    def _check_tag(self, event: Any) -> None:
        name = event.tag.removeprefix(_STANDARD)
        is_known = event.tag in _TYPES or name in ("str", "map", "seq", "!")
        if not is_known and (self._typed or name == event.tag):
            raise self._problem(event, "this tag is not supported; quote a value that starts with !")

    def _scalar(self, event: Any) -> Any:
        if event.style == '"' and not event.value.isascii():
            event.value = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
        text: str = event.value
        if self._typed:
            try:
                return _typed_scalar(text, event)
            except (ValueError, KeyError, IndexError, AttributeError, OverflowError, yaml.YAMLError):
                raise self._problem(event, "YAML takes this for a date or number that it is not") from None
        if event.style or event.tag == f"{_STANDARD}str":
            return text
        self._refuse_slip(event)
        return None if text in _NULLS else Plain(text)

    def _sequence(self, start: Any) -> tuple[Any, Lines]:
        items: list[Any] = []
        lines: list[Lines] = []
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            self._where.append(len(items))
            item, item_lines = self._value(event)
            self._where.pop()
            items.append(item)
            lines.append(item_lines)
        return items, (start.start_mark.line, lines)

    def _mapping(self, start: Any) -> tuple[Any, Lines]:
        own: dict[Any, Any] = {}
        lines: dict[Any, Lines] = {}
        merges: list[tuple[Any, Lines]] = []
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            is_merge = getattr(event, "value", None) == "<<" and not event.style
            key = "<<" if is_merge else self._key(event)
            self._where.append(str(key))
            if key in own and not is_merge:
                raise self._problem(event, "this key is given twice")
            value, value_lines = self._value(given := next(self._events))
            if is_merge:
                merges += reversed(self._sources(event, value, value_lines))
            else:
                if value is None and own and start.flow_style and not self._typed:
                    self._refuse_split_value(event, given)
                own[key], lines[key] = value, _moved(value_lines, event.start_mark.line)
            self._where.pop()
        if merges:
            merged = [(key, source[key], line_at(at, (key,))) for source, at in merges for key in source]
            own = {key: value for key, value, _ in merged} | own
            lines = {key: line for key, _, line in merged} | lines
        return own, (start.start_mark.line, lines)

    def _key(self, event: Any) -> Any:
        is_nested = isinstance(event, yaml.CollectionStartEvent)
        key = [] if is_nested else self._value(event)[0]
        if isinstance(key, dict | list):
            raise self._problem(event, "a key must be plain text; quote a value that starts with { or [")
        # A long file repeats a few keys.
        return key if self._typed else sys.intern(str(getattr(event, "value", key)))

    def _sources(self, key: Any, value: Any, lines: Lines) -> list[tuple[Any, Lines]]:
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(source, dict) for source in sources):
            raise self._problem(key, "only keys and values can be merged with <<")
        return [(source, lines) for source in sources]

    def _refuse_slip(self, event: Any) -> None:
        if slip := slip_in(event, self._text):
            raise YamlProblem(*slip, self._where)

    def _refuse_split_value(self, key: Any, value: Any) -> None:
        """`{amount: 12,50}` is a key `amount` and a key `50`."""
        is_unwritten = getattr(value, "value", None) == ""
        if is_unwritten and ":" not in self._text[key.end_mark.index : value.start_mark.index]:
            raise YamlProblem(key.start_mark.line, AFTER_A_COMMA, self._where[:-1])

    def _problem(self, event: Any, cause: str, *, whole: bool = False) -> YamlProblem:
        return YamlProblem(event.start_mark.line, cause, self._where[:1] if whole else self._where)


def _moved(lines: Lines, line: int) -> Lines:
    return line if isinstance(lines, int) else (line, lines[1])


def _typed_scalar(text: str, event: Any) -> Any:
    if event.tag in _TYPES:
        if len(text) > LONGEST_NUMBER and not event.tag.endswith("binary"):
            raise ValueError
        return _constructed(event.tag, text)
    return _implied(text) if event.implicit[0] and len(text) <= LONGEST_NUMBER else text


@lru_cache(maxsize=4096)
def _implied(text: str) -> Any:
    tag = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return _constructed(tag, text) if tag in _TYPES else text


def _constructed(tag: str, text: str) -> Any:
    return SafeConstructor.yaml_constructors[tag](_CONSTRUCTOR, yaml.ScalarNode(tag, text))
