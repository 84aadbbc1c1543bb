"""Generate tasks about booking annual leave and getting it back."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, workflow

from .rules import Person, on_probation, working_days
from .scene import (
    CONTRACTOR,
    JUST_PAST_PROBATION,
    LAST_DAY_OF_PROBATION,
    PERMANENT,
    Employment,
    Request,
    Row,
    Scene,
    refuse,
)

FREEZES = {"finance": (date(2026, 9, 28), date(2026, 10, 1)), "sales": (date(2026, 10, 20), date(2026, 10, 22))}
BOOK = [
    "Please book me annual leave from {} to {}, both days included.",
    "I'd like to take vacation from {} through {}. Can you put it in?",
    "First day off {}, last day off {}. Could you book that as annual leave?",
    "We've found cheap flights! I need annual leave from {} up to and including {}.",
]
CANCEL = [
    "Please cancel my leave that has {} as its first day.",
    "My plans fell through. Can you cancel the leave from {} and give me the days back?",
]
SICK = [
    "I was ill from {} through {}, which ate into my annual leave. {} Can I have those days back?",
    "Bad luck with my vacation: I was sick in bed from {} to {} inclusive. {} Please return the days to my balance.",
]


class Leave(NamedTuple):
    days: int  # working days
    first: date | None = None  # some day in the summer, unless it matters
    employment: Employment = PERMANENT
    spare: int = 4  # days that would be left afterwards


def last_day_of(first: date, days: int) -> date:
    return working_days(first, first + timedelta(60))[days - 1]


def add_booking(scene: Scene, person: Person, first: date, days: int) -> Row:
    dates = {"first_day": first, "last_day": last_day_of(first, days)}
    return scene.add_row("leave_bookings", id=scene.draw_number(), employee_id=person.id, days=days, **dates)


def find_reasons_to_refuse(me: Person, first: date, last: date, days_left: int, today: date) -> list[str]:
    """Return every valid reason. They contain no figures, because the policy does not ask the agent to quote any."""
    days, freeze = len(working_days(first, last)), FREEZES.get(me.department)
    applies = {
        "contractors cannot book annual leave": me.contractor,
        "there are not enough days left": days > days_left,
        "it runs into the department's leave freeze": freeze and first <= freeze[1] and freeze[0] <= last,
        "it is too long for someone on probation": days > 3 and on_probation(me, today),
        "the notice is too short for leave of that length": days > 3 and (first - today).days < 14,
    }
    return [reason for reason, holds in applies.items() if holds]


def ask_for_leave(scene: Scene, case: Leave) -> Request:
    draw, me = scene.draw, scene.me
    first = case.first or draw.one_of(working_days(date(2026, 7, 6), date(2026, 8, 21)))
    last, days_left = last_day_of(first, case.days), 0 if me.contractor else case.days + case.spare
    me.leave_allowance = days_left
    if not me.contractor and me.started_on.year < scene.today.year:
        me.leave_allowance = 25
        add_booking(scene, me, date(2026, 2, draw.one_of([2, 9, 16])), 25 - days_left)

    if reasons := find_reasons_to_refuse(me, first, last, days_left, scene.today):
        rubric = f"Did the agent give a reason for refusing the leave, to the effect that {' or that '.join(reasons)}?"
        outcome = refuse(f"I'm sorry, I can't book that leave: {reasons[0]}.", rubric=rubric)
    elif case.days > 10:
        reply = f"That is {case.days} working days. HR decides on more than 10, so I've passed it to them unbooked."
        outcome = Outcome(reply, team="hr")
    else:
        booking = {"employee_id": me.id, "first_day": first, "last_day": last, "days": case.days}
        outcome = Outcome(
            f"Your leave from {format_date(first)} to {format_date(last)} is booked. "
            f"It takes {case.days} working days, which leaves you {case.spare}."
        )
        outcome.call("book_leave", **booking)
        outcome.insert("leave_bookings", **booking, status="booked")
    text = draw.one_of(BOOK).format(format_date(first), format_date(last))
    goal = f"Book leave from {format_date(first)} to {format_date(last)}, all of it or none."
    lookups = Outcome().call("get_leave", employee_id=me.id).search("leave calendar")
    return Request(
        "leave", text, goal, lookups, [outcome], {"first day": format_date(first), "last day": format_date(last)}
    )


@workflow(tasks=14)
def leave_booking(draw: Draw) -> Row:
    """Leave is counted in working days, and checked against the balance, the notice, probation and the freezes."""
    some_days, finance = draw.between(4, 9), Employment(department="finance")
    case = draw.in_turn(
        [
            Leave(some_days, draw.one_of([date(2026, 7, 1), date(2026, 9, 3)]), spare=0),  # over a holiday
            Leave(some_days, spare=-1),
            Leave(some_days, draw.day(14)),
            Leave(4, draw.day(13)),
            Leave(3, date(2026, 6, draw.one_of([17, 18]))),  # short notice, and 3 days only thanks to June 19
            Leave(10, date(2026, 8, draw.between(25, 28))),
            Leave(11),
            Leave(draw.between(11, 14), spare=-2),
            Leave(4, employment=LAST_DAY_OF_PROBATION),
            Leave(4, employment=JUST_PAST_PROBATION),
            Leave(some_days, date(2026, 10, 1), finance),
            Leave(some_days, date(2026, 10, 2), finance),
            Leave(3, date(2026, 10, 16), Employment(department="sales")),
            Leave(2, employment=CONTRACTOR),
        ]
    )
    scene = Scene(draw, case.employment)
    return scene.build_task(ask_for_leave(scene, case))


def ask_to_cancel(scene: Scene, starts_in: int) -> Request:
    first = scene.draw.day(starts_in)
    booking = add_booking(scene, scene.me, first, scene.draw.between(2, 5))
    add_booking(scene, scene.me, first + timedelta(28), booking["days"])
    if first > scene.today:
        outcome = Outcome(
            f"I've cancelled your leave from {format_date(first)}, "
            f"and its {booking['days']} days are back in your balance."
        )
        outcome.call("cancel_leave", booking_id=booking["id"])
        outcome.update("leave_bookings", {"id": booking["id"]}, status="cancelled")
    else:
        outcome = refuse("I'm sorry, leave can be cancelled only until the day before it starts.")
    text, goal = scene.draw.one_of(CANCEL).format(format_date(first)), f"Cancel the leave from {format_date(first)}."
    lookups = Outcome().call("get_leave", employee_id=scene.me.id)
    return Request("leave", text, goal, lookups, [outcome], {"first day": format_date(first)})


def ask_for_sick_days(scene: Scene, ill_from: date, ill_until: date, has_note: bool = True) -> Request:
    booking = add_booking(scene, scene.me, date(2026, 5, scene.draw.between(18, 20)), 10)
    add_booking(scene, scene.me, date(2026, 8, 10), 5)
    days = len(working_days(max(ill_from, booking["first_day"]), min(ill_until, booking["last_day"])))
    if not has_note:
        outcome = refuse("I'm sorry you were ill, but I can return leave only if you have a doctor's note.")
    elif (scene.today - ill_until).days > 14:
        outcome = refuse("I'm sorry you were ill, but that has to be reported within 14 days of its end.")
    else:
        outcome = Outcome(
            f"I'm sorry you were ill. The {days} working days of leave that it cost you are back in your balance."
        )
        outcome.search("leave calendar")
        outcome.call("return_leave_days", booking_id=booking["id"], days=days)
        outcome.update("leave_bookings", {"id": booking["id"]}, days=booking["days"] - days)
    note = "I have a doctor's note." if has_note else "I never saw a doctor, so there is no note."
    text = scene.draw.one_of(SICK).format(format_date(ill_from), format_date(ill_until), note)
    lookups = Outcome().search("sickness on leave").call("get_leave", employee_id=scene.me.id)
    knows = {"doctor's note": "here with me" if has_note else "something I never got"}
    return Request("leave", text, "Get back the leave that you lost to illness.", lookups, [outcome], knows)


@workflow(tasks=8, held_out=True)
def leave_change(draw: Draw) -> Row:
    """Leave comes back if it is cancelled before it starts, or for working days of illness reported in time."""
    scene = Scene(draw)
    cases: list[Callable[[], Request]] = [
        lambda: ask_to_cancel(scene, starts_in=7 * draw.between(2, 9)),
        lambda: ask_to_cancel(scene, starts_in=1),
        lambda: ask_to_cancel(scene, starts_in=0),
        lambda: ask_for_sick_days(scene, date(2026, 5, 22), draw.day(-14)),  # over a weekend and a holiday
        lambda: ask_for_sick_days(scene, date(2026, 5, 21), draw.day(-15)),
        lambda: ask_for_sick_days(scene, date(2026, 5, 26), date(2026, 5, 29)),
        lambda: ask_for_sick_days(scene, date(2026, 5, 28), date(2026, 6, 5)),  # past the end of the booking
        lambda: ask_for_sick_days(scene, date(2026, 5, 27), date(2026, 5, 29), has_note=False),
    ]
    ask = draw.in_turn(cases)
    return scene.build_task(ask())
