/* The state that handlers list in their `migrate` callbacks. */
#pragma once

#include "transport/migration/migration.h"

/* Calls the `migrate` callbacks. Returns 0, -ENOMEM, or a handler's error, which it logs. */
[[nodiscard]] int gyre__migration_collect_items(gyre_migration *self);

/* Returns 0, or -ENOTSUP with a log line if the transport or a handler can never move. */
[[nodiscard]] int gyre__migration_check_support(gyre_channel *channel);

/* On the source, while it is still the channel's loop. */
void gyre__migration_detach_items(gyre_migration *self);

/* On the target, once it is the channel's loop. */
void gyre__migration_attach_items(gyre_migration *self);

void gyre__migration_free_items(gyre_migration *self);
