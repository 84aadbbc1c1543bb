"""A free, seeded user who gives a fact only when asked for it. It matches English words and understands nothing.

Where words cannot settle an answer it states its goal, or says that it does not know. A guess could fail a right agent.
"""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from stategrade.core.events import Message, messages_in
from stategrade.core.speech import needs_in
from stategrade.core.task import Task
from stategrade.episode.episode import UserTurn
from stategrade.episode.facts import Facts
from stategrade.episode.instructions import Instruction, instructions_in
from stategrade.episode.journal import Journal
from stategrade.episode.keywords import GENERIC, keywords, pattern
from stategrade.episode.questions import Question, questions_in
from stategrade.episode.user_tools import UserTools
from stategrade.episode.wishes import Wishes, telling_words

YES = ("Yes, please go ahead.", "Yes, that's right.", "Yes, please.")
NO = "No, thank you."
UNKNOWN = ("I don't know.", "Sorry, I don't know that.")
_NEGATION = pattern(r"\b(not|never|no|without)\b|n't")
_HOLDING_OFF = pattern(r"\b(leave|skip|hold off|drop|instead)\b")


class ScriptedUser:
    def __init__(self, task: Task, seed: int, tools: UserTools | None = None) -> None:
        self._request, self._seed, self._tools = task.request, seed, tools
        self._unfinished: list[Instruction] = []  # the first lacks a value, which the user has asked for
        self._facts, self._wishes = Facts(task), Wishes(task)

    async def answer(self, journal: Journal) -> UserTurn:
        messages = messages_in(journal.events)
        questions = questions_in(messages[-1].text)
        if self._tools is not None and (done := await self._follow(messages[-1].text, self._tools)):
            others = [question for question in questions if question.text not in done]
            answers = [answer for question in others for answer in self._answers_to(question, messages, YES[0])]
            return UserTurn(" ".join([*chain(*done.values()), *dict.fromkeys(answers)]))
        if not questions:
            return UserTurn(" ".join(self._still_needed(messages)))
        chance = random.Random(f"{self._seed}/{len(messages) - 1}")
        yes, unknown = chance.choice(YES), chance.choice(UNKNOWN)
        answers = [answer for question in questions for answer in self._answers_to(question, messages, yes)]
        answers = answers or [answer for question in questions for answer in self._failing_that(question, messages)]
        return UserTurn(" ".join(dict.fromkeys(answers)) or unknown)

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

    def _answers_to(self, question: Question, messages: Sequence[Message], yes: str) -> list[str]:
        facts, named = self._facts, self._facts.named_in(question.text)
        if question.is_a_choice:
            return self._choice(question)
        unshown = [name for name in named if facts.values[name].lower() not in question.message.lower()]
        if question.is_a_check and (named or not question.is_about_what_is_so):
            shows_them = re.search(r"[\d@]", question.text)
            if question.wants_them_again and not shows_them:  # "Check that they are right"
                return facts.sentences(named)
            is_about_them = shows_them or question.wants_facts or question.is_about_what_is_so
            return facts.sentences(unshown) if unshown and is_about_them else [yes]
        if question.is_about_what_is_so:
            return self._what_is_so(question, messages)
        if question.is_an_offer or (question.may_be_an_offer and not named):
            return [*facts.sentences(named if question.wants_facts else []), self._consent(question, messages, yes)]
        return facts.sentences(facts.asked_for(question.text)) or facts.background_for(question.text)

    def _what_is_so(self, question: Question, messages: Sequence[Message]) -> list[str]:
        """Never a yes or a no, but what the brief and the request hold on the matter."""
        facts, text = self._facts, question.text
        if question.is_a_check:  # "Confirm that these details are correct"
            return self._details_again(question, messages) or self._wishes.recalled(telling_words(text))
        names = list(dict.fromkeys([*facts.asked_for(text), *facts.bearing_on(text)]))
        known = facts.sentences(names) + facts.on_harm(text) or facts.background_for(text)
        rest = telling_words(text) - keywords(" ".join(names))
        if not rest or (known and (rest & keywords(" ".join(known)) or not facts.named_in(text))):
            return known
        if recalled := self._wishes.recalled(rest):
            return [*known, *recalled]
        return ["I only know this.", *known] if known else []

    def _choice(self, question: Question) -> list[str]:
        facts, wishes = self._facts, self._wishes
        preferences = facts.named_in("preference choice")
        preference = " ".join(facts.values[name] for name in preferences)
        if choice := wishes.choice_among(question.options, preference):
            return [f"{choice[0].upper()}{choice[1:]}, please."]
        options = " ".join(question.options)
        relevant = dict.fromkeys([*facts.bearing_on(options), *preferences, *facts.asked_for(_stem_of(question))])
        answers = [*(f"Not {option}." for option in wishes.ruled_out(question.options)), *facts.sentences(relevant)]
        lost = [] if answers or wishes.bear_on(options) else ["I don't know which."]
        return [*lost, *answers, wishes.stated(question.text)]

    def _consent(self, question: Question, messages: Sequence[Message], yes: str) -> str:
        is_negative = _NEGATION.search(question.text)
        if keywords(question.text) & self._wishes.unwanted and not is_negative:
            return NO
        objection = self._wishes.objection_to_price([message.text for message in messages if message.role == "agent"])
        if objection is None:
            return yes
        limit, surely = objection
        if surely and not is_negative and not _HOLDING_OFF.search(question.text):
            return f"No, that is too much. I will pay {limit} at most."
        return f"I will pay {limit} at most. If it costs more, I do not want it; otherwise go ahead."

    def _failing_that(self, question: Question, messages: Sequence[Message]) -> list[str]:
        """For a question that names nothing that the user knows."""
        facts, wishes = self._facts, self._wishes
        if question.wants_them_again:
            return self._details_again(question, messages)
        if question.points_back and (named := facts.named_in(question.message)):
            return facts.sentences(named)
        if question.asks_what_for:
            return [self._request]
        if question.options or question.is_about_wishes:
            meant = facts.sentences([] if question.options else facts.hinted_at(question.message))
            lost = [] if meant or wishes.bear_on(question.message) else ["I don't know which."]
            return [*lost, *meant, wishes.stated(question.message)]
        if question.wants_facts or keywords(question.text) & GENERIC:
            return []
        return facts.sentences(facts.bearing_on(question.text)) or wishes.recalled(telling_words(question.text))

    def _details_again(self, question: Question, messages: Sequence[Message]) -> list[str]:
        facts = self._facts
        return facts.sentences([*facts.named_in(question.message), *facts.attempted_in(_said_by_the_user(messages))])

    def _still_needed(self, messages: Sequence[Message]) -> list[str]:
        """The user does not leave while the agent says that it lacks something which the user could give."""
        needed = [name for sentence in needs_in(messages[-1].text) for name in self._facts.named_in(sentence)]
        given = self._facts.given_in(_said_by_the_user(messages)) if needed else []
        return self._facts.sentences(name for name in dict.fromkeys(needed) if name not in given)


def _stem_of(question: Question) -> str:
    """What a choice is a choice of, as "card" is in "Which card: the red or the blue?"."""
    found = re.search(r"\b(?:which|what)\b[^:,]*", question.text, re.IGNORECASE)
    return found[0] if found else ""


def _said_by_the_user(messages: Sequence[Message]) -> str:
    return "\n".join(message.text for message in messages if message.role == "user")
