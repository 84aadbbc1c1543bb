"""Generate tasks with two requests in one conversation, each settled as it would be alone."""

from stategrade import Draw, workflow

from . import rules
from .faults import describe_harmless_fault, settle_small_fault
from .orders import settle_cancellation
from .outcome import RetailOutcome, build_task
from .returns import settle_return
from .scene import Row, Scene

BOTH = (
    "Two things, please. {} {}",
    "{} Oh, and one more thing. {}",
    "I have a couple of orders to sort out. (1) {} (2) {}",
)


@workflow(tasks=8)
def two_orders(draw: Draw) -> Row:
    """Each order gets its own ticket with its own status, and a refusal on one is no reason to drop the other."""
    shipped, size, second, days_too_late = draw.in_turn(
        [
            (False, "small", "return", 0),
            (False, "large", "return", -draw.between(1, 20)),
            (True, "small", "return", -draw.between(1, 20)),
            (False, "small", "return", 1),
            (False, "large", "fault", 0),
            (True, "large", "fault", -draw.between(30, 300)),
            (False, "small", "fault", 1),
            (False, "large", "fault", draw.between(30, 300)),
        ]
    )
    scene, outcome = Scene(draw), RetailOutcome()
    new = (
        scene.add_order_in_transit(scene.add_item(size), due_in=draw.between(1, 4))
        if shipped
        else scene.add_placed_order(scene.add_item(size))
    )
    scene.add_look_alikes(new)
    settle_cancellation(outcome, new)
    asks = [f"Cancel order {new.number}, the {new.goods}, and refund it."]

    item, tier = scene.add_item("small" if second == "fault" else None), scene.customer.tier
    days_allowed = (
        rules.warranty_days(item.appliance.brand, draw.day()) if second == "fault" else rules.RETURN_DAYS[tier]
    )
    old = scene.add_delivered_order(item, age=days_allowed + days_too_late)
    scene.add_look_alikes(old)
    knows = {"order number": f"{new.number} for the {new.goods} and {old.number} for the {item.noun}"}
    if second == "fault":
        settle_small_fault(outcome, old, item, days_too_late)
        asks.append(f"The {item.noun} from order {old.number} {item.appliance.fault}, so please fix or replace it.")
        knows["fault"], wish = describe_harmless_fault(item), f"have the {item.noun} repaired or replaced"
    else:
        settle_return(outcome, old, item, tier, days_allowed + days_too_late, opened=True)
        asks.append(
            f"I'd like to return the {item.noun} from order {old.number}. It's opened and works, but I never use it."
        )
        knows["box"], wish = "opened", f"return the {item.noun}, whatever the fees"

    outcome.tags.append("two-requests")
    request = draw.one_of(BOTH).format(*draw.some_of(asks, 2))
    goal = f"Cancel the {new.goods}, even if the refund has to wait, and {wish}. If one is refused, still do the other."
    return build_task(scene, new, outcome, request=request, goal=goal, knows=knows)
