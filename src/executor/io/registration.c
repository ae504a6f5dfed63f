#include "executor/io/registration.h"

#include "executor/loop/loop.h"

static gyre__io *get_io(gyre__list *link) {
    return &GYRE__CONTAINER(link, gyre__registration, link)->io;
}

int gyre__registration_start(gyre_loop *loop, gyre__registration *registration) {
    if (gyre__loop_get_phase(loop) == GYRE__LOOP_CLOSING) return GYRE_ESHUTDOWN;
    int error = loop->selector->methods->start(loop->selector, &registration->io);
    if (error) return error;
    registration->io.error = 0;
    gyre__list_append(&loop->registrations, &registration->link);
    return 0;
}

int gyre__registration_set_interest(gyre_loop *loop, gyre__registration *registration,
                                    unsigned interest) {
    gyre__io *io = &registration->io;
    uint16_t previous_interest = io->interest;
    if (io->error || interest == previous_interest) return io->error;
    io->interest = (uint16_t)interest;
    int error = loop->selector->methods->update(loop->selector, io);
    if (error) io->interest = previous_interest;
    return error == -ENOENT ? -EBADF : error;
}

void gyre__registration_set_callbacks(gyre_loop *loop, gyre__registration *registration,
                                      const gyre__io_callbacks *callbacks) {
    if (registration->io.callbacks == callbacks) return;
    registration->io.callbacks = callbacks;
    /* This fails only for a closed descriptor, which the next change of interest reports. */
    if (gyre__registration_is_active(registration))
        loop->selector->methods->update(loop->selector, &registration->io);
}

void gyre__registration_stop(gyre_loop *loop, gyre__registration *registration) {
    if (gyre__registration_is_active(registration))
        loop->selector->methods->cancel(loop->selector, &registration->io);
    if (gyre__list_is_linked(&registration->link)) gyre__list_remove(&registration->link);
}

void gyre__registrations_move(gyre_loop *loop, gyre__selector *new_selector, gyre__list *failed) {
    gyre__list remaining;
    gyre__list_init(&remaining);
    gyre__list_splice(&remaining, &loop->registrations);
    for (gyre__list *link = nullptr; (link = gyre__list_pop(&remaining));) {
        gyre__io *io = get_io(link);
        /* If the descriptor was closed while registered, its number may refer to another file. */
        bool was_closed = loop->selector->methods->update(loop->selector, io) == -ENOENT;
        io->error = was_closed ? -EBADF : new_selector->methods->start(new_selector, io);
        gyre__list_append(io->error ? failed : &loop->registrations, link);
    }
}

void gyre__registrations_notify(gyre__list *failed) {
    for (gyre__list *link = nullptr; (link = gyre__list_pop(failed));) {
        gyre__io *io = get_io(link);
        io->callbacks->on_unregistered(io, io->error);
    }
}

void gyre__registrations_cancel(gyre_loop *loop) {
    GYRE__LIST_EACH (link, &loop->registrations) {
        loop->selector->methods->cancel(loop->selector, get_io(link));
        get_io(link)->error = -ECANCELED;
    }
    gyre__registrations_notify(&loop->registrations);
}
