"""Keeps the judge's answers, so that no question about a text is paid for twice."""

from collections.abc import Iterable, Sequence

from stategrade.core.attempt import Answer, Attempt, Check
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Event
from stategrade.core.io.text import digest
from stategrade.core.protocols import Judge
from stategrade.episode.judge import whole_log


def was_judged_without_calls(attempt: Attempt) -> bool:
    """Tell whether a rubric's answer is from a release whose judge saw no tool calls, and stored no reason."""
    rubrics = {check.name for check in attempt.checks if check.kind == "rubric"}
    return any(answer.question in rubrics and answer.words is None for answer in attempt.answers)


class RememberingJudge:
    """The judge of one attempt."""

    def __init__(self, judge: Judge | None, earlier: Iterable[Answer] = ()) -> None:
        self._judge, self.answers = judge, list(earlier)

    async def check(self, rubric: str, events: Sequence[Event]) -> Check:
        stored = next((answer for answer in self.answers if answer.question == rubric), None)
        # An answer that was given without the calls stands only if no judge can be asked.
        if stored is not None and (stored.words is not None or self._judge is None):
            return Check("rubric", rubric, stored.holds, stored.words or "")
        check = await self._judge_for(repr(rubric)).check(rubric, events)
        self.answers = [answer for answer in self.answers if answer is not stored]
        self.answers.append(Answer(rubric, digest(whole_log(events).text), check.passed, check.detail))
        return check

    async def holds(self, question: str, text: str) -> bool:
        asked = (question, digest(text))
        for answer in self.answers:
            if (answer.question, answer.text_digest) == asked:
                return answer.holds
        self.answers.append(Answer(*asked, await self._judge_for(repr(question)).holds(question, text)))
        return self.answers[-1].holds

    async def reply(self, messages: Sequence[tuple[str, str]]) -> str:
        asked = digest(messages)
        for answer in self.answers:
            if answer.text_digest == asked and answer.words is not None:
                return answer.words
        words = await self._judge_for("a prompt of the test's").reply(messages)
        self.answers.append(Answer("", asked, False, words))
        return words

    def _judge_for(self, question: str) -> Judge:
        if self._judge is None:
            raise InfrastructureError("judge", f"no answer is stored for {question}; name a judge with --judge MODEL")
        return self._judge
