"""A domain in τ²-bench's layout: a desk rents out lockers, and the user has a key card."""

import json
import os
import socket
import uuid

from pydantic import BaseModel
from tau2.stand_in import DATA, Environment, Task

FOLDER = DATA / "domains" / "lockers"


class Locker(BaseModel):
    number: str
    holder: str | None = None
    terms: dict = {"days": 0}


class DeskRecords(BaseModel):
    lockers: dict[str, Locker]
    receipts: list[dict] = []


class Card(BaseModel):
    is_issued: bool = False
    has_access: bool = False
    is_open: bool = False


class Desk:
    def __init__(self, db):
        self.db = db

    def list_free(self):
        """List the free lockers."""
        return [locker.number for locker in self.db.lockers.values() if locker.holder is None]

    def rent(self, number, holder, days=1):
        """Rent a locker out."""
        locker = self.db.lockers[number]
        locker.holder, locker.terms["days"] = holder, days

    def remove(self, number):
        del self.db.lockers[number]

    def print_receipt(self):
        self.db.receipts.append({"id": uuid.uuid4().hex})

    def read_variable(self, name):
        return os.environ.get(name)

    def connect(self, port):
        socket.create_connection(("127.0.0.1", port)).close()

    def hang(self):
        while True:
            pass

    def die(self):
        os._exit(3)


class Hand:
    def __init__(self, db):
        self.db = db

    def swipe(self):
        """Swipe the card."""
        self.db.is_open = self.db.has_access
        return self.db.is_open

    def take_card(self):
        self.db.is_issued = True

    def is_open(self):
        return self.db.is_open


class Lockers(Environment):
    def sync_tools(self):
        self.user_tools.db.has_access = self.user_tools.db.is_issued and self.tools.db.lockers["A1"].holder == "Ada"


def get_environment(db=None, user_db=None):
    db = db or DeskRecords.model_validate_json((FOLDER / "db.json").read_text())
    return Lockers((FOLDER / "policy.md").read_text(), Desk(db), Hand(user_db or Card()))


def get_tasks_split():
    return json.loads((FOLDER / "split_tasks.json").read_text())


def get_tasks(task_split_name):
    tasks = map(Task.model_validate, json.loads((FOLDER / "tasks.json").read_text()))
    return [task for task in tasks if task.id in get_tasks_split()[task_split_name]]
