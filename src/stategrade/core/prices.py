"""Work out costs from the prices that the user gives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from stategrade.core.attempt import Attempt, Role, Tokens


@dataclass(frozen=True, slots=True)
class Price:
    """A model's prices, in US dollars per million tokens."""

    input: float
    cached: float
    cache_write: float
    output: float

    def calculate_cost(self, tokens: Tokens) -> float:
        """Return the cost of these tokens in US dollars."""
        prompt = tokens.input * self.input + tokens.cached * self.cached + tokens.cache_write * self.cache_write
        return (prompt + tokens.output * self.output) / 1e6


PriceTable = Mapping[str, Price]  # by the model's name, with or without its provider


def find_role_prices(table: PriceTable, models: Mapping[Role, str | None]) -> dict[Role, Price]:
    """Look up the price of each role's model. Leave out the roles that have no model or no price."""
    found = {role: table.get(name) or table.get(name.partition("/")[2]) for role, name in models.items() if name}
    return {role: price for role, price in found.items() if price}


def reprice_attempt(attempt: Attempt, prices: Mapping[Role, Price]) -> Attempt:
    """Return the attempt with its costs recalculated at these prices."""
    if not prices:
        return attempt
    usage = [
        replace(used, cost_usd=prices[used.role].calculate_cost(used.tokens))
        if used.tokens and used.role in prices
        else used
        for used in attempt.usage
    ]
    return replace(attempt, usage=usage)
