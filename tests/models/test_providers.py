"""Test what is particular to each provider: sign-in, routes, prices, stop reasons and errors."""

import gzip
import json
import socket
import socketserver
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.secrets import drop_secret_variables
from stategrade.models.errors import ProviderError
from stategrade.models.model import ContextOverflow, UnreadableCall
from stategrade.models.prices import find_list_price
from stategrade.models.spec import ModelSpec, Settings
from support.command import cli
from support.provider import MODELS, Raw, access_token, chat, converse, error, message, reasoned_call, response
from support.provider_rules import PAUSED
from support.suites import LIBRARY, ask_model

DONE = "Renewed. <DONE>"
SECRET = "wJalrXUtnFEMI0K7MDENG1bPxRfiCYmadeUpKEY2"
NOVA, CLAUDE_ON_BEDROCK = "bedrock/us.amazon.nova-pro-v1:0", "bedrock/us.anthropic.claude-opus-5-5"
VERTEX_PATH = "/v1/projects/shop/locations/global"


def renew(request):
    return reasoned_call(request, "renew_loan", {"loan_id": 7})


def script(provider, name, *replies):
    provider.script(name.partition("/")[2], *replies)


@pytest.mark.parametrize("name", MODELS)
def test_each_provider_passes_a_task_with_its_signed_reasoning_sent_back(everywhere, name):
    script(everywhere, name, renew, DONE)

    attempt = ask_model(everywhere, agent=name, base_url=None)

    assert (attempt.status, len(everywhere.requests)) == ("passed", 2)
    assert (attempt.cost_usd is None) == name.startswith("ollama/")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("gemini/gemini-3.8-flash", "/v1beta/openai/chat/completions"),
        (CLAUDE_ON_BEDROCK, "/model/us.anthropic.claude-opus-5-5/invoke"),
        ("bedrock/arn:aws:bedrock:eu-west-1:1:profile/x", "/model/arn:aws:bedrock:eu-west-1:1:profile%2Fx/converse"),
        ("vertex/claude-opus-4-5@2025", f"{VERTEX_PATH}/publishers/anthropic/models/claude-opus-4-5@2025:rawPredict"),
        ("vertex/meta/llama-4-scout-maas", f"{VERTEX_PATH}/endpoints/openapi/chat/completions"),
    ],
)
def test_the_route_and_the_bearer_token(everywhere, talk, name, path):
    script(everywhere, name, DONE)

    talk(name)

    assert [(each.path, each.headers["authorization"]) for each in everywhere.requests] == [(path, "Bearer made-up")]


@pytest.mark.parametrize(
    ("name", "variables", "url"),
    [
        (NOVA, {"AWS_DEFAULT_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("vertex/m", {}, "https://aiplatform.googleapis.com"),
        ("vertex/m", {"GOOGLE_CLOUD_LOCATION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com"),
        ("vertex/claude-opus-5", {"CLOUD_ML_REGION": "eu"}, "https://aiplatform.eu.rep.googleapis.com"),
        ("gemini/m", {}, "https://generativelanguage.googleapis.com/v1beta/openai"),
    ],
)
def test_the_default_address_follows_the_region(name, variables, url):
    assert ModelSpec.parse(name, Settings()).url(variables) == url


@pytest.mark.parametrize(
    ("name", "variables", "remedy"),
    [
        ("gemini/m", {}, "GEMINI_API_KEY"),
        (NOVA, {}, "AWS_REGION"),
        (NOVA, {"AWS_REGION": "example.test/"}, "AWS_REGION does not hold"),
        (NOVA, {"AWS_REGION": "us-east-1"}, "AWS_BEARER_TOKEN_BEDROCK"),
        (NOVA, {"AWS_REGION": "us-east-1", "AWS_PROFILE": "typo"}, "typo"),
        ("vertex/m", {}, "gcloud auth application-default login"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, name, variables, remedy):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)

    with pytest.raises(BadInput, match=f"{name}.*{remedy}"):
        ModelSpec.parse(name, Settings()).find_endpoint()


@pytest.mark.parametrize(("name", "module"), [(NOVA, "botocore.session"), ("vertex/m", "google.auth")])
def test_a_missing_extra_is_named(monkeypatch, name, module):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(BadInput, match=rf"stategrade\[{name.partition('/')[0]}\]"):
        ModelSpec.parse(name, Settings()).find_endpoint()


@pytest.mark.parametrize("name", [NOVA, CLAUDE_ON_BEDROCK])
def test_bedrock_signs_what_it_sends_with_a_profiles_credentials(everywhere, talk, monkeypatch, name):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    Path("aws").write_text(f"[profile p]\nregion=eu-west-1\naws_access_key_id=MADEUP\naws_secret_access_key={SECRET}")
    monkeypatch.setenv("AWS_CONFIG_FILE", "aws")
    monkeypatch.setenv("AWS_PROFILE", "p")
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    script(everywhere, name, Raw({"message": f"The signature made with {SECRET} does not match."}, 403))

    with pytest.raises(BadInput, match=r"made with \*\*\* does not match"):
        talk(name)

    (sent,) = everywhere.requests
    received = AWSRequest("POST", everywhere.origin + sent.path, {"X-Amz-Date": sent.headers["x-amz-date"]}, sent.raw)
    received.context["timestamp"] = sent.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("MADEUP", SECRET), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(received, signer.canonical_request(received)), received)
    assert sent.headers["authorization"].endswith(f"Signature={signature}")


def test_vertex_renews_a_refused_token_and_keeps_it(everywhere, talk):
    async def twice(ask, conversation):
        return await ask(), await ask()

    everywhere.tokens = [access_token(name) for name in ("first", "second", "third")]
    everywhere.script("gemini-3.8-flash", error(401, "Request had invalid authentication credentials."), DONE)

    talk("vertex/gemini-3.8-flash", twice)

    assert [each.headers["authorization"].split()[1] for each in everywhere.requests] == ["first", "second", "second"]
    assert everywhere.requests[0].body["model"] == "google/gemini-3.8-flash"


def test_a_failed_google_sign_in_stops_the_run(everywhere, talk):
    everywhere.tokens = [Raw({"error": "invalid_grant", "error_description": "expired"}, 400)]

    with pytest.raises(BadInput, match=r"gcloud auth.*invalid_grant"):
        talk("vertex/gemini-3.8-flash")


@pytest.mark.parametrize("variable", ["GEMINI_API_KEY", "GOOGLE_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"])
def test_the_key_variables_are_secrets(variable):
    assert not drop_secret_variables({variable: "1"})


# OpenAI's newer models


@pytest.mark.parametrize(
    ("model", "settings", "api"),
    [
        ("gpt-4o", {}, "chat"),
        ("gpt-5.4", {}, "chat"),
        ("gpt-5.4", {"reasoning_effort": "medium"}, "responses"),
        ("gpt-6-astra", {}, "responses"),
        ("gpt-5.6", {"reasoning_effort": "none"}, "chat"),
    ],
)
def test_azure_uses_responses_for_tools_with_reasoning(model, settings, api):
    assert ModelSpec.parse(f"azure/{model}", Settings(**settings)).api == api


def test_a_deployment_whose_name_hides_such_a_model_moves_to_responses(everywhere):
    refusal = error(400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead.")
    everywhere.script("support", refusal, "Which card?", renew, DONE)

    assert ask_model(everywhere, agent="azure/support").status == "passed"
    assert [request.route for request in everywhere.requests] == ["completions", *["responses"] * 3]

    everywhere.script("support", refusal)
    with pytest.raises(BadInput, match=r"--set agent\.api=responses"):
        ask_model(everywhere, agent="azure/support", settings={"agent.api": "chat"})


@pytest.mark.parametrize(("model", "marks"), [("gpt-5.4", 0), ("gpt-5.6", 2), ("gpt-6-astra", 2)])
def test_the_shared_prefix_ends_in_a_breakpoint_since_gpt_5_6(everywhere, talk, model, marks):
    everywhere.script(model, DONE)

    talk(f"openai/{model}", system=["Help.", "The policy."])

    assert [request.text.count("prompt_cache_breakpoint") for request in everywhere.requests] == [marks]


def test_a_refused_breakpoint_is_left_out(everywhere, talk):
    everywhere.script("gpt-5.6-terra", error(400, "prompt_cache_breakpoint is not supported on this model"), DONE)

    talk("openai/gpt-5.6-terra")

    assert ["prompt_cache_breakpoint" in request.text for request in everywhere.requests] == [True, False]


def test_a_gateway_to_gpt_5_gets_the_limit_under_its_newer_name(provider, talk):
    provider.script("gpt-5", DONE)

    talk("openai/gpt-5", base_url=provider.url, max_tokens=64)

    assert provider.requests[-1].body["max_completion_tokens"] == 64


# Stop reasons


@pytest.mark.parametrize(
    ("name", "reply", "raised"),
    [
        ("anthropic/m", message("I", stop="model_context_window_exceeded"), ContextOverflow),
        ("anthropic/m", message("I", stop="schema_enforcement_failed"), UnreadableCall),
        ("gemini/m", chat(None, finish="function_call_filter: MALFORMED_FUNCTION_CALL"), UnreadableCall),
        ("gemini/m", chat("", finish="SAFETY"), InfrastructureError),
        ("openai/m", error(429, "Rate limit reached on tokens per day (TPD). Please try again in 19m20.3s."), BadInput),
        (NOVA, converse("I", stop="malformed_tool_use"), UnreadableCall),
        (NOVA, Raw({"message": "Model produced invalid sequence as part of ToolUse."}, 424), UnreadableCall),
        (NOVA, converse("Sorry.", stop="guardrail_intervened"), InfrastructureError),
        (NOVA, Raw({"message": "Input is too long for requested model."}, 400), ContextOverflow),
        (NOVA, Raw({"message": "The provided model identifier is invalid."}, 400), BadInput),
    ],
)
def test_a_reply_that_did_not_end_by_itself_is_never_taken_as_one(everywhere, talk, name, reply, raised):
    script(everywhere, name, reply)

    with pytest.raises(raised) as caught:
        talk(name)
    assert (caught.type, len(everywhere.requests)) == (raised, 1)


def unfinished(text):
    return Raw({"choices": [{"message": {"content": text}, "finish_reason": None}]})


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("openrouter/m", unfinished("")),
        ("ollama/m", unfinished("I will")),
        ("openai/m", response(status="incomplete", incomplete_details={"reason": "reasoning_deadline_exceeded"})),
    ],
)
def test_a_reply_that_the_server_broke_off_is_the_providers_failure(everywhere, talk, name, reply):
    everywhere.script("m", reply)

    with pytest.raises(InfrastructureError, match="stopped before the end"):
        talk(name, retries=0)


def test_an_answer_needs_no_finish_reason_and_its_thought_is_hidden(provider, talk):
    provider.script("m", unfinished("<thought>Hm.</thought>Done."))

    reply = talk("openai/m", base_url=provider.url)

    assert (reply.text, reply.reasoning) == ("Done.", "Hm.")


def test_a_reply_that_was_withheld_is_still_counted(everywhere, talk):
    everywhere.script("claude-haiku-4-5", message("I", stop="refusal"))

    with pytest.raises(InfrastructureError):
        talk("anthropic/claude-haiku-4-5")
    assert [(usage.tokens.output, usage.cost_usd > 0) for usage in talk.usage] == [(10, True)]


def test_a_paused_reply_is_sent_back_and_continued(everywhere, talk):
    everywhere.script("m", message(PAUSED, stop="pause_turn"), DONE)

    assert talk("anthropic/m").text == f"{PAUSED}\n\n{DONE}"
    assert everywhere.requests[1].body["messages"][-1]["role"] == "assistant"


def test_gemini_may_spend_all_its_tokens_on_reasoning(everywhere, talk):
    everywhere.script("m", Raw({"choices": [{"finish_reason": "length"}]}))

    reply = talk("gemini/m")

    assert (reply.is_empty, reply.cut_off) == (True, True)


# Limits and delays


def exhausted(text, *details):
    return Raw([{"error": {"code": 429, "message": text, "status": "RESOURCE_EXHAUSTED", "details": details}}], 429)


PER_MINUTE = "You exceeded your current quota, please check your plan and billing details."


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("anthropic/m", error(400, "You have reached your specified API usage limits.", type="invalid_request_error")),
        ("anthropic/m", error(400, "You have reached your specified workspace API usage limits.")),
        ("anthropic/m", error(429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"})),
        ("anthropic/m", error(429, type="rate_limit_error", error_code="contract_spend_limit_reached")),
        ("gemini/m", exhausted("Your project has exceeded its monthly spending cap.")),
        ("gemini/m", exhausted(PER_MINUTE, {"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]})),
        (NOVA, Raw({"message": "Too many tokens per day, please wait before trying again."}, 429)),
    ],
)
def test_a_spending_limit_stops_the_run(everywhere, name, refusal):
    script(everywhere, name, refusal)

    result = cli("run", LIBRARY, "--agent", name, "--user", "scripted", "--state-only", "-j", 1, "--out", "a.run")

    assert (result.code, len(everywhere.requests)) == (2, 1)
    assert "limit on spending" in result.err


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (exhausted(PER_MINUTE, {"violations": [{"quotaId": "RequestsPerMinute"}]}, {"retryDelay": "38s"}), 38),
        (exhausted("Please retry in 21.5s."), 21.5),
        (error(429, "Rate limit reached. Please try again in 1m2.5s."), 62.5),
        (error(429, "Please try again in 120ms."), 0.12),
        (error(429, "Please retry after 7 seconds."), 7),
        (error(429, metadata={"retry_after_seconds": 3}), 3),
        (exhausted("Later.", {"retryDelay": "soon"}), None),
    ],
)
def test_a_delay_in_the_body_is_read(reply, seconds):
    found = ProviderError.from_body(429, json.loads(json.dumps(reply.body)))

    assert (found.kind, found.retry_after) == ("transient", seconds)


# Prices


@pytest.mark.parametrize(
    ("billed", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
    ],
)
def test_what_openrouter_billed_is_the_cost(everywhere, talk, billed, cost):
    everywhere.script("openai/gpt-4o", chat(DONE, usage={"prompt_tokens": 9, "completion_tokens": 1} | billed))

    talk("openrouter/openai/gpt-4o")

    assert [usage.cost_usd for usage in talk.usage] == [cost]


@pytest.mark.parametrize(
    ("model", "has_price"),
    [("gpt-oss-20b", False), ("gemma-3", False), ("gemini-2.5-pro", True), ("claude-opus-5", True), ("gpt-4o", True)],
)
def test_on_an_unknown_server_only_a_closed_model_has_a_list_price(provider, talk, model, has_price):
    provider.script(model, DONE)

    talk(f"openai/{model}", base_url=provider.url)

    assert (talk.usage[0].cost_usd is not None) == has_price


def test_a_known_host_has_its_own_prices():
    assert find_list_price("openai", "openai/gpt-oss-20b", "https://api.groq.com/openai/v1")[0] == "groq"


# The way to the server


def test_a_gateway_that_always_compresses_works_for_many_requests(provider, talk):
    async def often(ask, conversation):
        return {(await ask()).text for _ in range(60)}

    provider.script("m", Raw(gzip.compress(json.dumps(chat(DONE).body).encode()), headers={"Content-Encoding": "gzip"}))

    assert talk("openai/m", often, base_url=provider.url, retries=0) == {DONE}


class Socks(socketserver.StreamRequestHandler):
    """This is a SOCKS5 proxy that leads every connection to the mock."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\x05\x00")
        self.server.ports.append(int.from_bytes(self.rfile.read(10)[-2:]))
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        with socket.create_connection(self.server.mock) as mock:
            threading.Thread(target=self.copy, args=(mock, self.request), daemon=True).start()
            self.copy(self.request, mock)

    def copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("no_proxy", "http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("name", ["openai/m", NOVA])
def test_a_socks_proxy_is_used(everywhere, talk, monkeypatch, no_proxies, name):
    script(everywhere, name, DONE)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.mock, proxy.ports = everywhere.server_address, []
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")

        assert (talk(name).text, proxy.ports) == (DONE, [everywhere.server_port])


def test_a_proxy_of_an_unknown_kind_is_named_without_its_password(everywhere, talk, monkeypatch, no_proxies):
    monkeypatch.setenv("ALL_PROXY", f"socks4://me:{SECRET}@127.0.0.1:{everywhere.server_port}")

    with pytest.raises(BadInput, match="ALL_PROXY") as caught:
        talk("openai/m")
    assert SECRET not in str(caught.value)
