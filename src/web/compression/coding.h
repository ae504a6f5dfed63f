/* Content codings, and their negotiation by Accept-Encoding (RFC 9110, 12.5.3). */
#pragma once

#include <gyre/http_message.h>

typedef enum : uint8_t {
    GYRE__WEB_IDENTITY,
    GYRE__WEB_GZIP,
    GYRE__WEB_BROTLI,
    GYRE__WEB_ZSTD,
    GYRE__WEB_CODING_COUNT
} gyre__web_coding;

typedef struct {
    /* In thousandths. 0 for a coding that is refused, or that the client ranks below identity. */
    uint16_t weights[GYRE__WEB_CODING_COUNT];
    bool refuses_identity;
} gyre__web_accepted_codings;

/* Returns the token of `coding` in Content-Encoding. */
const char *gyre__web_get_coding_name(gyre__web_coding coding);

/* Without an Accept-Encoding field, only identity is accepted. */
gyre__web_accepted_codings gyre__web_parse_accept_encoding(gyre_http_fields fields);

static inline bool gyre__web_accepts_any_coding(const gyre__web_accepted_codings *accepted) {
    return accepted->weights[GYRE__WEB_GZIP] || accepted->weights[GYRE__WEB_BROTLI] ||
           accepted->weights[GYRE__WEB_ZSTD];
}

/* Removes the coding with the highest weight from `accepted`, and returns it. Among equal weights
 * the order is `preferred`, Brotli, zstd and gzip. Returns identity if no other remains. */
gyre__web_coding gyre__web_take_best_coding(gyre__web_accepted_codings *accepted,
                                            gyre__web_coding preferred);
