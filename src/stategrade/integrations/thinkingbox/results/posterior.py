"""What ThinkingBox infers about a pass rate: all of it from the beta posterior under Jeffreys' prior."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv, betaln

Floats = NDArray[np.float64]

_ZONE = (1 / 16, 15 / 16)  # neither hopeless nor trivial
_NODES = 200


@dataclass(frozen=True, slots=True)
class Posterior:
    passes: int
    n: int

    @property
    def _shape(self) -> tuple[float, float]:
        return self.passes + 0.5, self.n - self.passes + 0.5

    def interval(self) -> tuple[float, float]:
        tail = (1 - 0.95) / 2
        return float(betaincinv(*self._shape, tail)), float(betaincinv(*self._shape, 1 - tail))

    def chance_in_zone(self) -> float:
        return float(betainc(*self._shape, _ZONE[1]) - betainc(*self._shape, _ZONE[0]))

    def chance_above(self, other: "Posterior") -> float:
        """Summed over rates, as ThinkingBox does. Where every attempt passed, that comes out a little low."""
        (a, b), (rates, weights) = self._shape, _quadrature()
        density = np.exp((a - 1) * np.log(rates) + (b - 1) * np.log1p(-rates) - betaln(a, b))
        return float(weights @ (density * betainc(*other._shape, rates)))

    def chance_ahead_by(self, other: "Posterior", lead: float) -> float:
        """ThinkingBox draws unseeded samples for this. A sum over quantiles gives the same answer every time."""
        quantiles, weights = _quadrature()
        rates = betaincinv(*self._shape, quantiles)
        return float(weights @ betainc(*other._shape, np.clip(rates - lead, 0, 1)))


@cache
def _quadrature() -> tuple[Floats, Floats]:
    """Gauss and Legendre's, from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2
