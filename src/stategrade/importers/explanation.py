"""The appearance and signature of an imported attempt, as far as its file supports them."""

import re
from dataclasses import replace

from stategrade.core.attempt import Attempt, Signature, Transcript
from stategrade.core.events import NO_SUCH_TOOL, Call, Event, calls_in
from stategrade.grading.diagnosis import appearance, signature

UNKNOWN_TOOL = re.compile(r"Unknown action |Error: (function '.*' does not exist|Tool '.*' not found)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING = frozenset({"get", "list", "search", "find", "lookup", "read", "fetch", "view", "calculate", "think"})


def explained(attempt: Attempt, *, changes_known: bool = False, state_wrong: bool | None = None) -> Attempt:
    """`state_wrong` is None where the file does not say whether the records or something else failed the attempt."""
    if attempt.status == "error" or not (attempt.events or changes_known):
        return attempt
    transcript = Transcript(list(map(_in_our_words, attempt.events)), attempt.changes, attempt.ending or "user_done")
    seen = appearance(transcript)
    unexplained = [call for call in calls_in(attempt.events) if call.changes is None and not call.error]
    wrote = seen.wrote or (None if unexplained and not changes_known else False)
    attempt = replace(attempt, appearance=replace(seen, wrote=wrote))
    if attempt.status == "passed":
        return attempt

    found: Signature = signature(transcript, attempt.findings)
    if found != "tool_usage" and not (changes_known and attempt.findings):
        if state_wrong is not False and not wrote and (wrote is False or all(map(_only_reads, unexplained))):
            found = "no_state_change"
        else:
            found = "wrong_state_update" if seen.ends_cleanly and state_wrong is not False else "incomplete_resolution"
    return replace(attempt, signature=found)


def _in_our_words(event: Event) -> Event:
    """A call of a tool that does not exist is recovered from by any other call, and is known by its result."""
    is_unknown = isinstance(event, Call) and event.error and UNKNOWN_TOOL.match(event.result)
    return replace(event, result=NO_SUCH_TOOL) if isinstance(event, Call) and is_unknown else event


def _only_reads(call: Call) -> bool:
    """By its name: `get_order` and `crm_list_items` do, `create_list` and `get_or_create_user` do not."""
    words = [word.lower() for word in _WORD.findall(call.tool)]
    return bool(_READING.intersection(words[:-1] or words)) and not {"or", "and"}.intersection(words)
