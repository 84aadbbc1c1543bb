"""Test the reading of ThinkingBox's config files, in their present and older forms."""

from pathlib import Path

import pytest

from stategrade.core.errors import BadInput
from stategrade.integrations.thinkingbox.compat.config import AzureCli, ChatModel, read_config
from stategrade.integrations.thinkingbox.compat.setup import describe_differences, extract_setup, mask_config

MODEL = "{type: aoai, deployment: m, endpoint_url: 'http://127.0.0.1:9/chat'}"


def read(text):
    Path("config.yaml").write_text(text)
    return read_config(Path("config.yaml"))


def with_agent(agent):
    return read(f"mcp_proxy: http://127.0.0.1:9\njudge_model: {MODEL}\norchestrator: {{agent_model: {agent}}}")


def test_older_forms_and_anchors_are_read():
    config = read(
        "shared: &shared {deployment: m, account_name: acme, credential: az-cli}\n"
        "mcp_proxy: http://127.0.0.1:9\nmcp_proxy_timeout: 7\n"
        "agent_model: {<<: *shared, type: aoai_responses, api_version: preview}\n"
        "judge_model: *shared\n"
    )
    assert list(config.models) == ["agent", "judge"]
    assert config.mcp_proxy.timeout == 7
    assert config.models["agent"].url == "https://acme.openai.azure.com/openai/responses?api-version=preview"
    assert isinstance(config.judge_model, ChatModel)
    assert config.judge_model.url.endswith("/openai/deployments/m/chat/completions?api-version=2024-10-21")
    assert config.judge_model.credential == AzureCli()


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("{type: aoia}", "orchestrator.agent_model: unknown type 'aoia'; did you mean 'aoai'"),
        ("{deployment: m, account_name: a, temprature: 0}", "unknown key 'temprature'; did you mean 'temperature'"),
        ("{type: aoai, deployment: m}", "give endpoint_url"),
        ("{deployment: m, endpoint_url: 'host/v1?key=hush'}", "endpoint_url: it must be a whole URL"),
        ("{deployment: m, account_name: a, disabled_params: [tools]}", "tools cannot be left out"),
        ("{deployment: m, account_name: a, credential: {type: api_key}}", "credential: unknown type 'api_key'"),
        ("{deployment: m, account_name: a, credential: hush}", "credential: expected a mapping"),
        ('{deployment: m, account_name: a, credential: {api_key: "hush\\nhush"}}', "api_key: it contains characters"),
        ("{type: anthropic, deployment: m, endpoint_url: 'http://h', temperature: 1, top_p: 1}", "not both"),
    ],
)
def test_a_mistake_is_named_and_no_key_is_quoted(agent, message):
    with pytest.raises(BadInput, match=r"^config\.yaml") as refusal:
        with_agent(agent)
    assert message in str(refusal.value)
    assert "hush" not in str(refusal.value)


def test_a_misspelt_role_is_not_taken_for_a_template():
    with pytest.raises(BadInput, match="did you mean 'user_model'"):
        read(f"judge_model: {MODEL}\nagent_model: {MODEL}\nuser_modle: {MODEL}")


@pytest.mark.parametrize(
    "agent",
    [
        "{deployment: m, endpoint_url: 'http://u:hush@h/chat?code=hush', headers: {api-key: hush}}",
        "{deployment: m, account_name: a, credential: {api_key: hush}}",
        "{deployment: m, account_name: a, credential: {name: Secret, scope: s, client_secret: hush}}",
        "{type: custom, factory: a.b, anything: hush, nested: {token: hush}}",
    ],
)
def test_what_is_recorded_holds_no_key(agent):
    config = with_agent(agent)
    assert "hush" not in str([mask_config(config), extract_setup(config)])


def test_a_model_is_the_same_at_another_address_and_not_with_other_settings():
    first = extract_setup(with_agent("{deployment: m, account_name: a, credential: {api_key: one}}"))
    moved = extract_setup(
        with_agent("{deployment: m, account_name: b, credential: az-cli, timeout: 5, temperature: 1.0}")
    )
    cooler = extract_setup(with_agent("{deployment: m, account_name: a, temperature: 0}"))
    assert describe_differences(first, moved) == []
    assert describe_differences(first, cooler) == ["agent.temperature was not set, and is now 0.0"]
