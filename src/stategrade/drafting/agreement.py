"""Check that a replayed call's result agrees with the logged one.

Only what varies on the same database may differ: new ids, times that come from the clock, and how JSON is written.
"""

import ast
import re
import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.column_names import is_id_name, is_time_name, to_snake_case
from stategrade.core.events import Call
from stategrade.core.formatting import format_value
from stategrade.core.io.text import parse_json
from stategrade.core.limits import MAX_DEPTH, exceeds_depth
from stategrade.core.masking import MASK_PATTERN, mask_value
from stategrade.core.protocols import ToolResult
from stategrade.drafting.new_ids import ID_TOKEN, NewId, NewIds, is_distinctive
from stategrade.grading.values import DATE_AND_TIME, SECONDS_PER_DAY
from stategrade.suites.required.solution import iter_written_cells
from stategrade.suites.required.times import LEEWAY, is_date, parse_time
from stategrade.suites.sent_values import is_same_sent
from stategrade.suites.text_search import iter_leaves

MOMENT = re.compile(rf"{DATE_AND_TIME.pattern}|\d{{4}}-\d\d-\d\d", re.ASCII)
_TOKEN = re.compile(rf"{MOMENT.pattern}|\d+\.\d+|{ID_TOKEN.pattern}|\S")
_CLOCK_FIELD = re.compile(r"today|now|as_of|(current|server)_(date|time)")
_LOOKS_LIKE_ERROR = re.compile(r"\W*(\w+ )?\w*(error|exception|failed|invalid|unknown|there is no tool)", re.IGNORECASE)
_REFUSED_ARGUMENTS = re.compile(r"^Bad arguments|validation error", re.IGNORECASE)
_WRAPPERS = ("result", "output", "content")
_ABSENT = object()
_LONGEST_LITERAL = 100_000  # characters; Python's parser needs much memory for a longer one


@dataclass(frozen=True, slots=True)
class Difference:
    """Names a place in a result at which the log and the replay have different values."""

    call: int  # from 1
    tool: str
    path: tuple[str, ...]
    word: int | None  # its position, if only one word of a text differs
    logged: Any
    replayed: Any
    may_be_random: bool = False

    def describe(self) -> str:
        name = self.path[-1] if self.path else ""
        values = mask_value([{name: None if v is _ABSENT else v} for v in (self.logged, self.replayed)])
        logged, replayed = (
            "absent" if value is _ABSENT else f"{format_value(*masked.values()):.150}"
            for value, masked in zip((self.logged, self.replayed), values, strict=True)
        )
        place = ".".join(self.path) or "the result"
        return f"call {self.call}, {self.tool}: {place} is {logged} in the log, and {replayed} in the replay"


class Agreement:
    """Compares the results of one replay with the log's, call by call."""

    def __init__(self, ids: NewIds, now: datetime, ignored: Collection[str]) -> None:
        self.renamed: dict[str, str] = {}  # the fields that have another name now, by their logged name
        self.moved_date: tuple[str, str] | None = None  # a date that follows the clock, in the log and in the replay
        self._ids, self._now, self._ignored = ids, now.timestamp(), ignored
        self._found: list[Difference] = []
        self._written_times: set[float] = set()
        self._clock_shifts: set[float] = set()
        self._call, self._tool = 0, ""

    @property
    def differences(self) -> list[Difference]:
        """Return the differences, without the times that are as far apart as the two clocks."""
        return [found for found in self._found if not self._follows_clock(found)]

    def note_changes(self, changes: Sequence[Change], given: set[str]) -> None:
        """Note the times that a call wrote by the clock.

        One that replaces another time may be computed from it, as when a loan is renewed, so it must agree.
        """
        for change in changes:
            for _, column, cell in iter_written_cells([change]):
                is_moved = read_time((change.before or {}).get(column)) is not None
                for value in iter_leaves(cell):
                    texts = [found[0] for found in MOMENT.finditer(value)] if isinstance(value, str) else [value]
                    times = filter(None, (read_time(text) for text in texts if str(text) not in given))
                    self._written_times.update(t for t in times if not is_moved or 0 <= self._now - t < SECONDS_PER_DAY)

    def compare(self, number: int, logged: Call, result: ToolResult) -> None:
        self._call, self._tool = number, logged.tool
        if result.error and self._is_same_error(logged, result.text):
            return
        wanted = parse_result(logged.result)
        readings = [
            [*self._compare_wrapped(wanted, parse_result(text))]
            for text in dict.fromkeys([result.text, *result.data_texts])
        ]
        closest = min(readings, key=len)
        self._found += closest

    def _is_same_error(self, logged: Call, error: str) -> bool:
        """Return whether the log has this error, perhaps inside a framework's own words."""
        if (logged.error and not logged.result) or (looks_failed(logged) and _REFUSED_ARGUMENTS.search(error)):
            return True
        ours, theirs = (
            " ".join(re.findall(r"\w+", " ".join(map(str, iter_leaves(value))))).lower().removeprefix("error ")
            for value in (parse_result(error), self._ids.follow(parse_result(logged.result), logged.tool))
        )
        return bool(ours and theirs) and (
            f" {ours} " in f" {theirs} " or (logged.error and f" {theirs} " in f" {ours} ")
        )

    def _compare_wrapped(self, logged: Any, replayed: Any) -> Iterator[Difference]:
        """Compare two results, of which one may be inside an object such as `{"result": …}`."""
        if not (isinstance(logged, dict) and isinstance(replayed, dict) and logged.keys() & replayed.keys()):
            logged, replayed = _unwrap(logged), _unwrap(replayed)
        return self._compare(logged, replayed, ())

    def _compare(self, logged: Any, replayed: Any, path: tuple[str, ...]) -> Iterator[Difference]:
        if isinstance(logged, dict) and isinstance(replayed, dict):
            yield from self._compare_objects(logged, replayed, path)
        elif isinstance(logged, list) and isinstance(replayed, list):
            for position in range(max(len(logged), len(replayed))):
                pair = (items[position] if position < len(items) else _ABSENT for items in (logged, replayed))
                yield from self._compare(next(pair), next(pair), (*path, str(position)))
        elif isinstance(logged, dict | list) or isinstance(replayed, dict | list):
            parsed = [parse_result(value) if isinstance(value, str) else value for value in (logged, replayed)]
            if type(parsed[0]) is type(parsed[1]):
                yield from self._compare(parsed[0], parsed[1], path)
            else:
                yield Difference(self._call, self._tool, path, None, logged, replayed)
        else:
            yield from self._compare_scalars(logged, replayed, path)

    def _compare_objects(
        self, logged: dict[str, Any], replayed: dict[str, Any], path: tuple[str, ...]
    ) -> Iterator[Difference]:
        logged = {key if key in replayed else str(self._ids.follow(key, "")): item for key, item in logged.items()}
        gone, added = (
            [key for key in one if key not in other] for one, other in ((logged, replayed), (replayed, logged))
        )
        # A field may have been renamed. Keys with digits are data, and a number or a flag is too often equal by chance.
        for old in gone if 2 * len(gone) < len(logged) else ():
            new = next((key for key in added if key not in logged and replayed[key] == logged[old]), None)
            if new and logged[old] and isinstance(logged[old], str) and not re.search(r"\d", old + new):
                self.renamed[old] = new
                logged[new] = logged.pop(old)
        for key in logged | replayed:
            one, other = logged.get(key, _ABSENT), replayed.get(key, _ABSENT)
            if key not in self._ignored and not (one in (None, _ABSENT) and other in (None, _ABSENT)):
                yield from self._compare(one, other, (*path, key))

    def _compare_scalars(self, logged: Any, replayed: Any, path: tuple[str, ...]) -> Iterator[Difference]:
        name = next((key for key in reversed(path) if not key.isdecimal()), "")
        if logged is _ABSENT or replayed is _ABSENT or (logged is None) != (replayed is None):
            yield Difference(self._call, self._tool, path, None, logged, replayed)
        elif not self._agree(logged, replayed, name):
            texts = (logged, replayed) if isinstance(logged, str) and isinstance(replayed, str) else ("", "")
            ours, theirs = ([found[0] for found in _TOKEN.finditer(text)] for text in texts)
            if len(ours) != len(theirs) or len(ours) < 2:
                yield self._suspect(path, None, logged, replayed)
                return
            for position, (one, other) in enumerate(zip(ours, theirs, strict=True)):
                if not self._agree(one, other, ""):
                    yield self._suspect(path, position, one, other)

    def _agree(self, logged: Any, replayed: Any, name: str) -> bool:
        if logged == replayed or is_same_sent(logged, replayed):
            return True
        one, other = str(logged), str(replayed)
        if MASK_PATTERN.search(one) and _fits_masked(one, other):
            if MASK_PATTERN.fullmatch(one):
                self._ids.bind(one, NewId(replayed))
            return True
        if (then := read_time(logged)) and (now := read_time(replayed)):
            is_recent = not is_date(replayed) and min(abs(now - self._now), abs(now - time.time())) <= 2 * LEEWAY
            if is_recent or now in self._written_times or _CLOCK_FIELD.fullmatch(to_snake_case(name)):
                self._clock_shifts.add(then - now)
                if not is_recent and is_date(replayed):
                    self.moved_date = one, other
                return isinstance(replayed, str) or is_recent or is_time_name(name) or self._pair(one, other, name)
        return self._pair(one, other, name)

    def _pair(self, logged: str, replayed: str, name: str) -> bool:
        """Return whether both are versions of a new id, or of a code that is made from one, such as INV-0007."""
        if not (ID_TOKEN.fullmatch(logged) and ID_TOKEN.fullmatch(replayed)):
            return False
        # A result's own `id` may be of any table, whatever the tool is called.
        if self._ids.pair(logged, replayed, name, ""):
            return True
        ours, theirs = (re.split(r"(\d{1,18})", text) for text in (logged, replayed))
        if logged.isdecimal() or len(ours) == 1 or ours[::2] != theirs[::2]:
            return False
        numbers = zip(ours[1::2], theirs[1::2], strict=True)
        if all(one == other or self._ids.pair(str(int(one)), str(int(other)), "", "") for one, other in numbers):
            self._ids.bind(logged, NewId(replayed))
            return True
        return False

    def _suspect(self, path: tuple[str, ...], word: int | None, logged: Any, replayed: Any) -> Difference:
        """Record a difference that a second replay may show to be random. Until then, follow it like an id."""
        if " " in f"{logged}{replayed}" and not read_time(replayed):  # one random word would excuse a whole sentence
            return Difference(self._call, self._tool, path, word, logged, replayed)
        if is_distinctive(str(logged)) or (path and is_id_name(path[-1])):
            self._ids.bind(str(logged), NewId(replayed))
        return Difference(self._call, self._tool, path, word, logged, replayed, may_be_random=True)

    def _follows_clock(self, found: Difference) -> bool:
        then, now = read_time(found.logged), read_time(found.replayed)
        return bool(then and now) and any(
            abs((then or 0) - (now or 0) - shift) <= (SECONDS_PER_DAY if abs(shift) > 2 * SECONDS_PER_DAY else LEEWAY)
            for shift in self._clock_shifts
        )


def read_time(value: Any) -> float | None:
    """Return the seconds since 1970 if the value is a date, a time or such a count, and otherwise None."""
    is_count = type(value) in (int, float) and (10**9 < value < 4 * 10**9 or 10**12 < value < 4 * 10**12)
    return parse_time(value) if is_count or (isinstance(value, str) and MOMENT.fullmatch(value)) else None


def looks_failed(call: Call) -> bool:
    """Return whether a logged call failed. OpenAI's formats have no flag for that."""
    return call.error or bool(_LOOKS_LIKE_ERROR.match(call.result))


def parse_result(text: str) -> Any:
    """Parse a result that is JSON, JSON inside a JSON string, or a Python value as `str` writes it. Else return it."""
    value: Any = text.strip() or None
    with suppress(ValueError):
        while isinstance(value, str):
            value = parse_json(value)
    if isinstance(value, str) and len(value) < _LONGEST_LITERAL and (value[:1] in ("{", "[") or value == "None"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = parse_json(format_value(ast.literal_eval(value)))
    return text if exceeds_depth(value, MAX_DEPTH) else value


def _unwrap(value: Any) -> Any:
    match value:
        case {"type": "text", "text": str(text)} | [{"type": "text", "text": str(text)}]:
            return parse_result(text)
        case dict() if len(value) == 1 and next(iter(value)) in _WRAPPERS:
            (inner,) = value.values()
            return parse_result(inner) if isinstance(inner, str) else _unwrap(inner)
    return value


def _fits_masked(logged: str, replayed: str) -> bool:
    """Return whether a text equals one in which secrets are masked."""
    first, *middle, last = MASK_PATTERN.split(logged)
    position = len(first)
    for part in middle:
        if (position := replayed.find(part, position)) < 0:
            return False
        position += len(part)
    return replayed.startswith(first) and replayed[position:].endswith(last)
