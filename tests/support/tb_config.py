"""ThinkingBox config files whose models are a mock provider's."""

from pathlib import Path

import yaml

KEY = "made-up-key-0123456789"
ROUTES = {"aoai": "chat/completions", "aoai_responses": "responses", "anthropic": "messages"}


def model(provider, deployment, type="aoai", **more):
    url, credential = f"{provider.url}/{ROUTES[type]}", {"type": "api-key", "api_key": KEY}
    return {"type": type, "deployment": deployment, "endpoint_url": url, "credential": credential, **more}


def write_config(provider, agent=None, name="config.yaml", **more):
    config = {
        "mcp_proxy": {"endpoint_url": provider.origin},
        "orchestrator": {"type": "thinkingbox", "agent_model": agent or model(provider, "agent")},
        "user_model": model(provider, "user"),
        "judge_model": model(provider, "judge"),
        **more,
    }
    Path(name).write_text(yaml.safe_dump(config))
    return Path(name)
