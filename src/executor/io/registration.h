/* A selector operation that the loop keeps in a list, so that it can move the operation to a new
 * selector, or cancel it at termination. For the loop's thread. */
#pragma once

#include "selector/selector.h"
#include "util/list.h"

/* Before starting, zero it and set the callbacks, descriptor, type and interest of `io`. */
typedef struct {
    gyre__io io;
    gyre__list link; /* in `loop->registrations`, or in a list that awaits `on_unregistered` */
} gyre__registration;

static inline bool gyre__registration_is_active(const gyre__registration *registration) {
    return gyre__list_is_linked(&registration->link) && !registration->io.error;
}

int gyre__registration_start(gyre_loop *loop, gyre__registration *registration);

/* On failure the interest is unchanged. If the loop has removed the registration, returns the error
 * of that removal. */
int gyre__registration_set_interest(gyre_loop *loop, gyre__registration *registration,
                                    unsigned interest);

/* `callbacks` may differ from the current callbacks only in `on_readable`. */
void gyre__registration_set_callbacks(gyre_loop *loop, gyre__registration *registration,
                                      const gyre__io_callbacks *callbacks);

/* No callback follows. `registration` need not be active. */
void gyre__registration_stop(gyre_loop *loop, gyre__registration *registration);

/* Starts every registration on `new_selector`, and moves those that fail to `failed`. Runs no
 * callback. Afterwards `loop->selector` can only be closed. */
void gyre__registrations_move(gyre_loop *loop, gyre__selector *new_selector, gyre__list *failed);

/* Empties `failed`, and calls `on_unregistered` for each registration. */
void gyre__registrations_notify(gyre__list *failed);

/* Stops every registration, and calls its `on_unregistered` with -ECANCELED. */
void gyre__registrations_cancel(gyre_loop *loop);
