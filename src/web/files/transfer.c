/* A transfer is a filter that replaces an empty response. The application's part therefore ends at
 * once, and the exchange's watcher stays free for it or for a fiber.
 *
 * The body is sent in parts, each after the kernel has the previous one. sendfile queues
 * references to the file's pages, which a write changes until the peer has read them. So it needs a
 * snapshot or `assumes_no_overwrites`. Other parts are copied, and pass the verifier. */
#include "web/files/transfer.h"

#include "util/compiler.h"
#include "util/math.h"
#include "web/compression/filter.h"
#include "web/files/cache.h"
#include "web/files/fingerprint.h"
#include "web/files/verifier.h"
#include <fcntl.h>
#include <gyre/file_region.h>
#include <gyre/services.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static constexpr size_t MAX_REGION_SIZE = 2 << 20;
static constexpr size_t TAIL_SIZE = 4 << 10;
/* The kernel's default read-ahead, and so the unit in which pages are likely to be missing. */
static constexpr size_t PROBE_INTERVAL = 128 << 10;

/* While `job` is set, the pool owns `file`, `response`, the part and `verifier`, and reads the
 * rest. */
typedef struct {
    gyre_http_filter_context *context;
    gyre_loop *loop;
    gyre_web_files *files;
    gyre_http_message *request; /* a partial copy, whose `body` is the path of `query` */
    gyre__web_file_query query;
    uint64_t sequence_number;
    gyre_deferred deferred;
    gyre__web_file file;
    gyre__web_file_response response;

    size_t range_index;
    uint64_t range_position; /* the bytes of that range that have been sent */
    gyre_message part;
    uint64_t part_size;
    gyre__web_verifier verifier;

    gyre_future *job;
    gyre_listener listener;
    void (*continue_after_job)(gyre_http_filter_context *context, int error);
    bool is_compressed, is_unwritable, waits_for_writability, is_finished;
} transfer;

typedef struct {
    gyre_pool_cleanup storage;
    int fd;
} close_job;

static void run_close_job(void *arg) {
    close_job *job = arg;
    close(job->fd);
    free(job);
}

static void release_resources(void *state) {
    transfer *self = state;
    /* The last close of a deleted file frees its blocks, which can take seconds. On remote storage
     * any close may block. */
    bool may_block = !self->verifier.is_file_linked || !self->file.storage;
    close_job *job = self->file.fd >= 0 && may_block ? malloc(sizeof *job) : nullptr;
    if (job) {
        job->fd = self->file.fd;
        self->file.fd = -1;
        gyre_pool_submit_cleanup(self->files->pool, &job->storage, run_close_job, job);
    }
    gyre__web_close_file(&self->file);
    gyre_message_destroy(self->part);
    gyre_http_message_free(self->request);
    gyre_web_files_free(self->files);
}

static void handle_job_completed(void *arg, gyre_future *job) {
    transfer *self = arg;
    gyre_http_exchange *exchange = gyre_http_filter_get_exchange(self->context);
    self->job = nullptr;
    if (self->is_finished)
        release_resources(self);
    else
        self->continue_after_job(self->context, gyre_future_status(job));
    gyre_future_release(job);
    gyre_http_exchange_release(exchange);
}

static void start_job(transfer *self, gyre_call_fn run,
                      void (*continue_after_job)(gyre_http_filter_context *context, int error)) {
    int error = gyre_pool_submit(self->files->pool, self->loop, run, self, &self->job);
    if (error) {
        continue_after_job(self->context, error);
        return;
    }
    self->continue_after_job = continue_after_job;
    gyre_http_exchange_retain(gyre_http_filter_get_exchange(self->context));
    gyre_future_attach(self->job, &self->listener, handle_job_completed, self);
}

/* The loop reads a region when it sends it, so the region's pages must be in the page cache. This
 * samples them, since mincore and cachestat answer only a user who may write the file. On the pool
 * it also loads them. */
static int probe_pages(const transfer *self, uint64_t offset, uint64_t size, bool may_block) {
    if (self->file.snapshot || self->file.storage == GYRE__WEB_MEMORY_STORAGE) return 0;
    for (uint64_t position = 0; position < size; position += PROBE_INTERVAL) {
        uint64_t interval = GYRE__MIN(size - position, PROBE_INTERVAL);
        if (may_block)
            posix_fadvise(self->file.fd, (off_t)(offset + position), (off_t)interval,
                          POSIX_FADV_WILLNEED);
        ssize_t result = gyre__web_read_file(&self->file, &(char){}, 1,
                                             offset + position + interval - 1, may_block);
        if (result < 0) return (int)result;
    }
    return 0;
}

static int load_region(transfer *self, uint64_t offset, uint64_t size, bool may_block) {
    int error = probe_pages(self, offset, size, may_block);
    if (error) return error;
    int fd =
        fcntl(self->file.snapshot ? self->file.snapshot->fd : self->file.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) return -errno;
    self->part_size = size;
    error = gyre_file_region_new(gyre_loop_buffers(self->loop), fd, offset, size, &self->part);
    return error == -ERANGE ? GYRE_ETRUNCATED : error;
}

static int load_copy(transfer *self, uint64_t offset, uint64_t remaining_bytes, bool may_block) {
    size_t size = GYRE__MIN(remaining_bytes, GYRE__WEB_PART_SIZE);
    bool is_last_part =
        size == remaining_bytes && self->range_index == self->response.ranges.count - 1;
    gyre_buffer *buffer = gyre_buffer_new(gyre_loop_buffers(self->loop), size);
    uint8_t *bytes = nullptr;
    int error = gyre_buffer_extend(buffer, size, &bytes);
    if (!error) error = gyre__web_read_exactly(&self->file, bytes, size, offset, may_block);
    if (!error && !self->file.snapshot)
        error =
            gyre__web_verifier_check_part(&self->verifier, bytes, size, is_last_part, may_block);
    if (error) {
        gyre_buffer_release(buffer);
        return error;
    }
    self->part_size = size;
    self->part = gyre_message_of(&gyre_buffer_type, buffer);
    return 0;
}

/* Returns how many of the `remaining_bytes` of a range may be sent as regions. */
static uint64_t get_region_size(const transfer *self, uint64_t remaining_bytes) {
    /* The compression would read a region after the last check of the version. */
    if (self->is_compressed || self->file.needs_digest || !self->file.storage) return 0;
    if (self->file.snapshot) return remaining_bytes;
    if (!self->files->assumes_no_overwrites) return 0;
    return remaining_bytes > TAIL_SIZE + GYRE__WEB_MAX_CONTENT_SIZE ? remaining_bytes - TAIL_SIZE
                                                                    : 0;
}

/* Sets `part` and `part_size`. Returns -EAGAIN unless `may_block`, if it needs to. */
static int load_part(transfer *self, bool may_block) {
    gyre__web_range range = self->response.ranges.items[self->range_index];
    uint64_t offset = range.offset + self->range_position;
    uint64_t remaining_bytes = range.size - self->range_position;
    if (self->file.content) {
        self->part_size = remaining_bytes;
        self->part = gyre_message_of(
            &gyre_buffer_type, gyre_buffer_slice(self->file.content, offset, remaining_bytes));
        return self->part.data ? 0 : -ENOMEM;
    }
    uint64_t size = GYRE__MIN(get_region_size(self, remaining_bytes), MAX_REGION_SIZE);
    if (size) {
        int error = load_region(self, offset, size, may_block);
        /* A copy needs no second descriptor. */
        if (error != -EMFILE) return error;
    }
    return load_copy(self, offset, remaining_bytes, may_block);
}

static int run_part_job(void *arg, gyre_value *) {
    return load_part(arg, true);
}

static int pass_part_head(transfer *self) {
    if (self->response.ranges.count == 1) return 0;
    gyre_buffer *head = gyre__web_format_part_head(gyre_loop_buffers(self->loop), &self->response,
                                                   &self->file, self->range_index);
    return gyre_http_filter_pass_write(self->context, gyre_message_of(&gyre_buffer_type, head),
                                       head ? gyre_buffer_size(head) : 0);
}

static void send_next_part(gyre_http_filter_context *context);

static void pass_part(gyre_http_filter_context *context, int error) {
    transfer *self = gyre_http_filter_get_state(context);
    if (error) {
        gyre_http_text path = self->request ? self->request->path : (gyre_http_text){"", 0};
        bool is_modified = error == -ESTALE || error == GYRE_ETRUNCATED;
        if (is_modified) gyre__web_verifier_record_abort(&self->verifier);
        gyre_loop_log_limited(self->loop, GYRE_LOG_WARNING,
                              "HTTP: aborted the response for %.*s: %s", (int)path.size, path.data,
                              is_modified ? "the file was modified" : gyre_strerror(error));
        gyre_http_filter_fail(context, 500, error);
        return;
    }
    /* Each `pass` function fails the exchange on an error, and the later ones then do nothing. */
    if (!self->range_position) pass_part_head(self);
    gyre_message part = self->part;
    self->part = (gyre_message){};
    if (gyre_http_filter_pass_write(context, part, self->part_size)) return;
    self->range_position += self->part_size;
    if (self->range_position == self->response.ranges.items[self->range_index].size) {
        self->range_position = 0;
        self->range_index++;
    }
    if (self->range_index == self->response.ranges.count) {
        pass_part_head(self);
        gyre_http_filter_pass_end(context, (gyre_http_fields){});
    } else if (self->is_compressed) {
        gyre__web_wait_for_compression(context, send_next_part);
    } else {
        gyre_http_filter_flush(context);
    }
}

static void send_next_part(gyre_http_filter_context *context) {
    transfer *self = gyre_http_filter_get_state(context);
    int error = load_part(self, false);
    if (error == -EAGAIN)
        start_job(self, run_part_job, pass_part);
    else
        pass_part(context, error);
}

/* A flush does not cover what a later filter of the application holds. */
static void handle_flushed(gyre_http_filter_context *context) {
    transfer *self = gyre_http_filter_get_state(context);
    self->waits_for_writability = self->is_unwritable;
    if (!self->is_unwritable) send_next_part(context);
}

static void handle_writability(gyre_http_filter_context *context, bool writable) {
    transfer *self = gyre_http_filter_get_state(context);
    self->is_unwritable = !writable;
    if (self->waits_for_writability) handle_flushed(context);
}

/* Makes the body of a snapshot complete if that saves its compression. */
static void complete_compressible_body(transfer *self) {
    gyre__web_file *file = &self->file;
    size_t size = file->version.size;
    if (!file->snapshot || self->response.head.status != 200 ||
        !gyre__web_would_cache_compression(gyre_http_filter_get_exchange(self->context),
                                           &self->response.head))
        return;
    gyre_buffer *content = gyre_buffer_new(gyre_loop_buffers(self->loop), size);
    uint8_t *bytes = nullptr;
    if (gyre_buffer_extend(content, size, &bytes) ||
        gyre__web_read_exactly(file, bytes, size, 0, false)) {
        gyre_buffer_release(content);
        return;
    }
    gyre__web_close_file(file);
    file->content = content;
    self->response.head.body = bytes;
    self->response.ranges.count = 0;
}

static void pass_response(transfer *self, const gyre_http_message *request, int error) {
    gyre__web_file_response *response = &self->response;
    if (error)
        gyre__web_prepare_error_response(response, self->loop, request, error);
    else
        gyre__web_prepare_file_response(response, self->files, &self->file, request);
    if (response->ranges.count) complete_compressible_body(self);
    const gyre_http_response *head = &response->head;
    const char *type = head->content_type;
    error = gyre_http_filter_pass_head(
        self->context,
        &(gyre_http_response_head){.status = head->status,
                                   .is_complete = !response->ranges.count,
                                   .omits_body =
                                       head->status == 304 || gyre_http_is(request->method, "HEAD"),
                                   .content_type = {type, type ? strlen(type) : 0},
                                   .fields = head->fields,
                                   .length = head->status == 304 ? -1 : (int64_t)head->size,
                                   .body = head->body});
    gyre_buffer_release(response->location);
    if (self->file.content && !response->ranges.count) gyre__web_close_file(&self->file);
    if (error || !response->ranges.count) return;
    self->is_compressed = gyre__web_is_compressing(gyre_http_filter_get_exchange(self->context));
    send_next_part(self->context);
}

static int look_up_file(transfer *self, bool may_block) {
    return gyre__web_look_up_file(self->files, &self->query, gyre_loop_buffers(self->loop),
                                  may_block, &self->file);
}

static int run_lookup_job(void *arg, gyre_value *) {
    transfer *self = arg;
    int error = look_up_file(self, true);
    if (error || !self->file.needs_digest) return error;
    error = gyre__web_verifier_digest_body(&self->verifier, self->request);
    if (error != -ESTALE) return error;
    /* A rewrite may have changed the size. */
    gyre__web_close_file(&self->file);
    error = look_up_file(self, true);
    if (error || !self->file.needs_digest) return error;
    return gyre__web_verifier_digest_body(&self->verifier, self->request);
}

static void complete_lookup(gyre_http_filter_context *context, int error) {
    transfer *self = gyre_http_filter_get_state(context);
    if (!error) gyre__web_cache_file(self->loop, self->files, &self->query, &self->file);
    pass_response(self, self->request, error);
}

/* Returns false after a failure, which it has answered. */
static bool copy_request(transfer *self, const gyre_http_message *request, gyre_http_fields fields,
                         const gyre__web_file_query *query) {
    self->request = gyre_http_message_copy_to_pool(
        gyre_loop_buffers(self->loop), &(gyre_http_message){.method = request->method,
                                                            .path = request->path,
                                                            .query = request->query,
                                                            .fields = fields,
                                                            .body = GYRE_HTTP_TEXT(query->path)});
    if (!self->request) {
        pass_response(self, request, -ENOMEM);
        return false;
    }
    self->query = *query;
    self->query.path = self->request->body.data;
    return true;
}

static void run_deferred_lookup(gyre_deferred *deferred) {
    transfer *self = GYRE__CONTAINER(deferred, transfer, deferred);
    if (gyre__web_find_cached_file(self->loop, self->files, &self->query, self->sequence_number,
                                   &self->file)) {
        pass_response(self, self->request, 0);
    } else {
        int error = look_up_file(self, false);
        if (error == -EAGAIN)
            start_job(self, run_lookup_job, complete_lookup);
        else
            complete_lookup(self->context, error);
    }
    gyre_http_exchange_release(gyre_http_filter_get_exchange(self->context));
}

static int discard_head(gyre_http_filter_context *, const gyre_http_response_head *) {
    return 0;
}

static void handle_finished(gyre_http_filter_context *context, int) {
    transfer *self = gyre_http_filter_get_state(context);
    self->is_finished = true;
    gyre__web_verifier_cancel(&self->verifier);
    if (self->job)
        gyre_future_cancel(self->job);
    else
        release_resources(self);
}

/* Takes over `file`, which may be NULL, also on failure. */
static int open_transfer(const gyre_http_filter *filter, gyre_web_files *files,
                         gyre_http_exchange *exchange, gyre__web_file *file, transfer **result) {
    gyre_http_filter_context *context;
    int error = gyre_http_add_filter(exchange, filter, &context);
    if (error) {
        if (file) gyre__web_close_file(file);
        if (error == -ENOMEM) gyre_http_fail(exchange, 503, error);
        return error;
    }
    transfer *self = *result = gyre_http_filter_get_state(context);
    gyre__refcount_increment(&files->ref_count);
    self->context = context;
    self->loop = gyre_channel_loop(gyre_http_exchange_channel(exchange));
    self->files = files;
    self->verifier =
        (gyre__web_verifier){.files = files, .file = &self->file, .response = &self->response};
    self->file.fd = -1;
    if (file) self->file = *file;
    return gyre_http_respond(exchange, &(gyre_http_response){});
}

int gyre__web_start_transfer(gyre_web_files *files, gyre_http_exchange *exchange,
                             const gyre_http_message *request, const gyre__web_file_query *query,
                             gyre__web_file *file) {
    static const gyre_http_filter FILTER = {.state_size = sizeof(transfer),
                                            .head = discard_head,
                                            .flushed = handle_flushed,
                                            .writability = handle_writability,
                                            .finished = handle_finished};
    transfer *self;
    int error = open_transfer(&FILTER, files, exchange, file, &self);
    if (error) return error;
    if (file) {
        /* Only for the log, so it may fail. */
        self->request = gyre_http_message_copy_to_pool(gyre_loop_buffers(self->loop),
                                                       &(gyre_http_message){.path = request->path});
        pass_response(self, request, 0);
    } else if (copy_request(self, request, request->fields, query)) {
        start_job(self, run_lookup_job, complete_lookup);
    }
    return 0;
}

int gyre__web_start_deferred_transfer(gyre_web_files *files, gyre_http_exchange *exchange,
                                      const gyre_http_message *request,
                                      const gyre__web_file_query *query, uint64_t sequence_number) {
    /* `finished` would cost a flush, and this transfer seldom has a job or a descriptor. */
    static const gyre_http_filter FILTER = {.state_size = sizeof(transfer),
                                            .head = discard_head,
                                            .flushed = handle_flushed,
                                            .writability = handle_writability,
                                            .destroy = release_resources};
    transfer *self;
    int error = open_transfer(&FILTER, files, exchange, nullptr, &self);
    if (error || !copy_request(self, request, (gyre_http_fields){}, query)) return error;
    self->sequence_number = sequence_number;
    self->deferred.run = run_deferred_lookup;
    gyre_http_exchange_retain(exchange);
    gyre_loop_defer(self->loop, &self->deferred);
    return 0;
}
