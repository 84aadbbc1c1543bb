"""How a run is to be made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stategrade.core.errors import BadInput

if TYPE_CHECKING:  # `--help` imports this module
    from stategrade.core.prices import PriceTable
    from stategrade.runner.interventions.safeguard import Safeguard

DEFAULT_K = 20
DEFAULT_JOBS = 8
JOBS_WITH_A_PROVIDER = 32  # a server of the user's own may have no way to say that it is overrun
JOBS_FOR_EACH_WORKER = 8
PERSON = "approve:person"
OF_SAFEGUARDS = "safeguard."  # how the settings of a model that a safeguard asks begin


@dataclass(frozen=True, slots=True, kw_only=True)
class RunOptions:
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
    workers: int | None = None  # processes; 1 is this one, and None leaves it to the run
    ray: str | None = None
    persona: str | None = None
    faults: Sequence[str] = ()
    resume: bool = False  # the user vouches that the agent is unchanged, where that cannot be told
    safeguards: "Sequence[str | type[Safeguard]]" = ()

    @property
    def asks_a_person(self) -> bool:
        return PERSON in self.safeguards

    @property
    def wants_workers(self) -> bool:
        return self.ray is not None or (self.workers or 1) > 1

    def __post_init__(self) -> None:
        if self.k < 1:
            raise BadInput(f"-k must be 1 or more, not {self.k}")
        if self.jobs is not None and self.jobs < 1:
            raise BadInput(f"-j must be 1 or more, not {self.jobs}")
        if self.workers is not None and self.workers < 1:
            raise BadInput(f"--workers must be 1 or more, not {self.workers}")
        if self.max_cost is not None and not self.max_cost > 0:
            raise BadInput(f"--max-cost must be more than 0, not {self.max_cost:g}")
