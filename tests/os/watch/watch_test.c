/* Watching files and directories. The loop runs only while a test waits, so the tracker sees each
 * group of changes after it is complete. */
#include "os/file/fixture.h"
#include <errno.h>
#include <gyre/file_watch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/syscall.h>

/* These definitions replace the library's system calls. */
static _Atomic(const char *) refused_path_suffix;
static atomic_int refusal_error;
static atomic_int call_count, loop_thread_call_count;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int inotify_add_watch(int fd, const char *path, uint32_t mask) {
    call_count++;
    if (gettid() == getpid()) loop_thread_call_count++;
    const char *suffix = refused_path_suffix;
    errno = refusal_error;
    if (suffix && strcmp(strrchr(path, '/'), suffix) == 0) return -1;
    return (int)syscall(SYS_inotify_add_watch, fd, path, mask);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

typedef struct {
    gyre_file_watch *watch;
    char events[1024]; /* such as "+a ~a -b/ "; truncated if full */
    long counts[GYRE_FILE_WATCH_OVERFLOW + 1];
    int status, failure_count;
    bool should_free;
} watch_spy;

static void record_event(void *arg, int status, const gyre_file_event *event) {
    static const char *const prefixes[] = {"ready:", "+", "~", "-", "overflow:"};
    watch_spy *spy = arg;
    if (status) {
        spy->status = status;
        spy->failure_count++;
    } else {
        size_t length = strlen(spy->events);
        snprintf(spy->events + length, sizeof spy->events - length, "%s%s%s ",
                 prefixes[event->type], event->path, event->is_directory ? "/" : "");
        spy->counts[event->type]++;
    }
    if (spy->should_free) gyre_file_watch_free(spy->watch);
}

#define run_loop_until(fixture, condition)                                                         \
    wait_until((gyre_loop_run_once((fixture)->loop, 0), (condition)))

static int create_watch(file_fixture *fixture, watch_spy *spy, const char *path, bool recursive) {
    *spy = (watch_spy){};
    return gyre_file_watch_new(fixture->pool, fixture->loop, path,
                               &(gyre_file_watch_options){.recursive = recursive}, record_event,
                               spy, &spy->watch);
}

static void start_watch(file_fixture *fixture, watch_spy *spy, const char *path, bool recursive) {
    assert_ok(create_watch(fixture, spy, path, recursive));
    run_loop_until(fixture, spy->events[0] || spy->status);
    assert_int_equal(spy->counts[GYRE_FILE_WATCH_READY], 1);
    spy->events[0] = '\0';
}

/* A new watch is ready only after the queued events and the earlier watches' short scans. */
static void flush_events(file_fixture *fixture) {
    for (int i = 0; i < 2; i++) {
        watch_spy barrier;
        start_watch(fixture, &barrier, "barrier", false);
        assert_ok(gyre_file_watch_free(barrier.watch));
    }
}

#define assert_events(fixture, spy, expected)                                                      \
    (flush_events(fixture), assert_string_equal((spy)->events, expected), (spy)->events[0] = '\0')

static void append_text(const char *path) {
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    assert_int_equal(write(fd, "text", 4), 4);
    close(fd);
}

static void create_file(const char *path) {
    assert_ok(mknod(path, S_IFREG | 0644, 0));
}

static void create_directory(const char *path) {
    assert_ok(mkdir(path, 0755));
}

/* Returns the number of the process's inotify watches. */
static int count_kernel_watches() {
    int count = 0;
    for (int fd = 0; fd < 64; fd++) {
        char line[512];
        snprintf(line, sizeof line, "/proc/self/fdinfo/%d", fd);
        FILE *stream = fopen(line, "re");
        while (stream && fgets(line, sizeof line, stream)) count += !!strstr(line, "inotify wd:");
        if (stream) fclose(stream);
    }
    return count;
}

static void a_file_is_followed_through_an_editors_saves(void **state) {
    file_fixture *fixture = *state;
    watch_spy spy;
    start_watch(fixture, &spy, "d/a \xff", false);
    create_directory("d");
    create_file("d/other");
    assert_events(fixture, &spy, "");
    create_file("d/a \xff");
    assert_events(fixture, &spy, "+d/a \xff ");
    append_text("d/a \xff");
    assert_events(fixture, &spy, "~d/a \xff ");
    assert_ok(rename("d/other", "d/a \xff"));
    assert_events(fixture, &spy, "+d/a \xff ");
    assert_ok(rename("d/a \xff", "d/backup"));
    write_text_file("d/a \xff", "saved");
    assert_events(fixture, &spy, "+d/a \xff ");
    append_text("d/backup");
    assert_events(fixture, &spy, "");
    /* The new file may get the same inode number. */
    assert_ok(unlink("d/a \xff"));
    create_file("d/a \xff");
    assert_events(fixture, &spy, "+d/a \xff ");
    assert_ok(chmod("d/a \xff", 0600));
    assert_events(fixture, &spy, "~d/a \xff ");
    assert_ok(rename("d", "e"));
    assert_events(fixture, &spy, "-d/a \xff ");
    assert_ok(gyre_file_watch_free(spy.watch));
    assert_int_equal(loop_thread_call_count, 0);
}

static void swap_symlink(const char *content, const char *path) {
    assert_ok(symlink(content, "new link"));
    assert_ok(rename("new link", path));
}

static void a_file_is_followed_through_symlink_swaps(void **state) {
    file_fixture *fixture = *state;
    create_directory("volume");
    assert_ok(symlink("..data/config", "volume/config"));
    watch_spy spy;
    start_watch(fixture, &spy, "volume/config", false);
    for (int version = 1; version <= 3; version++) {
        char directory[32];
        char path[64];
        snprintf(directory, sizeof directory, "volume/..%d", version);
        snprintf(path, sizeof path, "%s/config", directory);
        create_directory(directory);
        create_file(path);
        swap_symlink(directory + strlen("volume/"), "volume/..data");
        assert_events(fixture, &spy, "+volume/config ");
    }
    append_text("volume/..2/config");
    assert_ok(unlink("volume/..1/config"));
    assert_events(fixture, &spy, "");
    char absolute_path[PATH_MAX];
    snprintf(absolute_path, sizeof absolute_path, "%s/volume/../volume/./..3", fixture->directory);
    swap_symlink(absolute_path, "volume/..data");
    assert_events(fixture, &spy, "+volume/config ");
    append_text("volume/..3/config");
    assert_events(fixture, &spy, "~volume/config ");
    swap_symlink("..data", "volume/..data");
    assert_events(fixture, &spy, "-volume/config ");
    swap_symlink("..2", "volume/..data");
    assert_events(fixture, &spy, "+volume/config ");
    assert_ok(gyre_file_watch_free(spy.watch));
}

/* The owner may have read the path between the two changes, and must then read it again. */
static void a_change_that_is_undone_is_reported(void **state) {
    file_fixture *fixture = *state;
    watch_spy spy;
    start_watch(fixture, &spy, "a", false);
    create_file("a");
    assert_ok(unlink("a"));
    assert_events(fixture, &spy, "-a ");
    create_file("a");
    assert_events(fixture, &spy, "+a ");
    assert_ok(rename("a", "b"));
    assert_ok(rename("b", "a"));
    assert_events(fixture, &spy, "+a ");
    assert_ok(unlink("a"));
    create_directory("a");
    assert_events(fixture, &spy, "+a/ ");
    assert_ok(rename("a", "b"));
    assert_ok(rename("b", "a"));
    assert_events(fixture, &spy, "overflow:a/ ");
    assert_ok(gyre_file_watch_free(spy.watch));
}

static void a_directory_reports_its_own_entries(void **state) {
    file_fixture *fixture = *state;
    create_directory("d");
    watch_spy spy;
    start_watch(fixture, &spy, "d", false);
    create_file("d/a");
    append_text("d/a");
    create_directory("d/sub");
    create_file("d/sub/unreported");
    assert_ok(rename("d/a", "d/b"));
    assert_ok(unlink("d/b"));
    assert_events(fixture, &spy, "+d/a ~d/a +d/sub/ -d/a +d/b -d/b ");
    assert_ok(rename("d", "old"));
    assert_ok(symlink("old/sub", "d"));
    assert_events(fixture, &spy, "-d/ +d/ +d/unreported ");
    assert_ok(gyre_file_watch_free(spy.watch));
}

static void a_recursive_watch_follows_directories_that_are_created_and_moved(void **state) {
    file_fixture *fixture = *state;
    create_directory("d");
    create_directory("d/old");
    create_directory("outside");
    create_directory("outside/sub");
    create_file("outside/sub/file");
    assert_ok(symlink("../outside", "d/link"));
    watch_spy spy;
    start_watch(fixture, &spy, "d/", true);
    append_text("outside/sub/file");
    create_directory("d/old/a");
    create_directory("d/old/a/b");
    create_file("d/old/a/b/c");
    assert_events(fixture, &spy, "+d/old/a/ +d/old/a/b/ +d/old/a/b/c ");
    assert_ok(rename("outside", "d/in"));
    assert_events(fixture, &spy, "+d/in/ +d/in/sub/ +d/in/sub/file ");
    assert_ok(rename("d/in", "d/new"));
    assert_events(fixture, &spy, "-d/in/ +d/new/ +d/new/sub/ +d/new/sub/file ");
    assert_ok(renameat2(AT_FDCWD, "d/new", AT_FDCWD, "d/old", RENAME_EXCHANGE));
    flush_events(fixture);
    spy.events[0] = '\0';
    append_text("d/old/sub/file");
    append_text("d/new/a/b/c");
    assert_events(fixture, &spy, "~d/old/sub/file ~d/new/a/b/c ");
    int watch_count = count_kernel_watches();
    assert_ok(rename("d/new", "outside"));
    append_text("outside/a/b/c");
    assert_events(fixture, &spy, "-d/new/ ");
    assert_int_equal(count_kernel_watches(), watch_count - 3);
    assert_ok(rename("d", "e"));
    assert_ok(rename("e", "d"));
    assert_events(fixture, &spy, "overflow:d// ");
    assert_ok(gyre_file_watch_free(spy.watch));
}

enum { ENTRY_COUNT = 2000 };

static void create_large_tree() {
    create_directory("tree");
    create_file("file");
    char path[32];
    for (int i = 0; i < ENTRY_COUNT; i++) {
        snprintf(path, sizeof path, "tree/%d", i);
        assert_ok(i % 10 ? link("file", path) : mkdir(path, 0755));
    }
}

static void a_long_scan_delays_no_other_watch_and_ends_if_its_directory_leaves(void **state) {
    file_fixture *fixture = *state;
    create_directory("d");
    create_large_tree();
    watch_spy spy;
    watch_spy other;
    start_watch(fixture, &spy, "d", true);
    assert_ok(rename("tree", "d/tree"));
    run_loop_until(fixture, spy.counts[GYRE_FILE_CREATED]);
    start_watch(fixture, &other, "other", false);
    assert_true(spy.counts[GYRE_FILE_CREATED] < ENTRY_COUNT);
    run_loop_until(fixture, spy.counts[GYRE_FILE_CREATED] == ENTRY_COUNT + 1);

    assert_ok(rename("d/tree", "d/moved"));
    run_loop_until(fixture, spy.counts[GYRE_FILE_CREATED] > ENTRY_COUNT + 1);
    assert_ok(rename("d/moved", "tree"));
    run_loop_until(fixture, spy.counts[GYRE_FILE_REMOVED] == 2);
    spy.events[0] = '\0';
    assert_events(fixture, &spy, "");
    assert_ok(gyre_file_watch_free(spy.watch));
    assert_ok(gyre_file_watch_free(other.watch));
}

static void an_overflow_is_reported_after_the_watch_is_restored(void **state) {
    file_fixture *fixture = *state;
    gyre_buffer *limit_text = get_operation_value(
        fixture, gyre_fs_read_file(fixture->pool, fixture->loop,
                                   "/proc/sys/fs/inotify/max_queued_events", 0, &fixture->future));
    long limit = strtol((const char *)gyre_buffer_data(limit_text), nullptr, 10);
    if (limit > 100000) skip();
    create_directory("d");
    create_file("d/a");
    create_file("d/b");
    watch_spy spy;
    start_watch(fixture, &spy, "d", true);
    /* The kernel merges only consecutive events that are equal. */
    for (long i = 0; i <= limit; i++) assert_ok(chmod(i % 2 ? "d/a" : "d/b", 0644));
    create_directory("d/missed");
    run_loop_until(fixture, spy.counts[GYRE_FILE_WATCH_OVERFLOW]);
    assert_true(log_contains(&fixture->base->log, "fs.inotify.max_queued_events"));
    spy.events[0] = '\0';
    create_file("d/missed/file");
    assert_events(fixture, &spy, "+d/missed/file ");
    assert_ok(gyre_file_watch_free(spy.watch));
}

static void limits_and_unreadable_directories_are_named(void **state) {
    file_fixture *fixture = *state;
    log_capture *log = &fixture->base->log;
    watch_spy spy;
    struct rlimit limit;
    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){get_descriptor_limit(0), limit.rlim_max}));
    int status = create_watch(fixture, &spy, "d", true);
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    assert_status(status, -EMFILE);
    assert_true(log_contains(log, "fs.inotify.max_user_instances"));
    assert_status(create_watch(fixture, &spy, "", true), -EINVAL);

    create_directory("d");
    create_directory("d/private");
    create_file("d/private/file");
    refusal_error = EACCES;
    refused_path_suffix = "/private";
    assert_ok(create_watch(fixture, &spy, "d/private", false));
    run_loop_until(fixture, spy.status);
    assert_status(spy.status, -EACCES);
    assert_ok(gyre_file_watch_free(spy.watch));
    watch_spy other;
    start_watch(fixture, &other, "d/private/file", false);
    start_watch(fixture, &spy, "d", true);
    assert_true(log_contains(log, "cannot watch d/private: Permission denied"));
    refusal_error = ENOSPC;
    refused_path_suffix = "/new";
    assert_ok(chmod("d/private", 0755));
    assert_events(fixture, &spy, "~d/private/ +d/private/file ");

    create_directory("d/new");
    append_text("d/private/file");
    assert_events(fixture, &other, "~d/private/file ");
    refused_path_suffix = nullptr;
    assert_status(spy.status, -ENOSPC);
    assert_true(log_contains(log, "fs.inotify.max_user_watches"));
    assert_ok(gyre_file_watch_free(spy.watch));
    assert_ok(gyre_file_watch_free(other.watch));
}

static int free_watch(void *spy) {
    return gyre_file_watch_free(((watch_spy *)spy)->watch);
}

static void many_watches_share_one_instance_and_can_be_freed_in_callbacks(void **state) {
    file_fixture *fixture = *state;
    enum { WATCH_COUNT = 300 };
    static watch_spy spies[WATCH_COUNT];
    int descriptor_count = count_descriptors();
    for (int i = 0; i < WATCH_COUNT; i++) assert_ok(create_watch(fixture, &spies[i], ".", false));
    assert_int_equal(count_descriptors(), descriptor_count + 1);
    assert_status(run_on_new_thread(free_watch, &spies[0]), GYRE_EWRONGTHREAD);
    assert_ok(gyre_file_watch_free(spies[0].watch));
    for (int i = 1; i < WATCH_COUNT; i++) {
        run_loop_until(fixture, spies[i].events[0]);
        spies[i].should_free = true;
    }
    create_file("a");
    create_file("b");
    run_loop_until(fixture, count_kernel_watches() == 0);
    assert_string_equal(spies[0].events, "");
    for (int i = 1; i < WATCH_COUNT; i++) assert_string_equal(spies[i].events, "ready:./ +./a ");
}

static void an_entrys_event_reaches_only_the_watches_of_its_name(void **state) {
    file_fixture *fixture = *state;
    static const char *const paths[] = {"d/a", "d/b", "d/a", "d"};
    watch_spy spies[COUNT_OF(paths)];
    create_directory("d");
    for (size_t i = 0; i < COUNT_OF(paths); i++) start_watch(fixture, &spies[i], paths[i], false);
    create_file("d/a");
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_events(fixture, &spies[i], i == 1 ? "" : "+d/a ");
    /* The kernel's watch of the directory must outlive the target that is the directory. */
    assert_ok(gyre_file_watch_free(spies[3].watch));
    flush_events(fixture);
    create_file("d/b");
    assert_events(fixture, &spies[1], "+d/b ");
    for (size_t i = 0; i < 3; i++) assert_ok(gyre_file_watch_free(spies[i].watch));
}

/* The watches after the first are added while its job runs, so one step resolves them. */
static void watches_that_share_a_prefix_follow_their_own_paths(void **state) {
    file_fixture *fixture = *state;
    static const char *const paths[] = {"none",  "d/e/a",  "d/e/b", "d/ee/a",
                                        "d/f/a", "link/a", "d/a"};
    static const char *const directories[] = {"d", "d/e", "d/ee", "d/f"};
    watch_spy spies[COUNT_OF(paths)];
    for (size_t i = 0; i < COUNT_OF(directories); i++) create_directory(directories[i]);
    assert_ok(symlink("d/f/../e", "link"));
    call_count = 0;
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_ok(create_watch(fixture, &spies[i], paths[i], false));
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        run_loop_until(fixture, spies[i].events[0]);
        spies[i].events[0] = '\0';
    }
    /* Two steps watch the working directory's path, and each directory below it needs few calls. */
    char directory[PATH_MAX];
    int depth = 1;
    for (const char *byte = getcwd(directory, sizeof directory); *byte; byte++)
        depth += *byte == '/';
    assert_in_range(call_count, depth, 2 * depth + 6);
    for (size_t i = 1; i < COUNT_OF(paths); i++)
        if (i != 5) create_file(paths[i]);
    for (size_t i = 1; i < COUNT_OF(paths); i++) {
        char expected[16];
        (void)snprintf(expected, sizeof expected, "+%s ", paths[i]);
        assert_events(fixture, &spies[i], expected);
    }
    assert_ok(rename("d/e", "d/g"));
    static const char *const removals[] = {"", "-d/e/a ", "-d/e/b ", "", "", "-link/a ", ""};
    for (size_t i = 0; i < COUNT_OF(paths); i++) assert_events(fixture, &spies[i], removals[i]);
    for (size_t i = 0; i < COUNT_OF(paths); i++) assert_ok(gyre_file_watch_free(spies[i].watch));
}

static void a_full_pool_delays_events_and_a_pool_shutdown_ends_the_watch(void **state) {
    file_fixture *fixture = *state;
    restart_pool(fixture, (gyre_pool_options){.threads = 1, .queue_limit = 1});
    block_pool(fixture);
    assert_ok(gyre_fs_stat(fixture->pool, fixture->loop, ".", 0, &fixture->future));
    watch_spy spy;
    assert_ok(create_watch(fixture, &spy, "file", false));
    run_turns(fixture->loop, 3, 0);
    unblock_pool(fixture);
    assert_ok(run_operation(fixture, 0));
    advance_clock(fixture->base, GYRE_SECONDS(1));
    run_loop_until(fixture, spy.events[0]);
    restart_pool(fixture, (gyre_pool_options){});
    create_file("file");
    run_loop_until(fixture, spy.status);
    assert_status(spy.status, GYRE_ESHUTDOWN);
    assert_ok(gyre_file_watch_free(spy.watch));
}

static void a_graceful_shutdown_ends_an_idle_watch(void **state) {
    file_fixture *fixture = *state;
    watch_spy spy;
    start_watch(fixture, &spy, ".", true);
    assert_ok(gyre_loop_shutdown(fixture->loop, 0, TEST_TIMEOUT, nullptr));
    assert_ok(gyre_loop_run(fixture->loop));
    assert_status(spy.status, -ECANCELED);
    assert_ok(run_on_new_thread(free_watch, &spy));
    assert_status(create_watch(fixture, &spy, ".", true), GYRE_ESHUTDOWN);
}

static void a_graceful_shutdown_does_not_wait_for_a_scan(void **state) {
    file_fixture *fixture = *state;
    create_large_tree();
    watch_spy spy;
    start_watch(fixture, &spy, "d", true);
    assert_ok(rename("tree", "d"));
    run_loop_until(fixture, spy.counts[GYRE_FILE_CREATED]);
    assert_ok(gyre_loop_shutdown(fixture->loop, 0, TEST_TIMEOUT, nullptr));
    assert_ok(gyre_loop_run(fixture->loop));
    assert_status(spy.status, -ECANCELED);
    assert_in_range(spy.counts[GYRE_FILE_CREATED], 1, ENTRY_COUNT - 1);
    assert_ok(gyre_file_watch_free(spy.watch));
}

static void an_immediate_shutdown_ends_a_watch_during_its_scan(void **state) {
    file_fixture *fixture = *state;
    restart_pool(fixture, (gyre_pool_options){.threads = 1});
    block_pool(fixture);
    watch_spy spy;
    assert_ok(create_watch(fixture, &spy, ".", true));
    run_turns(fixture->loop, 3, 0);
    gyre_loop_shutdown_now(fixture->loop);
    assert_ok(gyre_loop_run(fixture->loop));
    unblock_pool(fixture);
    assert_ok(gyre_file_watch_free(spy.watch));
    restart_pool(fixture, (gyre_pool_options){});
    assert_status(spy.status, -ECANCELED);
    assert_int_equal(spy.failure_count, 1);
    assert_string_equal(spy.events, "");
}

/* Lets a retry become due. Returns true. */
static bool advance_time(file_fixture *fixture) {
    fixture->base->clock.now += GYRE_MS(10);
    return true;
}

static void an_allocation_failure_is_reported_or_retried(void **state) {
    file_fixture *fixture = *state;
    counting_allocator *heap = &fixture->base->heap;
    create_directory("tree");
    create_directory("tree/sub");
    create_file("tree/sub/file");
    for (long index = 1; index == 1 || !heap->fail_in; index++) {
        heap->fail_in = index;
        watch_spy spy;
        spy.status = create_watch(fixture, &spy, "d", true);
        run_loop_until(fixture, advance_time(fixture) && (spy.status || *spy.events));
        assert_ok(rename("tree", "d"));
        run_loop_until(fixture,
                       advance_time(fixture) && (spy.status || spy.counts[GYRE_FILE_CREATED] == 3));
        assert_ok(gyre_file_watch_free(spy.watch));
        assert_ok(rename("d", "tree"));
        if (spy.status) assert_status(spy.status, -ENOMEM);
    }
    assert_true(heap->failures > 5);
}

int main() {
    const struct CMUnitTest tests[] = {
        file_test(a_file_is_followed_through_an_editors_saves),
        file_test(a_file_is_followed_through_symlink_swaps),
        file_test(a_change_that_is_undone_is_reported),
        file_test(a_directory_reports_its_own_entries),
        file_test(a_recursive_watch_follows_directories_that_are_created_and_moved),
        file_test(a_long_scan_delays_no_other_watch_and_ends_if_its_directory_leaves),
        file_test(an_overflow_is_reported_after_the_watch_is_restored),
        file_test(limits_and_unreadable_directories_are_named),
        file_test(many_watches_share_one_instance_and_can_be_freed_in_callbacks),
        file_test(an_entrys_event_reaches_only_the_watches_of_its_name),
        file_test(watches_that_share_a_prefix_follow_their_own_paths),
        file_test(a_full_pool_delays_events_and_a_pool_shutdown_ends_the_watch),
        file_test(a_graceful_shutdown_ends_an_idle_watch),
        file_test(a_graceful_shutdown_does_not_wait_for_a_scan),
        file_test(an_immediate_shutdown_ends_a_watch_during_its_scan),
        file_test(an_allocation_failure_is_reported_or_retried),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
