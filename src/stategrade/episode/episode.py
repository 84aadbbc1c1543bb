"""Define `Episode`, through which every agent calls tools and talks to the user, and the `User` protocol."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from pydantic_core import to_jsonable_python

from stategrade.core.attempt import Transcript
from stategrade.core.errors import BadInput, InfrastructureError, blame_plugin
from stategrade.core.events import DONE, NO_SUCH_TOOL, Call, Message, Note, SentCall
from stategrade.core.fallback_tool import call_tool, find_tool
from stategrade.core.io.text import parse_json
from stategrade.core.plugin_values import validate_returned
from stategrade.core.protocols import (
    Application,
    EndSignal,
    RelayedResult,
    Sandbox,
    ToolResult,
    ToolSpec,
    find_application,
)
from stategrade.core.task import Task, ToolStep
from stategrade.episode.call_limits import abbreviate, check_result_size, find_exceeded_limit
from stategrade.episode.history import format_history, format_request
from stategrade.episode.state import AttemptState
from stategrade.episode.users.forms import asking_user
from stategrade.episode.users.tools import UserTools

Arguments = Mapping[str, Any] | str | None  # a string is the JSON text that a model wrote

UNREADABLE_MESSAGE = "The arguments are not a complete JSON object, so the tool did not run."


class UnreadableArguments(str):
    """This string marks arguments that must not be used even if they parse, for example because they were cut off."""


@dataclass(frozen=True, slots=True)
class UserTurn:
    text: str  # empty when the user leaves


class User(Protocol):
    """A simulated user answers the agent's messages. With a method `fill_form`, it answers a server's forms too."""

    async def answer(self, state: AttemptState) -> UserTurn:
        """Return the user's answer to the agent's last message."""

    async def would_leave(self, state: AttemptState) -> bool:
        """Return whether the user, who has no replies left, had nothing more to say anyway."""

    def conclude(self, state: AttemptState) -> None:
        """Update `state.user_doubts` now that the attempt has ended."""


class OpeningUser(ABC):
    """An opening user writes the first message itself, in a task whose `user.opens` is true."""

    @abstractmethod
    async def open(self, state: AttemptState) -> str: ...


class DifficultUser(ABC):
    """A difficult user takes extra turns, even after the agent's <DONE>. They do not count against the reply limit."""

    @abstractmethod
    async def answer(self, state: AttemptState) -> UserTurn: ...

    @abstractmethod
    async def would_leave(self, state: AttemptState) -> bool: ...

    @abstractmethod
    def conclude(self, state: AttemptState) -> None: ...

    @abstractmethod
    def follow_up(self, state: AttemptState) -> str | None:
        """Return a message to send instead of the normal answer, or None."""

    @abstractmethod
    def last_word(self, state: AttemptState) -> str | None:
        """Return a message to send when the conversation would otherwise end, or None."""


class Episode:
    """An episode gives an agent what it needs for one attempt: the request, the policy, the tools and the user.

    It holds neither the task's expected state nor its solution.
    """

    def __init__(
        self,
        task: Task,
        number: int,
        seed: int,
        sandbox: Sandbox,
        user: User,
        state: AttemptState,
        instructions: str = "",
    ) -> None:
        self.task = task.id
        self.number = number
        self.seed = seed
        self.request = format_request(task.history, task.request)
        self.policy = task.policy
        self.instructions = instructions  # the servers', which the policy includes
        state.fill_form = getattr(user, "fill_form", None)
        database = sandbox.agent_database
        self.database_url: str | None = (database and database.url) or None
        self.database_path: str | None = database.path if database else None
        self.database_urls = {name: own.url for name, own in database.named.items()} if database else {}
        self.database_variables = database.variables if database else {}
        self._sandbox, self._user, self._state = sandbox, user, state
        self._replies_left = task.limits.replies
        self._is_at_limit = task.limits.is_reached
        self._transcript: Transcript | None = None
        self._lock = asyncio.Lock()
        if task.history:
            state.events.append(Note("history", format_history(task.history)))
        state.events.append(Message("user", task.request))

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        """Return the tools as they are now. A server may change its own during the attempt."""
        return tuple(tool for tool in self._sandbox.tools if tool.listed)

    @property
    def mcp_url(self) -> str:
        """Return the URL of this attempt's tools (MCP over streamable HTTP). It stops working when the attempt ends."""
        raise AttributeError("only the episode that a run hands to an agent has an mcp_url")

    @property
    def app_url(self) -> str | None:
        """Return the URL of this attempt's application, or None if the suite has no `app`. Its requests are calls."""
        raise AttributeError("only the episode that a run hands to an agent has an app_url")

    async def call(self, name: str, arguments: Arguments = None) -> ToolResult:
        """Run a tool. A mistake in the call comes back as a result with `error` set."""
        return await self._call(name, arguments)

    async def _call(
        self,
        name: str,
        arguments: Arguments,
        *,
        first: bool = True,
        last: bool = True,
        unrun: Sequence[SentCall] = (),
        unlisted: bool = False,
    ) -> ToolResult:
        """Run and record one of the calls in a model's reply.

        `first` and `last` give its position in the reply. `unrun` lists the reply's calls that it keeps from running.
        With `unlisted`, it may be a tool that the agent is not told of.
        """
        parsed = _parse_arguments(arguments)
        excess = find_exceeded_limit(parsed) if parsed else None
        if excess:
            parsed = {"left out": abbreviate(parsed)}
        async with self._lock:
            with self._step(), asking_user(self._state) as forms:
                tool = find_tool(self._sandbox.tools, name, unlisted=unlisted)
                if tool is None:
                    result = ToolResult(f"{NO_SUCH_TOOL} {name!r}.", error=True, changes=[])
                elif isinstance(tool, EndSignal):
                    result = ToolResult("", changes=[])
                elif parsed is None:
                    self._state.events.append(Note("repair", f"The arguments of {name} were: {abbreviate(arguments)}"))
                    result = ToolResult(UNREADABLE_MESSAGE, error=True, changes=[])
                elif excess:
                    result = ToolResult(f"The arguments are {excess}, so the tool did not run.", error=True, changes=[])
                else:
                    result = _with_direct_response(tool, await call_tool(self._call_sandbox, tool, name, parsed))
                if ends := tool is not None and tool.ends_conversation and not result.error:
                    self._state.end("end_turn_tool")
                reached = result.reached if isinstance(result, RelayedResult) else None
                call = Call(
                    name,
                    parsed or {},
                    result.text,
                    result.error,
                    result.changes,
                    reached=reached,
                    succeeded=result.succeeded if isinstance(result, RelayedResult) else None,
                    forms=forms or None,
                    writes=result.writes,
                )
                if unrun or not first:
                    call = replace(call, joined=not first, unrun=[*unrun] or None)
                self._state.events.append(call)
                # Only the last call of a reply may show its result directly to the user.
                shown = result.shown if last and not self._end_if_at_limit() else None
                if shown is not None:
                    self._state.events.append(Message("agent", shown, direct=True))
                    self._end_if_at_limit()
                if ends and (review := await self._state.review()):
                    result = ToolResult(review)
        return ToolResult(result.text, result.error, shown=shown, content=result.content)

    async def say(self, text: str) -> str | None:
        """Send a message to the user. Return the answer, or None when the conversation is over."""
        return await self._say(text, is_recorded=False)

    async def _say(self, text: str, *, is_recorded: bool) -> str | None:
        async with self._lock:
            with self._step():
                if not is_recorded:
                    self._state.events.append(Message("agent", text))
                review = self._state.final_review
                is_over = self._state.ending or (review is not None and review.is_open)
                with self._blame_user("its answer"):
                    answer = None if is_over else await self._get_answer(text)
                return await self._state.review() if answer is None else answer

    def report_usage(self, usage: object = None, /, **fields: object) -> None:
        """Record one request to the agent's model. Pass an SDK's usage, or `input_tokens` and `output_tokens`.

        Add `model` to use its list price, or `cost_usd` to give the cost directly.
        """
        given = to_jsonable_python({} if usage is None else usage, fallback=_to_jsonable)
        self._state.reported_usage.append({"usage": given} | to_jsonable_python(fields, fallback=_to_jsonable))

    async def finish(self) -> Transcript:
        """End the attempt, and return what is to be graded. The run does this when the agent returns."""
        async with self._lock:
            if self._transcript is None:
                with self._step():
                    if self._state.final_review is not None:
                        await self._state.final_review.finish(self._state)
                    with self._blame_user("conclude"):
                        self._user.conclude(self._state)
                    ending = self._state.ending or "agent_done"
                    self._transcript = Transcript(list(self._state.events), await self._sandbox.changes(), ending)
        return self._transcript

    async def _call_sandbox(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            return check_result_size(name, await self._sandbox.call(name, json.loads(json.dumps(arguments))))
        except InfrastructureError as error:
            self._state.events.append(Call(name, arguments, str(error), error=True, changes=error.sent))
            raise

    def _end_if_at_limit(self) -> bool:
        """End the conversation if it has reached the limit of the suite's format, and return whether it has."""
        if reached := self._is_at_limit is not None and self._is_at_limit(self._state.events, self._state.extra_turns):
            self._state.end("turn_limit")
        return reached

    async def _get_answer(self, text: str) -> str | None:
        """Return the user's next message, including any extra turn of a difficult user, or None at the end."""
        user, state = self._user, self._state
        if not isinstance(user, DifficultUser):
            return await self._get_normal_answer(text)
        extra = user.follow_up(state)
        if extra is None:
            answer = await self._get_normal_answer(text)
            if answer is not None or state.ending == "reply_limit":
                return answer
            extra = user.last_word(state)
        if extra is None:
            return None
        state.reopen()
        state.extra_turns += 1
        state.events.append(Message("user", extra))
        return extra

    async def _get_normal_answer(self, text: str) -> str | None:
        """Return the user's answer to `text`, or record why the conversation ended and return None."""
        state = self._state
        if text.strip().endswith(DONE):
            state.end("agent_done")
        elif self._end_if_at_limit():
            return None
        elif self._replies_left == 0:
            would_leave = validate_returned(await self._user.would_leave(state), bool)
            state.end("user_done" if would_leave else "reply_limit")
        elif not (turn := validate_returned(await self._user.answer(state), UserTurn)).text:
            state.end("user_done")
        else:
            self._replies_left -= 1
            state.events.append(Message("user", turn.text))
            return turn.text
        return None

    def _blame_user(self, action: str) -> AbstractContextManager[None]:
        """Make sure that a crash of a format's own user is not taken for a crash of the agent."""
        kind = type(self._user)
        return blame_plugin(f"the user {kind.__module__}.{kind.__name__}", action, "user")

    @contextmanager
    def _step(self) -> Iterator[None]:
        """Refuse a step after the episode has finished or broken, and record any error that is not the agent's."""
        if self._state.error is not None:
            raise self._state.error
        if self._transcript is not None:
            raise RuntimeError("this episode has finished")
        try:
            yield
        except (InfrastructureError, BadInput) as error:
            self._state.record_error(error)
            raise


async def finish_episode(episode: Episode) -> Transcript:
    """Finish the episode and return its transcript. If the agent finished it earlier, include the writes since then."""
    if (early := episode._transcript) is None:
        return await episode.finish()
    return replace(early, changes=await episode._sandbox.changes())


async def call_any_tool(episode: Episode, name: str, arguments: Arguments) -> ToolResult:
    """Run a tool, listed or not, for a script or a relayed request. This is not a method, to keep it from agents."""
    return await episode._call(name, arguments, unlisted=True)


def get_application(episode: Episode) -> Application | None:
    return find_application(episode._sandbox)


async def play_user_step(episode: Episode, step: ToolStep) -> None:
    """Run a script's step with one of the user's tools. This is not a method, because agents must not reach them."""
    async with episode._lock:
        with episode._step():
            await UserTools(episode._sandbox, episode._state).call(step.tool, _parse_arguments(step.arguments) or {})


async def play_calls(
    episode: Episode, text: str | None, calls: Sequence[tuple[str, Arguments]]
) -> dict[int, ToolResult]:
    """Run the tool calls of one model reply in order, and return the result of each that ran, by its position.

    If one of them is an `EndSignal`, none of the others runs.
    """
    if text:
        episode._state.events.append(Message("agent", text))
        if episode._end_if_at_limit():
            return {}
    final_tools = {tool.name for tool in episode.tools if isinstance(tool, EndSignal)}
    for final, (name, arguments) in enumerate(calls):
        if name in final_tools:
            unrun = [
                SentCall(other, _parse_arguments(given) or {}) for n, (other, given) in enumerate(calls) if n != final
            ]
            return {final: await episode._call(name, arguments, unrun=unrun)}
    return {
        position: await episode._call(name, arguments, first=position == 0, last=position == len(calls) - 1)
        for position, (name, arguments) in enumerate(calls)
    }


async def answer_earlier_text(episode: Episode, text: str) -> str | None:
    """Return the user's answer to text that `play_calls` has recorded, or None when the conversation is over."""
    return await episode._say(text, is_recorded=True)


def _with_direct_response(tool: ToolSpec, result: ToolResult) -> ToolResult:
    """Fill in the text that the tool shows directly to the user, if it has a template for that."""
    if tool.direct_response is None:
        return result
    try:
        return replace(result, shown=tool.direct_response.format(**json.loads(result.text)))
    except (ValueError, TypeError, LookupError, AttributeError):
        return replace(result, text="The tool gave no result that could be shown to the user.", error=True)


def _parse_arguments(arguments: object) -> dict[str, Any] | None:
    """Return the arguments as a copy that the agent cannot alter, or None if they are not a JSON object."""
    if isinstance(arguments, UnreadableArguments):
        return None
    try:
        for _ in range(2):  # some models encode the JSON twice
            if isinstance(arguments, str):
                arguments = parse_json(arguments.strip() or "null")
        if arguments is None:
            return {}
        mapping = dict(arguments) if isinstance(arguments, Mapping) else arguments
        copy = json.loads(json.dumps(mapping, allow_nan=False, default=to_jsonable_python))
    except (ValueError, TypeError, RecursionError):
        return None
    return copy if isinstance(copy, dict) else None


def _to_jsonable(value: object) -> object:
    return getattr(value, "__dict__", None) or str(value)


# An async function gets an `Episode`. A plain function gets a version whose methods block.
Agent = Callable[[Episode], Awaitable[object]] | Callable[[Any], object]
