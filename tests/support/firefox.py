"""Drive a stock Firefox through its Marionette protocol. Playwright drives only its own build."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager

_PREFERENCES = {
    "marionette.port": 0,
    # No calls out.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.update.enabled": False,
    "browser.newtabpage.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
}
_PATIENCE = 120  # seconds


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()  # its greeting
        self.send("NewSession", timeouts={"implicit": _PATIENCE * 1000, "script": _PATIENCE * 1000})

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value")

    def find(self, selector):
        """Wait for an element, and return its id."""
        (found,) = self.send("FindElement", using="css selector", value=selector).values()
        return found

    def click(self, selector):
        self.send("ElementClick", id=self.find(selector))

    def text(self, selector):
        return self.send("GetElementText", id=self.find(selector))

    def _receive(self):
        digits = b""
        while (byte := self._stream.read(1)).isdigit():
            digits += byte
        return json.loads(self._stream.read(int(digits)))


@contextmanager
def open_firefox(program, profile):
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + _PATIENCE
            while not (port.exists() and port.read_text()):
                assert process.poll() is None, "Firefox has exited"
                assert time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text()))) as link, link.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
