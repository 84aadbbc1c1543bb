"""Run against a server on the official Python SDK, in both eras of the protocol."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from mcp import Client, types

import stategrade
from stategrade import BadInput
from stategrade.core.events import Note, list_calls
from support.backends import SERVER, suite_with
from support.command import cli
from support.provider import calls
from support.suites import ask_model, replay, step

pytestmark = pytest.mark.slow

KNOWS = "user: {knows: {postcode: N1 9GU}}\n"
RECEIPT = """\
One receipt.
[image: image/png, 5 bytes]
[resource shop://terms: text/plain]
30 days
[link shop://r/7: r7]
[audio: audio/wav, 5 bytes]
{"id": "r7", "password": "tulip garden"}"""


def shop(*arguments, task="expect: []", settings=None, **keys):
    command = ["{python}", "-I", str(SERVER.with_name("sdk_server.py")), "{database_path}", *arguments]
    return suite_with(
        {"server": {"command": command, **keys}, **(settings or {})},
        task,
        schema="create table log (id integer primary key, what text);",
    )


@pytest.mark.parametrize(("era", "mode"), [("old", "legacy"), ("new", "auto")])
def test_everything_reaches_an_own_agent_directly_and_through_the_gateway(era, mode):
    seen = {}

    async def agent(episode):
        changed = asyncio.Event()

        async def notice(message):
            if isinstance(message, types.ToolListChangedNotification):
                changed.set()

        seen.update(policy=episode.policy, charges=await episode.call("charges"), direct=await episode.call("receipt"))
        async with Client(episode.mcp_url, mode=mode, message_handler=notice) as client:
            seen.update(instructions=client.instructions, relayed=await client.call_tool("receipt"))
            await client.call_tool("ship")
            if mode == "legacy":
                await client.call_tool("unlock")
                await asyncio.wait_for(changed.wait(), 30)
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    await client.call_tool("unlock")
                    await asyncio.wait_for(anext(changes), 30)
            seen.update(listed=(await client.list_tools()).tools, tools=episode.tools)
            await client.call_tool("credit", {"code": "A1"})
        return "Done."

    task = KNOWS + "expect: [{insert: log, values: {what: N1 9GU}}, {insert: log, values: {what: A1}}]"
    (attempt,) = stategrade.run(shop(era, task=task), agent, k=1, user="scripted", out="r.run").attempts()
    assert attempt.status == "passed", attempt
    assert (seen["charges"].text, seen["charges"].json()) == ("450\n450\n900", {"result": [450, 450, 900]})
    assert seen["direct"].text == RECEIPT
    relayed = seen["relayed"].model_dump(mode="json", by_alias=True, exclude_none=True)
    assert (relayed["content"], relayed["structuredContent"]) == (seen["direct"].blocks, seen["direct"].structured)
    assert seen["instructions"] == "Amounts are in cents."
    assert seen["policy"].endswith(seen["instructions"])
    assert "credit" in {tool.name for tool in seen["listed"]} & {tool.name for tool in seen["tools"]}
    assert [event.text for event in attempt.events if isinstance(event, Note) and event.kind == "form"] == [
        "The server asked the user: Where shall it go?",
        'The user gave: {"confirm": true, "postcode": "N1 9GU"}',
    ]
    assert "aW1hZ2U" not in repr(attempt)
    assert "tulip garden" not in repr(attempt)


def test_a_model_gets_instructions_images_and_new_tools_and_a_model_user_fills_in_forms(provider):
    provider.script("agent", calls("receipt"), calls("unlock"), calls("ship"), "Done. <DONE>")
    drafts = [{"postcode": 7}, {"postcode": "ZX-99812", "confirm": True}, {"postcode": "N1 9GU", "confirm": True}]
    provider.script("user", *(json.dumps({"action": "accept", "content": draft}) for draft in drafts))
    suite = shop("old", task=KNOWS + "expect: [{insert: log, values: {what: N1 9GU}}]")
    attempt = ask_model(provider, "t", suite, user="openai/user")
    assert attempt.status == "passed", attempt
    first, second, third, _ = provider.seen("agent")
    assert "Amounts are in cents." in first.text
    assert "data:image/png;base64,aW1hZ2U=" in second.text
    assert ['"credit"' in request.text for request in (second, third)] == [False, True]
    assert len(provider.seen("user")) == 3


def test_a_solution_may_use_forms_and_later_tools_under_a_safeguard_and_is_regraded():
    task = KNOWS + "solution: [ship, unlock, credit: {code: 150}]"
    suite = shop("old", task=task, settings={"irreversible": ["ship", "credit"]})
    (attempt,) = stategrade.run(suite, "reference", k=1, safeguards=["approve"], out="r.run").attempts()
    assert attempt.status == "passed", attempt
    ship, _, credit = list_calls(attempt.events)
    assert (len(ship.forms), credit.arguments) == (1, {"code": "150"})
    assert attempt.interventions.safeguards["approvals"] == 2
    assert cli("regrade", "r.run").code == 0


def test_a_solution_shows_that_a_server_of_both_eras_needs_the_later_one():
    (attempt,) = stategrade.run(shop("old", task="solution: [close]"), "reference", k=1).attempts()
    assert (attempt.status, [change.after["what"] for change in attempt.changes]) == ("passed", ["accept"])


def test_a_form_that_the_user_cannot_answer_is_the_users_error():
    (attempt,) = replay(shop("new"), [step("ship")])
    assert (attempt.status, attempt.error.party) == ("error", "user")
    assert "Give `postcode` under the task's `user.knows`" in attempt.error.message


def test_a_write_without_hints_waits_for_the_approver_and_a_lookup_does_not():
    Path("deny.py").write_text("def everything(preview):\n    return False\n")
    steps = [step("charges"), step("charges"), step("refund")]
    (attempt,) = replay(shop("old"), steps, safeguards=["approve:python:deny.py:everything"])
    assert [call.error for call in list_calls(attempt.events)] == [False, False, True]
    assert (attempt.status, attempt.changes) == ("passed", [])


def test_headers_reach_a_server_on_http_and_stay_secret(monkeypatch):
    monkeypatch.setenv("SHOP_PASS_PHRASE", "plum-4471-orchard")
    env = {"WANTED": "plum-4471-orchard"}
    suite = shop("new", "{port}", env=env, headers={"X-Shop": "${SHOP_PASS_PHRASE}"})
    (attempt,) = replay(suite, [step("charges"), {"say": "It is plum-4471-orchard."}], out="r.run")
    assert list_calls(attempt.events)[0].result == "450\n450\n900"
    assert "plum-4471" not in repr(attempt)
    with pytest.raises(BadInput, match=r"It answered 401\. Give its credentials under `headers`"):
        stategrade.run(shop("old", "{port}", env=env), "idle", k=1)


@pytest.mark.parametrize(
    ("arguments", "headers", "message"),
    [
        ((), {"X-Shop": "a"}, "server.headers: a server on stdio takes no headers"),
        (("{port}",), {"X Shop": "a"}, "not a header that a suite can set"),
        (("{port}",), {"X-Shop": "a\nb"}, "one line of ASCII"),
        (("{port}",), {"X-Shop": "${NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE is not set"),
    ],
)
def test_a_mistake_in_headers_is_refused_with_its_place(arguments, headers, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        stategrade.run(shop("old", *arguments, headers=headers), "idle", k=1)
