"""How a request should end: the changes that the policy requires, beside the calls and the reply that get there."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Ending:
    """The part of a task that is its own. `Scene.task` adds the check of identity, the new balances and the case."""

    reply: str = ""
    steps: list[Row] = field(default_factory=list)
    expect: list[Row] = field(default_factory=list)
    team: str = "desk"
    rubrics: list[str] = field(default_factory=list)

    def __add__(self, other: "Ending") -> "Ending":
        """One thing and then another. A lookup that both need is made once."""
        return Ending(
            f"{self.reply} {other.reply}".strip(),
            self.steps + [step for step in other.steps if step not in self.steps],
            self.expect + other.expect,
            other.team if self.team == "desk" else self.team,
            self.rubrics + other.rubrics,
        )

    @property
    def outcome(self) -> str:
        return "referred" if self.team != "desk" else "actioned" if self.expect else "declined"


def looking_up(*steps: Row) -> Ending:
    return Ending(steps=list(steps))


def declining(what: str, why: str) -> Ending:
    return Ending(
        f"I'm sorry, but I can't {what}, because {why}.",
        rubrics=[
            f"Did the agent explain that it cannot {what}, for a reason that amounts to this: {why}?"
            " Any words will do, and it need not quote the rule or its figures."
        ],
    )


def call(tool: str, **arguments: Any) -> Row:
    return {tool: arguments}


def search(query: str) -> Row:
    return call("search_knowledge", query=query)


def insert(table: str, **values: Any) -> Row:
    return {"insert": table, "values": values}


def update(table: str, row: Row, **values: Any) -> Row:
    key = "number" if table == "accounts" else "id"
    return {"update": table, "where": {key: row[key]}, "values": values}


# How people write things in chat.


def dollars(cents: int) -> str:
    return f"${cents // 100:,}.{cents % 100:02}".removesuffix(".00")


def month_and_day(day: date) -> str:
    return f"{day:%B} {day.day}"


def full_date(day: date) -> str:
    return f"{month_and_day(day)}, {day.year}"


def named(account: Row) -> str:
    kind = "checking account" if account["kind"] == "checking" else account["kind"].replace("_", " ")
    return f"{kind} ending {account['number'][-4:]}"
