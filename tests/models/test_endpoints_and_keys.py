"""Test each provider's address and key, each role's own settings, and that no key leaks."""

import itertools
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.models.spec import ModelSpec, Settings
from support.command import cli
from support.provider import Provider, Raw, calls, chat, error
from support.suites import LIBRARY, ask_model

KEY = "0f3a9c1e7b5d4f68a2c4e6b8d0f1a3c5"
OTHER_KEY = "77aa88bb99cc00dd11ee22ff33445566"
DONE = "It cannot be renewed again. <DONE>"
AZURE_PATH = "/openai/deployments/m/chat/completions?api-version=2025-04-01-preview"


@pytest.fixture
def second():
    with Provider() as server:
        yield server


def secrets_in(request):
    return {secret for secret in (KEY, OTHER_KEY) if secret in f"{request.headers}{request.path}{request.text}"}


def play(agent, **options):
    (attempt,) = stategrade.run(LIBRARY, agent, **{"k": 1, "tasks": "third-renewal"} | options).attempts()
    return attempt


def run_command(*arguments):
    return cli("run", LIBRARY, "--task", "first-renewal", "--user", "scripted", "--out", "a.run", *arguments)


@pytest.mark.parametrize(
    ("name", "address", "suffix", "variable", "path"),
    [
        ("openai", "OPENAI_BASE_URL", "/v1", "OPENAI_API_KEY", "/v1/responses"),
        ("anthropic", "ANTHROPIC_BASE_URL", "", "ANTHROPIC_API_KEY", "/v1/messages"),
        ("anthropic", "ANTHROPIC_BASE_URL", "/v1/", "ANTHROPIC_AUTH_TOKEN", "/v1/messages"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "/", "AZURE_OPENAI_API_KEY", AZURE_PATH),
        ("azure", "AZURE_OPENAI_ENDPOINT", "/openai/v1/", "AZURE_OPENAI_AD_TOKEN", AZURE_PATH),
        ("azure", "AZURE_OPENAI_ENDPOINT", AZURE_PATH + "2", "AZURE_OPENAI_API_KEY", AZURE_PATH + "2"),
        ("openrouter", "OPENROUTER_BASE_URL", "/api/v1", "OPENROUTER_API_KEY", "/api/v1/chat/completions"),
    ],
)
def test_each_provider_reads_its_usual_variables(provider, monkeypatch, name, address, suffix, variable, path):
    for other in ("OPENAI_API_KEY", "OPENROUTER_API_KEY", "ANTHROPIC_API_KEY"):
        if not other.startswith(name.upper()):
            monkeypatch.setenv(other, OTHER_KEY)
    monkeypatch.setenv(address, provider.origin + suffix)
    monkeypatch.setenv(variable, KEY + "\n")
    provider.script("m", DONE)

    assert play(f"{name}/m", state_only=True).status == "passed"
    (request,) = provider.requests
    assert (request.path, secrets_in(request)) == (path, {KEY})
    if name == "azure":
        header, value = ("api-key", KEY) if variable.endswith("KEY") else ("authorization", f"Bearer {KEY}")
        assert {h: request.headers[h] for h in ("api-key", "authorization") if h in request.headers} == {header: value}


@pytest.mark.parametrize(
    ("host", "url"),
    [("box", "http://box:11434/v1"), ("http://box:1/", "http://box:1/v1"), ("http://box:1/v1", "http://box:1/v1")],
)
def test_ollama_host_may_be_a_host_or_a_url(host, url):
    assert ModelSpec.parse("ollama/m", Settings()).url({"OLLAMA_HOST": host}) == url


def test_ollama_is_sent_no_key_or_header_that_is_meant_for_openai(provider, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", provider.origin.removeprefix("http://"))
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Gateway-Key: {KEY}")
    provider.script("qwen3:8b", DONE)

    assert play("ollama/qwen3:8b", state_only=True).status == "passed"
    assert [(request.path, secrets_in(request)) for request in provider.requests] == [("/v1/chat/completions", set())]


def test_openrouter_is_asked_to_cache_for_anthropics_models_only(provider, monkeypatch):
    monkeypatch.setenv("OPENROUTER_BASE_URL", provider.url)
    for model in ("anthropic/m", "qwen/m:free"):
        provider.script(model, DONE)
        play(f"openrouter/{model}", state_only=True)

    assert [request.body.get("cache_control") for request in provider.requests] == [{"type": "ephemeral"}, None]


def sign_in_with(monkeypatch, fetch):
    """Install a fake azure-identity, whose tokens have already expired."""
    credential = SimpleNamespace(get_token=lambda scope: SimpleNamespace(token=fetch(), expires_on=0))
    monkeypatch.setitem(sys.modules, "azure.identity", SimpleNamespace(DefaultAzureCredential=lambda: credential))


def test_azure_sign_in_renews_its_token(provider, monkeypatch):
    sign_in_with(monkeypatch, map("token{}".format, itertools.count()).__next__)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.origin)
    provider.script("m", "Which card?", DONE)

    play("azure/m", user="scripted", state_only=True, settings={"agent.api": "responses"})

    assert [request.headers["authorization"] for request in provider.requests] == ["Bearer token0", "Bearer token1"]
    assert provider.requests[0].path.startswith("/openai/responses?api-version=")


def test_a_failed_azure_sign_in_stops_the_run(provider, monkeypatch):
    sign_in_with(monkeypatch, lambda: {}["no account"])
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.origin)

    result = run_command("--agent", "azure/m")

    assert (result.code, provider.requests) == (2, [])
    assert "az login" in result.err


@pytest.mark.parametrize(
    ("name", "variable"),
    [("openai", "OPENAI_API_KEY"), ("anthropic", "ANTHROPIC_API_KEY"), ("openrouter", "OPENROUTER_API_KEY")],
)
def test_a_missing_key_is_named(name, variable):
    with pytest.raises(BadInput, match=variable):
        ModelSpec.parse(f"{name}/m", Settings()).find_endpoint()


def test_azure_names_the_missing_variable(provider, monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    assert "AZURE_OPENAI_ENDPOINT" in run_command("--agent", "azure/m").err
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.origin)
    assert "AZURE_OPENAI_API_KEY" in run_command("--agent", "azure/m").err
    assert not Path("a.run").exists()


def test_one_local_server_plays_every_role_with_no_key(provider):
    provider.script("local", "Which card?", "L-1001.", DONE, "Yes")

    attempt = play("openai/local", base_url=provider.url + "/chat/completions", settings={"agent.temperature": "0.9"})

    assert attempt.status == "passed"
    assert [usage.role for usage in attempt.usage] == ["agent", "user", "agent", "judge"]
    assert [request.body["temperature"] for request in provider.requests] == [0.9, 0.3, 0.9, 0]
    assert {request.path for request in provider.requests} == {"/v1/chat/completions"}


def test_each_role_has_its_own_server_key_settings_and_usage(provider, second, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("JUDGE_KEY", OTHER_KEY)
    provider.script("a", chat("Which card?", usage=(11, 1)), chat(DONE, usage=(12, 1)))
    second.script("u", chat("L-1001.", usage=(21, 1)))
    second.script("j", "Yes")
    settings = {
        "agent.max_tokens": "64",
        "user.base_url": second.url + "?tenant=blue",
        "user.extra.chat_template_kwargs.enable_thinking": "false",
        "judge.base_url": second.origin,
        "judge.api_key_env": "JUDGE_KEY",
        "judge.extra.temperature": "null",
    }

    attempt = play("openai/a", user="openai/u", judge="anthropic/j", base_url=provider.url, settings=settings)

    (agent, _), (user, judge) = provider.requests, second.requests
    assert attempt.status == "passed"
    assert [secrets_in(request) for request in (agent, user, judge)] == [{KEY}, set(), {OTHER_KEY}]
    assert (agent.body["max_tokens"], user.body.get("max_tokens")) == (64, None)
    assert user.body["chat_template_kwargs"] == {"enable_thinking": False}
    assert user.path == "/v1/chat/completions?tenant=blue"
    assert "temperature" not in judge.body
    assert [(u.role, u.tokens.input) for u in attempt.usage] == [
        ("agent", 11),
        ("user", 21),
        ("agent", 12),
        ("judge", 100),
    ]


def test_a_role_with_its_own_server_does_not_inherit_the_agents_key(provider, second, monkeypatch):
    monkeypatch.setenv("AGENT_KEY", KEY)
    provider.script("m", DONE)
    second.script("m", error(401, "no key"))
    settings = {"agent.base_url": provider.url, "agent.api_key_env": "AGENT_KEY", "judge.base_url": second.url}

    with pytest.raises(BadInput, match=r"sent no key.*--set judge\.api_key_env=VARIABLE"):
        play("openai/m", settings=settings)
    assert [secrets_in(request) for request in provider.requests + second.requests] == [{KEY}, set()]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), 2),
        (error(400, "Incorrect token sk-proj-****1a3c5"), 3),
        (Raw("<html>" + "x" * 580 + KEY, 502), 3),
        (Raw({"echo": "x" * 500 + KEY}), 3),
        (DONE, 0),
    ],
)
def test_a_key_is_in_no_file_and_no_message(provider, monkeypatch, reply, code):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    provider.script("m", calls("renew_loan", loan_id=7), reply)

    result = run_command("--agent", "openai/m", "--base-url", provider.url, "-k", "1")

    assert result.code == code
    readers = [cli("export", "a.run"), cli("report", "a.run", "--json"), cli("show", "a.run", "first-renewal", "0")]
    stored = [path.read_bytes().decode("latin-1") for path in Path().glob("a.run*")]
    for text in [*stored, *(shown.out + shown.err for shown in (result, *readers))]:
        assert KEY[:10] not in text
        assert KEY[-5:] not in text


def test_a_secret_in_the_address_is_not_stored_or_shown(provider):
    provider.script("m", error(500, f"refused {KEY} and {OTHER_KEY}"))
    url = provider.url.replace("//", f"//me:{KEY}@") + f"?key={OTHER_KEY}"

    result = run_command("--agent", "openai/m", "--base-url", url, "-k", "1")

    assert result.code == 3
    for secret in (KEY, OTHER_KEY):
        assert secret not in result.out + result.err + Path("a.run").read_bytes().decode("latin-1")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("agent.temprature=0", "did you mean 'temperature'"),
        ("users.temperature=0", "did you mean 'user'"),
        ("agent.temperature=hot", "agent.temperature"),
        ("user.max_turns=3", "only the agent"),
        ("agent.extra.stream=true", "other than"),
        ("agent.base_url=localhost:8000", "http://"),
        ("agent.prompt=nowhere.md", "nowhere.md"),
        (f"agent.api_key={KEY}", "api_key_env"),
        (f"agent.api_key_env={KEY}", "is not set"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_request(provider, setting, words):
    result = run_command("--agent", "openai/m", "--base-url", provider.url, "--set", setting)

    assert (result.code, provider.requests) == (2, [])
    assert words in result.err
    assert KEY not in result.err


def test_a_seed_that_the_api_cannot_take_is_refused(provider):
    with pytest.raises(BadInput, match="seed"):
        ask_model(provider, settings={"agent.api": "responses", "agent.seed": 1})


def test_repeats_are_real_requests_with_seeds_of_their_own(provider):
    outcomes = [[calls("renew_loan", loan_id=7), DONE], [DONE]]
    provider.script("m", *(reply for number in range(5) for reply in outcomes[number % 2]))

    run_command("--agent", "openai/m", "--base-url", provider.url, "-k", "5", "-j", "1", "--set", "agent.seed=1")

    assert [line["status"] for line in cli("export", "a.run").lines] == ["passed", "failed"] * 2 + ["passed"]
    assert len({request.body["seed"] for request in provider.requests}) == 5
