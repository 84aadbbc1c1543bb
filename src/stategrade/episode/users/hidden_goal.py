"""Separate the part of a goal that a user may say from the part that must stay secret: fallbacks and limits."""

import re
from itertools import pairwise

from stategrade.core.sentences import split_sentences
from stategrade.episode.users.keywords import extract_keywords, regex

_CONDITION = regex(
    r"\b(if|unless|once|after|when|until|otherwise|or else|failing that|but|as a last resort|at worst"
    r"|should (the|they|it))\b"
)
_TACTIC = regex(r"\b(settle|accept|insist|give up|refus\w+|reveal|secret\w*|willing|goal|at most|at least|limit is)\b")
_CLAUSE_END = re.compile(r"[,;:.!?](?=\s|$)|[\n，；。]")  # noqa: RUF001
_HEADING = re.compile(r"Your brief|Your goal:|What you know:")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_]+")  # Chinese and Japanese have no spaces, so a character counts as a word
_COPIED_WORDS = 4
_LEAK_THRESHOLD = 0.6  # share of a conditional sentence's secret words that counts as a leak


def extract_first_wish(goal: str) -> str:
    """Return the first clause of `goal`, up to any condition. It is empty if the goal starts with a condition."""
    return _CONDITION.split(_CLAUSE_END.split(goal)[0])[0].strip()


def is_conditional(sentence: str) -> bool:
    return bool(_CONDITION.search(sentence))


def is_tactic(sentence: str) -> bool:
    """Return whether a sentence of a brief says how to negotiate, rather than stating a fact."""
    return bool(_TACTIC.search(sentence))


def leaks_goal(draft: str, goal: str, public_text: str) -> bool:
    """Return whether a model's draft reveals its brief. Nothing in `public_text` counts as secret.

    A copy is found in any language. A fallback that is reworded together with its condition is found only in English. A
    fallback without its condition is not a leak, because the condition may have been met.
    """
    return (
        bool(_HEADING.search(draft))
        or _copies_goal(draft, goal, public_text)
        or _rewords_fallback(draft, goal, public_text)
    )


def _copies_goal(draft: str, goal: str, public_text: str) -> bool:
    """Return whether the draft has the end of one clause of the goal and the start of the next, a second wish."""
    clauses = [words for clause in _CLAUSE_END.split(goal) if (words := _WORD.findall(clause.lower()))]
    said, public = (f" {' '.join(_WORD.findall(text.lower()))} " for text in (draft, public_text))
    # Skip short clauses, which may be part of an address or a date, and those after "and", which are not fallbacks.
    joins = (
        f" {' '.join(first[-2:] + second[:_COPIED_WORDS])} "
        for first, second in pairwise(clauses)
        if len(second) >= _COPIED_WORDS and second[0] != "and" and second[0].isalpha()
    )
    return any(join in said and join not in public for join in joins)


def _rewords_fallback(draft: str, goal: str, public_text: str) -> bool:
    if not is_conditional(draft):
        return False
    known = extract_keywords(f"{public_text} {extract_first_wish(goal)} agent has then")
    for sentence in filter(is_conditional, split_sentences(goal)):
        secret = extract_keywords(_CONDITION.sub("", sentence)) - known
        shared = secret & extract_keywords(draft)
        is_most = is_tactic(sentence) and len(shared) >= _LEAK_THRESHOLD * len(secret)
        if len(shared) >= 2 and (is_most or any(map(str.isdigit, shared))):
            return True
    return False
