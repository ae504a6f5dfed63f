/* Parses the PROXY protocol header (HAProxy's proxy-protocol.txt, sections 2.1 and 2.2). */
#pragma once

#include <gyre/address.h>
#include <gyre/decoder.h>

typedef struct {
    /* Of kind GYRE_ADDRESS_NONE if the connection's own addresses apply. */
    gyre_address source, destination;
} gyre__proxy_header;

/* `header` must be zeroed. The return value is that of a gyre_decode_fn. */
int gyre__proxy_parse_v1(gyre_decoder_input *input, gyre__proxy_header *header);
int gyre__proxy_parse_v2(gyre_decoder_input *input, gyre__proxy_header *header);
