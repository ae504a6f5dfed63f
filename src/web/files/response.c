#include "web/files/response.h"

#include <gyre/services.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define RANGE_FORMAT "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64
#define RANGE_ARGUMENTS(range, file)                                                               \
    (range).offset, (range).offset + (range).size - 1, (file)->version.size
#define BOUNDARY_FORMAT "%016" PRIx64
#define PART_HEAD_FORMAT                                                                           \
    "\r\n--" BOUNDARY_FORMAT "\r\nContent-Type: %s\r\nContent-Range: " RANGE_FORMAT "\r\n\r\n"
#define EPILOGUE_FORMAT "\r\n--" BOUNDARY_FORMAT "--\r\n"

static void start_response(gyre__web_file_response *self, int status) {
    self->head = (gyre_http_response){.status = status, .fields.items = self->fields};
    self->location = nullptr;
}

static inline void add_field(gyre__web_file_response *self, const char *name, const char *value) {
    self->fields[self->head.fields.count++] = (gyre_http_field)GYRE_HTTP_FIELD(name, value);
}

static void prepare_status_response(gyre__web_file_response *self, int status) {
    start_response(self, status);
    self->ranges.count = 0;
    self->head.content_type = "text/plain; charset=utf-8";
    self->head.body = gyre_http_reason(status);
    self->head.size = strlen(self->head.body);
}

gyre_buffer *gyre__web_format_part_head(gyre_buffer_pool *buffers,
                                        const gyre__web_file_response *response,
                                        const gyre__web_file *file, size_t index) {
    if (index == response->ranges.count)
        return gyre_buffer_format(buffers, EPILOGUE_FORMAT, response->boundary);
    return gyre_buffer_format(buffers, PART_HEAD_FORMAT, response->boundary, file->content_type,
                              RANGE_ARGUMENTS(response->ranges.items[index], file));
}

static void prepare_multipart_body(gyre__web_file_response *self, const gyre__web_file *file) {
    self->boundary = gyre_get_random(0);
    (void)snprintf(self->text, sizeof self->text, "multipart/byteranges; boundary=" BOUNDARY_FORMAT,
                   self->boundary);
    self->head.content_type = self->text;
    self->head.size = (size_t)snprintf(nullptr, 0, EPILOGUE_FORMAT, self->boundary);
    for (size_t index = 0; index < self->ranges.count; index++) {
        gyre__web_range range = self->ranges.items[index];
        self->head.size +=
            range.size + (size_t)snprintf(nullptr, 0, PART_HEAD_FORMAT, self->boundary,
                                          file->content_type, RANGE_ARGUMENTS(range, file));
    }
}

static void prepare_single_part_body(gyre__web_file_response *self, const gyre__web_file *file) {
    gyre__web_range range = self->ranges.items[0];
    if (self->head.status == 206) {
        (void)snprintf(self->text, sizeof self->text, RANGE_FORMAT, RANGE_ARGUMENTS(range, file));
        add_field(self, "Content-Range", self->text);
    }
    self->head.content_type = file->content_type;
    self->head.size = range.size;
    if (!file->content) return;
    self->head.body = gyre_buffer_data(file->content) + range.offset;
    self->ranges.count = 0;
}

void gyre__web_prepare_file_response(gyre__web_file_response *self, const gyre_web_files *files,
                                     const gyre__web_file *file, const gyre_http_message *request) {
    const gyre__web_representation representation = {
        GYRE_HTTP_TEXT(file->etag), *file->last_modified ? file->modification_time : -1,
        file->version.size};
    bool is_head = gyre_http_is(request->method, "HEAD");
    int status = is_head || gyre_http_is(request->method, "GET")
                     ? gyre__web_evaluate_conditions(request, &representation, &self->ranges)
                     : 200;
    if (status >= 400) {
        prepare_status_response(self, status);
        (void)snprintf(self->text, sizeof self->text, "bytes */%" PRIu64, file->version.size);
        if (status == 416) add_field(self, "Content-Range", self->text);
        return;
    }
    start_response(self, status);
    if (*file->etag) add_field(self, "ETag", file->etag);
    if (*files->cache_control) add_field(self, "Cache-Control", files->cache_control);
    if (files->serves_precompressed) add_field(self, "Vary", "Accept-Encoding");
    if (status == 304) {
        self->ranges.count = 0;
        return;
    }
    if (*file->last_modified) add_field(self, "Last-Modified", file->last_modified);
    if (file->coding)
        add_field(self, "Content-Encoding", gyre__web_get_coding_name(file->coding));
    else
        add_field(self, "Accept-Ranges", "bytes");
    if (status == 200) {
        self->ranges.count = 1;
        self->ranges.items[0] = (gyre__web_range){0, file->version.size};
    }
    if (self->ranges.count > 1)
        prepare_multipart_body(self, file);
    else
        prepare_single_part_body(self, file);
    if (is_head) self->ranges.count = 0;
}

/* A reference that starts with `./` can name no other host or scheme, whatever the path is. It is
 * also right behind a proxy that removes a prefix. */
static gyre_buffer *format_location(gyre_buffer_pool *buffers, const gyre_http_message *request) {
    gyre_http_text path = request->path, query = request->query;
    const char *slash = memrchr(path.data, '/', path.size);
    const char *name = slash ? slash + 1 : path.data;
    return gyre_buffer_format(buffers, "./%.*s/%s%.*s", (int)(path.data + path.size - name), name,
                              query.size ? "?" : "", (int)query.size, query.size ? query.data : "");
}

static int get_error_status(int error) {
    switch (error) {
    case -EISDIR:
        return 301;
    case GYRE_EMALFORMED:
        return 400;
    case -EACCES:
    case -EPERM:
        return 403;
    case -ENOENT:
    case -ENAMETOOLONG:
        return 404;
    case -EROFS:
        return 405;
    case -ENOMEM:
    case -EMFILE:
    case -ENFILE:
    case -EAGAIN:
    case -ESTALE:
    case -ECANCELED:
    case GYRE_EQUEUEFULL:
    case GYRE_ESHUTDOWN:
        return 503;
    default:
        return 500;
    }
}

void gyre__web_prepare_error_response(gyre__web_file_response *self, gyre_loop *loop,
                                      const gyre_http_message *request, int error) {
    gyre_buffer *location = nullptr;
    if (error == -EISDIR && !(location = format_location(gyre_loop_buffers(loop), request)))
        error = -ENOMEM;
    prepare_status_response(self, get_error_status(error));
    self->location = location;
    if (location)
        self->fields[self->head.fields.count++] = (gyre_http_field){
            GYRE_HTTP_TEXT("Location"),
            {(const char *)gyre_buffer_data(location), gyre_buffer_size(location)}};
    if (self->head.status == 405) add_field(self, "Allow", "GET, HEAD");
    if (self->head.status >= 500)
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR, "HTTP: cannot serve the file for %.*s: %s",
                              (int)request->path.size, request->path.data, gyre_strerror(error));
}
