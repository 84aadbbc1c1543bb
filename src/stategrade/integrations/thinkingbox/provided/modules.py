"""Puts what is provided under ThinkingBox's module names."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.integrations.thinkingbox.provided import judge, messages
from stategrade.integrations.thinkingbox.provided import rewards as graders
from stategrade.integrations.thinkingbox.provided import rewards as rubrics
from stategrade.integrations.thinkingbox.provided.rewards import GeneratedAnswerEvaluator
from stategrade.integrations.thinkingbox.provided.session import SessionClientFixture

PACKAGE = "thinkingbox"


def _named(*things: Any) -> dict[str, Any]:
    return {thing.__name__: thing for thing in things}


_CHAT_TYPES = (
    *("Message", "MessageT", "Text", "ToolCall", "ParallelToolCall", "ToolResponse", "ToolCallResponse", "ToolDef"),
    *("TestContext", "TestResult", "get_conversation_transcript"),
)
_CONTENTS: dict[str, dict[str, Any]] = {  # a package comes before its modules
    "": {},
    ".common": _named(messages.TestContext, judge.Judge, SessionClientFixture),
    ".common.chat_types": {name: getattr(messages, name) for name in _CHAT_TYPES},
    ".common.config_types": _named(rubrics.RubricConfig),
    ".common.graders": _named(graders.average_reward, graders.match_score),
    ".common.judge": _named(judge.Judge, judge.JudgeException, judge.safe_tag_encode),
    ".common.mcp_proxy_client": _named(SessionClientFixture),
    ".common.rubrics_judge": _named(
        rubrics.RubricJudge, rubrics.RubricConfig, rubrics.RubricScore, rubrics.EvaluationResult
    ),
    ".fixtures": _named(GeneratedAnswerEvaluator),
    ".fixtures.answer_evaluator": _named(GeneratedAnswerEvaluator),
}


def is_provided(name: str) -> bool:
    """A module or something in one, by its dotted name."""
    module, _, thing = (inside := name.removeprefix(PACKAGE)).rpartition(".")
    return inside in _CONTENTS or (module in _CONTENTS and thing in ("*", *_CONTENTS[module]))


def provide() -> None:
    """For the whole process, since a fixture's own module imports these too. They hide an installed ThinkingBox."""
    if PACKAGE in sys.modules:
        if getattr(sys.modules[PACKAGE].__spec__, "origin", None) != __name__:
            raise BadInput(f"this process has imported {PACKAGE} itself, so a dataset's tests would meet two of it")
        return
    for suffix, contents in _CONTENTS.items():
        module = sys.modules[PACKAGE + suffix] = ModuleType(PACKAGE + suffix)
        spec = ModuleSpec(module.__name__, None, origin=__name__, is_package=True)
        vars(module).update(contents, __spec__=spec, __path__=[])
        if suffix:
            parent, _, name = module.__name__.rpartition(".")
            setattr(sys.modules[parent], name, module)
