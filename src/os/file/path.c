/* Operations on paths: stat, rename, remove, and creating and listing directories. */
#include "os/file/operation.h"
#include "os/file/syscalls.h"
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_MAX_ENTRY_COUNT = 1 << 20 };

#define VALIDATE_FLAGS(validator, flags, valid_flag)                                               \
    validate_flags(validator, flags, valid_flag, #valid_flag)

static void validate_flags(gyre__validator *validator, unsigned flags, unsigned valid_flag,
                           const char *name) {
    if (flags & ~valid_flag)
        gyre__validator_fail(validator, "flags is %u; expected 0 or %s", flags, name);
}

static int run_stat(gyre__fs_operation *operation, gyre_value *result) {
    return gyre__fs_stat(operation->loop, AT_FDCWD, operation->path,
                         operation->flags ? AT_SYMLINK_NOFOLLOW : 0, result);
}

int gyre_fs_stat(gyre_pool *pool, gyre_loop *loop, const char *path, unsigned flags,
                 gyre_future **future) {
    gyre__validator validator = {.function = __func__};
    VALIDATE_FLAGS(&validator, flags, GYRE_FS_NO_FOLLOW);
    gyre__fs_operation operation = {.run = run_stat,
                                    .cancel_policy = GYRE__FS_CANCEL_ALWAYS,
                                    .pool = pool,
                                    .loop = loop,
                                    .path = path,
                                    .flags = flags};
    return gyre__fs_submit_on_path(&validator, &operation, future);
}

static int run_rename(gyre__fs_operation *operation, gyre_value *) {
    return gyre__fs_get_error(renameat2(AT_FDCWD, operation->path, AT_FDCWD, operation->new_path,
                                        operation->flags ? RENAME_NOREPLACE : 0));
}

int gyre_fs_rename(gyre_pool *pool, gyre_loop *loop, const char *path, const char *new_path,
                   unsigned flags, gyre_future **future) {
    gyre__validator validator = {.function = __func__};
    gyre__validate_not_null(&validator, "new_path", new_path);
    VALIDATE_FLAGS(&validator, flags, GYRE_FS_NO_REPLACE);
    gyre__fs_operation operation = {.run = run_rename,
                                    .pool = pool,
                                    .loop = loop,
                                    .path = path,
                                    .new_path = new_path,
                                    .flags = flags};
    return gyre__fs_submit_on_path(&validator, &operation, future);
}

static int run_remove(gyre__fs_operation *operation, gyre_value *) {
    return gyre__fs_get_error(remove(operation->path));
}

int gyre_fs_remove(gyre_pool *pool, gyre_loop *loop, const char *path, gyre_future **future) {
    gyre__fs_operation operation = {.run = run_remove, .pool = pool, .loop = loop, .path = path};
    return gyre__fs_submit_on_path(&(gyre__validator){.function = __func__}, &operation, future);
}

/* An existing directory is accepted whatever mkdir reports, which can also be EROFS or EACCES. */
static int ensure_directory(const char *path, unsigned mode) {
    int error = gyre__fs_get_error(mkdir(path, mode));
    struct stat status;
    return error && stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? 0 : error;
}

static int run_create_directory(gyre__fs_operation *operation, gyre_value *) {
    if (!operation->flags) return gyre__fs_get_error(mkdir(operation->path, operation->mode));
    int error = ensure_directory(operation->path, operation->mode);
    if (error != -ENOENT) return error;
    char *path = (char *)operation->path; /* the operation's own copy */
    for (char *slash = path + strspn(path, "/"); (slash = strchr(slash, '/'));) {
        size_t slash_count = strspn(slash, "/");
        if (!slash[slash_count]) break;
        *slash = '\0';
        /* The owner must be able to create the next directory in a parent. */
        error = ensure_directory(path, operation->mode | S_IWUSR | S_IXUSR);
        *slash = '/';
        if (error) return error;
        slash += slash_count;
    }
    return ensure_directory(path, operation->mode);
}

int gyre_fs_create_directory(gyre_pool *pool, gyre_loop *loop, const char *path, unsigned mode,
                             unsigned flags, gyre_future **future) {
    gyre__validator validator = {.function = __func__};
    gyre__fs_validate_mode(&validator, mode);
    VALIDATE_FLAGS(&validator, flags, GYRE_FS_PARENTS);
    gyre__fs_operation operation = {.run = run_create_directory,
                                    .pool = pool,
                                    .loop = loop,
                                    .path = path,
                                    .flags = flags,
                                    .mode = mode ? mode : ACCESSPERMS};
    return gyre__fs_submit_on_path(&validator, &operation, future);
}

/* Appends a record for each entry to `records`: one byte for the type, and the name with its zero.
 */
static int collect_entries(const gyre__fs_operation *operation, DIR *directory,
                           gyre_buffer *records, size_t *count) {
    for (;; ++*count) {
        const struct dirent *entry = nullptr;
        int error = gyre__fs_read_entry(directory, &entry);
        if (!entry) return error;
        if (*count == (uint64_t)operation->size) {
            gyre_loop_log_limited(
                operation->loop, GYRE_LOG_ERROR,
                "gyre_fs_list_directory: %s has more than %zu entries (max_count)", operation->path,
                *count);
            return -EFBIG;
        }
        uint8_t type = (uint8_t)gyre__fs_get_entry_type(directory, entry);
        error = gyre_buffer_append(records, &type, 1);
        if (!error) error = gyre_buffer_append(records, entry->d_name, strlen(entry->d_name) + 1);
        if (error) return error;
    }
}

static int compare_entries(const void *first, const void *second) {
    return strcmp(((const gyre_directory_entry *)first)->name,
                  ((const gyre_directory_entry *)second)->name);
}

static int build_listing(gyre_loop *loop, const gyre_buffer *records, size_t count,
                         gyre_value *result) {
    size_t records_size = gyre_buffer_size(records);
    gyre_directory_listing *listing = gyre__fs_allocate(
        loop, sizeof *listing + count * sizeof(gyre_directory_entry) + records_size);
    if (!listing) return -ENOMEM;
    gyre_directory_entry *entries = (gyre_directory_entry *)(listing + 1);
    const char *record = memcpy(entries + count, gyre_buffer_data(records), records_size);
    for (size_t i = 0; i < count; i++) {
        entries[i] = (gyre_directory_entry){record + 1, (gyre_file_type)record[0]};
        record += strlen(record + 1) + 2;
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    *listing = (gyre_directory_listing){count, entries};
    *result = (gyre_value){listing, gyre_fs_free_result};
    return 0;
}

static int run_list_directory(gyre__fs_operation *operation, gyre_value *result) {
    operation->buffer = gyre_buffer_new(gyre_loop_buffers(operation->loop), 0);
    if (!operation->buffer) return -ENOMEM;
    DIR *directory = opendir(operation->path);
    if (!directory) return -errno;
    size_t count = 0;
    int error = collect_entries(operation, directory, operation->buffer, &count);
    closedir(directory);
    return error ? error : build_listing(operation->loop, operation->buffer, count, result);
}

int gyre_fs_list_directory(gyre_pool *pool, gyre_loop *loop, const char *path, int64_t max_count,
                           gyre_future **future) {
    gyre__validator validator = {.function = __func__};
    gyre__fs_operation operation = {.run = run_list_directory,
                                    .cancel_policy = GYRE__FS_CANCEL_ALWAYS,
                                    .pool = pool,
                                    .loop = loop,
                                    .path = path,
                                    .size =
                                        gyre__resolve_optional(&validator, "max_count", max_count,
                                                               DEFAULT_MAX_ENTRY_COUNT, INT64_MAX)};
    return gyre__fs_submit_on_path(&validator, &operation, future);
}
