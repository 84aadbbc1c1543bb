"""Counts a run's attempts as they end, and says when errors make it pointless to go on."""

import logging
from collections import Counter
from dataclasses import dataclass

from stategrade.core.attempt import Attempt, Status

logger = logging.getLogger(__name__)

ERRORS_IN_A_ROW = 100  # then whatever broke is not coming back


@dataclass(frozen=True, slots=True)
class Progress:
    """Of the whole file, with the attempts of earlier sittings."""

    counts: Counter[Status]
    to_make: int
    spent_usd: float
    estimate_usd: float | None

    @property
    def done(self) -> int:
        return self.counts.total()

    @property
    def total(self) -> int:
        return self.done + self.to_make


class Ledger:
    def __init__(self) -> None:
        self.counts, self.stopped = Counter[Status](), False
        self._errors_in_a_row = 0
        self._parties_reported: set[str] = set()

    def add(self, attempt: Attempt) -> None:
        self.counts[attempt.status] += 1
        if attempt.error is None:
            self._errors_in_a_row = 0
            return
        if attempt.error.party not in self._parties_reported:
            self._parties_reported.add(attempt.error.party)
            logger.warning(
                "%s, attempt %d: %s error: %s", attempt.task, attempt.number, attempt.error.party, attempt.error.message
            )
        self._errors_in_a_row += 1
        if self._errors_in_a_row == ERRORS_IN_A_ROW:
            self.stopped = True
            logger.warning("stopping, because %d attempts in a row ended in a system error", ERRORS_IN_A_ROW)
