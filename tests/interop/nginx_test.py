"""gyre's HTTP client, in the fetch example, against nginx."""

import subprocess

import web
from examples.programs import TIMEOUT, get_example_path, make_test_data, run_program
from support.nginx import Nginx

# sub_filter removes Content-Length, so that nginx sends chunks or ends the body by closing.
CONFIGURATION = """
sub_filter_types *;
server {
    listen 127.0.0.1:@http;
    listen 127.0.0.1:@https ssl;
    listen 127.0.0.2:@wrong_name ssl;
    location /sized { alias body; }
    location /chunked { alias body; sub_filter absent absent; }
    location /closed { alias body; sub_filter absent absent; chunked_transfer_encoding off; }
    location /empty { return 204; }
    location /missing { return 404 "gone"; }
    location /target { return 200 "$http_host $request_uri $ssl_server_name"; }
}
"""
BODY = make_test_data(3_000_000)


class NginxTest(web.HttpTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        (cls.directory / "body").write_bytes(BODY)
        ports = Nginx(cls.addClassCleanup, cls.directory, CONFIGURATION, cls.identity).ports
        cls.http_port, cls.https_port = ports["http"], ports["https"]
        cls.wrong_name_port = ports["wrong_name"]

    def run_fetch(self, url):
        command = [get_example_path("fetch"), "--cacert", self.authority.certificate, url]
        result = subprocess.run(command, capture_output=True, timeout=TIMEOUT)
        return result.returncode, result.stderr.decode(), result.stdout

    def test_each_kind_of_body_framing(self):
        bodies = {"sized": BODY, "chunked": BODY, "closed": BODY, "empty": b""}
        origins = (f"http://127.0.0.1:{self.http_port}", f"https://127.0.0.1:{self.https_port}")
        for origin in origins:
            for path, body in bodies.items():
                with self.subTest(f"{origin}/{path}"):
                    status, errors, received = self.run_fetch(f"{origin}/{path}")
                    self.assertEqual((status, errors), (0, ""))
                    self.assertTrue(received == body)

    def test_a_name_is_resolved_and_sent(self):
        host = f"localhost:{self.https_port}"
        expected = f"{host} /target/a%20b?c=d localhost".encode()
        self.assertEqual(self.run_fetch(f"https://{host}/target/a b?c=d#e"), (0, "", expected))

    def test_an_error_status_fails_after_its_body(self):
        host = f"127.0.0.1:{self.http_port}"
        expected_error = f"fetch: {host} answered 404 Not Found\n"
        self.assertEqual(self.run_fetch(f"{host}/missing"), (1, expected_error, b"gone"))

    def test_a_certificate_for_another_name_is_rejected(self):
        host = f"127.0.0.2:{self.wrong_name_port}"
        expected_error = f"fetch: {host}: Certificate is for another name\n"
        self.assertEqual(self.run_fetch(f"https://{host}/sized"), (1, expected_error, b""))

    def test_tls_to_a_plain_port_fails_with_openssls_reason(self):
        status, errors, _ = self.run_fetch(f"https://127.0.0.1:{self.http_port}/sized")
        self.assertEqual(status, 1)
        self.assertRegex(errors, r"\Afetch: .*TLS .* failed: \w.*\n\Z")

    def test_the_system_roots_do_not_trust_the_test_authority(self):
        host = f"127.0.0.1:{self.https_port}"
        result = run_program(get_example_path("fetch"), f"https://{host}/sized")
        expected_error = f"fetch: {host}: Certificate has an unknown issuer\n"
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertEqual(result.stderr, expected_error)
