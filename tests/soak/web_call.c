#include "soak/web_call.h"

#include <gyre/http2_client.h>

atomic_long soak_handler_counts[HANDLER_COUNT], soak_coding_counts[CODING_COUNT];

typedef enum {
    NO_ACTION,
    PAUSE_IN_BODY,
    /* The following actions close an HTTP/1.1 connection. */
    CANCEL_IN_HEAD,
    CANCEL_IN_BODY,
    CANCEL_FROM_TIMER,
    SERVER_ABORT,
    ACTION_COUNT
} call_action;

/* After REFUSED_STREAM, the client can repeat a streamed body of up to 256 KiB. */
enum { MAX_STREAMED_SIZE = 256 << 10 };

typedef struct {
    session *owner;
    web_handler handler;
    web_coding coding;
    call_action action;
    gyre_buffer *payload; /* NULL for STATIC_FILE */
    gyre_http_text expected_body;

    gyre_http_call *call;
    gyre_timer timer;
    int status;
    size_t received_size;
    bool has_uploaded, is_paused, is_cancelled, has_ended;
} web_call;

void soak_create_web_client(session *owner) {
    /* The idle descriptor count allows one connection for each persistent session. */
    gyre_http_client_options http = {owner->loop, .max_connections = owner->is_persistent ? 1 : 3};
    if (owner->route->protocol == WEB_PRIOR_KNOWLEDGE) {
        gyre_http2_client_options http2 = {
            .prior_knowledge = true, .connection = &(gyre_http2_options){.initial_window = 65535}};
        SOAK_CHECK(gyre_http2_client_new(&http, &http2, &owner->http));
        return;
    }
    gyre_web_client_options options = {owner->loop, &http,
                                       .tls = &(gyre_tls_options){.ca_pem = soak_certificate_pem}};
    SOAK_CHECK(gyre_web_client_new(&options, &owner->http));
}

static bool uses_http2(const session *owner) {
    return owner->route->protocol == WEB_PRIOR_KNOWLEDGE ||
           owner->route->listener == LISTENER_WEB_TLS;
}

static uint64_t draw_number(const web_call *self, uint64_t limit) {
    return next_random(&self->owner->random_state) % limit;
}

[[noreturn]] static void fail_call(const web_call *self, const char *reason) {
    soak_fail("a %s call for /%s/%s: %s; status %d, %zu of %zu bytes received, action %d",
              self->owner->route->name, soak_coding_names[self->coding],
              soak_handler_names[self->handler], reason, self->status, self->received_size,
              self->expected_body.size, self->action);
}

static void cancel_call(web_call *self) {
    self->is_cancelled = true;
    gyre_http_call_cancel(self->call);
}

static void on_timer(void *arg, int) {
    web_call *self = arg;
    if (self->action == CANCEL_FROM_TIMER) {
        cancel_call(self);
        return;
    }
    self->is_paused = false;
    gyre_http_call_resume(self->call);
}

/* Returns false if the loop is shutting down. */
static bool start_timer(web_call *self) {
    return !gyre_timer_start(&self->timer, GYRE_US((int64_t)draw_number(self, 3000)));
}

static web_call *get_active_call(void *operation_id) {
    web_call *self = soak_get_operation_data(operation_id);
    if (self->is_cancelled) fail_call(self, "a callback other than `done` ran after cancellation");
    if (self->has_ended) fail_call(self, "a callback other than `done` ran after `end`");
    return self;
}

static void on_writability(void *operation_id, gyre_http_call *call, bool writable) {
    web_call *self = get_active_call(operation_id);
    if (!writable || self->has_uploaded) return;
    self->has_uploaded = true;
    gyre_http_text body = self->expected_body;
    size_t first_size = body.size / 2;
    /* `done` reports the cause of a failed write. */
    if (!gyre_http_call_write(call, body.data, first_size) &&
        !gyre_http_call_write(call, body.data + first_size, body.size - first_size))
        gyre_http_call_end(call, nullptr);
}

static void on_head(void *operation_id, gyre_http_call *, const gyre_http_message *response) {
    web_call *self = get_active_call(operation_id);
    if (self->status) fail_call(self, "`head` ran twice");
    self->status = response->status;
    if (response->major_version != (uses_http2(self->owner) ? 2 : 1))
        fail_call(self, "the response has the wrong major_version");
    /* The client removes the length of a response that it decodes. A small body may not shrink. */
    if (self->status == 200 && self->coding != PLAIN && self->expected_body.size >= 1024 &&
        response->length >= 0)
        fail_call(self, "the response was not compressed");
    if (self->action == CANCEL_IN_HEAD) cancel_call(self);
}

static void on_body(void *operation_id, gyre_http_call *call, gyre_buffer *data) {
    web_call *self = get_active_call(operation_id);
    if (self->is_paused) fail_call(self, "`body` ran during a pause");
    if (self->status != 200) return;
    size_t size = gyre_buffer_size(data);
    if (size > self->expected_body.size - self->received_size ||
        memcmp(gyre_buffer_data(data), self->expected_body.data + self->received_size, size) != 0)
        fail_call(self, "the body differs from the expected bytes");
    self->received_size += size;
    if (self->action == CANCEL_IN_BODY) cancel_call(self);
    if (self->action == PAUSE_IN_BODY && start_timer(self)) {
        self->is_paused = true;
        gyre_http_call_pause(call);
    }
}

static void on_end(void *operation_id, gyre_http_call *, gyre_http_fields) {
    web_call *self = get_active_call(operation_id);
    if (self->status == 200 && self->received_size != self->expected_body.size)
        fail_call(self, "`end` ran for an incomplete body");
    self->has_ended = true;
}

static bool is_server_abort(const web_call *self, int error) {
    /* A proxy sends 502 if its upstream aborted before the proxy had read the response's head. */
    if (self->status == 502) return self->handler != FIBER;
    if (uses_http2(self->owner)) return error == GYRE_ESTREAMRESET;
    return error == GYRE_ETRUNCATED || error == -ECONNRESET;
}

/* Returns 0 if the call's action explains its outcome, and an error if a restart does. */
static int check_call_outcome(const web_call *self, int error) {
    if (!error && !self->has_ended && !self->is_cancelled)
        fail_call(self, "`done` reported success without `end`");
    if (!error && self->status == 200 && self->received_size == self->expected_body.size) {
        soak_add_to_counter(&soak_handler_counts[self->handler], 1);
        soak_add_to_counter(&soak_coding_counts[self->coding], 1);
        soak_add_to_counter(&soak_totals.message_count, 1);
        soak_add_to_counter(&soak_totals.byte_count, (long)self->received_size);
    } else if (self->is_cancelled && error == -ECANCELED) {
        soak_add_to_counter(&soak_totals.cancelled_call_count, 1);
    } else if (self->action == SERVER_ABORT && is_server_abort(self, error)) {
        soak_add_to_counter(&soak_totals.aborted_call_count, 1);
    } else {
        if (!soak_overlaps_restart(self->owner)) fail_call(self, gyre_errname(error));
        return error ? error : -EPROTO;
    }
    return 0;
}

static void free_call(web_call *self) {
    gyre_timer_stop(&self->timer);
    gyre_buffer_release(self->payload);
    free(self);
}

static void on_done(void *operation_id, int error) {
    web_call *self = soak_complete_operation(operation_id);
    session *owner = self->owner;
    error = check_call_outcome(self, error);
    free_call(self);
    soak_finish_web_call(owner, error);
}

static void draw_parameters(web_call *self) {
    const session *owner = self->owner;
    self->handler = (web_handler)draw_number(self, HANDLER_COUNT);
    if (owner->route->protocol == WEB && draw_number(self, 2))
        self->coding = (web_coding)draw_number(self, CODING_COUNT);
    bool keeps_connection = owner->is_persistent && !uses_http2(owner);
    /* The first call is not interrupted, so that the session is certain to open a connection. */
    if (owner->sent_count > 1 && draw_number(self, 2))
        self->action =
            (call_action)draw_number(self, keeps_connection ? CANCEL_IN_HEAD : ACTION_COUNT);
    if (self->action == SERVER_ABORT && (self->handler == CALLBACK || self->handler == STATIC_FILE))
        self->action = PAUSE_IN_BODY;
}

/* Returns a request without its URL. */
static gyre_http_request create_upload(web_call *self, message_header header) {
    header.requests_reset = self->action == SERVER_ABORT;
    self->payload =
        soak_create_message(self->owner->loop, header, MAX_BODY_SIZE, &self->owner->random_state);
    size_t size = gyre_buffer_size(self->payload);
    self->expected_body = (gyre_http_text){(const char *)gyre_buffer_data(self->payload), size};
    if (size < MAX_STREAMED_SIZE && draw_number(self, 4) == 0)
        return (gyre_http_request){.method = "POST", .streamed = true};
    return (gyre_http_request){.method = "POST", .body = self->expected_body.data, .size = size};
}

int soak_start_web_call(session *owner, message_header header) {
    static const gyre_http_receiver receiver = {.head = on_head,
                                                .body = on_body,
                                                .end = on_end,
                                                .writability = on_writability,
                                                .done = on_done};
    web_call *self = soak_allocate_zeroed(sizeof *self);
    self->owner = owner;
    gyre_timer_init(&self->timer, owner->loop, on_timer, self);
    draw_parameters(self);

    gyre_http_request request = {};
    char url[2 * GYRE_ADDRESS_TEXT_SIZE], file_name[32] = "";
    if (self->handler == STATIC_FILE) {
        size_t index = draw_number(self, FILE_COUNT);
        snprintf(file_name, sizeof file_name, "/%zu.txt", index);
        self->expected_body = soak_get_file_contents(index);
    } else {
        request = create_upload(self, header);
    }
    snprintf(url, sizeof url, "%s://%s/%s/%s%s",
             owner->route->listener == LISTENER_WEB_TLS ? "https" : "http", owner->address,
             soak_coding_names[self->coding], soak_handler_names[self->handler], file_name);
    request.url = url;

    void *operation_id = soak_begin_operation(soak_handler_names[self->handler], self);
    int error = gyre_http_send(owner->http, &request, &receiver, operation_id, &self->call);
    if (error)
        free_call(soak_complete_operation(operation_id));
    else if (self->action == CANCEL_FROM_TIMER)
        start_timer(self);
    return error;
}
