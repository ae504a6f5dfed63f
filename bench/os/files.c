/* Reading and streaming a file that is in the page cache. */
#include "harness.h"
#include "os_fixtures.h"
#include "workloads.h"

static gyre_pool *pool;
static gyre_file *file;
static long completed_count;

static void open_cached_file(int block_count) {
    gyre_future *opened;
    exit_on_error(gyre_pool_new(nullptr, &pool), "create a pool");
    exit_on_error(gyre_file_open(pool, loop, create_cached_file(block_count), nullptr, &opened),
                  "start to open a file");
    file = wait_for_value(opened, "open a file");
}

static void close_cached_file() {
    gyre_file_release(file);
    exit_on_error(gyre_pool_free(pool), "free a pool");
}

static long block_index;
static const gyre_listener_fn block_listeners[CALLBACK_COUNT];

static void read_block(void *, int) {
    gyre_future *future;
    block_index = draw_index(READ_BLOCK_COUNT);
    exit_on_error(gyre_file_read_at(file, block_index * FILE_BLOCK_SIZE, FILE_BLOCK_SIZE, &future),
                  "start a read");
    add_listener_and_release(future, SELECT_CALLBACK(block_listeners, completed_count));
}

CALLBACK_BODY void on_block_read(gyre_future *future) {
    exit_on_error(gyre_future_status(future), "read a block");
    const gyre_buffer *block = gyre_future_value(future);
    check_count("read size", (long)gyre_buffer_size(block), FILE_BLOCK_SIZE);
    check_count("block index", read_index(gyre_buffer_data(block)), block_index);
    if (++completed_count < FILE_READ_COUNT)
        read_block(nullptr, 0);
    else
        signal_finished();
}

DEFINE_CALLBACKS(block_listeners, void, (void *, gyre_future *future), on_block_read(future));

double measure_file_read() {
    open_cached_file(READ_BLOCK_COUNT);
    double elapsed_ns = measure_wall_time(read_block);
    close_cached_file();
    return elapsed_ns / FILE_READ_COUNT;
}

static int output_fd;
static gyre_channel *output;

static void on_file_sent(void *, gyre_future *transfer);

static void send_file(void *, int) {
    gyre_future *transfer;
    exit_on_error(gyre_file_send(file, output, 0, GYRE_FILE_TO_END, &transfer), "start a transfer");
    add_listener_and_release(transfer, on_file_sent);
}

static void on_file_sent(void *, gyre_future *transfer) {
    exit_on_error(gyre_future_status(transfer), "send a file");
    if (++completed_count < STREAM_PASS_COUNT)
        send_file(nullptr, 0);
    else
        signal_finished();
}

static void start_sending(void *, int) {
    exit_on_error(gyre_channel_adopt(loop, output_fd, nullptr, &output), "adopt a socket");
    send_file(nullptr, 0);
}

double measure_file_stream() {
    static file_receiver receiver;
    open_cached_file(STREAMED_BLOCK_COUNT);
    output_fd = start_file_receiver(&receiver);
    submit_task(loop, start_sending);
    wait_until_finished();
    double result = join_file_receiver(&receiver);
    check_system(close(receiver.fd), "close a socket");
    close_channel(output);
    close_cached_file();
    return result;
}
