"""The models of a ThinkingBox run, which only the metadata file beside its results names."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.suites.document import Document

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Models:
    agent: str | None = None
    user: str | None = None
    judge: str | None = None
    anthropic: bool = False  # whether the agent's tokens are counted in Anthropic's way


def models_beside(results: Path) -> Models:
    """That file also holds API keys, so nothing but these names is taken from it, not even for a message."""
    path = results.with_name(f"{results.stem}_run_metadata.yaml")
    if not path.is_file():
        return Models()
    try:
        setup = _at(Document(path).data, "setup_config")
    except BadInput:
        logger.warning("%s: cannot be read as YAML, so the models are unknown", path)
        return Models()
    agent = _at(setup, "orchestrator", "agent_model") or _at(setup, "agent_model")
    names = (_at(model, "deployment") for model in (agent, _at(setup, "user_model"), _at(setup, "judge_model")))
    agent_name, user, judge = (str(name) if isinstance(name, str) else None for name in names)
    return Models(agent_name, user, judge, anthropic=_at(agent, "type") == "anthropic")


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
