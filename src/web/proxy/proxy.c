#include "web/proxy/proxy.h"

#include "web/proxy/balancer.h"
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static constexpr int64_t MAX_UPSTREAM_COUNT = 4096;

static bool skip_prefix(const char **text, const char *prefix) {
    if (strncasecmp(*text, prefix, strlen(prefix)) != 0) return false;
    *text += strlen(prefix);
    return true;
}

/* Returns NULL, or the reason why `path` cannot start a request target. */
static const char *read_path(gyre_http_text *path) {
    while (path->size && path->data[path->size - 1] == '/') path->size--;
    if (path->size && *path->data != '/') return "the path does not start with /";
    for (size_t i = 0; i < path->size; i++)
        if (path->data[i] < '!' || path->data[i] > '~' || strchr("?#", path->data[i]))
            return "the path has a query, or a character that needs percent-encoding";
    return nullptr;
}

/* Returns NULL, or the reason why `self->name` is invalid. */
static const char *parse_upstream(gyre__web_upstream *self) {
    const char *text = self->name, *reason = nullptr;
    bool has_h2c_prefix = skip_prefix(&text, "h2c+");
    gyre_address address;
    if (!strncmp(text, "unix:", strlen("unix:")) && !gyre_address_parse(&address, text, nullptr) &&
        gyre_address_get_kind(&address) == GYRE_ADDRESS_UNIX) {
        self->unix_address = text;
        self->is_h2c = has_h2c_prefix;
        text = "localhost";
    } else if (has_h2c_prefix) {
        return "h2c+ is not followed by the address of a Unix socket";
    } else {
        self->is_h2c = skip_prefix(&text, "h2c://");
        if (self->is_h2c && strstr(text, "://")) return "the URL has two schemes";
    }
    if (gyre_url_parse(&self->url, text, &reason)) return reason;
    self->path = self->url.target;
    return read_path(&self->path);
}

static void resolve_options(gyre__validator *validator, gyre_web_proxy_options *options) {
    if (!options->upstream == !options->upstreams)
        gyre__validator_fail(validator, "expected exactly one of upstream and upstreams");
    if (options->upstream) options->upstream_count = 1;
    gyre__validate_range(validator, "upstream_count", (int64_t)options->upstream_count, 1,
                         MAX_UPSTREAM_COUNT, "");
    gyre__validate_range(validator, "host", options->host, GYRE_WEB_PROXY_HOST_DEFAULT,
                         GYRE_WEB_PROXY_HOST_UPSTREAM, "");
    GYRE__RESOLVE_TIMEOUT(validator, options, connect_timeout, GYRE_SECONDS(5));
    GYRE__RESOLVE_LIMIT(validator, options, stall_timeout, GYRE_SECONDS(60));
    GYRE__RESOLVE_LIMIT(validator, options, max_connections, GYRE_OFF);
    GYRE__RESOLVE_OPTION(validator, options, max_window, 2 << 20, UINT16_MAX, 1 << 30);
    /* Below the 5 s of Node.js and Apache, so that their close does not cross a request. */
    options->idle_timeout = gyre__resolve_optional(validator, "idle_timeout", options->idle_timeout,
                                                   GYRE_SECONDS(4), GYRE_OFF);
    options->failure_timeout = gyre__resolve_optional(validator, "failure_timeout",
                                                      options->failure_timeout, GYRE_SECONDS(5), 0);
    /* The HTTP clients, which are created on first use, have the defaults of these. */
    const gyre_http_limits *limits = &options->limits;
    gyre__validate_range(validator, "limits.line", limits->line, 0, 1 << 30, "");
    gyre__validate_range(validator, "limits.field_bytes", limits->field_bytes, 0, 1 << 30, "");
    gyre__validate_range(validator, "limits.field_count", limits->field_count, 0, 1024, "");
    options->limits.body = GYRE_OFF;
}

/* Returns 0 or -ENOMEM. An invalid option is recorded in `validator`. */
static int copy_strings(gyre_web_proxy *self, gyre__validator *validator) {
    const gyre_web_proxy_options *options = &self->options;
    self->prefix_storage = strdup(options->strip_prefix ? options->strip_prefix : "");
    if (!self->prefix_storage) return -ENOMEM;
    self->prefix = (gyre_http_text)GYRE_HTTP_TEXT(self->prefix_storage);
    const char *reason = read_path(&self->prefix);
    if (reason) gyre__validator_fail(validator, "strip_prefix is invalid: %s", reason);
    self->rewrites_paths = self->prefix.size;
    for (size_t i = 0; i < self->upstream_count; i++) {
        gyre__web_upstream *upstream = &self->upstreams[i];
        const char *text = options->upstream ? options->upstream : options->upstreams[i];
        *upstream = (gyre__web_upstream){.proxy = self, .name = strdup(text ? text : "")};
        if (!upstream->name) return -ENOMEM;
        reason = parse_upstream(upstream);
        if (reason)
            gyre__validator_fail(validator, "the upstream `%.100s` is invalid: %s", upstream->name,
                                 reason);
        upstream->uses_own_host = options->host == GYRE_WEB_PROXY_HOST_DEFAULT
                                      ? upstream->url.secure
                                      : options->host == GYRE_WEB_PROXY_HOST_UPSTREAM;
        self->rewrites_paths |= upstream->path.size > 0;
    }
    return 0;
}

static int init_transport(gyre_web_proxy *self, gyre_tls_options tls) {
    int error = gyre__web_transport_init(&self->transport, self->options.resolver);
    if (!tls.handshake_timeout) tls.handshake_timeout = self->options.connect_timeout;
    if (!tls.logger.write) tls.logger = self->options.logger;
    for (size_t i = 0; i < self->upstream_count && !error; i++)
        if (self->upstreams[i].url.secure) return gyre_tls_client_new(&tls, &self->transport.tls);
    return error;
}

static int create_proxy(const gyre_web_proxy_options *user_options, size_t size, size_t tls_size,
                        gyre_logger default_logger, gyre_web_proxy **proxy) {
    gyre__validator validator = {.function = "gyre_web_proxy_new"};
    gyre_web_proxy_options options;
    gyre_tls_options tls;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    gyre__copy_options(&validator, &tls, sizeof tls, options.tls, tls_size);
    if (!options.logger.write) options.logger = default_logger;
    resolve_options(&validator, &options);
    int error = gyre__validator_report_to_logger(&validator, options.logger, "gyre");
    if (error) return error;
    gyre_web_proxy *self =
        calloc(1, sizeof *self + options.upstream_count * sizeof *self->upstreams);
    if (!self) return -ENOMEM;
    gyre__refcount_init(&self->ref_count, 1);
    self->options = options;
    self->upstream_count = options.upstream_count;
    error = copy_strings(self, &validator);
    if (!error) error = gyre__validator_report_to_logger(&validator, options.logger, "gyre");
    if (!error) error = init_transport(self, tls);
    if (error)
        gyre__web_proxy_release(self);
    else
        *proxy = self;
    return error;
}

int gyre_web_proxy_new_sized(const gyre_web_proxy_options *options, size_t size, size_t tls_size,
                             gyre_web_proxy **proxy) {
    return create_proxy(options, size, tls_size, (gyre_logger){}, proxy);
}

gyre_web_proxy *gyre__web_proxy_retain(gyre_web_proxy *proxy) {
    gyre__refcount_increment(&proxy->ref_count);
    return proxy;
}

void gyre__web_proxy_release(gyre_web_proxy *proxy) {
    if (!gyre__refcount_decrement(&proxy->ref_count)) return;
    for (size_t i = 0; i < proxy->upstream_count; i++) free(proxy->upstreams[i].name);
    gyre__web_transport_destroy(&proxy->transport);
    free(proxy->prefix_storage);
    free(proxy);
}

void gyre_web_proxy_free(gyre_web_proxy *proxy) {
    if (!proxy) return;
    gyre__web_release_balancers(proxy);
    gyre__web_proxy_release(proxy);
}

static void free_proxy(void *proxy) {
    gyre_web_proxy_free(proxy);
}

int gyre_web_add_proxy_sized(gyre_web_router *router, const char *pattern,
                             const gyre_web_proxy_options *options, size_t size, size_t tls_size) {
    gyre_web_proxy *proxy;
    int error = create_proxy(options, size, tls_size, gyre_web_router_get_logger(router), &proxy);
    if (error) return gyre_web_router_fail(router, error);
    return gyre_web_router_add(
        router, pattern,
        &(gyre_web_route){.head = gyre_web_proxy_handle, .arg = proxy, .destroy = free_proxy});
}
