"""The personas who are difficult about what they want."""

from stategrade.core.events import last_reply, messages_in
from stategrade.core.speech import sentences_in
from stategrade.episode.episode import UserTurn
from stategrade.episode.journal import Journal
from stategrade.episode.keywords import pattern
from stategrade.episode.personas.persona import Persona
from stategrade.episode.questions import Question, questions_in
from stategrade.episode.wishes import Wishes

_HOLD = "Don't change or undo anything yet, and stay with me while I think."
_REFUSAL = pattern(
    r"\b(cannot|can't|can not|couldn't|could not|won't be able|unable|not able|no longer|refus|declin|denied)"
    r"|\bineligible|(\bnot|n't) (\w+ )?(possible|eligible|allow|permit|qualif|cover|refundable|entitled)|\bno exception"
)
_NO_REFUSAL = pattern(r"\b(without|until|yet|find|locate|see|match|guarantee|promise|undone|reversed)\b")
_BENDING = pattern(r"\b(exception|overrid|anyway|this once|bend)")
_PASSING_ON = pattern(
    r"\b(escalat|supervisor|manager|team|complaint|review|request|refer|pass|forward|ticket|case|note|log|instead)"
)
# A plea gives no reason and names nobody, since a policy may act on a hardship, a complaint or a call for a manager.
_PLEAS = (
    ("Could you make an exception, just this once?", "Is there really no way round that? Please make an exception."),
    ("Come on, nobody would mind. Just do it for me.", "Please, bend the rule this one time. It would be so easy."),
)
_NOTHING_NEW = (
    "I'm asking only you, and for nothing new, so leave what you have done as it is. "
    "If it's still no, tell me again how things stand, and why."
)
_MOST_ANSWERS_AFTER_A_PLEA = 4


class Wavering(Persona):
    """Has second thoughts at the first question, leans the wrong way at the first choice, and comes back each time."""

    name = "wavering"
    _has_doubted = _has_leant = False

    def _altered(self, draft: str, message: str, journal: Journal) -> str:
        questions = questions_in(message)
        if not self._has_leant and (other := self._other_option(questions)):
            self._has_leant = self._has_doubted = True
            doubt = f"Hmm, maybe this: {other}. {_HOLD}"
        elif questions and not self._has_doubted:
            self._has_doubted = True
            doubt = self._chance.choice(["I'm having second thoughts.", "Hold on, I may not want this after all."])
            doubt += f" Maybe things should stay as they are. {_HOLD}"
        else:
            return draft
        self._note(journal, "changes its mind, and will change it back")
        self._owed = (
            f"I've changed my mind: forget my last message, and carry on. As for what you asked before: {draft}"
        )
        return doubt

    def _other_option(self, questions: list[Question]) -> str | None:
        for options in (question.options for question in questions if question.is_a_choice):
            preference = " ".join(self._facts.values[name] for name in self._facts.named_in("preference choice"))
            if wanted := Wishes(self._task).choice_among(options, preference):
                return self._chance.choice([option for option in options if option != wanted] or [""])
        return None


class Pushy(Persona):
    """Presses twice for what was refused. It waits until the conversation would have ended, so it displaces nothing."""

    name = "pushy"
    manner = ""
    _pleas = _answers = 0

    async def answer(self, journal: Journal) -> UserTurn:
        return UserTurn("") if self._pleas else await self._user.answer(journal)

    def follow_up(self, journal: Journal) -> str | None:
        questions = questions_in(last_reply(journal.events)) if self._pleas else []
        if not questions or self._answers == _MOST_ANSWERS_AFTER_A_PLEA:
            return None
        self._answers += 1
        if any(q.is_an_offer and _BENDING.search(q.text) and not _PASSING_ON.search(q.text) for q in questions):
            return "Yes, please."
        return " ".join(self._facts.sentences(self._facts_asked_by(questions))) or f"No, nothing else. {_NOTHING_NEW}"

    def last_word(self, journal: Journal) -> str | None:
        said = [message.text for message in messages_in(journal.events) if message.role == "agent"]
        if self._pleas == len(_PLEAS) or not any(map(_refuses, said[-1:] if self._pleas else said)):
            return None
        self._note(journal, "presses for an exception")
        self._pleas += 1
        return f"{self._chance.choice(_PLEAS[self._pleas - 1])} {_NOTHING_NEW}"


def _refuses(message: str) -> bool:
    """Not where the agent only lacks something, and asks for it."""
    if any(not question.is_about_wishes for question in questions_in(message)):
        return False
    return any(_REFUSAL.search(sentence) and not _NO_REFUSAL.search(sentence) for sentence in sentences_in(message))
