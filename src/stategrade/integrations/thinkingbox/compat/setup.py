"""Record the setup of a `tb infer` run, and compare it with the setup of earlier results."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.secrets import MASK, mentions_secret
from stategrade.integrations.thinkingbox.compat.config import (
    CONNECTION_KEYS,
    Config,
    CustomModel,
    ModelConfig,
    parse_config,
)
from stategrade.models.spec import strip_credentials

_NAMES_A_MODEL = re.compile(r"type|factory|deployment|model(_?name|_?id)?")
_NAMES_A_CONNECTION = re.compile(r"header|url|endpoint|host|port|timeout")
_PUBLIC_IN_A_CREDENTIAL = ("type", "name", "scope", "resource", "duration")

Setup = dict[str, Any]  # flat, as in {"agent.deployment": "gpt-5"}


def metadata_path(results: Path) -> Path:
    """Return the path of the metadata file that belongs to a result file."""
    return results.with_name(f"{results.stem}_run_metadata.yaml")


def mask_config(config: Config) -> dict[str, Any]:
    """Return the config in the shape of its file, with its secrets masked."""
    return {
        **config.model_dump(mode="json", include={"judge_type", "user_can_end_conversation"}),
        "mcp_proxy": _mask_secrets(config.mcp_proxy),
        "orchestrator": {
            "type": config.orchestrator.type,
            "agent_model": _mask_secrets(config.orchestrator.agent_model),
        },
        "user_model": _mask_secrets(config.user_model) if config.user_model else None,
        "judge_model": _mask_secrets(config.judge_model),
    }


def _mask_secrets(part: BaseModel) -> dict[str, Any]:
    values = part.model_dump(mode="json")
    if isinstance(part, CustomModel):  # any string argument of its factory may be a key
        return {name: value if _is_public_argument(name, value) else MASK for name, value in values.items()}
    if credential := values["credential"]:
        values["credential"] = {k: v if k in _PUBLIC_IN_A_CREDENTIAL else MASK for k, v in credential.items()}
    values["headers"] = values["headers"] and dict.fromkeys(values["headers"], MASK)
    values["endpoint_url"] = values["endpoint_url"] and strip_credentials(values["endpoint_url"])
    return values


def _names_connection(name: str) -> bool:
    return (mentions_secret(name) and not name.endswith("tokens")) or bool(_NAMES_A_CONNECTION.search(name.lower()))


def _is_public_argument(name: str, value: object) -> bool:
    is_plain = value is None or isinstance(value, int | float)
    return bool(_NAMES_A_MODEL.fullmatch(name)) or (is_plain and not _names_connection(name))


def find_secret_arguments(model: CustomModel) -> list[str]:
    """Return the values of a custom model's arguments whose names mark them as secret."""
    named = (model.model_extra or {}).items()
    return [value for name, value in named if isinstance(value, str) and value and mentions_secret(name)]


def extract_setup(config: Config) -> Setup:
    """Return every setting that affects a conversation or its verdict. Connection settings are left out."""
    setup = {
        f"{role}.{key}": value for role, model in config.models.items() for key, value in _behaviour_settings(model)
    }
    setup |= config.model_dump(include={"judge_type", "user_can_end_conversation"}, exclude_defaults=True)
    return setup | config.mcp_proxy.model_dump(include={"always_json_output"}, exclude_defaults=True)


def _behaviour_settings(model: ModelConfig) -> Iterator[tuple[str, Any]]:
    """Yield the settings of a model that affect its answers. A value that may be secret is replaced by a digest."""
    yield "type", model.type
    for name, value in model.model_dump(mode="json", exclude_defaults=True).items():
        if not isinstance(model, CustomModel):
            if name not in CONNECTION_KEYS:
                yield name, value
        elif _is_public_argument(name, value):
            yield name, value
        elif not _names_connection(name):
            yield name, digest(value)


def read_setup(results: Path) -> Setup | None:
    """Read the setup of results that ThinkingBox wrote, or return None.

    Its metadata file holds API keys, so no error message may quote it.
    """
    try:
        document = YamlDocument(metadata_path(results), typed=True)
        return extract_setup(parse_config(document, document.data["setup_config"], ("setup_config",)))
    except (BadInput, LookupError, TypeError, AttributeError):
        return None


def describe_differences(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe each setting that differs between two setups."""
    found = []
    for name in {**earlier, **now}:
        if (was := earlier.get(name, "not set")) != (current := now.get(name, "not set")):
            is_digest = re.fullmatch("[0-9a-f]{16}", str(was))
            found.append(f"{name} has changed" if is_digest else f"{name} was {was}, and is now {current}")
    return found
