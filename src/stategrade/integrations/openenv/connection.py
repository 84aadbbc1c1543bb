"""One client's episodes, one after another: `reset` and `step` over the one `Episode`."""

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
    Finish,
    ListTools,
    Observation,
    Refused,
    Reset,
    SubmitMessage,
)
from stategrade.integrations.openenv.rollout import Answer, Opening, Rollout, Turn

_NO_EPISODE = "there is no episode; send reset first, on the same WebSocket (/ws), since plain HTTP keeps no state"


class Connection:
    def __init__(self, catalogue: Catalogue, loop: asyncio.AbstractEventLoop) -> None:
        self._catalogue, self._loop = catalogue, loop
        self._playing: tuple[Rollout, Observer] | None = None
        self._end: Observation | None = None
        self._episode_id: str | None = None  # None before the first reset
        self._one_at_a_time = asyncio.Lock()
        self._last_used, self.is_closed = loop.time(), False

    @property
    def idle_seconds(self) -> float:
        """The time that a tool, the user or the judge takes is not the client's."""
        return 0 if self._one_at_a_time.locked() else self._loop.time() - self._last_used

    def state(self) -> dict[str, Any]:
        self._last_used = self._loop.time()
        observer = self._playing[1] if self._playing and self._episode_id else None
        broke = bool(observer and self._end and self._end.system_error)
        return {
            "episode_id": self._episode_id,
            "step_count": observer.steps if observer else 0,
            "task_uid": observer.task if observer else None,
            "status": "idle" if observer is None else "error" if broke else "done" if self._end else "active",
            "system_error": broke,
        }

    async def reset(self, wanted: Reset) -> Observation:
        async with self._in_use():
            task, number = self._catalogue.choose(wanted)
            opening = await self._begin(task, number, for_thinkingbox=wanted.test_uid is not None)
            self._episode_id = wanted.episode_id or str(uuid.uuid4())
            return opening

    async def step(self, action: Action, *, or_try: bool = False) -> Observation:
        """With `or_try`, a client that has sent no reset may use the first task's tools. It is never given a reward."""
        async with self._in_use():
            if self._episode_id is None:
                if not (or_try or isinstance(action, ListTools)):
                    raise Refused(_NO_EPISODE)
                if self._playing is None:
                    await self._begin(self._catalogue.tasks[0], 0, for_thinkingbox=False)
            observation = self._end or await self._take(action)
            if observation.done and self._episode_id is None:
                raise Refused(
                    "the tools can no longer be tried on this connection; send reset, or see the server's log"
                )
            return observation

    def close(self) -> None:
        """From any thread."""
        self.is_closed = True
        if self._playing:
            self._playing[0].abandon()

    async def _begin(self, task: Task, number: int, for_thinkingbox: bool) -> Observation:
        if self._playing:
            self._playing[0].abandon()
        self._playing = self._end = self._episode_id = None
        instructions = self._catalogue.instructions if task.instructions is None else task.instructions
        observer = Observer(task.id, instructions, {"attempt": number, **self._catalogue.conditions}, for_thinkingbox)
        rollout = self._catalogue.begin(task, number)
        self._playing = rollout, observer
        if isinstance(outcome := await rollout.outcome(), Opening):
            return observer.opening(outcome)
        assert isinstance(outcome, Attempt)
        self._end = observer.verdict(outcome)
        return self._end

    async def _take(self, action: Action) -> Observation:
        assert self._playing is not None
        rollout, observer = self._playing
        if isinstance(action, ListTools):
            return observer.tool_list()
        turn = None if isinstance(action, Finish) else _turn_of(action, observer)
        if turn:
            observer.note(turn)
        rollout.send(turn)
        if isinstance(outcome := await rollout.outcome(), Attempt):
            self._end = observer.verdict(outcome, action.reason if isinstance(action, Finish) else None)
            return self._end
        assert turn is not None
        assert isinstance(outcome, Answer)
        return observer.answer(turn, outcome, as_batch=not (isinstance(action, CallTool) and action.tool_name))

    @asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        async with self._one_at_a_time:
            if self.is_closed:
                raise Refused("this session has been closed")
            try:
                yield
            finally:
                self._last_used = self._loop.time()


def _turn_of(action: CallTool | SubmitMessage, observer: Observer) -> Turn:
    calls = action.calls if isinstance(action, CallTool) else action.terminal_tool_calls
    final_tools = {tool.name for tool in observer.tools if tool.ends_conversation}
    if isinstance(action, SubmitMessage) and calls and final_tools.isdisjoint(call.name for call in calls):
        raise Refused("action.submit_message.terminal_tool_calls: none of these tools ends the conversation")
    named = [
        call.model_copy(update={"call_id": call.call_id or f"call_{observer.steps}_{position}"})
        for position, call in enumerate(calls)
    ]
    return Turn(action.content, named)
