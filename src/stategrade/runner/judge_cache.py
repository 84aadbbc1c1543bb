"""Cache the judge's answers, so that no question about a text is paid for twice."""

from collections.abc import Iterable, Sequence

from stategrade.core.attempt import Attempt, Check, JudgeAnswer
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Event
from stategrade.core.io.text import digest
from stategrade.core.protocols import Judge
from stategrade.episode.judge import build_whole_log


class CachingJudge:
    """This wraps the judge of one attempt. `answers` is stored with the attempt, and `regrade` passes it back in."""

    def __init__(self, judge: Judge | None, earlier: Iterable[JudgeAnswer] = ()) -> None:
        self._judge = judge
        self.answers = list(earlier)

    async def check(self, rubric: str, events: Sequence[Event]) -> Check:
        stored = next((answer for answer in self.answers if answer.question == rubric), None)
        # An answer that was given without the calls is reused only if there is no judge to ask.
        if stored is not None and (stored.words is not None or self._judge is None):
            return Check("rubric", rubric, stored.holds, stored.words or "")
        check = await self._require_judge(repr(rubric)).check(rubric, events)
        self.answers = [answer for answer in self.answers if answer is not stored]
        self.answers.append(JudgeAnswer(rubric, digest(build_whole_log(events).text), check.passed, check.detail))
        return check

    async def holds(self, question: str, text: str) -> bool:
        text_digest = digest(text)
        for answer in self.answers:
            if answer.question == question and answer.text_digest == text_digest:
                return answer.holds
        holds = await self._require_judge(repr(question)).holds(question, text)
        self.answers.append(JudgeAnswer(question, text_digest, holds))
        return holds

    async def reply(self, messages: Sequence[tuple[str, str]]) -> str:
        prompt_digest = digest(messages)
        for answer in self.answers:
            if answer.text_digest == prompt_digest and answer.words is not None:
                return answer.words
        words = await self._require_judge("a prompt that the test sends").reply(messages)
        self.answers.append(JudgeAnswer("", prompt_digest, False, words))
        return words

    def _require_judge(self, question: str) -> Judge:
        if self._judge is None:
            raise InfrastructureError("judge", f"no answer is stored for {question}; name a judge with --judge MODEL")
        return self._judge


def was_judged_without_calls(attempt: Attempt) -> bool:
    """Return whether a rubric was answered by an earlier release's judge.

    That judge saw no tool calls, and stored no reason.
    """
    rubrics = {check.name for check in attempt.checks if check.kind == "rubric"}
    return any(answer.question in rubrics and answer.words is None for answer in attempt.answers)
