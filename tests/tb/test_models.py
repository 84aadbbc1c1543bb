"""Test each type of model and credential in a config, against a mock provider and fake sources of tokens."""

import asyncio
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.integrations.thinkingbox.compat.config import read_config
from stategrade.integrations.thinkingbox.compat.models import open_models
from support.provider import calls, error, function_call, message, response, tool_use
from support.tb_config import KEY, model, write_config

SCHEMA = {"type": "object", "properties": {"$top": {"type": "integer"}}, "required": ["$top"]}


def converse(provider, agent, turns=1):
    """Ask the agent's model `turns` times and return its replies. Each tool call gets the result "found"."""

    async def talk():
        async with open_models(read_config(write_config(provider, agent)), ["agent"]) as models:
            conversation = models["agent"].start_conversation(
                ["One.", "Two."], [ToolSpec("find", "Finds.", SCHEMA)], seed=5
            )
            conversation.add_user("Hello.")
            replies = []
            for _ in range(turns):
                replies.append(reply := await models["agent"].complete(conversation, lambda usage: None))
                conversation.add_reply(reply)
                conversation.add_results([(call, ToolResult("found")) for call in reply.calls])
            return replies

    return asyncio.run(talk())


def bearers(provider):
    return [request.headers["authorization"].removeprefix("Bearer ") for request in provider.requests]


def test_chat_goes_to_the_exact_url_with_the_configs_settings(provider):
    provider.script("m", calls("find"))
    url = f"{provider.origin}/odd/completions?api-version=1"
    settings = {"seed": 42, "is_reasoning": True, "reasoning_effort": "low", "disabled_params": ["temperature"]}
    converse(provider, model(provider, "m", endpoint_url=url, headers={"X-Team": "blue"}, **settings))
    (request,) = provider.requests
    assert (request.path, request.headers["x-team"], bearers(provider)) == (
        "/odd/completions?api-version=1",
        "blue",
        [KEY],
    )
    assert request.body.pop("tools")[0]["function"]["parameters"] == SCHEMA | {"additionalProperties": False}
    assert [said["role"] for said in request.body.pop("messages")] == ["system", "system", "user"]
    sent = {"max_completion_tokens": 4096, "seed": 42, "reasoning_effort": "low", "parallel_tool_calls": False}
    assert request.body == {"model": "m", **sent}


def test_the_stateful_protocol_sends_only_what_is_new(provider, monkeypatch):
    monkeypatch.setattr("support.provider.ROUTES", {"responses": (lambda *_: None, response)})
    provider.script("m", response(function_call("find", "{}"), id="resp_1"), "Done.")
    converse(provider, model(provider, "m", "aoai_responses", is_reasoning=True, use_stateful_protocol=True), 2)
    first, second = (request.body for request in provider.requests)
    assert [item["role"] for item in first["input"]] == ["developer", "developer", "user"]
    assert (first["store"], first["reasoning"]) == (True, {"summary": "detailed"})
    assert second["previous_response_id"] == "resp_1"
    assert second["input"] == [{"type": "function_call_output", "call_id": "call_1", "output": "found"}]


def test_anthropic_gets_argument_names_that_it_allows_and_the_tool_gets_the_originals(provider):
    provider.script("m", message(tool_use("find", {"_x24top": 3})), "Done.")
    replies = converse(provider, model(provider, "m", "anthropic", top_k=4, thinking={"type": "adaptive"}), 2)
    assert replies[0].calls[0].arguments == {"$top": 3}
    request = provider.requests[1]
    assert request.body["tools"][0]["input_schema"]["required"] == ["_x24top"]
    assert request.body["system"] == [{"type": "text", "text": "One.\nTwo."}]
    assert (request.body["top_k"], request.body["thinking"]) == (4, {"type": "adaptive"})
    assert request.body["tool_choice"]["disable_parallel_tool_use"]
    assert request.body["cache_control"] == {"type": "ephemeral"}
    assert request.body["messages"][-1]["content"] == [
        {"type": "tool_result", "tool_use_id": "toolu_1", "content": [{"type": "text", "text": "found"}]}
    ]
    assert "anthropic-version" in request.headers


@pytest.mark.parametrize(
    ("status", "settings", "tries"),
    [(503, {}, 3), (500, {}, 1), (500, {"retryable_server_errors": ["500"]}, 3), (429, {}, 3)],
)
def test_retries_follow_the_config_and_are_bounded(provider, status, settings, tries):
    provider.script("m", error(status, f"no luck with {KEY}"))
    with pytest.raises(InfrastructureError, match=r"no luck with \*\*\*"):
        converse(provider, model(provider, "m", max_retries_server_error=2, **settings))
    assert len(provider.requests) == tries


def test_a_token_of_the_cli_is_kept_until_it_is_refused(provider, monkeypatch, tmp_path):
    (az := tmp_path / "az").write_text(
        '#!/bin/sh\necho "$@" >> asked\necho "{\\"accessToken\\": \\"token-$(grep -c . asked)\\"}"\n'
    )
    az.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    provider.script("m", calls("find"), error(401, "expired"), "Done.")
    converse(provider, model(provider, "m", credential={"type": "az-cli", "resource": "urn:made-up"}), 2)
    assert bearers(provider) == ["token-1", "token-1", "token-2"]
    assert "--resource urn:made-up" in Path("asked").read_text()

    az.write_text("#!/bin/sh\necho not signed in >&2\nexit 1\n")
    with pytest.raises(BadInput, match=r"az login.*not signed in"):
        converse(provider, model(provider, "m", credential="az-cli"))


def test_a_managed_identity_asks_the_address_in_its_variables(provider, monkeypatch):
    class Tokens(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": self.headers["Secret"] + self.path}).encode())

    credential = {"type": "managed-identity", "client_id": "me", "resource": "models"}
    monkeypatch.delenv("MSI_ENDPOINT", raising=False)
    monkeypatch.setenv("MSI_SECRET", "hush")
    with pytest.raises(BadInput, match="needs MSI_ENDPOINT"):
        converse(provider, model(provider, "m", credential=credential))
    provider.script("m", "Done.")
    with HTTPServer(("127.0.0.1", 0), Tokens) as tokens:
        monkeypatch.setenv("MSI_ENDPOINT", f"http://127.0.0.1:{tokens.server_port}/token")
        threading.Thread(target=tokens.handle_request, daemon=True).start()
        converse(provider, model(provider, "m", credential=credential))
    assert bearers(provider) == ["hush/token?resource=models&clientid=me"]


def test_an_azure_identity_class_is_made_with_its_arguments(provider, monkeypatch):
    issued = []

    def issue(token):
        issued.append(token)
        return SimpleNamespace(token=token, expires_on=time.time() + 3600)

    library = ModuleType("azure.identity")
    library.Made = lambda tenant: SimpleNamespace(get_token=lambda scope: issue(f"{tenant}-{scope}"))
    monkeypatch.setitem(sys.modules, "azure.identity", library)
    provider.script("m", calls("find"), "Done.")
    credential = {"type": "azure-identity", "name": "Made", "scope": "all", "tenant": "acme"}
    converse(provider, model(provider, "m", credential=credential), 2)
    assert (bearers(provider), issued) == (["acme-all", "acme-all"], ["acme-all"])
    with pytest.raises(BadInput, match="the credential Other cannot be made"):
        converse(provider, model(provider, "m", credential=credential | {"name": "Other"}))


@pytest.mark.parametrize("key", ["trust_ca_path", "client_certificate"])
def test_a_missing_certificate_is_named(provider, key):
    with pytest.raises(BadInput, match=f"the agent's model: {key}: gone.pem cannot be used"):
        converse(provider, model(provider, "m", **{key: "gone.pem"}))


def test_a_model_that_is_not_needed_may_be_a_placeholder(provider):
    async def ask_judge():
        config = write_config(provider, judge_model=model(provider, "judge", trust_ca_path="gone.pem"))
        async with open_models(read_config(config), ["agent"]) as models:
            with pytest.raises(BadInput, match="trust_ca_path"):
                await models["judge"].complete(models["judge"].start_conversation([], seed=0), lambda usage: None)

    asyncio.run(ask_judge())


SESSION = """
from thinkingbox.common.chat_types import ParallelToolCall, Text, ToolCall
from thinkingbox.common.llm_session_base import LLMSessionBase
from thinkingbox.common.usage_types import Usage

class Session(LLMSessionBase):
    def __init__(self, top, api_key):
        self.top, self.key, self.told = top, api_key, []

    def add_tools(self, tools):
        self.tool = tools[0].name

    def add_messages(self, messages):
        self.told += messages

    async def get_completion(self, conversation=None, update_conversation=True, response_schema=None):
        self.last_usage = Usage(input_tokens=len(self.told), output_tokens=1)
        if not isinstance(self.told[-1], Text):
            return [Text(role="assistant", content=" ".join(message.content for message in self.told))]
        if self.top < 0:
            raise RuntimeError(f"{self.key} is refused")
        return [ParallelToolCall(tool_calls=[ToolCall(name=self.tool, arguments={"$top": self.top})])]
"""


def test_a_custom_session_is_given_each_message_once(provider, monkeypatch, tmp_path):
    Path("own_session.py").write_text(SESSION)
    monkeypatch.syspath_prepend(tmp_path)
    agent = {"type": "custom", "factory": "own_session.Session", "top": 3, "api_key": "hush"}
    first, second = converse(provider, agent, 2)
    assert (first.calls[0].tool, first.calls[0].arguments) == ("find", {"$top": 3})
    assert (second.text, second.tokens.prompt) == ("One. Two. Hello. found", 4)
    with pytest.raises(InfrastructureError, match=r"RuntimeError: \*\*\* is refused"):
        converse(provider, agent | {"top": -1})
    with pytest.raises(BadInput, match=r"the factory own_session\.Other cannot be loaded"):
        converse(provider, agent | {"factory": "own_session.Other"})
