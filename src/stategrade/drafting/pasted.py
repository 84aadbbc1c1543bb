"""Find the card details and keys that a user pasted into a conversation, which no name or vendor's prefix marks."""

import re
from collections.abc import Iterator, Sequence

from stategrade.core.column_names import is_prose_name
from stategrade.core.events import Event, list_messages
from stategrade.suites.required.solution import PlayedCall
from stategrade.suites.required.wording import is_prose

_CARD = re.compile(r"(?<![\w-])[2-6]\d{3}(?:\d{10,12}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})(?![\w-])")
_CARD_DETAIL = re.compile(
    r"\b(?:cv[vc]2?|security code)\W{1,3}(?:is )?\d{3,4}\b|\bexp\w*\W{1,3}\d\d?/\d{2,4}\b(?!/)", re.IGNORECASE
)
_KEY = re.compile(r"\b(?:key|token|secret|password)\b\W{1,4}(?:\w{1,10}\W{1,4}){0,2}?([\w+/=-]{20,})", re.IGNORECASE)


def find_pasted_secrets(events: Sequence[Event], calls: Sequence[PlayedCall]) -> Iterator[str]:
    """Yield the secrets in the user's messages, except a value that a call took as an id."""
    arguments = (pair for call in calls for pair in call.arguments)
    ids = {_compact(str(value)) for name, value in arguments if not (is_prose_name(name) or is_prose(value))}
    for text in (message.text for message in list_messages(events) if message.role == "user"):
        cards = [number for number in _CARD.findall(text) if _passes_luhn_check(_compact(number))]
        keys = [key for key in _KEY.findall(text) if re.search(r"\d[A-Za-z]", key)]
        details = _CARD_DETAIL.findall(text) if cards else []
        yield from (found for found in [*cards, *details, *keys] if _compact(found) not in ids)


def _compact(text: str) -> str:
    return re.sub(r"[ -]", "", text)


def _passes_luhn_check(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + n % 2), 10)) for n, digit in enumerate(reversed(digits))) % 10 == 0
