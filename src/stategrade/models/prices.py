"""What a request costs at list prices. Unknown is None, never 0."""

from stategrade.core.attempt import Tokens
from stategrade.models.spec import ModelSpec


def list_price(spec: ModelSpec, tokens: Tokens) -> float | None:
    """From the table that ships in genai-prices; nothing is downloaded."""
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.prompt,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
    try:
        return float(calc_price(usage, spec.model, provider_id=spec.provider).total_price) or None
    except (LookupError, ValueError):
        return None
