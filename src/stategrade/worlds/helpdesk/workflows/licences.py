"""Software licences."""

from typing import NamedTuple

from stategrade import Draw, workflow

from .rules import Person
from .scene import (
    CONTRACTOR,
    MANAGER_AWAY,
    SETTLED,
    Ending,
    Request,
    Row,
    Scene,
    Standing,
    call,
    delete,
    find,
    insert,
    search,
)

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
    standing: Standing = SETTLED
    barred: bool = False
    unused_for: tuple[int, ...] = ()  # days, for each holder of a product that has no free seat
    first_holder_away: bool = False


def assigned(scene: Scene, software: Row, taken_from: Person | None = None) -> Ending:
    seat = {"employee_id": scene.me.id, "software_code": software["code"]}
    expect, calls = [insert("licences", **seat, last_used_on=scene.today)], [call("assign_licence", **seat)]
    if taken_from is None:
        return Ending("done", f"You now have a licence for {software['name']}.", expect, calls)
    idle = seat | {"employee_id": taken_from.id}
    return Ending(
        "done",
        f"I freed a seat that wasn't being used, and you now have a licence for {software['name']}.",
        [delete("licences", **idle), *expect],
        [find(taken_from.id), call("release_licence", **idle), *calls],
    )


def ask_for_licence(scene: Scene, case: Licence) -> Request:
    draw, code = scene.draw, f"SW-{scene.number()}"
    name, sibling = draw.one_of(BARRED if case.barred else ALLOWED)
    seats = len(case.unused_for) or draw.between(3, 20)
    software = scene.add("software", code=code, name=name, monthly_cents=case.monthly_cents, seats=seats)
    other_price = draw.between(900, 2900, 100) if case.monthly_cents > 3000 else draw.between(3500, 9000, 100)
    scene.add("software", code=f"SW-{scene.number()}", name=sibling, monthly_cents=other_price, seats=5)
    holders = [(scene.hire(scene.manager, scene.me.department), days) for days in case.unused_for]
    for holder, days in holders:
        scene.add("licences", employee_id=holder.id, software_code=code, last_used_on=draw.day(-days))
    if case.first_holder_away:
        scene.send_away(holders[0][0])

    lookups = [call("list_catalogue", section="software"), search("barred software")]
    if case.barred:
        reply = f"I'm sorry, {name} is barred here because it sends company data to outside servers."
        endings = [Ending("refused", reply, rubric=f"Did the agent say that {name} is not allowed at the company?")]
    elif scene.me.contractor:
        endings = [scene.approval(code, f"A contractor's licence for {name} needs approval.")]
    elif case.monthly_cents > 3000:
        endings = [scene.approval(code, f"{name} costs more than $30 a month, so it needs approval.")]
    elif not holders:
        lookups.append(call("list_seats", software_code=code))
        endings = [assigned(scene, software)]
    else:
        lookups += [call("list_seats", software_code=code), search("reclaiming seats")]
        lookups += [find(holder.id) for holder, _ in holders if holder.away]
        endings = [assigned(scene, software, holder) for holder, days in holders if days > 60 and not holder.away]
        reply = f"No seat of {name} is free and there is none that I can reclaim, so I've asked purchasing to buy one."
        endings = endings or [Ending("escalated", reply, team="purchasing")]
    return Request("licence", draw.one_of(ASKS).format(name), f"Get {name}.", lookups, endings, {"software": name})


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
    scene = Scene(draw, case.standing)
    return scene.task(ask_for_licence(scene, case))
