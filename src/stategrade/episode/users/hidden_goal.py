"""Tell the part of a goal that a user may say from the part that the agent must not learn: fallbacks and limits."""

import re
from itertools import pairwise

from stategrade.core.sentences import sentences_in
from stategrade.episode.users.keywords import keywords, pattern

_CONDITION = pattern(
    r"\b(if|unless|once|after|when|until|otherwise|or else|failing that|but|as a last resort|at worst"
    r"|should (the|they|it))\b"
)
_TACTIC = pattern(
    r"\b(settle|accept|insist|give up|refus\w+|reveal|secret\w*|willing|goal|at most|at least|limit is)\b"
)
_CLAUSE_END = re.compile(r"[,;:.!?](?=\s|$)|[\n，；。]")  # noqa: RUF001
_HEADING = re.compile(r"Your brief|Your goal:|What you know:")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_]+")  # Chinese and Japanese have no spaces, so a character counts as a word
_COPIED_WORDS = 4
_MOST_SHARED = 0.6  # of the words of a conditional sentence that the agent has not heard


def first_wish(goal: str) -> str:
    """Return the start of `goal`, up to the end of its first clause. It is empty if the goal opens with a condition."""
    return _CONDITION.split(_CLAUSE_END.split(goal)[0])[0].strip()


def is_conditional(sentence: str) -> bool:
    return bool(_CONDITION.search(sentence))


def is_tactic(sentence: str) -> bool:
    """Tell whether a sentence of a brief says how to bargain, and not what is so."""
    return bool(_TACTIC.search(sentence))


def leaked_goal(draft: str, goal: str, heard: str) -> bool:
    """Tell whether a model's draft passes on its brief. What is in `heard` is no secret.

    A copy is found in any language, and a fallback that is reworded together with its condition in English. A fallback
    alone is no leak, since its moment may have come.
    """
    return bool(_HEADING.search(draft)) or _copies(draft, goal, heard) or _rewords(draft, goal, heard)


def _copies(draft: str, goal: str, heard: str) -> bool:
    """Look for the end of one of the goal's clauses together with the start of the next, which is a second wish."""
    clauses = [words for clause in _CLAUSE_END.split(goal) if (words := _WORD.findall(clause.lower()))]
    said, public = (f" {' '.join(_WORD.findall(text.lower()))} " for text in (draft, heard))
    # A short clause may be a part of an address or a date, and one after "and" is wanted too.
    joins = (
        f" {' '.join(first[-2:] + second[:_COPIED_WORDS])} "
        for first, second in pairwise(clauses)
        if len(second) >= _COPIED_WORDS and second[0] != "and" and second[0].isalpha()
    )
    return any(join in said and join not in public for join in joins)


def _rewords(draft: str, goal: str, heard: str) -> bool:
    if not is_conditional(draft):
        return False
    known = keywords(f"{heard} {first_wish(goal)} agent has then")
    for sentence in filter(is_conditional, sentences_in(goal)):
        secret = keywords(_CONDITION.sub("", sentence)) - known
        shared = secret & keywords(draft)
        is_most = is_tactic(sentence) and len(shared) >= _MOST_SHARED * len(secret)
        if len(shared) >= 2 and (is_most or any(map(str.isdigit, shared))):
            return True
    return False
