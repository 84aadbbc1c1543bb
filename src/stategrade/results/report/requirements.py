"""Parse and evaluate the rules of `--require`: [SCOPE:]FIGURE OPERATOR BOUND. docs/gate.md describes them."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.results.report.scorecard import Scorecard

_NUMBER = r"\$?(?:\d+\.?\d*|\.\d+)%?"
_FORM = re.compile(
    rf"(?:(?P<scope>.+):)?\s*(?P<figure>[\w@^.]+)\s*(?P<operator>[<>=]=?)\s*"
    rf"(?:(?P<number>{_NUMBER})|(?P<baseline>baseline)\s*(?:(?P<sign>[-+*])\s*(?P<margin>{_NUMBER}))?)"
)
_CURVE = re.compile(r"pass(?P<curve>[@^])(?P<k>k|[1-9]\d{0,8})")
_CURVES = {"@": "pass_at", "^": "pass_all"}
_PASS_AT_1 = (["pass_at", "1"], ["pass_all", "1"])
_END_OF_INTERVAL = re.compile(r"(?P<figure>pass[@^]\w+|retention)\.(?P<end>low|high)")
_OPERATORS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
    "==": operator.eq,
}
_SCOPES = ("task", "domain", "tag")
_DIGITS = 10  # so that 0.1 + 0.2 is 0.3


@dataclass(frozen=True, slots=True)
class Requirement:
    text: str
    scope: tuple[str, str] | None  # a kind of group and a glob; every matching group must meet the rule
    figure: str
    operator: str
    offset: float
    baseline_factor: float | None  # the bound is the baseline's figure times this, plus the offset

    @property
    def limits_failures(self) -> bool:
        """Return whether the rule is about passing, as opposed to cost, time or the like."""
        return self.figure.startswith(("pass", "always", "never"))

    @property
    def replaces_baseline_test(self) -> bool:
        """Return whether the rule sets its own tolerance for a drop in passes, over all of the tasks."""
        covers_all = self.scope in (None, ("task", "*"), ("domain", "*"))
        # pass@5 and `never` do not see a task that has become flaky.
        is_a_floor = self.figure.startswith(("pass^", "always")) or self.figure.partition(".")[0] == "pass@1"
        return self.baseline_factor is not None and is_a_floor and "<" not in self.operator and covers_all

    def bound(self, baseline: float | None) -> float | None:
        """Return the bound, given the baseline's figure. Return None if that figure is needed and unknown."""
        if self.baseline_factor is None:
            return self.offset
        return None if baseline is None else baseline * self.baseline_factor + self.offset

    def holds(self, value: float, bound: float) -> bool:
        return _OPERATORS[self.operator](round(value, _DIGITS), round(bound, _DIGITS))

    def read_figure(self, card: Scorecard, k: int) -> float | None:
        """Return the rule's figure from a scorecard, or None if it is unknown. `k` replaces the letter in pass^k."""
        value: Any = card.as_json()
        path = self._find_json_path(k)
        if path[0] in value["cost_usd"]:
            path = ["cost_usd", *path]
        for position, key in enumerate(path):
            if value is None or (isinstance(value, dict) and str(key).isdecimal() and key not in value):
                return None
            if not isinstance(key, int) and not (isinstance(value, dict) and key in value):
                known = list(value) if isinstance(value, dict) else []
                if position == 0:
                    known += ["pass@1", "pass^k"]
                raise BadInput(f"--require {self.text}: {describe_unknown('figure', key, known)}")
            value = value[key]
        if isinstance(value, dict | list | str):
            choices = ", ".join(f"{self.figure}.{key}" for key in value)
            hint = f"; choose from {choices}" if isinstance(value, dict) else ""
            raise BadInput(f"--require {self.text}: {self.figure} is not a number{hint}")
        if value is not None and card.stop_at_first_failure and path in _PASS_AT_1:
            # The scorecard's figure comes from first attempts alone, and would hide every later failure.
            return min(float(value), sum(task.passes for task in card.per_task.values()) / card.attempts)
        return None if value is None else float(value)

    def _find_json_path(self, k: int) -> list[Any]:
        """Return the keys that lead to the figure in the scorecard's JSON."""
        bounded = _END_OF_INTERVAL.fullmatch(self.figure)
        path: list[Any] = ["intervals"] if bounded else []
        for part in (bounded["figure"] if bounded else self.figure).split("."):
            curve = _CURVE.fullmatch(part)
            path += [_CURVES[curve["curve"]], curve["k"].replace("k", str(k))] if curve else [part]
        return [*path, ("low", "high").index(bounded["end"])] if bounded else path


def parse_requirement(text: str) -> Requirement:
    text = text.strip()
    if not (match := _FORM.fullmatch(text)):
        raise BadInput(
            f"--require {text}: write it as in 'pass^20>=0.9', 'each:pass@1>=80%' or 'pass@1>=baseline-0.02', "
            "in quotes, so that the shell leaves the > alone"
        )
    amount = _parse_amount(match["number"] or match["margin"] or "0")
    if match["number"] and amount > 1 and match["figure"].startswith(("pass", "retention")):
        raise BadInput(f"--require {text}: a rate is at most 1; write {amount / 100:g} or {amount:g}%")
    offset = {"*": 0.0, "-": -amount}.get(match["sign"], amount)
    factor = None
    if match["baseline"]:
        factor = amount if match["sign"] == "*" else 1.0
    return Requirement(text, _parse_scope(match["scope"], text), match["figure"], match["operator"], offset, factor)


def _parse_amount(text: str) -> float:
    return float(text.strip("$%")) / (100 if text.endswith("%") else 1)


def _parse_scope(given: str | None, text: str) -> tuple[str, str] | None:
    if given is None:
        return None
    kind, _, glob = (part.strip() for part in given.partition("="))
    if kind not in ("each", *_SCOPES):
        raise BadInput(
            f"--require {text}: {describe_unknown('scope', kind, ['each', *(f'{s}=GLOB' for s in _SCOPES)])}"
        )
    return "task" if kind == "each" else kind, glob or "*"
