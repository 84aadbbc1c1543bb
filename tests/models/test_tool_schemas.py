"""Test that any tool reaches every provider in a form that it accepts, and that calls come back as the tool expects."""

import asyncio
import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

import stategrade
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.core.task import HistoryMessage, ToolStep
from stategrade.models.formats.dialect import Dialect
from stategrade.models.requests import RequestBuilder
from stategrade.models.spec import ModelSpec, Settings
from stategrade.models.tools.schemas import make_portable
from stategrade.models.tools.sendable import SendableTools
from support.provider import MODELS, Request, error, reasoned_call
from support.provider_rules import chat_problem, list_dropped_by_ollama
from support.suites import LIBRARY, ROOT
from support.worlds import load_world

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
GEMINI = Dialect(schema_form="gemini")


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


CARD = record(["kind", "number"], kind={"const": "card"}, number=TEXT)
CASH = record(["kind"], kind={"const": "cash"}, till=NUMBER)
NODE = record(**{"$id": NUMBER, "child": {"$ref": "#/$defs/node"}})
# Each schema is followed by arguments that it allows.
AWKWARD = {
    "anyOf": ({"anyOf": [CARD, CASH]}, {"kind": "cash", "till": 2}),
    "oneOf": ({"type": "object", "oneOf": [{"$ref": "#/$defs/card"}, CASH], "$defs": {"card": CARD}}, {"kind": "cash"}),
    "allOf": ({"allOf": [record(["a"], a=TEXT), record(b=NUMBER)], "required": ["b"]}, {"a": "x", "b": 1}),
    "either": (record(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": "x"}),
    "not": (record(a=TEXT) | {"not": {"required": ["b"]}, "if": {}, "then": {}}, {"a": "x"}),
    "recursive": ({"$ref": "#/$defs/node", "$defs": {"node": NODE}}, {"$id": 1, "child": {"$id": 2, "child": {}}}),
    "odata.find": (record(["$filter"], **{"$filter": TEXT, "_x24filter": TEXT}), {"$filter": "a", "_x24filter": "b"}),
    "2fa/check": (record(**{"größe": NUMBER, "x" * 70: TEXT, "x" * 71: TEXT}), {"größe": 1, "x" * 71: "b"}),
    "nested": (record(rows={"type": "array", "items": record(**{"a b": TEXT})}), {"rows": [{"a b": "x"}]}),
    "open": (record(item={"type": "object"}, value={}, other=True), {"item": {"a": [1]}, "value": "12"}),
    "lists": (record(a={"type": ["array", "null"]}, b={"type": "array", "items": [TEXT, NUMBER]}), {"b": ["x", 1]}),
    "draft4": (record(n=NUMBER | {"minimum": 0, "exclusiveMinimum": True, "required": True}), {"n": 1}),
    "values": (record(a={"enum": [1, 2, None]}, b={"anyOf": [TEXT, NUMBER], "title": "B"}), {"a": 2, "b": 3}),
    "mistakes": (record(a={"type": "any", "description": None}, b=TEXT | {"pattern": r"\p{L}"}), {"b": "x"}),
    "nothing": ({}, {}),
}
TOOLS = [ToolSpec(name, "", schema) for name, (schema, _) in AWKWARD.items()]


def model_of(name):
    return name.partition("/")[2]


@pytest.mark.parametrize("name", MODELS)
def test_awkward_tools_are_accepted_and_their_calls_come_back_as_the_tools_expect(everywhere, talk, name):
    async def steps(ask, conversation):
        sendable, made = SendableTools(TOOLS, conversation.dialect), {}
        for tool, (_, arguments) in AWKWARD.items():
            call = sendable.rename_call(tool, arguments)
            everywhere.script(model_of(name), lambda request, call=call: reasoned_call(request, *call))
            reply = await ask()
            assert call[1].keys() <= (everywhere.requests[-1].tools[call[0]] or {}).get("properties", {}).keys()
            made |= {each.tool: each.arguments for each in reply.calls}
            conversation.add_reply(reply)
            conversation.add_results([(reply.calls[0], ToolResult(" "))])
        return made

    assert talk(name, steps, tools=TOOLS) == {tool: arguments for tool, (_, arguments) in AWKWARD.items()}
    assert len(everywhere.requests) == len(TOOLS)


@pytest.mark.parametrize(
    ("model", "refused"),
    [
        ("gpt-4o", {"anyOf", "oneOf", "allOf", "either", "not", "recursive", "lists"}),
        ("claude-opus-5-5", {"anyOf", "odata.find", "2fa/check", "lists", "draft4", "mistakes"}),
        ("gemini-3.8-flash", AWKWARD.keys() - {"nothing"}),
    ],
)
def test_the_mock_refuses_those_schemas_as_they_are(model, refused):
    for name in refused:
        body = {"model": model, "messages": [], "tools": [ToolSpec("t", "", AWKWARD[name][0]).for_openai()]}
        assert chat_problem(Request("/chat/completions", {}, body), []), name


@pytest.mark.parametrize("name", AWKWARD)
def test_the_portable_form_allows_what_the_tool_allows(name):
    schema, arguments = AWKWARD[name]

    Draft202012Validator(make_portable(schema)[0]).validate(arguments)


NAMES = st.sampled_from(["a", "$top", "1 b", "", "type", "properties", "$ref", "enum"])
VALUES = st.sampled_from([None, True, 0, 1.5, "", "x", [], {}, ["x", 1]])
TYPES = st.sampled_from(
    ["string", "integer", "object", "array", "null", "Any", ["string", "array"], ["object", "null"]]
)
REFERENCES = st.sampled_from(["#", "#/$defs/a", "#/properties/a", "#/anyOf/0", "other.json"])


def any_schema(inner):
    keywords = {
        **dict.fromkeys(("properties", "$defs"), st.dictionaries(NAMES, inner | st.booleans(), max_size=3)),
        **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), st.lists(inner | st.booleans(), max_size=2)),
        **dict.fromkeys(("items", "not", "additionalProperties"), inner | st.booleans()),
        **dict.fromkeys(("const", "default", "enum", "description", "minimum", "exclusiveMinimum"), VALUES),
        "type": TYPES,
        "$ref": REFERENCES,
        "required": st.lists(NAMES, max_size=2) | VALUES,
    }
    pairs = st.one_of([st.tuples(st.just(key), values) for key, values in keywords.items()])
    return st.lists(pairs, max_size=4).map(dict)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.recursive(st.fixed_dictionaries({"type": TYPES}), any_schema, max_leaves=12))
def test_a_random_schema_is_accepted_by_every_maker(schema):
    for model in ("openai/gpt-4o", "anthropic/claude-opus-5", "google/gemini-3.8-flash"):
        builder = RequestBuilder(ModelSpec.parse(f"openrouter/{model}", Settings()), "agent")
        body = builder.build(builder.start_conversation([], [ToolSpec("t", "", schema)], 0))
        assert chat_problem(Request("/chat/completions", {}, body), []) is None


def test_alternatives_become_one_object_and_the_description_keeps_the_choice():
    (tool,) = SendableTools([ToolSpec("pay", "Pay.", {"oneOf": [CARD, CASH]})], Dialect()).tools

    kinds = {"anyOf": [{"const": "card"}, {"const": "cash"}]}
    assert tool.parameters == record(["kind"], kind=kinds, number=TEXT, till=NUMBER)
    assert 'exactly one of these forms: (kind="card", number); (kind="cash", optional till)' in tool.description
    assert make_portable(AWKWARD["allOf"][0])[0]["required"] == ["a", "b"]


def test_gemini_writes_an_open_object_as_text_and_the_tool_gets_the_object():
    sendable = SendableTools(TOOLS, GEMINI)

    written = {"item": '{"a": [1]}', "value": "[12]", "other": "12"}
    assert sendable.restore_arguments("open", written) == {"item": {"a": [1]}, "value": [12], "other": "12"}
    assert sendable.restore_arguments("open", {"item": "{broken"}) == {"item": "{broken"}
    assert sendable.restore_arguments("recursive", {"child": '{"_x24id": 2}'}) == {"child": {"$id": 2}}
    assert sendable.restore_arguments("either", {"a": "{}"}) == {"a": "{}"}


def test_a_rule_that_gemini_cannot_take_moves_into_the_description():
    schema = record(size={"type": "integer", "enum": [1, 2], "description": "Size."})

    (tool,) = SendableTools([ToolSpec("t", "", schema)], GEMINI).tools

    assert tool.parameters["properties"]["size"] == {"type": "integer", "description": 'Size. {"enum": [1, 2]}'}


def test_definitions_that_double_at_each_level_do_not_explode():
    definitions = {f"d{n}": record(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(40)}

    assert len(json.dumps(make_portable({"$ref": "#/$defs/d0", "$defs": definitions})[0])) < 200_000


@pytest.mark.parametrize("name", MODELS)
def test_a_tasks_history_is_sent_under_the_same_names(everywhere, talk, name):
    async def steps(ask, conversation):
        call = HistoryMessage("agent", "", calls=(("c1", ToolStep("odata.find", {"$filter": "a"})),))
        conversation.add_history([call, HistoryMessage("tool", "[]", call_id="c1")])
        return await ask()

    everywhere.script(model_of(name), "Nothing.")

    assert talk(name, steps, tools=TOOLS[6:7]).text == "Nothing."
    (request,) = everywhere.requests
    assert request.text.count("$filter") in (0, 3)  # the property, `required` and the call


def test_a_gateway_that_hides_claude_behind_an_alias_gets_plainer_schemas(provider, talk):
    def as_claude(request):
        request.body["model"] = "claude-opus-5-5"
        problem = chat_problem(request, [])
        return error(400, problem) if problem else reasoned_call(request, "odata_find", {"_x24filter_0": "a"})

    provider.script("smart", as_claude)

    (call,) = talk("openai/smart", tools=TOOLS[6:7], base_url=provider.url).calls

    assert (call.tool, call.arguments, len(provider.requests)) == ("odata.find", {"$filter": "a"}, 2)


@cache
def list_real_tools():
    """Return each distinct set of tools of the worlds, the examples and the test datasets."""

    async def read(suite):
        tasks = list({(task.domain, task.policy): task for task in suite.tasks}.values())
        found = []
        async with suite.runtime.open_for_run(tasks, scripted=True):
            for task in tasks:
                async with suite.runtime.sandbox(task) as sandbox:
                    found.append(list(sandbox.tools))
        return found

    suites = [load_world(name) for name in ("retail", "travel", "insurance", "bank", "helpdesk")]
    suites += map(stategrade.load, (LIBRARY, ROOT / "examples" / "broadband"))
    suites += (stategrade.load(ROOT / "tests" / "thinkingbox" / name / "dataset") for name in ("checkout", "cloakroom"))
    return list({repr(tools): tools for suite in suites for tools in asyncio.run(read(suite))}.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_tool_of_the_worlds_and_the_test_datasets_is_accepted(everywhere, talk, name):
    everywhere.script(model_of(name), "Hello.")

    for tools in list_real_tools():
        assert talk(name, tools=tools).text == "Hello."
        assert len(everywhere.requests[-1].tools) == len(tools)
    assert len(everywhere.requests) == len(list_real_tools()) >= 9


def test_gemini_can_pass_arguments_under_names_of_its_own():
    sendable = SendableTools([ToolSpec("t", "", record(id=NUMBER) | {"additionalProperties": TEXT})], GEMINI)

    _, written = sendable.rename_call("t", {"id": 1, "colour": "red"})

    assert written.keys() == sendable.tools[0].parameters["properties"].keys()
    assert sendable.restore_arguments("t", written) == {"id": 1, "colour": "red"}


def test_text_becomes_only_a_type_that_the_tool_takes():
    sendable = SendableTools([ToolSpec("t", "", record(body={"anyOf": [TEXT, {"type": "object"}]}))], GEMINI)

    assert sendable.restore_arguments("t", {"body": "[1, 2]"}) == {"body": "[1, 2]"}


def test_ollama_is_sent_nothing_that_it_would_drop(everywhere, talk):
    everywhere.script("m", "Hello.")
    pay = ToolSpec("pay", "", record(method={"oneOf": [CARD, CASH]}, cents=NUMBER | {"minimum": 1}))

    talk("ollama/m", tools=[pay, *TOOLS])

    sent = everywhere.requests[0].tools
    assert not any(map(list_dropped_by_ollama, sent.values()))
    assert sent["pay"]["properties"]["method"]["anyOf"][0]["properties"]["kind"] == {"enum": ["card"]}
    assert sent["pay"]["properties"]["cents"]["description"] == '{"minimum": 1}'


@pytest.mark.parametrize("name", ["anthropic/claude-opus-5-5", "bedrock/us.anthropic.claude-opus-5-5"])
def test_claude_goes_on_without_its_earlier_thinking_when_the_tools_change(everywhere, talk, name):
    async def steps(ask, conversation):
        for tools in (TOOLS[:1], TOOLS[:2], TOOLS[:2]):
            conversation.set_tools(tools)
            conversation.add_reply(reply := await ask())
            conversation.add_results([(reply.calls[0], ToolResult("ok"))])

    everywhere.script(model_of(name), lambda request: reasoned_call(request, "anyOf", {}))

    talk(name, steps)

    assert [request.text.count('"signature"') for request in everywhere.requests] == [0, 1, 0, 1]
