#include "diagnostics/escape.h"

#include <stdint.h>
#include <string.h>

/* Returns the size of the printable UTF-8 character at the start of `text`, or 0. */
static size_t get_printable_character_size(const unsigned char *text) {
    static const uint32_t min_code_points[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (*text < 0x80) return *text >= ' ' && *text != 0x7f;
    if (*text < 0xc0 || *text >= 0xf8) return 0;
    size_t size = *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    uint32_t code_point = *text & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if (text[i] >> 6 != 2) return 0;
        code_point = code_point << 6 | (text[i] & 0x3fU);
    }
    return code_point >= min_code_points[size] && code_point <= 0x10ffff &&
                   (code_point < 0xd800 || code_point > 0xdfff)
               ? size
               : 0;
}

const char *gyre__escape_string(const char *name, char *escaped) {
    char *end = escaped;
    while (*name) {
        size_t size = get_printable_character_size((const unsigned char *)name);
        if (*name == '"' || *name == '\\' || *name == '\n') *end++ = '\\';
        if (size)
            end = mempcpy(end, name, size);
        else
            *end++ = *name == '\n' ? 'n' : '?';
        name += size ? size : 1;
    }
    *end = '\0';
    return escaped;
}
