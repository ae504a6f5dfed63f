#include "web/form/writer.h"

#include <gyre/services.h>

/* Large enough to amortize a round trip to the pool. */
static constexpr size_t MAX_BATCH_SIZE = 256 << 10;

/* Consecutive bytes of a batch that belong to one file. */
typedef struct {
    gyre__web_upload *upload;
    size_t size;
    bool is_last;
} batch_segment;

typedef struct gyre__web_write_batch {
    gyre_web_form *form;
    gyre_buffer *bytes, *segments;
    bool syncs;
    gyre_listener listener;
} write_batch;

static size_t count_segments(const write_batch *batch) {
    return gyre_buffer_size(batch->segments) / sizeof(batch_segment);
}

static batch_segment *get_segments(const write_batch *batch) {
    return (batch_segment *)(void *)gyre_buffer_edit(batch->segments);
}

static void free_batch(void *arg, gyre_future *) {
    write_batch *batch = arg;
    gyre_web_form *form = batch->form;
    gyre_buffer_release(batch->bytes);
    gyre_buffer_release(batch->segments);
    gyre_buffer_pool_free(form->buffers, batch, sizeof *batch);
    gyre_web_form_release(form);
}

static write_batch *create_batch(gyre_web_form *form, size_t capacity) {
    write_batch *batch = gyre_buffer_pool_allocate(form->buffers, sizeof *batch);
    if (!batch) return nullptr;
    *batch = (write_batch){.form = gyre_web_form_retain(form),
                           .bytes = gyre_buffer_new(form->buffers, capacity),
                           .segments = gyre_buffer_new(form->buffers, sizeof(batch_segment))};
    if (batch->bytes && batch->segments) return batch;
    free_batch(batch, nullptr);
    return nullptr;
}

/* Runs on the pool. */
static int write_segments(void *arg, gyre_value *) {
    const write_batch *batch = arg;
    const uint8_t *bytes = gyre_buffer_data(batch->bytes);
    gyre__web_upload *committed_upload = nullptr;
    for (size_t index = 0; index < count_segments(batch); index++) {
        const batch_segment *segment = &get_segments(batch)[index];
        int error = gyre__web_upload_write(segment->upload, bytes, segment->size);
        if (!error && segment->is_last) {
            committed_upload = segment->upload;
            error = gyre__web_upload_commit(committed_upload, batch->syncs);
        }
        if (error) return error;
        bytes += segment->size;
    }
    return committed_upload && batch->syncs ? gyre__web_upload_sync_directory(committed_upload) : 0;
}

int gyre__web_writer_append(gyre__web_writer *writer, gyre_web_form *form, gyre__web_upload *upload,
                            gyre_http_text bytes, bool is_last) {
    if (!writer->batch) writer->batch = create_batch(form, bytes.size);
    write_batch *batch = writer->batch;
    if (!batch) return -ENOMEM;
    int error = gyre_buffer_append(batch->bytes, bytes.data, bytes.size);
    if (error) return error;
    size_t count = count_segments(batch);
    batch_segment *last = count ? &get_segments(batch)[count - 1] : nullptr;
    if (!last || last->upload != upload)
        return gyre_buffer_append(batch->segments, &(batch_segment){upload, bytes.size, is_last},
                                  sizeof(batch_segment));
    last->size += bytes.size;
    last->is_last = is_last;
    return 0;
}

static size_t get_batch_size(const gyre__web_writer *self) {
    return self->batch ? gyre_buffer_size(self->batch->bytes) : 0;
}

static void release_job(gyre__web_writer *self) {
    gyre_future_release(self->job);
    self->job = nullptr;
    self->job_size = 0;
}

int gyre__web_writer_update(gyre__web_writer *writer, gyre_loop *loop, bool syncs) {
    if (writer->job) {
        int status = gyre_future_status(writer->job);
        if (status) return status == GYRE_EPENDING ? 0 : status;
        release_job(writer);
    }
    write_batch *batch = writer->batch;
    if (!batch) return 0;
    batch->syncs = syncs;
    gyre_future *job = nullptr;
    int error = gyre_pool_submit(batch->form->pool, loop, write_segments, batch, &job);
    if (error) return error;
    /* A listener also runs if the job is cancelled before it starts. */
    gyre_future_attach(job, &batch->listener, free_batch, batch);
    *writer = (gyre__web_writer){.job = job, .job_size = get_batch_size(writer)};
    return 0;
}

bool gyre__web_writer_is_full(const gyre__web_writer *writer) {
    return get_batch_size(writer) >= MAX_BATCH_SIZE;
}

size_t gyre__web_writer_get_memory_size(const gyre__web_writer *writer) {
    return writer->job_size + get_batch_size(writer);
}

void gyre__web_writer_clear(gyre__web_writer *writer) {
    if (writer->batch) free_batch(writer->batch, nullptr);
    writer->batch = nullptr;
    release_job(writer);
}
