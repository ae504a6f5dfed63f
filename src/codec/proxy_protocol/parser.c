#include "codec/proxy_protocol/parser.h"

#include "util/math.h"
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

enum { V1_MAX_SIZE = 107, V2_FIXED_SIZE = 16, V2_PATH_SIZE = 108 };
enum { V2_LOCAL = 0x20, V2_PROXY = 0x21 };
enum { FAMILY_UNSPEC, FAMILY_INET, FAMILY_INET6, FAMILY_UNIX };
enum { TRANSPORT_UNSPEC, TRANSPORT_STREAM, TRANSPORT_DGRAM };

/* Compares the available prefix, so that another protocol is rejected at its first differing byte.
 */
static bool may_start_with(const gyre_decoder_input *input, const char *signature, size_t size) {
    return !memcmp(input->bytes, signature, GYRE__MIN(input->size, size));
}

static int set_ip_address(gyre_address *address, int family, const uint8_t *host, uint64_t port) {
    if (family == AF_INET) {
        struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
        memcpy(&ipv4.sin_addr, host, sizeof ipv4.sin_addr);
        return gyre_address_from_sockaddr(address, (struct sockaddr *)&ipv4, sizeof ipv4);
    }
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
    memcpy(&ipv6.sin6_addr, host, sizeof ipv6.sin6_addr);
    return gyre_address_from_sockaddr(address, (struct sockaddr *)&ipv6, sizeof ipv6);
}

/* Rejects leading zeros in `port`, as inet_pton does in `host`. */
static bool parse_endpoint(gyre_address *address, int family, const char *host, const char *port) {
    uint8_t bytes[sizeof(struct in6_addr)];
    size_t digit_count = strspn(port, "0123456789");
    if (!digit_count || port[digit_count] || (digit_count > 1 && port[0] == '0')) return false;
    unsigned long number = strtoul(port, nullptr, 10);
    return number <= UINT16_MAX && inet_pton(family, host, bytes) == 1 &&
           !set_ip_address(address, family, bytes, number);
}

static bool parse_v1_line(const uint8_t *bytes, size_t size, gyre__proxy_header *header) {
    enum { SIGNATURE, FAMILY, SOURCE, DESTINATION, SOURCE_PORT, DESTINATION_PORT, FIELD_COUNT };
    char line[V1_MAX_SIZE] = {}, *unparsed = memcpy(line, bytes, size), *fields[FIELD_COUNT];
    if (!strncmp(line, "PROXY UNKNOWN", strlen("PROXY UNKNOWN"))) return true;
    if (strlen(line) != size) return false;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (!(fields[i] = strsep(&unparsed, " "))) return false;
    int family = !strcmp(fields[FAMILY], "TCP4") ? AF_INET : AF_INET6;
    return !unparsed && (family == AF_INET || !strcmp(fields[FAMILY], "TCP6")) &&
           parse_endpoint(&header->source, family, fields[SOURCE], fields[SOURCE_PORT]) &&
           parse_endpoint(&header->destination, family, fields[DESTINATION],
                          fields[DESTINATION_PORT]);
}

int gyre__proxy_parse_v1(gyre_decoder_input *input, gyre__proxy_header *header) {
    if (!may_start_with(input, "PROXY ", strlen("PROXY "))) return GYRE_EMALFORMED;
    size_t search_size = GYRE__MIN(input->size, V1_MAX_SIZE);
    const uint8_t *line_feed = memchr(input->bytes, '\n', search_size);
    if (!line_feed) return search_size < V1_MAX_SIZE ? 0 : GYRE_EMALFORMED;
    size_t size = (size_t)(line_feed + 1 - input->bytes);
    return line_feed[-1] == '\r' && parse_v1_line(input->bytes, size - 2, header) ? (int)size
                                                                                  : GYRE_EMALFORMED;
}

static int read_ip_pair(gyre_cursor *block, int family, gyre__proxy_header *header) {
    size_t size = family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    const uint8_t *source = gyre_cursor_bytes(block, size);
    const uint8_t *destination = gyre_cursor_bytes(block, size);
    uint64_t source_port = gyre_cursor_uint(block, 2, GYRE_BIG_ENDIAN);
    uint64_t destination_port = gyre_cursor_uint(block, 2, GYRE_BIG_ENDIAN);
    if (block->error) return block->error;
    int error = set_ip_address(&header->source, family, source, source_port);
    return error ? error
                 : set_ip_address(&header->destination, family, destination, destination_port);
}

static int read_unix_path(gyre_cursor *block, gyre_address *address) {
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    const uint8_t *bytes = gyre_cursor_bytes(block, V2_PATH_SIZE);
    if (!bytes) return block->error;
    memcpy(path.sun_path, bytes, V2_PATH_SIZE);
    /* The path is padded with zeros. An abstract name also begins with a zero byte. */
    size_t size = V2_PATH_SIZE;
    while (size && !bytes[size - 1]) size--;
    return gyre_address_from_sockaddr(address, (struct sockaddr *)&path,
                                      (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size));
}

/* Ignores the TLVs that follow the addresses in `block`. */
static bool parse_v2_addresses(gyre_cursor block, unsigned protocol, gyre__proxy_header *header) {
    unsigned family = protocol >> 4, transport = protocol & 0xf;
    if (family > FAMILY_UNIX || transport > TRANSPORT_DGRAM) return false;
    if (family == FAMILY_UNSPEC || transport == TRANSPORT_UNSPEC) return true;
    if (family == FAMILY_UNIX)
        return !read_unix_path(&block, &header->source) &&
               !read_unix_path(&block, &header->destination);
    return !read_ip_pair(&block, family == FAMILY_INET ? AF_INET : AF_INET6, header);
}

int gyre__proxy_parse_v2(gyre_decoder_input *input, gyre__proxy_header *header) {
    static const char signature[] = "\r\n\r\n\0\r\nQUIT\n";
    if (!may_start_with(input, signature, sizeof signature - 1)) return GYRE_EMALFORMED;
    gyre_cursor cursor = gyre_cursor_on(input->bytes, input->size);
    gyre_cursor_bytes(&cursor, sizeof signature - 1);
    uint64_t command = gyre_cursor_uint(&cursor, 1, GYRE_BIG_ENDIAN);
    unsigned protocol = (unsigned)gyre_cursor_uint(&cursor, 1, GYRE_BIG_ENDIAN);
    size_t block_size = (size_t)gyre_cursor_uint(&cursor, 2, GYRE_BIG_ENDIAN);
    if (cursor.error) return 0;
    if (command != V2_LOCAL && command != V2_PROXY) return GYRE_EMALFORMED;
    input->need = V2_FIXED_SIZE + block_size;
    if (block_size > cursor.left) return 0;
    return command == V2_LOCAL ||
                   parse_v2_addresses(gyre_cursor_on(cursor.next, block_size), protocol, header)
               ? (int)input->need
               : GYRE_EMALFORMED;
}
