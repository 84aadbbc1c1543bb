"""Turn what happens in an episode into observations. Before the verdict, it receives only what the agent may see."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from stategrade.core.attempt import Attempt
from stategrade.core.events import find_last_reply
from stategrade.core.masking import mask_attempt
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import HistoryMessage
from stategrade.episode.history import format_request
from stategrade.integrations.openenv.protocol import CallResult, Observation, RequestedCall
from stategrade.integrations.openenv.rollout import Answer, Opening, Turn
from stategrade.integrations.thinkingbox.messages import (
    MessageT,
    ParallelToolCall,
    Text,
    ToolCall,
    ToolResponse,
)
from stategrade.integrations.thinkingbox.results.result import FINISH_REASONS


class Observer:
    """This class builds the observations of one episode.

    There are two kinds of client. The one in `thinkingbox_env` wants the messages so far, and refuses unknown fields.
    OpenEnv's MCP client needs two of the fields that it refuses. `for_thinkingbox` chooses between them.
    """

    def __init__(self, task: str, instructions: str, metadata: dict[str, Any], for_thinkingbox: bool) -> None:
        self.task, self.steps = task, 0
        self.tools: Sequence[ToolSpec] = ()
        self._instructions, self._metadata, self._for_thinkingbox = instructions, metadata, for_thinkingbox
        self._messages: list[MessageT] = []

    def observe_opening(self, opening: Opening) -> Observation:
        self.tools = opening.tools
        self._messages += [Text(role="system", content=text) for text in (self._instructions, opening.policy) if text]
        self._messages += [*_history_messages(opening.history), Text(role="user", content=opening.request)]
        request = opening.request if self._for_thinkingbox else format_request(opening.history, opening.request)
        # When an observation lists tools, OpenEnv's MCP client keeps only those and the metadata.
        brief = {} if self._for_thinkingbox else {"request": request, "policy": opening.policy}
        return self._observation(
            kind="reset",
            task=request,
            system_instructions=self._instructions,
            bot_instructions=opening.policy,
            tools=self._listed_tools(),
            metadata=self._metadata | brief,
        )

    def observe_tools(self) -> Observation:
        return self._observation(kind="tools", tools=self._listed_tools())

    def record_turn(self, turn: Turn) -> None:
        self.steps += 1
        if turn.text or not turn.calls:
            self._messages.append(Text(role="assistant", content=turn.text or ""))
        if turn.calls:
            self._messages.append(_call_message(turn.calls))

    def observe_answer(self, turn: Turn, answer: Answer, as_batch: bool) -> Observation:
        self.tools = self.tools if answer.tools is None else answer.tools
        self._messages += map(_response_message, answer.results)
        shown = (result.direct_response for result in answer.results if result.direct_response is not None)
        self._messages += [Text(role="assistant", content=text, metadata={"tag": "direct"}) for text in shown]
        if answer.user_message is not None:
            self._messages.append(Text(role="user", content=answer.user_message))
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

    def observe_verdict(self, attempt: Attempt, reason: str | None = None) -> Observation:
        if attempt.error:
            # An error message may quote a rubric, the user's facts or an address, so it goes only to the log.
            return self._observation(
                kind="terminal",
                done=True,
                finish_reason="system_error",
                reward_type="system_error",
                system_error=True,
                error="The episode ended in a system error, so it has no reward. The server's log has the cause.",
                test_summary={"passed": None, "graded": False, "is_system_error": True, "party": attempt.error.party},
            )
        attempt = mask_attempt(attempt)
        passed, checks = attempt.status == "passed", [asdict(check) for check in attempt.checks]
        if all(
            check.kind != "test" for check in attempt.checks
        ):  # where a dataset's test decides, findings only explain
            checks.insert(0, {"kind": "state", "name": "records", "passed": not attempt.findings, "detail": ""})
        return self._observation(
            kind="terminal",
            done=True,
            reward=float(passed) if attempt.reward is None else attempt.reward,
            response=find_last_reply(attempt.events),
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
        messages = [message.model_dump(warnings=False) for message in self._messages] if self._for_thinkingbox else None
        always = {"task_uid": self.task, "steps_taken": self.steps, "messages": messages, "metadata": self._metadata}
        return Observation.model_validate(always | fields)


def _history_messages(history: Sequence[HistoryMessage]) -> Iterator[MessageT]:
    tools = {call_id: step.tool for message in history for call_id, step in message.calls}
    for message in history:
        if message.calls:
            yield _call_message(
                [
                    RequestedCall(name=s.tool, call_id=id_, arguments=s.arguments, parse_error=None)
                    for id_, s in message.calls
                ]
            )
        elif message.role == "tool":
            yield ToolResponse(name=tools[message.call_id], id=message.call_id, content=message.text)
        else:
            yield Text(role="assistant" if message.role == "agent" else message.role, content=message.text)


def _call_message(calls: Sequence[RequestedCall]) -> ParallelToolCall:
    """Echo the client's calls. They are not validated, because a client may send arguments as raw text."""
    return ParallelToolCall(
        tool_calls=[
            ToolCall(name=call.name, id=call.call_id or "", metadata={"error": call.parse_error}).model_copy(
                update={"arguments": call.arguments or {}}
            )
            for call in calls
        ]
    )


def _response_message(result: CallResult) -> ToolResponse:
    return ToolResponse(name=result.name, id=result.call_id, content=result.content)
