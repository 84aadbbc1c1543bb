"""The fixture that holds an answer against a reference, its source and two marks of good writing."""

import re

from stategrade.integrations.thinkingbox.provided.judge import Judge
from stategrade.integrations.thinkingbox.provided.messages import TestContext
from stategrade.integrations.thinkingbox.provided.rubrics import RubricConfig, RubricJudge

_PLACE = re.compile(r"(?:(?P<sheet>.+):(?=r))?(?P<unit>[pr])(?P<first>\d+)(?:-(?P<last>\d+))?", re.IGNORECASE)
_STYLE = ("It is plain to read, and answers what was asked.", "It says all that is needed, with no padding.")


class GeneratedAnswerEvaluator:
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
        matches = self._judge.text_yesno_legacy(candidate, f"Is this true of the text? {_says(query, reference)}")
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
        """Whether the answer matches. Where it need not, matching is half of the reward."""
        query, response, location = self._x.query(), self._x.response, ref_pages if ref_loc is None else ref_loc
        criteria = [] if ref_doc is None else [f"It names the document {ref_doc!r} as a source."]
        criteria += [] if location is None else [f"It gives this place in its source: {_in_words(location)}."]
        rubrics = [RubricConfig(criterion=criterion, weight=1) for criterion in (*criteria, *_STYLE)]
        if must_match := self._must_match if fail_on_mismatch is None else fail_on_mismatch:
            self.candidate_answer_matches_reference(query, reference, response)
        else:
            rubrics.insert(0, RubricConfig(criterion=_says(query, reference), weight=len(rubrics)))
        threshold = self._threshold if rubrics_threshold is None else rubrics_threshold
        result = self._rubrics.evaluate(response, rubrics, global_threshold=threshold, throw_on_failure=True)
        return must_match or result.scores[0].rating == 1


def _says(query: str, reference: str) -> str:
    return (
        f"As an answer to {query.strip()!r}, it says everything that {reference!r} says. How a number is written does "
        "not matter. It may add a fitting currency, and may not drop one."
    )


def _in_words(location: str) -> str:
    """A comma is `or`, and a plus, which binds tighter, is `and`."""
    return "; or else ".join(" together with ".join(map(_place, way.split("+"))) for way in location.split(","))


def _place(written: str) -> str:
    if not (place := _PLACE.fullmatch(written := written.strip())):
        return "several sheets" if written == "Multiple_Sheets" else written
    unit = "page" if place["unit"].lower() == "p" else "row"
    span = f"{unit}s {place['first']} to {place['last']}" if place["last"] else f"{unit} {place['first']}"
    return f"{span} on the sheet {place['sheet']!r}" if place["sheet"] else span
