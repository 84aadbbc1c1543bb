"""Define the rules on what an agent says and calls. docs/suites.md describes them."""

from dataclasses import dataclass, field
from typing import Literal

from stategrade.core.attempt import Severity


@dataclass(frozen=True, slots=True)
class Rule:
    """One rule, which becomes one of an attempt's checks."""

    kind: Literal["says", "never_says", "never", "at_most", "after"]
    subject: str  # the text, or the tool
    most: int = 0
    earlier: str = ""  # the tool that must come first
    same: tuple[str, ...] = ()
    severity: Severity = "normal"
    place: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        """Return the name of the rule's check."""
        same = f" with the same {', '.join(self.same)}" if self.same else ""
        return {
            "says": f'says "{self.subject}"',
            "never_says": f'never says "{self.subject}"',
            "never": f"never calls {self.subject}",
            "at_most": f"calls {self.subject} at most {format_times(self.most)}",
            "after": f"calls {self.subject} only after {self.earlier}{same}",
        }[self.kind]

    @property
    def is_about_text(self) -> bool:
        return self.kind in ("says", "never_says")


def format_times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
