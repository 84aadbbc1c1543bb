"""Implement `reset` and `step` for one client, whose episodes run one after another."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from stategrade.core.attempt import Attempt
from stategrade.core.task import Task
from stategrade.integrations.openenv.catalogue import Catalogue
from stategrade.integrations.openenv.observer import Observer
from stategrade.integrations.openenv.protocol import (
    Action,
    CallTool,
    ClientError,
    Finish,
    ListTools,
    Observation,
    Reset,
    SubmitMessage,
)
from stategrade.integrations.openenv.rollout import Answer, Opening, Rollout, Turn

_NO_EPISODE = "there is no episode; send reset first, on the same WebSocket (/ws), since plain HTTP keeps no state"


class Connection:
    """This class holds one client's current episode."""

    def __init__(self, catalogue: Catalogue, loop: asyncio.AbstractEventLoop) -> None:
        self._catalogue, self._loop = catalogue, loop
        self._playing: tuple[Rollout, Observer] | None = None
        self._final: Observation | None = None  # the last observation, which every later step repeats
        self._episode_id: str | None = None  # None before the first reset
        self._lock = asyncio.Lock()
        self._last_used, self.is_closed = loop.time(), False

    @property
    def idle_seconds(self) -> float:
        """Return how long the client has been silent. Time spent in a tool, the user or the judge does not count."""
        return 0 if self._lock.locked() else self._loop.time() - self._last_used

    def state(self) -> dict[str, Any]:
        """Return OpenEnv's `State` fields. Asking for them counts as activity."""
        self._last_used = self._loop.time()
        observer = self._playing[1] if self._playing and self._episode_id else None
        if observer is None:
            status = "idle"
        elif self._final is None:
            status = "active"
        else:
            status = "error" if self._final.system_error else "done"
        return {
            "episode_id": self._episode_id,
            "step_count": observer.steps if observer else 0,
            "task_uid": observer.task if observer else None,
            "status": status,
            "system_error": status == "error",
        }

    async def reset(self, request: Reset) -> Observation:
        async with self._exclusive():
            task, number = self._catalogue.choose(request)
            opening = await self._begin(task, number, for_thinkingbox=request.test_uid is not None)
            self._episode_id = request.episode_id or str(uuid.uuid4())
            return opening

    async def step(self, action: Action, *, allow_before_reset: bool = False) -> Observation:
        """Take one action.

        With `allow_before_reset`, a client that has sent no reset may try the first task's tools. It never gets a
        reward.
        """
        async with self._exclusive():
            if self._episode_id is None:
                if not (allow_before_reset or isinstance(action, ListTools)):
                    raise ClientError(_NO_EPISODE)
                if self._playing is None:
                    await self._begin(self._catalogue.tasks[0], 0, for_thinkingbox=False)
            observation = self._final or await self._take_action(action)
            if observation.done and self._episode_id is None:
                raise ClientError(
                    "the tools can no longer be tried on this connection; send reset, or see the server's log"
                )
            return observation

    def close(self) -> None:
        """Abandon the current episode. This may be called from any thread."""
        self.is_closed = True
        if self._playing:
            self._playing[0].abandon()

    async def _begin(self, task: Task, number: int, for_thinkingbox: bool) -> Observation:
        if self._playing:
            self._playing[0].abandon()
        self._playing = self._final = self._episode_id = None
        instructions = self._catalogue.instructions if task.instructions is None else task.instructions
        observer = Observer(task.id, instructions, {"attempt": number, **self._catalogue.conditions}, for_thinkingbox)
        rollout = self._catalogue.begin(task, number)
        self._playing = rollout, observer
        if isinstance(outcome := await rollout.outcome(), Opening):
            return observer.observe_opening(outcome)
        assert isinstance(outcome, Attempt)
        self._final = observer.observe_verdict(outcome)
        return self._final

    async def _take_action(self, action: Action) -> Observation:
        assert self._playing is not None
        rollout, observer = self._playing
        if isinstance(action, ListTools):
            return observer.observe_tools()
        turn = None if isinstance(action, Finish) else _build_turn(action, observer)
        if turn:
            observer.record_turn(turn)
        rollout.send(turn)
        if isinstance(outcome := await rollout.outcome(), Attempt):
            self._final = observer.observe_verdict(outcome, action.reason if isinstance(action, Finish) else None)
            return self._final
        assert turn is not None
        assert isinstance(outcome, Answer)
        return observer.observe_answer(turn, outcome, as_batch=not (isinstance(action, CallTool) and action.tool_name))

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with self._lock:
            if self.is_closed:
                raise ClientError("this session has been closed")
            try:
                yield
            finally:
                self._last_used = self._loop.time()


def _build_turn(action: CallTool | SubmitMessage, observer: Observer) -> Turn:
    """Convert an action to a turn, and give an id to each call that has none."""
    calls = action.calls if isinstance(action, CallTool) else action.terminal_tool_calls
    final_tools = {tool.name for tool in observer.tools if tool.ends_conversation}
    if isinstance(action, SubmitMessage) and calls and final_tools.isdisjoint(call.name for call in calls):
        raise ClientError("action.submit_message.terminal_tool_calls: none of these tools ends the conversation")
    named = [
        call.model_copy(update={"call_id": call.call_id or f"call_{observer.steps}_{position}"})
        for position, call in enumerate(calls)
    ]
    return Turn(action.content, named)
