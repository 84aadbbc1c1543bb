"""The judge that a test is given."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from stategrade.integrations.thinkingbox.provided.messages import Text

JudgeType = Literal["legacy", "motivation"]
_WITH_NO_TEXT = "Decide the question that follows. Reply with one word: Yes or No."


class JudgeException(Exception):
    """Only a name to import. A fault of the judge is not a test's to catch."""


class Answers(Protocol):
    """Where the answers come from: a model, or in a run without one, a guess."""

    are_guesses: bool

    def holds(self, question: str, text: str) -> bool: ...

    def holds_because(self, question: str, text: str) -> tuple[bool, str]: ...

    def agrees(self, system: str, user: str) -> bool: ...

    def reply(self, messages: Sequence[tuple[str, str]]) -> str: ...


class Judge:
    def __init__(self, answers: Answers, judge_type: JudgeType = "legacy") -> None:
        self.answers, self.judge_type = answers, judge_type
        self.asked: list[tuple[str, bool]] = []
        self._decisions: list[dict[str, Any]] = []

    def text_yesno(self, text: str, question: str) -> bool:
        if self.judge_type == "legacy":
            return self.text_yesno_legacy(text, question)
        return bool(self.text_yesno_with_motivation(text, question)["answer"])

    def text_yesno_legacy(self, text: str, question: str) -> bool:
        return self.noted(question, self.answers.holds(question, _as_text(text)))

    def text_yesno_with_motivation(self, text: str, question: str) -> dict[str, Any]:
        answer, motivation = self.answers.holds_because(question, _as_text(text))
        decision = {"answer": self.noted(question, answer), "motivation": motivation}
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
        return self.noted(" ".join(user.split())[:200], self.answers.agrees(system, user))

    def drain_decisions(self) -> list[dict[str, Any]]:
        decisions, self._decisions = self._decisions, []
        return decisions

    def noted(self, question: str, answer: bool) -> bool:
        self.asked.append((question, answer))
        return answer

    def _get_text_completion(self, messages: Sequence[Text]) -> Text:
        """Private in ThinkingBox, though its own datasets call it."""
        return Text(role="assistant", content=self.answers.reply([(m.role, m.content) for m in messages]))


def safe_tag_encode(text: str) -> str:
    return text.translate({ord("<"): "&lt;", ord(">"): "&gt;"})


def _as_text(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"the judge reads text, and was given {type(text).__name__}")
    return text
