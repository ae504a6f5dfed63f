/* The input from a protocol with pseudo-header fields. Its frames delimit a body, so the declared
 * length is checked here: a proxy that forwarded a wrong length over HTTP/1.1 would smuggle a
 * request. */
#include "http/codec/field_section.h"
#include "http/codec/syntax.h"
#include "http/server/request.h"

static void reject_malformed(gyre_http_exchange *exchange, int status) {
    gyre_http_protocol_reject(exchange, status,
                              status == 414 ? GYRE_ELINETOOLONG : GYRE_EMALFORMED);
}

void gyre_http_protocol_receive_head(gyre_http_exchange *exchange, gyre_http_field *fields,
                                     size_t count, bool ends_stream) {
    gyre__http_request_section section;
    int status =
        gyre__http_read_request_section(&section, fields, count, &exchange->service->limits);
    gyre_http_message *request = &section.head.message;
    if (!status && ends_stream && request->length > 0) status = 400;
    if (status) {
        reject_malformed(exchange, status);
        return;
    }
    /* A tunnel takes over the channel, which the other streams share. */
    if (GYRE__HTTP_IS_EXACTLY(request->method, "CONNECT")) {
        gyre_http_protocol_reject(exchange, 0, -EPROTONOSUPPORT);
        return;
    }
    gyre_buffer *cookies = nullptr;
    if (section.cookie_count > 1 &&
        !(cookies = gyre__http_join_cookies(&request->fields, exchange->pool))) {
        gyre_http_protocol_reject(exchange, 503, -ENOMEM);
        return;
    }
    if (ends_stream) request->length = 0;
    request->major_version = exchange->protocol->major_version;
    exchange->unreceived_length = request->length;
    exchange->request_ended = ends_stream;
    exchange->expects_continue = section.head.expects_continue && request->length;
    gyre__http_request_deliver_head(exchange, request, "", ends_stream ? 0 : -1);
    if (cookies) gyre_buffer_release(cookies);
}

void gyre_http_protocol_receive_body(gyre_http_exchange *exchange, gyre_buffer *buffer,
                                     size_t offset, size_t size) {
    if (exchange->is_finished || !size) return;
    if (gyre__http_subtract_length(&exchange->unreceived_length, size))
        gyre__http_request_deliver_body(exchange, buffer, offset, size);
    else
        reject_malformed(exchange, 400);
}

void gyre_http_protocol_receive_end(gyre_http_exchange *exchange, gyre_http_fields trailers) {
    if (!exchange->is_finished &&
        (exchange->unreceived_length > 0 || !gyre__http_are_request_trailers_valid(trailers)))
        reject_malformed(exchange, 400);
    gyre__http_request_deliver_end(exchange, trailers);
}
