/* The workloads on files, pipes, processes and datagrams, on libuv. With UV_USE_IO_URING=1 in the
 * environment, libuv reads files through io_uring instead of its thread pool. */
#include "../os_fixtures.h"
#include "peer.h"

#include <uv.h>

#if UV_VERSION_HEX < 0x013200
#error "uv_udp_try_send2 requires libuv 1.50"
#endif

static uv_loop_t *loop;
static long completed_count;

static double measure_loop(double start_time, long operation_count) {
    uv_run(loop, UV_RUN_DEFAULT);
    check_count("operation count", completed_count, operation_count);
    return (read_wall_ns() - start_time) / (double)operation_count;
}

static uv_file file;

static void open_cached_file(int block_count) {
    file = check_errno(open(create_cached_file(block_count), O_RDONLY), "open");
}

/* Reads of single blocks. */

static char block[FILE_BLOCK_SIZE];
static long block_index;
static const uv_fs_cb block_callbacks[CALLBACK_COUNT];

static void read_block(uv_fs_t *request) {
    uv_buf_t buffer = uv_buf_init(block, sizeof block);
    block_index = draw_index(READ_BLOCK_COUNT);
    check_result(uv_fs_read(loop, request, file, &buffer, 1, block_index * FILE_BLOCK_SIZE,
                            SELECT_CALLBACK(block_callbacks, completed_count)),
                 "uv_fs_read");
}

CALLBACK_BODY void on_block_read(uv_fs_t *request) {
    check_count("read size", request->result, FILE_BLOCK_SIZE);
    check_count("block index", read_index(block), block_index);
    uv_fs_req_cleanup(request);
    if (++completed_count < FILE_READ_COUNT) read_block(request);
}

DEFINE_CALLBACKS(block_callbacks, void, (uv_fs_t * request), on_block_read(request));

static double measure_file_read() {
    static uv_fs_t request;
    open_cached_file(READ_BLOCK_COUNT);
    double start_time = read_wall_ns();
    read_block(&request);
    return measure_loop(start_time, FILE_READ_COUNT);
}

/* Streaming: one read at a time fills a ring of chunks, ahead of the writes. */

/* The fastest of the powers of two from 64 KiB to 1 MiB. */
static constexpr unsigned CHUNK_SIZE = 256 << 10;
static constexpr long RING_SIZE = 4;
static constexpr long CHUNK_COUNT = STREAM_PASS_COUNT * STREAMED_FILE_SIZE / CHUNK_SIZE;

static uv_pipe_t output;
static char chunks[RING_SIZE][CHUNK_SIZE];
static long read_chunk_count;
static bool is_reading;

static void on_chunk_read(uv_fs_t *request);

static uv_buf_t get_next_chunk() {
    return uv_buf_init(chunks[read_chunk_count % RING_SIZE], CHUNK_SIZE);
}

static void read_chunk() {
    static uv_fs_t request;
    bool is_ring_full = read_chunk_count - completed_count == RING_SIZE;
    if (is_reading || is_ring_full || read_chunk_count == CHUNK_COUNT) return;
    is_reading = true;
    uv_buf_t buffer = get_next_chunk();
    long offset = read_chunk_count * CHUNK_SIZE % STREAMED_FILE_SIZE;
    check_result(uv_fs_read(loop, &request, file, &buffer, 1, offset, on_chunk_read), "uv_fs_read");
}

static void on_chunk_written(uv_write_t *, int status) {
    check_result(status, "write");
    completed_count++;
    read_chunk();
}

static void on_chunk_read(uv_fs_t *request) {
    static uv_write_t writes[RING_SIZE];
    check_count("read size", request->result, CHUNK_SIZE);
    uv_fs_req_cleanup(request);
    uv_buf_t buffer = get_next_chunk();
    uv_write_t *write_request = &writes[read_chunk_count++ % RING_SIZE];
    is_reading = false;
    read_chunk();
    check_result(uv_write(write_request, (uv_stream_t *)&output, &buffer, 1, on_chunk_written),
                 "uv_write");
}

static double measure_file_stream() {
    static file_receiver receiver;
    open_cached_file(STREAMED_BLOCK_COUNT);
    check_result(uv_pipe_init(loop, &output, false), "uv_pipe_init");
    check_result(uv_pipe_open(&output, start_file_receiver(&receiver)), "uv_pipe_open");
    read_chunk();
    uv_run(loop, UV_RUN_DEFAULT);
    return join_file_receiver(&receiver);
}

/* Lines. libuv has no decoder, so this is the usual one: it passes each line, without its LF or
 * CRLF, to a callback, and moves an incomplete line to the start of the buffer. */

static char input[65536 + MAX_LINE_SIZE];
static size_t incomplete_size;
static line_totals totals;

/* Not inlined, because it stands for the code that uses a line. */
[[gnu::noinline]] static void on_line(const char *, size_t size) {
    count_line(&totals, size);
}

static void provide_input_buffer(uv_handle_t *, size_t, uv_buf_t *buffer) {
    *buffer = uv_buf_init(input + incomplete_size, (unsigned)(sizeof input - incomplete_size));
}

static void split_lines(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    if (size == UV_EOF) {
        uv_close((uv_handle_t *)stream, nullptr);
        return;
    }
    const char *line = input, *end = buffer->base + check_result((int)size, "read");
    for (const char *lf; (lf = memchr(line, '\n', (size_t)(end - line))); line = lf + 1)
        on_line(line, (size_t)(lf - line) - (lf > line && lf[-1] == '\r'));
    incomplete_size = (size_t)(end - line);
    memmove(input, line, incomplete_size);
}

static double measure_pipe_lines() {
    static line_writer writer;
    static uv_pipe_t reader;
    check_result(uv_pipe_init(loop, &reader, false), "uv_pipe_init");
    check_result(uv_pipe_open(&reader, start_line_writer(&writer)), "uv_pipe_open");
    check_result(uv_read_start((uv_stream_t *)&reader, provide_input_buffer, split_lines),
                 "uv_read_start");
    uv_run(loop, UV_RUN_DEFAULT);
    return join_line_writer(&writer, &totals);
}

/* Processes, one at a time. The standard streams are gyre's defaults. */

static const uv_exit_cb exit_callbacks[CALLBACK_COUNT];

static void spawn_process() {
    static uv_process_t processes[PROCESS_COUNT];
    static uv_stdio_container_t streams[] = {{.flags = UV_IGNORE},
                                             {.flags = UV_INHERIT_FD, .data.fd = STDOUT_FILENO},
                                             {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO}};
    const uv_process_options_t options = {
        .exit_cb = SELECT_CALLBACK(exit_callbacks, completed_count),
        .file = "true",
        .args = (char *[]){"true", nullptr},
        .stdio_count = 3,
        .stdio = streams,
    };
    check_result(uv_spawn(loop, &processes[completed_count], &options), "uv_spawn");
}

CALLBACK_BODY void on_process_exit(uv_process_t *process, int64_t status, int signal_number) {
    require_true(status == 0 && signal_number == 0, "the child process failed");
    uv_close((uv_handle_t *)process, nullptr);
    if (++completed_count < PROCESS_COUNT) spawn_process();
}

DEFINE_CALLBACKS(exit_callbacks, void, (uv_process_t * process, int64_t status, int signal_number),
                 on_process_exit(process, status, signal_number));

static double measure_process_spawn() {
    map_resident_memory();
    double start_time = read_wall_ns();
    spawn_process();
    return measure_loop(start_time, PROCESS_COUNT);
}

/* Datagrams, with sendmmsg and recvmmsg. libuv has no segmentation or receive offload. */

/* The most datagrams that libuv passes to one system call. Given more than this, uv_udp_try_send2
 * of libuv 1.52.1 skips some. */
static constexpr int BATCH_SIZE = 20;

static uv_udp_t sender, receiver;

static void send_window() {
    static char payloads[DATAGRAMS_PER_WINDOW][DATAGRAM_SIZE];
    static struct sockaddr *addresses[DATAGRAMS_PER_WINDOW];
    uv_buf_t buffers[DATAGRAMS_PER_WINDOW], *datagrams[DATAGRAMS_PER_WINDOW];
    unsigned buffer_counts[DATAGRAMS_PER_WINDOW];
    for (int i = 0; i < DATAGRAMS_PER_WINDOW; i++) {
        write_index(payloads[i], completed_count + i);
        buffers[i] = uv_buf_init(payloads[i], DATAGRAM_SIZE);
        datagrams[i] = &buffers[i];
        buffer_counts[i] = 1;
    }
    for (int i = 0; i < DATAGRAMS_PER_WINDOW;) {
        int count = DATAGRAMS_PER_WINDOW - i < BATCH_SIZE ? DATAGRAMS_PER_WINDOW - i : BATCH_SIZE;
        i += check_result(
            uv_udp_try_send2(&sender, (unsigned)count, datagrams + i, buffer_counts, addresses, 0),
            "uv_udp_try_send2");
    }
}

/* libuv takes 64 KiB of the buffer for each datagram. */
static void provide_datagram_buffer(uv_handle_t *, size_t, uv_buf_t *buffer) {
    static char bytes[BATCH_SIZE << 16];
    *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_datagram(uv_udp_t *, ssize_t size, const uv_buf_t *buffer,
                        const struct sockaddr *peer, unsigned) {
    if (check_result((int)size, "recvmmsg") == 0) return;
    if (!count_datagram(&completed_count, buffer->base, (size_t)size)) return;
    uv_buf_t acknowledgement = uv_buf_init("+", 1);
    check_result(uv_udp_try_send(&receiver, &acknowledgement, 1, peer), "uv_udp_try_send");
}

static void on_acknowledgement(uv_udp_t *, ssize_t size, const uv_buf_t *, const struct sockaddr *,
                               unsigned) {
    if (check_result((int)size, "recvmsg") == 0) return;
    if (completed_count < DATAGRAM_COUNT)
        send_window();
    else
        uv_stop(loop);
}

static double measure_udp_bulk() {
    struct sockaddr_in address;
    struct sockaddr *generic_address = (struct sockaddr *)&address;
    check_result(uv_ip4_addr("127.0.0.1", 0, &address), "uv_ip4_addr");
    check_result(uv_udp_init_ex(loop, &receiver, AF_INET | UV_UDP_RECVMMSG), "uv_udp_init_ex");
    check_result(uv_udp_bind(&receiver, generic_address, 0), "uv_udp_bind");
    check_result(uv_udp_getsockname(&receiver, generic_address, &(int){sizeof address}),
                 "uv_udp_getsockname");
    check_result(uv_udp_init(loop, &sender), "uv_udp_init");
    check_result(uv_udp_connect(&sender, generic_address), "uv_udp_connect");
    check_result(uv_udp_recv_start(&receiver, provide_datagram_buffer, on_datagram),
                 "uv_udp_recv_start");
    check_result(uv_udp_recv_start(&sender, provide_datagram_buffer, on_acknowledgement),
                 "uv_udp_recv_start");
    double start_time = read_wall_ns();
    send_window();
    return measure_loop(start_time, DATAGRAM_COUNT);
}

int main(int argc, char **argv) {
    static const workload workloads[] = {
        {"file_read", measure_file_read},   {"file_stream", measure_file_stream},
        {"pipe_lines", measure_pipe_lines}, {"process_spawn", measure_process_spawn},
        {"udp_bulk", measure_udp_bulk},     {},
    };
    loop = check_allocation(uv_default_loop());
    if (getenv("UV_USE_IO_URING"))
        check_result(uv_loop_configure(loop, UV_LOOP_USE_IO_URING_SQPOLL), "uv_loop_configure");
    run_workload(argc, argv, workloads);
}
