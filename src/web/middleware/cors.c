/* The server's side of the CORS protocol in the Fetch standard. */
#include "util/validator.h"
#include <gyre/web_middleware.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static constexpr size_t MAX_ADDED_FIELDS = 4;

typedef struct {
    gyre_http_text origins, methods, request_fields, exposed_fields; /* in `storage` */
    bool allows_any_origin, allows_any_field, allows_credentials;
    char max_age[24];
    char storage[];
} cors_policy;

typedef struct {
    const cors_policy *policy;
    gyre_http_text origin; /* empty unless it is allowed */
} cors_state;

/* Returns the element of `list` that equals `value`, or an empty text. */
static gyre_http_text find_element(gyre_http_text list, gyre_http_text value, bool ignores_case) {
    for (gyre_http_text element; gyre_http_list_next(&list, &element);)
        if (element.size == value.size &&
            !(ignores_case ? strncasecmp : strncmp)(element.data, value.data, value.size))
            return element;
    return (gyre_http_text){};
}

/* Returns the number of fields, at most two. */
static size_t add_origin_fields(const cors_state *state, gyre_http_field *fields) {
    fields[0] = (gyre_http_field){GYRE_HTTP_TEXT("Access-Control-Allow-Origin"), state->origin};
    if (!state->policy->allows_credentials) return 1;
    fields[1] = (gyre_http_field)GYRE_HTTP_FIELD("Access-Control-Allow-Credentials", "true");
    return 2;
}

/* Preflight requests. */

static bool allows_request_fields(const cors_policy *policy, gyre_http_text names) {
    for (gyre_http_text name; !policy->allows_any_field && gyre_http_list_next(&names, &name);)
        if (!find_element(policy->request_fields, name, true).size) return false;
    return true;
}

static void answer_preflight(const cors_state *state, gyre_http_exchange *exchange,
                             gyre_http_text method, gyre_http_text names) {
    const cors_policy *policy = state->policy;
    gyre_http_field fields[6] = {GYRE_HTTP_FIELD(
        "Vary", "Origin, Access-Control-Request-Method, Access-Control-Request-Headers")};
    gyre_http_response response = {.status = 204, .fields = {fields, 1}};
    const char *refusal =
        !state->origin.size                                  ? "CORS: the origin is not allowed\n"
        : !find_element(policy->methods, method, false).size ? "CORS: the method is not allowed\n"
        : !allows_request_fields(policy, names) ? "CORS: a request field is not allowed\n"
                                                : nullptr;
    if (refusal) {
        response.status = 403;
        response.content_type = "text/plain; charset=utf-8";
        response.body = refusal;
        response.size = strlen(refusal);
    } else {
        size_t count = 1 + add_origin_fields(state, fields + 1);
        fields[count++] =
            (gyre_http_field){GYRE_HTTP_TEXT("Access-Control-Allow-Methods"), policy->methods};
        /* The names are repeated, since "*" covers neither credentials nor `Authorization`. */
        if (names.size)
            fields[count++] =
                (gyre_http_field){GYRE_HTTP_TEXT("Access-Control-Allow-Headers"), names};
        fields[count++] =
            (gyre_http_field)GYRE_HTTP_FIELD("Access-Control-Max-Age", policy->max_age);
        response.fields.count = count;
    }
    gyre_http_respond(exchange, &response);
}

/* Other requests. */

static bool is_cors_field(gyre_http_text name) {
    static const char prefix[] = "access-control-";
    return name.size >= sizeof prefix && !strncasecmp(name.data, prefix, sizeof prefix - 1);
}

/* `fields` has room for those of `head` and MAX_ADDED_FIELDS. Returns their number. */
static size_t rewrite_fields(const cors_state *state, const gyre_http_response_head *head,
                             gyre_http_field *fields) {
    const cors_policy *policy = state->policy;
    size_t count = 0;
    /* An upstream server's fields would widen the policy, or be duplicates that browsers reject. */
    for (size_t i = 0; i < head->fields.count; i++)
        if (!is_cors_field(head->fields.items[i].name)) fields[count++] = head->fields.items[i];
    /* Also without an allowed origin, or a cache would serve this response to one. */
    if (!policy->allows_any_origin && !gyre_http_lists(head->fields, "vary", "origin"))
        fields[count++] = (gyre_http_field)GYRE_HTTP_FIELD("Vary", "Origin");
    if (!state->origin.size) return count;
    count += add_origin_fields(state, fields + count);
    if (policy->exposed_fields.size)
        fields[count++] = (gyre_http_field){GYRE_HTTP_TEXT("Access-Control-Expose-Headers"),
                                            policy->exposed_fields};
    return count;
}

static int on_response_head(gyre_http_filter_context *context,
                            const gyre_http_response_head *head) {
    gyre_http_field local_fields[32];
    size_t size = (head->fields.count + MAX_ADDED_FIELDS) * sizeof *local_fields;
    gyre_http_field *fields = size <= sizeof local_fields ? local_fields : malloc(size);
    if (!fields) return -ENOMEM;
    gyre_http_response_head copy = *head;
    copy.fields = (gyre_http_fields){
        fields, rewrite_fields(gyre_http_filter_get_state(context), head, fields)};
    int error = gyre_http_filter_pass_head(context, &copy);
    if (fields != local_fields) free(fields);
    return error;
}

static void apply_policy(void *arg, gyre_http_exchange *exchange,
                         const gyre_http_message *request) {
    static const gyre_http_filter filter = {.state_size = sizeof(cors_state),
                                            .head = on_response_head};
    const cors_policy *policy = arg;
    gyre_http_text origin = gyre_http_find(request->fields, "origin");
    const cors_state state = {.policy = policy,
                              .origin = policy->allows_any_origin
                                            ? policy->origins
                                            : find_element(policy->origins, origin, false)};
    if (origin.data && gyre_http_is(request->method, "OPTIONS")) {
        gyre_http_text method = gyre_http_find(request->fields, "access-control-request-method");
        if (method.data) {
            answer_preflight(&state, exchange, method,
                             gyre_http_find(request->fields, "access-control-request-headers"));
            return;
        }
    }
    cors_state *stored_state = gyre_web_add_state(exchange, &filter);
    if (!stored_state) return;
    *stored_state = state;
    gyre_web_continue(exchange);
}

/* Set-up. */

/* A browser sends `scheme://host[:port]` in lower case, without the scheme's default port. */
static bool is_serialized_origin(gyre_http_text origin) {
    const char *end = origin.data + origin.size;
    const char *host = origin.data + strspn(origin.data, "abcdefghijklmnopqrstuvwxyz0123456789+-.");
    if (host == origin.data || strncmp(host, "://", 3) != 0) return false;
    host += 3;
    if (host == end || host + strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789-._:[]") != end)
        return false;
    const char *default_port = !strncmp(origin.data, "https:", 6)  ? ":443"
                               : !strncmp(origin.data, "http:", 5) ? ":80"
                                                                   : nullptr;
    return !default_port ||
           strncmp(end - strlen(default_port), default_port, strlen(default_port)) != 0;
}

static void validate_origins(gyre__validator *validator, const gyre_web_cors_options *options) {
    gyre_http_text list = GYRE_HTTP_TEXT(options->origins), origin;
    if (gyre_http_is(list, "*")) {
        if (options->allows_credentials)
            gyre__validator_fail(validator, "origins is \"*\" with allows_credentials; expected a "
                                            "list of origins");
        return;
    }
    size_t count = 0;
    for (; gyre_http_list_next(&list, &origin); count++)
        if (!is_serialized_origin(origin))
            gyre__validator_fail(validator,
                                 "origins has \"%.*s\"; expected scheme://host[:port] in lower "
                                 "case, without a path or default port",
                                 (int)origin.size, origin.data);
    if (!count) gyre__validator_fail(validator, "origins is empty; expected a list or \"*\"");
}

static void validate_tokens(gyre__validator *validator, const char *name, const char *list,
                            bool allows_asterisk) {
    if (allows_asterisk && !strcmp(list, "*")) return;
    if (list[strspn(list, LETTERS_AND_DIGITS "!#$%&'+-.^_`|~, ")])
        gyre__validator_fail(validator, "%s is \"%s\"; expected a comma-separated list of names",
                             name, list);
}

static gyre_http_text store_text(char **storage, const char *text) {
    gyre_http_text copy = {*storage, strlen(text)};
    *storage = stpcpy(*storage, text) + 1;
    return copy;
}

static cors_policy *create_policy(const gyre_web_cors_options *options) {
    cors_policy *policy =
        malloc(sizeof *policy + strlen(options->origins) + strlen(options->methods) +
               strlen(options->request_fields) + strlen(options->exposed_fields) + 4);
    if (!policy) return nullptr;
    char *storage = policy->storage;
    policy->origins = store_text(&storage, options->origins);
    policy->methods = store_text(&storage, options->methods);
    policy->request_fields = store_text(&storage, options->request_fields);
    policy->exposed_fields = store_text(&storage, options->exposed_fields);
    policy->allows_any_origin = gyre_http_is(policy->origins, "*");
    policy->allows_any_field = gyre_http_is(policy->request_fields, "*");
    policy->allows_credentials = options->allows_credentials;
    (void)snprintf(policy->max_age, sizeof policy->max_age, "%" PRId64,
                   options->max_age / GYRE_SECONDS(1));
    return policy;
}

int gyre_web_use_cors_sized(gyre_web_router *router, const char *scope,
                            const gyre_web_cors_options *options, size_t size) {
    gyre__validator validator = {.function = "gyre_web_use_cors"};
    gyre_web_cors_options copy;
    gyre__copy_options(&validator, &copy, sizeof copy, options, size);
    gyre__validate_not_null(&validator, "origins", copy.origins);
    if (!copy.origins) copy.origins = "";
    if (!copy.methods) copy.methods = "GET, HEAD, POST, PUT, PATCH, DELETE";
    if (!copy.request_fields) copy.request_fields = "Authorization, Content-Type";
    if (!copy.exposed_fields) copy.exposed_fields = "";
    validate_origins(&validator, &copy);
    validate_tokens(&validator, "methods", copy.methods, false);
    validate_tokens(&validator, "request_fields", copy.request_fields, true);
    validate_tokens(&validator, "exposed_fields", copy.exposed_fields, !copy.allows_credentials);
    copy.max_age =
        gyre__resolve_optional(&validator, "max_age", copy.max_age, GYRE_SECONDS(600), 0);
    if (scope && scope[0] != '/')
        gyre__validator_fail(&validator, "scope is \"%s\"; expected a prefix, without a method",
                             scope);
    if (gyre__validator_report_to_logger(&validator, gyre_web_router_get_logger(router), "gyre"))
        return gyre_web_router_fail(router, -EINVAL);
    cors_policy *policy = create_policy(&copy);
    if (!policy) return gyre_web_router_fail(router, -ENOMEM);
    return gyre_web_router_use(
        router, scope,
        &(gyre_web_middleware){.head = apply_policy, .arg = policy, .destroy = free});
}
