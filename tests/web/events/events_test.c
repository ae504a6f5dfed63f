/* Event streams and topics. */
#include "http/server/server_fixture.h"
#include <gyre/memory_budget.h>
#include <gyre/web.h>
#include <pthread.h>
#include <stdlib.h>

enum { ID_SIZE = 33, EPOCH_SIZE = 17 };

static gyre_web_topic *topic;

static void subscribe_exchange(void *, gyre_http_exchange *exchange,
                               const gyre_http_message *request) {
    gyre_web_topic_serve(topic, exchange, request);
}

static const char *take_body(http_server_fixture *self) {
    const char *head_end = strstr(take_server_output(self), "\r\n\r\n");
    assert_non_null(head_end);
    return head_end + 4;
}

/* HTTP/1.0 has no chunk framing. */
static gyre_future *begin_stream(http_server_fixture *self, gyre_web_events_options options) {
    gyre_future *finished = nullptr;
    require_http1();
    assert_reply(self, "GET /later HTTP/1.0\r\n\r\n", "");
    assert_ok(gyre_web_begin_events(self->retained_exchange, &options, &finished));
    return finished;
}

static void assert_event(http_server_fixture *self, gyre_web_event event, const char *expected) {
    assert_status(gyre_web_send_event(self->retained_exchange, &event), *expected ? 0 : -EINVAL);
    assert_output(self, expected);
}

static void keeps_text_inside_its_event(void **state) {
    http_server_fixture *self = *state;
    gyre_future_release(begin_stream(self, (gyre_web_events_options){.retry_delay = GYRE_MS(250)}));
    assert_string_equal(take_body(self), "retry: 250\n");
    assert_non_null(strstr(self->output, "Content-Type: text/event-stream\r\n"));
    assert_event(self, (gyre_web_event){.data = " a", .type = " t", .id = "1: 2"},
                 "id: 1: 2\nevent:  t\ndata:  a\n\n");
    assert_event(self, (gyre_web_event){.data = "a\n\nid: 1\r\r\nb\n\rc\r"},
                 "data: a\ndata: \ndata: id: 1\ndata: \ndata: b\ndata: \ndata: c\ndata: \n\n");
    assert_event(self, (gyre_web_event){}, "data: \n\n");
    assert_event(self, (gyre_web_event){.type = "a\ndata: b"}, "");
    assert_event(self, (gyre_web_event){.id = "a\r"}, "");
    assert_event(self, (gyre_web_event){.id = " a"}, "");
    assert_event(self, (gyre_web_event){.text.size = 1}, "");
    assert_event(self, (gyre_web_event){.data = "a", .text = {"b", 1}}, "");
    assert_event(self, (gyre_web_event){.text = {"adjacent bytes", 0}}, "data: \n\n");
    assert_ok(gyre_web_send_event(self->retained_exchange, &(gyre_web_event){.text = {"a\0b", 3}}));
    gyre_test_channel_run(self->test);
    assert_memory_equal(gyre_test_channel_output(self->test, nullptr), "data: a\0b\n\n", 12);
}

static void outlives_the_response_timeout_and_ends_on_drain(void **state) {
    http_server_fixture *self = *state;
    gyre_future *finished = nullptr;
    assert_reply(self, GET("/later"), "");
    assert_ok(gyre_web_begin_events(self->retained_exchange, nullptr, &finished));
    release_retained_exchange(self);
    static const char HEARTBEAT_CHUNK[] = "2\r\n:\n\r\n";
    assert_string_equal(take_body(self), HEARTBEAT_CHUNK);
    gyre_test_channel_advance(self->test, GYRE_MINUTES(10));
    assert_int_equal(strlen(take_server_output(self)), 40 * strlen(HEARTBEAT_CHUNK));
    assert_status(gyre_future_status(finished), GYRE_EPENDING);
    gyre_test_channel_drain(self->test);
    assert_output(self, "0\r\n\r\n");
    assert_ok(gyre_future_status(finished));
    gyre_future_release(finished);
}

static void fails_a_stream_at_the_write_limit(void **state) {
    http_server_fixture *self = *state;
    gyre_future *finished = begin_stream(self, (gyre_web_events_options){});
    gyre_test_channel_accept(self->test, 0);
    static char data[1 << 20];
    memset(data, 'x', sizeof data);
    for (int count = 0; gyre_future_status(finished) == GYRE_EPENDING; count++) {
        assert_true(count < 1000);
        gyre_web_send_event(self->retained_exchange,
                            &(gyre_web_event){.text = {data, sizeof data}});
        gyre_test_channel_run(self->test);
    }
    assert_status(gyre_future_status(finished), GYRE_EWRITELIMIT);
    assert_false(gyre_test_channel_output_ended(self->test));
    gyre_future_release(finished);
}

static int send_from_fiber(void *arg, gyre_http_exchange *exchange, const gyre_http_message *,
                           gyre_stream *body) {
    http_server_fixture *self = arg;
    int error = gyre_web_begin_events(exchange, nullptr, nullptr);
    while (!error && !(error = gyre_stream_write(body, "", 0))) {
        error = gyre_web_send_event(exchange, &(gyre_web_event){.data = "0123456789"});
        self->request_count++;
    }
    return self->error = error;
}

static void spawn_sender(void *arg, gyre_http_exchange *exchange,
                         const gyre_http_message *request) {
    gyre_http_spawn_fiber(exchange, request, send_from_fiber, arg, nullptr);
}

static void paces_a_fiber_and_ends_it_on_drain(void **state) {
    http_server_fixture *self = *state;
    self->service.head = spawn_sender;
    gyre_test_channel_accept(self->test, 0);
    gyre_test_channel_feed_text(self->test, GET("/"));
    assert_in_range(self->request_count, 1, 100'000);
    gyre_test_channel_drain(self->test);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_status(self->error, GYRE_ECLOSED);
    size_t size = 0;
    const char *output = gyre_test_channel_output(self->test, &size);
    assert_string_equal(output + size - 10, "9\n\n\r\n0\r\n\r\n");
    assert_int_equal(self->log.lines, 0);
}

/* Topics. */

typedef struct {
    http_server_fixture server;
    char last_id[ID_SIZE + 1];
    long next_number; /* the expected data of the next event */
    int reset_count;
    struct {
        char line[1024], framing_line[128];
        size_t line_size, framing_size, remaining_chunk_bytes;
        bool has_head, has_ended;
    } response;
} subscriber;

/* Checks that the events count up from `next_number`, except across a reset. */
static void read_body_byte(subscriber *self, char byte) {
    char *line = self->response.line;
    line[self->response.line_size++] = byte;
    if (byte != '\n') return;
    self->response.line_size = 0;
    if (!strncmp(line, "id: ", 4)) memcpy(self->last_id, line + 4, ID_SIZE);
    if (!strncmp(line, "event: reset\n", 13)) {
        self->reset_count++;
        self->next_number = strtol(self->last_id + EPOCH_SIZE, nullptr, 16);
    } else if (!strncmp(line, "data: ", 6) && line[6] != '\n') {
        assert_int_equal(strtol(line + 6, nullptr, 10), self->next_number++);
    }
}

static void read_framing_byte(subscriber *self, char byte) {
    char *line = self->response.framing_line;
    line[self->response.framing_size++] = byte;
    if (byte != '\n') return;
    self->response.framing_size = 0;
    if (*line == '\r') {
        self->response.has_head = true;
    } else if (self->response.has_head) {
        self->response.remaining_chunk_bytes = strtoul(line, nullptr, 16);
        self->response.has_ended = !self->response.remaining_chunk_bytes;
    }
}

static void read_events(subscriber *self) {
    gyre_test_channel_run(self->server.test);
    for (const char *byte = gyre_test_channel_output(self->server.test, nullptr); *byte; byte++) {
        if (self->response.remaining_chunk_bytes) {
            self->response.remaining_chunk_bytes--;
            read_body_byte(self, *byte);
        } else {
            read_framing_byte(self, *byte);
        }
    }
}

static void connect_subscriber(subscriber *self) {
    self->server = (http_server_fixture){};
    memset(&self->response, 0, sizeof self->response);
    assert_ok(open_server_fixture(&self->server));
    self->server.service.head = subscribe_exchange;
    char request[128];
    (void)snprintf(request, sizeof request,
                   "GET / HTTP/1.1\r\nHost: a\r\nLast-Event-ID: %s\r\n\r\n", self->last_id);
    gyre_test_channel_feed_text(self->server.test, request);
    read_events(self);
}

/* Each event has about 1 KB. */
static void publish_numbers(long begin, long end) {
    for (long number = begin; number < end; number++) {
        char data[1000];
        (void)snprintf(data, sizeof data, "%-999ld", number);
        assert_ok(gyre_web_topic_publish(topic, &(gyre_web_event){.data = data}));
    }
}

static void assert_position(subscriber *self, long next_number, int reset_count) {
    read_events(self);
    assert_int_equal(self->next_number, next_number);
    assert_int_equal(self->reset_count, reset_count);
}

static void replays_missed_events_or_sends_a_reset(void **) {
    assert_ok(gyre_web_topic_new(&(gyre_web_topic_options){.history_size = 50'000}, &topic));
    publish_numbers(0, 3);
    subscriber client = {.next_number = 3};
    connect_subscriber(&client);
    close_server_fixture(&client.server);
    publish_numbers(3, 40);
    connect_subscriber(&client);
    assert_position(&client, 40, 0);

    close_server_fixture(&client.server);
    publish_numbers(40, 100);
    connect_subscriber(&client);
    publish_numbers(100, 101);
    assert_position(&client, 101, 1);

    close_server_fixture(&client.server);
    gyre_web_topic_free(topic);
    assert_ok(gyre_web_topic_new(nullptr, &topic));
    publish_numbers(0, 200);
    connect_subscriber(&client);
    assert_position(&client, 200, 2);
    close_server_fixture(&client.server);
    gyre_web_topic_free(topic);
}

static void replace_topic(gyre_web_topic_options options, subscriber *client) {
    close_server_fixture(&client->server);
    gyre_web_topic_free(topic);
    assert_ok(gyre_web_topic_new(&options, &topic));
}

static void resumes_on_another_topic_of_the_same_epoch(void **) {
    assert_status(gyre_web_topic_new(&(gyre_web_topic_options){.first_sequence = -1}, &topic),
                  -EINVAL);
    assert_ok(gyre_web_topic_new(&(gyre_web_topic_options){.epoch = 7}, &topic));
    subscriber client = {};
    connect_subscriber(&client);
    publish_numbers(0, 10);
    assert_position(&client, 10, 0);

    /* This topic is behind the client, and its history is too short for the skipped events. */
    replace_topic((gyre_web_topic_options){.epoch = 7, .history_size = 1}, &client);
    publish_numbers(0, 4);
    connect_subscriber(&client);
    publish_numbers(4, 9);
    assert_position(&client, 10, 0);
    publish_numbers(9, 20);
    assert_position(&client, 20, 0);

    replace_topic((gyre_web_topic_options){.epoch = 7, .first_sequence = 15}, &client);
    publish_numbers(15, 30);
    connect_subscriber(&client);
    assert_position(&client, 30, 0);

    replace_topic((gyre_web_topic_options){.epoch = 7, .first_sequence = 31}, &client);
    connect_subscriber(&client);
    assert_position(&client, 31, 1);

    replace_topic((gyre_web_topic_options){.epoch = 8, .first_sequence = 31}, &client);
    connect_subscriber(&client);
    assert_position(&client, 31, 2);
    close_server_fixture(&client.server);
    gyre_web_topic_free(topic);
}

static int subscribe_channel(gyre_channel *channel, void *arg) {
    const subscriber *self = arg;
    return gyre_web_topic_subscribe_channel(topic, channel,
                                            (gyre_http_text)GYRE_HTTP_TEXT(self->last_id));
}

/* The output has no framing, so all of it counts as one chunk. */
static void connect_channel(subscriber *self) {
    memset(&self->response, 0, sizeof self->response);
    self->response.remaining_chunk_bytes = SIZE_MAX;
    assert_ok(gyre_test_channel_new(&(gyre_test_options){.setup = subscribe_channel, .arg = self},
                                    &self->server.test));
    read_events(self);
}

static void serves_a_channel_until_a_drain_or_free(void **) {
    assert_ok(gyre_web_topic_new(nullptr, &topic));
    subscriber client = {};
    connect_channel(&client);
    gyre_test_channel_free(client.server.test);
    publish_numbers(0, 10);
    for (long end = 310; end <= 610; end += 300) {
        connect_channel(&client);
        assert_position(&client, end - 300, 0);
        gyre_test_channel *test = client.server.test;
        gyre_test_channel_accept(test, 0);
        publish_numbers(end - 300, end);
        if (end == 310)
            gyre_test_channel_drain(test);
        else
            gyre_web_topic_free(topic);
        gyre_test_channel_run(test);
        assert_in_range(gyre_channel_queued(gyre_test_channel_get(test)), 1, 128 << 10);
        gyre_test_channel_accept(test, SIZE_MAX);
        assert_position(&client, end, 0);
        assert_true(gyre_test_channel_output_ended(test));
        gyre_test_channel_free(test);
    }
}

static void subscribes_a_channel_or_fails_when_an_allocation_fails(void **) {
    assert_ok(gyre_web_topic_new(nullptr, &topic));
    for (long index = 1, failure_count = 1; failure_count; index++) {
        counting_allocator heap = {};
        log_capture log = {};
        gyre_test_channel *test = nullptr;
        assert_ok(
            gyre_test_channel_new(&(gyre_test_options){.allocator = get_allocator_interface(&heap),
                                                       .logger = get_logger_interface(&log)},
                                  &test));
        heap.fail_in = index;
        int error = subscribe_channel(gyre_test_channel_get(test), &(subscriber){});
        failure_count = heap.failures;
        heap.fail_in = 0;
        if (error || index == 1) assert_status(error, -ENOMEM);
        publish_numbers(0, 1);
        gyre_test_channel_run(test);
        assert_int_equal(strstr(gyre_test_channel_output(test, nullptr), "data: 0") != nullptr,
                         !error);
        gyre_test_channel_free(test);
        assert_int_equal(heap.live_bytes, 0);
    }
    gyre_web_topic_free(topic);
}

static void keeps_a_backlog_for_a_slow_subscriber_up_to_the_limit(void **) {
    const gyre_web_topic_options options = {.history_size = 1, .backlog_limit = 1 << 20};
    assert_ok(gyre_web_topic_new(&options, &topic));
    subscriber slow = {}, fast = {};
    connect_subscriber(&slow);
    connect_subscriber(&fast);
    for (int round = 0; round < 2; round++) {
        gyre_test_channel_accept(slow.server.test, 0);
        long begin = fast.next_number, end = begin + (round ? 3000 : 800);
        for (long number = begin; number < end; number += 100) {
            publish_numbers(number, number + 100);
            read_events(&fast);
            read_events(&slow);
        }
        assert_in_range(gyre_channel_queued(gyre_test_channel_get(slow.server.test)), 1,
                        is_http1_tested() ? 128 << 10 : 640 << 10);
        gyre_test_channel_accept(slow.server.test, SIZE_MAX);
        assert_position(&slow, end, round);
        assert_position(&fast, end, 0);
    }
    assert_true(log_contains(&slow.server.log, "backlog_limit"));
    static char large_data[1 << 20];
    assert_status(
        gyre_web_topic_publish(topic, &(gyre_web_event){.text = {large_data, sizeof large_data}}),
        -EMSGSIZE);
    close_server_fixture(&slow.server);
    close_server_fixture(&fast.server);
    gyre_web_topic_free(topic);
}

/* The sizes cover events that share a block, that do not fit the last one, and that exceed any. */
static void replays_events_of_mixed_sizes_from_each_position(void **) {
    static const int sizes[] = {10, 10, 900, 8000, 20, 9000, 5, 3000, 40'000, 1, 7000, 7000, 7000};
    enum { MIXED_EVENT_COUNT = 3 * COUNT_OF(sizes) };
    static char data[40'001], expected[MIXED_EVENT_COUNT * 10'000];
    size_t offsets[MIXED_EVENT_COUNT + 1] = {};
    assert_ok(gyre_web_topic_new(&(gyre_web_topic_options){.epoch = 1}, &topic));
    for (int index = 0; index < MIXED_EVENT_COUNT; index++) {
        (void)snprintf(data, sizeof data, "%0*d", sizes[(size_t)index % COUNT_OF(sizes)], index);
        assert_ok(gyre_web_topic_publish(topic, &(gyre_web_event){.data = data}));
        offsets[index + 1] =
            offsets[index] + (size_t)snprintf(expected + offsets[index],
                                              sizeof expected - offsets[index],
                                              "id: %016x-%016x\ndata: %s\n\n", 1, index + 1, data);
    }
    for (int index = 0; index <= MIXED_EVENT_COUNT; index++) {
        subscriber client = {};
        gyre_test_channel *test = nullptr;
        (void)snprintf(client.last_id, sizeof client.last_id, "%016x-%016x", 1, index);
        assert_ok(gyre_test_channel_new(
            &(gyre_test_options){.setup = subscribe_channel, .arg = &client}, &test));
        gyre_test_channel_run(test);
        assert_string_equal(strstr(gyre_test_channel_output(test, nullptr), "\n\n") + 2,
                            expected + offsets[index]);
        gyre_test_channel_free(test);
    }
    gyre_web_topic_free(topic);
}

enum { SUBSCRIPTION_COUNT = 50 };

static int subscribe_channel_repeatedly(gyre_channel *channel, void *arg) {
    for (int count = 0; count < SUBSCRIPTION_COUNT; count++)
        assert_ok(subscribe_channel(channel, arg));
    return 0;
}

/* The subscriptions are on one channel, because each test channel has its own loop. */
static void shares_a_burst_between_the_subscribers_of_a_loop(void **) {
    assert_ok(gyre_web_topic_new(nullptr, &topic));
    counting_allocator heap = {};
    gyre_test_channel *test = nullptr;
    const gyre_channel_options channel_options = {.high_water = 8 << 20, .write_limit = 8 << 20};
    assert_ok(
        gyre_test_channel_new(&(gyre_test_options){.setup = subscribe_channel_repeatedly,
                                                   .arg = &(subscriber){},
                                                   .channel = &channel_options,
                                                   .allocator = get_allocator_interface(&heap)},
                              &test));
    publish_numbers(0, 100);
    gyre_test_channel_run(test);
    gyre_test_channel_accept(test, 0);
    long initial_bytes = heap.live_bytes;
    /* Each burst spans two blocks of the history, at another offset. */
    for (long number = 100; number < 220; number += 40) {
        publish_numbers(number, number + 40);
        gyre_test_channel_run(test);
    }
    assert_true(gyre_channel_queued(gyre_test_channel_get(test)) > SUBSCRIPTION_COUNT * 120'000UL);
    assert_in_range(heap.live_bytes - initial_bytes, 0, 300'000);
    gyre_test_channel_free(test);
    gyre_web_topic_free(topic);
}

static uint64_t get_used_budget() {
    gyre_memory_budget_stats stats;
    gyre_memory_budget_get_stats(&stats);
    return stats.used_bytes;
}

static void limits_the_backlog_of_all_topics_by_the_memory_budget(void **) {
    assert_ok(gyre_memory_budget_set_limit(8 << 20));
    gyre_web_topic *topics[3];
    subscriber clients[3] = {};
    /* A quarter of the budget holds one backlog. The first is delivered before the third begins. */
    for (int index = 0; index < 3; index++) {
        assert_ok(gyre_web_topic_new(&(gyre_web_topic_options){.history_size = 1}, &topic));
        topics[index] = topic;
        connect_subscriber(&clients[index]);
        publish_numbers(0, 1200);
        assert_in_range(get_used_budget(), 1 << 20, 4 << 20);
        if (!index) continue;
        assert_position(&clients[index], 1200, index == 1);
        assert_position(&clients[0], 1200, 0);
    }
    assert_true(log_contains(&clients[1].server.log, "memory budget"));
    for (int index = 0; index < 3; index++) {
        close_server_fixture(&clients[index].server);
        gyre_web_topic_free(topics[index]);
    }
    assert_int_equal(get_used_budget(), 0);
    assert_ok(gyre_memory_budget_set_limit(0));
}

static void delivers_the_backlog_before_a_drain_or_free_ends_a_stream(void **) {
    assert_ok(gyre_web_topic_new(nullptr, &topic));
    subscriber clients[2] = {};
    for (int index = 0; index < 2; index++) {
        connect_subscriber(&clients[index]);
        gyre_test_channel_accept(clients[index].server.test, 0);
    }
    publish_numbers(0, 500);
    gyre_test_channel_drain(clients[0].server.test);
    publish_numbers(500, 600);
    gyre_web_topic_free(topic);
    for (int index = 0; index < 2; index++) {
        gyre_test_channel_accept(clients[index].server.test, SIZE_MAX);
        read_events(&clients[index]);
        assert_in_range(clients[index].next_number, index ? 600 : 500, index ? 600 : 599);
        assert_int_equal(clients[index].reset_count, 0);
        assert_true(clients[index].response.has_ended);
        close_server_fixture(&clients[index].server);
    }
}

static int subscribe_from_fiber(void *arg, gyre_http_exchange *exchange,
                                const gyre_http_message *request, gyre_stream *) {
    gyre_future *finished = nullptr;
    int error = gyre_web_begin_events(exchange, nullptr, &finished);
    if (!error) error = gyre_web_topic_subscribe(topic, exchange, request);
    if (!error) error = gyre_fiber_await(finished);
    gyre_future_release(finished);
    record_finished(arg, exchange, error);
    return error;
}

static void spawn_subscriber(void *arg, gyre_http_exchange *exchange,
                             const gyre_http_message *request) {
    gyre_http_spawn_fiber(exchange, request, subscribe_from_fiber, arg, nullptr);
}

static void ends_a_subscribed_fiber_after_head_or_on_drain(void **state) {
    http_server_fixture *self = *state;
    assert_ok(gyre_web_topic_new(nullptr, &topic));
    self->service.head = spawn_subscriber;
    gyre_test_channel_feed_text(self->test, "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_string_equal(take_body(self), "");
    assert_int_equal(self->finished_count, 1);
    assert_ok(self->error);
    gyre_test_channel_feed_text(self->test, GET("/"));
    assert_ok(gyre_web_topic_publish(topic, &(gyre_web_event){.data = "a"}));
    gyre_test_channel_drain(self->test);
    assert_non_null(strstr(take_body(self), "data: a\n\n\r\n0\r\n\r\n"));
    assert_int_equal(self->finished_count, 2);
    assert_ok(self->error);
    assert_int_equal(self->log.lines, 0);
    gyre_web_topic_free(topic);
}

static void loses_nothing_silently_when_an_allocation_fails(void **) {
    assert_ok(gyre_web_topic_new(nullptr, &topic));
    subscriber client = {};
    long failure_count = 1;
    for (long index = 1; failure_count; index++) {
        connect_subscriber(&client);
        assert_position(&client, (index - 1) * 40, 0);
        client.server.heap.fail_in = index;
        publish_numbers((index - 1) * 40, index * 40);
        read_events(&client);
        failure_count = client.server.heap.failures;
        assert_true(client.next_number == index * 40 ||
                    !gyre_channel_is_open(gyre_test_channel_get(client.server.test)));
        close_server_fixture(&client.server);
    }
    gyre_web_topic_free(topic);
}

enum { EVENT_COUNT = TSAN_SCALED(20'000) };

static void *publish_concurrently(void *) {
    for (long number = 0; number < EVENT_COUNT; number++) {
        char data[32];
        (void)snprintf(data, sizeof data, "%ld", number);
        gyre_web_topic_publish(topic, &(gyre_web_event){.data = data});
    }
    return nullptr;
}

static void resumes_on_new_loops_while_another_thread_publishes(void **) {
    assert_ok(gyre_web_topic_new(&(gyre_web_topic_options){.history_size = 16 << 20}, &topic));
    subscriber steady = {}, reconnecting = {};
    connect_subscriber(&steady);
    connect_subscriber(&reconnecting);
    pthread_t publisher;
    assert_int_equal(pthread_create(&publisher, nullptr, publish_concurrently, nullptr), 0);
    for (int count = 0; count < 50; count++) {
        gyre_test_channel_free(reconnecting.server.test);
        /* The publisher may hold the last reference to the loop. */
        wait_until(reconnecting.server.heap.live_bytes == 0);
        connect_subscriber(&reconnecting);
        read_events(&steady);
    }
    assert_int_equal(pthread_join(publisher, nullptr), 0);
    assert_position(&steady, EVENT_COUNT, 0);
    assert_position(&reconnecting, EVENT_COUNT, 0);
    close_server_fixture(&steady.server);
    close_server_fixture(&reconnecting.server);
    gyre_web_topic_free(topic);
}

int main() {
    const struct CMUnitTest tests[] = {
        server_test(keeps_text_inside_its_event),
        server_test(outlives_the_response_timeout_and_ends_on_drain),
        server_test(fails_a_stream_at_the_write_limit),
        server_test(paces_a_fiber_and_ends_it_on_drain),
        cmocka_unit_test(replays_missed_events_or_sends_a_reset),
        cmocka_unit_test(resumes_on_another_topic_of_the_same_epoch),
        cmocka_unit_test(serves_a_channel_until_a_drain_or_free),
        cmocka_unit_test(subscribes_a_channel_or_fails_when_an_allocation_fails),
        cmocka_unit_test(keeps_a_backlog_for_a_slow_subscriber_up_to_the_limit),
        cmocka_unit_test(replays_events_of_mixed_sizes_from_each_position),
        cmocka_unit_test(shares_a_burst_between_the_subscribers_of_a_loop),
        cmocka_unit_test(limits_the_backlog_of_all_topics_by_the_memory_budget),
        cmocka_unit_test(delivers_the_backlog_before_a_drain_or_free_ends_a_stream),
        server_test(ends_a_subscribed_fiber_after_head_or_on_drain),
        cmocka_unit_test(loses_nothing_silently_when_an_allocation_fails),
        cmocka_unit_test(resumes_on_new_loops_while_another_thread_publishes),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
