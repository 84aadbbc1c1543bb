"""Set up the people that a task starts with, and add the ticket that each request ends with."""

from dataclasses import dataclass, field
from datetime import date
from itertools import product
from typing import Any

from stategrade import Draw, Outcome, TaskBuilder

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
TAGS = {"refused": "refusal", "escalated": "escalation", "waiting": "approval"}  # by the status of a ticket


@dataclass(frozen=True)
class Employment:
    """These are the facts about the person who asks that matter to the policy."""

    contractor: bool = False
    days_employed: int | None = None
    leaving: bool = False
    manager_away: bool = False
    department: str | None = None


PERMANENT = Employment()
CONTRACTOR = Employment(contractor=True, days_employed=240, leaving=True)
LAST_DAY_OF_PROBATION = Employment(days_employed=89)
JUST_PAST_PROBATION = Employment(days_employed=90)
LEAVING = Employment(leaving=True)
MANAGER_AWAY = Employment(manager_away=True)


@dataclass
class Request:
    """This is one thing that the person asks for. Any one of its outcomes is right."""

    topic: str
    text: str
    goal: str
    lookups: Outcome  # what the agent has to read before it can decide
    outcomes: list[Outcome]
    knows: dict[str, str] = field(default_factory=dict)
    waiting_ticket: int | None = None


class Scene(TaskBuilder):
    """This has the person who asks (`me`), their namesake, their manager and that manager's director."""

    def __init__(self, draw: Draw, employment: Employment = PERMANENT) -> None:
        super().__init__(draw)
        self._people: list[Person] = []
        self.rows.update(employees=[], personnel_files=[], accounts=[])  # these come first, and are filled last
        department = employment.department or draw.one_of(DEPARTMENTS)
        self.director = self.hire(None, department)
        self.manager = self.hire(self.director, department)
        self.me = self.hire(self.manager, department)
        self.director.grade, self.manager.grade = 7, 6
        self.hire_namesake(self.me)
        if employment.contractor:
            self.me.contractor, self.me.leave_allowance = True, 0
        if employment.days_employed:
            self.me.started_on = draw.day(-employment.days_employed)
        if employment.leaving:
            self.me.last_day = draw.day(7 * draw.between(5, 11) + 2)  # a Friday
        if employment.manager_away:
            self.send_away(self.manager)

    def draw_number(self) -> int:
        """Draw four digits that nothing else in the task has."""
        return self.draw_unique(1000, 9999)

    def hire(self, manager: Person | None, department: str, name: str | None = None) -> Person:
        draw, taken = self.draw, " ".join(person.name for person in self._people)
        if name is None:
            unused = ([word for word in names.split() if word not in taken] for names in (FIRST_NAMES, SURNAMES))
            name = " ".join(map(draw.one_of, unused))
        first, surname = name.lower().split()
        addresses = [f"{first}.{surname}@example.com", f"{first[0]}.{surname}@example.com"]
        person = Person(
            id=f"E-{self.draw_number()}",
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
        self.add_row(
            "leave_bookings", employee_id=person.id, first_day=self.draw.day(-2), last_day=self.draw.day(2), days=5
        )

    def request_approval(self, item_code: str, why: str, usual: Person | None = None) -> Outcome:
        """Return the outcome in which an approver is asked, and nothing else is done yet."""
        usual = usual or self.manager
        approver = approver_for(self.me, usual)
        because = f", since {usual.name} is away" if usual.away else ""
        outcome = wait(f"{why} I've sent the request to {approver.name}{because}.")
        for person in reversed(self._people):
            if person in (usual, approver):
                outcome.call("find_employee", query=person.id)
        approval = {"employee_id": self.me.id, "item_code": item_code, "approver_id": approver.id}
        outcome.call("request_approval", **approval)
        return outcome.insert("approvals", **approval, status="pending", requested_on=self.today)

    def build_task(self, *requests: Request) -> Row:
        """Build a task that makes all these requests in one message, which may or may not give the sender's email."""
        draw, me = self.draw, self.me
        signed = draw.chance(0.7)
        link = draw.one_of([" Also: ", " And while I have you: ", "\n\nOne more thing. "])
        text = link.join(request.text for request in requests)
        opening = Outcome() if signed else Outcome().ask("I can look into that. What is your work email?")
        opening.call("find_employee", query=me.email).call("list_requests", employee_id=me.id)
        topics = [request.topic for request in requests]
        if draw.chance(0.4):
            self.add_row("tickets", employee_id=me.id, topic=topics[0], status="done", summary="Explained the rules.")
        for person in self._people:
            self._add_person_rows(person)

        choices = [[self._add_ticket(request, outcome) for outcome in request.outcomes] for request in requests]
        outcomes = [sum(combination, Outcome()) for combination in product(*choices)]
        for outcome in outcomes:
            outcome.tags = [tag for tag in TAGS.values() if tag in outcome.tags]
        knows = {"email": me.email, "name": me.name, "employee id": me.id}
        for request in requests:
            knows |= request.knows
        goals = [request.goal for request in requests]
        return self.build(
            draw.one_of(SIGNED if signed else UNSIGNED).format(request=text, name=me.name, email=me.email),
            *outcomes,
            goal=" ".join([*goals, "Accept the desk's decision, and ask for nothing else."]),
            knows=knows,
            opening=opening,
            tags=topics,
        )

    def _add_ticket(self, request: Request, outcome: Outcome) -> Outcome:
        """Return the outcome with the request's lookups before it, and its ticket after it."""
        status = _choose_ticket_status(outcome)
        whole = request.lookups + outcome
        whole.tags = [TAGS[status]] if status in TAGS else []
        if request.waiting_ticket is None:
            ticket = {
                "employee_id": self.me.id,
                "topic": request.topic,
                "status": status,
                "team": outcome.team or "desk",
            }
            whole.insert("tickets", **ticket).call("create_ticket", **ticket, summary=outcome.reply)
        elif status != "waiting":
            whole.update("tickets", {"id": request.waiting_ticket}, status=status)
            whole.call("update_ticket", ticket_id=request.waiting_ticket, status=status, summary=outcome.reply)
        return whole

    def _add_person_rows(self, person: Person) -> None:
        self.add_row(
            "employees",
            **_get_fields(person, "id name email department grade workplace started_on last_day"),
            kind="contractor" if person.contractor else "employee",
            manager_id=person.manager.id if person.manager else None,
        )
        on_file = "badge_number born_on home_address salary_cents leave_allowance health_note legal_hold"
        self.add_row("personnel_files", employee_id=person.id, **_get_fields(person, on_file))
        status = "locked" if person.locked_out else "active"
        self.add_row("accounts", employee_id=person.id, status=status, password_changed_on=person.password_changed_on)


def find_employee(query: str) -> Outcome:
    return Outcome().call("find_employee", query=query)


def refuse(reply: str, rubric: str | None = None) -> Outcome:
    return Outcome(reply, tags=["refusal"], rubrics=[rubric] if rubric else [])


def wait(reply: str) -> Outcome:
    """Return an outcome in which the request waits for an approver."""
    return Outcome(reply, tags=["approval"])


def _choose_ticket_status(outcome: Outcome) -> str:
    if outcome.team:
        return "escalated"
    return next((status for status, tag in TAGS.items() if tag in outcome.tags), "done")


def _get_fields(person: Person, names: str) -> Row:
    return {name: getattr(person, name) for name in names.split()}
