/* The original settings of every terminal whose mode is changed, for an exit or a fatal signal.
 *
 * Concurrency: any thread. A mutex guards changes to the table. A signal handler cannot take it, so
 * gyre_terminal_restore_all counts itself as a reader, and an entry is reused only after that count
 * has been read as 0. Both sides store and then load, so every atomic operation is sequentially
 * consistent. */
#pragma once

#include <termios.h>

typedef struct gyre__saved_settings gyre__saved_settings;

/* Saves the current settings of `fd`, which must stay open until they are restored. */
[[nodiscard]] int gyre__saved_settings_new(int fd, bool catches_signals,
                                           gyre__saved_settings **saved);

const struct termios *gyre__saved_settings_get(const gyre__saved_settings *saved);

/* Restores the settings, and frees the entry. */
void gyre__saved_settings_restore(gyre__saved_settings *saved);
