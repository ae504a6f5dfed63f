"""Runs nginx on loopback."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from examples.programs import TIMEOUT
from support.packages import unpack_package

MAIN_CONFIGURATION = """
daemon off;
user root;  # Applies only when run as root; the default user cannot read root's files.
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    ssl_protocols TLSv1.2 TLSv1.3;
    {directives}
}}
"""
NAMED_ADDRESS = re.compile(r"(127\.0\.0\.\d+):@(\w+)")


class Nginx:
    """An nginx process that accepts connections as soon as the constructor returns.

    `directives` is the content of the `http` block, with paths relative to `directory`. In it,
    127.0.0.N:@NAME stands for a free port, whose number is then `ports[NAME]`:

        listen 127.0.0.1:@http;
        listen 127.0.0.1:@h2c http2;
        listen 127.0.0.1:@https ssl http2;

    `identity` is the Certificate of the `ssl` listeners. `add_cleanup` is the addCleanup or
    addClassCleanup of a test."""

    def __init__(self, add_cleanup, directory, directives, identity=None):
        # nginx inherits the listeners, which avoids a race for the ports and a wait for startup.
        hosts = {name: host for host, name in NAMED_ADDRESS.findall(directives)}
        listeners = {name: socket.create_server((host, 0)) for name, host in hosts.items()}
        self.ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
        directives = NAMED_ADDRESS.sub(lambda m: f"{m[1]}:{self.ports[m[2]]}", directives)
        if identity:
            directives += f"ssl_certificate {identity.certificate};\n"
            directives += f"ssl_certificate_key {identity.key};\n"
        configuration = Path(directory, "nginx.conf")
        configuration.write_text(MAIN_CONFIGURATION.format(directives=directives))

        for listener in listeners.values():
            listener.setblocking(False)
        descriptors = [listener.fileno() for listener in listeners.values()]
        program = unpack_package("nginx") / "usr/sbin/nginx"
        self.process = subprocess.Popen(
            [program, "-e", "stderr", "-p", directory, "-c", configuration],
            env={**os.environ, "NGINX": "".join(f"{fd};" for fd in descriptors)},
            pass_fds=descriptors,
        )
        add_cleanup(self.stop)
        for listener in listeners.values():
            listener.close()

    def reload(self):
        """Starts to replace the worker, which drains its connections. Call it only after a first
        response, since nginx has no handler for SIGHUP while it starts."""
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        self.process.terminate()
        self.process.wait(TIMEOUT)
