"""Read whether a message that asks no plain question ends the matter or waits for the user.

The patterns are of English grammar (tense, modal verbs, conditions and negation), and not of any trade's vocabulary.
Whatever they do not recognise is "unclear", and the scripted user then stays.
"""

from typing import Literal

from stategrade.core.speech import is_courtesy, is_foreign, sentences_in
from stategrade.episode.keywords import pattern

Stance = Literal["lacking", "offering", "promising", "unclear", "refusing", "done", "pleasantry"]
CLOSING: frozenset[Stance] = frozenset({"refusing", "done"})

_NOT = r"(?:\b(?:not|no|cannot|unable|nothing|never|none)\b|n't)"
_LOOKED = (
    r"(?:found|located|checked|verified|looked|pulled|reviewed|confirmed|identified|noted|got|seen|had|need|mentioned)"
)
_PARTICIPLE = rf"(?!{_LOOKED}\b|\w*eed\b)(?:\w{{2,}}ed|done|sent|paid|put|set|made|given|taken|gone|frozen|withdrawn|written|back)"
_ADVERBS = r"(?: (?:now|just|also|already|all|both|\w+ly))*"
_DONE = pattern(
    rf"(?:'ve|\bha(?:ve|s)|\b(?:I|we)){_ADVERBS}(?: been)?{_ADVERBS} {_PARTICIPLE}\b|\bwent (?:ahead|through)\b"
    rf"|(?:'s|'re|\b(?:is|are|was|were)){_ADVERBS} (?:been )?(?:{_PARTICIPLE}|now|complete|successful|on (?:its|the|their) way)\b"
    rf"|^\W*(?:[\w#$-]+,? ){{0,3}}(?:{_PARTICIPLE}|confirmed|complete)\b(?: \w+ly)?\W*(?:$|[,:;—-])|^\W*{_PARTICIPLE} "
    r"|\b(?:will|you|should|can) now\b|\bnow ha(?:s|ve)\b|\bsuccessfully\b|\b(?:is|are|has been) confirmed\b"
    r"|\byou(?:'ll| will| should) (?:get|receive|see|hear)\b"
)
_REFUSAL = pattern(
    r"\b(?:can't|cannot|can not|couldn't|could not|won't|will not|unable|no longer)\b(?! be (?:undone|reversed|charged)| cost)"
    rf"|{_NOT}(?: be)?{_ADVERBS} (?:\w*[ai]ble|\w{{3,}}ed|allow|permit|qualify|offer|accept|something|(?:more |else )?(?:I|we) can)\b"
    r"|\b(?:unfortunately|afraid|regret|sorry,? but|ineligible|non-\w+|declin\w+|den(?:y|ied)|refuse\w*|against (?:our )?policy)\b"
)
_NO_MATCH = pattern(
    rf"{_NOT}(?: \w+){{0,3}} (?:find(?:ing)?|locate|match\w*|recogni[sz]e|found|c[oa]mes? up)\b|{_NOT} see(?:ing)? (?:an?|that|your)\b"
)
_LACK = pattern(
    r"\b(?:I|we)(?:'\w+)?(?: (?!not\b|no\b|don)\w+){0,2} (?:need|require|missing|waiting|await\w*)\b(?! no)|\bbefore (?:I|we)\b"
    r"|\b(?:without|until|unless|pending) (?:your?|knowing|I|we)\b|(?:\bnot|n't) (?:yet )?have your\b"
    r"|\b(?:once|as soon as|after|if|when) (?:I|we)(?:'ve| \w+)? (?:have|get|got|know|hear|receive)\b"
)
_OFFER = pattern(
    r"\b(?:I|we)(?: \w+)? (?:can|could|may|am able to|are able to)\b(?!'t| not| confirm| see| only)"
    r"|\b(?:I'm|I am|I'd be|we're) (?:ready|happy|glad|able|about) to\b(?! help| assist| have| confirm| say| report)"
    r"|\b(?:if|once|when|as soon as|provided|assuming|unless) (?:you|that|this|it|so|everything|all)\b.*\b(?:I|we)\b"
    r"|\b(?:I|we)(?:'ll| will)\b.*\b(?:if|once|when|as soon as|provided|unless) (?:you|that|this)\b|\band (?:I|we)(?:'ll| will)\b"
    r"|\bjust (?:say|let|reply)\b|\blet (?:me|us) know\b|\b(?:up to you|your (?:call|choice))\b|\byou (?:can|could|may) .* or\b"
)
_PROMISE = pattern(
    r"\b(?:I|we)(?:'ll| will|(?:'m| am|'re| are) \w+ing)\b(?! not)|\blet me\b|\b(?:one|a) (?:moment|second|minute)\b"
    r"|\b(?:hold on|bear with)\b"
)
_PLEASANTRY = pattern(
    r"^\W*(?:(?:hello|hi|hey|ok|okay|yes|no|sure|great|good|perfect|sorry|thanks|thank you|bye|goodbye|take care|cheers"
    r"|no problem|of course|you(?:'re| are) welcome)\b\W*(?:(?-i:[A-Z])\w+\W*)?){1,3}$|^\W*$"
    r"|\bhave a \w+ (?:day|trip|flight|evening|one)\b|^\W*(?:thanks|thank you) for\b[^,;]*$|\bfeel free\b|\bhesitate\b"
    r"|\btake your time\b|\bneeds? no\b|https?://"
)
_CONDITION = pattern(r"^\W*(?:if|once|when|as soon as|after|provided|assuming)\b")
_LONGEST_SENTENCE = 600  # characters that are read; some patterns are quadratic


def stances_in(message: str) -> dict[str, Stance]:
    """Return each sentence with what it does."""
    return {text: _stance_of(text[-_LONGEST_SENTENCE:]) for text in sentences_in(message)}


def reports_no_match(sentence: str) -> bool:
    """Tell whether the agent says that it could not find the user's records."""
    return bool(_NO_MATCH.search(sentence[-_LONGEST_SENTENCE:]))


def reports_done(message: str) -> bool:
    """Tell whether the agent says that it has done the work, and names nothing in its way."""
    stances = set(stances_in(message).values())
    return "done" in stances and not stances & {"lacking", "refusing"}


def _stance_of(sentence: str) -> Stance:
    if is_foreign(sentence):
        return "unclear"
    if _LACK.search(sentence) or _NO_MATCH.search(sentence):
        return "lacking"
    if is_courtesy(sentence) or _PLEASANTRY.search(sentence):
        return "done" if _DONE.search(sentence) else "pleasantry"
    if _OFFER.search(sentence):
        return "offering"
    if _REFUSAL.search(sentence) and not _DONE.search(_REFUSAL.split(sentence)[0]):
        return "refusing"
    if _DONE.search(sentence) and not _CONDITION.search(sentence):
        return "done"
    return "promising" if _PROMISE.search(sentence) else "unclear"
