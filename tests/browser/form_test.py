"""Forms, cookies and event streams in Chromium, over HTTP/1.1 and over HTTP/2."""

import json

from chromium import Browser, Page
from examples.programs import wait_until
from interop import form_server
from interop.form_server import HOSTILE_TEXT, parse_description

# Submits real forms to frames, since `fetch` does not send an empty file input as they do.
# A hidden frame needs no layout, which is slow for the description of a large file.
SCRIPT = """async text => {
    const submit = (action, method, enctype) => new Promise(resolve => {
        document.body.innerHTML = `<iframe name=result hidden></iframe><form target=result>
            <textarea></textarea><input type=file name=none><input type=file name=f multiple>`;
        const form = Object.assign(document.forms[0], {action, method, enctype});
        Object.assign(form.elements[0], {name: '"é\\\\', value: text});
        const transfer = new DataTransfer();
        transfer.items.add(new File(["\\r\\n--\\0".repeat(100000)], text + "\\\\"));
        transfer.items.add(new File([], "empty"));
        form.f.files = transfer.files;
        const frame = document.querySelector("iframe");
        frame.onload = () => resolve(frame.contentDocument.body.textContent);
        form.submit();
    });
    const multipart = [], encoded = [await submit("/complete", "get", "")];
    for (const path of ["/streamed", "/fiber", "/complete"]) {
        multipart.push(await submit(path, "post", "multipart/form-data"));
        encoded.push(await submit(path, "post", ""));
    }

    const get = async (path, options) => (await fetch(path, options)).text();
    await get("/cookie?set=" + encodeURIComponent(text));
    const cookies = [document.cookie, await get("/cookie?set="), await get("/cookie")];

    const source = new EventSource("/brief"), events = [];
    source.addEventListener("text", event => events.push(event.data));
    source.addEventListener("reset", () => events.push("reset"));
    const waitFor = type => new Promise(done => source.addEventListener(type, done, {once: true}));
    for (const body of [text, "", "a\\0b\\r\\nc\\r"]) {
        await waitFor("error");
        const received = waitFor("text");
        await get("/publish", {method: "POST", body});
        await received;
    }
    source.close();
    const protocol = performance.getEntriesByType("navigation")[0].nextHopProtocol;
    return {multipart, encoded, cookies, events, protocol};
}"""


class FormTest(form_server.FormServerTest):
    def test_text_and_files_arrive_unchanged(self):
        browser = Browser(self)
        # The certificate's issuer exists only for this test.
        browser.send_command("Security.setIgnoreCertificateErrors", ignore=True)
        for protocol in ("http/1.1", "h2"):
            with self.subTest(protocol):
                url = self.start_server(secure=protocol == "h2") + "/"
                page = Page(browser, url)
                wait_until(lambda: page.evaluate("document.body && location.href") == url)
                reply = page.send_command(
                    "Runtime.evaluate", expression=f"({SCRIPT})({json.dumps(HOSTILE_TEXT)})",
                    awaitPromise=True, returnByValue=True)
                self.assertNotIn("exceptionDetails", reply)
                self.check_result(reply["result"]["value"], protocol)

    def check_result(self, result, protocol):
        self.assertEqual(result["protocol"], protocol)
        # A browser sends each line break in a form's text as CRLF.
        text = HOSTILE_TEXT.replace("\n", "\r\n").encode()
        files = [("f", HOSTILE_TEXT + "\\", b"\r\n--\0" * 100000), ("f", "empty", b"")]
        self.assertEqual(list(map(parse_description, result["multipart"])),
                         [[('"é\\', None, text), *files]] * 3)
        names = [("none", None, b""), ("f", None, text + b"\\"), ("f", None, b"empty")]
        self.assertEqual(list(map(parse_description, result["encoded"])),
                         [[('"é\\', None, text), *names]] * 4)
        self.assertEqual(result["cookies"], ["b=", HOSTILE_TEXT, "ENOENT"])
        self.assertEqual(result["events"], [HOSTILE_TEXT, "", "a\0b\nc\n"])
