"""Count a run's attempts as they end, and stop a run that gets nothing but errors."""

import logging
from collections import Counter
from dataclasses import dataclass

from stategrade.core.attempt import Attempt, Status

logger = logging.getLogger(__name__)

MAX_ERRORS_IN_A_ROW = 100  # By then, whatever broke is unlikely to recover.


@dataclass(frozen=True, slots=True)
class Progress:
    """This is a snapshot of a run's progress. It includes the attempts that were saved before the run was resumed."""

    counts: Counter[Status]
    remaining: int
    spent_usd: float
    estimate_usd: float | None

    @property
    def done(self) -> int:
        return self.counts.total()

    @property
    def total(self) -> int:
        return self.done + self.remaining


class StatusCounter:
    """This counts attempts by status, logs the first error of each party, and notices too many errors in a row."""

    def __init__(self) -> None:
        self.counts = Counter[Status]()
        self.too_many_errors = False
        self._errors_in_a_row = 0
        self._reported_parties: set[str] = set()

    def add_saved(self, attempt: Attempt) -> None:
        """Count an attempt that was saved before the run was resumed. An error does not count: it is made again."""
        if attempt.status != "error":
            self.counts[attempt.status] += 1

    def add(self, attempt: Attempt) -> None:
        self.counts[attempt.status] += 1
        if attempt.error is None:
            self._errors_in_a_row = 0
            return
        if attempt.error.party not in self._reported_parties:
            self._reported_parties.add(attempt.error.party)
            logger.warning(
                "%s, attempt %d: %s error: %s", attempt.task, attempt.number, attempt.error.party, attempt.error.message
            )
        self._errors_in_a_row += 1
        if self._errors_in_a_row == MAX_ERRORS_IN_A_ROW:
            self.too_many_errors = True
            logger.warning("stopping, because %d attempts in a row ended in a system error", MAX_ERRORS_IN_A_ROW)
