"""The examples for agent frameworks, each in its own environment, against the mock model.

`.ci/install-agents FOLDER` makes the environments, and STATEGRADE_TEST_AGENTS names that folder.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from own_agent.playing import EXAMPLES, attempt, attempts, notes, said

from stategrade.core.events import list_calls
from support.provider import chat, tool_call
from support.suites import ask_model

pytestmark = pytest.mark.service

MODEL = "gpt-4o"
FRAMEWORKS = ["openai_agents", "langgraph", "pydantic_ai", "typescript"]
NO_CALLING_HOME = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "DO_NOT_TRACK": "1",
    "npm_config_update_notifier": "false",
}


@pytest.fixture
def installed(monkeypatch, provider):
    if not (folder := os.environ.get("STATEGRADE_TEST_AGENTS")):
        pytest.skip("set STATEGRADE_TEST_AGENTS to a folder that .ci/install-agents has filled")
    for name, value in (NO_CALLING_HOME | {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MODEL", MODEL)
    shutil.copytree(EXAMPLES / "typescript", "typescript", ignore=shutil.ignore_patterns("node_modules"))
    Path("typescript/node_modules").symlink_to(Path(folder, "typescript", "node_modules"))
    return Path(folder)


def example(installed, framework):
    if framework == "typescript":
        return "command:npm start --silent --prefix typescript"
    return "command:" + shlex.join([f"{installed}/{framework}/bin/python", f"{EXAMPLES}/{framework}_agent.py"])


def model_that(*steps):
    """Takes the step that the history has reached, so that attempts can overlap."""

    def reply(request):
        number = sum(message["role"] == "assistant" for message in request.body["messages"])
        step = steps[number]
        answer = chat(step) if isinstance(step, str) else chat(None, tool_call(*step, f"call_{number}"))
        answer.body |= {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": 1, "model": MODEL}
        return answer

    return reply


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_example_fares_as_the_built_in_loop_does(installed, provider, framework):
    lookups = [("get_member", '{"card": "L-0"}'), ("get_member", '{"card": "L-1001"}')]
    provider.script(MODEL, model_that("What is your card number?", *lookups, ("renew_loan", '{"loan_id": 7}'), "Done."))
    made = attempts(example(installed, framework), k=2)
    last = provider.requests[-1]
    built_in = ask_model(provider, agent=f"openai/{MODEL}")
    for each in made:
        assert (each.status, notes(each)) == ("passed", ""), notes(each, "stderr")
        assert (said(each), list_calls(each.events)) == (said(built_in), list_calls(built_in.events))
        assert each.cost_usd == pytest.approx(5 * (100 * 2.5 + 10 * 10) / 1e6)
    for text in ("Lending desk policy", "My card number is L-1001", "No member has the card L-0", "2026-03-25"):
        assert text in last.text


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_example_that_does_the_wrong_thing_fails(installed, provider, framework):
    provider.script(MODEL, model_that(*[("renew_loan", '{"loan_id": 7}')] * 2, "Done."))
    made = attempt(example(installed, framework))
    assert (made.status, made.ending) == ("failed", "user_done"), notes(made, "stderr")
    assert {(finding.kind, finding.field) for finding in made.findings} == {("wrong", "due"), ("wrong", "renewals")}


def test_the_first_major_version_of_the_typescript_sdk_works(installed):
    Path("typescript/old.mjs").write_text("""
        import { Client } from "@modelcontextprotocol/sdk/client/index.js";
        import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
        const client = new Client({ name: "old", version: "1" });
        await client.connect(new StreamableHTTPClientTransport(new URL(process.env.STATEGRADE_MCP_URL)));
        await client.listTools();
        await client.callTool({ name: "renew_loan", arguments: { loan_id: 7 } });
        await client.close();
    """)
    made = attempt("command:node typescript/old.mjs")
    assert made.status == "passed", notes(made, "stderr")


def test_the_typescript_example_has_the_right_types(installed):
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022"]
    checked = subprocess.run(["node_modules/.bin/tsc", *options, "agent.ts"], cwd="typescript", capture_output=True)
    assert checked.returncode == 0, checked.stdout.decode()
