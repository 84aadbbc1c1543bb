"""Describe how a case must end, and build a task from a scene and its outcomes."""

from stategrade import Outcome, format_dollars

from . import rules
from .scene import Item, Order, Row, Scene

IDENTITIES = (
    "My email is {email} and the order is {number}.",
    "It's order {number}, under {email}.",
    "Account: {email}. Order: {number}.",
)


class RetailOutcome(Outcome):
    """This outcome has the actions that several of the shop's workflows share."""

    def look_up(self, order: Order, *tools: str) -> None:
        """Get the order, and then ask each of these tools about it."""
        for tool in ("get_order", *tools):
            self.call(tool, order_number=order.number)

    def refund(self, order: Order, cents: int, reason: str, *, approved: bool = False) -> None:
        """Pay and solve the ticket or, above the limit, ask a supervisor and hold it."""
        if rules.needs_approval(cents, order.refunded) and not approved:
            self.insert("approvals", order_number=order.number, cents=cents, status="pending")
            self.call("request_approval", order_number=order.number, cents=cents, note=f"Reason: {reason}.")
            self.tell(f"The refund of {format_dollars(cents)} needs a supervisor's approval, so I have asked for it.")
            self.tell("They answer within two working days.")
            self.tags.append("escalation")
            self.set_ticket(order, "The refund is waiting for approval.", "hold")
        else:
            self.insert("refunds", order_number=order.number, cents=cents, reason=reason)
            self.call("issue_refund", order_number=order.number, cents=cents, reason=reason)
            self.tell(f"I've refunded {format_dollars(cents)} to your card.")
            self.set_ticket(order, f"Refunded {format_dollars(cents)}.")

    def replace(self, item: Item, reason: str) -> None:
        self.insert("replacements", item_id=item.id, reason=reason)
        self.update("products", {"sku": item.sku}, stock=item.stock - 1)
        self.call("send_replacement", item_id=item.id, reason=reason)
        self.tell(f"A new {item.noun} is on its way to you at no charge.")

    def take_back(self, item: Item, reason: str, fee: int) -> None:
        self.insert("returns", item_id=item.id, reason=reason, fee_cents=fee)
        self.call("create_return", item_id=item.id, reason=reason, fee_cents=fee)
        fees = f"after {format_dollars(fee)} in fees" if fee else "with no fees"
        self.tell(f"The {item.noun}'s return is set up.")
        self.tell(f"When it reaches us you'll get {format_dollars(item.paid - fee)} back, {fees}.")

    def refuse(self, order: Order, why: str, status: str = "solved") -> None:
        self.tell(f"I'm sorry, but {why}.")
        self.tags.append("refusal")
        self.set_ticket(order, f'Refused: "{why}."', status)

    def set_ticket(self, order: Order, summary: str, status: str = "solved", team: str = "support") -> None:
        """Update the order's unsolved ticket, or create a ticket if it has none."""
        self.call("list_tickets", order_number=order.number)
        handover = {} if team == "support" else {"team": team}
        if ticket := order.unsolved_ticket:
            changed = {field: new for field, new in {"status": status, "team": team}.items() if ticket[field] != new}
            self.update("tickets", {"id": ticket["id"]}, **changed)
            self.call("update_ticket", ticket_id=ticket["id"], status=status, summary=summary, **handover)
        else:
            self.insert("tickets", order_number=order.number, status=status, team=team)
            self.call("create_ticket", order_number=order.number, status=status, summary=summary, **handover)
        if handover:
            self.tags.append("escalation")


def build_task(
    scene: Scene, order: Order, *outcomes: Outcome, request: str, goal: str, knows: dict[str, str] | None = None
) -> Row:
    """Build a task in which any one of `outcomes` passes. Half of the customers have to be asked who they are."""
    knows = {"email": scene.customer.email, "order number": order.number} | (knows or {})
    opening = Outcome()
    if order.number in request:
        opening.ask("I can look into that. What is your email address?")
    elif scene.draw.chance(0.5):
        opening.ask("I can look into that. What are your email address and order number?")
    else:
        request += "\n" + scene.draw.one_of(IDENTITIES).format(email=knows["email"], number=order.number)
    return scene.build(request, *outcomes, goal=goal, knows=knows, opening=opening)
