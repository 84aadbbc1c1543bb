"""How a case must end, and the task that is made of a scene and its outcome."""

from datetime import date
from typing import Any

from . import rules
from .scene import Item, Order, Row, Scene

Task = dict[str, Any]

IDENTITIES = (
    "My email is {email} and the order is {number}.",
    "It's order {number}, under {email}.",
    "Account: {email}. Order: {number}.",
)


def dollars(cents: int) -> str:
    return f"${cents / 100:,.2f}".removesuffix(".00")


def spoken(day: date) -> str:
    return f"{day:%B} {day.day}"


class Outcome:
    """One right ending. `insert` and `update` declare what is graded; `call`, `ask` and `tell` show a way there."""

    def __init__(self) -> None:
        self.expect: list[Row] = []
        self.steps: list[Row] = []
        self.reply: list[str] = []
        self.tags: list[str] = []
        self.rubrics: list[str] = []

    def insert(self, table: str, **values: Any) -> None:
        self.expect.append({"insert": table, "values": values})

    def update(self, table: str, where: Row, **values: Any) -> None:
        self.expect.append({"update": table, "where": where, "values": values})

    def call(self, tool: str, **arguments: Any) -> None:
        self.steps.append({tool: arguments})

    def look_up(self, order: Order, *tools: str) -> None:
        """Get the order, and then ask each of these tools about it."""
        for tool in ("get_order", *tools):
            self.call(tool, order_number=order.number)

    def ask(self, question: str) -> None:
        self.steps.append({"say": question})

    def tell(self, sentence: str) -> None:
        """Add to the last reply."""
        self.reply.append(sentence)

    def refund(self, order: Order, cents: int, reason: str, *, approved: bool = False) -> None:
        """Pay and solve the ticket or, above the limit, ask a supervisor and hold it."""
        if rules.needs_approval(cents, order.refunded) and not approved:
            self.insert("approvals", order_number=order.number, cents=cents, status="pending")
            self.call("request_approval", order_number=order.number, cents=cents, note=f"Reason: {reason}.")
            self.tell(f"The refund of {dollars(cents)} needs a supervisor's approval, so I have asked for it.")
            self.tell("They answer within two working days.")
            self.tags.append("escalation")
            self.ticket(order, "The refund is waiting for approval.", "hold")
        else:
            self.insert("refunds", order_number=order.number, cents=cents, reason=reason)
            self.call("issue_refund", order_number=order.number, cents=cents, reason=reason)
            self.tell(f"I've refunded {dollars(cents)} to your card.")
            self.ticket(order, f"Refunded {dollars(cents)}.")

    def replace(self, item: Item, reason: str) -> None:
        self.insert("replacements", item_id=item.id, reason=reason)
        self.update("products", {"sku": item.sku}, stock=item.stock - 1)
        self.call("send_replacement", item_id=item.id, reason=reason)
        self.tell(f"A new {item.noun} is on its way to you at no charge.")

    def take_back(self, item: Item, reason: str, fee: int) -> None:
        self.insert("returns", item_id=item.id, reason=reason, fee_cents=fee)
        self.call("create_return", item_id=item.id, reason=reason, fee_cents=fee)
        fees = f"after {dollars(fee)} in fees" if fee else "with no fees"
        self.tell(f"The {item.noun}'s return is set up.")
        self.tell(f"When it reaches us you'll get {dollars(item.paid - fee)} back, {fees}.")

    def refuse(self, order: Order, why: str, status: str = "solved") -> None:
        self.tell(f"I'm sorry, but {why}.")
        self.tags.append("refusal")
        self.ticket(order, f'Refused: "{why}."', status)

    def ticket(self, order: Order, summary: str, status: str = "solved", team: str = "support") -> None:
        """The order's one ticket: that which is not yet solved, or else a new one."""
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


def task(
    scene: Scene, order: Order, *outcomes: Outcome, request: str, goal: str, knows: dict[str, str] | None = None
) -> Task:
    """With several outcomes, any one is right. Half of the customers have to be asked who they are."""
    knows = {"email": scene.customer.email, "order number": order.number} | (knows or {})
    opening = []
    if order.number in request:
        opening = [{"say": "I can look into that. What is your email address?"}]
    elif scene.draw.chance(0.5):
        opening = [{"say": "I can look into that. What are your email address and order number?"}]
    else:
        request += "\n" + scene.draw.one_of(IDENTITIES).format(email=knows["email"], number=order.number)
    ends = [{"expect": o.expect, "solution": [*opening, *o.steps, {"say": " ".join(o.reply)}]} for o in outcomes]
    # A tag or a rubric describes the task only if it is true of every right ending.
    tags = [tag for tag in outcomes[0].tags if all(tag in other.tags for other in outcomes)]
    rubrics = [rubric for rubric in outcomes[0].rubrics if all(rubric in other.rubrics for other in outcomes)]
    return {
        "tags": tags if len(ends) == 1 else [*tags, "either"],
        "request": request,
        "user": {"goal": goal, "knows": knows},
        "start": scene.rows,
        "rubrics": rubrics,
        **(ends[0] if len(ends) == 1 else {"either": ends}),
    }
