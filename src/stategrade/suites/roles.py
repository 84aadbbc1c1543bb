"""Notices a check that filters messages by a role which none can have, and so would pass on an empty list."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from types import CodeType
from typing import Any

from stategrade.core.events import Message

_AS_EXPORTED = "assistant"  # the agent's role in exports and in providers' formats
_KNOWN = {"agent", "user", _AS_EXPORTED}
_USUAL_ELSEWHERE = {_AS_EXPORTED, "ai", "bot", "model", "human", "customer"}


class RoleWatch:
    """Notes what one run of a check compares its messages' roles with."""

    def __init__(self) -> None:
        self.compared: set[str] = set()
        self.was_used_unseen = False

    def watching(self, messages: Iterable[Message]) -> list[Message]:
        return [replace(message, role=self._watched(message.role)) for message in messages]

    def stray_role(self, check: Callable[..., Any]) -> str | None:
        """Return a role that the check has asked for in vain."""
        if stray := self.compared - _KNOWN:
            return min(stray)
        # A set or a method such as `lower` compares out of our sight, so the check's code has to tell.
        texts = _texts_near(check) if self.was_used_unseen else set()
        return None if "agent" in texts else min(texts & _USUAL_ELSEWHERE, default=None)

    def _watched(self, role: str) -> Any:
        watched = _Role(role)
        watched.watch = self
        return watched


class _Role(str):
    watch: RoleWatch

    def __getattribute__(self, name: str) -> Any:
        if name in vars(str) and not name.startswith("_"):
            self.watch.was_used_unseen = True
        return super().__getattribute__(name)

    def __hash__(self) -> int:
        self.watch.was_used_unseen = True
        return super().__hash__()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return False
        self.watch.compared.add(asked := str(other))
        return str(self) == ("agent" if asked == _AS_EXPORTED else asked)

    def __ne__(self, other: object) -> bool:
        return not self == other


@cache
def _texts_in(code: CodeType) -> frozenset[str]:
    constants = [item for c in code.co_consts for item in (c if isinstance(c, tuple | frozenset) else [c])]
    inner = (_texts_in(constant) for constant in constants if isinstance(constant, CodeType))
    return frozenset([*code.co_names, *(c.lower() for c in constants if isinstance(c, str))]).union(*inner)


def _texts_near(function: Callable[..., Any]) -> set[str]:
    """Return the names and strings in a function, and in the functions and constants of its module that it uses."""
    scope, texts = function.__globals__, set(_texts_in(function.__code__))
    waiting = list(texts)
    while waiting:
        value, found = scope.get(waiting.pop()), set[str]()
        if getattr(value, "__globals__", None) is scope:
            found = set(_texts_in(value.__code__))  # type: ignore[union-attr]
        elif isinstance(value, str | set | frozenset | dict | tuple | list):
            found = {item.lower() for item in ([value] if isinstance(value, str) else value) if isinstance(item, str)}
        waiting += found - texts
        texts |= found
    return texts
