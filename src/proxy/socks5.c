/* The CONNECT command of SOCKS5 (RFC 1928), with username and password authentication (RFC 1929).
 */
#include "proxy/handshake.h"

#include <netinet/in.h>
#include <string.h>

enum { VERSION = 5, AUTHENTICATION_VERSION = 1, COMMAND_CONNECT = 1 };
enum { METHOD_NONE = 0, METHOD_PASSWORD = 2, NO_ACCEPTABLE_METHOD = 0xff };
enum { TYPE_IPV4 = 1, TYPE_NAME = 3, TYPE_IPV6 = 4 };
enum { PORT_SIZE = 2 };

/* Indexed by the field REP. */
static const struct {
    int error;
    const char *text;
} failures[] = {{-ECONNABORTED, "unassigned"},
                {-ECONNABORTED, "general SOCKS server failure"},
                {-EPERM, "connection not allowed by ruleset"},
                {-ENETUNREACH, "network unreachable"},
                {-EHOSTUNREACH, "host unreachable"},
                {-ECONNREFUSED, "connection refused"},
                {-ETIMEDOUT, "TTL expired"},
                {-EOPNOTSUPP, "command not supported"},
                {-EAFNOSUPPORT, "address type not supported"}};

static int append_byte(gyre_buffer *output, size_t value) {
    return gyre_buffer_append_uint(output, value, 1, GYRE_BIG_ENDIAN);
}

static int append_string(gyre_buffer *output, const char *string) {
    int error = append_byte(output, strlen(string));
    return error ? error : gyre_buffer_append(output, string, strlen(string));
}

static int append_greeting(const gyre__proxy_handshake *self, gyre_buffer *output) {
    uint8_t method_count = *self->proxy->username ? 2 : 1;
    const uint8_t greeting[] = {VERSION, method_count, METHOD_NONE, METHOD_PASSWORD};
    return gyre_buffer_append(output, greeting, 2U + method_count);
}

static int append_credentials(gyre__proxy_handshake *self, gyre_buffer *output) {
    self->is_authenticating = true;
    int error = append_byte(output, AUTHENTICATION_VERSION);
    if (!error) error = append_string(output, self->proxy->username);
    return error ? error : append_string(output, self->proxy->password);
}

static int append_connect_request(gyre__proxy_handshake *self, gyre_buffer *output) {
    self->is_connecting = true;
    gyre_address_kind kind = gyre_address_get_kind(&self->target);
    uint8_t type = kind == GYRE_ADDRESS_IPV4   ? TYPE_IPV4
                   : kind == GYRE_ADDRESS_IPV6 ? TYPE_IPV6
                                               : TYPE_NAME;
    const uint8_t header[] = {VERSION, COMMAND_CONNECT, 0, type};
    int error = gyre_buffer_append(output, header, sizeof header);
    if (error) return error;
    const void *name = gyre_address_sockaddr(&self->target, &(socklen_t){});
    const struct sockaddr_in *ipv4 = name;
    const struct sockaddr_in6 *ipv6 = name;
    char host[GYRE_ADDRESS_TEXT_SIZE];
    if (type == TYPE_IPV4)
        error = gyre_buffer_append(output, &ipv4->sin_addr, sizeof ipv4->sin_addr);
    else if (type == TYPE_IPV6)
        error = gyre_buffer_append(output, &ipv6->sin6_addr, sizeof ipv6->sin6_addr);
    else
        error = append_string(output, gyre_address_host(&self->target, host));
    return error ? error
                 : gyre_buffer_append_uint(output, gyre_address_port(&self->target), PORT_SIZE,
                                           GYRE_BIG_ENDIAN);
}

static unsigned read_byte(gyre_cursor *input) {
    return (unsigned)gyre_cursor_uint(input, 1, GYRE_BIG_ENDIAN);
}

static int handle_method(gyre__proxy_handshake *self, unsigned method, gyre_buffer *output) {
    bool has_credentials = *self->proxy->username;
    if (method == METHOD_NONE) return append_connect_request(self, output);
    if (method == METHOD_PASSWORD && has_credentials) return append_credentials(self, output);
    if (method == METHOD_PASSWORD || method == NO_ACCEPTABLE_METHOD)
        return gyre__proxy_handshake_fail(self, -EACCES, "it requires %s",
                                          has_credentials ? "another authentication method"
                                                          : "authentication");
    return gyre__proxy_handshake_fail(self, GYRE_EMALFORMED,
                                      "it selected method %u, which was not offered", method);
}

static int handle_authentication_status(gyre__proxy_handshake *self, unsigned status,
                                        gyre_buffer *output) {
    if (!status) return append_connect_request(self, output);
    return gyre__proxy_handshake_fail(
        self, -EACCES, "it rejected the username and password with status %u", status);
}

/* A failure is reported from its code alone, since a proxy may close without sending the rest. */
static int read_connect_reply(gyre__proxy_handshake *self, unsigned code, gyre_cursor *input) {
    if (code) {
        size_t index = code < sizeof failures / sizeof *failures ? code : 0;
        return gyre__proxy_handshake_fail(self, failures[index].error, "it replied %u (%s)", code,
                                          failures[index].text);
    }
    read_byte(input); /* RSV */
    unsigned type = read_byte(input);
    if (!input->error && type != TYPE_IPV4 && type != TYPE_IPV6 && type != TYPE_NAME)
        return gyre__proxy_handshake_fail(
            self, GYRE_EMALFORMED, "its reply has address type %u; expected 1, 3 or 4", type);
    size_t address_size = type == TYPE_IPV4   ? sizeof(struct in_addr)
                          : type == TYPE_IPV6 ? sizeof(struct in6_addr)
                                              : read_byte(input);
    self->is_complete = gyre_cursor_bytes(input, address_size + PORT_SIZE) != nullptr;
    return 0;
}

static int read_reply(gyre__proxy_handshake *self, gyre_cursor input, gyre_buffer *output) {
    size_t input_size = input.left;
    unsigned version = read_byte(&input), code = read_byte(&input);
    if (input.error) return 0;
    /* Some proxies answer the credentials with the version of SOCKS, so either is accepted. */
    bool is_status = self->is_authenticating && !self->is_connecting;
    if (version != VERSION && !(is_status && version == AUTHENTICATION_VERSION))
        return gyre__proxy_handshake_fail(self, GYRE_EMALFORMED,
                                          "its reply has version %u, and is not SOCKS5", version);
    int error = self->is_connecting ? read_connect_reply(self, code, &input)
                : is_status         ? handle_authentication_status(self, code, output)
                                    : handle_method(self, code, output);
    if (error) return error;
    return input.error ? 0 : (int)(input_size - input.left);
}

const gyre__proxy_handshake_methods gyre__socks5_methods = {append_greeting, read_reply};
