"""Python checks, for what records cannot say."""

import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stategrade.core.attempt import Check
from stategrade.core.changes import Change
from stategrade.core.errors import Fault, describe_crash
from stategrade.core.events import Call, Event, Message, calls_in, messages_in, without_done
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


async def _run(name: str, function: CheckFunction, evidence: Evidence) -> Check:
    try:
        result = function(evidence)
        if inspect.isawaitable(result):
            result = await result
    except AssertionError as error:
        return Check("check", name, False, describe_assertion(error))
    except (Exception, SystemExit) as error:
        raise Fault("task", f"the check {name} crashed: {describe_crash(error)}") from error
    if result is not None and not isinstance(result, bool):
        raise Fault("task", f"the check {name} returned {result!r}; it must assert, or return True or False")
    return Check("check", name, result is not False)


def describe_assertion(error: AssertionError) -> str:
    return str(error) or traceback.extract_tb(error.__traceback__)[-1].line or "an assertion failed"
