#include "dns/reverse.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_REVERSE_NAME_SIZE = NS_IN6ADDRSZ * (sizeof "0.0." - 1) + sizeof "ip6.arpa." };

typedef struct {
    int family;
    const uint8_t *bytes;
    size_t size;
} ip_address;

static ip_address get_ip_address(const gyre_address *address) {
    const void *name = gyre_address_sockaddr(address, &(socklen_t){});
    const struct sockaddr_in *ipv4 = name;
    const struct sockaddr_in6 *ipv6 = name;
    if (gyre_address_get_kind(address) == GYRE_ADDRESS_IPV4)
        return (ip_address){AF_INET, (const uint8_t *)&ipv4->sin_addr, NS_INADDRSZ};
    return (ip_address){AF_INET6, ipv6->sin6_addr.s6_addr, NS_IN6ADDRSZ};
}

static void deliver_name(gyre_promise *promise, const char *name) {
    char *copy = strdup(name);
    if (copy)
        gyre_promise_succeed(promise, copy, free);
    else
        gyre_promise_fail(promise, -ENOMEM);
}

/* Returns the canonical name in `line` if the line is for `ip`, or else null. */
static const char *match_hosts_line(char *line, ip_address ip) {
    static const char separators[] = " \t\r\n";
    uint8_t bytes[NS_IN6ADDRSZ];
    char *position = nullptr;
    line[strcspn(line, "#")] = '\0';
    const char *text = strtok_r(line, separators, &position);
    if (!text || inet_pton(ip.family, text, bytes) != 1 || memcmp(bytes, ip.bytes, ip.size) != 0)
        return nullptr;
    return strtok_r(nullptr, separators, &position);
}

/* Returns false if /etc/hosts has no entry for `ip`. c-ares searches that file by address only
 * together with a query of its own, which would bypass the cache. */
static bool complete_from_hosts_file(gyre_promise *promise, ip_address ip) {
    FILE *file = fopen("/etc/hosts", "re");
    int error = file || errno == ENOENT ? 0 : -errno;
    if (error) gyre_promise_fail(promise, error);
    if (!file) return error;
    char *line = nullptr;
    const char *name = nullptr;
    for (size_t capacity = 0; !name && getline(&line, &capacity, file) > 0;)
        name = match_hosts_line(line, ip);
    bool is_completed = name || !feof(file);
    if (name)
        deliver_name(promise, name);
    else if (is_completed)
        gyre_promise_fail(promise, -errno);
    free(line);
    (void)fclose(file);
    return is_completed;
}

/* RFC 1035, section 3.5, and RFC 3596, section 2.5. */
static void format_reverse_name(ip_address ip, char name[static MAX_REVERSE_NAME_SIZE]) {
    const char *end = name + MAX_REVERSE_NAME_SIZE;
    for (size_t i = ip.size; i--;)
        name += ip.family == AF_INET ? snprintf(name, (size_t)(end - name), "%d.", ip.bytes[i])
                                     : snprintf(name, (size_t)(end - name), "%x.%x.",
                                                ip.bytes[i] % 16U, ip.bytes[i] / 16U);
    (void)snprintf(name, (size_t)(end - name), "%s.arpa.",
                   ip.family == AF_INET ? "in-addr" : "ip6");
}

static void on_query_completed(void *arg) {
    const gyre__dns_reverse_lookup *self = arg;
    if (self->query.result)
        deliver_name(self->promise, self->query.result->name);
    else
        gyre_promise_fail(self->promise, self->query.error);
}

void gyre__dns_reverse_lookup_start(gyre__dns_reverse_lookup *self, gyre__ares_driver *driver,
                                    const gyre_address *address, gyre_promise *promise) {
    *self = (gyre__dns_reverse_lookup){
        {.driver = driver, .type = ns_t_ptr, .on_completed = on_query_completed, .arg = self},
        promise};
    ip_address ip = get_ip_address(address);
    if (complete_from_hosts_file(promise, ip)) return;
    char name[MAX_REVERSE_NAME_SIZE];
    format_reverse_name(ip, name);
    gyre__dns_query_send(&self->query, name);
    gyre__ares_driver_cancel_if_failed(driver);
}
