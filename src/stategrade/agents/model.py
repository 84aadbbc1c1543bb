"""Run the built-in agent: a model that calls tools until it has something to say to the user."""

import logging

from stategrade.agents.base import AgentAdapter
from stategrade.agents.turns import AgentReply, TurnOutcome, TurnPolicy
from stategrade.core.task import Task
from stategrade.episode.episode import Episode, UnreadableArguments
from stategrade.episode.prompts import read_prompt
from stategrade.episode.state import AttemptState
from stategrade.models.conversation import Conversation, Reply
from stategrade.models.model import ContextOverflow, Model, PromptCutShort, UnreadableCall

logger = logging.getLogger(__name__)

_EMPTY_REPLY_TRIES = 3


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

        turns = TurnPolicy(
            task,
            episode,
            state,
            max_turns=self._model.spec.settings.max_turns,
            tries=_EMPTY_REPLY_TRIES,
            on_warning=self._log_once,
        )
        offered = episode.tools
        while turns.wants_reply():
            if episode.tools != offered:
                conversation.set_tools(offered := episode.tools)
            try:
                reply = await self._model.complete(conversation, state.usage.append)
            except PromptCutShort:
                raise  # the server's set-up decided this, and not the agent
            except ContextOverflow as overflow:
                if not turns.turns_taken:
                    raise  # the agent has done nothing yet, so the server's context is too small
                return turns.give_up("context_overflow", f"The conversation outgrew the model. {overflow}")
            except UnreadableCall as unreadable:  # the model's mistake, though its server reports it
                problem = f"The server could not read a tool call. {unreadable}"
                await turns.play(AgentReply(repairs=[problem], lost_call=True))
                conversation.reseed()
                continue
            if conversation.refused_images:
                turns.warn("The model's server refused a request with a tool's image, so it gets notes for images.")
            if (outcome := await turns.play(_convert_reply(reply))) is None:
                conversation.reseed()
            else:
                _add_turn(conversation, reply, outcome)
        return None

    def _log_once(self, kind: str, text: str) -> None:
        """Log a warning the first time that its kind occurs in the run."""
        if kind not in self._warned:
            self._warned.add(kind)
            logger.warning("%s: %s", self.name, text)


def _convert_reply(reply: Reply) -> AgentReply:
    # Arguments that could not be repaired may still parse, if they were cut off.
    calls = [
        (c.tool, UnreadableArguments(c.raw_arguments) if c.arguments is None else c.arguments) for c in reply.calls
    ]
    repairs = [f"The arguments of {call.tool} {call.repair}." for call in reply.calls if call.repair]
    return AgentReply(reply.text, calls, reply.reasoning, repairs, reply.cut_off)


def _add_turn(conversation: Conversation, reply: Reply, outcome: TurnOutcome) -> None:
    """Add a reply, and what it led to, to the model's history."""
    if reply.is_empty:
        # Providers refuse an empty message, and user text right after a tool's result teaches Claude to reply empty.
        conversation.add_assistant(outcome.said)
    else:
        conversation.add_reply(reply)
    if results := [(reply.calls[position], result) for position, result in outcome.results.items()]:
        conversation.show_results(results)
        if (shown := results[-1][1].shown) is not None:
            conversation.add_shown_text(shown)
    if outcome.user_message is not None:
        conversation.add_user(outcome.user_message)
