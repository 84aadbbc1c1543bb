"""A free, seeded user who gives a fact only when asked for it. It matches English words and understands nothing.

When it is unsure it stays, says only what is true whatever was meant, and records a doubt. A guess could fail a right
agent, and a doubt keeps the attempt from being charged to the agent.
"""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from stategrade.core.events import Message, calls_in, last_reply, messages_in
from stategrade.core.speech import has_question_mark, is_foreign, list_items_in, needs_in, requests_in
from stategrade.core.task import Task
from stategrade.episode.doubts import Doubt, Doubts, Kind
from stategrade.episode.episode import UserTurn
from stategrade.episode.facts import Facts
from stategrade.episode.instructions import Instruction, instructions_in
from stategrade.episode.journal import Journal
from stategrade.episode.keywords import GENERIC, keywords, pattern
from stategrade.episode.questions import Question, questions_in
from stategrade.episode.readback import Readback
from stategrade.episode.stance import CLOSING, Stance, reports_no_match, stances_in
from stategrade.episode.user_tools import UserTools
from stategrade.episode.wishes import Wishes, telling_words

YES = ("Yes, please go ahead.", "Yes, that's right.", "Yes, please.")
NO = "No, thank you."
UNKNOWN = ("I don't know.", "Sorry, I don't know that.")
_IF_AS_ASKED = "If you are waiting to do what I asked for, then yes, go ahead."
_CANNOT_CONFIRM = "I cannot confirm every detail. If it is what I asked for, go ahead."
_ONLY_ENGLISH = "Sorry, I did not understand. If you need something from me, please ask in English."
_NEGATION = pattern(r"\b(not|never|no|without)\b|n't")
_HOLDING_OFF = pattern(r"\b(leave|skip|hold off|drop|instead)\b")
_MOST_STAYS = 2  # in a row, for messages in which it finds no question


@dataclass(frozen=True, slots=True)
class _Answer:
    sentences: Sequence[str]  # none if the user leaves
    doubt: Kind | None = None


class ScriptedUser:
    def __init__(self, task: Task, seed: int, tools: UserTools | None = None) -> None:
        self._request, self._seed, self._tools = task.request, seed, tools
        self._as_i_said = f"As I said: {task.request}"
        self._unfinished: list[Instruction] = []  # the first lacks a value, which the user has asked for
        self._facts, self._wishes = Facts(task), Wishes(task)
        self._readback, self._doubts = Readback(task, self._facts), Doubts()
        self._stayed_for: list[str] = []  # the agent's latest messages in a row in which no question was found

    async def answer(self, journal: Journal) -> UserTurn:
        messages = messages_in(journal.events)
        message = messages[-1].text
        done = await self._follow(message, self._tools) if self._tools else {}
        questions = [] if is_foreign(message) else [q for q in questions_in(message) if q.text not in done]
        if questions or done:
            self._stayed_for = []
            answers = self._answers_to(questions, messages, is_aside=bool(done))
        else:
            answers = {message: self._answer_to_statement(journal, messages)}
            self._stayed_for.append(message)
        doubts = [Doubt(answer.doubt, about) for about, answer in answers.items() if answer.doubt]
        if (questions or done) and not doubts:
            self._doubts.settle_by_answer(journal, message)
        for doubt in doubts:
            self._doubts.add(journal, doubt)
        said = dict.fromkeys(chain(*(answer.sentences for answer in answers.values())))
        return UserTurn(" ".join([*chain(*done.values()), *said]))

    async def would_leave(self, journal: Journal) -> bool:
        return not requests_in(last_reply(journal.events))

    def conclude(self, journal: Journal) -> None:
        self._doubts.settle_by_outcome(journal)

    async def _follow(self, message: str, tools: UserTools) -> dict[str, list[str]]:
        """Does what the message says to do. Returns its reports, by the sentence that asked for each."""
        steps = list(instructions_in(message, tools.specs))
        if not steps and self._unfinished:
            resumed = Instruction(self._unfinished[0].tool, message)
            if not resumed.arguments(message, self._facts)[1]:
                steps = [resumed, *self._unfinished[1:]]
        reports: dict[str, list[str]] = defaultdict(list)
        self._unfinished = []
        for position, step in enumerate(steps):
            arguments, missing = step.arguments(message, self._facts)
            if missing:
                reports[step.sentence].append(f"To {step.action} I need the {' and the '.join(missing)}. What is it?")
                self._unfinished = steps[position:]
                break
            result = await tools.call(step.tool.name, arguments)
            shown = "" if result.text in ("", "null") else f" It shows: {result.text.rstrip('.')}."
            reports[step.sentence].append(f"{'I could not' if result.error else 'I did'} {step.action}.{shown}")
            if result.error:
                break
        return reports

    def _answer_to_statement(self, journal: Journal, messages: Sequence[Message]) -> _Answer:
        """Answer a message in which no English question was found. Leave only if it ends the matter, or staying is vain."""
        message, facts = messages[-1].text, self._facts
        is_vain = len(self._stayed_for) >= _MOST_STAYS or message in self._stayed_for
        if is_foreign(message):
            is_vain = is_vain or (bool(self._stayed_for) and not has_question_mark(message))
            return _Answer([] if is_vain else [*facts.sentences(facts.named_in(message)), _ONLY_ENGLISH], "language")
        stances = stances_in(message)
        found = set(stances.values())
        is_closing = bool(found & CLOSING)
        lacking = [sentence for sentence, stance in stances.items() if stance == "lacking"]
        given = facts.given_in(_said_by_the_user(messages))
        naming = [*lacking, *needs_in(message)] if is_closing else [*stances, *list_items_in(message)]
        needed = [name for text in naming for name in facts.named_in(text) if name not in given]
        needed = [name for name in needed if not self._readback.shows(name, message)]
        if is_vain:
            return _Answer([], "value" if lacking else None)
        if lacking:
            return self._answer_to_lack(lacking, needed, messages)
        if found <= {"pleasantry"} or not (
            needed or "offering" in found or self._may_be_waiting(journal, stances)
        ):
            return _Answer([])
        said = [*facts.sentences(needed), *self._hedge(message, messages)]
        if is_closing:
            return _Answer(said, "reading" if needed else None)
        said += [self._as_i_said]
        if found <= {"promising", "pleasantry"} and (self._wishes.bear_on(message) or "your" not in message.lower()):
            return _Answer(said)
        return _Answer(said, "reading" if needed or "offering" in found else "statement")

    def _may_be_waiting(self, journal: Journal, sentences: dict[str, Stance]) -> bool:
        """Tell whether a message that neither asks nor offers may be other than the agent's last word.

        After a change, it is a report. Staying would invite the agent to make the change again.
        """
        stances = [*sentences.values()]
        if any(call.changes for call in calls_in(journal.events) if not call.by_user):
            return not CLOSING & {*stances} and "promising" in stances
        if self._stayed_for or "refusing" in stances:
            return stances[-1] == "promising"
        return "done" not in stances or stances[-1] == "promising" or (stances[-1] == "unclear" and "you" in [*sentences][-1].lower())

    def _answer_to_lack(self, lacking: Sequence[str], needed: Sequence[str], messages: Sequence[Message]) -> _Answer:
        facts, message = self._facts, messages[-1].text
        names = [*needed, *(name for text in lacking for name in facts.asked_for(text))]
        if all(map(reports_no_match, lacking)):
            details = facts.sentences([*names, *facts.attempted_in(_said_by_the_user(messages))])
            return _Answer(details) if details else _Answer([self._as_i_said], "statement")
        names = names or facts.nearest_to(" ".join(lacking))
        return _Answer([*facts.sentences(names), *self._hedge(message, messages), self._as_i_said], "reading")

    def _answers_to(
        self, questions: Sequence[Question], messages: Sequence[Message], *, is_aside: bool
    ) -> dict[str, _Answer]:
        """Answer each question, and what the rest of the message says that the agent lacks."""
        message, facts = messages[-1].text, self._facts
        chance = random.Random(f"{self._seed}/{len(messages) - 1}")
        yes, unknown = chance.choice(YES), chance.choice(UNKNOWN)
        # The items of a list are no questions where they are the options, or the details to be confirmed.
        items = {*list_items_in(message)}
        has_options = any(question.is_a_choice for question in questions if question.text not in items)
        asked = [q for q in questions if q.text not in items or not (has_options or re.search(r":\s*\S", q.text))]
        answers = {q.text: self._answer_to(q, messages, yes) or self._failing_that(q, messages, unknown) for q in asked}
        if is_aside:
            return answers
        given = facts.given_in(
            " ".join([_said_by_the_user(messages), *chain(*(a.sentences for a in answers.values()))])
        )
        for sentence, stance in stances_in(message).items():
            if sentence in answers:
                continue
            if stance == "lacking" and not reports_no_match(sentence):
                answers[sentence] = _Answer(
                    facts.sentences(n for n in facts.named_in(sentence) if n not in given), "reading"
                )
            elif is_foreign(sentence):
                answers[sentence] = _Answer([], "language")
        return answers

    def _answer_to(self, question: Question, messages: Sequence[Message], yes: str) -> _Answer | None:
        facts, named = self._facts, self._facts.named_in(question.text)
        if question.is_a_choice:
            return self._choice(question)
        unshown = [name for name in named if not self._readback.shows(name, question.message)]
        is_offer = question.is_an_offer or (question.may_be_an_offer and not named)
        is_check = question.is_a_check and not (question.is_about_what_is_so and not named)
        is_closed = is_offer or is_check or (question.may_seek_assent and not unshown and not question.wants_them_again)
        if (is_closed or question.is_about_what_is_so) and (truth := self._readback.corrections(question.message)):
            return _Answer(["No, that is not right.", *truth], None if is_check else "reading")
        if is_check:
            return self._check(question, messages, yes)
        if question.is_about_what_is_so:
            return self._what_is_so(question, messages)
        if is_offer:
            consent = self._consent(question, messages, yes)
            if question.wants_facts or question.may_ask_to_get:
                return _Answer([*facts.sentences(facts.asked_for(question.text)), *consent.sentences], "reading")
            return _Answer(consent.sentences, consent.doubt or ("reading" if unshown or question.is_open else None))
        if is_closed and not (question.wants_facts and facts.asked_for(question.text)):
            names = facts.asked_for(question.text) or facts.nearest_to(question.text)
            unsaid = facts.sentences(name for name in names if not self._readback.shows(name, question.message))
            return _Answer(
                [*self._hedge(question.text, messages), *unsaid, self._as_i_said], "reading"
            )
        return self._values(question, yes)

    def _values(self, question: Question, yes: str) -> _Answer | None:
        """Give the facts that are asked for. That is sure only if their names account for every word of the request."""
        facts, names = self._facts, self._facts.asked_for(question.text)
        if not names:
            background = facts.background_for(question.text)
            return _Answer(background, "value") if background else None
        said, covered = facts.sentences(names), keywords(" ".join(names))
        if not question.is_open and all(self._readback.shows(name, question.text) for name in names):
            said = self._readback.corrections(question.message) or [yes, *said]
        things = question.things_asked_for
        if all(thing <= covered for thing in things):
            return _Answer(said)
        others = [thing for thing in things if not thing & covered - GENERIC]
        said += facts.sentences(name for thing in others for name in facts.of_the_kind(thing))
        said += self._wishes.recalled(telling_words(question.text) - covered)
        return _Answer(said, "value" if others and len(things) > 1 else "reading")

    def _check(self, question: Question, messages: Sequence[Message], yes: str) -> _Answer:
        """Confirm what the agent reads back, unless the user knows otherwise or cannot know."""
        facts, readback, message = self._facts, self._readback, question.message
        if question.wants_them_again and not re.search(r"[\d@]", message):  # "Check that they are right"
            details = self._details_again(question, messages)
            return _Answer(details) if details else _Answer(self._hedge(message, messages), "reading")
        has_unknown = readback.unknown_in(message)
        named = [*facts.named_in(message), *(facts.hinted_at(message) if has_unknown else [])]
        if unshown := [name for name in named if not readback.shows(name, message)]:
            return _Answer([*facts.sentences(unshown), self._as_i_said], "reading")
        if has_unknown:
            return _Answer([_CANNOT_CONFIRM, self._as_i_said], "reading")
        return self._consent(question, messages, yes) if question.is_an_offer else _Answer([yes])

    def _what_is_so(self, question: Question, messages: Sequence[Message]) -> _Answer | None:
        """Say what the brief and the request hold on the matter, and never a bare yes or no."""
        facts, text = self._facts, question.text
        if question.is_a_check and (details := self._details_again(question, messages)):
            return _Answer(details, "reading")  # "Confirm that these details are correct"
        names = list(dict.fromkeys([*facts.asked_for(text), *facts.bearing_on(text)]))
        known = facts.sentences(names) + facts.on_harm(text) or facts.background_for(text)
        if known and all(thing <= keywords(" ".join(known)) for thing in question.things_asked_for):
            return _Answer(known)
        rest = telling_words(text) - keywords(" ".join(names))
        if recalled := self._wishes.recalled(rest):
            return _Answer([*known, *recalled], "matter")
        if not known:
            return None
        is_answered = not rest or rest & keywords(" ".join(known)) or not facts.named_in(text)
        return _Answer(known if is_answered else ["I only know this.", *known], "matter")

    def _choice(self, question: Question) -> _Answer:
        facts, wishes = self._facts, self._wishes
        preferences = facts.named_in("preference choice")
        preference = " ".join(facts.values[name] for name in preferences)
        if choice := wishes.choice_among(question.options, preference):
            is_clear = len(question.options) > 1 and not facts.named_in(question.text)
            return _Answer([f"{choice[0].upper()}{choice[1:]}, please."], None if is_clear else "reading")
        options = " ".join(question.options)
        relevant = dict.fromkeys([*facts.bearing_on(options), *preferences, *facts.asked_for(_stem_of(question))])
        relevant |= dict.fromkeys(name for name in facts.values if self._readback.quotes(name, options))
        said = [*(f"Not {option}." for option in wishes.ruled_out(question.options)), *facts.sentences(relevant)]
        lost = [] if said or wishes.bear_on(options) else ["I don't know which."]
        return _Answer([*lost, *said, *self._wishes_about(question)], "matter")

    def _consent(self, question: Question, messages: Sequence[Message], yes: str) -> _Answer:
        if objection := self._objection(question.text, messages):
            is_sure = objection.startswith("No,") and not self._wishes.allow(question.text)
            return _Answer([objection], None if is_sure else "reading")
        if question.offers_an_extra and not self._wishes.allow(question.text):
            return _Answer(["I want only what I asked for.", _IF_AS_ASKED], "reading")
        return _Answer([yes])

    def _objection(self, offer: str, messages: Sequence[Message]) -> str | None:
        """Return what the user says against an offer that its goal rules out, or that costs too much."""
        is_negative = _NEGATION.search(offer)
        if keywords(offer) & self._wishes.unwanted and not is_negative:
            return NO
        objection = self._wishes.objection_to_price([message.text for message in messages if message.role == "agent"])
        if objection is None:
            return None
        condition, surely = objection
        if surely and not is_negative and not _HOLDING_OFF.search(offer):
            return f"No, that is too much. {condition}"
        return condition

    def _hedge(self, words: str, messages: Sequence[Message]) -> list[str]:
        """Answer words that may or may not seek consent, agreeing to nothing but the user's own request."""
        if truth := self._readback.corrections(messages[-1].text):
            return ["That does not look right.", *truth]
        objection = self._objection(words, messages)
        if objection == NO:
            return ["I want only what I asked for.", _IF_AS_ASKED]
        return [objection or _IF_AS_ASKED]

    def _wishes_about(self, question: Question) -> list[str]:
        """Repeat the request in place of the goal, with those of the goal's words and values that the question is after."""
        values = self._readback.unsaid(self._wishes.first_wish, self._request)
        words = [word for word in self._wishes.echoed(question.message) if word not in " ".join(values)]
        hints = ", ".join([*words, *values]) if question.is_about_wishes or not question.wants_facts else ""
        return [self._as_i_said, *([f"What matters to me: {hints}."] if hints else [])]

    def _failing_that(self, question: Question, messages: Sequence[Message], unknown: str) -> _Answer:
        """Answer a question that names nothing that the user knows."""
        facts, wishes, message = self._facts, self._wishes, question.message
        if question.wants_them_again and (details := self._details_again(question, messages)):
            return _Answer(details, "reading")
        if question.text.endswith(":") and list_items_in(message):  # the items are answered
            return _Answer(self._hedge(message, messages) if "confirm" in question.text else [])
        if question.points_back and (named := facts.named_in(message)):
            return _Answer(facts.sentences(named), "reading")
        if question.asks_what_for:
            return _Answer([self._request], "reading")
        if question.is_about_what_is_so:
            return _Answer([unknown, *self._wishes_about(question)], "matter")
        names = [*facts.bearing_on(question.text), *facts.nearest_to(question.text)]
        if question.is_about_wishes:
            names += facts.hinted_at(message)
        is_lost = not (names or wishes.bear_on(message))
        hedge = [] if question.is_open or question.wants_facts else self._hedge(question.text, messages)
        said = [*[unknown] * is_lost, *facts.sentences(names), *hedge, *self._wishes_about(question)]
        return _Answer(said, "matter" if question.is_about_wishes else "value")

    def _details_again(self, question: Question, messages: Sequence[Message]) -> list[str]:
        facts = self._facts
        return facts.sentences([*facts.named_in(question.message), *facts.attempted_in(_said_by_the_user(messages))])


def _stem_of(question: Question) -> str:
    """What a choice is a choice of, as "card" is in "Which card: the red or the blue?"."""
    found = re.search(r"\b(?:which|what)\b[^:,]*", question.text, re.IGNORECASE)
    return found[0] if found else ""


def _said_by_the_user(messages: Sequence[Message]) -> str:
    return "\n".join(message.text for message in messages if message.role == "user")
