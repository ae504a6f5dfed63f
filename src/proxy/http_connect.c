/* The CONNECT method of HTTP (RFC 9110, section 9.3.6), with Basic authentication (RFC 7617).
 * Nothing can be injected into the request: a gyre_address has no special character, and the
 * credentials are in Base64. */
#include "proxy/handshake.h"

#include "util/math.h"
#include <string.h>

enum { MAX_INTERIM_RESPONSE_COUNT = 8, MAX_LOGGED_REASON_SIZE = 100 };

static const gyre_http_limits limits = {.field_bytes = 16 << 10};

static int append_text(gyre_buffer *output, const char *text) {
    return gyre_buffer_append(output, text, strlen(text));
}

static int append_base64(gyre_buffer *output, const uint8_t *bytes, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    int error = 0;
    for (size_t offset = 0; offset < size && !error; offset += 3) {
        size_t count = GYRE__MIN(size - offset, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < count; i++) bits |= (uint32_t)bytes[offset + i] << (16 - 8 * i);
        char group[] = "====";
        for (size_t i = 0; i <= count; i++) group[i] = digits[bits >> (18 - 6 * i) & 63];
        error = append_text(output, group);
    }
    return error;
}

static int append_authorization(const gyre_proxy *proxy, gyre_buffer *output) {
    char credentials[sizeof proxy->username + sizeof proxy->password];
    int size = snprintf(credentials, sizeof credentials, "%s:%s", proxy->username, proxy->password);
    int error = append_text(output, "\r\nProxy-Authorization: Basic ");
    if (!error) error = append_base64(output, (const uint8_t *)credentials, (size_t)size);
    explicit_bzero(credentials, sizeof credentials);
    return error;
}

static int append_request(const gyre__proxy_handshake *self, gyre_buffer *output) {
    char target[GYRE_ADDRESS_TEXT_SIZE], head[3 * sizeof target];
    gyre_address_format(&self->target, target);
    (void)snprintf(head, sizeof head, "CONNECT %s HTTP/1.1\r\nHost: %s", target, target);
    int error = append_text(output, head);
    if (!error && *self->proxy->username) error = append_authorization(self->proxy, output);
    return error ? error : append_text(output, "\r\n\r\n");
}

static int convert_status(int status) {
    switch (status) {
    case 401:
    case 407:
        return -EACCES;
    case 403:
        return -EPERM;
    case 405:
    case 501:
        return -EOPNOTSUPP;
    case 502:
    case 503:
        return -EHOSTUNREACH;
    case 504:
        return -ETIMEDOUT;
    default:
        return -ECONNABORTED;
    }
}

static int handle_response(gyre__proxy_handshake *self, const gyre_http_message *head) {
    self->is_complete = head->status / 100 == 2;
    if (self->is_complete) return 0;
    if (head->status >= 200 || head->status == 101)
        return gyre__proxy_handshake_fail(
            self, convert_status(head->status), "it replied %d %.*s", head->status,
            (int)GYRE__MIN(head->reason.size, MAX_LOGGED_REASON_SIZE), head->reason.data);
    if (++self->interim_response_count <= MAX_INTERIM_RESPONSE_COUNT) return 0;
    return gyre__proxy_handshake_fail(self, GYRE_EMALFORMED,
                                      "it sent more than %d interim responses",
                                      MAX_INTERIM_RESPONSE_COUNT);
}

static int read_response(gyre__proxy_handshake *self, gyre_cursor input, gyre_buffer *) {
    gyre_http_message *head = nullptr;
    const char *cause = nullptr;
    int size = gyre_http_parse_response_head(input.next, input.left, &limits, &head, &cause);
    if (cause)
        return gyre__proxy_handshake_fail(self, GYRE_EMALFORMED, "its response is invalid: %s",
                                          cause);
    if (size <= 0) return size;
    int error = handle_response(self, head);
    gyre_http_message_free(head);
    return error ? error : size;
}

const gyre__proxy_handshake_methods gyre__http_connect_methods = {append_request, read_response};
