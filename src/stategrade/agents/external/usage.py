"""Parse the token counts that an own agent reports, in the format of whichever SDK it uses."""

from collections.abc import Iterator, Mapping
from typing import Any

from stategrade.core.attempt import Tokens, Usage
from stategrade.models.prices import calculate_cost_by_name

UNKNOWN_USAGE = Usage("agent", None)

_INPUT = ("input_tokens", "prompt_tokens", "input", "prompt_token_count")
_OUTPUT = ("output_tokens", "completion_tokens", "output", "candidates_token_count")
# OpenAI, LangChain and Pydantic AI count these as a part of the input. Anthropic counts them separately.
_CACHED = ("cached_tokens", "cached", "cache_read_tokens", "cache_read", "cached_input_tokens")
_CACHE_WRITE = ("cache_write_tokens", "cache_write", "cache_creation")
_ANTHROPIC_CACHED, _ANTHROPIC_CACHE_WRITE = "cache_read_input_tokens", "cache_creation_input_tokens"
_REASONING = ("reasoning_tokens", "reasoning", "thinking_tokens")
_MAX_NUMBER = 1e12


def parse_usage(report: Mapping[str, Any]) -> list[Usage]:
    """Convert a report whose `usage` is one request's counts, or a list of them. Raise ValueError if malformed."""
    given = report.get("usage")
    shared_fields = {key: value for key, value in report.items() if key != "usage" and value is not None}
    requests = given if isinstance(given, list) else [{} if given is None else given]
    if not all(isinstance(request, dict) for request in requests):
        raise ValueError("it is not an object")
    usage = [_parse_request(dict(_flatten(request)) | shared_fields) for request in requests]
    if "cost_usd" in shared_fields:  # the cost of all the requests together
        usage[1:] = [Usage("agent", request.tokens, 0.0) for request in usage[1:]]
    return usage


def _flatten(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields with snake_case keys, including those that are nested under a `...details` key."""
    for key, value in fields.items():
        if isinstance(value, dict) and key.lower().endswith("details"):
            yield from _flatten({name: count for name, count in value.items() if name not in fields})
        elif value is not None:
            yield "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in key), value


def _parse_request(fields: Mapping[str, Any]) -> Usage:
    tokens, cost = _parse_tokens(fields), _first_number(fields, "cost_usd", "cost")
    if tokens is None and cost is None:
        raise ValueError("it has neither input_tokens and output_tokens, nor cost_usd")
    if cost is None and isinstance(name := fields.get("model"), str):
        cost = calculate_cost_by_name(
            name if "/" in name else name.replace(":", "/", 1), tokens
        )  # Pydantic AI's openai:gpt-4o
    return Usage("agent", tokens, cost)


def _parse_tokens(fields: Mapping[str, Any]) -> Tokens | None:
    def count(*names: str) -> int:
        return int(_first_number(fields, *names) or 0)

    if _first_number(fields, *_INPUT) is None or _first_number(fields, *_OUTPUT) is None:
        return None
    if _ANTHROPIC_CACHED in fields and not any(name in fields for name in (*_CACHED, "prompt_tokens")):
        fresh, cached, written = count(*_INPUT), count(_ANTHROPIC_CACHED), count(_ANTHROPIC_CACHE_WRITE)
    else:
        cached, written = count(*_CACHED, _ANTHROPIC_CACHED), count(*_CACHE_WRITE, _ANTHROPIC_CACHE_WRITE)
        fresh = max(count(*_INPUT) - cached - written, 0)
    return Tokens(fresh, cached, written, count(*_OUTPUT), count(*_REASONING))


def _first_number(fields: Mapping[str, Any], *names: str) -> float | None:
    """Return the value of the first of `names` that is present."""
    name = next((name for name in names if name in fields), None)
    if name is None:
        return None
    try:
        if not isinstance(fields[name], bool) and 0 <= (number := float(fields[name])) < _MAX_NUMBER:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} is not a count or an amount")
