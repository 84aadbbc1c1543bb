"""One task of each domain of the public benchmark, for every provider, against the tests' strict mock.

python benchmarks/public_providers.py PATH/thinkingbox-data SERVERS/bin/python

No setting is given. The mock asks the user a question, and then plays the task's solution under the names that it was
sent. It needs the `dev` extra. The exit code is 1 unless every attempt passes.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import stategrade
from stategrade.core.task import ToolStep

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.provider import MODELS, Provider, reasoned_call

QUESTION, ANSWER = "Shall I go ahead?", "Yes, please go ahead."
CLOUD_VARIABLES = ("OPENAI_", "ANTHROPIC_", "AZURE_", "GOOGLE_", "GCE_", "CLOUD_ML_", "AWS_")


def fit_to_schema(value, schema):
    """Write a value as a model would that has only seen the schema."""
    forms = [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]
    if isinstance(value, dict | list) and any("JSON text" in form.get("description", "") for form in forms):
        return json.dumps(value)
    if isinstance(value, list):
        return [fit_to_schema(item, forms[0].get("items", {})) for item in value]
    if isinstance(value, dict):
        properties = {name: inner for form in forms for name, inner in form.get("properties", {}).items()}
        names = {name: escaped if (escaped := name.replace("$", "_x24")) in properties else name for name in value}
        return {names[name]: fit_to_schema(item, properties.get(names[name], {})) for name, item in value.items()}
    return value


def play_solutions(tasks):
    scripts = {task.id: [None, *(step for step in task.solution if isinstance(step, ToolStep))] for task in tasks}

    def reply(request):
        if not request.tools:
            return ANSWER
        task = next(task for task in tasks if json.dumps(task.request, ensure_ascii=False)[1:-1] in request.text)
        if not scripts[task.id]:
            return "That is all taken care of. <DONE>"
        if (step := scripts[task.id].pop(0)) is None:
            return QUESTION
        return reasoned_call(request, step.tool, fit_to_schema(step.arguments, request.tools[step.tool] or {}))

    return reply


def measure(name, suite, tasks, folder):
    """Print a model's row, and return whether all its attempts passed."""
    with Provider() as provider:
        os.environ.update(provider.environment(folder))
        provider.script(name.partition("/")[2], play_solutions(tasks))
        run = stategrade.run(
            suite, name, k=1, tasks=[task.id for task in tasks], out=folder / f"{MODELS.index(name)}.run"
        )
    attempts = list(run.attempts())
    passed = sum(attempt.status == "passed" for attempt in attempts)
    refused = len(provider.requests) - sum(len(attempt.usage) for attempt in attempts)
    tools = {tool for request in provider.requests for tool in request.tools}
    settings = run.report()["settings"]["agent"]
    in_force = [settings[key]["value"] for key in ("reasoning_effort", "temperature", "max_tokens")]
    cells = [name, f"{passed} of {len(tasks)}", len(tools), len(provider.requests), refused, *in_force]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    for attempt in attempts:
        if attempt.status != "passed":
            print(attempt.task, attempt.error or attempt.findings, file=sys.stderr)
    return passed == len(tasks)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", help="the root of a thinkingbox-data checkout")
    parser.add_argument("python", help="an interpreter that can import its servers")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES)]:
        del os.environ[name]
    os.environ["no_proxy"] = "127.0.0.1"
    suite = stategrade.load(options.checkout, server_python=options.python, typesense="embedded")
    tasks = list({task.domain: task for task in suite.tasks if not task.needs_judge}.values())
    print("| model | passed | tools | requests | refused | effort | temperature | max_tokens |\n" + "| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        passed = [measure(name, suite, tasks, Path(folder)) for name in MODELS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
