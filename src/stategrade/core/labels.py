"""Lets a solution use a random key that an earlier step returned, although it is another in each play."""

import re
from typing import Any

from stategrade.core.io.text import parse_json

LONG_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{16,}")  # such as a UUID, a ULID or a CUID


class Labels:
    def __init__(self) -> None:
        self._actual: dict[str, Any] = {}

    def learn(self, returns: Any, result: str) -> None:
        """Pair each label in a step's `returns` with what stands at its place in the result."""
        if isinstance(returns, str) and LONG_ID.search(returns):
            self._actual |= zip(LONG_ID.findall(returns), LONG_ID.findall(result), strict=False)
        elif returns is not None:
            try:
                self._pair(returns, parse_json(result))
            except ValueError:
                self._pair(returns, result)

    def filled(self, value: Any) -> Any:
        """Replace each label that is a whole argument, and a long one also inside text."""
        if not self._actual:
            return value
        if isinstance(value, dict):
            return {key: self.filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(self.filled, value)]
        if not isinstance(value, str):
            return value
        if value in self._actual:
            return self._actual[value]
        return LONG_ID.sub(lambda found: str(self._actual.get(found[0], found[0])), value)

    def _pair(self, label: Any, actual: Any) -> None:
        if isinstance(label, dict) and isinstance(actual, dict):
            for key in label.keys() & actual.keys():
                self._pair(label[key], actual[key])
        elif isinstance(label, list) and isinstance(actual, list):
            for pair in zip(label, actual, strict=False):
                self._pair(*pair)
        elif isinstance(label, str):
            self._actual[label] = actual


def part_with(labels: set[str], result: str) -> Any:
    """Return a `returns` that finds the labels in such a result."""

    def kept(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: part for key, item in value.items() if (part := kept(item)) is not None} or None
        if isinstance(value, list):
            return parts if any(parts := [*map(kept, value)]) else None
        return value if value in labels else None

    try:
        return kept(parse_json(result)) or " ".join(LONG_ID.findall(result))
    except ValueError:
        return " ".join(LONG_ID.findall(result))
