#include "soak/workload.h"

workload_type soak_workload_types[WORKLOAD_TYPE_COUNT] = {
    {"process-pipes", .run = soak_pipe_through_process},
    {"process-output", .run = soak_collect_process_output},
    {"process-termination", .run = soak_terminate_process},
    {"files", .run = soak_modify_files},
    {"file-transfer", .run = soak_transfer_file},
    {"watch", .run = soak_watch_directory},
    {"queue", .run = soak_pass_items},
    {"futures", .run = soak_combine_futures},
    {"descriptor", .run = soak_pass_descriptor},
    {"migration", .run = soak_migrate_channel},
    {"tunnel", .run = soak_connect_through_tunnel},
    {"upload", .run = soak_upload_form},
    {"events", .run = soak_receive_event},
    {"dns", .run = soak_look_up_name},
};

uint64_t soak_draw_number(workload *self, uint64_t limit) {
    return next_random(&self->random_state) % limit;
}

gyre_loop *soak_get_other_loop(const workload *self) {
    return gyre_group_loop(self->group, gyre_group_loop(self->group, 0) == self->loop);
}

gyre_buffer *soak_copy_bytes(const workload *self) {
    return gyre_buffer_copy(gyre_loop_buffers(self->loop), self->bytes, self->size);
}

void soak_check_bytes(const workload *self, const void *bytes, size_t size) {
    if (size != self->size || memcmp(bytes, self->bytes, size) != 0)
        soak_fail("a %s workload received %zu bytes that differ from the expected %zu",
                  self->type->name, size, self->size);
    soak_add_to_counter(&soak_totals.message_count, 1);
    soak_add_to_counter(&soak_totals.byte_count, (long)size);
}

typedef struct {
    workload *owner;
    gyre_stream *output;
} echo_writer;

static int write_bytes(void *arg, gyre_value *) {
    const echo_writer *writer = arg;
    workload *self = writer->owner;
    SOAK_TRY(gyre_stream_write(writer->output, self->bytes, self->size));
    return 0;
}

static int read_bytes(workload *self, gyre_stream *input) {
    uint8_t *bytes = nullptr;
    SOAK_OWNED(gyre_buffer) buffer = gyre_buffer_new(nullptr, self->size);
    SOAK_CHECK(gyre_buffer_extend(buffer, self->size, &bytes));
    SOAK_TRY(gyre_stream_read_exactly(input, bytes, self->size));
    soak_check_bytes(self, bytes, self->size);
    return 0;
}

int soak_echo_bytes(workload *self, gyre_stream *output, gyre_stream *input) {
    echo_writer writer = {self, output};
    GYRE_SCOPE(scope, GYRE_FOREVER);
    gyre_scope_spawn(&scope, write_bytes, &writer, nullptr, nullptr);
    return gyre_scope_end(&scope, read_bytes(self, input));
}

static int run_workload(void *operation_id, gyre_value *) {
    workload *self = soak_get_operation_data(operation_id);
    int64_t timeout = GYRE_FOREVER;
    if (soak_draw_number(self, 4) == 0) timeout = GYRE_US(50) << soak_draw_number(self, 12);
    GYRE_SCOPE(scope, timeout);
    int error = gyre_scope_end(&scope, self->type->run(self));
    if (!error)
        soak_add_to_counter(&self->type->completed_count, 1);
    else if ((error == -ETIMEDOUT && timeout != GYRE_FOREVER) || self->first_epoch != *self->epoch)
        soak_add_to_counter(&soak_totals.interrupted_workload_count, 1);
    else
        soak_fail("a %s workload failed with %s in %s", self->type->name, gyre_errname(error),
                  self->failed_call ? self->failed_call : "a scope");
    free(soak_complete_operation(operation_id));
    return 0;
}

void soak_start_workloads(workload parameters) {
    static uint32_t last_id;
    for (int i = 0; i < WORKLOAD_TYPE_COUNT; i++) {
        workload *self = soak_allocate_zeroed(sizeof *self);
        *self = parameters;
        self->random_state = next_random(&parameters.random_state) | 1;
        self->type = &soak_workload_types[i];
        self->loop = gyre_group_loop(self->group, soak_draw_number(self, 2));
        self->id = ++last_id;
        self->first_epoch = *self->epoch;
        self->bytes = (const char *)soak_payload_pool + soak_draw_number(self, MAX_BODY_SIZE);
        /* One in eight may exceed the capacity of a pipe or socket. */
        self->size = 2 + soak_draw_number(self, soak_draw_number(self, 8) ? 8 << 10 : 400 << 10);
        SOAK_CHECK(gyre_fiber_spawn(self->loop, run_workload,
                                    soak_begin_operation(self->type->name, self), nullptr,
                                    nullptr));
    }
}
