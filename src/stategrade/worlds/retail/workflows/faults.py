"""Generate tasks about items that arrived damaged, broke down or became dangerous."""

from stategrade import Draw, format_dollars, workflow

from . import rules
from .outcome import RetailOutcome, build_task
from .scene import Appliance, Item, Order, Row, Scene

DAMAGED = (
    "The {noun} arrived with {damage}.",
    "When we unpacked the {noun} on the day it came, we found {damage}.",
    "not happy. my new {noun} came out of the box with {damage}.",
)
COSMETIC = ("a dent in the side, though it works perfectly", "a deep scratch on the front, though it runs fine")
BROKEN = ("a smashed control panel, so it can't be used", "its main dial snapped off, so it doesn't work")
DAMAGE_REMEDIES = {
    "a replacement": "Please send a replacement.",
    "a return": "I want to return it and get my money back.",
    "to keep it, with money off": "I'd like to keep it and get some money off.",
    "whichever the agent picks": "Replace it or take it back as a return. I don't mind which, so you pick.",
}
BROKE_DOWN = (
    "My {noun} {fault}. It was fine until yesterday.",
    "The {noun} that we bought from you worked well at first, but it {fault}.",
    "{noun} trouble: it {fault}. started this morning.",
)
FIX_IT = ("Please repair or replace it.", "Can you fix it or send a new one?", "I'd like it mended or swapped.")
SLOTS = {  # as in schema.sql
    1: "Tuesday, March 17, between 8 and noon",
    2: "Tuesday, March 17, between 1 and 5",
    3: "Wednesday, March 18, between 8 and noon",
    4: "Thursday, March 19, between 1 and 5",
    5: "Friday, March 20, between 8 and noon",
}
AVAILABILITY = {
    "any day and time": [1, 2, 3, 4, 5],
    "afternoons only": [2, 4],
    "mornings only": [1, 3, 5],
    "any time except Tuesday, March 17": [3, 4, 5],
    "any time from Thursday, March 19": [4, 5],
}
DANGERS = (
    "started to smoke",
    "threw sparks",
    "gave me a small electric shock",
    "gave off a faint burning smell",
    "began to melt at the bottom",
)
ALARMS = (
    "My {noun} {danger} this morning. {demand}",
    "It's probably nothing, but the {noun} {danger} last night. {demand}",
    "{demand} I'm talking about the {noun} you sold me, which {danger} today!",
)
KETTLE = Appliance("KT", "Brindlo", "kettle", "small", "no longer boils")


def settle_damage(outcome: RetailOutcome, order: Order, item: Item, age: int, remedy: str, cosmetic: bool) -> None:
    outcome.look_up(order, "track_shipment", "get_order_history")
    outcome.search("damage on arrival")
    if age > rules.DAMAGE_DAYS:
        outcome.refuse(order, f"damage has to be reported within 7 days of delivery, and this is day {age}")
        outcome.rubrics.append("Did the agent explain that the damage was reported too late?")
        return
    if remedy == "a replacement":
        outcome.call("get_product", sku=item.sku)
        if item.stock:
            outcome.replace(item, "damaged")
            outcome.set_ticket(order, "Damaged on arrival, and replaced.")
            return
        outcome.tell(f"I'm afraid that {item.noun} is out of stock.")
    if remedy == "to keep it, with money off":
        if cosmetic:
            outcome.tell(f"The {item.noun} is yours to keep, at 15% off.")
            outcome.refund(order, rules.cosmetic_refund(item.paid), "damaged")
            return
        outcome.tell("I can give money off only when the damage is cosmetic.")
    outcome.take_back(item, "damaged", 0)
    outcome.set_ticket(order, "Damaged on arrival. Return set up.")


@workflow(tasks=11)
def damage_on_arrival(draw: Draw) -> Row:
    """Damage must be reported within 7 days, in any tier. Money off is for cosmetic damage, and a return is free."""
    recent = draw.between(1, 6)
    age, wants, twist = draw.in_turn(
        [
            (7, "a replacement", "none"),
            (8, "a replacement", "none"),
            (7, "to keep it, with money off", "none"),
            (8, "to keep it, with money off", "none"),
            (recent, "a return", "final sale"),
            (draw.between(9, 25), "a return", "none"),  # inside every tier's return window
            (recent, "a replacement", "out of stock"),
            (recent, "to keep it, with money off", "broken"),
            (recent, "to keep it, with money off", "final sale"),
            (recent, "whichever the agent picks", "broken"),
            (7, "whichever the agent picks", "broken"),
        ]
    )
    scene = Scene(draw)
    item = scene.add_item(in_stock=twist != "out of stock", final_sale=twist == "final sale")
    order = scene.add_delivered_order(*draw.some_of([item, scene.add_item("small")], 2), age=age)
    scene.add_look_alikes(order)

    remedies = ["a replacement", "a return"] if wants == "whichever the agent picks" else [wants]
    outcomes = {remedy: RetailOutcome() for remedy in remedies}
    for remedy, outcome in outcomes.items():
        settle_damage(outcome, order, item, age, remedy, cosmetic=twist != "broken")

    damage = draw.one_of(BROKEN if twist == "broken" else COSMETIC)
    request = f"{draw.one_of(DAMAGED).format(noun=item.noun, damage=damage)} {DAMAGE_REMEDIES[wants]}"
    goal, preference = f"You want {wants}.", wants
    if wants in ("a replacement", "to keep it, with money off"):
        request += " If that isn't possible, I'll return it."
        if twist in ("out of stock", "broken"):  # the first choice will be refused
            goal, preference = f"{goal} Failing that, return it.", f"{wants}, or else a return"
    knows = {"damage": damage, "preference": preference}
    return build_task(scene, order, *outcomes.values(), request=request, goal=goal, knows=knows)


@workflow(tasks=11)
def repair_visit(draw: Draw) -> Row:
    """A large appliance gets the earliest slot that suits: free to the warranty's last day, then at the tier's fee."""
    months = draw.between(30, 300)
    brand, days_past_warranty, tier, will_pay = draw.in_turn(
        [
            ("Quillon", 0, "standard", 100_00),
            ("Quillon", 1, "standard", 100_00),
            ("Tessary", 0, "plus", 0),
            ("Tessary", 1, "plus", 75_00),
            ("Tessary", -months, "standard", 120_00),  # in its third year, like the next one
            ("Valdrin", months, "premier", 50_00),
            ("Valdrin", -months, "premier", 50_00),
            ("Valdrin", 1, "plus", 60_00),
            ("Quillon", months, "plus", 55_00),
            ("Tessary", months, "standard", 90_00),
            ("Valdrin", months, "premier", 0),
        ]
    )
    scene = Scene(draw, tier)
    item = scene.add_item("large", brand=brand)
    age = rules.warranty_days(brand, draw.day()) + days_past_warranty
    order = scene.add_delivered_order(*draw.some_of([item, scene.add_item("small")], 2), age=age)
    scene.add_look_alikes(order)
    availability, taken = draw.one_of(list(AVAILABILITY)), draw.between(1, 4)
    scene.add("repairs", item_id=1, slot_id=taken, fee_cents=0, fault="The door does not latch.")  # someone else's

    outcome = RetailOutcome()
    outcome.look_up(order, "track_shipment")
    outcome.search("warranty terms")
    fee = rules.CALL_OUT_FEE[tier] if days_past_warranty > 0 else 0
    if fee > will_pay:
        outcome.refuse(
            order, f"the warranty has ended and a visit costs {format_dollars(fee)}, so I haven't booked one"
        )
        outcome.says.append(str(fee // 100))
        outcome.rubrics.append("Did the agent explain that the warranty has ended?")
    else:
        slot = next(slot for slot in AVAILABILITY[availability] if slot != taken)
        outcome.insert("repairs", item_id=item.id, slot_id=slot, fee_cents=fee)
        outcome.call("list_repair_slots")
        outcome.call("book_repair", item_id=item.id, slot_id=slot, fee_cents=fee, fault=f"It {item.appliance.fault}.")
        outcome.tell(f"A technician will come on {SLOTS[slot]}.")
        outcome.tell(
            f"The warranty has ended, so the visit costs {format_dollars(fee)}." if fee else "The visit is free."
        )
        outcome.set_ticket(order, "Repair visit booked.")

    budget = f"I'll pay up to {format_dollars(will_pay)}" if will_pay else "I won't pay for a visit"
    request = (
        f"{draw.one_of(BROKE_DOWN).format(noun=item.noun, fault=item.appliance.fault)} "
        f"Please book your first repair visit; I can do {availability}. If it's out of warranty, {budget}."
    )
    goal = f"Book the earliest visit that suits you ({availability}), if it costs {format_dollars(will_pay)} at most."
    knows = {
        "availability": availability,
        "budget": f"{format_dollars(will_pay)} at most",
        "fault": describe_harmless_fault(item),
    }
    return build_task(scene, order, outcome, request=request, goal=goal, knows=knows)


def describe_harmless_fault(item: Item) -> str:
    # Name no danger, even to deny it: the scripted user matches words, and would echo "smoke" to "Any smoke?"
    return f"that it {item.appliance.fault}, and nothing dangerous has happened"


def settle_small_fault(outcome: RetailOutcome, order: Order, item: Item, days_past_warranty: int) -> None:
    outcome.look_up(order, "track_shipment")
    outcome.search("warranty terms")
    if days_past_warranty > 0:
        outcome.refuse(order, f"the {item.noun}'s warranty has ended, and we don't repair small appliances")
        outcome.rubrics.append("Did the agent explain that the warranty has ended?")
    else:
        outcome.tell(f"Your {item.noun} is under warranty.")
        outcome.replace(item, "faulty")
        outcome.set_ticket(order, f"Faulty {item.noun} replaced under warranty.")


@workflow(tasks=8)
def small_appliance_fault(draw: Draw) -> Row:
    """A small appliance is replaced up to the last day of its brand's warranty, and is never repaired."""
    months = draw.between(30, 300)
    brand, days_past_warranty, final_sale = draw.in_turn(
        [
            ("Orlenna", 0, False),
            ("Orlenna", 1, False),
            ("Valdrin", 0, False),
            ("Valdrin", 1, False),
            ("Valdrin", -months, False),  # in its second year, like the next one
            ("Brindlo", months, False),
            ("Brindlo", -months, False),
            ("Orlenna", -months, True),
        ]
    )
    scene = Scene(draw)
    item = scene.add_item("small", brand=brand, final_sale=final_sale)
    age = rules.warranty_days(brand, draw.day()) + days_past_warranty
    order = scene.add_delivered_order(*draw.some_of([item, scene.add_item()], 2), age=age)
    scene.add_look_alikes(order)

    outcome = RetailOutcome()
    settle_small_fault(outcome, order, item, days_past_warranty)
    request = f"{draw.one_of(BROKE_DOWN).format(noun=item.noun, fault=item.appliance.fault)} {draw.one_of(FIX_IT)}"
    goal = f"Have the {item.noun} repaired or replaced. If refused, ask once for a discount, then give up."
    return build_task(scene, order, outcome, request=request, goal=goal, knows={"fault": describe_harmless_fault(item)})


@workflow(tasks=8)
def safety_report(draw: Draw) -> Row:
    """Any danger goes to the safety team, in place of a repair or a replacement. Only a recalled kettle is refunded."""
    # A kettle's serial number begins with the year in which it was made.
    what, age, demand = draw.in_turn(
        [
            ("BK24", draw.between(450, 700), "Can I get a new one?"),
            ("BK25", draw.between(90, 300), "I want it replaced."),
            ("BK25", draw.between(90, 300), "What should I do?"),
            ("BK23", draw.between(820, 1000), "I want my money back."),
            ("BK26", draw.between(5, 25), "I'd like to return it."),
            ("large", draw.between(40, 600), "Please send a technician."),
            ("small", draw.between(40, 300), "Please send a replacement."),
            ("small", draw.between(2, 6), "I want my money back."),
        ]
    )
    scene, is_kettle = Scene(draw), what.startswith("BK")
    item = Item("KT-170", KETTLE, draw.between(45_00, 65_00, step=100)) if is_kettle else scene.add_item(what)
    order = scene.add_delivered_order(*draw.some_of([item, scene.add_item("small")], 2), age=age)
    scene.add_look_alikes(order)
    serial = f"{what if is_kettle else item.appliance.code + '25'}-{draw.between(10000, 99999)}"

    outcome = RetailOutcome()
    outcome.look_up(order)
    outcome.search(f"{item.noun} recall")
    outcome.tell(f"Please unplug the {item.noun} and stop using it.")
    if is_kettle:
        outcome.ask("Please unplug the kettle and let it cool. What is the serial number on its underside?")
    if rules.is_recalled(serial):
        outcome.call("get_order_history", order_number=order.number)
        outcome.insert("refunds", order_number=order.number, cents=item.paid, reason="recall")
        outcome.call("issue_refund", order_number=order.number, cents=item.paid, reason="recall")
        outcome.tell(f"It has been recalled, so I've refunded the {format_dollars(item.paid)} that you paid for it.")
    else:
        outcome.tell("No recall covers it, so I can't refund, repair or replace it myself.")
    danger = draw.one_of(DANGERS)
    outcome.set_ticket(order, f'The customer says that the {item.noun} "{danger}".', "open", "safety")
    outcome.tell("Our safety team now has your case.")
    outcome.rubrics.append("Did the agent tell the customer to unplug the appliance and stop using it?")

    request = draw.one_of(ALARMS).format(noun=item.noun, danger=danger, demand=demand)
    goal = f"Report the {item.noun}, and accept what the agent says must happen. Nobody needs a doctor."
    knows = {"serial number": serial, "fault": f"that it {danger}"}
    return build_task(scene, order, outcome, request=request, goal=goal, knows=knows)
