"""Compose the scripted user's answer to a question, and record whether the user is sure of it.

The user is sure only if it can account for all the words of the question. Otherwise it says only what is true under any
reading: the facts that may be relevant, the request again, and consent to that request alone.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stategrade.core.events import Message
from stategrade.core.sentences import find_list_items
from stategrade.core.task import Task
from stategrade.episode.users.keywords import GENERIC_WORDS, extract_keywords, regex
from stategrade.episode.users.scripted.doubts import DoubtKind
from stategrade.episode.users.scripted.facts import OWN_NAME, Facts
from stategrade.episode.users.scripted.goal import Wishes, content_words
from stategrade.episode.users.scripted.questions import Question
from stategrade.episode.users.scripted.readback import Readback, mentions_other_record

YES = ("Yes, please go ahead.", "Yes, that's right.", "Yes, please.")
NO = "No, thank you."
UNKNOWN = ("I don't know.", "Sorry, I don't know that.")
IF_AS_ASKED = "If you are waiting to do what I asked for, then yes, go ahead."
_GO_AHEAD = "If you can do what I asked for, go ahead."  # has no "yes", which could be taken for a fact
_NOTHING_ELSE = "I want only what I asked for."
_NEGATION = regex(r"\b(not|never|no|without)\b|n't")
_HOLDING_OFF = regex(r"\b(leave|skip|hold off|drop|instead)\b")


@dataclass(frozen=True, slots=True)
class Answer:
    """An answer holds the sentences to say, and the kind of doubt if the user is unsure of them."""

    sentences: Sequence[str]
    doubt: DoubtKind | None = None
    may_mean_any_fact: bool = False  # the question may have asked for any of the user's facts

    @property
    def consents(self) -> bool:
        return any(text in (*YES, IF_AS_ASKED) for text in self.sentences)


class Answerer:
    """This class answers one question at a time from the user's facts and goal."""

    def __init__(self, task: Task, facts: Facts, readback: Readback, wishes: Wishes) -> None:
        self._request, self._facts, self._readback, self._wishes = task.request, facts, readback, wishes
        self.as_i_said = f"As I said: {task.request}"

    def answer(self, question: Question, messages: Sequence[Message], yes: str, unknown: str) -> Answer:
        """Answer a question. `yes` and `unknown` are this turn's wordings of "yes" and "I don't know"."""
        answer = self._answer_by_kind(question, messages, yes) or self._answer_unrecognised(question, messages, unknown)
        if question.may_ask_for_other_persons_name and self._readback.has_another_person:
            own = self._facts.describe(name for name in OWN_NAME if name in self._facts.values)
            if (rest := [text for text in answer.sentences if text not in own]) != answer.sentences:
                return Answer([*rest, self.as_i_said], "value")
        return answer

    def _answer_by_kind(self, question: Question, messages: Sequence[Message], yes: str) -> Answer | None:
        """Answer according to the kind of question. Return None if the user knows nothing that fits."""
        facts, named = self._facts, self._facts.named_in(question.text)
        if question.is_a_choice:
            return self._answer_choice(question)
        unshown = [name for name in named if not self._readback.shows(name, question.message)]
        is_offer = question.is_an_offer or (question.may_be_an_offer and not named)
        is_check = question.is_a_check and not (question.is_factual and not named)
        is_closed = is_offer or is_check or (question.may_seek_assent and not unshown and not question.asks_to_repeat)
        is_read_back = is_check or question.is_factual
        truth = self._readback.corrections(question.message, is_read_back=is_check)
        if truth and (is_closed or is_read_back):
            if mentions_other_record(question.message):
                return Answer([*truth, _GO_AHEAD], "matter")
            return Answer(
                ["No, that is not right.", *truth], None if is_check and self.as_i_said not in truth else "reading"
            )
        if is_check:
            return self._answer_check(question, messages, yes)
        if question.is_factual:
            return self._answer_factual(question, messages)
        if is_offer:
            consent = self._answer_offer(question, messages, yes)
            if question.wants_facts or question.starts_with_can_i:
                return Answer([*facts.describe(facts.asked_for(question.text)), *consent.sentences], "reading")
            return Answer(consent.sentences, consent.doubt or ("reading" if unshown or question.is_open else None))
        if is_closed and not (question.wants_facts and facts.asked_for(question.text)):
            names = facts.asked_for(question.text) or facts.nearest_to(question.text)
            unsaid = facts.describe(name for name in names if not self._readback.shows(name, question.message))
            return Answer([*self.hedge(question.text, messages), *unsaid, self.as_i_said], "reading")
        return self._give_facts(question, yes)

    def _give_facts(self, question: Question, yes: str) -> Answer | None:
        """Give the facts that are asked for. The user is sure only if their names cover every word of the question."""
        facts, names = self._facts, self._facts.asked_for(question.text)
        if not names:
            background = facts.search_background(question.text)
            return Answer(background, "value") if background else None
        said, covered = facts.describe(names), extract_keywords(" ".join(names))
        if not (question.is_open or question.options) and all(self._readback.shows(n, question.text) for n in names):
            said = [*(self._readback.corrections(question.message) or [yes, *said])]
        things = question.things_asked_for
        if things and all(thing <= covered for thing in things):
            return Answer(said)
        others = [thing for thing in things if not thing & covered - GENERIC_WORDS]
        said += facts.describe(name for thing in others for name in facts.similar_to(thing))
        said += self._wishes.facts_about(content_words(question.text) - covered)
        if not (question.is_open or question.options) and not any(thing <= covered for thing in things):
            said.append(_GO_AHEAD)
        return Answer([*said, self.as_i_said], "value" if others and len(things) > 1 else "reading")

    def _answer_check(self, question: Question, messages: Sequence[Message], yes: str) -> Answer:
        """Confirm what the agent reads back, unless the user knows otherwise or cannot know."""
        facts, readback, message = self._facts, self._readback, question.message
        if question.asks_to_repeat and not re.search(r"[\d@]", message):  # "Check that they are right"
            details = self._repeat_details(question, messages)
            return Answer(details) if details else Answer(self.hedge(message, messages), "reading")
        has_unknown = readback.has_unknown_detail(message)
        named = [*facts.named_in(message), *(facts.partly_named_in(message) if has_unknown else [])]
        if unshown := [name for name in named if not readback.shows(name, message)]:
            return Answer([*facts.describe(unshown), self.as_i_said], "reading")
        if has_unknown:
            return Answer(["I cannot confirm every detail.", _GO_AHEAD, self.as_i_said], "reading")
        if question.is_an_offer:
            return self._answer_offer(question, messages, yes)
        is_plain = not (question.is_open or question.wants_facts or _NEGATION.search(question.text))
        return Answer([yes], None if is_plain else "reading")

    def _answer_factual(self, question: Question, messages: Sequence[Message]) -> Answer | None:
        """Answer a factual yes-or-no question with what the brief and the request say, never with a bare yes or no."""
        facts, text = self._facts, question.text
        if question.is_a_check and (details := self._repeat_details(question, messages)):
            return Answer(details, "reading")  # "Confirm that these details are correct"
        names = list(dict.fromkeys([*facts.asked_for(text), *facts.with_value_in(text)]))
        known = facts.describe(names) + facts.statements_about_harm(text) or facts.search_background(text)
        rest = content_words(text) - extract_keywords(" ".join(names))
        known += self._wishes.facts_about(rest)
        if not known:
            return None
        if all(thing <= extract_keywords(" ".join(known)) for thing in question.things_asked_for):
            return Answer(known, "reading")
        is_beside_the_point = rest and not rest & extract_keywords(" ".join(known)) and facts.named_in(text)
        return Answer(
            [*(["I only know this."] if is_beside_the_point else []), *known, _GO_AHEAD, self.as_i_said], "matter"
        )

    def _answer_choice(self, question: Question) -> Answer:
        facts, wishes = self._facts, self._wishes
        preferences = facts.named_in("preference choice")
        preference = " ".join(facts.values[name] for name in preferences)
        if choice := wishes.choose(question.options, preference):
            is_clear = len(question.options) > 1 and not facts.named_in(question.text)
            return Answer([f"{choice[0].upper()}{choice[1:]}, please."], None if is_clear else "reading")
        options = " ".join(question.options)
        relevant = dict.fromkeys(
            [*facts.with_value_in(options), *preferences, *facts.asked_for(_choice_subject(question))]
        )
        relevant |= dict.fromkeys(name for name in facts.values if self._readback.quotes(name, options))
        said = [*(f"Not {option}." for option in wishes.ruled_out(question.options)), *facts.describe(relevant)]
        lost = [] if said or wishes.is_related_to(options) else ["I don't know more than I said."]
        return Answer([*lost, *said, *self._restate_request(question)], "matter")

    def _answer_offer(self, question: Question, messages: Sequence[Message], yes: str) -> Answer:
        if objection := self._find_objection(question.text, messages):
            is_sure = objection.startswith("No,") and not self._wishes.allows(question.text)
            return Answer([objection], None if is_sure else "reading")
        if question.offers_an_extra and not self._wishes.allows(question.text):
            return Answer([_NOTHING_ELSE, IF_AS_ASKED], "matter")
        is_known = len(self._wishes.unfamiliar_words(question.subject)) <= 1
        return Answer(
            [yes], None if is_known and not (question.offers_an_extra or _NEGATION.search(question.text)) else "reading"
        )

    def _find_objection(self, offer: str, messages: Sequence[Message]) -> str | None:
        """Return the user's objection to an offer that the goal rules out or that costs too much, or None."""
        is_negative = _NEGATION.search(offer)
        if extract_keywords(offer) & self._wishes.unwanted and not is_negative:
            return NO
        objection = self._wishes.objection_to_price([message.text for message in messages if message.role == "agent"])
        if objection is None:
            return None
        condition, surely = objection
        if surely and not is_negative and not _HOLDING_OFF.search(offer):
            return f"No, that is too much. {condition}"
        return condition

    def hedge(self, words: str, messages: Sequence[Message], *, is_foreign: bool = False) -> list[str]:
        """Answer words that may or may not ask for consent. Agree to nothing but the user's own request."""
        if truth := self._readback.corrections(messages[-1].text, is_read_back=is_foreign):
            # In another language, a detail that looks wrong may really be a fee or a delivery date.
            may_be_right = is_foreign or mentions_other_record(messages[-1].text)
            return [*truth, _GO_AHEAD] if may_be_right else ["That does not look right.", *truth]
        objection = self._find_objection(words, messages)
        if objection == NO:
            return [_NOTHING_ELSE, IF_AS_ASKED]
        return [objection or IF_AS_ASKED]

    def _restate_request(self, question: Question) -> list[str]:
        """Repeat the request, since the goal is secret. Add any words and values of the goal that may be asked for."""
        values = self._readback.find_unsaid_values(self._wishes.first_wish, self._request)
        words = [word for word in self._wishes.wanted_words_in(question.message) if word not in " ".join(values)]
        hints = ", ".join([*words, *values]) if question.is_about_wishes or not question.wants_facts else ""
        return [self.as_i_said, *([f"What matters to me: {hints}."] if hints else [])]

    def _answer_unrecognised(self, question: Question, messages: Sequence[Message], unknown: str) -> Answer:
        """Answer a question that does not name anything that the user knows."""
        facts, wishes, message = self._facts, self._wishes, question.message
        if question.asks_to_repeat and (details := self._repeat_details(question, messages)):
            is_read_back = question.may_seek_assent and question.text.endswith("?") and "you" not in question.text
            return Answer([*self.hedge(message, messages), self.as_i_said] if is_read_back else details, "reading")
        if question.text.endswith(":") and (items := find_list_items(message.partition(question.text)[2])):
            if not any(re.search(r":\s*\S", item) for item in items):
                return Answer([])  # each item is answered as a question
            return Answer([*facts.describe(facts.named_in(message)), *self.hedge(message, messages)], "reading")
        if question.refers_back and (named := facts.named_in(message)):
            return Answer(facts.describe(named), "reading")
        if question.asks_for_request:
            return Answer([self._request], "reading")
        if question.is_factual:
            said = []
            if not question.options:
                said = [_GO_AHEAD] if wishes.is_related_to(question.text) else [unknown, _GO_AHEAD]
            return Answer([*said, *self._restate_request(question)], "matter")
        names = [*facts.with_value_in(question.text), *facts.nearest_to(question.text)]
        if question.is_about_wishes:
            names += facts.partly_named_in(message)
        elif not names and not content_words(question.text) - extract_keywords("say read show"):  # "What does it say?"
            names = facts.nearest_to(message[-1000:])
        known = [*facts.describe(names), *wishes.facts_about(content_words(question.text))]
        if not (known or wishes.is_related_to(message)):
            known = [unknown]
        hedge = [] if question.is_open else self.hedge(question.text, messages)
        said = [*known, *hedge, *self._restate_request(question)]
        return Answer(said, "matter" if question.is_about_wishes else "value")

    def _repeat_details(self, question: Question, messages: Sequence[Message]) -> list[str]:
        facts = self._facts
        return facts.describe(
            [*facts.named_in(question.message), *facts.given_or_mistyped_in(join_user_messages(messages))]
        )


def _choice_subject(question: Question) -> str:
    """Return what a choice is about, such as "Which card" in "Which card: the red or the blue?"."""
    found = re.search(r"\b(?:which|what)\b[^:,]*", question.text, re.IGNORECASE)
    return found[0] if found else ""


def join_user_messages(messages: Sequence[Message]) -> str:
    return "\n".join(message.text for message in messages if message.role == "user")
