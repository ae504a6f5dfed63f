#include "web/proxy/rewrite.h"

#include <gyre/pipeline.h>
#include <string.h>
#include <strings.h>

typedef enum : uint8_t {
    END_TO_END,
    HOP_BY_HOP,
    CONNECTION,
    TE,
    REQUEST_ONLY, /* removed from a request, but not from a response */
    EXPECT,
    LOCATION,
    FORWARDED_FOR,
    FORWARDED_HOST,
    FORWARDED_PROTO,
    OTHER_FORWARDED
} field_kind;

/* CGI and WSGI servers do not distinguish `_` from `-`, so `X_Real_IP` could replace `X-Real-IP`.
 */
static inline char normalize_name_byte(char byte) {
    return (char)(byte == '_' ? '-' : byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte);
}

static inline bool has_name_prefix(const char *name, const char *prefix, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (normalize_name_byte(name[i]) != normalize_name_byte(prefix[i])) return false;
    return true;
}

static inline bool is_same_name(gyre_http_text first, gyre_http_text second) {
    return first.size == second.size && has_name_prefix(first.data, second.data, first.size);
}

/* As has_name_prefix, 8 bytes at a time. `literal` has only lower-case letters, digits and hyphens,
 * and `name` has no control characters, so setting bit 0x20 folds the case. */
[[gnu::always_inline]] static inline bool starts_with_literal(const char *name, const char *literal,
                                                              size_t size) {
    constexpr uint64_t ONES = UINT64_MAX / 0xff;
#pragma GCC unroll 3
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        uint64_t word = 0, expected = 0;
        memcpy(&word, name + offset, GYRE__MIN(size - offset, sizeof word));
        memcpy(&expected, literal + offset, GYRE__MIN(size - offset, sizeof word));
        if ((word | 0x20 * ONES) != (expected | 0x20 * ONES))
            return memchr(name, '_', size) && has_name_prefix(name, literal, size);
    }
    return true;
}

#define IS_NAMED(name, literal)                                                                    \
    ((name).size == strlen(literal) && starts_with_literal((name).data, literal, strlen(literal)))

static field_kind classify_extension_field(gyre_http_text name) {
    static const char prefix[] = "x-forwarded-";
    if (IS_NAMED(name, "x-forwarded-for")) return FORWARDED_FOR;
    if (IS_NAMED(name, "x-forwarded-host")) return FORWARDED_HOST;
    if (IS_NAMED(name, "x-forwarded-proto")) return FORWARDED_PROTO;
    return IS_NAMED(name, "x-real-ip") || (name.size >= strlen(prefix) &&
                                           has_name_prefix(name.data, prefix, strlen(prefix)))
               ? OTHER_FORWARDED
               : END_TO_END;
}

/* `name` is not empty. The length is hop-by-hop here, since gyre frames each message itself. */
static inline field_kind classify_field(gyre_http_text name) {
    switch (*name.data | 0x20) {
    case 'c':
        return IS_NAMED(name, "connection")       ? CONNECTION
               : IS_NAMED(name, "content-length") ? HOP_BY_HOP
                                                  : END_TO_END;
    case 'e':
        return IS_NAMED(name, "expect") ? EXPECT : END_TO_END;
    case 'f':
        return IS_NAMED(name, "forwarded") ? OTHER_FORWARDED : END_TO_END;
    case 'h':
        return IS_NAMED(name, "host") || IS_NAMED(name, "http2-settings") ? REQUEST_ONLY
                                                                          : END_TO_END;
    case 'k':
        return IS_NAMED(name, "keep-alive") ? HOP_BY_HOP : END_TO_END;
    case 'l':
        return IS_NAMED(name, "location") ? LOCATION : END_TO_END;
    case 'p':
        /* A CGI program would read `Proxy` as its HTTP_PROXY variable. */
        if (IS_NAMED(name, "proxy")) return REQUEST_ONLY;
        return IS_NAMED(name, "proxy-connection") || IS_NAMED(name, "proxy-authenticate") ||
                       IS_NAMED(name, "proxy-authorization")
                   ? HOP_BY_HOP
                   : END_TO_END;
    case 't':
        return IS_NAMED(name, "te")                  ? TE
               : IS_NAMED(name, "transfer-encoding") ? HOP_BY_HOP
                                                     : END_TO_END;
    case 'u':
        return IS_NAMED(name, "upgrade") ? HOP_BY_HOP : END_TO_END;
    case 'x':
        return classify_extension_field(name);
    default:
        return END_TO_END;
    }
}

static int init_list(gyre__web_field_list *list, gyre_buffer_pool *pool, size_t capacity,
                     size_t text_size) {
    size_t size = capacity * sizeof *list->items + text_size;
    list->pool = pool;
    list->allocated_size = size > sizeof list->storage ? size : 0;
    list->items = list->allocated_size ? gyre_buffer_pool_allocate(pool, size) : list->storage;
    if (!list->items) return -ENOMEM;
    list->fields = (gyre_http_fields){list->items, 0};
    list->text = (char *)(list->items + capacity);
    return 0;
}

static void add_field(gyre__web_field_list *list, gyre_http_field field) {
    list->items[list->fields.count++] = field;
}

static char *put_text(char *position, gyre_http_text text) {
    return text.size ? mempcpy(position, text.data, text.size) : position;
}

static void remove_fields(gyre__web_field_list *list, size_t first_index, gyre_http_text name) {
    size_t count = first_index;
    for (size_t i = first_index; i < list->fields.count; i++)
        if (!is_same_name(list->items[i].name, name)) list->items[count++] = list->items[i];
    list->fields.count = count;
}

/* Removes the fields that `Connection` lists (RFC 9110, 7.6.1). Their number is limited, since each
 * takes a pass over `list`. Destroys `list` on failure. */
static int remove_connection_options(gyre__web_field_list *list, size_t first_index,
                                     gyre_http_fields received) {
    constexpr size_t MAX_OPTION_COUNT = 32;
    for (size_t i = 0, option_count = 0; i < received.count; i++) {
        if (!IS_NAMED(received.items[i].name, "connection")) continue;
        for (gyre_http_text options = received.items[i].value, name;
             gyre_http_list_next(&options, &name);) {
            if (++option_count > MAX_OPTION_COUNT) {
                gyre__web_field_list_destroy(list);
                return GYRE_EHEADERSTOOLARGE;
            }
            remove_fields(list, first_index, name);
        }
    }
    return 0;
}

static bool has_connection_options(const gyre_http_field *field) {
    return !IS_NAMED(field->value, "keep-alive") && !IS_NAMED(field->value, "close");
}

/* The state of a handler without events, which saves a system call for each request. */
typedef struct {
    uint8_t size;
    char text[sizeof "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255"];
} client_address;

static int allow_migration(gyre_context *, gyre_migration *) {
    return 0;
}

static int on_address_cache_added(gyre_context *context) {
    client_address *self = gyre_context_state(context);
    gyre_address address = {};
    char text[GYRE_ADDRESS_TEXT_SIZE] = "unknown"; /* as in RFC 7239 */
    gyre_channel_peer_address(gyre_context_channel(context), &address);
    gyre_address_kind kind = gyre_address_get_kind(&address);
    if (kind == GYRE_ADDRESS_IPV4 || kind == GYRE_ADDRESS_IPV6) gyre_address_host(&address, text);
    self->size = (uint8_t)GYRE__MIN(strcspn(text, "%"), sizeof self->text);
    memcpy(self->text, text, self->size);
    return 0;
}

/* The result's `data` is NULL if memory runs out. */
static gyre_http_text get_client_address(gyre_channel *client) {
    static const gyre_handler handler = {.name = "client address",
                                         .state_size = sizeof(client_address),
                                         .added = on_address_cache_added,
                                         .migrate = allow_migration};
    gyre_context *context = gyre_pipeline_find(client, &handler);
    if (!context &&
        gyre_pipeline_insert(client, GYRE_PLACE_FIRST, nullptr, &handler, nullptr, &context))
        return (gyre_http_text){};
    const client_address *self = gyre_context_state(context);
    return (gyre_http_text){self->text, self->size};
}

static size_t get_forwarded_for_size(gyre_http_fields fields) {
    size_t size = 0;
    for (size_t i = 0; i < fields.count; i++)
        if (classify_field(fields.items[i].name) == FORWARDED_FOR)
            size += fields.items[i].value.size + strlen(", ");
    return size;
}

/* Returns true if the request keeps `field`. */
static bool is_forwarded_in_request(const gyre_http_field *field, field_kind kind,
                                    const gyre_http_message *request, bool is_trusted) {
    if (kind == END_TO_END || kind == LOCATION) return true;
    /* The client has been told to continue if the body is already complete. */
    if (kind == EXPECT) return request->length && !request->body.size;
    /* A trusted proxy writes these names with `-`, so one with `_` is its client's. */
    return kind >= FORWARDED_FOR && is_trusted && !memchr(field->name.data, '_', field->name.size);
}

static void add_forwarding_fields(gyre__web_field_list *list, gyre_channel *client,
                                  const gyre_http_message *request, unsigned kept_kinds) {
    if (!(kept_kinds & 1U << FORWARDED_HOST) && request->host.size)
        add_field(list, (gyre_http_field){GYRE_HTTP_TEXT("X-Forwarded-Host"), request->host});
    if (kept_kinds & 1U << FORWARDED_PROTO) return;
    const gyre_http_text https = GYRE_HTTP_TEXT("https"), http = GYRE_HTTP_TEXT("http");
    add_field(list, (gyre_http_field){GYRE_HTTP_TEXT("X-Forwarded-Proto"),
                                      gyre_channel_is_secure(client) ? https : http});
}

static void apply_replacements(gyre__web_field_list *list, gyre_http_fields replacements) {
    for (size_t i = 0; i < replacements.count; i++)
        remove_fields(list, 1, replacements.items[i].name);
    for (size_t i = 0; i < replacements.count; i++) {
        const gyre_http_field *field = &replacements.items[i];
        if (IS_NAMED(field->name, "host"))
            list->items[0].value = field->value;
        else if (field->value.size)
            add_field(list, *field);
    }
}

int gyre__web_rewrite_request_fields(gyre__web_field_list *list, const gyre_web_proxy *proxy,
                                     gyre_channel *client, const gyre_http_message *request,
                                     gyre_http_fields replacements) {
    constexpr size_t MAX_ADDED_COUNT = 5;
    const gyre_http_fields received = request->fields;
    bool is_trusted = proxy->options.trust_forwarded, has_options = false;
    gyre_http_text address = get_client_address(client);
    if (!address.data ||
        init_list(list, gyre_loop_buffers(gyre_channel_loop(client)),
                  received.count + replacements.count + MAX_ADDED_COUNT,
                  address.size + (is_trusted ? get_forwarded_for_size(received) : 0)))
        return -ENOMEM;
    add_field(list, (gyre_http_field){GYRE_HTTP_TEXT("Host"), request->host});
    char *addresses_end = list->text;
    unsigned received_kinds = 0, kept_kinds = 0;
    for (const gyre_http_field *field = received.items; field < received.items + received.count;
         field++) {
        field_kind kind = classify_field(field->name);
        received_kinds |= 1U << kind;
        has_options |= kind == CONNECTION && has_connection_options(field);
        if (!is_forwarded_in_request(field, kind, request, is_trusted)) continue;
        kept_kinds |= 1U << kind;
        if (kind != FORWARDED_FOR)
            add_field(list, *field);
        else if (field->value.size)
            addresses_end = mempcpy(put_text(addresses_end, field->value), ", ", 2);
    }
    /* This precedes the proxy's own fields, so that a client cannot remove those. */
    int error = has_options ? remove_connection_options(list, 1, received) : 0;
    if (error) return error;
    addresses_end = put_text(addresses_end, address);
    add_field(list, (gyre_http_field){GYRE_HTTP_TEXT("X-Forwarded-For"),
                                      {list->text, (size_t)(addresses_end - list->text)}});
    add_forwarding_fields(list, client, request, kept_kinds);
    if (received_kinds & 1U << TE && gyre_http_lists(received, "te", "trailers"))
        add_field(list, (gyre_http_field)GYRE_HTTP_FIELD("TE", "trailers"));
    if (replacements.count) apply_replacements(list, replacements);
    return 0;
}

int gyre__web_rewrite_request_trailers(gyre__web_field_list *list, gyre_buffer_pool *pool,
                                       gyre_http_fields trailers, gyre_http_fields replacements) {
    if (init_list(list, pool, trailers.count, 0)) return -ENOMEM;
    for (size_t i = 0; i < trailers.count; i++)
        if (classify_field(trailers.items[i].name) == END_TO_END)
            add_field(list, trailers.items[i]);
    for (size_t i = 0; i < replacements.count; i++)
        remove_fields(list, 0, replacements.items[i].name);
    return 0;
}

static bool skip_text(gyre_http_text *text, gyre_http_text prefix, bool ignores_case) {
    if (!prefix.size) return true;
    if (text->size < prefix.size ||
        (ignores_case ? strncasecmp(text->data, prefix.data, prefix.size)
                      : memcmp(text->data, prefix.data, prefix.size)) != 0)
        return false;
    *text = (gyre_http_text){text->data + prefix.size, text->size - prefix.size};
    return true;
}

/* Maps a URL on the upstream's own address, which the client cannot use, to a path on the proxy. */
static gyre_http_text rewrite_location(char *storage, const gyre__web_upstream *upstream,
                                       gyre_http_text location) {
    const char *scheme = upstream->url.secure ? "https://" : "http://";
    gyre_http_text path = location;
    if (upstream->unix_address || !skip_text(&path, (gyre_http_text)GYRE_HTTP_TEXT(scheme), true) ||
        !skip_text(&path, (gyre_http_text)GYRE_HTTP_TEXT(upstream->url.authority), true) ||
        !skip_text(&path, upstream->path, false) || !path.size || *path.data != '/')
        return location;
    /* A browser would read these as the start of another host's name. It ignores a tab. */
    if (path.size > 1 && strchr("/\\\t", path.data[1])) return location;
    char *end = put_text(put_text(storage, upstream->proxy->prefix), path);
    return (gyre_http_text){storage, (size_t)(end - storage)};
}

int gyre__web_rewrite_response_fields(gyre__web_field_list *list, gyre_buffer_pool *pool,
                                      const gyre__web_upstream *upstream, gyre_http_fields fields) {
    const gyre_http_field *location = nullptr, *end = fields.items + fields.count;
    for (const gyre_http_field *field = fields.items; field < end && !location; field++)
        if (IS_NAMED(field->name, "location")) location = field;
    if (init_list(list, pool, fields.count + 1,
                  location ? location->value.size + upstream->proxy->prefix.size : 0))
        return -ENOMEM;
    bool has_options = false;
    for (const gyre_http_field *field = fields.items; field < end; field++) {
        field_kind kind = classify_field(field->name);
        has_options |= kind == CONNECTION && has_connection_options(field);
        if (field == location)
            add_field(list, (gyre_http_field){
                                field->name, rewrite_location(list->text, upstream, field->value)});
        else if (kind != HOP_BY_HOP && kind != CONNECTION && kind != TE)
            add_field(list, *field);
    }
    return has_options ? remove_connection_options(list, 0, fields) : 0;
}

bool gyre__web_has_parent_segment(gyre_http_text path) {
    /* The number of dots that the segment consists of so far, or more than 2. */
    size_t dot_count = 0;
    for (size_t i = 0; i < path.size; i++) {
        char decoded[2] = {path.data[i]};
        if (*decoded == '%' && path.size - i >= 3 &&
            gyre_url_decode((gyre_http_text){path.data + i, 3}, decoded, sizeof decoded) == 1)
            i += 2;
        /* Some servers also split at a backslash, and ignore a parameter after `;`. */
        bool is_separator = *decoded == '/' || *decoded == '\\' || *decoded == ';';
        if (is_separator && dot_count == 2) return true;
        dot_count = is_separator ? 0 : dot_count + (*decoded == '.' ? 1 : 3);
    }
    return dot_count == 2;
}

void gyre__web_write_target(char *target, const gyre__web_upstream *upstream,
                            const gyre_http_message *request) {
    gyre_http_text path = request->path;
    if (!skip_text(&path, upstream->proxy->prefix, false) || (path.size && *path.data != '/'))
        path = request->path;
    bool is_asterisk = path.size == 1 && *path.data == '*';
    char *end = put_text(is_asterisk ? target : put_text(target, upstream->path), path);
    if (end == target) *end++ = '/';
    if (request->query.size ||
        (request->target.size && request->target.data[request->target.size - 1] == '?'))
        *end++ = '?';
    *put_text(end, request->query) = '\0';
}
