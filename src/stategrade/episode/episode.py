"""The one way in which an agent meets a task."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from pydantic_core import to_jsonable_python

from stategrade.core.attempt import Transcript
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import DONE, NO_SUCH_TOOL, Call, Message, Note, Sent
from stategrade.core.io.text import parse_json
from stategrade.core.protocols import RelayedResult, Sandbox, ToolResult, ToolSpec
from stategrade.core.task import Task, ToolStep
from stategrade.episode.call_limits import excerpt, excess_in, within_limit
from stategrade.episode.history import request_after, retold
from stategrade.episode.state import AttemptState
from stategrade.episode.users.tools import UserTools

Arguments = Mapping[str, Any] | str | None  # text is the JSON that a model wrote

UNREADABLE = "The arguments are not a complete JSON object, so the tool did not run."


class Unreadable(str):
    """Arguments that must not be used, even if they parse."""


@dataclass(frozen=True, slots=True)
class UserTurn:
    text: str  # empty when the user leaves


class User(Protocol):
    async def answer(self, state: AttemptState) -> UserTurn: ...

    async def would_leave(self, state: AttemptState) -> bool:
        """Tell whether the user, who has no reply left, had nothing more to say anyway."""

    def conclude(self, state: AttemptState) -> None:
        """Bring `state.user_doubts` up to date with how the attempt ended."""


class DifficultUser(ABC):
    """A user who takes extra turns. They come even after an agent's <DONE>, and use up none of the replies."""

    @abstractmethod
    async def answer(self, state: AttemptState) -> UserTurn: ...

    @abstractmethod
    async def would_leave(self, state: AttemptState) -> bool: ...

    @abstractmethod
    def conclude(self, state: AttemptState) -> None: ...

    @abstractmethod
    def follow_up(self, state: AttemptState) -> str | None:
        """What it says in place of an answer, if anything."""

    @abstractmethod
    def last_word(self, state: AttemptState) -> str | None:
        """What it says when the conversation would end, if anything."""


class Episode:
    """One attempt at a task: the user's request, the policy, the tools, and the user to talk to.

    It keeps nothing of the task's expected state or solution.
    """

    def __init__(self, task: Task, number: int, seed: int, sandbox: Sandbox, user: User, state: AttemptState) -> None:
        self.task, self.number, self.seed = task.id, number, seed
        self.request = request_after(task.history, task.request)
        self.policy, self.tools = task.policy, tuple(sandbox.tools)
        database = sandbox.handed_database
        self.database_url: str | None = database.url if database else None
        self.database_path: str | None = database.path if database else None
        self._sandbox, self._user, self._state = sandbox, user, state
        self._replies_left, self._most_actions = task.limits.replies, task.limits.actions
        self._transcript: Transcript | None = None
        self._one_at_a_time = asyncio.Lock()
        if task.history:
            state.events.append(Note("history", retold(task.history)))
        state.events.append(Message("user", task.request))

    @property
    def mcp_url(self) -> str:
        """This attempt's tools over MCP's streamable HTTP. The address dies with the attempt."""
        raise AttributeError("only the episode that a run hands to an agent has an mcp_url")

    async def call(self, name: str, arguments: Arguments = None) -> ToolResult:
        """Run a tool. A mistake in the call comes back as a result with `error` set."""
        return await self._call(name, arguments)

    async def _call(
        self, name: str, arguments: Arguments, *, first: bool = True, last: bool = True, unrun: Sequence[Sent] = ()
    ) -> ToolResult:
        sent = _as_object(arguments)
        if excess := sent and excess_in(sent):
            sent = {"left out": excerpt(sent)}
        async with self._one_at_a_time:
            with self._in_progress():
                tool = next((tool for tool in self.tools if tool.name == name), None)
                if tool is None:
                    result = ToolResult(f"{NO_SUCH_TOOL} {name!r}.", error=True, changes=[])
                elif tool.ends_conversation:
                    self._state.end("end_turn_tool")
                    result = ToolResult("", changes=[])
                elif sent is None:
                    self._state.events.append(Note("repair", f"The arguments of {name} were: {excerpt(arguments)}"))
                    result = ToolResult(UNREADABLE, error=True, changes=[])
                elif excess:
                    result = ToolResult(f"The arguments are {excess}, so the tool did not run.", error=True, changes=[])
                else:
                    result = _with_direct_response(tool, await self._run(name, sent))
                reached = result.reached if isinstance(result, RelayedResult) else None
                call = Call(name, sent or {}, result.text, result.error, result.changes, reached=reached)
                if unrun or not first:
                    call = replace(call, joined=not first, unrun=[*unrun] or None)
                self._state.events.append(call)
                # As in ThinkingBox, only the last call of a reply responds directly.
                shown = result.shown if last and not self._ends_at_its_limit() else None
                if shown is not None:
                    self._state.events.append(Message("agent", shown, direct=True))
                    self._ends_at_its_limit()
                if tool is not None and tool.ends_conversation:
                    result = ToolResult(await self._state.review() or "")
        return ToolResult(result.text, result.error, shown=shown)

    async def say(self, text: str) -> str | None:
        """Speak to the user. Returns the answer, or None when the conversation is over."""
        async with self._one_at_a_time:
            with self._in_progress():
                self._state.events.append(Message("agent", text))
                look = self._state.final_review
                is_over = self._state.ending or (look is not None and look.is_open)
                answer = None if is_over else await self._answer(text)
                return await self._state.review() if answer is None else answer

    def report_usage(self, usage: object = None, /, **fields: object) -> None:
        """Count a request to the agent's model: an SDK's usage object, or `input_tokens` and `output_tokens`.

        With `model` it is priced at list prices; `cost_usd` gives the price outright.
        """
        given = to_jsonable_python({} if usage is None else usage, fallback=_attributes)
        self._state.reported_usage.append({"usage": given} | to_jsonable_python(fields, fallback=_attributes))

    async def finish(self) -> Transcript:
        """End the attempt, and return what is to be graded. The run does this when the agent returns."""
        async with self._one_at_a_time:
            if self._transcript is None:
                with self._in_progress():
                    if self._state.final_review is not None:
                        await self._state.final_review.settle(self._state)
                    self._user.conclude(self._state)
                    ending = self._state.ending or "agent_done"
                    self._transcript = Transcript(list(self._state.events), await self._sandbox.changes(), ending)
        return self._transcript

    async def _run(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            return within_limit(name, await self._sandbox.call(name, json.loads(json.dumps(arguments))))
        except InfrastructureError as fault:
            self._state.events.append(Call(name, arguments, str(fault), error=True))
            raise

    def _ends_at_its_limit(self) -> bool:
        if self._most_actions is None:
            return False
        events = self._state.events
        said = sum(isinstance(event, Message) and event.role == "agent" for event in events)
        called = sum(isinstance(event, Call) and not (event.joined or event.by_user) for event in events)
        if reached := said + called >= self._most_actions + self._state.extra_turns:
            self._state.end("turn_limit")
        return reached

    async def _answer(self, text: str) -> str | None:
        user, state = self._user, self._state
        if not isinstance(user, DifficultUser):
            return await self._plain_answer(text)
        if (extra := user.follow_up(state)) is None:
            answer = await self._plain_answer(text)
            if answer is not None or state.ending == "reply_limit" or (extra := user.last_word(state)) is None:
                return answer
        state.reopen()
        state.extra_turns += 1
        state.events.append(Message("user", extra))
        return extra

    async def _plain_answer(self, text: str) -> str | None:
        state = self._state
        if text.strip().endswith(DONE):
            state.end("agent_done")
        elif self._ends_at_its_limit():
            return None
        elif self._replies_left == 0:
            state.end("user_done" if await self._user.would_leave(state) else "reply_limit")
        elif not (turn := await self._user.answer(state)).text:
            state.end("user_done")
        else:
            self._replies_left -= 1
            state.events.append(Message("user", turn.text))
            return turn.text
        return None

    @contextmanager
    def _in_progress(self) -> Iterator[None]:
        if self._state.fault is not None:
            raise self._state.fault
        if self._transcript is not None:
            raise RuntimeError("this episode has finished")
        try:
            yield
        except (InfrastructureError, BadInput) as fault:
            self._state.record_fault(fault)
            raise


async def final_transcript(episode: Episode) -> Transcript:
    """Finish the episode. If its agent did that already, add what has been written since."""
    if (early := episode._transcript) is None:
        return await episode.finish()
    return replace(early, changes=await episode._sandbox.changes())


async def play_users_step(episode: Episode, step: ToolStep) -> None:
    """For a script. It is no method, because an agent has no way to the user's tools."""
    async with episode._one_at_a_time:
        with episode._in_progress():
            await UserTools(episode._sandbox, episode._state).call(step.tool, _as_object(step.arguments) or {})


async def play_calls(
    episode: Episode, text: str | None, calls: Sequence[tuple[str, Arguments]]
) -> dict[int, ToolResult]:
    """One reply of a model's that has calls, with the result of each that ran, by its position.

    They run in order. A tool that ends the conversation keeps all the others from running.
    """
    if text:
        episode._state.events.append(Message("agent", text))
        if episode._ends_at_its_limit():
            return {}
    final_tools = {tool.name for tool in episode.tools if tool.ends_conversation}
    for final, (name, arguments) in enumerate(calls):
        if name in final_tools:
            unrun = [Sent(other, _as_object(given) or {}) for n, (other, given) in enumerate(calls) if n != final]
            return {final: await episode._call(name, arguments, unrun=unrun)}
    return {
        position: await episode._call(name, arguments, first=position == 0, last=position == len(calls) - 1)
        for position, (name, arguments) in enumerate(calls)
    }


def _with_direct_response(tool: ToolSpec, result: ToolResult) -> ToolResult:
    if tool.direct_response is None:
        return result
    try:
        return replace(result, shown=tool.direct_response.format(**json.loads(result.text)))
    except (ValueError, TypeError, LookupError, AttributeError):
        return replace(result, text="The tool gave no result that could be shown to the user.", error=True)


def _as_object(arguments: object) -> dict[str, Any] | None:
    """A copy that the agent cannot alter, or None if this is no JSON object."""
    if isinstance(arguments, Unreadable):
        return None
    try:
        for _ in range(2):  # some models encode it twice
            if isinstance(arguments, str):
                arguments = parse_json(arguments.strip() or "null")
        mapping = dict(arguments) if isinstance(arguments, Mapping) else {} if arguments is None else arguments
        copy = json.loads(json.dumps(mapping, allow_nan=False, default=to_jsonable_python))
    except (ValueError, TypeError, RecursionError):
        return None
    return copy if isinstance(copy, dict) else None


def _attributes(value: object) -> object:
    return getattr(value, "__dict__", None) or str(value)


# A plain function is handed an episode whose methods block.
Agent = Callable[[Episode], Awaitable[object]] | Callable[[Any], object]
