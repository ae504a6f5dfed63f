#include "websocket/handshake/deflate_negotiation.h"

#include "websocket/handshake/handshake.h"
#include <stdio.h>
#include <string.h>

#define EXTENSION_NAME "permessage-deflate"

/* In a parsed offer or response, `window_bits` is 0 if the parameter is absent, and has this value
 * if the parameter is present without a value. */
enum { WINDOW_BITS_WITHOUT_VALUE = GYRE__WS_MAX_WINDOW_BITS + 1 };

static bool is_space(char character) {
    return character == ' ' || character == '\t';
}

static gyre_http_text trim_whitespace(gyre_http_text text) {
    for (; text.size && is_space(*text.data); text.size--) text.data++;
    while (text.size && is_space(text.data[text.size - 1])) text.size--;
    return text;
}

/* Removes and returns the text before `separator`. Sets `remaining_text->data` to null if there is
 * no separator. */
static gyre_http_text split_at_separator(gyre_http_text *remaining_text, char separator) {
    gyre_http_text text = *remaining_text;
    const char *found = memchr(text.data, separator, text.size);
    size_t size = found ? (size_t)(found - text.data) : text.size;
    *remaining_text =
        found ? (gyre_http_text){found + 1, text.size - size - 1} : (gyre_http_text){};
    return trim_whitespace((gyre_http_text){text.data, size});
}

/* Parses a number without a leading zero, which may be quoted. Returns 0 unless it is from 8 to 15.
 */
static uint8_t parse_window_bits(gyre_http_text value) {
    size_t quote_size =
        value.size >= 2 && value.data[0] == '"' && value.data[value.size - 1] == '"';
    int bits = 0;
    for (size_t i = quote_size; i < value.size - quote_size; i++) {
        if (quote_size && value.data[i] == '\\') i++;
        if (value.data[i] < '0' || value.data[i] > '9') return 0;
        bits = 10 * bits + value.data[i] - '0';
        if (!bits || bits > GYRE__WS_MAX_WINDOW_BITS) return 0;
    }
    return bits < GYRE__WS_MIN_WINDOW_BITS ? 0 : (uint8_t)bits;
}

static bool set_no_context_takeover(gyre__ws_deflate_direction *parameters, gyre_http_text value) {
    if (parameters->no_context_takeover || value.data) return false;
    return parameters->no_context_takeover = true;
}

static bool set_window_bits(gyre__ws_deflate_direction *parameters, gyre_http_text value) {
    if (parameters->window_bits) return false;
    parameters->window_bits =
        value.data ? parse_window_bits(trim_whitespace(value)) : WINDOW_BITS_WITHOUT_VALUE;
    return parameters->window_bits;
}

static bool set_parameter(gyre__ws_deflate_parameters *received, gyre_http_text name,
                          gyre_http_text value) {
    if (gyre_http_is_caseless(name, "server_no_context_takeover"))
        return set_no_context_takeover(&received->server, value);
    if (gyre_http_is_caseless(name, "client_no_context_takeover"))
        return set_no_context_takeover(&received->client, value);
    if (gyre_http_is_caseless(name, "server_max_window_bits"))
        return value.data && set_window_bits(&received->server, value);
    return gyre_http_is_caseless(name, "client_max_window_bits") &&
           set_window_bits(&received->client, value);
}

/* Returns false for another extension, and for a parameter that is unknown, repeated or invalid. */
static bool parse_extension(gyre_http_text element, gyre__ws_deflate_parameters *received) {
    *received = (gyre__ws_deflate_parameters){};
    if (!gyre_http_is_caseless(split_at_separator(&element, ';'), EXTENSION_NAME)) return false;
    while (element.data) {
        gyre_http_text value = split_at_separator(&element, ';'),
                       name = split_at_separator(&value, '=');
        if (!set_parameter(received, name, value)) return false;
    }
    return true;
}

static void append_direction(gyre__ws_extension_field *field, const char *side,
                             gyre__ws_deflate_direction parameters) {
    char *position = strchr(field->text, '\0'), *end = field->text + sizeof field->text;
    if (parameters.no_context_takeover)
        position += snprintf(position, (size_t)(end - position), "; %s_no_context_takeover", side);
    if (parameters.window_bits)
        position += snprintf(position, (size_t)(end - position), "; %s_max_window_bits", side);
    if (parameters.window_bits && parameters.window_bits != WINDOW_BITS_WITHOUT_VALUE)
        snprintf(position, (size_t)(end - position), "=%d", parameters.window_bits);
}

static gyre__ws_extension_field format_extension(gyre__ws_deflate_parameters parameters) {
    gyre__ws_extension_field field = {EXTENSION_NAME};
    append_direction(&field, "server", parameters.server);
    append_direction(&field, "client", parameters.client);
    return field;
}

static gyre__ws_deflate_direction combine_strictest(gyre__ws_deflate_direction requested,
                                                    gyre__ws_deflate_direction received) {
    if (received.window_bits && received.window_bits < requested.window_bits)
        requested.window_bits = received.window_bits;
    requested.no_context_takeover |= received.no_context_takeover;
    return requested;
}

gyre__ws_extension_field gyre__ws_deflate_format_offer(gyre__ws_deflate_parameters requested) {
    if (!requested.client.window_bits) return (gyre__ws_extension_field){""};
    if (requested.server.window_bits == GYRE__WS_MAX_WINDOW_BITS) requested.server.window_bits = 0;
    if (requested.client.window_bits == GYRE__WS_MAX_WINDOW_BITS)
        requested.client.window_bits = WINDOW_BITS_WITHOUT_VALUE;
    return format_extension(requested);
}

gyre__ws_extension_field gyre__ws_deflate_accept_offer(gyre__ws_deflate_parameters requested,
                                                       gyre_http_fields request,
                                                       gyre__ws_deflate_parameters *negotiated) {
    gyre__ws_list_iterator offers = {.fields = request, .name = GYRE__WS_EXTENSIONS};
    gyre_http_text element;
    while (requested.server.window_bits && gyre__ws_next_list_element(&offers, &element)) {
        gyre__ws_deflate_parameters offer;
        if (!parse_extension(element, &offer)) continue;
        /* The client's window can be reduced only if its offer has client_max_window_bits. */
        if (!offer.client.window_bits) requested.client.window_bits = GYRE__WS_MAX_WINDOW_BITS;
        gyre__ws_deflate_parameters response_parameters = {
            combine_strictest(requested.server, offer.server),
            combine_strictest(requested.client, offer.client)};
        *negotiated = response_parameters;
        if (response_parameters.server.window_bits == GYRE__WS_MAX_WINDOW_BITS &&
            !offer.server.window_bits)
            response_parameters.server.window_bits = 0;
        if (response_parameters.client.window_bits == GYRE__WS_MAX_WINDOW_BITS)
            response_parameters.client.window_bits = 0;
        return format_extension(response_parameters);
    }
    *negotiated = (gyre__ws_deflate_parameters){};
    return (gyre__ws_extension_field){""};
}

bool gyre__ws_deflate_validate_response(gyre__ws_deflate_parameters requested,
                                        gyre_http_fields response,
                                        gyre__ws_deflate_parameters *negotiated) {
    gyre__ws_list_iterator extensions = {.fields = response, .name = GYRE__WS_EXTENSIONS};
    gyre_http_text element;
    gyre__ws_deflate_parameters response_parameters;
    *negotiated = (gyre__ws_deflate_parameters){};
    if (!gyre__ws_next_list_element(&extensions, &element)) return true;
    if (!requested.client.window_bits || !parse_extension(element, &response_parameters) ||
        response_parameters.client.window_bits == WINDOW_BITS_WITHOUT_VALUE ||
        response_parameters.server.window_bits > requested.server.window_bits)
        return false;
    /* The server's direction uses the parameters of its response, not those of the offer. */
    negotiated->server =
        combine_strictest((gyre__ws_deflate_direction){.window_bits = GYRE__WS_MAX_WINDOW_BITS},
                          response_parameters.server);
    negotiated->client = combine_strictest(requested.client, response_parameters.client);
    return !gyre__ws_next_list_element(&extensions, &element);
}
