"""Python checks and rubrics, for what records cannot say."""

import ast
import inspect
import textwrap
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType

from stategrade.core.attempt import Check
from stategrade.core.changes import Change
from stategrade.core.errors import Fault, describe_crash
from stategrade.core.events import Call, Event, Message, calls_in, messages_in, without_done
from stategrade.core.protocols import Judge
from stategrade.sandbox.database import Database
from stategrade.suites.roles import RoleWatch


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
        raise Fault(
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
        raise Fault("task", f"the check {name} crashed: {describe_crash(error)}") from error
    if not isinstance(result, bool) and (result is not None or _returns_a_lookup(getattr(function, "__code__", None))):
        raise Fault("task", f"the check {name} returned {result!r}; it must assert, or return True or False")
    return Check("check", name, result is not False)


async def judge_rubrics(judge: Judge, rubrics: Sequence[str], events: Sequence[Event]) -> list[Check]:
    """Ask the judge each rubric. One no fails the attempt, even if the judge breaks on another rubric."""
    checks, faults = [], []
    for rubric in rubrics:
        try:
            checks.append(await judge.check(rubric, events))
        except Fault as fault:
            faults.append(fault)
    if faults and all(check.passed for check in checks):
        raise faults[0]
    return checks


def describe_assertion(error: AssertionError) -> str:
    return str(error) or traceback.extract_tb(error.__traceback__)[-1].line or "an assertion failed"
