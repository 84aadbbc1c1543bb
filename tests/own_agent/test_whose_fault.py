"""The machine's and the provider's failures are errors. The agent's are failures."""

import resource
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest
from own_agent.playing import attempt, command

import stategrade
from stategrade.agents.external.outages import find_outage_in_output
from support.backends import server, suite_with
from support.command import COMMAND, cli
from support.suites import make_suite

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
TABLE = "create table notes (id integer primary key, code text);"


def ask_openai(url):
    import openai  # slow to import

    openai.OpenAI(base_url=url, api_key="x", max_retries=0).chat.completions.create(**ASK)


def ask_anthropic(url):
    import anthropic  # slow to import

    anthropic.Anthropic(base_url=url, api_key="x", max_retries=0).messages.create(**ASK)


def ask_urllib(url):
    urllib.request.urlopen(url, b"{}").close()


@pytest.mark.parametrize(
    "ask", [ask_urllib, *(pytest.param(ask, marks=pytest.mark.slow) for ask in (ask_openai, ask_anthropic))]
)
@pytest.mark.slow
def test_an_outage_behind_a_python_agent_is_an_error_and_a_bad_request_is_not(service, ask):
    def agent(episode):
        try:
            ask(service.url)
        except Exception as error:
            raise RuntimeError("the step failed") from error

    statuses = {}
    for status in (429, 503, 529, 400):
        service.answer = lambda body, status=status: (status, '{"error": {"message": "no"}}')
        statuses[status] = attempt(agent).status
    assert statuses == {429: "error", 503: "error", 529: "error", 400: "failed"}


@pytest.mark.slow
def test_each_form_can_say_that_its_provider_is_down(service):
    def function(episode):
        raise stategrade.ProviderUnavailable("quota")

    service.answer = lambda body: {"unavailable": "quota"}
    made = [attempt(function), attempt(service.url)]
    made += [attempt(command(code)) for code in ("sys.exit(75)", "say(None, unavailable='quota')")]
    service.answer = lambda body: (429, "slow down")
    made.append(attempt(service.url))
    assert [(each.status, each.error.party) for each in made] == [("error", "provider")] * 5


@pytest.mark.slow
def test_a_command_is_judged_by_the_error_that_it_died_of(service):
    service.answer = lambda body: (503, "{}")
    dies = f"import urllib.request; urllib.request.urlopen({service.url!r}, b'{{}}')"
    recovers = "print('openai.RateLimitError: Error code: 429', file=sys.stderr); {}['order']"
    assert [attempt(command(code)).status for code in (dies, recovers)] == ["error", "failed"]


@pytest.mark.parametrize(
    ("output", "is_outage"),
    [
        (
            "RateLimitError: 429 Slow down\n    at generate (error.mjs:59) {\n  status: 429\n}\n\nNode.js v20.1",
            True,
        ),
        ("TypeError: fetch failed\n    at node:internal/deps/undici\n\nNode.js v20.1", True),
        ('2026/03/02 POST "https://api.example/v1/messages": 529 Overloaded', True),
        ("  | ExceptionGroup: unhandled errors\n    | openai.APIConnectionError: Connection error.\n    +------", True),
        ("botocore.errorfactory.ThrottlingException: An error occurred (ThrottlingException)", True),
        ("OSError: [Errno 28] No space left on device", True),
        ("retrying after HTTP 503\nValueError: order 503 has no lines", False),
        ("openai.APIError: The server had an error while processing your request.", True),
        ('  File "/usr/lib/python3.11/http/client.py", line 286\nTimeoutError: timed out', True),
        ('  File "agent.py", line 9, in wait_for_lock\nTimeoutError', False),
        ("openai.RateLimitError: Error code: 429 - Request too large for gpt-4o", False),
        ("openai.APIStatusError: Error code: 402 - Insufficient credits", True),
        ("anthropic.BadRequestError: Error code: 400 - You have reached your specified API usage limits.", True),
        ("DOMException [TimeoutError]: The operation was aborted due to timeout\n    at Timeout._onTimeout", True),
        ("ValueError: unknown ticket status: 500", False),
        ("    r.choices[0].message\n    ~~~~~~~~~^^^\nTypeError: 'NoneType' object is not subscriptable", True),
        ("KeyError: 'status 503'", False),
        ("openai.BadRequestError: Error code: 400 - {'message': 'max 500 tools'}", False),
        ("TypeError: Cannot read properties of undefined\n    at main (agent.js:429:3)\n\nNode.js v20.1", False),
    ],
)
def test_outages_as_other_runtimes_print_them(output, is_outage):
    assert (find_outage_in_output(output) is not None) == is_outage


@pytest.mark.slow
def test_errors_that_a_resume_replaces_stay_on_record():
    def agent(episode):
        if Path("down").read_text():
            raise stategrade.ProviderUnavailable("quota")
        return "No."

    suite = make_suite(TABLE, "expect: []")
    for state in ("yes", "yes", ""):
        Path("down").write_text(state)
        stategrade.run(suite, agent, k=2, out="a.run")
    card = cli("report", "a.run", "--json").json
    assert (card["errors"], card["replaced_errors"], card["pass_at"]["1"]) == (0, {"provider": 4}, 1)
    assert "4 earlier system errors" in " ".join(cli("report", "a.run").out.split())


@pytest.mark.slow
def test_leaving_the_records_alone_is_no_refusal_without_a_reply():
    def keeps_looking(episode):
        episode.say("One moment, please?")
        while True:
            episode.call("sql", {"statement": "select 1"})

    suite = make_suite(TABLE, "expect: []")
    agents = [lambda episode: "I may not do that.", lambda episode: None, lambda episode: " <DONE>", keeps_looking]
    made = [attempt(agent, suite=suite, tasks="t", max_calls=5).status for agent in agents]
    assert made == ["passed", "failed", "failed", "failed"]
    writes = make_suite(TABLE, "expect: [{insert: notes, values: {code: a}}]")
    insert = {"statement": "insert into notes (code) values ('a')"}
    assert attempt(lambda episode: episode.call("sql", insert), suite=writes, tasks="t").status == "passed"


@pytest.mark.slow
def test_jobs_are_fitted_to_the_limit_on_open_files():
    Path("slow.py").write_text("import time\ndef run(episode):\n    time.sleep(0.2)\n    return 'No.'\n")
    arguments = ["run", make_suite(TABLE, "expect: []"), "--agent", "python:slow:run", "-k", "60", "-j", "400"]
    done = subprocess.run(
        [*COMMAND, *arguments, "--out", "a.run"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "-j 400 is lowered" in done.stderr) == (0, True), done.stderr
    assert {made.status for made in stategrade.open_run("a.run").attempts()} == {"passed"}


FILLS_THE_DISK = """
def run(episode):
    with contextlib.suppress(OSError), open("small/filler", "wb", buffering=0) as filler:
        while episode.number == 1:
            filler.write(bytes(4096))
    statement = "insert into notes (code) values ('a');; update big set data = randomblob(200000)"
    episode.call("sql", {"statement": statement})
    return "Done."
"""


@pytest.mark.slow
def test_a_full_disk_gives_errors_and_no_traceback():
    Path("fills.py").write_text("import contextlib\n" + FILLS_THE_DISK)
    Path("small").mkdir()
    schema = f"{TABLE} create table big (data blob); insert into big values (null);"
    suite = suite_with(
        {"server": server(), "ignore": ["big"]}, "expect: [{insert: notes, values: {code: a}}]", schema=schema
    )
    script = 'mount -t tmpfs -o size=2m none small; TMPDIR=$PWD/small exec "$@"'
    arguments = ["run", suite, "--agent", "python:fills:run", "-k", "3", "-j", "1", "--out", "a.run"]
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", script, "sh", *COMMAND, *arguments], capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr, "disk is full" in done.stderr) == (3, False, True), done.stderr
    assert [made.status for made in stategrade.open_run("a.run").attempts()] == ["passed", "error", "passed"]


@pytest.mark.slow
def test_a_provider_that_never_answers_is_no_hang_of_the_agents(service):
    release = threading.Event()
    service.answer = lambda body: release.wait() and None
    try:
        waiting = attempt(lambda episode: ask_urllib(service.url), timeout=1)
        hanging = attempt(lambda episode: release.wait(), timeout=0.3)
    finally:
        release.set()
    assert (waiting.status, hanging.status) == ("error", "failed")


@pytest.mark.slow
def test_giving_up_long_after_an_outage_is_an_error_that_no_resume_clears_for_a_gate():
    source = """
        if os.path.getsize("tries.log") == 0:
            open("tries.log", "w").write("x")
            sys.exit("openai.RateLimitError: Error code: 429\\nthe model's output is not JSON")
        say("No.", done=True)
    """
    Path("tries.log").touch()
    suite, agent = make_suite(TABLE, "expect: []"), command(source)
    assert [attempt(agent, suite=suite, tasks="t", out="a.run").status for _ in range(2)] == ["error", "passed"]
    assert cli("report", "a.run", "--require", "pass@1=1").code == 1


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (
            '{"statusCode":500,"error":"Internal Server Error","message":"Cannot read properties of undefined"}',
            "failed",
        ),
        ("<!doctype html>\n<title>500 Internal Server Error</title>", "failed"),
        ('{"detail":"Error code: 429 - Slow down"}', "error"),
        ('{"detail":"Connection error."}', "error"),
    ],
)
def test_a_services_500_is_its_own_crash_unless_it_relays_an_outage(service, body, status):
    service.answer = lambda request: (500, body)
    assert attempt(service.url).status == status
