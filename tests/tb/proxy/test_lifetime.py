"""What outlives a session, a warm server and the proxy itself."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.command import wait_until

pytestmark = pytest.mark.slow


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


def descendants(pid):
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    pairs, found = [tuple(map(int, line.split())) for line in table.splitlines()], [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found[1:]


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_process_or_file_is_left(start_proxy, tmp_path, stop, code):
    (temporary := tmp_path / "temporary").mkdir()
    with start_proxy(TMPDIR=str(temporary)) as proxy, ThreadPoolExecutor() as threads:
        proxy.create({"cash": {"farewell": str(tmp_path / "farewell")}})
        threads.submit(proxy.call, proxy.create()[0], "wait", mark=str(tmp_path / "mark"))
        wait_until((tmp_path / "mark").exists)
        servers = descendants(proxy.process.pid)
        proxy.process.send_signal(stop)

        assert proxy.process.wait(60) == code
    assert len(servers) == 5  # a reaper, two parents, and a fork for each session
    wait_until(lambda: not any(map(is_alive, servers)), 10)
    assert list(temporary.iterdir()) == []
    assert (tmp_path / "farewell").exists() is (code == 0)
    assert "Traceback" not in proxy.log.read_text()


def test_over_https_idle_sessions_expire_and_a_lost_parent_is_replaced(start_proxy, tmp_path):
    pem = tmp_path / "proxy.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=proxy -addext subjectAltName=IP:127.0.0.1 -keyout -"
    pem.write_bytes(subprocess.run(make.split(), capture_output=True, check=True).stdout)
    with start_proxy("--gc-enable", "--gc-minutes", 0.04, "--ssl-pem", pem, certificate=pem) as proxy:
        session, said = proxy.create()
        parent = json.loads(proxy.call(session, "surroundings")[1])["parent"]
        wait_until(lambda: not is_alive(said["cash"]["pid"]))

        assert proxy.client.base_url.scheme == "https"
        assert proxy.call(session, "whose") == (400, "Session does not exist")
        os.kill(parent, signal.SIGKILL)
        wait_until(lambda: not is_alive(parent))
        assert proxy.call(proxy.create()[0], "whose") == (200, "cash")


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_a_remote_server_may_start_after_the_proxy(start_proxy, tmp_path, transport, path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
        remote = {"type": "mcp-remote", "transport": transport, "endpoint": f"http://127.0.0.1:{address[1]}/{path}"}
        with start_proxy(servers={"far": remote}) as proxy:
            status, said = proxy.post("/session_create", session_id="s", server_config={"far": {}}, available_tools=[])
            assert (status, "far" in said) == (400, True)
            free.close()
            command = [sys.executable, Path(__file__).with_name("ledger_server.py"), "far", transport, str(address[1])]
            with subprocess.Popen(command) as server:
                try:
                    wait_until(lambda: is_listening(address))
                    session, _ = proxy.create({"far": {"farewell": str(tmp_path / "farewell")}})
                    assert proxy.call(session, "enter", entry={"amount": 3}) == (200, '{"sum": 3}')
                    assert proxy.post("/get_effects", session_id=session)[1]["far"]["entries"] == [3]
                    proxy.post("/session_destroy", session_id=session)
                    assert (tmp_path / "farewell").read_text() == session
                finally:
                    server.kill()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
