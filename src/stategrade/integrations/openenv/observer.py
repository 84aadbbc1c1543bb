"""Turns what happens in an episode into observations. Until the verdict it is given only what the agent may see."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from stategrade.core.attempt import Attempt
from stategrade.core.events import last_reply
from stategrade.core.masking import masked_attempt
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import Earlier
from stategrade.episode.history import request_after
from stategrade.integrations.openenv.protocol import CallResult, Observation, RequestedCall
from stategrade.integrations.openenv.rollout import Answer, Opening, Turn
from stategrade.integrations.thinkingbox.results.export import FINISH_REASONS, text_message


class Observer:
    """`thinkingbox_env`'s client refuses fields that it does not know, and OpenEnv's MCP client needs two such."""

    def __init__(self, task: str, instructions: str, metadata: dict[str, Any], for_thinkingbox: bool) -> None:
        self.task, self.steps = task, 0
        self.tools: Sequence[ToolSpec] = ()
        self._instructions, self._metadata, self._for_thinkingbox = instructions, metadata, for_thinkingbox
        self._messages: list[dict[str, Any]] = []

    def opening(self, opening: Opening) -> Observation:
        self.tools = opening.tools
        self._messages += [text_message("system", text) for text in (self._instructions, opening.policy) if text]
        self._messages += [*_earlier(opening.history), text_message("user", opening.request)]
        request = opening.request if self._for_thinkingbox else request_after(opening.history, opening.request)
        # Of an observation that lists tools, OpenEnv's MCP client keeps nothing else but the metadata.
        brief = {} if self._for_thinkingbox else {"request": request, "policy": opening.policy}
        return self._observation(
            kind="reset",
            task=request,
            system_instructions=self._instructions,
            bot_instructions=opening.policy,
            tools=self._listed_tools(),
            metadata=self._metadata | brief,
        )

    def tool_list(self) -> Observation:
        return self._observation(kind="tools", tools=self._listed_tools())

    def note(self, turn: Turn) -> None:
        self.steps += 1
        if turn.text or not turn.calls:
            self._messages.append(text_message("assistant", turn.text or ""))
        if turn.calls:
            self._messages.append(_calls(turn.calls))

    def answer(self, turn: Turn, answer: Answer, as_batch: bool) -> Observation:
        self._messages += map(_response, answer.results)
        shown = (result.direct_response for result in answer.results if result.direct_response is not None)
        self._messages += [text_message("assistant", text, tag="direct") for text in shown]
        if answer.user_message is not None:
            self._messages.append(text_message("user", answer.user_message))
            return self._observation(kind="user", response=turn.text, user_message=answer.user_message)
        if as_batch:
            return self._observation(kind="tool_batch", tool_results=answer.results)
        (result,) = answer.results
        error = result.tool_error and {"error_type": result.tool_error, "message": result.content}
        return self._observation(
            kind="tool",
            tool_name=result.name,
            call_id=result.call_id,
            tool_result=result.content,
            tool_error=result.tool_error,
            direct_response=result.direct_response,
            **({} if self._for_thinkingbox else {"result": result.content, "error": error}),
        )

    def verdict(self, attempt: Attempt, reason: str | None = None) -> Observation:
        if attempt.error:
            # A fault's own words may quote a rubric, the user's facts or an address, so they stay in the log.
            return self._observation(
                kind="terminal",
                done=True,
                finish_reason="system_error",
                reward_type="system_error",
                system_error=True,
                error="The episode ended in a system error, so it has no reward. The server's log has the cause.",
                test_summary={"passed": None, "graded": False, "is_system_error": True, "party": attempt.error.party},
            )
        attempt = masked_attempt(attempt)
        passed, checks = attempt.status == "passed", [asdict(check) for check in attempt.checks]
        if all(check.kind != "test" for check in attempt.checks):  # beside a dataset's own test, findings only explain
            checks.insert(0, {"kind": "state", "name": "records", "passed": not attempt.findings, "detail": ""})
        return self._observation(
            kind="terminal",
            done=True,
            reward=float(passed) if attempt.reward is None else attempt.reward,
            response=last_reply(attempt.events),
            finish_reason=reason or FINISH_REASONS.get(attempt.ending, "done"),
            reward_type="pass" if passed else "fail",
            test_summary={
                "passed": passed,
                "graded": True,
                "is_system_error": False,
                "checks": checks,
                "findings": [asdict(finding) for finding in attempt.findings],
                "signature": attempt.signature,
                "blame": attempt.blame,
            },
        )

    def _listed_tools(self) -> list[dict[str, Any]]:
        return [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in self.tools]

    def _observation(self, **fields: Any) -> Observation:
        messages = list(self._messages) if self._for_thinkingbox else None
        always = {"task_uid": self.task, "steps_taken": self.steps, "messages": messages, "metadata": self._metadata}
        return Observation.model_validate(always | fields)


def _earlier(history: Sequence[Earlier]) -> Iterator[dict[str, Any]]:
    tools = {call_id: step.tool for message in history for call_id, step in message.calls}
    for message in history:
        if message.calls:
            calls = [{"name": s.tool, "call_id": call_id, "arguments": s.arguments} for call_id, s in message.calls]
            yield _calls([RequestedCall.model_validate(call) for call in calls])
        elif message.role == "tool":
            yield _response(CallResult(name=tools[message.call_id], call_id=message.call_id, content=message.text))
        else:
            yield text_message("assistant" if message.role == "agent" else message.role, message.text)


def _calls(calls: Sequence[RequestedCall]) -> dict[str, Any]:
    listed = [
        {"T": "ToolCall", "metadata": {"error": c.parse_error}, "name": c.name, "id": c.call_id}
        | {"arguments": c.arguments or {}}
        for c in calls
    ]
    return {"T": "ParallelToolCall", "metadata": {}, "tool_calls": listed}


def _response(result: CallResult) -> dict[str, Any]:
    return {"T": "ToolResponse", "metadata": {}, "name": result.name, "id": result.call_id, "content": result.content}
