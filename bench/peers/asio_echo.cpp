// An echo server on standalone Asio: one thread, no locking, and no type-erased executor.
#include "peer.h"

#include <asio.hpp>
#include <memory>

using asio::ip::tcp;
using executor_type = asio::io_context::executor_type;
using socket_type = asio::basic_stream_socket<tcp, executor_type>;
using acceptor_type = asio::basic_socket_acceptor<tcp, executor_type>;

// The pending handler owns the connection.
struct connection {
    static constexpr size_t BUFFER_SIZE = 65536;
    socket_type socket;
    std::unique_ptr<char[]> buffer = std::make_unique_for_overwrite<char[]>(BUFFER_SIZE);
};

static void start_read(std::unique_ptr<connection> owner);

static void start_write(std::unique_ptr<connection> owner, size_t size) {
    connection &self = *owner;
    asio::async_write(self.socket, asio::buffer(self.buffer.get(), size),
                      [owner = std::move(owner)](asio::error_code error, size_t) mutable {
                          if (!error) start_read(std::move(owner));
                      });
}

static void start_read(std::unique_ptr<connection> owner) {
    connection &self = *owner;
    self.socket.async_read_some(
        asio::buffer(self.buffer.get(), connection::BUFFER_SIZE),
        [owner = std::move(owner)](asio::error_code error, size_t size) mutable {
            if (!error) start_write(std::move(owner), size);
        });
}

static void start_accept(acceptor_type &acceptor) {
    acceptor.async_accept([&acceptor](asio::error_code error, socket_type socket) {
        check_result(-error.value(), "accept");
        start_read(std::make_unique<connection>(std::move(socket)));
        start_accept(acceptor);
    });
}

int main(int argc, char **argv) {
    require_true(argc == 3, "usage: asio_echo echo PORT");
    auto port = asio::ip::port_type(parse_positive("PORT", argv[2], UINT16_MAX));
    asio::io_context context{ASIO_CONCURRENCY_HINT_UNSAFE};
    acceptor_type acceptor(context, {asio::ip::address_v4::loopback(), port});
    acceptor.set_option(tcp::no_delay(true)); // Accepted sockets inherit it.
    start_accept(acceptor);
    context.run();
}
