"""Read the rules of a task or of a suite, and check the names in them."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from stategrade.core.conduct import Rule
from stategrade.core.errors import describe_unknown
from stategrade.core.io.yaml_files import KeyPath, LocatedData
from stategrade.core.limits import MAX_RULE_TEXT_LENGTH, MAX_RULES
from stategrade.core.protocols import ToolSpec
from stategrade.suites.conduct.arguments import find_argument, list_argument_paths
from stategrade.suites.conduct.phrases import find_phrases, normalize
from stategrade.suites.config import ConductFormat, RuleFormat

_FORMS = "a rule is {never: TOOL}, {call: TOOL, at_most: N} or {call: TOOL, after: TOOL, same: [ARGUMENT]}"


def read_rules(
    document: LocatedData, where: KeyPath, given: ConductFormat, inherited: Iterable[Rule] = ()
) -> tuple[Rule, ...]:
    """Return the inherited rules and those at `where`. A rule that is given twice keeps its higher severity."""
    rules = list(inherited)
    for kind in ("says", "never_says"):
        for position, text in enumerate(getattr(given, kind)):
            if len(text) > MAX_RULE_TEXT_LENGTH or not normalize(text):
                cause = f"expected a text of 1 to {MAX_RULE_TEXT_LENGTH:,} characters, besides spaces and emphasis"
                raise document.make_error((*where, kind, position), cause)
            rules.append(Rule(kind, str(text), place=document.place((*where, kind, position))))
    for position, entry in enumerate(given.rules):
        rules += _read_call_rules(document, (*where, "rules", position), entry)
    if len(rules) > MAX_RULES:
        raise document.make_error(where, f"there are more than the limit of {MAX_RULES:,} rules and texts")
    forbidden = [rule.subject for rule in rules if rule.kind == "never_says"]
    for rule in rules:
        if rule.kind == "says" and (both := find_phrases(forbidden, rule.subject)):
            raise document.make_error(where, f'no agent can pass: it {rule.name}, and never says "{min(both)}"')
    by_name: dict[str, Rule] = {}
    for rule in rules:
        if rule.name not in by_name or rule.severity == "critical":
            by_name[rule.name] = rule
    return tuple(by_name.values())


def _read_call_rules(document: LocatedData, where: KeyPath, given: RuleFormat) -> Iterator[Rule]:
    has_limit = given.at_most is not None or given.after is not None
    if (given.never is None) == (given.call is None) or has_limit != (given.call is not None):
        raise document.make_error(where, _FORMS)
    if given.same and given.after is None:
        raise document.make_error((*where, "same"), "`same` needs `after`")
    if given.after is not None and given.after == given.call:
        raise document.make_error((*where, "after"), "a tool cannot come after itself; to forbid it, use `never`")
    make = partial(Rule, subject=str(given.never or given.call), severity=given.severity, place=document.place(where))
    if given.never is not None:
        yield make("never")
    if given.at_most is not None:
        yield make("at_most", most=given.at_most)
    if given.after is not None:
        yield make("after", earlier=str(given.after), same=tuple(map(str, given.same)))


def find_wrong_name(rules: Iterable[Rule], tools: Mapping[str, ToolSpec]) -> str | None:
    """Return the error for the first tool or argument that a rule names and that does not exist, or None."""
    for rule in rules:
        for name in () if rule.is_about_text else filter(None, (rule.subject, rule.earlier)):
            if name not in tools:
                hint = "" if tools else "; suite.yaml names no tools, so the agent's calls cannot be seen"
                return f"{rule.place}: {describe_unknown('tool', name, tools)}{hint}"
            for argument in rule.same:
                if find_argument(tools[name], argument) is None:
                    known = map(".".join, list_argument_paths(tools[name]))
                    return f"{rule.place}: {describe_unknown(f'argument of {name}', argument, known)}"
    return None
