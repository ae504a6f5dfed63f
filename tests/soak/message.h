/* The soak test's messages: a header and a body, covered by one CRC-32. A server checks and echoes
 * each message, and the client checks it again. */
#pragma once

#include "soak/operations.h"
#include "util/math.h"
#include <string.h>

/* How a message is written. A session uses one mode in each direction, which keeps its messages in
 * order. */
typedef enum { FROM_CALLBACK, WITH_COMPLETION, FROM_POOL, FROM_TIMER, WRITE_MODE_COUNT } write_mode;

typedef struct {
    uint32_t checksum; /* of all bytes after this field */
    uint32_t session_id, sequence;
    uint16_t reply_mode;     /* the write_mode of the reply */
    uint16_t requests_reset; /* asks the server to reset instead of replying */
} message_header;

enum { MAX_BODY_SIZE = 512 << 10 };

extern uint8_t soak_payload_pool[2 * MAX_BODY_SIZE];

void soak_fill_payload_pool(uint64_t *random_state);

/* Most bodies are small. A few are large enough to need many reads and to fill the socket
 * buffer. */
gyre_buffer *soak_create_message(gyre_loop *loop, message_header header, size_t max_body_size,
                                 uint64_t *random_state);

message_header soak_check_message(const void *bytes, size_t size, const char *receiver);
