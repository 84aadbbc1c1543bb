"""Keeps the judge's answers, so that no question about a text is paid for twice."""

from collections.abc import Iterable, Sequence

from stategrade.core.attempt import Answer
from stategrade.core.errors import Fault
from stategrade.core.files import digest
from stategrade.core.protocols import Judge


class RememberingJudge:
    def __init__(self, judge: Judge | None, earlier: Iterable[Answer] = ()) -> None:
        self._judge, self.answers = judge, list(earlier)

    async def holds(self, question: str, text: str) -> bool:
        asked = (question, digest(text))
        for answer in self.answers:
            if (answer.question, answer.text_digest) == asked:
                return answer.holds
        if self._judge is None:
            raise Fault("judge", f"no answer is stored for {question!r}; name a judge with --judge MODEL")
        self.answers.append(Answer(*asked, await self._judge.holds(question, text)))
        return self.answers[-1].holds

    async def reply(self, messages: Sequence[tuple[str, str]]) -> str:
        asked = digest(messages)
        for answer in self.answers:
            if answer.text_digest == asked and answer.words is not None:
                return answer.words
        if self._judge is None:
            raise Fault("judge", "no answer is stored for a prompt of the test's; name a judge with --judge MODEL")
        words = await self._judge.reply(messages)
        self.answers.append(Answer("", asked, False, words))
        return words
