/* A hash of the parser's results for an input, which the tests and the fuzzer compare. */
#pragma once

#include "http/codec/parser.h"
#include <stdlib.h>
#include <string.h>

static inline void digest_bytes(uint64_t *hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) *hash = (*hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
}

static inline void digest_text(uint64_t *hash, gyre_http_text text) {
    digest_bytes(hash, &text.size, sizeof text.size);
    digest_bytes(hash, text.data, text.size);
}

static inline void digest_fields(uint64_t *hash, gyre_http_fields fields) {
    for (size_t i = 0; i < fields.count; i++) {
        digest_text(hash, fields.items[i].name);
        digest_text(hash, fields.items[i].value);
    }
}

static inline void digest_part(uint64_t *hash, const gyre__http_part *part) {
    const gyre_http_message *message = &part->head.message;
    if (part->kind == GYRE__HTTP_HEAD) {
        const int64_t numbers[] = {message->status, message->length, part->head.is_persistent};
        digest_bytes(hash, numbers, sizeof numbers);
        digest_text(hash, message->path);
        digest_text(hash, message->host);
        digest_fields(hash, message->fields);
    }
    if (!part->is_last) return;
    digest_bytes(hash, "end", 3);
    digest_fields(hash, message->trailers);
}

/* Feeds `first_size` bytes and then `step_size` more at a time. Each call gets an allocation of
 * exactly that size, so that a sanitizer detects a read past the end. */
static inline uint64_t compute_digest(gyre__http_parser parser, gyre_http_text input,
                                      size_t first_size, size_t step_size) {
    static gyre__http_part part;
    uint64_t hash = 1;
    for (size_t offset = 0, end = first_size; offset < input.size;) {
        if (end > input.size) end = input.size;
        int consumed = 0;
        if (offset < end) {
            char *bytes = memcpy(malloc(end - offset), input.data + offset, end - offset);
            consumed = gyre__http_parse(&parser, bytes, end - offset, &part);
            if (consumed > 0 && part.kind == GYRE__HTTP_DATA)
                digest_bytes(&hash, bytes, (size_t)consumed);
            if (consumed > 0) digest_part(&hash, &part);
            free(bytes);
        }
        if (consumed < 0) return hash + (uint64_t)part.error_status;
        if (!consumed && end == input.size) break;
        offset += (size_t)consumed;
        if (!consumed) end += step_size;
    }
    return hash;
}

/* Returns true if every scanner, on the whole input and on the split input, gives the same digest
 * as the portable scanner. */
static inline bool do_scanners_agree(gyre__http_parser_mode mode, const gyre_http_limits *limits,
                                     gyre_http_text input, size_t first_size, size_t step_size) {
    size_t count;
    gyre__http_parser parser;
    gyre__http_parser_init(&parser, mode, limits);
    parser.scanner = gyre__http_get_scanners(&count);
    uint64_t expected = compute_digest(parser, input, input.size, 1);
    for (; count--; parser.scanner++)
        if (compute_digest(parser, input, input.size, 1) != expected ||
            compute_digest(parser, input, first_size, step_size) != expected)
            return false;
    return true;
}
