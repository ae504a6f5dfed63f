#include "util/math.h"
#include <arpa/inet.h>
#include <gyre/address.h>
#include <net/if.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

enum { MAX_NAME_SIZE = 254, MAX_LABEL_SIZE = 63 }; /* a name may end with a dot */
#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)
#define UNIX_PREFIX "unix:"
#define WHITESPACE " \t\r\n"

/* The private layout of gyre_address. */
typedef struct [[gnu::may_alias]] {
    uint8_t kind;
    uint8_t size;  /* of the socket address, or 0 */
    uint16_t port; /* for GYRE_ADDRESS_NAME and GYRE_ADDRESS_ANY */
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
        char name[MAX_NAME_SIZE + 1];
    };
} address_fields;

static_assert(sizeof(address_fields) <= sizeof(gyre_address), "gyre_address has a fixed ABI size");

static address_fields *get_fields(const gyre_address *address) {
    return (address_fields *)address;
}

gyre_address_kind gyre_address_get_kind(const gyre_address *address) {
    return (gyre_address_kind)get_fields(address)->kind;
}

uint16_t gyre_address_port(const gyre_address *address) {
    const address_fields *self = get_fields(address);
    if (self->kind == GYRE_ADDRESS_IPV4) return ntohs(self->ipv4.sin_port);
    return self->kind == GYRE_ADDRESS_IPV6 ? ntohs(self->ipv6.sin6_port) : self->port;
}

void gyre_address_set_port(gyre_address *address, uint16_t port) {
    address_fields *self = get_fields(address);
    if (self->kind == GYRE_ADDRESS_IPV4) self->ipv4.sin_port = htons(port);
    if (self->kind == GYRE_ADDRESS_IPV6) self->ipv6.sin6_port = htons(port);
    if (self->kind == GYRE_ADDRESS_NAME || self->kind == GYRE_ADDRESS_ANY) self->port = port;
}

const struct sockaddr *gyre_address_sockaddr(const gyre_address *address, socklen_t *size) {
    const address_fields *self = get_fields(address);
    *size = self->size;
    return self->size ? &self->any : nullptr;
}

static void set_ipv4(address_fields *self, const void *ip, in_port_t port) {
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = port};
    memcpy(&ipv4.sin_addr, ip, sizeof ipv4.sin_addr);
    *self = (address_fields){.kind = GYRE_ADDRESS_IPV4, .size = sizeof ipv4, .ipv4 = ipv4};
}

static void set_ipv6(address_fields *self, struct sockaddr_in6 ipv6) {
    if (IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr))
        set_ipv4(self, ipv6.sin6_addr.s6_addr + 12, ipv6.sin6_port);
    else
        *self = (address_fields){.kind = GYRE_ADDRESS_IPV6, .size = sizeof ipv6, .ipv6 = ipv6};
}

int gyre_address_from_sockaddr(gyre_address *address, const struct sockaddr *sockaddr,
                               socklen_t size) {
    address_fields *self = get_fields(address), copy = {};
    if (size < sizeof(sa_family_t) || size > sizeof(struct sockaddr_storage)) return -EINVAL;
    memcpy(copy.name, sockaddr, size);
    switch (copy.any.sa_family) {
    case AF_INET:
        if (size < sizeof copy.ipv4) return -EINVAL;
        set_ipv4(self, &copy.ipv4.sin_addr, copy.ipv4.sin_port);
        return 0;
    case AF_INET6:
        if (size < sizeof copy.ipv6) return -EINVAL;
        set_ipv6(self, copy.ipv6);
        return 0;
    case AF_UNIX:
        copy.kind = GYRE_ADDRESS_UNIX;
        copy.size = (uint8_t)GYRE__MIN(size, sizeof copy.local);
        *self = copy;
        return 0;
    default:
        return -EAFNOSUPPORT;
    }
}

/* The parse functions return an error message, or NULL on success. */

static const char *parse_path(address_fields *self, const char *path) {
    size_t length = strlen(path);
    bool abstract = path[0] == '@';
    if (length == (size_t)abstract) return "the Unix socket has no path";
    if (length >= sizeof self->local.sun_path) return "a Unix socket's path has 107 bytes at most";
    self->kind = GYRE_ADDRESS_UNIX;
    self->local.sun_family = AF_UNIX;
    memcpy(self->local.sun_path + abstract, path + abstract, length - abstract);
    /* An abstract name has no terminator: `size` gives its length. */
    self->size = (uint8_t)(PATH_OFFSET + length + !abstract);
    return nullptr;
}

static bool is_number(const char *text) {
    return *text && !text[strspn(text, "0123456789")];
}

static const char *parse_ipv6(address_fields *self, char *host) {
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6};
    char *zone = strchr(host, '%');
    if (zone) {
        *zone++ = '\0';
        unsigned long index = is_number(zone) ? strtoul(zone, nullptr, 10) : if_nametoindex(zone);
        if (!index || index > UINT32_MAX) return "no network interface has the name after the %";
        ipv6.sin6_scope_id = (uint32_t)index;
    }
    if (inet_pton(AF_INET6, host, &ipv6.sin6_addr) != 1) return "the brackets hold no IPv6 address";
    set_ipv6(self, ipv6);
    return nullptr;
}

static const char *parse_name(address_fields *self, const char *host) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    size_t length = strlen(host);
    if (length - (host[length - 1] == '.') >= MAX_NAME_SIZE)
        return "a host name has 253 bytes at most";
    for (const char *label = host; *label; label += *label == '.') {
        size_t size = strspn(label, allowed);
        if (label[size] && label[size] != '.')
            return "a host name has only ASCII letters, digits, hyphens, underscores and dots";
        if (size == 0 || size > MAX_LABEL_SIZE) return "each part of a host name has 1 to 63 bytes";
        label += size;
    }
    self->kind = GYRE_ADDRESS_NAME;
    memcpy(self->name, host, length);
    return nullptr;
}

static const char *parse_host(address_fields *self, char *host) {
    size_t length = strlen(host);
    struct in_addr ip;
    if (length == 0 || strcmp(host, "*") == 0) {
        self->kind = GYRE_ADDRESS_ANY;
        return nullptr;
    }
    if (host[0] == '[') {
        if (host[length - 1] != ']') return "write an IPv6 address and its port as [::1]:80";
        host[length - 1] = '\0';
        return parse_ipv6(self, host + 1);
    }
    if (strchr(host, ':')) return "an IPv6 address needs brackets, as in [::1]:80";
    if (host[strspn(host, "0123456789.")]) return parse_name(self, host);
    /* Rejects the ambiguous forms of inet_aton, such as 010.0.0.1 (octal) and 127.1. */
    if (inet_pton(AF_INET, host, &ip) != 1)
        return "an IPv4 address is four numbers up to 255, without leading zeros";
    set_ipv4(self, &ip, 0);
    return nullptr;
}

static const char *parse_address(gyre_address *address, const char *input) {
    char text[GYRE_ADDRESS_TEXT_SIZE];
    if (!input) input = "";
    input += strspn(input, WHITESPACE);
    size_t length = strlen(input);
    while (length && strchr(WHITESPACE, input[length - 1])) length--;
    if (length == 0) return "it is empty";
    if (length >= sizeof text) return "it is too long";
    memcpy(text, input, length);
    text[length] = '\0';

    /* A program that joins a host and a port must not reach a Unix socket by the host `unix`. */
    if (strncmp(text, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0 &&
        !is_number(text + strlen(UNIX_PREFIX)))
        return parse_path(get_fields(address), text + strlen(UNIX_PREFIX));
    if (strstr(text, "://")) return "it is a URL; write only host:port";
    if (text[0] == '/' || strncmp(text, "./", 2) == 0) return "write a Unix socket as unix:/path";
    char *colon = strrchr(text, ':');
    if (!colon && is_number(text)) return "write a port alone with its colon, as :80";
    if (!colon || !colon[1] || text[length - 1] == ']') return "the port is missing, as in host:80";
    *colon = '\0';
    const char *error_message = parse_host(get_fields(address), text);
    if (error_message) return error_message;
    unsigned long port = strtoul(colon + 1, nullptr, 10);
    if (!is_number(colon + 1) || port > UINT16_MAX) return "the port is not a number up to 65535";
    gyre_address_set_port(address, (uint16_t)port);
    return nullptr;
}

int gyre_address_parse(gyre_address *address, const char *text, const char **why) {
    gyre_address parsed = {};
    const char *error_message = parse_address(&parsed, text);
    if (why) *why = error_message;
    if (!error_message) *address = parsed;
    return error_message ? GYRE_EADDRESS : 0;
}

static void format_path(const address_fields *self, char *text) {
    const char *path = self->local.sun_path;
    size_t length = self->size - PATH_OFFSET;
    if (path[0]) length = strnlen(path, length);
    for (size_t i = 0; i < length; i++)
        text[i] = (char)((unsigned char)path[i] < ' ' || path[i] == '\x7f' ? '?' : path[i]);
    if (length && !path[0]) text[0] = '@';
    text[length] = '\0';
}

static void format_ipv6(const struct sockaddr_in6 *ipv6, char *text) {
    inet_ntop(AF_INET6, &ipv6->sin6_addr, text, INET6_ADDRSTRLEN);
    if (!ipv6->sin6_scope_id) return;
    char *zone = text + strlen(text);
    *zone++ = '%';
    if (!if_indextoname(ipv6->sin6_scope_id, zone))
        (void)snprintf(zone, IF_NAMESIZE, "%u", ipv6->sin6_scope_id);
}

char *gyre_address_host(const gyre_address *address, char text[GYRE_ADDRESS_TEXT_SIZE]) {
    const address_fields *self = get_fields(address);
    text[0] = '\0';
    if (self->kind == GYRE_ADDRESS_IPV4)
        inet_ntop(AF_INET, &self->ipv4.sin_addr, text, INET_ADDRSTRLEN);
    if (self->kind == GYRE_ADDRESS_IPV6) format_ipv6(&self->ipv6, text);
    if (self->kind == GYRE_ADDRESS_UNIX) format_path(self, text);
    if (self->kind == GYRE_ADDRESS_NAME) memcpy(text, self->name, sizeof self->name);
    return text;
}

char *gyre_address_format(const gyre_address *address, char text[GYRE_ADDRESS_TEXT_SIZE]) {
    char host[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address_kind kind = gyre_address_get_kind(address);
    gyre_address_host(address, host);
    if (kind == GYRE_ADDRESS_NONE)
        text[0] = '\0';
    else if (kind == GYRE_ADDRESS_UNIX)
        (void)snprintf(text, GYRE_ADDRESS_TEXT_SIZE, UNIX_PREFIX "%.254s", host);
    else
        (void)snprintf(text, GYRE_ADDRESS_TEXT_SIZE,
                       kind == GYRE_ADDRESS_IPV6 ? "[%.254s]:%hu" : "%.254s:%hu", host,
                       gyre_address_port(address));
    return text;
}
