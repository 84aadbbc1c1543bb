"""Tokens and costs from other harnesses' counts. Unknown is None, never 0."""

import math
from collections.abc import Sequence

from stategrade.core.attempt import Role, Tokens, Usage, total_cost, total_tokens


def counted_tokens(
    prompt: int, cached: int, output: int, reasoning: int, *, cached_apart: bool = False
) -> Tokens | None:
    """Anthropic leaves cached tokens out of the prompt's count. A server that reports nothing is stored as zeros."""
    fresh = prompt if cached_apart or cached > prompt else prompt - cached
    return Tokens(fresh, cached, 0, output, reasoning) if prompt or cached or output else None


def with_total(usage: Sequence[Usage], role: Role, total: float | None) -> list[Usage]:
    """A stated total holds. Where the role's requests do not add up to it, they become one that does."""
    own = [request for request in usage if request.role == role]
    added = total_cost(request.cost_usd for request in own)
    if total is None or (added is not None and math.isclose(added, total)):
        return list(usage)
    tokens = total_tokens(request.tokens for request in own)
    return [*(request for request in usage if request.role != role), Usage(role, tokens, total)]
