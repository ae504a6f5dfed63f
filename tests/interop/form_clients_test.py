"""Forms, uploads, cookies and event streams with curl and Node, over both HTTP versions."""

import json
import os
import subprocess
import urllib.parse

from examples.programs import TIMEOUT, make_test_data, run_program, wait_until
from interop import form_server
from interop.form_server import FORM_PATHS, HOSTILE_TEXT, parse_description

VERSIONS = ["--http1.1", "--http2"]

NODE_SCRIPT = """
const [url, text, ...paths] = process.argv.slice(1);
const post = async (path, body) => (await fetch(url + path, {method: "POST", body})).text();
const form = new FormData();
form.append('a"b', text.replaceAll("\\n", ""));
form.append("file", new Blob(["\\r\\n--\\0"]), text.replaceAll("\\n", ""));
const forms = [];
for (const path of paths)
    forms.push([await post(path, form), await post(path, new URLSearchParams([[text, text]]))]);

// An EventSource that waits to reconnect does not keep the process running.
const keepAlive = setInterval(() => {}, 1000);
const source = new EventSource(url + "/brief"), events = [];
source.addEventListener("text", event => events.push(event.data));
source.addEventListener("reset", () => events.push("reset"));
const waitFor = type => new Promise(done => source.addEventListener(type, done, {once: true}));
for (let index = 0; index < 3; index++) {
    await waitFor("error");
    const received = waitFor("text");
    await post("/publish", index + text);
    await received;
}
source.close();
clearInterval(keepAlive);
console.log(JSON.stringify({forms, events, version: await post("/version")}));
"""


class FormClientsTest(form_server.FormServerTest):
    def get_command(self, *arguments):
        return ["curl", "-sS", "--noproxy", "*", "--cacert", self.authority.certificate, *arguments]

    def run_curl(self, *arguments):
        result = run_program(*self.get_command(*arguments))
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def test_forms_and_uploads_arrive_unchanged(self):
        url = self.start_server(secure=True)
        content = make_test_data(1_200_000)
        large, small = self.directory / "large", self.directory / 'é "x".txt'
        large.write_bytes(content)
        small.write_bytes(b"\r\n--")
        for version in VERSIONS:
            for path in FORM_PATHS:
                with self.subTest(version=version, path=path):
                    output = self.run_curl(
                        version, "--form-string", f'a"b={HOSTILE_TEXT}', "-F", f"f=@{small}",
                        "-F", f"f=@{large};filename=../../etc/x", url + path)
                    self.assertEqual(parse_description(output), [
                        ('a"b', None, HOSTILE_TEXT.encode()), ("f", small.name, b"\r\n--"),
                        ("f", "../../etc/x", content)])
                    output = self.run_curl(
                        version, "--data-urlencode", f"a={HOSTILE_TEXT}", url + path)
                    self.assertEqual(
                        parse_description(output), [("a", None, HOSTILE_TEXT.encode())])
        self.assertEqual(len(list(self.upload_directory.iterdir())), 8)

    def test_a_rejection_reaches_a_client_that_is_still_sending(self):
        url = self.start_server(secure=True)
        large = self.directory / "large"
        large.write_bytes(make_test_data(3_000_000))
        for version in VERSIONS:
            with self.subTest(version):
                output = self.run_curl(
                    version, "-H", "Expect:", "-w", "%{http_code}", "-F", "f=@/dev/null",
                    "-F", f"{'n' * 9000}=@{large}", url + "/streamed")
                self.assertEqual(output, "A part's header is larger than max_header_size\n413")
        wait_until(lambda: not list(self.upload_directory.iterdir()))

    def test_a_cookie_returns_unchanged(self):
        url = self.start_server(secure=True) + "/cookie"
        for version in VERSIONS:
            with self.subTest(version):
                output = self.run_curl(
                    version, "-b", "", f"{url}?set={urllib.parse.quote(HOSTILE_TEXT)}",
                    f"{url}?set=", url)
                self.assertEqual(output, f"ENOENT{HOSTILE_TEXT}ENOENT")

    def test_subscribers_on_several_loops_get_the_events_and_a_clean_end(self):
        url = self.start_server(secure=True)
        clients = []
        for version in VERSIONS * 2:
            command = self.get_command(version, "-N", "-m", str(TIMEOUT), url + "/events")
            client = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            self.addCleanup(client.kill)
            self.assertEqual(client.stdout.readline(), ":\n")
            self.assertRegex(client.stdout.readline(), "^id: ")
            clients.append(client)
        for text in ("one", "two"):
            self.run_curl("-d", text, url + "/publish")
        self.server.stop()
        for client in clients:
            self.assertRegex(
                client.stdout.read(),
                r"\A\nid: \S+1\nevent: text\ndata: one\n\nid: \S+2\nevent: text\ndata: two\n\n\Z")
            self.assertEqual(client.wait(), 0)

    def test_node_sends_forms_and_resumes_an_event_stream(self):
        for version in ("1.1", "2"):
            with self.subTest(version):
                self.check_node_client(version)

    def check_node_client(self, version):
        url = self.start_server(secure=version == "2")
        result = run_program(
            "node", "--experimental-eventsource", "--input-type=module", "-e", NODE_SCRIPT, url,
            HOSTILE_TEXT, *FORM_PATHS,
            env=os.environ | {"NODE_EXTRA_CA_CERTS": str(self.authority.certificate)})
        self.assertEqual(result.returncode, 0, result.stderr)
        output = json.loads(result.stdout)
        self.assertEqual(output["version"], version)
        line = HOSTILE_TEXT.replace("\n", "")
        expected = [[('a"b', None, line.encode()), ("file", line, b"\r\n--\0")],
                    [(HOSTILE_TEXT, None, HOSTILE_TEXT.encode())]]
        self.assertEqual([list(map(parse_description, pair)) for pair in output["forms"]],
                         [expected] * len(FORM_PATHS))
        self.assertEqual(output["events"], [f"{index}{HOSTILE_TEXT}" for index in range(3)])
