"""Give each attempt one of a checkout's environments, and turn its evaluators' rewards into a verdict."""

import json
import uuid
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from stategrade.core.attempt import Check, Transcript, Verdict
from stategrade.core.changes import Change
from stategrade.core.events import FORCED_ENDINGS, NO_SUCH_TOOL, list_calls, list_messages
from stategrade.core.fallback_tool import FallbackTool
from stategrade.core.protocols import (
    AcceptedOutcome,
    AuditInfo,
    Judge,
    Sandbox,
    TaskContent,
    ToolResult,
    ToolSpec,
)
from stategrade.core.task import Task
from stategrade.episode.playback import replay_in_sandbox
from stategrade.integrations.tau2.findings import explain_changes
from stategrade.integrations.tau2.process import Host
from stategrade.integrations.tau2.tau_bench_results import STATE_CHECK
from stategrade.suites.formats import Reserved
from stategrade.suites.own_runtime import SimpleRuntime

Json = dict[str, Any]

# An environment answers any name itself, and banking's runs tools that it does not list.
_AGENT_FALLBACK = FallbackTool("unlisted_agent_tool", "", {"type": "object"})
_USER_FALLBACK = FallbackTool("unlisted_user_tool", "", {"type": "object"}, user=True)
_NEVER_RAN = "so the tool did not run."  # how the episode's own refusals of a call end
_CUT_SHORT = Check("agent", "finishes the conversation", False, "it was cut short, which τ²-bench scores as 0")


@dataclass(frozen=True, slots=True)
class Case:
    """This holds what a task has beyond a `Task`."""

    basis: Collection[str]  # the parts of the reward that count
    assertions: Sequence[str]  # in natural language
    user_prompt: str
    user_tools: Sequence[ToolSpec]
    initial_state: Any
    reserved: Reserved | None

    @property
    def judged_assertions(self) -> Sequence[str]:
        return self.assertions if "NL_ASSERTION" in self.basis else ()


@dataclass
class DomainSandbox:
    host: Host
    tools: Sequence[ToolSpec]
    user_tools: Sequence[ToolSpec]
    session: str = field(default_factory=lambda: uuid.uuid4().hex)
    agent_database = None

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if (call := self.convert_call(name, arguments)) is None:
            return ToolResult(f"{NO_SUCH_TOOL} {arguments.get('tool', name)!r}.", error=True, changes=[])
        answer = await self.host.ask("sandbox", "call", session=self.session, call=call)
        return ToolResult(answer["text"], answer["error"], _convert_changes(answer["changes"]))

    async def changes(self) -> list[Change]:
        return _convert_changes(await self.host.ask("sandbox", "list_changes", session=self.session))

    def convert_call(self, name: str, arguments: Json) -> Json | None:
        """Return a call in the harness's form, or None if it must not reach the environment."""
        for requestor, tools in (("assistant", self.tools), ("user", self.user_tools)):
            if tool := next((tool for tool in tools if tool.name == name), None):
                if isinstance(tool, FallbackTool):
                    name, arguments = arguments.get("tool", ""), arguments.get("arguments", {})
                    if any(other.name == name for other in tools):  # a safeguard has withheld it
                        return None
                return {"name": name, "arguments": arguments, "requestor": requestor}
        return None


@dataclass
class DomainRuntime(SimpleRuntime):
    needs_validation = False

    host: Host
    cases: Mapping[str, Case]
    tools: Sequence[ToolSpec]
    stop_words: Sequence[str]
    shared_digest: str
    conditions: Mapping[str, str]
    _records: Json | None = None

    def open_for_run(
        self, tasks: Sequence[Task], *, scripted: bool = False
    ) -> AbstractAsyncContextManager[Mapping[str, str]]:
        return nullcontext(self.conditions)

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[DomainSandbox]:
        user_tools = [*self.cases[task.id].user_tools, _USER_FALLBACK]
        sandbox = DomainSandbox(self.host, [*self.tools, _AGENT_FALLBACK], user_tools)
        try:
            await self.host.ask("task", "open", session=sandbox.session, task=task.id)
            yield sandbox
        finally:
            await self.host.ask("sandbox", "close", session=sandbox.session)

    @asynccontextmanager
    async def restore_sandbox(self, task: Task, transcript: Transcript) -> AsyncIterator[Sandbox]:
        async with replay_in_sandbox(self, task, transcript) as sandbox:
            yield sandbox

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        """Grade as the harness does: its evaluators play the calls again, in an environment of their own."""
        assert isinstance(sandbox, DomainSandbox)
        case = self.cases[task.id]
        calls = [
            converted
            for call in list_calls(transcript.events)
            if not (call.error and call.changes == [] and call.result.endswith(_NEVER_RAN))
            for sent in call.executed_calls
            if (converted := sandbox.convert_call(sent.tool, sent.arguments))
        ]
        said = [message.text for message in list_messages(transcript.events) if message.role == "agent"]
        rewards = await self.host.ask("task", "grade", task=task.id, said=said, calls=calls)
        checks = list(_list_checks(rewards, case.basis))
        if transcript.ending in FORCED_ENDINGS - {"agent_crash"}:  # the run has its own check for a crash
            checks.append(_CUT_SHORT)
        for assertion in case.judged_assertions:
            if judge is not None and all(check.passed for check in checks):
                check = await judge.check(f"Is this true of the conversation? {assertion}", transcript.events)
                checks.append(replace(check, name=assertion))
        findings = explain_changes(*(_convert_changes(rewards.get(side, ())) for side in ("expected", "actual")))
        return Verdict(
            all(check.passed for check in checks),
            findings,
            checks,
            requires_no_change=False,
            is_only_incomplete=_CUT_SHORT not in checks and all(finding.kind == "missing" for finding in findings),
        )

    async def audit_info(self, task: Task) -> AuditInfo:
        self._records = shared = self._records or await self.host.ask("task", "list_records")
        records = dict(shared["tables"])
        for change in _convert_changes(await self.host.ask("task", "list_own_rows", task=task.id)):
            if change.after is not None:
                records[change.table] = [change.after, *records.get(change.table, ())]
        tools = [*self.tools, *self.cases[task.id].user_tools]
        return AuditInfo([AcceptedOutcome(task.solution)], tools, {}, records, lambda words: shared["knowledge"])

    def read_content(self, task: Task) -> TaskContent:
        return TaskContent(self.cases[task.id].initial_state or (), (), self.shared_digest)


def _convert_changes(changes: Sequence[Json]) -> list[Change]:
    return [Change(**change) for change in changes]


def _list_checks(rewards: Json, basis: Collection[str]) -> Iterator[Check]:
    """Yield a check for each result of the evaluators that counts towards the task's reward."""
    state = rewards["state"]
    if "DB" in basis and state["db_check"]:
        yield Check("check", STATE_CHECK, state["db_check"]["db_match"])
    if "ENV_ASSERTION" in basis:
        for result in state["env_assertions"] or ():
            assertion = result["env_assertion"]
            detail = f"{_format_call(assertion['func_name'], assertion)} must be {assertion['assert_value']}"
            yield Check("check", assertion["func_name"], result["met"], "" if result["met"] else detail)
    if "ACTION" in basis:
        for result in rewards["actions"]["action_checks"] or ():
            action, is_met = result["action"], result["action_match"]
            detail = f"no call matches {_format_call(action['name'], action)}"
            yield Check("check", f"calls {action['name']}", is_met, "" if is_met else detail)
    if "COMMUNICATE" in basis:
        for result in rewards["said"]["communicate_checks"] or ():
            yield Check("check", f"says {result['info']}", result["met"])


def _format_call(name: str, call: Json) -> str:
    return f"{name} {json.dumps(call['arguments'], ensure_ascii=False)}"
