#include <gyre/testing.h>

#include "channel/options.h"
#include "channel/registry.h"
#include "channel/transport_events.h"
#include "testing/channel/memory_transport.h"
#include "testing/channel/recorder.h"
#include "testing/channel/virtual_loop.h"
#include "util/validator.h"
#include <stdlib.h>
#include <string.h>

struct gyre_test_channel {
    gyre__virtual_loop *virtual_loop;
    gyre__memory_transport transport;
    gyre__recorder recorder;
};

static int open_channel(gyre_test_channel *self, const gyre_test_options *options,
                        size_t channel_size, size_t handler_size) {
    gyre_loop *loop = self->virtual_loop->loop;
    gyre__validator validator = {.function = "gyre_test_channel_new"};
    gyre__channel_options channel_options;
    gyre__channel_resolve_options(&validator, &channel_options, options->channel, channel_size,
                                  handler_size, options->accepted);
    int error = gyre__validator_report(&validator, loop);
    if (options->setup) {
        channel_options.values.setup = options->setup;
        channel_options.values.arg = options->arg;
    }
    if (!error) error = gyre__memory_transport_open(&self->transport, loop, &channel_options);
    if (!error && options->peer)
        gyre__memory_transport_connect(&options->peer->transport, &self->transport);
    if (!error) error = gyre__channel_set_up(self->transport.channel);
    if (error || !options->record) return error;
    self->recorder.describe = options->describe;
    self->recorder.join_reads = options->join_reads;
    return gyre__recorder_add(&self->recorder, self->transport.channel);
}

int gyre_test_channel_new_sized(const gyre_test_options *user_options, size_t size,
                                size_t channel_size, size_t handler_size,
                                gyre_test_channel **test) {
    gyre_test_options options;
    gyre__validator validator = {.function = "gyre_test_channel_new"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    if (options.peer && options.peer->transport.peer)
        gyre__validator_fail(&validator,
                             "peer is already connected; expected a test channel with no peer");
    int error = gyre__validator_report_to_logger(&validator, options.logger, "test");
    if (error) return error;
    gyre_test_channel *self = calloc(1, sizeof *self);
    if (!self) return -ENOMEM;
    if (options.peer) {
        self->virtual_loop = options.peer->virtual_loop;
        self->virtual_loop->ref_count++;
    } else {
        error = gyre__virtual_loop_new(options.allocator, options.logger, &self->virtual_loop);
    }
    if (!error) error = open_channel(self, &options, channel_size, handler_size);
    if (error) {
        gyre_test_channel_free(self);
        return error;
    }
    gyre_test_channel_run(self);
    *test = self;
    return 0;
}

void gyre_test_channel_free(gyre_test_channel *test) {
    if (!test) return;
    if (test->transport.channel) {
        if (!test->transport.is_closed) gyre_channel_abort(test->transport.channel, 0);
        gyre_test_channel_run(test);
        gyre__memory_transport_destroy(&test->transport);
    }
    if (test->virtual_loop) gyre__virtual_loop_release(test->virtual_loop);
    gyre__capture_buffer_clear(&test->recorder.event_log);
    free(test);
}

gyre_channel *gyre_test_channel_get(const gyre_test_channel *test) {
    return test->transport.channel;
}

static void move_recorders_last(void *arg) {
    const gyre__memory_transport *transport = arg;
    if (!transport->is_closed) gyre__recorder_move_last(transport->channel);
    if (transport->peer && !transport->peer->is_closed)
        gyre__recorder_move_last(transport->peer->channel);
}

void gyre_test_channel_advance(gyre_test_channel *test, int64_t duration) {
    gyre__memory_transport_schedule_io(&test->transport);
    gyre__virtual_loop_advance(test->virtual_loop, duration, move_recorders_last, &test->transport);
}

void gyre_test_channel_run(gyre_test_channel *test) {
    gyre_test_channel_advance(test, 0);
}

void gyre_test_channel_feed(gyre_test_channel *test, const void *bytes, size_t size) {
    gyre__memory_transport_feed(&test->transport, nullptr, bytes, size);
    gyre_test_channel_run(test);
}

void gyre_test_channel_feed_text(gyre_test_channel *test, const char *text) {
    gyre_test_channel_feed(test, text, strlen(text));
}

void gyre_test_channel_feed_buffer(gyre_test_channel *test, gyre_buffer *buffer) {
    if (buffer)
        gyre__memory_transport_feed(&test->transport, buffer, nullptr, gyre_buffer_size(buffer));
    else
        gyre__channel_fail(test->transport.channel, -ENOMEM);
    gyre_test_channel_run(test);
}

size_t gyre_test_channel_unread(const gyre_test_channel *test) {
    return test->transport.unread_bytes;
}

void gyre_test_channel_end_input(gyre_test_channel *test) {
    test->transport.is_input_shut_down = true;
    gyre_test_channel_run(test);
}

void gyre_test_channel_reset(gyre_test_channel *test) {
    test->transport.was_reset = true;
    gyre_test_channel_run(test);
}

void gyre_test_channel_accept(gyre_test_channel *test, size_t size) {
    test->transport.send_credit = size;
    gyre_test_channel_run(test);
}

void gyre_test_channel_drain(gyre_test_channel *test) {
    gyre__channel_drain(test->transport.channel);
    gyre_test_channel_run(test);
}

const char *gyre_test_channel_output(gyre_test_channel *test, size_t *size) {
    gyre_test_channel_run(test);
    return gyre__capture_buffer_take(&test->transport.output, size);
}

const char *gyre_test_channel_events(gyre_test_channel *test) {
    gyre_test_channel_run(test);
    return gyre__capture_buffer_take(&test->recorder.event_log, nullptr);
}

bool gyre_test_channel_output_ended(const gyre_test_channel *test) {
    return test->transport.is_output_shut_down;
}

bool gyre_test_channel_closed(const gyre_test_channel *test, gyre_close_cause *cause, int *error) {
    if (!test->transport.is_closed) return false;
    if (cause) *cause = gyre__channel_get_close_cause(test->transport.channel);
    if (error) *error = test->transport.channel->error;
    return true;
}
