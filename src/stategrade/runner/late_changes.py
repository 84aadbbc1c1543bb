"""Find the call behind each late write of a failed attempt, by repeating its calls with a wait after each."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product

from stategrade.core.attempt import Transcript, Verdict
from stategrade.core.changes import Change
from stategrade.core.events import Call, list_calls
from stategrade.core.protocols import AttemptRuntime, Sandbox, wait_for_late_writes
from stategrade.core.task import Task
from stategrade.episode.playback import diff_changes, repeat_call, sum_changes
from stategrade.grading.diagnosis import find_blamed_call
from stategrade.sandbox.attempt import AttemptSandbox

_MAX_WAITS = 10
_MAX_CHANGES = 200  # pairing them takes quadratic time


def is_blame_in_doubt(sandbox: Sandbox, transcript: Transcript, verdict: Verdict) -> bool:
    """Return whether a wrong change may be listed beside the wrong call, and a harmless replay can settle it."""
    if not (isinstance(sandbox, AttemptSandbox) and any(finding.kind != "missing" for finding in verdict.findings)):
        return False
    calls, enclosure = list_calls(transcript.events), sandbox.stand_ins.enclosure
    if not (sandbox.late.settle_time and enclosure and enclosure.is_sealed):
        return False
    if not 1 < sum(call.writes != "never" for call in calls) <= _MAX_WAITS or len(transcript.changes) > _MAX_CHANGES:
        return False
    is_queued = any(call.writes == "later" or (call.writes == "never" and call.changes) for call in calls)
    return is_queued or sandbox.writes_late or sandbox.has_sent_late or bool(_list_unlisted(calls, transcript.changes))


async def trace_late_changes(
    runtime: AttemptRuntime, task: Task, transcript: Transcript, verdict: Verdict
) -> tuple[Transcript, Verdict]:
    """List each change beside the call that caused it. If the replay goes another way, change nothing."""
    events = list(transcript.events)
    steps: dict[int, list[Change]] = {}
    async with runtime.sandbox(task) as sandbox:
        net = await sandbox.changes()
        for position, event in enumerate(events):
            if isinstance(event, Call):
                for sent in event.executed_calls:
                    await repeat_call(sandbox, sent, event.forms)
                if event.writes != "never":
                    await wait_for_late_writes(sandbox)
                earlier, net = net, await sandbox.changes()
                steps[position] = diff_changes(earlier, net)
    if (pairs := _pair_rows(net, transcript.changes)) is None:
        return transcript, verdict
    for position, event in enumerate(events):
        if isinstance(event, Call):
            events[position] = replace(event, changes=[_restore_row(change, pairs) for change in steps[position]])
    if find_blamed_call(list_calls(events), verdict.findings) is None:
        return transcript, verdict
    blames_a_needless_call = any(check.kind == "call" and not check.passed for check in verdict.checks)
    return replace(transcript, events=events), verdict if blames_a_needless_call else replace(verdict, blame=None)


def _list_unlisted(calls: Sequence[Call], net: list[Change]) -> list[Change]:
    return diff_changes(sum_changes(calls), net)


def _pair_rows(replayed: Sequence[Change], real: Sequence[Change]) -> dict[Hashable, tuple[Change, Change]] | None:
    """Pair the net changes of the two plays, or return None. New rows go by content, since their keys may differ."""

    def count_equal_values(pair: tuple[int, int]) -> int:
        ours, theirs = replayed[pair[0]], real[pair[1]]
        values = (ours.after or {}).items()
        return sum(column not in ours.key and (theirs.after or {}).get(column) == value for column, value in values)

    def may_pair(ours: Change, theirs: Change) -> bool:
        if ours.table != theirs.table or ours.before is None or theirs.before is None:
            return ours.table == theirs.table and ours.before is theirs.before
        return _identify_row(ours) == _identify_row(theirs)

    possible = [(a, b) for a, b in product(range(len(replayed)), range(len(real))) if may_pair(replayed[a], real[b])]
    partners: dict[int, int] = {}
    for ours, theirs in sorted(possible, key=count_equal_values, reverse=True):
        if ours not in partners and theirs not in partners.values():
            partners[ours] = theirs
    if not len(partners) == len(replayed) == len(real):
        return None
    return {_identify_row(replayed[ours]): (replayed[ours], real[theirs]) for ours, theirs in partners.items()}


def _restore_row(change: Change, pairs: dict[Hashable, tuple[Change, Change]]) -> Change:
    """Give a change of the replay the key that its row had in the attempt, and the last change its values too."""
    if (pair := pairs.get(_identify_row(change))) is None:
        return change
    replayed, real = pair
    before, after = (row and {c: real.key.get(c, v) for c, v in row.items()} for row in (change.before, change.after))
    return Change(change.table, real.key, before, real.after if change.after == replayed.after else after)


def _identify_row(change: Change) -> Hashable:
    return change.table, repr(change.key or (change.before, change.after))
