/* The selector on epoll, with an eventfd for wake-ups and a timerfd for deadlines. */
#pragma once

#include "selector/selector.h"

extern const gyre__selector_provider gyre__epoll_provider;

/* Opens a selector without the eventfd and the timerfd, for operations other than streams. It must
 * not be woken, and its waits must not block. */
int gyre__epoll_open_for_polling(const gyre_allocator *allocator, gyre__selector **selector);
