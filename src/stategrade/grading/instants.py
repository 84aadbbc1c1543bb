"""Reads an instant in the forms that databases and ORMs store."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

DAY = 86400
# A date with a time, as ISO 8601, SQL, Sequelize (" +00:00"), Rails (" UTC") and Go (" +0100 CET") write it.
DATE_AND_TIME = re.compile(
    r"(?P<time>\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?)(?P<fraction>\.\d{1,12})?"
    r" ?(?P<zone>Z|UTC|GMT|[+-]\d\d(:?\d\d){0,2})?(?:(?<=\d{4}) [A-Z]{3,5}(?: m=[+-][\d.]+)?)?",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_AS_JULIAN_DAY = Decimal("2440587.5")
_JULIAN_DAYS = (2_000_000, 3_000_000)  # the years 763 to 3501; as seconds, a few days of January 1970
_UNITS = ((10**10, 0), (10**14, 3), (10**17, 6), (10**20, 9))  # a count below this limit has so many decimals


def seconds_of(value: Any) -> Decimal | None:
    """Return the seconds since 1970, or None for a value that is no instant. A time with no zone is in UTC."""
    if isinstance(value, str):
        return _from_text(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not (count := Decimal(repr(value))).is_finite():
        return None
    if _JULIAN_DAYS[0] < count < _JULIAN_DAYS[1]:
        return round((count - _EPOCH_AS_JULIAN_DAY) * DAY, 3)
    return next((count.scaleb(-decimals) for limit, decimals in _UNITS if abs(count) < limit), None)


def instant_text(seconds: Decimal | float) -> str:
    return (_EPOCH + timedelta(seconds=int(seconds))).isoformat().replace("+00:00", "Z")


def _from_text(text: str) -> Decimal | None:
    fraction = Decimal(0)
    if parts := DATE_AND_TIME.fullmatch(text):
        zone = parts["zone"] or "Z"
        text, fraction = parts["time"] + (zone if zone[0] in "+-" else "Z"), Decimal(parts["fraction"] or 0)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    elapsed = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return Decimal(elapsed // timedelta(microseconds=1)).scaleb(-6) + fraction
