/* The parser of a response's head, for a caller that owns the connection. */
#include "http/codec/parser.h"
#include "http/message.h"
#include <gyre/http_client.h>
#include <limits.h>

int gyre_http_parse_response_head(const void *bytes, size_t size, const gyre_http_limits *limits,
                                  gyre_http_message **head, const char **why) {
    if (why) *why = nullptr;
    const gyre_http_limits effective_limits = limits ? *limits : (gyre_http_limits){};
    gyre__validator validator = {.function = __func__};
    gyre__http_validate_limits(&validator, &effective_limits);
    int error = gyre__validator_report(&validator, nullptr);
    if (error) return error;
    gyre__http_parser parser;
    gyre__http_parser_init(&parser, GYRE__HTTP_RESPONSES_TO_HEAD, &effective_limits);
    gyre__http_part part;
    size_t offset = 0;
    size = GYRE__MIN(size, INT_MAX);
    do { /* Empty lines may precede the head. */
        if (offset == size) return 0;
        int consumed =
            gyre__http_parse(&parser, (const char *)bytes + offset, size - offset, &part);
        if (consumed < 0 && why) *why = part.cause;
        if (consumed <= 0) return consumed;
        offset += (size_t)consumed;
    } while (part.kind != GYRE__HTTP_HEAD);
    gyre_http_message *copy = gyre_http_message_copy(&part.head.message);
    if (!copy) return -ENOMEM;
    gyre__http_unfold_fields(copy);
    *head = copy;
    return (int)offset;
}
