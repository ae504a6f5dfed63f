#include "http2/session/field_block.h"

static constexpr size_t INITIAL_CAPACITY = 1024;

int gyre__http2_field_block_grow(gyre__http2_field_block *self, gyre_buffer_pool *pool,
                                 size_t required_size) {
    size_t capacity = INITIAL_CAPACITY;
    while (capacity < required_size) capacity *= 2;
    if (capacity > UINT32_MAX) return -ENOMEM;
    gyre__http2_field_block grown = *self;
    grown.capacity = (uint32_t)capacity;
    grown.items = gyre_buffer_pool_allocate(pool, capacity);
    if (!grown.items) return -ENOMEM;
    if (self->items) {
        const char *old_text = gyre__http2_field_block_get_text(self);
        char *text = memcpy(gyre__http2_field_block_get_text(&grown), old_text, self->text_size);
        for (size_t i = 0; i < self->count; i++) {
            gyre_http_field field = self->items[i];
            field.name.data = text + (field.name.data - old_text);
            field.value.data = text + (field.value.data - old_text);
            grown.items[i] = field;
        }
        gyre_buffer_pool_free(pool, self->items, self->capacity);
    }
    *self = grown;
    return 0;
}

void gyre__http2_field_block_clear(gyre__http2_field_block *self, gyre_buffer_pool *pool) {
    gyre_buffer_pool_free(pool, self->items, self->capacity);
    *self = (gyre__http2_field_block){};
}
