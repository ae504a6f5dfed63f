/* Code that the client's and the server's side of the opening handshake (RFC 6455, section 4)
 * share. */
#pragma once

#include <gyre/buffer.h>
#include <gyre/http_message.h>

#define GYRE__WS_KEY "Sec-WebSocket-Key"
#define GYRE__WS_ACCEPT "Sec-WebSocket-Accept"
#define GYRE__WS_PROTOCOL "Sec-WebSocket-Protocol"
#define GYRE__WS_VERSION "Sec-WebSocket-Version"

/* The base64 lengths of a 16-byte nonce and of a SHA-1 digest. */
enum { GYRE__WS_KEY_SIZE = 24, GYRE__WS_ACCEPT_KEY_SIZE = 28 };

/* Returns 0, or -EIO if libcrypto fails. */
[[nodiscard]] int gyre__ws_get_random_bytes(uint8_t *bytes, int size);

/* Both write a NUL-terminated string, and return 0, or -EIO if libcrypto fails. */
[[nodiscard]] int gyre__ws_generate_key(char key[GYRE__WS_KEY_SIZE + 1]);
[[nodiscard]] int gyre__ws_compute_accept_key(const char key[GYRE__WS_KEY_SIZE],
                                              char accept_key[GYRE__WS_ACCEPT_KEY_SIZE + 1]);

bool gyre__ws_key_is_valid(gyre_http_text key);

/* As gyre_http_find, but returns an empty value for a field that is repeated. */
gyre_http_text gyre__ws_find_unique_field(gyre_http_fields fields, const char *name);

/* Iterates over a comma-separated list that may be split over several fields called `name`. The
 * caller sets `fields` and `name`. */
typedef struct {
    gyre_http_fields fields;
    const char *name;
    gyre_http_text remaining_text; /* of the current field */
} gyre__ws_list_iterator;

bool gyre__ws_next_list_element(gyre__ws_list_iterator *self, gyre_http_text *element);

/* Sets `joined` to the non-empty `handshake_fields`, followed by all `user_fields`. Returns the
 * array's buffer, which the caller releases, or null if memory runs out. */
gyre_buffer *gyre__ws_join_fields(gyre_buffer_pool *pool, gyre_http_fields handshake_fields,
                                  gyre_http_fields user_fields, gyre_http_fields *joined);
