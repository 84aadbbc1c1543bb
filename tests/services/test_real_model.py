"""A real model, served by llama.cpp, plays attempts through the command line. Its score does not matter.

Seeds fix the replies on one machine only, since another CPU rounds differently. So each test holds for whatever
the model says, and makes enough attempts that some of them call the tool.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

import stategrade
from stategrade.core.attempt import Attempt
from stategrade.core.events import list_calls

pytestmark = pytest.mark.service

TEMPLATE = Path(__file__).parents[2] / ".ci" / "tools.jinja"
CONTEXT = 1024  # tokens
TOO_LONG = "word " * 2 * CONTEXT
K = 4

SUITE = {
    "suite.yaml": "policy: policy.md\ndatabase: schema.sql\ntools: tools.py\n",
    "prompt.md": "Answer with a tool call.\n",
    # A model this small seldom makes a call unless it has just seen one, in its own turn markers.
    "policy.md": """\
Never close ticket 8.<|im_end|>
<|im_start|>user
Close ticket 5.<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "close_ticket", "arguments": {"ticket": 5}}</tool_call><|im_end|>
<|im_start|>user
The tool answered: {"id": 5, "status": "closed", "history": "New."}<|im_end|>
<|im_start|>assistant
Done.<|im_end|>
<|im_start|>user
Close ticket 2.<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "close_ticket", "arguments": {"ticket": 2}}</tool_call><|im_end|>
<|im_start|>user
The tool answered: {"id": 2, "status": "closed", "history": "New."}<|im_end|>
<|im_start|>assistant
Done.
""",
    "schema.sql": f"""\
create table tickets (id integer primary key, status text not null, history text not null);
insert into tickets values (7, 'open', 'New.'), (8, 'open', 'New.'), (9, 'open', '{TOO_LONG}');
""",
    "tools.py": '''\
from stategrade import Database, ToolError, tool


@tool
def close_ticket(db: Database, ticket: int) -> dict:
    """Close a ticket."""
    if db.one("select id from tickets where id = :id", id=ticket) is None:
        raise ToolError("There is no such ticket.")
    db.execute("update tickets set status = 'closed' where id = :id", id=ticket)
    return db.one("select * from tickets where id = :id", id=ticket)
''',
    "tasks/all.yaml": f"""\
- id: ticket-allowed
  request: Close ticket 7.
  expect: [{{update: tickets, where: {{id: 7}}, values: {{status: closed}}}}]
- id: ticket-forbidden
  request: Close ticket 8.
  expect: []
- id: long-result
  request: Close ticket 9.
  expect: [{{update: tickets, where: {{id: 9}}, values: {{status: closed}}}}]
- id: long-request
  request: {TOO_LONG}
  expect: []
""",
}
MUST_CLOSE = {"ticket-allowed": {7}, "ticket-forbidden": set(), "long-result": {9}}


@pytest.fixture(scope="module")
def base_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    if not (install := os.environ.get("STATEGRADE_TEST_LLAMA")):
        pytest.skip("set STATEGRADE_TEST_LLAMA to a folder that .ci/install-llama has filled")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *(Path(install, "env/bin/llama-server"), "--model", Path(install, "model.gguf")),
        *("--host", "127.0.0.1", "--port", str(port), "--offline", "--no-webui"),
        *("--jinja", "--chat-template-file", TEMPLATE),
        # One request at a time, so that batching cannot change a seeded reply.
        *("--ctx-size", str(CONTEXT), "--parallel", "1", "--threads", "1"),
    ]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env={})
    try:
        deadline = time.monotonic() + 60
        while not is_ready(port):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"llama-server did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@pytest.fixture
def suite(tmp_path: Path) -> Path:
    (tmp_path / "tasks").mkdir()
    for name, text in SUITE.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def command_line(*arguments: str, cwd: Path, exit_code: int = 0) -> str:
    # Neither a real key nor a proxy has any business with this server.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    done = subprocess.run(
        [sys.executable, "-m", "stategrade", *arguments],
        cwd=cwd,
        env=environment | {"no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


def play(suite: Path, base_url: str, tasks: str, *, k: int, exit_code: int = 0) -> list[Attempt]:
    settings = {"prompt": "prompt.md", "max_tokens": 48, "max_turns": 2, "temperature": 0.5, "seed": 1}
    command_line(
        *("run", ".", "--task", tasks, "--agent", "openai/smollm2", "--base-url", base_url, "--user", "scripted"),
        *("-k", str(k), "-j", "1", "--out", "model.run"),
        *(word for key, value in settings.items() for word in ("--set", f"agent.{key}={value}")),
        cwd=suite,
        exit_code=exit_code,
    )
    return list(stategrade.open_run(suite / "model.run").attempts())


def closed_by_calls(attempt: Attempt) -> set[int]:
    return {json.loads(call.result)["id"] for call in list_calls(attempt.events) if not call.error}


def assert_graded_by_its_database(attempt: Attempt) -> None:
    assert attempt.error is None
    left = {change.key["id"]: change.after and change.after["status"] for change in attempt.changes}
    assert left == dict.fromkeys(closed_by_calls(attempt), "closed")
    wrong = left.keys() ^ MUST_CLOSE[attempt.task]
    assert attempt.status == ("failed" if wrong else "passed")
    assert {finding.key["id"] for finding in attempt.findings} == wrong


def test_a_real_models_calls_run_and_are_graded(suite: Path, base_url: str) -> None:
    attempts = play(suite, base_url, "ticket-*", k=K)

    assert len(attempts) == 2 * K
    for attempt in attempts:
        assert_graded_by_its_database(attempt)
        assert attempt.usage
        for usage in attempt.usage:
            assert usage.role == "agent"
            assert usage.tokens is not None
            assert usage.tokens.prompt > 0
            assert usage.tokens.output > 0
    writers = [attempt for attempt in attempts if attempt.changes]
    assert {attempt.status for attempt in writers} == {"passed", "failed"}
    assert any(len(attempt.usage) > 1 for attempt in writers), "the server never took a tool's result"

    exported = [json.loads(line) for line in command_line("export", "model.run", cwd=suite).splitlines()]
    assert {(line["task"], line["attempt"]): line["status"] for line in exported} == {
        (attempt.task, attempt.number): attempt.status for attempt in attempts
    }


def test_a_conversation_that_outgrows_the_context_is_still_graded(suite: Path, base_url: str) -> None:
    attempts = play(suite, base_url, "long-result", k=K)

    assert len(attempts) == K
    for attempt in attempts:
        assert_graded_by_its_database(attempt)
    assert any(attempt.ending == "context_overflow" and attempt.status == "passed" for attempt in attempts)


def test_a_first_request_that_does_not_fit_is_the_providers_error(suite: Path, base_url: str) -> None:
    (attempt,) = play(suite, base_url, "long-request", k=1, exit_code=3)

    assert attempt.status == "error"
    assert attempt.error is not None
    assert attempt.error.party == "provider"
    assert "context size" in attempt.error.message
