/* The inputs and the result checks of the workloads on files, pipes, processes and datagrams, which
 * gyre-bench shares with the libuv peer. Any failure ends the program. */
#ifndef BENCH_OS_FIXTURES_H
#define BENCH_OS_FIXTURES_H

#include "measure.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>

static constexpr int FILE_BLOCK_SIZE = 4096;
static constexpr int READ_BLOCK_COUNT = 256;
static constexpr int FILE_READ_COUNT = 30'000;
static constexpr int STREAMED_BLOCK_COUNT = 16'384;
static constexpr long STREAMED_FILE_SIZE = (long)STREAMED_BLOCK_COUNT * FILE_BLOCK_SIZE;
static constexpr int STREAM_PASS_COUNT = 16;
static constexpr int MIN_LINE_SIZE = 16;
static constexpr int MAX_LINE_SIZE = 144;
static constexpr int LINES_PER_TEXT = 10'000;
static constexpr int TEXT_WRITE_COUNT = 500;
static constexpr size_t RESIDENT_BYTES = 1 << 30;
static constexpr int PROCESS_COUNT = 40;
static constexpr int DATAGRAM_SIZE = 1200;
/* A window fits in a socket's default receive buffer, so that no datagram is dropped. */
static constexpr int DATAGRAMS_PER_WINDOW = 64;
static constexpr long DATAGRAM_COUNT = 3000L * DATAGRAMS_PER_WINDOW;

static inline void check_call(bool has_succeeded, const char *function_name) {
    if (has_succeeded) return;
    perror(function_name);
    _exit(1);
}

static inline pthread_t start_thread(void *(*run)(void *arg), void *arg) {
    pthread_t thread;
    errno = pthread_create(&thread, nullptr, run, arg);
    check_call(errno == 0, "pthread_create");
    return thread;
}

static inline void join_thread(pthread_t thread) {
    errno = pthread_join(thread, nullptr);
    check_call(errno == 0, "pthread_join");
}

/* Each block of a file, and each datagram, begins with its index. */

static inline void write_index(void *bytes, long index) {
    memcpy(bytes, &index, sizeof index);
}

static inline long read_index(const void *bytes) {
    long index;
    memcpy(&index, bytes, sizeof index);
    return index;
}

/* Returns the path of a file that is in the page cache and disappears with the process. It is in
 * TMPDIR, or else in /var/tmp, which is usually on a disk. */
static inline const char *create_cached_file(int block_count) {
    static char path[32], block[FILE_BLOCK_SIZE];
    const char *directory = getenv("TMPDIR");
    int fd = open(directory ? directory : "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    check_call(fd >= 0, "open with O_TMPFILE");
    for (int i = 0; i < block_count; i++) {
        write_index(block, i);
        check_call(write(fd, block, sizeof block) == sizeof block, "write");
    }
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

/* A thread that receives and checks STREAM_PASS_COUNT copies of the streamed file. */
typedef struct file_receiver {
    int fd;
    pthread_t thread;
    double start_time;
} file_receiver;

static inline void *receive_file(void *arg) {
    static char blocks[32][FILE_BLOCK_SIZE];
    const file_receiver *receiver = arg;
    for (long index = 0; index < (long)STREAM_PASS_COUNT * STREAMED_BLOCK_COUNT;) {
        check_count("received size", recv(receiver->fd, blocks, sizeof blocks, MSG_WAITALL),
                    sizeof blocks);
        for (size_t i = 0; i < sizeof blocks / FILE_BLOCK_SIZE; i++)
            check_count("block index", read_index(blocks[i]), index++ % STREAMED_BLOCK_COUNT);
    }
    return nullptr;
}

/* Returns the Unix socket to send the file to. */
static inline int start_file_receiver(file_receiver *receiver) {
    int fds[2];
    check_call(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0, "socketpair");
    receiver->fd = fds[0];
    receiver->thread = start_thread(receive_file, receiver);
    receiver->start_time = read_wall_ns();
    return fds[1];
}

/* Returns the nanoseconds per KiB. */
static inline double join_file_receiver(file_receiver *receiver) {
    join_thread(receiver->thread);
    return (read_wall_ns() - receiver->start_time) * 1024 / STREAM_PASS_COUNT / STREAMED_FILE_SIZE;
}

/* A thread that writes a text to a pipe TEXT_WRITE_COUNT times, and then closes the pipe. */
typedef struct line_writer {
    int fd;
    pthread_t thread;
    double start_time;
    long text_size;
    char text[LINES_PER_TEXT * MAX_LINE_SIZE];
} line_writer;

/* What the reader has received. The bytes exclude the newlines. */
typedef struct line_totals {
    alignas(128) long line_count;
    long byte_count;
} line_totals;

static inline void count_line(line_totals *totals, size_t size) {
    totals->line_count++;
    totals->byte_count += (long)size;
}

static inline void *write_lines(void *arg) {
    const line_writer *writer = arg;
    for (int i = 0; i < TEXT_WRITE_COUNT; i++)
        check_count("written size", write(writer->fd, writer->text, (size_t)writer->text_size),
                    writer->text_size);
    check_call(close(writer->fd) == 0, "close");
    return nullptr;
}

/* Returns the pipe's read end. */
static inline int start_line_writer(line_writer *writer) {
    memset(writer->text, 'x', sizeof writer->text);
    writer->text_size = 0;
    for (int i = 0; i < LINES_PER_TEXT; i++) {
        writer->text_size += MIN_LINE_SIZE + draw_index(MAX_LINE_SIZE - MIN_LINE_SIZE + 1);
        writer->text[writer->text_size - 1] = '\n';
    }
    int fds[2];
    check_call(pipe2(fds, O_CLOEXEC) == 0, "pipe2");
    writer->fd = fds[1];
    writer->thread = start_thread(write_lines, writer);
    writer->start_time = read_wall_ns();
    return fds[0];
}

/* Call it after the reader's EOF. Returns the nanoseconds per line. */
static inline double join_line_writer(line_writer *writer, const line_totals *totals) {
    double elapsed_ns = read_wall_ns() - writer->start_time;
    join_thread(writer->thread);
    check_count("line count", totals->line_count, (long)LINES_PER_TEXT * TEXT_WRITE_COUNT);
    check_count("byte count", totals->byte_count + totals->line_count,
                writer->text_size * TEXT_WRITE_COUNT);
    return elapsed_ns / (double)totals->line_count;
}

/* The page size, on which the cost of a fork depends, follows the system's settings. */
static inline void map_resident_memory() {
    check_call(mmap(nullptr, RESIDENT_BYTES, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED,
               "mmap");
}

/* Checks the next datagram. Returns whether it ends a window, which the receiver acknowledges. */
static inline bool count_datagram(long *received_count, const void *bytes, size_t size) {
    check_count("datagram size", (long)size, DATAGRAM_SIZE);
    check_count("datagram index", read_index(bytes), *received_count);
    return ++*received_count % DATAGRAMS_PER_WINDOW == 0;
}

#endif
