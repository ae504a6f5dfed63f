/* The set-up of a router. */
#include "web/router/router.h"

#include "util/compiler.h"
#include <stdlib.h>

int gyre_web_router_new_sized(const gyre_web_router_options *options, size_t size,
                              gyre_web_router **router) {
    gyre__validator validator = {.function = "gyre_web_router_new"};
    gyre_web_router_options copy;
    gyre__copy_options(&validator, &copy, sizeof copy, options, size);
    gyre__validate_not_null(&validator, "router", router);
    if (router) *router = nullptr;
    if (gyre__validator_report_to_logger(&validator, copy.logger, "gyre") || !router)
        return -EINVAL;
    gyre_web_router *self = malloc(sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre_web_router){.rules = {copy.allows_encoded_slashes, copy.allows_empty_segments},
                              .options = copy,
                              .routes_end = &self->routes,
                              .middleware_end = &self->middleware};
    *router = self;
    return 0;
}

void gyre_web_router_free(gyre_web_router *router) {
    if (!router) return;
    gyre__web_tree_clear(&router->root);
    gyre__web_tree_clear(&router->prefixes);
    for (gyre__web_route *route = router->routes, *next; route; route = next) {
        next = route->next;
        if (route->callbacks.destroy) route->callbacks.destroy(route->callbacks.arg);
        free((void *)route->chain.items);
        free(route->leaf.pattern);
        free(route);
    }
    for (gyre__web_middleware *entry = router->middleware, *next; entry; entry = next) {
        next = entry->next;
        if (entry->callbacks.destroy) entry->callbacks.destroy(entry->callbacks.arg);
        free(entry->scope);
        free(entry);
    }
    free((void *)router->unrouted_chain.items);
    free(router);
}

int gyre_web_router_fail(gyre_web_router *router, int error) {
    if (!router->is_built && !router->error) router->error = error;
    return error;
}

gyre_logger gyre_web_router_get_logger(const gyre_web_router *router) {
    return router->options.logger;
}

/* Logs the failure of `validator`, and returns `error` for it. Without one, memory has run out. */
static int report_failure(gyre_web_router *self, const gyre__validator *validator, int error) {
    if (!gyre__validator_report_to_logger(validator, self->options.logger, "gyre")) error = -ENOMEM;
    return gyre_web_router_fail(self, self->is_built ? -EBUSY : error);
}

/* Returns NULL if `validator` has failed or now fails, or if memory runs out. */
static gyre__web_pattern *parse_argument(const gyre_web_router *self, gyre__validator *validator,
                                         const char *name, const char *text) {
    if (self->is_built)
        gyre__validator_fail(validator, "the router is immutable after gyre_web_router_build");
    gyre__validate_not_null(validator, name, text);
    if (!text || gyre__validator_has_failed(validator)) return nullptr;
    return gyre__web_parse_pattern(validator, text, self->rules);
}

/* Routes. */

static void validate_handlers(gyre__validator *validator, const gyre_web_route *route,
                              const char *pattern) {
    bool has_callback = route->request || route->head;
    if (has_callback == (route->fiber != nullptr))
        gyre__validator_fail(validator,
                             "\"%s\" has %s; expected either fiber, or request, head or both",
                             pattern, has_callback ? "a fiber and a callback" : "no handler");
    if (route->aggregates_body && !route->fiber)
        gyre__validator_fail(validator, "\"%s\" sets aggregates_body, but fiber is NULL", pattern);
}

static bool is_new_method(const gyre_web_router *self, gyre_http_text method) {
    for (size_t i = 0; i < self->method_count; i++)
        if (gyre__web_is_equal(self->methods[i], method)) return false;
    return method.size;
}

/* Takes ownership of `pattern`. */
static int insert_route(gyre_web_router *self, gyre__validator *validator,
                        gyre__web_pattern *pattern, const gyre_web_route *callbacks) {
    bool has_new_method = is_new_method(self, pattern->method);
    validate_handlers(validator, callbacks, pattern->text);
    if (has_new_method && self->method_count == GYRE__WEB_MAX_METHODS)
        gyre__validator_fail(validator, "\"%s\" exceeds the limit of %d different methods",
                             pattern->text, GYRE__WEB_MAX_METHODS);
    gyre__web_route *route =
        gyre__validator_has_failed(validator) ? nullptr : malloc(sizeof *route);
    if (!route) {
        free(pattern);
        return report_failure(self, validator, -EINVAL);
    }
    /* A refused route stays in the list, since the tree may have borrowed from its pattern. */
    *route = (gyre__web_route){.leaf.pattern = pattern, .step = {GYRE__WEB_IN_ROUTE, pattern}};
    *self->routes_end = route;
    self->routes_end = &route->next;
    const gyre__web_leaf *conflict;
    int error = gyre__web_tree_insert(&self->root, &route->leaf, &conflict);
    if (error == -EEXIST)
        gyre__validator_fail(validator, "\"%s\" conflicts with \"%s\"", pattern->text,
                             conflict->pattern->text);
    if (error) return report_failure(self, validator, error);
    route->callbacks = *callbacks;
    if (has_new_method) self->methods[self->method_count++] = pattern->method;
    return 0;
}

static int add_route(gyre_web_router *self, gyre__validator *validator, const char *text,
                     const gyre_web_route *callbacks) {
    gyre__web_pattern *pattern = parse_argument(self, validator, "pattern", text);
    int error = pattern ? insert_route(self, validator, pattern, callbacks)
                        : report_failure(self, validator, -EINVAL);
    if (error && callbacks->destroy) callbacks->destroy(callbacks->arg);
    return error;
}

int gyre_web_router_add_sized(gyre_web_router *router, const char *pattern,
                              const gyre_web_route *route, size_t size) {
    gyre__validator validator = {.function = "gyre_web_router_add"};
    gyre_web_route copy;
    gyre__copy_options(&validator, &copy, sizeof copy, route, size);
    return add_route(router, &validator, pattern, &copy);
}

/* Middleware. */

static int add_middleware(gyre_web_router *self, gyre__validator *validator, const char *text,
                          const gyre_web_middleware *callbacks) {
    gyre__validate_not_null(validator, "head", callbacks->head);
    gyre__web_pattern *scope = parse_argument(self, validator, "scope", text);
    gyre__web_middleware *entry = scope ? malloc(sizeof *entry) : nullptr;
    if (!entry) {
        free(scope);
        if (callbacks->destroy) callbacks->destroy(callbacks->arg);
        return report_failure(self, validator, -EINVAL);
    }
    *entry = (gyre__web_middleware){.step = {GYRE__WEB_IN_MIDDLEWARE, scope},
                                    .passed_step = {GYRE__WEB_PAST_MIDDLEWARE, scope},
                                    .callbacks = *callbacks,
                                    .scope = scope,
                                    .prefix_length =
                                        scope->method.size ? 0 : gyre__web_get_prefix_length(scope),
                                    .index = ++self->middleware_count,
                                    .router = self};
    *self->middleware_end = entry;
    self->middleware_end = &entry->next;
    return 0;
}

int gyre_web_router_use_sized(gyre_web_router *router, const char *scope,
                              const gyre_web_middleware *middleware, size_t size) {
    gyre__validator validator = {.function = "gyre_web_router_use"};
    gyre_web_middleware copy;
    gyre__copy_options(&validator, &copy, sizeof copy, middleware, size);
    return add_middleware(router, &validator, scope, &copy);
}

/* Mounting. */

/* Returns the text of `pattern` below `prefix`, for the caller to free, or NULL. */
static char *join_patterns(const gyre__web_pattern *prefix, const gyre__web_pattern *pattern) {
    size_t prefix_size = gyre__web_get_prefix_length(prefix) < prefix->count
                             ? (size_t)(strrchr(prefix->path, '/') - prefix->path)
                             : strlen(prefix->path);
    const char *path = prefix_size && !strcmp(pattern->path, "/") ? "" : pattern->path;
    char *text;
    return asprintf(&text, "%.*s%.*s%s", (int)(pattern->path - pattern->text), pattern->text,
                    (int)prefix_size, prefix->path, path) < 0
               ? nullptr
               : text;
}

static int move_entries(gyre_web_router *self, gyre__validator *validator,
                        const gyre__web_pattern *prefix, gyre_web_router *child) {
    int error = child->error;
    for (gyre__web_middleware *entry = child->middleware; entry && !error; entry = entry->next) {
        char *text = join_patterns(prefix, entry->scope);
        if (!text) return -ENOMEM;
        error = add_middleware(self, validator, text, &entry->callbacks);
        entry->callbacks.destroy = nullptr;
        free(text);
    }
    for (gyre__web_route *route = child->routes; route && !error; route = route->next) {
        char *text = join_patterns(prefix, route->leaf.pattern);
        if (!text) return -ENOMEM;
        error = add_route(self, validator, text, &route->callbacks);
        route->callbacks.destroy = nullptr;
        free(text);
    }
    return error;
}

int gyre_web_router_mount(gyre_web_router *router, const char *prefix, gyre_web_router *child) {
    gyre__validator validator = {.function = "gyre_web_router_mount"};
    gyre__web_pattern *pattern = parse_argument(router, &validator, "prefix", prefix);
    if (child == router) child = nullptr;
    if (!child) gyre__validator_fail(&validator, "child is NULL or the router itself");
    if (pattern && pattern->method.size)
        gyre__validator_fail(&validator, "prefix is \"%s\"; expected no method", prefix);
    int error = pattern && child && !pattern->method.size
                    ? gyre_web_router_fail(router, move_entries(router, &validator, pattern, child))
                    : report_failure(router, &validator, -EINVAL);
    free(pattern);
    gyre_web_router_free(child);
    return error;
}

/* Building. */

/* `route` is NULL for a request that has no route. */
static bool can_apply(const gyre__web_middleware *entry, const gyre__web_pattern *route) {
    if (entry->scope->method.size) return route && gyre__web_is_equivalent(route, entry->scope);
    return !route || gyre__web_can_have_prefix(route, entry->scope, entry->prefix_length);
}

typedef struct {
    const gyre__web_middleware *entry;
    size_t route_count;
    bool is_out_of_memory;
} scope_search;

static void append_to_chain(scope_search *search, gyre__web_chain *chain) {
    /* The capacity is the next power of two. */
    if (!(chain->count & (chain->count - 1))) {
        void *items = reallocarray((void *)chain->items, chain->count ? 2 * chain->count : 1,
                                   sizeof *chain->items);
        search->is_out_of_memory |= !items;
        if (!items) return;
        chain->items = (const gyre__web_middleware **)items;
    }
    chain->items[chain->count++] = search->entry;
}

static void count_route(void *arg, gyre__web_leaf *leaf) {
    scope_search *search = arg;
    search->route_count += can_apply(search->entry, leaf->pattern);
}

static void extend_route_chain(void *arg, gyre__web_leaf *leaf) {
    scope_search *search = arg;
    if (can_apply(search->entry, leaf->pattern))
        append_to_chain(search, &GYRE__CONTAINER(leaf, gyre__web_route, leaf)->chain);
}

/* Visits at least the routes to which `entry` can apply. A scan of all would be quadratic. */
static scope_search search_scope(const gyre_web_router *self, const gyre__web_middleware *entry,
                                 void (*visit)(void *search, gyre__web_leaf *leaf)) {
    const gyre__web_pattern *scope = entry->scope;
    scope_search search = {.entry = entry};
    bool is_prefix = !scope->method.size;
    size_t route_length =
        scope->count - (scope->segments[scope->count - 1].kind == GYRE__WEB_WILDCARD);
    gyre__web_tree_visit(&self->root, &(gyre__web_tree_visitor){
                                          .pattern = scope,
                                          .length = is_prefix ? entry->prefix_length : route_length,
                                          .includes_longer_paths = is_prefix,
                                          .visit = visit,
                                          .arg = &search});
    return search;
}

static int build_chains(gyre_web_router *self) {
    for (gyre__web_middleware *entry = self->middleware; entry; entry = entry->next) {
        scope_search search = search_scope(self, entry, extend_route_chain);
        if (can_apply(entry, nullptr)) {
            append_to_chain(&search, &self->unrouted_chain);
            entry->leaf.pattern = entry->scope;
            if (gyre__web_tree_insert_prefix(&self->prefixes, &entry->leaf, entry->prefix_length))
                return -ENOMEM;
        }
        if (search.is_out_of_memory) return -ENOMEM;
    }
    return 0;
}

/* A mistyped scope would otherwise leave its route unprotected. */
static void validate_scopes(const gyre_web_router *self, gyre__validator *validator) {
    for (const gyre__web_middleware *entry = self->middleware; entry; entry = entry->next)
        if (entry->scope->method.size && !search_scope(self, entry, count_route).route_count)
            gyre__validator_fail(validator,
                                 "the scope \"%s\" has a method, but no route has that pattern",
                                 entry->scope->text);
}

int gyre_web_router_build(gyre_web_router *router, gyre_http_service *service) {
    if (router->error) return router->error;
    gyre__validator validator = {.function = "gyre_web_router_build"};
    gyre__validate_not_null(&validator, "service", service);
    if (service && (service->request || service->head || service->rejected || service->arg))
        gyre__validator_fail(&validator, "service has request, head, rejected or arg; expected "
                                         "NULL, since the router sets them");
    validate_scopes(router, &validator);
    if (gyre__validator_report_to_logger(&validator, router->options.logger, "gyre") || !service)
        return -EINVAL;
    if (!router->is_built) {
        int error = build_chains(router);
        if (error) return gyre_web_router_fail(router, error);
        router->is_built = true;
    }
    service->head = gyre__web_dispatch_head;
    service->request = gyre__web_dispatch_request;
    service->rejected = gyre__web_dispatch_rejection;
    service->arg = router;
    return 0;
}
