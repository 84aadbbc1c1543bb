"""Check the grader against a matcher that tries every renaming of generated keys."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stategrade.core.changes import Change, ForeignKey, Table
from stategrade.grading.findings import compare_changes

# Orders may follow each other, lines belong to orders, and tags have no key.
LINKS = {"orders": "follows", "lines": "order_id", "tags": "order_id"}
PLAIN = ("a", "b", "c")
SCHEMA = {
    name: Table(
        name,
        dict.fromkeys((*(["id"] if name != "tags" else []), *PLAIN, link), "integer"),
        key=() if name == "tags" else ("id",),
        generated=frozenset() if name == "tags" else frozenset({"id"}),
        foreign_keys=(ForeignKey((link,), "orders", ("id",)),),
    )
    for name, link in LINKS.items()
}
OLD_ORDER = {"id": 1, "a": 0, "b": 0, "c": 0, "follows": None}
FIRST_NEW = 10


@st.composite
def states(draw):
    """Draw new rows for each table, and the end state of the one order that existed at the start."""
    counts = {name: draw(st.integers(0, 3)) for name in LINKS}
    order_ids = st.sampled_from([None, 1, *range(FIRST_NEW, FIRST_NEW + counts["orders"])])

    def fields(name):
        return {column: draw(st.sampled_from([0, 0, 1])) for column in PLAIN} | {LINKS[name]: draw(order_ids)}

    state = {n: [({} if n == "tags" else {"id": FIRST_NEW + i}) | fields(n) for i in range(counts[n])] for n in LINKS}
    return state | {"old": OLD_ORDER | fields("orders") if draw(st.booleans()) else dict(OLD_ORDER)}


@st.composite
def renamed(draw, state):
    """Draw the same state, as another order of writes would have left it."""
    keys = {
        n: dict(zip(ids := [r["id"] for r in state[n]], draw(st.permutations(ids)), strict=True))
        for n in ("orders", "lines")
    }

    def row_of(name, row):
        link = {LINKS[name]: keys["orders"].get(row[LINKS[name]], row[LINKS[name]])}
        return row | link | ({"id": keys[name].get(row["id"], row["id"])} if "id" in row else {})

    tables = {name: draw(st.permutations([row_of(name, row) for row in state[name]])) for name in LINKS}
    return tables | {"old": row_of("orders", state["old"])}


@st.composite
def with_free_fields(draw, state):
    def row_of(row):
        return {column: value for column, value in row.items() if column == "id" or draw(st.integers(0, 3))}

    return {name: [row_of(row) for row in state[name]] for name in LINKS} | {"old": state["old"]}


def changes(state):
    inserts = [Change(name, SCHEMA[name].extract_key(row), None, row) for name in LINKS for row in state[name]]
    return inserts + [Change("orders", {"id": 1}, OLD_ORDER, state["old"])] * (state["old"] != OLD_ORDER)


def grade(required, actual):
    return compare_changes(SCHEMA, [changes(required)], changes(actual))


def pairings(wanted, had):
    """Yield every way to pair two lists. The shorter list is padded with None."""
    size = max(len(wanted), len(had))
    wanted, had = (rows + [None] * (size - len(rows)) for rows in (wanted, had))
    return (list(zip(wanted, order, strict=True)) for order in itertools.permutations(had))


def fewest_findings(required, actual):
    def total(orders):
        renaming = {want["id"]: have["id"] if have else "nobody" for want, have in orders if want}

        def differences(name, want, have):
            wanted = {c: renaming.get(v, v) if c == LINKS[name] else v for c, v in want.items() if c != "id"}
            return sum(value != have[column] for column, value in wanted.items())

        def cost(name, pairs):
            return sum(1 if None in (want, have) else min(differences(name, want, have), 2) for want, have in pairs)

        others = sum(min(cost(n, pairs) for pairs in pairings(required[n], actual[n])) for n in ("lines", "tags"))
        return cost("orders", orders) + differences("orders", required["old"], actual["old"]) + others

    return min(total(orders) for orders in pairings(required["orders"], actual["orders"]))


def rows_of(state):
    return [("orders", state["old"]), *((name, row) for name in LINKS for row in state[name])]


def for_examples(count, *strategies):
    """Make a quick test that tries a fifth of the examples, and a slow one that tries them all."""

    def decorate(check):
        @pytest.mark.parametrize("examples", [count // 5, pytest.param(count, marks=pytest.mark.slow)])
        def test(examples):
            settings(max_examples=examples)(given(*strategies)(check))()

        return test

    return decorate


@for_examples(200, st.data(), states())
def test_any_order_of_writes_passes(data, state):
    assert grade(state, data.draw(renamed(state))) == []
    assert grade(data.draw(with_free_fields(state)), data.draw(renamed(state))) == []


@for_examples(200, st.data(), states())
def test_one_damaged_field_is_one_finding(data, state):
    actual = data.draw(renamed(state))
    table, row = data.draw(st.sampled_from(rows_of(actual)))
    column = data.draw(st.sampled_from(PLAIN))
    row[column] = 99
    assert [(f.table, f.field, f.actual) for f in grade(state, actual)] == [(table, column, 99)]


@for_examples(400, st.data(), states())
def test_near_misses_get_the_fewest_findings(data, state):
    required, actual = data.draw(with_free_fields(state)), data.draw(renamed(state))
    order_ids = [None, 1, *(row["id"] for row in actual["orders"])]
    for _ in range(data.draw(st.integers(1, 3))):
        table, row = data.draw(st.sampled_from(rows_of(actual)))
        column = data.draw(st.sampled_from(["a", LINKS[table], LINKS[table]]))
        row[column] = data.draw(st.sampled_from([0, 1] if column == "a" else order_ids))
    assert len(grade(required, actual)) == fewest_findings(required, actual)


@for_examples(200, st.data(), states(), states())
def test_unrelated_states_get_the_fewest_findings(data, state, actual):
    required = data.draw(st.sampled_from([state, data.draw(with_free_fields(state))]))
    assert len(grade(required, actual)) == fewest_findings(required, actual)
