"""Play τ²-bench's user: a model that has the checkout's prompt, and whose words and calls nothing screens."""

from collections.abc import Sequence
from itertools import zip_longest

from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Event, Message, Note, list_messages
from stategrade.episode.episode import OpeningUser, UserTurn
from stategrade.episode.history import spoken_messages
from stategrade.episode.prompts import read_prompt
from stategrade.episode.state import AttemptState
from stategrade.episode.users.setup import UserSetup
from stategrade.episode.users.tools import UserTools
from stategrade.models.conversation import Reply

_MAX_TRIES = 3


class BenchmarkUser(OpeningUser):
    def __init__(self, setup: UserSetup, prompt: str, stop_words: Sequence[str]) -> None:
        assert setup.model is not None
        self._model, self._task, self._tools, self._stop_words = setup.model, setup.task, setup.tools, stop_words
        added = setup.prompt.removeprefix(read_prompt("user")).strip()  # a persona's manner, or `user.prompt`
        system = "\n\n".join(filter(None, [prompt, added]))
        specs = setup.tools.specs if setup.tools else ()
        self._conversation = setup.model.start_conversation([system], specs, seed=setup.seed)
        self._read = 0  # how many messages the conversation has been given

    async def open(self, state: AttemptState) -> str:
        return await self._write_message(state)

    async def answer(self, state: AttemptState) -> UserTurn:
        text = await self._write_message(state)
        if state.ending is None:
            return UserTurn(text)
        if text:  # the agent never gets these last words, but the judge does
            state.events.append(Message("user", text))
        return UserTurn("")

    async def would_leave(self, state: AttemptState) -> bool:
        return False

    def conclude(self, state: AttemptState) -> None:
        """Do nothing, since this user has no doubts."""

    async def _write_message(self, state: AttemptState) -> str:
        """Run the user's calls, and return their message. End the conversation at a stop word or a limit."""
        self._read_messages(state)
        while (reply := await self._complete(state)).calls:
            assert isinstance(self._tools, UserTools)
            results = [
                (call, await self._tools.call(call.tool, call.arguments or {}, joined=position > 0))
                for position, call in enumerate(reply.calls)
            ]
            self._conversation.add_reply(reply)
            self._conversation.add_results(results)
            if self._end_if_at_limit(state, state.events):
                return ""
        is_cut_short = self._end_if_at_limit(state, [*state.events, Message("user", reply.text)])
        if not is_cut_short and any(word in reply.text for word in self._stop_words):
            state.end("user_done")
        return reply.text

    def _read_messages(self, state: AttemptState) -> None:
        """Add the new messages with their roles swapped. What the agent wrote beside its calls is not among them."""
        messages = [*spoken_messages(self._task.history), *list_messages(state.events)]
        new, self._read = messages[self._read :], len(messages)
        for message, following in zip_longest(new, new[1:]):
            if message.role == "user":
                self._conversation.add_assistant(message.text)
            elif following is None or following.role == "user":
                self._conversation.add_user(message.text)

    async def _complete(self, state: AttemptState) -> Reply:
        for _ in range(_MAX_TRIES):
            reply = await self._model.complete(self._conversation, state.usage.append)
            can_run = self._tools is not None and all(call.arguments is not None for call in reply.calls)
            if can_run if reply.calls else reply.text.strip():
                return reply
            state.events.append(Note("user_retry", "The simulated user's draft had no message and no usable call."))
            self._conversation.reseed()
        raise InfrastructureError(
            "user", f"the simulated user gave no message and no usable call in {_MAX_TRIES} tries"
        )

    def _end_if_at_limit(self, state: AttemptState, events: Sequence[Event]) -> bool:
        assert self._task.limits.is_reached is not None
        if is_reached := self._task.limits.is_reached(events, state.extra_turns):
            state.end("turn_limit")
        return is_reached
