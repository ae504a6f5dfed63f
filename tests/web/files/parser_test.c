#include "support/test.h"

#include "web/files/conditions.h"
#include "web/files/date.h"
#include "web/files/fingerprint.h"
#include <stdlib.h>

#define DATE "Sun, 06 Nov 1994 08:49:37 GMT"
enum { DATE_SECONDS = 784111777 };

static void parses_dates(void **) {
    static const char *const VALID[] = {DATE, "Sunday, 06-Nov-94 08:49:37 GMT",
                                        "Sun Nov  6 08:49:37 1994"};
    static const char *const INVALID[] = {"",
                                          "Sun, 31 Nov 1994 08:49:37 GMT",
                                          "Sun, 06 Nov 1994 24:00:00 GMT",
                                          "Sun, 06 Nox 1994 08:49:37 GMT",
                                          "Sun, 06 Nov 1994 08:49:37 CET",
                                          (DATE ", " DATE)};
    int64_t seconds, now = 1800000000; /* in 2027 */
    for (size_t index = 0; index < COUNT_OF(VALID); index++) {
        assert_true(
            gyre__web_parse_http_date((gyre_http_text)GYRE_HTTP_TEXT(VALID[index]), now, &seconds));
        assert_int_equal(seconds, DATE_SECONDS);
    }
    for (size_t index = 0; index < COUNT_OF(INVALID); index++)
        assert_false(gyre__web_parse_http_date((gyre_http_text)GYRE_HTTP_TEXT(INVALID[index]), now,
                                               &seconds));
    assert_true(gyre__web_parse_http_date(
        (gyre_http_text)GYRE_HTTP_TEXT("Wednesday, 01-Jan-70 00:00:00 GMT"), now, &seconds));
    assert_int_equal(seconds, 3155760000); /* 2070 */
}

static void parses_ranges(void **) {
    static const struct {
        const char *text;
        int status;
        uint64_t offset, size;
    } CASES[] = {
        {"bytes=0-0", 206, 0, 1},
        {"Bytes=90-", 206, 90, 10},
        {"bytes=-7", 206, 93, 7},
        {"bytes=-700", 206, 0, 100},
        {"bytes=5-99999999999999999999999", 206, 5, 95},
        {"bytes=100-, ,3-4", 206, 3, 2},
        {"bytes=100-", 416, 0, 0},
        {"bytes=-0", 416, 0, 0},
        {"bytes=18446744073709551617-", 416, 0, 0},
        {"bytes=", 200, 0, 0},
        {"bytes=-", 200, 0, 0},
        {"bytes=5-4", 200, 0, 0},
        {"bytes=1-2,x", 200, 0, 0},
        {"lines=1-2", 200, 0, 0},
        {"bytes=0-60,40-", 200, 0, 0},
        {"bytes=-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1", 200, 0, 0},
    };
    for (size_t index = 0; index < COUNT_OF(CASES); index++) {
        gyre__web_ranges ranges;
        assert_int_equal(
            gyre__web_parse_ranges((gyre_http_text)GYRE_HTTP_TEXT(CASES[index].text), 100, &ranges),
            CASES[index].status);
        if (CASES[index].status != 206) continue;
        assert_int_equal(ranges.count, 1);
        assert_int_equal(ranges.items[0].offset, CASES[index].offset);
        assert_int_equal(ranges.items[0].size, CASES[index].size);
    }
}

static int compare_digests(const void *first, const void *second) {
    uint64_t left = *(const uint64_t *)first, right = *(const uint64_t *)second;
    return (left > right) - (left < right);
}

/* Zero bytes are the weakest input of a multiplicative hash. The size covers a block and a tail. */
static void digests_differ_for_sizes_and_for_one_or_two_bits(void **) {
    enum { SIZE = 90, BIT_COUNT = SIZE * 8 };
    static uint64_t digests[SIZE + BIT_COUNT * (BIT_COUNT + 1) / 2];
    size_t count = 0;
    for (size_t size = 0; size < SIZE; size++)
        digests[count++] = gyre__web_digest_part(0, (uint8_t[SIZE]){}, size);
    for (size_t first = 0; first < BIT_COUNT; first++) {
        for (size_t second = first; second < BIT_COUNT; second++) {
            uint8_t bytes[SIZE] = {};
            bytes[first / 8] |= (uint8_t)(1U << first % 8);
            bytes[second / 8] |= (uint8_t)(1U << second % 8);
            digests[count++] = gyre__web_digest_part(0, bytes, SIZE);
        }
    }
    qsort(digests, count, sizeof *digests, compare_digests);
    size_t collision_count = 0;
    for (size_t index = 1; index < count; index++)
        collision_count += digests[index - 1] == digests[index];
    assert_int_equal(collision_count, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parses_dates), cmocka_unit_test(parses_ranges),
        cmocka_unit_test(digests_differ_for_sizes_and_for_one_or_two_bits)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
