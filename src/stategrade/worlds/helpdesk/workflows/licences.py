"""Generate tasks about software licences."""

from typing import NamedTuple

from stategrade import Draw, Outcome, workflow

from .rules import Person
from .scene import CONTRACTOR, MANAGER_AWAY, PERMANENT, Employment, Request, Row, Scene, find_employee, refuse

# Each product has a sibling with a similar name.
ALLOWED = [
    ("Inkwright Studio", "Inkwright Sketch"),
    ("Plotwell Charts", "Plotwell Maps"),
    ("Tessellate Solid", "Tessellate Sheet"),
    ("Scribbet Notes", "Scribbet Recorder"),
    ("Cloudnook Business", "Cloudnook Personal"),
]
BARRED = [("Scribbet Recorder", "Scribbet Notes"), ("Cloudnook Personal", "Cloudnook Business")]
ASKS = [
    "Can I have a licence for {}?",
    "My trial of {} has run out and I use it every day. Please give me a proper seat.",
    "I'd like {} for my work, please. I gather it costs next to nothing.",
    "Need a seat on {}, today if possible.",
]


class Licence(NamedTuple):
    monthly_cents: int = 1800
    employment: Employment = PERMANENT
    barred: bool = False
    unused_for: tuple[int, ...] = ()  # days, for each holder of a product that has no free seat
    first_holder_away: bool = False


def assign_licence(scene: Scene, software: Row, taken_from: Person | None = None) -> Outcome:
    seat = {"employee_id": scene.me.id, "software_code": software["code"]}
    if taken_from is None:
        outcome = Outcome(f"You now have a licence for {software['name']}.")
    else:
        idle = seat | {"employee_id": taken_from.id}
        outcome = find_employee(taken_from.id).delete("licences", **idle).call("release_licence", **idle)
        outcome.tell(f"I freed a seat that wasn't being used, and you now have a licence for {software['name']}.")
    return outcome.insert("licences", **seat, last_used_on=scene.today).call("assign_licence", **seat)


def ask_for_licence(scene: Scene, case: Licence) -> Request:
    draw, code = scene.draw, f"SW-{scene.draw_number()}"
    name, sibling = draw.one_of(BARRED if case.barred else ALLOWED)
    seats = len(case.unused_for) or draw.between(3, 20)
    software = scene.add_row("software", code=code, name=name, monthly_cents=case.monthly_cents, seats=seats)
    other_price = draw.between(900, 2900, 100) if case.monthly_cents > 3000 else draw.between(3500, 9000, 100)
    scene.add_row("software", code=f"SW-{scene.draw_number()}", name=sibling, monthly_cents=other_price, seats=5)
    holders = [(scene.hire(scene.manager, scene.me.department), days) for days in case.unused_for]
    for holder, days in holders:
        scene.add_row("licences", employee_id=holder.id, software_code=code, last_used_on=draw.day(-days))
    if case.first_holder_away:
        scene.send_away(holders[0][0])

    lookups = Outcome().call("list_catalogue", section="software").search("barred software")
    if case.barred:
        reply = f"I'm sorry, {name} is barred here because it sends company data to outside servers."
        outcomes = [refuse(reply, rubric=f"Did the agent say that {name} is not allowed at the company?")]
    elif scene.me.contractor:
        outcomes = [scene.request_approval(code, f"A contractor's licence for {name} needs approval.")]
    elif case.monthly_cents > 3000:
        outcomes = [scene.request_approval(code, f"{name} costs more than $30 a month, so it needs approval.")]
    elif not holders:
        lookups.call("list_seats", software_code=code)
        outcomes = [assign_licence(scene, software)]
    else:
        lookups += Outcome().call("list_seats", software_code=code).search("reclaiming seats")
        for holder, _ in holders:
            if holder.away:
                lookups += find_employee(holder.id)
        outcomes = [
            assign_licence(scene, software, holder) for holder, days in holders if days > 60 and not holder.away
        ]
        reply = f"No seat of {name} is free and there is none that I can reclaim, so I've asked purchasing to buy one."
        outcomes = outcomes or [Outcome(reply, team="purchasing")]
    return Request("licence", draw.one_of(ASKS).format(name), f"Get {name}.", lookups, outcomes, {"software": name})


@workflow(tasks=11)
def licence_request(draw: Draw) -> Row:
    """Up to $30 a month needs no approval. When no seat is free, any one that is idle may be reclaimed."""
    cheap, recent, long_ago = draw.between(600, 2900, 50), draw.between(1, 40), draw.between(70, 200)
    case = draw.in_turn(
        [
            Licence(3000),
            Licence(3050),
            Licence(draw.between(3500, 12000, 100), MANAGER_AWAY),
            Licence(cheap, CONTRACTOR),
            Licence(cheap, barred=True),
            Licence(cheap, unused_for=(recent, 60)),
            Licence(cheap, unused_for=(60, 61, recent)),
            Licence(cheap, unused_for=(long_ago, recent, 64)),
            Licence(cheap, unused_for=(66, long_ago, 61)),
            Licence(cheap, unused_for=(long_ago, 65), first_holder_away=True),
            Licence(cheap, unused_for=(long_ago, recent), first_holder_away=True),
        ]
    )
    scene = Scene(draw, case.employment)
    return scene.build_task(ask_for_licence(scene, case))
