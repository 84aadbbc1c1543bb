"""A model provider on loopback. Each model name has a script, and requests are held to the real APIs' rules."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A reply that is sent as it is."""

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
    """`usage` is the two counts, the provider's own object, or None."""
    message = {"role": "assistant", "content": content, "tool_calls": list(calls) or None, **fields}
    body = {
        "choices": [{"index": 0, "message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}]
    }
    if isinstance(usage, tuple):
        usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return Raw(body | ({"usage": usage} if usage else {}))


def calls(name, **arguments):
    return chat(None, tool_call(name, json.dumps(arguments)))


class Provider(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.scripts, self.requests, self.lock = {}, [], threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A run that is stopped drops its connections."""

    def script(self, model, *replies):
        """Replies in order, the last for ever. A reply is text, a `Raw`, or a function of the request."""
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
        if "chat/completions" in request.path and (problem := chat_history_problem(request.body["messages"])):
            return error(400, problem, type="invalid_request_error")
        reply = reply(request) if callable(reply) else reply
        return chat(reply) if isinstance(reply, str) else reply


def chat_history_problem(messages):
    unanswered, used = [], set()
    for message in messages:
        if message["role"] == "tool":
            if not unanswered or unanswered.pop(0) != message["tool_call_id"]:
                return "a tool message must answer the preceding call"
            continue
        if unanswered:
            return "every call must be followed by its result"
        if message["role"] == "assistant" and not (message.get("content") or message.get("tool_calls")):
            return "an assistant message needs content or calls"
        for call in message.get("tool_calls", ()):
            if not call["id"] or call["id"] in used:
                return "call ids must be unique"
            try:
                json.loads(call["function"]["arguments"]).keys()
            except (TypeError, ValueError, AttributeError):
                return "arguments must be a string that holds a JSON object"
            used.add(call["id"])
            unanswered.append(call["id"])
    return "every call must be followed by its result" if unanswered else None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.answer(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
