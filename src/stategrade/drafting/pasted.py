"""Find the card details, keys and access codes that a user gave, which no name or vendor's prefix marks."""

import re
from collections.abc import Iterator, Sequence

from stategrade.core.column_names import is_prose_name, to_snake_case
from stategrade.core.events import Event, list_messages
from stategrade.suites.required.solution import PlayedCall
from stategrade.suites.required.wording import is_prose

_CARD = re.compile(r"(?<![\w-])[2-6]\d{3}(?:\d{10,12}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})(?![\w-])")
_CARD_DETAIL = re.compile(
    r"\b(?:cv[vc]2?|security code)\W{1,3}(?:is )?\d{3,4}\b|\bexp\w*\W{1,3}\d\d?/\d{2,4}\b(?!/)", re.IGNORECASE
)
_KEY = re.compile(r"\b(?:key|token|secret|password)\b\W{1,4}(?:\w{1,10}\W{1,4}){0,2}?([\w+/=-]{20,})", re.IGNORECASE)
_OPENS_SOMETHING = re.compile(
    r"(?<![a-z])(?:(?:gate|door|access|entry|alarm|lock|security|verification|one.time)[ _-]code"
    r"|pin|passcode)(?![a-z])",
    re.IGNORECASE,
)
_SHORTEST_CODE = 4


def find_pasted_secrets(events: Sequence[Event], calls: Sequence[PlayedCall]) -> Iterator[str]:
    """Yield the secrets in the user's messages, except a value that a call took as an id."""
    arguments = (pair for call in calls for pair in call.arguments)
    ids = {_compact(str(value)) for name, value in arguments if not (is_prose_name(name) or is_prose(value))}
    messages = list_messages(events)
    for call in calls:  # an argument that is only named `code` is a secret if the tool or the question says so
        for name, value in call.arguments:
            if to_snake_case(name).endswith("code") and isinstance(value, str) and len(value) >= _SHORTEST_CODE:
                told = (messages[max(n - 1, 0) : n + 1] for n, message in enumerate(messages) if value in message.text)
                around = [message.text for message in next(told, ())] if name in ("code", "new_code") else []
                if _OPENS_SOMETHING.search("\n".join([*map(to_snake_case, (call.step.tool, name)), *around])):
                    yield value
    for text in (message.text for message in messages if message.role == "user"):
        cards = [number for number in _CARD.findall(text) if _passes_luhn_check(_compact(number))]
        keys = [key for key in _KEY.findall(text) if re.search(r"\d[A-Za-z]", key)]
        details = _CARD_DETAIL.findall(text) if cards else []
        yield from (found for found in [*cards, *details, *keys] if _compact(found) not in ids)


def _compact(text: str) -> str:
    return re.sub(r"[ -]", "", text)


def _passes_luhn_check(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + n % 2), 10)) for n, digit in enumerate(reversed(digits))) % 10 == 0
