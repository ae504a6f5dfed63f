#include "dns/response.h"

#include "util/math.h"
#include <gyre/clock.h>
#include <gyre/cursor.h>
#include <resolv.h>
#include <string.h>
#include <strings.h>

enum { TRUNCATED_FLAG = 0x200, RCODE_MASK = 0xf, SOA_MINIMUM_OFFSET = 16 };

/* A name as dn_expand formats it: without a trailing dot, and with special characters escaped. */
typedef struct {
    char text[NS_MAXDNAME];
} domain_name;

typedef struct {
    domain_name owner;
    uint32_t type, ttl;
    gyre_cursor data;
} record;

typedef struct {
    const uint8_t *packet, *packet_end;
    ns_type type;
    uint8_t *addresses; /* null in the pass that only counts */

    domain_name current_name; /* the end of the CNAME chain so far */
    domain_name result_name;
    size_t record_count;
    uint32_t ttl; /* in seconds */
    bool is_nxdomain;
} response_parser;

static uint32_t read_uint(gyre_cursor *cursor, size_t width) {
    return (uint32_t)gyre_cursor_uint(cursor, width, GYRE_BIG_ENDIAN);
}

/* A TTL with the most significant bit set counts as 0 (RFC 2181, section 8). */
static uint32_t read_ttl(gyre_cursor *cursor) {
    uint32_t ttl = read_uint(cursor, 4);
    return ttl > INT32_MAX ? 0 : ttl;
}

static void read_name(const response_parser *self, gyre_cursor *cursor, domain_name *name) {
    int size = cursor->error ? -1
                             : dn_expand(self->packet, self->packet_end, cursor->next, name->text,
                                         sizeof name->text);
    if (size >= 0 && gyre_cursor_bytes(cursor, (size_t)size)) return;
    cursor->error = GYRE_EMALFORMED;
    name->text[0] = '\0';
}

/* Returns false if the record is incomplete or is not of class IN. */
static bool read_record(const response_parser *self, gyre_cursor *cursor, record *result) {
    read_name(self, cursor, &result->owner);
    result->type = read_uint(cursor, 2);
    uint32_t record_class = read_uint(cursor, 2);
    result->ttl = read_ttl(cursor);
    size_t size = read_uint(cursor, 2);
    result->data = gyre_cursor_on(gyre_cursor_bytes(cursor, size), size);
    return !cursor->error && record_class == ns_c_in;
}

/* A name server can send any bytes as a name, and callers put names in logs and commands. */
static bool is_host_name(const char *name) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    return *name && *name != '-' && !name[strspn(name, allowed)];
}

static bool is_in_zone(const char *name, const char *zone) {
    size_t name_length = strlen(name), zone_length = strlen(zone);
    if (zone_length > name_length) return false;
    const char *suffix = name + name_length - zone_length;
    return strcasecmp(suffix, zone) == 0 && (suffix == name || !*zone || suffix[-1] == '.');
}

static void read_answer_data(response_parser *self, record *answer) {
    size_t address_size = gyre__dns_get_address_size(self->type);
    if (answer->type == ns_t_cname) {
        read_name(self, &answer->data, &self->current_name);
        if (address_size && is_host_name(self->current_name.text))
            self->result_name = self->current_name;
    } else if (answer->type == ns_t_ptr) {
        domain_name target;
        read_name(self, &answer->data, &target);
        if (is_host_name(target.text) && !self->record_count++) self->result_name = target;
    } else {
        const uint8_t *address = gyre_cursor_bytes(&answer->data, address_size);
        if (address && self->addresses)
            memcpy(self->addresses + self->record_count * address_size, address, address_size);
        self->record_count++;
    }
}

static void read_answers(response_parser *self, gyre_cursor *cursor, size_t count) {
    for (record answer; count && !cursor->error; count--) {
        if (!read_record(self, cursor, &answer) ||
            strcasecmp(answer.owner.text, self->current_name.text) != 0 ||
            (answer.type != ns_t_cname && (answer.type != self->type || self->is_nxdomain)))
            continue;
        self->ttl = GYRE__MIN(self->ttl, answer.ttl);
        read_answer_data(self, &answer);
        if (answer.data.error || answer.data.left) cursor->error = GYRE_EMALFORMED;
    }
}

/* Returns the lesser of the SOA record's TTL and MINIMUM, or 0 if the authority section has no SOA
 * record for the name (RFC 2308, section 5). */
static uint32_t read_negative_ttl(const response_parser *self, gyre_cursor *cursor, size_t count) {
    for (record authority; count && !cursor->error; count--) {
        if (!read_record(self, cursor, &authority) || authority.type != ns_t_soa ||
            !is_in_zone(self->current_name.text, authority.owner.text))
            continue;
        domain_name unused;
        read_name(self, &authority.data, &unused); /* MNAME */
        read_name(self, &authority.data, &unused); /* RNAME */
        gyre_cursor_bytes(&authority.data, SOA_MINIMUM_OFFSET);
        uint32_t minimum = read_ttl(&authority.data);
        return GYRE__MIN(authority.ttl, minimum);
    }
    return 0;
}

static int read_response(response_parser *self) {
    gyre_cursor cursor = gyre_cursor_on(self->packet, (size_t)(self->packet_end - self->packet));
    gyre_cursor_bytes(&cursor, 2); /* ID */
    uint32_t flags = read_uint(&cursor, 2);
    size_t question_count = read_uint(&cursor, 2), answer_count = read_uint(&cursor, 2);
    size_t authority_count = read_uint(&cursor, 2);
    gyre_cursor_bytes(&cursor, 2); /* ARCOUNT */
    read_name(self, &cursor, &self->current_name);
    gyre_cursor_bytes(&cursor, NS_QFIXEDSZ);
    self->result_name = self->current_name;
    self->record_count = 0;
    self->ttl = flags & TRUNCATED_FLAG ? 0 : INT32_MAX;
    self->is_nxdomain = (flags & RCODE_MASK) == ns_r_nxdomain;
    read_answers(self, &cursor, answer_count);
    if (cursor.error || question_count != 1) return GYRE_EMALFORMED;
    if (self->record_count) return 0;
    uint32_t negative_ttl = read_negative_ttl(self, &cursor, authority_count);
    self->ttl = GYRE__MIN(self->ttl, negative_ttl);
    return 0;
}

int gyre__dns_parse_response(const uint8_t *packet, size_t size, ns_type type,
                             gyre__dns_record_set **records) {
    response_parser parser = {.packet = packet, .packet_end = packet + size, .type = type};
    int error = read_response(&parser);
    if (error) return error;
    gyre__dns_record_set *result =
        gyre__dns_record_set_new(type, parser.record_count, parser.result_name.text);
    if (!result) return -ENOMEM;
    result->is_nxdomain = parser.is_nxdomain;
    result->ttl = GYRE_SECONDS(parser.ttl);
    parser.addresses = result->addresses;
    *records = result;
    return read_response(&parser);
}
