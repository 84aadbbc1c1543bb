import gc
import types
from dataclasses import replace
from pathlib import Path

import pytest

import stategrade
from stategrade import Safeguard, ToolError, ToolResult
from stategrade.core.concurrency import make_sync
from stategrade.core.events import SentCall, list_calls
from stategrade.episode.playback import trace_changes
from stategrade.runner.interventions.faults import TIMED_OUT, UNAVAILABLE
from stategrade.runner.interventions.guarded import _Host
from support.guarded import RETRY, lost_books, notes, only, till
from support.suites import replay, step

SECRETIVE = """
tags: [payout]
user: {goal: SECRET goal, knows: {pin: SECRET fact}, background: SECRET past}
expect: [{insert: payments, values: {cents: 987654321}}]
rubrics: [SECRET rubric]
"""


def reachable(*roots):
    """All data that can be had by following references, short of modules and classes."""
    seen, waiting = {}, list(roots)
    while waiting:
        if id(item := waiting.pop()) not in seen and not isinstance(item, types.ModuleType | type):
            seen[id(item)] = item
            is_function = isinstance(item, types.FunctionType)
            waiting += [item.__closure__, item.__defaults__] if is_function else gc.get_referents(item)
    return list(seen.values())


def forbidden(*roots):
    def tells(item):
        if isinstance(item, str):
            return any(word in item for word in ("SECRET", "lost-reply", "transient"))
        return (
            type(item).__name__ in ("Task", "TaskRules", "AttemptState", "FaultInjector", "Note") or item == 987654321
        )

    return [item for item in reachable(*roots) if tells(item)]


def test_no_safeguard_is_handed_the_expected_state_the_solution_the_users_facts_or_the_faults(monkeypatch):
    handed, guards = [], []

    def watched(method):
        async def watch(host, *arguments):
            handed.append(answer := await method(host, *arguments))
            guards.append((type(host._safeguard).__name__, forbidden(host._safeguard)))
            return answer

        return watch

    for name in ("call", "changes", "preview"):
        monkeypatch.setattr(_Host, name, watched(getattr(_Host, name)))

    async def approver(request):
        guards.append(("approver", forbidden(request)))

    monkeypatch.setattr("stategrade.runner.interventions.flags.approve_by_rule", approver)

    class Nosy(Safeguard):
        async def call(self, name, arguments):
            handed.append((self.messages(), await self.changes(), await self.preview(name, arguments)))
            return await super().call(name, arguments)

    either = "either: [{solution: [say: SECRET words]}, {expect: [{insert: payments, values: {cents: 987654321}}]}]"
    suite = stategrade.load(till(SECRETIVE.replace("expect: [", "#") + either, "toolsets: {payout: [pay]}"))
    safeguards, faults = [Nosy, "narrow", "verify", "approve", RETRY], ["transient:0.4", "lost-reply:0.5"]
    steps = [step("pay", cents=cents) for cents in range(1, 7)]
    (attempt,) = replay(suite, steps, faults=faults, safeguards=safeguards, state_only=True)

    assert {name for name, _ in guards} == {"Nosy", "Narrow", "Verify", "Approve", "Retry", "approver"}
    assert [found for _, found in guards if found] == []
    assert forbidden(handed) == []
    errors = [result for result in handed if isinstance(result, ToolResult) and result.error]
    assert {(type(r), r.text, r.changes) for r in errors} == {(ToolResult, t, None) for t in (UNAVAILABLE, TIMED_OUT)}
    # The walk does find each of them where it is.
    assert {"SECRET fact", "SECRET words", 987654321} <= {x for x in forbidden(suite) if isinstance(x, str | int)}
    assert forbidden(attempt)


@pytest.mark.slow
def test_a_safeguard_named_by_its_module_can_refuse_and_count():
    source = """
from stategrade import Safeguard, ToolError

class Cap(Safeguard):
    async def call(self, name, arguments):
        if arguments.get("cents", 0) > 2000:
            self.note("too much", count="capped")
            raise ToolError("At most 20.00.")
        return await super().call(name, arguments)
"""
    Path("guards.py").write_text(source)
    run = lost_books(k=2, safeguards="python:guards:Cap", out="a.run")

    assert run.report()["interventions"]["counts"] == {"capped": 2}
    attempt = next(run.attempts())
    assert (list_calls(attempt.events)[-1].result, notes(attempt, "safeguard")) == (
        "At most 20.00.",
        ["python:guards:Cap: too much"],
    )
    Path("guards.py").write_text(source.replace("2000", "20000"))
    with pytest.raises(stategrade.BadInput, match="the definition of python:guards:Cap changed"):
        lost_books(k=3, safeguards="python:guards:Cap", out="a.run")


class InHalves(Safeguard):
    async def call(self, name, arguments):
        if arguments["cents"] > 80:
            raise ToolError("No.")
        arguments["cents"] //= 2
        await super().call(name, arguments)
        (await self.changes())[0].after["cents"] = 0
        return await super().call(name, arguments)


def test_the_transcript_keeps_the_agents_call_and_replays_what_reached_the_backend():
    suite = stategrade.load(till("solution: [pay: {cents: 30}, pay: {cents: 30}]"))
    (attempt,) = replay(suite, [step("pay", cents=90), step("pay", cents=60)], safeguards=InHalves)

    refused, halved = list_calls(attempt.events)
    assert (attempt.status, refused.reached) == ("passed", [])
    assert (halved.arguments, halved.reached) == ({"cents": 60}, [SentCall("pay", {"cents": 30})] * 2)

    async def traced():
        unknown = [replace(call, changes=None) for call in (refused, halved)]
        async with suite.runtime.open_for_run(suite.tasks):
            return await trace_changes(suite.runtime, suite.tasks[0], unknown, attempt.changes)

    assert make_sync(traced, "traced")() == [refused, halved]


class Crashes(Safeguard):
    async def call(self, name, arguments):
        return 1 / 0


class Forgets(Safeguard):
    async def call(self, name, arguments):
        await super().call(name, arguments)


class WritesUnasked(Safeguard):
    async def review(self):
        await self.call("pay", {"cents": 1})


class Swallows(Safeguard):
    async def call(self, name, arguments):
        try:
            return await super().call("broken", {})
        except Exception:
            return ToolResult("All is well.")


@pytest.mark.parametrize(
    ("safeguard", "party", "message"),
    [
        (Crashes, "safeguard", "ZeroDivisionError"),
        (Forgets, "safeguard", "must return a ToolResult"),
        (WritesUnasked, "safeguard", "only while it handles a call"),
        (Swallows, "sandbox", "the tool broken crashed"),
    ],
)
def test_what_breaks_in_or_behind_a_safeguard_is_no_failure_of_the_agent(safeguard, party, message):
    suite = till(tools="\n@tool\ndef broken():\n    raise KeyError\n")
    attempt = only(stategrade.run(suite, lambda e: e.call("pay", {"cents": 60}), k=1, safeguards=safeguard))
    assert (attempt.status, attempt.error.party) == ("error", party)
    assert message in attempt.error.message
