/* Prints the last lines of a file, and then follows its path through rotation: `tail app.log`.
 *
 * A writer continues in a renamed or removed file until it reopens the path, so the old file is
 * followed too. A pass reads one chunk of each file, newest first, and prints oldest first. So a
 * line is never printed before one that its writer wrote to an older file. */
#include "support/check.h"
#include "support/flags.h"
#include "tail/source.h"

#include <gyre/file_watch.h>
#include <gyre/gyre.h>
#include <gyre/pipe.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The watch does not cover a file that has left the path, so the files are also polled. */
static constexpr int64_t POLL_INTERVAL = GYRE_MS(250);

typedef struct {
    const char *path;
    int line_count, linger_seconds;
    gyre_loop *loop;
    gyre_pool *pool;
    gyre_channel *output;
    source *oldest, *newest;
    source *current; /* the file that was last at `path` */
    source *reading; /* during a pass */
    bool is_in_pass, needs_pass;
} follower;

static follower state = {.linger_seconds = 5};

/* Calls `fn` when the operation that returned `error` and `*future` has completed. */
static void listen_to_operation(int error, gyre_future **future, gyre_listener_fn fn, void *arg) {
    if (error == GYRE_ESHUTDOWN) return;
    exit_on_error(error, "start a file operation");
    gyre_future_listen(*future, fn, arg);
    gyre_future_release(*future);
}

static void exit_on_file_error(int error) {
    if (error) exit_with_error(1, "%s: %s", state.path, gyre_strerror(error));
}

static void remove_source(source *file) {
    *(file->older ? &file->older->newer : &state.oldest) = file->newer;
    *(file->newer ? &file->newer->older : &state.newest) = file->older;
    free_source(file);
}

static void start_pass();

/* The next pass waits for the output, so a slow reader delays reading and loses nothing. */
static void end_pass(void *, int) {
    state.is_in_pass = false;
    if (state.needs_pass) start_pass();
}

/* Returns whether `file` has been printed to its end. */
static bool collect_lines(source *file, gyre_buffer *lines) {
    int64_t now = gyre_loop_now(state.loop);
    source_progress progress = consume_chunk(file, lines);
    if (progress == SOURCE_TRUNCATED) fprintf(stderr, "tail: %s was truncated\n", state.path);
    if (progress != SOURCE_IDLE) {
        file->last_activity_time = now;
    } else if (file != state.current && state.current->chunk &&
               now - file->last_activity_time >= GYRE_SECONDS(state.linger_seconds)) {
        /* The current file has a chunk, so this read began after the rotation. */
        flush_partial_line(file, lines);
        remove_source(file);
    }
    return progress == SOURCE_IDLE || progress == SOURCE_AT_END;
}

static void print_chunks() {
    gyre_buffer *lines = gyre_buffer_new(gyre_loop_buffers(state.loop), 0);
    /* A file that was added during this pass has no chunk yet. */
    for (source *file = state.oldest, *next; file && file->chunk; file = next) {
        next = file->newer;
        if (collect_lines(file, lines)) continue;
        state.needs_pass = true;
        break;
    }
    /* If the write is refused, on_output_closed ends the program. */
    gyre_channel_write_message(state.output, gyre_message_of(&gyre_buffer_type, lines), end_pass,
                               nullptr);
}

static void on_chunk_read(void *, gyre_future *read) {
    exit_on_file_error(gyre_future_status(read));
    gyre_buffer_release(state.reading->chunk);
    state.reading->chunk = gyre_future_take(read);
    state.reading = state.reading->older;
    gyre_future *future;
    if (state.reading)
        listen_to_operation(read_chunk(state.reading, &future), &future, on_chunk_read, nullptr);
    else
        print_chunks();
}

static void start_pass() {
    state.needs_pass = true;
    if (state.is_in_pass || !state.newest) return;
    state.needs_pass = false;
    state.is_in_pass = true;
    state.reading = state.newest;
    gyre_future *future;
    listen_to_operation(read_chunk(state.reading, &future), &future, on_chunk_read, nullptr);
}

static void on_examined(void *arg, gyre_future *call) {
    source *file = arg;
    exit_on_file_error(gyre_future_status(call));
    if (state.current) state.current->last_activity_time = gyre_loop_now(state.loop);
    source *known = state.oldest;
    while (known && (known->device != file->device || known->inode != file->inode))
        known = known->newer;
    state.current = known ? known : file;
    if (known) {
        free_source(file);
    } else {
        file->older = state.newest;
        *(state.newest ? &state.newest->newer : &state.oldest) = file;
        state.newest = file;
    }
    start_pass();
}

static void on_opened(void *is_first, gyre_future *open) {
    if (gyre_future_status(open) == -ENOENT) {
        if (is_first) fprintf(stderr, "tail: waiting for %s to appear\n", state.path);
        return;
    }
    exit_on_file_error(gyre_future_status(open));
    source *file = create_source(gyre_future_take(open), is_first ? state.line_count : ALL_LINES);
    gyre_future *future;
    int error = gyre_file_call(file->file, examine_source, file, &future);
    listen_to_operation(error, &future, on_examined, file);
    if (error) free_source(file);
}

/* A new file is opened at once, even while the output is stalled, since it may soon be rotated. */
static void on_file_event(void *, int status, const gyre_file_event *event) {
    if (status == -ECANCELED) return;
    exit_on_file_error(status);
    if (event->type == GYRE_FILE_MODIFIED || event->type == GYRE_FILE_REMOVED) {
        start_pass();
        return;
    }
    gyre_future *future;
    int error = gyre_file_open(state.pool, state.loop, state.path, nullptr, &future);
    listen_to_operation(error, &future, on_opened,
                        event->type == GYRE_FILE_WATCH_READY ? &state : nullptr);
}

static void on_poll_timer(void *, int status) {
    if (status == 0) start_pass();
}

static void on_drain(gyre_context *context) {
    gyre_buffer *lines = gyre_buffer_new(gyre_context_buffers(context), 0);
    for (source *file = state.oldest; file; file = file->newer) flush_partial_line(file, lines);
    gyre_context_write_buffer(context, lines);
    gyre_channel_close(state.output);
}

/* A reader that has gone, such as `head`, is not a failure. */
static void on_output_closed(gyre_context *, gyre_close_cause, int error) {
    if (error != -ECONNRESET) exit_on_error(error, "write the output");
    gyre_loop_shutdown(state.loop, 0, GYRE_SECONDS(1), nullptr);
}

static void parse_arguments(int argc, char **argv) {
    const char *lines = "10";
    const flag flags[] = {
        {"FILE", "the path to follow, which need not exist yet", .text = &state.path},
        {"--lines", "how many existing lines to print first, or 'all' (default 10)",
         .text = &lines},
        {"--linger", "seconds without data after which a rotated file is closed (default 5)",
         .number = &state.linger_seconds, .min = 0, .max = 86400},
        {},
    };
    parse_flags(argc, argv, "Prints the lines of a file, and follows it through rotation.", flags,
                nullptr);
    if (!state.path || !*state.path) exit_with_error(2, "a FILE is required (try --help)");
    state.line_count =
        strcmp(lines, "all") == 0 ? ALL_LINES : parse_number("--lines", lines, 0, INT_MAX);
}

int main(int argc, char **argv) {
    parse_arguments(argc, argv);
    exit_on_error(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &state.loop),
                  "create a loop");
    /* With one thread, the files are opened in the order of their events. */
    exit_on_error(gyre_pool_new(&(gyre_pool_options){.threads = 1}, &state.pool), "create a pool");
    exit_on_error(gyre_loop_shutdown_on_signals(state.loop, GYRE_SECONDS(2)), "catch signals");
    static const gyre_handler handler = {.drain = on_drain, .closed = on_output_closed};
    exit_on_error(gyre_pipe_open(state.loop, -1, STDOUT_FILENO,
                                 &(gyre_channel_options){.handler = &handler}, &state.output),
                  "open standard output");
    gyre_file_watch *watch;
    exit_on_error(gyre_file_watch_new(state.pool, state.loop, state.path, nullptr, on_file_event,
                                      nullptr, &watch),
                  "watch the file");
    gyre_timer timer;
    gyre_timer_init(&timer, state.loop, on_poll_timer, nullptr);
    exit_on_error(gyre_timer_start_fixed_delay(&timer, POLL_INTERVAL, POLL_INTERVAL),
                  "start a timer");
    exit_on_error(gyre_loop_run(state.loop), "run the loop");

    gyre_file_watch_free(watch);
    gyre_pool_free(state.pool);
    while (state.oldest) remove_source(state.oldest);
    gyre_channel_release(state.output);
    exit_on_error(gyre_loop_free(state.loop), "free the loop");
    return 0;
}
