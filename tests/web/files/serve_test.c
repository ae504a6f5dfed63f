#include "web/files/fixture.h"

#include "web/files/open_beneath.h"
#include <fcntl.h>
#include <gyre/fiber_http.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATE "Sun, 06 Nov 1994 08:49:37 GMT"
#define EARLIER_DATE "Sun, 06 Nov 1994 08:49:36 GMT"
enum { DATE_SECONDS = 784111777 };

static void serves_names_and_types(void **state) {
    static const gyre_http_field TYPES[] = {GYRE_HTTP_FIELD("ts", "text/typescript")};
    static const char *const CASES[][3] = {
        {"root/Grüße 100%+.PNG", "GET /Gr%C3%BC%C3%9Fe%20100%25+.PNG?a", "image/png"},
        {"root/latin\xe9.7z", "GET /latin%E9.7z", "application/x-7z-compressed"},
        {"root/a.css/b", "GET /a.css/b", "application/octet-stream"},
        {"root/a.TS", "GET /a.TS", "text/typescript"},
        {"root/a..zst", "GET /a..zst", "application/zstd"},
        {"root/index.html", "GET /", "text/html; charset=utf-8"},
        {"root/.well-known/a.txt", "GET /.well-known/a.txt", "text/plain; charset=utf-8"}};
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){.content_types = GYRE_HTTP_FIELDS(TYPES)});
    for (size_t index = 0; index < COUNT_OF(CASES); index++) {
        write_test_text(CASES[index][0], CASES[index][0]);
        assert_serves(self, CASES[index][1], CASES[index][0]);
        assert_field(self, "Content-Type", CASES[index][2]);
    }
    assert_field(self, "Cache-Control", "no-cache");
    if (is_http1_tested()) assert_serves(self, "GET http://a", "root/index.html");
    write_test_text("root/empty", "");
    assert_int_equal(fetch_response(self, "GET /empty", "Range: bytes=0-\r\n"), 200);
    assert_field(self, "Content-Length", "0");
    assert_int_equal(fetch_response(self, "DELETE /empty", ""), 405);
    assert_field(self, "Allow", "GET, HEAD");
}

static void redirects_a_directory_to_its_index(void **state) {
    files_fixture *self = *state;
    write_test_text("root/https:example.com/index.html", "index");
    write_test_text("root/plain/file", "");
    assert_ok(gyre_web_add_files(self->router, "GET /static/{...}",
                                 &(gyre_web_files_options){.root = "root", .pool = self->pool}));
    assert_int_equal(fetch_response(self, "GET /static/https:example.com?a=b", ""), 301);
    assert_field(self, "Location", "./https:example.com/?a=b");
    assert_serves(self, "GET /static/https:example.com/", "index");
    assert_int_equal(fetch_response(self, "GET /static", ""), 301);
    assert_field(self, "Location", "./static/");
    assert_int_equal(fetch_response(self, "GET /static/plain/", ""), 404);
    assert_int_equal(fetch_response(self, "GET /static/plain/file/", ""), 404);
}

static void applies_the_options(void **state) {
    files_fixture *self = *state;
    write_test_text("root/app/main.html", "main");
    write_test_text("root/index.html", "index");
    write_test_text("root/.hidden", "hidden");
    add_test_files(self, (gyre_web_files_options){.index = "",
                                                  .fallback = "app/main.html",
                                                  .cache_control = "",
                                                  .serves_dotfiles = true});
    assert_serves(self, "GET /", "main");
    assert_serves(self, "GET /users/1.png", "main");
    assert_field(self, "Content-Type", "text/html; charset=utf-8");
    assert_field(self, "Cache-Control", "");
    write_test_text("root/users/1.png", "image");
    assert_serves(self, "GET /users/1.png", "image");
    assert_serves(self, "GET /.hidden", "hidden");
}

static void refuses_invalid_options(void **state) {
    files_fixture *self = *state;
    const struct {
        gyre_web_files_options options;
        int error;
        const char *message;
    } cases[] = {{{.root = nullptr}, -EINVAL, "root is NULL"},
                 {{.root = "missing"}, -ENOENT, "cannot open the root \"missing\""},
                 {{.root = "root", .index = "a/b"}, -EINVAL, "index is \"a/b\""},
                 {{.root = "root", .fallback = "../a"}, -EINVAL, "fallback is \"../a\""},
                 {{.root = "root", .cache_control = "a\r\nb"}, -EINVAL, "cache_control has"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        gyre_web_files_options options = cases[index].options;
        options.pool = self->pool;
        assert_status(gyre_web_add_files(self->router, "/{...}", &options), cases[index].error);
        assert_true(log_contains(&self->log, cases[index].message));
    }
    assert_status(gyre_web_router_build(self->router, &self->service), -EINVAL);
}

static void create_symlinks() {
    write_test_text("secret", "secret");
    write_test_text("root/a/b/file", "file");
    static const char *const LINKS[][2] = {{"root/up", "../secret"},
                                           {"root/parent", ".."},
                                           {"root/absolute", "/a/b/file"},
                                           {"root/loop", "loop"},
                                           {"root/deep", "a/b/"},
                                           {"root/a/b/sibling", "../b/./file"},
                                           {"root/indirect", "deep/../../up"},
                                           {"root/a/top", ".."}};
    for (size_t index = 0; index < COUNT_OF(LINKS); index++)
        assert_ok(symlink(LINKS[index][1], LINKS[index][0]));
}

static void confines_paths_with_and_without_openat2(void **) {
    static const struct {
        const char *path;
        int error;
    } CASES[] = {{"a/b/file", 0},
                 {"deep/sibling", 0},
                 {"a/top/deep/file", 0},
                 {"deep", 0},
                 {"a/top", 0},
                 {"up", -EXDEV},
                 {"parent/secret", -EXDEV},
                 {"parent/root/a", -EXDEV},
                 {"absolute", -EXDEV},
                 {"indirect", -EXDEV},
                 {"a/../../secret", -EXDEV},
                 {"/a", -EXDEV},
                 {"loop", -ELOOP},
                 {"a/b/file/", -ENOTDIR},
                 {"a/missing", -ENOENT}};
    create_symlinks();
    int root_fd = gyre__web_open_root("root", true);
    for (size_t index = 0; index < COUNT_OF(CASES); index++) {
        const int results[] = {gyre__web_open_beneath(root_fd, CASES[index].path, O_RDONLY, true),
                               gyre__web_open_by_segments(root_fd, CASES[index].path, O_RDONLY)};
        struct stat status[2] = {};
        for (size_t method = 0; method < COUNT_OF(results); method++) {
            assert_status(results[method] < 0 ? results[method] : 0, CASES[index].error);
            if (results[method] < 0) continue;
            assert_ok(fstat(results[method], &status[method]));
            close(results[method]);
        }
        assert_int_equal(status[0].st_ino, status[1].st_ino);
    }
    close(root_fd);
}

static void serve_path(void *files, gyre_http_exchange *exchange,
                       const gyre_http_message *request) {
    /* The query is the path, so the router's checks do not apply to it. */
    gyre_http_message changed = *request;
    changed.path = request->query;
    gyre_web_files_serve(files, exchange, &changed);
}

static void serves_nothing_outside_the_root(void **state) {
    static const char *const MALFORMED[] = {"/../secret",   "/%2e%2E/secret", "/a/%2e/b/file",
                                            "/..%2fsecret", "/a%2Fb/file",    "//secret",
                                            "/a/b/file%00", "/%zz",           "/%2",
                                            "secret",       "/.git/.."};
    static const char *const MISSING[] = {"/up",
                                          "/parent/secret",
                                          "/parent",
                                          "/absolute",
                                          "/loop",
                                          "/indirect",
                                          "/.env",
                                          "/%2eenv",
                                          "/a/.well-known/b",
                                          "/fifo",
                                          "/%252e%252e/secret",
                                          "/..%5csecret"};
    files_fixture *self = *state;
    create_symlinks();
    write_test_text("root/.env", "secret");
    write_test_text("root/a/.well-known/b", "secret");
    assert_ok(mkfifo("root/fifo", 0644));
    gyre_web_files *files;
    assert_ok(
        gyre_web_files_new(&(gyre_web_files_options){.root = "root", .pool = self->pool}, &files));
    gyre_web_router_add(self->router, "/", &(gyre_web_route){.request = serve_path, .arg = files});
    char line[6000];
    for (size_t index = 0; index < COUNT_OF(MALFORMED); index++) {
        (void)snprintf(line, sizeof line, "GET /?%s", MALFORMED[index]);
        assert_int_equal(fetch_response(self, line, ""), 400);
    }
    /* The second round finds the names in the kernel's cache, and so runs on the loop. */
    for (size_t index = 0; index < 2 * COUNT_OF(MISSING); index++) {
        (void)snprintf(line, sizeof line, "GET /?%s", MISSING[index % COUNT_OF(MISSING)]);
        assert_int_equal(fetch_response(self, line, ""), 404);
    }
    for (int size = 300; size < 5000; size += 1750) {
        (void)snprintf(line, sizeof line, "GET /?/%0*d/", size, 0);
        assert_int_equal(fetch_response(self, line, ""), 404);
    }
    assert_serves(self, "GET /?/deep/sibling", "file");
    gyre_web_files_free(files);
}

/* The file system user is set for each thread, and a new thread of the pool inherits it. */
static void forbids_an_unreadable_file(void **state) {
    enum { NOBODY = 65534 };
    files_fixture *self = *state;
    write_test_text("root/unreadable", "secret");
    write_test_text("root/private/file", "secret");
    write_test_text("root/index.html", "index");
    assert_ok(chmod(".", 0755) || chmod("root", 0755) || chmod("root/index.html", 0644));
    assert_ok(chmod("root/unreadable", 0) || chmod("root/private", 0));
    add_test_files(self, (gyre_web_files_options){.fallback = "index.html"});
    if (!geteuid()) setfsuid(NOBODY);
    const int statuses[] = {fetch_response(self, "GET /missing", ""),
                            fetch_response(self, "GET /unreadable", ""),
                            fetch_response(self, "GET /private/file", "")};
    setfsuid(geteuid());
    assert_ok(chmod("root/private", 0755));
    assert_memory_equal(statuses, ((int[]){200, 403, 403}), sizeof statuses);
}

static void copy_etag(files_fixture *self, const char *line, char etag[static 32]) {
    assert_int_equal(fetch_response(self, line, ""), 200);
    (void)snprintf(etag, 32, "%.31s", get_response_field(self, "ETag"));
    assert_true(*etag);
}

static void evaluates_conditions(void **state) {
    /* `@` stands for the ETag. */
    static const struct {
        const char *fields;
        int status;
    } CASES[] = {{"If-None-Match: @", 304},
                 {"If-None-Match: \"a,b\"\r\nif-none-match: \"c\", W/@", 304},
                 {"If-None-Match: *", 304},
                 {"If-None-Match: \"a\"\r\nIf-Modified-Since: " DATE, 200},
                 {"If-Modified-Since: " DATE, 304},
                 {"If-Modified-Since: " EARLIER_DATE, 200},
                 {"If-Modified-Since: Mon, 07 Nov 1994 08:49:37 GMT", 200},
                 {"If-Modified-Since: yesterday", 200},
                 {"If-Match: @\r\nIf-Unmodified-Since: " EARLIER_DATE, 200},
                 {"If-Match: W/@", 412},
                 {"If-Match: \"a\"\r\nIf-None-Match: @", 412},
                 {"If-Unmodified-Since: " DATE, 200},
                 {"If-Unmodified-Since: " EARLIER_DATE, 412},
                 {"Range: bytes=1-2\r\nIf-None-Match: @", 304},
                 {"Range: bytes=1-2\r\nIf-None-Match: W/@", 206},
                 {"Range: bytes=1-2\r\nIf-Range: @", 206},
                 {"Range: bytes=1-2\r\nIf-Range: " DATE, 206},
                 {"Range: bytes=1-2\r\nIf-Range: W/@", 200},
                 {"Range: bytes=1-2\r\nIf-Range: Mon, 07 Nov 1994 08:49:37 GMT", 200},
                 {"Range: bytes=4-", 416}};
    files_fixture *self = *state;
    write_test_text("root/a", "abcd");
    set_modification_time("root/a", DATE_SECONDS, 5);
    add_test_files(self, (gyre_web_files_options){.trusts_modification_time = true});
    char etag[32], fields[256];
    copy_etag(self, "GET /a", etag);
    assert_field(self, "Last-Modified", DATE);
    for (size_t index = 0; index < COUNT_OF(CASES); index++) {
        const char *text = CASES[index].fields, *marker = strchrnul(text, '@');
        (void)snprintf(fields, sizeof fields, "%.*s%s%s\r\n", (int)(marker - text), text,
                       *marker ? etag : "", *marker ? marker + 1 : "");
        assert_int_equal(fetch_response(self, "GET /a", fields), CASES[index].status);
        if (self->status < 400) assert_field(self, "ETag", etag);
        if (self->status < 400)
            assert_body(self, self->status == 200 ? "abcd" : self->status == 206 ? "bc" : "");
    }
    assert_field(self, "Content-Range", "bytes */4");
    assert_int_equal(fetch_response(self, "HEAD /a", "Range: bytes=1-2\r\n"), 200);
    assert_field(self, "Content-Length", "4");
    assert_body(self, "");
}

static void gives_each_version_its_own_validators(void **state) {
    static const char *const FIELD_NAMES[][2] = {{"ETag", "If-None-Match"},
                                                 {"ETag", "If-Range"},
                                                 {"Last-Modified", "If-Modified-Since"},
                                                 {"Last-Modified", "If-Range"}};
    static uint8_t content[100001];
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    char fields[300] = "";
    for (size_t index = 0; index < 2 * COUNT_OF(FIELD_NAMES); index++) {
        content[sizeof content / 2]++;
        write_test_file("root/a", content, sizeof content);
        set_modification_time("root/a", 1700000001, 0);
        assert_int_equal(fetch_response(self, "GET /a", fields), 200);
        assert_memory_equal(self->body, content, sizeof content);
        const char *const *names = FIELD_NAMES[index / 2];
        (void)snprintf(fields, sizeof fields, "%s: %s\r\n%s", names[1],
                       get_response_field(self, names[0]),
                       index / 2 % 2 ? "Range: bytes=1-\r\n" : "");
        if (index < 4)
            assert_int_equal(fetch_response(self, "GET /a", fields), index < 2 ? 304 : 206);
    }
}

/* The two files stand for the copies on two hosts. */
static void shares_the_etag_between_hosts_on_request(void **state) {
    enum { NONE = -1, SIZE = 100001 };
    static const struct {
        size_t size;
        int changed_offset;
        time_t times[2];
        bool is_same;
    } CASES[] = {{1001, NONE, {1, 2}, true},
                 {1001, 500, {1, 1}, false},
                 {1001, 1000, {1, 1}, false},
                 {SIZE, NONE, {1700000001, 1700000001}, true},
                 {SIZE, SIZE / 2, {1700000001, 1700000002}, false}};
    static uint8_t content[SIZE];
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){.trusts_modification_time = true});
    for (size_t index = 0; index < COUNT_OF(CASES); index++) {
        char etags[2][32];
        memcpy(content, get_test_text(), SIZE);
        for (size_t host = 0; host < 2; host++) {
            if (host && CASES[index].changed_offset != NONE) content[CASES[index].changed_offset]++;
            write_test_file(host ? "root/b" : "root/a", content, CASES[index].size);
            set_modification_time(host ? "root/b" : "root/a", CASES[index].times[host], 0);
            copy_etag(self, host ? "HEAD /b" : "HEAD /a", etags[host]);
        }
        assert_int_equal(strcmp(etags[0], etags[1]) == 0, CASES[index].is_same);
    }
}

static void sends_ranges_of_small_and_large_files(void **state) {
    files_fixture *self = *state;
    write_test_text("root/small.png", "0123456789");
    write_test_file("root/large", get_test_text(), LARGE_SIZE);
    add_test_files(self, (gyre_web_files_options){});
    assert_int_equal(fetch_response(self, "GET /large", "If-None-Match: *\r\n"), 304);
    assert_int_equal(fetch_response(self, "HEAD /large", ""), 200);
    assert_field(self, "Content-Length", "5242883");
    assert_int_equal(fetch_response(self, "GET /large", ""), 200);
    assert_text_range(self, 0, LARGE_SIZE);
    assert_int_equal(fetch_response(self, "GET /large", "Range: bytes=7-3000006\r\n"), 206);
    assert_field(self, "Content-Range", "bytes 7-3000006/5242883");
    assert_text_range(self, 7, 3000000);
    assert_int_equal(fetch_response(self, "GET /large", "Range: bytes=-100000,0-0\r\n"), 206);
    assert_non_null(
        memmem(self->body, self->body_size, get_test_text() + LARGE_SIZE - 100000, 100000));

    assert_int_equal(fetch_response(self, "GET /small.png", "Range: bytes=8-,1-3\r\n"), 206);
    const char *boundary = strchr(get_response_field(self, "Content-Type"), '=') + 1;
    char expected[512];
    (void)snprintf(expected, sizeof expected,
                   "\r\n--%s\r\nContent-Type: image/png\r\nContent-Range: bytes 8-9/10\r\n\r\n89"
                   "\r\n--%s\r\nContent-Type: image/png\r\nContent-Range: bytes 1-3/10\r\n\r\n123"
                   "\r\n--%s--\r\n",
                   boundary, boundary, boundary);
    assert_body(self, expected);
}

/* The test channel's clock stands still, so no entry of the cache expires. */
static void sees_every_change_at_once(void **state) {
    files_fixture *self = *state;
    write_test_text("one/a", "1");
    write_test_text("two/a", "2");
    write_test_text("secret", "3");
    assert_ok(symlink("one", "current"));
    add_test_files(self, (gyre_web_files_options){.root = "current"});
    char fields[300] = "";
    for (char text[] = "a"; *text < 'f'; ++*text) {
        write_test_text("one/a", text);
        set_modification_time("one/a", DATE_SECONDS, 0);
        assert_int_equal(fetch_response(self, "GET /a", fields), 200);
        assert_body(self, text);
        assert_serves(self, "GET /a", text);
        (void)snprintf(fields, sizeof fields, "If-None-Match: %s\r\n",
                       get_response_field(self, "ETag"));
    }
    assert_ok(symlink("two", "next"));
    assert_ok(rename("next", "current"));
    assert_serves(self, "GET /a", "2");
    assert_ok(symlink("../secret", "two/next"));
    assert_ok(rename("two/next", "two/a"));
    assert_int_equal(fetch_response(self, "GET /a", ""), 404);
    assert_ok(unlink("current"));
    assert_int_equal(fetch_response(self, "GET /a", ""), 404);
}

/* While requests for a file are frequent, each waits for a check that it shares with others. */
static void sees_a_change_to_a_file_in_demand(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    for (int change = 0; change < 3; change++) {
        write_test_text("root/a", "old");
        for (int count = 0; count < 3; count++) assert_serves(self, "GET /a", "old");
        assert_ok(unlink("root/a"));
        if (change == 1) write_test_file("root/a", get_test_text(), 200000);
        if (change == 2) write_test_text("root/a/index.html", "");
        assert_int_equal(fetch_response(self, "GET /a?b", ""), ((int[]){404, 200, 301})[change]);
        if (change == 1) assert_text_range(self, 0, 200000);
    }
    assert_field(self, "Location", "./a/?b");
}

static void skips_the_check_within_max_staleness(void **state) {
    files_fixture *self = *state;
    write_test_text("root/a", "old");
    add_test_files(self, (gyre_web_files_options){.max_staleness = GYRE_SECONDS(2)});
    assert_serves(self, "GET /a", "old");
    write_test_text("root/a", "new");
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    assert_serves(self, "GET /a", "old");
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    assert_serves(self, "GET /a", "new");
}

static void bounds_the_cache(void **state) {
    enum { FILE_COUNT = 160, FILE_SIZE = 64 << 10 };
    files_fixture *self = *state;
    write_test_file("root/file", get_test_text(), FILE_SIZE);
    add_test_files(self, (gyre_web_files_options){});
    char text[32];
    for (int index = 0; index < FILE_COUNT; index++) {
        (void)snprintf(text, sizeof text, "root/%d", index);
        assert_ok(symlink("file", text));
        (void)snprintf(text, sizeof text, "HEAD /%d", index);
        assert_int_equal(fetch_response(self, text, ""), 200);
    }
    assert_true(self->heap.live_bytes < 6 << 20);
}

static void selects_a_precompressed_variant(void **state) {
    static const char *const CASES[][3] = {
        {"", "", "plain"},
        {"Accept-Encoding: gzip, zstd, br\r\n", "br", "a.br"},
        {"Accept-Encoding: gzip, br;q=0.5\r\n", "gzip", "a.gz"},
        {"Accept-Encoding: zstd\r\n", "", "plain"},
        {"Accept-Encoding: br\r\nRange: bytes=1-\r\n", "", "lain"}};
    files_fixture *self = *state;
    write_test_text("root/a.js", "plain");
    write_test_text("root/a.js.br", "a.br");
    write_test_text("root/a.js.gz", "a.gz");
    write_test_text("secret", "secret");
    assert_ok(symlink("../secret", "root/a.js.zst"));
    set_modification_time("root/a.js", DATE_SECONDS, 5);
    set_modification_time("root/a.js.br", DATE_SECONDS, 0);
    add_test_files(self, (gyre_web_files_options){.serves_precompressed = true});
    for (size_t index = 0; index < 2 * COUNT_OF(CASES); index++) {
        const char *const *row = CASES[index % COUNT_OF(CASES)];
        fetch_response(self, "GET /a.js", row[0]);
        assert_field(self, "Content-Encoding", row[1]);
        assert_field(self, "Content-Type", "text/javascript; charset=utf-8");
        assert_field(self, "Vary", "Accept-Encoding");
        assert_body(self, row[2]);
    }
    write_test_text("root/a.js.br", "new.br");
    fetch_response(self, "GET /a.js", CASES[1][0]);
    assert_body(self, "new.br");
    write_test_text("root/a.js", "new");
    fetch_response(self, "GET /a.js", CASES[1][0]);
    assert_body(self, "new");
}

static int send_query_as_path(void *files, gyre_http_exchange *exchange,
                              const gyre_http_message *request, gyre_stream *) {
    char path[64];
    int result = gyre_url_decode(request->query, path, sizeof path);
    return result < 0 ? result : gyre_web_files_send(files, exchange, request, path);
}

static void sends_a_chosen_file_from_a_fiber(void **state) {
    files_fixture *self = *state;
    write_test_file("root/a/large", get_test_text(), 200000);
    write_test_text("secret", "secret");
    gyre_web_files *files;
    assert_ok(
        gyre_web_files_new(&(gyre_web_files_options){.root = "root", .pool = self->pool}, &files));
    gyre_web_router_add(self->router, "/",
                        &(gyre_web_route){.fiber = send_query_as_path, .arg = files});
    assert_int_equal(fetch_response(self, "GET /?../secret", ""), 404);
    assert_int_equal(fetch_response(self, "GET /?a", ""), 404);
    gyre_test_channel_accept(self->test, 0);
    start_files_request(self, "POST /?a/large", "Content-Length: 0\r\n");
    gyre_web_files_free(files);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    wait_until(receive_output(self));
    assert_text_range(self, 0, 200000);
}

static void send_query_as_name(void *files, gyre_http_exchange *exchange,
                               const gyre_http_message *request) {
    char name[512], path[16];
    assert_true(gyre_url_decode(request->query, name, sizeof name) >= 0);
    assert_true(gyre_url_decode(request->path, path, sizeof path) > 0);
    gyre_web_files_send_attachment(files, exchange, request, path + 1, *name ? name : nullptr);
}

static void sends_an_attachment(void **state) {
    static const char *const CASES[][2] = {
        {"GET /a/b.txt", "attachment; filename=\"b.txt\""},
        {"GET /large?my%20report.pdf", "attachment; filename=\"my report.pdf\""},
        {"GET /a/b.txt?%C3%BC%22%0D%0A%5C%25%20.a",
         "attachment; filename=\"_______ .a\"; filename*=UTF-8''%C3%BC%22%0D%0A%5C%25%20.a"},
        {"GET /missing?a", ""}};
    files_fixture *self = *state;
    write_test_text("root/a/b.txt", "text");
    write_test_file("root/large", get_test_text(), 200000);
    gyre_web_files *files;
    assert_ok(
        gyre_web_files_new(&(gyre_web_files_options){.root = "root", .pool = self->pool}, &files));
    gyre_web_router_add(self->router, "/{...}",
                        &(gyre_web_route){.request = send_query_as_name, .arg = files});
    for (size_t index = 0; index < COUNT_OF(CASES); index++) {
        assert_int_equal(fetch_response(self, CASES[index][0], ""), *CASES[index][1] ? 200 : 404);
        assert_field(self, "Content-Disposition", CASES[index][1]);
    }
    char line[512];
    (void)snprintf(line, sizeof line, "GET /large?%0300d", 0);
    fetch_response(self, line, "");
    assert_field(self, "Content-Disposition", "attachment");
    assert_text_range(self, 0, 200000);
    gyre_web_files_free(files);
}

static void handles_a_reset_and_a_shutdown_during_a_lookup(void **state) {
    files_fixture *self = *state;
    add_test_files(self, (gyre_web_files_options){});
    latch blocker = {};
    assert_ok(
        gyre_pool_submit(self->pool, open_files_channel(self), wait_for_latch, &blocker, nullptr));
    /* The kernel has never seen these names, so each lookup needs the pool. */
    start_files_request(self, "GET /first", "");
    assert_false(receive_output(self));
    gyre_test_channel_reset(self->test);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(600));
    assert_true(self->is_finished);
    blocker.open = true;
    gyre_pool_free(self->pool);
    self->pool = nullptr;
    close_files_channel(self);
    assert_int_equal(fetch_response(self, "GET /second", ""), 503);
}

static void survives_each_allocation_failure(void **state) {
    require_http1(); /* It detects an early failure by the end of the connection. */
    static const char *const LINES[] = {"GET /small", "GET /large", "GET /directory"};
    files_fixture *self = *state;
    write_test_file("root/small", get_test_text(), 1000);
    write_test_file("root/large", get_test_text(), 200000);
    write_test_text("root/directory/file", "");
    add_test_files(self, (gyre_web_files_options){});
    for (size_t index = 0; index < COUNT_OF(LINES); index++) {
        for (long count = 1, failures = -1; failures != self->heap.failures; count++) {
            failures = self->heap.failures;
            open_files_channel(self);
            self->heap.fail_in = count;
            start_files_request(self, LINES[index], "Range: bytes=0-9,100-\r\n");
            wait_until(receive_output(self) || gyre_test_channel_output_ended(self->test) ||
                       gyre_test_channel_closed(self->test, nullptr, nullptr));
            self->heap.fail_in = 0;
            close_files_channel(self);
            wait_until(self->heap.live_bytes == 0);
        }
        assert_int_equal(self->status, index < 2 ? 206 : 301);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        files_test(serves_names_and_types),
        files_test(redirects_a_directory_to_its_index),
        files_test(applies_the_options),
        files_test(refuses_invalid_options),
        files_test(confines_paths_with_and_without_openat2),
        files_test(serves_nothing_outside_the_root),
        files_test(forbids_an_unreadable_file),
        files_test(evaluates_conditions),
        files_test(gives_each_version_its_own_validators),
        files_test(shares_the_etag_between_hosts_on_request),
        files_test(sends_ranges_of_small_and_large_files),
        files_test(sees_every_change_at_once),
        files_test(skips_the_check_within_max_staleness),
        files_test(sees_a_change_to_a_file_in_demand),
        files_test(bounds_the_cache),
        files_test(selects_a_precompressed_variant),
        files_test(sends_a_chosen_file_from_a_fiber),
        files_test(sends_an_attachment),
        files_test(handles_a_reset_and_a_shutdown_during_a_lookup),
        files_test(survives_each_allocation_failure),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
