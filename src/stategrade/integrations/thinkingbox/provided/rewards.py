"""Provide ThinkingBox's helpers for tests that return a reward: arithmetic, rubrics and the answer evaluator."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from stategrade.integrations.thinkingbox.messages import TestContext
from stategrade.integrations.thinkingbox.provided.judge import Judge

_PLACE = re.compile(r"(?:(?P<sheet>.+):(?=r))?(?P<unit>[pr])(?P<first>\d+)(?:-(?P<last>\d+))?", re.IGNORECASE)
_STYLE = ("It is plain to read, and answers what was asked.", "It says all that is needed, with no padding.")


def average_reward(rewards: Mapping[str, float], weights: Mapping[str, float] | None = None) -> float:
    """Return the mean of the rewards. With `weights`, rewards that have no weight are left out."""
    counted = {name: weights[name] if weights else 1 for name in rewards if not weights or name in weights}
    return sum(rewards[name] * weight for name, weight in counted.items()) / sum(counted.values()) if counted else 0.0


def match_score(result: Any, expected: Any, partial: bool = False, is_critical: bool = False) -> float:
    """Return 1 for a match and 0 otherwise. With `partial`, return the share of expected items that match."""
    if type(result) is not type(expected):
        raise ValueError(f"a {type(result).__name__} cannot be matched with a {type(expected).__name__}")
    if partial and not isinstance(expected, dict):
        raise ValueError("only dictionaries can match in part")
    matches = [key in result and result[key] == value for key, value in expected.items()] if partial else []
    score = sum(matches) / len(matches) if partial else float(result == expected)
    if is_critical and score < 1:
        raise AssertionError(f"expected {expected!r}, and found {result!r}")
    return score


class RubricConfig(BaseModel):
    criterion: str
    weight: float = Field(ge=0)
    is_penalty: bool = False
    penalty_type: Literal["deduction", "multiplicative"] = "deduction"

    @model_validator(mode="after")
    def _check_multiplier(self) -> Self:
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
            raise _threshold_error(self.reward, self.global_threshold)
        return self.reward


class RubricJudge:
    """This class computes a reward from weighted criteria and penalties. Each is one question to the judge."""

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
            for rubric, holds in zip(rubrics, self._rate(response, rubrics), strict=True)
        ]
        reward = self.x.metadata["rubric_reward"] = self.compute_reward(scores)
        self.x.metadata["rubric_scores"] = [s.model_dump(include={"criterion", "rating", "score"}) for s in scores]
        passed = self.check_threshold(reward, global_threshold, throw_on_failure)
        lines = [f"{'Yes' if s.rating else 'No'} ({_describe_weight(s)}): {s.criterion}" for s in scores]
        lines.append(f"The reward is {reward:.3f}, and {global_threshold:.3f} is needed.")
        return EvaluationResult(
            scores=scores, reward=reward, passed=passed, global_threshold=global_threshold, message="\n".join(lines)
        )

    def compute_reward(self, scores: list[RubricScore]) -> float:
        if self.reward_fn is not None:
            return _clamp(float(self.reward_fn(scores)))
        merits = [score for score in scores if not score.is_penalty]
        lost = sum(s.score for s in scores if s.is_penalty and s.penalty_type == "deduction")
        kept = prod(1 - s.score for s in scores if s.is_penalty and s.penalty_type == "multiplicative")
        possible = sum(merit.weight for merit in merits)
        return _clamp((sum(merit.score for merit in merits) - lost) / possible) * kept if possible else 0.0

    def check_threshold(self, reward: float, threshold: float, throw_on_failure: bool = False) -> bool:
        if throw_on_failure and reward < threshold:
            raise _threshold_error(reward, threshold)
        return reward >= threshold

    def _rate(self, response: str, rubrics: Sequence[RubricConfig]) -> list[bool]:
        """Return, for each rubric, whether the response meets it."""
        answers = self.judge.answers
        if answers.are_guesses:  # try only the best and the worst case, not all 2^n combinations
            is_best = answers.holds(repr(rubrics), response)
            return [is_best != rubric.is_penalty for rubric in rubrics]
        with ThreadPoolExecutor(self.max_workers) as pool:
            ratings = list(pool.map(lambda rubric: answers.holds(_format_question(rubric), response), rubrics))
        return [
            self.judge.record_answer(rubric.criterion, holds) for rubric, holds in zip(rubrics, ratings, strict=True)
        ]


class GeneratedAnswerEvaluator:
    """This class checks an answer against a reference, against its source, and for two points of style."""

    def __init__(
        self,
        judge: Judge,
        x: TestContext,
        fail_on_mismatch: bool = True,
        rubrics_threshold: float = 0.7,
        max_workers: int = 2,
    ) -> None:
        self._judge, self._x, self._rubrics = judge, x, RubricJudge(judge, x, max_workers=max_workers)
        self._must_match, self._threshold = fail_on_mismatch, rubrics_threshold

    def candidate_answer_matches_reference(
        self, query: str, reference: str, candidate: str, fail_on_mismatch: bool = True
    ) -> bool:
        matches = self._judge.text_yesno_legacy(
            candidate, f"Is this true of the text? {_match_criterion(query, reference)}"
        )
        if fail_on_mismatch and not matches:
            raise AssertionError(f"the answer {candidate[:200]!r} does not say {reference[:200]!r}")
        return matches

    def evaluate(
        self,
        reference: str,
        ref_doc: str | None = None,
        ref_loc: str | None = None,
        fail_on_mismatch: bool | None = None,
        rubrics_threshold: float | None = None,
        *,
        ref_pages: str | None = None,
    ) -> bool:
        """Grade the agent's last response, and return whether it matches the reference.

        If a match is not required, it counts for half of the reward.
        """
        query, response, location = self._x.query(), self._x.response, ref_pages if ref_loc is None else ref_loc
        criteria = [] if ref_doc is None else [f"It names the document {ref_doc!r} as a source."]
        criteria += [] if location is None else [f"It gives this place in its source: {_describe_location(location)}."]
        rubrics = [RubricConfig(criterion=criterion, weight=1) for criterion in (*criteria, *_STYLE)]
        must_match = self._must_match if fail_on_mismatch is None else fail_on_mismatch
        if must_match:
            self.candidate_answer_matches_reference(query, reference, response)
        else:
            rubrics.insert(0, RubricConfig(criterion=_match_criterion(query, reference), weight=len(rubrics)))
        threshold = self._threshold if rubrics_threshold is None else rubrics_threshold
        result = self._rubrics.evaluate(response, rubrics, global_threshold=threshold, throw_on_failure=True)
        return must_match or result.scores[0].rating == 1


def _format_question(rubric: RubricConfig) -> str:
    return f"Does the text {'show this fault' if rubric.is_penalty else 'meet this criterion'}? {rubric.criterion}"


def _describe_weight(score: RubricScore) -> str:
    return f"{score.penalty_type} penalty of {score.weight:g}" if score.is_penalty else f"worth {score.weight:g}"


def _clamp(value: float) -> float:
    return max(0.0, min(1.0, value))


def _threshold_error(reward: float, threshold: float) -> AssertionError:
    return AssertionError(f"the rubrics give {reward:.3f}, and {threshold:.3f} is needed")


def _match_criterion(query: str, reference: str) -> str:
    return (
        f"As an answer to {query.strip()!r}, it says everything that {reference!r} says. How a number is written does "
        "not matter. It may add a fitting currency, and may not drop one."
    )


def _describe_location(location: str) -> str:
    """Describe a location such as `p3+p5-6,r7` in words. A comma means "or". A plus means "and", and binds tighter."""
    return "; or else ".join(
        " together with ".join(map(_describe_place, way.split("+"))) for way in location.split(",")
    )


def _describe_place(written: str) -> str:
    if not (place := _PLACE.fullmatch(written := written.strip())):
        return "several sheets" if written == "Multiple_Sheets" else written
    unit = "page" if place["unit"].lower() == "p" else "row"
    span = f"{unit}s {place['first']} to {place['last']}" if place["last"] else f"{unit} {place['first']}"
    return f"{span} on the sheet {place['sheet']!r}" if place["sheet"] else span
