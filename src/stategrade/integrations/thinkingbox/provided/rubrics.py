"""A reward from weighted criteria and penalties, each a question to the judge."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from stategrade.integrations.thinkingbox.provided.judge import Judge
from stategrade.integrations.thinkingbox.provided.messages import TestContext


class RubricConfig(BaseModel):
    criterion: str
    weight: float = Field(ge=0)
    is_penalty: bool = False
    penalty_type: Literal["deduction", "multiplicative"] = "deduction"

    @model_validator(mode="after")
    def _is_a_share(self) -> Self:
        if self.is_penalty and self.penalty_type == "multiplicative" and self.weight > 1:
            raise ValueError("the weight of a multiplicative penalty is a share, from 0 to 1")
        return self


class RubricScore(RubricConfig):
    rating: Literal[0, 1]
    score: float = Field(ge=0)


class EvaluationResult(BaseModel):
    scores: list[RubricScore]
    reward: float = Field(ge=0, le=1)
    passed: bool
    global_threshold: float = Field(0.0, ge=0, le=1)
    message: str = ""

    def assert_passed(self) -> float:
        if not self.passed:
            raise _too_low(self.reward, self.global_threshold)
        return self.reward


class RubricJudge:
    Config = RubricConfig

    def __init__(
        self,
        judge: Judge,
        x: TestContext,
        reward_fn: Callable[[list[RubricScore]], float] | None = None,
        max_workers: int = 1,
    ) -> None:
        if max_workers < 1:
            raise ValueError(f"max_workers is {max_workers}, and must be at least 1")
        self.judge, self.x, self.reward_fn, self.max_workers = judge, x, reward_fn, max_workers

    def evaluate(
        self,
        response: str,
        rubrics: Sequence[RubricConfig],
        *,
        global_threshold: float = 0.7,
        throw_on_failure: bool = False,
    ) -> EvaluationResult:
        if not rubrics:
            raise ValueError("there is no rubric to evaluate")
        if not (response or "").strip():
            raise ValueError("there is no response to evaluate")
        scores = [
            RubricScore(**dict(rubric), rating=1 if holds else 0, score=rubric.weight * holds)
            for rubric, holds in zip(rubrics, self._ratings(response, rubrics), strict=True)
        ]
        reward = self.x.metadata["rubric_reward"] = self.compute_reward(scores)
        self.x.metadata["rubric_scores"] = [s.model_dump(include={"criterion", "rating", "score"}) for s in scores]
        passed = self.check_threshold(reward, global_threshold, throw_on_failure)
        lines = [f"{'Yes' if s.rating else 'No'} ({_worth(s)}): {s.criterion}" for s in scores]
        lines.append(f"The reward is {reward:.3f}, and {global_threshold:.3f} is needed.")
        return EvaluationResult(
            scores=scores, reward=reward, passed=passed, global_threshold=global_threshold, message="\n".join(lines)
        )

    def compute_reward(self, scores: list[RubricScore]) -> float:
        if self.reward_fn is not None:
            return _share(float(self.reward_fn(scores)))
        merits = [score for score in scores if not score.is_penalty]
        lost = sum(s.score for s in scores if s.is_penalty and s.penalty_type == "deduction")
        kept = prod(1 - s.score for s in scores if s.is_penalty and s.penalty_type == "multiplicative")
        possible = sum(merit.weight for merit in merits)
        return _share((sum(merit.score for merit in merits) - lost) / possible) * kept if possible else 0.0

    def check_threshold(self, reward: float, threshold: float, throw_on_failure: bool = False) -> bool:
        if throw_on_failure and reward < threshold:
            raise _too_low(reward, threshold)
        return reward >= threshold

    def _ratings(self, response: str, rubrics: Sequence[RubricConfig]) -> list[bool]:
        answers = self.judge.answers
        if answers.are_guesses:  # the best case and the worst stand for all 2^n
            is_best = answers.holds(repr(rubrics), response)
            return [is_best != rubric.is_penalty for rubric in rubrics]
        with ThreadPoolExecutor(self.max_workers) as pool:
            ratings = list(pool.map(lambda rubric: answers.holds(_question(rubric), response), rubrics))
        return [self.judge.noted(rubric.criterion, holds) for rubric, holds in zip(rubrics, ratings, strict=True)]


def _question(rubric: RubricConfig) -> str:
    return f"Does the text {'show this fault' if rubric.is_penalty else 'meet this criterion'}? {rubric.criterion}"


def _worth(score: RubricScore) -> str:
    return f"{score.penalty_type} penalty of {score.weight:g}" if score.is_penalty else f"worth {score.weight:g}"


def _share(value: float) -> float:
    return max(0.0, min(1.0, value))


def _too_low(reward: float, threshold: float) -> AssertionError:
    return AssertionError(f"the rubrics give {reward:.3f}, and {threshold:.3f} is needed")
