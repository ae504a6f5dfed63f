/* The candidate names of a host, in the order of resolv.conf(5). c-ares reads the same settings,
 * but newer versions do not expose them, and its own search treats each family separately. */
#pragma once

#include <gyre/address.h>

typedef struct {
    char *domains;      /* separated by white space */
    long min_dot_count; /* the option `ndots` */
} gyre__dns_search_list;

/* Reads the file at `path`, which may be missing, and then LOCALDOMAIN and RES_OPTIONS. Returns 0
 * or an error, after which there is nothing to free. */
int gyre__dns_search_list_load(gyre__dns_search_list *list, const char *path);
void gyre__dns_search_list_free(gyre__dns_search_list *list);

/* An iterator over a host's candidate names. It borrows the list and the host, and may be copied.
 */
typedef struct {
    const char *host;
    const char *remaining_domains;
    bool is_host_first;   /* the host itself precedes the domains */
    bool is_host_pending; /* the host itself has not been returned yet */
} gyre__dns_name_iterator;

gyre__dns_name_iterator gyre__dns_iterate_names(const gyre__dns_search_list *list,
                                                const char *host);

/* Writes the next name, with a trailing dot. Returns false if none remains. */
bool gyre__dns_get_next_name(gyre__dns_name_iterator *iterator,
                             char name[static GYRE_ADDRESS_TEXT_SIZE + 1]);
