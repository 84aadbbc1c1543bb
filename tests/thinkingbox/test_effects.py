"""Shapes of effects that the bike shop does not produce."""

from stategrade.integrations.thinkingbox.datasets.effects import Effects


def explained(start, golden, end, paths):
    states = {"initial_db_state": {"t": start}, "golden_db_state": {"t": golden}, "result_db_state": {"t": end}}
    findings, only_ids = Effects(states | {"diff": [{"path": path} for path in paths]}, {}).findings()
    return [(finding.kind, finding.field, finding.key) for finding in findings], only_ids


def test_effects_without_states_have_no_changes_or_findings():
    for reported in ({}, [], {"emails": ["sent"]}, {"result_db_state": "hidden"}):
        assert (Effects(reported, {}).changes(), Effects(reported, {}).findings()) == ([], ([], False))


def test_a_table_without_ids_is_keyed_by_its_first_column():
    start = [{"sku": "a", "stock": 2}, {"sku": "b", "stock": 2}]
    golden = [start[0], {"sku": "b", "stock": 1}]
    assert explained(start, golden, start, ["t[1].stock"]) == ([("missing", "stock", {"sku": "b"})], False)


def test_the_order_of_a_list_of_objects_is_graded_and_is_not_a_matter_of_ids():
    golden, end = ([{"id": "1", "legs": [{"to": town} for town in towns]}] for towns in ("ab", "ba"))
    assert explained([], golden, end, ["t[0].legs[0].to"]) == ([("wrong", "legs", {"id": "1"})], False)


def test_a_difference_that_only_the_servers_hash_sees_is_still_found():
    golden, end = [{"id": "1", "total": 0.3}], [{"id": "1", "total": 0.1 + 0.2}]
    assert explained([], golden, end, ["t[0].total"]) == ([("wrong", "total", {"id": "1"})], False)


def test_rows_without_ids_in_another_order_are_not_a_matter_of_ids():
    rows = [{"email": "a", "signed": True}, {"email": "b", "signed": True}]
    findings, only_ids = explained([], rows, rows[::-1], ["t[0].email", "t[1].email"])
    assert (len(findings), only_ids) == (2, False)
