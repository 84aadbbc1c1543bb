"""Run the built-in agent: a model that calls tools until it has something to say to the user."""

import logging
from itertools import count, takewhile

from stategrade.agents.base import AgentAdapter
from stategrade.core.events import Ending, Note
from stategrade.core.protocols import ToolResult
from stategrade.core.task import Task
from stategrade.episode.episode import Episode, UnreadableArguments, play_calls
from stategrade.episode.prompts import read_prompt
from stategrade.episode.state import AttemptState
from stategrade.models.conversation import Conversation, Reply, RequestedCall
from stategrade.models.model import ContextOverflow, Model, UnreadableCall

logger = logging.getLogger(__name__)

_EMPTY_REPLY_TRIES = 3
_MAX_CHARACTERS_PER_TOKEN = 10  # real text has three to five
_MIN_SUSPECT_PROMPT_LENGTH = 8000  # characters; no server's context is smaller


class ModelAgent(AgentAdapter):
    def __init__(self, model: Model) -> None:
        self.name, self._model = model.spec.name, model
        self._prompt = read_prompt("agent", model.spec.settings.prompt)
        self._warned: set[str] = set()

    def system_messages(self, task: Task) -> list[str]:
        instructions = None if self._model.spec.settings.prompt else task.instructions
        return [self._prompt if instructions is None else instructions, task.policy]

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        system = self.system_messages(task)
        if task.instructions is None:  # some chat templates silently drop a second system message
            system = ["\n\n".join(filter(None, system))]
        conversation = self._model.start_conversation(system, episode.tools, seed=episode.seed)
        conversation.add_history(task.history)
        conversation.add_user(task.request)
        truncation = _TruncationDetector(sum(map(len, [*system, task.request])))

        turns = self._model.spec.settings.max_turns or task.limits.turns
        for turn in takewhile(lambda turn: turn < turns + state.extra_turns, count()):
            try:
                reply = await self._next_reply(conversation, state)
            except ContextOverflow as overflow:
                if turn == 0:
                    raise  # the agent has done nothing yet, so the server's context is too small
                return self._give_up(state, "context_overflow", f"The conversation outgrew the model. {overflow}")
            if reply is None:
                return self._give_up(
                    state,
                    "empty_reply",
                    "The model sent no text and no tool call. If its calls land in its reasoning, check the server's "
                    "tool-call and reasoning parsers; if it ran out of tokens, raise agent.max_tokens.",
                )
            if truncation.looks_truncated(reply):
                self._warn(state, "The server counts too few prompt tokens, so it may be cutting the prompt short.")
            conversation.add_reply(reply)
            if reply.calls:
                results = await _run_calls(reply, episode, state)
                conversation.add_results(results)
                if results and (shown := results[-1][1].shown) is not None:
                    conversation.add_shown_text(shown)
                truncation.add(*(result.text for _, result in results))
            elif (answer := await episode.say(reply.text)) is not None:
                conversation.add_user(answer)
                truncation.add(answer, new_turn=True)
            if state.ending:
                return None
        return self._give_up(state, "turn_limit", f"The model was stopped after {turns} turns.")

    async def _next_reply(self, conversation: Conversation, state: AttemptState) -> Reply | None:
        """Return the model's next reply, or None if it is still empty after several tries."""
        for _ in range(_EMPTY_REPLY_TRIES):
            try:
                reply = await self._model.complete(conversation, state.usage.append)
            except UnreadableCall as unreadable:  # the model's mistake, though its server reports it
                state.events.append(Note("repair", f"The server could not read a tool call. {unreadable}"))
                reply = Reply("", "", [], None, False, [])
            if reply.reasoning:
                state.events.append(Note("reasoning", reply.reasoning))
            if reply.cut_off:
                self._warn(state, "A reply was cut off at the limit on output; agent.max_tokens sets that limit.")
            if not reply.is_empty:
                return reply
            conversation.reseed()
        return None

    def _give_up(self, state: AttemptState, ending: Ending, reason: str) -> None:
        state.end(ending)
        self._warn(state, reason, ending)

    def _warn(self, state: AttemptState, text: str, kind: str | None = None) -> None:
        """Add a warning to the transcript, and log it the first time that it occurs in the run."""
        note = Note("warning", text)
        if note not in state.events:
            state.events.append(note)
        if (kind or text) not in self._warned:
            self._warned.add(kind or text)
            logger.warning("%s: %s", self.name, text)


async def _run_calls(reply: Reply, episode: Episode, state: AttemptState) -> list[tuple[RequestedCall, ToolResult]]:
    state.events += [Note("repair", f"The arguments of {c.tool} {c.repair}.") for c in reply.calls if c.repair]
    # Arguments that could not be repaired may still parse, if they were cut off.
    calls = [
        (c.tool, UnreadableArguments(c.raw_arguments) if c.arguments is None else c.arguments) for c in reply.calls
    ]
    results = await play_calls(episode, reply.text, calls)
    return [(reply.calls[position], result) for position, result in results.items()]


class _TruncationDetector:
    """This class detects from token counts that a server, such as Ollama, silently drops the start of a long prompt."""

    def __init__(self, characters: int) -> None:
        self._characters, self._last_token_count = characters, 0

    def add(self, *texts: str, new_turn: bool = False) -> None:
        self._characters += sum(map(len, texts))
        if new_turn:
            self._last_token_count = 0  # providers drop earlier turns' reasoning, so the count may fall here

    def looks_truncated(self, reply: Reply) -> bool:
        if reply.tokens is None:
            return False
        earlier, self._last_token_count = self._last_token_count, reply.tokens.prompt
        far_too_few = self._characters > max(
            _MIN_SUSPECT_PROMPT_LENGTH, self._last_token_count * _MAX_CHARACTERS_PER_TOKEN
        )
        return far_too_few or self._last_token_count < earlier
