"""A chat-completions server on loopback that answers at once with each task's solution, one call a reply.

python benchmarks/public_mock.py TASKS.json

TASKS.json lists each task's `request`, `background` and `calls`. As with a real model, no two replies word a ticket
alike. The port is printed. `GET /hold` keeps back every attempt's last reply until `GET /release`, and `GET /status`
says how many are held and when the first request came.
"""

import asyncio
import itertools
import json
import re
import sys
import time
from collections import defaultdict
from pathlib import Path

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
UNCOUNTED = b"999999"
UNNUMBERED = b"#NNNNNNN"  # as long as what replaces it, so a prepared reply keeps its length
CALL_ID = b'"step_'
QUESTION, ANSWERS = "Which of your bookings is it?", [f"The {word} one." for word in ("first", "second", "third")]


def response(value):
    body = json.dumps(value).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def completion(content, **more):
    message = {"role": "assistant", "content": content, **more}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if more else "stop"}
    usage = {"prompt_tokens": int(UNCOUNTED), "completion_tokens": 50}
    return response({"id": "mock", "object": "chat.completion", "model": "mock", "choices": [choice], "usage": usage})


DONE = completion("That is all taken care of. <DONE>")


def with_free_text(tool, arguments):
    """Mark a ticket's description, which the servers do not grade, to be numbered in each reply."""
    if tool not in ("zendesk_create_item", "zendesk_update_item") or arguments.get("table") != "tickets":
        return arguments
    description = f"{arguments['item'].get('description') or 'See the conversation.'} Note {UNNUMBERED.decode()}."
    return arguments | {"item": arguments["item"] | {"description": description}}


class Solutions:
    def __init__(self, tasks):
        self.by_request, self.after = defaultdict(list), {}
        for number, task in enumerate(tasks):
            reply = DONE
            for step, (tool, arguments) in reversed(list(enumerate(task["calls"]))):
                call_id = f"step_{number}_{step}"
                function = {"name": tool, "arguments": json.dumps(with_free_text(tool, arguments))}
                self.after[call_id.encode()] = reply
                reply = completion(None, tool_calls=[{"id": call_id, "type": "function", "function": function}])
            self.by_request[task["request"].strip()].append((task["background"].strip(), reply))

    def reply(self, body):
        """A call's id names its task and step, so only a conversation's first request has to be parsed."""
        if (start := body.rfind(CALL_ID)) >= 0 and (
            reply := self.after.get(body[start + 1 : body.find(b'"', start + 1)])
        ):
            return reply
        request = json.loads(body)
        if "tools" not in request:  # the simulated user, who knows which of two tasks with one request this is
            text = "\n".join(message["content"] for message in request["messages"])
            alike = (tasks for tasks in self.by_request.values() if len(tasks) > 1)
            return completion(next(ANSWERS[n] for tasks in alike for n, task in enumerate(tasks) if task[0] in text))
        said = [message["content"].strip() for message in request["messages"] if message["role"] == "user"]
        tasks = self.by_request[said[0]]
        if len(tasks) > 1 and len(said) == 1:
            return completion(QUESTION)
        return tasks[ANSWERS.index(said[1]) if len(tasks) > 1 else 0][1]


class Connection(asyncio.Protocol):
    solutions, held, first_request = None, None, None
    numbers = itertools.count()

    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        if (end := self.received.find(b"\r\n\r\n")) < 0:
            return
        if self.received.startswith(b"GET"):
            reply = response(control(self.received.split()[1]))
        elif len(self.received) < end + 4 + int(LENGTH.search(self.received, 0, end)[1]):
            return
        else:
            Connection.first_request = Connection.first_request or time.monotonic()
            reply = self.solutions.reply(self.received[end + 4 :])
        is_held = reply is DONE and self.held is not None
        reply, self.received = reply.replace(b": %s," % UNCOUNTED, b": %6d," % (len(self.received) // 4)), b""
        reply = reply.replace(UNNUMBERED, b"#%07d" % next(self.numbers))
        if is_held:
            self.held.append((self.transport, reply))
        else:
            self.transport.write(reply)


def control(path):
    status = {"held": len(Connection.held or ()), "first": Connection.first_request, "cpu": time.process_time()}
    if path in (b"/hold", b"/release"):
        for transport, reply in Connection.held or ():
            transport.write(reply)
        Connection.held, Connection.first_request = [] if path == b"/hold" else None, None
    return status


async def main():
    Connection.solutions = Solutions(json.loads(Path(sys.argv[1]).read_text()))
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # so that it ends with whoever started it


if __name__ == "__main__":
    asyncio.run(main())
