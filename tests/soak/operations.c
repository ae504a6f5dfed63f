#include "soak/operations.h"

void soak_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    fputs("soak: FAILED: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(1);
}

void soak_check_ok(int error, const char *call) {
    if (error) soak_fail("%s: %s", call, gyre_errname(error));
}

void *soak_allocate_zeroed(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) soak_fail("out of memory");
    return memory;
}

soak_counters soak_totals;

long soak_add_to_counter(atomic_long *counter, long amount) {
    return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed) + amount;
}

enum { SLOT_COUNT = 8192 };

typedef struct {
    atomic_long id; /* 0 while the slot is free */
    _Atomic(const char *) description;
    _Atomic(void *) data;
} operation_slot;

static struct {
    operation_slot slots[SLOT_COUNT];
    atomic_long last_id, pending_count;
} tracker;

void *soak_begin_operation(const char *description, void *data) {
    if (soak_add_to_counter(&tracker.pending_count, 1) >= SLOT_COUNT)
        soak_fail("%d operations are pending; the latest is %s", SLOT_COUNT, description);
    for (;;) {
        long id = soak_add_to_counter(&tracker.last_id, 1), free_id = 0;
        operation_slot *slot = &tracker.slots[id % SLOT_COUNT];
        /* Acquire: pairs with the release in replace_slot_id, after the previous owner read
         * `data`. */
        if (!atomic_compare_exchange_strong_explicit(&slot->id, &free_id, id, memory_order_acquire,
                                                     memory_order_relaxed))
            continue;
        atomic_store_explicit(&slot->description, description, memory_order_relaxed);
        atomic_store_explicit(&slot->data, data, memory_order_relaxed);
        return (void *)id;
    }
}

/* Replaces `operation_id` in its slot with `new_id`, and returns the slot's data. Fails the test if
 * the operation is not pending. */
static void *replace_slot_id(void *operation_id, long new_id) {
    long id = (long)operation_id;
    operation_slot *slot = &tracker.slots[id % SLOT_COUNT];
    void *data = atomic_load_explicit(&slot->data, memory_order_relaxed);
    if (!atomic_compare_exchange_strong_explicit(&slot->id, &id, new_id, memory_order_release,
                                                 memory_order_relaxed))
        soak_fail("a callback ran for %s, which had already completed or been rejected",
                  slot->description);
    return data;
}

void *soak_get_operation_data(void *operation_id) {
    return replace_slot_id(operation_id, (long)operation_id);
}

void *soak_complete_operation(void *operation_id) {
    void *data = replace_slot_id(operation_id, 0);
    soak_add_to_counter(&soak_totals.operation_count, 1);
    soak_add_to_counter(&tracker.pending_count, -1);
    return data;
}

long soak_count_pending_operations() {
    return tracker.pending_count;
}

void soak_print_pending_operations() {
    for (int i = 0; i < SLOT_COUNT; i++)
        if (tracker.slots[i].id)
            fprintf(stderr, "soak: pending: %s\n", tracker.slots[i].description);
}

/* Ignores the status, because the client checks what it receives. */
static void on_write_complete(void *operation_id, int) {
    soak_complete_operation(operation_id);
}

void soak_write_tracked(gyre_channel *channel, gyre_message message) {
    void *operation_id = soak_begin_operation("a write", nullptr);
    if (gyre_channel_write_message(channel, message, on_write_complete, operation_id))
        soak_complete_operation(operation_id);
}
