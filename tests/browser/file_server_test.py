"""The file_server example in Chromium: modules, compression, revalidation and seeking in media."""

import tempfile
import unittest
import wave
from pathlib import Path

from chromium import Browser, Page
from examples.programs import Server, get_example_path, wait_until
from support.certificates import make_loopback_pair

TEXT = "".join(f"Grüße {number}\n" for number in range(20_000))
MODULE = """
const waitForEvent = (target, name) => new Promise((resolve, reject) => {
  target.addEventListener(name, resolve);
  target.addEventListener('error', () => reject(target.error.message));
});
async function runChecks() {
  const first = await fetch('large.txt'), text = await first.text();
  const revalidated = await (await fetch('large.txt')).text();
  const range = await fetch('large.txt', { headers: { Range: 'bytes=0-6' } });
  const audio = new Audio('sound.wav');
  await waitForEvent(audio, 'loadedmetadata');
  audio.currentTime = 90;
  await waitForEvent(audio, 'seeked');
  return {
    protocol: performance.getEntriesByType('navigation')[0].nextHopProtocol,
    isCompressed: first.headers.has('content-encoding'),
    lengths: [text.length, revalidated.length],
    range: [range.status, await range.text()],
    position: audio.currentTime,
  };
}
window.result = await runChecks().catch(String);
"""


class FileServerTest(unittest.TestCase):
    def test_both_versions(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        site = Path(directory.name, "root", "my site")
        site.mkdir(parents=True)
        (site / "index.html").write_text('<script type="module" src="main.js"></script>')
        (site / "main.js").write_text(MODULE)
        (site / "large.txt").write_text(TEXT, encoding="utf-8")
        with wave.open(str(site / "sound.wav"), "wb") as sound:
            sound.setparams((1, 2, 16_000, 0, "NONE", ""))
            sound.writeframes(bytes(100 * 2 * 16_000))
        _, identity = make_loopback_pair(directory.name)
        command = [get_example_path("file_server"), "--port", "0", "--root", site.parent]
        plain = Server(self, *command)
        secure = Server(self, *command, "--cert", identity.certificate, "--key", identity.key)
        browser = Browser(self)
        browser.send_command("Security.setIgnoreCertificateErrors", ignore=True)

        for origin, protocol in [(f"http://{plain.address}", "http/1.1"),
                                 (f"https://{secure.address}", "h2")]:
            page = Page(browser, f"{origin}/my site")
            wait_until(lambda: page.evaluate("window.result"))
            self.assertEqual(page.evaluate("window.result"), {
                "protocol": protocol, "isCompressed": True, "lengths": [len(TEXT)] * 2,
                "range": [206, "Grüße"], "position": 90,
            })
