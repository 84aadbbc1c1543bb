"""Copies of a database stay apart, and their differences are explained."""

import copy

import pytest
from pydantic import BaseModel

from stategrade import Finding
from stategrade.integrations.tau2.findings import explain_changes
from stategrade.integrations.tau2.host.databases import Original
from stategrade.plugins import Change


class Crate(BaseModel):
    labels: list[str]
    weight: float = 1


class Depot(BaseModel):
    crates: dict[str, Crate]


WAYS_TO_A_ROW = {
    "index": lambda table: table["a"],
    "get": lambda table: table.get("a"),
    "values": lambda table: next(iter(table.values())),
    "items": lambda table: next(iter(table.items()))[1],
    "dict": lambda table: dict(table)["a"],
    "unpacking": lambda table: {**table}["a"],
    "union": lambda table: (table | {})["a"],
    "copy": lambda table: table.copy()["a"],
    "copy.copy": lambda table: copy.copy(table)["a"],
    "setdefault": lambda table: table.setdefault("a"),
    "pop": lambda table: table.pop("a"),
    "popitem": lambda table: table.popitem()[1],
}


@pytest.mark.parametrize("reach", WAYS_TO_A_ROW.values(), ids=WAYS_TO_A_ROW)
def test_a_write_is_seen_in_its_own_copy_alone(reach):
    depot = Depot(crates={"a": Crate(labels=["old"])})
    original, before = Original(depot), depot.model_dump()
    written, other = original.copy(), original.copy()
    reach(written.crates).labels.append("new")

    assert depot.model_dump() == before
    assert repr(other.crates["a"]) == repr(depot.crates["a"])  # even the default's type is kept
    assert original.read_state(other) == {"crates": {}}
    assert original.read_state(written, release=True) == {"crates": {"a": written.model_dump()["crates"].get("a")}}


def test_a_new_row_under_another_key_is_compared_with_the_one_that_it_resembles():
    def insert(key, **row):
        return Change("claims", {"key": key}, None, row)

    wanted = [insert("h1", who="Ada", sum=5)]

    assert explain_changes(wanted, [insert("h2", who="Ada", sum=6)]) == [
        Finding("wrong", "claims", "sum", 5, 6, {"key": "h2"})
    ]
    for other in (insert("h2", who="Ada", sum=5), insert("h2", who="Bo", sum=6)):
        assert [finding.kind for finding in explain_changes(wanted, [other])] == ["missing", "extra"]
