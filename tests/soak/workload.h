/* A workload is a fiber on a client loop that uses one feature from start to end, and checks each
 * result. One in four is interrupted at a random time. It may fail only if it was interrupted, or
 * if a restart overlapped it. Wrong data always fails the test. */
#pragma once

#include "soak/servers.h"
#include <gyre/fiber_stream.h>

typedef struct workload workload;

typedef struct {
    const char *name;
    int (*run)(workload *self);
    atomic_long completed_count;
} workload_type;

struct workload {
    /* Parameters, set before the workload starts. */
    gyre_group *group;
    const endpoint_table *endpoints;
    const atomic_long *epoch; /* as in `session` */
    uint64_t random_state;

    workload_type *type;
    gyre_loop *loop;
    uint32_t id;
    long first_epoch;
    const char *bytes; /* a slice of soak_payload_pool */
    size_t size;       /* at least 2 */
    const char *failed_call;
};

enum { WORKLOAD_TYPE_COUNT = 14 };

extern workload_type soak_workload_types[WORKLOAD_TYPE_COUNT];

/* Starts one workload of each type. */
void soak_start_workloads(workload parameters);

/* Returns the error of `call` from the calling function, in which `self` is the workload. */
#define SOAK_TRY(call)                                                                             \
    do {                                                                                           \
        int call_error = (call);                                                                   \
        if (call_error && !self->failed_call) self->failed_call = #call;                           \
        if (call_error) return call_error;                                                         \
    } while (false)

/* For a condition that no interruption or restart can explain. */
#define SOAK_ASSERT(condition)                                                                     \
    ((condition) ? (void)0 : soak_fail("%s: %s is false", __func__, #condition))

/* SOAK_OWNED(type) declares a pointer that is freed at the end of its block, so that a workload can
 * return at any SOAK_TRY. */
// NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type name
#define SOAK_OWNED(type) [[gnu::cleanup(soak_clean_up_##type)]] type *
#define SOAK_DEFINE_CLEANUP(type, destroy)                                                         \
    static inline void soak_clean_up_##type(type **pointer) {                                      \
        destroy(*pointer);                                                                         \
    }

// NOLINTEND(bugprone-macro-parentheses)

SOAK_DEFINE_CLEANUP(gyre_buffer, gyre_buffer_release)
SOAK_DEFINE_CLEANUP(gyre_channel, gyre_channel_release)
SOAK_DEFINE_CLEANUP(gyre_future, gyre_future_release)
SOAK_DEFINE_CLEANUP(gyre_stream, gyre_stream_free)

uint64_t soak_draw_number(workload *self, uint64_t limit);

/* Returns the loop of the workload's group that does not run the workload. */
gyre_loop *soak_get_other_loop(const workload *self);

/* Returns a buffer with the workload's bytes. */
gyre_buffer *soak_copy_bytes(const workload *self);

/* Fails the test unless `bytes` equals the workload's bytes. */
void soak_check_bytes(const workload *self, const void *bytes, size_t size);

/* Writes the workload's bytes to `output`, and meanwhile reads them from `input`. */
int soak_echo_bytes(workload *self, gyre_stream *output, gyre_stream *input);

/* process_workloads.c */
int soak_pipe_through_process(workload *self);
int soak_collect_process_output(workload *self);
int soak_terminate_process(workload *self);

/* file_workloads.c. Each has a directory of its own below soak_workload_directory. */
int soak_modify_files(workload *self);
int soak_transfer_file(workload *self);
int soak_watch_directory(workload *self);

/* fiber_workloads.c */
int soak_pass_items(workload *self);
int soak_combine_futures(workload *self);

/* channel_workloads.c */
int soak_pass_descriptor(workload *self);
int soak_migrate_channel(workload *self);
int soak_connect_through_tunnel(workload *self);

/* web_workloads.c */
int soak_upload_form(workload *self);
int soak_receive_event(workload *self);

/* dns_workload.c */
int soak_look_up_name(workload *self);
void soak_create_resolver();
void soak_free_resolver();
