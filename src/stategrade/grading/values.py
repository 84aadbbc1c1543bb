"""Decide when two values of a column are equal, by converting each to a canonical form."""

import json
import math
import re
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from stategrade.core.changes import ColumnType

NUMERIC_TYPES: tuple[ColumnType, ...] = ("integer", "number", "float32")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)

# For telling a float's rounding noise from digits that were meant.
_MIN_NOISE_DECIMALS = 4  # a cent is never noise, however large the amount
_MAX_NOISE_ULPS = 8  # units in the last place that a few operations can lose
_SUBTRACTION_NOISE = 1e-9  # subtracting amounts in the millions leaves less noise than this
_FLOAT32_SUBTRACTION_NOISE = 2e-4  # the same for amounts in the thousands, in 32 bits

SECONDS_PER_DAY = 86400  # seconds
# A date with a time, as ISO 8601, SQL, Sequelize (" +00:00"), Rails (" UTC") and Go (" +0100 CET") write it.
DATE_AND_TIME = re.compile(
    r"(?P<time>\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?)(?P<fraction>\.\d{1,12})?"
    r" ?(?P<zone>Z|UTC|GMT|[+-]\d\d(:?\d\d){0,2})?(?:(?<=\d{4}) [A-Z]{3,5}(?: m=[+-][\d.]+)?)?",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_AS_JULIAN_DAY = Decimal("2440587.5")
_JULIAN_DAYS = (2_000_000, 3_000_000)  # the years 763 to 3501; read as seconds, these are only days in early 1970
# A count since 1970 is in seconds, ms, µs or ns, depending on its size. Each pair is a limit and a power of ten.
_EPOCH_UNITS = ((10**10, 0), (10**14, 3), (10**17, 6), (10**20, 9))


def canonicalize(value: Any, column_type: ColumnType) -> Hashable:
    """Return a form that is equal exactly when the values are. A value that does not fit the type is not converted."""
    match column_type, value:
        case "integer" | "number" | "float32" | "boolean", bool():
            return Decimal(value)
        case "float32", float() if math.isfinite(value):
            return _remove_float32_noise(value)
        case "integer" | "number" | "float32", str() if NUMBER.fullmatch(value):
            return Decimal(value)
        case "instant" | "date", _ if (seconds := parse_instant(value)) is not None:
            return ("instant", seconds)
        case "time", str() if (seconds := _parse_time_of_day(value)) is not None:
            return ("time", seconds)
        case "json" | "unordered", str():
            return _canonicalise_json_text(value, ordered=column_type == "json")
        # SQLite has no type for instants or JSON, so ORMs declare both as text.
        case "text", str() if value[:1] in ("{", "["):
            return _canonicalise_json_text(value, ordered=True)
        case "text", str() if DATE_AND_TIME.fullmatch(value):
            return canonicalize(value, "instant")
    return _canonicalise_parsed(value, ordered=column_type != "unordered")


def differ_only_in_order(first: Any, second: Any) -> bool:
    """Return whether two JSON values, or their texts, would be equal in a column under `unordered`."""
    with suppress(TypeError):  # one is no JSON
        are_equal = [canonicalize(first, kind) == canonicalize(second, kind) for kind in ("json", "unordered")]
        return are_equal == [False, True]
    return False


def _canonicalise_parsed(value: Any, *, ordered: bool = True) -> Hashable:
    """Return the canonical form of a parsed JSON value."""
    match value:
        case None | str():
            return value
        case bool():
            return ("boolean", value)
        case int() | Decimal():
            return Decimal(value)
        case float():
            return remove_float_noise(value) if math.isfinite(value) else ("float", repr(value))
        case dict():
            return (
                "object",
                frozenset((key, canonicalize_json_member(item, ordered=ordered)) for key, item in value.items()),
            )
        case list():
            items = [canonicalize_json_member(item, ordered=ordered) for item in value]
            return ("list", tuple(items) if ordered else frozenset(Counter(items).items()))
    raise TypeError(f"{value!r} is not a JSON value")


def canonicalize_json_member(value: Any, *, ordered: bool = True) -> Hashable:
    """Return the canonical form of a value inside JSON, which has no type for instants."""
    if isinstance(value, str) and DATE_AND_TIME.fullmatch(value):
        return canonicalize(value, "instant")
    return _canonicalise_parsed(value, ordered=ordered)


def parse_exactly(text: str) -> Any:
    """Parse JSON without losing a digit. A number becomes a Decimal if a float could not hold it as written."""

    def number(literal: str) -> float | Decimal:
        exact = Decimal(literal)
        return float(literal) if Decimal(repr(float(literal))) == exact else exact

    try:
        return json.loads(text, parse_float=number)
    except (InvalidOperation, RecursionError):
        raise ValueError("this JSON cannot be read") from None


def _canonicalise_json_text(text: str, *, ordered: bool) -> Hashable:
    try:
        parsed = parse_exactly(text)
        # Tag a JSON null or string, so that it differs from SQL's null and from text that is not JSON.
        return (
            ("json", parsed)
            if parsed is None or isinstance(parsed, str)
            else _canonicalise_parsed(parsed, ordered=ordered)
        )
    except (ValueError, RecursionError):
        return text


# Rounding noise


def remove_float_noise(value: float) -> Decimal:
    """Return the short decimal that float arithmetic narrowly missed, or else the exact value.

    Noise fills all of a float's digits, as in 0.1 + 0.2 and 100.1 - 100. A short number such as 4e-10 has none.
    """
    exact = Decimal(int(value)) if value.is_integer() else Decimal(repr(value))
    _, digits, exponent = exact.as_tuple()
    if len(digits) < 12 or int(exponent) > -_MIN_NOISE_DECIMALS:
        return exact
    # Subtracting near numbers cancels the leading bits, and leaves the last ones zero.
    bits = value.as_integer_ratio()[0].bit_length()
    if len(digits) < 15 and bits > 45:
        return exact
    if bits <= 16 and abs(value) < _SUBTRACTION_NOISE:
        return Decimal(0)
    for places in range(max(_MIN_NOISE_DECIMALS, 12 - exact.adjusted())):
        cancelled = min(_SUBTRACTION_NOISE, abs(value) * 1e-7) if places <= 6 else 0
        if abs((short := round(value, places)) - value) <= max(_MAX_NOISE_ULPS * math.ulp(value), cancelled):
            return Decimal(repr(short))
    is_recurring = len(digits) >= 16 and int(exponent) < -9  # such as 1/3, whose last digits vary with the arithmetic
    return Decimal(f"{value:.14g}") if is_recurring else exact


def _remove_float32_noise(value: float) -> Decimal:
    """Remove the rounding noise from a 32-bit float, which holds about seven digits."""
    exact = remove_float_noise(value)
    short = Decimal(f"{value:.6g}")
    _, digits, exponent = exact.as_tuple()
    is_long = len(digits) >= 7 and int(exponent) <= -_MIN_NOISE_DECIMALS
    if not is_long:
        return exact
    if abs(round(value, 2) - value) <= min(_FLOAT32_SUBTRACTION_NOISE, abs(value) * 1e-3):
        return Decimal(repr(round(value, 2)))
    return short if abs(float(short) - value) <= 2 * 2**29 * math.ulp(value) else exact


# Instants, in the forms that databases and ORMs store


def parse_instant(value: Any) -> Decimal | None:
    """Return an instant as seconds since 1970, or None if the value is not one. A time with no zone is in UTC."""
    if isinstance(value, str):
        return _parse_instant_text(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    count = Decimal(repr(value))
    if not count.is_finite():
        return None
    if _JULIAN_DAYS[0] < count < _JULIAN_DAYS[1]:
        return round((count - _EPOCH_AS_JULIAN_DAY) * SECONDS_PER_DAY, 3)
    return next((count.scaleb(-decimals) for limit, decimals in _EPOCH_UNITS if abs(count) < limit), None)


def format_instant(seconds: Decimal | float) -> str:
    """Format seconds since 1970 in ISO 8601, in UTC."""
    return (_EPOCH + timedelta(seconds=int(seconds))).isoformat().replace("+00:00", "Z")


def _parse_instant_text(text: str) -> Decimal | None:
    fraction = Decimal(0)
    if parts := DATE_AND_TIME.fullmatch(text):
        zone = parts["zone"] or "Z"
        text = parts["time"] + (zone if zone[0] in "+-" else "Z")
        fraction = Decimal(parts["fraction"] or 0)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    elapsed = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return Decimal(elapsed // timedelta(microseconds=1)).scaleb(-6) + fraction


def _parse_time_of_day(text: str) -> Decimal | None:
    padded = f"0{text}" if text[1:2] == ":" else text
    return _parse_instant_text(f"1970-01-01T{padded}")
