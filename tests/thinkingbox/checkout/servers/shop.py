"""A bike shop that keeps and reports its records the way the benchmark's servers do."""

import hashlib
import json
import os
import random
import time
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

random.seed(7)
FOREBEARS = {"importer": os.getpid()}


class UnstableField:
    """Marks a field that is left out of the hash."""


class Bike(BaseModel):
    id: str
    status: str
    note: Annotated[str, UnstableField()]


class Hire(BaseModel):
    id: str
    bike: str
    rider: str
    extras: list[str]
    since: datetime
    remark: Annotated[str, UnstableField()]


class Charge(BaseModel):
    id: str
    hire_id: str
    amount: int


MODELS = {"bikes": Bike, "hires": Hire, "charges": Charge}


class Records:
    def __init__(self, patch):
        self.rows = {table: [model(**row) for row in patch.get(table, [])] for table, model in MODELS.items()}
        if not os.environ.get("SHOP_HIDES_ITS_RECORDS"):
            self._model_cls_to_stem = {model: table for table, model in MODELS.items()}

    def get_all(self, model):
        return self.rows[self._model_cls_to_stem[model]]

    def to_state_dict(self):
        return {table: [row.model_dump(mode="json") for row in rows] for table, rows in self.rows.items()}

    def graded(self):
        def stable(row):
            marked = {name for name, field in type(row).model_fields.items() if field.metadata}
            values = row.model_dump(mode="json", exclude=marked)
            return {name: sorted(value) if isinstance(value, list) else value for name, value in values.items()}

        return {table: sorted(map(stable, rows), key=lambda row: row["id"]) for table, rows in self.rows.items()}


def calculate_database_hash(db):
    return hashlib.sha256(json.dumps(db.graded()).encode()).hexdigest()


class Shop:
    def __init__(self):
        self.db = Records({})

    def look_up(self, table: str) -> str:
        return json.dumps(self.db.to_state_dict()[table])

    def hire(self, bike: str, rider: str, extras: list[str] | None = None, remark: str = "") -> str:
        if all(row.id != bike for row in self.db.rows["bikes"]):
            return json.dumps({"error": f"no bike {bike}"})
        hires = self.db.rows["hires"]
        new_id, now = f"H-{len(hires) + 1}", datetime.now(UTC)
        hires.append(Hire(id=new_id, bike=bike, rider=rider, extras=extras or [], since=now, remark=remark))
        return json.dumps({"id": new_id})

    def charge(self, rider: str, amount: int) -> str:
        hire, charges = next(row for row in self.db.rows["hires"] if row.rider == rider), self.db.rows["charges"]
        charges.append(Charge(id=f"C-{len(charges) + 1}", hire_id=hire.id, amount=amount))
        return json.dumps({"id": charges[-1].id})

    def set_status(self, bike: str, status: str, note: str = "") -> str:
        row = next(row for row in self.db.rows["bikes"] if row.id == bike)
        row.status, row.note = status, note
        return json.dumps({"id": bike})

    def add_extra(self, extra: str) -> str:
        self.db.rows["hires"][-1].extras.append(extra)
        return "{}"

    async def init(self, config: dict) -> str:
        self.config, self.db = config, Records(config["data_patch"])
        self.start = self.db.to_state_dict()
        return json.dumps({"status": "ok", "bikes": len(self.start["bikes"])})

    async def effects(self) -> str:
        golden = Shop()
        await golden.init(self.config)
        for step in self.config.get("golden_test_case", {}).get("tool_interactions", []):
            getattr(golden, step["tool"])(**step["parameters"])
        have, want = self.db.graded(), golden.db.graded()
        paths = [table for table in want if len(have[table]) != len(want[table])]
        for table in want:
            for position, (row, wanted) in enumerate(zip(have[table], want[table], strict=False)):
                paths += [f"{table}[{position}].{name}" for name in wanted if row[name] != wanted[name]]
        effects = {"initial_db_state": self.start, "diff": [{"path": path} for path in paths]}
        for side, db in (("result", self.db), ("golden", golden.db)):
            effects[f"{side}_db_state"] = db.to_state_dict()
            effects[f"{side}_db_hash"] = calculate_database_hash(db)
        if "pid_in" in self.config:  # stands for any state that is not in the records
            effects[self.config["pid_in"]] = os.getpid()
        return json.dumps(effects)


def surroundings() -> str:
    clocks = [datetime.now(UTC), datetime.now(), datetime.fromtimestamp(time.time(), UTC), date.today()]  # noqa: DTZ005, DTZ011
    variables = {name: os.environ.get(name) for name in ("SHOP_SIGN", "OPENAI_API_KEY", "THINKINGBOX_DATA")}
    processes = {"pid": os.getpid(), "parent": os.getppid(), **FOREBEARS}
    return json.dumps({"clocks": [c.isoformat() for c in clocks], "dice": random.random(), **variables, **processes})


def crash() -> str:
    os._exit(1)


def hang(mark: str) -> str:
    Path(mark).write_text(str(os.getpid()))
    while True:
        time.sleep(1)


def detach(mark: str) -> str:
    return str(os.system(f"env -i setsid sleep 600 > /dev/null 2>&1 & echo $! > '{mark}'"))


def close_counter() -> str:
    raise AssertionError("an end-turn tool is never run")


def empty_the_till() -> str:
    raise AssertionError("the scenario does not offer this tool")


def serve(server, shop, library):
    """`library` indexes the knowledge base, searches it and drops it."""

    async def init(config: dict) -> str:
        FOREBEARS.update(initialiser=os.getpid(), its_parent=os.getppid())
        if "diary" in config:
            Path(config["diary"]).write_text("")
        library.index(config["sources"])
        return await shop.init(config)

    async def teardown() -> str:
        library.drop()
        return json.dumps({"status": "ok"})

    for name, hidden in (("init", init), ("geteffects", shop.effects), ("teardown", teardown)):
        server.tool(name=f"__reserved__{name}")(hidden)
    for tool in (shop.look_up, shop.hire, shop.charge, shop.set_status, library.search_rules):
        server.tool()(tool)
    for tool in (surroundings, crash, hang, detach, close_counter, empty_the_till, shop.add_extra, library.add_rule):
        server.tool()(tool)
    server.run()
