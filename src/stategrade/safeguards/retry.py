"""`retry`: tries again after an error that may pass, unless the call has taken effect."""

import asyncio
import json
import re
from collections.abc import Collection
from typing import Any

from stategrade.core.change_words import change_text
from stategrade.core.changes import Change, Row
from stategrade.core.protocols import ToolResult
from stategrade.episode.playback import changes_between
from stategrade.safeguards.protocol import Safeguard

TRIES = 8
FIRST_WAIT = 0.02  # seconds, doubled at each retry
_PASSING = re.compile(
    r"timeout|\btimed?[- ]out\b|deadline[ _]exceeded"
    r"|temporar(il)?y (unavailable|unable|failure|error)|transient|overloaded"
    r"|(service|server|backend|upstream|database)( is)?[ _]?(unavailable|busy|locked)|bad gateway"
    r"|rate[- _]?limit|too many (requests|connections)|throttl|deadlock|could not serialize"
    r"|connection ?(was )?(reset|refused|closed|lost|error)|\bE(CONNRESET|CONNREFUSED|TIMEDOUT|AGAIN)\b"
    # A number counts only as a status, since "No loan has the id 503" is a refusal.
    r"|\b(http|status|status_?code|code|error)\W{1,4}(408|429|50[234])\b|try again (later|shortly|in \d)",
    re.IGNORECASE,
)
_LANDED = "The reply was lost, but the call took effect, with these changes. Do not repeat it."


def may_pass(error: str) -> bool:
    """Whether the same call might succeed a moment later. A refusal or a wrong argument would only recur."""
    return _PASSING.search(error) is not None


class Retry(Safeguard):
    def __init__(self, first_wait: float, ungraded_tables: Collection[str]) -> None:
        self._first_wait, self._ungraded_tables = first_wait, ungraded_tables

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        before = await self.changes()
        for made in range(1, TRIES + 1):
            result = await super().call(name, arguments)
            if not (result.error and may_pass(result.text)):
                break
            # No error's wording says whether a write landed. The records do.
            if landed := changes_between(before, await self.changes()):
                if all(change.table in self._ungraded_tables for change in landed):
                    # That may be the write itself, or only a log of its failure.
                    self.note(f"{name} gave an error and changed only ignored tables, so the agent gets the error.")
                    break
                self.note(f"{name} gave an error but took effect, so it is not repeated.", count="writes confirmed")
                return ToolResult(_confirmation(landed))
            if made == TRIES:
                self.note(f"{name} failed {TRIES} times, so the agent gets the error.")
            else:
                self.note(f"{name} changed nothing and is tried again, after: {result.text}", count="retries")
                await asyncio.sleep(self._first_wait * 2 ** (made - 1))
        return result


def _confirmation(landed: list[Change]) -> str:
    """With the row's own fields where there is one row, since the agent's next call often needs its id."""
    rows = [change for change in landed if change.before is None] or landed
    reply = _written(rows[0]) if len(rows) == 1 else {}
    return json.dumps(reply | {"notice": _LANDED, "changes": list(map(change_text, landed))}, ensure_ascii=False)


def _written(change: Change) -> Row:
    before = change.before or {}
    return change.key | {c: value for c, value in (change.after or {}).items() if c not in before or before[c] != value}
