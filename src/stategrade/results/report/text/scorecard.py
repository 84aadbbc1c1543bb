"""Lay out a scorecard as a page that answers: can I rely on the agent, what does it cost, and what do I fix first?"""

from collections.abc import Mapping

from stategrade.core.attempt import Status
from stategrade.core.formatting import format_count
from stategrade.results.report.failures import Share
from stategrade.results.report.gate import Gate
from stategrade.results.report.interventions import Recovery
from stategrade.results.report.notices import (
    COST_CAVEAT,
    format_streak_caveat,
    format_subtitle,
    format_title,
    list_notices,
)
from stategrade.results.report.scorecard import Scorecard
from stategrade.results.report.text.page import Page, Section
from stategrade.results.report.wording import ONLY_GENERATED_IDS, UNKNOWN, format_dollars, format_percent

_MAX_ROWS = 8  # for tags and causes; the JSON and the HTML list all of them
WEAK_GRADERS = {
    "ends_cleanly": "the last reply ends the conversation and asks nothing",
    "and_wrote": "and the agent wrote to the database",
    "and_no_last_error": "and its last tool call gave no error",
}
_STEPS_OF_K = (1, 2, 3, 5, 10, 20, 50, 100)


def build_scorecard_page(card: Scorecard, gate: Gate | None = None) -> Page:
    sections = []
    if card.k:
        sections.append(build_reliability_section(card))
    if card.k > 2:
        sections.append(build_curves_section(card))
    if len(card.domains) > 1:
        sections.append(build_groups_section("domain", card.domains, card.k, len(card.domains)))
    if card.tags and card.k:
        sections.append(build_groups_section("tag", card.tags, card.k, _MAX_ROWS))
    if card.interventions:
        sections += [build_faults_section(card), build_safeguards_section(card)]
    if card.k:
        sections.append(build_cost_section(card))
    if card.failures.count:
        sections += [_build_causes_section(card), _build_failures_section(card)]
    if gate is not None:
        sections.append(build_gate_section(gate))
    return Page(
        format_title(card), format_subtitle(card), list_notices(card), [s for s in sections if s.rows or s.notes]
    )


def build_gate_section(gate: Gate) -> Section:
    rows = [["met" if outcome.met else "NOT MET", outcome.requirement, outcome.detail] for outcome in gate.outcomes]
    return Section(f"Gate: {'passed' if gate.passed else 'failed'}", ["", "requirement", ""], rows, [], (0, 1, 2))


def build_regrade_section(regraded: int, changed: Mapping[tuple[str, Status, Status], int]) -> Section:
    heading = f"Regraded {format_count(regraded, 'attempt')}: {format_count(sum(changed.values()), 'verdict')} changed"
    rows = [[task, was, now, f"{count:,}"] for (task, was, now), count in changed.items()]
    return Section(heading, ["task", "was", "is now", "attempts"], rows, [], (0, 1, 2))


def build_reliability_section(card: Scorecard) -> Section:
    k = str(card.k)
    measures = [("pass@1", "one attempt passes", "pass_at", "1")]
    if card.k > 1:
        measures += [(f"pass@{k}", f"one of {k} passes", "pass_at", k), (f"pass^{k}", f"all {k} pass", "pass_all", k)]
    rows = []
    for name, meaning, curve, key in measures:
        value, interval, error, strict = (
            getattr(part, curve).get(key)
            for part in (card, card.intervals, card.standard_errors, card.errors_as_failures)
        )
        spread = [" to ".join(map(format_percent, interval)), f"{error * 100:.1f}"] if interval else ["", ""]
        rate = "withheld" if value is None else format_percent(value)
        rows.append([name, meaning, rate, *spread])
        if card.errors:
            rows[-1].append(format_percent(strict))
    header = ["", "", "rate", "95% interval", "std. error"]
    if card.errors:
        header.append("errors as failures")
    rest = "" if card.flaky is None else f", {card.flaky:,} flaky, {card.never:,} never"
    retention = (
        ""
        if card.retention is None
        else f" Retention, the part of pass@1 that is dependable: {format_percent(card.retention)}."
    )
    notes = [f"Tasks: {card.always:,} always{rest}.{retention}"]
    if card.k == 1:
        notes.append("One attempt at a task cannot tell a dependable task from a flaky one; raise -k.")
    elif card.always:
        notes.append(format_streak_caveat(card.k))
    if card.tasks - card.ungraded_tasks == 1:
        notes.append("An interval takes two graded tasks or more.")
    return Section("Can I rely on it?", header, rows, notes, (0, 1))


def build_curves_section(card: Scorecard) -> Section:
    steps = [str(k) for k in (*(step for step in _STEPS_OF_K if step < card.k), card.k)]
    curves = (
        {"pass^k": card.pass_all} if card.stop_at_first_failure else {"pass@k": card.pass_at, "pass^k": card.pass_all}
    )
    return Section(
        "", ["k", *steps], [[name, *(format_percent(curve[k]) for k in steps)] for name, curve in curves.items()]
    )


def build_groups_section(kind: str, groups: Mapping[str, Scorecard], k: int, max_rows: int) -> Section:
    """Build a table of up to `max_rows` domains or tags, weakest first."""
    key = str(max(k, 1))
    ranked = sorted(groups.items(), key=lambda item: (item[1].pass_all.get(key) or 0, item[1].pass_at.get("1") or 0))
    rows = []
    for name, group in ranked[:max_rows]:
        rates = [group.pass_at.get("1")]
        if k > 1:
            rates += [group.pass_at.get(key), group.pass_all.get(key)]
        counts = (group.always, group.flaky, group.never)
        rows.append(
            [name, f"{group.tasks:,}"]
            + ["-" if rate is None else format_percent(rate) for rate in rates]
            + ["-" if count is None else f"{count:,}" for count in counts]
        )
    measures = ["pass@1", f"pass@{k}", f"pass^{k}"] if k > 1 else ["pass@1"]
    header = [kind, "tasks", *measures, "always", "flaky", "never"]
    return Section("", header, rows, _note_hidden_rows(len(groups) - max_rows, f"stronger {kind}"))


def build_faults_section(card: Scorecard) -> Section:
    rows, notes = [], []
    if (totals := card.interventions) and "faults" in card.conditions:
        overall = {"any": Recovery(totals.faults, totals.faulted_attempts, totals.recovery_rate)}
        for kind, recovery in (totals.by_kind if len(totals.by_kind) == 1 else totals.by_kind | overall).items():
            rate = "-" if recovery.recovery_rate is None else format_percent(recovery.recovery_rate)
            rows.append([kind, f"{recovery.injected:,}", f"{recovery.attempts:,}", rate])
        notes = [
            "The recovery rate is the pass rate among the attempts that had a fault.",
            f"Duplicate writes, made again after their reply was lost: {totals.duplicate_writes:,}.",
        ]
    return Section("Does it recover from faults?", ["fault", "injected", "attempts", "recovery rate"], rows, notes)


def build_safeguards_section(card: Scorecard) -> Section:
    rows = []
    if totals := card.interventions:
        approves = any(name.startswith("approve") for name in card.conditions.get("safeguards", "").split(", "))
        counts = ({"approvals": 0} if approves else {}) | totals.counts
        rows = [[what, f"{count:,}", f"{count / totals.attempts:,.2f}"] for what, count in counts.items()]
    return Section("What did the safeguards do?", ["", "in all", "an attempt"], rows)


def build_cost_section(card: Scorecard) -> Section:
    rows = []
    for role, usage in card.usage.items():
        if usage.requests:
            tokens = usage.tokens
            counts = (
                [f"{n:,}" for n in (tokens.input, tokens.cached, tokens.cache_write, tokens.output, tokens.reasoning)]
                if tokens
                else [UNKNOWN] * 5
            )
            rows.append([role, *counts, format_dollars(usage.cost_usd)])
    cost = card.cost_usd
    notes = []
    if cost.per_attempt is not None:
        figures = {
            "an attempt": cost.per_attempt,
            "a success": cost.per_success,
            "a dependable task": cost.per_dependable_task,
        }
        known = ", ".join(f"{format_dollars(amount)} {what}" for what, amount in figures.items() if amount is not None)
        notes.append(f"The agent: {known}. {COST_CAVEAT}")
        if cost.projected is not None:
            limit = "at most" if card.stop_at_first_failure else "about"
            notes.append(
                f"All {card.planned:,} attempts would cost {limit} {format_dollars(cost.projected)} for the agent."
            )
    elif card.scripted:
        notes.append("A scripted agent uses no model, so it has no cost to report.")
    else:
        priced = round((cost.coverage or 0) * card.attempts)
        hint = " State its price with --prices FILE." if card.usage["agent"].tokens else ""
        share = f"{priced:,} of {format_count(card.attempts, 'attempt')}"
        notes.append(f"The agent's cost is unknown: {share} reported a cost.{hint}")
    for what, times in (("an attempt", card.seconds.attempt), ("a request of the agent", card.seconds.request)):
        if times:
            notes.append(f"Seconds for {what}: {', '.join(f'{p} {value:.3f}' for p, value in times.items())}.")
    header = ["tokens", "input", "cached", "cache write", "output", "of it reasoning", "cost"]
    return Section("What does it cost?", header, rows, notes)


def _build_causes_section(card: Scorecard) -> Section:
    causes = card.failures.causes
    rows = []
    shown = max(_MAX_ROWS, sum(bool(cause.critical) for cause in causes[: 3 * _MAX_ROWS]))
    for cause in causes[:shown]:
        text = f"CRITICAL: {cause.cause}" if cause.critical else cause.cause
        blamed = f" (last written by {cause.blamed_tool})" if (cause.blamed_tool or "") not in text else ""
        task, number = cause.example
        rows.append([text + blamed, f"{cause.attempts:,}", f"{cause.tasks:,}", f"{task} {number}"])
    notes = _note_hidden_rows(len(causes) - shown, "smaller cause")
    return Section("What do I fix first?", ["cause", "attempts", "tasks", "example"], rows, notes, (0, 3))


def _build_failures_section(card: Scorecard) -> Section:
    failures = card.failures
    groups = {
        "looks clean": {WEAK_GRADERS[name]: share for name, share in failures.weak_graders.items()},
        "finding": failures.findings,
        "signature": {name.replace("_", " "): share for name, share in failures.signatures.items()},
    }
    rows = [row for group, shares in groups.items() for row in _format_share_rows(group, shares)]
    ids = failures.only_generated_ids
    notes = [f"In {ids:,} of them {ONLY_GENERATED_IDS}."] if ids else []
    return Section(f"The {format_count(failures.count, 'failure')}", ["", "", "attempts", "share"], rows, notes, (0, 1))


def _format_share_rows(group: str, shares: Mapping[str, Share]) -> list[list[str]]:
    known = [(name, share) for name, share in shares.items() if share.count is not None]
    return [
        [
            "" if position else group,
            name,
            f"{share.count:,}",
            "-" if share.share is None else format_percent(share.share),
        ]
        for position, (name, share) in enumerate(known)
    ]


def _note_hidden_rows(count: int, noun: str) -> list[str]:
    return [f"And {format_count(count, noun)}, in --json and --html."] if count > 0 else []
