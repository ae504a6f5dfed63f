/* The framing of a multipart body (RFC 2046, 5.1.1).
 *
 * The delimiter is CRLF, two hyphens and the boundary. Its only CR is its first byte, so partial
 * matches never overlap: after a mismatch, all matched bytes are content. They equal a prefix of
 * the delimiter, so no content is ever buffered. */
#include "web/multipart/parser.h"

#include "web/form/syntax.h"
#include "web/multipart/delimiter.h"
#include "web/multipart/part_header.h"
#include <gyre/loop.h>
#include <string.h>

/* RFC 2046 allows 70 bytes, but not all clients keep to that. */
static constexpr size_t MAX_BOUNDARY_SIZE = 200;
static constexpr size_t CRLF_SIZE = 2;
static const char DELIMITER_PREFIX[] = "\r\n--";
static constexpr size_t PREFIX_SIZE = sizeof DELIMITER_PREFIX - 1;

typedef enum {
    IN_CONTENT, /* of a part, or the preamble */
    AFTER_BOUNDARY,
    AFTER_HYPHEN,
    IN_PADDING,
    AFTER_CR,
    IN_HEADER,
    IN_EPILOGUE
} parser_state;

struct gyre_web_multipart {
    gyre_buffer_pool *pool;
    gyre_web_part part;
    parser_state state;
    int error;
    bool is_in_part;
    uint64_t remaining_bytes, remaining_parts; /* until the limits */
    size_t matched_size;                       /* of the delimiter */
    size_t implied_size;                       /* of the matched bytes, which are not content */
    size_t delimiter_size, header_size, max_header_size;
    char delimiter[PREFIX_SIZE + MAX_BOUNDARY_SIZE];
    char header[];
};

/* A delimiter needs no CRLF of its own at the start of the body, or after a part's header. */
static void begin_content(gyre_web_multipart *self) {
    self->state = IN_CONTENT;
    self->matched_size = self->implied_size = CRLF_SIZE;
}

/* These two return the bytes that they have found to be content. */
static gyre_http_text continue_match(gyre_web_multipart *self, gyre_http_text *input) {
    size_t max_size = GYRE__MIN(input->size, self->delimiter_size - self->matched_size), size = 0;
    while (size < max_size && input->data[size] == self->delimiter[self->matched_size + size])
        size++;
    gyre__web_skip_bytes(input, size);
    self->matched_size += size;
    if (self->matched_size == self->delimiter_size) self->state = AFTER_BOUNDARY;
    if (size == max_size) return (gyre_http_text){};
    gyre_http_text content = {self->delimiter + self->implied_size,
                              self->matched_size - self->implied_size};
    self->matched_size = self->implied_size = 0;
    return content;
}

static gyre_http_text scan_content(gyre_web_multipart *self, gyre_http_text *input) {
    gyre_http_text delimiter = {self->delimiter, self->delimiter_size};
    gyre_http_text content = {input->data, gyre__web_find_delimiter(*input, delimiter)};
    self->matched_size = content.size < input->size;
    gyre__web_skip_bytes(input, content.size + self->matched_size);
    return content;
}

static int parse_content(gyre_web_multipart *self, gyre_http_text *input) {
    gyre_http_text content =
        self->matched_size ? continue_match(self, input) : scan_content(self, input);
    if (!content.size || !self->is_in_part) return 0;
    self->part.data = content;
    return GYRE_WEB_MULTIPART_PART_DATA;
}

static int end_delimiter_line(gyre_web_multipart *self, parser_state next_state) {
    bool was_in_part = self->is_in_part;
    self->state = next_state;
    self->is_in_part = false;
    self->header_size = 0;
    return was_in_part ? GYRE_WEB_MULTIPART_PART_END : 0;
}

static int parse_delimiter_suffix(gyre_web_multipart *self, gyre_http_text *input) {
    char byte = *input->data;
    gyre__web_skip_bytes(input, 1);
    if (self->state == AFTER_HYPHEN)
        return byte == '-' ? end_delimiter_line(self, IN_EPILOGUE) : GYRE_EMALFORMED;
    if (self->state == AFTER_CR)
        return byte == '\n' ? end_delimiter_line(self, IN_HEADER) : GYRE_EMALFORMED;
    if (byte == '-' && self->state == AFTER_BOUNDARY)
        self->state = AFTER_HYPHEN;
    else if (byte == '\r')
        self->state = AFTER_CR;
    else if (byte == ' ' || byte == '\t')
        self->state = IN_PADDING;
    else
        return GYRE_EMALFORMED;
    return 0;
}

static int parse_header_line(gyre_web_multipart *self, gyre_http_text *input) {
    if (!self->remaining_parts) return -E2BIG;
    const char *line_feed = memchr(input->data, '\n', input->size);
    size_t line_size = line_feed ? (size_t)(line_feed - input->data) + 1 : input->size;
    if (line_size > self->max_header_size - self->header_size) return GYRE_EHEADERSTOOLARGE;
    memcpy(self->header + self->header_size, input->data, line_size);
    gyre__web_skip_bytes(input, line_size);
    size_t size = self->header_size += line_size;
    if (!line_feed) return 0;
    /* A part with no fields has no name. */
    if (size <= CRLF_SIZE || self->header[size - 2] != '\r') return GYRE_EMALFORMED;
    if (self->header[size - 3] != '\n') return 0;

    int error = gyre__web_parse_part_header(self->header, size, &self->part);
    if (error) return error;
    self->remaining_parts--;
    self->is_in_part = true;
    begin_content(self);
    return GYRE_WEB_MULTIPART_PART_BEGIN;
}

static int parse_next_event(gyre_web_multipart *self, gyre_http_text *input) {
    int result = 0;
    while (!result && input->size) {
        if (self->state == IN_CONTENT)
            result = parse_content(self, input);
        else if (self->state == IN_HEADER)
            result = parse_header_line(self, input);
        else if (self->state == IN_EPILOGUE)
            gyre__web_skip_bytes(input, input->size);
        else
            result = parse_delimiter_suffix(self, input);
    }
    return result;
}

int gyre_web_multipart_parse(gyre_web_multipart *parser, gyre_http_text *input,
                             const gyre_web_part **part) {
    *part = &parser->part;
    parser->part.data = (gyre_http_text){};
    if (parser->error || !input->size) return parser->error;
    /* The input is cut at the limit, so that the events before the error do not depend on splits.
     */
    gyre_http_text allowed_input = {input->data, GYRE__MIN(input->size, parser->remaining_bytes)};
    int result = parse_next_event(parser, &allowed_input);
    size_t consumed_size = (size_t)(allowed_input.data - input->data);
    gyre__web_skip_bytes(input, consumed_size);
    parser->remaining_bytes -= consumed_size;
    if (!result && input->size) result = GYRE_EBODYTOOLARGE;
    if (result < 0) parser->error = result;
    return result;
}

int gyre_web_multipart_check_end(const gyre_web_multipart *parser) {
    if (parser->error) return parser->error;
    return parser->state == IN_EPILOGUE ? 0 : GYRE_ETRUNCATED;
}

static bool is_valid_boundary(gyre_http_text boundary) {
    for (size_t index = 0; index < boundary.size; index++) {
        uint8_t byte = (uint8_t)boundary.data[index];
        if (byte < ' ' || byte > '~' || byte == '\\') return false;
    }
    return boundary.size && boundary.size <= MAX_BOUNDARY_SIZE;
}

/* Returns an empty text unless `parameters` are well formed and have one valid boundary. */
static gyre_http_text find_boundary(gyre_http_text parameters) {
    gyre_http_text boundary = {};
    gyre_http_field parameter;
    int result;
    while ((result = gyre__web_take_parameter(&parameters, true, &parameter)) > 0) {
        if (!gyre_http_is_caseless(parameter.name, "boundary")) continue;
        if (boundary.size || !is_valid_boundary(parameter.value)) break;
        boundary = parameter.value;
    }
    return result ? (gyre_http_text){} : boundary;
}

void gyre__web_multipart_resolve_options(gyre__validator *validator,
                                         gyre_web_multipart_options *options) {
    GYRE__RESOLVE_LIMIT(validator, options, max_size, 1 << 30);
    GYRE__RESOLVE_LIMIT(validator, options, max_parts, 1000);
    GYRE__RESOLVE_OPTION(validator, options, max_header_size, 8 << 10, 1, 1 << 20);
}

int gyre__web_multipart_new(gyre_buffer_pool *pool, const gyre_http_message *request,
                            const gyre_web_multipart_options *options,
                            gyre_web_multipart **parser) {
    gyre_http_text parameters;
    if (!gyre__web_has_media_type(request, "multipart/form-data", &parameters)) return -EMEDIUMTYPE;
    gyre_http_text boundary = find_boundary(parameters);
    if (!boundary.size) return GYRE_EMALFORMED;
    if (request->length > options->max_size) return GYRE_EBODYTOOLARGE;
    size_t max_header_size = (size_t)options->max_header_size;
    gyre_web_multipart *self = gyre_buffer_pool_allocate(pool, sizeof *self + max_header_size);
    if (!self) return -ENOMEM;
    *self = (gyre_web_multipart){.pool = pool,
                                 .remaining_bytes = (uint64_t)options->max_size,
                                 .remaining_parts = (uint64_t)options->max_parts,
                                 .delimiter_size = PREFIX_SIZE + boundary.size,
                                 .max_header_size = max_header_size};
    memcpy(self->delimiter, DELIMITER_PREFIX, PREFIX_SIZE);
    memcpy(self->delimiter + PREFIX_SIZE, boundary.data, boundary.size);
    begin_content(self);
    *parser = self;
    return 0;
}

int gyre_web_multipart_new_sized(const gyre_http_message *request,
                                 const gyre_web_multipart_options *options, size_t size,
                                 gyre_web_multipart **parser) {
    *parser = nullptr;
    gyre__validator validator = {.function = "gyre_web_multipart_new"};
    gyre_web_multipart_options resolved;
    gyre__copy_options(&validator, &resolved, sizeof resolved, options, size);
    gyre__web_multipart_resolve_options(&validator, &resolved);
    int error = gyre__validator_report(&validator, gyre_loop_current());
    return error ? error : gyre__web_multipart_new(nullptr, request, &resolved, parser);
}

void gyre_web_multipart_free(gyre_web_multipart *parser) {
    if (parser)
        gyre_buffer_pool_free(parser->pool, parser, sizeof *parser + parser->max_header_size);
}
