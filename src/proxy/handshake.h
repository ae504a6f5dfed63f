/* The requests and replies that open a tunnel, for each protocol. They do no I/O. */
#pragma once

#include "proxy/proxy.h"
#include <stdarg.h>
#include <stdio.h>

typedef struct {
    gyre_proxy *proxy;
    gyre_address target;                   /* a valid host name, or an IP address without a zone */
    unsigned interim_response_count;       /* of HTTP */
    bool is_authenticating, is_connecting; /* which SOCKS5 request was sent last */
    bool is_complete;
    char reason[160]; /* after an error, for the log */
} gyre__proxy_handshake;

typedef struct {
    /* Appends the first request to `output`. Returns 0 or -ENOMEM. */
    int (*start)(const gyre__proxy_handshake *handshake, gyre_buffer *output);
    /* Reads one reply from the start of `input`, and appends any next request to `output`. Returns
     * the reply's size, 0 if it is incomplete, or an error. An incomplete reply has a bounded size.
     */
    int (*read_reply)(gyre__proxy_handshake *handshake, gyre_cursor input, gyre_buffer *output);
} gyre__proxy_handshake_methods;

extern const gyre__proxy_handshake_methods gyre__socks5_methods, gyre__http_connect_methods;

/* Sets `reason`, and returns `error`. */
[[gnu::format(printf, 3, 4)]] static inline int
gyre__proxy_handshake_fail(gyre__proxy_handshake *handshake, int error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(handshake->reason, sizeof handshake->reason, format, arguments);
    va_end(arguments);
    return error;
}
