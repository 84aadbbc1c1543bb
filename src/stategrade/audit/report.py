"""Format an audit's results as a page for the terminal."""

from collections import defaultdict
from itertools import groupby

from stategrade.audit.audit import Audit
from stategrade.audit.defects import SEVERITIES, Kind
from stategrade.core.formatting import format_count, format_names
from stategrade.results.report.text.page import Page, Section

_MAX_ROWS = 40  # for each kind of warning or note; errors are all shown
_ADVICE: dict[Kind, str] = {
    "solution_fails": "Fix the solution, the tool or `expect`. Mark a step that is meant to fail with `fails: true`.",
    "no_verdict": "A check has to fail an attempt by `assert` or by returning False, not by crashing.",
    "passes_idle": "Require a record of the outcome, or add `says`, a check or a rubric that this reply fails.",
    "order_scored": "List ids that mean nothing under `generated`, and the columns that hold them under `references`.",
    "ids_scored": "This is fair only if the policy prescribes the order.",
    "unchecked_field": "Give the field in `expect`, or list it under `ignore` if any value will do.",
    "redundant_step": "Require what the step writes, or take it out of the solution.",
    "reads_clock": (
        "Set `now` in suite.yaml for an application or a server, and use `db.now` in a Python tool. "
        "If only a column changes, list it under `ignore` instead."
    ),
    "reuse_unsafe": "Turn off what the process keeps in memory, or remove `reuse: true`.",
    "not_repeatable": "Remove the randomness. If only a column changes, list it under `generated` or `ignore`.",
    "graded_free_text": "Move the field from `expect` to `ignore`, or offer the tool's caller a fixed set of choices.",
    "unreachable_value": "Put the value in the user's facts or the policy, or add the lookup to the solution.",
    "rule_cannot_fail": "Remove the rule, or add a task in which the tools let an agent break it.",
    "never_passed": "Read the attempts with `stategrade show`: the task may be hard, or unfair.",
}


def build_audit_page(audit: Audit) -> Page:
    counts = {severity: sum(defect.severity == severity for defect in audit.defects) for severity in SEVERITIES}
    summary = ", ".join(format_count(count, severity) for severity, count in counts.items() if count) or "no findings"
    sections = []
    for (severity, kind), group in groupby(audit.defects, lambda defect: (defect.severity, defect.kind)):
        tasks_by_detail = defaultdict[str, list[str]](list)  # One broken tool gives every task the same finding.
        for defect in group:
            tasks_by_detail[defect.detail].append(defect.task)
        rows = [[format_names(tasks), detail] for detail, tasks in tasks_by_detail.items()]
        shown = rows if severity == "error" else rows[:_MAX_ROWS]
        more = [f"And {len(rows) - len(shown):,} more, which --json lists."] if shown != rows else []
        title = f"{kind}: {format_count(sum(map(len, tasks_by_detail.values())), severity)}"
        sections.append(Section(title, ["task", "finding"], shown, [*more, _ADVICE[kind]], text_columns=(0, 1)))
    gaps = {
        "writing tools that no task needs": audit.coverage.tools_never_needed,
        "tables that no task changes": audit.coverage.tables_never_changed,
        "writing tools that no task requires the agent to withhold": audit.coverage.tools_never_withheld,
        "rules that the audit had no call to try with": audit.coverage.rules_not_tried,
    }
    if lines := [f"{gap.capitalize()}: {', '.join(names)}" for gap, names in gaps.items() if names]:
        sections.append(Section("Coverage (not findings)", [], [], lines))
    notices = (
        [f"With no solution, most checks cannot be made: {format_names(audit.unsolved)}"] if audit.unsolved else []
    )
    return Page(f"Audit of {audit.suite}", f"{format_count(audit.tasks, 'task')}: {summary}", notices, sections)
