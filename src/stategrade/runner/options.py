"""How a run is to be made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stategrade.core.errors import BadInput
from stategrade.core.prices import PriceTable

DEFAULT_K = 20
DEFAULT_JOBS = 8


@dataclass(frozen=True, slots=True)
class RunOptions:
    k: int = DEFAULT_K
    tasks: Sequence[str] = ()  # globs
    user: str | None = None
    judge: str | None = None
    jobs: int | None = None
    seed: int = 0
    base_url: str | None = None
    state_only: bool = False
    settings: Mapping[str, object] = field(default_factory=dict)
    stop_at_first_failure: bool = False
    max_cost: float | None = None  # in US dollars, for all roles
    prices: PriceTable = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.k < 1:
            raise BadInput(f"-k must be 1 or more, not {self.k}")
        if self.jobs is not None and self.jobs < 1:
            raise BadInput(f"-j must be 1 or more, not {self.jobs}")
        if self.max_cost is not None and not self.max_cost > 0:
            raise BadInput(f"--max-cost must be more than 0, not {self.max_cost:g}")
