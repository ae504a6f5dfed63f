/* The proxy's rewriting of fields. One byte selects `trust_forwarded`. Each later line is a field,
 * whose name ends at the first colon. */
#include "fuzz.h"
#include "web/proxy/rewrite.h"

#include <ctype.h>

enum { MAX_FIELD_COUNT = 100 };

/* The copy has no terminator and no slack, so the sanitizer detects a read beyond it. */
static gyre_http_text copy_text(const char *start, const char *end) {
    size_t size = (size_t)(end - start);
    return (gyre_http_text){memcpy(malloc(size ? size : 1), start, size), size};
}

/* Skips the lines that the HTTP parsers would reject for a control character or an empty name. */
static size_t read_fields(const char *text, const char *end, gyre_http_field *items) {
    size_t count = 0;
    for (const char *line_end; text < end && count < MAX_FIELD_COUNT; text = line_end + 1) {
        for (line_end = text; line_end < end && !iscntrl((uint8_t)*line_end);) line_end++;
        const char *colon = memchr(text, ':', (size_t)(line_end - text));
        if (colon && colon > text)
            items[count++] =
                (gyre_http_field){copy_text(text, colon), copy_text(colon + 1, line_end)};
    }
    return count;
}

static size_t count_fields(gyre_http_fields fields, const char *name) {
    size_t count = 0;
    for (size_t index = 0; index < fields.count; index++)
        count += gyre_http_is_caseless(fields.items[index].name, name);
    return count;
}

static void check_hop_by_hop_fields(gyre_http_fields fields) {
    static const char *const NAMES[] = {"connection", "keep-alive", "proxy-authorization",
                                        "transfer-encoding", "content-length"};
    for (size_t index = 0; index < sizeof NAMES / sizeof *NAMES; index++)
        fuzz_assert(!count_fields(fields, NAMES[index]), "no hop-by-hop field is forwarded");
}

static void check_request(const gyre_web_proxy *proxy, gyre_channel *client,
                          gyre_http_fields fields) {
    gyre__web_field_list list;
    const gyre_http_message request = {.host = GYRE_HTTP_TEXT("proxy"), .fields = fields};
    int error =
        gyre__web_rewrite_request_fields(&list, proxy, client, &request, (gyre_http_fields){});
    if (error == GYRE_EHEADERSTOOLARGE) return;
    fuzz_assert(!error, "the request is rewritten");
    check_hop_by_hop_fields(list.fields);
    fuzz_assert(count_fields(list.fields, "host") == 1 &&
                    count_fields(list.fields, "x-forwarded-for") == 1 &&
                    !count_fields(list.fields, "x_forwarded_for"),
                "a client can neither remove nor repeat the proxy's fields");
    fuzz_assert(proxy->options.trust_forwarded ||
                    (gyre_http_is(gyre_http_find(list.fields, "x-forwarded-proto"), "http") &&
                     gyre_http_is(gyre_http_find(list.fields, "x-forwarded-host"), "proxy") &&
                     !count_fields(list.fields, "forwarded")),
                "an untrusted client sets no forwarding field");
    gyre__web_field_list_destroy(&list);
}

static void check_response(gyre_web_proxy *proxy, gyre_channel *client, gyre_http_fields fields) {
    gyre__web_upstream upstream = {.proxy = proxy, .path = GYRE_HTTP_TEXT("/v1")};
    fuzz_assert(!gyre_url_parse(&upstream.url, "http://up/v1", nullptr), "the URL is valid");
    gyre__web_field_list list;
    gyre_buffer_pool *buffers = gyre_loop_buffers(gyre_channel_loop(client));
    int error = gyre__web_rewrite_response_fields(&list, buffers, &upstream, fields);
    if (error == GYRE_EHEADERSTOOLARGE) return;
    fuzz_assert(!error, "the response is rewritten");
    check_hop_by_hop_fields(list.fields);
    gyre_http_text location = gyre_http_find(list.fields, "location");
    if (location.data && location.data == list.text)
        fuzz_assert(*location.data == '/' && (location.size == 1 || (location.data[1] != '/' &&
                                                                     location.data[1] != '\\')),
                    "a rewritten Location names no other host");
    gyre__web_field_list_destroy(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!size) return 0;
    gyre_web_proxy proxy = {.options.trust_forwarded = *bytes & 1};
    gyre_http_field items[MAX_FIELD_COUNT];
    const char *text = (const char *)bytes;
    const gyre_http_fields fields = {items, read_fields(text + 1, text + size, items)};
    gyre_test_channel *test;
    fuzz_assert(!gyre_test_channel_new(nullptr, &test), "the channel is created");
    check_request(&proxy, gyre_test_channel_get(test), fields);
    check_response(&proxy, gyre_test_channel_get(test), fields);
    gyre_test_channel_free(test);
    for (size_t index = 0; index < fields.count; index++) {
        gyre_http_text path = items[index].value;
        fuzz_assert(gyre__web_has_parent_segment(path) || !memmem(path.data, path.size, "/../", 4),
                    "a parent segment is detected");
        free((void *)items[index].name.data);
        free((void *)path.data);
    }
    return 0;
}
