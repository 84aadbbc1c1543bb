"""Findings name the path inside JSON, and long keys inside it are links."""

import json

import pytest

from stategrade.core.changes import Change, Table
from stategrade.grading.findings import compare_changes
from support.suites import make_suite, verdicts

SCHEMA = {
    "orders": Table("orders", {"id": "integer", "data": "json", "password": "json"}, ("id",)),
    "refunds": Table("refunds", {"id": "text", "cents": "integer"}, ("id",), frozenset({"id"})),
}
A, B, C, D = (letter * 24 for letter in "abcd")


def update(value, column="data"):
    before = {"id": 1, "data": None, "password": None}
    return Change("orders", {"id": 1}, before, before | {column: value})


def refund(key, cents):
    return Change("refunds", {"id": key}, None, {"id": key, "cents": cents})


def compare(required, actual):
    return [(f.field, f.expected, f.actual) for f in compare_changes(SCHEMA, [required], actual)]


@pytest.mark.parametrize("store", [json.dumps, dict])
@pytest.mark.parametrize(
    ("expected", "actual", "findings"),
    [
        ({"a": {"lines": [1, 2.5]}, "b": 1}, {"b": 1.0, "a": {"lines": [1, 3]}}, [("data.a.lines[1]", 2.5, 3)]),
        (
            {"a": 1, "b": [1]},
            {"c": 2, "b": [1, 2]},
            [("data.a", 1, None), ("data.b", [1], [1, 2]), ("data.c", None, 2)],
        ),
        ({"a": {"b": None}}, {"a": {}}, [("data.a", {"b": None}, {})]),
        ({"a": {"secret": "x"}}, {"a": {"secret": "y"}}, [("data.a", {"secret": "x"}, {"secret": "y"})]),
    ],
)
def test_a_finding_names_the_innermost_part_that_differs(store, expected, actual, findings):
    assert compare([update(store(expected))], [update(store(actual))]) == findings


def test_expect_takes_a_path_as_a_finding_writes_it():
    suite = make_suite("create table t (data json)", 'expect: [{insert: t, values: {"data.lines[1]": b}}]')
    right, wrong = ([f"""insert into t values ('{{"lines": ["a", "{line}"]}}')"""] for line in "bc")
    assert verdicts(suite, right, wrong) == ["passed", "failed"]


def test_a_secret_column_is_reported_whole_so_that_it_is_masked():
    assert compare([update({"a": 1}, "password")], [update({"a": 2}, "password")])[0][0] == "password"


def test_a_long_key_inside_json_is_followed():
    required = [refund(A, 5), refund(B, 7), update({"paid": [A, B], "n": 1})]
    refunds = [refund(C, 7), refund(D, 5)]
    assert compare(required, [*refunds, update({"paid": [D, C], "n": 1})]) == []
    assert compare(required, [*refunds, update({"paid": [D, D], "n": 1})]) == [("data.paid[1]", C, D)]
    assert compare(required, [*refunds, update({"paid": [D, C], "n": 2})]) == [("data.n", 1, 2)]
    assert compare(required, [*refunds, update({"paid": [A, B], "n": 1})])


def test_a_short_label_is_a_link_only_under_a_fitting_name():
    required = [refund("cup", 5), update({"refund": "cup", "item": "cup"})]
    assert compare(required, [refund(A, 5), update({"refund": A, "item": "cup"})]) == []
