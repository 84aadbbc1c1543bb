"""Work out a task's request, and what its user must know, from what the user said in a log.

Of the later messages, only what the calls or the policy needed is kept.
"""

import calendar
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from stategrade.core.column_names import is_id_name, is_prose_name, to_snake_case
from stategrade.core.events import Event, Message
from stategrade.core.sentences import find_requests, is_foreign, is_plainly_english, split_sentences
from stategrade.core.task import Task, UserBrief
from stategrade.drafting.agreement import MOMENT, parse_result
from stategrade.drafting.records import find_listing
from stategrade.drafting.replay import Replay, Unusable
from stategrade.episode.users.keywords import GENERIC_WORDS, extract_keywords, regex
from stategrade.episode.users.scripted.goal import content_words
from stategrade.suites.answering import list_statements
from stategrade.suites.required.context import SuiteContext
from stategrade.suites.required.solution import PlayedCall, iter_named_values
from stategrade.suites.required.wording import is_prose
from stategrade.suites.text_search import find_dictated_quotes, get_cached_text

IDENTIFIER = re.compile(r"[\w.+-]{1,64}@[\w.-]*\w|[\w#-]{0,40}\d[\w-]{0,40}")
_PRIVATE = re.compile(r"[\w.+-]{1,64}@[\w.-]*\w|(?<![$€£\w.,-])(?!(?:19|20)\d\d\b)\+?\d(?:[ -]?\d){3,30}")
_STOP_MARKER = re.compile(r"###[A-Z-]+###|<END>")
_SMALL_TALK = extract_keywords(
    "hi hello hey good morning afternoon evening day help need someone anyone question thanks thank you so much yes "
    "yeah ok okay sure great fine perfect right correct proceed all sounds bye nothing else appreciate assistance "
    "m d ll ve am not don know will here quick let sorry about also actually then that's"
)
_WISH = regex(
    r"\b(want|need|prefer|rather|instead|also|please|wish|let['\u2019]s|keep|only|use|choose|go with|take)\b"
    r"|\bnever ?mind\b|(\bwould|['\u2019]d) (\w+ )?like\b|\b(can|could|would) (you|I|we)\b"
)
_CORRECTION = regex(r"\b(I meant?|make (it|that)|changed my mind|my mistake|on second thoughts?|scratch that)\b")
_WITHDRAWAL = regex(r"\b(never ?mind|forget (it|that)|changed my mind)\b")
_OPEN_QUESTION = regex(r"\b(how|what) (can|may|could) (I|we) (help|assist|do for)\b|\bwhat do you need\b")
_SIGNATURE = re.compile(r"\n(-- ?|Sent from my .{1,30}|Get Outlook for .{1,30})\r?$[\s\S]*", re.M)
_CONSENT = regex(r"\b(shall|should|may|can) I\b|\b(confirm|proceed|go ahead|would you like|want me|else)\b")
_ASKS_WHY = regex(r"\b(why|reason|what happened)\b|\bwhat\b.{1,20}\b(wrong|problem|issue|matter|trouble)\b")
_ASKS_TO_CHOOSE = regex(r"\b(which|or|choose|pick|prefer)\b")
_DOES_NOT_KNOW = regex(r"(\bnot|n['\u2019]t) (sure|know|remember|recall|have)\b|\bno idea\b")
_OFFERS_MORE = regex(r"\b(too|also|as well|instead)\b")
_AGREES = regex(r"^\W*(yes|yeah|yep|sure|ok|okay|please|go ahead|sounds|that would)\b")
_ASKS_ABOUT_A_FACT = regex(r"(^\W*|^and |, )(is|are|was|were|has|have|did|do|does|how|when)\b")
_SEARCH_ARGUMENTS = ("query", "q", "search", "keywords", "thought", "expression", "sql")
_NUMBER = re.compile(r"(?<![\w.-])[$€£]?(\d{1,3}(?:,\d{3}){1,6}|\d{1,18})(\.\d{1,6})?(?![\w-])")
_COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_PREFERENCE = "preference"  # the scripted user chooses among options by the fact of this name
_GOAL = "Get what you ask for, including all of your preference."
_MAX_GREETING = 4  # words
_MAX_CHOICE = 15  # words; a longer answer is kept as a wish
_PHONE = re.compile(r"[+(0][\d ().-]{9,20}")
_NATIONAL_DIGITS = 9  # the end of a phone number, which is the same with and without the country's code
_MAX_PASSAGE = 300  # characters of one kept sentence


@dataclass(frozen=True, slots=True)
class Brief:
    """Holds the user's side of a drafted task."""

    request: str
    user: UserBrief
    ids: list[str]  # in all that the user said
    answers: dict[str, str] = field(default_factory=dict)  # the facts in the user's own words
    doubts: list[str] = field(default_factory=list)  # where the writes may not follow from what the user says


@dataclass(frozen=True, slots=True)
class _Turn:
    """Holds a message of the user's after the request."""

    position: int
    text: str
    questions: Sequence[str]  # what the agent had just asked
    is_informed: bool  # the agent had just stated something, such as a fee
    prompt: str  # the agent's whole message


def build_brief(events: Sequence[Event], replay: Replay, suite: SuiteContext, source: Task) -> Brief:
    """Return the request and the user's facts. `source` has the policy, and the brief of a run's own task."""
    turns = list(_list_turns(events))
    if not turns:
        raise Unusable("unfinished", "the user says nothing")
    vocabulary = get_cached_text(source.policy).words() | suite.tool_descriptions.words()
    opening, turns = _split_opening(turns, vocabulary, min(replay.positions, default=len(events)))
    request = "\n".join(_SIGNATURE.sub("", turn.text).strip() for turn in opening)
    signatures = [replace(turn, text=end[0]) for turn in opening if (end := _SIGNATURE.search(turn.text))]
    calls = [*zip(replay.positions, replay.play.calls, strict=True)]
    facts = _FactFinder(request, [*signatures, *turns], suite)
    for position, call in calls:
        facts.add_from_call(position, call)
    everything = "\n".join([request, *(turn.text for turn in turns)])
    ids = sorted({found.casefold() for found in IDENTIFIER.findall(everything)})
    if source.user != UserBrief():
        return Brief(
            opening[0].text, source.user, ids, {name: ", ".join(values) for name, values in facts.known.items()}
        )

    needed = " ".join(str(value) for _, call in calls for _, value in call.arguments)
    writes = [position for position, call in calls if call.result.changes]
    failures = (position for position, call in calls if call.result.error)
    after_failure = {next((turn.position for turn in turns if turn.position > at), None) for at in failures}
    facts.add_choices(calls, needed)
    facts.add_worded_values(calls, source.policy, needed)
    unstated = [position for position, _, _ in facts.list_unstated(calls, "")]
    is_english = not is_foreign(request)
    wishes: list[str] = []
    for turn in (turn for turn in turns if not writes or turn.position < writes[-1]):
        known = extract_keywords(" ".join([request, *wishes, *facts.values, *facts.known]))
        found = [_redact(wish, needed) for wish in _find_wishes(turn, known, replay.play.calls, suite)]
        new = [_redact(s, needed) for s in split_sentences(turn.text) if find_topics(s) - content_words(request)]
        follows_a_write = bool(writes) and writes[0] < turn.position
        # Any agent finds a slip that makes a call fail. Another one is acted on, unless the request corrects it.
        is_correction = writes and _CORRECTION.search(turn.text) and turn.position not in after_failure
        if not writes and not turn.is_informed and turn.position not in after_failure and _WITHDRAWAL.search(turn.text):
            request = _extend(request, _redact(turn.text, needed))  # no agent could have brought that about
        elif offer := _find_accepted_offer(turn, known, calls):
            # Another agent need not make the offer, so the user brings it up.
            wish = f'I say yes to this: "{_redact(offer, needed)}"'
            is_alternative = "instead" in offer.lower() and not follows_a_write
            request, wishes = (request, [*wishes, wish]) if is_alternative else (_extend(request, wish), wishes)
            facts.doubts.append("The user accepted an offer, which the task now quotes. Put it in a user's words.")
        elif (follows_a_write and not any(map(find_topics, turn.questions))) or is_correction:
            request = _extend(request, *(found if found and not is_correction else new))
        elif found and follows_a_write:
            request = _extend(request, *found)  # a simulated user may leave once the first request is done
        elif found:
            wishes += found
        elif turn.position in facts.answered:
            continue
        elif is_english:
            facts.add_answer(turn, vocabulary, needed, may_decide=any(turn.position < at for at in unstated))
        elif writes:  # nothing shows which of these the writes needed
            wishes += new
    knows = {name: ", ".join(values) for name, values in facts.known.items()}
    if wishes:
        knows[_PREFERENCE] = " ".join(wishes)
    told = "\n".join([request, *knows.values()])
    doubts = [*facts.doubts, *_find_other_records(replay.play.calls, everything)]
    if values := {f"{a}={v}": None for _, a, v in facts.list_unstated(calls, f"{told}\n{source.policy}")}:
        doubts.append(
            f"Neither the user nor the policy names {', '.join(values)}. Could a right agent choose otherwise?"
        )
    answers = {name: text for name, text in (knows | facts.chosen_by).items() if name != _PREFERENCE}
    return Brief(request, UserBrief(_GOAL if wishes else "", knows), ids, answers, doubts)


def _extend(request: str, *sentences: str) -> str:
    stop = "." if sentences and request[-1:].isalnum() else ""
    return " ".join([request + stop, *sentences])


def _find_accepted_offer(turn: _Turn, known: frozenset[str], calls: Sequence[tuple[int, PlayedCall]]) -> str | None:
    """Return the question in which the agent offered the next write, if the user agreed and had not asked for it."""
    writes = [(position, call.step.tool) for position, call in calls if call.result.changes]
    tool = next((tool for position, tool in writes if position > turn.position), "")
    if not (tool and _AGREES.search(turn.text)) or find_topics(turn.text):
        return None
    offers = (q for q in turn.questions if writes[0][0] < turn.position or _OFFERS_MORE.search(q))
    return next((offer for offer in offers if (find_topics(offer) & find_topics(tool)) - known), None)


def _find_other_records(calls: Sequence[PlayedCall], said: str) -> Iterator[str]:
    """Yield a doubt for each write to a record that the user did not name, while naming another in the same list."""
    written = [
        (n, name, value) for n, call in enumerate(calls) if call.result.changes for name, value in call.arguments
    ]
    used = {str(value) for _, _, value in written}
    for n, argument, value in written:
        if _find_spelling(value, said) or not (listing := find_listing(argument, value, calls[:n])):
            continue
        picked, others = listing
        if not any(_find_spelling(text, said) for text in picked.names.values()):
            names = (pair for other in others if other.id not in used for pair in other.names.items())
            for name, text in names:
                if name in picked.names and _find_spelling(text, said):
                    yield f"The user named {text}, and the agent wrote to {picked.names[name]}. Is that a bug?"
                    break


def _split_opening(turns: list[_Turn], vocabulary: frozenset[str], first_call: int) -> tuple[list[_Turn], list[_Turn]]:
    """Return the messages that make up the request, and the later ones. A possible greeting is kept with the next."""
    start = next((n for n, turn in enumerate(turns) if find_topics(turn.text)), 0)
    opening: list[_Turn] = []
    for n, turn in enumerate(turns[start:], start):
        following = turns[n + 1] if n + 1 < len(turns) and turns[n + 1].position < first_call else None
        is_short = len(turn.text.split()) <= _MAX_GREETING and not IDENTIFIER.search(turn.text)
        says_nothing = is_short and not find_topics(turn.text) & vocabulary
        is_asked_again = following and _OPEN_QUESTION.search(" ".join(following.questions))
        if not (says_nothing and is_asked_again):
            opening.append(turn)
        is_understood = following and any(map(is_plainly_english, following.questions))  # the agent asks for details
        if not (following and (is_asked_again or (says_nothing and n == start and not is_understood))):
            break
    return opening, turns[n + 1 :]


class _FactFinder:
    """Collects the facts that the user gave after the request, each in the user's own spelling."""

    def __init__(self, request: str, turns: Sequence[_Turn], suite: SuiteContext) -> None:
        self.known: dict[str, list[str]] = {}
        self.chosen_by: dict[str, str] = {}  # the user's words for a fact that is stated as the agent understood it
        self.doubts: list[str] = []
        self.answered: set[int] = set()  # the positions of the turns that gave a fact
        self._request, self._turns, self._suite = request, turns, suite

    @property
    def values(self) -> list[str]:
        return [value for values in self.known.values() for value in values]

    def add_from_call(self, position: int, call: PlayedCall) -> None:
        """Add the call's arguments that came from the user, and what the agent asked for to check its result."""
        result = parse_result(call.result.text)
        if (call.result.error or not result) and not call.result.changes and self._is_retried(position):
            return
        before = [turn for turn in reversed(self._turns) if turn.position < position]
        for argument, value in call.arguments:
            name = _name_fact(argument, call.step.tool)
            if to_snake_case(argument) in _SEARCH_ARGUMENTS and not IDENTIFIER.fullmatch(str(value)):
                continue
            if is_prose_name(argument) and is_prose(value, 2):
                self._add_prose(name, value, before if call.result.changes else [])
            elif isinstance(value, bool) or str(value).lower() in ("yes", "no"):
                continue  # `add_answer` keeps the answer itself
            else:
                self._add(name, value, before)
        for key, value in iter_named_values("", None if call.result.changes else result):
            if words := extract_keywords(key.replace("_", " ")):
                asked = [turn for turn in self._turns if words <= extract_keywords(" ".join(turn.questions))]
                if asked and not isinstance(value, bool) and len(str(value)) > 2:
                    self._add(_name_fact(key, call.step.tool), value, asked)

    def add_choices(self, calls: Sequence[tuple[int, PlayedCall]], needed: str) -> None:
        """Add the option that an answer such as "the second" picked, since another agent lists them otherwise."""
        for n, (position, call) in enumerate(calls):
            before = [turn for turn in self._turns if turn.position < position]
            said = "\n".join([self._request, *(turn.text for turn in before)])
            asked = [turn for turn in reversed(before) if turn.position not in self.answered and turn.questions]
            for argument, value in call.arguments if call.result.changes and asked else ():
                listing = find_listing(argument, value, [earlier for _, earlier in calls[:n]])
                names = dict(listing[0].names) if listing else {}
                if isinstance(value, str) and not (is_prose_name(argument) or is_prose(value)):
                    names[argument] = value
                if any(_find_spelling(text, said) for text in (value, *names.values())):
                    continue
                choices = (
                    (turn, _name_fact(name, call.step.tool), text)
                    for turn in asked
                    for name, text in names.items()
                    if _picks(turn, name, text)
                )
                if choice := next(choices, None):
                    turn, name, text = choice
                    self.known.setdefault(name, []).append(text)
                    self.chosen_by[name] = words = _redact(turn.text, needed)
                    self.answered.add(turn.position)
                    self.doubts.append(f'The user answered "{words}", and the agent took that as {text}. Is it?')

    def list_unstated(self, calls: Sequence[tuple[int, PlayedCall]], told: str) -> Iterator[tuple[int, str, Any]]:
        """Yield the written values that the agent chose by itself, each with its call's position and its name."""
        told = "\n".join([self._request, *self.values, told])
        for n, (position, call) in enumerate(calls):
            for argument, value in call.arguments if call.result.changes else ():
                if isinstance(value, bool) or value in ("", 0) or is_prose(value, 2) or is_id_name(argument):
                    continue
                is_found = _find_spelling(value, told) or any(earlier.answer.has(value) for _, earlier in calls[:n])
                if not (is_found or is_prose_name(argument) or _name_fact(argument, call.step.tool) in self.known):
                    yield position, argument, value

    def add_worded_values(self, calls: Sequence[tuple[int, PlayedCall]], policy: str, needed: str) -> None:
        """Add the answer from which the agent worked out a written value, such as "in two weeks" for a date."""
        for n, (position, call) in enumerate(calls):
            before = [turn for turn in self._turns if turn.position < position]
            said = "\n".join([self._request, policy, *(turn.text for turn in before)])
            for argument, value in call.arguments if call.result.changes else ():
                if (
                    isinstance(value, bool)
                    or is_prose_name(argument)
                    or is_prose(value)
                    or not re.search(r"\d", str(value))
                ):
                    continue
                if _find_spelling(value, said) or any(str(value) in earlier.result.text for _, earlier in calls[:n]):
                    continue
                for turn in reversed(before):
                    is_asked = any(not _CONSENT.search(q) and not _ASKS_WHY.search(q) for q in turn.questions)
                    answer = next(
                        filter(find_topics, re.split(r"(?<=\D[.!?])\s+|\n", turn.text)), ""
                    )  # not at "4. Mai"
                    if is_asked and answer and turn.position not in self.answered:
                        self.known.setdefault(_name_fact(argument, call.step.tool), []).append(_redact(answer, needed))
                        self.answered.add(turn.position)
                        break

    def add_answer(self, turn: _Turn, vocabulary: frozenset[str], needed: str, *, may_decide: bool) -> None:
        """Add an answer that no call took, if the policy or a tool mentions its topic or it may decide a value."""
        asked = [question for question in turn.questions if not _CONSENT.search(question)]
        question = next(filter(_ASKS_ABOUT_A_FACT.search, asked), "")
        if may_decide and not question:  # "What is your …?" is a check of identity, and decides no value
            question = next((q for q in asked if not re.search(r"\byour\b", q, re.IGNORECASE)), "")
        words = [word for word in re.findall(r"[^\W\d_]+", question) if find_topics(word)]
        topic = [word for word in words if find_topics(word) & vocabulary] or (words if may_decide else [])
        topic = ["reason"] if any(map(_ASKS_WHY.search, turn.questions)) else topic
        sentences = split_sentences(turn.text)
        first = next((n for n, sentence in enumerate(sentences) if find_topics(sentence)), len(sentences))
        answer = " ".join(sentences[: first + 1])  # with a bare "Yes." before it
        if topic and not _PRIVATE.search(answer):
            self.known.setdefault(" ".join(topic[-3:]).lower(), [_redact(answer, needed)])

    def _is_retried(self, position: int) -> bool:
        """Return whether the user gave another id after this call, which shows that the first was a slip."""
        return any(turn.position > position and IDENTIFIER.search(turn.text) for turn in self._turns)

    def _add(self, name: str, value: Any, turns: Sequence[_Turn]) -> None:
        if _find_spelling(value, self._request):
            return
        for turn in turns:
            if spelling := _find_spelling(value, turn.text):
                self.answered.add(turn.position)
                if spelling not in self.values:
                    self.known.setdefault(name, []).append(spelling)
                return

    def _add_prose(self, name: str, text: str, turns: Sequence[_Turn]) -> None:
        """Add the words that the user dictated, or else the sentence from which the agent took most of its text."""
        words = content_words(text) - extract_keywords(" ".join([self._request, *self.values]))
        for turn in turns:
            quotes = [f'"{quote}"' for quote in find_dictated_quotes(turn.text) if quote.casefold() in text.casefold()]
            sentences = [
                s for s in split_sentences(turn.text) if 2 * len(words & extract_keywords(s)) >= len(words) > 0
            ]
            if quotes or sentences:
                # A fact that is exactly the solution's text would count as dictated.
                passage = [f"that {s}" if s.rstrip(".") == text.rstrip(".") else _redact(s, text) for s in sentences]
                self.known.setdefault(name, quotes or passage[:1])
                self.answered.add(turn.position)
                return


def _picks(turn: _Turn, name: str, value: str) -> bool:
    """Return whether a turn answers a question that offered the value among others, or that asked for it by name."""
    questions = " ".join(turn.questions)
    says_something = find_topics(turn.text) or re.search(r"\d|\bone\b", turn.text)
    if not says_something or _DOES_NOT_KNOW.search(turn.text) or len(turn.text.split()) > _MAX_CHOICE:
        return False
    is_offered = _ASKS_TO_CHOOSE.search(questions) and _find_spelling(value, turn.prompt)
    is_word = not re.search(r"\d", value)  # the agent must still work out a date or an amount
    is_named = is_word and not _CONSENT.search(questions) and find_topics(name) & find_topics(questions)
    return bool(is_offered or is_named)


def _list_turns(events: Sequence[Event]) -> Iterator[_Turn]:
    questions, is_informed, prompt = list[str](), False, ""
    for position, event in enumerate(events):
        if isinstance(event, Message) and event.role == "agent":
            questions, is_informed = find_requests(event.text), bool(list_statements([event.text]))
            prompt = event.text
        elif isinstance(event, Message) and (text := _STOP_MARKER.sub("", event.text).strip()):
            yield _Turn(position, text, questions, is_informed, prompt)


def _find_wishes(turn: _Turn, known: frozenset[str], calls: Sequence[PlayedCall], suite: SuiteContext) -> Iterator[str]:
    """Yield the sentences that want something new, of a kind that the tools do or that the calls were given."""
    names = (" ".join([tool.name, *tool.parameters.get("properties", ())]) for tool in suite.tools)
    values = (str(v) for call in calls for _, v in call.arguments if call.result.changes and not is_prose(v))
    relevant = extract_keywords(" ".join(names)) | extract_keywords(" ".join(values))
    for sentence in split_sentences(turn.text):
        topics = find_topics(sentence)
        is_retraction = re.search(r"\b(never ?mind|keep|leave)\b.*\b(it|as|them)\b", sentence, re.IGNORECASE)
        is_relevant = topics & relevant or re.search(r"\b(instead|rather)\b", sentence, re.IGNORECASE)
        if (_WISH.search(sentence) and is_relevant and topics - known) or is_retraction:
            yield sentence


def find_topics(text: str) -> frozenset[str]:
    return content_words(text) - _SMALL_TALK - GENERIC_WORDS


def _redact(sentence: str, needed: str) -> str:
    """Shorten a sentence, and take out the numbers and addresses that no call needed."""
    return _PRIVATE.sub(lambda found: found[0] if found[0] in needed else "…", sentence[:_MAX_PASSAGE])


def _name_fact(argument: str, tool: str) -> str:
    words = to_snake_case(argument).split("_")
    if words in (["id"], ["number"]):
        words.insert(0, to_snake_case(tool).rpartition("_")[2])
    if words[-1] == "cents":
        words = [*words[:-1]] or ["amount"]
    return " ".join(words)


def _find_spelling(value: Any, text: str) -> str | None:
    """Return the words in which a text gives a value, such as "May 24" for a date or "$15" for 1500 cents."""
    if isinstance(value, bool) or value == "":
        return None
    if isinstance(value, int | float):
        for found in _NUMBER.finditer(text):
            number = Decimal(found[1].replace(",", "") + (found[2] or ""))
            if Decimal(str(value)) in (number, number * 100):
                return found[0]
        if isinstance(value, float) or value < 1:
            return None
        patterns = [_COUNTS[value - 1]] if 1 < value <= len(_COUNTS) else [rf"[a-z]+-?0*{value}"]
    elif moment := MOMENT.fullmatch(str(value)):
        patterns = [*_list_date_patterns(moment[0])]
    else:
        pieces = re.findall(r"[^\W\d_]+|\d+", value)[:50]
        edges = (re.escape(mark) + "?" if not mark.isalnum() else "" for mark in (value[0], value[-1]))
        patterns = [next(edges) + r"[\W_]{0,3}".join(pieces) + next(edges)] if pieces else []
        if _PHONE.fullmatch(value) and len(digits := re.findall(r"\d", value)) > _NATIONAL_DIGITS:
            patterns.append(r"[+(]?(?:\d[ ().-]{0,2}){0,6}" + r"[ ().-]{0,2}".join(digits[-_NATIONAL_DIGITS:]))
        if value.isupper() and value.isalpha() and len(value) < 4:  # a code, and not the word "Las" or "us"
            patterns = [f"(?-i:{value})"]
    spellings = (re.search(rf"(?<![^\W_]){pattern}(?![^\W_])", text, re.IGNORECASE) for pattern in patterns)
    return next((spelling[0] for spelling in spellings if spelling), None)


def _list_date_patterns(moment: str) -> Iterator[str]:
    year, month, day = map(int, moment[:10].split("-"))
    time = r"(?:(?:T|,? | at )\d\d?(?::\d\d(?::\d\d)?Z?(?: ?[ap]m)?| ?[ap]m))?"
    yield re.escape(moment[:10]) + time
    with suppress(IndexError):
        name = rf"{calendar.month_abbr[month]}[a-z]*\.?"
        yield rf"(?:{name} 0?{day}(?:st|nd|rd|th)?|0?{day}(?:st|nd|rd|th)?(?: of)? {name})(?:,? {year})?{time}"
    yield rf"(?:0?{month}[/.]0?{day}|0?{day}[/.]0?{month})[/.](?:{year}|{year % 100:02}){time}"
    yield rf"0?{day}\S{{0,2}} (?:[^\W\d]+[.,]? ){{1,3}}{year}"  # the month's name in any language
    yield rf"{year}\D{{1,2}}0?{month}\D{{1,2}}0?{day}[日일]?"
