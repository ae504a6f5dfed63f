/* Workloads that upload a file to the web service, and subscribe to its event stream. */
#include "soak/workload.h"
#include <gyre/fiber_http.h>
#include <gyre/http2_client.h>

SOAK_DEFINE_CLEANUP(gyre_http_client, gyre_http_client_free)

static int open_call(workload *self, gyre_http_client *client, gyre_http_request request,
                     gyre_stream **stream) {
    char url[2 * GYRE_ADDRESS_TEXT_SIZE];
    snprintf(url, sizeof url, "http://%s%s", self->endpoints->addresses[LISTENER_WEB], request.url);
    request.url = url;
    SOAK_TRY(gyre_http_open_stream(client, &request, stream));
    return 0;
}

static int await_success(gyre_stream *stream) {
    const gyre_http_message *response = nullptr;
    int error = gyre_http_await_response(stream, &response);
    return error ? error : response->status == 200 ? 0 : -EPROTO;
}

static gyre_http_client *create_client(const workload *self, bool uses_http2) {
    gyre_http_client *client = nullptr;
    SOAK_CHECK(gyre_http2_client_new(&(gyre_http_client_options){.loop = self->loop},
                                     &(gyre_http2_client_options){.prior_knowledge = uses_http2},
                                     &client));
    return client;
}

#define BOUNDARY "gyre-soak-boundary"

int soak_upload_form(workload *self) {
    SOAK_OWNED(gyre_http_client) client = create_client(self, soak_draw_number(self, 2));
    SOAK_OWNED(gyre_stream) stream = nullptr;
    SOAK_OWNED(gyre_buffer) echo = nullptr;
    const gyre_http_request request = {.url = "/forms/upload",
                                       .method = "POST",
                                       .content_type = "multipart/form-data; boundary=" BOUNDARY,
                                       .streamed = true};
    SOAK_TRY(open_call(self, client, request, &stream));
    SOAK_TRY(gyre_stream_write_format(
        stream, "--" BOUNDARY "\r\nContent-Disposition: form-data; name=file; filename=%u\r\n\r\n",
        self->id));
    SOAK_TRY(gyre_stream_write(stream, self->bytes, self->size));
    SOAK_TRY(gyre_stream_write_format(stream, "\r\n--" BOUNDARY "--"));
    SOAK_TRY(gyre_stream_end_output(stream));
    SOAK_TRY(await_success(stream));
    SOAK_TRY(gyre_stream_read_all(stream, MAX_BODY_SIZE, &echo));
    soak_check_bytes(self, gyre_buffer_data(echo), gyre_buffer_size(echo));
    return 0;
}

/* Skips the events of other workloads, and leaves the stream by cancelling it. That takes HTTP/2:
 * an HTTP/1.1 server treats a FIN as a half-close until its next write. */
int soak_receive_event(workload *self) {
    SOAK_OWNED(gyre_http_client) client = create_client(self, true);
    SOAK_OWNED(gyre_stream) stream = nullptr;
    SOAK_TRY(open_call(self, client, (gyre_http_request){.url = "/forms/events"}, &stream));
    SOAK_TRY(await_success(stream));
    char expected_line[32], line[128] = "";
    snprintf(expected_line, sizeof expected_line, "data: %u", self->id);
    SOAK_CHECK(gyre_web_topic_publish(soak_topic,
                                      &(gyre_web_event){.data = expected_line + strlen("data: ")}));
    while (strcmp(line, expected_line) != 0) {
        ssize_t length = gyre_stream_read_line(stream, line, sizeof line);
        SOAK_TRY(length < 0 ? (int)length : 0);
    }
    return 0;
}
