"""Run `--agent hf:MODEL`: a Hugging Face model in this process, with the template and parsing that training uses."""

import hashlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

from stategrade.agents.base import AgentAdapter
from stategrade.agents.local.extra import require_train_extra
from stategrade.agents.local.token_loop import LocalSettings, TokenLoop, Trajectory
from stategrade.core.attempt import SettingInForce
from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.prompts import read_prompt
from stategrade.episode.state import AttemptState

HF_PREFIX = "hf:"
DEFAULT_JOBS = 64  # a batch of 64 costs little more than a batch of 8
_SAMPLES, _SAMPLE_SIZE = 256, 4096


class LocalAgent(AgentAdapter):
    may_run_in_workers = False
    jobs = DEFAULT_JOBS

    def __init__(self, model: str, settings: LocalSettings) -> None:
        self._model, self._settings = resolve_model(model), settings
        self.name = f"{HF_PREFIX}{model}"
        require_train_extra(f"the agent {self.name}")

    @cached_property
    def identity(self) -> Mapping[str, str]:
        settings = {f"agent.{key}": str(value) for key, value in self._settings.model_dump().items()}
        prompt = digest(read_prompt("agent", self._settings.prompt))
        return {"agent": self.name, **settings, "agent.prompt": prompt, "agent's weights": digest_weights(self._model)}

    @property
    def settings_in_force(self) -> Mapping[str, SettingInForce]:
        given = self._settings.model_fields_set
        values = self._settings.model_dump(exclude={"prompt"}, exclude_none=True)
        return {
            name: SettingInForce(value, "user" if name in given else "stategrade") for name, value in values.items()
        }

    def system_messages(self, task: Task) -> list[str]:
        return self._settings.system_messages(task)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        from stategrade.agents.local.sampler import Sampler
        from stategrade.agents.local.weights import load_model

        local = load_model(self._model)
        self._loop = TokenLoop(local.chat, self._settings, local.context)
        self._sampler = Sampler(local, self._settings.temperature)
        try:
            yield
        finally:
            del self._sampler

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        with self._sampler.stream(episode.seed) as generate:
            await self._loop.play(task, episode, state, generate, Trajectory())


def resolve_model(name: str) -> str:
    """Return a model's folder or its name on the Hub. A name that can only be a path is never sent to the Hub."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        return str(path)
    inside_a_folder = "/" in name and path.parent.is_dir()
    if not name or path.exists() or inside_a_folder or name.startswith((".", "~", "/")) or name.count("/") > 1:
        raise BadInput(f"the model {name!r} is neither a folder nor a name on the Hugging Face Hub, as in OWNER/NAME")
    return name


def digest_weights(model: str) -> str:
    """Digest samples from all through a folder's weights. A model on the Hub is identified by its name alone."""
    sha256 = hashlib.sha256()
    for file in sorted(Path(model).glob("*.safetensors")):
        with file.open("rb") as weights:
            for number in range(_SAMPLES):
                weights.seek(file.stat().st_size * number // _SAMPLES)
                sha256.update(weights.read(_SAMPLE_SIZE))
    return sha256.hexdigest()[:16]
