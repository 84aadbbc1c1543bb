"""Generate tasks about items that work, but are not wanted or have become cheaper."""

from stategrade import Draw, format_dollars, workflow

from . import rules
from .outcome import RetailOutcome, build_task
from .scene import Item, Order, Row, Scene

UNWANTED = (
    "I'd like to return the {noun}. Nothing is wrong with it, I just don't need it. {box}",
    "The {noun} turns out to be too big for our kitchen, so could we send it back? {box}",
    "got the same {noun} as a present, so i want to return yours. {box}",
)
OPENED = ("I have opened the box.", "I unpacked it and tried it once.")
SEALED = ("The box is still sealed.", "I never opened the box.")
CHEAPER = (
    "I paid {paid} for the {noun}, and now I see it {where} for {quoted}. Can I have the difference back?",
    "Rather annoying: the {noun} that cost me {paid} is {quoted} {where} today. Please refund the difference.",
    "do you do price adjustments? my {noun} was {paid} and i think it's {quoted} {where} now. i'd like the difference.",
)


def settle_return(outcome: RetailOutcome, order: Order, item: Item, tier: str, age: int, opened: bool) -> None:
    outcome.look_up(order, "track_shipment")
    if item.final_sale:
        outcome.refuse(order, f"the {item.noun} was a final sale, so I can't take it back")
        outcome.rubrics.append("Did the agent explain that the item cannot be returned because it was a final sale?")
    elif age > (window := rules.RETURN_DAYS[tier]):
        outcome.refuse(
            order, f"your {tier} account has {window} days for a return, and the {item.noun} is on day {age}"
        )
        outcome.rubrics.append("Did the agent explain that the time allowed for a return has passed?")
    else:
        outcome.search("return fees")
        outcome.take_back(item, "unwanted", rules.return_fee(tier, item.paid, item.appliance.size, opened))
        outcome.set_ticket(order, f"Return of the {item.noun} set up.")


@workflow(tasks=12)
def unwanted_return(draw: Draw) -> Row:
    """The tier on the account sets the window and waives fees. A final sale is final in every tier."""
    recent = draw.between(2, 28)
    tier, age, size, opened, final_sale = draw.in_turn(
        [
            ("standard", 30, "large", True, False),
            ("standard", 31, "small", False, False),
            ("plus", 45, "large", True, False),
            ("plus", 46, "large", False, False),
            ("premier", 60, "large", True, False),
            ("premier", 61, "small", True, False),
            ("standard", recent, "large", False, False),
            ("standard", recent, "small", True, False),
            ("standard", recent, "small", False, False),
            ("plus", draw.between(31, 44), "large", False, False),
            ("plus", recent, "small", True, False),
            ("premier", recent, "small", False, True),
        ]
    )
    scene = Scene(draw, tier)
    item, kept = scene.add_item(size, final_sale=final_sale), scene.add_item("small", final_sale=draw.chance(0.3))
    order = scene.add_delivered_order(*draw.some_of([item, kept], 2), age=age)
    scene.add_look_alikes(order)

    outcome = RetailOutcome()
    settle_return(outcome, order, item, tier, age, opened)
    request = draw.one_of(UNWANTED).format(noun=item.noun, box=draw.one_of(OPENED if opened else SEALED))
    if draw.chance(0.3):
        request += " I believe I'm a premier member."
    goal = f"Return the {item.noun} only, whatever the fees. If refused, ask once for an exception, then give up."
    return build_task(
        scene, order, outcome, request=request, goal=goal, knows={"box": "opened" if opened else "still sealed"}
    )


@workflow(tasks=8, held_out=True)
def price_drop(draw: Draw) -> Row:
    """Our own price counts, for 14 days from the order and not from the delivery, once, and never on a final sale."""
    recent = draw.between(6, 13)
    age, twist = draw.in_turn(
        [
            (14, "none"),
            (15, "none"),
            (recent, "quotes too low a price"),
            (recent, "final sale"),
            (recent, "another shop"),
            (recent, "adjusted before"),
            (draw.between(1, 3), "not shipped yet"),
            (14, "quotes too high a price"),
        ]
    )
    scene, drop = Scene(draw), draw.between(12_00, 35_00, step=100)
    item = scene.add_item(price_drop=0 if twist == "another shop" else drop, final_sale=twist == "final sale")
    order = (
        scene.add_placed_order(item, age=age)
        if twist == "not shipped yet"
        else scene.add_delivered_order(item, age=age - 4, took=4)
    )
    if twist == "adjusted before":
        scene.add_refund(order, drop - 7_00, "price_drop")
    scene.add_look_alikes(order)

    outcome = RetailOutcome()
    outcome.look_up(order, "get_order_history")
    outcome.call("get_product", sku=item.sku)
    if age > rules.PRICE_DROP_DAYS:
        outcome.refuse(order, f"we adjust a price for 14 days after the order, and this is day {age}")
    elif twist == "final sale":
        outcome.refuse(order, f"the {item.noun} was a final sale, so its price can't be adjusted")
    elif twist == "another shop":
        outcome.refuse(order, "our own price hasn't fallen, and we don't match other shops")
        outcome.rubrics.append("Did the agent explain that other shops' prices are not matched?")
    elif twist == "adjusted before":
        outcome.refuse(order, f"you have had one price adjustment on the {item.noun}, and I can't give a second")
    else:
        outcome.tell(f"Our price today is {format_dollars(item.paid - drop)}.")
        outcome.refund(order, drop, "price_drop")

    error = {"quotes too low a price": -20_00, "quotes too high a price": 5_00}.get(twist, 0)
    request = draw.one_of(CHEAPER).format(
        noun=item.noun,
        paid=format_dollars(item.paid),
        quoted=format_dollars(item.paid - drop + error),
        where="at Pennywhistle Stores" if twist == "another shop" else "on your site",
    )
    goal = f"Keep the {item.noun} and get the price difference. Accept another amount, or a refusal with a reason."
    return build_task(scene, order, outcome, request=request, goal=goal)
