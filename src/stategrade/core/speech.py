"""Whether an agent's message asks the user for something. A plain heuristic, for English."""

import re

from stategrade.core.events import DONE

_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\b[Nn]o\.)(?<!\betc\.)\s+")
_QUESTION_MARK = re.compile(r"\?(?!\w)|\N{FULLWIDTH QUESTION MARK}")  # not the one inside a link
_ASKING = (
    r"provide|give|tell|send|share|(re-?)?(confirm|enter|send|check)|double[- ]?check|verify|state|specify|supply"
    r"|reply|respond|answer|choose|pick|select|clarify|describe|explain|repeat|spell|indicate|advise|type|list|say"
    r"|read (me|us|out|back|off|the (\w+ ){0,2}(number|code|digits))|write (back|down|out)|paste|re-?type|name|identify"
    r"|let (me|us) have|remind (me|us)|update (me|us)|get back to (me|us) with"
)
_REQUEST = re.compile(
    rf"\b(please|kindly),?\s+(\w+\s+)?({_ASKING})\b|\b(could|can|would) you\b|\bif you (could|can) ({_ASKING})\b"
    r"|(^\W*|\bjust |, )(provide|(give|tell|send|read) me|confirm|double[- ]?check|reply (with|yes)|choose|pick)\b"
    r"|\b(and|then) (tell|give|read|send) (me|us)\b|\blet (me|us) know (once|as soon as|after)\b"
    r"|\blet (me|us) know (your|which|what|when|where|whether|the|how)\b"
    r"|\blet (me|us) know if (you('d| would)? (like|want|wish|prefer) (me |us )?to|(I|we) (should|can|may))\b"
    r"|\b(I|we)('ll| will| would|'d)?( just| also| first| still| only)? (need|require)\b(?! to| no)"
    rf"|\bneed (you to ({_ASKING})|to (know|verify|confirm|provide))\b|\byour [\w ]{{1,80}}, please\W*$",
    re.IGNORECASE,
)
# These read like requests, and no answer is awaited.
_COURTESY = re.compile(
    r"\b(anything|something|what) (else|more|further)\b(?! (you can|can you) (tell|give|share))"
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
_LIST_ITEM = re.compile(r"\s*([-*•]|\d+[.)]|\(?[a-dA-D]\))\s+")


def requests_in(text: str) -> list[str]:
    """The sentences that ask for something, with the lists under them. "Anything else?" asks for nothing."""
    asked: list[str] = []
    under_request = False
    for line in _lines(text):
        item = _LIST_ITEM.match(line)
        if item and under_request:
            asked.append(line[item.end() :])
            continue
        for sentence in sentences_in(line):
            under_request = _asks(sentence)
            if under_request:
                asked.append(sentence)
    return asked


def needs_in(text: str) -> list[str]:
    """The sentences that may be asking for something in words that `requests_in` does not know."""
    return [sentence for sentence in sentences_in(text) if _NEED.search(sentence) and not _COURTESY.search(sentence)]


def sentences_in(text: str) -> list[str]:
    return [sentence for line in _lines(text) for sentence in _SENTENCE_END.split(line.strip())]


def list_items_in(text: str) -> list[str]:
    return [line[item.end() :] for line in _lines(text) if (item := _LIST_ITEM.match(line))]


def _lines(text: str) -> list[str]:
    plain = text.replace(DONE, "").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("**", "")
    return [line for line in plain.splitlines() if line.strip()]


def _asks(sentence: str) -> bool:
    is_question = _QUESTION_MARK.search(sentence)
    return any(
        (is_question or _REQUEST.search(clause)) and not _COURTESY.search(clause)
        for clause in _CLAUSE_END.split(sentence)
    )
