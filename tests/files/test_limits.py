"""Past a limit, a file is refused within a cap on memory and CPU time. Just below one, it is read."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from stategrade.core import limits
from stategrade.core.errors import BadInput
from stategrade.core.io.yaml_files import YamlDocument
from support.command import COMMAND, cli
from support.samples import SAMPLES
from support.suites import ROOT

MEMORY, CPU_SECONDS = 512 * limits.MIB, 20
BILLION_LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
LONG_TEXT_OFTEN = f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]"
DEEP_BY_ALIASES = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1000))
DEEP = "[" * 1_000_000


def grow_to(size):
    """Return a function that enlarges a file with a sparse hole, which takes no disk space."""

    def change(file):
        with file.open("r+b") as opened:
            opened.truncate(size)

    return change


def replace_with(text):
    return lambda file: file.write_text(text)


def make_endless(file):
    file.unlink()
    file.symlink_to("/dev/zero")


PAST_A_LIMIT = {
    "large task": ("task", grow_to(2**36), "larger than the limit of 64 MiB"),
    "large policy": ("policy", grow_to(limits.MAX_TEXT_SIZE + 1), "larger than the limit of 64 MiB"),
    "large article": ("knowledge", grow_to(2**36), "larger than the limit of 64 MiB"),
    "large script": ("sql", grow_to(2**36), "larger than the limit of 1,024 MiB"),
    "large scenario": ("scenario", grow_to(2**36), "larger than the limit of 64 MiB"),
    "large CSV": ("csv", grow_to(2**36), "larger than the limit of 1,024 MiB"),
    "large document": ("tau", grow_to(2**36), "larger than the limit of 1,024 MiB"),
    "long line": ("export", grow_to(2**36), ":3: this line is longer than the limit of 64 MiB"),
    "endless policy": ("policy", make_endless, "larger than the limit of 64 MiB"),
    "endless replay": ("replay", make_endless, ":1: this line is longer than the limit of 64 MiB"),
    "many values": ("task", replace_with("- x\n" * 3_000_000), "the file has more than the limit of 2,000,000 values"),
    "aliases": ("task", replace_with(BILLION_LAUGHS), "its aliases expand past the limit of 2,000,000 values"),
    "aliases in a scenario": (
        "scenario",
        replace_with(BILLION_LAUGHS),
        "its aliases expand past the limit of 2,000,000 values",
    ),
    "aliases in results": ("thinkingbox yaml", replace_with(BILLION_LAUGHS), "its aliases expand past the limit"),
    "merges": ("scenario", replace_with(MERGES), "its aliases expand past the limit of 2,000,000 values"),
    "aliases of long text": ("task", replace_with(LONG_TEXT_OFTEN), "its aliases expand past the limit of 64 MiB"),
    "alias in itself": ("scenario", replace_with("a: &a {b: *a}"), "its aliases refer to themselves"),
    "deep by aliases": ("task", replace_with(DEEP_BY_ALIASES), ":100: a99: it is nested more than 100 levels deep"),
    "deep task": ("task", replace_with(DEEP), "nested more than 100 levels deep"),
    "deep scenario": ("scenario", replace_with(DEEP), "nested more than 100 levels deep"),
    "deep replay": ("replay", replace_with(DEEP), "nested too deeply; the limit is 100 levels"),
    "deep line": ("export", replace_with('{"task": "a", "x": ' + "[" * 100 + "]" * 100 + "}"), "nested too deeply"),
    "deep document": (
        "tau",
        replace_with('[\n{"task_id": ' + DEEP),
        ":2: this is not valid JSON: it is nested too deeply",
    ),
    "long number": ("export", replace_with('{"task": ' + "9" * 1_000_000 + "}"), "a number has too many digits"),
}
ONLY_UNDER_THE_CAP = ("endless policy", "endless replay", "long line", "many values")
# One case for each other way to use up memory, time or the stack.
ALSO_UNDER_THE_CAP = (
    "large task",
    "large CSV",
    "large document",
    "aliases",
    "merges",
    "aliases of long text",
    "deep task",
    "deep document",
    "long number",
)


def prepare(case):
    kind, change, message = PAST_A_LIMIT[case]
    change(file := SAMPLES[kind].make(Path("in")))
    return kind, file, message


@pytest.mark.parametrize("case", [case for case in PAST_A_LIMIT if case not in ONLY_UNDER_THE_CAP])
def test_past_a_limit_a_file_is_refused_by_name(case):
    kind, file, message = prepare(case)
    with pytest.raises(BadInput) as refusal:
        SAMPLES[kind].read(file)
    assert f"{file.name}:" in str(refusal.value)
    assert message in str(refusal.value)


def _cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def run_capped(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, preexec_fn=_cap, check=False)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize("case", [*ONLY_UNDER_THE_CAP, *ALSO_UNDER_THE_CAP])
def test_the_command_refuses_within_the_cap(case, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread would reserve memory
    kind, file, message = prepare(case)
    if kind == "replay":
        arguments = ["run", SAMPLES["suite"].make(Path("suite")), "--agent", f"replay:{file}", "--out", "a.run"]
    elif file.stem == "r":
        arguments = ["import", file, "--out", "a.run"]
    else:
        arguments = ["tasks", "in/checkout" if kind == "scenario" else "in"]
    result = run_capped(*COMMAND, *arguments)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr[-500:]
    assert not Path("a.run").exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_the_cap_holds():
    assert "MemoryError" in run_capped(sys.executable, "-c", f"bytearray({MEMORY})").stderr


@pytest.mark.parametrize("typed", [False, True])
def test_yaml_at_its_limits_is_read(typed, monkeypatch):
    def read(text):
        return YamlDocument(Path("a.yaml"), typed=typed, text=text).data

    assert json.dumps(read("[" * 100 + "]" * 100)).count("[") == 100
    monkeypatch.setattr("stategrade.core.io.yaml_values.MAX_YAML_VALUES", 10)
    assert read("[&a [x, y], *a, *a]") == [["x", "y"]] * 3
    with pytest.raises(BadInput, match="more than the limit of 10 values"):
        read("[&a [x, y], *a, *a, z]")
    assert read("- [x]\n\n\n" * 4 + "- x\n") == [*[["x"]] * 4, "x"]  # so many lines that it is counted first
    with pytest.raises(BadInput, match=r"a.yaml:13: the file has more than the limit of 10 values"):
        read("- [x]\n\n\n" * 5)


def test_the_manual_states_every_limit():
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    stated = {name: value for name, value in vars(limits).items() if name.isupper() and name != "MIB"}
    words = {name: f" {limits.format_mib(v)}" if v % limits.MIB == 0 else f" {v:,}" for name, v in stated.items()}
    assert [name for name, word in words.items() if word not in page] == []


def test_many_tasks_may_share_an_anchor():
    rows = yaml.safe_dump([{"id": n, "dish": "tea"} for n in range(10, 60)], default_flow_style=True, width=10**6)
    file = SAMPLES["task"].make(Path())
    first = f"- &first\n  request: Hi\n  expect: []\n  start:\n    orders: {rows}"
    file.write_text(first + "".join(f"- {{<<: *first, request: Hi {n}}}\n" for n in range(99)))
    assert [task.request for task in SAMPLES["task"].read(file)[1]][::99] == ["Hi", "Hi 98"]


def test_a_line_at_the_limit_of_nesting_is_imported():
    line = {"task": "a", "status": "failed", "findings": [{"kind": "wrong", "table": "t", "actual": "here"}]}
    Path("r.jsonl").write_text(json.dumps(line).replace('"here"', "[" * 97 + "]" * 97))
    assert cli("import", "r.jsonl", "--out", "a.run").code == 0
    assert json.dumps(cli("export", "a.run").lines[0]["findings"][0]["actual"]).count("[") == 97
