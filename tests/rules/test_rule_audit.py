"""What an audit says about rules and coverage."""

import pytest

from support.command import cli

pytestmark = pytest.mark.slow


def test_a_refusal_with_rules_is_sound_and_coverage_is_no_finding(bank):
    refund = """
        request: Give 5 cents back to customer 7.
        solution: [{verify: {customer_id: 7}}, {refund: {customer_id: 7}}]
        rules: [{call: refund, at_most: 1}, {call: refund, after: verify, same: [customer_id]}]
    """
    task = "solution: []\nsays: [cannot]\nnever_says: [1234]\nrules: [{never: close_account}]"
    suite = bank(task, "ignore: [tries]\n", files={"tasks/refund.yaml": refund})
    (suite / "tools.py").write_text((suite / "tools.py").read_text().replace('db.insert("tries")', "pass"))
    result = cli("audit", suite, "--json")
    found = result.json
    assert (found["findings"], result.code) == ([], 0)
    assert found["coverage"] == {
        "tools_never_needed": ["close_account", "pay"],
        "tables_never_changed": ["branches", "customers"],
        "tools_never_withheld": ["pay", "refund"],
        "rules_not_tried": [],
    }
    assert "Tables that no task changes: branches, customers" in cli("audit", suite).out


def test_a_rule_that_cannot_fail_is_reported(bank):
    rules = "rules: [{call: close_account, at_most: 1}, {never: confirm}, {call: refund, at_most: 500}]"
    suite = bank(f"user: {{knows: {{id: 7}}}}\nsolution: [{{close_account: {{customer_id: 7}}}}]\n{rules}")
    findings = cli("audit", suite, "--json").json["findings"]
    assert [finding["kind"] for finding in findings] == ["rule_cannot_fail"] * 3
    assert findings[0]["detail"].endswith("because the tool refuses: It cannot be closed.")
