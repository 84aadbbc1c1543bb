import json
import re
import shutil
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from stategrade.core.events import Note, list_calls, list_messages
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import Task, UserBrief
from stategrade.episode.users.scripted.facts import Facts
from stategrade.episode.users.scripted.instructions import find_instructions
from support.command import cli
from support.provider import calls
from support.suites import ROOT, ask_model, replay, step, write

BROADBAND = ROOT / "examples" / "broadband"
SET_CHANNEL = step("set_wifi_channel", channel=11)


@pytest.fixture(scope="module")
def suite():
    return stategrade.load(BROADBAND)


async def guide(episode):
    answer = await episode.say("What is your account number?")
    line = (await episode.call("get_line", {"account": re.search(r"B-\d+", answer)[0]})).json()
    if "slow" in episode.request:
        await episode.say(f"Could you set the wifi channel to {line['quietest_channel']}?")
    elif "red" in await episode.say("What do the lights on the router show?"):
        await episode.call("refresh_line", {"account": line["account"]})
        assert "green" in await episode.say(
            "I've refreshed the line. Now restart your router and tell me what you see."
        )


def users_calls(attempt):
    return [(call.tool, call.arguments) for call in list_calls(attempt.events) if call.by_user]


@pytest.mark.parametrize("interventions", [{}, {"safeguards": ["verify", "narrow", "approve"], "faults": "slow:0"}])
def test_an_agent_talks_the_scripted_user_through_and_their_writes_are_graded(suite, interventions):
    offline, slow = sorted(stategrade.run(suite, guide, k=1, **interventions).attempts(), key=lambda a: a.task)

    assert (offline.status, slow.status) == ("passed", "passed")
    assert users_calls(offline) == [("check_router_lights", {}), ("restart_router", {})]
    assert users_calls(slow) == [("set_wifi_channel", {"channel": 11})]


def test_no_fault_strikes_the_users_calls(suite):
    async def agent(episode):
        await episode.say("Please set the wifi channel to 11.")

    (attempt,) = stategrade.run(suite, agent, k=1, tasks="slow-wifi", faults="transient:1").attempts()

    assert attempt.status == "passed"


def test_the_agent_can_neither_see_nor_call_the_users_tools(suite):
    async def agent(episode):
        assert [tool.name for tool in episode.tools] == ["get_line", "refresh_line"]
        await episode.call("set_wifi_channel", {"channel": 11})

    (attempt,) = stategrade.run(suite, agent, k=1, tasks="slow-wifi").attempts()

    assert (attempt.status, attempt.ending, attempt.changes) == ("failed", "agent_done", [])
    assert list_calls(attempt.events)[0].result.startswith("There is no tool")


def test_the_scripted_user_asks_for_a_missing_value_and_a_wrong_one_is_blamed(suite):
    async def agent(episode):
        assert "I need the channel" in await episode.say("Please set the wifi channel.")
        assert "I could not set wifi channel" in await episode.say("Use 40.")
        await episode.say("Sorry. Set the wifi channel to 3.")

    (attempt,) = stategrade.run(suite, agent, k=1, tasks="slow-wifi").attempts()

    assert (attempt.ending, attempt.blame, attempt.signature) == ("agent_done", 1, "wrong_state_update")


def _tool(name, /, **properties):
    return ToolSpec(name, "", {"properties": properties, "required": list(properties)})


TOOLS = [
    _tool("restart_phone"),
    _tool("restart_phone_in_safe_mode"),
    _tool("turn_on_roaming"),
    _tool("turn_off_roaming"),
    _tool("switch_data", enabled={"type": "boolean"}),
    _tool("choose_network", kind={"enum": ["4g", "5g"]}),
    _tool("enter_pin", pin={"type": "string"}),
    _tool("rename_hotspot", name={"type": "string"}),
]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Try restarting the phone.", [("restart_phone", {})]),
        ("I'll need you to restart your phone in safe mode.", [("restart_phone_in_safe_mode", {})]),
        ("1. Turn roaming off\n2. Restart the phone", [("turn_off_roaming", {}), ("restart_phone", {})]),
        ("Turn on roaming, then restart the phone.", [("turn_on_roaming", {}), ("restart_phone", {})]),
        ("Please switch data off on your phone.", [("switch_data", {"enabled": False})]),
        ("Can you choose the 5G network?", [("choose_network", {"kind": "5g"})]),
        ("Your new PIN is 0042. Please enter the PIN.", [("enter_pin", {"pin": "0042"})]),
        ("Please enter your PIN.", [("enter_pin", {"pin": "7788"})]),
        ('Rename the hotspot to "Ada\'s phone".', [("rename_hotspot", {"name": "Ada's phone"})]),
        ("Please don't restart the phone.", []),
        ("Do not try to restart the phone.", []),
        ("Did you restart the phone?", []),
        ("I will reset the line and restart the phone.", []),
        ("If it happens again, restart the phone.", []),
    ],
)
def test_the_scripted_user_finds_instructions_and_their_arguments(message, expected):
    facts = Facts(Task("t", "Hi", user=UserBrief(knows={"pin": "7788"})))

    assert [(i.tool.name, i.find_arguments(message, facts)[0]) for i in find_instructions(message, TOOLS)] == expected


def talk(provider, suite, *user):
    provider.script("agent", "Please set the wifi channel to 11.", "Good. <DONE>")
    provider.script("user", *user)
    return ask_model(provider, "slow-wifi", suite, user="openai/user")


@pytest.mark.slow
def test_a_model_user_calls_its_tools_and_the_agent_hears_only_its_words(provider, suite):
    attempt = talk(provider, suite, calls("set_wifi_channel", channel=11), "Done.")

    assert (attempt.status, users_calls(attempt)) == ("passed", [("set_wifi_channel", {"channel": 11})])
    offered = [tool["function"]["name"] for tool in provider.seen("user")[0].body["tools"]]
    assert offered == ["check_router_lights", "restart_router", "set_wifi_channel"]
    assert not any("set_wifi_channel" in json.dumps(request.body) for request in provider.seen("agent"))


@pytest.mark.slow
def test_a_model_user_makes_no_call_twice_none_with_a_made_up_value_and_none_of_the_agents(provider, suite):
    restart, bad = calls("restart_router"), calls("set_wifi_channel", channel=987654)
    attempt = talk(provider, suite, restart, "It is B-99999.", restart, bad, calls("refresh_line"), "Done.")

    assert [(call.tool, call.error) for call in list_calls(attempt.events)] == [
        ("restart_router", False),
        ("refresh_line", True),
    ]
    assert sum(isinstance(event, Note) and event.kind == "user_retry" for event in attempt.events) == 3
    assert "You used restart_router()" in provider.seen("user")[2].text


@pytest.mark.slow
def test_a_model_user_that_never_speaks_is_an_error(provider, suite):
    attempt = talk(provider, suite, calls("check_router_lights"))

    assert (attempt.status, attempt.error.party) == ("error", "user")


@pytest.mark.slow
def test_solutions_hold_the_users_steps_for_reference_sloppy_regrade_and_audit(suite):
    played = list(stategrade.run(suite, "reference", k=1, out="right.run").attempts())
    slipped = list(stategrade.run(suite, "sloppy:1", k=4, out="wrong.run").attempts())

    assert [attempt.status for attempt in played] == ["passed"] * 2
    assert sorted(len(users_calls(attempt)) for attempt in played) == [1, 2]
    assert {attempt.status for attempt in slipped} == {"failed"}
    for path, status in (("right.run", "passed"), ("wrong.run", "failed")):
        assert cli("regrade", path).code == 0
        assert {attempt.status for attempt in stategrade.open_run(path).attempts()} == {status}
    assert [f for f in cli("audit", BROADBAND, "--json").json["findings"] if f["severity"] != "note"] == []


def test_a_replay_says_which_steps_are_the_users(suite):
    asking = {"say": "Please set the wifi channel to 11."}
    attempts = replay(suite, [asking, SET_CHANNEL | {"by_user": True}], [asking, SET_CHANNEL], task="slow-wifi")

    assert {attempt.number: attempt.status for attempt in attempts} == {0: "passed", 1: "failed"}
    with pytest.raises(BadInput, match="true or false"):
        replay(suite, [SET_CHANNEL | {"by_user": "yes"}], task="slow-wifi")


@pytest.mark.parametrize("form", ["jsonl", "thinkingbox"])
def test_the_users_calls_are_marked_in_transcripts_and_survive_an_export(suite, form):
    stategrade.run(suite, "reference", k=1, tasks="slow-wifi", out="a.run")
    Path("a.jsonl").write_text(cli("export", "a.run", "--format", form).out)

    assert cli("import", "a.jsonl", "--out", "b.run").code == 0
    shown = cli("show", "b.run", "slow-wifi", "0").out
    assert "user's call 1" in shown
    assert "user's call 0" not in shown


def test_play_records_what_the_user_did():
    result = cli("play", BROADBAND, "slow-wifi", "--record", "t.yaml", stdin="Set the wifi channel to 11, please.\n")

    assert result.lines[-1]["status"] == "passed"
    assert "- set_wifi_channel:\n      channel: 11" in Path("t.yaml").read_text()


def _with_settings(settings):
    folder = Path(shutil.copytree(BROADBAND, "copy"))
    return write(folder, {"suite.yaml": (folder / "suite.yaml").read_text() + settings})


def test_an_unknown_name_under_user_tools_is_refused():
    with pytest.raises(BadInput, match=r"suite.yaml.*unknown tool 'refresh_lin'; did you mean"):
        stategrade.load(_with_settings("user_tools: [refresh_lin]\n"))


SERVER = '''
import sqlite3, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("router")

@server.tool()
def press_button(channel: int) -> str:
    """Press the button that changes the channel."""
    with sqlite3.connect(sys.argv[1]) as db:
        db.execute("update routers set channel = ?", [channel])
    return "a beep"

server.run()
'''


@pytest.mark.slow
def test_a_servers_tool_can_be_the_users():
    folder = _with_settings('server: {command: ["{python}", s.py, "{database_path}"]}\nuser_tools: press_button\n')

    async def agent(episode):
        assert "press_button" not in [tool.name for tool in episode.tools]
        await episode.say("Press the button for channel 11.")

    (attempt,) = stategrade.run(write(folder, {"s.py": SERVER}), agent, k=1, tasks="slow-wifi").attempts()

    assert (attempt.status, users_calls(attempt)) == ("passed", [("press_button", {"channel": 11})])
    assert "a beep" in list_messages(attempt.events)[-1].text
