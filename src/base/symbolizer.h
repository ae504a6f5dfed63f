/* Maps code addresses to function names. Reads the ELF files, because dladdr misses static
 * functions. */
#pragma once

#include <stdint.h>

typedef struct {
    char name[96];      /* empty if the file has been stripped or replaced */
    char location[160]; /* "module+0x1a2b" for addr2line, or else the absolute address */
} gyre__symbol;

/* Any thread. Reads a file, and allocates nothing. */
void gyre__symbol_find(uintptr_t address, gyre__symbol *symbol);

/* Returns the function name if known, and otherwise the location. */
static inline const char *gyre__symbol_get_label(const gyre__symbol *symbol) {
    return symbol->name[0] ? symbol->name : symbol->location;
}
