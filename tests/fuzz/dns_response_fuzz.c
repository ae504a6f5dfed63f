#include "fuzz.h"

#include "dns/response.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const ns_type types[] = {ns_t_a, ns_t_aaaa, ns_t_ptr};
    gyre_cursor input = gyre_cursor_on(bytes, size);
    ns_type type = types[fuzz_read_byte(&input) % 3];
    gyre__dns_record_set *records = nullptr;
    if (input.error || gyre__dns_parse_response(input.next, input.left, type, &records)) return 0;
    fuzz_assert(records->ttl >= 0 && records->ttl <= GYRE_SECONDS(INT32_MAX), "the TTL is valid");
    fuzz_assert(records->record_count * NS_RRFIXEDSZ < size, "each record is in the packet");
    fuzz_assert(!records->is_nxdomain || !records->record_count, "NXDOMAIN has no records");
    fuzz_assert(!strpbrk(records->name, " \r\n"), "the name is printable");
    gyre__dns_record_set_release(records);
    return 0;
}
