#include "web/compression/coding.h"

#include "util/math.h"
#include <gyre/web_compression.h>
#include <string.h>

enum { MAX_WEIGHT = 1000, UNLISTED = -1 };
/* The index of `*` among the weights, after the codings. */
static constexpr size_t WILDCARD = GYRE__WEB_CODING_COUNT;

static const char *const NAMES[] = {[GYRE__WEB_IDENTITY] = "identity",
                                    [GYRE__WEB_GZIP] = "gzip",
                                    [GYRE__WEB_BROTLI] = "br",
                                    [GYRE__WEB_ZSTD] = "zstd",
                                    [WILDCARD] = "*"};

const char *gyre__web_get_coding_name(gyre__web_coding coding) {
    return NAMES[coding];
}

static bool is_whitespace(char byte) {
    return byte == ' ' || byte == '\t';
}

/* Removes the text up to and including the first `;`, and returns it without whitespace. */
static gyre_http_text take_item(gyre_http_text *text) {
    const char *separator = memchr(text->data, ';', text->size);
    gyre_http_text item = {text->data, separator ? (size_t)(separator - text->data) : text->size};
    size_t consumed_size = item.size + (separator != nullptr);
    *text = (gyre_http_text){text->data + consumed_size, text->size - consumed_size};
    while (item.size && is_whitespace(item.data[item.size - 1])) item.size--;
    while (item.size && is_whitespace(*item.data))
        item = (gyre_http_text){item.data + 1, item.size - 1};
    return item;
}

/* Parses `q=VALUE`. An invalid weight counts as 0, so the coding is not used. */
static int parse_weight(gyre_http_text text) {
    if (text.size < 3 || (text.data[0] | 0x20) != 'q' || text.data[1] != '=') return 0;
    size_t index = 2;
    int weight = 0;
    /* Java's HttpURLConnection omits the digit before the point. */
    if (text.data[index] == '0' || text.data[index] == '1')
        weight = (text.data[index++] - '0') * MAX_WEIGHT;
    if (index < text.size && text.data[index] != '.') return 0;
    index++;
    for (int scale = MAX_WEIGHT / 10; index < text.size; index++, scale /= 10) {
        if (text.data[index] < '0' || text.data[index] > '9') return 0;
        weight += (text.data[index] - '0') * scale;
    }
    return GYRE__MIN(weight, MAX_WEIGHT);
}

static void record_weight(gyre_http_text element, int weights[static WILDCARD + 1]) {
    gyre_http_text name = take_item(&element);
    size_t index = 0;
    while (index <= WILDCARD && !gyre_http_is_caseless(name, NAMES[index])) index++;
    if (index > WILDCARD && gyre_http_is_caseless(name, "x-gzip")) index = GYRE__WEB_GZIP;
    if (index > WILDCARD) return;
    int weight = element.size ? parse_weight(take_item(&element)) : MAX_WEIGHT;
    weights[index] = weights[index] == UNLISTED ? weight : GYRE__MIN(weights[index], weight);
}

gyre__web_accepted_codings gyre__web_parse_accept_encoding(gyre_http_fields fields) {
    static const char FIELD_NAME[] = "accept-encoding";
    int weights[WILDCARD + 1] = {UNLISTED, UNLISTED, UNLISTED, UNLISTED, UNLISTED};
    bool has_elements = false;
    for (size_t index = 0; index < fields.count; index++) {
        gyre_http_field field = fields.items[index];
        if (field.name.size != sizeof FIELD_NAME - 1 ||
            !gyre_http_is_caseless(field.name, FIELD_NAME))
            continue;
        for (gyre_http_text element; gyre_http_list_next(&field.value, &element);) {
            record_weight(element, weights);
            has_elements = true;
        }
    }
    gyre__web_accepted_codings accepted = {};
    if (!has_elements) return accepted;
    for (size_t coding = 0; coding < WILDCARD; coding++)
        if (weights[coding] == UNLISTED) weights[coding] = weights[WILDCARD];
    accepted.refuses_identity = weights[GYRE__WEB_IDENTITY] == 0;
    for (size_t coding = GYRE__WEB_GZIP; coding < WILDCARD; coding++)
        if (weights[coding] > 0 && weights[coding] >= weights[GYRE__WEB_IDENTITY])
            accepted.weights[coding] = (uint16_t)weights[coding];
    return accepted;
}

gyre__web_coding gyre__web_take_best_coding(gyre__web_accepted_codings *accepted,
                                            gyre__web_coding preferred) {
    const gyre__web_coding order[] = {preferred, GYRE__WEB_BROTLI, GYRE__WEB_ZSTD, GYRE__WEB_GZIP};
    gyre__web_coding best = GYRE__WEB_IDENTITY;
    for (size_t index = 0; index < sizeof order / sizeof *order; index++)
        if (accepted->weights[order[index]] > accepted->weights[best]) best = order[index];
    accepted->weights[best] = 0;
    return best;
}

static bool has_suffix(gyre_http_text text, const char *suffix) {
    size_t size = strlen(suffix);
    return text.size > size &&
           gyre_http_is_caseless((gyre_http_text){text.data + text.size - size, size}, suffix);
}

bool gyre_web_is_compressible(gyre_http_text content_type) {
    static const gyre_http_text TYPES[] = {GYRE_HTTP_TEXT("application/json"),
                                           GYRE_HTTP_TEXT("application/javascript"),
                                           GYRE_HTTP_TEXT("application/x-javascript"),
                                           GYRE_HTTP_TEXT("application/x-ndjson"),
                                           GYRE_HTTP_TEXT("application/jsonl"),
                                           GYRE_HTTP_TEXT("application/xml"),
                                           GYRE_HTTP_TEXT("application/yaml"),
                                           GYRE_HTTP_TEXT("application/toml"),
                                           GYRE_HTTP_TEXT("application/wasm"),
                                           GYRE_HTTP_TEXT("application/rtf"),
                                           GYRE_HTTP_TEXT("application/x-tar"),
                                           GYRE_HTTP_TEXT("font/ttf"),
                                           GYRE_HTTP_TEXT("font/otf"),
                                           GYRE_HTTP_TEXT("image/bmp"),
                                           GYRE_HTTP_TEXT("image/x-icon"),
                                           GYRE_HTTP_TEXT("image/vnd.microsoft.icon")};
    static constexpr size_t TEXT_PREFIX_SIZE = sizeof "text/" - 1;
    if (content_type.size <= TEXT_PREFIX_SIZE) return false;
    if (gyre_http_is_caseless((gyre_http_text){content_type.data, TEXT_PREFIX_SIZE}, "text/"))
        return true;
    gyre_http_text type = take_item(&content_type);
    for (size_t index = 0; index < sizeof TYPES / sizeof *TYPES; index++)
        if (type.size == TYPES[index].size && gyre_http_is_caseless(type, TYPES[index].data))
            return true;
    /* A gRPC message has its own compression, and `application/grpc+json` is a binary format. */
    return (has_suffix(type, "+json") || has_suffix(type, "+xml")) &&
           !memmem(type.data, type.size, "/grpc", sizeof "/grpc" - 1);
}
