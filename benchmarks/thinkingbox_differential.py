"""Whether `tb infer` and `stategrade tb infer` send a mock agent the same requests, and give the same results.

python benchmarks/thinkingbox_differential.py PATH/thinkingbox-data SERVERS/bin/python THINKINGBOX/bin/tb FOLDER

`tb`'s side is recorded in FOLDER once, and later runs compare against that. Both start the checkout's servers with the
same interpreter. `tb` needs 127.0.0.1:8108 for its search, so stop any Typesense there, or use a network namespace.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path

import yaml
from public_throughput import ENVIRONMENT, is_listening, running, serve_search, spread
from thinkingbox_mock import Mock

OURS = [sys.executable, "-m", "stategrade", "tb"]
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
INSTANT = re.compile(r"(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d:\d\d(\.\d+)?")


@dataclass
class Group:
    name: str
    dataset: Path
    tests: list[str] | Path
    python: str
    agent: dict = field(default_factory=dict)


def groups(options):
    dataset, python = options.checkout / "dataset", options.python
    released = yaml.safe_load(next(options.checkout.glob("releases/thinkingbox_bench_v1/testlist*")).read_text())
    judged = [name for name in released if "rubrics" in name]
    benchmark = spread([name for name in released if name not in judged], 48) + spread(judged, 12)
    yield Group("benchmark", dataset, benchmark, python)
    others = {file.stem: file for file in sorted(dataset.glob("test_case/*.py"))}
    yield from (Group(name, dataset, tests, python) for name, tests in others.items())
    few = tests_in(others["banking"])[:5] + tests_in(others["mcs_defaults"])[:1]
    reasoning = {"type": "aoai_responses", "is_reasoning": True, "reasoning_effort": "low"}
    yield Group("responses format", dataset, few, python, reasoning)
    yield Group("anthropic format", dataset, few, python, {"type": "anthropic", "thinking": {"type": "adaptive"}})
    yield Group("malformed calls", dataset, few[:1], python, {"deployment": "clumsy"})
    if options.framework:
        example = options.framework / "dataset"
        its_python = str(Path(options.tb).with_name("python"))
        yield Group("cloud_drive", example, example / "test_case" / "cloud_drive.py", its_python)


def tests_in(file):
    return [f"{file.name}:{name}" for name in re.findall(r"^def (test\w+)", file.read_text(), re.MULTILINE)]


def call(*command, codes=(0,), **variables):
    done = subprocess.run(list(map(str, command)), env=ENVIRONMENT | variables, capture_output=True, text=True)
    if done.returncode not in codes:
        sys.exit(f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout


def lines_of(path):
    return [json.loads(line) for line in path.open()]


def dumped(program, group, folder, side):
    out, chosen = folder / f"{side}-cases.jsonl", ["-i", group.tests]
    if isinstance(group.tests, list):
        (folder / "all.yaml").write_text(yaml.safe_dump(group.tests))
        chosen = ["--test-list", folder / "all.yaml"]
    call(*program, "dump-tests", "-d", group.dataset, "-a", "think", *chosen, "-o", out)
    return lines_of(out)


def infer(program, group, folder, side, *flags, proxy_port=0, **variables):
    """The mock knows a task by its query, so of two with the same one only the later is run."""
    cases = list({case["query"].strip(): case for case in lines_of(folder / "theirs-cases.jsonl")}.values())
    (folder / "tests.yaml").write_text(yaml.safe_dump([case["uid"] for case in cases]))
    with Mock(cases) as mock:
        write_config(folder, group, mock, proxy_port)
        command = [*program, "infer", "-c", folder / "config.yaml", "-d", group.dataset, "-a", "think", "--test-list"]
        command += [folder / "tests.yaml", "--dump", "tools,testcontext", "-o", folder / f"{side}.jsonl", *flags]
        call(*command, codes=(0, 3), **variables)
        mock.shutdown()
    (folder / f"{side}-requests.json").write_text(json.dumps(mock.requests))


def write_config(folder, group, mock, proxy_port=0):
    def model(deployment, type="aoai", **more):
        url, key = f"http://127.0.0.1:{mock.server_port}/{type}", {"type": "api-key", "api_key": "made-up"}
        return {"type": type, "deployment": deployment, "endpoint_url": url, "credential": key, "timeout": 600, **more}

    config = {
        "mcp_proxy": {"endpoint_url": f"http://127.0.0.1:{proxy_port}", "timeout": 900},
        "orchestrator": {"type": "thinkingbox", "agent_model": model(**{"deployment": "agent"} | group.agent)},
        "user_model": model("user"),
        "judge_model": model("judge"),
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


@contextmanager
def proxy_of(program, options, *flags):
    servers = (options.checkout / "servers" / "servers.yaml").read_text()
    (options.folder / "servers.yaml").write_text(
        servers if program == OURS else servers.replace("{python}", options.python)
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*program, "mcp-start", "--port", port, "--servers", options.folder / "servers.yaml", *flags]
    with ExitStack() as stack:
        serve_search(stack)
        proxy = stack.enter_context(running(command, THINKINGBOX_DATA=str(options.checkout)))
        while proxy.poll() is None and not is_listening(port):
            time.sleep(0.2)
        yield port


def masked(value):
    """What differs between any two runs: UUIDs, and instants within a day of now, so a recording soon ages."""
    if not isinstance(value, str):
        return value
    near = {str((datetime.now(UTC) + timedelta(days)).date()) for days in (-1, 0, 1)}
    return INSTANT.sub(lambda found: "NOW" if found[1] in near else found[0], UUID.sub("UUID", value))


def difference(theirs, ours, place=""):
    """The first, or None. A null counts as a key that is left out."""
    if theirs == ours or masked(theirs) == masked(ours):
        return None
    if isinstance(theirs, dict) and isinstance(ours, dict):
        theirs, ours = ({masked(key): item for key, item in side.items()} for side in (theirs, ours))
        pairs = [(key, theirs.get(key), ours.get(key)) for key in theirs | ours]
    elif isinstance(theirs, list) and isinstance(ours, list):
        pairs = [(n, *pair) for n, pair in enumerate(zip(theirs, ours, strict=False))]
        pairs.append(("length", len(theirs), len(ours)))
    else:
        theirs, ours = str(masked(theirs)), str(masked(ours))
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(theirs, ours, strict=False))
        start = max(len(list(shared)) - 60, 0)
        return f"{place}: tb has {theirs[start:][:240]!r}, stategrade {ours[start:][:240]!r}"
    return next(filter(None, (difference(a, b, f"{place}/{key}") for key, a, b in pairs)), None)


def verdict(result):
    test = result["test_result"] or {}
    return [result["is_system_error"], *(test.get(key) for key in ("result", "reward", "is_system_error"))]


def stored(result):
    """The ids of calls are left out: ours are numbered, where tb's are the provider's."""

    def content(message):
        calls = [[call["name"], call["arguments"]] for call in message.get("tool_calls", ())]
        kind = [message["T"], message.get("role"), message["metadata"].get("tag", "text")]
        return [*kind, message.get("content"), calls]

    context, test = result["test_context"] or {}, result["test_result"] or {}
    return {
        **{key: result[key] for key in ("finish_reason", "test_tags", "tools")},
        **{key: context.get(key) for key in ("response", "tool_direct_responses", "effects", "init_result")},
        "messages": list(map(content, result["messages"])),
        "tool_calls": [content(pair["tool_response"]) for pair in context.get("tool_calls", ())],
        "failed_at": test.get("line_content", "").strip(),
    }


def observed(folder, side):
    requests = json.loads((folder / f"{side}-requests.json").read_text())
    return {
        result["uid"]: {"requests": requests.get(result["uid"]), "verdict": verdict(result), "stored": stored(result)}
        for result in lines_of(folder / f"{side}.jsonl")
    }


def compare(group, folder, side="ours"):
    theirs, ours = observed(folder, "theirs"), observed(folder, side)
    same, notes = [], []
    for aspect in ("requests", "verdict", "stored"):
        found = {uid: difference(theirs[uid][aspect], ours.get(uid, {}).get(aspect), aspect) for uid in theirs}
        same.append(sum(text is None for text in found.values()))
        notes += [f"{uid} {text}" for uid, text in found.items() if text]
    cases = [{case["uid"]: case for case in lines_of(folder / f"{whose}-cases.jsonl")} for whose in ("theirs", "ours")]
    found = {uid: difference(cases[0][uid], cases[1].get(uid), "dump-tests") for uid in theirs}
    same.append(sum(text is None for text in found.values()))
    notes += [f"{uid} {text}" for uid, text in found.items() if text]
    passes = sum(bool(seen["verdict"][1]) for seen in theirs.values())
    requests = sum(len(seen["requests"] or ()) for seen in theirs.values())
    label = group.name if side == "ours" else f"{group.name}, {side}"
    print(f"| {' | '.join(map(str, [label, len(theirs), passes, requests, *same]))} |", flush=True)
    return notes


def through_our_proxy(options, group, folder):
    with proxy_of(OURS, options, "--server-python", group.python) as port:
        infer([options.tb], group, folder, "proxied", proxy_port=port)
    return compare(group, folder, "proxied")


def read_by_their_tools(options, group, folder):
    """Each must take our files, and `run-test` must come to our verdicts."""
    ours, theirs = folder / "ours.jsonl", folder / "theirs.jsonl"
    results = lines_of(ours)
    print(f"tb agg: {len(call(options.tb, 'agg', ours).splitlines())} lines")  # each task's row holds its time
    same = call(options.tb, "agg", "--concise", ours) == call(options.tb, "agg", "--concise", theirs)
    print(f"tb agg --concise: {'the same as' if same else 'NOT the same as'} for its own results")
    print(f"tb pp: {len(call(options.tb, 'pp', '--line', 1, ours).splitlines())} lines")
    print(f"tb sbs: {len(call(options.tb, 'sbs', '-b', theirs, '-c', ours).splitlines())} lines")
    chosen = {("rubrics" in result["uid"], result["test_result"]["result"]): result for result in results}.values()
    agreed = 0
    with Mock([]) as mock:
        write_config(folder, group, mock)
        for result in chosen:
            (folder / "one.yaml").write_text(yaml.safe_dump(result))
            for program in ([options.tb], OURS):
                flags = ["-d", group.dataset, "-r", folder / "one.yaml", "-o", folder / "again.yaml"]
                call(*program, "run-test", "-c", folder / "config.yaml", *flags)
                again = yaml.safe_load((folder / "again.yaml").read_text())
                agreed += verdict(result | again) == verdict(result)
    print(f"run-test, tb's and ours: the same verdict in {agreed} of {2 * len(chosen)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=lambda path: Path(path).resolve(), help="a thinkingbox-data checkout")
    parser.add_argument("python", type=os.path.abspath, help="an interpreter that can import all of its servers")
    parser.add_argument("tb", type=os.path.abspath, help="the `tb` program of an installed ThinkingBox")
    parser.add_argument("folder", type=lambda path: Path(path).resolve(), help="for the recording and the results")
    parser.add_argument("--framework", type=Path, help="a thinkingbox checkout, to include its example dataset")
    parser.add_argument("--only", action="append", help="one row of the table; may be repeated")
    parser.add_argument("--record", action="store_true", help="record what is missing of tb's side, and stop")
    parser.add_argument(
        "--tools", action="store_true", help="also have tb's agg, pp, sbs and run-test read our results"
    )
    parser.add_argument("--proxy", action="store_true", help="also run `tb infer` through `stategrade tb mcp-start`")
    options = parser.parse_args()
    chosen = [(g, options.folder / g.name) for g in groups(options) if g.name in (options.only or [g.name])]
    if missing := [(group, folder) for group, folder in chosen if not (folder / "theirs-requests.json").exists()]:
        options.folder.mkdir(parents=True, exist_ok=True)
        with proxy_of([options.tb], options) as port:
            for group, folder in missing:
                folder.mkdir(exist_ok=True)
                dumped([options.tb], group, folder, "theirs")
                infer([options.tb], group, folder, "theirs", proxy_port=port)
    if options.record:
        return
    print("| Tasks | Attempts | Passed | Requests | Same requests | Same verdict | Same result | Same dump-tests |")
    print(f"|{' --- |' * 8}")
    notes = []
    for group, folder in chosen:
        flags = ["--server-python", group.python, "--now", "real"]
        dumped(OURS, group, folder, "ours")
        infer(OURS, group, folder, "ours", *flags, STATEGRADE_TYPESENSE="embedded")
        notes += compare(group, folder)
        notes += through_our_proxy(options, group, folder) if options.proxy else []
    print("", *notes, sep="\n")
    if options.tools:
        read_by_their_tools(options, *chosen[0])


if __name__ == "__main__":
    main()
