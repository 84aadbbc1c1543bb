"""Arithmetic for tests that return a reward."""

from collections.abc import Mapping
from typing import Any


def average_reward(rewards: Mapping[str, float], weights: Mapping[str, float] | None = None) -> float:
    """With weights, of the rewards that have one."""
    counted = {name: weights[name] if weights else 1 for name in rewards if not weights or name in weights}
    return sum(rewards[name] * weight for name, weight in counted.items()) / sum(counted.values()) if counted else 0.0


def match_score(result: Any, expected: Any, partial: bool = False, is_critical: bool = False) -> float:
    """1 or 0, or with `partial` the share of a dictionary's expected items that are there."""
    if type(result) is not type(expected):
        raise ValueError(f"a {type(result).__name__} cannot be matched with a {type(expected).__name__}")
    if partial and not isinstance(expected, dict):
        raise ValueError("only dictionaries can match in part")
    matches = [key in result and result[key] == value for key, value in expected.items()] if partial else []
    score = sum(matches) / len(matches) if partial else float(result == expected)
    if is_critical and score < 1:
        raise AssertionError(f"expected {expected!r}, and found {result!r}")
    return score
