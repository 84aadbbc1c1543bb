"""Tell whether a question asks for information that the scripted user cannot place among its facts.

A suite's names for its facts are seldom the agent's words, so such a question may be for any of them.
"""

from stategrade.episode.facts import Facts
from stategrade.episode.keywords import keywords, pattern
from stategrade.episode.questions import Question
from stategrade.episode.wishes import telling_words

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
