"""Format a run as JUnit XML, with a test case for each task and for each requirement."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stategrade.core.formatting import escape_controls
from stategrade.results.report.gate import Gate
from stategrade.results.report.notices import format_subtitle, format_title, list_notices
from stategrade.results.report.results import Results, TaskResults
from stategrade.results.report.scorecard import Scorecard, get_domain
from stategrade.results.report.wording import format_tally, summarise_problems


def format_junit(results: Results, card: Scorecard, gate: Gate | None) -> str:
    root = Element("testsuites", name="stategrade")
    suite = _add_element(root, "testsuite", name=format_title(card))
    for task in results.tasks:
        seconds = sum(attempt.seconds or 0 for attempt in task.attempts)
        case = _add_element(
            suite, "testcase", classname=get_domain(task, results.info), name=task.info.id, time=f"{seconds:.3f}"
        )
        _add_task_result(case, task, gate)
    _add_element(suite, "system-out", "\n".join([format_subtitle(card), *list_notices(card)]))
    if gate is not None:
        suite = _add_element(root, "testsuite", name=f"gate for {format_title(card)}")
        for outcome in gate.outcomes:
            case = _add_element(suite, "testcase", classname="gate", name=outcome.requirement)
            if not outcome.met:
                _add_element(case, "failure", outcome.detail, message=outcome.detail.partition("\n")[0])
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


def _add_task_result(case: Element, task: TaskResults, gate: Gate | None) -> None:
    """Add a task's result to its test case. Any failure fails it, unless a requirement on its passes allows that."""
    rules = [outcome for outcome in gate.outcomes if task.info.id in outcome.tasks] if gate else []
    violations = [rule.tasks[task.info.id] for rule in rules]
    score = f"{format_tally(task.tally)} passed"
    problems = "\n".join(summarise_problems(task.attempts))
    if not task.info.planned and not task.attempts:
        _add_element(case, "skipped", message="the agent skipped it")
    elif task.failures and (any(violations) or not any(rule.limits_failures for rule in rules)):
        _add_element(case, "failure", problems, message="; ".join(filter(None, [score, *violations])))
    elif not task.complete:
        _add_element(case, "error", problems, message=f"{len(task.graded)} of {task.info.planned} attempts were graded")
    elif any(violations):
        _add_element(case, "failure", message="; ".join(filter(None, violations)))
    else:
        _add_element(case, "system-out", f"{score}\n{problems}".strip())


def _add_element(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: escape_controls(value) for name, value in attributes.items()})
    element.text = escape_controls(text) or None
    return element
