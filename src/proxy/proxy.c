/* Parsing and validating a proxy's options. No message quotes the URL, since any part of a mistyped
 * URL may be a password. */
#include "proxy/proxy.h"

#include "util/validator.h"
#include <stdlib.h>
#include <string.h>

enum { SOCKS5_PORT = 1080, HTTP_PORT = 80, MAX_SOCKS5_CREDENTIAL_SIZE = 255 };

static constexpr char WHITESPACE[] = " \t\r\n";

static gyre_http_text make_text(const char *start, const char *end) {
    return (gyre_http_text){start, (size_t)(end - start)};
}

/* Returns the position after the scheme. */
static const char *parse_scheme(gyre__validator *validator, gyre_proxy *self, const char *url) {
    const char *separator = strstr(url, "://");
    if (!separator) return url;
    gyre_http_text scheme = make_text(url, separator);
    self->is_socks5 =
        gyre_http_is_caseless(scheme, "socks5") || gyre_http_is_caseless(scheme, "socks5h");
    if (!self->is_socks5 && !gyre_http_is_caseless(scheme, "http"))
        gyre__validator_fail(validator,
                             "url has an unsupported scheme; expected socks5, socks5h or http");
    return separator + strlen("://");
}

static void parse_authority(gyre__validator *validator, gyre_proxy *self, const char *authority) {
    size_t length = strlen(authority);
    while (length && strchr(WHITESPACE, authority[length - 1])) length--;
    if (length && authority[length - 1] == '/') length--;
    bool has_port = memchr(authority, ':', length) && authority[length - 1] != ']';
    char text[2 * GYRE_ADDRESS_TEXT_SIZE];
    int size = snprintf(text, sizeof text, "%.*s", (int)GYRE__MIN(length, GYRE_ADDRESS_TEXT_SIZE),
                        authority);
    if (!has_port)
        (void)snprintf(text + size, sizeof text - (size_t)size, ":%d",
                       self->is_socks5 ? SOCKS5_PORT : HTTP_PORT);
    gyre_address address;
    const char *reason = nullptr;
    if (!gyre_address_parse(&address, text, &reason) &&
        (gyre_address_get_kind(&address) == GYRE_ADDRESS_ANY || !gyre_address_port(&address)))
        reason = "expected a host, and a port from 1 to 65535";
    if (reason)
        gyre__validator_fail(validator, "url has an invalid address: %s", reason);
    else
        gyre_address_format(&address, self->address);
}

static void decode_credential(gyre__validator *validator, const char *name, gyre_http_text text,
                              char value[static GYRE__PROXY_MAX_CREDENTIAL_SIZE + 1]) {
    int result = gyre_url_decode(text, value, GYRE__PROXY_MAX_CREDENTIAL_SIZE + 1);
    if (result >= 0) return;
    value[0] = '\0';
    gyre__validator_fail(validator, "the %s in url %s", name,
                         result == -ERANGE ? "is longer than 1024 bytes"
                                           : "has an invalid percent-encoding");
}

static void parse_userinfo(gyre__validator *validator, gyre_proxy *self, const char *start,
                           const char *end) {
    const char *colon = memchr(start, ':', (size_t)(end - start));
    decode_credential(validator, "username", make_text(start, colon ? colon : end), self->username);
    if (colon) decode_credential(validator, "password", make_text(colon + 1, end), self->password);
}

static void validate_credential(gyre__validator *validator, const gyre_proxy *self,
                                const char *name, const char *value) {
    size_t length = strlen(value);
    size_t max_length =
        self->is_socks5 ? MAX_SOCKS5_CREDENTIAL_SIZE : GYRE__PROXY_MAX_CREDENTIAL_SIZE;
    if (length > max_length)
        gyre__validator_fail(validator, "%s has %zu bytes; expected at most %zu", name, length,
                             max_length);
    for (size_t i = 0; i < length && !self->is_socks5; i++)
        if ((uint8_t)value[i] < ' ' || value[i] == '\x7f')
            gyre__validator_fail(validator, "%s has a control character, which HTTP forbids", name);
}

static void validate_credentials(gyre__validator *validator, const gyre_proxy *self,
                                 const char *username, const char *password) {
    validate_credential(validator, self, "username", username);
    validate_credential(validator, self, "password", password);
    if (!*username && *password)
        gyre__validator_fail(validator, "password is set, but username is empty");
    if (!self->is_socks5 && strchr(username, ':'))
        gyre__validator_fail(validator, "username has a colon, which HTTP forbids");
}

static void apply_options(gyre__validator *validator, gyre_proxy *self,
                          const gyre_proxy_options *options) {
    const char *start =
        parse_scheme(validator, self, options->url + strspn(options->url, WHITESPACE));
    /* The last `@`, so that a password may contain one without encoding it. */
    const char *at_sign = strrchr(start, '@');
    parse_authority(validator, self, at_sign ? at_sign + 1 : start);
    if (options->username || options->password) {
        const char *username = options->username ? options->username : "";
        const char *password = options->password ? options->password : "";
        validate_credentials(validator, self, username, password);
        (void)snprintf(self->username, sizeof self->username, "%s", username);
        (void)snprintf(self->password, sizeof self->password, "%s", password);
    } else if (at_sign) {
        parse_userinfo(validator, self, start, at_sign);
        validate_credentials(validator, self, self->username, self->password);
    }
}

int gyre_proxy_new_sized(const gyre_proxy_options *user_options, size_t size, gyre_proxy **proxy) {
    gyre_proxy_options options;
    gyre__validator validator = {.function = "gyre_proxy_new"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    gyre__validate_not_null(&validator, "url", options.url);
    gyre_proxy *self = calloc(1, sizeof *self);
    if (!self) return -ENOMEM;
    gyre__refcount_init(&self->ref_count, 1);
    if (options.url) apply_options(&validator, self, &options);
    int error = gyre__validator_report(&validator, nullptr);
    if (error)
        gyre_proxy_free(self);
    else
        *proxy = self;
    return error;
}

void gyre_proxy_free(gyre_proxy *proxy) {
    if (!proxy || !gyre__refcount_decrement(&proxy->ref_count)) return;
    explicit_bzero(proxy->password, sizeof proxy->password);
    free(proxy);
}
