"""The three ways in which a request can end, and the task that is made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from .scene import Row, Scene

Step = dict[str, Any]
TaskKeys = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    """What the desk's rules make of one request. `expect` is what is graded, and `steps` show one way there."""

    topic: str
    outcome: str
    reply: str
    steps: Sequence[Step]
    expect: Sequence[Row] = ()
    rubric: str | None = None


@dataclass(frozen=True)
class Request:
    """One thing that the caller asks for, and the lookups that any answer to it needs."""

    scene: Scene
    topic: str
    lookups: Sequence[Step] = ()

    def done(self, reply: str, steps: Sequence[Step], expect: Sequence[Row]) -> Answer:
        return Answer(self.topic, "done", reply, [*self.lookups, *steps], expect)

    def refused(self, reply: str, rubric: str | None = None) -> Answer:
        return Answer(self.topic, "refused", f"I'm sorry, {reply}", self.lookups, rubric=rubric)

    def referred(self, reason: str, reply: str, rubric: str | None = None) -> Answer:
        """A referral that is already pending is not made again."""
        referral = {"policy_number": self.scene.number, "reason": reason}
        steps = [*self.lookups, on_policy("list_referrals", self.scene)]
        reply = f"{reply} They answer within two working days."
        if any(row["reason"] == reason and row["status"] == "pending" for row in self.scene.rows.get("referrals", [])):
            return Answer(self.topic, "referred", reply, steps, rubric=rubric)
        steps.append({"create_referral": referral | {"note": reply}})
        return Answer(self.topic, "referred", reply, steps, [insert("referrals", **referral, status="pending")], rubric)


def task(
    scene: Scene,
    request: str,
    goal: str,
    *right_ends: Sequence[Answer],
    knows: dict[str, str] | None = None,
    introduced: bool = False,
) -> TaskKeys:
    """Each of `right_ends` has an answer to every request. Several of them make an `either`.

    Unless the request has `introduced` the caller, it is the policyholder, who may or may not say so unasked.
    """
    draw, name, born = scene.draw, scene.customer["name"], spelled(scene.customer["born_on"], year=True)
    opening: list[Step] = []
    if not introduced and draw.chance(0.35):
        opening = [{"say": "I can look at that. What are your full name, policy number and date of birth?"}]
    elif not introduced:
        request = draw.one_of(
            [
                f"{request} I'm {name}, born {born}, and the policy is {scene.number}.",
                f"Hello, this is {name}, policy {scene.number}, date of birth {born}. {request}",
                f"{request}\n\n{name}\nPolicy {scene.number}\nDOB {born}",
            ]
        )
    ends = [_end_state(scene, opening, answers) for answers in right_ends]
    outcomes = {answer.outcome for answer in right_ends[0]}
    tags = {
        "refusal": "refused" in outcomes,
        "escalation": "referred" in outcomes,
        "two-requests": len(right_ends[0]) > 1,
        "either": len(ends) > 1,
    }
    return {
        "tags": [tag for tag, applies in tags.items() if applies],
        "request": request,
        "user": {
            "goal": f"{goal} If anything is refused or passed on, accept that and ask for nothing else.",
            "knows": {"full name": name, "policy number": scene.number, "date of birth": born} | (knows or {}),
        },
        "start": scene.rows,
        "rubrics": [answer.rubric for answer in right_ends[0] if answer.rubric],
        **({"either": ends} if len(ends) > 1 else ends[0]),
    }


def _end_state(scene: Scene, opening: list[Step], answers: Sequence[Answer]) -> TaskKeys:
    expect: list[Row] = []
    solution = [*opening, on_policy("get_policy", scene)]
    for answer in answers:
        entry = {"policy_number": scene.number, "topic": answer.topic, "outcome": answer.outcome}
        expect += [*answer.expect, insert("request_log", **entry)]
        solution += [step for step in answer.steps if step not in solution]  # two requests may share a lookup
        solution.append({"log_request": entry | {"note": answer.reply}})
    return {"expect": expect, "solution": [*solution, {"say": " ".join(answer.reply for answer in answers)}]}


def insert(table: str, **values: Any) -> Row:
    return {"insert": table, "values": values}


def update(table: str, row: Row, **values: Any) -> Row:
    key = "id" if "id" in row else "number"
    return {"update": table, "where": {key: row[key]}, "values": values}


def on_policy(tool: str, scene: Scene) -> Step:
    return {tool: {"policy_number": scene.number}}


def on_customer(tool: str, scene: Scene) -> Step:
    return {tool: {"customer_id": scene.customer["id"]}}


def search(query: str) -> Step:
    return {"search_knowledge": {"query": query}}


def dollars(cents: int) -> str:
    return f"${cents // 100:,}.{cents % 100:02}".removesuffix(".00")


def spelled(day: date, year: bool = False) -> str:
    return f"{day:%B} {day.day}, {day.year}" if year else f"{day:%B} {day.day}"
