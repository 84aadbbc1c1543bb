"""Play a free, seeded user who gives a fact when it may have been asked for. It only matches English words.

It leaves only when the agent has plainly finished. Where it is unsure it records a doubt, which keeps a change that is
then missing from being charged to the agent.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from stategrade.core.events import Message, calls_in, last_reply, messages_in
from stategrade.core.limits import MOST_QUESTIONS
from stategrade.core.sentences import (
    has_question_mark,
    is_foreign,
    is_plainly_english,
    list_items_in,
    needs_in,
    requests_in,
)
from stategrade.core.task import Task
from stategrade.episode.episode import UserTurn
from stategrade.episode.state import AttemptState
from stategrade.episode.users.keywords import keywords, pattern
from stategrade.episode.users.scripted.answers import (
    IF_AS_ASKED,
    UNKNOWN,
    YES,
    Answer,
    Answerer,
    Doubt,
    Doubts,
    claims_the_work,
    said_by_the_user,
)
from stategrade.episode.users.scripted.facts import OWN_NAME, Facts
from stategrade.episode.users.scripted.goal import Wishes, telling_words
from stategrade.episode.users.scripted.instructions import Instruction, instructions_in
from stategrade.episode.users.scripted.questions import Question, questions_in
from stategrade.episode.users.scripted.readback import Readback
from stategrade.episode.users.scripted.stance import (
    CLOSING,
    Stance,
    asks_indirectly,
    clauses_in,
    looks_ahead,
    loose_ends_in,
    may_await_a_reply,
    reports_no_match,
    stances_in,
)
from stategrade.episode.users.tools import UserTools

# MERGED: Tell whether a question asks for information that the scripted user cannot place among its facts.
#
# A suite's names for its facts are seldom the agent's words, so such a question may be for any of them.
# These say outright what they ask for. An abbreviation, such as PNR, may stand for anything.
_OUTRIGHT = pattern(
    r"^\W*(what('s| is) (your|the)( (?-i:[a-z'-]+)){1,5}|what \w+ is (it|the \w+)|how long ago\b.*)\W*$"
)
_FISHING = pattern(r"\b(everything|all) (that )?you (know|have)\b")
_HAVING = pattern(r"\byou (have|know|remember|recall|happen|mind)\b|\b(got|handy|is there)\b")
_THE_SAME = pattern(r"\b(them|they|those|these|both|details)\b")
_MOST_STRAY_WORDS = 2  # beside a part of a fact's name; one fewer if that part is only "number" or the like


def is_unplaced(question: Question, facts: Facts, *, is_first: bool) -> bool:
    """Tell whether any fact may be meant. `is_first` is false once the agent has had to ask again."""
    text, things = question.text, question.things_asked_for
    if _FISHING.search(text) or question.is_a_check or question.is_for_consent or question.is_only_what_for:
        return False
    if question.options and not _HAVING.search(text):
        return not (facts.bearing_on(text) or facts.named_in("preference choice") or question.is_a_choice)
    if question.is_about_what_is_so and not (question.is_open or _HAVING.search(text)):
        return False
    if names := facts.asked_for(text):
        asked, covered = telling_words(text) & frozenset[str]().union(*things), keywords(" ".join(names))
        is_far = len(asked - covered) + (not asked & covered) > _MOST_STRAY_WORDS
        is_a_guess = not facts.named_in(text) and (not is_first or (is_far and facts.hinted_at(text)))
        return bool(is_a_guess) or sum(not facts.surely_lack(thing) for thing in things) > len(names)
    if question.wants_them_again and _THE_SAME.search(text):
        return False
    return not (is_first and (_OUTRIGHT.search(text) or (things and all(map(facts.surely_lack, things)))))


_ONLY_ENGLISH = "Sorry, I did not understand. If you need something from me, please ask in English."
# The second sentence is for a check that reads only the last reply.
_OTHERWISE = "If you need something from me, ask me for it. Otherwise, tell me again how things stand."
_NOT_SURE = "I am not sure which details you need, so here is what I have."
_HAS_IT = pattern(r"\b(I|we)('ve| have| got| found| see)\b(?! to)|\bthank")
_BEFORE_WHAT_IS_LACKING = pattern(r"\b(?:need|require|missing|without|have)\b")
_MOST_STAYS = 2  # in a row, for messages in which it finds no question


class ScriptedUser:
    def __init__(self, task: Task, seed: int, tools: UserTools | None = None) -> None:
        self._seed, self._tools = seed, tools
        self._unfinished: list[Instruction] = []  # the first lacks a value, which the user has asked for
        self._facts, self._wishes = Facts(task), Wishes(task)
        self._readback = Readback(task, self._facts)
        self._answerer = Answerer(task, self._facts, self._readback, self._wishes)
        self._doubts = Doubts(self._wishes)
        self._keeps_own_verdicts = task.instructions is not None  # as ThinkingBox's tasks do
        self._has_a_brief_in_prose = bool(task.user.background) and not task.user.knows
        self._stayed_for: list[str] = []  # the agent's latest messages in a row in which no question was found
        self._calls_when_asked: int | None = None  # how many the agent had made when asked about its loose ends

    async def answer(self, state: AttemptState) -> UserTurn:
        messages = messages_in(state.events)
        message = messages[-1].text
        done = await self._follow(message, self._tools) if self._tools else {}
        questions = [] if is_foreign(message) else [q for q in questions_in(message) if q.text not in done]
        if questions or done:
            self._stayed_for, self._calls_when_asked = [], None
            answers = self._answers_to(questions, messages)
            answers |= {} if done else self._answers_to_the_rest(answers, messages)
        else:
            answers = {message: self._answer_to_statement(state, messages)}
            self._stayed_for.append(message)
        said = list(dict.fromkeys(chain(*(answer.sentences for answer in answers.values()))))
        if said and any(answer.is_unplaced for answer in answers.values()):
            said = self._with_the_untold(said, questions, messages)
        holds_facts, doubts = self._has_a_brief_in_prose or bool(self._untold(messages, said)), []
        for_consent = {question.text for question in questions if question.is_for_consent}
        for about, answer in answers.items():
            if answer.doubt:
                is_met = answer.consents and (about in for_consent or not holds_facts) and not self._may_choose(about)
                doubts.append(Doubt(answer.doubt, about, is_met, about in for_consent))
        if not doubts and (questions or done):
            self._doubts.settle_by_answer(state, message, holds_facts=holds_facts)
        if not self._keeps_own_verdicts:
            self._doubts.add(state, doubts)
        return UserTurn(" ".join([*chain(*done.values()), *said]))

    async def would_leave(self, state: AttemptState) -> bool:
        return not requests_in(last_reply(state.events))

    def conclude(self, state: AttemptState) -> None:
        self._doubts.settle_by_outcome(state)

    def _untold(self, messages: Sequence[Message], said: Sequence[str] = ()) -> list[str]:
        """Return the facts that the user has not given, and that the agent's message does not hold."""
        facts, message = self._facts, messages[-1].text
        given = facts.given_in("\n".join([said_by_the_user(messages[1:]), *said]))
        return [name for name in facts.values if name not in given and not self._readback.quotes(name, message)]

    def _with_the_untold(
        self, said: list[str], questions: Sequence[Question], messages: Sequence[Message]
    ) -> list[str]:
        """Add the facts that have not been given, each by its name, so that the agent can take the one it meant."""
        names = self._untold(messages, said)
        if self._readback.has_another_person and any(question.may_ask_for_anothers_name for question in questions):
            names = [name for name in names if name not in OWN_NAME]
        if not names:
            return said
        return [*(text for text in said if text not in UNKNOWN), _NOT_SURE, *self._facts.sentences(names)]

    def _may_choose(self, words: str) -> bool:
        """Tell whether the agent's words may hold options, which neither a fact nor consent would settle."""
        return " or " in words or bool(list_items_in(words) or self._wishes.echoed(words))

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

    def _answers_to(self, questions: Sequence[Question], messages: Sequence[Message]) -> dict[str, Answer]:
        chance = random.Random(f"{self._seed}/{len(messages) - 1}")
        yes, unknown = chance.choice(YES), chance.choice(UNKNOWN)
        # The items of a list are no questions where they are the options, or the details to be confirmed.
        items = {*list_items_in(messages[-1].text)}
        has_options = any(question.is_a_choice for question in questions if question.text not in items)
        asked = [q for q in questions if q.text not in items or not (has_options or re.search(r":.*[^\s?]$", q.text))]
        answers = {}
        for question in asked:
            answer = self._answerer.answer(question, messages, yes, unknown)
            is_open = answer.doubt and not self._readback.corrections(question.message)
            may_be_any = bool(is_open) and is_unplaced(question, self._facts, is_first=not self._doubts)
            answers[question.text] = replace(answer, is_unplaced=may_be_any)
        return answers

    def _answers_to_the_rest(self, answered: dict[str, Answer], messages: Sequence[Message]) -> dict[str, Answer]:
        """Answer what a message may ask for beside its questions, as in "What is your card? The PIN too."."""
        message, answers = messages[-1].text, {}
        items, follows_a_question = tuple(list_items_in(message)[:MOST_QUESTIONS]), False
        for sentence, stance in stances_in(message).items():
            if sentence in answered or sentence.endswith(items):
                follows_a_question = True
            elif is_foreign(sentence):
                answers[sentence] = Answer([], "language")
            elif stance == "lacking" or (stance == "unclear" and follows_a_question):
                needed = self._needed([sentence], messages)
                if needed or follows_a_question:  # "I need to verify you. What is your name?" only leads up to one
                    answers[sentence] = Answer(
                        self._facts.sentences(needed), "reading", is_unplaced=stance == "lacking" and not needed
                    )
        asked = " ".join([*answered, *answers])
        for clause in loose_ends_in(message):  # "Your email will do. Is that all right?"
            if clause not in asked and (needed := self._needed([clause], messages)):
                answers[clause] = Answer(self._facts.sentences(needed))
        return answers

    def _answer_to_statement(self, state: AttemptState, messages: Sequence[Message]) -> Answer:
        """Answer a message in which no English question was found. An answer with no sentences leaves."""
        message, facts = messages[-1].text, self._facts
        is_vain = len(self._stayed_for) >= _MOST_STAYS or message in self._stayed_for
        calls = [call for call in calls_in(state.events) if not (call.by_user or call.error)]
        has_changed = any(call.changes for call in calls)
        if is_foreign(message):
            is_vain = is_vain or ((has_changed or bool(self._stayed_for)) and not has_question_mark(message))
            hedge = self._answerer.hedge(message, messages, is_foreign=True)
            said = [_ONLY_ENGLISH, *facts.sentences(facts.named_in(message)), *hedge]
            return Answer([] if is_vain else said, "language", is_unplaced=True)
        if message in self._stayed_for:
            return self._answer_to_repetition(state, messages)
        stances = stances_in(message)
        found = set(stances.values())
        if lacking := [sentence for sentence, stance in stances.items() if stance == "lacking"]:
            return Answer([], "value") if is_vain else self._answer_to_lack(lacking, messages)
        loose = loose_ends_in(message)
        # What follows finished work is mostly about that work, and staying could lead the agent to do it again.
        may_be_done = has_changed or ("done" in found and any(call.changes is None for call in calls))
        untold = self._untold(messages)
        is_a_step = bool(untold) and "done" in found and not claims_the_work(message, self._wishes)  # "I sent a code"
        if may_be_done and not (is_a_step or found & {"refusing", "regretting"}):
            loose = [text for text in loose if looks_ahead(text) or self._needed([text], messages, facts.asked_for)]
        if untold:
            loose += filter(asks_indirectly, clauses_in(stances))
        telling = [] if may_be_done else [text for text, stance in stances.items() if stance != "done"]
        needed = self._needed([*needs_in(message), *loose, *clauses_in(telling)], messages)
        if not (needed or may_be_done or facts.given_in(said_by_the_user(messages[1:]))):
            needed = self._needed(clauses_in(stances), messages, facts.identifying)
        # An agent that was asked about its loose ends, and has learnt nothing since, would have asked by now.
        is_open = bool(loose) and self._calls_when_asked != len(calls)
        if is_vain:
            return Answer([], "statement" if needed or is_open else None)
        if not (needed or is_open or "offering" in found):
            if has_changed and "promising" not in found:
                return Answer([], None if found & CLOSING or "unclear" not in found else "statement")
            is_second = may_be_done or bool(self._stayed_for)
            if not may_await_a_reply(stances, is_second=is_second, is_on_the_request=self._wishes.bear_on(message)):
                return Answer([])
        self._calls_when_asked = len(calls) if loose else None
        return self._staying(stances, needed, loose, messages)

    def _staying(
        self, stances: dict[str, Stance], needed: Sequence[str], loose: Sequence[str], messages: Sequence[Message]
    ) -> Answer:
        """Let an agent that may be waiting go on. That is a doubt unless every clause of its message was read."""
        message, found, facts = messages[-1].text, set(stances.values()), self._facts
        hedge = self._answerer.hedge(message, messages)
        meant = self._needed(loose, messages, facts.asked_for)  # "That leaves the serial" names one in part
        said = [*facts.sentences([*needed, *meant]), *hedge, _OTHERWISE]
        offers = [sentence for sentence, stance in stances.items() if stance == "offering"]
        is_final = "done" in found or ("refusing" in found and not offers)
        if not is_final:  # else the request would sound like a complaint, or a plea
            said.append(self._answerer.as_i_said)
        if not is_final and (words := self._wishes.echoed(message)):
            said.append(f"What matters to me: {', '.join(words)}.")
        if _has_a_choice(offers) or (not is_final and hedge != [IF_AS_ASKED]):
            return Answer(said, "reading")
        is_about_the_work = self._wishes.bear_on(message) or "your" not in message.lower()
        is_read = found & CLOSING or (found <= {"promising", "pleasantry"} and is_about_the_work)
        if is_read and not loose:
            return Answer(said)
        is_a_step = "refusing" not in found and not claims_the_work(message, self._wishes)
        may_be_any = not is_final or is_a_step or any(map(asks_indirectly, loose))
        return Answer(said, "reading" if offers else "statement", is_unplaced=may_be_any)

    def _answer_to_repetition(self, state: AttemptState, messages: Sequence[Message]) -> Answer:
        """Tell all that the user knows to an agent that only repeats itself, which then has nothing to wait for."""
        message, facts = messages[-1].text, self._facts
        hedge = self._answerer.hedge(message, messages)
        telling = [text for text, stance in stances_in(message).items() if stance not in ("pleasantry", *CLOSING)]
        is_answerable = is_plainly_english(message) and hedge == [IF_AS_ASKED]
        if not is_answerable or _has_a_choice(telling) or not self._doubts.withdraw(state, message):
            return Answer([])
        return Answer([*facts.sentences(facts.values), *hedge, _OTHERWISE, self._answerer.as_i_said])

    def _answer_to_lack(self, lacking: Sequence[str], messages: Sequence[Message]) -> Answer:
        facts, answerer, message = self._facts, self._answerer, messages[-1].text
        names = self._needed(stances_in(message), messages)
        names += [name for text in lacking for name in facts.asked_for(text) if not self._readback.shows(name, message)]
        if all(map(reports_no_match, lacking)):
            details = facts.sentences([*names, *facts.attempted_in(said_by_the_user(messages))])
            if details:
                return Answer(details, "statement" if self._stayed_for or not names else None)
        wanted = [Question(_BEFORE_WHAT_IS_LACKING.split(text)[-1], message).things_asked_for for text in lacking]
        if all(wanted) and all(thing <= keywords(" ".join(names)) for thing in chain(*wanted)):
            return Answer(facts.sentences(names))
        names = names or facts.nearest_to(" ".join(lacking))
        said = [*facts.sentences(names), *answerer.hedge(message, messages), answerer.as_i_said]
        return Answer(said, "reading", is_unplaced=True)

    def _needed(
        self, sentences: Iterable[str], messages: Sequence[Message], find: Callable[[str], list[str]] | None = None
    ) -> list[str]:
        """Return the facts that the sentences name, and that the agent does not seem to have."""
        find = find or self._facts.named_in
        named = [name for text in sentences if not _HAS_IT.match(text) for name in find(text)]
        given = self._facts.given_in(said_by_the_user(messages)) if named else []
        return [n for n in dict.fromkeys(named) if n not in given and not self._readback.shows(n, messages[-1].text)]


def _has_a_choice(sentences: Iterable[str]) -> bool:
    return any(" or " in text or text.endswith("?") for text in sentences)
