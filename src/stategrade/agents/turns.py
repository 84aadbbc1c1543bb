"""Decide what each reply of a model means, whether the model is at a provider, in this process or behind OpenEnv."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from stategrade.core.events import Ending, Note
from stategrade.core.protocols import ToolResult
from stategrade.core.task import Task
from stategrade.episode.episode import Arguments, Episode, answer_earlier_text, play_calls
from stategrade.episode.state import AttemptState

_CUT_OFF = "A reply was cut off at the limit on output; agent.max_tokens sets that limit."
_EMPTY = (
    "The model sent no text and no tool call. If its calls land in its reasoning, check the server's "
    "tool-call and reasoning parsers; if it ran out of tokens, raise agent.max_tokens."
)


@dataclass(frozen=True, slots=True)
class AgentReply:
    text: str = ""
    calls: Sequence[tuple[str, Arguments]] = ()  # each tool's name and arguments
    reasoning: str = ""
    repairs: Sequence[str] = ()  # what was wrong with the form of its calls
    cut_off: bool = False  # by the limit on output tokens
    lost_call: bool = False  # the model wrote a call that its server could not read


@dataclass(frozen=True, slots=True)
class TurnOutcome:
    """This is what a reply led to: the results of its calls, or the user's answer to what the agent said."""

    results: Mapping[int, ToolResult] = field(default_factory=dict)  # by the position of each call that ran
    said: str = ""
    user_message: str | None = None


class TurnPolicy:
    """This class plays a model's replies in one attempt, and ends the attempt at its limits.

    `tries` is how many empty replies in a row end the attempt. Give more than 1 only if a reply can be thrown away and
    asked for again. `on_warning` gets the kind and the text of each warning.
    """

    def __init__(
        self,
        task: Task,
        episode: Episode,
        state: AttemptState,
        *,
        max_turns: int | None = None,
        tries: int = 1,
        on_warning: Callable[[str, str], None] | None = None,
    ) -> None:
        self._episode, self._state, self._on_warning = episode, state, on_warning
        self._max_turns, self._tries = max_turns or task.limits.turns, tries
        self.turns_taken = 0
        self._empty_replies = 0  # in a row
        self._unanswered = ""  # the last text that the agent wrote beside calls, since the user spoke

    def wants_reply(self) -> bool:
        """Return whether the attempt goes on. If the agent has used all its turns, end it."""
        if not self._state.ending and self.turns_taken >= self._max_turns + self._state.extra_turns:
            self.give_up("turn_limit", f"The model was stopped after {self._max_turns} turns.")
        return not self._state.ending

    async def play(self, reply: AgentReply) -> TurnOutcome | None:
        """Run the reply's calls, or else let the user answer it. Return None for an empty reply that is not a turn."""
        if reply.reasoning:
            self._state.events.append(Note("reasoning", reply.reasoning))
        if reply.cut_off:
            self.warn(_CUT_OFF)
        self._state.events += [Note("repair", text) for text in reply.repairs]
        if reply.calls:
            self._unanswered = reply.text if reply.text.strip() else self._unanswered
            outcome = TurnOutcome(results=await play_calls(self._episode, reply.text, reply.calls))
        elif reply.text.strip():
            self._unanswered = ""
            outcome = TurnOutcome(said=reply.text, user_message=await self._episode.say(reply.text))
        elif self._hands_over_to_user(reply):
            said, self._unanswered = self._unanswered, ""
            outcome = TurnOutcome(said=said, user_message=await answer_earlier_text(self._episode, said))
        else:
            self._empty_replies += 1
            if self._empty_replies == self._tries:
                self.give_up("empty_reply", _EMPTY)
            return None
        self.turns_taken += 1
        self._empty_replies = 0
        return outcome

    def give_up(self, ending: Ending, reason: str) -> None:
        self._state.end(ending)
        self.warn(reason, ending)

    def warn(self, text: str, kind: str | None = None) -> None:
        """Add a warning to the transcript, unless it is there already."""
        if (note := Note("warning", text)) not in self._state.events:
            self._state.events.append(note)
        if self._on_warning:
            self._on_warning(kind or text, text)

    def _hands_over_to_user(self, empty: AgentReply) -> bool:
        """Return whether an empty reply means that the agent has already said, beside its calls, all it has to say.

        Claude ends its turn in this way, and does the same if it is asked again:
        https://platform.claude.com/docs/en/build-with-claude/handling-stop-reasons
        """
        if not self._unanswered or empty.cut_off or empty.lost_call:
            return False
        # Some servers leave a call inside the reasoning, so such a reply gets its other tries first.
        return not empty.reasoning or self._empty_replies + 1 == self._tries
