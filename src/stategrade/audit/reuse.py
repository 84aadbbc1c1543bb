"""Check that `reuse` changes nothing: a process that has served other attempts must act as a new one does."""

from collections.abc import Sequence
from dataclasses import replace

from stategrade.audit.clocks import RepeatedPlay
from stategrade.audit.defects import Defect
from stategrade.audit.divergence import Divergence, find_divergences
from stategrade.audit.plays import Play
from stategrade.audit.sandboxes import AuditSandboxes
from stategrade.suites.backends import allow_reuse

_REMEDY = (
    "It keeps something outside its database, such as a cache, a counter or a queued job. Turn that off for this "
    "suite, or remove `reuse: true`"
)


class ReuseUnsafe(Exception):
    """A reused process acted differently, so the plays that it served may have hidden a defect."""

    def __init__(self, defects: list[Defect]) -> None:
        self.defects = defects


def order_for_reuse(plays: Sequence[RepeatedPlay]) -> list[RepeatedPlay]:
    """Put each play after itself, after the one before it and after the one behind it."""
    return [*(repeated for repeated in plays for _ in range(2)), *reversed(plays)]


class ReuseCheck:
    """This repeats plays that had new processes. Call `play` for one at a time, so that they all share one."""

    def __init__(self, sandboxes: AuditSandboxes) -> None:
        self._sandboxes = sandboxes
        self.defects: dict[str, Defect] = {}  # by task

    async def play(self, repeated: RepeatedPlay) -> None:
        audited, steps = replace(repeated.audited, sandboxes=self._sandboxes), repeated.play.steps
        if audited.task.id in self.defects:
            return
        with allow_reuse(True):
            reused = await audited.play(steps, graded=not repeated.is_probe)
            # A cache may be filled only by a lookup that comes after the writes.
            lookups = [steps[at] for at, call in reused.calls.items() if not call.changes]
            if lookups and not repeated.is_probe:
                await audited.play([*(steps[at] for at in reused.calls), *lookups], graded=False)
        if not (found := _compare(repeated, reused)):
            return
        # What differs between two new processes too is due to chance or to the clock.
        again = await audited.play(steps, graded=not repeated.is_probe)
        anyway = {(divergence.position, divergence.severity) for divergence in _compare(repeated, again)}
        for divergence in found:
            if (divergence.position, divergence.severity) not in anyway:
                detail = f"{divergence.describe(steps)} in a process that has served other attempts. {_REMEDY}"
                # An agent that is told something else may do something else, so any difference is an error.
                self.defects[audited.task.id] = audited.make_defect(
                    "reuse_unsafe", "error", detail, steps, repeated.end
                )
                return


def _compare(repeated: RepeatedPlay, other: Play) -> list[Divergence]:
    found = [each for each in find_divergences(repeated.audited, repeated.play, other) if not each.only_in_times]
    if other.error is not None and repeated.play.error is None:
        found.append(Divergence(None, f"gets no verdict ({other.error})", "error"))
    elif repeated.play.passed and not other.passed:
        found.append(Divergence(None, "gets another verdict", "error"))
    return found
