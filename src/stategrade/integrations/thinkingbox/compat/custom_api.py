"""Provide the classes, other than the messages, that a `type: custom` model imports from `thinkingbox`."""

import sys
from types import ModuleType

from pydantic import BaseModel

from stategrade.integrations.thinkingbox.provided.modules import PACKAGE, install_modules


class InputTokensDetails(BaseModel):
    cached_tokens: int = 0


class OutputTokensDetails(BaseModel):
    reasoning_tokens: int = 0


class Usage(BaseModel):
    input_tokens: int = 0
    input_tokens_details: InputTokensDetails = InputTokensDetails()
    output_tokens: int = 0
    output_tokens_details: OutputTokensDetails = OutputTokensDetails()
    total_tokens: int | None = None


class LLMSessionBase:
    """This is the base of a custom session. stategrade calls its `add_tools`, `add_messages` and `get_completion`."""

    last_usage: Usage | None = None


def provide_session_modules() -> None:
    """Make these classes importable under their names in ThinkingBox."""
    install_modules()
    contents: dict[str, list[type]] = {
        "llm_session_base": [LLMSessionBase],
        "usage_types": [Usage, InputTokensDetails, OutputTokensDetails],
    }
    for name, classes in contents.items():
        module = sys.modules.setdefault(f"{PACKAGE}.common.{name}", ModuleType(f"{PACKAGE}.common.{name}"))
        vars(module).update({provided.__name__: provided for provided in classes})
        setattr(sys.modules[f"{PACKAGE}.common"], name, module)
