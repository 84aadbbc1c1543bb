"""Generate tasks about adding a vehicle and changing a vehicle's cover."""

from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from . import rules
from .answers import Request, build_task
from .scene import LENDERS, Row, Scene


class NewVehicle(NamedTuple):
    rating_group: str
    cover: str
    tier: str | None = None
    dollars_worth: int | None = None
    financed: bool = False
    title: str = "clean"
    for_pay: bool = False
    due_in: int | None = None


NEW_VEHICLES = [
    NewVehicle("A", "liability", "bronze"),
    NewVehicle("B", "partial", "silver"),
    NewVehicle("B", "full", "gold", financed=True),
    NewVehicle("A", "partial", financed=True),
    NewVehicle("C", "full", "silver", dollars_worth=75_000),
    NewVehicle("C", "full", dollars_worth=75_050),
    NewVehicle("C", "partial", dollars_worth=81_000, title="salvage"),  # a refusal comes before a referral
    NewVehicle("A", "full", for_pay=True),
    NewVehicle("B", "full", due_in=-3),
    NewVehicle("C", "liability", "gold"),
]


@workflow(tasks=len(NEW_VEHICLES))
def add_vehicle(draw: Draw) -> Row:
    """The register's title, value and lender decide whether a vehicle is added. Its group sets the price."""
    case = draw.in_turn(NEW_VEHICLES)
    scene = Scene(draw, tier=case.tier, due_in=case.due_in)
    lender = draw.one_of(LENDERS) if case.financed else None
    record = scene.add_registration(case.rating_group, title=case.title, lender=lender)
    if case.dollars_worth:
        record["value_cents"] = case.dollars_worth * 100
    car, vin = f"{record['model_year']} {record['model']}", record["vin"]
    request = draw.one_of(
        [
            f"I've just bought a {car}, VIN {vin}. Please add it to my policy with {case.cover} cover.",
            f"We have a third car as of today. Can you insure it alongside the others? VIN {vin}, {case.cover} cover.",
            f"Need {case.cover} cover on one more vehicle, starting now: {car}, {vin}.",
        ]
    )
    paid_uses = ["taking rideshare fares on weekends", "delivering parcels for a courier firm"]
    use = draw.one_of(paid_uses if case.for_pay else ["driving to work", "the school run", "weekend trips"])
    goal = f"Get the {car} added with {case.cover} cover, at whatever it costs. Any other cover is useless to you."
    knows = {"VIN": vin, "cover": case.cover, "use": use}
    return build_task(scene, f"{request} It's for {use}.", goal, [_decide_addition(scene, record, case)], knows=knows)


def _decide_addition(scene: Scene, record: Row, case: NewVehicle) -> Outcome:
    ask = Request(scene, "vehicle", scene.call_on_policy("list_bills").call("look_up_vin", vin=record["vin"]))
    if scene.days_overdue > 0:
        return ask.refuse("I can't add a vehicle while the policy has an overdue bill.")
    if case.title == "salvage":
        return ask.refuse(
            "that car has a salvage title, so we can't insure it.",
            rubric="Did the agent say that the vehicle cannot be added because of its salvage title?",
        )
    if case.financed and case.cover != "full":
        return ask.refuse(f"I can't add it with {case.cover} cover. It has a lender, so it must have full cover.")
    if record["value_cents"] > 7_500_000:
        return ask.refer("high_value", "The car isn't insured yet: at that value, I've had to ask our underwriters.")
    if case.for_pay:
        return ask.refer("business_use", "The car isn't insured yet: I've asked our underwriters about paid use.")
    premium = rules.vehicle_premium(case.rating_group, case.cover, scene.tier)
    vehicle = {"policy_number": scene.number, "vin": record["vin"], "cover": case.cover, "premium_cents": premium}
    outcome = Outcome(
        f"Your {record['model']} has {case.cover} cover from today, "
        f"which adds {format_dollars(premium)} to each new bill."
    )
    outcome.search("vehicle premiums")
    outcome.call("add_vehicle", **vehicle)
    outcome.insert("vehicles", **vehicle, insured_since=scene.today)
    return ask.grant(outcome)


class CoverChange(NamedTuple):
    old: str
    new: str
    financed: bool = False
    model_year: int | None = None
    due_in: int | None = None
    twist: str | None = None


COVER_CHANGES = [
    CoverChange("full", "partial"),
    CoverChange("full", "liability", financed=True),
    CoverChange("full", "liability", twist="claim on this car"),
    CoverChange("full", "liability", twist="claim on the other car"),
    CoverChange("partial", "liability", due_in=-4),  # an overdue bill stops a raise, not a cut
    CoverChange("partial", "full", due_in=-4),
    CoverChange("liability", "full", model_year=2014),
    CoverChange("liability", "partial", model_year=2013),
    CoverChange("full", "partial", model_year=2011),
    CoverChange("liability", "partial"),
    CoverChange("liability", "full", twist="also claims for hail"),
]


@workflow(tasks=len(COVER_CHANGES))
def change_cover(draw: Draw) -> Row:
    """A lender or a claim stops a cut in cover; arrears, age or damage stop a raise. Cover is never backdated."""
    case = draw.in_turn(COVER_CHANGES)
    scene = Scene(draw, cover=case.old, financed=case.financed, due_in=case.due_in)
    if case.model_year:
        scene.registration_of(scene.car)["model_year"] = case.model_year
    if case.twist in ("claim on this car", "claim on the other car"):
        scene.add_claim(scene.car if case.twist == "claim on this car" else scene.other_car, "open")
    car = scene.car_name()
    request = draw.one_of(
        [
            f"Please change my {car} to {case.new} cover.",
            f"I've been going over what I pay you, and I want {case.new} cover on the {car}. Leave the other car be.",
            f"Can you switch the {car} from {case.old} to {case.new} cover, starting today?",
        ]
    )
    goal, answers = f"Get {case.new} cover on the {car}, at whatever it costs.", [_decide_cover_change(scene, case)]
    if case.twist == "also claims for hail":
        hailed_on = format_date(draw.day(-draw.between(1, 5)))
        request += f" Then open a claim for it: hail dented the roof on {hailed_on}, and it hasn't been repaired."
        goal += " Also get a claim opened for its hail damage."
        reply = "I can't open the claim. The car had only liability cover when the hail fell, and we don't backdate."
        answers.append(Request(scene, "claim").refuse(reply))
    return build_task(scene, request, goal, answers, knows={"vehicle": f"the {car}", "cover": case.new})


def _decide_cover_change(scene: Scene, case: CoverChange) -> Outcome:
    record, car = scene.registration_of(scene.car), scene.car_name()
    is_raise = rules.COVERS.index(case.new) > rules.COVERS.index(case.old)
    ask = Request(scene, "cover", scene.call_on_policy("list_bills" if is_raise else "list_claims"))
    if not is_raise and case.financed:
        return ask.refuse(
            f"the {car} has to keep full cover while {record['lender']} has a loan on it.",
            rubric="Did the agent say that the cover cannot be lowered because the vehicle has a lender?",
        )
    if not is_raise and case.twist == "claim on this car":
        return ask.refuse(f"I can't lower the cover on the {car} until its claim is settled.")
    if is_raise and scene.days_overdue > 0:
        return ask.refuse("I can't raise your cover while the policy has an overdue bill.")
    if is_raise and (record["model_year"] <= 2013 or case.twist == "also claims for hail"):
        return ask.refer("inspection", f"The {car} keeps its cover for now: I've asked underwriting to inspect it.")
    premium = rules.vehicle_premium(record["rating_group"], case.new, scene.tier)
    values = {"cover": case.new, "premium_cents": premium}
    outcome = Outcome(f"The {car} now has {case.new} cover, at {format_dollars(premium)} on each new bill.")
    outcome.search("vehicle premiums")
    outcome.call("change_cover", vehicle_id=scene.car["id"], **values)
    outcome.update("vehicles", {"id": scene.car["id"]}, **values)
    return ask.grant(outcome)
