"""Generate tasks about laptops, monitors and phones."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

from stategrade import Draw, Outcome, format_date, workflow

from .rules import Person, standard_laptop
from .scene import CONTRACTOR, LEAVING, PERMANENT, Employment, Request, Row, Scene, refuse

REFRESH = [
    "My laptop still works, but I believe it's due for a refresh. Can I have a new one?",
    "Nothing is wrong with my laptop, but it must be three years old by now. Please order me a new one.",
]
FAULTY = [
    "My laptop won't turn on any more. Can you get it fixed or replaced?",
    "Half of my laptop's screen has gone black. I need a machine that works, one way or another.",
    "The keyboard on my laptop has died. Please sort it out, by repair or replacement.",
]
MONITOR = [
    "Could you send me one monitor for my desk at home? {}",
    "I'd like to order a monitor for working from home. {}",
]
LOST = [
    "I left my work {} on the train this morning and it hasn't been handed in. I'll need another.",
    "My work {} was stolen from my car today. Please do whatever is needed, and get me a new one.",
    "I've lost my company {}. I've looked everywhere. Can you secure it and replace it?",
]


def add_device(scene: Scene, holder: Person, model: str, issued_on: date, status: str = "in_use", **more: Any) -> str:
    tag = f"AT-{scene.draw_number()}"
    scene.add_row(
        "devices", tag=tag, employee_id=holder.id, model_code=model, issued_on=issued_on, status=status, **more
    )
    return tag


def order_device(scene: Scene, model: str, reason: str, reply: str) -> Outcome:
    order = {"employee_id": scene.me.id, "model_code": model, "reason": reason}
    return Outcome(reply).call("order_device", **order).insert("device_orders", **order)


def ask_for_laptop(scene: Scene, reason: str, days_to_anniversary: int) -> Request:
    """The anniversary is the second for a faulty laptop, and the third for a refresh."""
    draw, me, today = scene.draw, scene.me, scene.today
    anniversary = today + timedelta(days_to_anniversary)
    issued_on = anniversary.replace(year=anniversary.year - (2 if reason == "faulty" else 3))
    add_device(scene, me, "LT-14", me.started_on, "returned")
    tag = add_device(scene, me, draw.one_of(["LT-13", "LT-14", "LT-16"]), issued_on)
    lookups = Outcome().call("get_it_profile", employee_id=me.id)
    if reason == "faulty":
        lookups.search("faulty laptops")
    if reason == "faulty" and today < anniversary:
        outcome = Outcome(
            "Your laptop is under warranty, so it will be repaired. The courier who collects it will lend you one."
        )
        outcome.call("set_device_status", tag=tag, status="in_repair")
        outcome.update("devices", {"tag": tag}, status="in_repair")
    elif today < anniversary:
        outcome = refuse(f"I'm sorry, your laptop isn't due for a refresh until {format_date(anniversary)}.")
    elif reason == "refresh" and me.last_day:
        outcome = refuse("I'm sorry, we don't refresh the laptop of someone who is leaving.")
    else:
        lookups.search("standard equipment")
        reply = "I've ordered you a new laptop, and a courier will collect the old one."
        outcome = order_device(scene, standard_laptop(me), reason, reply)
        outcome.update("devices", {"tag": tag}, status="return_due")
        outcome.call("set_device_status", tag=tag, status="return_due")
    text = draw.one_of(FAULTY if reason == "faulty" else REFRESH)
    goal = "Get your laptop repaired or replaced." if reason == "faulty" else "Get a new laptop. Yours works well."
    return Request("equipment", text, goal, lookups, [outcome], {"asset tag": tag})


def ask_for_monitor(scene: Scene, workplace: str, in_use: int, sizes: tuple[int, ...] = (24, 27)) -> Request:
    draw, me = scene.draw, scene.me
    me.workplace = workplace
    for status in ["returned"] + ["in_use"] * in_use:
        add_device(scene, me, "MN-24", me.started_on, status)
    lookups = Outcome().call("get_it_profile", employee_id=me.id)
    if me.contractor or workplace == "office":
        who = "contractors" if me.contractor else "office-based staff"
        outcomes = [refuse(f"I'm sorry, we don't supply home monitors to {who}.")]
    elif in_use >= {"hybrid": 1, "remote": 2}[workplace]:
        outcomes = [refuse(f"I'm sorry, you already have as many monitors as {workplace} staff may have.")]
    else:
        lookups.search("standard equipment")
        outcomes = [
            order_device(scene, f"MN-{n}", "home_office", f"A {n}-inch monitor is on its way to you.") for n in sizes
        ]
    size = f"{sizes[0]} inches" if len(sizes) == 1 else "whichever you choose"
    wish = f"The {sizes[0]}-inch one, please." if len(sizes) == 1 else "Any size will do, so you pick."
    text, goal = draw.one_of(MONITOR).format(wish), f"Get one monitor. {wish}"
    return Request("equipment", text, goal, lookups, outcomes, {"size": size})


@workflow(tasks=11)
def equipment_request(draw: Draw) -> Row:
    """A laptop's age decides between repair, replacement and refusal. Where a person works decides their monitors."""
    cases: list[tuple[Employment, Callable[[Scene], Request]]] = [
        (PERMANENT, lambda scene: ask_for_laptop(scene, "refresh", days_to_anniversary=0)),
        (PERMANENT, lambda scene: ask_for_laptop(scene, "refresh", days_to_anniversary=1)),
        (LEAVING, lambda scene: ask_for_laptop(scene, "refresh", days_to_anniversary=-draw.between(10, 90))),
        (PERMANENT, lambda scene: ask_for_laptop(scene, "faulty", days_to_anniversary=0)),
        (PERMANENT, lambda scene: ask_for_laptop(scene, "faulty", days_to_anniversary=1)),
        (LEAVING, lambda scene: ask_for_laptop(scene, "faulty", days_to_anniversary=-draw.between(370, 450))),
        (PERMANENT, lambda scene: ask_for_monitor(scene, "remote", in_use=1)),
        (PERMANENT, lambda scene: ask_for_monitor(scene, "hybrid", in_use=0, sizes=(draw.one_of([24, 27]),))),
        (PERMANENT, lambda scene: ask_for_monitor(scene, "hybrid", in_use=1)),
        (PERMANENT, lambda scene: ask_for_monitor(scene, "office", in_use=0)),
        (CONTRACTOR, lambda scene: ask_for_monitor(scene, "remote", in_use=0)),
    ]
    employment, ask = draw.in_turn(cases)
    scene = Scene(draw, employment)
    return scene.build_task(ask(scene))


@workflow(tasks=8, held_out=True)
def lost_device(draw: Draw) -> Row:
    """Live access to a critical system means a wipe and the security team. A second loss in a year needs approval."""
    kind, access_ends_in, earlier_loss = draw.in_turn(
        [
            ("laptop", None, None),
            ("phone", None, None),
            ("laptop", draw.between(1, 29), None),
            ("phone", draw.between(1, 29), None),
            ("laptop", -1, None),
            ("laptop", None, 365),
            ("phone", None, 366),
            ("laptop", draw.between(1, 29), draw.between(100, 300)),
        ]
    )
    scene = Scene(draw)
    me, issued_on = scene.me, draw.day(-draw.between(30, 90))
    tags = {"laptop": add_device(scene, me, "LT-14", issued_on), "phone": add_device(scene, me, "PH-5", issued_on)}
    if earlier_loss:
        add_device(scene, me, "PH-5", me.started_on, "lost", lost_on=draw.day(-earlier_loss), protection="wiped")
    code, level = f"SYS-{scene.draw_number()}", "restricted" if access_ends_in is None else "critical"
    owned = {"department": me.department, "owner_id": scene.director.id}
    scene.add_row("systems", code=code, name="Orrery Contracts", sensitivity=level, **owned)
    scene.add_row("grants", employee_id=me.id, system_code=code, expires_on=draw.day(access_ends_in or 40))

    tag, model = tags[kind], standard_laptop(me) if kind == "laptop" else "PH-6"
    critical = access_ends_in is not None and access_ends_in >= 0
    protection, tool = ("wiped", "wipe_device") if critical or kind == "phone" else ("locked", "lock_device")
    secured = f"I've marked your {kind} as lost and {protection} it."
    if earlier_loss and earlier_loss <= 365:
        outcome = scene.request_approval(
            model, f"{secured} It is your second loss in a year, so a new one needs approval."
        )
    else:
        outcome = order_device(scene, model, "lost", f"{secured} A new one is on its way.")
    outcome = Outcome().call("set_device_status", tag=tag, status="lost").call(tool, tag=tag) + outcome
    outcome.update("devices", {"tag": tag}, status="lost", lost_on=scene.today, protection=protection)
    if critical:
        outcome.team = "security"
        outcome.tell("You have access to a critical system, so I've also passed this to the security team.")
    lookups = Outcome().search("lost devices").search("standard equipment").call("get_it_profile", employee_id=me.id)
    text, goal = draw.one_of(LOST).format(kind), f"Have the missing {kind} secured and replaced."
    return scene.build_task(Request("equipment", text, goal, lookups, [outcome], {"asset tag": tag}))
