"""A ThinkingBox dataset. It is audited once, since starting its server is the slow part."""

import shutil

import pytest

from support.suites import ROOT

MORE_TASKS = '''

def hire_and_charge_twice(x: TestContext):
    """!
    query: B-1 for Ana and for Bo, and each pays at once.
    init:
      shop:
        golden_test_case:
          tool_interactions:
            - {tool: hire, parameters: {bike: B-1, rider: Ana}}
            - {tool: set_status, parameters: {bike: B-1, status: free, note: Out.}}
            - {tool: charge, parameters: {rider: Ana, amount: 12}}
            - {tool: hire, parameters: {bike: B-1, rider: Bo}}
    """
    state_is_right(x)
'''


@pytest.mark.slow
def test_a_dataset(audit):
    checkout = shutil.copytree(ROOT / "tests/thinkingbox/checkout", "checkout")
    with open(f"{checkout}/dataset/test_case/hire/hire_counter.py", "a") as file:
        file.write(MORE_TASKS)
    shop = ROOT.joinpath("tests/thinkingbox/checkout/servers/shop.py").read_text()
    with open(f"{checkout}/servers/shop.py", "w") as file:
        file.write(
            shop.replace(
                "        return json.dumps(self.db.to", "        time.time()\n        return json.dumps(self.db.to"
            )
        )
    found = audit(f"{checkout}/dataset", "--task", "*two_bikes", "--task", "*twice")
    kinds = {(f["task"].partition(":")[2], f["kind"], f["severity"]) for f in found if f["kind"] != "unreachable_value"}
    assert kinds == {
        ("two_bikes", "order_scored", "error"),
        ("hire_and_charge_twice", "ids_scored", "warning"),
        ("two_bikes", "reads_clock", "error"),
        ("hire_and_charge_twice", "reads_clock", "error"),
        ("two_bikes", "reads_clock", "note"),
    }
