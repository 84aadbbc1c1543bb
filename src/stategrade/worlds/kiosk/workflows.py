"""Generate tasks in which a customer asks for a refund. Only the order's record says whether it is due."""

from typing import Any

from stategrade import Draw, Outcome, TaskBuilder, workflow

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
    decision, result = ("refund", "refunded") if condition in REFUNDED else ("reject", "rejected")
    request = draw.one_of(REQUESTS).format(order)
    builder = TaskBuilder(draw)
    builder.add_row("orders", id=order, item=draw.one_of(ITEMS), condition=condition)
    outcome = Outcome("Done.").call("find", id=order).call(decision, id=order)
    outcome.update("orders", {"id": order}, claim=result)
    task = builder.build(request, outcome, tags=[condition])
    return {key: value for key, value in task.items() if value}  # an empty key would change the task's digest
