#include "dns/ares_driver.h"
#include "util/validator.h"
#include <stdlib.h>
#include <string.h>

static constexpr int64_t DEFAULT_TIMEOUT = GYRE_SECONDS(10);
static constexpr int64_t DEFAULT_CACHE_SIZE = 1 << 20;
static constexpr int64_t DEFAULT_MAX_TTL = GYRE_SECONDS(3600);
static constexpr int64_t DEFAULT_MAX_NEGATIVE_TTL = GYRE_SECONDS(30);

static void resolve_options(gyre__validator *validator, gyre_dns_options *options) {
    GYRE__RESOLVE_TIMEOUT(validator, options, timeout, DEFAULT_TIMEOUT);
    options->cache_size =
        gyre__resolve_optional(validator, "cache_size", options->cache_size, DEFAULT_CACHE_SIZE, 0);
    GYRE__RESOLVE_TIMEOUT(validator, options, max_ttl, DEFAULT_MAX_TTL);
    options->max_negative_ttl = gyre__resolve_optional(
        validator, "max_negative_ttl", options->max_negative_ttl, DEFAULT_MAX_NEGATIVE_TTL, 0);
}

int gyre_dns_new_sized(const gyre_dns_options *user_options, size_t size, gyre_dns **dns) {
    gyre_dns_options options;
    gyre__validator validator = {.function = "gyre_dns_new"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    resolve_options(&validator, &options);
    int error = gyre__validator_report(&validator, nullptr);
    if (!error && options.servers) error = gyre__dns_validate_servers(options.servers);
    if (error == GYRE_EADDRESS)
        gyre_log((gyre_logger){}, "gyre", GYRE_LOG_ERROR,
                 "gyre_dns_new: servers is \"%.120s\"; expected IP addresses with optional ports, "
                 "separated by commas",
                 options.servers);
    if (error) return error;
    size_t servers_length = options.servers ? strlen(options.servers) : 0;
    gyre_dns *new_dns = calloc(1, sizeof *new_dns + servers_length + 1);
    if (!new_dns) return -ENOMEM;
    gyre__refcount_init(&new_dns->ref_count, 1);
    new_dns->timeout = options.timeout;
    gyre__dns_cache_init(&new_dns->cache, &options);
    if (servers_length) memcpy(new_dns->servers, options.servers, servers_length);
    *dns = new_dns;
    return 0;
}

void gyre__dns_release(gyre_dns *dns) {
    if (!gyre__refcount_decrement(&dns->ref_count)) return;
    gyre__dns_cache_destroy(&dns->cache);
    free(dns);
}

void gyre_dns_clear_cache(gyre_dns *dns) {
    gyre__dns_cache_clear(&dns->cache);
}

void gyre_dns_free(gyre_dns *dns) {
    if (dns) gyre__dns_release(dns);
}
