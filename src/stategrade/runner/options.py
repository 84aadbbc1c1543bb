"""Declare the options of a run and their defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from stategrade.core.errors import BadInput

if TYPE_CHECKING:  # `--help` imports this module, and must stay quick.
    from stategrade.core.prices import PriceTable
    from stategrade.runner.interventions.safeguard import Safeguard

DEFAULT_K = 20  # attempts at each task
DEFAULT_JOBS = 8
DEFAULT_JOBS_FOR_PROVIDER = 32  # Hosted providers only: a user's own server may not report that it is overloaded.
JOBS_PER_WORKER = 8
APPROVE_BY_PERSON = "approve:person"
SAFEGUARD_SETTINGS_PREFIX = "safeguard."  # of the settings for a safeguard's model


@dataclass(frozen=True, slots=True, kw_only=True)
class RunOptions:
    """These are the options of one run. Each field matches a flag of `stategrade run`."""

    k: int = DEFAULT_K
    tasks: Sequence[str] = ()  # globs
    sample: int | None = None
    user: str | None = None
    judge: str | None = None
    jobs: int | None = None
    seed: int = 0
    base_url: str | None = None
    state_only: bool = False
    settings: Mapping[str, object] = field(default_factory=dict)
    stop_at_first_failure: bool = False
    max_cost: float | None = None  # in US dollars, for all roles
    prices: "PriceTable" = field(default_factory=dict)
    workers: int | None = None  # 1 means only this process; None lets the run decide
    ray: str | None = None
    persona: str | None = None
    faults: Sequence[str] = ()
    resume: bool = False  # the user confirms that the agent is unchanged, for cases where that cannot be checked
    safeguards: "Sequence[str | type[Safeguard]]" = ()

    @property
    def asks_a_person(self) -> bool:
        return APPROVE_BY_PERSON in self.safeguards

    @property
    def wants_workers(self) -> bool:
        """Return whether the user asked for worker processes or a cluster."""
        return self.ray is not None or (self.workers or 1) > 1

    def without_settings(self, prefix: str) -> "RunOptions":
        """Return these options without the settings whose names start with `prefix`."""
        kept = {name: value for name, value in self.settings.items() if not name.startswith(prefix)}
        return replace(self, settings=kept)

    def __post_init__(self) -> None:
        if self.k < 1:
            raise BadInput(f"-k must be 1 or more, not {self.k}")
        if self.jobs is not None and self.jobs < 1:
            raise BadInput(f"-j must be 1 or more, not {self.jobs}")
        if self.workers is not None and self.workers < 1:
            raise BadInput(f"--workers must be 1 or more, not {self.workers}")
        if self.max_cost is not None and not self.max_cost > 0:
            raise BadInput(f"--max-cost must be more than 0, not {self.max_cost:g}")
