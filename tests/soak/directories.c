#include "soak/directories.h"

#include <ftw.h>
#include <gyre/file_watch.h>
#include <unistd.h>

char soak_static_directory[MAX_DIRECTORY_SIZE], soak_upload_directory[MAX_DIRECTORY_SIZE],
    soak_workload_directory[MAX_DIRECTORY_SIZE];

static char *const directories[] = {soak_static_directory, soak_upload_directory,
                                    soak_workload_directory};
static gyre_file_watch *persistent_watch;
static atomic_bool is_watch_ready;

void soak_create_directories() {
    const char *parent = getenv("TMPDIR");
    for (size_t i = 0; i < COUNT_OF(directories); i++) {
        snprintf(directories[i], MAX_DIRECTORY_SIZE, "%s/gyre-soak-XXXXXX",
                 parent ? parent : P_tmpdir);
        assert_non_null(mkdtemp(directories[i]));
    }
}

static void count_file_event(void *, int status, const gyre_file_event *) {
    if (status == -ECANCELED) return;
    SOAK_CHECK(status);
    is_watch_ready = true;
    soak_add_to_counter(&soak_totals.file_event_count, 1);
}

static int create_watch(void *, gyre_value *) {
    return gyre_file_watch_new(nullptr, nullptr, soak_workload_directory,
                               &(gyre_file_watch_options){.recursive = true}, count_file_event,
                               nullptr, &persistent_watch);
}

void soak_start_persistent_watch(gyre_loop *loop) {
    SOAK_CHECK(run_on_loop(loop, create_watch, nullptr));
    wait_until(is_watch_ready);
}

/* Ignores errors: an interrupted operation may still be running, and the next call removes its
 * file. */
static int remove_entry(const char *path, const struct stat *, int, struct FTW *position) {
    if (position->level > 0) remove(path);
    return 0;
}

static void remove_entries(const char *directory) {
    nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void soak_remove_workload_files() {
    remove_entries(soak_workload_directory);
}

void soak_remove_directories() {
    SOAK_CHECK(gyre_file_watch_free(persistent_watch));
    remove_entries(soak_workload_directory);
    remove_entries(soak_static_directory);
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        if (rmdir(directories[i]))
            soak_fail("cannot remove %s: %s", directories[i], gyre_errname(-errno));
}
