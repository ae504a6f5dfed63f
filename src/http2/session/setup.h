#pragma once

#include "http2/session/session.h"

/* Creates `session->nghttp2`, which allocates from the session's pool, and queues the connection
 * preface. Returns 0 or -ENOMEM. */
[[nodiscard]] int gyre__http2_create_nghttp2(gyre__http2_session *session);
