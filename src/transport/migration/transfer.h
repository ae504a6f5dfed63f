/* Takes a channel out of one loop, and puts it into another. */
#pragma once

#include "transport/migration/migration.h"

/* On the source, under `self->lock`. The selector has no receive or send of the channel. Returns 0,
 * after which the source must not use the channel; or -ENOMEM, with nothing changed. */
[[nodiscard]] int gyre__migration_detach_channel(gyre_migration *self);
