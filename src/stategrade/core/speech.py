"""Whether an agent's message asks the user for something. A plain heuristic, for English."""

import re

from stategrade.core.events import DONE

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_REQUEST = re.compile(
    r"\b(please|kindly)\s+(\w+\s+)?(provide|give|tell|send|share|confirm|verify|enter|state|specify|supply|reply)\b"
    r"|^\W*(provide|give me|tell me|send me|confirm)\b|\blet me know (your|which|what|when|where|whether|the|how)\b"
    r"|\b(I|we)('ll| will| would|'d)?( just| also| first| still)? (need|require)\b(?! to)"
    r"|\bneed (you )?to (know|verify|confirm|provide)\b",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    r"\b(anything|something|what) (else|more|further)\b|\bany (other|more|further) (questions?|help|concerns?)\b",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"\s*([-*•]|\d+[.)])\s+")


def requests_in(text: str) -> list[str]:
    """The sentences that ask for something, with the lists under them. "Anything else?" asks for nothing."""
    asked: list[str] = []
    under_request = False
    for line in filter(str.strip, text.replace(DONE, "").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split("\n")):
        item = _LIST_ITEM.match(line)
        if item and under_request:
            asked.append(line[item.end() :])
            continue
        for sentence in _SENTENCE_END.split(line.strip()):
            under_request = ("?" in sentence or bool(_REQUEST.search(sentence))) and not _COURTESY.search(sentence)
            if under_request:
                asked.append(sentence)
    return asked
