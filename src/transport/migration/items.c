#include "transport/migration/items.h"

#include "base/allocator.h"
#include "channel/deadline.h"
#include "channel/output/outbound_buffer.h"
#include "channel/pipeline/context.h"
#include "executor/timer/timer.h"

#include <stdio.h>
#include <string.h>

enum { MIN_ITEM_CAPACITY = 16 };

void gyre__migration_free_items(gyre_migration *self) {
    gyre__free(&self->target->options.allocator, self->items,
               self->item_capacity * sizeof *self->items);
}

static int grow_items(gyre_migration *self) {
    size_t capacity = GYRE__MAX(2 * self->item_capacity, MIN_ITEM_CAPACITY);
    gyre__migration_item *items =
        gyre__allocate(&self->target->options.allocator, capacity * sizeof *items);
    if (!items) return -ENOMEM;
    if (self->items) memcpy(items, self->items, self->item_count * sizeof *items);
    gyre__migration_free_items(self);
    self->items = items;
    self->item_capacity = capacity;
    return 0;
}

static void add_item(gyre_migration *self, gyre__migration_item item) {
    if (!item.object || self->error) return;
    if (self->item_count == self->item_capacity) self->error = grow_items(self);
    if (!self->error) self->items[self->item_count++] = item;
}

void gyre_migration_add_timer(gyre_migration *migration, gyre_timer *timer) {
    add_item(migration, (gyre__migration_item){.kind = GYRE__MIGRATION_TIMER, .object = timer});
}

void gyre_migration_add_deadline(gyre_migration *migration, gyre_deadline *deadline) {
    add_item(migration,
             (gyre__migration_item){.kind = GYRE__MIGRATION_DEADLINE, .object = deadline});
}

void gyre_migration_add_memory(gyre_migration *migration, void *memory, size_t size) {
    add_item(migration, (gyre__migration_item){
                            .kind = GYRE__MIGRATION_MEMORY, .object = memory, .size = size});
}

void gyre_migration_add_hooks(gyre_migration *migration, gyre_context *context,
                              void (*detach)(gyre_context *context),
                              void (*attach)(gyre_context *context)) {
    add_item(migration, (gyre__migration_item){.kind = GYRE__MIGRATION_HOOKS,
                                               .object = context,
                                               .detach = detach,
                                               .attach = attach});
}

static void log_refusal(gyre_context *context, const char *reason) {
    const char *name = context->handler->name;
    char detail[256];
    (void)snprintf(detail, sizeof detail, "handler \"%.100s\" %s", name ? name : "(unnamed)",
                   reason);
    gyre__channel_log(context->channel, "cannot migrate", detail);
}

int gyre__migration_check_support(gyre_channel *channel) {
    const gyre__transport *transport = channel->config->transport;
    if (!transport->can_migrate || !transport->can_migrate(channel)) {
        gyre__channel_log(channel, "cannot migrate",
                          "expected a stream socket, or a datagram socket that has no file and "
                          "belongs to no handover");
        return -ENOTSUP;
    }
    for (gyre_context *context = nullptr; (context = gyre_pipeline_next(channel, context));) {
        if (context->callbacks & GYRE__CALLBACK_MIGRATE) continue;
        log_refusal(context, "has no migrate callback");
        return -ENOTSUP;
    }
    return 0;
}

static int call_handler(gyre_migration *self, gyre_context *context) {
    int error = 0;
    GYRE__ENTER(context, migrate, error = context->handler->migrate(context, self));
    gyre__context_leave(context);
    error = gyre_loop_check_result(gyre_context_loop(context), "migrate", error);
    if (!error) return self->error;
    char reason[64];
    (void)snprintf(reason, sizeof reason, "refused with %s", gyre_errname(error));
    log_refusal(context, reason);
    return error;
}

int gyre__migration_collect_items(gyre_migration *self) {
    gyre_channel *channel = self->channel;
    int error = 0;
    for (gyre_context *context = nullptr;
         !error && (context = gyre__context_find_next(channel, context, GYRE__CALLBACK_MIGRATE));)
        error = call_handler(self, context);
    if (channel->output && channel->output->timeout_kind)
        gyre_migration_add_deadline(self, &channel->output->deadline);
    return error ? error : self->error;
}

void gyre__migration_detach_items(gyre_migration *self) {
    gyre_buffer_pool *pool = gyre__channel_get_pool(self->channel);
    /* The hooks come first, because they may use the other items. */
    for (size_t i = 0; i < self->item_count; i++)
        if (self->items[i].kind == GYRE__MIGRATION_HOOKS && self->items[i].detach)
            self->items[i].detach(self->items[i].object);
    for (size_t i = 0; i < self->item_count; i++) {
        gyre__migration_item *item = &self->items[i];
        if (item->kind == GYRE__MIGRATION_TIMER)
            item->was_active = gyre__timer_detach(item->object);
        else if (item->kind == GYRE__MIGRATION_DEADLINE)
            item->was_active = gyre__deadline_detach(item->object);
        else if (item->kind == GYRE__MIGRATION_MEMORY)
            gyre__block_transfer(pool, self->target->buffers, item->object, item->size);
    }
}

void gyre__migration_attach_items(gyre_migration *self) {
    for (size_t i = 0; i < self->item_count; i++) {
        const gyre__migration_item *item = &self->items[i];
        if (item->kind == GYRE__MIGRATION_TIMER)
            gyre__timer_attach(item->object, self->target, item->was_active);
        else if (item->kind == GYRE__MIGRATION_DEADLINE)
            gyre__deadline_attach(item->object, self->target, item->was_active);
    }
    for (size_t i = 0; i < self->item_count; i++)
        if (self->items[i].kind == GYRE__MIGRATION_HOOKS && self->items[i].attach)
            self->items[i].attach(self->items[i].object);
}
