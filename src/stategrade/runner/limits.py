"""Limit a run by its cost, and by how many attempts the machine and the database can hold at once."""

import resource
from dataclasses import dataclass

from stategrade.core.attempt import Attempt
from stategrade.core.errors import BadInput
from stategrade.core.protocols import Suite
from stategrade.core.shortages import count_open_files
from stategrade.results.store.records import RunInfo
from stategrade.runner.participants import Participants

ROOM_ON_DISK = "the free disk space for copies of the database (TMPDIR can name another disk)"
_ATTEMPTS_BEFORE_ESTIMATE = 5
_RESERVED_FILES = 48  # for the run file, imports, and database copies that are made in advance


class Budget:
    """The budget adds up what a run spends on all its models, in US dollars, and holds it to `--max-cost`."""

    def __init__(self, cap: float | None, info: RunInfo) -> None:
        self.cap = cap
        self.spent = 0.0
        self._info = info
        self._graded_attempts = 0
        self._highest_cost = 0.0  # of one attempt
        self._why_unknown: str | None = None  # set when `spent` leaves out a cost that is not known

    def add(self, attempt: Attempt) -> None:
        cost = sum(usage.cost_usd or 0 for usage in attempt.usage)
        self.spent += cost
        self._highest_cost = max(self._highest_cost, cost)
        for usage in attempt.usage:
            if usage.cost_usd is None:
                lack = "has no known price; state one with --prices FILE" if usage.tokens else "reports no token counts"
                self._why_unknown = f"the {usage.role}, {self._info.models[usage.role]}, {lack}"
        if attempt.status != "error":
            self._graded_attempts += 1
            if not self._info.scripted and all(usage.role != "agent" for usage in attempt.usage):
                self._why_unknown = f"the agent, {self._info.agent}, reports no token counts"

    def estimate_total(self, remaining_attempts: int) -> float | None:
        """Estimate the cost of the whole run. Return None if too little is known."""
        if self._why_unknown or not self.spent or self._graded_attempts < _ATTEMPTS_BEFORE_ESTIMATE:
            return None
        return self.spent + remaining_attempts * self.spent / self._graded_attempts

    def allows(self, in_flight: int) -> bool:
        """Return whether one more attempt fits under the cap.

        Each attempt in flight is assumed to cost as much as the most expensive one so far. Until one has been graded,
        attempts run one at a time.
        """
        if self.cap is None:
            return True
        if self._why_unknown:
            return False
        if not self._graded_attempts:
            return in_flight == 0 and self.spent < self.cap
        return self.spent + (in_flight + 1) * self._highest_cost <= self.cap + 1e-12

    def require_known_cost(self) -> None:
        """Raise `BadInput` if there is a cap and a part of the cost is unknown."""
        if self.cap is not None and self._why_unknown:
            raise BadInput(f"--max-cost cannot be kept, because {self._why_unknown}")


@dataclass(frozen=True, slots=True)
class Capacity:
    """These are the most attempts in flight that each resource allows. None means no limit."""

    by_open_files: int | None  # for each process of the run
    by_database: int | None  # for all processes together
    by_disk: int | None  # the same

    def find_tightest_limit(self, processes: int) -> tuple[int, str] | None:
        """Return the most attempts in flight and the name of the limit that decides it, or None if there is none."""
        limits = []
        if self.by_open_files is not None:
            limits.append((self.by_open_files * processes, "the limit on open files (`ulimit -n`)"))
        if self.by_database is not None:
            limits.append((self.by_database, "the database's limit on connections"))
        if self.by_disk is not None:
            limits.append((self.by_disk, ROOM_ON_DISK))
        return min(limits, default=None)


def measure_capacity(suite: Suite, participants: Participants, *, is_local: bool) -> Capacity:
    file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    model_connections = 1 if participants.models else 0
    files_per_attempt = suite.capabilities.open_files + participants.agent.open_files + model_connections
    by_open_files = None
    if files_per_attempt and file_limit != resource.RLIM_INFINITY:
        by_open_files = max(1, (file_limit - count_open_files() - _RESERVED_FILES) // files_per_attempt)
    on_disk = suite.capabilities.max_sandboxes_on_disk() if is_local else None
    return Capacity(by_open_files, suite.capabilities.max_sandboxes(), None if on_disk is None else max(on_disk, 1))
