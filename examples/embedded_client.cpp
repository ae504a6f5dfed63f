/* gyre in a C++23 program that has its own poll() loop. It sends each line of its standard input to
 * a server, prints the lines that it receives, and fails after a read timeout.
 *
 *     c++ -std=c++23 embedded_client.cpp $(pkg-config --cflags --libs gyre)
 *     ./a.out 127.0.0.1:8080 < lines.txt
 *
 * Callbacks are static or lambdas without captures, and `noexcept` since no exception may pass
 * through C. */
#include <gyre/gyre.h>
#include <memory>
#include <poll.h>
#include <print>
#include <stdexcept>
#include <string_view>
#include <unistd.h>

namespace {

template <auto release> struct Deleter {
    static void operator()(auto *object) {
        release(object);
    }
};
using Loop = std::unique_ptr<gyre_loop, Deleter<gyre_loop_free>>;
using Future = std::unique_ptr<gyre_future, Deleter<gyre_future_release>>;
using Channel = std::unique_ptr<gyre_channel, Deleter<gyre_channel_release>>;

int exit_on_error(int result) {
    if (result < 0) throw std::runtime_error(gyre_strerror(result));
    return result;
}

Loop make_loop() {
    const gyre_loop_options options{.caller_run = true};
    Loop loop;
    exit_on_error(gyre_loop_new(&options, std::out_ptr(loop)));
    return loop;
}

class Client {
  public:
    Client(const char *address, int64_t read_timeout) : read_timeout_(read_timeout) {
        gyre_timer_init(
            &read_timer_, loop(),
            [](void *self, int status) noexcept {
                if (status == 0)
                    gyre_channel_abort(from_arg(self).channel_.get(), GYRE_EREADTIMEOUT);
            },
            this);
        connect(address);
    }

    /* gyre has pointers to this object and its timer, so it must not move. */
    Client(const Client &) = delete;
    Client &operator=(const Client &) = delete;

    /* Runs the remaining callbacks before the members that they use are destroyed. */
    ~Client() {
        gyre_loop_shutdown_now(loop());
        gyre_loop_run(loop());
    }

    gyre_loop *loop() const {
        return loop_.get();
    }

    int result() const {
        return result_;
    }

    bool is_writable() const {
        return channel_ && gyre_channel_is_writable(channel_.get());
    }

    /* The host calls send and end_output between loop turns. A failed write closes the channel. */
    void send(std::string_view bytes) {
        gyre_channel_write(channel_.get(), bytes.data(), bytes.size());
    }

    void end_output() {
        gyre_channel_end_output(channel_.get());
    }

  private:
    static Client &from_arg(void *self) {
        return *static_cast<Client *>(self);
    }

    static int set_up_pipeline(gyre_channel *channel, void *self) noexcept {
        static constexpr gyre_framing line_framing{.kind = GYRE_FRAMING_LINE, .decode_only = true};
        /* Static, because a handler must outlive the channel. */
        static constexpr gyre_handler handler{
            .read =
                [](gyre_context *context, gyre_buffer *line) noexcept {
                    from_arg(gyre_context_arg(context)).on_line(line);
                },
            .closed =
                [](gyre_context *context, gyre_close_cause, int error) noexcept {
                    from_arg(gyre_context_arg(context)).finish(error);
                }};
        int error = gyre_framing_add(channel, &line_framing);
        return error ? error : gyre_pipeline_add(channel, &handler, self);
    }

    void connect(const char *address) {
        const gyre_client_options client_options{.loop = loop(), .address = address};
        const gyre_channel_options options{.setup = set_up_pipeline, .arg = this};
        Future connected;
        exit_on_error(gyre_client_connect(&client_options, &options, std::out_ptr(connected)));
        /* gyre_future_wait would block the thread that must complete the future. */
        exit_on_error(gyre_future_listen(
            connected.get(),
            [](void *self, gyre_future *future) noexcept { from_arg(self).on_connected(future); },
            this));
    }

    void on_connected(gyre_future *connected) {
        channel_.reset(static_cast<gyre_channel *>(gyre_future_take(connected)));
        if (channel_)
            gyre_timer_start(&read_timer_, read_timeout_);
        else
            finish(gyre_future_status(connected));
    }

    void on_line(const gyre_buffer *line) {
        auto text = reinterpret_cast<const char *>(gyre_buffer_data(line));
        std::println("{}", std::string_view(text, gyre_buffer_size(line)));
        gyre_timer_start_at(&read_timer_, gyre_loop_now(loop()) + read_timeout_);
    }

    void finish(int error) {
        if (result_ == GYRE_EPENDING) result_ = error;
        gyre_loop_shutdown_now(loop());
    }

    Loop loop_ = make_loop();
    int64_t read_timeout_;
    int result_ = GYRE_EPENDING;
    gyre_timer read_timer_;
    Channel channel_;
};

void run_host_loop(Client &client) {
    pollfd poll_fds[] = {{-1, POLLIN, 0}, {exit_on_error(gyre_loop_fd(client.loop())), POLLIN, 0}};
    do {
        std::fflush(stdout);
        poll_fds[0].fd = client.is_writable() ? STDIN_FILENO : -1;
        if (poll(poll_fds, 2, gyre_loop_timeout_ms(client.loop())) < 0) exit_on_error(-errno);
        if (!poll_fds[0].revents) continue;
        char bytes[16384];
        ssize_t size = read(STDIN_FILENO, bytes, sizeof bytes);
        if (size < 0) exit_on_error(-errno);
        size ? client.send({bytes, static_cast<size_t>(size)}) : client.end_output();
    } while (gyre_loop_run_once(client.loop(), 0) == 0);
    exit_on_error(client.result());
}

} // namespace

int main(int argc, char **argv) try {
    if (argc < 2 || argc > 3) throw std::runtime_error("expected IP:PORT [READ_TIMEOUT_SECONDS]");
    Client client(argv[1], GYRE_SECONDS(argc == 3 ? std::stod(argv[2]) : 30));
    run_host_loop(client);
} catch (const std::exception &error) {
    std::println(stderr, "embedded_client: {}", error.what());
    return 1;
}
