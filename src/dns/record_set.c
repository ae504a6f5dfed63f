#include "dns/record_set.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

gyre__dns_record_set *gyre__dns_record_set_new(ns_type type, size_t record_count,
                                               const char *name) {
    size_t name_offset = record_count * gyre__dns_get_address_size(type);
    size_t name_size = strlen(name) + 1;
    size_t size = sizeof(gyre__dns_record_set) + name_offset + name_size;
    gyre__dns_record_set *self = malloc(size);
    if (!self) return nullptr;
    *self = (gyre__dns_record_set){.type = type, .size = size, .record_count = record_count};
    gyre__refcount_init(&self->ref_count, 1);
    self->name = memcpy(self->addresses + name_offset, name, name_size);
    return self;
}

gyre__dns_record_set *gyre__dns_record_set_retain(gyre__dns_record_set *records) {
    gyre__refcount_increment(&records->ref_count);
    return records;
}

void gyre__dns_record_set_release(gyre__dns_record_set *records) {
    if (records && gyre__refcount_decrement(&records->ref_count)) free(records);
}

static void get_address(const gyre__dns_record_set *records, size_t index, gyre_address *address) {
    size_t size = gyre__dns_get_address_size(records->type);
    struct sockaddr_in ipv4 = {.sin_family = AF_INET};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6};
    if (records->type == ns_t_a) {
        memcpy(&ipv4.sin_addr, records->addresses + index * size, size);
        gyre_address_from_sockaddr(address, (struct sockaddr *)&ipv4, sizeof ipv4);
    } else {
        memcpy(&ipv6.sin6_addr, records->addresses + index * size, size);
        gyre_address_from_sockaddr(address, (struct sockaddr *)&ipv6, sizeof ipv6);
    }
}

void gyre__dns_record_set_copy_addresses(gyre__dns_record_set *records, gyre_address *addresses) {
    /* Relaxed: the count orders nothing. */
    size_t offset = atomic_fetch_add_explicit(&records->use_count, 1, memory_order_relaxed);
    for (size_t i = 0; i < records->record_count; i++)
        get_address(records, (offset + i) % records->record_count, &addresses[i]);
}
