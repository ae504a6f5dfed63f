/* The `Set-Cookie` field (RFC 6265, 4.1). Each cookie is a filter that adds its field to the head.
 */
#include "util/validator.h"
#include <gyre/http_filter.h>
#include <gyre/web_cookie.h>
#include <string.h>
#include <strings.h>

/* Browsers ignore a cookie, or an attribute, above these sizes. */
static constexpr size_t MAX_COOKIE_SIZE = 4096;
static constexpr size_t MAX_ATTRIBUTE_SIZE = 1024;
static constexpr size_t MAX_FIELD_SIZE = MAX_COOKIE_SIZE + 2 * MAX_ATTRIBUTE_SIZE + 128;

#define ALPHANUMERICS "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

static bool needs_escape(uint8_t byte) {
    return byte <= ' ' || byte > '~' || strchr("\"%,;\\", byte);
}

static size_t get_encoded_size(const char *value) {
    size_t size = 0;
    for (; *value; value++) size += needs_escape((uint8_t)*value) ? 3 : 1;
    return size;
}

static bool consists_of(const char *text, const char *characters) {
    return *text && !text[strspn(text, characters)];
}

static bool is_valid_path(const char *path) {
    for (const char *position = path; *position; position++)
        if ((uint8_t)*position <= ' ' || (uint8_t)*position > '~' || *position == ';') return false;
    return *path == '/' && strlen(path) <= MAX_ATTRIBUTE_SIZE;
}

static bool has_prefix(const char *name, const char *prefix) {
    return !strncasecmp(name, prefix, strlen(prefix));
}

static void validate_syntax(gyre__validator *validator, const gyre_web_cookie *cookie) {
    if (!consists_of(cookie->name, ALPHANUMERICS "!#$%&'*+-.^_`|~"))
        gyre__validator_fail(validator, "name is \"%.64s\"; expected a token", cookie->name);
    size_t size = strlen(cookie->name) + get_encoded_size(cookie->value);
    if (size > MAX_COOKIE_SIZE)
        gyre__validator_fail(validator,
                             "name and the encoded value have %zu bytes; expected at most %zu",
                             size, MAX_COOKIE_SIZE);
    if (!is_valid_path(cookie->path))
        gyre__validator_fail(validator,
                             "path is \"%.64s\"; expected up to %zu visible ASCII characters that "
                             "start with '/' and have no ';'",
                             cookie->path, MAX_ATTRIBUTE_SIZE);
    if (cookie->domain && (!consists_of(cookie->domain, ALPHANUMERICS "-._") ||
                           strlen(cookie->domain) > MAX_ATTRIBUTE_SIZE))
        gyre__validator_fail(validator, "domain is \"%.64s\"; expected an ASCII host name",
                             cookie->domain);
    if (cookie->max_age && cookie->max_age < GYRE_SECONDS(1))
        gyre__validator_fail(validator, "max_age is %" PRId64 " ns; expected 0, or at least 1 s",
                             cookie->max_age);
    gyre__validate_range(validator, "same_site", cookie->same_site, GYRE_WEB_SAME_SITE_LAX,
                         GYRE_WEB_SAME_SITE_NONE, "");
}

static void validate_security(gyre__validator *validator, const gyre_web_cookie *cookie) {
    bool is_host_only = has_prefix(cookie->name, "__Host-");
    if (cookie->allows_plain_http && (is_host_only || has_prefix(cookie->name, "__Secure-") ||
                                      cookie->same_site == GYRE_WEB_SAME_SITE_NONE))
        gyre__validator_fail(validator, "allows_plain_http is set; expected false with "
                                        "GYRE_WEB_SAME_SITE_NONE, __Host- or __Secure-");
    if (is_host_only && (cookie->domain || strcmp(cookie->path, "/") != 0))
        gyre__validator_fail(validator, "path or domain is set; expected neither with __Host-");
}

/* Returns null if memory runs out. */
static gyre_buffer *format_cookie(gyre_buffer_pool *pool, const gyre_web_cookie *cookie) {
    static const char *const SAME_SITE_NAMES[] = {"Lax", "Strict", "None"};
    char text[MAX_FIELD_SIZE], *end = stpcpy(stpcpy(text, cookie->name), "=");
    for (const char *position = cookie->value; *position; position++) {
        if (needs_escape((uint8_t)*position))
            end += snprintf(end, sizeof "%00", "%%%02X", (uint8_t)*position);
        else
            *end++ = *position;
    }
    end = stpcpy(stpcpy(end, "; Path="), cookie->path);
    if (cookie->domain) end = stpcpy(stpcpy(end, "; Domain="), cookie->domain);
    if (cookie->max_age || cookie->is_expired)
        end += snprintf(end, 32, "; Max-Age=%" PRId64,
                        cookie->is_expired ? 0 : cookie->max_age / GYRE_SECONDS(1));
    if (!cookie->allows_plain_http) end = stpcpy(end, "; Secure");
    if (!cookie->allows_scripts) end = stpcpy(end, "; HttpOnly");
    end = stpcpy(stpcpy(end, "; SameSite="), SAME_SITE_NAMES[cookie->same_site]);
    return gyre_buffer_copy(pool, text, (size_t)(end - text));
}

typedef struct {
    gyre_buffer_pool *pool;
    gyre_buffer *value;
} cookie_state;

/* The last filter runs first, so prepending keeps the cookies in the order in which they were set.
 */
static int prepend_field(gyre_http_filter_context *context, const gyre_http_response_head *head) {
    const cookie_state *self = gyre_http_filter_get_state(context);
    if (head->is_rejection) return gyre_http_filter_pass_head(context, head);
    size_t count = head->fields.count;
    gyre_http_field *fields = gyre_buffer_pool_allocate(self->pool, (count + 1) * sizeof *fields);
    if (!fields) return -ENOMEM;
    fields[0] = (gyre_http_field){
        GYRE_HTTP_TEXT("Set-Cookie"),
        {(const char *)gyre_buffer_data(self->value), gyre_buffer_size(self->value)}};
    if (count) memcpy(fields + 1, head->fields.items, count * sizeof *fields);
    gyre_http_response_head copy = *head;
    copy.fields = (gyre_http_fields){fields, count + 1};
    int error = gyre_http_filter_pass_head(context, &copy);
    gyre_buffer_pool_free(self->pool, fields, (count + 1) * sizeof *fields);
    return error;
}

static void destroy_state(void *state) {
    gyre_buffer_release(((cookie_state *)state)->value);
}

static const gyre_http_filter cookie_filter = {
    .state_size = sizeof(cookie_state), .head = prepend_field, .destroy = destroy_state};

int gyre_web_set_cookie_sized(gyre_http_exchange *exchange, const gyre_web_cookie *cookie,
                              size_t size) {
    gyre_loop *loop = gyre_channel_loop(gyre_http_exchange_channel(exchange));
    gyre__validator validator = {.function = "gyre_web_set_cookie"};
    gyre_web_cookie copy;
    gyre__copy_options(&validator, &copy, sizeof copy, cookie, size);
    gyre__validate_not_null(&validator, "name", copy.name);
    if (!copy.name) copy.name = "";
    if (!copy.value) copy.value = "";
    if (!copy.path) copy.path = "/";
    validate_syntax(&validator, &copy);
    validate_security(&validator, &copy);
    int error = gyre__validator_report(&validator, loop);
    if (error) return error;

    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    gyre_buffer *value = format_cookie(pool, &copy);
    gyre_http_filter_context *context = nullptr;
    error = value ? gyre_http_add_filter(exchange, &cookie_filter, &context) : -ENOMEM;
    if (error)
        gyre_buffer_release(value);
    else
        *(cookie_state *)gyre_http_filter_get_state(context) = (cookie_state){pool, value};
    return error;
}
