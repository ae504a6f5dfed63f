"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import itertools
import json
import os
import select
import subprocess
import tempfile

from examples.programs import TIMEOUT

FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe",
    "--log-level=3",
]
NO_DBUS_ENV = {"DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}


class Browser:
    def __init__(self, test):
        profile = tempfile.TemporaryDirectory(prefix="gyre-chromium-", ignore_cleanup_errors=True)
        test.addCleanup(profile.cleanup)
        # Chromium does not start as root with its sandbox.
        flags = [*FLAGS, "--no-sandbox"] if os.geteuid() == 0 else FLAGS
        # Chromium reads commands from file descriptor 3 and writes replies to 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *flags,
             f"--user-data-dir={profile.name}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
            env={**os.environ, **NO_DBUS_ENV},
        )
        test.addCleanup(self.close)
        self.command_ids = itertools.count(1)
        self.input_buffer = b""

    def close(self):
        with self.process:
            try:
                self.process.communicate(timeout=TIMEOUT)  # Chromium exits at EOF.
            finally:
                self.process.kill()

    def receive_message(self):
        while b"\0" not in self.input_buffer:
            ready, _, _ = select.select([self.process.stdout], [], [], TIMEOUT)
            chunk = self.process.stdout.read(65536) if ready else b""
            if not chunk:
                raise AssertionError(f"Chromium exited or sent no reply within {TIMEOUT} s")
            self.input_buffer += chunk
        message, self.input_buffer = self.input_buffer.split(b"\0", 1)
        return json.loads(message)

    def send_command(self, method, session_id=None, **parameters):
        command = {"id": next(self.command_ids), "method": method, "params": parameters}
        if session_id:
            command["sessionId"] = session_id
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while (reply := self.receive_message()).get("id") != command["id"]:
            pass
        if "error" in reply:
            raise AssertionError(f"{method}: {reply['error']}")
        return reply["result"]


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        target = browser.send_command("Target.createTarget", url="about:blank", newWindow=True)
        result = browser.send_command("Target.attachToTarget", flatten=True, **target)
        self.session_id = result["sessionId"]
        self.send_command("Page.navigate", url=url)

    def send_command(self, method, **parameters):
        return self.browser.send_command(method, self.session_id, **parameters)

    def evaluate(self, expression):
        result = self.send_command("Runtime.evaluate", expression=expression, returnByValue=True)
        return result["result"].get("value")

    def submit_text(self, text):
        """Types `text` into the focused element, and presses Enter."""
        self.send_command("Input.insertText", text=text)
        self.send_command("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r")
