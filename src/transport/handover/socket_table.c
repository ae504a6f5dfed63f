#include "transport/handover/socket_table.h"

#include "base/os.h"

static gyre__socket_file *get_file(const gyre__socket_entry *entry) {
    return entry->server ? &entry->server->file : &entry->datagram_handle->file;
}

gyre__inherited_socket gyre__socket_entry_inherit(gyre__socket_entry *entry,
                                                  gyre__listener_set *listeners) {
    for (size_t i = 1; i < listeners->count; i++) {
        if (listeners->fds[i] < 0 || strcmp(listeners->names[i], entry->name) != 0) continue;
        entry->is_inherited = true;
        return gyre__listener_set_take(listeners, i);
    }
    return (gyre__inherited_socket){.fd = -1};
}

static void set_file_shared(gyre__socket_file *file, bool is_shared) {
    if (is_shared)
        atomic_fetch_add(&file->keep_count, 1);
    else
        atomic_fetch_sub(&file->keep_count, 1);
}

static void take_over_file(gyre__socket_file *file, gyre_loop *loop) {
    int error = file->deferred_mode ? gyre__socket_file_set_mode(file, file->deferred_mode) : 0;
    if (error)
        gyre_loop_log(loop, GYRE_LOG_ERROR, "could not apply file_mode %#o to \"%s\": %s",
                      file->deferred_mode, file->path, gyre_strerror(error));
    set_file_shared(file, false);
}

void gyre__socket_table_take_over(gyre__socket_table *table, gyre_loop *loop) {
    if (table->has_old_process) set_file_shared(&table->handover_file, false);
    for (size_t i = 0; i < table->count; i++)
        if (table->entries[i].is_inherited) take_over_file(get_file(&table->entries[i]), loop);
}

void gyre__socket_table_set_shared(gyre__socket_table *table, bool is_shared) {
    set_file_shared(&table->handover_file, is_shared);
    for (size_t i = 0; i < table->count; i++)
        set_file_shared(get_file(&table->entries[i]), is_shared);
}

static void append_listener(gyre__listener_set *listeners, int fd, const char *name,
                            const gyre__socket_file *file) {
    (void)snprintf(listeners->names[listeners->count], GYRE_ADDRESS_TEXT_SIZE, "%s", name);
    gyre__listener_name_set_file_id(listeners->names[listeners->count], file->id);
    listeners->fds[listeners->count++] = fd;
}

int gyre__socket_table_export(gyre__socket_table *table, int handover_fd,
                              gyre__listener_set *listeners) {
    int fd = gyre__os->duplicate_fd(handover_fd);
    if (fd < 0) return -errno;
    append_listener(listeners, fd, "", &table->handover_file);
    for (size_t i = 0; i < table->count; i++) {
        const gyre__socket_entry *entry = &table->entries[i];
        fd = entry->server ? gyre__server_dup_fd(entry->server)
                           : gyre__datagram_handle_dup_fd(entry->datagram_handle);
        if (fd < 0 && fd != GYRE_ECLOSED) return fd;
        if (fd >= 0) append_listener(listeners, fd, entry->name, get_file(entry));
    }
    return 0;
}

void gyre__socket_table_drain(gyre__socket_table *table, int64_t timeout) {
    for (size_t i = 0; i < table->count; i++) {
        if (table->entries[i].server)
            gyre_server_drain(table->entries[i].server, timeout);
        else
            gyre__datagram_handle_drain(table->entries[i].datagram_handle, timeout);
    }
}

void gyre__socket_table_clear(gyre__socket_table *table) {
    while (table->count) {
        const gyre__socket_entry *entry = &table->entries[--table->count];
        if (entry->server)
            gyre__server_release(entry->server);
        else
            gyre__datagram_handle_release(entry->datagram_handle);
    }
}
