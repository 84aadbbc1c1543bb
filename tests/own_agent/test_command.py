import os
import signal
import sys
from pathlib import Path

import pytest
from own_agent.playing import EXAMPLES, PYTHON, attempt, attempts, command, is_running, notes, said

import stategrade
from support.command import cli, start, wait_until
from support.suites import LIBRARY, make_suite

# One child stays in the group. The other leaves its session, loses its parent and ignores SIGTERM.
FAMILY = """
child = subprocess.Popen(["sleep", "600"])
subprocess.run("trap '' TERM; sleep 600 & echo $! > orphan", shell=True, start_new_session=True)
open("family.tmp", "w").write(f"{os.getpid()} {child.pid} {open('orphan').read()} {os.environ['STATEGRADE_POLICY']}")
os.rename("family.tmp", "family")
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can find a process that left its group")


def survivors():
    *pids, policy = Path("family").read_text().split()
    return [pid for pid in map(int, pids) if is_running(pid)] + ([policy] if Path(policy).parent.exists() else [])


@pytest.mark.slow
def test_the_example_passes():
    made = attempts(f"command:{PYTHON} -B '{EXAMPLES / 'command_agent.py'}'", k=2)
    assert [(each.status, each.ending, len(said(each)), notes(each)) for each in made] == [
        ("passed", "user_done", 2, "")
    ] * 2


def test_it_is_given_the_request_and_the_policy():
    made = attempt(command("say(hear() + open(os.environ['STATEGRADE_POLICY']).read()[:21], done=True)"))
    assert (said(made), made.ending) == (
        ["Could I keep Salt Roads a few more weeks?# Lending desk policy"],
        "agent_done",
    )


@pytest.mark.slow
def test_doing_the_work_and_leaving_without_a_word_is_no_crash():
    made = attempt(command("call('renew_loan', loan_id=7)"))
    assert (made.status, made.ending, said(made)) == ("passed", "agent_done", [])


@pytest.mark.slow
def test_lines_may_come_as_other_systems_write_them():
    source = r"""sys.stdout.buffer.write('\ufeff{"content": "Größe?"}\r\n\r\n{"content": "Bye", "id": 1}'.encode())"""
    assert said(attempt(command(source))) == ["Größe?", "Bye"]


@pytest.mark.slow
def test_the_command_is_a_line_of_shell():
    line = """command:cd / && WORD=there sh -c 'echo "{\\"content\\": \\"Hello $WORD\\"}"' | cat"""
    assert said(attempt(line)) == ["Hello there"]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("raise KeyError('boom')", "exited with status 1: KeyError: 'boom'"),
        pytest.param("os.kill(os.getpid(), 9)", "crashed", marks=pytest.mark.slow),
        ("print('Loading...'); time.sleep(600)", "stray output"),
        pytest.param("print(json.dumps({'text': 'Hi'}))", 'It wrote: {"text": "Hi"}', marks=pytest.mark.slow),
        pytest.param("say(['Hi'])", "stray output", marks=pytest.mark.slow),
        pytest.param("sys.stdout.buffer.write(b'\\xff\\n')", "stray output", marks=pytest.mark.slow),
        pytest.param("while True: sys.stdout.write('x' * 2**20)", "more than 16 MiB", marks=pytest.mark.slow),
    ],
)
def test_a_crash_or_stray_output_fails_the_attempt_and_keeps_standard_error(ending, cause):
    made = attempt(command(f"print('my last thought', file=sys.stderr)\n{ending}"))
    assert (made.status, made.ending, made.error) == ("failed", "agent_crash", None)
    assert cause in notes(made)
    assert "my last thought" in notes(made, "stderr")


@pytest.mark.slow
def test_show_and_export_have_the_end_of_a_long_standard_error_as_text():
    agent = command("call('renew_loan', loan_id=7)\nsys.exit('noise\\n' * 200_000 + '\\x1b[2Jthe cause')")
    assert cli("run", LIBRARY, "--task", "first-renewal", "-k", 1, "--agent", agent, "--out", "a.run").code == 0
    shown, exported = cli("show", "a.run", "first-renewal", 0).out, cli("export", "a.run")
    assert "\\x1b[2Jthe cause" in shown
    assert "the cause" in exported.out
    assert (exported.lines[0]["status"], len(exported.out) < 50_000) == ("failed", True)


@pytest.mark.slow
def test_how_it_leaves_after_the_conversation_fails_nothing(monkeypatch):
    made = attempt(command("call('renew_loan', loan_id=7)\nwhile True: input(); say('Done.')"))
    assert (made.status, "EOFError" in notes(made, "stderr")) == ("passed", True)
    monkeypatch.setattr("stategrade.agents.external.command.SECONDS_TO_EXIT", 0.1)
    made = attempt(command("call('renew_loan', loan_id=7); say('Done.'); time.sleep(600)"))
    assert (made.status, "did not exit" in notes(made)) == ("passed", True)


@pytest.mark.slow
def test_endless_replies_end():
    assert len(said(attempt(command("while True: say('Hello.')"), max_calls=7))) == 7


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(("rest", "ending"), [("time.sleep(600)", "agent_crash"), ("", "agent_done")])
def test_no_process_outlives_its_attempt(rest, ending):
    made = attempt(command(FAMILY + rest), timeout=3)
    assert (made.ending, "hung" in notes(made), survivors()) == (ending, bool(rest), [])


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_run(number):
    with start(
        "run", LIBRARY, "--task", "first-renewal", "-k", 1, "--agent", command(FAMILY + "time.sleep(600)")
    ) as run:
        try:
            wait_until(Path("family").exists)
            assert len(survivors()) == 4
        finally:
            os.kill(run.pid, number)
        assert "Traceback" not in run.communicate(timeout=60)[1]
    if number == signal.SIGKILL:
        wait_until(lambda: not survivors())
    assert survivors() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("no-such-program --flag", "not found"),
        ("./notes.txt", "ermission denied"),
        ("python absent.py", "there is no file absent.py"),
        ("present.py", "put the program that runs it before the file"),
        ("echo 'unclosed", "cannot be started"),
        (" ", "needs a command"),
        ("true {database_url}", "has no {database_url}"),
    ],
)
def test_a_command_that_cannot_start_stops_the_run(line, cause):
    Path("notes.txt").write_text("no program")
    Path("present.py").touch()
    result = cli("run", LIBRARY, "--state-only", "--agent", f"command:{line}", "--out", "a.run")
    assert (result.code, cause in result.err, Path("a.run").exists()) == (2, True, False), result.err


@pytest.mark.slow
def test_a_fault_of_the_sandbox_is_a_system_error_however_the_agent_takes_it():
    suite = make_suite("create table t (a);", "expect: []", tools="@tool\ndef broken() -> int:\n    return 1 // 0")
    made = attempt(command("call('broken')"), suite=suite, tasks="t")
    assert (made.status, made.error.party) == ("error", "sandbox")


@pytest.mark.slow
def test_resuming_takes_a_new_key_but_no_other_command():
    attempts(command("", "--api-key first-key --mode a"), out="a.run")
    assert len(attempts(command("", "--api-key second-key --mode a"), k=2, out="a.run", resume=True)) == 2
    with pytest.raises(stategrade.BadInput, match="--mode b"):
        attempts(command("", "--api-key first-key --mode b"), out="a.run")
    with pytest.raises(stategrade.BadInput, match="definition changed"):
        attempts(command("edited = True", "--api-key first-key --mode a"), out="a.run")
