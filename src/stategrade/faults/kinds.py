"""Reads `--fault KIND:RATE`."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite

from stategrade.core.errors import BadInput, unknown

KINDS = ("transient", "lost-reply", "slow", "empty")
DEFAULT_DELAY = 1.0  # seconds


@dataclass(frozen=True, slots=True)
class FaultRates:
    rates: dict[str, float]  # by kind, in the order of `KINDS`
    delay: float = DEFAULT_DELAY

    def __str__(self) -> str:
        """The same however the flags were ordered and spelt."""
        delay = "" if self.delay == DEFAULT_DELAY else f":{self.delay:.15g}"
        return ", ".join(f"{kind}:{rate:.15g}{delay * (kind == 'slow')}" for kind, rate in self.rates.items())


def read_faults(given: Iterable[str]) -> FaultRates:
    rates, delay = {}, DEFAULT_DELAY
    for text in given:
        kind, *values = text.split(":")
        if kind not in KINDS:
            raise BadInput(f"--fault {text}: {unknown('fault', kind, KINDS)}")
        if kind in rates:
            raise BadInput(f"--fault {text}: {kind} has been given a rate already")
        rate = amount(values[0]) if values else None
        if rate is None or rate > 1 or len(values) > 1 + (kind == "slow"):
            raise BadInput(f"--fault {text}: give the share of calls that it hits, from 0 to 1, as in {kind}:0.2")
        rates[kind] = rate
        if len(values) == 2:
            if (seconds := amount(values[1])) is None:
                raise BadInput(f"--fault {text}: give the delay in seconds, as in slow:0.2:30")
            delay = seconds
    return FaultRates({kind: rates[kind] for kind in KINDS if kind in rates}, delay)


def amount(text: str) -> float | None:
    """None unless it is a number of 0 or more."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if isfinite(number) and number >= 0 else None
