/** @file
 * Testing handlers without sockets or real time. Link with gyre::testing.
 *
 * A test channel is a real channel on its own caller-run loop. The loop's clock starts at 0 and
 * advances only through gyre_test_channel_advance. The test acts as the channel's peer. Each
 * function that changes state runs the loop until no more work is due, so the test can check the
 * effects immediately. After calling a function on the gyre_channel itself, call
 * gyre_test_channel_run.
 *
 * Call these functions only on the thread that created the test channel, and not from the channel's
 * callbacks. A test channel buffers its input and output on the C library's heap. If such an
 * allocation fails, the channel fails. */
#ifndef GYRE_TESTING_H
#define GYRE_TESTING_H

#include <gyre/allocator.h>
#include <gyre/log.h>
#include <gyre/pipeline.h>

/** An in-memory channel on a loop with virtual time, created by gyre_test_channel_new. */
typedef struct gyre_test_channel gyre_test_channel;

/** Zero selects the default of each field. */
typedef struct gyre_test_options {
    /** Adds the handlers. If set, `setup` and `arg` override the fields of those names in
     * `channel`. */
    int (*setup)(gyre_channel *channel, void *arg);
    void *arg;
    const gyre_channel_options *channel;
    /** Gives the channel the defaults and the drain behaviour of a channel that a server
     * accepted. */
    bool accepted;

    /** Connects the new test channel to `peer`, whose loop, allocator and logger it shares. Each
     * channel reads what the other writes, with up to 64 KiB in transit, and sees the other's end
     * of output or reset. `peer` must not already have a peer. */
    gyre_test_channel *peer;
    gyre_allocator allocator;
    gyre_logger logger;

    /** Adds a recorder, which consumes all input at the end of the pipeline: see
     * gyre_test_channel_events. If a handler is added later, the recorder moves behind that handler
     * when the next event reaches the recorder, or otherwise before the loop's next turn. */
    bool record;
    /** Records consecutive reads as one read. Use it if the handlers produce a stream and not
     * frames. */
    bool join_reads;
    /** Records a message or event by appending to `text`. The default appends a line with the name
     * of the message's type. */
    void (*describe)(gyre_buffer *text, const gyre_message *message);
} gyre_test_options;

/** The implementation of gyre_test_channel_new. The sizes let later versions extend the structs. */
GYRE_API int gyre_test_channel_new_sized(const gyre_test_options *options, size_t size,
                                         size_t channel_size, size_t handler_size,
                                         gyre_test_channel **test);

/** Creates a test channel, which is active when the call returns. `options` may be NULL.
 * @return 0; -EINVAL, with a log line; -ENOMEM; -EMFILE; the error of `setup`. */
static inline int gyre_test_channel_new(const gyre_test_options *options,
                                        gyre_test_channel **test) {
    return gyre_test_channel_new_sized(options, sizeof *options, sizeof *options->channel,
                                       sizeof(gyre_handler), test);
}

/** Aborts the channel if it is still open, and terminates the loop unless a peer shares it. After
 * this call, remaining references to the channel or the loop may only be released. A NULL `test` is
 * ignored. */
GYRE_API void gyre_test_channel_free(gyre_test_channel *test);

/** Returns the channel, which is borrowed until gyre_test_channel_free. */
GYRE_API gyre_channel *gyre_test_channel_get(const gyre_test_channel *test);

/** Runs the loop until no more work is due at the current virtual time. */
GYRE_API void gyre_test_channel_run(gyre_test_channel *test);

/** Advances the clock by `duration`. Timers fire in order, each at its own deadline. */
GYRE_API void gyre_test_channel_advance(gyre_test_channel *test, int64_t duration);

/** Sends a copy of `bytes` or `text` from the peer. The data arrives as one read, as soon as the
 * channel is reading. */
GYRE_API void gyre_test_channel_feed(gyre_test_channel *test, const void *bytes, size_t size);
GYRE_API void gyre_test_channel_feed_text(gyre_test_channel *test, const char *text);

/** As gyre_test_channel_feed, without copying. Takes ownership of `buffer`. */
GYRE_API void gyre_test_channel_feed_buffer(gyre_test_channel *test, gyre_buffer *buffer);

/** Returns the number of bytes that were fed and that the channel has not read yet. */
GYRE_API size_t gyre_test_channel_unread(const gyre_test_channel *test);

/** Shuts down the peer's output. The channel sees the end of input after the data that was fed. */
GYRE_API void gyre_test_channel_end_input(gyre_test_channel *test);

/** Resets the connection from the peer. Unread input is discarded. */
GYRE_API void gyre_test_channel_reset(gyre_test_channel *test);

/** Makes the peer accept `size` more bytes of output, and then stop reading. The initial value is
 * SIZE_MAX, which means no limit. */
GYRE_API void gyre_test_channel_accept(gyre_test_channel *test, size_t size);

/** Starts a drain of this channel, with no deadline. */
GYRE_API void gyre_test_channel_drain(gyre_test_channel *test);

/** Returns the output that the peer has accepted since the previous call, including file regions.
 * The result is null-terminated and valid until the next call. `size` may be NULL. */
GYRE_API const char *gyre_test_channel_output(gyre_test_channel *test, size_t *size);

/** Returns the events that `record` has captured since the previous call. The result is valid until
 * the next call. Each event is one line: `active`, `read BYTES`, `message TYPE`, `event TYPE`,
 * `error NAME` or `input ended`. Backslashes and bytes that are not printable ASCII are written as
 * `\\xNN`. */
GYRE_API const char *gyre_test_channel_events(gyre_test_channel *test);

/** Returns whether the peer has seen a graceful end of the channel's output. A reset does not
 * count. */
GYRE_API bool gyre_test_channel_output_ended(const gyre_test_channel *test);

/** Returns a bool, not a future: whether the channel's `closed` callback has run. If it has,
 * `cause` and `error`, which may be NULL, receive the callback's arguments. A graceful close
 * lingers until the peer ends its output or the clock advances past the `linger` timeout. */
GYRE_API bool gyre_test_channel_closed(const gyre_test_channel *test, gyre_close_cause *cause,
                                       int *error);

/** The result of gyre_test_splits. Both strings are truncated to fit. */
typedef struct gyre_split_report {
    /** The events of the unsplit run, in the format of gyre_test_channel_events. */
    char events[1024];
    /** A description of the first split that gave a different result, or an empty string. */
    char difference[1024];
} gyre_split_report;

GYRE_API int gyre_test_splits_sized(const gyre_test_options *options, size_t options_size,
                                    size_t channel_size, size_t handler_size, const void *input,
                                    size_t size, gyre_split_report *report);

/** Checks that a pipeline behaves the same however `input` is split into reads. Each run creates a
 * test channel, feeds `input` and then ends the input. The first run feeds `input` whole. The
 * others feed it in two chunks at every offset (at 4,096 offsets above 4 KiB), byte by byte, and
 * then in every possible split for up to 10 bytes, or in 64 pseudo-random splits for more. Each run
 * must have the same events, output and close status as the first.
 *
 * `options->record` is implied, `options->peer` must be NULL, and the default logger discards all
 * lines. `report` may be NULL.
 * @return 0 if all runs agree; 1 if a run differs; an error of gyre_test_channel_new. */
static inline int gyre_test_splits(const gyre_test_options *options, const void *input, size_t size,
                                   gyre_split_report *report) {
    return gyre_test_splits_sized(options, sizeof *options, sizeof *options->channel,
                                  sizeof(gyre_handler), input, size, report);
}

#endif
