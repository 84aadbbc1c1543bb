"""One attempt, made just as a run makes it, whose agent is at the other end of a connection."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stategrade.agents.base import AgentAdapter
from stategrade.core.attempt import Attempt, SystemFailure
from stategrade.core.errors import BadInput, describe_crash
from stategrade.core.events import NO_SUCH_TOOL
from stategrade.core.protocols import SuiteRuntime, ToolSpec
from stategrade.core.task import Earlier, Task
from stategrade.episode.episode import Episode, Unreadable, play_calls
from stategrade.episode.state import AttemptState
from stategrade.integrations.openenv.protocol import CallResult, RequestedCall, ToolMistake
from stategrade.runner.attempt import make_attempt
from stategrade.runner.participants import Participants

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the agent's. Text with no calls is said to the user."""

    text: str | None
    calls: Sequence[RequestedCall] = ()


@dataclass(frozen=True, slots=True)
class Opening:
    request: str
    policy: str
    tools: Sequence[ToolSpec]
    history: Sequence[Earlier]


@dataclass(frozen=True, slots=True)
class Answer:
    results: list[CallResult] = field(default_factory=list)
    user_message: str | None = None


class Remote(AgentAdapter):
    """Plays the turns that it is sent. None ends the attempt."""

    name = "remote"

    def __init__(self) -> None:
        self.turns: asyncio.Queue[Turn | None] = asyncio.Queue()
        self.outcomes: asyncio.Queue[Opening | Answer | Attempt] = asyncio.Queue()

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        outcome: Opening | Answer = Opening(task.request, episode.policy, episode.tools, task.history)
        for _ in range(task.limits.turns):
            self.outcomes.put_nowait(outcome)
            if (turn := await self.turns.get()) is None:
                return
            outcome = await _played(turn, episode)
            if state.ending:
                return
        state.end("turn_limit")


async def _played(turn: Turn, episode: Episode) -> Answer:
    if not turn.calls:
        return Answer(user_message=await episode.say(turn.text or ""))
    calls = [
        (c.name, Unreadable(f"unreadable ({c.parse_error})") if c.parse_error else c.arguments) for c in turn.calls
    ]
    results = []
    for position, result in (await play_calls(episode, turn.text, calls)).items():
        call = turn.calls[position]
        mistake: ToolMistake | None = None
        if result.error:
            mistake = "invalid_args" if call.parse_error else "execution_error"
            mistake = "tool_not_found" if result.text.startswith(NO_SUCH_TOOL) else mistake
        named = {"name": call.name, "call_id": call.call_id or ""}
        results.append(CallResult(**named, content=result.text, tool_error=mistake, direct_response=result.shown))
    return Answer(results)


class Rollout:
    """The attempt has a task of its own, so that its sandbox closes whatever becomes of the connection."""

    def __init__(self, runtime: SuiteRuntime, participants: Participants, task: Task, number: int, seed: int) -> None:
        self.task, self.number, self.is_abandoned = task, number, False
        self._remote = Remote()
        self.making = asyncio.create_task(
            make_attempt(runtime, replace(participants, player=self._remote), task, number, seed)
        )
        self.making.add_done_callback(self._conclude)

    async def outcome(self) -> Opening | Answer | Attempt:
        """First the opening, then one for each turn. An `Attempt` is the last, and may come at any point."""
        return await self._remote.outcomes.get()

    def send(self, turn: Turn | None) -> None:
        self._remote.turns.put_nowait(turn)

    def abandon(self) -> None:
        """From any thread. It is not graded."""
        if not self.is_abandoned and not self.making.done():
            self.is_abandoned = True  # a second cancellation would interrupt the closing of the sandbox
            self.making.get_loop().call_soon_threadsafe(self.making.cancel)

    def _conclude(self, making: "asyncio.Task[Attempt]") -> None:
        if making.cancelled():
            attempt = self._failed("the episode was abandoned")
        elif problem := making.exception():
            attempt = self._failed(str(problem) if isinstance(problem, BadInput) else describe_crash(problem))
        else:
            attempt = making.result()
        if attempt.error and not self.is_abandoned:
            logger.warning("%s ended in a system error: %s", self.task.id, attempt.error.message)
        self._remote.outcomes.put_nowait(attempt)

    def _failed(self, message: str) -> Attempt:
        return Attempt(self.task.id, self.number, "error", error=SystemFailure("sandbox", message))
