/* Lets nghttp2 allocate from the session's pool. */
#pragma once

#include "http2/session/session.h"

nghttp2_mem gyre__http2_get_allocator(gyre__http2_session *session);

/* Deletes the session's nghttp2 object, and frees all of its memory. */
void gyre__http2_delete_nghttp2(gyre__http2_session *session);
