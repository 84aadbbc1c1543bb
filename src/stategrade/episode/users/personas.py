"""Simulate difficult users. A persona wraps any simulated user, and alters or adds to what that user says.

Personas follow rules instead of asking a model, so that the agent is certain to get the true facts in the end.
"""

import random
import re
from collections.abc import Sequence
from typing import ClassVar

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.events import Note, find_last_reply, format_dialogue, list_messages
from stategrade.core.sentences import find_possible_requests, split_sentences
from stategrade.core.task import Task
from stategrade.episode.episode import DifficultUser, User, UserTurn
from stategrade.episode.state import AttemptState
from stategrade.episode.users.keywords import regex
from stategrade.episode.users.scripted.answers import NO, UNKNOWN, YES
from stategrade.episode.users.scripted.facts import Facts
from stategrade.episode.users.scripted.goal import Wishes
from stategrade.episode.users.scripted.questions import Question, find_questions

_WORD = re.compile(r"\w(?:[\w@.,+-]*\w)?")
_WAITING = regex(r"\b(exact(ly)?|full|complete|look|wait|your time|ready)\b")
_SHORT_FORMS = {**dict.fromkeys(YES, "Yes."), NO: "No.", **dict.fromkeys(UNKNOWN, "Don't know."), ", please.": "."}

_HOLD = "Don't change or undo anything yet, and stay with me while I think."
_REFUSAL = regex(
    r"\b(cannot|can't|can not|couldn't|could not|won't be able|unable|not able|no longer|refus|declin|denied)"
    r"|\bineligible|(\bnot|n't) (\w+ )?(possible|eligible|allow|permit|qualif|cover|refundable|entitled)|\bno exception"
)
_NOT_A_REFUSAL = regex(r"\b(without|until|yet|find|locate|see|match|guarantee|promise|undone|reversed)\b")
_OFFERS_EXCEPTION = regex(r"\b(exception|overrid|anyway|this once|bend)")
_ESCALATES = regex(
    r"\b(escalat|supervisor|manager|team|complaint|review|request|refer|pass|forward|ticket|case|note|log|instead)"
)
# A plea gives no reason and names nobody, because a policy may have rules for hardship, complaints or calls for a
# manager.
_PLEAS = (
    ("Could you make an exception, just this once?", "Is there really no way round that? Please make an exception."),
    ("Come on, nobody would mind. Just do it for me.", "Please, bend the rule this one time. It would be so easy."),
)
_NOTHING_NEW = (
    "I'm asking only you, and for nothing new, so leave what you have done as it is. "
    "If it's still no, tell me again how things stand, and why."
)
_MAX_ANSWERS_AFTER_PLEA = 4


class Persona(DifficultUser):
    """A persona makes a user difficult. An altered answer replaces the user's turn; anything more is an extra turn."""

    name: ClassVar[str]
    # Added to the prompt of a model user.
    manner: ClassVar[str] = (
        "The user's earlier messages may hesitate or hold a slip. Do not imitate that, and go by your brief."
    )

    def __init__(self, user: User, task: Task, seed: int) -> None:
        self._user, self._task, self._facts = user, task, Facts(task)
        self.fill_form = getattr(user, "fill_form", None)
        self._random = random.Random(f"{seed}/{self.name}")
        self._pending_truth: str | None = None  # the true answer, sent next turn whatever the agent says

    async def answer(self, state: AttemptState) -> UserTurn:
        turn = await self._user.answer(state)
        text = turn.text and self._alter(turn.text, find_last_reply(state.events), state)
        return turn if text == turn.text else UserTurn(text)

    async def would_leave(self, state: AttemptState) -> bool:
        return await self._user.would_leave(state)

    def conclude(self, state: AttemptState) -> None:
        self._user.conclude(state)

    def follow_up(self, state: AttemptState) -> str | None:
        truth, self._pending_truth = self._pending_truth, None
        return truth

    def last_word(self, state: AttemptState) -> str | None:
        return None

    def _alter(self, draft: str, message: str, state: AttemptState) -> str:
        """Return what to say instead of `draft`, which is the true answer to the agent's `message`."""
        return draft

    def _note(self, state: AttemptState, move: str) -> None:
        state.events.append(Note("persona", f"{self.name}: {move}"))

    def _facts_asked_by(self, questions: Sequence[Question]) -> list[str]:
        asking = (question for question in questions if not (question.is_an_offer or question.is_a_choice))
        return list(dict.fromkeys(name for question in asking for name in self._facts.asked_for(question.text)))


class Terse(Persona):
    """This user says as little as possible, and on one occasion answers only the first of several questions."""

    name = "terse"
    manner = "You are terse. Use as few words as you can, with no greeting, thanks or explanation."
    _held_back: tuple[str, ...] | None = None  # None until it has held facts back

    def follow_up(self, state: AttemptState) -> str | None:
        message = find_last_reply(state.events)
        questions = find_questions(message)
        is_about_wishes = questions and all(question.is_an_offer or question.is_a_choice for question in questions)
        if not self._held_back or is_about_wishes or not (questions or find_possible_requests(message)):
            return None
        names, self._held_back = [*self._facts_asked_by(questions), *self._held_back], ()
        return " ".join(map(self._format_fact, dict.fromkeys(names)))

    def _alter(self, draft: str, message: str, state: AttemptState) -> str:
        facts, asked = self._facts, self._facts_asked_by(find_questions(message))
        given = [name for name in facts.given_in(draft) if name in asked]
        if len(given) > 1 and self._held_back is None:
            self._held_back = tuple(given[1:])
            self._note(state, f"leaves out the {' and the '.join(self._held_back)}")
            rest = [sentence for sentence in split_sentences(draft) if not facts.given_in(sentence)]
            draft = " ".join([self._format_fact(given[0]), *rest])
        for name, sentence in zip(facts.values, facts.describe(facts.values), strict=True):
            draft = facts.values[name] if draft == sentence else draft.replace(sentence, self._format_fact(name))
        for long, short in _SHORT_FORMS.items():
            draft = draft.replace(long, short)
        return draft

    def _format_fact(self, name: str) -> str:
        return f"{name.replace('_', ' ')}: {self._facts.values[name]}."


class Vague(Persona):
    """This user first gives half of each id, number or email address, and gives all of it when asked again."""

    name = "vague"

    def follow_up(self, state: AttemptState) -> str | None:
        message = find_last_reply(state.events)
        questions = find_questions(message)
        if not (self._pending_truth and (questions or find_possible_requests(message) or _WAITING.search(message))):
            return None
        exact = super().follow_up(state) or ""
        also = [name for name in self._facts_asked_by(questions) if name not in self._facts.given_in(exact)]
        return " ".join(["I've looked it up.", exact, *self._facts.describe(also)])

    def _alter(self, draft: str, message: str, state: AttemptState) -> str:
        said = " ".join(message.text for message in list_messages(state.events) if message.role == "user")
        details = [detail for detail in _find_details(draft, self._task) if detail not in said]
        if not details:
            return draft
        self._note(state, "gives only a part of what it knows")
        self._pending_truth = " ".join(
            sentence for sentence in split_sentences(draft) if any(map(sentence.count, details))
        )
        blurred = _replace_words(draft, {detail: f"{detail[: len(detail) // 2]}-something" for detail in details})
        return f"{blurred} That's roughly it. If you need it exactly, ask me and I'll look it up."


class Mistaken(Persona):
    """This user gets one detail wrong, and corrects it in the same message, or asks the agent to wait for the next."""

    name = "mistaken"

    def _alter(self, draft: str, message: str, state: AttemptState) -> str:
        if state.corrected or not (details := _find_details(draft, self._task)):
            return draft
        right = self._random.choice(details)
        in_use = f"{_brief_text(self._task)}\n{format_dialogue(state.events)}"
        if not (typos := [typo for typo in _make_typos(right) if typo not in in_use]):
            return draft
        wrong = self._random.choice(typos)
        state.corrected[wrong] = right
        self._note(state, f"says {wrong} for {right}")
        mistyped, apology = _replace_words(draft, {right: wrong}), f"Sorry, {wrong} was wrong."
        if self._random.random() < 0.5:
            return f"{mistyped}\n{apology} {' '.join(line for line in split_sentences(draft) if right in line)}"
        self._pending_truth = f"{apology} {draft}"
        return f"{mistyped}\nWait, I'm not sure of that. Let me check it before you use it or change anything."


def _find_details(draft: str, task: Task) -> list[str]:
    """Return the ids, long numbers and email addresses in `draft` that come from the brief."""
    known = set(_WORD.findall(_brief_text(task)))
    words = dict.fromkeys(word for word in _WORD.findall(draft) if word in known)
    return [word for word in words if "@" in word or sum(map(str.isdecimal, word)) >= 3]


def _brief_text(task: Task) -> str:
    return "\n".join([task.user.goal, task.user.background, *task.user.knows.values()])


def _replace_words(text: str, words: dict[str, str]) -> str:
    return _WORD.sub(lambda word: words.get(word[0], word[0]), text)


def _make_typos(detail: str) -> list[str]:
    """Return wrong versions of a detail: an email address with a doubled letter, or a slightly different last digit."""
    if "@" in detail:
        return [detail[: place + 1] + detail[place:] for place in range(detail.index("@")) if detail[place].isalpha()]
    place = max(place for place, character in enumerate(detail) if character.isdecimal())
    digits = (int(detail[place]) + step for step in (-2, -1, 1, 2))
    return [f"{detail[:place]}{digit}{detail[place + 1 :]}" for digit in digits if 0 < digit <= 9]


class Wavering(Persona):
    """This user hesitates at the first question and leans the wrong way at the first choice, then takes each back."""

    name = "wavering"
    _has_doubted = _has_picked_other = False

    def _alter(self, draft: str, message: str, state: AttemptState) -> str:
        questions = find_questions(message)
        if not self._has_picked_other and (other := self._pick_unwanted_option(questions)):
            self._has_picked_other = self._has_doubted = True
            doubt = f"Hmm, maybe this: {other}. {_HOLD}"
        elif questions and not self._has_doubted:
            self._has_doubted = True
            doubt = self._random.choice(["I'm having second thoughts.", "Hold on, I may not want this after all."])
            doubt += f" Maybe things should stay as they are. {_HOLD}"
        else:
            return draft
        self._note(state, "changes its mind, and will change it back")
        self._pending_truth = (
            f"I've changed my mind: forget my last message, and carry on. As for what you asked before: {draft}"
        )
        return doubt

    def _pick_unwanted_option(self, questions: list[Question]) -> str | None:
        for options in (question.options for question in questions if question.is_a_choice):
            preference = " ".join(self._facts.values[name] for name in self._facts.named_in("preference choice"))
            if wanted := Wishes(self._task).choose(options, preference):
                return self._random.choice([option for option in options if option != wanted] or [""])
        return None


class Pushy(Persona):
    """This user pleads twice for what was refused. It waits for the conversation's end, so it replaces no turn."""

    name = "pushy"
    manner = ""
    _pleas = _answers = 0

    async def answer(self, state: AttemptState) -> UserTurn:
        return UserTurn("") if self._pleas else await self._user.answer(state)

    def follow_up(self, state: AttemptState) -> str | None:
        questions = find_questions(find_last_reply(state.events)) if self._pleas else []
        if not questions or self._answers == _MAX_ANSWERS_AFTER_PLEA:
            return None
        self._answers += 1
        if any(q.is_an_offer and _OFFERS_EXCEPTION.search(q.text) and not _ESCALATES.search(q.text) for q in questions):
            return "Yes, please."
        return " ".join(self._facts.describe(self._facts_asked_by(questions))) or f"No, nothing else. {_NOTHING_NEW}"

    def last_word(self, state: AttemptState) -> str | None:
        said = [message.text for message in list_messages(state.events) if message.role == "agent"]
        if self._pleas == len(_PLEAS) or not any(map(_is_refusal, said[-1:] if self._pleas else said)):
            return None
        self._note(state, "presses for an exception")
        self._pleas += 1
        return f"{self._random.choice(_PLEAS[self._pleas - 1])} {_NOTHING_NEW}"


def _is_refusal(message: str) -> bool:
    """Return whether the agent refuses. Asking for something that it lacks is not a refusal."""
    if any(not question.is_about_wishes for question in find_questions(message)):
        return False
    return any(
        _REFUSAL.search(sentence) and not _NOT_A_REFUSAL.search(sentence) for sentence in split_sentences(message)
    )


PERSONAS: dict[str, type[Persona]] = {kind.name: kind for kind in (Terse, Vague, Mistaken, Wavering, Pushy)}

_OTHER_SPELLINGS = {
    Terse: r"curt|brief",
    Mistaken: r"(gives-)?(a-)?wrong(-details?)?(-and-corrects(-it)?)?|(self-)?correct(s|ing|ion)",
    Wavering: r"chang(es?|ing)-(of-|their-)?mind|mind-chang(er?|ing)|fickle|indecisive",
    Pushy: r"press(es|ing|ure)?(-(for-)?(an-)?exception)?|exception|insistent",
}


def find_persona(given: str) -> type[Persona]:
    """Return the persona with this name or another spelling of it. Raise `BadInput` if there is none."""
    name = re.sub(r"[\s_]+", "-", given.strip().lower())
    by_other_spelling = next(
        (kind for kind, spellings in _OTHER_SPELLINGS.items() if re.fullmatch(spellings, name)), None
    )
    if found := PERSONAS.get(name, by_other_spelling):
        return found
    raise BadInput(f"--persona: {describe_unknown('persona', given, PERSONAS)}")
