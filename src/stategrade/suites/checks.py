"""Run a task's Python checks and rubrics, which grade what the required rows cannot express."""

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
from stategrade.core.events import Call, Event, Message, list_calls, list_messages, strip_done_marker
from stategrade.core.protocols import Judge
from stategrade.sandbox.stores.database import Database

_EXPORTED_AGENT_ROLE = "assistant"  # the agent's role in exports and in providers' formats
_VALID_ROLES = {"agent", "user", _EXPORTED_AGENT_ROLE}
_FOREIGN_ROLES = {_EXPORTED_AGENT_ROLE, "ai", "bot", "model", "human", "customer"}


@dataclass(frozen=True, slots=True)
class Evidence:
    """Holds what a check can inspect about an attempt."""

    task: str
    db: Database  # the end state, read-only
    changes: list[Change]
    calls: list[Call]
    messages: list[Message]
    reply: str  # the last thing that the agent said, without its <DONE>


CheckFunction = Callable[[Evidence], object]


def build_evidence(task: str, db: Database, changes: list[Change], events: Sequence[Event]) -> Evidence:
    messages = list_messages(events)
    said = (strip_done_marker(message.text) for message in reversed(messages) if message.role == "agent")
    return Evidence(task, db, changes, list_calls(events), messages, next(filter(None, said), ""))


async def run_check(name: str, function: CheckFunction, evidence: Evidence) -> Check:
    """Run one check, which fails by a failed `assert` or by returning False.

    Raise `InfrastructureError` if anything else goes wrong, because that is a mistake in the task.
    """
    watch = _RoleWatch()
    check = await _call_check(name, function, replace(evidence, messages=watch.wrap_messages(evidence.messages)))
    if (invalid := watch.find_invalid_role(function)) is not None:
        raise InfrastructureError(
            "task",
            f"the check {name} asks for messages with the role {invalid!r}, and none can have it; write "
            "'agent' or 'user', and read tools' results from `calls`",
        )
    return check


async def judge_rubrics(judge: Judge, rubrics: Sequence[str], events: Sequence[Event]) -> list[Check]:
    """Ask the judge about each rubric. One "no" fails the attempt, even if the judge breaks on another rubric."""
    checks = []
    errors = []
    for rubric in rubrics:
        try:
            checks.append(await judge.check(rubric, events))
        except InfrastructureError as error:
            errors.append(error)
    if errors and all(check.passed for check in checks):
        raise errors[0]
    return checks


def describe_assertion(error: AssertionError) -> str:
    """Return the assertion's message, or else its line of source code."""
    return str(error) or traceback.extract_tb(error.__traceback__)[-1].line or "an assertion failed"


async def _call_check(name: str, function: CheckFunction, evidence: Evidence) -> Check:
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


@lru_cache(256)
def _returns_a_lookup(code: CodeType | None) -> bool:
    """Return whether the function ends like `return re.search(...)`, so that None means "not found", not "passed"."""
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


class _RoleWatch:
    """Records which roles a check compares the messages with.

    A check that filters by a role that no message has, such as "bot", would see an empty list and wrongly pass.
    """

    def __init__(self) -> None:
        self.compared: set[str] = set()
        self.has_untracked_use = False

    def wrap_messages(self, messages: Iterable[Message]) -> list[Message]:
        """Return copies of the messages whose roles report every use to this watch."""
        return [replace(message, role=self._wrap_role(message.role)) for message in messages]

    def find_invalid_role(self, check: Callable[..., Any]) -> str | None:
        """Return a role that the check asked for and that no message can have, if there is one."""
        if invalid := self.compared - _VALID_ROLES:
            return min(invalid)
        # A comparison through a set, or after a method such as `lower`, cannot be seen. Search the check's code then.
        texts = list_reachable_strings(check) if self.has_untracked_use else set()
        return None if "agent" in texts else min(texts & _FOREIGN_ROLES, default=None)

    def _wrap_role(self, role: str) -> Any:
        watched = _Role(role)
        watched.watch = self
        return watched


class _Role(str):
    """Behaves as a role's name, and reports how it is used. "agent" also equals "assistant"."""

    watch: _RoleWatch

    def __getattribute__(self, name: str) -> Any:
        if name in vars(str) and not name.startswith("_"):
            self.watch.has_untracked_use = True
        return super().__getattribute__(name)

    def __hash__(self) -> int:
        self.watch.has_untracked_use = True
        return super().__hash__()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return False
        self.watch.compared.add(asked := str(other))
        return str(self) == ("agent" if asked == _EXPORTED_AGENT_ROLE else asked)

    def __ne__(self, other: object) -> bool:
        return not self == other


@cache
def _list_code_strings(code: CodeType) -> frozenset[str]:
    """Return the names and the lowercased string constants in compiled code, including its nested functions."""
    constants = [item for c in code.co_consts for item in (c if isinstance(c, tuple | frozenset) else [c])]
    inner = (_list_code_strings(constant) for constant in constants if isinstance(constant, CodeType))
    return frozenset([*code.co_names, *(c.lower() for c in constants if isinstance(c, str))]).union(*inner)


def list_reachable_strings(function: Callable[..., Any]) -> set[str]:
    """Return the names and strings in a function, and in the functions and constants of its module that it uses."""
    scope, texts = function.__globals__, set(_list_code_strings(function.__code__))
    waiting = list(texts)
    while waiting:
        value, found = scope.get(waiting.pop()), set[str]()
        if getattr(value, "__globals__", None) is scope:
            found = set(_list_code_strings(value.__code__))  # type: ignore[union-attr]
        elif isinstance(value, str | set | frozenset | dict | tuple | list):
            found = {item.lower() for item in ([value] if isinstance(value, str) else value) if isinstance(item, str)}
        waiting += found - texts
        texts |= found
    return texts
