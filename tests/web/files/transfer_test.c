/* What can happen while a file is being sent. */
#include "web/files/fixture.h"

#include "web/files/lookup.h"
#include <fcntl.h>
#include <gyre/memory_budget.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* How a response keeps to one version of its file. */
typedef enum { SNAPSHOT, DIGEST, VERSION_CHECK } transfer_method;

static void set_old_modification_time() {
    set_modification_time("root/large", 1, 0);
}

static void start_stalled_download(files_fixture *self, transfer_method method) {
    write_test_file("root/large", get_test_text(), LARGE_SIZE);
    if (method == VERSION_CHECK) set_old_modification_time();
    open_files_channel(self);
    gyre_test_channel_accept(self->test, 100000);
    /* A request for a range creates no snapshot. */
    start_files_request(self, "GET /large", method == SNAPSHOT ? "" : "Range: bytes=0-\r\n");
    wait_until(!receive_output(self) && self->output_size == 100000);
}

static void finish_download(files_fixture *self) {
    gyre_test_channel_accept(self->test, SIZE_MAX);
    wait_until(receive_output(self));
}

static void overwrite_byte(off_t offset) {
    int fd = open("root/large", O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, "!", 1, offset), 1);
    close(fd);
}

static void never_completes_a_response_with_two_versions(void **state) {
    enum {
        TRUNCATE,
        OVERWRITE,
        OVERWRITE_AND_GROW,
        OVERWRITE_AND_RESTORE_TIME,
        RESTORE_TIME_AND_DELETE,
        CHANGE_COUNT
    };
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    for (transfer_method method = SNAPSHOT; method <= VERSION_CHECK; method++) {
        for (int change = 0; change < CHANGE_COUNT; change++) {
            start_stalled_download(self, method);
            overwrite_byte(3 << 20);
            if (change == TRUNCATE) assert_ok(truncate("root/large", 10));
            if (change == OVERWRITE_AND_GROW) overwrite_byte(LARGE_SIZE);
            if (change >= OVERWRITE_AND_RESTORE_TIME) {
                overwrite_byte(0);
                set_old_modification_time();
            }
            if (change == RESTORE_TIME_AND_DELETE) assert_ok(unlink("root/large"));
            finish_download(self);
            assert_status(self->error, method == SNAPSHOT ? 0 : -ESTALE);
            if (self->error)
                assert_true(self->body_size < LARGE_SIZE);
            else
                assert_text_range(self, 0, LARGE_SIZE);
            close_files_channel(self);
        }
    }
    assert_true(log_contains(&self->log, "for /large: the file was modified"));
}

enum { ABOVE_SNAPSHOT_SIZE = 17 << 20 };

/* Creates a file and maps it. Each page is writable, so a store causes no page fault. */
static uint8_t *map_new_file(const char *path, size_t size) {
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_ok(ftruncate(fd, (off_t)size));
    uint8_t *bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(bytes, MAP_FAILED);
    close(fd);
    memset(bytes, 'a', size);
    ensure_fractional_change_time(path);
    return bytes;
}

static void aborts_a_response_after_a_store_through_a_mapping(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    uint8_t *bytes = map_new_file("root/large", ABOVE_SNAPSHOT_SIZE);
    set_old_modification_time();
    open_files_channel(self);
    gyre_test_channel_accept(self->test, 100000);
    start_files_request(self, "GET /large", "Range: bytes=0-1000000\r\n");
    wait_until(!receive_output(self) && self->output_size == 100000);
    bytes[0] = bytes[900000] = '!';
    assert_ok(munmap(bytes, ABOVE_SNAPSHOT_SIZE));
    finish_download(self);
    assert_status(self->error, -ESTALE);
}

static void gives_a_store_through_a_mapping_new_validators(void **state) {
    static const size_t SIZES[] = {1000, 200000};
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    for (size_t index = 0; index < COUNT_OF(SIZES); index++) {
        char etag_condition[64];
        uint8_t *bytes = map_new_file("root/a", SIZES[index]);
        assert_int_equal(fetch_response(self, "GET /a", ""), 200);
        (void)snprintf(etag_condition, sizeof etag_condition, "If-None-Match: %s\r\n",
                       get_response_field(self, "ETag"));
        /* The date is the change time, so it is valid only if the store will update that. */
        bool has_date = *get_response_field(self, "Last-Modified");
        gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
        assert_int_equal(fetch_response(self, "GET /a", etag_condition), 304);
        struct stat before, after;
        assert_ok(stat("root/a", &before));
        bytes[500] = '!';
        assert_ok(munmap(bytes, SIZES[index]));
        assert_ok(stat("root/a", &after));
        assert_int_equal(memcmp(&before.st_ctim, &after.st_ctim, sizeof after.st_ctim) != 0,
                         has_date);
        gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
        assert_int_equal(fetch_response(self, "GET /a", etag_condition), 200);
        assert_int_equal(self->body[500], '!');
    }
}

/* Neither file system has writeback, and neither reports the type of tmpfs. */
static void notices_a_store_on_ramfs_and_on_an_overlay_of_tmpfs(void **state) {
    files_fixture *self = *state;
    if (unshare(CLONE_NEWNS) || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) ||
        mount("none", "root", "tmpfs", 0, nullptr))
        skip();
    static const char *const DIRECTORIES[] = {"root/ramfs", "root/overlay", "root/lower",
                                              "root/upper", "root/work"};
    for (size_t index = 0; index < COUNT_OF(DIRECTORIES); index++)
        assert_ok(mkdir(DIRECTORIES[index], 0700));
    /* Without support for a type, its directory stays on tmpfs. */
    mount("none", "root/ramfs", "ramfs", 0, nullptr);
    mount("none", "root/overlay", "overlay", 0,
          "lowerdir=root/lower,upperdir=root/upper,workdir=root/work");
    add_test_files(self, (gyre_web_files_options){});
    static const struct {
        const char *path, *request_line;
    } FILES[] = {{"root/ramfs/a", "GET /ramfs/a"}, {"root/overlay/a", "GET /overlay/a"}};
    int statuses[COUNT_OF(FILES)];
    for (size_t index = 0; index < COUNT_OF(FILES); index++) {
        uint8_t *bytes = map_new_file(FILES[index].path, 200000);
        assert_int_equal(fetch_response(self, FILES[index].request_line, ""), 200);
        char condition[64];
        (void)snprintf(condition, sizeof condition, "If-None-Match: %s\r\n",
                       get_response_field(self, "ETag"));
        bytes[500] = '!';
        assert_ok(munmap(bytes, 200000));
        gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
        statuses[index] = fetch_response(self, FILES[index].request_line, condition);
    }
    assert_ok(umount2("root", MNT_DETACH));
    assert_int_equal(statuses[0], 200);
    assert_int_equal(statuses[1], 200);
}

static void keeps_the_etag_of_a_file_without_a_snapshot(void **state) {
    enum { SIZE = 300000 };
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    uint8_t *bytes = memcpy(map_new_file("root/a", SIZE), get_test_text(), SIZE);
    assert_int_equal(fetch_response(self, "GET /a", ""), 200);
    char etag[32], if_none_match[64], if_match[64], if_range[80];
    (void)snprintf(etag, sizeof etag, "%s", get_response_field(self, "ETag"));
    (void)snprintf(if_none_match, sizeof if_none_match, "If-None-Match: %s\r\n", etag);
    (void)snprintf(if_match, sizeof if_match, "If-Match: %s\r\n", etag);
    (void)snprintf(if_range, sizeof if_range, "If-Range: %s\r\nRange: bytes=1000-\r\n", etag);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    assert_ok(gyre_memory_budget_set_limit(4 << 20)); /* too small for a snapshot */
    assert_int_equal(fetch_response(self, "GET /a", ""), 200);
    assert_field(self, "ETag", etag);
    assert_text_range(self, 0, SIZE);
    assert_int_equal(fetch_response(self, "HEAD /a", if_none_match), 304);
    assert_int_equal(fetch_response(self, "HEAD /a", if_match), 200);
    assert_int_equal(fetch_response(self, "GET /a", if_range), 206);
    assert_text_range(self, 1000, SIZE - 1000);
    bytes[0] = '!';
    assert_ok(munmap(bytes, SIZE));
    assert_int_equal(fetch_response(self, "GET /a", if_match), 412);
    assert_int_equal(fetch_response(self, "GET /a", if_range), 200);
    assert_int_equal(self->body[0], '!');
    assert_ok(gyre_memory_budget_set_limit(0));
}

/* Returns how many bytes the process has read. */
static uint64_t get_read_size() {
    FILE *file = fopen("/proc/self/io", "re");
    char line[64];
    assert_non_null(fgets(line, sizeof line, file));
    assert_ok(fclose(file));
    return strtoull(line + sizeof "rchar:", nullptr, 10);
}

/* Requests a sparse file whose digest would take too long, and resets the connection during it. */
static void interrupt_digest(files_fixture *self) {
    open_files_channel(self);
    gyre_test_channel_accept(self->test, 100000);
    uint64_t initial_size = get_read_size();
    start_files_request(self, "GET /large", "");
    wait_until(!receive_output(self) && get_read_size() > initial_size + (1 << 20));
    assert_int_equal(self->output_size, 0);
    gyre_test_channel_reset(self->test);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(600));
    assert_true(self->is_finished);
    assert_ok(gyre_pool_free(self->pool));
    self->pool = nullptr;
}

static void stops_a_digest_after_the_client_has_gone(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    write_test_text("root/large", "");
    assert_ok(truncate("root/large", (off_t)1 << 50));
    interrupt_digest(self);
}

static void digests_a_body_of_any_size_after_an_append_has_aborted_it(void **state) {
    static constexpr off_t SIZE = (off_t)1 << 40;
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    write_test_text("root/large", "");
    assert_ok(truncate("root/large", SIZE));
    ensure_fractional_change_time("root/large");
    open_files_channel(self);
    gyre_test_channel_accept(self->test, 100000);
    start_files_request(self, "GET /large", "");
    wait_until(!receive_output(self) && self->output_size == 100000);
    overwrite_byte(SIZE);
    finish_download(self);
    assert_status(self->error, -ESTALE);
    close_files_channel(self);
    interrupt_digest(self);
}

enum { LONG_WRITE_PART_COUNT = 4 };

static void *overwrite_in_one_call(void *fd) {
    struct iovec parts[LONG_WRITE_PART_COUNT];
    for (size_t index = 0; index < LONG_WRITE_PART_COUNT; index++)
        parts[index] = (struct iovec){(void *)get_test_text(), MAX_TEST_RESPONSE_SIZE};
    return pwritev(*(int *)fd, parts, LONG_WRITE_PART_COUNT, 0) > 0 ? fd : nullptr;
}

static uint8_t read_first_byte(int fd) {
    uint8_t byte;
    assert_int_equal(pread(fd, &byte, 1, 0), 1);
    return byte;
}

/* The file has its final timestamps, and so its final ETag, from the start of the write. */
static void waits_for_a_write_in_progress(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    open_files_channel(self);
    uint8_t first_byte = get_test_text()[0];
    int fd = open("root/large", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_ok(ftruncate(fd, (off_t)LONG_WRITE_PART_COUNT * MAX_TEST_RESPONSE_SIZE));
    pthread_t writer;
    assert_ok(pthread_create(&writer, nullptr, overwrite_in_one_call, &fd));
    wait_until(read_first_byte(fd) == first_byte);
    int status = fetch_response(self, "GET /large", "Range: bytes=-10\r\n");
    assert_ok(pthread_join(writer, nullptr));
    close(fd);
    assert_int_equal(status, 206);
    assert_text_range(self, MAX_TEST_RESPONSE_SIZE - 10, 10);
}

static uint64_t get_used_budget() {
    gyre_memory_budget_stats stats;
    gyre_memory_budget_get_stats(&stats);
    return stats.used_bytes;
}

static void keeps_snapshots_briefly_and_within_the_memory_budget(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    write_test_file("root/a", get_test_text(), 2 << 20);
    write_test_file("root/b", get_test_text(), 2 << 20);
    assert_ok(gyre_memory_budget_set_limit(24 << 20));
    for (int index = 0; index < 4; index++) {
        assert_int_equal(fetch_response(self, index % 2 ? "GET /a" : "GET /b", ""), 200);
        assert_text_range(self, 0, 2 << 20);
    }
    assert_ok(gyre_memory_budget_set_limit(0));
    assert_int_equal(get_used_budget() >> 20, 2);
    write_test_file("root/b", get_test_text() + 1, 1 << 20);
    assert_int_equal(fetch_response(self, "GET /b", ""), 200);
    assert_text_range(self, 1, 1 << 20);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    assert_int_equal(get_used_budget() >> 20, 0);
}

static void completes_a_response_whose_file_is_replaced(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    start_stalled_download(self, VERSION_CHECK);
    write_test_text("new", "new");
    assert_ok(rename("new", "root/large"));
    gyre_test_channel_drain(self->test);
    finish_download(self);
    assert_text_range(self, 0, LARGE_SIZE);
}

/* A second read of the range would agree, but the client has byte 0 of the old version. */
static void aborts_a_range_after_a_rewrite_and_a_deletion(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    write_test_file("root/large", get_test_text(), LARGE_SIZE);
    set_old_modification_time();
    open_files_channel(self);
    gyre_test_channel_accept(self->test, 100000);
    start_files_request(self, "GET /large", "Range: bytes=1-\r\n");
    wait_until(!receive_output(self) && self->output_size == 100000);
    overwrite_byte(0);
    overwrite_byte(3 << 20);
    set_old_modification_time();
    assert_ok(unlink("root/large"));
    finish_download(self);
    assert_status(self->error, -ESTALE);
    assert_true(self->body_size < 3 << 20);
}

static void continues_a_response_without_free_descriptors(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    start_stalled_download(self, SNAPSHOT);
    struct rlimit limit;
    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max}));
    gyre_test_channel_accept(self->test, SIZE_MAX);
    wait_until(receive_output(self));
    size_t body_size = self->body_size;
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    start_files_request(self, "GET /large", "");
    wait_until(receive_output(self));
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    assert_int_equal(body_size, LARGE_SIZE);
    assert_int_equal(self->status, 503);
    assert_true(log_contains(&self->log, "cannot serve the file for /large"));
}

static void append_text(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    close(fd);
}

static void completes_a_response_whose_file_is_appended_to(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    for (transfer_method method = SNAPSHOT; method <= DIGEST; method++) {
        start_stalled_download(self, method);
        append_text("root/large", "more");
        finish_download(self);
        assert_ok(self->error);
        assert_text_range(self, 0, LARGE_SIZE);
    }
}

static void accepts_any_append_if_it_assumes_no_overwrites(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){.assumes_no_overwrites = true});
    start_stalled_download(self, VERSION_CHECK);
    append_text("root/large", "more");
    finish_download(self);
    assert_ok(self->error);
    assert_text_range(self, 0, LARGE_SIZE);
}

/* A lookup allocates between its first check of a small file and its last. */
static void *append_and_allocate(void *, size_t size) {
    append_text("root/log", "+");
    return malloc(size);
}

static void free_allocation(void *, void *memory, size_t) {
    free(memory);
}

static void reads_a_small_file_that_keeps_growing(void **state) {
    files_fixture *self = *state;
    write_test_text("root/log", "old");
    gyre_web_files *files;
    assert_ok(
        gyre_web_files_new(&(gyre_web_files_options){.root = "root", .pool = self->pool}, &files));
    gyre_test_channel *test;
    assert_ok(
        gyre_test_channel_new(&(gyre_test_options){.allocator = {.allocate = append_and_allocate,
                                                                 .free = free_allocation}},
                              &test));
    gyre_buffer_pool *buffers = gyre_loop_buffers(gyre_channel_loop(gyre_test_channel_get(test)));
    write_test_text("root/log", "old");
    gyre__web_file file;
    assert_ok(gyre__web_look_up_file(files, &(gyre__web_file_query){.path = "log"}, buffers, true,
                                     &file));
    assert_in_range(gyre_buffer_size(file.content), 3, 8);
    assert_memory_equal(gyre_buffer_data(file.content), "old+++++", gyre_buffer_size(file.content));
    gyre__web_close_file(&file);
    gyre_test_channel_free(test);
    gyre_web_files_free(files);
}

/* The first 2 MiB take over 8 minutes, which exceeds `response_timeout`. */
static void completes_a_response_to_a_slow_client(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    start_stalled_download(self, SNAPSHOT);
    for (int step = 0; step < 25; step++) {
        gyre_test_channel_advance(self->test, GYRE_SECONDS(20));
        gyre_test_channel_accept(self->test, 80000);
        assert_false(receive_output(self));
    }
    finish_download(self);
    assert_text_range(self, 0, LARGE_SIZE);
}

static void aborts_a_response_to_a_stalled_client(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    start_stalled_download(self, SNAPSHOT);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(3600));
    assert_true(receive_output(self));
    assert_int_not_equal(self->error, 0);
}

static void sends_a_file_that_is_not_in_the_page_cache(void **state) {
    files_fixture *self = *state;
    write_test_file("root/large", get_test_text(), 1 << 20);
    add_test_files(self, (gyre_web_files_options){.assumes_no_overwrites = true});
    int fd = open("root/large", O_RDONLY | O_CLOEXEC);
    assert_ok(fdatasync(fd));
    for (int round = 0; round < 2; round++) {
        assert_ok(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
        fetch_response(self, "GET /large", round ? "Range: bytes=500000-500009\r\n" : "");
        assert_text_range(self, round ? 500000 : 0, round ? 10 : 1 << 20);
    }
    close(fd);
}

int main() {
    const struct CMUnitTest tests[] = {
        files_test(never_completes_a_response_with_two_versions),
        files_test(aborts_a_response_after_a_store_through_a_mapping),
        tmpfs_test(aborts_a_response_after_a_store_through_a_mapping),
        files_test(gives_a_store_through_a_mapping_new_validators),
        tmpfs_test(gives_a_store_through_a_mapping_new_validators),
        files_test(notices_a_store_on_ramfs_and_on_an_overlay_of_tmpfs),
        tmpfs_test(keeps_the_etag_of_a_file_without_a_snapshot),
        tmpfs_test(stops_a_digest_after_the_client_has_gone),
        files_test(digests_a_body_of_any_size_after_an_append_has_aborted_it),
        files_test(waits_for_a_write_in_progress),
        files_test(keeps_snapshots_briefly_and_within_the_memory_budget),
        files_test(completes_a_response_whose_file_is_replaced),
        files_test(aborts_a_range_after_a_rewrite_and_a_deletion),
        files_test(continues_a_response_without_free_descriptors),
        files_test(accepts_any_append_if_it_assumes_no_overwrites),
        files_test(completes_a_response_whose_file_is_appended_to),
        files_test(reads_a_small_file_that_keeps_growing),
        files_test(completes_a_response_to_a_slow_client),
        files_test(aborts_a_response_to_a_stalled_client),
        files_test(sends_a_file_that_is_not_in_the_page_cache),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
