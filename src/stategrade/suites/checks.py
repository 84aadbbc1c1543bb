"""Python checks and rubrics, for what records cannot say."""

import ast
import inspect
import textwrap
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from types import CodeType
from typing import Any

from stategrade.core.attempt import Check
from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError, describe_crash
from stategrade.core.events import Call, Event, Message, calls_in, messages_in, without_done
from stategrade.core.protocols import Judge
from stategrade.sandbox.stores.database import Database

# MERGED: Notices a check that filters messages by a role which none can have, and so would pass on an empty list.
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


@dataclass(frozen=True, slots=True)
class Evidence:
    """What a check is given."""

    task: str
    db: Database  # the end state, read-only
    changes: list[Change]
    calls: list[Call]
    messages: list[Message]
    reply: str  # the last thing that the agent said, without its <DONE>


CheckFunction = Callable[[Evidence], object]


def evidence_of(task: str, db: Database, changes: list[Change], events: Sequence[Event]) -> Evidence:
    messages = messages_in(events)
    said = (without_done(message.text) for message in reversed(messages) if message.role == "agent")
    return Evidence(task, db, changes, calls_in(events), messages, next(filter(None, said), ""))


async def run_check(name: str, function: CheckFunction, evidence: Evidence) -> Check:
    """A check fails by a failed `assert` or by returning False. Anything else that goes wrong is the task's fault."""
    watch = RoleWatch()
    check = await _run(name, function, replace(evidence, messages=watch.watching(evidence.messages)))
    if (stray := watch.stray_role(function)) is not None:
        raise InfrastructureError(
            "task",
            f"the check {name} asks for messages with the role {stray!r}, and none can have it; write "
            "'agent' or 'user', and read tools' results from `calls`",
        )
    return check


@lru_cache(256)
def _returns_a_lookup(code: CodeType | None) -> bool:
    """Return whether it ends as in `return re.search(...)`, where None means "not found" and not "all is well"."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body if code else [None]
    except (OSError, TypeError, SyntaxError, ValueError):
        return False
    match getattr(definition, "body", [None])[-1]:
        case ast.Return(ast.Call(ast.Attribute(attr=name) | ast.Name(name))):
            return name in ("search", "match", "fullmatch", "one", "get", "next")
        case ast.Return(ast.BoolOp() | ast.Subscript() | ast.Name()):
            return True
    return False


async def _run(name: str, function: CheckFunction, evidence: Evidence) -> Check:
    try:
        result = function(evidence)
        if inspect.isawaitable(result):
            result = await result
    except AssertionError as error:
        return Check("check", name, False, describe_assertion(error))
    except (Exception, SystemExit) as error:
        raise InfrastructureError("task", f"the check {name} crashed: {describe_crash(error)}") from error
    if not isinstance(result, bool) and (result is not None or _returns_a_lookup(getattr(function, "__code__", None))):
        raise InfrastructureError(
            "task", f"the check {name} returned {result!r}; it must assert, or return True or False"
        )
    return Check("check", name, result is not False)


async def judge_rubrics(judge: Judge, rubrics: Sequence[str], events: Sequence[Event]) -> list[Check]:
    """Ask the judge each rubric. One no fails the attempt, even if the judge breaks on another rubric."""
    checks, faults = [], []
    for rubric in rubrics:
        try:
            checks.append(await judge.check(rubric, events))
        except InfrastructureError as fault:
            faults.append(fault)
    if faults and all(check.passed for check in checks):
        raise faults[0]
    return checks


def describe_assertion(error: AssertionError) -> str:
    return str(error) or traceback.extract_tb(error.__traceback__)[-1].line or "an assertion failed"
