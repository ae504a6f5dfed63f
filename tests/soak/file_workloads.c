/* Workloads with files, on the loops' default pools. Each ends by removing its directory, which
 * fails if gyre has left a temporary file there. */
#include "soak/directories.h"
#include "soak/workload.h"
#include <gyre/fiber_queue.h>
#include <gyre/file_stream.h>
#include <gyre/file_watch.h>
#include <sys/socket.h>
#include <unistd.h>

SOAK_DEFINE_CLEANUP(gyre_file, gyre_file_release)
SOAK_DEFINE_CLEANUP(gyre_file_info, gyre_fs_free_result)
SOAK_DEFINE_CLEANUP(gyre_directory_listing, gyre_fs_free_result)
SOAK_DEFINE_CLEANUP(gyre_file_watch, gyre_file_watch_free)
SOAK_DEFINE_CLEANUP(gyre_queue, gyre_queue_release)

#define AWAIT_FS(function, ...) GYRE_AWAIT(function, nullptr, nullptr, __VA_ARGS__)

typedef struct {
    char directory[PATH_MAX - 8], first[PATH_MAX], second[PATH_MAX];
} path_set;

static int create_directory(workload *self, path_set *paths) {
    snprintf(paths->directory, sizeof paths->directory, "%s/%u", soak_workload_directory, self->id);
    snprintf(paths->first, sizeof paths->first, "%s/first", paths->directory);
    snprintf(paths->second, sizeof paths->second, "%s/second", paths->directory);
    SOAK_TRY(AWAIT_FS(gyre_fs_create_directory, paths->directory, 0, 0));
    return 0;
}

static int create_file(workload *self, const char *path, gyre_file **file) {
    const gyre_file_options options = {.flags = O_RDWR | O_CREAT | O_EXCL};
    SOAK_TRY(GYRE_AWAIT_TAKE(file, gyre_file_open, nullptr, nullptr, path, &options));
    return 0;
}

/* Submits small writes without waiting, so that some share a system call. */
static int write_in_parts(workload *self, gyre_file *file) {
    SOAK_OWNED(gyre_buffer) content = soak_copy_bytes(self);
    for (size_t offset = 0, size = 0; offset < self->size; offset += size) {
        size = 1 + soak_draw_number(self, GYRE__MIN(self->size - offset, (size_t)8 << 10));
        SOAK_TRY(gyre_file_write(file, gyre_buffer_slice(content, offset, size), nullptr));
    }
    return 0;
}

static int check_and_remove_file(workload *self, const char *path) {
    SOAK_OWNED(gyre_buffer) content = nullptr;
    SOAK_TRY(GYRE_AWAIT_TAKE(&content, gyre_fs_read_file, nullptr, nullptr, path, 0));
    soak_check_bytes(self, gyre_buffer_data(content), gyre_buffer_size(content));
    SOAK_TRY(AWAIT_FS(gyre_fs_remove, path));
    return 0;
}

static int write_and_read_file(workload *self, const char *path) {
    SOAK_OWNED(gyre_file) file = nullptr;
    SOAK_OWNED(gyre_file_info) info = nullptr;
    SOAK_OWNED(gyre_buffer) content = nullptr;
    SOAK_TRY(create_file(self, path, &file));
    SOAK_TRY(write_in_parts(self, file));
    SOAK_TRY(GYRE_AWAIT_TAKE(&info, gyre_file_stat, file));
    SOAK_ASSERT(info->size == (int64_t)self->size);
    SOAK_TRY(GYRE_AWAIT_TAKE(&content, gyre_file_read_at, file, 0, self->size + 1));
    soak_check_bytes(self, gyre_buffer_data(content), gyre_buffer_size(content));
    SOAK_TRY(GYRE_AWAIT(gyre_file_close, file));
    return 0;
}

int soak_modify_files(workload *self) {
    path_set paths;
    SOAK_OWNED(gyre_directory_listing) listing = nullptr;
    SOAK_TRY(create_directory(self, &paths));
    SOAK_TRY(write_and_read_file(self, paths.first));
    if (soak_draw_number(self, 2))
        SOAK_TRY(AWAIT_FS(gyre_fs_copy_file, paths.first, paths.second));
    else
        SOAK_TRY(AWAIT_FS(gyre_fs_replace_file, paths.second, soak_copy_bytes(self), 0));
    SOAK_TRY(AWAIT_FS(gyre_fs_rename, paths.second, paths.first, 0));
    SOAK_TRY(
        GYRE_AWAIT_TAKE(&listing, gyre_fs_list_directory, nullptr, nullptr, paths.directory, 0));
    SOAK_ASSERT(listing->count == 1 && strcmp(listing->entries[0].name, "first") == 0);
    SOAK_TRY(check_and_remove_file(self, paths.first));
    SOAK_TRY(AWAIT_FS(gyre_fs_remove, paths.directory));
    return 0;
}

/* Takes `fd`. The channel closes after the transfer, which continues if the workload ends. */
static int start_transfer(workload *self, gyre_file *file, int fd, bool is_sender,
                          gyre_future **transferred) {
    SOAK_OWNED(gyre_channel) channel = nullptr;
    SOAK_TRY(gyre_channel_adopt(self->loop, fd, &(gyre_channel_options){}, &channel));
    int error = is_sender
                    ? gyre_file_send(file, channel, 0, GYRE_FILE_TO_END, transferred)
                    : gyre_file_receive(file, channel, GYRE_FILE_TO_END, nullptr, transferred);
    if (is_sender || error) gyre_channel_close(channel);
    return error;
}

int soak_transfer_file(workload *self) {
    path_set paths;
    SOAK_OWNED(gyre_file) source = nullptr;
    SOAK_OWNED(gyre_file) target = nullptr;
    SOAK_OWNED(gyre_future) sent = nullptr;
    SOAK_OWNED(gyre_future) received = nullptr;
    SOAK_TRY(create_directory(self, &paths));
    SOAK_TRY(create_file(self, paths.first, &source));
    SOAK_TRY(create_file(self, paths.second, &target));
    SOAK_TRY(write_in_parts(self, source));
    int fds[2];
    SOAK_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
    int send_error = start_transfer(self, source, fds[0], true, &sent);
    SOAK_TRY(start_transfer(self, target, fds[1], false, &received));
    SOAK_TRY(send_error);
    SOAK_TRY(gyre_fiber_await(sent));
    SOAK_TRY(gyre_fiber_await(received));
    SOAK_TRY(check_and_remove_file(self, paths.second));
    SOAK_TRY(AWAIT_FS(gyre_fs_remove, paths.first));
    SOAK_TRY(AWAIT_FS(gyre_fs_remove, paths.directory));
    return 0;
}

typedef struct {
    gyre_queue *event_types;
    const char *path;
} watch_state;

static void on_file_event(void *arg, int status, const gyre_file_event *event) {
    const watch_state *state = arg;
    if (status) {
        gyre_queue_close(state->event_types);
        return;
    }
    SOAK_ASSERT(event->type == GYRE_FILE_WATCH_READY || event->type == GYRE_FILE_WATCH_OVERFLOW ||
                strcmp(event->path, state->path) == 0);
    SOAK_CHECK(gyre_queue_try_send(state->event_types, (void *)(intptr_t)event->type));
}

/* Skips other events, since an event may be repeated. */
static int await_event(const watch_state *state, gyre_file_event_type expected_type) {
    for (void *item = nullptr;;) {
        int error = gyre_queue_receive(state->event_types, &item);
        if (error || (intptr_t)item == expected_type || (intptr_t)item == GYRE_FILE_WATCH_OVERFLOW)
            return error;
    }
}

/* Watches either the file, which does not exist yet, or its directory. */
static int watch_file_changes(workload *self, const path_set *paths) {
    SOAK_OWNED(gyre_queue) event_types = nullptr;
    SOAK_CHECK(gyre_queue_new(256, nullptr, &event_types));
    watch_state state = {event_types, paths->first};
    SOAK_OWNED(gyre_file_watch) watch = nullptr;
    SOAK_OWNED(gyre_file) file = nullptr;
    const char *path = soak_draw_number(self, 2) ? paths->first : paths->directory;
    SOAK_TRY(gyre_file_watch_new(nullptr, nullptr, path, nullptr, on_file_event, &state, &watch));
    SOAK_TRY(await_event(&state, GYRE_FILE_WATCH_READY));
    SOAK_TRY(create_file(self, paths->first, &file));
    SOAK_TRY(await_event(&state, GYRE_FILE_CREATED));
    SOAK_TRY(GYRE_AWAIT(gyre_file_write, file, soak_copy_bytes(self)));
    SOAK_TRY(await_event(&state, GYRE_FILE_MODIFIED));
    SOAK_TRY(AWAIT_FS(gyre_fs_remove, paths->first));
    SOAK_TRY(await_event(&state, GYRE_FILE_REMOVED));
    return 0;
}

int soak_watch_directory(workload *self) {
    path_set paths;
    SOAK_TRY(create_directory(self, &paths));
    SOAK_TRY(watch_file_changes(self, &paths));
    SOAK_TRY(AWAIT_FS(gyre_fs_remove, paths.directory));
    return 0;
}
