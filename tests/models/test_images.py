"""Test how a tool's images reach a model in each wire format, and what happens if it refuses them."""

import asyncio
import json

import pytest

from stategrade.core.content import Content
from stategrade.core.protocols import ToolResult
from stategrade.models.model import Model
from stategrade.models.spec import ModelSpec, Settings
from support.provider import error

URL = "data:image/png;base64,aW1hZ2U="
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": URL}},
    "responses": {"type": "input_image", "image_url": URL},
    "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aW1hZ2U="}},
}
CONTENT = Content(
    (
        {"type": "text", "text": "before"},
        {"type": "image", "mimeType": "image/png", "data": "aW1hZ2U="},
        {"type": "image", "mimeType": "image/tiff", "data": "dGlmZg=="},
    )
)


def send_result(provider, api):
    settings = Settings(base_url=provider.url, **({} if api == "messages" else {"api": api}))
    model = Model(ModelSpec("anthropic" if api == "messages" else "openai", "agent", settings), "agent")
    conversation = model.start_conversation([], seed=0)
    conversation.add_user("Look.")
    call = conversation.read_call("call_1", "look", "{}", unfinished=False)
    conversation.add_calls([call])
    conversation.show_results([(call, ToolResult(CONTENT.text, content=CONTENT))])

    async def ask():
        try:
            return (await model.complete(conversation, lambda usage: None)).text
        finally:
            await model.close()

    return asyncio.run(ask())


@pytest.mark.parametrize("api", IMAGES)
def test_an_image_is_sent_and_a_model_that_refuses_it_gets_a_note(provider, api):
    provider.script("agent", error(400, "This model does not support image input"), "Fine.")
    assert send_result(provider, api) == "Fine."
    first, second = (request.text for request in provider.requests)
    assert first.index("before") < first.index(json.dumps(IMAGES[api]))
    assert "[image: image/tiff, 4 bytes] (It cannot be shown to you.)" in first
    assert "aW1hZ2U" not in second
    assert "[image: image/png, 5 bytes] (It cannot be shown to you.)" in second
