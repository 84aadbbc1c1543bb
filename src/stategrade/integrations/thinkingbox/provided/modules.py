"""Install the provided classes and functions under ThinkingBox's module names."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.integrations.thinkingbox import messages
from stategrade.integrations.thinkingbox.provided import judge
from stategrade.integrations.thinkingbox.provided import rewards as graders
from stategrade.integrations.thinkingbox.provided import rewards as rubrics
from stategrade.integrations.thinkingbox.provided.rewards import GeneratedAnswerEvaluator
from stategrade.integrations.thinkingbox.provided.session import SessionClientFixture

PACKAGE = "thinkingbox"


def _by_name(*members: Any) -> dict[str, Any]:
    return {member.__name__: member for member in members}


_CHAT_TYPES = (
    *("Message", "MessageT", "Text", "ToolCall", "ParallelToolCall", "ToolResponse", "ToolCallResponse", "ToolDef"),
    *("TestContext", "TestResult", "get_conversation_transcript"),
)
_CONTENTS: dict[str, dict[str, Any]] = {  # a package comes before its modules
    "": {},
    ".common": _by_name(messages.TestContext, judge.Judge, SessionClientFixture),
    ".common.chat_types": {name: getattr(messages, name) for name in _CHAT_TYPES},
    ".common.config_types": _by_name(rubrics.RubricConfig),
    ".common.graders": _by_name(graders.average_reward, graders.match_score),
    ".common.judge": _by_name(judge.Judge, judge.JudgeException, judge.safe_tag_encode),
    ".common.mcp_proxy_client": _by_name(SessionClientFixture),
    ".common.rubrics_judge": _by_name(
        rubrics.RubricJudge, rubrics.RubricConfig, rubrics.RubricScore, rubrics.EvaluationResult
    ),
    ".fixtures": _by_name(GeneratedAnswerEvaluator),
    ".fixtures.answer_evaluator": _by_name(GeneratedAnswerEvaluator),
}


def is_provided(name: str) -> bool:
    """Tell whether a dotted name is a provided module, or something in one."""
    inside = name.removeprefix(PACKAGE)
    module, _, member = inside.rpartition(".")
    return inside in _CONTENTS or (module in _CONTENTS and member in ("*", *_CONTENTS[module]))


def install_modules() -> None:
    """Add the modules to `sys.modules`, where they hide an installed ThinkingBox.

    This applies to the whole process, because a fixture's own module imports them too.
    """
    if PACKAGE in sys.modules:
        if getattr(sys.modules[PACKAGE].__spec__, "origin", None) != __name__:
            raise BadInput(
                f"this process has imported the real {PACKAGE} package, so a dataset's tests cannot run in it"
            )
        return
    for suffix, contents in _CONTENTS.items():
        module = sys.modules[PACKAGE + suffix] = ModuleType(PACKAGE + suffix)
        spec = ModuleSpec(module.__name__, None, origin=__name__, is_package=True)
        vars(module).update(contents, __spec__=spec, __path__=[])
        if suffix:
            parent, _, name = module.__name__.rpartition(".")
            setattr(sys.modules[parent], name, module)
