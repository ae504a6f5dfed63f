/* The parser of a name server's response. c-ares's own parsers drop the SOA record, which gives the
 * TTL of a negative answer. Any thread. */
#pragma once

#include "dns/record_set.h"

/* Parses a response with RCODE NOERROR or NXDOMAIN to a question of `type`. Records that the chain
 * of CNAME records from the question does not reach are ignored. Returns 0, GYRE_EMALFORMED or
 * -ENOMEM. */
int gyre__dns_parse_response(const uint8_t *packet, size_t size, ns_type type,
                             gyre__dns_record_set **records);
