"""Tells a float's rounding noise from digits that somebody meant."""

import math
from decimal import Decimal

_FEWEST_DECIMALS = 4  # a cent is never noise, however large the amount
_LAST_PLACES = 8  # units in the last place that a few operations can lose
_LEFT_BY_SUBTRACTION = 1e-9  # amounts in the millions leave less than this
_LEFT_BY_FLOAT32_SUBTRACTION = 2e-4  # and amounts in the thousands, in 32 bits


def without_noise(value: float) -> Decimal:
    """Return the short decimal that arithmetic has just missed, or else the value exactly.

    Noise fills all of a float's digits, as in 0.1 + 0.2 and 100.1 - 100. A short number such as 4e-10 has none.
    """
    exact = Decimal(int(value)) if value.is_integer() else Decimal(repr(value))
    _, digits, exponent = exact.as_tuple()
    if len(digits) < 12 or int(exponent) > -_FEWEST_DECIMALS:
        return exact
    # Subtracting near numbers cancels the leading bits, and leaves the last ones zero.
    bits = value.as_integer_ratio()[0].bit_length()
    if len(digits) < 15 and bits > 45:
        return exact
    if bits <= 16 and abs(value) < _LEFT_BY_SUBTRACTION:
        return Decimal(0)
    for places in range(max(_FEWEST_DECIMALS, 12 - exact.adjusted())):
        cancelled = min(_LEFT_BY_SUBTRACTION, abs(value) * 1e-7) if places <= 6 else 0
        if abs((short := round(value, places)) - value) <= max(_LAST_PLACES * math.ulp(value), cancelled):
            return Decimal(repr(short))
    is_endless = len(digits) >= 16 and int(exponent) < -9  # as a third is, whose last digits depend on the path
    return Decimal(f"{value:.14g}") if is_endless else exact


def without_float32_noise(value: float) -> Decimal:
    """Do the same for a 32-bit float, which holds about seven digits."""
    exact, short = without_noise(value), Decimal(f"{value:.6g}")
    _, digits, exponent = exact.as_tuple()
    is_long = len(digits) >= 7 and int(exponent) <= -_FEWEST_DECIMALS
    if not is_long:
        return exact
    if abs(round(value, 2) - value) <= min(_LEFT_BY_FLOAT32_SUBTRACTION, abs(value) * 1e-3):
        return Decimal(repr(round(value, 2)))
    return short if abs(float(short) - value) <= 2 * 2**29 * math.ulp(value) else exact
