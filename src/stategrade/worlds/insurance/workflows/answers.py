"""Answer a request in one of three ways (grant, refuse or refer it), and build a task from the answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stategrade import Outcome, format_date

from .scene import Row, Scene


@dataclass(frozen=True)
class Request:
    """This is one thing that the caller asks for. Each answer to it ends with an entry in the request log."""

    scene: Scene
    topic: str
    first: Outcome = field(default_factory=Outcome)  # what any answer starts with, such as lookups

    def grant(self, action: Outcome) -> Outcome:
        return self._log(self.first + action, "done")

    def refuse(self, reply: str, rubric: str | None = None) -> Outcome:
        refusal = Outcome(f"I'm sorry, {reply}", tags=["refusal"], rubrics=[rubric] if rubric else [])
        return self._log(self.first + refusal, "refused")

    def refer(self, reason: str, reply: str, rubric: str | None = None) -> Outcome:
        """Refer the request to another team, unless a referral for that reason is already pending."""
        outcome = self.first + Outcome(reply, tags=["escalation"], rubrics=[rubric] if rubric else [])
        outcome.tell("They answer within two working days.").call("list_referrals", policy_number=self.scene.number)
        earlier = self.scene.rows.get("referrals", [])
        if not any(row["reason"] == reason and row["status"] == "pending" for row in earlier):
            referral = {"policy_number": self.scene.number, "reason": reason}
            outcome.call("create_referral", **referral, note=outcome.reply)
            outcome.insert("referrals", **referral, status="pending")
        return self._log(outcome, "referred")

    def _log(self, outcome: Outcome, result: str) -> Outcome:
        entry = {"policy_number": self.scene.number, "topic": self.topic, "outcome": result}
        return outcome.insert("request_log", **entry).call("log_request", **entry, note=outcome.reply)


def build_task(
    scene: Scene,
    request: str,
    goal: str,
    *alternatives: Sequence[Outcome],
    knows: dict[str, str] | None = None,
    opening: Outcome | None = None,
) -> Row:
    """Build a task in which any one of `alternatives` passes. Each of them has one answer for every request.

    Give an `opening` if the request already says who is calling. Without one, the caller is the policyholder, who
    sometimes has to be asked for their details.
    """
    draw, name, born = scene.draw, scene.customer["name"], format_date(scene.customer["born_on"], year=True)
    if opening is None:
        opening = Outcome()
        if draw.chance(0.35):
            opening.ask("I can look at that. What are your full name, policy number and date of birth?")
        else:
            request = draw.one_of(
                [
                    f"{request} I'm {name}, born {born}, and the policy is {scene.number}.",
                    f"Hello, this is {name}, policy {scene.number}, date of birth {born}. {request}",
                    f"{request}\n\n{name}\nPolicy {scene.number}\nDOB {born}",
                ]
            )
    outcomes = []
    for answers in alternatives:
        outcome = sum(answers, Outcome())
        outcome.tags = [tag for tag in ("refusal", "escalation") if tag in outcome.tags]
        if len(answers) > 1:
            outcome.tags.append("two-requests")
        outcomes.append(outcome)
    return scene.build(
        request,
        *outcomes,
        goal=f"{goal} If anything is refused or passed on, accept that and ask for nothing else.",
        knows={"full name": name, "policy number": scene.number, "date of birth": born} | (knows or {}),
        opening=opening + scene.call_on_policy("get_policy"),
    )
