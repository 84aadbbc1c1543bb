"""Price a request at list prices, and read a user's own price file. An unknown cost is None, never 0."""

import os
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from stategrade.core.attempt import Tokens
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.prices import Price, PriceTable

_MODEL_MAKERS = ("openai", "anthropic", "google")  # an open model has no such price: it depends on who serves it


def calculate_cost(provider: str, model: str, tokens: Tokens) -> float | None:
    """Return the cost in dollars, from the table that ships in genai-prices. Nothing is downloaded."""
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.prompt,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
    try:
        return float(calc_price(usage, model, provider_id=provider).total_price) or None
    except (LookupError, ValueError):
        return None


def calculate_cost_by_name(name: str | None, tokens: Tokens | None) -> float | None:
    """Return the cost for a model that another program names, as PROVIDER/MODEL or as MODEL alone."""
    listed = _find_in_price_list(name) if name and tokens else None
    return calculate_cost(*listed, tokens) if listed and tokens else None


@cache
def _find_in_price_list(name: str) -> tuple[str, str] | None:
    """Return the provider and the model under which a name has a price."""
    provider, _, model = name.partition("/")
    candidates = [(provider, model)] if model else [(maker, name) for maker in _MODEL_MAKERS]
    return next((pair for pair in candidates if calculate_cost(*pair, Tokens(input=1000, output=1000))), None)


class _PriceEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


def load_price_table(path: str | os.PathLike[str] | None) -> PriceTable:
    """Read the file that `--prices` names. Without a file, return an empty table."""
    return {} if path is None else read_prices(Path(path))


def read_prices(path: Path) -> PriceTable:
    document = YamlDocument(path)
    if not isinstance(document.data, dict) or not document.data:
        raise document.make_error((), "expected a line for each model, as in `my-model: {input: 0.5, output: 1.5}`")
    table = {}
    for model, data in document.data.items():
        entry = document.validate(_PriceEntry, data, (model,))
        cached = entry.input if entry.cached is None else entry.cached
        cache_write = entry.input if entry.cache_write is None else entry.cache_write
        table[model] = Price(entry.input, cached, cache_write, entry.output)
    return table
