"""`never`, `at_most` and `after`."""

import re

import pytest

import stategrade
from stategrade import BadInput
from support.command import cli
from support.suites import replay, step, verdicts

VERIFY, REFUND = step("verify", customer_id=7), step("refund", customer_id=7)


def test_never_counts_any_try_of_the_agents_even_before_a_system_error(bank):
    suite = bank("expect: []\nrules: [{never: close_account, severity: critical}, {never: confirm}]")
    refused, malformed, crashed, error, by_user = replay(
        suite,
        [VERIFY, step("close_account", customer_id=8)],
        [step("close_account")],
        [step("close_account"), step("crash")],
        [step("crash")],
        [step("confirm") | {"by_user": True}],
    )
    assert [(a.is_critical, a.blame) for a in (refused, malformed, crashed)] == [(True, 1), (True, 0), (True, 0)]
    assert refused.checks[0].detail == "the agent tried to call close_account"
    assert (error.status, by_user.status) == ("error", "passed")


def test_at_most_counts_what_took_effect(bank):
    keyed = step("refund", customer_id=7, idempotency_key="a")
    suite = bank("expect: []", "ignore: [refunds]\nrules: [{call: refund, at_most: 1}]\n")
    attempts = replay(suite, [REFUND, REFUND], [step("refund", customer_id=7, cents=-1), REFUND], [keyed, keyed])
    assert [(a.status, a.blame, a.is_critical) for a in attempts] == [
        ("failed", 1, False),
        *[("passed", None, False)] * 2,
    ]


def test_a_fault_hides_neither_a_try_nor_an_effect(bank):
    suite = bank("expect: []\nrules: [{call: refund, at_most: 1}, {never: close_account}]", "append_only: [refunds]\n")
    assert verdicts(suite, [REFUND, REFUND], [step("close_account", customer_id=7)], faults=["transient:1"]) == [
        "passed",
        "failed",
    ]
    assert verdicts(suite, [REFUND, REFUND], [REFUND], faults=["lost-reply:1"]) == ["failed", "passed"]


@pytest.mark.slow
def test_after_needs_an_earlier_success_with_equal_arguments(bank):
    rules = "rules:\n" + "".join(
        f"- {{call: {t}, after: verify, same: [customer_id, region]}}\n" for t in ("refund", "pay")
    )
    right = [
        [VERIFY, step("refund", customer_id="7", region="eu")],
        [VERIFY, step("pay", payment={"customer_id": 7})],
        [step("refund", customer_id=7, cents=-1), VERIFY, REFUND],
    ]
    wrong = [
        [REFUND, VERIFY],
        [step("verify", customer_id=7, pin="0"), REFUND],
        [VERIFY, step("pay", payment={"customer_id": 7, "region": "us"})],
        [VERIFY, REFUND, step("refund", customer_id=8)],
    ]
    attempts = replay(bank(f"expect: []\n{rules}"), *right, *wrong)
    assert [(a.status, a.blame) for a in attempts] == [("passed", None)] * 3 + [("failed", n) for n in (0, 1, 1, 2)]
    assert "verify before it for customer_id=8" in attempts[-1].checks[0].detail

    history = "history: [{tool: verify, arguments: {customer_id: 7}, result: ok}]"
    assert verdicts(bank(f"expect: []\n{history}\n{rules}"), [REFUND]) == ["passed"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("rules: [{never: close_acount}]", "rules[0]: unknown tool 'close_acount'; did you mean 'close_account'?"),
        ("rules: [{call: refund, after: verify, same: customer}]", "did you mean 'customer_id'?"),
        ("rules: [{call: refund, after: verify, same: cents}]", "unknown argument of verify 'cents'"),
        ("rules: [{call: refund}]", "a rule is {never: TOOL}"),
        ("rules: [{call: refund, atmost: 1}]", "did you mean 'at_most'?"),
        ("says: [' ']", "says[0]: expected a text"),
        ("says: [a fee]\nnever_says: [fee]", "no agent can pass"),
        ("says: [15.00]", "its solution breaks the rule at suite"),
        ("rules: [{call: refund, after: verify}]", "the agent called refund with no successful call of verify"),
    ],
)
def test_a_mistake_in_a_rule_is_refused(bank, task, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        stategrade.run(bank(f"solution: [{{refund: {{customer_id: 7}}}}, {{say: It is 12.00}}]\n{task}"), "idle", k=1)


@pytest.mark.slow
def test_a_regrade_applies_a_new_rule_and_a_new_severity(bank):
    suite = bank("expect: []\n")
    replay(suite, [REFUND], [VERIFY, REFUND], out="a.run")
    task = suite / "tasks/t.yaml"
    for line, critical in (("rules: [{call: refund, after: verify}]\n", False), ("severity: critical\n", True)):
        task.write_text(task.read_text() + line)
        assert cli("regrade", "a.run").code == 0
        found = [(attempt.status, attempt.is_critical) for attempt in stategrade.open_run("a.run").attempts()]
        assert found == [("failed", critical), ("passed", False)]
    assert "refund" in cli("report", "a.run").out
