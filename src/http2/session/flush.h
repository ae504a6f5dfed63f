/* Completions of output. A flush waits in its stream until its bytes are framed, then in the
 * session until nghttp2 has sent the heads before it, and then in a receipt: a completion of the
 * channel, which may outlive the session. */
#pragma once

#include "http2/session/stream.h"

/* Moves the flushes whose bytes are framed to the session; if `error` is set, all of them. */
void gyre__http2_release_flushes(gyre__http2_stream *stream, int error);

/* Passes the session's flushes to the channel. If `is_blocked`, the session is also processed once
 * the channel has sent its queue. */
void gyre__http2_write_receipt(gyre__http2_session *session, bool is_blocked);

/* Completes the session's flushes with `error`, and detaches it from its receipt. */
void gyre__http2_fail_flushes(gyre__http2_session *session, int error);
