"""Decide what an attempt's requests and mails must hold. "What is required" in docs/services.md lists the rules."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import accumulate
from typing import Any

from stategrade.core.changes import SERVICE_KEY, Field, Row, Schema
from stategrade.core.column_names import is_prose_name, to_snake_case
from stategrade.grading.conditions import ABSENT, Condition, Predicate
from stategrade.grading.values import DATE_AND_TIME, parse_instant
from stategrade.sandbox.services.config import OPTIONAL_COLUMNS, Route, ServiceConfig
from stategrade.sandbox.services.files import DIGEST_LABEL
from stategrade.suites.conditions import has_condition
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.encoded import iter_prose_spans, mask_base64, read_base64
from stategrade.suites.required.rows import Doubt, RequiredRow
from stategrade.suites.required.sent_links import SentKey, SentLinks
from stategrade.suites.required.solution import Play
from stategrade.suites.required.times import LEEWAY
from stategrade.suites.sent_values import (
    FieldPath,
    allow_any_order,
    compile_sent_condition,
    iter_sent_fields,
    must_be_sent,
)
from stategrade.suites.tasks import Expectation
from stategrade.suites.text_search import QUANTITY

Span = tuple[int, int, str | SentKey]  # a part of a text, with the pattern or the key that takes its place

_TOKEN = re.compile(r"[\w+=-]+(?:[.:,][\w+=-]+)*|\s+|.")
_MOMENT = re.compile(rf"{DATE_AND_TIME.pattern}|\d{{4}}-\d\d-\d\d|(?<![\w.])\d{{10}}(?![\w.])", re.ASCII)
_ANY_WORDS, _ANY_MOMENT = ".*?", r"\d[-\d:.T +]*Z?"
_ANY_KEY = r"[\w-]+"
_DOUBTED = "(?:.*?)"  # marks a span that must match for a pass, and gives an error if it does not
_MIN_PROSE_WORDS = 3
# The parts of a word. A uuid, a time or a decimal is one part, since pieces of it agree by chance.
_PART = re.compile(
    rf"(?:[0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}|{DATE_AND_TIME.pattern}"
    r"|(?:\d{4}[-_])?\d\d(?:[-_:.T]\d\d)++|\d++(?:[.:,]\d++)++)(?![^\W_])|[^\W_]+|.",
    re.DOTALL,
)
_SHORTEST_ID = 3  # characters; a shorter part agrees too often by chance
_LONG_RUN = 24  # characters; two random tokens do not share this many


def build_expected_sent_row(expectation: Expectation) -> RequiredRow:
    """Return the row that an entry of `expect` requires of a service. What it leaves out is free."""
    conditions = [*map(compile_sent_condition, expectation.conditions)]
    stated = frozenset([*expectation.values, *(condition.column for condition in conditions)])
    literals = {
        (each.column, *each.path): each.written
        for each in expectation.conditions
        if each.written is not None and not has_condition(each.written)
    }
    return RequiredRow(
        expectation.table, None, dict(expectation.values), expectation.place, stated, conditions, literals=literals
    )


def assign_reply_ids(rows: Sequence[RequiredRow], services: Sequence[ServiceConfig]) -> None:
    """Give requests the ids that their replies would have, in the order listed, so that entries can link to them."""
    numbers = Counter[Route]()
    for service in services:
        own = [row for row in rows if row.table == service.name]
        for row in own if all(row.value(SERVICE_KEY) is None for row in own) else ():
            method, path = (str(row.literals.get((column,), "")) for column in ("method", "path"))
            fitting = [
                (route, reply)
                for route in service.routes
                if route.matches(method.upper() or route.method, path or route.path, "")
                for reply in route.replies
                if reply.makes_row(route.method) and reply.find_numbered_id(1) is not None
            ]
            if len({route for route, _ in fitting}) == 1 and row.after is not None:
                route, reply = fitting[0]
                numbers[route] += 1
                row.after[SERVICE_KEY] = reply.find_numbered_id(numbers[route])


def link_expected_sent_rows(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> Schema:
    """Turn each value in `expect` that holds a new row's key into a link. Return the schema to grade with."""
    if not any(row.literals for row in rows):
        return schema
    links = SentLinks(schema, rows, context)
    for row in rows:
        for path, written in row.literals.items():
            fields = dict(iter_sent_fields(path, written))
            keys = {inner: [*_iter_key_spans(links, row, inner, value)] for inner, value in fields.items()}
            if any(keys.values()) or any(links.is_declared(row, inner) for inner in fields):
                row.conditions = [c for c in row.conditions if (c.column, *c.path) != path]
                for inner, value in fields.items():
                    _require_field(links, row, inner, value, keys[inner])
                if path not in fields:
                    row.conditions.append(_forbid_other_fields(path, written, allows_prose=False))
            if schema[row.table].columns.get(path[0]) == "unordered" and isinstance(written, dict | list):
                row.conditions = allow_any_order(path, written, row.conditions)
    return links.schema


def decide_played_sent_rows(
    schema: Schema, rows: Sequence[RequiredRow], context: TaskContext, second_play: Play | None
) -> Schema:
    """Decide the rows that a solution sent in a task without `expect`. Return the schema to grade with."""
    sent = [row for row in rows if schema[row.table].is_service and schema[row.table].graded and row.stated is None]
    sent = [row for row in sent if not schema[row.table].append_only]
    if not sent:
        return schema
    links = SentLinks(schema, rows, context)
    for name in dict.fromkeys(row.table for row in sent):
        own = [row for row in sent if row.table == name]
        again = [c.after or {} for c in second_play.changes if c.table == name] if second_play else None
        for row in own:
            twin = again.pop(_find_most_alike(row.after or {}, again)) if again else None
            _decide_played_row(links, row, twin, context)
    return links.schema


def _find_most_alike(row: Row, others: Sequence[Row]) -> int:
    """Return the position of the same row in another play. Rows that are sent at once may arrive in any order."""
    fields = set(iter_sent_fields((), row))
    return max(range(len(others)), key=lambda n: len(fields.intersection(iter_sent_fields((), others[n]))))


def _decide_played_row(links: SentLinks, row: RequiredRow, twin: Row | None, context: TaskContext) -> None:
    table, played = links.schema[row.table], row.after or {}
    row.after = {SERVICE_KEY: played[SERVICE_KEY]}
    again = dict(iter_sent_fields((), twin or played))
    lacking = {column: None for column in OPTIONAL_COLUMNS if column in table.columns}
    for column, content in (lacking | played).items():
        is_free = column in table.free_text or (table.name, column) in context.rules.free_text
        if column == SERVICE_KEY or column in table.ignored or is_free:
            continue
        if not isinstance(content, str):
            row.conditions.append(_forbid_other_fields((column,), content, allows_prose=True))
        for path, value in iter_sent_fields((column,), content):
            text, other = str(value), str(again.get(path, ""))
            spans = [
                *_iter_own_words(text, context),
                *_iter_key_spans(links, row, path, value),
                *_iter_current_times(text, context),
            ]
            if text != other:
                spans += ((*m.span(), _DOUBTED) for m in DIGEST_LABEL.finditer(text) if m[0] not in other)
                spans += _iter_varying_spans(mask_base64(text, "a"), mask_base64(other, "b"), context)
            _require_field(links, row, path, value, spans)
            if text != other and (decoded := read_base64(text)) and not links.is_declared(row, path):
                _require_decoded(row, path, decoded, read_base64(other), context)
        if table.columns[column] == "unordered":
            row.conditions = allow_any_order((column,), content, row.conditions)
    plain = [condition for condition in row.conditions if condition.column == "body"]
    row.conditions = [_skip_if_body_is_wrong(c, plain) if c.column == "html" else c for c in row.conditions]


def _skip_if_body_is_wrong(html: Condition, plain: Sequence[Condition]) -> Condition:
    """Report a mistake in a mail's text once, although its HTML repeats it. The mail fails either way."""

    def holds(sent: tuple[Any, Any]) -> bool:
        row = {"html": sent[0], "body": sent[1]}
        return html.holds(row) or not all(condition.holds(row) for condition in plain)

    return Condition("html", holds, html.shown, other_column="body")


def _require_decoded(row: RequiredRow, path: FieldPath, text: str, other: str, context: TaskContext) -> None:
    """Require what is stable inside a field's base64. Links are not followed there, so a new key is in doubt."""
    changes = context.play.changes if context.play else ()
    keys = {str(key) for change in changes if change.before is None for key in change.key.values()}
    spans = [
        *_iter_own_words(text, context),
        *_iter_current_times(text, context),
        *_iter_varying_spans(text, other, context),
        *((*word.span(), _DOUBTED) for word in re.finditer(r"\w+", text) if word[0] in keys),
    ]
    _require_pattern(row, path, text, _drop_overlaps(spans), read_base64)


def _require_field(links: SentLinks, row: RequiredRow, path: FieldPath, value: Any, spans: Sequence[Span]) -> None:
    """Require a field's value, except in the spans."""
    assert row.after is not None
    if links.is_declared(row, path):
        row.after[".".join(path)] = str(value)
        return
    text, kept = str(value), _drop_overlaps(spans)
    if not kept:
        condition = must_be_sent(path, value)
        if decoded := read_base64(text) if len(set(mask_base64(text, "a"))) == 1 else "":
            condition = replace(condition, shown=decoded, decode=read_base64)
        row.conditions.append(condition)
        return
    is_whole = kept[0][:2] == (0, len(text))
    for start, end, key in kept:
        if isinstance(key, SentKey):
            pattern = None if is_whole and len(path) > 1 else _build_pattern(text, kept, key)
            links.add_link(row, Field(path, pattern), key, text[start:end])
    if not (is_whole and (kept[0][2] == _ANY_WORDS or isinstance(kept[0][2], SentKey))):
        _require_pattern(row, path, text, kept, str)


def _drop_overlaps(spans: Sequence[Span]) -> list[Span]:
    """Sort the spans. Of two that overlap, keep the one listed first."""
    kept: list[Span] = []
    for span in spans:
        if all(span[1] <= start or end <= span[0] for start, end, _ in kept):
            kept.append(span)
    return sorted(kept, key=lambda span: span[:2])


def _require_pattern(
    row: RequiredRow, path: FieldPath, text: str, spans: Sequence[Span], read: Callable[[str], str]
) -> None:
    """Require that `read` finds the text in a field, except in the spans."""

    def build_test(free: Sequence[Span]) -> Predicate:
        matches = re.compile(_build_pattern(text, free, None), re.DOTALL).fullmatch
        return lambda sent: sent is not ABSENT and bool(matches(read(str(sent))))

    certain = [span for span in spans if span[2] != _DOUBTED]
    row.conditions.append(Condition(path[0], build_test(spans), text, path[1:], decode=read))
    if len(certain) < len(spans):
        name = ".".join(path)
        advice = (
            f"{row.table}.{name} differs each time that the solution is played, and nothing shows which parts of "
            f"{text!r:.200} are required. In `expect`, give it `{{$contains: PART}}`, or leave it out and add a check"
        )
        key = f"{name} decoded" if name in row.doubts else name
        row.doubts[key] = Doubt(advice, condition=Condition(path[0], build_test(certain), text, path[1:]))


def _build_pattern(text: str, spans: Sequence[Span], captured: SentKey | None) -> str:
    parts, position = list[str](), 0
    for start, end, filler in spans:
        pattern = filler if isinstance(filler, str) else f"({_ANY_KEY})" if filler is captured else _ANY_KEY
        pattern = _ANY_WORDS if pattern == _DOUBTED else pattern
        if not (position == start and pattern == _ANY_WORDS and parts[-1:] == [pattern]):  # repeats match slowly
            parts += [re.escape(text[position:start]), pattern]
        position = end
    return "".join([*parts, re.escape(text[position:])])


def _iter_key_spans(links: SentLinks, row: RequiredRow, path: FieldPath, value: Any) -> Iterator[Span]:
    return ((key.start, key.end, key) for key in links.find_keys(row, path, value))


def _iter_own_words(text: str, context: TaskContext) -> Iterator[Span]:
    """Yield the prose that the solution made up as an argument, for which another agent will find other words."""
    calls = context.play.calls if context.play else []
    for position, call in enumerate(calls):
        for name, given in call.arguments:
            words = given.strip() if isinstance(given, str) else ""
            is_title = to_snake_case(name).endswith(("subject", "title", "content", "body"))
            least = 1 if is_title else 2 if is_prose_name(name) else _MIN_PROSE_WORDS
            if len(words.split()) < least or not (found := list(iter_prose_spans(words, text))):
                continue
            # What the agent could read is a fact to get right, such as a name or an address, unless it is a remark.
            is_remark = is_title or is_prose_name(name)
            sources = [context.said, *(earlier.answer for earlier in calls[:position])]
            is_dictated = any(words in quote or quote in words for quote in context.quotes)
            if not is_dictated and (is_remark or not any(source.has(words) for source in sources)):
                yield from ((*span, _ANY_WORDS) for span in found)


def _iter_current_times(text: str, context: TaskContext) -> Iterator[Span]:
    """Yield the times at which the solution ran. Two plays in the same second or on the same day do not show them."""
    play, now = context.play, context.suite.now.timestamp()
    assert play is not None
    for match in _MOMENT.finditer(text):
        seconds = parse_instant(int(match[0]) if match[0].isdecimal() else match[0])
        if seconds is None or any(call.sent.has(match[0]) for call in play.calls):
            continue
        is_date = len(match[0]) == len("2026-01-01") and not match[0].isdecimal()
        is_real = play.span.start - (86400 if is_date else 1) <= seconds <= play.span.end + 1
        if is_real or (context.suite.has_servers and not is_date and 0 <= float(seconds) - now <= LEEWAY):
            yield *match.span(), _ANY_MOMENT


def _iter_varying_spans(text: str, other: str, context: TaskContext) -> Iterator[Span]:
    """Yield what differs in a second play of the same solution, such as a random token."""
    if text == other:
        return
    ours, theirs = _TOKEN.findall(text), _TOKEN.findall(other)
    offsets = [0, *accumulate(map(len, ours))]
    for kind, first, after, other_first, other_after in SequenceMatcher(None, ours, theirs).get_opcodes():
        if kind != "equal":
            words, other_words = "".join(ours[first:after]), "".join(theirs[other_first:other_after])
            for start, end, filler in _iter_varying_parts(words, other_words, context):
                yield offsets[first] + start, offsets[first] + end, filler
        elif set(ours[first:after]) == {"/"}:  # two random tokens in base64 may both have one
            yield offsets[first], offsets[after], _ANY_WORDS


def _iter_varying_parts(word: str, other: str, context: TaskContext) -> Iterator[Span]:
    """Yield the parts of a varying word that are not required. Of `ORD-1042-9f3a`, the order's number is."""
    ours, theirs = ([part[0] for part in _PART.finditer(text)] for text in (word, other))
    offsets = [0, *accumulate(map(len, ours))]
    for kind, first, after, other_first, other_after in SequenceMatcher(None, ours, theirs).get_opcodes():
        if kind != "equal":
            has_content = _share_a_long_run("".join(ours[first:after]), "".join(theirs[other_first:other_after]))
            yield offsets[first], offsets[after], _DOUBTED if has_content else _ANY_WORDS
            continue
        shared = {n for n in range(first, after) if ours[n][0].isalnum()}
        labelled = {n + 2 for n in shared if ours[n].isalpha() and len(ours[n]) >= _SHORTEST_ID}
        named = {n for n in shared if _is_named(ours[n], context, has_label=n in labelled)}
        for n in range(first, after):
            near = {n - 1, n, n + 1}  # a separator goes with its parts, since a random token may have some too
            if near.isdisjoint(named):
                yield offsets[n], offsets[n + 1], _ANY_WORDS if near.isdisjoint(shared) else _DOUBTED


def _is_named(part: str, context: TaskContext, *, has_label: bool) -> bool:
    """Return whether the task gives a part, so that two plays did not agree on it by chance."""
    is_long = len(part) >= _SHORTEST_ID
    if QUANTITY.search(part) or not (is_long or has_label):
        return False
    sources = [context.said, *(call.sent for call in (context.play.calls if context.play else ()))]
    return any(source.has(part) for source in sources) or (is_long and context.start_values.has(part))


def _share_a_long_run(text: str, other: str) -> bool:
    ours, theirs = ({t[n : n + _LONG_RUN] for n in range(len(t) - _LONG_RUN + 1)} for t in (text, other))
    return not ours.isdisjoint(theirs)


def _forbid_other_fields(path: FieldPath, content: Any, *, allows_prose: bool) -> Condition:
    """Return a condition that a value has no field that `content` lacks. Perhaps allow an optional remark."""
    known = {inner for inner, _ in iter_sent_fields((), content)}

    def holds(sent: Any) -> bool:
        return all(
            inner in known or (allows_prose and inner and is_prose_name(inner[-1]) and isinstance(value, str))
            for inner, value in iter_sent_fields((), sent)
        )

    return Condition(path[0], holds, content, path[1:])
