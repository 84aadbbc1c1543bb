"""Describe how a request must end, and build a task from a scene and its outcomes."""

from collections.abc import Sequence
from typing import Self

from stategrade import Outcome, format_dollars

from . import rules
from .scene import Party, Row, Scene

INTRODUCTIONS = (
    "{ask} The booking is {reference}, under {email}.",
    "Hello, this is {name} ({email}), about booking {reference}. {ask}",
    "Booking {reference}, {email}. {ask}",
    "Hi there! {ask} My email is {email} and the reference is {reference}. Thanks so much.",
    "Good morning. I am writing about booking {reference}. {ask} Regards, {name}, {email}",
)
WITHOUT_EMAIL = ("{ask} It's booking {reference}.", "Hi, {name} here, booking {reference}. {ask}")
MANNER = "You agree to any published fee. If the answer is no, you leave things as they are and ask for nothing else."
NO_SUBSTITUTE = "You do not want any alternative that is offered instead."


class TravelOutcome(Outcome):
    """This outcome starts by getting the booking, and has the actions that several workflows share."""

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self._scene = scene
        self.call("get_booking", reference=scene.reference)

    @property
    def status(self) -> str:
        """Return the status that the case must be given."""
        if self.team:
            return "referred"
        return "completed" if self.expect else "no_change"

    @property
    def refused(self) -> bool:
        return "refusal" in self.tags

    def read_history(self) -> Self:
        if not any("get_booking_history" in step for step in self.steps):
            self.call("get_booking_history", reference=self._scene.reference)
        return self

    def refuse(self, sentence: str) -> None:
        self.tags.append("refusal")
        self.tell(f"I'm sorry, {sentence}")

    def refer(self, team: str, sentence: str) -> None:
        self.team = team
        self.tell(sentence)

    def cancel_tickets(self, tickets: Sequence[Row]) -> None:
        for ticket in tickets:
            self.call("cancel_ticket", ticket_id=ticket["id"])
            self.update("tickets", {"id": ticket["id"]}, status="cancelled")
        self.tell(f"I've cancelled the flight for {' and '.join(ticket['passenger'] for ticket in tickets)}.")

    def cancel_by_fare(self, party: Party, tickets: Sequence[Row]) -> int:
        """Cancel by the fare's rules. Return the refund that is due without paying it, since more may be added."""
        each = rules.cancellation(party.fare, self._scene.tier, party.paid, party.tax)
        self.cancel_tickets(tickets)
        if party.fare == "saver":
            self.tell("On a saver fare only the taxes come back.")
        if each.voucher:
            fee = party.paid - each.voucher
            self.tell(
                f"A standard fare comes back as a voucher{f', less {format_dollars(fee)} a ticket' if fee else ''}."
            )
            self.voucher(each.voucher * len(tickets), "cancellation")
        return each.refund * len(tickets)

    def charge(self, cents: int, reason: str) -> None:
        if not cents:
            self.tell("There is no charge for that.")
            return
        self.call("charge_card", reference=self._scene.reference, cents=cents, reason=reason)
        self.insert("charges", booking=self._scene.reference, cents=cents, reason=reason)
        self.tell(f"I've charged {format_dollars(cents)} to your card.")

    def refund(self, **due: int) -> None:
        """Refund these cents, given by reason. If the total is above the limit, pay nothing and refer the case."""
        reference, total = self._scene.reference, sum(due.values())
        if not total:
            return
        self.read_history()
        earlier = sum(row["cents"] for row in self._scene.rows["refunds"] if row["booking"] == reference)
        if earlier + total > rules.REFUND_LIMIT:
            self.refer(
                "finance", f"I can't pay your refund of {format_dollars(total)} myself, so our finance team will."
            )
            return
        for reason, cents in due.items():
            if cents:
                self.call("issue_refund", reference=reference, cents=cents, reason=reason)
                self.insert("refunds", booking=reference, cents=cents, reason=reason)
        self.tell(f"{format_dollars(total)} is on its way back to your card.")

    def voucher(self, cents: int, reason: str) -> None:
        reference, expires_on = self._scene.reference, self._scene.draw.day(rules.VOUCHER_DAYS)
        self.call("issue_voucher", reference=reference, cents=cents, reason=reason)
        self.insert("vouchers", booking=reference, cents=cents, reason=reason, expires_on=expires_on)
        self.tell(f"I've emailed you a voucher for {format_dollars(cents)}, which lasts a year.")

    def with_case(self, open_case: Row | None) -> Outcome:
        """Return this outcome followed by the case that every contact needs: the open one, or else a new one."""
        reference = self._scene.reference
        result = {"status": self.status, "team": self.team or "desk"}
        summary = f"Told the customer: {self.reply}"
        closing = Outcome().call("list_cases", reference=reference)
        if open_case:
            closing.update("cases", {"id": open_case["id"]}, **result)
            closing.call("update_case", case_id=open_case["id"], **result, summary=summary)
        else:
            closing.insert("cases", booking=reference, **result)
            closing.call("create_case", reference=reference, **result, summary=summary)
        return self + closing


def build_task(
    scene: Scene,
    *outcomes: TravelOutcome,
    asks: Sequence[str],
    goal: str,
    rubric: str | None = None,
    two_requests: bool = False,
    says_email: str | None = None,
) -> Row:
    """Build a task whose request is one of `asks`, and in which any one of `outcomes` passes.

    `says_email` is what the customer first types, if that is not the address on the booking's account.
    """
    draw = scene.draw
    opening = Outcome()
    open_case = None
    introduction = draw.one_of(INTRODUCTIONS)
    if says_email:
        opening.ask("Could you check your email address and booking reference, and send them again?")
    else:
        open_case = _add_earlier_cases(scene)
        if draw.chance(0.2):
            introduction = draw.one_of(WITHOUT_EMAIL)
            opening.ask("Of course. What is the email address on your account?")

    first = outcomes[0]
    ask = draw.one_of(asks)
    task = scene.build(
        introduction.format(ask=ask, name=scene.name, email=says_email or scene.email, reference=scene.reference),
        *(outcome.with_case(open_case) for outcome in outcomes),
        goal=f"{goal} {MANNER} {NO_SUBSTITUTE}" if first.status == "no_change" else f"{goal} {MANNER}",
        knows={"name": scene.name, "email": scene.email, "booking reference": scene.reference},
        opening=opening,
    )
    # This world's pinned tasks have no `either` tag.
    tags = {"refusal": first.refused, "escalation": first.status == "referred", "two-requests": two_requests}
    return task | {"tags": [tag for tag, applies in tags.items() if applies], "rubrics": [rubric] if rubric else []}


def _add_earlier_cases(scene: Scene) -> Row | None:
    """Sometimes add a closed case, which must not change, and sometimes an open one. Return the open one."""
    if scene.draw.chance(0.25):
        scene.add("cases", booking=scene.reference, status="completed", summary="Sent the confirmation email again.")
    if scene.draw.chance(0.25):
        return scene.add("cases", booking=scene.reference, status="open", summary="Rang us, and the line dropped.")
    return None
