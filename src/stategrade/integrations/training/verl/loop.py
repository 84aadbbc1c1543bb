"""Implement verl's agent loop with the same rollouts that `stategrade train` uses."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

from omegaconf import OmegaConf
from pydantic import BaseModel, ConfigDict, ValidationError
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput

from stategrade.agents.local.chat import ChatFormat
from stategrade.agents.local.token_loop import Sample
from stategrade.core.errors import BadInput, InfrastructureError, describe_unknown
from stategrade.core.io.text import digest
from stategrade.core.task import Task
from stategrade.integrations.training.rollouts import RewardKind, Rollout, Rollouts
from stategrade.integrations.training.verl.advantage import ESTIMATOR
from stategrade.integrations.training.verl.dataset import TaskDataset
from stategrade.integrations.training.verl.reward import OUTCOME, compute_score
from stategrade.integrations.training.verl.rows import find_task
from stategrade.runner.options import RunOptions

logger = logging.getLogger(__name__)

_running: dict[Hashable, tuple[asyncio.Future[Rollouts], asyncio.Task[None]]] = {}


class _Options(BaseModel):
    """This class holds the loop's options, which have the same names as the flags of `stategrade run`."""

    model_config = ConfigDict(extra="forbid")

    reward: RewardKind = "verdict"
    user: str | None = None
    judge: str | None = None
    persona: str | None = None
    base_url: str | None = None
    state_only: bool = False
    seed: int = 0
    settings: dict[str, Any] = {}
    server_python: str | None = None


class _TemplatedTokenizer:
    """This class wraps a tokenizer, so that its chat template always gets verl's `data.apply_chat_template_kwargs`."""

    def __init__(self, tokenizer: Any, arguments: Mapping[str, Any]) -> None:
        self._tokenizer = tokenizer
        self.apply_chat_template = partial(tokenizer.apply_chat_template, **arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)


@dataclass
class _Sampler:
    """This class sends one rollout's requests to verl's inference servers."""

    server: Any
    parameters: Mapping[str, Any]
    prompt_length: int
    response_length: int
    request_id: str = field(default_factory=lambda: uuid4().hex)  # keeps the turns on one server, and in its cache
    opening: int | None = None  # the number of tokens in the first prompt
    turns: int = 0
    seconds: float = 0.0
    versions: list[int] = field(default_factory=list)  # the training steps of the weights that answered

    async def __call__(self, ids: list[int], max_tokens: int) -> Sample:
        self.opening = self.opening or len(ids)
        if self.opening > self.prompt_length:  # verl's own loops would silently truncate the policy
            raise BadInput(
                f"the policy, tools and request take {self.opening:,} tokens; "
                f"raise data.max_prompt_length, which is {self.prompt_length:,}"
            )
        if (room := min(max_tokens, self.opening + self.response_length - len(ids))) < 1:
            return Sample([])  # this ends the attempt, which is graded as it is
        started = time.monotonic()
        try:
            parameters = {**self.parameters, "max_tokens": room}
            output = await self.server.generate(request_id=self.request_id, prompt_ids=ids, sampling_params=parameters)
        except Exception as error:
            raise InfrastructureError("provider", f"verl's server failed: {type(error).__name__}: {error}") from error
        finally:
            self.seconds += time.monotonic() - started
        if output.stop_reason in ("aborted", "abort") or not 0 < len(output.token_ids) <= room:
            raise InfrastructureError(
                "provider", f"verl's server gave {len(output.token_ids)} tokens ({output.stop_reason})"
            )
        if self.parameters.get("logprobs") and len(output.log_probs or ()) != len(output.token_ids):
            raise InfrastructureError("provider", "verl's server gave no log-probability for some of its tokens")
        self.turns += 1
        steps = (output.extra_fields.get(f"{edge}global_steps") for edge in ("", "min_", "max_"))
        self.versions += [step for step in steps if step is not None]
        return Sample(output.token_ids, output.log_probs or None)


class StategradeLoop(AgentLoopBase):
    """This class makes one graded attempt for a dataset row, and returns its tokens and reward to verl."""

    def __init__(self, *arguments: Any, options: Any = None, **others: Any) -> None:
        super().__init__(*arguments, **others)
        self._options = _parse_options(options)
        if not issubclass(self.dataset_cls, TaskDataset):
            raise BadInput(
                "set data.custom_cls to the path pkg://stategrade.training.verl.dataset and the name TaskDataset: "
                "it keeps tasks that are for evaluation only out of training"
            )
        if self.config.algorithm.adv_estimator != ESTIMATOR:
            raise BadInput(
                f"set algorithm.adv_estimator to {ESTIMATOR}: "
                f"{self.config.algorithm.adv_estimator} would count a system error as a reward of 0"
            )

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        given, lengths = self._options, (self.rollout_config.prompt_length, self.rollout_config.response_length)
        suite, task = find_task(row.get("extra_info"), given.server_python)

        def make() -> Rollouts:
            chat = ChatFormat(_TemplatedTokenizer(self.tokenizer, self.apply_chat_template_kwargs))
            options = RunOptions(**given.model_dump(exclude={"reward", "server_python"}))
            return Rollouts(suite, chat, sum(lengths), options, given.reward)

        key = (suite.source, given.model_dump_json(), id(self.tokenizer), lengths)
        rollouts = await _get_running_rollouts(key, make, suite.tasks)
        sampler = _Sampler(self.server_manager, sampling_params, *lengths)
        number = int(digest([row.get("uid"), row.get("session_id")])[:7], 16)
        return self._build_output(await rollouts.roll_out(task, number, sampler), sampler, row)

    def _build_output(self, rollout: Rollout, sampler: _Sampler, row: Mapping[str, Any]) -> Any:
        attempt, trajectory = rollout.attempt, rollout.trajectory
        filler = [self.tokenizer.eos_token_id]
        if rollout.reward is None:
            cause = attempt.error.message if attempt.error else "its share of checks could not be worked out"
            logger.warning("%s: a system error keeps this rollout out of training: %s", attempt.task, cause)
            ids, mask, logprobs = filler, [0], [0.0]  # verl cannot take an empty response
        else:
            end = max(place for place, sampled in enumerate(trajectory.mask) if sampled) + 1
            ids, mask, logprobs = trajectory.response_ids[:end], trajectory.mask[:end], trajectory.logprobs[:end]
        versions = sampler.versions or [int(row.get("global_steps", 0))]
        fields: dict[str, Any] = {
            OUTCOME: {"task": attempt.task, "status": attempt.status, "reward": rollout.reward},
            "min_global_steps": min(versions),
            "max_global_steps": max(versions),
        }
        score = None
        if not self.config.reward.custom_reward_function.path:  # verl calls that only for an output with no score
            fields["reward_extra_info"] = compute_score(extra_info=fields)
            score = fields["reward_extra_info"]["score"]
        return AgentLoopOutput(
            prompt_ids=trajectory.prompt_ids or filler,
            response_ids=ids,
            response_mask=mask,
            response_logprobs=logprobs if sampler.parameters.get("logprobs") else None,
            reward_score=score,
            num_turns=2 * sampler.turns,
            metrics={"generate_sequences": sampler.seconds},
            extra_fields=fields,
        )


async def _get_running_rollouts(key: Hashable, make: Callable[[], Rollouts], tasks: Sequence[Task]) -> Rollouts:
    """Return the `Rollouts` for `key`, starting it on first use.

    verl creates an agent loop for each rollout and never closes it, so shared state has to live as long as the event
    loop. If starting fails, the next call tries again.
    """
    loop = asyncio.get_running_loop()

    async def hold(ready: asyncio.Future[Rollouts]) -> None:
        # This runs in its own task, because a server's connection must be closed by the task that opened it.
        try:
            rollouts = make()
            async with rollouts.running(tasks):
                ready.set_result(rollouts)
                await asyncio.Event().wait()
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)
        finally:
            ready.cancel()
            del _running[loop, key]

    if (loop, key) not in _running:
        ready: asyncio.Future[Rollouts] = loop.create_future()
        _running[loop, key] = ready, loop.create_task(hold(ready))
    return await asyncio.shield(_running[loop, key][0])


def _parse_options(options: Any) -> _Options:
    plain = OmegaConf.to_container(options, resolve=True) if OmegaConf.is_config(options) else options
    try:
        return _Options.model_validate(plain or {})
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        is_unknown = problem["type"] == "extra_forbidden"
        cause = describe_unknown("key", key, _Options.model_fields) if is_unknown else f"{key}: {problem['msg']}"
        raise BadInput(f"the agent loop's options: {cause}") from None
