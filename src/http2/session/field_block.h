/* A copy of a header or trailer section, in one pooled allocation. Each value is followed by a zero
 * byte. A zeroed block is empty. */
#pragma once

#include <errno.h>
#include <gyre/http_message.h>
#include <string.h>

typedef struct {
    gyre_http_field *items; /* at the start of the allocation; the text grows down from its end */
    uint32_t count, capacity, text_size;
} gyre__http2_field_block;

static inline char *gyre__http2_field_block_get_text(const gyre__http2_field_block *self) {
    return (char *)self->items + self->capacity - self->text_size;
}

[[nodiscard]] int gyre__http2_field_block_grow(gyre__http2_field_block *self,
                                               gyre_buffer_pool *pool, size_t required_size);

/* As memcpy. Most names and values are so short that a call would cost more than the copy. */
static inline void gyre__http2_copy_text(char *restrict to, gyre_http_text text) {
    const char *from = text.data;
    size_t size = text.size;
    if (size > 32) {
        memcpy(to, from, size);
    } else if (size >= 16) {
        memcpy(to, from, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    } else if (size >= 8) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size >= 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        to[size - 1] = from[size - 1];
    }
}

/* Returns 0 or -ENOMEM. */
[[nodiscard]] static inline int gyre__http2_field_block_add(gyre__http2_field_block *self,
                                                            gyre_buffer_pool *pool,
                                                            gyre_http_text name,
                                                            gyre_http_text value) {
    size_t text_size = name.size + value.size + 1;
    size_t required_size = (self->count + 1) * sizeof *self->items + self->text_size + text_size;
    if (required_size > self->capacity && gyre__http2_field_block_grow(self, pool, required_size))
        return -ENOMEM;
    self->text_size += (uint32_t)text_size;
    char *text = gyre__http2_field_block_get_text(self);
    self->items[self->count++] =
        (gyre_http_field){{text, name.size}, {text + name.size, value.size}};
    text[text_size - 1] = '\0';
    gyre__http2_copy_text(text, name);
    gyre__http2_copy_text(text + name.size, value);
    return 0;
}

void gyre__http2_field_block_clear(gyre__http2_field_block *self, gyre_buffer_pool *pool);
