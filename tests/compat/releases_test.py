"""Checks the current build against each released commit in releases.txt."""

import os
import re
import socket
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from docs.doc_programs import COMPILER, FLAGS, LIBRARIES, SOURCE, assert_programs_pass, list_pages
from examples.programs import BUILD, Server, receive_bytes

RELEASES = Path(__file__).with_name("releases.txt").read_text().split()
PUBLIC_NAME = re.compile(r"\b(?:gyre|GYRE)_[A-Za-z]\w*")
# rpc_server's frame: length, call id, method or status, and argument or result.
RPC_FRAME = struct.Struct(">IIBQ")

# Like rpc_server, takes part in the handover at argv[1], but also passes on a datagram socket.
DATAGRAM_SERVER = r"""
#include <gyre/gyre.h>
#include <gyre/handover.h>
#include <stdio.h>

int main(int, char **argv) {
    gyre_loop *loop;
    gyre_handover *handover;
    gyre_server *server;
    const char *address = "127.0.0.1:0";
    char text[GYRE_ADDRESS_TEXT_SIZE];
    if (gyre_loop_new(nullptr, &loop) ||
        gyre_handover_new(&(gyre_handover_options){.loop = loop, .address = argv[1]}, &handover) ||
        gyre_handover_open_udp(handover, &(gyre_udp_options){.loop = loop, .address = address},
                               nullptr, nullptr) ||
        gyre_handover_server(handover, &(gyre_server_options){.loop = loop, .address = address},
                             nullptr, &server) ||
        gyre_handover_ready(handover))
        return 1;
    printf("listening on %s\n", gyre_address_format(gyre_server_address(server), text));
    fflush(stdout);
    int error = gyre_future_wait(gyre_handover_replaced(handover), GYRE_SECONDS(60));
    gyre_handover_free(handover);
    gyre_server_free(server);
    return error || gyre_loop_free(loop);
}
"""


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, **options)
    if result.returncode != 0:
        raise AssertionError(f"{command} exited with {result.returncode}: {result.stderr.decode()}")
    return result.stdout


def has_git_history():
    command = ("git", "rev-parse", "--is-shallow-repository")
    return (SOURCE / ".git").exists() and run_command(*command, cwd=SOURCE) == b"false\n"


def find_public_names(paths):
    return {name for path in paths for name in PUBLIC_NAME.findall(path.read_text("utf-8"))}


def build_rpc_server(root):
    """Builds the example of the release in `root`, statically linked with that release."""
    options = ["-DCMAKE_BUILD_TYPE=None", "-DGYRE_BUILD_BENCH=OFF"]
    options += ["-DGYRE_WITHOUT=libcares;openssl;libcrypto;zlib"]
    environment = {**os.environ, "CC": os.environ["GYRE_CC"], "MAKEFLAGS": ""}
    run_command("cmake", "-S", root, "-B", root / "build", *options, env=environment)
    run_command("cmake", "--build", root / "build", "--target", "example_rpc_server",
                "--parallel", str(os.cpu_count()), env=environment)
    return root / "build/examples/rpc_server"


def build_datagram_server(directory):
    program = directory / "datagram_server"
    source = program.with_suffix(".c")
    source.write_text(DATAGRAM_SERVER)
    run_command(*COMPILER, *FLAGS, f"-I{SOURCE / 'include'}", source, "-o", program, *LIBRARIES)
    return program


@unittest.skipUnless(has_git_history(), "needs a git clone with full history")
class Releases(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        directory = tempfile.TemporaryDirectory(prefix="gyre-releases-")
        cls.addClassCleanup(directory.cleanup)
        cls.roots = [Path(directory.name, commit) for commit in RELEASES]
        for root in cls.roots:
            archive = run_command("git", "archive", f"--prefix={root.name}/", root.name, cwd=SOURCE)
            run_command("tar", "-x", "-C", directory.name, input=archive)

    def test_every_documented_name_is_still_in_the_headers(self):
        current_names = find_public_names(SOURCE.glob("include/gyre/*.h"))
        for root in self.roots:
            released_names = find_public_names(root.glob("include/gyre/*.h"))
            released_names &= find_public_names(list_pages(root))
            self.assertIn("gyre_loop_new", released_names)
            self.assertEqual(released_names - current_names, set(), root.name)

    def test_documented_programs_compile_and_run_with_the_current_library(self):
        for root in self.roots:
            assert_programs_pass(self, root)

    def test_programs_built_with_released_headers_run_on_the_current_shared_libraries(self):
        libraries = ["-Wl,--as-needed", *BUILD.glob("libgyre*.so"), f"-Wl,-rpath,{BUILD}"]
        for root in self.roots:
            assert_programs_pass(self, root, include_directory=root / "include",
                                 libraries=[*libraries, "-lssl", "-lcrypto"])

    def assert_serves(self, client):
        """Method 0 counts the primes up to its argument."""
        client.sendall(RPC_FRAME.pack(RPC_FRAME.size - 4, 7, 0, 1000))
        self.assertEqual(RPC_FRAME.unpack(receive_bytes(client, RPC_FRAME.size))[1:], (7, 0, 168))

    def check_handover(self, old_server, command):
        """Returns the server that `command` starts, after it has replaced `old_server`."""
        old_client = old_server.connect()
        self.assert_serves(old_client)
        new_server = Server(self, *command)
        # With --port 0, the ports are equal only if the listener was handed over.
        self.assertEqual(new_server.port, old_server.port)
        # An empty frame asks the client to reconnect. Its open connection is still served.
        self.assertEqual(receive_bytes(old_client, 4), bytes(4))
        self.assert_serves(old_client)
        old_client.shutdown(socket.SHUT_WR)
        old_server.expect_clean_exit()
        with new_server.connect() as new_client:
            self.assert_serves(new_client)
        return new_server

    def test_a_released_server_hands_its_listener_to_a_current_server_and_back(self):
        for root in self.roots:
            flags = ["--port", "0", "--threads", "2"]
            flags += ["--handover", f"unix:@gyre-{root.name}-{os.getpid()}"]
            released_command = [build_rpc_server(root), *flags]
            server = Server(self, *released_command)
            server = self.check_handover(server, [BUILD / "examples/rpc_server", *flags])
            self.check_handover(server, released_command).stop()

    def test_a_released_server_ignores_datagram_sockets_and_finds_the_socket_file(self):
        for root in self.roots:
            address = f"unix:{root.parent / 'handover.sock'}"
            released_command = [build_rpc_server(root), "--port", "0", "--handover", address]
            current_command = [build_datagram_server(root), address]
            server = Server(self, *current_command)
            for command in released_command, current_command, released_command:
                new_server = Server(self, *command)
                self.assertEqual(new_server.port, server.port)
                server.expect_clean_exit()
                server = new_server
            with server.connect() as client:
                self.assert_serves(client)
