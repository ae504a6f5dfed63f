/* Multipart bodies, query strings and cookies, without I/O. */
#include "http/server/server_fixture.h"
#include <gyre/web.h>

#define TYPE "multipart/form-data; boundary=b0b"
#define DISPOSITION(parameters) "--b0b\r\nContent-Disposition: form-data; " parameters "\r\n"
#define PART(parameters, content) DISPOSITION(parameters) "\r\n" content "\r\n"
#define CLOSE "--b0b--\r\n"
#define TEXT(literal) ((gyre_http_text){literal, sizeof(literal) - 1})

static char trace[1024];

[[gnu::format(printf, 1, 2)]] static void append_trace(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = strlen(trace);
    (void)vsnprintf(trace + size, sizeof trace - size, format, arguments);
    va_end(arguments);
}

/* The result is valid until the next call. */
static const gyre_http_message *make_request(const char *type, gyre_http_text body) {
    static gyre_http_field field;
    static gyre_http_message request;
    field = (gyre_http_field)GYRE_HTTP_FIELD("Content-Type", type);
    request = (gyre_http_message){.fields = {&field, 1}, .length = -1, .body = body};
    return &request;
}

static void trace_chunk(gyre_web_multipart *parser, gyre_http_text input) {
    const gyre_web_part *part = nullptr;
    for (int event; (event = gyre_web_multipart_parse(parser, &input, &part)) > 0;) {
        if (event == GYRE_WEB_MULTIPART_PART_BEGIN)
            append_trace("<%s|%s|%s>", part->name, part->filename ? part->filename : "-",
                         part->content_type);
        else if (event == GYRE_WEB_MULTIPART_PART_DATA)
            append_trace("%.*s", (int)part->data.size, part->data.data);
        else
            append_trace("</%s>", part->name);
    }
}

/* Parses `first_size` bytes, and then the rest in chunks of `chunk_size`. */
static void trace_body(const char *type, const gyre_web_multipart_options *options,
                       gyre_http_text body, size_t first_size, size_t chunk_size) {
    *trace = '\0';
    gyre_web_multipart *parser = nullptr;
    int error = gyre_web_multipart_new(make_request(type, body), options, &parser);
    for (size_t offset = 0, size = first_size; !error && offset < body.size; size = chunk_size) {
        if (size > body.size - offset) size = body.size - offset;
        trace_chunk(parser, (gyre_http_text){body.data + offset, size});
        offset += size;
    }
    append_trace("%s", gyre_errname(error ? error : gyre_web_multipart_check_end(parser)));
    gyre_web_multipart_free(parser);
}

/* Checks every split into two chunks, and every split followed by chunks of a fixed size. */
static void assert_trace(const char *type, const gyre_web_multipart_options *options,
                         gyre_http_text body, const char *expected) {
    static const size_t CHUNK_SIZES[] = {SIZE_MAX, 1, 2, 3, 7};
    for (size_t first_size = 0; first_size <= body.size; first_size++) {
        for (size_t index = 0; index < COUNT_OF(CHUNK_SIZES); index++) {
            trace_body(type, options, body, first_size, CHUNK_SIZES[index]);
            assert_string_equal(trace, expected);
        }
    }
}

#define assert_parts(body, expected) assert_trace(TYPE, nullptr, TEXT(body), expected)

static void parses_parts_between_preamble_and_epilogue(void **) {
    assert_parts("preamble\r\n" PART("name=\"a\"", "1")
                     DISPOSITION("name=f; filename=\"x.png\"") "content-type:image/png \r\n\r\n"
                                                               "\x89PNG\r\n" CLOSE "--b0b\r\n",
                 "<a|-|text/plain>1</a><f|x.png|image/png>\x89PNG</f>OK");
    assert_parts(CLOSE, "OK");
    assert_parts(
        "\r\n--b0b \t\r\nCONTENT-DISPOSITION:Form-Data;\r\n\tNAME = a ;\r\n\r\n1\r\n--b0b--",
        "<a|-|text/plain>1</a>OK");
}

static void keeps_content_that_resembles_a_delimiter(void **) {
    assert_parts(PART("name=a", "\r\n--b0\r\r\n\r\n-\r\n--b0c--b0b\n--b0b\r") CLOSE,
                 "<a|-|text/plain>\r\n--b0\r\r\n\r\n-\r\n--b0c--b0b\n--b0b\r</a>OK");
    assert_parts(PART("name=a", "--b0") PART("name=b", "") DISPOSITION("name=c") "\r\n" CLOSE,
                 "<a|-|text/plain>--b0</a><b|-|text/plain></b><c|-|text/plain></c>OK");
}

/* Long content is searched in blocks. The splits give every alignment within a block. */
static void finds_a_delimiter_after_near_misses(void **) {
#define NEAR_MISSES "\r\n--b1b\r\n+-b0b0123456789\r\r--b0b\r\n--c0b"
#define CONTENT NEAR_MISSES NEAR_MISSES NEAR_MISSES NEAR_MISSES NEAR_MISSES
    assert_parts(PART("name=a", CONTENT) PART("name=b", "1") CLOSE CONTENT,
                 "<a|-|text/plain>" CONTENT "</a><b|-|text/plain>1</b>OK");
}

#define assert_names(parameters, expected)                                                         \
    assert_parts(PART(parameters, "") CLOSE, "<n|" expected "|text/plain></n>OK")

static void decodes_the_names_of_browsers_and_older_clients(void **) {
    assert_names("name=n; filename=\"a%22b%0D%0A%20%25+%\"", "a\"b\r\n%20%25+%");
    assert_names("name=n; filename=\"C:\\dir\\\"", "C:\\dir\\");
    assert_names("filename=\"a\\\"; name=\"n\"", "a\\");
    assert_names("name=n; filename=\"a\\\"b\\\\\"", "a\"b\\");
    assert_names("name=n; filename=\" 世界; name=x \"", " 世界; name=x ");
    assert_names("name=n; filename=\"\"", "");
    assert_names("name=n; filename=e; filename*=utf-8'fr'%C3%A9+", "é+");
    assert_names("name=n; filename=e; filename*=iso-8859-1''%E9", "e");
    assert_names("name=n; filename=e; filename*=utf-8''a%00b", "e");
}

static void rejects_malformed_parts(void **) {
    static const char *const BODIES[] = {PART("filename=a", ""),
                                         PART("name=a; name=b", ""),
                                         PART("name=\"a", ""),
                                         PART("name=\"a\"b", ""),
                                         PART("name", ""),
                                         PART("name=a\rb", ""),
                                         PART("name=a\nA: b", ""),
                                         PART("name=a\r\nno colon", ""),
                                         PART("name=a; filename*=b", ""),
                                         PART("name=a\r\nContent-Disposition: form-data", ""),
                                         "--b0b\r\n\r\nno header",
                                         "--b0b\r\nContent-Type: a/b\r\n\r\n",
                                         "--b0b\nA: b\n\n",
                                         "--b0b\r\nContent-Disposition: inline; name=a\r\n\r\n",
                                         "--b0b-x",
                                         "--b0b --",
                                         "--b0b\rx"};
    for (size_t index = 0; index < COUNT_OF(BODIES); index++)
        assert_trace(TYPE, nullptr, (gyre_http_text)GYRE_HTTP_TEXT(BODIES[index]),
                     "GYRE_EMALFORMED");
    assert_parts(PART("name=\"a\0b\"", ""), "GYRE_EMALFORMED");
    assert_parts(PART("name=a", "1") "--b0bx", "<a|-|text/plain>1GYRE_EMALFORMED");
    assert_parts(PART("name=a", "1") "--b0b-", "<a|-|text/plain>1GYRE_ETRUNCATED");
    assert_parts("", "GYRE_ETRUNCATED");
    assert_parts(PART("name=a\r\nContent-Transfer-Encoding: base64", "MQ=="), "EMEDIUMTYPE");
}

static void finds_the_boundary(void **) {
    assert_trace("Multipart/Form-Data ;charset=\"a\\\";\"; BOUNDARY=\"a; b=\"", nullptr,
                 TEXT("--a; b=--"), "OK");
    assert_trace("multipart/form-data; boundary=--=_/", nullptr, TEXT("----=_/--"), "OK");
    assert_trace("multipart/form-data", nullptr, TEXT(CLOSE), "GYRE_EMALFORMED");
    assert_trace("multipart/form-data; boundary=\"\"", nullptr, TEXT(CLOSE), "GYRE_EMALFORMED");
    assert_trace(TYPE "; boundary=b0b", nullptr, TEXT(CLOSE), "GYRE_EMALFORMED");
    assert_trace("multipart/mixed; boundary=b0b", nullptr, TEXT(CLOSE), "EMEDIUMTYPE");
}

static void applies_multipart_limits_exactly(void **) {
    gyre_http_text body = TEXT(PART("name=a", "1") PART("name=bb", "2") CLOSE);
    gyre_web_multipart_options limits = {(int64_t)body.size, 2, 43};
    assert_trace(TYPE, &limits, body, "<a|-|text/plain>1</a><bb|-|text/plain>2</bb>OK");
    limits.max_size--;
    assert_trace(TYPE, &limits, body,
                 "<a|-|text/plain>1</a><bb|-|text/plain>2</bb>GYRE_EBODYTOOLARGE");
    limits.max_header_size--;
    assert_trace(TYPE, &limits, body, "<a|-|text/plain>1</a>GYRE_EHEADERSTOOLARGE");
    limits.max_parts--;
    assert_trace(TYPE, &limits, body, "<a|-|text/plain>1</a>E2BIG");
}

/* Releases `*form`. */
static const char *trace_form(int error, gyre_web_form **form) {
    *trace = '\0';
    const gyre_web_form_field *field;
    for (size_t index = 0; (field = gyre_web_form_get_field(*form, index)); index++)
        append_trace("[%s=%s:%d]", field->name, field->value, (int)field->size);
    append_trace("%s", gyre_errname(error));
    gyre_web_form_release(*form);
    return trace;
}

static void assert_query(const char *query, gyre_web_form_options options, const char *expected) {
    gyre_web_form *form = nullptr;
    int error = gyre_web_parse_query((gyre_http_text)GYRE_HTTP_TEXT(query), &options, &form);
    assert_string_equal(trace_form(error, &form), expected);
}

static void parses_queries_as_a_browser_does(void **) {
    const gyre_web_form_options defaults = {};
    assert_query("a=1+2%2b%C3%a9&a==;&&b&=&c%20d=%&e=%4&f=%zz%41&", defaults,
                 "[a=1 2+é:6][a==;:2][b=:0][=:0][c d=%:1][e=%4:2][f=%zzA:4]OK");
    assert_query("", defaults, "OK");
    assert_query("a%00b=1", defaults, "GYRE_EMALFORMED");
    assert_query("a&b&", (gyre_web_form_options){.max_fields = 2}, "[a=:0][b=:0]OK");
    assert_query("a&b&c", (gyre_web_form_options){.max_fields = 2}, "E2BIG");
    assert_query("a=1", (gyre_web_form_options){.max_memory_size = 2}, "EMSGSIZE");
    assert_query("a=1", (gyre_web_form_options){.max_size = 2}, "GYRE_EBODYTOOLARGE");
}

static void returns_only_text_as_text(void **) {
    gyre_http_text body =
        TEXT(PART("name=a", "1") PART("name=a", "2") PART("name=nul", "x\0y")
                 PART("name=file; filename=f", "") PART("name=none; filename=\"\"", "") CLOSE);
    gyre_web_form *form = nullptr;
    assert_ok(gyre_web_parse_form(make_request(TYPE, body), nullptr, &form));
    assert_string_equal(gyre_web_form_get_text(form, "a"), "1");
    assert_null(gyre_web_form_get_text(form, "nul"));
    assert_memory_equal(gyre_web_form_find_field(form, "nul")->value, "x\0y", 4);
    assert_null(gyre_web_form_get_text(form, "file"));
    assert_string_equal(gyre_web_form_find_field(form, "file")->filename, "f");
    assert_null(gyre_web_form_keep_file(gyre_web_form_find_field(form, "file")));
    assert_null(gyre_web_form_find_field(form, "none"));
    gyre_web_form_release(form);
}

static void assert_cookie(const char *name, size_t capacity, int result, const char *expected) {
    static const gyre_http_field FIELDS[] = {
        GYRE_HTTP_FIELD("Cookie", "a=1; nameless;b = \"x%3By\" ;; a=2; empty="),
        GYRE_HTTP_FIELD("Other", "c=0"), GYRE_HTTP_FIELD("cookie", "c=+=100%; nul=a%00")};
    const gyre_http_message request = {.fields = GYRE_HTTP_FIELDS(FIELDS)};
    char value[16] = "stale";
    assert_int_equal(gyre_web_get_cookie(&request, name, value, capacity), result);
    assert_string_equal(value, expected);
}

static void reads_cookies_from_every_field(void **) {
    assert_cookie("a", 16, 1, "1");
    assert_cookie("b", 4, 3, "x;y");
    assert_cookie("b", 3, -ERANGE, "");
    assert_cookie("c", 16, 6, "+=100%");
    assert_cookie("empty", 1, 0, "");
    assert_cookie("nul", 16, GYRE_EMALFORMED, "");
    assert_cookie("A", 16, -ENOENT, "");
    assert_cookie("nameless", 16, -ENOENT, "");
}

static void sets_cookies_in_order_with_safe_defaults(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    const gyre_web_cookie cookies[] = {
        {.name = "a", .value = " é;\r\nX: \"%,\\=+"},
        {.name = "b",
         .max_age = GYRE_MINUTES(1),
         .path = "/p",
         .domain = "a.example",
         .same_site = GYRE_WEB_SAME_SITE_STRICT,
         .allows_plain_http = true,
         .allows_scripts = true},
        {.name = "__Host-c", .same_site = GYRE_WEB_SAME_SITE_NONE, .is_expired = true}};
    for (size_t index = 0; index < COUNT_OF(cookies); index++)
        assert_ok(gyre_web_set_cookie(self->retained_exchange, &cookies[index]));
    static const gyre_http_field FIELDS[] = {GYRE_HTTP_FIELD("A", "b")};
    assert_ok(gyre_http_respond(self->retained_exchange,
                                &(gyre_http_response){.fields = GYRE_HTTP_FIELDS(FIELDS)}));
    assert_non_null(strstr(
        take_server_output(self),
        "Set-Cookie: a=%20%C3%A9%3B%0D%0AX:%20%22%25%2C%5C=+; Path=/; Secure; HttpOnly; "
        "SameSite=Lax\r\nSet-Cookie: b=; Path=/p; Domain=a.example; Max-Age=60; SameSite=Strict\r\n"
        "Set-Cookie: __Host-c=; Path=/; Max-Age=0; Secure; HttpOnly; SameSite=None\r\nA: b\r\n"));
    assert_status(gyre_web_set_cookie(self->retained_exchange, cookies), GYRE_ECLOSED);
}

static void refuses_cookies_that_a_browser_would_misread(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    char large_value[4096 / 3 + 2] = {};
    memset(large_value, ';', sizeof large_value - 1);
    const gyre_web_cookie cookies[] = {
        {.name = "a=b"},
        {.name = ""},
        {.value = "no name"},
        {.name = "a", .value = large_value},
        {.name = "a", .path = "/; Domain=b"},
        {.name = "a", .path = "relative"},
        {.name = "a", .domain = "b\r\nA: b"},
        {.name = "a", .max_age = 3600},
        {.name = "a", .same_site = GYRE_WEB_SAME_SITE_NONE, .allows_plain_http = true},
        {.name = "__secure-a", .allows_plain_http = true},
        {.name = "__Host-a", .path = "/p"}};
    for (size_t index = 0; index < COUNT_OF(cookies); index++)
        assert_status(gyre_web_set_cookie(self->retained_exchange, &cookies[index]), -EINVAL);
    assert_true(log_contains(&self->log, "gyre_web_set_cookie: name is \"a=b\""));
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}));
    assert_output(self, OK(0, ""));
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parses_parts_between_preamble_and_epilogue),
        cmocka_unit_test(keeps_content_that_resembles_a_delimiter),
        cmocka_unit_test(finds_a_delimiter_after_near_misses),
        cmocka_unit_test(decodes_the_names_of_browsers_and_older_clients),
        cmocka_unit_test(rejects_malformed_parts),
        cmocka_unit_test(finds_the_boundary),
        cmocka_unit_test(applies_multipart_limits_exactly),
        cmocka_unit_test(parses_queries_as_a_browser_does),
        cmocka_unit_test(returns_only_text_as_text),
        cmocka_unit_test(reads_cookies_from_every_field),
        server_test(sets_cookies_in_order_with_safe_defaults),
        server_test(refuses_cookies_that_a_browser_would_misread),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
