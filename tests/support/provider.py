"""Mock a model provider on loopback. Each model has a script of replies, and requests must follow the APIs' rules."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.provider_rules import chat_problem, messages_problem, responses_problem, signed_reasoning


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

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


def error(status, message="it went wrong", headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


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
        self.reasoning = []  # each signed block that was sent, with what followed it

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Print nothing when a stopped run drops its connections."""

    def script(self, model, *replies):
        """Set a model's replies, of which the last repeats. A reply is text, a `Raw`, or a function of the request."""
        self.scripts[model] = list(replies)

    def seen(self, model):
        return [request for request in self.requests if request.body["model"] == model]

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            script = self.scripts.get(request.body["model"])
            if script is None:
                return error(404, f"The model `{request.body['model']}` does not exist", code="model_not_found")
            reply = script.pop(0) if len(script) > 1 else script[0]
        route = request.path.partition("?")[0].rpartition("/")[2]
        find_problem, make_reply = ROUTES[route]
        if problem := find_problem(request.body, self.reasoning):
            return error(400, problem, type="invalid_request_error")
        reply = reply(request) if callable(reply) else reply
        reply = make_reply(reply) if isinstance(reply, str) else reply
        if isinstance(reply.body, dict):
            self.reasoning += signed_reasoning(reply.body)
        return reply


ROUTES = {
    "completions": (chat_problem, chat),
    "responses": (responses_problem, response),
    "messages": (messages_problem, message),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send(self.server.answer(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)))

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
