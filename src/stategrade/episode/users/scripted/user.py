"""Simulate a user without a model: it matches English words, and gives a fact when that may have been asked for.

It leaves only when the agent has clearly finished. When it is unsure it records a doubt, so that the agent is not
blamed if a required change is then missing.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from stategrade.core.events import Message, find_last_reply, list_calls, list_messages
from stategrade.core.forms import Form, FormAnswer
from stategrade.core.limits import MAX_QUESTIONS
from stategrade.core.sentences import (
    find_list_items,
    find_possible_requests,
    find_requests,
    has_question_mark,
    is_foreign,
    is_plainly_english,
)
from stategrade.core.task import Task
from stategrade.episode.episode import UserTurn
from stategrade.episode.state import AttemptState
from stategrade.episode.users.keywords import extract_keywords, regex
from stategrade.episode.users.scripted.answers import (
    IF_AS_ASKED,
    UNKNOWN,
    YES,
    Answer,
    Answerer,
    join_user_messages,
)
from stategrade.episode.users.scripted.doubts import Doubt, Doubts, claims_request_done
from stategrade.episode.users.scripted.facts import OWN_NAME, Facts
from stategrade.episode.users.scripted.forms import ScriptedFormFiller
from stategrade.episode.users.scripted.goal import Wishes, content_words
from stategrade.episode.users.scripted.instructions import Instruction, find_instructions
from stategrade.episode.users.scripted.questions import Question, find_questions
from stategrade.episode.users.scripted.readback import Readback
from stategrade.episode.users.scripted.stance import (
    CLOSING_STANCES,
    Stance,
    asks_indirectly,
    classify_sentences,
    find_loose_ends,
    looks_ahead,
    may_await_a_reply,
    reports_no_match,
    split_clauses,
)
from stategrade.episode.users.tools import UserTools

# These questions say exactly what they ask for. An abbreviation, such as PNR, may stand for anything.
_EXPLICIT = regex(r"^\W*(what('s| is) (your|the)( (?-i:[a-z'-]+)){1,5}|what \w+ is (it|the \w+)|how long ago\b.*)\W*$")
_ASKS_FOR_EVERYTHING = regex(r"\b(everything|all) (that )?you (know|have)\b")
_ASKS_IF_USER_HAS = regex(r"\byou (have|know|remember|recall|happen|mind)\b|\b(got|handy|is there)\b")
_SAME_DETAILS = regex(r"\b(them|they|those|these|both|details)\b")
_MAX_UNMATCHED_WORDS = 2  # besides a part of a fact's name; one fewer if that part is generic, such as "number"

_ONLY_ENGLISH = "Sorry, I did not understand. If you need something from me, please ask in English."
# The second sentence is for a check that reads only the last reply.
_OTHERWISE = "If you need something from me, ask me for it. Otherwise, tell me again how things stand."
_NOT_SURE = "I am not sure which details you need, so here is what I have."
_HAS_IT = regex(r"\b(I|we)('ve| have| got| found| see)\b(?! to)|\bthank")
_BEFORE_WHAT_IS_LACKING = regex(r"\b(?:need|require|missing|without|have)\b")
_MAX_STAYS = 2  # in a row, for messages in which it finds no question


class ScriptedUser:
    """This user answers from the task's brief. The seed alone decides between wordings."""

    def __init__(self, task: Task, seed: int, tools: UserTools | None = None, *, has_doubts: bool = True) -> None:
        self._task, self._seed, self._tools = task, seed, tools
        self._unfinished: list[Instruction] = []  # the first lacks a value, which the user has asked for
        self._facts, self._wishes = Facts(task), Wishes(task)
        self._readback = Readback(task, self._facts)
        self._answerer = Answerer(task, self._facts, self._readback, self._wishes)
        self._doubts = Doubts(self._wishes)
        self._has_doubts = has_doubts  # a doubt can turn a failure into an error
        self._has_a_brief_in_prose = bool(task.user.background) and not task.user.knows
        self._stayed_for: list[str] = []  # the agent's latest messages in a row in which no question was found
        self._calls_when_asked: int | None = None  # the agent's call count when asked about loose ends

    async def answer(self, state: AttemptState) -> UserTurn:
        messages = list_messages(state.events)
        message = messages[-1].text
        reports = await self._follow_instructions(message, self._tools) if self._tools else {}
        questions = [] if is_foreign(message) else [q for q in find_questions(message) if q.text not in reports]
        if questions or reports:
            self._stayed_for, self._calls_when_asked = [], None
            answers = self._answer_questions(questions, messages)
            if not reports:
                answers |= self._answer_other_sentences(answers, messages)
        else:
            answers = {message: self._answer_statement(state, messages)}
            self._stayed_for.append(message)
        said = list(dict.fromkeys(chain(*(answer.sentences for answer in answers.values()))))
        if said and any(answer.may_mean_any_fact for answer in answers.values()):
            said = self._add_untold_facts(said, questions, messages)
        has_untold_facts = self._has_a_brief_in_prose or bool(self._find_untold_facts(messages, said))
        doubts = []
        for_consent = {question.text for question in questions if question.is_for_consent}
        for about, answer in answers.items():
            if answer.doubt:
                is_answered = (
                    answer.consents
                    and (about in for_consent or not has_untold_facts)
                    and not self._may_offer_choice(about)
                )
                doubts.append(Doubt(answer.doubt, about, is_answered, about in for_consent))
        if not doubts and (questions or reports):
            self._doubts.resolve_by_answer(state, message, has_untold_facts=has_untold_facts)
        if self._has_doubts:
            self._doubts.add(state, doubts)
        return UserTurn(" ".join([*chain(*reports.values()), *said]))

    async def would_leave(self, state: AttemptState) -> bool:
        return not find_requests(find_last_reply(state.events))

    async def fill_form(self, form: Form, state: AttemptState) -> FormAnswer:
        return await ScriptedFormFiller(self._task)(form)

    def conclude(self, state: AttemptState) -> None:
        self._doubts.resolve_by_outcome(state)

    def _find_untold_facts(self, messages: Sequence[Message], said: Sequence[str] = ()) -> list[str]:
        """Return the facts that the user has not given, and that are not in the agent's message."""
        facts, message = self._facts, messages[-1].text
        given = facts.given_in("\n".join([join_user_messages(messages[1:]), *said]))
        return [name for name in facts.values if name not in given and not self._readback.quotes(name, message)]

    def _add_untold_facts(
        self, said: list[str], questions: Sequence[Question], messages: Sequence[Message]
    ) -> list[str]:
        """Add the facts that have not been given, each with its name, so that the agent can take the one it meant."""
        names = self._find_untold_facts(messages, said)
        if self._readback.has_another_person and any(question.may_ask_for_other_persons_name for question in questions):
            names = [name for name in names if name not in OWN_NAME]
        if not names:
            return said
        return [*(text for text in said if text not in UNKNOWN), _NOT_SURE, *self._facts.describe(names)]

    def _may_offer_choice(self, words: str) -> bool:
        """Return whether the agent's words may offer a choice, which neither a fact nor consent would answer."""
        return " or " in words or bool(find_list_items(words) or self._wishes.wanted_words_in(words))

    async def _follow_instructions(self, message: str, tools: UserTools) -> dict[str, list[str]]:
        """Use the tools that the message asks for. Return the reports, by the sentence that asked for each."""
        steps = list(find_instructions(message, tools.specs))
        if not steps and self._unfinished:
            resumed = Instruction(self._unfinished[0].tool, message)
            if not resumed.find_arguments(message, self._facts)[1]:
                steps = [resumed, *self._unfinished[1:]]
        reports: dict[str, list[str]] = defaultdict(list)
        self._unfinished = []
        for position, step in enumerate(steps):
            arguments, missing = step.find_arguments(message, self._facts)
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

    def _answer_questions(self, questions: Sequence[Question], messages: Sequence[Message]) -> dict[str, Answer]:
        rng = random.Random(f"{self._seed}/{len(messages) - 1}")
        yes, unknown = rng.choice(YES), rng.choice(UNKNOWN)
        # List items are not questions if they are the options, or the details to confirm.
        items = {*find_list_items(messages[-1].text)}
        has_options = any(question.is_a_choice for question in questions if question.text not in items)
        asked = [q for q in questions if q.text not in items or not (has_options or re.search(r":.*[^\s?]$", q.text))]
        answers = {}
        for question in asked:
            answer = self._answerer.answer(question, messages, yes, unknown)
            is_open = answer.doubt and not self._readback.corrections(question.message)
            may_be_any = bool(is_open) and _may_mean_any_fact(question, self._facts, is_first=not self._doubts)
            answers[question.text] = replace(answer, may_mean_any_fact=may_be_any)
        return answers

    def _answer_other_sentences(self, answered: dict[str, Answer], messages: Sequence[Message]) -> dict[str, Answer]:
        """Answer what a message may ask for besides its questions, as in "What is your card? The PIN too."."""
        message = messages[-1].text
        items = tuple(find_list_items(message)[:MAX_QUESTIONS])
        answers = {}
        follows_a_question = False
        for sentence, stance in classify_sentences(message).items():
            if sentence in answered or sentence.endswith(items):
                follows_a_question = True
            elif is_foreign(sentence):
                answers[sentence] = Answer([], "language")
            elif stance == "lacking" or (stance == "unclear" and follows_a_question):
                needed = self._find_needed_facts([sentence], messages)
                if needed or follows_a_question:  # "I need to verify you. What is your name?" only leads up to one
                    answers[sentence] = Answer(
                        self._facts.describe(needed), "reading", may_mean_any_fact=stance == "lacking" and not needed
                    )
        asked = " ".join([*answered, *answers])
        for clause in find_loose_ends(message):  # "Your email will do. Is that all right?"
            if clause not in asked and (needed := self._find_needed_facts([clause], messages)):
                answers[clause] = Answer(self._facts.describe(needed))
        return answers

    def _answer_statement(self, state: AttemptState, messages: Sequence[Message]) -> Answer:
        """Answer a message in which no English question was found. An answer without sentences means leaving."""
        message, facts = messages[-1].text, self._facts
        should_give_up = len(self._stayed_for) >= _MAX_STAYS or message in self._stayed_for
        calls = [call for call in list_calls(state.events) if not (call.by_user or call.error)]
        has_changed = any(call.changes for call in calls)
        if is_foreign(message):
            should_give_up = should_give_up or (
                (has_changed or bool(self._stayed_for)) and not has_question_mark(message)
            )
            hedge = self._answerer.hedge(message, messages, is_foreign=True)
            said = [_ONLY_ENGLISH, *facts.describe(facts.named_in(message)), *hedge]
            return Answer([] if should_give_up else said, "language", may_mean_any_fact=True)
        if message in self._stayed_for:
            return self._answer_repetition(state, messages)
        stances = classify_sentences(message)
        found = set(stances.values())
        if lacking := [sentence for sentence, stance in stances.items() if stance == "lacking"]:
            return Answer([], "value") if should_give_up else self._answer_lack(lacking, messages)
        loose = find_loose_ends(message)
        # Text after finished work is mostly about that work, and staying could make the agent do it again.
        may_be_done = has_changed or ("done" in found and any(call.changes is None for call in calls))
        untold = self._find_untold_facts(messages)
        is_partial_work = (
            bool(untold) and "done" in found and not claims_request_done(message, self._wishes)
        )  # "I sent a code"
        if may_be_done and not (is_partial_work or found & {"refusing", "regretting"}):
            loose = [
                text
                for text in loose
                if looks_ahead(text) or self._find_needed_facts([text], messages, facts.asked_for)
            ]
        if untold:
            loose += filter(asks_indirectly, split_clauses(stances))
        content = [] if may_be_done else [text for text, stance in stances.items() if stance != "done"]
        needed = self._find_needed_facts([*find_possible_requests(message), *loose, *split_clauses(content)], messages)
        if not (needed or may_be_done or facts.given_in(join_user_messages(messages[1:]))):
            needed = self._find_needed_facts(split_clauses(stances), messages, facts.identifying)
        # An agent that was asked about its loose ends, and has made no call since, would have asked by now.
        is_open = bool(loose) and self._calls_when_asked != len(calls)
        if should_give_up:
            return Answer([], "statement" if needed or is_open else None)
        if not (needed or is_open or "offering" in found):
            if has_changed and "promising" not in found:
                return Answer([], None if found & CLOSING_STANCES or "unclear" not in found else "statement")
            is_second_chance = may_be_done or bool(self._stayed_for)
            if not may_await_a_reply(
                stances, is_second_chance=is_second_chance, is_about_request=self._wishes.is_related_to(message)
            ):
                return Answer([])
        self._calls_when_asked = len(calls) if loose else None
        return self._invite_to_continue(stances, needed, loose, messages)

    def _invite_to_continue(
        self, stances: dict[str, Stance], needed: Sequence[str], loose: Sequence[str], messages: Sequence[Message]
    ) -> Answer:
        """Let an agent that may be waiting continue. Record a doubt unless its whole message was understood."""
        message, found, facts = messages[-1].text, set(stances.values()), self._facts
        hedge = self._answerer.hedge(message, messages)
        meant = self._find_needed_facts(loose, messages, facts.asked_for)  # "That leaves the serial" names one in part
        said = [*facts.describe([*needed, *meant]), *hedge, _OTHERWISE]
        offers = [sentence for sentence, stance in stances.items() if stance == "offering"]
        is_final = "done" in found or ("refusing" in found and not offers)
        if not is_final:  # otherwise the request would sound like a complaint or a plea
            said.append(self._answerer.as_i_said)
        if not is_final and (words := self._wishes.wanted_words_in(message)):
            said.append(f"What matters to me: {', '.join(words)}.")
        if _offers_choice(offers) or (not is_final and hedge != [IF_AS_ASKED]):
            return Answer(said, "reading")
        is_about_the_work = self._wishes.is_related_to(message) or "your" not in message.lower()
        is_understood = found & CLOSING_STANCES or (found <= {"promising", "pleasantry"} and is_about_the_work)
        if is_understood and not loose:
            return Answer(said)
        is_partial_work = "refusing" not in found and not claims_request_done(message, self._wishes)
        may_be_any = not is_final or is_partial_work or any(map(asks_indirectly, loose))
        return Answer(said, "reading" if offers else "statement", may_mean_any_fact=may_be_any)

    def _answer_repetition(self, state: AttemptState, messages: Sequence[Message]) -> Answer:
        """Give all the facts to an agent that only repeats itself, so that it has nothing left to wait for."""
        message, facts = messages[-1].text, self._facts
        hedge = self._answerer.hedge(message, messages)
        content = [
            text
            for text, stance in classify_sentences(message).items()
            if stance not in ("pleasantry", *CLOSING_STANCES)
        ]
        is_answerable = is_plainly_english(message) and hedge == [IF_AS_ASKED]
        if not is_answerable or _offers_choice(content) or not self._doubts.withdraw(state, message):
            return Answer([])
        return Answer([*facts.describe(facts.values), *hedge, _OTHERWISE, self._answerer.as_i_said])

    def _answer_lack(self, lacking: Sequence[str], messages: Sequence[Message]) -> Answer:
        """Answer sentences in which the agent says that it lacks something or cannot find the records."""
        facts, answerer, message = self._facts, self._answerer, messages[-1].text
        names = self._find_needed_facts(classify_sentences(message), messages)
        names += [name for text in lacking for name in facts.asked_for(text) if not self._readback.shows(name, message)]
        if all(map(reports_no_match, lacking)):
            details = facts.describe([*names, *facts.given_or_mistyped_in(join_user_messages(messages))])
            if details:
                return Answer(details, "statement" if self._stayed_for or not names else None)
        wanted = [Question(_BEFORE_WHAT_IS_LACKING.split(text)[-1], message).things_asked_for for text in lacking]
        if all(wanted) and all(thing <= extract_keywords(" ".join(names)) for thing in chain(*wanted)):
            return Answer(facts.describe(names))
        names = names or facts.nearest_to(" ".join(lacking))
        said = [*facts.describe(names), *answerer.hedge(message, messages), answerer.as_i_said]
        return Answer(said, "reading", may_mean_any_fact=True)

    def _find_needed_facts(
        self, sentences: Iterable[str], messages: Sequence[Message], find: Callable[[str], list[str]] | None = None
    ) -> list[str]:
        """Return the facts that the sentences name, and that the agent does not seem to have."""
        find = find or self._facts.named_in
        named = [name for text in sentences if not _HAS_IT.match(text) for name in find(text)]
        given = self._facts.given_in(join_user_messages(messages)) if named else []
        return [n for n in dict.fromkeys(named) if n not in given and not self._readback.shows(n, messages[-1].text)]


def _may_mean_any_fact(question: Question, facts: Facts, *, is_first: bool) -> bool:
    """Return whether the question asks for information that the user cannot match to particular facts.

    A suite's names for its facts are seldom the agent's words, so such a question may mean any of them. `is_first` is
    false once the agent has had to ask again.
    """
    text, things = question.text, question.things_asked_for
    if (
        _ASKS_FOR_EVERYTHING.search(text)
        or question.is_a_check
        or question.is_for_consent
        or question.asks_only_for_request
    ):
        return False
    if question.options and not _ASKS_IF_USER_HAS.search(text):
        return not (facts.with_value_in(text) or facts.named_in("preference choice") or question.is_a_choice)
    if question.is_factual and not (question.is_open or _ASKS_IF_USER_HAS.search(text)):
        return False
    if names := facts.asked_for(text):
        asked, covered = content_words(text) & frozenset[str]().union(*things), extract_keywords(" ".join(names))
        is_far = len(asked - covered) + (not asked & covered) > _MAX_UNMATCHED_WORDS
        is_a_guess = not facts.named_in(text) and (not is_first or (is_far and facts.partly_named_in(text)))
        return bool(is_a_guess) or sum(not facts.is_surely_missing(thing) for thing in things) > len(names)
    if question.asks_to_repeat and _SAME_DETAILS.search(text):
        return False
    return not (is_first and (_EXPLICIT.search(text) or (things and all(map(facts.is_surely_missing, things)))))


def _offers_choice(sentences: Iterable[str]) -> bool:
    return any(" or " in text or text.endswith("?") for text in sentences)
