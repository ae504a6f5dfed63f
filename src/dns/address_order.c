#include "dns/address_order.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SCOPE_LINK = 2, SCOPE_SITE = 5, SCOPE_GLOBAL = 14, MAX_SCOPE = 15 };
/* Rule 9 compares the source's prefix, whose length getsockname does not report. */
enum { SOURCE_PREFIX_LENGTH = 64 };

typedef struct {
    uint8_t prefix[16];
    uint8_t prefix_length, precedence, label;
} policy;

/* Section 2.1, longest prefix first. */
static const policy policies[] = {{{[15] = 1}, 128, 50, 0},
                                  {{[10] = 0xff, 0xff}, 96, 35, 4},
                                  {{}, 96, 1, 3},
                                  {{0x20, 0x01}, 32, 5, 5},
                                  {{0x20, 0x02}, 16, 30, 2},
                                  {{0x3f, 0xfe}, 16, 1, 12},
                                  {{0xfe, 0xc0}, 10, 1, 11},
                                  {{0xfc}, 7, 3, 13},
                                  {{}, 0, 40, 1}};

/* IPv4 becomes a mapped address, as in section 3.2. */
static struct in6_addr convert_to_ipv6(const gyre_address *address) {
    const void *name = gyre_address_sockaddr(address, &(socklen_t){});
    if (gyre_address_get_kind(address) == GYRE_ADDRESS_IPV6)
        return ((const struct sockaddr_in6 *)name)->sin6_addr;
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, 0xff}};
    memcpy(&mapped.s6_addr[12], &((const struct sockaddr_in *)name)->sin_addr, 4);
    return mapped;
}

static unsigned count_common_bits(const uint8_t *first, const uint8_t *second, unsigned max_count) {
    unsigned count = 0;
    while (count < max_count && !((first[count / 8] ^ second[count / 8]) & 0x80U >> count % 8))
        count++;
    return count;
}

static const policy *find_policy(const struct in6_addr *address) {
    const policy *row = policies;
    while (count_common_bits(address->s6_addr, row->prefix, row->prefix_length) <
           row->prefix_length)
        row++;
    return row;
}

static unsigned get_scope(const struct in6_addr *address) {
    const uint8_t *bytes = address->s6_addr;
    if (IN6_IS_ADDR_MULTICAST(address)) return bytes[1] & MAX_SCOPE;
    if (IN6_IS_ADDR_V4MAPPED(address))
        return bytes[12] == 127 || (bytes[12] == 169 && bytes[13] == 254) ? SCOPE_LINK
                                                                          : SCOPE_GLOBAL;
    if (IN6_IS_ADDR_LOOPBACK(address) || IN6_IS_ADDR_LINKLOCAL(address)) return SCOPE_LINK;
    return IN6_IS_ADDR_SITELOCAL(address) ? SCOPE_SITE : SCOPE_GLOBAL;
}

/* The rules of section 6, from the most significant bit down. Rules 3, 4 and 7 need attributes of
 * the interface. Rule 9 is left out for IPv4, where it would defeat a name server's round robin. */
uint32_t gyre__dns_rank_address(const gyre_address *destination, const gyre_address *source) {
    struct in6_addr remote = convert_to_ipv6(destination);
    const policy *remote_policy = find_policy(&remote);
    uint32_t rank = (uint32_t)remote_policy->precedence << 16; /* rule 6 */
    rank |= (MAX_SCOPE - get_scope(&remote)) << 8;             /* rule 8 */
    if (!source) return rank;
    struct in6_addr local = convert_to_ipv6(source);
    rank |= 1U << 26;                                                         /* rule 1 */
    if (get_scope(&local) == get_scope(&remote)) rank |= 1U << 25;            /* rule 2 */
    if (find_policy(&local)->label == remote_policy->label) rank |= 1U << 24; /* rule 5 */
    if (!IN6_IS_ADDR_V4MAPPED(&remote))                                       /* rule 9 */
        rank |= count_common_bits(remote.s6_addr, local.s6_addr, SOURCE_PREFIX_LENGTH);
    return rank;
}

/* A UDP connect selects a route and sends nothing. */
static bool find_source(const gyre_address *destination, gyre_address *source) {
    struct sockaddr_storage local;
    socklen_t size = 0, local_size = sizeof local;
    const struct sockaddr *name = gyre_address_sockaddr(destination, &size);
    int fd = socket(name->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return false;
    bool has_route =
        !connect(fd, name, size) && !getsockname(fd, (struct sockaddr *)&local, &local_size);
    close(fd);
    return has_route && !gyre_address_from_sockaddr(source, (struct sockaddr *)&local, local_size);
}

static uint32_t get_rank(gyre__dns_rank_cache *cache, const gyre_address *destination) {
    struct in6_addr key = convert_to_ipv6(destination);
    for (size_t i = 0; i < cache->count; i++)
        if (IN6_ARE_ADDR_EQUAL(&cache->entries[i].destination, &key)) return cache->entries[i].rank;
    gyre_address source;
    bool has_route = find_source(destination, &source);
    uint32_t rank = gyre__dns_rank_address(destination, has_route ? &source : nullptr);
    if (cache->count < GYRE__DNS_RANK_CACHE_CAPACITY)
        cache->entries[cache->count++] = (typeof(*cache->entries)){key, rank};
    return rank;
}

typedef struct {
    uint32_t rank;
    size_t index;
    gyre_address address;
} ranked_address;

static int compare_ranks(const void *first_item, const void *second_item) {
    const ranked_address *first = first_item, *second = second_item;
    if (first->rank != second->rank) return first->rank > second->rank ? -1 : 1;
    return (first->index > second->index) - (first->index < second->index);
}

int gyre__dns_sort_addresses(gyre__dns_rank_cache *cache, gyre_address *addresses, size_t count) {
    if (count < 2) return 0;
    ranked_address *items = calloc(count, sizeof *items);
    if (!items) return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        items[i] = (ranked_address){get_rank(cache, &addresses[i]), i, addresses[i]};
    qsort(items, count, sizeof *items, compare_ranks);
    for (size_t i = 0; i < count; i++) addresses[i] = items[i].address;
    free(items);
    return 0;
}
