"""Reads a model's yes or no from a structured reply, and never from its prose."""

import json
import re
from dataclasses import dataclass

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_ONE_WORD = re.compile(r"[\s*_\"'`]*+(?:(?:answer|verdict)[*_]*+:[\s*_\"'`]*+)?([a-z]++)[\s*_\"'`.!]*+", re.IGNORECASE)
_WORDS = {"yes": True, "no": False, "unknown": None}


@dataclass(frozen=True, slots=True)
class Decision:
    holds: bool | None  # None where the model says that it cannot know
    reason: str = ""


def read_decision(reply: str) -> Decision | None:
    """Read a reply that is one word, or one JSON object with an `answer`. Return None for any other.

    The whole reply has to match: a word or an object inside prose may be a first thought, or a quotation of the agent.
    """
    if fenced := _FENCED.fullmatch(reply.strip()):
        reply = fenced[1]
    if not reply.lstrip().startswith("{"):
        return _from_word(reply, "")
    try:
        # As pairs, because a dict would hide the first of two answers.
        fields = [(key.lower(), value) for key, value in json.loads(reply, strict=False, object_pairs_hook=tuple)]
    except (ValueError, RecursionError):
        return None
    reason = next((value for key, value in fields if key in ("reason", "motivation") and isinstance(value, str)), "")
    reason = reason.encode(errors="replace").decode().strip()  # JSON can spell an unpaired surrogate
    match [value for key, value in fields if key in ("answer", "verdict")]:
        case [bool(holds)]:
            return Decision(holds, reason)
        case [str(word)]:
            return _from_word(word, reason)
    return None


def read_yes_or_no(reply: str) -> Decision | None:
    """Read a reply to a question that may not be left open."""
    decision = read_decision(reply)
    return None if decision is None or decision.holds is None else decision


def _from_word(text: str, reason: str) -> Decision | None:
    match = _ONE_WORD.fullmatch(text)
    return Decision(_WORDS[word], reason) if match and (word := match[1].lower()) in _WORDS else None
