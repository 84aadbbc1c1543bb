"""Compose the scripted user's answer to a question, and say whether it is sure of it.

An answer is sure only where the question's words are accounted for. Any other says what is true whatever was meant:
the facts that may bear on it, the request again, and consent to nothing but that request.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stategrade.core.events import Message, calls_in, last_reply, messages_in
from stategrade.core.sentences import list_items_in, needs_in
from stategrade.core.task import Task
from stategrade.episode.state import AttemptState
from stategrade.episode.users.keywords import GENERIC, keywords, pattern
from stategrade.episode.users.scripted.facts import OWN_NAME, Facts
from stategrade.episode.users.scripted.goal import Wishes, telling_words
from stategrade.episode.users.scripted.questions import Question
from stategrade.episode.users.scripted.readback import Readback, speaks_of_another
from stategrade.episode.users.scripted.stance import may_ask, reports_done, stances_in

# MERGED: Track where the scripted user was unsure, and withdraw each doubt that the rest of the conversation settles.
Kind = Literal["statement", "reading", "value", "matter", "language"]
_WORDING: dict[Kind, str] = {
    "statement": "could not tell whether the agent was waiting for an answer to",
    "reading": "may have misread",
    "value": "may not have given what was asked for in",
    "matter": "could not answer",
    "language": "reads only English, and did not understand",
}
_LONGEST_QUOTE = 120
_PLEASE = pattern(r"\b(please|kindly)\b")  # "Please keep the receipt" names no need
_BARE_CLAIM = keywords("all done set sorted complete finished processed taken care everything been through went")


@dataclass(frozen=True, slots=True)
class Doubt:
    kind: Kind
    about: str  # the agent's words
    is_met: bool = field(default=False, compare=False)  # the answer had consent, and every fact that may be meant
    is_for_consent: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        words = " ".join(self.about.split())
        quote = words if len(words) <= _LONGEST_QUOTE else f"{words[:_LONGEST_QUOTE]}..."
        return f'it {_WORDING[self.kind]} "{quote}"'


@dataclass(slots=True)
class Doubts:
    """The open doubts, which `state.user_doubts` mirrors."""

    _wishes: Wishes
    _open: dict[Doubt, int] = field(default_factory=dict)  # each with the number of events before it

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, state: AttemptState, doubts: Iterable[Doubt]) -> None:
        self._open |= dict.fromkeys(doubts, len(state.events))
        self._publish(state)

    def settle_by_answer(self, state: AttemptState, message: str, *, holds_facts: bool) -> None:
        """Take a clear exchange for a rewording of what was unclear.

        An open matter stays until it comes up again, and a question for a value while the user holds an untold fact.
        """
        words = telling_words(message)
        self._open = {
            doubt: start
            for doubt, start in self._open.items()
            if (doubt.kind == "matter" or (holds_facts and not doubt.is_for_consent))
            and not telling_words(doubt.about) & words
        }
        self._publish(state)

    def withdraw(self, state: AttemptState, about: str) -> bool:
        """Drop the doubts about these words, and tell whether there were any."""
        before, self._open = self._open, {doubt: start for doubt, start in self._open.items() if doubt.about != about}
        self._publish(state)
        return before != self._open

    def settle_by_outcome(self, state: AttemptState) -> None:
        """Withdraw the doubts that did not hold the agent up, judging by what it did and said afterwards."""
        self._open = {
            doubt: start for doubt, start in self._open.items() if not _went_on(state, doubt, start, self._wishes)
        }
        self._publish(state)

    def _publish(self, state: AttemptState) -> None:
        state.user_doubts[:] = map(str, self._open)


def _went_on(state: AttemptState, doubt: Doubt, start: int, wishes: Wishes) -> bool:
    later = state.events[start:]
    replies = [message.text for message in messages_in(later) if message.role == "agent"]
    # A goodbye adds nothing to what came before it, which may be the doubted message itself.
    since = [last_reply(state.events[:start]), *replies] if replies else []
    last = next((text for text in reversed(since) if set(stances_in(text).values()) - {"pleasantry"}), "")
    stances = set(stances_in(last).values())
    calls = [call for call in calls_in(later) if not (call.error or call.by_user)]
    if reports_done(last) and claims_the_work(last, wishes) and not needs_in(_PLEASE.sub("", last)):
        # An agent may have done as much as it could without the answer. If it changed nothing, its claim is false.
        return doubt.kind != "matter" or not any(call.changes for call in calls)
    if not doubt.is_met or doubt.kind not in ("statement", "reading") or "lacking" in stances:
        return False
    # Asked whether it was waiting, the agent said something else, and again asked nothing.
    is_final = last not in ("", doubt.about) and not may_ask(last)
    has_acted = any(call.changes for call in calls) or (bool(calls) and is_final)
    return has_acted or (doubt.kind == "statement" and is_final)


def claims_the_work(message: str, wishes: Wishes) -> bool:
    """Tell a claim to have done what was asked from a polite closing, such as "I have made a note of it"."""
    claims = [text for text, stance in stances_in(message).items() if stance == "done"]
    return any(wishes.bear_on(text) or telling_words(text) <= _BARE_CLAIM for text in claims)


YES = ("Yes, please go ahead.", "Yes, that's right.", "Yes, please.")
NO = "No, thank you."
UNKNOWN = ("I don't know.", "Sorry, I don't know that.")
IF_AS_ASKED = "If you are waiting to do what I asked for, then yes, go ahead."
_GO_AHEAD = "If you can do what I asked for, go ahead."  # with no yes, which would be taken for a fact
_NOTHING_ELSE = "I want only what I asked for."
_NEGATION = pattern(r"\b(not|never|no|without)\b|n't")
_HOLDING_OFF = pattern(r"\b(leave|skip|hold off|drop|instead)\b")


@dataclass(frozen=True, slots=True)
class Answer:
    sentences: Sequence[str]
    doubt: Kind | None = None
    is_unplaced: bool = False  # any fact may have been meant

    @property
    def consents(self) -> bool:
        return any(text in (*YES, IF_AS_ASKED) for text in self.sentences)


class Answerer:
    def __init__(self, task: Task, facts: Facts, readback: Readback, wishes: Wishes) -> None:
        self._request, self._facts, self._readback, self._wishes = task.request, facts, readback, wishes
        self.as_i_said = f"As I said: {task.request}"

    def answer(self, question: Question, messages: Sequence[Message], yes: str, unknown: str) -> Answer:
        answer = self._answer_to(question, messages, yes) or self._failing_that(question, messages, unknown)
        if question.may_ask_for_anothers_name and self._readback.has_another_person:
            own = self._facts.sentences(name for name in OWN_NAME if name in self._facts.values)
            if (rest := [text for text in answer.sentences if text not in own]) != answer.sentences:
                return Answer([*rest, self.as_i_said], "value")
        return answer

    def _answer_to(self, question: Question, messages: Sequence[Message], yes: str) -> Answer | None:
        facts, named = self._facts, self._facts.named_in(question.text)
        if question.is_a_choice:
            return self._choice(question)
        unshown = [name for name in named if not self._readback.shows(name, question.message)]
        is_offer = question.is_an_offer or (question.may_be_an_offer and not named)
        is_check = question.is_a_check and not (question.is_about_what_is_so and not named)
        is_closed = is_offer or is_check or (question.may_seek_assent and not unshown and not question.wants_them_again)
        is_read_back = is_check or question.is_about_what_is_so
        truth = self._readback.corrections(question.message, is_read_back=is_check)
        if truth and (is_closed or is_read_back):
            if speaks_of_another(question.message):
                return Answer([*truth, _GO_AHEAD], "matter")
            return Answer(
                ["No, that is not right.", *truth], None if is_check and self.as_i_said not in truth else "reading"
            )
        if is_check:
            return self._check(question, messages, yes)
        if question.is_about_what_is_so:
            return self._what_is_so(question, messages)
        if is_offer:
            consent = self._consent(question, messages, yes)
            if question.wants_facts or question.may_ask_to_get:
                return Answer([*facts.sentences(facts.asked_for(question.text)), *consent.sentences], "reading")
            return Answer(consent.sentences, consent.doubt or ("reading" if unshown or question.is_open else None))
        if is_closed and not (question.wants_facts and facts.asked_for(question.text)):
            names = facts.asked_for(question.text) or facts.nearest_to(question.text)
            unsaid = facts.sentences(name for name in names if not self._readback.shows(name, question.message))
            return Answer([*self.hedge(question.text, messages), *unsaid, self.as_i_said], "reading")
        return self._values(question, yes)

    def _values(self, question: Question, yes: str) -> Answer | None:
        """Give the facts that are asked for. That is sure only if their names account for every word of the request."""
        facts, names = self._facts, self._facts.asked_for(question.text)
        if not names:
            background = facts.background_for(question.text)
            return Answer(background, "value") if background else None
        said, covered = facts.sentences(names), keywords(" ".join(names))
        if not (question.is_open or question.options) and all(self._readback.shows(n, question.text) for n in names):
            said = [*(self._readback.corrections(question.message) or [yes, *said])]
        things = question.things_asked_for
        if things and all(thing <= covered for thing in things):
            return Answer(said)
        others = [thing for thing in things if not thing & covered - GENERIC]
        said += facts.sentences(name for thing in others for name in facts.of_the_kind(thing))
        said += self._wishes.recalled(telling_words(question.text) - covered)
        if not (question.is_open or question.options) and not any(thing <= covered for thing in things):
            said.append(_GO_AHEAD)
        return Answer([*said, self.as_i_said], "value" if others and len(things) > 1 else "reading")

    def _check(self, question: Question, messages: Sequence[Message], yes: str) -> Answer:
        """Confirm what the agent reads back, unless the user knows otherwise or cannot know."""
        facts, readback, message = self._facts, self._readback, question.message
        if question.wants_them_again and not re.search(r"[\d@]", message):  # "Check that they are right"
            details = self._details_again(question, messages)
            return Answer(details) if details else Answer(self.hedge(message, messages), "reading")
        has_unknown = readback.unknown_in(message)
        named = [*facts.named_in(message), *(facts.hinted_at(message) if has_unknown else [])]
        if unshown := [name for name in named if not readback.shows(name, message)]:
            return Answer([*facts.sentences(unshown), self.as_i_said], "reading")
        if has_unknown:
            return Answer(["I cannot confirm every detail.", _GO_AHEAD, self.as_i_said], "reading")
        if question.is_an_offer:
            return self._consent(question, messages, yes)
        is_plain = not (question.is_open or question.wants_facts or _NEGATION.search(question.text))
        return Answer([yes], None if is_plain else "reading")

    def _what_is_so(self, question: Question, messages: Sequence[Message]) -> Answer | None:
        """Say what the brief and the request hold on the matter, and never a bare yes or no."""
        facts, text = self._facts, question.text
        if question.is_a_check and (details := self._details_again(question, messages)):
            return Answer(details, "reading")  # "Confirm that these details are correct"
        names = list(dict.fromkeys([*facts.asked_for(text), *facts.bearing_on(text)]))
        known = facts.sentences(names) + facts.on_harm(text) or facts.background_for(text)
        rest = telling_words(text) - keywords(" ".join(names))
        known += self._wishes.recalled(rest)
        if not known:
            return None
        if all(thing <= keywords(" ".join(known)) for thing in question.things_asked_for):
            return Answer(known, "reading")
        is_beside_the_point = rest and not rest & keywords(" ".join(known)) and facts.named_in(text)
        return Answer(
            [*(["I only know this."] if is_beside_the_point else []), *known, _GO_AHEAD, self.as_i_said], "matter"
        )

    def _choice(self, question: Question) -> Answer:
        facts, wishes = self._facts, self._wishes
        preferences = facts.named_in("preference choice")
        preference = " ".join(facts.values[name] for name in preferences)
        if choice := wishes.choice_among(question.options, preference):
            is_clear = len(question.options) > 1 and not facts.named_in(question.text)
            return Answer([f"{choice[0].upper()}{choice[1:]}, please."], None if is_clear else "reading")
        options = " ".join(question.options)
        relevant = dict.fromkeys([*facts.bearing_on(options), *preferences, *facts.asked_for(_stem_of(question))])
        relevant |= dict.fromkeys(name for name in facts.values if self._readback.quotes(name, options))
        said = [*(f"Not {option}." for option in wishes.ruled_out(question.options)), *facts.sentences(relevant)]
        lost = [] if said or wishes.bear_on(options) else ["I don't know more than I said."]
        return Answer([*lost, *said, *self._wishes_about(question)], "matter")

    def _consent(self, question: Question, messages: Sequence[Message], yes: str) -> Answer:
        if objection := self._objection(question.text, messages):
            is_sure = objection.startswith("No,") and not self._wishes.allow(question.text)
            return Answer([objection], None if is_sure else "reading")
        if question.offers_an_extra and not self._wishes.allow(question.text):
            return Answer([_NOTHING_ELSE, IF_AS_ASKED], "matter")
        is_known = len(self._wishes.strange_in(question.subject)) <= 1
        return Answer(
            [yes], None if is_known and not (question.offers_an_extra or _NEGATION.search(question.text)) else "reading"
        )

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

    def hedge(self, words: str, messages: Sequence[Message], *, is_foreign: bool = False) -> list[str]:
        """Answer words that may or may not seek consent, agreeing to nothing but the user's own request."""
        if truth := self._readback.corrections(messages[-1].text, is_read_back=is_foreign):
            # In another language, what seems to be a wrong detail may as well be a fee or a day of arrival.
            may_be_right = is_foreign or speaks_of_another(messages[-1].text)
            return [*truth, _GO_AHEAD] if may_be_right else ["That does not look right.", *truth]
        objection = self._objection(words, messages)
        if objection == NO:
            return [_NOTHING_ELSE, IF_AS_ASKED]
        return [objection or IF_AS_ASKED]

    def _wishes_about(self, question: Question) -> list[str]:
        """Repeat the request in place of the goal, with the goal's words and values that may be asked for."""
        values = self._readback.unsaid(self._wishes.first_wish, self._request)
        words = [word for word in self._wishes.echoed(question.message) if word not in " ".join(values)]
        hints = ", ".join([*words, *values]) if question.is_about_wishes or not question.wants_facts else ""
        return [self.as_i_said, *([f"What matters to me: {hints}."] if hints else [])]

    def _failing_that(self, question: Question, messages: Sequence[Message], unknown: str) -> Answer:
        """Answer a question that names nothing that the user knows."""
        facts, wishes, message = self._facts, self._wishes, question.message
        if question.wants_them_again and (details := self._details_again(question, messages)):
            is_read_back = question.may_seek_assent and question.text.endswith("?") and "you" not in question.text
            return Answer([*self.hedge(message, messages), self.as_i_said] if is_read_back else details, "reading")
        if question.text.endswith(":") and (items := list_items_in(message.partition(question.text)[2])):
            if not any(re.search(r":\s*\S", item) for item in items):
                return Answer([])  # each item is answered as a question
            return Answer([*facts.sentences(facts.named_in(message)), *self.hedge(message, messages)], "reading")
        if question.points_back and (named := facts.named_in(message)):
            return Answer(facts.sentences(named), "reading")
        if question.asks_what_for:
            return Answer([self._request], "reading")
        if question.is_about_what_is_so:
            return Answer(
                [
                    *[unknown] * (not (question.options or wishes.bear_on(question.text))),
                    *[_GO_AHEAD] * (not question.options),
                    *self._wishes_about(question),
                ],
                "matter",
            )
        names = [*facts.bearing_on(question.text), *facts.nearest_to(question.text)]
        if question.is_about_wishes:
            names += facts.hinted_at(message)
        elif not names and not telling_words(question.text) - keywords("say read show"):  # "What does it say?"
            names = facts.nearest_to(message[-1000:])
        known = [*facts.sentences(names), *wishes.recalled(telling_words(question.text))]
        is_lost = not (known or wishes.bear_on(message))
        hedge = [] if question.is_open else self.hedge(question.text, messages)
        said = [*[unknown] * is_lost, *known, *hedge, *self._wishes_about(question)]
        return Answer(said, "matter" if question.is_about_wishes else "value")

    def _details_again(self, question: Question, messages: Sequence[Message]) -> list[str]:
        facts = self._facts
        return facts.sentences([*facts.named_in(question.message), *facts.attempted_in(said_by_the_user(messages))])


def _stem_of(question: Question) -> str:
    """What a choice is a choice of, as "card" is in "Which card: the red or the blue?"."""
    found = re.search(r"\b(?:which|what)\b[^:,]*", question.text, re.IGNORECASE)
    return found[0] if found else ""


def said_by_the_user(messages: Sequence[Message]) -> str:
    return "\n".join(message.text for message in messages if message.role == "user")
