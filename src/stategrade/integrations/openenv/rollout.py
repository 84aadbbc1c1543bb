"""Make one attempt in the same way as a run does, with the agent at the other end of a connection."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stategrade.agents.base import AgentAdapter
from stategrade.agents.turns import AgentReply, TurnOutcome, TurnPolicy
from stategrade.core.attempt import Attempt, SystemFailure
from stategrade.core.errors import BadInput, describe_crash
from stategrade.core.events import NO_SUCH_TOOL
from stategrade.core.protocols import SuiteRuntime, ToolSpec
from stategrade.core.task import HistoryMessage, Task
from stategrade.episode.episode import Episode, UnreadableArguments
from stategrade.episode.state import AttemptState
from stategrade.integrations.openenv.protocol import CallResult, RequestedCall, ToolErrorType
from stategrade.runner.attempt import make_attempt
from stategrade.runner.participants import Participants

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Turn:
    """This class holds one reply of the agent. Text without calls is said to the user."""

    text: str | None
    calls: Sequence[RequestedCall] = ()


@dataclass(frozen=True, slots=True)
class Opening:
    """This class holds what the agent is told at the start."""

    request: str
    policy: str
    tools: Sequence[ToolSpec]
    history: Sequence[HistoryMessage]


@dataclass(frozen=True, slots=True)
class Answer:
    """This class holds what a turn led to: tool results, or the user's reply."""

    results: list[CallResult] = field(default_factory=list)
    user_message: str | None = None
    tools: Sequence[ToolSpec] | None = None  # as they are after the turn


class RemoteAgent(AgentAdapter):
    """This class plays the turns that arrive in its queue. None ends the attempt."""

    name = "remote"

    def __init__(self) -> None:
        self.turns: asyncio.Queue[Turn | None] = asyncio.Queue()
        self.outcomes: asyncio.Queue[Opening | Answer | Attempt] = asyncio.Queue()

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        observed: Opening | Answer = Opening(task.request, episode.policy, episode.tools, task.history)
        turns = TurnPolicy(task, episode, state)
        while turns.wants_reply():
            self.outcomes.put_nowait(observed)
            if (turn := await self.turns.get()) is None or (outcome := await turns.play(_convert_turn(turn))) is None:
                return
            observed = replace(_build_answer(turn, outcome), tools=episode.tools)


def _convert_turn(turn: Turn) -> AgentReply:
    calls = [
        (c.name, UnreadableArguments(f"unreadable ({c.parse_error})") if c.parse_error else c.arguments)
        for c in turn.calls
    ]
    return AgentReply(turn.text or "", calls)


def _build_answer(turn: Turn, outcome: TurnOutcome) -> Answer:
    results = []
    for position, result in outcome.results.items():
        call = turn.calls[position]
        error_type: ToolErrorType | None = None
        if result.error and result.text.startswith(NO_SUCH_TOOL):
            error_type = "tool_not_found"
        elif result.error:
            error_type = "invalid_args" if call.parse_error else "execution_error"
        named = {"name": call.name, "call_id": call.call_id or ""}
        results.append(CallResult(**named, content=result.text, tool_error=error_type, direct_response=result.shown))
    return Answer(results, outcome.user_message)


class Rollout:
    """This runs an attempt in its own asyncio task, so that the sandbox closes whatever happens to the connection."""

    def __init__(self, runtime: SuiteRuntime, participants: Participants, task: Task, number: int, seed: int) -> None:
        self.task, self.number, self.is_abandoned = task, number, False
        self._remote = RemoteAgent()
        self.attempt_task = asyncio.create_task(
            make_attempt(runtime, replace(participants, agent=self._remote), task, number, seed)
        )
        self.attempt_task.add_done_callback(self._on_done)

    async def outcome(self) -> Opening | Answer | Attempt:
        """Wait for the next outcome: first the opening, and then one for each turn.

        An `Attempt` is always the last outcome, and may come at any point.
        """
        return await self._remote.outcomes.get()

    def send(self, turn: Turn | None) -> None:
        self._remote.turns.put_nowait(turn)

    def abandon(self) -> None:
        """Cancel the attempt without grading it. This may be called from any thread."""
        if not self.is_abandoned and not self.attempt_task.done():
            self.is_abandoned = True  # a second cancellation would interrupt the closing of the sandbox
            self.attempt_task.get_loop().call_soon_threadsafe(self.attempt_task.cancel)

    def _on_done(self, attempt_task: "asyncio.Task[Attempt]") -> None:
        if attempt_task.cancelled():
            attempt = self._error_attempt("the episode was abandoned")
        elif problem := attempt_task.exception():
            attempt = self._error_attempt(str(problem) if isinstance(problem, BadInput) else describe_crash(problem))
        else:
            attempt = attempt_task.result()
        if attempt.error and not self.is_abandoned:
            logger.warning("%s ended in a system error: %s", self.task.id, attempt.error.message)
        self._remote.outcomes.put_nowait(attempt)

    def _error_attempt(self, message: str) -> Attempt:
        return Attempt(self.task.id, self.number, "error", error=SystemFailure("sandbox", message))
