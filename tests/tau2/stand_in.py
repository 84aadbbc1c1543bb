"""Stand in for the few classes of τ²-bench that the format calls. They have its names and fields, and little logic."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

from dotenv import load_dotenv
from pydantic import BaseModel

load_dotenv()
DATA = Path(os.environ["TAU2_DATA_DIR"], "tau2")
DEFAULT_MAX_STEPS, DEFAULT_MAX_ERRORS = 14, 3
DEFAULT_LLM_TEMPERATURE_AGENT, DEFAULT_LLM_TEMPERATURE_USER = 0.25, 0.5
STOP, TRANSFER, OUT_OF_SCOPE = "[bye]", "[passed on]", "[lost]"
ToolCall = UserMessage = AssistantMessage = ToolMessage = SimpleNamespace
DEFAULT_FIRST_AGENT_MESSAGE = AssistantMessage(role="assistant", content="Locker desk.")


class Action(BaseModel):
    name: str
    arguments: dict = {}
    requestor: str = "assistant"


class Criteria(BaseModel):
    actions: list[Action] = []
    env_assertions: list[dict] = []
    communicate_info: list[str] = []
    nl_assertions: list[str] = []
    reward_basis: list[str] = ["DB", "COMMUNICATE"]


class InitialState(BaseModel):
    initialization_data: dict | None = None
    initialization_actions: list[Action] | None = None
    message_history: list | None = None


class Task(BaseModel):
    id: str
    user_scenario: str
    initial_state: InitialState | None = None
    evaluation_criteria: Criteria
    user_tools: list[str] | None = None


class Reward(BaseModel, extra="allow"):
    reward: float = 1


def LLMAgent(tools, domain_policy, llm):
    return SimpleNamespace(system_prompt=f"Keep to this: {domain_policy}")


def UserSimulator(llm, instructions, tools):
    guidelines = (DATA / "user_simulator" / ("tools.md" if tools else "plain.md")).read_text()
    return SimpleNamespace(system_prompt=f"{guidelines} {instructions}")


class Environment:
    def __init__(self, policy, tools, user_tools):
        self.get_policy, self.tools, self.user_tools = lambda: policy, tools, user_tools
        self.get_tools, self.get_user_tools = lambda: _describe(tools), lambda: _describe(user_tools)
        self.get_db_hash, self.get_user_db_hash = lambda: tools.get_db_hash(), lambda: user_tools.get_db_hash()

    def make_tool_call(self, tool_name, requestor, **arguments):
        toolkit = self.user_tools if requestor == "user" else self.tools
        if not hasattr(toolkit, tool_name):
            raise ValueError(f"the desk has no {tool_name}")
        return getattr(toolkit, tool_name)(**arguments)

    def get_response(self, call):
        try:
            result = self.make_tool_call(call.name, call.requestor, **call.arguments)
        except Exception as error:
            return ToolMessage(content=f"Error: {error}", error=True)
        self.sync_tools()
        return ToolMessage(content=json.dumps(result), error=False)

    def set_state(self, initialization_data, initialization_actions, message_history):
        for call in [*(initialization_actions or ()), *_list_calls(message_history)]:
            self.get_response(call)


def _describe(toolkit):
    """A method with a docstring is a listed tool."""
    parameters = {"type": "object", "properties": {"number": {"type": "string"}}}
    functions = [
        {"name": name, "description": method.__doc__, "parameters": parameters}
        for name, method in vars(type(toolkit)).items()
        if callable(method) and method.__doc__
    ]
    return [SimpleNamespace(name=function["name"], openai_schema={"function": function}) for function in functions]


def _list_calls(messages):
    return [call for message in messages for call in getattr(message, "tool_calls", ())]


class EnvironmentEvaluator:
    @staticmethod
    def calculate_reward(environment_constructor, task, full_trajectory, strict_replay):
        criteria, start = task.evaluation_criteria, (task.initial_state or InitialState()).initialization_actions
        played, wanted = environment_constructor(solo_mode=False), environment_constructor()
        for environment, messages in ((played, full_trajectory), (wanted, [])):
            environment.set_state(initialization_data=None, initialization_actions=start, message_history=messages)
        for action in criteria.actions:
            wanted.make_tool_call(tool_name=action.name, requestor=action.requestor, **action.arguments)
        is_same = len({(each.get_db_hash(), each.get_user_db_hash()) for each in (played, wanted)}) == 1
        assertions = [
            {"env_assertion": each, "met": played.make_tool_call(each["func_name"], "user") == each["assert_value"]}
            for each in criteria.env_assertions
        ]
        parts = {"DB": is_same, "ENV_ASSERTION": all(each["met"] for each in assertions)}
        reward = all(parts.get(part, True) for part in criteria.reward_basis)
        return Reward(reward=reward, db_check={"db_match": is_same}, env_assertions=assertions)


class ActionEvaluator:
    @staticmethod
    def calculate_reward(task, full_trajectory):
        made = [(call.name, call.arguments) for call in _list_calls(full_trajectory)]
        actions = task.evaluation_criteria.actions
        return Reward(action_checks=[{"action": a, "action_match": (a.name, a.arguments) in made} for a in actions])


class CommunicateEvaluator:
    @staticmethod
    def calculate_reward(task, full_trajectory):
        said = " ".join(getattr(message, "content", "") for message in full_trajectory)
        wanted = task.evaluation_criteria.communicate_info
        return Reward(communicate_checks=[{"info": info, "met": info in said} for info in wanted])
