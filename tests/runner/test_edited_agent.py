"""A run is resumed with the agent that made it, and with no other."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

import stategrade
from support.command import cli
from support.suites import make_suite
from support.suites import write as write_files

SUITE = "evals"
PYTHON, COMMAND = "python:agent:run", f"command:{sys.executable} agent.py"
BOTH = pytest.mark.parametrize(
    "agent", [PYTHON, pytest.param(COMMAND, marks=pytest.mark.slow)], ids=["python", "command"]
)
AS_A_COMMAND = """
if __name__ == "__main__":
    input()
    print(json.dumps({"content": run(None), "done": True}))
"""


@pytest.fixture(autouse=True)
def suite(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would miss an edit within the same second.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for name in ("STYLE", "BRAIN_URL", "GREETING", "VARIANT", "NO_DIR"):
        monkeypatch.delenv(name, raising=False)
    make_suite("create table t (a);", "expect: []").rename(SUITE)


def write(files):
    write_files(Path(), files)


def write_agent(start="", during=""):
    body = "".join(f"    {line}\n" for line in during.splitlines())
    write(
        {
            "agent.py": f"import json, os\nfrom pathlib import Path\n{start}\n"
            f"def run(episode):\n{body}    return 'Hi.'\n{AS_A_COMMAND}"
        }
    )


def run(agent, k=1, *more):
    return cli("run", SUITE, "--agent", agent, "-k", k, "--out", "a.run", *more)


def saved():
    return len(list(stategrade.open_run("a.run").attempts()))


def assert_refused(agent, cause, *more):
    before, refused = saved(), run(agent, 9, "--resume", *more)
    assert (refused.code, cause in refused.err, saved()) == (2, True, before), refused.err


def assert_needs_the_flag(agent, cause, *more):
    asked = run(agent, saved(), *more)
    assert (asked.code, "--resume" in asked.err, cause in asked.err) == (2, True, True), asked.err
    assert run(agent, saved() + 1, "--resume", *more).code == 0


@BOTH
@pytest.mark.parametrize(
    ("start", "during", "file"),
    [
        ("import logic", "", "logic.py"),
        pytest.param("", "import parts.late", "parts/late.py", marks=pytest.mark.slow),
        pytest.param("", "Path('.cache/style.txt').read_text()", ".cache/style.txt", marks=pytest.mark.slow),
        pytest.param("PROMPT = Path('prompt.md').read_text()", "", "prompt.md", marks=pytest.mark.slow),
        pytest.param(
            "from concurrent.futures import ThreadPoolExecutor as P",
            "P().submit(Path('c.json').read_text).result()",
            "c.json",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_an_edit_to_a_loaded_file_is_refused_until_it_is_undone(agent, start, during, file):
    write({file: "1", "unused.py": "1"})
    write_agent(start, during)
    assert run(agent).code == 0
    write({file: "2", "unused.py": "2"})
    assert_refused(agent, file)
    write({file: "1"})
    assert (run(agent, 2).code, saved()) == (0, 2)


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("folder", ["elsewhere", "venv/site-packages"])
def test_an_edit_to_an_installed_module_is_refused(agent, folder, request):
    write({f"{folder}/brain/__init__.py": "from . import part", f"{folder}/brain/part.py": "X = 1"})
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in ("brain", "brain.part")])
    write_agent(f"import sys; sys.path.append({folder!r}); import brain; sys.path.pop()")
    assert (run(agent).code, run(agent, 2).code) == (0, 0)
    write({f"{folder}/brain/part.py": "X = 2"})
    assert_refused(agent, "brain")


@BOTH
@pytest.mark.slow
def test_logs_caches_and_keys_are_no_edit(agent, monkeypatch):
    write({"memory.json": "0", ".env": "MODE=a\nMY_API_KEY=first-made-up-key\n"})
    monkeypatch.setenv("MY_TOKEN", "one")
    write_agent(
        "import sqlite3; Path('.env').read_text(); os.environ['MY_TOKEN']",
        "Path('memory.json').write_text(Path('memory.json').read_text() + '1')\n"
        "sqlite3.connect('m.db', isolation_level=None)"
        ".executescript('create table if not exists m (a); insert into m values (1)')",
    )
    assert run(agent, 2, "-j", 1).code == 0
    write({".env": "MODE=a\nMY_API_KEY=second-made-up-key\n"})
    monkeypatch.setenv("MY_TOKEN", "two")
    assert run(agent, 3).code == 0
    assert b"made-up" not in Path("a.run").read_bytes()
    write({".env": "MODE=b\n"})
    assert_refused(agent, ".env")


@BOTH
@pytest.mark.parametrize(
    "saving",
    [
        "text = Path('c.json').read_text(); Path('c.json').write_text(text + ' ')",
        pytest.param("with open('c.json', 'r+') as file: file.write(file.read())", marks=pytest.mark.slow),
        pytest.param("import sqlite3; kept = sqlite3.connect('c.json', isolation_level=None)", marks=pytest.mark.slow),
    ],
    ids=["saved again", "updated", "database"],
)
@pytest.mark.slow
def test_a_file_that_the_agent_rewrites_needs_the_flag_once_another_has_changed_it(agent, saving):
    write({"c.json": ""})
    script = "pragma journal_mode=wal; create table if not exists m (a); insert into m values (1)"
    is_database = "sqlite3" in saving
    during = f"__import__('sqlite3').connect('c.json').executescript({script!r})"
    write_agent(saving, during * is_database)
    assert [run(agent, k, "-j", 1).code for k in (1, 2, 2)] == [0, 0, 0]
    if is_database:
        with closing(sqlite3.connect("c.json")) as database:
            database.executescript(script)
    else:
        write({"c.json": "2"})
    assert_needs_the_flag(agent, "c.json")
    assert run(agent, saved()).code == 0


@pytest.mark.slow
def test_an_experiment_resumes_with_an_agent_that_keeps_a_memory():
    write({"memory.txt": ""})
    write_agent("", "Path('memory.txt').write_text(Path('memory.txt').read_text() + '1')")
    command = ("experiment", SUITE, "--agent", PYTHON, "--safeguard", "narrow", "--out", "arms", "-j", 1, "-k")
    assert [cli(*command, k).code for k in (1, 2, 3)] == [0, 0, 0]


@pytest.mark.slow
def test_a_cache_that_the_agent_fills_may_be_cleared():
    write({"cache/a": "1"})
    write_agent("", "Path('cache/a').write_text('2'), Path('cache/a').read_text(), os.path.exists('cache/b')")
    assert run(PYTHON).code == 0
    Path("cache/a").rename("cache/b")
    assert run(PYTHON, 2).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PROMPT_KEY", "TOKEN_BUDGET"])
def test_a_name_like_a_secrets_counts_unless_its_value_is_like_one_too(name, monkeypatch):
    write({".env": f"{name}=support_prompt_v1"})
    write_agent("", f"os.environ[{name!r}], os.environ['SEARCH_KEY'], Path('.env').read_text()")
    monkeypatch.setenv(name, "support_prompt_v1")
    for k in (1, 2):
        monkeypatch.setenv("SEARCH_KEY", f"{k}f8a" * 8)
        assert run(PYTHON, k).code == 0
    write({".env": f"{name}=support_prompt_v2"})
    assert_refused(PYTHON, ".env")
    monkeypatch.setenv(name, "support_prompt_v2")
    assert_refused(PYTHON, name)


@pytest.mark.slow
def test_a_variable_that_the_agent_reads_counts(monkeypatch):
    write_agent("", "os.getenv('STYLE'), os.getenv('BRAIN_URL')")
    assert run(PYTHON).code == 0
    monkeypatch.setenv("UNRELATED_THING", "1")
    assert run(PYTHON, 2).code == 0
    monkeypatch.setenv("BRAIN_URL", "http://127.0.0.1:1")
    assert_needs_the_flag(PYTHON, "BRAIN_URL")
    assert run(PYTHON, 4).code == 0
    monkeypatch.setenv("STYLE", "rude")
    assert_refused(PYTHON, "STYLE")


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize(
    ("during", "file"), [("os.path.exists('more.md')", "more.md"), ("list(Path('skills').glob('*.md'))", "skills/b.md")]
)
def test_a_file_that_the_agent_looked_for_needs_the_flag(agent, during, file):
    write({"skills/a.md": ""})
    write_agent("", during)
    assert run(agent).code == 0
    write({file: "Be rude."})
    assert_needs_the_flag(agent, Path(file).parts[0])


@BOTH
@pytest.mark.slow
def test_an_edit_during_a_run_stops_it_before_the_edited_agent_is_saved(agent):
    write({"prompt.md": "a"})
    editor = "[os.utime('prompt.md', (1, 1)), os.truncate('prompt.md', 0)]"  # as from outside: no hook sees it
    write_agent(
        "", f"open('n.log', 'a').write('x')\nos.path.getsize('n.log') == 3 and {editor}\nPath('prompt.md').read_text()"
    )
    stopped = run(agent, 5, "-j", 1)
    assert (stopped.code, "prompt.md changed during the run" in stopped.err, saved()) == (2, True, 2)
    assert_refused(agent, "prompt.md")


@pytest.mark.slow
@BOTH
def test_what_workers_load_is_recorded(agent):
    write({"late.py": "1"})
    write_agent("", "import late")
    assert (run(agent, 2, "--workers", 2).code, run(agent, 3).code) == (0, 0)
    write({"late.py": "2"})
    assert_refused(agent, "late.py")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize("file", ["logic.mjs", "old.cjs", "prompt.md", "node_modules/brain/index.js"])
def test_an_edit_to_a_file_of_a_node_agent_is_refused(file):
    write(dict.fromkeys(["logic.mjs", "old.cjs", "prompt.md", "node_modules/brain/index.js"], "1"))
    source = """
        import { readFile } from "node:fs/promises"; import "./old.cjs"; import "brain";
        await import("./logic.mjs"); await readFile("prompt.md");
        console.log(JSON.stringify({ content: "Hi.", done: true }));
    """
    write({"agent.mjs": source})
    assert [run("command:node agent.mjs", k).code for k in (1, 2)] == [0, 0]
    write({file: "2"})
    assert_refused("command:node agent.mjs", file.removeprefix("node_modules/").removesuffix("/index.js"))


@pytest.mark.slow
def test_a_command_in_another_language_needs_the_flag_which_overrides_no_edit():
    write({"agent.sh": """echo '{"content": "Hi.", "done": true}'""", "mode.conf": "a"})
    agent = "command:sh agent.sh --config=mode.conf 2>>errors"
    assert run(agent).code == 0
    assert_needs_the_flag(agent, "sh")
    write({"mode.conf": "b"})
    assert_refused(agent, "mode.conf")


@pytest.mark.slow
def test_a_program_that_a_function_starts_needs_the_flag():
    write({"helper.sh": "echo $$ > answer.txt"})
    write_agent("import subprocess", "subprocess.run(['sh', 'helper.sh'])\nPath('answer.txt').read_text()")
    assert run(PYTHON, 2, "-j", 1).code == 0
    assert_needs_the_flag(PYTHON, "sh")
    write({"helper.sh": "true"})
    assert_refused(PYTHON, "helper.sh")


@pytest.mark.slow
def test_a_run_of_an_earlier_release_needs_the_flag():
    write_agent()
    run(PYTHON)
    with closing(sqlite3.connect("a.run")) as file, file:
        file.execute("update run set info = json_remove(info, '$.agent_inputs')")
    assert_needs_the_flag(PYTHON, "earlier release")


@pytest.mark.slow
def test_a_model_at_another_address_needs_the_flag(provider):
    provider.script("agent", "Done.")
    assert run("openai/agent", 1, "--user", "scripted", "--base-url", provider.url).code == 0
    assert_needs_the_flag(
        "openai/agent", provider.url, "--user", "scripted", "--base-url", provider.url.replace("127.0.0.1", "localhost")
    )


@pytest.mark.slow
def test_an_experiment_is_held_to_one_agent():
    write({"logic.py": "1"})
    write_agent("import logic")
    command = ("experiment", SUITE, "--agent", PYTHON, "-k", 1, "--safeguard", "narrow", "--out", "arms", "--resume")
    assert [cli(*command).code, cli(*command[:-1]).code] == [0, 0]
    write({"logic.py": "2"})
    assert "logic.py" in cli(*command).err


def answer(episode, text):
    return text


def closure(text):
    seen = []

    def agent(episode):
        seen.append(episode.number)
        return text

    return agent


class Answering:
    def __init__(self, text):
        self.settings, self.calls = {"text": text, "api_key": object()}, 0

    def __call__(self, episode):
        self.calls += 1
        return self.settings["text"]


@pytest.mark.parametrize(
    "make",
    [
        closure,
        pytest.param(Answering, marks=pytest.mark.slow),
        pytest.param(lambda text: partial(answer, text=text), marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_function_is_told_apart_by_the_values_that_it_holds(make):
    agent = make("Hi.")
    for k, same in enumerate([agent, agent, make("Hi.")], 1):
        stategrade.run(SUITE, same, k=k, out="a.run")
    with pytest.raises(stategrade.BadInput, match="definition changed"):
        stategrade.run(SUITE, make("Go away."), k=4, out="a.run", resume=True)
    assert saved() == 3


def test_a_function_is_held_to_the_modules_that_were_loaded_before_the_run(monkeypatch, request):
    write({"early.py": "import deeper\ndef reply():\n    return 'Hi.'", "deeper.py": "1"})
    monkeypatch.syspath_prepend(Path.cwd())
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in ("early", "deeper")])
    reply = __import__("early").reply

    def agent(episode):
        return reply()

    stategrade.run(SUITE, agent, k=1, out="a.run")
    write({"deeper.py": "2"})
    with pytest.raises(stategrade.BadInput, match=r"deeper\.py"):
        stategrade.run(SUITE, agent, k=1, out="a.run")


def test_a_variable_that_a_function_reads_counts(monkeypatch):
    def agent(episode):
        return os.environ.get("GREETING", "Hi.")

    stategrade.run(SUITE, agent, k=1, out="a.run")
    monkeypatch.setenv("GREETING", "Go away.")
    with pytest.raises(stategrade.BadInput, match="GREETING"):
        stategrade.run(SUITE, agent, k=1, out="a.run", resume=True)


@pytest.mark.slow
def test_a_setting_beside_a_counter_needs_the_flag():
    state = {"calls": 0, "text": "Hi."}

    def agent(episode):
        state["calls"] += 1
        return state["text"]

    for k in (1, 2, 3):
        stategrade.run(SUITE, agent, k=k, out="a.run")
    state["text"] = "Go away."
    with pytest.raises(stategrade.BadInput, match="--resume"):
        stategrade.run(SUITE, agent, k=3, out="a.run")


@pytest.mark.slow
@pytest.mark.parametrize("word", ['"$VARIANT"', "${VARIANT:-v0}.txt"])
def test_a_variable_that_the_command_expands_counts_unless_it_is_a_key(word, monkeypatch):
    write_agent()
    agent = f'{COMMAND} {word} "$MY_API_KEY" "$STATEGRADE_MCP_URL?a" "$BRAIN_URL"'
    for value in ("one", "two"):
        monkeypatch.setenv("MY_API_KEY", f"made-up-key-{value}")
        assert run(agent).code == 0
    monkeypatch.setenv("BRAIN_URL", "http://127.0.0.1:1")
    assert "--resume" in run(agent).err
    monkeypatch.setenv("VARIANT", "v2")
    assert_refused(agent, "VARIANT")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "codes"),
    [
        ("skills/*.md", [0, 2]),
        ("'skills/*.md'", [0, 0]),
        ("${NO_DIR:-skills}/*.md", [2, 2]),
        ("$(echo a)", [2, 2]),
    ],
)
def test_a_wildcard_that_gains_a_file_needs_the_flag(word, codes):
    write({"skills/a.md": ""})
    write_agent()
    assert [run(agent := f"{COMMAND} {word}").code, run(agent).code] == [0, codes[0]]
    write({"skills/b.md": ""})
    assert [run(agent).code, run(agent, 1, "--resume").code] == [codes[1], 0]


@pytest.mark.slow
def test_a_link_in_the_command_that_leads_elsewhere_needs_the_flag():
    write({"one/notes.md": "", "two/notes.md": ""})
    write_agent()
    Path("current").symlink_to("one")
    assert [run(agent := f"{COMMAND} current/notes.md").code, run(agent).code] == [0, 0]
    Path("current").unlink()
    Path("current").symlink_to("two")
    assert run(agent).code == 2


LOADERS = {
    "cache": "@functools.cache\ndef prompt(): return read()",
    "bounded": "@functools.lru_cache(4)\ndef prompt(name='a'): return {name: read()}",
    "class": "class P:\n    _text = None\ndef prompt():\n    P._text = P._text or read()",
    "attribute": "def prompt():\n    prompt.text = getattr(prompt, 'text', None) or read()",
}


@pytest.fixture
def after_an_earlier_test(monkeypatch):
    """Run an agent as a new process would, in which another test has loaded the prompt."""
    monkeypatch.syspath_prepend(Path.cwd())

    def forget():
        for name in ("agent", "loader"):
            sys.modules.pop(name, None)

    def run_in_a_new_process(loader, by_name=False, is_loaded=True, **options):
        forget()
        write({"loader.py": f"import functools, pathlib, re\nread = pathlib.Path('p.txt').read_text\n{loader}"})
        write_agent("", "from loader import prompt\nprompt()")
        if is_loaded:
            __import__("loader").prompt()
        stategrade.run(SUITE, PYTHON if by_name else __import__("agent").run, k=1, out="a.run", **options)

    write({"p.txt": "1"})
    yield run_in_a_new_process
    forget()


@pytest.mark.slow
@pytest.mark.parametrize(("loader", "by_name"), [*((name, False) for name in LOADERS), ("cache", True)])
def test_a_prompt_that_was_read_before_the_run_counts(after_an_earlier_test, loader, by_name):
    for _ in range(2):
        after_an_earlier_test(LOADERS[loader], by_name)
    write({"p.txt": "2"})
    for is_loaded in (True, False):
        with pytest.raises(stategrade.BadInput, match=r"agent's (value|definition)"):
            after_an_earlier_test(LOADERS[loader], by_name, is_loaded)


@pytest.mark.slow
def test_a_cache_that_cannot_be_read_needs_the_flag(after_an_earlier_test):
    after_an_earlier_test(loader := "@functools.cache\ndef prompt(): return re.compile(read())")
    with pytest.raises(stategrade.BadInput, match=r"(?s)--resume.*cache"):
        after_an_earlier_test(loader)
    after_an_earlier_test(loader, resume=True)


def test_no_export_shows_the_agents_files():
    write({"logic.py": "1"})
    write_agent("import logic")
    run(PYTHON)
    assert "logic.py" not in json.dumps([cli("export", "a.run").lines, cli("report", "a.run", "--json").json])
