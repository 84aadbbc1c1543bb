"""Run against servers on the official TypeScript SDK, which .ci/install-typescript-server installs."""

import os
from pathlib import Path

import pytest

import stategrade
from support.backends import SERVER, suite_with

pytestmark = pytest.mark.service


@pytest.mark.parametrize("era", ["old", "new"])
def test_results_instructions_forms_and_new_tools_reach_the_agent(era):
    if not (installed := os.environ.get("STATEGRADE_TEST_TYPESCRIPT_SERVER")):
        pytest.skip("STATEGRADE_TEST_TYPESCRIPT_SERVER is not set; see .ci/install-typescript-server")
    suite = suite_with(
        {"server": {"command": ["node", "shop.mjs", era, "{database_path}"]}},
        "expect: []\nuser: {knows: {postcode: N1 9GU}}",
        schema="create table log (what text);",
        files={"shop.mjs": SERVER.with_name("sdk_server.mjs").read_text()},
    )
    (suite / "node_modules").symlink_to(Path(installed) / "node_modules")
    seen = {}

    async def agent(episode):
        seen.update({name: await episode.call(name) for name in ("charges", "receipt", "ship", "unlock")})
        seen.update(credit=await episode.call("credit", {"code": "A1"}), policy=episode.policy)
        return "Done."

    (attempt,) = stategrade.run(suite, agent, k=1, user="scripted").attempts()
    assert attempt.status == "passed", attempt.error
    assert [seen[name].text for name in ("charges", "ship", "credit")] == ["450\n450\n900", "N1 9GU", "A1"]
    assert [block["type"] for block in seen["receipt"].blocks] == [
        "text",
        "image",
        "resource",
        "resource_link",
        "audio",
    ]
    assert seen["receipt"].json() == {"id": "r7"}
    assert "Amounts are in cents." in seen["policy"]
