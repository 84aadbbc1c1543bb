"""Split an agent's message into sentences, and find those that ask for something. The patterns are for English."""

import re

from stategrade.core.events import DONE

_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\b[Nn]o\.)(?<!\betc\.)\s+")
_QUESTION_MARK = re.compile(
    r"\?(?![A-Za-z0-9_])"  # but not inside a URL
    r"|[¿\N{FULLWIDTH QUESTION MARK}\N{ARABIC QUESTION MARK}\N{GREEK QUESTION MARK}\N{ARMENIAN QUESTION MARK}]"
    r"|(?<=[ά-ώ]);"
)
# Function words that few other languages spell the same way.
_ENGLISH_ONLY = re.compile(
    r"\b(the|you|your|yours|and|that|this|these|those|it|its|are|be|been|has|have|with|from|please|what|which|when|where"
    r"|who|why|how|can|could|would|should|shall|not|any|there|they|our|my|if|or|all|now|just|thanks|sorry|will|(?-i:I))\b"
    r"|n't\b|[a-z]{3}(ed|ly)\b",
    re.IGNORECASE,
)
_SHARED_WITH_ENGLISH = re.compile(r"\b(a|an|is|to|of|for|on|in|at|as|we|by|no|do|was)\b", re.IGNORECASE)
_ASK_VERBS = (
    r"provide|give|tell|send|share|(re-?)?(confirm|enter|send|check)|double[- ]?check|verify|state|specify|supply"
    r"|reply|respond|answer|choose|pick|select|clarify|describe|explain|repeat|spell|indicate|advise|type|list|say"
    r"|read (me|us|out|back|off|the (\w+ ){0,2}(number|code|digits))|write (back|down|out)|paste|re-?type|name|identify"
    r"|let (me|us) have|remind (me|us)|update (me|us)|get back to (me|us) with"
)
_REQUEST = re.compile(
    rf"\b(please|kindly),?\s+(\w+\s+)?({_ASK_VERBS})\b|\b(could|can|would) you\b"
    rf"|\bif you (could|can) ({_ASK_VERBS})\b"
    r"|(^\W*|\bjust |, )(provide|(give|tell|send|read) me|confirm|double[- ]?check|reply (with|yes)|choose|pick)\b"
    r"|\b(and|then) (tell|give|read|send) (me|us)\b|\blet (me|us) know (once|as soon as|after)\b"
    r"|\blet (me|us) know (your|which|what|when|where|whether|the|how)\b"
    r"|\blet (me|us) know if (you('d| would)? (like|want|wish|prefer) (me |us )?to|(I|we) (should|can|may))\b"
    r"|\b(I|we)('ll| will| would|'d)?( just| also| first| still| only)? (need|require)\b(?! to| no)"
    rf"|\bneed (you to ({_ASK_VERBS})|to (know|verify|confirm|provide))\b|\byour [\w ]{{1,80}}, please\W*$",
    re.IGNORECASE,
)
# Polite phrases that look like requests but expect no answer.
_COURTESY = re.compile(
    r"(?<!before )\b(anything|something|what) (else|more|further)\b(?! (you can|can you) (tell|give|share))"
    r"|\bany (other |more |further |additional )?(questions?|help|concerns?|assistance)\b"
    r"|\bif you (need|require|want) (further |more |additional |any )?(help|assistance|anything)\b"
    r"|\bcheck (back|our|your (\w+ )?(inbox|spam|junk|mailbox)|your (\w+ ){1,2}(for|in|within|shortly))\b"
    r"|\b(give|allow) (it|us|them|me) (a |up to |about )?(few|moment|couple|\d)",
    re.IGNORECASE,
)
_NEED = re.compile(
    r"\b(please|kindly|need(s|ed)?|require[ds]?|missing|without|until|once|as soon as|waiting for|(not|n't) have)\b",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r",? (?:or|and) (?=is there|can I|do you|would you|let me|if you)", re.IGNORECASE)
_MIN_WORDS = 5  # in a shorter text, the share of English function words means nothing
_MIN_ENGLISH_SHARE = 0.15
_LIST_ITEM = re.compile(r"\s*([-*•]|\d+[.)]|\(?[a-dA-D]\))\s+")


def find_requests(text: str) -> list[str]:
    """Return the sentences that ask for something, and the list items under them. "Anything else?" does not count."""
    requests: list[str] = []
    under_request = False
    for line in _plain_lines(text):
        item = _LIST_ITEM.match(line)
        if item and under_request:
            requests.append(line[item.end() :])
            continue
        for sentence in split_sentences(line):
            under_request = _is_request(sentence)
            if under_request:
                requests.append(sentence)
    return requests


def find_possible_requests(text: str) -> list[str]:
    """Return the sentences that mention a need. They may be requests in words that `find_requests` does not know."""
    return [sentence for sentence in split_sentences(text) if _NEED.search(sentence) and not _COURTESY.search(sentence)]


def has_question_mark(text: str) -> bool:
    """Return whether `text` has a question mark, in any writing system."""
    return bool(_QUESTION_MARK.search(text))


def is_courtesy(sentence: str) -> bool:
    """Return whether a sentence is a polite phrase that expects no answer, such as "Anything else?"."""
    return bool(_COURTESY.search(sentence))


def is_foreign(text: str) -> bool:
    """Return whether `text` seems not to be English. Names and ids are ignored, and a few ASCII words pass."""
    prose = "\n".join(line for line in text.splitlines() if not _LIST_ITEM.match(line))
    if _ENGLISH_ONLY.search(prose):
        text = prose  # a list of nouns has no function words in any language
    words = [word for word in re.findall(r"(?<![\w@.-])[^\W\d_]+(?![\w@-])", text) if not word.isupper()]
    common = [word for position, word in enumerate(words) if position == 0 or not word.istitle()]
    english = len(_ENGLISH_ONLY.findall(text))
    shared = len(_SHARED_WITH_ENGLISH.findall(text))
    if not english and not all(map(str.isascii, common)):
        return True
    counted = common if english else words  # German nouns look like names
    return len(counted) >= _MIN_WORDS and (english + shared) / len(counted) < _MIN_ENGLISH_SHARE


def is_plainly_english(text: str) -> bool:
    """Return whether `text` has a word that only English has, and no sentence that seems foreign."""
    return bool(_ENGLISH_ONLY.search(text)) and not any(map(is_foreign, split_sentences(text)))


def split_sentences(text: str) -> list[str]:
    return [sentence for line in _plain_lines(text) for sentence in _SENTENCE_END.split(line.strip())]


def find_list_items(text: str) -> list[str]:
    return [line[item.end() :] for line in _plain_lines(text) if (item := _LIST_ITEM.match(line))]


def _plain_lines(text: str) -> list[str]:
    plain = text.replace(DONE, "").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("**", "")
    return [line for line in plain.splitlines() if line.strip()]


def _is_request(sentence: str) -> bool:
    is_question = _QUESTION_MARK.search(sentence)
    return any(
        (is_question or _REQUEST.search(clause)) and not _COURTESY.search(clause)
        for clause in _CLAUSE_END.split(sentence)
    )
