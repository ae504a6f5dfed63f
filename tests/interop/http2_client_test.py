"""gyre's HTTP/2 client against Node, nginx and python3-h2."""

import os
import socket
import subprocess
import threading
from pathlib import Path

import web
from examples.programs import SOURCE, TIMEOUT, Server, get_example_path, make_test_data, run_program
from support.nginx import Nginx
from support.packages import import_debian_module

h2_config, h2_connection, h2_errors, h2_events = (
    import_debian_module(f"h2.{name}") for name in ("config", "connection", "errors", "events")
)

# nginx sends GOAWAY when a connection's 50th request arrives.
NGINX_CONFIGURATION = """
server {
    listen 127.0.0.1:@h2c http2;
    listen 127.0.0.1:@h2 ssl http2;
    listen 127.0.0.1:@http1 ssl;
    keepalive_requests 50;
    http2_max_concurrent_streams 8;
    location /body { alias body; }
    location /version { return 200 "$server_protocol $http_host $request_uri"; }
}
"""
BODY = make_test_data(3_000_000)


class RefusingServer:
    """Echoes the bodies of requests, and lists them in `processed`. It refuses every third stream,
    and sends GOAWAY instead of processing a connection's tenth."""

    def __init__(self, test):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}/"
        self.processed = []
        self.threads = [threading.Thread(target=self.accept_connections)]
        self.threads[0].start()
        test.addCleanup(self.stop)

    def stop(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        for thread in self.threads:
            thread.join(TIMEOUT)
        self.listener.close()

    def accept_connections(self):
        while True:
            try:
                connection = self.listener.accept()[0]
            except OSError:
                return
            self.threads.append(threading.Thread(target=self.serve, args=[connection]))
            self.threads[-1].start()

    def serve(self, connection):
        with connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            session = h2_connection.H2Connection(h2_config.H2Configuration(client_side=False))
            session.initiate_connection()
            bodies, ended_ids = {}, set()
            next_id, is_open = 1, True
            while data := connection.recv(65536):
                for event in session.receive_data(data) if is_open else []:
                    if isinstance(event, h2_events.DataReceived):
                        bodies[event.stream_id] = bodies.get(event.stream_id, b"") + event.data
                    elif isinstance(event, h2_events.StreamEnded):
                        ended_ids.add(event.stream_id)
                # In order, so that GOAWAY names exactly the streams that were processed.
                while is_open and next_id in ended_ids:
                    is_open = self.answer(session, next_id, bodies[next_id])
                    next_id += 2
                connection.sendall(session.data_to_send())

    def answer(self, session, stream_id, body):
        """Returns False after GOAWAY."""
        request_number = (stream_id + 1) // 2
        if request_number == 10:
            session.close_connection(last_stream_id=stream_id - 2)
        elif request_number % 3 == 0:
            session.reset_stream(stream_id, h2_errors.ErrorCodes.REFUSED_STREAM)
        else:
            self.processed.append(int(body.split(b"\0")[0]))
            session.send_headers(stream_id, [(":status", "200")])
            session.send_data(stream_id, body, end_stream=True)
        return request_number != 10


class Http2ClientTest(web.HttpTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        (cls.directory / "body").write_bytes(BODY)
        ports = Nginx(cls.addClassCleanup, cls.directory, NGINX_CONFIGURATION, cls.identity).ports
        cls.nginx_urls = {
            name: f"{'http' if name == 'h2c' else 'https'}://127.0.0.1:{port}"
            for name, port in ports.items()
        }
        cls.program = cls.directory / "http2_load"
        command = [os.environ["GYRE_CC"], *os.environ["GYRE_SANITIZE_FLAGS"].split()]
        command += [f"-I{SOURCE}/include", Path(__file__).with_name("http2_load.c")]
        command += ["-o", cls.program, *os.environ["GYRE_ARCHIVES"].split(":"), "-pthread"]
        subprocess.run(command, check=True)

    def run_load(self, url, *arguments):
        """Returns the numbers of HTTP/1.1 responses, HTTP/2 responses and connections."""
        result = run_program(self.program, url, self.authority.certificate, *map(str, arguments))
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return tuple(map(int, result.stdout.split()))

    def start_node(self, scheme, stream_limit, session_requests):
        identity = [self.identity.certificate, self.identity.key] if scheme == "https" else []
        script = Path(__file__).with_name("http2_server.mjs")
        server = Server(self, "node", script, str(stream_limit), str(session_requests), *identity)
        return f"{scheme}://{server.address}/"

    def test_fetch_selects_the_version_with_nginx(self):
        command = [get_example_path("fetch"), "--http=2", "--cacert", self.authority.certificate]
        for name, version in ("h2c", "HTTP/2.0"), ("h2", "HTTP/2.0"), ("http1", "HTTP/1.1"):
            url = self.nginx_urls[name]
            with self.subTest(name):
                self.assertEqual(
                    run_program(*command, f"{url}/version/a b").stdout,
                    f"{version} {url.split('/')[2]} /version/a%20b",
                )
                received = subprocess.check_output([*command, f"{url}/body"], timeout=TIMEOUT)
                self.assertTrue(received == BODY)

    def test_no_request_is_lost_at_the_limits_of_nginx(self):
        for name, expected in ("h2c", (0, 500)), ("h2", (0, 500)), ("http1", (500, 0)):
            with self.subTest(name):
                counts = self.run_load(f"{self.nginx_urls[name]}/version", 500, 30, 0)
                self.assertEqual(counts[:2], expected)

    def test_node_echoes_concurrent_bodies_on_one_connection(self):
        url = self.start_node("https", stream_limit=100, session_requests=0)
        self.assertEqual(self.run_load(url, 100, 50, 100), (0, 100, 1))
        self.assertEqual(self.run_load(url, 4, 4, 1_000_000, "streamed"), (0, 4, 1))

    def test_no_post_is_lost_when_node_closes_sessions(self):
        url = self.start_node("http", stream_limit=5, session_requests=20)
        for arguments in [], ["streamed"]:
            with self.subTest(arguments):
                self.assertEqual(self.run_load(url, 100, 10, 1000, *arguments)[:2], (0, 100))

    def test_each_refused_post_is_processed_once(self):
        for arguments in [], ["streamed"]:
            with self.subTest(arguments):
                server = RefusingServer(self)
                self.assertEqual(self.run_load(server.url, 30, 2, 100, *arguments)[:2], (0, 30))
                self.assertEqual(sorted(server.processed), list(range(30)))
