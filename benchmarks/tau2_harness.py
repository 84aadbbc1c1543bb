"""Compare stategrade with τ²-bench's own harness, on one checkout. No real model is asked, and nothing is installed.

    python benchmarks/tau2_harness.py speed CHECKOUT PYTHON [-k 4]
    python benchmarks/tau2_harness.py messages CHECKOUT PYTHON [--tasks 12] [--domains retail telecom/small]

`speed` plays each retail task's reference calls in both, without the judge, and compares the CPU time of the two whole
commands. `messages` gives both the same mock models on loopback, and compares every request and every verdict.
PYTHON has τ²-bench's dependencies. This file also runs there, as `own-harness`.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STOP = "###STOP###"


def run_own_harness(checkout, part, k, url, *ids):
    """Print the reward of each attempt. Without a URL, a script replaces the models."""
    import dotenv

    dotenv.load_dotenv = lambda: False
    sys.path.insert(0, f"{checkout}/src")
    from tau2 import Task, TextRunConfig, runner
    from tau2.agent import llm_agent
    from tau2.data_model.message import AssistantMessage, ToolCall
    from tau2.user import user_simulator

    domain, _, split = part.partition("/")
    if (file := Path(checkout, "data/tau2/domains", domain, f"tasks_{split}.json")).exists():
        tasks = [Task.model_validate(task) for task in json.loads(file.read_bytes())]
    else:
        tasks = runner.get_tasks(domain, split or "base")
    settings = {"temperature": 0.0, "api_base": url, "api_key": "none"}
    config = TextRunConfig(
        domain=domain,
        llm_agent="openai/agent",
        llm_user="openai/user",
        llm_args_agent=settings,
        llm_args_user=settings,
        retrieval_config="bm25" if domain == "banking_knowledge" else None,
    )

    def script(replies):
        return lambda **_: AssistantMessage(role="assistant", **replies.pop(0))

    for task in [task for task in tasks if not ids or task.id in ids] * int(k):
        task.evaluation_criteria.nl_assertions = None
        if not url:
            actions = task.evaluation_criteria.actions or ()
            calls = [{"tool_calls": [ToolCall(id="c", name=a.name, arguments=a.arguments)]} for a in actions]
            llm_agent.generate = script([*calls, {"content": "Done."}])
            user_simulator.generate = script([{"content": "Hello."}, {"content": STOP}])
        orchestrator = runner.build_text_orchestrator(config, task)
        simulation = runner.run_simulation(orchestrator, env_kwargs=runner.build._build_env_kwargs(config, task))
        print(json.dumps([task.id, simulation.reward_info.reward == 1]))


def run_command(*command):
    """Return what a command prints, and the CPU seconds that it and its children took."""
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LOGURU_AUTOINIT": "False", "OPENAI_API_KEY": "none"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            list(map(str, command)), cwd=folder, env=os.environ | offline, stdout=subprocess.PIPE, text=True, check=True
        )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_theirs(given, part, k, url="", ids=()):
    script = Path(__file__).resolve()
    output, seconds = run_command(given.python, "-B", script, "own-harness", given.checkout, part, k, url, *ids)
    return [json.loads(line) for line in output.splitlines() if line.startswith('["')], seconds


def run_ours(given, part, k, *flags):
    import stategrade

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "stategrade", "run", f"{given.checkout}:{part}", "--out", f"{folder}/ours.run"]
        _, seconds = run_command(*command, "--server-python", given.python, "--state-only", "-k", k, *flags)
        attempts = stategrade.open_run(f"{folder}/ours.run").attempts()
        return [[each.task, {"passed": True, "failed": False}.get(each.status)] for each in attempts], seconds


def compare_speed(given):
    results = {
        "its own harness": run_theirs(given, "retail", given.k),
        "stategrade": run_ours(given, "retail", given.k, "--agent", "reference"),
    }
    for name, (verdicts, seconds) in results.items():
        passed = sum(passed is True for _, passed in verdicts)
        print(f"{name}: {passed} of {len(verdicts)} passed, {len(verdicts) / seconds:.2f} attempts a CPU second")
    print(f"ratio: {results['its own harness'][1] / results['stategrade'][1]:.1f}")


def write_script(task, number):
    """Return the replies of the agent and of the user. Five of six tasks get a mistake or an oddity, in turn."""
    from stategrade.plugins import ToolStep

    steps = [step for step in task.solution if isinstance(step, ToolStep)]
    agent, user = [], [(f"I am calling about <{task.id}>.", [])]
    kind = number % 6
    if kind == 1:
        steps = steps[:-1]
    elif kind == 2 and steps:
        odd = [("no_such_tool", {}), (steps[0].tool, {"no_such_argument": 1}), ("KB_search", {"query": "annual fee"})]
        agent.append(("Let me look.", odd))
        hidden = [step.arguments["agent_tool_name"] for step in steps if "agent_tool_name" in step.arguments]
        agent += [(None, [(name, {})]) for name in hidden[:1]]
    elif kind == 3:
        steps = [*steps, *steps[-1:]]
    elif kind == 4:
        agent.append((None, [("no_such_tool", {})] * (9 + number // 6 % 2)))  # just within the limit, or at it
    for step in steps:
        if step.by_user:
            agent.append((f"Please use {step.tool}.", []))
            user += [("One moment.", [(step.tool, step.arguments)] + [("nor_this", {})] * (kind == 2)), ("Done.", [])]
        else:
            agent.append((None, [(step.tool, step.arguments)]))
    if kind == 5:  # the user leaves at step 199, which is within the limit, or would at step 201
        taken = sum(2 if calls else 1 for _, calls in agent + user)
        rounds = (199 - taken) // 2 - 1 + number // 6 % 2
        agent, user = agent + [("Anything else?", [])] * rounds, user + [("Maybe.", [])] * rounds
    closing = [step.text for step in task.solution if not isinstance(step, ToolStep)]
    return {"agent": [*agent, (" ".join(["All done.", *closing]), [])], "user": [*user, (f"Bye. {STOP}", [])]}


class MockModels(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        role, messages = body["model"], body["messages"]
        if role == "user":
            matching = [task for task in self.server.tasks if task.request in messages[0]["content"]]
            name = max(matching, key=lambda task: len(task.request)).id
        else:
            name = re.search("<(.*)>", messages[2]["content"])[1]
        turn = sum(message["role"] == "assistant" for message in messages) - (role == "agent")  # less the greeting
        # stategrade repeats a request to a server of your own, to see whether it cuts prompts short.
        if turn == len(self.server.requests[name, role]):
            self.server.requests[name, role].append(body)
        text, calls = self.server.scripts[name][role][turn]
        functions = [{"name": tool, "arguments": json.dumps(arguments)} for tool, arguments in calls]
        made = [{"id": f"call_{turn}_{n}", "type": "function", "function": each} for n, each in enumerate(functions)]
        message = {"role": "assistant", "content": text, "tool_calls": made or None}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if made else "stop"}
        usage = {"prompt_tokens": len(json.dumps(body)) // 4, "completion_tokens": 1}
        reply = json.dumps({"id": "1", "model": role, "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        """Stay quiet."""


def list_differences(theirs, ours, path=""):
    """Yield the place of each difference between two requests. A null counts as absent, and a search's time as 0."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in theirs | ours:
            yield from list_differences(theirs.get(key), ours.get(key), f"{path}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for pair in zip(theirs, ours, strict=True):
            yield from list_differences(*pair, f"{path}[]")
    elif len({re.sub(r"=\d+ms", "", json.dumps(value)) for value in (theirs, ours)}) > 1:
        yield path + (" (only theirs)" if ours is None else " (only ours)" if theirs is None else "")


def compare_messages(given):
    import stategrade

    server = ThreadingHTTPServer(("127.0.0.1", 0), MockModels)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    for part in given.domains:
        suite = stategrade.load(f"{given.checkout}:{part}", server_python=given.python)
        distinct = list({task.request: task for task in suite.tasks}.values())  # the mock knows a task by its scenario
        server.tasks = distinct[:: max(len(distinct) // given.tasks, 1)][: given.tasks]
        server.scripts = {task.id: write_script(task, number) for number, task in enumerate(server.tasks)}
        theirs = server.requests = defaultdict(list)
        their_verdicts = dict(run_theirs(given, part, 1, url, server.scripts)[0])
        ours = server.requests = defaultdict(list)
        chosen = [flag for name in server.scripts for flag in ("--task", name)]
        models = ["--agent", "openai/agent", "--user", "openai/user", "--base-url", url]
        our_verdicts = dict(run_ours(given, part, 1, *models, *chosen)[0])
        same = sum(our_verdicts.get(name) is passed for name, passed in their_verdicts.items())
        print(
            f"{part}: {same} of {len(their_verdicts)} verdicts agree, {sum(their_verdicts.values())} are passes; "
            f"{sum(map(len, theirs.values()))} requests of theirs, {sum(map(len, ours.values()))} of ours"
        )
        places = Counter(
            place for key in theirs | ours for place in set(list_differences(theirs[key], ours[key], key[1]))
        )
        for place, count in sorted(places.items()):
            print(f"  differs in {count} conversations: {place}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["speed", "messages"])
    parser.add_argument("checkout", type=os.path.abspath)
    parser.add_argument("python", type=os.path.abspath)
    parser.add_argument("-k", type=int, default=4)
    parser.add_argument("--tasks", type=int, default=12, help="of each domain")
    parser.add_argument("--domains", nargs="+", default=["retail", "telecom/small", "banking_knowledge"])
    given = parser.parse_args()
    (compare_speed if given.what == "speed" else compare_messages)(given)


if __name__ == "__main__":
    run_own_harness(*sys.argv[2:]) if sys.argv[1:2] == ["own-harness"] else main()
