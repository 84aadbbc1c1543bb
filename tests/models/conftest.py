import asyncio

import pytest

from stategrade.models.model import Model
from stategrade.models.spec import ModelSpec, Settings


@pytest.fixture
def everywhere(provider, monkeypatch, tmp_path):
    """Lead every provider to the mock, and return the mock."""
    for name, value in provider.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    return provider


@pytest.fixture
def talk():
    """Return a function that runs `steps(ask, conversation)` with a model, outside any run."""

    def run(name, steps=None, *, tools=(), system=("Help.",), **settings):
        async def play():
            model = Model(ModelSpec.parse(name, Settings(**settings)), "agent")
            conversation = model.start_conversation(system, tools, seed=0)
            conversation.add_user("Hello.")
            try:
                if steps is None:
                    return await model.complete(conversation, run.usage.append)
                return await steps(lambda: model.complete(conversation, run.usage.append), conversation)
            finally:
                await model.close()

        return asyncio.run(play())

    run.usage = []
    return run
