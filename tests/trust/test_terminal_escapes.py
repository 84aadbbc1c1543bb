"""No command prints raw terminal escapes, which could clear the screen, fill the clipboard or reverse a line."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.command import cli
from support.suites import SQL_TOOL, write

BAD = "\x1b[2J\x1b]0;title\x07\x1b]52;c;eA==\x07\x9b31m\x08\x7f\u202e[link=x]end"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")
TASK = f"t{BAD}"
TOOLS = f"""
@tool
def echo(text: str) -> str:
    {BAD!r}
    raise ToolError(text)

@tool
def broken(text: str) -> str:
    raise OSError(text)
"""
RIGHT = {"tool": "sql", "arguments": {"statement": f"insert into t values (1, 'right{BAD}')"}}
WRONG = [
    {"tool": "echo", "arguments": {"text": BAD}},
    {"tool": BAD, "arguments": {BAD: BAD}},
    {"tool": "sql", "arguments": {"statement": f"insert into t values (1, 'wrong{BAD}')"}},
    {"say": BAD},
]
REPLAY = ["--agent", "replay:steps.jsonl"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    task = {"id": TASK, "request": BAD, "domain": BAD, "tags": [BAD], "solution": [{"sql": RIGHT["arguments"]}]}
    idle = {"id": f"u{BAD}", "request": BAD, "solution": [{"echo": {"text": BAD}}]}
    attempts = ([RIGHT], WRONG, [{"tool": "broken", "arguments": {"text": BAD}}])
    settings = "database: schema.sql\ntools: tools.py\npolicy: policy.md\nnow: 2026-03-02T09:00:00Z\n"
    files = {"schema.sql": f'create table t (id integer primary key, "w{BAD}" text);', "tools.py": SQL_TOOL + TOOLS}
    files |= {"policy.md": BAD, "suite.yaml": settings}
    folder = tmp_path_factory.mktemp("escapes")
    write(folder / "suite", files | {"tasks/t.yaml": json.dumps(task)})
    write(folder / "unsound", files | {"tasks/t.yaml": json.dumps(idle)})
    write(folder, {"steps.jsonl": "".join(json.dumps({"task": TASK, "steps": steps}) + "\n" for steps in attempts)})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        result = cli("run", "suite", *REPLAY, "--out", "a.run")
        assert result.code == 3, result.err
        assert cli("run", "suite", "--agent", "idle", "-k", 2, "--out", "b.run").code == 0
        Path("a.jsonl").write_text(cli("export", "a.run", "--format", "thinkingbox").out, encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "suite", *REPLAY],
        ["run", "unsound", "--agent", "reference"],
        ["run", "suite", "--agent", "idle", "--task", "none"],
        ["run", "suite", "--agent", "command:cat suite/policy.md", "-k", 1],
        ["tasks", "suite"],
        ["show", "a.run"],
        ["show", "a.run", TASK],
        ["show", "a.run", TASK, 2, "--full"],
        ["show", "a.run", "none"],
        ["report", "a.run", "--require", "each:pass@1>=1", "--baseline", "b.run"],
        ["report", "a.run", "--json"],
        *(["report", "a.run", form, "-"] for form in ("--markdown", "--junit", "--html")),
        *(["compare", "a.run", "b.run", *form] for form in ([], ["--json"], ["--markdown", "-"], ["--html", "-"])),
        *(["export", "a.run", "--format", form] for form in ("jsonl", "csv", "thinkingbox")),
        ["import", "twice.jsonl", "--out", "c.run"],
        ["regrade", "a.run"],
        ["select", "a.run", "--min-attempts", 1],
        *(["export", "a.run", "--format", form] for form in ("sft", "dpo")),
        *(["audit", "unsound", *form] for form in ([], ["--json"], ["--replays", "-"])),
        *(["play", "suite", TASK, form] for form in ("--text", "--json")),
        *(["tb", "agg", "a.jsonl", *form] for form in ([], ["-f", "json"])),
        *(["tb", "pp", "a.jsonl", "--line", line] for line in (2, 3)),
        ["tb", "sbs", "-b", "a.jsonl", "-c", "a.jsonl"],
        ["train", "suite", "--tasks", "list.json", "--model", "none", "--out", "tuned"],
        ["serve", "suite", "--task", "none", "--package", "packaged"],
        ["experiment", "suite", *REPLAY, "--safeguard", "verify"],
    ],
    ids=lambda arguments: CONTROL.sub("", " ".join(map(str, arguments)).replace(BAD, "")),
)
@pytest.mark.slow
def test_control_characters_are_escaped(made, arguments):
    shutil.copytree(made, ".", dirs_exist_ok=True)
    Path("twice.jsonl").write_text((json.dumps({"task": TASK, "attempt": 0, "status": BAD}) + "\n") * 2)
    Path("list.json").write_text(json.dumps({"suite": BAD, "tasks": [{"task": BAD, "kept": True}]}))

    result = cli(*arguments, stdin="".join(json.dumps(step) + "\n" for step in WRONG))

    assert not CONTROL.findall(result.out + result.err)
    assert "[2J" in (result.out + result.err).replace("\\[", "["), "the command did not print the text at all"
