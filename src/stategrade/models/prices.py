"""What a request costs at list prices. Unknown is None, never 0."""

import os
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from stategrade.core.attempt import Tokens
from stategrade.core.io.yaml_files import Document
from stategrade.core.prices import Price, PriceTable


# MERGED: Reads the file that `--prices` names.
class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


def price_table(path: str | os.PathLike[str] | None) -> PriceTable:
    return {} if path is None else read_prices(Path(path))


def read_prices(path: Path) -> PriceTable:
    document = Document(path)
    if not isinstance(document.data, dict) or not document.data:
        raise document.problem((), "expected a line for each model, as in `my-model: {input: 0.5, output: 1.5}`")
    table = {}
    for model, data in document.data.items():
        entry = document.validated(_Entry, data, (model,))
        cached, written = (entry.input if price is None else price for price in (entry.cached, entry.cache_write))
        table[model] = Price(entry.input, cached, written, entry.output)
    return table


_MAKERS = ("openai", "anthropic", "google")  # an open model's price depends on who serves it


def list_price(provider: str, model: str, tokens: Tokens) -> float | None:
    """From the table that ships in genai-prices; nothing is downloaded."""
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


def price_by_name(name: str | None, tokens: Tokens | None) -> float | None:
    """For a name that another program reports: PROVIDER/MODEL, or the model alone."""
    listed = _listed_as(name) if name and tokens else None
    return list_price(*listed, tokens) if listed and tokens else None


@cache
def _listed_as(name: str) -> tuple[str, str] | None:
    provider, _, model = name.partition("/")
    candidates = [(provider, model)] if model else [(maker, name) for maker in _MAKERS]
    return next((pair for pair in candidates if list_price(*pair, Tokens(input=1000, output=1000))), None)
