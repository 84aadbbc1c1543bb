"""Price a request at list prices, and read a user's own price file. An unknown cost is None, never 0."""

import os
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from stategrade.core.attempt import Tokens
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.prices import Price, PriceTable
from stategrade.models.families import find_family
from stategrade.models.providers import PROVIDERS

ListedModel = tuple[str, str]  # the ids of a provider and a model in genai-prices


@cache
def find_list_price(provider: str, model: str, url: str | None = None) -> ListedModel | None:
    """Return the entry with a model's price, or None if it has none. Give `url` if the server may be anyone's.

    An open model's price depends on who serves it, so it has none on an unknown server. Any other model there is
    behind a gateway, and costs what its maker asks.
    """
    from genai_prices.data_snapshot import get_snapshot

    host = PROVIDERS.get(provider)
    price_list: str | None = (host and host.price_list) or provider
    if url is not None or provider == "openai":  # OpenAI does not serve its open models
        try:
            price_list = get_snapshot().find_provider(None, None, url or "").id
        except LookupError:
            price_list = None if host and host.is_local else find_family(model).maker
    candidates = [(price_list, name) for name in (model, model.rpartition("/")[2]) if price_list]
    return next((entry for entry in candidates if calculate_cost(entry, Tokens(input=1000, output=1000))), None)


def calculate_cost(entry: ListedModel, tokens: Tokens) -> float | None:
    """Return the cost in dollars, from the table that ships in genai-prices. Nothing is downloaded."""
    from genai_prices import Usage, calc_price

    provider, model = entry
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
    if not name or not tokens:
        return None
    provider, _, model = name.partition("/")
    entry = find_list_price(provider, model) if model else find_list_price("openai", name)  # as through any gateway
    return calculate_cost(entry, tokens) if entry else None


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
