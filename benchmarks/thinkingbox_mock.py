"""A model on loopback, in three wire formats, whose replies follow from the request alone. It keeps every request.

The agent plays a task's solution, whole or with a slip. Where there is none, it tries each tool in turn.
"""

import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MARK = re.compile(r"reply_(\d+)_")  # in the text and the call ids of each reply
DISPLEASING = "regrettably"  # the judge says no to a text that holds it
MOST_TOOLS_TRIED = 16


def solution(case):
    golden = [state.get("golden_test_case") or {} for state in case["init"].values()]
    return [(step["tool"], step.get("parameters") or {}) for g in golden for step in g.get("tool_interactions") or ()]


def example(schema, words, numbers):
    schema = (schema.get("anyOf") or [schema])[0]
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: example(schema["properties"][name], words, numbers) for name in schema.get("required", ())}
    if schema.get("type") == "array":
        return [example(schema.get("items", {}), words, numbers)]
    if schema.get("type") in ("integer", "number", "boolean"):
        return False if schema["type"] == "boolean" else numbers[0]
    words.append(words.pop(0))
    return words[-1]


def trials(case, tools):
    """With values from the task's own text, so that some calls work and others are refused."""
    text = f"{case['query']} {case['user_context']} {json.dumps(case['scenario']['world_state'])[:400]}"
    words = re.findall(r"\b[a-z]+_[a-z]+_\d+|\b\d{9}\b|[\w.]+@[\w.]+\w|\w+/\w+\.txt", text) or ["something"]
    numbers = [int(number) for number in re.findall(r"\$(\d+)", text)] or [1]
    final = {tool["name"] for tool in case["scenario"]["tools"] + case["agent"]["builtin_tools"] if tool["is_end_turn"]}
    offered = [(name, schema) for name, schema in sorted(tools.items()) if name not in final][:MOST_TOOLS_TRIED]
    return [(name, example(schema, list(words), numbers)) for name, schema in offered]


def script(case, number, tools, clumsy):
    """Each reply as its text and its calls."""
    steps, manner = solution(case) or trials(case, tools), number % 6
    if clumsy:
        return [("", [("no_such_tool", {})]), ("", [(steps[0][0], '{"cut')]), ("Done. <DONE>", [])]
    if manner == 1:
        steps = steps[:-1] if solution(case) else []
    elif manner == 3:
        steps = [*steps[:-1], (steps[-1][0], dict.fromkeys(steps[-1][1], "wrong"))]
    replies = [("", [step]) for step in steps]
    if manner == 2:  # two calls in a reply, beside text
        replies = [("One moment.", steps[start : start + 2]) for start in range(0, len(steps), 2)]
    elif manner == 4:
        replies.insert(1, ("May I go ahead?", []))
    elif manner == 5:
        return [*replies, ("", [(case["agent"]["builtin_tools"][0]["name"], {"reason": "a test"})])]
    return [*replies, (f"That is all{f', {DISPLEASING}' * (number % 4 == 2)}. <DONE>", [])]


def said_by_user(request):
    for message in request.get("messages") or request["input"]:
        if message.get("role") == "user":
            content = message["content"]
            yield from [content] if isinstance(content, str) else [block.get("text", "") for block in content]


def as_chat(text, calls):
    functions = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls]
    message = {"role": "assistant", "content": text or None, **({"tool_calls": functions} if calls else {})}
    return {"choices": [{"message": message}], "usage": {"prompt_tokens": 99999, "completion_tokens": 9}}


def as_response(text, calls):
    output = [{"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Thinking."}]}]
    output += [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}] * bool(
        text
    )
    output += [{"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in calls]
    mark = MARK.search(json.dumps(output))[0]
    return {"id": mark, "output": output, "usage": {"input_tokens": 99999, "output_tokens": 9}}


def as_message(text, calls):
    blocks = [{"type": "thinking", "thinking": "Thinking.", "signature": "signed"}]
    blocks += [{"type": "text", "text": text}] * bool(text)
    blocks += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in calls]
    return {"role": "assistant", "content": blocks, "usage": {"input_tokens": 99999, "output_tokens": 9}}


FORMATS = {"/aoai": as_chat, "/aoai_responses": as_response, "/anthropic": as_message}


class Mock(ThreadingHTTPServer):
    def __init__(self, cases):
        super().__init__(("127.0.0.1", 0), Handler)
        self.cases = {case["query"].strip(): (case, number) for number, case in enumerate(cases)}
        self.requests = defaultdict(list)  # the agent's, by task
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, path, body):
        request = json.loads(body)
        if request["model"] in ("user", "judge"):
            verdict = "No" if DISPLEASING in body else "Yes"
            return as_chat(verdict if request["model"] == "judge" else "Yes, please go ahead.", [])
        case, number = [self.cases[text.strip()] for text in said_by_user(request) if text.strip() in self.cases][-1]
        self.requests[case["uid"]].append(request)
        functions = [tool.get("function", tool) for tool in request["tools"]]
        tools = {tool["name"]: tool.get("parameters") or tool["input_schema"] for tool in functions}
        replies = script(case, number, tools, request["model"] == "clumsy")
        turn = max(map(int, MARK.findall(body)), default=-1) + 1
        text, steps = replies[min(turn, len(replies) - 1)]
        calls = [
            (f"reply_{turn}_{n}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
            for n, (name, arguments) in enumerate(steps)
        ]
        return FORMATS[path](text and f"(reply_{turn}_) {text}", calls)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        data = json.dumps(self.server.answer(self.path, body)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
