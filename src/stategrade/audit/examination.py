"""All that is asked of one task while the clock is left alone."""

from dataclasses import dataclass, field

from stategrade.agents.scripted import CLOSING
from stategrade.audit.defects import Defect, Kind, Severity
from stategrade.audit.order import order_scored
from stategrade.audit.plays import Play, Solved, Subject, named
from stategrade.audit.reach import unreachable_in_expectation, unreachable_in_solution
from stategrade.audit.slips import slips_that_pass
from stategrade.audit.states import places
from stategrade.audit.witnesses import Witness
from stategrade.core.errors import BadInput
from stategrade.core.phrases import some
from stategrade.core.task import ToolStep

_LONGEST_QUOTE = 200


@dataclass
class Examination:
    defects: list[Defect] = field(default_factory=list)
    witnesses: list[Witness] = field(default_factory=list)


async def examine(subject: Subject) -> Examination:
    found, dossier = Examination(), subject.dossier
    idle = await subject.play([CLOSING], graded=dossier.refusal is None)
    if idle.fault is not None and not idle.finished:
        raise BadInput(f"the task {subject.task.id} cannot be set up, because {idle.fault}")
    found.defects += _of_doing_nothing(subject, idle)
    for end, right in enumerate(dossier.ends):
        if right.solution is None:
            found.defects += [defect async for defect in unreachable_in_expectation(subject, end)]
            continue
        play = await subject.play(subject.solution(end))
        found.witnesses.append(seen := Witness(subject, play, end))
        found.defects += _of_failing_steps(subject, play, end)
        if subject.reaches(play, end):
            defects = await _of_a_solution(Solved(subject, end, play), passes_idle=subject.reaches(idle, end))
        else:
            defects = [] if _failing_steps(play) else _of_the_verdict(subject, play, end)
        if defects or not play.passed:
            await seen.play_again()
        # What a solution leaves by chance would be taken for the effect of every slip.
        found.defects += defects if seen.unsteady is None or seen.unsteady.severity != "error" else []
    explained = found.defects or any(seen.unsteady for seen in found.witnesses)
    if dossier.refusal is not None and not explained:
        kind: Kind = "not_repeatable" if dossier.unrepeatable else "solution_fails"
        found.defects.append(subject.defect(kind, "error", dossier.refusal, found.witnesses[0].play.steps))
    elif dossier.objections and not any(defect.severity == "error" for defect in found.defects):
        steps = found.witnesses[0].play.steps if found.witnesses else idle.steps
        found.defects += [subject.defect(kind, "error", detail, steps) for kind, detail in dossier.objections]
    return found


async def _of_a_solution(solved: Solved, *, passes_idle: bool) -> list[Defect]:
    return [
        *filter(None, [await order_scored(solved)]),
        *[defect async for defect in slips_that_pass(solved, passes_idle=passes_idle)],
        *[defect async for defect in unreachable_in_solution(solved)],
    ]


def _of_doing_nothing(subject: Subject, idle: Play) -> list[Defect]:
    if idle.fault is not None:
        return [subject.defect("no_verdict", "error", f"doing nothing gets no verdict: {idle.fault}", idle.steps)]
    if not idle.passed:
        return []
    if not subject.task.needs_judge:
        detail = f'the task passes when the agent does nothing but say "{CLOSING.text}"'
        return [subject.defect("passes_idle", "error", detail, idle.steps)]
    ends = range(len(subject.dossier.ends))
    if not all(subject.reaches(idle, end) for end in ends):
        return []  # writing is optional here by the task's own word, and its rubrics decide
    detail = "doing nothing leaves the right records, so only the judge can fail it, and --state-only passes it"
    return [subject.defect("passes_idle", "note", detail, idle.steps)]


def _failing_steps(play: Play) -> list[int]:
    steps = ((at, play.steps[at]) for at in play.calls)
    return [at for at, step in steps if isinstance(step, ToolStep) and play.calls[at].error != step.fails]


def _of_failing_steps(subject: Subject, play: Play, end: int) -> list[Defect]:
    if not (failing := _failing_steps(play)):
        return []
    call = play.calls[failing[0]]
    how = f"fails: {call.result[:_LONGEST_QUOTE]}" if call.error else "is declared to fail, and does not"
    # Where a run grades the task all the same, the required state may be only half built.
    severity: Severity = "warning" if play.passed else "error"
    return [subject.defect("solution_fails", severity, f"{named(play.steps, failing[0])} {how}", play.steps, end)]


def _of_the_verdict(subject: Subject, play: Play, end: int) -> list[Defect]:
    if play.fault is not None:
        detail = f"the solution gets no verdict: {play.fault}"
    elif play.failed:
        detail = f"the solution does not pass: {play.why_failed()}"
    elif play.passed:
        differing = places(subject.states.differences(subject.dossier.ends[end].required or [], play.changes))
        detail = f"the solution passes only by another end state, and differs from its own in {some(differing)}"
    else:
        return []
    return [subject.defect("solution_fails", "error", detail, play.steps, end)]
