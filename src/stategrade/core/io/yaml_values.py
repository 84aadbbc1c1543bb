"""Build Python values from YAML text, enforce the limits, and record the line of each value.

This module reads the parser's events itself. Building on `yaml.compose` would lose three things:

- The limits. It builds the whole graph of nodes before any of it can be counted.
- Bounded memory. Its nodes alone take about 350 bytes a value, or 700 MiB at the limit. This module needs 140.
- The place of an alias. It returns the anchor's node instead, so an error would name the wrong line.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml
from yaml.constructor import SafeConstructor
from yaml.resolver import Resolver

from stategrade.core.io.yaml_mistakes import SPLIT_AT_COMMA, TOO_DEEP, explain_syntax_error, find_mistake
from stategrade.core.limits import MAX_DEPTH, MAX_NUMBER_LENGTH, MAX_TEXT_SIZE, MAX_YAML_VALUES, format_mib

KeyPath = tuple[str | int, ...]  # a key path: the keys and indexes that lead to a value
# A value's line, counted from 0. For a list or a mapping, it is paired with the lines of the items.
Lines = int | tuple[int, "list[Lines] | dict[Any, Lines]"]

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_TAG_PREFIX = "tag:yaml.org,2002:"
_TYPE_TAGS = frozenset(_TAG_PREFIX + name for name in ("null", "bool", "int", "float", "binary", "timestamp"))
_RESOLVER = Resolver()
_CONSTRUCTOR = SafeConstructor()
_START_EVENTS = (yaml.SequenceStartEvent, yaml.MappingStartEvent)
_END_EVENTS = (yaml.SequenceEndEvent, yaml.MappingEndEvent)
_TOO_MANY_VALUES = "the file has more than the limit of {:,} values"


class Unquoted(str):
    """An unquoted value, kept as it was written. YAML's own rules would turn `NO` into false and `0150` into 104."""

    __slots__ = ()


class YamlError(Exception):
    """A mistake in YAML text, with its line (counted from 0) and its key path."""

    def __init__(self, line: int, cause: str, where: Sequence[str | int] = ()) -> None:
        super().__init__(cause)
        self.line = line
        self.where = tuple(where)


@dataclass(frozen=True, slots=True)
class _Anchor:
    """An anchored value and its size. An alias shares the value, but counts against the limits as a full copy."""

    value: Any
    lines: Lines
    values: int
    characters: int
    levels: int


def parse_yaml(text: str, *, typed: bool) -> tuple[Any, Lines]:
    """Return the value of a YAML text and its lines, or raise `YamlError`.

    With `typed`, scalars get the types that `yaml.safe_load` gives them. Otherwise unquoted scalars are `Unquoted`
    strings, and common mistakes in them are refused.
    """
    try:
        try:
            _refuse_too_many_values(text)
            return _Builder(text, typed, _FAST_LOADER).build()
        except yaml.MarkedYAMLError as error:
            # JSON writes an emoji as two escapes, which only the pure-Python parser accepts.
            if "Unicode character escape" in (error.problem or ""):
                with suppress(ValueError, OverflowError):
                    return _Builder(text, typed, yaml.SafeLoader).build()
            raise
    except yaml.YAMLError as error:
        raise YamlError(*explain_syntax_error(error, text)) from None
    except UnicodeError:
        raise YamlError(0, "this is not valid YAML: it contains an unpaired Unicode surrogate") from None


def _refuse_too_many_values(text: str) -> None:
    """Refuse a huge file early, since counting is several times faster than building. Skip files of usual size."""
    if sum(map(text.count, "\n,:")) <= MAX_YAML_VALUES:
        return
    values = depth = 0
    events: Iterator[Any] = yaml.parse(text, _FAST_LOADER)
    for event in events:
        kind = type(event)
        if kind is yaml.ScalarEvent or kind in _START_EVENTS:
            values += 1
            if kind in _START_EVENTS:
                depth += 1
            if values > MAX_YAML_VALUES:
                raise YamlError(event.start_mark.line, _TOO_MANY_VALUES.format(MAX_YAML_VALUES))
            if depth > MAX_DEPTH:
                return  # the builder reports this
        elif kind in _END_EVENTS:
            depth -= 1


def find_line(lines: Lines, where: Sequence[str | int]) -> int:
    """Return the line of the value at a key path, or of the nearest value that exists.

    A part of the path that does not exist is skipped. For example, pydantic adds the name of a union's member.
    """
    for part in where:
        match lines:
            case (_, dict(inner)) if part in inner:
                lines = inner[part]
            case (_, list(inner)) if isinstance(part, int) and part < len(inner):
                lines = inner[part]
    return lines if isinstance(lines, int) else lines[0]


class _Builder:
    """Builds values in one pass over the parser's events."""

    def __init__(self, text: str, typed: bool, loader: Any) -> None:
        self._events: Iterator[Any] = yaml.parse(text, loader)
        self._text = text
        self._typed = typed
        self._anchors: dict[str, _Anchor | None] = {}  # None while the value is still being built
        self._where: list[str | int] = []  # the key path of the current value
        self._value_count = self._character_count = self._max_depth = 0

    def build(self) -> tuple[Any, Lines]:
        """Return the value and lines of the only document that is not empty."""
        found: tuple[Any, Lines] = None, 0
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            first = next(self._events)
            value, lines = self._build_value(first)
            if value is None:
                continue
            if found[0] is not None:
                raise self._error(first, "a second document starts here, after `---`; put both in one list")
            found = value, lines
        return found

    def _build_value(self, event: Any) -> tuple[Any, Lines]:
        """Build the value that starts at `event`. If it has an anchor, record its size for the aliases to come."""
        if type(event) is yaml.AliasEvent:
            return self._resolve_alias(event)
        if event.anchor is None:
            return self._build_node(event)
        values_before, characters_before, max_depth_before = self._value_count, self._character_count, self._max_depth
        self._anchors[event.anchor] = None
        self._max_depth = len(self._where)
        value, lines = self._build_node(event)
        self._anchors[event.anchor] = _Anchor(
            value,
            lines,
            values=self._value_count - values_before,
            characters=self._character_count - characters_before,
            levels=self._max_depth - len(self._where),
        )
        self._max_depth = max(max_depth_before, self._max_depth)
        return value, lines

    def _build_node(self, event: Any) -> tuple[Any, Lines]:
        self._value_count += 1
        if self._value_count > MAX_YAML_VALUES:
            raise self._error(event, _TOO_MANY_VALUES.format(MAX_YAML_VALUES), top_key_only=True)
        if event.tag is not None:
            self._check_tag(event)
        line: int = event.start_mark.line
        if type(event) is yaml.ScalarEvent:
            self._character_count += len(event.value)
            return self._build_scalar(event), line
        self._check_depth(event, 1)
        return self._build_list(event) if type(event) is yaml.SequenceStartEvent else self._build_mapping(event)

    def _resolve_alias(self, event: Any) -> tuple[Any, Lines]:
        if event.anchor not in self._anchors:
            raise self._error(event, "this alias has no anchor before it; quote a value that starts with *")
        if (anchor := self._anchors[event.anchor]) is None:
            raise self._error(event, "its aliases refer to themselves", top_key_only=True)
        self._value_count += anchor.values
        self._character_count += anchor.characters
        if self._value_count > MAX_YAML_VALUES or self._character_count > MAX_TEXT_SIZE:
            limit = f"{MAX_YAML_VALUES:,} values" if self._value_count > MAX_YAML_VALUES else format_mib(MAX_TEXT_SIZE)
            raise self._error(event, f"its aliases expand past the limit of {limit}", top_key_only=True)
        self._check_depth(event, anchor.levels)
        return anchor.value, _with_line(anchor.lines, event.start_mark.line)

    def _check_depth(self, event: Any, levels: int) -> None:
        """Refuse a value of `levels` levels if it would be nested too deeply at the current place."""
        self._max_depth = max(self._max_depth, len(self._where) + levels)
        if self._max_depth > MAX_DEPTH:
            raise self._error(event, TOO_DEEP, top_key_only=True)

    def _check_tag(self, event: Any) -> None:
        name = event.tag.removeprefix(_TAG_PREFIX)
        is_known = event.tag in _TYPE_TAGS or name in ("str", "map", "seq", "!")
        if not is_known and (self._typed or name == event.tag):
            raise self._error(event, "this tag is not supported; quote a value that starts with !")

    def _build_scalar(self, event: Any) -> Any:
        if event.style == '"' and not event.value.isascii():
            # Join the two halves of an emoji that was written as two escapes.
            event.value = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
        text: str = event.value
        if self._typed:
            try:
                return _build_typed_scalar(text, event)
            except (ValueError, KeyError, IndexError, AttributeError, OverflowError, yaml.YAMLError):
                raise self._error(
                    event, "this looks like a date or number, but is not a valid one; correct or quote it"
                ) from None
        if event.style or event.tag == f"{_TAG_PREFIX}str":
            return text
        self._refuse_mistake(event)
        return None if text in _NULLS else Unquoted(text)

    def _build_list(self, start: Any) -> tuple[Any, Lines]:
        items: list[Any] = []
        lines: list[Lines] = []
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            self._where.append(len(items))
            item, item_lines = self._build_value(event)
            self._where.pop()
            items.append(item)
            lines.append(item_lines)
        return items, (start.start_mark.line, lines)

    def _build_mapping(self, start: Any) -> tuple[Any, Lines]:
        mapping: dict[Any, Any] = {}
        lines: dict[Any, Lines] = {}
        merges: list[tuple[Any, Lines]] = []
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            is_merge = getattr(event, "value", None) == "<<" and not event.style
            key = "<<" if is_merge else self._build_key(event)
            self._where.append(str(key))
            if key in mapping and not is_merge:
                raise self._error(event, "this key is given twice")
            value_event = next(self._events)
            value, value_lines = self._build_value(value_event)
            if is_merge:
                merges += reversed(self._list_merge_sources(event, value, value_lines))
            else:
                if value is None and mapping and start.flow_style and not self._typed:
                    self._refuse_split_value(event, value_event)
                mapping[key] = value
                lines[key] = _with_line(value_lines, event.start_mark.line)
            self._where.pop()
        if merges:
            merged = [(key, source[key], find_line(at, (key,))) for source, at in merges for key in source]
            mapping = {key: value for key, value, _ in merged} | mapping
            lines = {key: line for key, _, line in merged} | lines
        return mapping, (start.start_mark.line, lines)

    def _build_key(self, event: Any) -> Any:
        is_nested = isinstance(event, yaml.CollectionStartEvent)
        key = [] if is_nested else self._build_value(event)[0]
        if isinstance(key, dict | list):
            raise self._error(event, "a key must be plain text; quote a value that starts with { or [")
        # Interning saves memory, since a long file repeats a few keys.
        return key if self._typed else sys.intern(str(getattr(event, "value", key)))

    def _list_merge_sources(self, key: Any, value: Any, lines: Lines) -> list[tuple[Any, Lines]]:
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(source, dict) for source in sources):
            raise self._error(key, "only keys and values can be merged with <<")
        return [(source, lines) for source in sources]

    def _refuse_mistake(self, event: Any) -> None:
        if mistake := find_mistake(event, self._text):
            raise YamlError(*mistake, self._where)

    def _refuse_split_value(self, key: Any, value: Any) -> None:
        """Refuse `{amount: 12,50}`, which YAML reads as `amount: 12` and a key `50` with no value."""
        is_empty = getattr(value, "value", None) == ""
        if is_empty and ":" not in self._text[key.end_mark.index : value.start_mark.index]:
            raise YamlError(key.start_mark.line, SPLIT_AT_COMMA, self._where[:-1])

    def _error(self, event: Any, cause: str, *, top_key_only: bool = False) -> YamlError:
        return YamlError(event.start_mark.line, cause, self._where[:1] if top_key_only else self._where)


def _with_line(lines: Lines, line: int) -> Lines:
    return line if isinstance(lines, int) else (line, lines[1])


def _build_typed_scalar(text: str, event: Any) -> Any:
    if event.tag in _TYPE_TAGS:
        if len(text) > MAX_NUMBER_LENGTH and not event.tag.endswith("binary"):
            raise ValueError
        return _construct(event.tag, text)
    return _build_untagged(text) if event.implicit[0] and len(text) <= MAX_NUMBER_LENGTH else text


@lru_cache(maxsize=4096)
def _build_untagged(text: str) -> Any:
    tag = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))
    return _construct(tag, text) if tag in _TYPE_TAGS else text


def _construct(tag: str, text: str) -> Any:
    return SafeConstructor.yaml_constructors[tag](_CONSTRUCTOR, yaml.ScalarNode(tag, text))
