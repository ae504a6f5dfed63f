#include "dns/answer.h"

#include <gyre/dns.h>
#include <string.h>

typedef struct {
    gyre_address_list list; /* first, so that its address is that of the allocation */
    gyre_buffer_pool *pool;
    size_t size;
    gyre_address items[]; /* followed by the canonical name */
} answer;

static void free_answer(void *arg) {
    answer *self = arg;
    gyre_buffer_pool_free(self->pool, self, self->size);
}

void gyre_dns_answer_free(gyre_address_list *list) {
    if (list) free_answer(list);
}

const char *gyre_dns_answer_get_canonical_name(const gyre_address_list *list) {
    return (const char *)(list->items + list->count);
}

void gyre__dns_deliver_answer(gyre_promise *promise, gyre_buffer_pool *pool,
                              gyre__dns_rank_cache *ranks, gyre__dns_record_set *const *results,
                              size_t result_count) {
    size_t count = 0;
    const char *name = "";
    for (size_t i = 0; i < result_count; i++) {
        if (!results[i]) continue;
        count += results[i]->record_count;
        name = results[i]->name;
    }
    size_t name_size = strlen(name) + 1;
    size_t size = sizeof(answer) + count * sizeof(gyre_address) + name_size;
    answer *self = gyre_buffer_pool_allocate(pool, size);
    if (!self) {
        gyre_promise_fail(promise, -ENOMEM);
        return;
    }
    *self = (answer){{self->items, count}, pool, size};
    memcpy(self->items + count, name, name_size);
    for (size_t i = 0, offset = 0; i < result_count; i++) {
        if (!results[i]) continue;
        gyre__dns_record_set_copy_addresses(results[i], self->items + offset);
        offset += results[i]->record_count;
    }
    int error = gyre__dns_sort_addresses(ranks, self->items, count);
    if (!error) {
        gyre_promise_succeed(promise, self, free_answer);
        return;
    }
    free_answer(self);
    gyre_promise_fail(promise, error);
}
