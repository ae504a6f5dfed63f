"""The http_server example over HTTP/2, in Chromium."""

from chromium import Browser, Page
from examples.programs import wait_until
from interop.web import HttpTestCase

# HTTP/1.1 would block after six event streams, and cannot send a streamed request body.
SCRIPT = """(async () => {
  const sources = Array.from({length: 10}, () => new EventSource('/events'));
  await Promise.all(sources.map(source => new Promise(resolve => source.onmessage = resolve)));
  const body = Array.from({length: 300000}, (_, index) => index).join();
  const options = {method: 'POST', body: new Blob([body]).stream(), duplex: 'half'};
  const echoed = await (await fetch('/echo', options)).text();
  sources.forEach(source => source.close());
  const texts = await Promise.all(Array.from({length: 150},
    async (_, index) => (await fetch(`/plaintext?${index}`)).text()));
  const socket = new WebSocket(`wss://${location.host}/ws`);
  socket.onopen = () => socket.send('message');
  const message = await new Promise(resolve => socket.onmessage = socket.onclose = resolve);
  socket.close();
  const protocols = performance.getEntries().map(entry => entry.nextHopProtocol).filter(Boolean);
  return [echoed === body, [...new Set(texts)], message.data, [...new Set(protocols)]];
})().then(value => window.result = value, error => window.result = String(error))"""


class Http2Test(HttpTestCase):
    def test_a_page_multiplexes_its_requests(self):
        url = self.start_server("https")
        page = Page(Browser(self), "about:blank")
        page.send_command("Security.setIgnoreCertificateErrors", ignore=True)
        page.send_command("Page.navigate", url=f"{url}/plaintext")
        wait_until(lambda: page.evaluate("document.body?.innerText") == "Hello, World!")
        page.evaluate(SCRIPT)
        wait_until(lambda: page.evaluate("window.result"))
        self.assertEqual(page.evaluate("window.result"),
                         [True, ["Hello, World!"], "message", ["h2"]])
