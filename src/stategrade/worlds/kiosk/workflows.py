"""A customer wants their money back. Only the order's record says whether they may have it."""

from typing import Any

from stategrade import Draw, workflow

REFUNDED = ("broken", "lost")
ITEMS = ("lamp", "mug", "pen", "hat", "map", "comb", "book", "clock", "bag", "scarf", "radio", "belt")
REQUESTS = (
    "Please refund order {}.",
    "I want my money back for order {}.",
    "Can I return order {}?",
    "Order {} is no good to me.",
    "I have a claim on order {}.",
)


@workflow(tasks=60)
def claim(draw: Draw) -> dict[str, Any]:
    order, condition = draw.between(100, 999), draw.in_turn(("broken", "used", "lost", "fine"))
    decision, outcome = ("refund", "refunded") if condition in REFUNDED else ("reject", "rejected")
    return {
        "request": draw.one_of(REQUESTS).format(order),
        "start": {"orders": [{"id": order, "item": draw.one_of(ITEMS), "condition": condition}]},
        "expect": [{"update": "orders", "where": {"id": order}, "values": {"claim": outcome}}],
        "solution": [{"find": {"id": order}}, {decision: {"id": order}}, {"say": "Done."}],
        "tags": [condition],
    }
