"""Let a solution's step use a random key that an earlier step returned.

The key differs each time that the solution is played. So the solution names it with a label, in the `returns` of the
step that creates it, and later steps use that label in their arguments.
"""

import re
from collections.abc import Sequence
from typing import Any

from stategrade.core.io.text import parse_json

LONG_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{16,}")  # such as a UUID, a ULID or a CUID


class SolutionLabels:
    """Maps the labels of a solution to the values that they have in one play."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def bind(self, returns: Any, result: str) -> None:
        """Bind each label in a step's `returns` to the value at the same position in the step's result."""
        if isinstance(returns, str) and LONG_ID.search(returns):
            self._values |= zip(LONG_ID.findall(returns), LONG_ID.findall(result), strict=False)
        elif returns is not None:
            try:
                self._bind(returns, parse_json(result))
            except ValueError:
                self._bind(returns, result)

    def bind_result(self, returns: Any, texts: Sequence[str]) -> None:
        """Bind labels to a result's text, and those that name a field to its structured content too."""
        for text in reversed(texts if isinstance(returns, dict | list) else texts[:1]):
            self.bind(returns, text)

    def substitute(self, value: Any) -> Any:
        """Replace each string that is a label with its value. Replace a long id inside other text too."""
        if not self._values:
            return value
        if isinstance(value, dict):
            return {key: self.substitute(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.substitute(item) for item in value]
        if not isinstance(value, str):
            return value
        if value in self._values:
            return self._values[value]
        return LONG_ID.sub(lambda found: str(self._values.get(found[0], found[0])), value)

    def _bind(self, label: Any, actual: Any) -> None:
        if isinstance(label, dict) and isinstance(actual, dict):
            for key in label.keys() & actual.keys():
                self._bind(label[key], actual[key])
        elif isinstance(label, list) and isinstance(actual, list):
            for pair in zip(label, actual, strict=False):
                self._bind(*pair)
        elif isinstance(label, str):
            self._values[label] = actual


def build_returns(labels: set[str], result: str) -> Any:
    """Build the `returns` of a recorded step: the part of its result that contains these labels."""

    def prune(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: part for key, item in value.items() if (part := prune(item)) is not None} or None
        if isinstance(value, list):
            parts = [prune(item) for item in value]
            return parts if any(parts) else None
        return value if value in labels else None

    try:
        return prune(parse_json(result)) or " ".join(LONG_ID.findall(result))
    except ValueError:
        return " ".join(LONG_ID.findall(result))
