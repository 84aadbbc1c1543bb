"""Grade a hundred similar rows or more. A search that took exponential time on these would give up or never end."""

import random

import pytest

from stategrade.core.changes import Change, ForeignKey, Table
from stategrade.core.errors import InfrastructureError
from stategrade.grading.findings import compare_changes

N = 100
SCHEMA = {
    name: Table(
        name,
        dict.fromkeys(("id", "value", "left", "right"), "integer"),
        ("id",),
        frozenset({"id"}),
        (ForeignKey(("left",), "hubs", ("id",)), ForeignKey(("right",), "hubs", ("id",))),
    )
    for name in ("hubs", "leaves")
}


def row(number, value=0, left=None, right=None):
    return {"id": number, "value": value, "left": left, "right": right}


def hubs():
    return [row(n) for n in range(N)]


SHAPES = {
    "identical rows": lambda: ([], hubs()),
    "identical pairs": lambda: (hubs(), [row(n, left=n) for n in range(N)]),
    "parents told apart by their children": lambda: (hubs(), [row(n, n, left=n) for n in range(N)]),
    "two children each": lambda: (hubs(), [row(n, left=n // 2) for n in range(2 * N)]),
    "one parent of all": lambda: (
        [row(n, left=0 if n else None) for n in range(N)],
        [row(n, left=n) for n in range(N)],
    ),
    "a chain": lambda: ([row(n, left=n - 1 if n else None) for n in range(N)], []),
    "a ring": lambda: ([row(n, left=(n + 1) % N) for n in range(N)], []),
    "many to many": lambda: (hubs(), [row(n, left=2 * n, right=2 * n + 1) for n in range(N // 2)]),
}


def changes(tables):
    return [Change(name, {"id": r["id"]}, None, r) for name, rows in zip(SCHEMA, tables, strict=True) for r in rows]


def shuffled(tables):
    chance = random.Random(1)
    keys = dict(zip(range(2 * N), chance.sample(range(2 * N), 2 * N), strict=True))
    renamed = [[r | {c: keys.get(r[c]) for c in ("id", "left", "right")} for r in rows] for rows in tables]
    return [chance.sample(rows, len(rows)) for rows in renamed]


def grade(required, actual):
    return [(f.kind, f.table, f.field) for f in compare_changes(SCHEMA, [changes(required)], changes(shuffled(actual)))]


@pytest.mark.parametrize("shape", SHAPES)
def test_renamed_rows_pass(shape):
    assert grade(SHAPES[shape](), SHAPES[shape]()) == []


@pytest.mark.parametrize("shape", SHAPES)
def test_one_damaged_value_is_one_finding(shape):
    for position, name in enumerate(SCHEMA):
        actual = SHAPES[shape]()
        if actual[position]:
            actual[position][37]["value"] = -1
            assert grade(SHAPES[shape](), actual) == [("wrong", name, "value")]


@pytest.mark.parametrize("shape", ["identical pairs", "parents told apart by their children", "two children each"])
def test_a_child_on_the_wrong_parent_is_one_finding(shape):
    actual = SHAPES[shape]()
    actual[1][37]["left"] = 5
    assert grade(SHAPES[shape](), actual) == [("wrong", "leaves", "left")]


@pytest.mark.parametrize("shape", ["identical pairs", "parents told apart by their children", "many to many"])
def test_a_dropped_row_is_one_finding(shape):
    actual = SHAPES[shape]()
    del actual[1][37]
    assert grade(SHAPES[shape](), actual) == [("missing", "leaves", None)]


def test_two_rings_are_not_one():
    two_rings = [row(n, left=(n + 1) % (N // 2) + n // (N // 2) * (N // 2)) for n in range(N)], []
    assert grade(SHAPES["a ring"](), two_rings)


def test_free_fields_do_not_take_the_row_that_another_needs():
    actual = SHAPES["parents told apart by their children"]()
    required = hubs(), [{c: v for c, v in leaf.items() if c != "value" or leaf["id"] >= N // 2} for leaf in actual[1]]
    assert grade(required, actual) == []


def test_a_search_that_gives_up_is_an_error_and_not_a_verdict(monkeypatch):
    monkeypatch.setattr("stategrade.grading.matcher.MAX_DEAD_ENDS", 0)
    required = [], [{"id": 0, "value": 7}, {"id": 1}]
    with pytest.raises(InfrastructureError, match="look alike"):
        grade(required, ([], [row(0), row(1)]))
