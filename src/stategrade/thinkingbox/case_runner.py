"""Runs a dataset's own test function, which gives the verdict."""

import builtins
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from stategrade.core.attempt import Check
from stategrade.core.errors import Fault, describe_crash
from stategrade.core.protocols import Judge
from stategrade.suites.checks import describe_assertion
from stategrade.thinkingbox import case_api
from stategrade.thinkingbox.case_files import CaseFunction

MOST_RUNS = 500
_PACKAGE = SimpleNamespace(common=case_api)


async def run_test(function: CaseFunction, context: Callable[[], case_api.TestContext], judge: Judge | None) -> Check:
    """The test's result, with the judge's answers in its detail.

    A test is synchronous and the judge is not, so the test is run afresh with each new answer. With no judge, the
    state alone decides: the test passes if any answers would let it.
    """
    waiting: list[list[bool]] = [[]]
    first_failure: Check | None = None
    for _ in range(MOST_RUNS):
        asking = case_api.Judge(answers := waiting.pop())
        try:
            result = _run_once(function, context(), asking)
        except case_api.NeedsAnswer as needed:
            choices = [False, True] if judge is None else [await judge.holds(needed.question, needed.text)]
            waiting += [[*answers, choice] for choice in choices]
            continue
        if judge is not None:
            answered = [f"{'Yes' if answer else 'No'}: {question}" for question, answer in asking.asked]
            return replace(result, detail="\n".join([result.detail, *answered]).strip())
        first_failure = first_failure or result
        if result.passed or not waiting:
            return result if result.passed else first_failure
    raise Fault("task", f"{function.place}: the test asks the judge too many questions")


def _run_once(function: CaseFunction, context: case_api.TestContext, judge: case_api.Judge) -> Check:
    scope: dict[str, Any] = {
        "__name__": __name__,
        "__builtins__": vars(builtins) | {"__import__": _import, "print": lambda *args, **kwargs: None},
    }
    try:
        exec(function.module, scope)
        test = scope[function.name]
        taken = inspect.signature(test).parameters
        test(**{name: value for name, value in {"x": context, "judge": judge}.items() if name in taken})
    except AssertionError as error:
        return Check("test", function.name, False, describe_assertion(error).strip().partition("\n")[0][:1000])
    except (Exception, SystemExit) as error:
        raise Fault("task", f"the test {function.name} crashed: {describe_crash(error)}") from error
    return Check("test", function.name, True)


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    if level or name.partition(".")[0] != "thinkingbox":
        return builtins.__import__(name, globals, locals, fromlist, level)
    if name != "thinkingbox" and not name.startswith("thinkingbox.common"):
        raise ImportError(f"stategrade does not provide {name}")
    return case_api if fromlist and name != "thinkingbox" else _PACKAGE
