"""The programs that gyre is compared with."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from . import install
from .paths import GYRE_BENCH, GYRE_HTTP2_SERVER
from .process import BenchError, Command
from .progress import log_message


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Callable[[], Command]
    has_jit: bool = False
    # Whether a row has a verdict even if this peer did not run.
    is_optional: bool = False
    # Whether the peer is another program on gyre, which then uses the same back end.
    uses_gyre: bool = False

    @property
    def family(self) -> str:
        return self.name.partition("-")[0]


def create_netty_peers(transport: str) -> tuple[Peer, ...]:
    """One peer for each JDK. The uring peers are optional, since io_uring is often disabled."""
    return tuple(
        Peer(
            f"netty-{transport}-{jdk}",
            functools.partial(install.prepare_netty, transport, jdk),
            has_jit=True,
            is_optional=transport == "uring",
        )
        for jdk in install.JDKS
    )


NETTY_NIO = create_netty_peers("nio")
NETTY_EPOLL = create_netty_peers("epoll")
NETTY_URING = create_netty_peers("uring")
TOKIO = Peer("tokio", install.prepare_tokio)
ASIO = Peer("asio", lambda: install.prepare_asio("asio_loop.cpp"))
ASIO_ECHO = Peer("asio", lambda: install.prepare_asio("asio_echo.cpp"))
LIBEV = Peer("libev", install.prepare_libev)
LIBUV = Peer("libuv", lambda: install.prepare_libuv("libuv_loop.c"))
LIBUV_ECHO = Peer("libuv", lambda: install.prepare_libuv("libuv_echo.c"))
GO = Peer("go", install.prepare_go)
BOOST_FIBER = Peer("boost-fiber", install.prepare_boost_fiber)
GYRE_CALLBACKS = Peer("gyre-callbacks", lambda: [GYRE_BENCH], uses_gyre=True)
GYRE_MEMORY = Peer("gyre-memory", lambda: [GYRE_HTTP2_SERVER], uses_gyre=True)
LIBUV_OS = Peer("libuv", lambda: install.prepare_libuv("libuv_os.c"))
LIBUV_URING = Peer(
    "libuv-uring", lambda: ["env", "UV_USE_IO_URING=1", *LIBUV_OS.prepare()], is_optional=True
)
REDIS = Peer("redis", install.prepare_redis)
HAPROXY = Peer("haproxy", lambda: install.prepare_haproxy("haproxy.cfg"))
HAPROXY_SPLICE = Peer("haproxy-splice", lambda: install.prepare_haproxy("haproxy.cfg", "SPLICE=1"))
HAPROXY_HTTP = Peer("haproxy", lambda: install.prepare_haproxy("haproxy_http.cfg"))
NGINX = Peer("nginx", install.prepare_nginx)
NGINX_CURRENT = Peer("nginx-1.31", lambda: install.prepare_current_nginx("off"))
NGINX_SENDFILE = Peer("nginx-1.31-sendfile", lambda: install.prepare_current_nginx("on"))
H2O = Peer("h2o", install.prepare_h2o)
# A floor is a minimal system-call loop, which shows the kernel's share of a result.
FLOOR_EPOLL = Peer("floor-epoll", install.prepare_floor_epoll)
FLOOR_URING = Peer("floor-uring", install.prepare_floor_uring)


@functools.cache
def prepare_peer(peer: Peer) -> Command | None:
    """Returns the peer's command. If installing or building fails, logs why and returns None."""
    try:
        return peer.prepare()
    except (BenchError, OSError) as error:
        log_message(f"skipping {peer.name}: {error}")
        return None
