/* The deadline for the peer's reply to a Ping or a Close. It does not count the time for which that
 * frame waits behind earlier output. Loop only. */
#pragma once

#include <gyre/pipeline.h>

typedef struct gyre__ws_reply_deadline gyre__ws_reply_deadline;

/* Starts a deadline for the frame that is about to be written. `on_timeout` may free it. If output
 * makes no progress for the channel's stall timeout, the channel is aborted instead. Returns 0,
 * -ENOMEM or GYRE_ESHUTDOWN. */
int gyre__ws_reply_deadline_new(gyre_context *context, int64_t timeout,
                                void (*on_timeout)(gyre_context *context),
                                gyre__ws_reply_deadline **deadline);

/* Called on progress of input that must precede the reply. */
void gyre__ws_reply_deadline_restart(gyre__ws_reply_deadline *self);

/* Both ignore NULL. */
void gyre__ws_reply_deadline_add_to_migration(gyre__ws_reply_deadline *self,
                                              gyre_migration *migration);
void gyre__ws_reply_deadline_free(gyre__ws_reply_deadline *self);
