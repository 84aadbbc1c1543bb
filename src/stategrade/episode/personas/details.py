"""The personas who are difficult about what they know."""

import re

from stategrade.core.events import dialogue, last_reply, messages_in
from stategrade.core.speech import needs_in, sentences_in
from stategrade.core.task import Task
from stategrade.episode.answering import NO, UNKNOWN, YES
from stategrade.episode.journal import Journal
from stategrade.episode.keywords import pattern
from stategrade.episode.personas.persona import Persona
from stategrade.episode.questions import questions_in

_WORD = re.compile(r"\w(?:[\w@.,+-]*\w)?")
_WAITING = pattern(r"\b(exact(ly)?|full|complete|look|wait|your time|ready)\b")
_SHORT = {**dict.fromkeys(YES, "Yes."), NO: "No.", **dict.fromkeys(UNKNOWN, "Don't know."), ", please.": "."}


class Terse(Persona):
    """Says as little as it can, and once answers only the first of several things that were asked."""

    name = "terse"
    manner = "You are terse. Use as few words as you can, with no greeting, thanks or explanation."
    _held_back: tuple[str, ...] | None = None  # None until it has held something back

    def follow_up(self, journal: Journal) -> str | None:
        message = last_reply(journal.events)
        questions = questions_in(message)
        is_about_wishes = questions and all(question.is_an_offer or question.is_a_choice for question in questions)
        if not self._held_back or is_about_wishes or not (questions or needs_in(message)):
            return None
        names, self._held_back = [*self._facts_asked_by(questions), *self._held_back], ()
        return " ".join(map(self._labelled, dict.fromkeys(names)))

    def _altered(self, draft: str, message: str, journal: Journal) -> str:
        facts, asked = self._facts, self._facts_asked_by(questions_in(message))
        given = [name for name in facts.given_in(draft) if name in asked]
        if len(given) > 1 and self._held_back is None:
            self._held_back = tuple(given[1:])
            self._note(journal, f"leaves out the {' and the '.join(self._held_back)}")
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

    def follow_up(self, journal: Journal) -> str | None:
        message = last_reply(journal.events)
        questions = questions_in(message)
        if not (self._owed and (questions or needs_in(message) or _WAITING.search(message))):
            return None
        exact = super().follow_up(journal) or ""
        also = [name for name in self._facts_asked_by(questions) if name not in self._facts.given_in(exact)]
        return " ".join(["I've looked it up.", exact, *self._facts.sentences(also)])

    def _altered(self, draft: str, message: str, journal: Journal) -> str:
        said = " ".join(message.text for message in messages_in(journal.events) if message.role == "user")
        details = [detail for detail in _details_in(draft, self._task) if detail not in said]
        if not details:
            return draft
        self._note(journal, "gives only a part of what it knows")
        self._owed = " ".join(sentence for sentence in sentences_in(draft) if any(map(sentence.count, details)))
        blurred = _replaced(draft, {detail: f"{detail[: len(detail) // 2]}-something" for detail in details})
        return f"{blurred} That's roughly it. If you need it exactly, ask me and I'll look it up."


class Mistaken(Persona):
    """Gets one detail wrong and corrects it: in the same message, or in the next after telling the agent to wait."""

    name = "mistaken"

    def _altered(self, draft: str, message: str, journal: Journal) -> str:
        if journal.corrected or not (details := _details_in(draft, self._task)):
            return draft
        right, in_use = self._chance.choice(details), f"{_brief_of(self._task)}\n{dialogue(journal.events)}"
        if not (slips := [slip for slip in _slips_of(right) if slip not in in_use]):
            return draft
        wrong = self._chance.choice(slips)
        journal.corrected[wrong] = right
        self._note(journal, f"says {wrong} for {right}")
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
