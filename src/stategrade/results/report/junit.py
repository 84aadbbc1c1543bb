"""A run as JUnit XML: a test for each task, and one for each requirement."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stategrade.results.report.gate import Gate
from stategrade.results.report.notices import circumstances, notices, title
from stategrade.results.report.results import Results, TaskResults
from stategrade.results.report.scorecard import Scorecard, domain_of
from stategrade.results.report.wording import printable, shared_problems, tally_text


def junit(results: Results, card: Scorecard, gate: Gate | None) -> str:
    root = Element("testsuites", name="stategrade")
    suite = _add(root, "testsuite", name=title(card))
    for task in results.tasks:
        seconds = sum(attempt.seconds or 0 for attempt in task.attempts)
        case = _add(
            suite, "testcase", classname=domain_of(task, results.info), name=task.info.id, time=f"{seconds:.3f}"
        )
        _describe(case, task, gate)
    _add(suite, "system-out", "\n".join([circumstances(card), *notices(card)]))
    if gate is not None:
        suite = _add(root, "testsuite", name=f"gate for {title(card)}")
        for outcome in gate.outcomes:
            case = _add(suite, "testcase", classname="gate", name=outcome.requirement)
            if not outcome.met:
                _add(case, "failure", outcome.detail, message=outcome.detail.partition("\n")[0])
    for element in (root, *root):
        for attribute, tag in {
            "tests": "testcase",
            "failures": "failure",
            "errors": "error",
            "skipped": "skipped",
        }.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _describe(case: Element, task: TaskResults, gate: Gate | None) -> None:
    """Fail a task that did not pass every time, unless a requirement on its passes sets another bar."""
    rules = [outcome for outcome in gate.outcomes if task.info.id in outcome.tasks] if gate else []
    bars = [rule.tasks[task.info.id] for rule in rules]
    score = f"{tally_text(task.tally)} passed"
    problems = "\n".join(shared_problems(task.attempts))
    if not task.info.planned and not task.attempts:
        _add(case, "skipped", message="the agent skipped it")
    elif task.failures and (any(bars) or not any(rule.limits_failures for rule in rules)):
        _add(case, "failure", problems, message="; ".join(filter(None, [score, *bars])))
    elif not task.complete:
        _add(case, "error", problems, message=f"{len(task.graded)} of {task.info.planned} attempts were graded")
    elif any(bars):
        _add(case, "failure", message="; ".join(filter(None, bars)))
    else:
        _add(case, "system-out", f"{score}\n{problems}".strip())


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = printable(text) or None
    return element
