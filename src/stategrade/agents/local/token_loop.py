"""Play an episode with a model that takes token ids and returns token ids."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict, Field

from stategrade.agents.local.chat import ChatFormat
from stategrade.agents.turns import AgentReply, TurnPolicy
from stategrade.core.errors import BadInput
from stategrade.core.settings import split_settings
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.prompts import read_prompt
from stategrade.episode.state import AttemptState


class LocalSettings(BaseModel):
    """These are a local model's settings, from `--set agent.KEY=VALUE`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    temperature: float = Field(1.0, ge=0)
    max_tokens: int = Field(4096, ge=1)  # of one reply
    max_turns: int | None = Field(None, ge=1)
    prompt: str | None = None  # a file

    @classmethod
    def split(cls, given: Mapping[str, object]) -> tuple["LocalSettings", dict[str, object]]:
        """Return the agent's parsed settings, and the remaining settings, which belong to other roles."""
        return split_settings(cls, "agent", given)

    def system_messages(self, task: Task) -> list[str]:
        instructions = None if self.prompt else task.instructions
        return [read_prompt("agent", self.prompt) if instructions is None else instructions, task.policy]

    def system(self, task: Task) -> str:
        return "\n\n".join(filter(None, self.system_messages(task)))


@dataclass(frozen=True, slots=True)
class Sample:
    ids: Sequence[int]  # with the token that ended the turn, unless it was cut off
    logprobs: Sequence[float] | None = None


Generate = Callable[[list[int], int], Awaitable[Sample]]  # takes all the ids so far, and the most to add


@dataclass(slots=True)
class Trajectory:
    """A trajectory holds a whole conversation as one sequence of tokens, which only grows at its end."""

    prompt_ids: list[int] = field(default_factory=list)
    response_ids: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)  # 1 for each of `response_ids` that the agent sampled
    logprobs: list[float] = field(default_factory=list)  # 0 for the others, and where the generator gave none

    @property
    def ids(self) -> list[int]:
        return self.prompt_ids + self.response_ids

    def add(self, ids: Sequence[int], *, by_agent: bool, logprobs: Sequence[float] | None = None) -> None:
        self.response_ids += ids
        self.mask += [int(by_agent)] * len(ids)
        self.logprobs += [0.0] * len(ids) if logprobs is None else logprobs


@dataclass(frozen=True)
class TokenLoop:
    chat: ChatFormat
    settings: LocalSettings
    context: int  # the most tokens in a conversation

    async def play(
        self, task: Task, episode: Episode, state: AttemptState, generate: Generate, trajectory: Trajectory
    ) -> None:
        """Make one attempt, and record its tokens in `trajectory`."""
        trajectory.prompt_ids = self.chat.encode_prompt(
            self.settings.system(task), episode.tools, task.request, task.history
        )
        if len(trajectory.prompt_ids) >= self.context:
            raise BadInput(
                f"{task.id}: its policy, tools and request take {len(trajectory.prompt_ids):,} tokens, "
                f"and the model's context holds {self.context:,}"
            )
        # An empty reply gets no second try, because training must see every token that the model sampled.
        turns = TurnPolicy(task, episode, state, max_turns=self.settings.max_turns)
        between: list[int] = []
        offered = episode.tools
        while turns.wants_reply():
            if (room := self.context - len(trajectory.ids) - len(between)) < 1:
                return turns.give_up("context_overflow", "The conversation outgrew the model.")
            prompt = trajectory.ids + between
            sample = await generate(list(prompt), min(room, self.settings.max_tokens))
            trajectory.add(between, by_agent=False)
            trajectory.add(sample.ids, by_agent=True, logprobs=sample.logprobs)
            turn = self.chat.parse_turn(prompt, sample.ids, episode.tools)
            calls = [(call.tool, call.arguments) for call in turn.calls]
            cut_off = bool(sample.ids) and sample.ids[-1] not in self.chat.stop_ids
            outcome = await turns.play(AgentReply(turn.text, calls, turn.reasoning, cut_off=cut_off))
            if outcome is not None and not state.ending:
                results = [(turn.calls[position].tool, result.text) for position, result in outcome.results.items()]
                if results and episode.tools != offered:  # the prompt is fixed, so the last result brings the news
                    offered = episode.tools
                    tools = json.dumps([tool.for_openai() for tool in offered], ensure_ascii=False)
                    results[-1] = results[-1][0], f"{results[-1][1]}\n\nYour tools have changed. They are now: {tools}"
                between = self.chat.encode_answer(sample.ids, outcome.user_message or results)
        return None
