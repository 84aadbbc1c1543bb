"""Mock a model provider on loopback. Each model has a script of replies, and requests must follow the APIs' rules."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from support.provider_rules import (
    binding_problem,
    chat_problem,
    converse_problem,
    messages_problem,
    read_prefix,
    responses_problem,
    signed_reasoning,
)

# A model of each provider, and of each of its APIs.
MODELS = (
    "openai/gpt-5.4",
    "azure/gpt-5.6-sol",
    "anthropic/claude-opus-5-5",
    "gemini/gemini-3.8-flash",
    "bedrock/us.anthropic.claude-opus-5-5",
    "bedrock/us.amazon.nova-pro-v1:0",
    "vertex/claude-opus-5-5",
    "vertex/gemini-3.8-flash",
    "openrouter/anthropic/claude-opus-5.5",
    "ollama/qwen3:8b",
)


def no_cloud_credentials(folder):
    """Return the variables that keep the clouds' libraries from the user's files and from metadata servers."""
    files = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG")
    return {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"} | dict.fromkeys(
        files, str(folder / "no-cloud")
    )


@dataclass
class Raw:
    """This reply is sent as it is."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    raw: bytes = b""

    @property
    def route(self):
        return re.split("[/:]", self.path.partition("?")[0])[-1]

    @property
    def model(self):
        in_path = re.search(r"/models?/(.+)[/:](converse|invoke|rawPredict)$", self.path)
        return unquote(in_path[1]) if in_path else self.body["model"].removeprefix("google/")

    @property
    def tools(self):
        """Return each tool's schema, by the name that was sent."""
        tools = self.body.get("tools") or self.body.get("toolConfig", {}).get("tools", ())
        tools = [tool.get("function") or tool.get("toolSpec") or tool for tool in tools]
        return {
            tool["name"]: tool.get("parameters") or tool.get("input_schema") or tool.get("inputSchema", {}).get("json")
            for tool in tools
        }

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


def error(status, message="it went wrong", headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


def access_token(token):
    return Raw({"access_token": token, "token_type": "Bearer", "expires_in": 3600})


def tool_call(name, arguments, call_id="call_1", **fields):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def chat(content=None, *calls, usage=(100, 10), finish=None, **fields):
    """Return a chat completion. `usage` is a pair of counts, the provider's own object, or None."""
    said = {"role": "assistant", "content": content, "tool_calls": list(calls) or None, **fields}
    body = {"choices": [{"index": 0, "message": said, "finish_reason": finish or ("tool_calls" if calls else "stop")}]}
    if isinstance(usage, tuple):
        usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return Raw(body | ({"usage": usage} if usage else {}))


def calls(name, **arguments):
    return chat(None, tool_call(name, json.dumps(arguments)))


def response(*output, usage=(100, 10), **fields):
    """Return a reply of the Responses API. An item that is text becomes a message."""
    items = [
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": item}]}
        if isinstance(item, str)
        else item
        for item in output
    ]
    return Raw({"status": "completed", "error": None, "output": items, "usage": _usage(usage), **fields})


def function_call(name, arguments, call_id="call_1", **fields):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments, **fields}


def message(*content, usage=(100, 10), stop=None):
    """Return a reply of the Messages API. A block that is text becomes a text block."""
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    stop = stop or ("tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn")
    return Raw({"type": "message", "role": "assistant", "content": blocks, "stop_reason": stop, "usage": _usage(usage)})


def tool_use(name, arguments, call_id="toolu_1"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def converse(*content, stop=None):
    """Return a reply of Bedrock's Converse API. A block that is text becomes a text block."""
    blocks = [{"text": block} if isinstance(block, str) else block for block in content]
    stop = stop or ("tool_use" if any("toolUse" in block for block in blocks) else "end_turn")
    usage = {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110}
    return Raw({"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": stop, "usage": usage})


def reasoned_call(request, name, arguments):
    """Return a call in the request's own format, with the signed reasoning that must come back with it."""
    call_id = f"call_{len(request.raw)}"
    signature = f"signed{call_id}"
    if request.route == "completions":
        signed = {"extra_content": {"google": {"thought_signature": signature}}} if "gemini" in request.model else {}
        return chat(None, tool_call(name, json.dumps(arguments), call_id, **signed))
    if request.route == "responses":
        reasoning = {"type": "reasoning", "id": f"rs_{call_id}", "summary": [], "encrypted_content": signature}
        return response(reasoning, function_call(name, json.dumps(arguments), call_id))
    if request.route == "converse":
        reasoning = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": signature}}}
        return converse(reasoning, {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}})
    return message({"type": "thinking", "thinking": "Hm.", "signature": signature}, tool_use(name, arguments, call_id))


def _usage(usage):
    return {"input_tokens": usage[0], "output_tokens": usage[1]} if isinstance(usage, tuple) else usage


class Provider(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.scripts, self.requests, self.lock = {}, [], threading.Lock()
        self.models, self.listings = error(404, "Not Found"), []  # the answer to a GET, and the path of each
        self.tokens = [access_token("made-up")]  # the answers of the token server, of which the last repeats
        self.reasoning = []  # each signed block that was sent, with what followed it
        self.prefixes = set()  # each signature of Claude's, with what came before it

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Print nothing when a stopped run drops its connections."""

    def environment(self, folder):
        """Return the variables that lead every provider to this server, with made-up credentials."""
        exchange = {  # this kind of Google's credentials needs no private key, and names its own token server
            "type": "external_account",
            "audience": "//iam.googleapis.com/locations/global/workforcePools/pool/providers/provider",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{self.origin}/token",
            "credential_source": {"file": str(folder / "google-subject.txt")},
        }
        (folder / "google-subject.txt").write_text("made-up")
        (folder / "google.json").write_text(json.dumps(exchange))
        keys = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY")
        hosts = ("ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL")
        return {
            **no_cloud_credentials(folder),
            **dict.fromkeys((*keys, "AWS_BEARER_TOKEN_BEDROCK"), "made-up"),
            **dict.fromkeys((*hosts, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "OLLAMA_HOST"), self.origin),
            "OPENAI_BASE_URL": self.url,
            "OPENROUTER_BASE_URL": f"{self.origin}/api/v1",
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            "GOOGLE_CLOUD_PROJECT": "shop",
        }

    def script(self, model, *replies):
        """Set a model's replies, of which the last repeats. A reply is text, a `Raw`, or a function of the request."""
        self.scripts[model] = list(replies)

    def seen(self, model):
        return [request for request in self.requests if request.model == model]

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            script = self.scripts.get(request.model)
            if script is None:
                return error(404, f"The model `{request.model}` does not exist", code="model_not_found")
            reply = script.pop(0) if len(script) > 1 else script[0]
        find_problem, make_reply = ROUTES[request.route]
        if problem := find_problem(request, self.reasoning):
            return _refuse(request, problem)
        if problem := binding_problem(request, self.prefixes):
            self.reasoning = [(block, None) for block, _ in self.reasoning]  # the remedy is to leave the blocks out
            return _refuse(request, problem)
        reply = reply(request) if callable(reply) else reply
        reply = make_reply(reply) if isinstance(reply, str) else reply
        if isinstance(reply.body, dict):
            self.reasoning += (signed := signed_reasoning(reply.body))
            prefix = read_prefix(request, request.body.get("messages"))
            self.prefixes |= {(block.get("signature"), prefix) for block, _ in signed}
        return reply


ROUTES = {
    "completions": (chat_problem, chat),
    "responses": (responses_problem, response),
    "messages": (messages_problem, message),
    "invoke": (messages_problem, message),
    "rawPredict": (messages_problem, message),
    "converse": (converse_problem, converse),
}


def _refuse(request, problem):
    """Return a 400 in the provider's own shape."""
    if request.route in ("converse", "invoke"):
        return Raw({"message": problem}, 400, {"x-amzn-ErrorType": "ValidationException"})
    if "gemini" in request.model:
        return Raw([{"error": {"code": 400, "message": problem, "status": "INVALID_ARGUMENT"}}], 400)
    return error(400, problem, type="invalid_request_error")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/token":
            return self.send(self.server.tokens.pop(0) if len(self.server.tokens) > 1 else self.server.tokens[0])
        headers = {name.lower(): value for name, value in self.headers.items()}
        return self.send(self.server.answer(Request(self.path, headers, json.loads(raw), raw)))

    def do_GET(self):
        self.server.listings.append(self.path)
        self.send(self.server.models)

    def send(self, reply):
        data = reply.body
        if not isinstance(data, bytes):
            data = (data if isinstance(data, str) else json.dumps(data)).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
