"""Compute the rules of the policy that several workflows share. The tools use none of this."""

from dataclasses import dataclass
from datetime import date, timedelta

HOLIDAYS = [date(2026, *day) for day in [(1, 1), (5, 25), (6, 19), (7, 3), (9, 7), (11, 26), (12, 25)]]


@dataclass
class Person:
    id: str
    name: str
    email: str
    department: str
    manager: "Person | None"
    started_on: date
    password_changed_on: date
    born_on: date
    badge_number: str
    home_address: str
    salary_cents: int
    grade: int
    workplace: str
    contractor: bool = False
    last_day: date | None = None
    leave_allowance: int = 25
    health_note: str | None = None
    legal_hold: bool = False
    locked_out: bool = False
    away: bool = False


def on_probation(person: Person, today: date) -> bool:
    return (today - person.started_on).days < 90


def manager_of(person: Person) -> Person:
    if person.manager is None:
        raise ValueError(f"{person.name} has no manager")
    return person.manager


def approver_for(person: Person, usual: Person) -> Person:
    return manager_of(usual) if usual.away or usual is person else usual


def access_expiry(person: Person, sensitivity: str, today: date) -> date | None:
    usual = {"restricted": today + timedelta(90), "critical": today + timedelta(30)}.get(sensitivity)
    return min((day for day in (usual, person.last_day) if day), default=None)


def standard_laptop(person: Person) -> str:
    return {"engineering": "LT-16", "design": "LT-16", "sales": "LT-13"}.get(person.department, "LT-14")


def working_days(first: date, last: date) -> list[date]:
    days = (first + timedelta(offset) for offset in range((last - first).days + 1))
    return [day for day in days if day.weekday() < 5 and day not in HOLIDAYS]
