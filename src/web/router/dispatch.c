/* Passes a request through its middleware to its route, and answers it if it has no route.
 *
 * If middleware returns without gyre_web_continue, the head is deferred. When the server repeats
 * the head, the path is matched again, and the chain resumes after that middleware. */
#include "web/router/router.h"

#include "util/compiler.h"
#include <gyre/loop.h>
#include <gyre/services.h>
#include <gyre/span.h>

/* The span makes a watchdog or trace name `callback` instead of the router. */
static inline void call_handler(gyre_http_request_fn callback, void *arg,
                                gyre_http_exchange *exchange, const gyre_http_message *request) {
    gyre_span span = gyre_span_begin(nullptr, (gyre_function)callback);
    callback(arg, exchange, request);
    if (gyre_span_is_recorded(span)) gyre_span_end(span);
}

/* Calls a handler, which may delegate to another router. The server would repeat a head that the
 * other router has deferred in this one, so that its middleware would run without end. */
static void call_head_handler(gyre_http_request_fn callback, void *arg,
                              gyre_http_exchange *exchange, const gyre_http_message *request) {
    call_handler(callback, arg, exchange, request);
    const gyre__web_step *step = gyre_http_get_route(exchange);
    /* Only a deferred head can be repeated. */
    if (!step || step->kind != GYRE__WEB_IN_MIDDLEWARE || gyre_http_repeat_head(exchange)) return;
    gyre_loop_log_limited(gyre_channel_loop(gyre_http_exchange_channel(exchange)), GYRE_LOG_ERROR,
                          "HTTP: a handler called another router, whose middleware on \"%s\" "
                          "deferred the request; expected gyre_web_router_mount",
                          step->pattern->text);
    gyre_http_fail(exchange, 500, -EINVAL);
}

/* Returns true if every middleware of `chain` that applies has passed the request on. */
static bool run_chain(const gyre__web_chain *chain, size_t passed_index, const gyre__web_path *path,
                      gyre_http_exchange *exchange, const gyre_http_message *request) {
    for (size_t i = 0; i < chain->count; i++) {
        const gyre__web_middleware *entry = chain->items[i];
        if (entry->index <= passed_index ||
            !gyre__web_has_prefix(path, entry->scope, entry->prefix_length))
            continue;
        gyre_http_set_route(exchange, &entry->step);
        call_handler(entry->callbacks.head, entry->callbacks.arg, exchange, request);
        if (gyre_http_get_status(exchange)) return false;
        if (gyre_http_get_route(exchange) == &entry->passed_step) continue;
        if (gyre_http_defer_head(exchange) == -ENOMEM) gyre_http_fail(exchange, 503, -ENOMEM);
        return false;
    }
    return true;
}

static void respond_with_allow(gyre_http_exchange *exchange, bool is_options, const char *methods) {
    static const char body[] = "Method Not Allowed\n";
    const gyre_http_field fields[] = {GYRE_HTTP_FIELD("Allow", methods)};
    gyre_http_response response = {.status = 204, .fields = GYRE_HTTP_FIELDS(fields)};
    if (!is_options) {
        response.status = 405;
        response.content_type = "text/plain; charset=utf-8";
        response.body = body;
        response.size = sizeof body - 1;
    }
    gyre_http_respond(exchange, &response);
}

/* `path` has no segments if the target is `*` or an authority. */
static void respond_without_route(const gyre_web_router *self, const gyre__web_path *path,
                                  gyre_http_exchange *exchange, const gyre_http_message *request) {
    bool is_options = gyre_http_is(request->method, "OPTIONS");
    bool is_for_server = is_options && !path->count, has_path = is_for_server;
    char methods[GYRE__WEB_MAX_METHODS * (GYRE__WEB_MAX_METHOD_SIZE + sizeof ", ") +
                 sizeof "HEAD, OPTIONS"];
    char *end = methods;
    bool allows_head = false;
    for (size_t i = 0; i < self->method_count; i++) {
        gyre_http_text method = self->methods[i];
        if (!is_for_server && !(path->count && gyre__web_tree_match(&self->root, method, path)))
            continue;
        has_path = true;
        bool is_head = gyre_http_is(method, "HEAD");
        allows_head |= is_head || gyre_http_is(method, "GET");
        if (!is_head && !gyre_http_is(method, "OPTIONS"))
            end = stpcpy(mempcpy(end, method.data, method.size), ", ");
    }
    stpcpy(end, allows_head ? "HEAD, OPTIONS" : "OPTIONS");
    if (has_path)
        respond_with_allow(exchange, is_options, methods);
    else if (self->options.not_found)
        call_head_handler(self->options.not_found, self->options.arg, exchange, request);
    else
        gyre_http_respond_text(exchange, 404, "Not Found\n");
}

enum { MAX_SELECTED_COUNT = 64 };

/* The middleware whose scope includes a path, in order. `count` may exceed the capacity. */
typedef struct {
    const gyre__web_middleware *items[MAX_SELECTED_COUNT];
    size_t count;
} middleware_selection;

static void select_middleware(void *arg, gyre__web_leaf *leaf) {
    middleware_selection *selection = arg;
    const gyre__web_middleware *entry = GYRE__CONTAINER(leaf, gyre__web_middleware, leaf);
    size_t i = selection->count++;
    if (i >= MAX_SELECTED_COUNT) return;
    for (; i && selection->items[i - 1]->index > entry->index; i--)
        selection->items[i] = selection->items[i - 1];
    selection->items[i] = entry;
}

/* Skips the scopes that do not include `path`, so that a 404 takes no time for each of them. */
static bool run_unrouted_chain(const gyre_web_router *self, size_t passed_index,
                               const gyre__web_path *path, gyre_http_exchange *exchange,
                               const gyre_http_message *request) {
    middleware_selection selection;
    selection.count = 0;
    gyre__web_tree_visit_prefixes(&self->prefixes, path, select_middleware, &selection);
    gyre__web_chain chain =
        selection.count <= MAX_SELECTED_COUNT
            ? (gyre__web_chain){.items = selection.items, .count = selection.count}
            : self->unrouted_chain;
    return run_chain(&chain, passed_index, path, exchange, request);
}

GYRE__SLOW_PATH static void dispatch_without_route(const gyre_web_router *self, size_t passed_index,
                                                   const gyre__web_path *path, const char *defect,
                                                   gyre_http_exchange *exchange,
                                                   const gyre_http_message *request) {
    if (!run_unrouted_chain(self, passed_index, path, exchange, request)) return;
    gyre_http_set_route(exchange, nullptr);
    if (defect) {
        char text[64];
        (void)snprintf(text, sizeof text, "Bad Request: the path has %s\n", defect);
        gyre_http_respond_text(exchange, 400, text);
    } else {
        respond_without_route(self, path, exchange, request);
    }
}

/* Returns the index of the middleware that has passed the request on, or 0 if `step` is of another
 * router, whose handler has delegated to this one. */
static size_t get_passed_index(const gyre_web_router *self, const gyre__web_step *step) {
    if (step->kind != GYRE__WEB_PAST_MIDDLEWARE) return 0;
    const gyre__web_middleware *entry = GYRE__CONTAINER(step, gyre__web_middleware, passed_step);
    return entry->router == self ? entry->index : 0;
}

void gyre__web_dispatch_head(void *arg, gyre_http_exchange *exchange,
                             const gyre_http_message *request) {
    const gyre_web_router *self = arg;
    const gyre__web_step *step = gyre_http_get_route(exchange);
    size_t passed_index = step ? get_passed_index(self, step) : 0;

    gyre_http_text text = request->path;
    /* An absolute URL may have an empty path (RFC 9110, section 4.2.3). */
    if (!text.size && !gyre_http_is(request->method, "CONNECT")) text = (gyre_http_text){"/", 1};
    gyre__web_path path;
    const char *defect = nullptr;
    const gyre__web_leaf *leaf = nullptr;
    path.count = 0;
    if (text.size && text.data[0] == '/') {
        defect = gyre__web_split_path(text, self->rules, &path);
        if (!defect) leaf = gyre__web_tree_match(&self->root, request->method, &path);
    }
    if (!leaf) {
        dispatch_without_route(self, passed_index, &path, defect, exchange, request);
        return;
    }
    const gyre__web_route *route = GYRE__CONTAINER(leaf, gyre__web_route, leaf);
    if (route->chain.count && !run_chain(&route->chain, passed_index, &path, exchange, request))
        return;
    gyre_http_set_route(exchange, &route->step);
    const gyre_web_route *callbacks = &route->callbacks;
    if (callbacks->head)
        call_head_handler(callbacks->head, callbacks->arg, exchange, request);
    else if (callbacks->fiber && !callbacks->aggregates_body)
        gyre_http_spawn_fiber(exchange, request, callbacks->fiber, callbacks->arg, nullptr);
}

void gyre__web_dispatch_request(void *, gyre_http_exchange *exchange,
                                const gyre_http_message *request) {
    const gyre__web_step *step = gyre_http_get_route(exchange);
    if (!step || step->kind != GYRE__WEB_IN_ROUTE) return;
    const gyre_web_route *callbacks = &GYRE__CONTAINER(step, gyre__web_route, step)->callbacks;
    if (callbacks->request)
        call_handler(callbacks->request, callbacks->arg, exchange, request);
    else if (callbacks->aggregates_body)
        gyre_http_spawn_fiber(exchange, request, callbacks->fiber, callbacks->arg, nullptr);
}

void gyre__web_dispatch_rejection(void *arg, gyre_channel *channel, int status, int error) {
    const gyre__web_chain *chain = &((const gyre_web_router *)arg)->unrouted_chain;
    for (size_t i = 0; i < chain->count; i++) {
        const gyre_web_middleware *callbacks = &chain->items[i]->callbacks;
        if (callbacks->rejected && !chain->items[i]->prefix_length)
            callbacks->rejected(callbacks->arg, channel, status, error);
    }
}

int gyre_web_continue(gyre_http_exchange *exchange) {
    if (!gyre_loop_in_thread(gyre_channel_loop(gyre_http_exchange_channel(exchange))))
        return GYRE_EWRONGTHREAD;
    /* First, since a finished exchange may outlive the router. -EINVAL means that the head is not
     * deferred, as inside the middleware's callback. */
    int error = gyre_http_repeat_head(exchange);
    if (error && error != -EINVAL) return error;
    const gyre__web_step *step = gyre_http_get_route(exchange);
    if (!step || step->kind != GYRE__WEB_IN_MIDDLEWARE) return -EALREADY;
    gyre_http_set_route(exchange, &GYRE__CONTAINER(step, gyre__web_middleware, step)->passed_step);
    return 0;
}
