import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from own_agent.playing import attempt, command

from stategrade.core.secrets import Secrets, find_url_passwords, mask_for_display
from support.command import cli
from support.suites import LIBRARY


def stored(path):
    with closing(sqlite3.connect(path)) as file:
        rows = file.execute("select * from attempts").fetchall()
    packed = [zlib.decompress(value) for row in rows for value in row if isinstance(value, bytes)]
    return b"".join([Path(path).read_bytes(), *packed]).decode(errors="replace")


@pytest.mark.slow
def test_nothing_that_a_command_prints_or_says_brings_a_secret_into_the_run(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "from-the-environment")
    source = """
    url = os.environ["STATEGRADE_MCP_URL"]
    open("url", "w").write(url)
    everything = f"{url} {sys.argv} {os.environ['MY_API_KEY']}"
    call("open_ticket", card="L-1001", status="open", summary=url)
    say(f"Is this right? {everything}")
    print("printed", everything, file=sys.stderr)
    print(everything)
    """
    agent = command(source, "--token from-a-flag --db postgresql://me:hunter2@db/shop")
    result = cli("run", LIBRARY, "--task", "first-renewal", "-k", 1, "--agent", agent, "--out", "a.run")
    kept = stored("a.run") + result.out + result.err
    assert "printed http://127.0.0.1" in kept
    secrets = (Path("url").read_text().split("/")[3], "from-the-environment", "from-a-flag", "hunter2")
    assert [secret for secret in secrets if secret in kept] == []


def test_a_urls_credentials_are_sent_and_not_stored(service):
    service.answer = lambda body: (500, f"broke on {body['mcp_url']} {service.requests[0]['path']}")
    attempt(service.url.replace("//", "//me:hunter2@") + "?k=in-the-query", out="a.run")
    (request,), kept = service.requests, stored("a.run")
    assert (request["path"], request["headers"]["Authorization"]) == ("/chat?k=in-the-query", "Basic bWU6aHVudGVyMg==")
    assert "broke on" in kept
    assert not [text for text in ("hunter2", "in-the-query", request["body"]["mcp_url"].split("/")[3]) if text in kept]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("OPENAI_API_KEY=abc node a.js", "OPENAI_API_KEY=*** node a.js"),
        ("a --password 'two words' --api-key=abc -v", "a --password '***' --api-key=*** -v"),
        ("curl -H 'Authorization: Bearer abc' x", "curl -H 'Authorization: Bearer ***' x"),
        ("""a --config '{"apiKey": "abc"}'""", """a --config '{"apiKey": "***"}'"""),
        ("a sk-proj-abcdefgh", "a ***"),
        ("a postgresql://me:p%40ss@db/shop", "a postgresql://me:***@db/shop"),
        ("https://host/hooks/9f8e7d6c5b4a39281706f5e4/chat", "https://host/hooks/***/chat"),
        ("python bot.py --max-tokens 100 --model gpt-4.1 --key $KEY", None),
    ],
)
def test_a_name_keeps_all_but_its_secrets(line, name):
    assert mask_for_display(line) == (name or line)


def test_a_password_that_is_a_word_leaves_what_the_agent_says_alone():
    secrets = Secrets(find_url_passwords("postgresql://me:shop@db/x"))
    assert secrets.mask_credentials("The shop is at me:shop@db") == "The shop is at me:***@db"
    assert secrets.mask_log("password shop refused in workshop.py") == "password *** refused in workshop.py"
