#include "base/symbolizer.h"
#include <gyre/span.h>
#include <stdio.h>

void gyre_format_symbol(uintptr_t address, char *text, size_t size) {
    gyre__symbol symbol;
    gyre__symbol_find(address, &symbol);
    if (symbol.name[0])
        (void)snprintf(text, size, "%s (%s)", symbol.name, symbol.location);
    else
        (void)snprintf(text, size, "%s", symbol.location);
}
