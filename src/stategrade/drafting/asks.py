"""Decide whether two conversations asked for the same thing, although in other words."""

import calendar
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stategrade.core.column_names import is_prose_name
from stategrade.drafting.agreement import parse_result
from stategrade.drafting.brief import IDENTIFIER, Brief, find_topics
from stategrade.episode.users.keywords import extract_keywords
from stategrade.suites.required.solution import PlayedCall, iter_named_values
from stategrade.suites.required.wording import is_prose

# One of these words is enough to make another request. The keywords of a text leave some of them out.
_CONTRAST = re.compile(
    r"\b(not|off|on(?=\W*$|\W+(?:please|again|for|my \w+ is)\b)|without|(?:en|dis)able|stop|start|more|less|all|both"
    r"|half|other|only|first|second|third|last|next|earlier|later|today|tomorrow|morning|afternoon|evening"
    rf"|two|three|four|five|{'|'.join([*calendar.day_name, *calendar.month_name[1:5], *calendar.month_name[6:]])})\b",
    re.IGNORECASE | re.MULTILINE,
)
_YES_OR_NO = re.compile(r"\W*(?:(yes|yeah|yep|sure)|no|nope|not)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Ask:
    """Holds what a user asked for, as sorted keywords that can be stored as JSON."""

    topics: list[str]
    said: list[str]  # also in the later answers
    details: list[str]  # the words that pick a record or a value
    actions: list[str]  # the words that name a tool
    done: list[str]  # the words in the names of the tools that wrote
    tools: list[str]  # that wrote
    answers: dict[str, list[str]]  # by the fact's name
    is_question: bool  # nothing was written, declined or said to be done

    def is_like(self, other: "Ask") -> bool:
        """Return whether the two should end in the same state, if the same person asked about the same ids."""
        if any(other.answers.get(name, answer) != answer for name, answer in self.answers.items()):
            return False
        if not (set(self.details) <= set(other.said) and set(other.details) <= set(self.said)):
            return False
        if self.topics == other.topics:
            return True
        if self.is_question or other.is_question:
            return False
        shared = len(set(self.topics) & set(other.topics)) / (min(len(self.topics), len(other.topics)) or 1)
        if self.tools and other.tools:
            return shared >= 1 / 3 and not set(self.tools).isdisjoint(other.tools)
        return shared > 1 / 2 and set(self.actions) ^ set(other.actions) <= {*self.done, *other.done}


def build_ask(
    brief: Brief, calls: Sequence[PlayedCall], tools: Collection[str], acting: list[str], *, is_question: bool
) -> Ask:
    """Return what the user asked for. `tools` names the suite's tools, and `acting` those that wrote."""
    text = IDENTIFIER.sub("", f"{brief.request}\n{brief.user.knows.get('preference', '')}")
    of_tools = extract_keywords(" ".join(tools))
    of_lookups = " ".join(name for call in calls if not call.result.changes for name, _ in call.arguments)
    topics = find_topics(text) - (extract_keywords(of_lookups) - of_tools)  # as in "My email is …"
    values = (
        str(value)
        for call in calls
        for name, value in iter_named_values(
            "", [call.step.arguments, None if call.result.changes else parse_result(call.result.text)]
        )
        if not (is_prose_name(name) or is_prose(value))
    )
    details = {*(topics & extract_keywords(" ".join(values)) - of_tools), *map(str.lower, _CONTRAST.findall(text))}
    said = details | extract_keywords(" ".join([text, *brief.answers.values()]))
    answers = {name: _reduce_answer(answer) for name, answer in brief.answers.items() if not is_prose_name(name)}
    done = extract_keywords(" ".join(acting))
    actions = sorted(topics & of_tools)
    return Ask(sorted(topics), sorted(said), sorted(details), actions, sorted(done), acting, answers, is_question)


def _reduce_answer(answer: str) -> list[str]:
    if found := _YES_OR_NO.match(answer):
        return ["yes" if found[1] else "no"]
    return sorted(find_topics(answer))
