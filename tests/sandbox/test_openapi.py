import json
from pathlib import Path

import pytest

from stategrade.core.errors import BadInput, ToolError
from stategrade.core.http_messages import HttpRequest
from stategrade.sandbox.tools.app.openapi import read_operations
from stategrade.sandbox.tools.app.operations import describe_request
from stategrade.sandbox.tools.app.requests import FORM, JSON, MULTIPART, build_request

INTEGER, TEXT = {"type": "integer"}, {"type": "string"}


def read(paths, patterns=None, **rest):
    return read_operations(json.dumps({"openapi": "3.1.0", "paths": paths, **rest}), "/doc", patterns, ["X-Key"])


def parameter(name, place, schema=TEXT, **rest):
    return {"name": name, "in": place, "schema": schema, **rest}


def post(schema, kind=JSON, *parameters, path="/a", **rest):
    body = {"required": True, "content": {kind: {"schema": schema}}}
    return read({path: {"post": {"requestBody": body, "parameters": parameters}}}, **rest)[0]


def fields(**properties):
    return {"type": "object", "properties": properties}


def check_round_trip(operation, arguments):
    request = operation.build_request(arguments)
    assert operation.describe(request).arguments == arguments
    return request


def test_names_that_clash_are_told_apart_by_their_place():
    places = [parameter("id", place, INTEGER) for place in ("header", "query", "path")]
    operation = post(fields(id=INTEGER), JSON, *places, parameter("x-key", "header"), path="/a/{id}")
    assert list(operation.spec.parameters["properties"]) == ["id", "query_id", "body_id", "header_id"]
    request = check_round_trip(operation, {"id": 1, "query_id": 2, "body_id": 3, "header_id": 4})
    assert (request.target, request.body, dict(request.headers)["id"]) == ("/a/1?id=2", b'{"id": 3}', "4")


def test_operations_get_usable_and_distinct_names():
    paths = {"/a/{id}": {"get": {}}, "/b": {"get": {"operationId": "get_a_id"}, "put": {"operationId": "b.put/all"}}}
    assert [each.name for each in read(paths)] == ["get_a_id_2", "get_a_id", "b_put_all"]
    assert [each.name for each in read(paths, ["b.*"])] == ["b_put_all"]


@pytest.mark.parametrize(
    ("style", "value", "query"),
    [
        ({}, [1, 2], "q=1&q=2"),
        ({"explode": False}, [1, 2], "q=1%2C2"),
        ({"style": "pipeDelimited"}, [1, 2], "q=1%7C2"),
        ({"style": "deepObject"}, {"a": True}, "q%5Ba%5D=true"),
        ({}, {"a": "b c"}, "a=b%20c"),
    ],
)
def test_a_query_follows_its_style(style, value, query):
    schema = {"type": "array", "items": INTEGER} if isinstance(value, list) else {"type": "object"}
    (operation,) = read({"/a": {"get": {"parameters": [parameter("q", "query", schema, **style)]}}})
    request = operation.build_request({"q": value})
    assert request.target == f"/a?{query}"
    assert operation.build_request(operation.describe(request).arguments) == request


@pytest.mark.parametrize(
    ("schema", "kind", "arguments", "body"),
    [
        ({"type": "array"}, JSON, {"body": [1]}, b"[1]"),
        (TEXT, JSON, {"body": "é"}, '"é"'.encode()),
        (TEXT, "text/csv", {"body": "a,b"}, b"a,b"),
        ({"oneOf": [fields(a=TEXT), fields(b=TEXT)]}, JSON, {"body": {"b": "x"}}, b'{"b": "x"}'),
        ({"anyOf": [fields(a=TEXT), {"type": "null"}]}, JSON, {"a": None}, b'{"a": null}'),
        (fields(a=TEXT), "application/merge-patch+json", {}, b"{}"),
        (fields(n=INTEGER, zip=TEXT), FORM, {"n": 1, "zip": "2"}, b"n=1&zip=2"),
    ],
)
def test_a_body_is_sent_in_its_type(schema, kind, arguments, body):
    request = check_round_trip(post(schema, kind), arguments)
    assert (request.body, dict(request.headers)["content-type"]) == (body, kind)


def test_a_multipart_form_carries_files():
    operation = post(fields(n=INTEGER, file={"type": "string", "format": "binary"}), MULTIPART)
    file = {"filename": "a.bin", "content_type": "image/png", "base64": "AP8NCg=="}
    assert b"\r\n\r\n\x00\xff\r\n\r\n--" in check_round_trip(operation, {"n": 1, "file": file}).body
    assert b'filename="file"' in operation.build_request({"file": "text"}).body


def test_references_are_written_out_and_the_keywords_of_3_0_are_replaced():
    node = {"$ref": "#/components/schemas/Node"}
    size = INTEGER | {"nullable": True, "minimum": 0, "exclusiveMinimum": True}
    base = fields(id=INTEGER | {"readOnly": True}, size=size) | {"required": ["id", "size"]}
    schemas = {"Node": {"type": "object", "allOf": [base, fields(parent=node)]}}
    assert post(node, components={"schemas": schemas}).spec.parameters == {
        "type": "object",
        "properties": {"size": {"type": ["integer", "null"], "exclusiveMinimum": 0}, "parent": {"type": "object"}},
        "required": ["size"],
    }


def test_a_yaml_file_may_refer_to_another_and_state_a_base_path():
    Path("parts.yaml").write_text("Day: {name: day, in: query, schema: {type: string, example: 2026-01-01}}")
    text = "openapi: 3.0.0\nservers: [{url: 'https://shop.test/v1/'}]\npaths:\n  /a:\n    get:\n"
    text += "      parameters: [$ref: 'parts.yaml#/Day']\n      responses: {200: {description: fine}}"
    (operation,) = read_operations(text, Path("api.yaml"), None, ())
    assert operation.build_request({"day": "x"}).target == "/v1/a?day=x"


@pytest.mark.parametrize(
    ("paths", "rest", "message"),
    [
        ({}, {}, "it has 0 operations"),
        ({}, {"openapi": None, "swagger": "2.0"}, "Swagger 2"),
        ({"/a": {"get": {"parameters": [{"$ref": "#/no"}]}}}, {}, r"GET /a: the \$ref #/no is not in"),
        ({"/a": {"get": {"parameters": [{"name": "a", "in": "body"}]}}}, {}, "GET /a: Parameter in"),
        ({"/a": {"get": {}}}, {"patterns": ["put_*"]}, r"tools: .*put_\*"),
    ],
)
def test_a_mistake_in_a_document_is_named(paths, rest, message):
    with pytest.raises(BadInput, match=message):
        read(paths, **rest)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"id": ".."}, {"id": 1, "x": 2}, {"id": 1, "h": "a\nb"}, {"id": 1, "http_request": {"path": "/b"}}],
)
def test_arguments_that_make_no_request_of_the_operation_are_refused(arguments):
    (operation,) = read({"/a/{id}": {"get": {"parameters": [parameter("h", "header")]}}})
    with pytest.raises(ToolError, match="Bad arguments"):
        operation.build_request(arguments)


def test_a_request_keeps_its_operation_and_what_the_document_leaves_out_but_no_credential():
    operations = read({"/a/{id}": {"get": {"parameters": [parameter("X-Api-Key", "header")]}}, "/a/new": {"get": {}}})
    assert describe_request(HttpRequest("GET", "/a/new"), operations).tool == "get_a_new"
    headers = [("idempotency-key", "k1"), ("x-api-key", "s"), ("authorization", "s"), ("x-unknown", "s")]
    call = describe_request(HttpRequest("GET", "/a/b%2Fc?x=1", headers), operations)
    assert call.arguments == {"id": "b/c", "http_request": {"query": {"x": "1"}, "headers": {"idempotency-key": "k1"}}}
    assert operations[0].build_request(call.arguments) == HttpRequest("GET", "/a/b%2Fc?x=1", headers[:1])


@pytest.mark.parametrize(("kind", "body"), [(JSON, b"{broken"), (JSON, b"null"), (FORM, b"a=%ff"), ("a/b", b"\xff")])
def test_a_body_that_cannot_be_parsed_is_recorded_as_it_is(kind, body):
    request = HttpRequest("POST", "/a?flag", [("content-type", kind)], body)
    assert build_request(describe_request(request, []).arguments) == request
    operation = post(fields(a=TEXT))
    assert operation.build_request(operation.describe(request).arguments) == request
