/* printf's output, of any length. Short text is formatted once, and needs no allocation. */
#pragma once

#include <errno.h>
#include <gyre/buffer.h>
#include <stdarg.h>
#include <stdio.h>

/* Needs no initialization. Do not copy it, because `data` may point to `short_text`. */
typedef struct {
    char *data;
    size_t size;
    gyre_buffer_pool *pool;
    char short_text[1024];
} gyre__formatted_text;

static inline void gyre__formatted_text_destroy(gyre__formatted_text *text) {
    if (text->data != text->short_text)
        gyre_buffer_pool_free(text->pool, text->data, text->size + 1);
}

/* Returns 0, after which the caller destroys `text`; -ENOMEM; or the error of printf. */
[[nodiscard, gnu::format(printf, 3, 0)]] static inline int
gyre__format_text(gyre__formatted_text *text, gyre_buffer_pool *pool, const char *format,
                  va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    int length = vsnprintf(text->short_text, sizeof text->short_text, format, copy);
    va_end(copy);
    text->data = text->short_text;
    text->size = (size_t)length;
    text->pool = pool;
    if (length < 0) return -errno;
    if (text->size < sizeof text->short_text) return 0;

    text->data = gyre_buffer_pool_allocate(pool, text->size + 1);
    if (!text->data) return -ENOMEM;
    if (vsnprintf(text->data, text->size + 1, format, arguments) == length) return 0;
    /* printf has accepted these arguments once, so it has run out of memory. */
    gyre__formatted_text_destroy(text);
    return -ENOMEM;
}
