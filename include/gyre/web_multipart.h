/** @file
 * An incremental parser of `multipart/form-data`, for an application that processes the parts as
 * they arrive. gyre/web_form.h collects a whole form instead. Link with gyre::web.
 *
 * The parser does no I/O and copies no content. It runs in linear time and constant memory. Any
 * thread may use a parser, one at a time. */
#ifndef GYRE_WEB_MULTIPART_H
#define GYRE_WEB_MULTIPART_H

#include <gyre/error.h>
#include <gyre/http_message.h>

typedef struct gyre_web_multipart gyre_web_multipart;

/** Zero selects the default of each field, and GYRE_OFF disables a limit. */
typedef struct gyre_web_multipart_options {
    /** The size of the whole body. Default 1 GiB; GYRE_EBODYTOOLARGE. */
    int64_t max_size;
    /** The number of parts. Default 1,000; -E2BIG. */
    int64_t max_parts;
    /** The size of one part's header, at most 1 MiB and not GYRE_OFF. Default 8 KiB;
     * GYRE_EHEADERSTOOLARGE. */
    int64_t max_header_size;
} gyre_web_multipart_options;

/** The results of gyre_web_multipart_parse, other than errors. */
enum {
    GYRE_WEB_MULTIPART_NEED_INPUT, /**< All input has been consumed. */
    GYRE_WEB_MULTIPART_PART_BEGIN,
    GYRE_WEB_MULTIPART_PART_DATA,
    GYRE_WEB_MULTIPART_PART_END
};

/** The current part. Only gyre creates this struct. Its strings are valid until the parser is
 * called after GYRE_WEB_MULTIPART_PART_END. */
typedef struct gyre_web_part {
    const char *name;
    /** NULL unless the part is a file. A file input with no file has "" and no data. The client
     * chooses this text, so never use it as a path. */
    const char *filename;
    /** As the client declared it. Default "text/plain". */
    const char *content_type;
    /** For GYRE_WEB_MULTIPART_PART_DATA, the next bytes of the content, at least one. They are
     * borrowed from the input or from the parser, until the next call. */
    gyre_http_text data;
} gyre_web_part;

/** The implementation of gyre_web_multipart_new. `size` lets later versions extend the options. */
GYRE_API int gyre_web_multipart_new_sized(const gyre_http_message *request,
                                          const gyre_web_multipart_options *options, size_t size,
                                          gyre_web_multipart **parser);

/** Creates a parser for the body of `request`, which the caller frees. `options` may be NULL.
 * `*parser` is NULL after an error.
 * @return 0; -EMEDIUMTYPE for another content type, or a content coding; GYRE_EMALFORMED for a
 * missing or invalid boundary; GYRE_EBODYTOOLARGE if the declared length is above `max_size`;
 * -EINVAL, with a log line that names the option; -ENOMEM. */
static inline int gyre_web_multipart_new(const gyre_http_message *request,
                                         const gyre_web_multipart_options *options,
                                         gyre_web_multipart **parser) {
    return gyre_web_multipart_new_sized(request, options, sizeof *options, parser);
}

/** NULL is ignored. */
GYRE_API void gyre_web_multipart_free(gyre_web_multipart *parser);

/** Consumes `input` up to the next event, and sets `*part`. Call it until the result is not
 * positive. To apply back-pressure, keep the rest of `input` and call it later.
 * @return A GYRE_WEB_MULTIPART_ value; GYRE_EMALFORMED; -EMEDIUMTYPE for a part with a transfer
 * encoding such as base64; the error of a limit. Every later call repeats an error. */
GYRE_API int gyre_web_multipart_parse(gyre_web_multipart *parser, gyre_http_text *input,
                                      const gyre_web_part **part);

/** Call this at the end of the body.
 * @return 0 if the closing delimiter has been parsed; GYRE_ETRUNCATED; an earlier error. */
GYRE_API int gyre_web_multipart_check_end(const gyre_web_multipart *parser);

#endif
