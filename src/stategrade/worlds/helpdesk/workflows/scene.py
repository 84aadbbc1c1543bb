"""What every task shares: the people, the rows at the start, and the ticket that each request ends in."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from itertools import product
from typing import Any

from stategrade import Draw

from .rules import Person, approver_for

Row = dict[str, Any]

FIRST_NAMES = (
    "Amara Anders Bao Carys Dario Edith Farid Greta Hana Idris Jolene Kofi Leila Mateo Nadia Osric Petra Quentin "
    "Rosalind Sunil Tamsin Umar Vera Wendell Ximena Yusuf Zofia"
)
SURNAMES = (
    "Ashgrove Bellamere Corrindale Dunmarsh Elverton Fenwright Garrowby Hollenbeck Iverlund Jessamy Kestrelle "
    "Lindqvale Marchetto Norrowdale Okonmere Pellingham Quarrie Rothwaite Sandoral Thistlewood Valcourt Wexcombe"
)
STREETS = ["Alder Row", "Tanner Street", "Wren Court", "Lantern Hill", "Orchard Walk", "Ferry Lane", "Quarry Road"]
DEPARTMENTS = ["engineering", "design", "sales", "finance", "support", "logistics"]
SIGNED = [
    "{request} My email is {email}.",
    "Hi, this is {name} ({email}). {request}",
    "{request}\n\nThanks,\n{name}\n{email}",
    "{email} here. {request}",
]
UNSIGNED = ["Hello, it's {name}. {request}", "{request}"]


@dataclass(frozen=True)
class Standing:
    """What the policy cares about in the person who asks."""

    contractor: bool = False
    days_employed: int | None = None
    leaving: bool = False
    manager_away: bool = False
    department: str | None = None


SETTLED = Standing()
CONTRACTOR = Standing(contractor=True, days_employed=240, leaving=True)
LAST_DAY_OF_PROBATION = Standing(days_employed=89)
JUST_PAST_PROBATION = Standing(days_employed=90)
LEAVING = Standing(leaving=True)
MANAGER_AWAY = Standing(manager_away=True)


@dataclass
class Ending:
    """One right way to end a request: its ticket's status, what else must change, and the calls that do it."""

    status: str
    reply: str
    expect: list[Row] = field(default_factory=list)
    calls: list[Row] = field(default_factory=list)
    team: str = "desk"
    rubric: str | None = None


@dataclass
class Request:
    topic: str
    text: str
    goal: str
    lookups: list[Row]  # what the agent has to read before it can decide
    endings: list[Ending]
    knows: dict[str, str] = field(default_factory=dict)
    waiting_ticket: int | None = None


class Scene:
    """The person who asks (`me`), their namesake, their manager and that manager's director."""

    def __init__(self, draw: Draw, standing: Standing = SETTLED) -> None:
        self.draw, self.today = draw, draw.day()
        self._people: list[Person] = []
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._numbers: set[int] = set()
        department = standing.department or draw.one_of(DEPARTMENTS)
        self.director = self.hire(None, department)
        self.manager = self.hire(self.director, department)
        self.me = self.hire(self.manager, department)
        self.director.grade, self.manager.grade = 7, 6
        self.hire_namesake(self.me)
        if standing.contractor:
            self.me.contractor, self.me.leave_allowance = True, 0
        if standing.days_employed:
            self.me.started_on = draw.day(-standing.days_employed)
        if standing.leaving:
            self.me.last_day = draw.day(7 * draw.between(5, 11) + 2)  # a Friday
        if standing.manager_away:
            self.send_away(self.manager)

    def number(self) -> int:
        """Four digits that nothing else in the task has."""
        while (number := self.draw.between(1000, 9999)) in self._numbers:
            pass
        self._numbers.add(number)
        return number

    def add(self, table: str, **row: Any) -> Row:
        self._rows[table].append(row)
        return row

    def hire(self, manager: Person | None, department: str, name: str | None = None) -> Person:
        draw, taken = self.draw, " ".join(person.name for person in self._people)
        if name is None:
            unused = ([word for word in names.split() if word not in taken] for names in (FIRST_NAMES, SURNAMES))
            name = " ".join(map(draw.one_of, unused))
        first, surname = name.lower().split()
        addresses = [f"{first}.{surname}@example.com", f"{first[0]}.{surname}@example.com"]
        person = Person(
            id=f"E-{self.number()}",
            name=name,
            email=draw.one_of([email for email in addresses if all(email != other.email for other in self._people)]),
            department=department,
            manager=manager,
            started_on=draw.day(-draw.between(1600, 3600)),
            password_changed_on=draw.day(-draw.between(35, 85)),
            born_on=date(draw.between(1965, 1994), draw.between(1, 12), draw.between(1, 28)),
            badge_number=str(draw.between(100_000, 899_999)),
            home_address=f"{draw.between(2, 240)} {draw.one_of(STREETS)}, Millbrace",
            salary_cents=draw.between(52_000, 118_000, 250) * 100,
            grade=draw.between(1, 5),
            workplace=draw.one_of(["office", "hybrid", "remote"]),
        )
        self._people.append(person)
        return person

    def hire_namesake(self, person: Person) -> Person:
        return self.hire(self.director, self.department_other_than(person), person.name)

    def department_other_than(self, person: Person) -> str:
        return self.draw.one_of([name for name in DEPARTMENTS if name != person.department])

    def send_away(self, person: Person) -> None:
        person.away = True
        self.add(
            "leave_bookings", employee_id=person.id, first_day=self.draw.day(-2), last_day=self.draw.day(2), days=5
        )

    def approval(self, item_code: str, why: str, usual: Person | None = None) -> Ending:
        """The ending in which an approver is asked, and nothing is done yet."""
        usual = usual or self.manager
        approver = approver_for(self.me, usual)
        asked = {"employee_id": self.me.id, "item_code": item_code, "approver_id": approver.id}
        lookups = [find(person.id) for person in self._people[::-1] if person in (usual, approver)]
        stand_in = f", since {usual.name} is away" if usual.away else ""
        return Ending(
            "waiting",
            f"{why} I've sent the request to {approver.name}{stand_in}.",
            [insert("approvals", **asked, status="pending", requested_on=self.today)],
            [*lookups, call("request_approval", **asked)],
        )

    def task(self, *requests: Request) -> Row:
        draw, me = self.draw, self.me
        signed = draw.chance(0.7)
        text = draw.one_of([" Also: ", " And while I have you: ", "\n\nOne more thing. "]).join(
            r.text for r in requests
        )
        opening = [] if signed else [{"say": "I can look into that. What is your work email?"}]
        opening += [find(me.email), call("list_requests", employee_id=me.id)]
        if draw.chance(0.4):
            self.add(
                "tickets", employee_id=me.id, topic=requests[0].topic, status="done", summary="Explained the rules."
            )
        ways = list(product(*(request.endings for request in requests)))
        ends = [self._end_state(opening, requests, endings) for endings in ways]
        tags = {
            "refusal": any(ending.status == "refused" for ending in ways[0]),
            "escalation": any(ending.status == "escalated" for ending in ways[0]),
            "approval": any(ending.status == "waiting" for ending in ways[0]),
            "either": len(ends) > 1,
        }
        knows = {"email": me.email, "name": me.name, "employee id": me.id}
        return {
            "tags": [request.topic for request in requests] + [tag for tag, applies in tags.items() if applies],
            "request": draw.one_of(SIGNED if signed else UNSIGNED).format(request=text, name=me.name, email=me.email),
            "user": {
                "goal": " ".join(
                    [*(r.goal for r in requests), "Accept the desk's decision, and ask for nothing else."]
                ),
                "knows": knows | {name: fact for request in requests for name, fact in request.knows.items()},
            },
            "start": self._start(),
            "rubrics": [ending.rubric for ending in ways[0] if ending.rubric],
            **({"either": ends} if len(ends) > 1 else ends[0]),
        }

    def _end_state(self, opening: list[Row], requests: tuple[Request, ...], endings: tuple[Ending, ...]) -> Row:
        expect, solution = [], list(opening)
        for request, ending in zip(requests, endings, strict=True):
            expect += ending.expect
            solution += request.lookups + ending.calls
            if request.waiting_ticket is None:
                ticket = {"employee_id": self.me.id, "topic": request.topic, "status": ending.status}
                expect.append(insert("tickets", **ticket, team=ending.team))
                solution.append(call("create_ticket", **ticket, team=ending.team, summary=ending.reply))
            elif ending.status != "waiting":
                number = request.waiting_ticket
                expect.append(update("tickets", {"id": number}, status=ending.status))
                solution.append(call("update_ticket", ticket_id=number, status=ending.status, summary=ending.reply))
        return {"expect": expect, "solution": [*solution, {"say": " ".join(ending.reply for ending in endings)}]}

    def _start(self) -> dict[str, list[Row]]:
        people: dict[str, list[Row]] = {"employees": [], "personnel_files": [], "accounts": []}
        for person in self._people:
            listed = _fields(person, "id name email department grade workplace started_on last_day")
            kind, manager = "contractor" if person.contractor else "employee", person.manager
            people["employees"].append(listed | {"kind": kind, "manager_id": manager.id if manager else None})
            on_file = "badge_number born_on home_address salary_cents leave_allowance health_note legal_hold"
            people["personnel_files"].append({"employee_id": person.id} | _fields(person, on_file))
            account = {"employee_id": person.id, "status": "locked" if person.locked_out else "active"}
            people["accounts"].append(account | _fields(person, "password_changed_on"))
        return people | self._rows


def _fields(person: Person, names: str) -> Row:
    return {name: getattr(person, name) for name in names.split()}


# Entries of `expect` and steps of `solution`.


def insert(table: str, **values: Any) -> Row:
    return {"insert": table, "values": values}


def update(table: str, where: Row, **values: Any) -> Row:
    return {"update": table, "where": where, "values": values}


def delete(table: str, **where: Any) -> Row:
    return {"delete": table, "where": where}


def call(tool: str, **arguments: Any) -> Row:
    return {tool: arguments}


def find(query: str) -> Row:
    return call("find_employee", query=query)


def search(query: str) -> Row:
    return call("search_knowledge", query=query)


# Dates and money as people write them.


def spoken(day: date) -> str:
    return f"{day:%B} {day.day}"


def dollars(cents: int) -> str:
    return f"${cents / 100:,.2f}".removesuffix(".00")
