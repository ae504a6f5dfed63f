#include "dns/search_list.h"

#include "util/math.h"
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define WHITE_SPACE " \t\r\n"
enum { MAX_NDOTS = 15, MAX_NAME_LENGTH = 253 };

typedef struct {
    const char *text;
    size_t length; /* 0 at the end */
} token;

static token read_token(const char **cursor) {
    const char *text = *cursor + strspn(*cursor, WHITE_SPACE);
    size_t length = strcspn(text, WHITE_SPACE);
    *cursor = text + length;
    return (token){text, length};
}

static bool is_keyword(token candidate, const char *keyword) {
    return candidate.length == strlen(keyword) &&
           memcmp(candidate.text, keyword, candidate.length) == 0;
}

static int set_domains(gyre__dns_search_list *list, const char *text, size_t length) {
    free(list->domains);
    list->domains = strndup(text, length);
    return list->domains ? 0 : -ENOMEM;
}

static void parse_options(gyre__dns_search_list *list, const char *text) {
    static const char prefix[] = "ndots:";
    for (token option; (option = read_token(&text)).length;) {
        if (strncmp(option.text, prefix, strlen(prefix)) != 0) continue;
        long count = strtol(option.text + strlen(prefix), nullptr, 10);
        list->min_dot_count = GYRE__MIN(count, MAX_NDOTS);
    }
}

static int parse_line(gyre__dns_search_list *list, char *line) {
    line[strcspn(line, "#;")] = '\0';
    const char *cursor = line;
    token keyword = read_token(&cursor), value = read_token(&cursor);
    if (!value.length) return 0;
    if (is_keyword(keyword, "search")) return set_domains(list, value.text, strlen(value.text));
    if (is_keyword(keyword, "domain")) return set_domains(list, value.text, value.length);
    if (is_keyword(keyword, "options")) parse_options(list, value.text);
    return 0;
}

static int parse_file(gyre__dns_search_list *list, const char *path) {
    FILE *file = fopen(path, "re");
    /* Without the list, a lookup could find the wrong host, so a temporary failure is an error. */
    if (!file) return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -errno : 0;
    char *line = nullptr;
    size_t capacity = 0;
    int error = 0;
    while (!error && getline(&line, &capacity, file) >= 0) error = parse_line(list, line);
    if (!error && !feof(file) && !ferror(file)) error = -ENOMEM; /* getline's only other failure */
    free(line);
    (void)fclose(file);
    return error;
}

static int set_domain_from_hostname(gyre__dns_search_list *list) {
    char hostname[HOST_NAME_MAX + 1];
    const char *dot = gethostname(hostname, sizeof hostname) ? nullptr : strchr(hostname, '.');
    return set_domains(list, dot ? dot + 1 : "", sizeof hostname);
}

int gyre__dns_search_list_load(gyre__dns_search_list *list, const char *path) {
    *list = (gyre__dns_search_list){.min_dot_count = 1};
    const char *domains = secure_getenv("LOCALDOMAIN"), *options = secure_getenv("RES_OPTIONS");
    int error = parse_file(list, path);
    if (!error && domains) error = set_domains(list, domains, strlen(domains));
    if (!error && !list->domains) error = set_domain_from_hostname(list);
    if (options) parse_options(list, options);
    if (error) gyre__dns_search_list_free(list);
    return error;
}

void gyre__dns_search_list_free(gyre__dns_search_list *list) {
    free(list->domains);
    list->domains = nullptr;
}

static bool has_suffix(const char *host, const char *suffix) {
    size_t length = strlen(host);
    return length >= strlen(suffix) && strcasecmp(host + length - strlen(suffix), suffix) == 0;
}

gyre__dns_name_iterator gyre__dns_iterate_names(const gyre__dns_search_list *list,
                                                const char *host) {
    long dot_count = 0;
    for (const char *cursor = host; *cursor; cursor++) dot_count += *cursor == '.';
    /* An onion name must not reach a name server (RFC 7686). c-ares enforces this only if no domain
     * is appended. */
    bool is_absolute = has_suffix(host, ".") || has_suffix(host, ".onion");
    return (gyre__dns_name_iterator){.host = host,
                                     .remaining_domains = is_absolute ? "" : list->domains,
                                     .is_host_first = dot_count >= list->min_dot_count,
                                     .is_host_pending = true};
}

static bool emit_host_name(gyre__dns_name_iterator *iterator, char *name) {
    if (!iterator->is_host_pending) return false;
    iterator->is_host_pending = false;
    (void)snprintf(name, GYRE_ADDRESS_TEXT_SIZE + 1, "%s%s", iterator->host,
                   has_suffix(iterator->host, ".") ? "" : ".");
    return true;
}

static token trim_dots(token domain) {
    if (domain.text[0] == '.') domain = (token){domain.text + 1, domain.length - 1};
    if (domain.length && domain.text[domain.length - 1] == '.') domain.length--;
    return domain;
}

bool gyre__dns_get_next_name(gyre__dns_name_iterator *iterator,
                             char name[static GYRE_ADDRESS_TEXT_SIZE + 1]) {
    if (iterator->is_host_first && emit_host_name(iterator, name)) return true;
    for (token domain; (domain = read_token(&iterator->remaining_domains)).length;) {
        domain = trim_dots(domain);
        if (!domain.length && emit_host_name(iterator, name)) return true;
        if (!domain.length || strlen(iterator->host) + 1 + domain.length > MAX_NAME_LENGTH)
            continue;
        (void)snprintf(name, GYRE_ADDRESS_TEXT_SIZE + 1, "%s.%.*s.", iterator->host,
                       (int)domain.length, domain.text);
        return true;
    }
    return emit_host_name(iterator, name);
}
