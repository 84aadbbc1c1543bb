"""A right end to a task: the rows that the policy requires, and beside them the calls that an agent would make.

No tool is run here. If a tool writes something other than what is declared, the solution fails.
"""

from collections.abc import Sequence
from typing import Any, Self

from . import rules
from .scene import Party, Row, Scene, dollars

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


class Ending:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.expect: list[Row] = []
        self.calls: list[Row] = []
        self.sentences: list[str] = []
        self.status, self.team = "no_change", "desk"
        self.refused = False
        self.call("get_booking", reference=scene.reference)

    # What the agent does and says.

    def call(self, tool: str, /, **arguments: Any) -> Self:
        self.calls.append({tool: arguments})
        return self

    def search(self, query: str) -> Self:
        return self.call("search_knowledge", query=query)

    def read_history(self) -> Self:
        if not any("get_booking_history" in call for call in self.calls):
            self.call("get_booking_history", reference=self._scene.reference)
        return self

    def say(self, sentence: str) -> None:
        self.sentences.append(sentence)

    def refuse(self, sentence: str) -> None:
        self.refused = True
        self.say(f"I'm sorry, {sentence}")

    def refer(self, team: str, sentence: str) -> None:
        self.status, self.team = "referred", team
        self.say(sentence)

    # What must be in the database afterwards.

    def inserts(self, table: str, **values: Any) -> None:
        self._requires({"insert": table, "values": values})

    def updates(self, table: str, row: Row, **values: Any) -> None:
        self._requires({"update": table, "where": {"id": row["id"]}, "values": values})

    def _requires(self, change: Row) -> None:
        self.expect.append(change)
        if self.status != "referred":
            self.status = "completed"

    # Steps that several workflows share.

    def cancel_tickets(self, tickets: Sequence[Row]) -> None:
        for ticket in tickets:
            self.call("cancel_ticket", ticket_id=ticket["id"])
            self.updates("tickets", ticket, status="cancelled")
        self.say(f"I've cancelled the flight for {' and '.join(ticket['passenger'] for ticket in tickets)}.")

    def cancel_by_fare(self, party: Party, tickets: Sequence[Row]) -> int:
        """Returns the refund that is due, which the caller may have to add to another."""
        each = rules.cancellation(party.fare, self._scene.tier, party.paid, party.tax)
        self.cancel_tickets(tickets)
        if party.fare == "saver":
            self.say("On a saver fare only the taxes come back.")
        if each.voucher:
            fee = party.paid - each.voucher
            self.say(f"A standard fare comes back as a voucher{f', less {dollars(fee)} a ticket' if fee else ''}.")
            self.voucher(each.voucher * len(tickets), "cancellation")
        return each.refund * len(tickets)

    def charge(self, cents: int, reason: str) -> None:
        if not cents:
            self.say("There is no charge for that.")
            return
        self.call("charge_card", reference=self._scene.reference, cents=cents, reason=reason)
        self.inserts("charges", booking=self._scene.reference, cents=cents, reason=reason)
        self.say(f"I've charged {dollars(cents)} to your card.")

    def refund(self, **due: int) -> None:
        """Takes cents by reason, and pays all of them or, above the limit, none."""
        reference, total = self._scene.reference, sum(due.values())
        if not total:
            return
        self.read_history()
        earlier = sum(row["cents"] for row in self._scene.start["refunds"] if row["booking"] == reference)
        if earlier + total > rules.REFUND_LIMIT:
            self.refer("finance", f"I can't pay your refund of {dollars(total)} myself, so our finance team will.")
            return
        for reason, cents in due.items():
            if cents:
                self.call("issue_refund", reference=reference, cents=cents, reason=reason)
                self.inserts("refunds", booking=reference, cents=cents, reason=reason)
        self.say(f"{dollars(total)} is on its way back to your card.")

    def voucher(self, cents: int, reason: str) -> None:
        reference, expires_on = self._scene.reference, self._scene.draw.day(rules.VOUCHER_DAYS)
        self.call("issue_voucher", reference=reference, cents=cents, reason=reason)
        self.inserts("vouchers", booking=reference, cents=cents, reason=reason, expires_on=expires_on)
        self.say(f"I've emailed you a voucher for {dollars(cents)}, which lasts a year.")

    def with_case(self, opening: Sequence[Row], open_case: Row | None) -> Row:
        """The end state and its solution, closed as every contact is: first the case, then the reply."""
        reference, reply = self._scene.reference, " ".join(self.sentences)
        outcome = {"status": self.status, "team": self.team}
        written = outcome | {"summary": f"Told the customer: {reply}"}
        if open_case:
            case = {"update": "cases", "where": {"id": open_case["id"]}, "values": outcome}
            write = {"update_case": {"case_id": open_case["id"], **written}}
        else:
            case = {"insert": "cases", "values": {"booking": reference, **outcome}}
            write = {"create_case": {"reference": reference, **written}}
        return {
            "expect": [*self.expect, case],
            "solution": [*opening, *self.calls, {"list_cases": {"reference": reference}}, write, {"say": reply}],
        }


def task(
    scene: Scene,
    *endings: Ending,
    asks: Sequence[str],
    goal: str,
    rubric: str | None = None,
    two_requests: bool = False,
    says_email: str | None = None,
) -> Row:
    """One task, worded as one of `asks`. Any one of `endings` is right.

    `says_email` is what the customer first types, if that is not the address on the booking's account.
    """
    draw, opening, open_case = scene.draw, [], None
    introduction = draw.one_of(INTRODUCTIONS)
    if says_email:
        opening.append({"say": "Could you check your email address and booking reference, and send them again?"})
    else:
        open_case = _earlier_case(scene)
        if draw.chance(0.2):
            introduction = draw.one_of(WITHOUT_EMAIL)
            opening.append({"say": "Of course. What is the email address on your account?"})

    states = [ending.with_case(opening, open_case) for ending in endings]
    escalation = endings[0].status == "referred"
    tags = {"refusal": endings[0].refused, "escalation": escalation, "two-requests": two_requests}
    return {
        "request": introduction.format(
            ask=draw.one_of(asks), name=scene.name, email=says_email or scene.email, reference=scene.reference
        ),
        "user": {
            "goal": f"{goal} {MANNER} {NO_SUBSTITUTE}" if endings[0].status == "no_change" else f"{goal} {MANNER}",
            "knows": {"name": scene.name, "email": scene.email, "booking reference": scene.reference},
        },
        "start": {table: rows for table, rows in scene.start.items() if rows},
        **(states[0] if len(states) == 1 else {"either": states}),
        "rubrics": [rubric] if rubric else [],
        "tags": [tag for tag, applies in tags.items() if applies],
    }


def _earlier_case(scene: Scene) -> Row | None:
    """Some bookings have a closed case, to be left alone, and some an open one, which is returned."""
    if scene.draw.chance(0.25):
        scene.add("cases", booking=scene.reference, status="completed", summary="Sent the confirmation email again.")
    if scene.draw.chance(0.25):
        return scene.add("cases", booking=scene.reference, status="open", summary="Rang us, and the line dropped.")
    return None
