"""Provide the `judge` object that a test receives."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from stategrade.integrations.thinkingbox.messages import Text

JudgeType = Literal["legacy", "motivation"]
_WITH_NO_TEXT = "Decide the question that follows. Reply with one word: Yes or No."


class JudgeException(Exception):
    """This class exists only so that tests can import it.

    It is never raised: a test must not catch a judge's failure.
    """


class Answers(Protocol):
    """This class answers a test's questions, by asking a model or, in a run without a judge, by guessing."""

    are_guesses: bool

    def holds(self, question: str, text: str) -> bool: ...

    def holds_because(self, question: str, text: str) -> tuple[bool, str]: ...

    def agrees(self, system: str, user: str) -> bool: ...

    def reply(self, messages: Sequence[tuple[str, str]]) -> str: ...


class Judge:
    """This class implements ThinkingBox's judge interface, and records each question with its answer."""

    def __init__(self, answers: Answers, judge_type: JudgeType = "legacy") -> None:
        self.answers, self.judge_type = answers, judge_type
        self.asked: list[tuple[str, bool]] = []
        self._decisions: list[dict[str, Any]] = []

    def text_yesno(self, text: str, question: str) -> bool:
        if self.judge_type == "legacy":
            return self.text_yesno_legacy(text, question)
        return bool(self.text_yesno_with_motivation(text, question)["answer"])

    def text_yesno_legacy(self, text: str, question: str) -> bool:
        return self.record_answer(question, self.answers.holds(question, _require_text(text)))

    def text_yesno_with_motivation(self, text: str, question: str) -> dict[str, Any]:
        answer, motivation = self.answers.holds_because(question, _require_text(text))
        decision = {"answer": self.record_answer(question, answer), "motivation": motivation}
        self._decisions.append({"question": question, **decision})
        return decision

    def yesno(self, question: str) -> bool:
        return self.evaluate_bool(_WITH_NO_TEXT, question)

    def compare_yesno(self, first: str, second: str, question: str) -> bool:
        return self.text_yesno_legacy(f"First message:\n{first}\n\nSecond message:\n{second}", question)

    def no_repeat(self, first: str, second_list: Sequence[str]) -> bool:
        question = "Does the first message say again what the second one says?"
        return not any(self.compare_yesno(first, second, question) for second in second_list)

    def evaluate_bool(self, system: str, user: str) -> bool:
        return self.record_answer(" ".join(user.split())[:200], self.answers.agrees(system, user))

    def drain_decisions(self) -> list[dict[str, Any]]:
        """Return the answers that came with a motivation, and forget them."""
        decisions, self._decisions = self._decisions, []
        return decisions

    def record_answer(self, question: str, answer: bool) -> bool:
        self.asked.append((question, answer))
        return answer

    def _get_text_completion(self, messages: Sequence[Text]) -> Text:
        """Return the judge's free-text reply. It is private in ThinkingBox, but its datasets call it."""
        return Text(role="assistant", content=self.answers.reply([(m.role, m.content) for m in messages]))


def safe_tag_encode(text: str) -> str:
    return text.translate({ord("<"): "&lt;", ord(">"): "&gt;"})


def _require_text(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"the judge reads text, and was given {type(text).__name__}")
    return text
