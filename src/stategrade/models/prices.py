"""What a request costs at list prices. Unknown is None, never 0."""

from functools import cache

from stategrade.core.attempt import Tokens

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
