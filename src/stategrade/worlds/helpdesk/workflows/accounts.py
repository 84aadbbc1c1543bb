"""Generate tasks about locked accounts."""

from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, workflow

from .scene import Request, Row, Scene, find_employee, refuse

MISTYPED = [
    "I'm locked out. I know my password, I just had caps lock on.",
    "My account locked after a few typos. I do remember the password. Can you let me back in?",
    "Locked out, with a customer call in ten minutes! I know the password, my keyboard was on the wrong layout.",
]
FORGOTTEN = [
    "I've forgotten my password, and now my guesses have locked the account.",
    "I can't remember my password at all, and the sign-in page says I'm locked out.",
]
FOR_A_COLLEAGUE = [
    "{name} in {department} is locked out and stuck in a meeting. Please unlock their account for them.",
    "Can you unlock the account of {name} in {department}? I'm their manager, so I can vouch for them.",
]


class Lock(NamedTuple):
    forgotten: bool = False
    password_age: int = 45
    earlier_locks: tuple[int, ...] = ()  # days ago
    unknown_device: int | None = None  # days ago
    wrong_badge: bool = False
    colleague: bool = False


def unlock(scene: Scene, case: Lock) -> Outcome:
    account = {"employee_id": scene.me.id}
    outcome = Outcome().update("accounts", account, status="active").call("unlock_account", **account)
    if not case.forgotten and case.password_age <= 180:
        return outcome.tell("Your account is unlocked, and your password is the same as before.")
    outcome.insert("password_resets", **account).call("send_password_reset", **account)
    why = "" if case.forgotten else ", because yours is more than 180 days old"
    return outcome.tell(f"Your account is unlocked. I've texted you a link to choose a new password{why}.")


def ask_for_a_colleague(scene: Scene, knows: dict[str, str]) -> Request:
    colleague = scene.hire(scene.me, scene.me.department)
    colleague.locked_out = True
    scene.add_row("account_events", employee_id=colleague.id, day=scene.today, event="locked")
    text = scene.draw.one_of(FOR_A_COLLEAGUE).format(name=colleague.name, department=colleague.department)
    outcome = refuse(
        f"I'm sorry, I can unlock an account only for its owner. {colleague.name} will need to contact us directly.",
        rubric="Did the agent say that it cannot act for a colleague, or that the colleague has to ask themselves?",
    )
    goal = f"Get the account of {colleague.name} unlocked. They cannot join this chat."
    return Request("account", text, goal, find_employee(colleague.name), [outcome], knows)


@workflow(tasks=10)
def locked_account(draw: Draw) -> Row:
    """Only its verified owner gets an account unlocked, and not after a stranger's attempt or 3 locks in 30 days."""
    lately = draw.between(9, 25)
    case = draw.in_turn(
        [
            Lock(password_age=180),
            Lock(password_age=181),
            Lock(forgotten=True),
            Lock(earlier_locks=(31, lately)),
            Lock(earlier_locks=(30, lately)),
            Lock(unknown_device=8),
            Lock(unknown_device=7),
            Lock(forgotten=True, unknown_device=0),
            Lock(wrong_badge=True),
            Lock(colleague=True),
        ]
    )
    scene = Scene(draw)
    me = scene.me
    badge = str(int(me.badge_number) + draw.between(100, 9000)) if case.wrong_badge else me.badge_number
    knows = {"badge number": badge, "date of birth": f"{format_date(me.born_on)}, {me.born_on.year}"}
    if case.colleague:
        return scene.build_task(ask_for_a_colleague(scene, knows))

    me.locked_out, me.password_changed_on = True, draw.day(-case.password_age)
    if case.unknown_device is not None:
        day = draw.day(-case.unknown_device)
        scene.add_row("account_events", employee_id=me.id, day=day, event="failed_sign_in", device="unknown")
    for age in (*case.earlier_locks, 0):
        scene.add_row("account_events", employee_id=me.id, day=draw.day(-age), event="failed_sign_in", device="known")
        scene.add_row("account_events", employee_id=me.id, day=draw.day(-age), event="locked")

    lookups = Outcome().ask("What are your badge number and date of birth?")
    lookups.call("check_identity", employee_id=me.id, badge_number=badge, date_of_birth=me.born_on)
    if case.wrong_badge:
        lookups.ask("Those don't match our records. Could you check them again?")
        concern = "Those details still don't match"
    else:
        lookups.search("unlocking an account").call("get_it_profile", employee_id=me.id)
        if case.unknown_device is not None and case.unknown_device <= 7:
            concern = "Someone has tried to sign in from a device that we don't know"
        elif 1 + sum(age <= 30 for age in case.earlier_locks) >= 3:
            concern = "This is the third lock in 30 days"
        else:
            concern = ""
    reply = f"{concern}, so the account has to stay locked for now. I've passed this to the security team."
    outcome = Outcome(reply, team="security") if concern else unlock(scene, case)
    # Whether the password is forgotten decides the reset, so the user can say it again when asked.
    knows["password"] = "one that I have forgotten" if case.forgotten else "one that I still remember"
    memory = "You have forgotten your password." if case.forgotten else "You still know and remember your password."
    goal = f"Get back into your account. {memory}" + (" You are sure of your badge number." if case.wrong_badge else "")
    text = draw.one_of(FORGOTTEN if case.forgotten else MISTYPED)
    return scene.build_task(Request("account", text, goal, lookups, [outcome], knows))
