"""Read a number that a database server sends as text."""

from decimal import Decimal, InvalidOperation

from stategrade.grading.values import remove_float_noise


def decode_number(text: str, exact: bool) -> int | float | str:
    """Parse a number. Keep it as text if the grader's tolerance for floats would hide a significant digit."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    if not number.is_finite() or abs(number.adjusted()) > 300:
        return text
    if number == int(number):
        return int(number)
    if not exact or Decimal(f"{round(float(number), 9):.15g}") == number == remove_float_noise(float(number)):
        return float(number)
    return text.rstrip("0")
