#include "prefetch.h"

#include "header.h"
#include "store.h"

/* Returns the integer in the next header, or -1 unless that header is complete and has `type`. */
static inline int64_t consume_header(gyre_cursor *input, uint8_t type) {
    int64_t number = -1;
    if (input->error || input->left == 0 || *input->next != type) return -1;
    int size = parse_header((const char *)input->next, input->left, &number);
    return size > 0 && gyre_cursor_bytes(input, (size_t)size) ? number : -1;
}

/* Consumes one request. Returns true if it is complete and has a second argument, which is stored
 * in `key`. */
static bool parse_next_key(gyre_cursor *input, kv_slice *key) {
    int64_t argument_count = consume_header(input, '*');
    for (int64_t i = 0; i < argument_count; i++) {
        int64_t size = consume_header(input, '$');
        const uint8_t *argument = size < 0 ? nullptr : gyre_cursor_bytes(input, (size_t)size + 2);
        if (!argument) return false;
        if (i == 1) *key = (kv_slice){(const char *)argument, (size_t)size};
    }
    return argument_count > 1;
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    kv_slice keys[MAX_PREFETCH_KEYS];
    size_t key_count = 0;
    gyre_cursor input = gyre_buffer_cursor(data);
    while (key_count < MAX_PREFETCH_KEYS && parse_next_key(&input, &keys[key_count])) key_count++;
    if (key_count > 1) store_prefetch(gyre_context_arg(context), keys, key_count);
    gyre_context_pass_read(context, data);
}

const gyre_handler prefetch_handler = {.name = "prefetch", .read = on_read};
