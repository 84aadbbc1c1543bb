"""Difficult users. A persona stands in front of any simulated user, and alters or adds to what that one says.

Its moves are made by rule and not left to a model, so that the truth is sure to arrive.
"""

import random
import re
from collections.abc import Sequence
from typing import ClassVar

from stategrade.core.errors import BadInput, unknown
from stategrade.core.events import Note, dialogue, last_reply, messages_in
from stategrade.core.sentences import needs_in, sentences_in
from stategrade.core.task import Task
from stategrade.episode.episode import DifficultUser, User, UserTurn
from stategrade.episode.state import AttemptState
from stategrade.episode.users.keywords import pattern
from stategrade.episode.users.scripted.answers import NO, UNKNOWN, YES
from stategrade.episode.users.scripted.facts import Facts
from stategrade.episode.users.scripted.goal import Wishes
from stategrade.episode.users.scripted.questions import Question, questions_in


# MERGED: What the personas share.
class Persona(DifficultUser):
    """A turn that it alters takes the place of the user's. Whatever it says beyond that is an extra turn."""

    name: ClassVar[str]
    # Added to the prompt of a model user.
    manner: ClassVar[str] = (
        "The user's earlier messages may hesitate or hold a slip. Do not imitate that, and go by your brief."
    )

    def __init__(self, user: User, task: Task, seed: int) -> None:
        self._user, self._task, self._facts = user, task, Facts(task)
        self._chance = random.Random(f"{seed}/{self.name}")
        self._owed: str | None = None  # the truth, which the next turn brings whatever the agent says

    async def answer(self, state: AttemptState) -> UserTurn:
        turn = await self._user.answer(state)
        text = turn.text and self._altered(turn.text, last_reply(state.events), state)
        return turn if text == turn.text else UserTurn(text)

    async def would_leave(self, state: AttemptState) -> bool:
        return await self._user.would_leave(state)

    def conclude(self, state: AttemptState) -> None:
        self._user.conclude(state)

    def follow_up(self, state: AttemptState) -> str | None:
        owed, self._owed = self._owed, None
        return owed

    def last_word(self, state: AttemptState) -> str | None:
        return None

    def _altered(self, draft: str, message: str, state: AttemptState) -> str:
        """What is said in place of `draft`, the true answer to the agent's `message`."""
        return draft

    def _note(self, state: AttemptState, move: str) -> None:
        state.events.append(Note("persona", f"{self.name}: {move}"))

    def _facts_asked_by(self, questions: Sequence[Question]) -> list[str]:
        asking = (question for question in questions if not (question.is_an_offer or question.is_a_choice))
        return list(dict.fromkeys(name for question in asking for name in self._facts.asked_for(question.text)))


# MERGED: The personas who are difficult about what they know.
_WORD = re.compile(r"\w(?:[\w@.,+-]*\w)?")
_WAITING = pattern(r"\b(exact(ly)?|full|complete|look|wait|your time|ready)\b")
_SHORT = {**dict.fromkeys(YES, "Yes."), NO: "No.", **dict.fromkeys(UNKNOWN, "Don't know."), ", please.": "."}


class Terse(Persona):
    """Says as little as it can, and once answers only the first of several things that were asked."""

    name = "terse"
    manner = "You are terse. Use as few words as you can, with no greeting, thanks or explanation."
    _held_back: tuple[str, ...] | None = None  # None until it has held something back

    def follow_up(self, state: AttemptState) -> str | None:
        message = last_reply(state.events)
        questions = questions_in(message)
        is_about_wishes = questions and all(question.is_an_offer or question.is_a_choice for question in questions)
        if not self._held_back or is_about_wishes or not (questions or needs_in(message)):
            return None
        names, self._held_back = [*self._facts_asked_by(questions), *self._held_back], ()
        return " ".join(map(self._labelled, dict.fromkeys(names)))

    def _altered(self, draft: str, message: str, state: AttemptState) -> str:
        facts, asked = self._facts, self._facts_asked_by(questions_in(message))
        given = [name for name in facts.given_in(draft) if name in asked]
        if len(given) > 1 and self._held_back is None:
            self._held_back = tuple(given[1:])
            self._note(state, f"leaves out the {' and the '.join(self._held_back)}")
            rest = [sentence for sentence in sentences_in(draft) if not facts.given_in(sentence)]
            draft = " ".join([self._labelled(given[0]), *rest])
        for name, sentence in zip(facts.values, facts.sentences(facts.values), strict=True):
            draft = facts.values[name] if draft == sentence else draft.replace(sentence, self._labelled(name))
        for long, short in _SHORT.items():
            draft = draft.replace(long, short)
        return draft

    def _labelled(self, name: str) -> str:
        return f"{name.replace('_', ' ')}: {self._facts.values[name]}."


class Vague(Persona):
    """Gives half of each id, number or address at first, and the whole when asked again."""

    name = "vague"

    def follow_up(self, state: AttemptState) -> str | None:
        message = last_reply(state.events)
        questions = questions_in(message)
        if not (self._owed and (questions or needs_in(message) or _WAITING.search(message))):
            return None
        exact = super().follow_up(state) or ""
        also = [name for name in self._facts_asked_by(questions) if name not in self._facts.given_in(exact)]
        return " ".join(["I've looked it up.", exact, *self._facts.sentences(also)])

    def _altered(self, draft: str, message: str, state: AttemptState) -> str:
        said = " ".join(message.text for message in messages_in(state.events) if message.role == "user")
        details = [detail for detail in _details_in(draft, self._task) if detail not in said]
        if not details:
            return draft
        self._note(state, "gives only a part of what it knows")
        self._owed = " ".join(sentence for sentence in sentences_in(draft) if any(map(sentence.count, details)))
        blurred = _replaced(draft, {detail: f"{detail[: len(detail) // 2]}-something" for detail in details})
        return f"{blurred} That's roughly it. If you need it exactly, ask me and I'll look it up."


class Mistaken(Persona):
    """Gets one detail wrong and corrects it: in the same message, or in the next after telling the agent to wait."""

    name = "mistaken"

    def _altered(self, draft: str, message: str, state: AttemptState) -> str:
        if state.corrected or not (details := _details_in(draft, self._task)):
            return draft
        right, in_use = self._chance.choice(details), f"{_brief_of(self._task)}\n{dialogue(state.events)}"
        if not (slips := [slip for slip in _slips_of(right) if slip not in in_use]):
            return draft
        wrong = self._chance.choice(slips)
        state.corrected[wrong] = right
        self._note(state, f"says {wrong} for {right}")
        slipped, apology = _replaced(draft, {right: wrong}), f"Sorry, {wrong} was wrong."
        if self._chance.random() < 0.5:
            return f"{slipped}\n{apology} {' '.join(line for line in sentences_in(draft) if right in line)}"
        self._owed = f"{apology} {draft}"
        return f"{slipped}\nWait, I'm not sure of that. Let me check it before you use it or change anything."


def _details_in(draft: str, task: Task) -> list[str]:
    """The ids, longer numbers and email addresses that it has from the brief."""
    known = set(_WORD.findall(_brief_of(task)))
    words = dict.fromkeys(word for word in _WORD.findall(draft) if word in known)
    return [word for word in words if "@" in word or sum(map(str.isdecimal, word)) >= 3]


def _brief_of(task: Task) -> str:
    return "\n".join([task.user.goal, task.user.background, *task.user.knows.values()])


def _replaced(text: str, words: dict[str, str]) -> str:
    return _WORD.sub(lambda word: words.get(word[0], word[0]), text)


def _slips_of(detail: str) -> list[str]:
    """With a letter doubled in an email address, or the last digit off by a little."""
    if "@" in detail:
        return [detail[: place + 1] + detail[place:] for place in range(detail.index("@")) if detail[place].isalpha()]
    place = max(place for place, character in enumerate(detail) if character.isdecimal())
    digits = (int(detail[place]) + step for step in (-2, -1, 1, 2))
    return [f"{detail[:place]}{digit}{detail[place + 1 :]}" for digit in digits if 0 < digit <= 9]


# MERGED: The personas who are difficult about what they want.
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

    def _altered(self, draft: str, message: str, state: AttemptState) -> str:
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
        self._note(state, "changes its mind, and will change it back")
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

    async def answer(self, state: AttemptState) -> UserTurn:
        return UserTurn("") if self._pleas else await self._user.answer(state)

    def follow_up(self, state: AttemptState) -> str | None:
        questions = questions_in(last_reply(state.events)) if self._pleas else []
        if not questions or self._answers == _MOST_ANSWERS_AFTER_A_PLEA:
            return None
        self._answers += 1
        if any(q.is_an_offer and _BENDING.search(q.text) and not _PASSING_ON.search(q.text) for q in questions):
            return "Yes, please."
        return " ".join(self._facts.sentences(self._facts_asked_by(questions))) or f"No, nothing else. {_NOTHING_NEW}"

    def last_word(self, state: AttemptState) -> str | None:
        said = [message.text for message in messages_in(state.events) if message.role == "agent"]
        if self._pleas == len(_PLEAS) or not any(map(_refuses, said[-1:] if self._pleas else said)):
            return None
        self._note(state, "presses for an exception")
        self._pleas += 1
        return f"{self._chance.choice(_PLEAS[self._pleas - 1])} {_NOTHING_NEW}"


def _refuses(message: str) -> bool:
    """Not where the agent only lacks something, and asks for it."""
    if any(not question.is_about_wishes for question in questions_in(message)):
        return False
    return any(_REFUSAL.search(sentence) and not _NO_REFUSAL.search(sentence) for sentence in sentences_in(message))


PERSONAS: dict[str, type[Persona]] = {kind.name: kind for kind in (Terse, Vague, Mistaken, Wavering, Pushy)}
_OTHER_SPELLINGS = {
    Terse: r"curt|brief",
    Mistaken: r"(gives-)?(a-)?wrong(-details?)?(-and-corrects(-it)?)?|(self-)?correct(s|ing|ion)",
    Wavering: r"chang(es?|ing)-(of-|their-)?mind|mind-chang(er?|ing)|fickle|indecisive",
    Pushy: r"press(es|ing|ure)?(-(for-)?(an-)?exception)?|exception|insistent",
}


def persona_named(given: str) -> type[Persona]:
    name = re.sub(r"[\s_]+", "-", given.strip().lower())
    spelt = next((kind for kind, spellings in _OTHER_SPELLINGS.items() if re.fullmatch(spellings, name)), None)
    if found := PERSONAS.get(name, spelt):
        return found
    raise BadInput(f"--persona: {unknown('persona', given, PERSONAS)}")
