/* The proxy's scanners for WebSocket frames and events. Neither may depend on how the input is
 * split. */
#include "fuzz.h"
#include "web/proxy/event_scanner.h"
#include "web/proxy/tunnel.h"

static void check_event_scanner(const uint8_t *bytes, size_t size) {
    gyre__web_event_scanner whole = {}, bytewise = {};
    size_t boundary_offset = 0;
    for (size_t offset = 0; offset < size; offset++)
        if (gyre__web_scan_events(&bytewise, bytes + offset, 1)) boundary_offset = offset + 1;
    fuzz_assert(gyre__web_scan_events(&whole, bytes, size) == boundary_offset &&
                    gyre__web_is_between_events(&whole) == gyre__web_is_between_events(&bytewise),
                "the last event boundary does not depend on the splits");
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    check_event_scanner(bytes, size);
    gyre__web_frame_scanner whole = {}, bytewise = {};
    for (size_t offset = 0; offset < size;) {
        size_t consumed = gyre__web_scan_frame(&whole, bytes + offset, size - offset);
        fuzz_assert(consumed && consumed <= size - offset, "the scanner advances within its input");
        while (consumed--) {
            gyre__web_scan_frame(&bytewise, bytes + offset++, 1);
            fuzz_assert(gyre__web_is_between_frames(&bytewise) ==
                            (!consumed && gyre__web_is_between_frames(&whole)),
                        "the frame boundaries do not depend on the splits");
        }
    }
    return 0;
}
