"""The todo_api example, with curl and Node.js as clients of both HTTP versions."""

import json
import re
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from programs import TIMEOUT, Server, get_example_path, make_test_data, run_program
from support.certificates import make_loopback_pair

# Creates todos from many connections and streams at once, and prints what one subscriber saw.
NODE_CLIENT = """
import http2 from 'node:http2';
import {once} from 'node:events';
import {json, text} from 'node:stream/consumers';
const url = process.argv[1];
const session = http2.connect(url);
const events = session.request({':path': '/events'});
await once(events, 'response');
const created = await Promise.all(Array.from({length: 40}, async (_, index) => {
    const body = JSON.stringify({title: `line\\n${index}`});
    if (index % 2) return (await fetch(`${url}/todos`, {method: 'POST', body})).json();
    return json(session.request({':method': 'POST', ':path': '/todos'}).end(body));
}));
const form = new FormData();
form.append('file', new Blob(['abc']), 'a.txt');
await fetch(`${url}/uploads`, {method: 'POST', body: form});
console.log(JSON.stringify(created));
console.log(await text(events));
session.close();
"""


class TodoApiTest(unittest.TestCase):
    def start_server(self, uses_tls=False):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)
        self.uploads = self.directory / "uploads"
        self.uploads.mkdir()
        flags = ["--port", "0", "--threads", "2", "--directory", self.uploads]
        self.curl = ["curl", "-q", "-sS", "--noproxy", "*", "-w", "\n%{http_version} %{http_code}"]
        if uses_tls:
            authority, identity = make_loopback_pair(self.directory)
            flags += ["--cert", identity.certificate, "--key", identity.key]
            self.curl += ["--cacert", authority.certificate]
        self.server = Server(self, get_example_path("todo_api"), *flags)
        self.url = f"{'https' if uses_tls else 'http'}://{self.server.address}"

    def fetch(self, expected_status, path, *arguments):
        result = run_program(*self.curl, f"--http{self.version}", *arguments, self.url + path)
        body, _, summary = result.stdout.rpartition("\n")
        self.assertEqual(summary, f"{self.version} {expected_status}", result.stderr + body)
        return body

    def check_routes(self, version):
        self.version = version
        todo = json.loads(self.fetch(201, "/todos", "--json", '{"title": "Read \\u00e9"}'))
        self.assertEqual(todo["title"], "Read \u00e9")
        path = f"/todos/{todo['id']}"
        self.assertEqual(json.loads(self.fetch(200, "/todos")), {todo["id"]: todo})
        self.assertEqual(json.loads(self.fetch(200, path)), todo)
        self.assertIn("application/json", self.fetch(200, path, "--head"))
        self.assertIn("GET, DELETE, HEAD, OPTIONS", self.fetch(405, path, "-i", "-X", "PUT"))
        self.fetch(200, path, "-X", "DELETE")
        self.fetch(404, path)
        self.fetch(404, "/todos/" + "1" * 40)
        self.fetch(400, "/todos/../todos", "--path-as-is")
        for body in ["", "{", '{"title": 1}']:
            self.fetch(400, "/todos", "--json", body)
        self.fetch(413, "/todos", "--json", " " * 5000)

        source = self.directory / "source"
        source.write_bytes(make_test_data(2_000_000))
        upload = json.loads(self.fetch(201, "/uploads", "-F", f"file=@{source};filename=../a"))
        self.assertEqual((self.uploads / upload["id"]).read_bytes(), source.read_bytes())
        self.fetch(400, "/uploads", "-F", f"other=@{source}")
        self.fetch(415, "/uploads", "--json", "{}")

        self.server.process.send_signal(signal.SIGTERM)
        log = self.server.process.stdout.read()
        self.assertEqual([path.name for path in self.uploads.iterdir()], [upload["id"]])
        line = r'127\.0\.0\.1 - - \[\d\d/\w{3}/\d{4}(?::\d\d){3} \+0000\] "\w+ /\S* HTTP/%s\S*" '
        statuses = re.findall(line % version + r'(\d+) \d+ "-" "curl/\S+" \d+\.\d{3} \S+\n', log)
        self.assertCountEqual(statuses, ["200"] * 4 + ["201"] * 2 + ["400"] * 5 + ["404"] * 2
                              + ["405", "413", "415"])

    def test_curl_over_http1(self):
        self.start_server()
        self.check_routes("1.1")

    def test_curl_over_http2_with_tls(self):
        self.start_server(uses_tls=True)
        self.check_routes("2")

    def test_node_gets_every_event_and_a_clean_end(self):
        self.start_server()
        command = ["node", "--input-type=module", "-e", NODE_CLIENT, self.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as node:
            try:
                created = json.loads(node.stdout.readline())
                self.server.stop()
                stream = node.stdout.read()
                self.assertEqual(node.wait(TIMEOUT), 0)
            finally:
                node.kill()
        self.assertEqual([todo["title"] for todo in created], [f"line\n{i}" for i in range(40)])
        *events, upload = map(json.loads, re.findall(r"^data: ?(.+)$", stream, re.MULTILINE))
        self.assertEqual(events, sorted(created, key=lambda todo: int(todo["id"])))
        self.assertEqual((upload["filename"], upload["size"]), ("a.txt", 3))
