"""What a run has spent on all roles, what it is likely to, and whether another attempt fits under the cap."""

from stategrade.core.attempt import Attempt
from stategrade.core.errors import BadInput
from stategrade.results.store.records import RunInfo

FIRST_ATTEMPTS = 5  # before there is an estimate


class Budget:
    def __init__(self, cap: float | None, info: RunInfo) -> None:
        self.cap, self._info = cap, info
        self.spent = 0.0
        self._graded, self._dearest = 0, 0.0
        self._unknown: str | None = None  # why the sum is not the whole

    def add(self, attempt: Attempt) -> None:
        cost = sum(usage.cost_usd or 0 for usage in attempt.usage)
        self.spent += cost
        self._dearest = max(self._dearest, cost)
        self._graded += attempt.status != "error"
        for usage in attempt.usage:
            if usage.cost_usd is None:
                lack = "has no known price; state one with --prices FILE" if usage.tokens else "reports no token counts"
                self._unknown = f"the {usage.role}, {self._info.models[usage.role]}, {lack}"
        silent = attempt.status != "error" and all(usage.role != "agent" for usage in attempt.usage)
        if silent and not self._info.scripted:
            self._unknown = f"the agent, {self._info.agent}, reports no token counts"

    def estimate(self, to_make: int) -> float | None:
        """For the whole run."""
        if self._unknown or not self.spent or self._graded < FIRST_ATTEMPTS:
            return None
        return self.spent + to_make * self.spent / self._graded

    def admits(self, in_flight: int) -> bool:
        """Each attempt under way is taken to cost as much as the dearest so far. Until one has ended, it runs alone."""
        if self.cap is None or self._unknown:
            return self.cap is None
        if not self._graded:
            return in_flight == 0 and self.spent < self.cap
        return self.spent + (in_flight + 1) * self._dearest <= self.cap + 1e-12

    def refuse_unknown(self) -> None:
        if self.cap is not None and self._unknown:
            raise BadInput(f"--max-cost cannot be kept, because {self._unknown}")
