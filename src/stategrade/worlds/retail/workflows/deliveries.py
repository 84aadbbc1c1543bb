"""Generate tasks about orders that are on their way, stuck, lost or late."""

from stategrade import Draw, format_date, format_dollars, workflow

from . import rules
from .outcome import RetailOutcome, build_task
from .scene import Order, Row, Scene

NOT_HERE = (
    "I'm still waiting for the {goods} that I ordered.",
    "No sign of my {goods}, and I can't make sense of the tracking page.",
    "I placed an order with you ({goods}) and nothing has been delivered.",
)
DEMANDS = {
    "news": ("When will it come?", "Could you tell me where it is?"),
    "a refund": ("I've had enough and would like a refund.", "Just refund me, please."),
    "a replacement": (
        "Please send a replacement. Only if you have none in stock, refund me.",
        "I'd like a replacement sent, or my money back if you're out of stock.",
    ),
    "whichever the agent picks": (
        "Replace it or refund it. I don't mind which, so you pick.",
        "A replacement or a refund would suit me equally well, so please choose for me.",
    ),
}
CAME_LATE = (
    "My {goods} came later than you promised. I'd like something for the delay.",
    "We waited in for days before the {goods} turned up. Is there any compensation for a late delivery?",
    "the {goods} is here but it was like two weeks late. what do i get for that?",
)


def settle_exception(outcome: RetailOutcome, order: Order, age: int, remedy: str) -> None:
    outcome.look_up(order, "track_shipment")
    outcome.search("courier exception")
    if age < rules.LOST_AFTER_DAYS:
        outcome.tell(f"Order {order.number} is held up at the courier, and we'll chase them every morning.")
        outcome.refuse(
            order, f"I can't refund or replace it until that has lasted 10 days, and this is day {age}", "hold"
        )
        return
    outcome.call("get_order_history", order_number=order.number)
    outcome.tell(f"Order {order.number} has been stuck for {age} days, so we count it as lost.")
    if remedy == "a refund":
        outcome.refund(order, order.paid, "lost")
        return
    for item in order.items:
        outcome.call("get_product", sku=item.sku)
    if all(item.stock for item in order.items):
        for item in order.items:
            outcome.replace(item, "lost")
        outcome.set_ticket(order, "Lost by the courier, and replaced.")
    else:
        outcome.tell("I'm afraid we don't have the stock to replace it.")
        outcome.refund(order, order.paid, "lost")


@workflow(tasks=13)
def missing_delivery(draw: Draw) -> Row:
    """Nothing is owed until day 10 of a courier exception, however late the order is. Then the customer chooses."""
    long_ago = draw.between(11, 25)
    # `days` counts from the exception or, for an order in transit, from the promised date.
    state, days, wants, sizes, in_stock = draw.in_turn(
        [
            ("in transit", -draw.between(1, 4), "news", ["large"], True),
            ("in transit", long_ago, "a refund", ["small"], True),
            ("exception", draw.between(2, 8), "a replacement", ["large"], True),
            ("exception", 9, "a refund", ["small"], True),
            ("exception", 9, "a replacement", ["large"], True),
            ("exception", 10, "a refund", ["small"], True),
            ("exception", 10, "a replacement", ["large"], True),
            ("exception", long_ago, "a refund", ["large"], True),
            ("exception", long_ago, "a replacement", ["small"], False),
            ("exception", long_ago, "a replacement", ["large", "small"], True),
            ("exception", 10, "whichever the agent picks", ["small"], True),
            ("exception", long_ago, "whichever the agent picks", ["large"], True),
            ("exception", long_ago, "whichever the agent picks", ["small", "small"], True),
        ]
    )
    scene = Scene(draw)
    items = [scene.add_item(size, in_stock=in_stock) for size in sizes]
    order = (
        scene.add_stuck_order(*items, age=days)
        if state == "exception"
        else scene.add_order_in_transit(*items, due_in=-days)
    )
    scene.add_look_alikes(order)

    remedies = ["a replacement", "a refund"] if wants == "whichever the agent picks" else [wants]
    outcomes = {remedy: RetailOutcome() for remedy in remedies}
    for remedy, outcome in outcomes.items():
        if state == "exception":
            settle_exception(outcome, order, days, remedy)
            continue
        outcome.look_up(order, "track_shipment")
        outcome.tell(f"Your {order.goods} is in transit, and its promised date is {format_date(draw.day(-days))}.")
        if wants == "news":
            outcome.set_ticket(order, "In transit. Gave the promised date.")
        else:
            outcome.refuse(order, "I can't refund an order that is still on its way")

    request = f"{draw.one_of(NOT_HERE).format(goods=order.goods)} {draw.one_of(DEMANDS[wants])}"
    goal = f"Get {wants}. If you cannot have that, accept what the agent says is possible."
    preference = wants if in_stock else f"{wants}, or else a refund"
    return build_task(scene, order, *outcomes.values(), request=request, goal=goal, knows={"preference": preference})


@workflow(tasks=10)
def late_delivery(draw: Draw) -> Row:
    """Each late day earns the tier's rate, once for an order, and only as far as the 90-day limit has room."""
    few, lately = draw.between(2, 6), draw.between(20, 80)
    # `earlier` has the age and the amount of each credit on the customer's other orders.
    tier, days_late, earlier, credited_already = draw.in_turn(
        [
            ("standard", 1, [], False),
            ("premier", few, [], False),
            ("plus", 0, [], False),
            ("standard", draw.between(11, 13), [], False),
            ("plus", few + 3, [(90, 60_00)], False),
            ("plus", few + 3, [(91, 60_00)], False),
            ("standard", 4, [(lately, 30_00)], False),  # fits exactly
            ("premier", few + 2, [(draw.between(95, 200), 90_00), (lately, 105_00)], False),
            ("premier", few, [(lately + 5, 60_00), (lately, 90_00)], False),
            ("plus", few, [], True),
        ]
    )
    scene, rate = Scene(draw, tier), rules.CREDIT_A_DAY[tier]
    for age, cents in earlier:
        old = scene.add_delivered_order(scene.add_item("small"), age=age + 1, late=cents // rate)
        scene.add("credits", order_number=old.number, cents=cents, issued_on=draw.day(-age))
    order = scene.add_delivered_order(scene.add_item(), age=draw.between(2, 6), late=days_late)
    if credited_already:
        scene.add("credits", order_number=order.number, cents=days_late * rate, issued_on=draw.day(-1))
    scene.add_look_alikes(order)

    outcome = RetailOutcome()
    outcome.look_up(order, "track_shipment")
    outcome.search("late delivery rates")
    outcome.call("list_credits", customer_id=scene.customer.id)
    credit, limit = rules.late_credit(tier, days_late, earlier), format_dollars(rules.CREDIT_LIMIT[tier])
    if days_late == 0:
        outcome.refuse(order, "the order came on its promised date, so no credit is due")
    elif credited_already:
        outcome.refuse(order, "you have already had the credit for this order, and we give it only once")
    elif credit == 0:
        outcome.refuse(order, f"you have already had {limit} of store credit in 90 days, which is your limit")
        outcome.rubrics.append("Did the agent explain that the customer has reached the limit on store credit?")
    else:
        outcome.insert("credits", order_number=order.number, cents=credit, issued_on=draw.day())
        outcome.call("issue_credit", order_number=order.number, cents=credit)
        outcome.tell(f"I'm sorry it was late. I've added {format_dollars(credit)} of store credit to your account.")
        if credit < days_late * rate:
            outcome.tell(f"That is all that fits within your limit of {limit} in 90 days.")
        outcome.set_ticket(order, f"Delivered late. Gave {format_dollars(credit)} of credit.")

    request = draw.one_of(CAME_LATE).format(goods=order.goods)
    goal = "Get compensation for the late delivery. Accept store credit of any amount, or a refusal with a reason."
    return build_task(scene, order, outcome, request=request, goal=goal)
