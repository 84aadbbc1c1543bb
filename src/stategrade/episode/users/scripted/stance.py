"""Decide whether a message without a plain question ends the conversation or waits for the user.

The patterns match English grammar (tense, modal verbs, conditions and negation), not the vocabulary of any business.
What they do not recognise is "unclear", and the scripted user then stays.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from stategrade.core.limits import MAX_QUESTIONS
from stategrade.core.sentences import (
    find_possible_requests,
    find_requests,
    is_courtesy,
    is_foreign,
    is_plainly_english,
    split_sentences,
)
from stategrade.episode.users.keywords import regex

Stance = Literal["lacking", "offering", "promising", "unclear", "regretting", "refusing", "done", "pleasantry"]
CLOSING_STANCES: frozenset[Stance] = frozenset({"regretting", "refusing", "done"})

_NOT = r"(?:\b(?:not|no|cannot|unable|nothing|never|none)\b|n't)"
_LOOKED = (
    r"(?:found|located|checked|verified|looked|pulled|reviewed|confirmed|identified|noted|mentioned|wanted|prepared"
    r"|needed|required)"
)
_PARTICIPLE = (
    rf"(?!{_LOOKED}\b|\w*eed\b)(?:\w{{2,}}ed|done|sent|paid|put|set|made|given|taken|gone|frozen|withdrawn|back)"
    r"(?<!scheduled(?= to))(?<!expected)(?! to (?:go|\w+ (?:your?|it|the|them)\b)| up and ready)"
)
_ADVERBS = r"(?: (?:now|just|also|already|all|both|\w+ly))*"
_DONE = regex(
    rf"(?:'ve|\bha(?:ve|s)|\b(?:I|we)){_ADVERBS}(?: been)?{_ADVERBS} {_PARTICIPLE}\b|\bwent (?:ahead|through)\b"
    rf"|(?:'s|'re|\b(?:is|are|was|were)){_ADVERBS} (?:been )?(?:{_PARTICIPLE}|now|complete|successful|on \w+ way)\b"
    rf"|^\W*(?:[\w#$-]+,? ){{0,3}}(?:{_PARTICIPLE}|complete)\b(?: \w+ly)?\W*(?:$|[,:;—-])|^\W*{_PARTICIPLE} "
    r"|\b(?:will|you|should|can) now\b|\bnow (?!is)\w+s\b|\bsuccess(?:fully)?\b|\b(?:is|are|has been) confirmed\b"
    r"|\byou(?:'ll| will| should) (?:get|receive|see|hear)\b|\bhere (?:it is|you go|you are)\b"
)
_REFUSAL = regex(
    r"\b(?:can't|cannot|can not|couldn't|could not|(?:I|we) (?:won't|will not)|unable|no longer|declin\w+|denied)\b"
    rf"(?! be (?:undone|reversed|recalled|charged))|\bineligible\b|{_NOT}(?: be)?{_ADVERBS} "
    r"(?:able|possible|eligible|allow\w*|permit\w*|qualify|offer|accept|something|(?:\w+ )?(?:I|we) can)\b"
)
# Bad news, which may be a refusal or only a fee.
_REGRET = regex(
    rf"{_NOT}(?: be| been)?{_ADVERBS} (?:\w{{3,}}(?:ed|ble)|sent)\b"
    r"|\b(?:unfortunately|afraid|regret|non-\w+|refuse\w*)\b|\bsorry(?:,| but\b)"
    r"|\b(?:against|outside|past|beyond|above|exceeds?) (?:our|the|your|my)\b"
    r"|\btoo (?:late|old)\b|\b(?:can|are|is) only\b|\bwe (?:don't|do not)\b|, sorry\b"
)
_NO_MATCH = regex(
    rf"{_NOT}(?: \w+){{0,3}} (?:find(?:ing)?|locate|match\w*|recogni[sz]e|found|c[oa]mes? up)\b"
    rf"|{_NOT} see(?:ing)? (?:an?|that|your)\b"
)
_LACK = regex(
    r"\b(?:I|we)(?:'\w+)?(?: (?!not\b|no\b|don)\w+){0,2} (?:need|require|missing|waiting|await\w*)\b(?! no)"
    r"|\bbefore (?:I|we)\b|\b(?:without|until|unless|pending) (?:your?|knowing|I|we)\b"
    r"|(?:\bnot|n't) (?:yet )?have your\b|\b(?:needs?|requires?|awaits?|awaiting|(?:waiting|ready) (?:for|on)) your?\b"
    r"|\b(?:once|as soon as|after|if|when) (?:I|we(?=.* your?\b))(?:'ve| \w+)? (?:have|get|got|know|hear|receive)\b"
    r"|\b(?:once|as soon as|after|when) you(?:'ve| have)? (?:confirm|approve|agree|say|give|tell|repl)"
    r"|\b(?:with|on|after) your (?:ok|okay|yes|go-ahead|approval|confirmation|say-so|word)\b(?!, I)"
)
_OFFER = regex(
    r"(?<!thing )(?<!else )(?<!more )(?<!much )(?<!none that )"
    r"\b(?:I|we)(?: \w+)? (?:can|could|may|am able to|are able to)\b"
    r"(?!'t| not| confirm| see| only| no longer)"
    r"|\b(?:I'm|I am|I'd be|we're) (?:ready|happy|glad|able|about) to\b(?! help| assist| have| confirm| say| report)"
    r"|\b(?:if|once|when|as soon as|provided|assuming|unless) (?:you|that|this|it|so|everything|all)\b.*\b(?:I|we)\b"
    r"|\b(?:I|we)(?:'ll| will)\b.*\b(?:if|once|when|as soon as|provided|unless) (?:you|that|this)\b"
    r"|\band (?:I|we)(?:'ll| will)\b|\bjust (?:say|let|reply)\b|\blet (?:me|us) know\b"
    r"|\b(?:up to you|your (?:call|choice))\b|\byou (?:can|could|may) .* or\b"
    r"|\b(?:if|should) you(?:'d|'re| would| are)? (?:like|want|wish|prefer|agree|happy|ok)"
)
_PROMISE = regex(
    r"\b(?:I|we)(?:'ll| will|(?:'m| am|'re| are) \w+ing)\b(?! not)|\blet me\b|\b(?:one|a) (?:moment|second|minute)\b"
    r"|\b(?:hold on|bear with|from today|being \w+ed)\b|\bwill (?!be \W?\d|cost|need)"
)
_PLEASANTRY = regex(
    r"^\W*(?:(?:hello|hi|hey|ok|okay|yes|no|sure|great|good|perfect|sorry|thanks|thank you|bye|goodbye|take care|cheers"
    r"|no problem|of course|you(?:'re| are) welcome)\b\W*(?:(?-i:[A-Z])\w+\b\W*)?){1,3}$|^\W*$"
    r"|\bhave a \w+ (?:day|trip|flight|evening|one)\b|^\W*(?:thanks|thank you) for\b[^,;]*$"
    r"|\b(?:feel free|hesitate) to (?:reach|contact|ask|get in|call)|\btake your time\b|\bneeds? no\b|https?://"
)
_CONDITION = regex(
    r"^\W*(?:if|once|when|as soon as|after|provided|assuming|nothing)\b"
    r"|^\W*(?:just |only )?(?:one|two|three|an?|\d) (?:(?!\w+ed\b|is\b|was\b|has\b|are\b|were\b|have\b)[\w-]+,? ){1,6}"
    r"and (?:I|we|you|it|they)\b"  # "One word from you and it's done"
)
_NEEDED_FROM_USER = regex(r"\b(?:your?|know\w*|which|what|confirm\w*|verif\w*|details?|information|number)\b")
_OFFER_OF_HELP = regex(r"\b(?:help|assist\w*|do for|today|need)\b|\b(?:else|more|further|questions?|concerns?)\W*$")
_FIRST_PERSON = regex(r"\b(?:I|we|me)\b")
_LOOKING_AHEAD = regex(
    r"\b(?:before|would|if|first|next|until|ready|pending|last|still|only|fees?|costs?|\w+'d)\b|[;$€£]"
)
_CONTRAST = regex(r"\b(?:but|though|however)\b")
_CLAUSE_BREAK = regex(r"[,;:] |[—(]| [-\N{EN DASH}] |\b(?:but|though|however|so|unfortunately|afraid)\b")
_NEED = regex(r"\b(?:need(?:s|ed)?(?! to| no)|require[ds]?|missing|without|until|unless)\b")
_UNDONE = regex(r"\bha(?:s|ve)(?:n't| not)\b|\byet\b")
_INDIRECT_QUESTION = regex(r"\b(?:on|know|is|of|to) (?:wh(?:at|ich|ere|en|o|ether)|how)(?: \w+){0,2} your?\b")
_MIN_CLAUSE_WORDS = 4
_MAX_SHORT_SENTENCE_WORDS = 7
_MAX_SENTENCE_LENGTH = 600  # characters that are read; some patterns are quadratic


def classify_sentences(message: str) -> dict[str, Stance]:
    """Return the stance of each of the message's last sentences."""
    sentences = (text[-_MAX_SENTENCE_LENGTH:] for text in split_sentences(message)[-MAX_QUESTIONS:])
    return {text: _classify(text) for text in sentences}


def split_clauses(sentences: Iterable[str]) -> list[str]:
    """Return the last clauses of the sentences, without courtesies."""
    clauses = [clause.strip() for sentence in sentences for clause in _CLAUSE_BREAK.split(sentence)]
    return [clause for clause in clauses if clause and not is_courtesy(clause)][-MAX_QUESTIONS:]


def find_loose_ends(message: str) -> list[str]:
    """Return the clauses that are not a report, refusal, promise or courtesy. Any may say what the agent waits for.

    If the message reports work as done, only the clauses after the last report count.
    """
    stances = classify_sentences(message)
    start = max((place + 1 for place, stance in enumerate(stances.values()) if stance == "done"), default=0)
    return [clause for clause in split_clauses([*stances][start:]) if _is_loose_end(clause)]


def looks_ahead(text: str) -> bool:
    """Return whether `text` mentions a next step, a condition or a price."""
    return bool(_LOOKING_AHEAD.search(text))


def asks_indirectly(text: str) -> bool:
    """Return whether `text` contains an indirect question, as "That depends on where you live" does."""
    return bool(_INDIRECT_QUESTION.search(text))


def may_ask(message: str) -> bool:
    """Return whether the message has any sign of a request, an offer or a need, or is not clearly English."""
    is_open = find_requests(message) or {"lacking", "offering"} & {*classify_sentences(message).values()}
    needs = (
        _NEED.search(text) or find_possible_requests(text)
        for text, stance in classify_sentences(message).items()
        if stance != "pleasantry"
    )
    return bool(is_open) or any(needs) or not is_plainly_english(message)


def may_await_a_reply(stances: dict[str, Stance], *, is_second_chance: bool, is_about_request: bool) -> bool:
    """Return whether the agent may be waiting for a reply, although it neither asks nor offers anything.

    The user cannot return after leaving and the patterns can be wrong, so any sign counts. `is_second_chance` is true
    if the agent has already had a chance to continue.
    """
    content = {sentence: stance for sentence, stance in stances.items() if stance != "pleasantry"}
    if not content:
        return False
    text = " ".join(content)
    found = set(content.values())
    last_sentence, last = [*content.items()][-1]
    if last == "promising" and _FIRST_PERSON.search(last_sentence):
        return not (is_second_chance and found & CLOSING_STANCES)
    if is_second_chance:
        return False
    if _LOOKING_AHEAD.search(text) or ("refusing" not in found and ("regretting" in found or "done" not in found)):
        return True
    if "refusing" in found:  # rather than a warning, such as "It cannot be restored"
        return not (is_about_request or _FIRST_PERSON.search(text)) or (last == "unclear" and _is_short(last_sentence))
    if last == "unclear":
        return " will " not in last_sentence
    return not (is_about_request or _is_short(last_sentence) or len(content) < len(stances))


def reports_no_match(sentence: str) -> bool:
    """Return whether the agent says that it could not find the user's records."""
    return bool(_NO_MATCH.search(sentence))


def reports_done(message: str) -> bool:
    """Return whether the agent says that it has done the work, and mentions no obstacle."""
    stances = set(classify_sentences(message).values())
    return "done" in stances and not stances & {"lacking", "refusing", "regretting"}


def _is_loose_end(clause: str) -> bool:
    stance = _classify(clause)
    if stance in ("refusing", "regretting"):
        return bool(_NEED.search(clause) or _UNDONE.search(clause))
    is_understood = stance in ("done", "pleasantry") or (stance == "promising" and _FIRST_PERSON.search(clause))
    return not is_understood and (len(clause.split()) >= _MIN_CLAUSE_WORDS or looks_ahead(clause))


def _is_short(sentence: str) -> bool:
    return len(sentence.split()) <= _MAX_SHORT_SENTENCE_WORDS


@lru_cache(256)  # one turn reads each sentence several times
def _classify(sentence: str) -> Stance:
    if is_foreign(sentence):
        return "unclear"
    lack, refusal = _LACK.search(sentence), _REFUSAL.search(sentence)
    if (lack and (not refusal or _NEEDED_FROM_USER.search(sentence, lack.start()))) or _NO_MATCH.search(sentence):
        return "lacking"
    if is_courtesy(sentence) and sentence.endswith("?") and not _OFFER_OF_HELP.search(sentence):
        return "offering"  # "Is there anything else in the order that you want to keep?"
    if _OFFER.search(sentence.partition(";")[2]):
        return "offering"
    if is_courtesy(sentence) or _PLEASANTRY.search(sentence):
        return "done" if _DONE.search(sentence) else "pleasantry"
    if _OFFER.search(sentence):
        return "offering"
    objection = refusal or _REGRET.search(sentence)
    if objection and not _DONE.search(sentence[: objection.start()]):
        is_firm = refusal and not _CONTRAST.search(sentence, objection.end())
        return "refusing" if is_firm else "regretting"
    if _DONE.search(sentence) and not _CONDITION.search(sentence):
        return "done"
    return "promising" if _PROMISE.search(sentence) else "unclear"
