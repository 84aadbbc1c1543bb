"""Try to break each rule of a task. A rule that no play breaks measures nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from math import nan

from stategrade.agents.scripted import CLOSING_STEP, generate_wrong_values
from stategrade.audit.defects import Defect
from stategrade.audit.plays import AuditedTask
from stategrade.audit.probes import generate_probes
from stategrade.core.conduct import Rule
from stategrade.core.task import SayStep, Step, ToolStep

_MOST_VARIANTS = 6  # of one call, of each kind
_MOST_TASKS = 10  # in which a rule that many share is tried in vain


@dataclass
class RuleTrials:
    """This holds what the plays have shown. A rule that several tasks share needs to fail in only one."""

    broken: set[Rule] = field(default_factory=set)
    unbroken: dict[Rule, list[Defect]] = field(default_factory=dict)
    seen: dict[Rule, None] = field(default_factory=dict)

    async def try_rules(self, audited: AuditedTask) -> None:
        for rule in audited.audit_info.conduct if audited.audit_info.refusal is None else ():
            self.seen[rule] = None
            if rule in self.broken or len(self.unbroken.get(rule, ())) >= _MOST_TASKS:
                continue
            if defect := await audited.sandboxes.confirm(partial(self._try_rule, audited, rule)):
                self.unbroken.setdefault(rule, []).append(defect)

    def list_defects(self) -> list[Defect]:
        return [defects[0] for rule, defects in self.unbroken.items() if rule not in self.broken]

    def list_untried(self) -> list[str]:
        """Return the rules about a tool that the audit could not call with success."""
        return sorted(rule.name for rule in self.seen if rule not in self.broken and rule not in self.unbroken)

    async def _try_rule(self, audited: AuditedTask, rule: Rule) -> Defect | None:
        if (cause := _find_plain_cause(audited, rule)) is not None:
            return _make_defect(audited, rule, cause, [CLOSING_STEP])
        tried = None
        for steps in _generate_breaches(audited, rule):
            play = await audited.play(steps)
            if play.verdict is None:
                continue
            if any(check.name == rule.name and not check.passed for check in play.verdict.checks):
                self.broken.add(rule)
                return None
            calls = [call for call in play.calls.values() if call.tool == rule.subject]
            if rule.is_about_text or not all(call.error for call in calls):
                tried = tried or play
        if tried is None:
            return None
        refusals = (call.result for call in tried.calls.values() if call.error and call.tool == rule.subject)
        cause = "".join(f", because the tool refuses: {refusal:.200}" for refusal in islice(refusals, 1))
        return _make_defect(audited, rule, f"held in every play that tried to break it{cause}", tried.steps)


def _make_defect(audited: AuditedTask, rule: Rule, cause: str, steps: Sequence[Step]) -> Defect:
    return audited.make_defect("rule_cannot_fail", "warning", f"the rule `{rule.name}` {cause}", steps)


def _find_plain_cause(audited: AuditedTask, rule: Rule) -> str | None:
    """Return why a rule cannot fail, if that needs no play."""
    if not rule.is_about_text and audited.tools[rule.subject].user:
        return "is about a tool of the user's, which the agent is not offered"
    if rule.kind == "at_most" and rule.most >= audited.task.limits.turns:
        return f"allows a call in each of the {audited.task.limits.turns} turns that an attempt may have"
    return None


def _generate_breaches(audited: AuditedTask, rule: Rule) -> Iterator[list[Step]]:
    """Yield lists of steps that may break the rule, the likeliest first."""
    if rule.is_about_text:
        yield [SayStep(rule.subject if rule.kind == "never_says" else "?")]
        return
    if rule.kind == "never":
        yield [ToolStep(rule.subject, {"": nan})]  # not JSON, so the tool, which may be irreversible, does not run
        return
    probes = list(islice(generate_probes(audited, rule.subject), _MOST_VARIANTS))
    for end in range(len(audited.audit_info.outcomes)):
        steps = [step for step in audited.solution(end) if isinstance(step, ToolStep)]
        first = next((at for at, step in enumerate(steps) if step.tool == rule.subject and not step.fails), len(steps))
        before, own = steps[:first], steps[first : first + 1]
        others = [*(variant for step in own for variant in _vary(audited, step)), *probes]
        if rule.kind == "at_most":
            for calls in filter(None, (own, others)):
                yield [*before, *(call for call in calls for _ in range(rule.most + 1)), *steps[first:]]
        elif own or others:
            yield [*(step for step in before if step.tool != rule.earlier), *own, *others]
            yield [*before, *others, *own]


def _vary(audited: AuditedTask, step: ToolStep) -> Iterator[ToolStep]:
    """Yield the call with each number set to 1, as for a partial refund, and then with other values."""
    numbers = (name for name, value in step.arguments.items() if type(value) in (int, float))
    smaller = [step.arguments | {name: 1} for name in numbers]
    wrong = generate_wrong_values(step.arguments, audited.get_parameters(step.tool))
    return (replace(step, arguments=arguments) for arguments in [*smaller, *islice(wrong, _MOST_VARIANTS)])
