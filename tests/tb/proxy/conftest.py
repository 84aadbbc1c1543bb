import os
import ssl
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
import yaml

from support.command import COMMAND

LEDGER = str(Path(__file__).with_name("ledger_server.py"))
TOOLS = ["whose", "enter", "surroundings", "wait", "lose_records", "crash"]


class Proxy:
    key = "a-made-up-key-for-the-proxy"

    def __init__(self, process, client, log):
        self.process, self.client, self.log = process, client, log

    def post(self, path, **body):
        """The status, and what the envelope holds."""
        response = self.client.post(path, json=body)
        envelope = response.json()
        assert envelope["success"] is (response.status_code == 200)
        assert envelope["content"]["type"] == {str: "string", dict: "object"}[type(envelope["content"]["value"])]
        return response.status_code, envelope["content"]["value"]

    def create(self, servers=None, tools=TOOLS, **more):
        """The session's id, and what each server said to its state."""
        session, servers = uuid.uuid4().hex, servers or {"cash": {}}
        status, said = self.post(
            "/session_create", session_id=session, server_config=servers, available_tools=tools, **more
        )
        assert status == 200, said
        return session, said

    def call(self, session, tool, /, **arguments):
        return self.post("/call_tool", session_id=session, tool_name=tool, arguments=arguments)


@pytest.fixture(scope="session")
def start_proxy(tmp_path_factory):
    @contextmanager
    def started(*flags, servers=None, certificate=None, **variables):
        folder = tmp_path_factory.mktemp("proxy")
        listed = {name: {"command": ["{python}", LEDGER, name]} for name in ("cash", "bank")}
        listed["broken"] = {"command": ["{python}", "-m", "no_such_module"]}
        (folder / "servers.yaml").write_text(yaml.safe_dump({"servers": listed | (servers or {})}))
        command = [*COMMAND, "tb", "mcp-start", "--port", 0, "--servers", "servers.yaml", "--require-auth", *flags]
        environment = os.environ | {"THINKINGBOX_SESSION_PROXY_KEY": Proxy.key, "STATEGRADE_TYPESENSE": "embedded"}
        trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if certificate:
            trusted.load_verify_locations(certificate)
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(
                list(map(str, command)), cwd=folder, env=environment | variables, stdout=-1, stderr=log, text=True
            ) as process,
        ):
            try:
                url, headers = process.stdout.readline().strip(), {"Authorization": f"Bearer {Proxy.key}"}
                assert url, (folder / "log").read_text()
                with httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False, verify=trusted) as web:
                    yield Proxy(process, web, folder / "log")
            finally:
                process.terminate()

    return started
