"""An output replaces only an earlier output of its kind, and wholly or not at all."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from stategrade.cli.destinations import AUDIT_REPLAYS, TASK_LIST
from stategrade.core.io.outputs import check_output
from stategrade.integrations.thinkingbox.compat.result_file import RESULTS, TESTS, VERDICT
from support.command import COMMAND, cli, start, wait_until
from support.suites import make_suite

MINE = "## My notes\n\n12 tasks, k = 20 next time.\n"


@pytest.fixture
def suite():
    suite = make_suite("create table t (v text);", "solution: [{sql: {statement: insert into t values (1)}}]")
    stategrade.run(suite, "idle", k=1, out="a.run")
    return suite


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.slow
def test_a_users_file_is_refused_before_anything_is_run_or_written(suite):
    Path("mine").write_text(MINE)
    Path("taken").mkdir()
    for name in ("report.html", "verify.run"):
        Path("taken", name).write_text(MINE)
    before, experiment = read_all_files(), ["experiment", suite, "--agent", "idle", "--safeguard", "verify"]
    for command in [
        ["report", "a.run", "--html", "new.html", "--junit", "new.xml", "--markdown", "mine"],
        ["report", "a.run", "--html", "new.html", "--junit", "mine/a.xml"],
        ["report", "a.run", "--html", "a.run"],
        ["compare", "a.run", "a.run", "--html", "mine"],
        [*experiment, "--html", "mine"],
        [*experiment, "--out", "taken"],
        [*experiment, "--out", "new", "--html", "new"],
        ["audit", suite, "--replays", "mine"],
        ["select", "a.run", "--out", "mine"],
        ["demo", "--out", "taken"],
    ]:
        result = cli(*command)
        assert result.code == 2, command
        assert any(words in result.err for words in ("written", "another file")), command
        assert read_all_files() == before, command


@pytest.mark.slow  # it imports the training libraries
def test_train_refuses_a_folder_with_a_users_file(suite):
    Path("taken").mkdir()
    Path("taken/report.html").write_text(MINE)
    before = read_all_files()
    result = cli("train", suite, "--model", "none", "--out", "taken")
    assert (result.code, read_all_files()) == (2, before)
    assert any(words in result.err for words in ("written", "another file"))


@pytest.mark.slow
def test_reports_replace_their_own_kind_only(suite):
    stategrade.run(suite, "reference", k=1, out="b.run")
    both = ["--html", "page", "--markdown", "summary"]
    for command in [
        ["report", "a.run", *both, "--junit", "tests"],
        ["compare", "a.run", "b.run", *both],
        ["experiment", suite, "--agent", "idle", "--safeguard", "verify", "-k", 1, *both],
        ["report", "b.run", *both, "--junit", "tests"],
    ]:
        assert cli(*command).code == 0, command
    assert all("reference" in Path(name).read_text() for name in ("page", "summary", "tests"))
    assert cli("report", "a.run", "--junit", "page").code == 2


@pytest.mark.parametrize(
    ("kind", "earlier", "other"),
    [
        (AUDIT_REPLAYS, '{"task": "t", "steps": [], "kind": "", "severity": "", "detail": ""}\n', '{"task": "t"}\n'),
        (TASK_LIST, '{\n  "suite": "s",\n  "agent": {},\n  "rule": {"bands": {}},\n  "tasks": []}', '{"tasks": []}'),
        (RESULTS, '{"uid": "a", "messages": []}\n{"uid": "cut o', '{"uid": "a", "scenario": {}, "test_code": ""}'),
        (RESULTS, "messages:\n- {uid: 1}\nuid: a\n", "scenario:\n  uid: a\n  messages: []\n"),
        (VERDICT, "test_result:\n  result: true\n", "uid: a\nmessages: []\ntest_result: {}\n"),
        (TESTS, '{"uid": "a", "scenario": {}, "test_code": ""}\n', "\0\1: ["),
    ],
)
def test_each_kind_is_told_from_files_that_look_like_it(kind, earlier, other):
    Path("file").write_text(earlier)
    check_output(Path("file"), kind)
    Path("file").write_text(other)
    with pytest.raises(BadInput, match="not written over"):
        check_output(Path("file"), kind)


def test_links_permissions_and_empty_files_are_kept(suite):
    Path("link").symlink_to("deep/page.html")
    with open("empty", "w+") as empty:
        assert cli("report", "a.run", "--html", "link", "--junit", "empty", "--markdown", os.devnull).code == 0
        assert "<testsuites" in empty.read()
    Path("deep/page.html").chmod(0o640)
    assert cli("report", "a.run", "--html", "link").code == 0
    assert (Path("link").is_symlink(), Path("link").stat().st_mode & 0o777) == (True, 0o640)
    assert "same place" in cli("report", "a.run", "--html", "deep/../new", "--junit", "new").err


def test_a_users_lock_file_beside_a_run_stays(suite):
    Path("poetry.lock").write_text(MINE)
    stategrade.run(suite, "idle", k=1, out="poetry")
    assert Path("poetry.lock").read_text() == MINE


@pytest.mark.slow
def test_standard_output_and_pipes_are_written_to(suite):
    Path("log").write_text(MINE)
    os.mkfifo("pipe")
    with open("log", "a") as log:
        command = subprocess.Popen(
            [*COMMAND, "report", "a.run", "--markdown", "/dev/stdout", "--junit", "pipe"], stdout=log
        )
    with command:
        assert "<testsuites" in Path("pipe").read_text()
    assert Path("log").read_text().startswith(f"{MINE}## idle")


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_page(suite):
    cli("report", "a.run", "--html", "page.html")
    Path("empty.html").touch()
    before = read_all_files()
    for name in ("page.html", "empty.html", "new/page.html"):
        full = subprocess.run(
            [*COMMAND, "report", "a.run", "--html", name],
            capture_output=True,
            text=True,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        )
        assert (full.returncode, f"{name}: cannot be written" in full.stderr) == (2, True)
        assert read_all_files() == before


@pytest.mark.slow
def test_the_next_import_clears_up_after_a_killed_one(suite):
    Path("long.csv").write_text("task,passed\n" + "".join(f"t{n},1\n" for n in range(100_000)))
    with start("import", "long.csv", "--out", "runs/b.run") as killed:
        wait_until(lambda: list(Path().glob("runs/.*/b.run")))
        killed.kill()
    Path("short.csv").write_text("task,passed\nt,1\n")
    assert cli("import", "short.csv", "--out", "runs/c.run").code == 0
    assert os.listdir("runs") == ["c.run"]
