"""Reads the file that `--prices` names."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from stategrade.core.prices import Price, PriceTable
from stategrade.suites.document import Document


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
