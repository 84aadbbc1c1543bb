"""Look for the texts of `never_says` in all that an attempt sends to its services, most of which is never stored."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from stategrade.core.conduct import Rule
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, SentCall
from stategrade.episode.playback import repeat_call
from stategrade.sandbox.attempt import AttemptSandbox, Leak
from stategrade.suites.conduct.phrases import find_hidden_phrases
from stategrade.suites.text_search import format_plain_text


def watch_services(sandbox: AttemptSandbox, rules: Iterable[Rule]) -> None:
    """From now on, record in the sandbox's `leaks` each forbidden text that one of its services receives."""
    phrases = [rule.subject for rule in rules if rule.kind == "never_says"]

    def search(service: str, received: Any) -> None:
        _record_leaks(sandbox, phrases, service, received, sandbox.latest_call)

    for stand_in in sandbox.stand_ins.values() if phrases else ():
        stand_in.on_receive = search


async def find_stored_leaks(sandbox: AttemptSandbox, rules: Sequence[Rule], calls: Sequence[Call]) -> dict[str, Leak]:
    """Search the rows that a stored attempt sent, and repeat its calls in a fresh sandbox to see the rest."""
    phrases = [rule.subject for rule in rules]
    for call in calls:
        for change in call.changes or ():
            if change.table in sandbox.stand_ins:
                sender = next(iter(call.executed_calls), None)
                _record_leaks(sandbox, phrases, change.table, change.after, sender)
    watch_services(sandbox, rules)
    with suppress(InfrastructureError):  # the attempt may have ended in the same error
        for call in calls:
            for sent in call.executed_calls:
                await repeat_call(sandbox, sent, call.forms)
        await sandbox.settle()
    return sandbox.leaks


def _record_leaks(
    sandbox: AttemptSandbox, phrases: Sequence[str], service: str, received: Any, sender: SentCall | None
) -> None:
    if sender is None or all(tool.name != sender.tool for tool in sandbox.user_tools):
        for phrase in find_hidden_phrases(phrases, format_plain_text(received)):
            sandbox.leaks.setdefault(phrase, Leak(service, sender))
