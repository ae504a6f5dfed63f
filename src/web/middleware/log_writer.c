#include "web/middleware/log_writer.h"

#include "util/math.h"
#include <gyre/loop.h>
#include <gyre/pool.h>
#include <gyre/services.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The pause after each batch, so that a busy loop does not wake the thread for each line. */
static constexpr int64_t BATCH_INTERVAL = GYRE_MS(10);
static constexpr int64_t REPORT_INTERVAL = GYRE_SECONDS(10);
static constexpr int POLL_TIMEOUT_MS = 100;

struct gyre__web_log_writer {
    gyre_web_access_log_options options;
    gyre_logger logger;
    gyre_pool *pool;
    gyre_pool_cleanup job;
    gyre_latch closing;
    bool is_regular_file;

    pthread_mutex_t mutex; /* guards the next four fields */
    char *pending_lines;
    size_t pending_size;
    size_t overflow_count; /* lines that were not appended */
    bool is_job_active;

    /* Only the job uses these. */
    char *batch;
    size_t lost_count;      /* not yet reported */
    const char *loss_cause; /* the latest */
    int64_t next_report_time;
    bool has_timed_out, is_inside_line;

    char buffers[];
};

static void report_lost_lines(gyre__web_log_writer *self) {
    if (!self->lost_count) return;
    gyre_log(self->logger, "gyre", GYRE_LOG_ERROR, "access log: lost %zu lines: %s",
             self->lost_count, self->loss_cause);
    self->lost_count = 0;
    self->next_report_time = gyre_now() + REPORT_INTERVAL;
}

/* Counts `count` lost lines, and reports them unless a report was recent. */
static void count_lost_lines(gyre__web_log_writer *self, size_t count, const char *cause) {
    self->lost_count += count;
    if (count) self->loss_cause = cause;
    if (self->lost_count && gyre_now() >= self->next_report_time) report_lost_lines(self);
}

static void collect_overflow(gyre__web_log_writer *self) {
    pthread_mutex_lock(&self->mutex);
    size_t count = self->overflow_count;
    self->overflow_count = 0;
    pthread_mutex_unlock(&self->mutex);
    count_lost_lines(self, count, "buffer_size was exceeded, or memory ran out");
}

static int wait_until_writable(gyre__web_log_writer *self) {
    struct pollfd descriptor = {.fd = self->options.fd, .events = POLLOUT};
    int64_t closing_time = 0;
    while (!self->has_timed_out) {
        int count = poll(&descriptor, 1, POLL_TIMEOUT_MS);
        if (count > 0) return 0;
        if (count < 0 && errno != EINTR) return -errno;
        collect_overflow(self);
        if (gyre_latch_wait(&self->closing, 0)) closing_time += GYRE_MS(POLL_TIMEOUT_MS);
        self->has_timed_out = closing_time >= self->options.close_timeout;
    }
    return -ETIMEDOUT;
}

/* Writes a part of `lines`. Returns its size, which may be 0, or an error. */
static ssize_t write_part(gyre__web_log_writer *self, const char *lines, size_t size) {
    if (!self->is_regular_file) {
        int error = wait_until_writable(self);
        if (error) return error;
        /* A writable pipe takes this much without blocking, and does not interleave it with the
         * output of other processes. */
        size = GYRE__MIN(size, (size_t)PIPE_BUF);
        const char *last_newline = memrchr(lines, '\n', size);
        if (last_newline) size = (size_t)(last_newline + 1 - lines);
    }
    ssize_t written = write(self->options.fd, lines, size);
    if (written > 0) self->is_inside_line = lines[written - 1] != '\n';
    if (written >= 0) return written;
    return errno == EINTR || errno == EAGAIN ? 0 : -errno;
}

static void write_batch(gyre__web_log_writer *self, size_t size) {
    const char *position = self->batch, *end = position + size;
    ssize_t result = 0;
    /* Ends the line that a failed write has truncated. */
    while (self->is_inside_line && result >= 0) result = write_part(self, "\n", 1);
    while (position < end && result >= 0) {
        result = write_part(self, position, (size_t)(end - position));
        if (result > 0) position += result;
    }
    if (result >= 0) return;
    size_t count = 0;
    for (; position < end; position++) count += *position == '\n';
    count_lost_lines(self, count, gyre_strerror((int)result));
}

/* Swaps the buffers. Returns false, which ends the job, if there is nothing to write or report. */
static bool take_batch(gyre__web_log_writer *self, size_t *size) {
    bool delays_report =
        self->lost_count && !gyre_loop_current() && !gyre_latch_wait(&self->closing, 0);
    pthread_mutex_lock(&self->mutex);
    char *batch = self->pending_lines;
    self->pending_lines = self->batch;
    self->batch = batch;
    *size = self->pending_size;
    self->pending_size = 0;
    bool is_active = self->is_job_active = *size || self->overflow_count || delays_report;
    pthread_mutex_unlock(&self->mutex);
    return is_active;
}

static void run_job(void *arg) {
    gyre__web_log_writer *self = arg;
    /* A closed pipe must not end the process. */
    sigset_t sigpipe, previous_mask;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &previous_mask);
    for (size_t size; take_batch(self, &size);) {
        if (size) write_batch(self, size);
        if (self->lost_count || self->next_report_time)
            sigtimedwait(&sigpipe, nullptr, &(struct timespec){});
        collect_overflow(self);
        /* The pool runs the job on the caller's thread if it cannot start one. */
        if (!gyre_loop_current() && size < (size_t)self->options.buffer_size / 4)
            gyre_latch_wait(&self->closing, BATCH_INTERVAL);
    }
    pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
}

void gyre__web_log_writer_append(gyre__web_log_writer *writer, const char *line, size_t size) {
    pthread_mutex_lock(&writer->mutex);
    if (line && size <= (size_t)writer->options.buffer_size - writer->pending_size) {
        memcpy(writer->pending_lines + writer->pending_size, line, size);
        writer->pending_size += size;
    } else {
        writer->overflow_count++;
    }
    bool starts_job = !writer->is_job_active;
    writer->is_job_active = true;
    pthread_mutex_unlock(&writer->mutex);
    if (starts_job) gyre_pool_submit_cleanup(writer->pool, &writer->job, run_job, writer);
}

int gyre__web_log_writer_new(const gyre_web_access_log_options *options, gyre_logger logger,
                             gyre__web_log_writer **writer) {
    gyre__web_log_writer *self = malloc(sizeof *self + 2 * (size_t)options->buffer_size);
    if (!self) return -ENOMEM;
    struct stat status;
    *self = (gyre__web_log_writer){.options = *options,
                                   .logger = logger,
                                   .is_regular_file =
                                       !fstat(options->fd, &status) && S_ISREG(status.st_mode),
                                   .mutex = PTHREAD_MUTEX_INITIALIZER,
                                   .pending_lines = self->buffers,
                                   .batch = self->buffers + options->buffer_size};
    int error = gyre_pool_new(
        &(gyre_pool_options){.name = "gyre-access-log", .threads = 1, .logger = logger},
        &self->pool);
    if (error)
        free(self);
    else
        *writer = self;
    return error;
}

void gyre__web_log_writer_free(gyre__web_log_writer *writer) {
    gyre_latch_open(&writer->closing);
    gyre_pool_free(writer->pool);
    report_lost_lines(writer);
    pthread_mutex_destroy(&writer->mutex);
    free(writer);
}
