/* Frames are decoded in place, in the buffer that was read. Only a frame that spans reads is copied
 * into the cumulation (Netty's term for the unconsumed input). After that frame, decoding returns
 * to the read buffer.
 *
 * The pipeline defers `removed` while a callback of the handler runs, so the state stays valid even
 * if a later handler removes the decoder. */
#include "codec/line_scan.h"
#include "util/compiler.h"
#include "util/validator.h"
#include <gyre/deadline.h>
#include <gyre/decoder.h>
#include <gyre/memory_budget.h>
#include <gyre/migration.h>

/* The minimum to append to an incomplete frame of unknown size before `decode` runs again. */
static constexpr size_t MIN_APPEND_SIZE = 128;

/* The cumulation's capacity is at most this multiple of the bytes received. */
static constexpr size_t MAX_RESERVE_FACTOR = 4;

/* From LARGE_FRAME_SIZE on, a frame of unknown size grows by MAX_RESERVE_FACTOR, with at most
 * MAX_UNUSED_CAPACITY bytes unused. */
static constexpr size_t LARGE_FRAME_SIZE = 16 << 10;
static constexpr size_t MAX_UNUSED_CAPACITY = 16 << 20;

static constexpr unsigned MAX_STEPS_PER_YIELD_CHECK = 32;

/* A scan pays off after a line of up to this size, if at least this much input remains. */
static constexpr size_t MAX_SCANNED_LINE_SIZE = 256;

/* Applies to an incomplete frame that receives no input, unless the options set `timeout`. */
static constexpr int64_t STALL_TIMEOUT = GYRE_SECONDS(60);

/* The contents of a gyre_decoder. */
typedef struct [[gnu::may_alias]] {
    gyre_decode_fn decode;
    gyre_buffer *cumulation; /* unconsumed input; NULL, never empty */
    gyre_deadline *deadline; /* allocated only while a frame is incomplete */
    int64_t timeout;         /* for a whole frame; 0 for the default; GYRE_FOREVER for none */
    /* Both are 0 unless `decode` last returned 0. Adjacent, so that one store clears both. */
    uint32_t seen_size, required_size;
    uint32_t max_size;
    uint32_t counted_bytes; /* of `cumulation`, in the memory budget */
    bool is_mid_message;    /* gyre_decoder_input's `midway` */
    bool is_decoding;
    bool scans_lines;              /* see gyre__decoder_enable_line_scan */
    bool is_input_end_pending : 1; /* received, and not yet passed on */
    bool is_stopped : 1;
    bool is_draining : 1;
    bool completed_frame_in_drain : 1;
    bool holds_channel : 1;
    bool is_whole_frame_deadline : 1; /* `deadline` does not restart at each read */
} decoder_state;

static_assert(sizeof(decoder_state) <= sizeof(gyre_decoder),
              "the size of gyre_decoder is part of the ABI");

static bool has_frame_in_progress(const decoder_state *self) {
    return self->cumulation || self->is_mid_message;
}

/* The state of one call of decode_input. */
typedef struct {
    gyre_context *context;
    decoder_state *decoder;
    gyre_buffer *cumulation; /* moved here from `decoder` for the duration of the call */
    int error;
    bool completed_frame;
} decode_call;

/* Not gyre_context_hold, which is left for the handler that embeds the decoder. */
static void set_channel_hold(gyre_context *context, decoder_state *self, bool holds_channel) {
    if (holds_channel == self->holds_channel) return;
    self->holds_channel = holds_channel;
    if (holds_channel)
        gyre_channel_hold(gyre_context_channel(context));
    else
        gyre_channel_unhold(gyre_context_channel(context));
}

static void update_memory_budget(gyre_context *context, decoder_state *self) {
    size_t size = self->cumulation
                      ? gyre_buffer_size(self->cumulation) + gyre_buffer_room(self->cumulation)
                      : 0;
    int64_t change = (int64_t)GYRE__MIN(size, UINT32_MAX) - self->counted_bytes;
    if (change && !gyre_context_count_buffered(context, change))
        self->counted_bytes += (uint32_t)change;
}

static void stop_deadline(gyre_context *context, decoder_state *self) {
    if (!self->deadline) return;
    gyre_deadline_stop(self->deadline);
    gyre_buffer_pool_free(gyre_context_buffers(context), self->deadline, sizeof *self->deadline);
    self->deadline = nullptr;
}

static void start_deadline(decoder_state *self) {
    self->is_whole_frame_deadline = self->timeout != 0;
    /* Fails only when the loop is about to abort the channel. */
    gyre_deadline_start(self->deadline, self->timeout ? self->timeout : STALL_TIMEOUT);
}

/* Stops decoding. Returns the cumulation, which the caller owns, or NULL. */
static gyre_buffer *stop_decoder(gyre_context *context, decoder_state *self) {
    gyre_buffer *cumulation = self->cumulation;
    self->cumulation = nullptr;
    self->is_mid_message = false;
    self->is_stopped = true;
    update_memory_budget(context, self);
    stop_deadline(context, self);
    set_channel_hold(context, self, false);
    return cumulation;
}

static void fail_decoder(gyre_context *context, decoder_state *self, int error) {
    gyre_buffer_release(stop_decoder(context, self));
    gyre_context_fail(context, error);
}

static void on_frame_deadline(void *arg, int status) {
    gyre_context *context = arg;
    decoder_state *self = gyre_context_state(context);
    if (status || self->timeout == GYRE_FOREVER || gyre_context_is_paused(context))
        stop_deadline(context, self);
    else if (self->is_whole_frame_deadline && !self->timeout)
        start_deadline(self); /* `timeout` was reconfigured to the default. */
    else
        fail_decoder(context, self, GYRE_EFRAMETIMEOUT);
}

static void create_deadline(gyre_context *context, decoder_state *self) {
    self->deadline =
        gyre_buffer_pool_allocate(gyre_context_buffers(context), sizeof *self->deadline);
    if (!self->deadline) {
        fail_decoder(context, self, -ENOMEM);
        return;
    }
    gyre_deadline_init(self->deadline, gyre_context_channel(context), on_frame_deadline, context);
    if (self->timeout) gyre_context_watch_pauses(context);
    start_deadline(self);
}

/* Updates the memory budget, the hold on a draining channel and the frame deadline. */
static void update_frame_tracking(gyre_context *context, decoder_state *self,
                                  bool restart_deadline) {
    bool in_progress = has_frame_in_progress(self);
    bool paused = in_progress && gyre_context_is_paused(context);
    update_memory_budget(context, self);
    /* The hold covers one frame; otherwise a peer whose reads never end at a frame boundary would
     * delay the drain until its deadline. During a pause the cumulation may contain complete
     * frames, which must still be delivered. */
    set_channel_hold(context, self,
                     self->is_draining && in_progress &&
                         (paused || !self->completed_frame_in_drain));
    if (!in_progress || paused || self->timeout == GYRE_FOREVER)
        stop_deadline(context, self);
    else if (!self->deadline)
        create_deadline(context, self);
    else if (restart_deadline || !self->timeout || !self->is_whole_frame_deadline)
        start_deadline(self);
}

static bool can_continue(const decode_call *call) {
    return !call->error && gyre_context_can_pass_input(call->context);
}

/* Reading the clock costs as much as several small frames, so the interval between checks grows. */
static bool should_yield(gyre_context *context, unsigned *interval, unsigned *remaining_steps) {
    *remaining_steps = *interval;
    *interval = GYRE__MIN(2 * *interval, MAX_STEPS_PER_YIELD_CHECK);
    return gyre_context_yield(context);
}

static int record_required_size(decoder_state *self, const gyre_decoder_input *input) {
    uint64_t required_size = GYRE__MAX(input->need, input->size + 1);
    if (required_size > self->max_size) return GYRE_EFRAMETOOLARGE;
    self->seen_size = (uint32_t)input->size;
    self->required_size = (uint32_t)required_size;
    return 0;
}

/* Passes on the lines from `offset` on, and leaves any that is not simple to `decode`. Returns the
 * offset of the first unconsumed byte. */
[[gnu::noinline]] static size_t pass_scanned_lines(decode_call *call, gyre_buffer *buffer,
                                                   size_t offset, gyre_buffer **frame,
                                                   unsigned *interval, unsigned *remaining_steps) {
    gyre_context *context = call->context;
    const decoder_state *self = call->decoder;
    const gyre_cursor cursor = gyre_buffer_cursor(buffer);
    uint16_t line_feeds[GYRE__LINE_SCAN_SIZE];
    for (size_t count = 0, base = offset;
         gyre_context_can_pass_input(context) &&
         (count = gyre__find_line_feeds(cursor.next + base, cursor.left - base, line_feeds));
         base = offset) {
        for (size_t i = 0; i < count; i++) {
            size_t end = base + line_feeds[i];
            if (GYRE__UNLIKELY(end - offset >= self->max_size || !self->scans_lines ||
                               !gyre_context_can_pass_input(context)))
                return offset;
            if (!--*remaining_steps && should_yield(context, interval, remaining_steps))
                return offset;
            /* An empty line follows an LF, so the byte before `end` exists and is not a CR. */
            *frame = gyre_buffer_reslice(*frame, buffer, offset,
                                         end - offset - (cursor.next[end - 1] == '\r'));
            if (GYRE__UNLIKELY(!*frame)) {
                call->error = -ENOMEM;
                return offset;
            }
            gyre_context_pass_read(context, *frame);
            offset = end + 1;
        }
    }
    return offset;
}

/* Decodes the frames that start in [offset, start_limit). Returns the offset of the first
 * unconsumed byte. */
static size_t decode_frames(decode_call *call, gyre_buffer *buffer, size_t offset,
                            size_t start_limit, bool is_last) {
    decoder_state *self = call->decoder;
    const gyre_cursor cursor = gyre_cursor_on(gyre_buffer_data(buffer), gyre_buffer_size(buffer));
    gyre_buffer *frame = nullptr; /* reused for each frame, unless a handler retains it */
    gyre_decoder_input input = {
        .buffer = buffer, .state = self, .private_frame = &frame, .midway = self->is_mid_message};
    unsigned interval = 2, remaining_steps = 2; /* the first check follows one step */
    while (offset < start_limit &&
           (GYRE__LIKELY(cursor.left - offset >= self->required_size) || is_last) &&
           GYRE__LIKELY(can_continue(call))) {
        remaining_steps--;
        if (!remaining_steps && should_yield(call->context, &interval, &remaining_steps)) break;
        input.bytes = cursor.next + offset;
        input.size = GYRE__MIN(cursor.left - offset, self->max_size);
        input.seen = GYRE__MIN(self->seen_size, input.size);
        input.ended = is_last && input.size == cursor.left - offset;
        input.offset = offset;
        input.need = 0;
        int consumed = self->decode(call->context, &input);
        if (GYRE__UNLIKELY(consumed <= 0 || (size_t)consumed > input.size)) {
            call->error = consumed > 0   ? -ERANGE
                          : consumed < 0 ? consumed
                                         : record_required_size(self, &input);
            /* Retry only if `decode` has not seen all the input, since it may have raised
             * `max_size`. */
            if (input.size == cursor.left - offset) break;
            continue;
        }
        offset += (size_t)consumed;
        self->seen_size = self->required_size = 0;
        call->completed_frame |= !input.midway;
        if (self->scans_lines && (size_t)consumed <= MAX_SCANNED_LINE_SIZE &&
            start_limit == cursor.left && cursor.left - offset >= MAX_SCANNED_LINE_SIZE)
            offset = pass_scanned_lines(call, buffer, offset, &frame, &interval, &remaining_steps);
    }
    if (frame) gyre_buffer_release(frame);
    self->is_mid_message = input.midway;
    return offset;
}

/* Replaces the cumulation with the bytes of `buffer` from `offset` on. `buffer` may be the
 * cumulation. */
static void replace_cumulation(decode_call *call, gyre_buffer *buffer, size_t offset) {
    size_t size = call->error ? 0 : gyre_buffer_size(buffer) - offset;
    /* A new slice can be appended to even if `buffer` is shared. */
    gyre_buffer *slice = size ? gyre_buffer_slice(buffer, offset, size) : nullptr;
    gyre_buffer_release(call->cumulation);
    call->cumulation = slice ? gyre_buffer_keep(slice) : nullptr;
    gyre_buffer_release(slice);
    if (size && !call->cumulation) call->error = -ENOMEM;
}

static void decode_cumulation(decode_call *call) {
    size_t consumed = decode_frames(call, call->cumulation, 0, gyre_buffer_size(call->cumulation),
                                    call->decoder->is_input_end_pending);
    if (consumed) replace_cumulation(call, call->cumulation, consumed);
}

/* Returns the capacity to reserve before appending `size` bytes to `old_size`, or 0 for the
 * buffer's default growth. Doubling would copy a large frame once or twice more. */
static size_t choose_capacity(const decode_call *call, size_t old_size, size_t size) {
    size_t new_size = old_size + size, required_size = call->decoder->required_size;
    if (required_size > new_size)
        return required_size / MAX_RESERVE_FACTOR <= new_size ? required_size : 0;
    if (new_size < LARGE_FRAME_SIZE || required_size > old_size + 1 ||
        gyre_buffer_room(call->cumulation) >= size)
        return 0;
    return GYRE__MIN(GYRE__MIN(new_size * MAX_RESERVE_FACTOR, new_size + MAX_UNUSED_CAPACITY),
                     call->decoder->max_size);
}

static bool is_memory_budget_half_used() {
    gyre_memory_budget_stats stats;
    gyre_memory_budget_get_stats(&stats);
    return stats.used_bytes > stats.limit_bytes / 2;
}

/* The budget throttles a channel only after it has grown. If many cumulations grew by a large
 * factor at once, they would exceed the limit before being throttled. */
static int grow_cumulation_by_quarter(decode_call *call, size_t old_size, size_t size) {
    size_t new_size = old_size + size, required_size = call->decoder->required_size;
    size_t capacity = required_size > old_size + 1
                          ? GYRE__MAX(GYRE__MIN(new_size + new_size / 4, required_size), new_size)
                          : new_size + new_size / 4;
    gyre_buffer *new_cumulation = gyre_buffer_new(gyre_context_buffers(call->context), capacity);
    if (!new_cumulation) return -ENOMEM;
    int error = gyre_buffer_append(new_cumulation, gyre_buffer_data(call->cumulation), old_size);
    gyre_buffer_release(call->cumulation);
    call->cumulation = new_cumulation;
    return error;
}

static int append_to_cumulation(decode_call *call, size_t old_size, const uint8_t *bytes,
                                size_t size) {
    if (old_size >= LARGE_FRAME_SIZE && is_memory_budget_half_used()) {
        int error = gyre_buffer_room(call->cumulation) < size
                        ? grow_cumulation_by_quarter(call, old_size, size)
                        : 0;
        return error ? error : gyre_buffer_append(call->cumulation, bytes, size);
    }
    size_t capacity = choose_capacity(call, old_size, size);
    uint8_t *extension = nullptr;
    if (capacity > old_size + size && gyre_buffer_room(call->cumulation) < capacity - old_size &&
        !gyre_buffer_extend(call->cumulation, capacity - old_size, &extension))
        gyre_buffer_narrow(call->cumulation, 0, old_size);
    return gyre_buffer_append(call->cumulation, bytes, size);
}

/* Appends from `bytes` to the cumulation until the frames that started in earlier reads are
 * complete. Returns the offset in `bytes` at which decoding continues, or `size` if a frame is
 * still incomplete. */
static size_t complete_spanning_frames(decode_call *call, const uint8_t *bytes, size_t size) {
    size_t copied_size = 0;
    while (call->cumulation && copied_size < size && !call->error) {
        size_t old_size = gyre_buffer_size(call->cumulation),
               required_size = call->decoder->required_size;
        /* With doubling, the bytes copied past the frame's end are at most the frame's size. */
        size_t append_size =
            required_size > old_size + 1 ? required_size - old_size : old_size + MIN_APPEND_SIZE;
        if (append_size >= size - copied_size || !can_continue(call))
            append_size = size - copied_size;
        call->error = append_to_cumulation(call, old_size, bytes + copied_size, append_size);
        size_t earlier_size = old_size - copied_size;
        size_t consumed = old_size + append_size < required_size
                              ? 0
                              : decode_frames(call, call->cumulation, 0, earlier_size, false);
        copied_size += append_size;
        if (consumed >= earlier_size) {
            gyre_buffer_release(call->cumulation);
            call->cumulation = nullptr;
            return consumed - earlier_size;
        }
        if (consumed) replace_cumulation(call, call->cumulation, consumed);
    }
    return copied_size;
}

static void decode_read(decode_call *call, gyre_buffer *data) {
    size_t size = gyre_buffer_size(data);
    size_t offset =
        call->cumulation ? complete_spanning_frames(call, gyre_buffer_data(data), size) : 0;
    if (offset < size) offset = decode_frames(call, data, offset, size, false);
    if (offset < size) replace_cumulation(call, data, offset);
}

static void finish_decode(decode_call *call, bool resumed) {
    decoder_state *self = call->decoder;
    bool at_end = self->is_input_end_pending && can_continue(call);
    if (at_end && has_frame_in_progress(self)) call->error = GYRE_ETRUNCATED;
    if (call->error) {
        fail_decoder(call->context, self, call->error);
    } else if (has_frame_in_progress(self) || self->counted_bytes || self->deadline ||
               self->is_draining) {
        self->completed_frame_in_drain |= self->is_draining && call->completed_frame;
        update_frame_tracking(call->context, self, resumed || call->completed_frame);
    }
    if (!self->is_input_end_pending || !(at_end || self->is_stopped)) return;
    self->is_input_end_pending = false;
    gyre_context_pass_input_ended(call->context);
}

/* Decodes `data`, or only the cumulation if `data` is NULL. */
static void decode_input(gyre_context *context, decoder_state *self, gyre_buffer *data) {
    decode_call call = {.context = context, .decoder = self, .cumulation = self->cumulation};
    self->cumulation = nullptr;
    self->is_decoding = true;
    if (data)
        decode_read(&call, data);
    else if (call.cumulation && !self->is_input_end_pending)
        decode_cumulation(&call);
    while (self->cumulation) {
        gyre_buffer *reentrant_input = self->cumulation;
        self->cumulation = nullptr;
        decode_read(&call, reentrant_input);
        gyre_buffer_release(reentrant_input);
    }
    if (self->is_input_end_pending && call.cumulation) decode_cumulation(&call);
    self->is_decoding = false;
    self->cumulation = call.cumulation;
    finish_decode(&call, !data);
}

/* Delivering a frame made an earlier handler pass on more input. decode_input processes that input
 * after the current buffer. */
static void queue_reentrant_input(gyre_context *context, decoder_state *self, gyre_buffer *data) {
    if (!self->cumulation) self->cumulation = gyre_buffer_new(gyre_context_buffers(context), 0);
    int error =
        gyre_buffer_append(self->cumulation, gyre_buffer_data(data), gyre_buffer_size(data));
    if (error) gyre_channel_abort(gyre_context_channel(context), error);
}

void gyre_decoder_read(gyre_context *context, gyre_buffer *data) {
    decoder_state *self = gyre_context_state(context);
    if (self->is_decoding)
        queue_reentrant_input(context, self, data);
    else if (!self->is_stopped)
        decode_input(context, self, data);
}

void gyre_decoder_resumed(gyre_context *context) {
    decoder_state *self = gyre_context_state(context);
    if (!self->is_decoding) decode_input(context, self, nullptr);
}

void gyre_decoder_input_ended(gyre_context *context) {
    ((decoder_state *)gyre_context_state(context))->is_input_end_pending = true;
    gyre_decoder_resumed(context);
}

void gyre_decoder_drain(gyre_context *context) {
    decoder_state *self = gyre_context_state(context);
    self->is_draining = true;
    update_frame_tracking(context, self, false);
}

void gyre_decoder_removed(gyre_context *context) {
    decoder_state *self = gyre_context_state(context);
    gyre_buffer *cumulation = stop_decoder(context, self);
    if (cumulation) gyre_context_emit(context, gyre_message_of(&gyre_buffer_type, cumulation));
    if (self->is_input_end_pending) gyre_context_pass_input_ended(context);
}

int gyre_decoder_migrate(gyre_context *context, gyre_migration *migration) {
    const decoder_state *self = gyre_context_state(context);
    gyre_migration_add_memory(migration, self->deadline, sizeof *self->deadline);
    gyre_migration_add_deadline(migration, self->deadline);
    return 0;
}

void gyre_decoder_stop(gyre_context *context) {
    gyre_buffer_release(stop_decoder(context, gyre_context_state(context)));
}

bool gyre_decoder_is_idle(gyre_context *context) {
    return !has_frame_in_progress(gyre_context_state(context));
}

int gyre_decoder_pass(gyre_context *context, const gyre_decoder_input *input, size_t offset,
                      size_t size) {
    if (offset > input->size || size > input->size - offset) return -ERANGE;
    gyre_buffer **frame = input->private_frame;
    *frame = gyre_buffer_reslice(*frame, input->buffer, input->offset + offset, size);
    if (!*frame) return -ENOMEM;
    gyre_context_pass_read(context, *frame);
    return 0;
}

void gyre__decoder_enable_line_scan(gyre_context *context) {
    ((decoder_state *)gyre_context_state(context))->scans_lines = gyre__can_scan_lines();
}

int gyre_decoder_configure_sized(gyre_context *context, const gyre_decoder_options *user_options,
                                 size_t size) {
    gyre__validator validator = {.function = "gyre_decoder_configure"};
    gyre_decoder_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    gyre__validate_range(&validator, "the handler's state_size",
                         (int64_t)gyre_context_handler(context)->state_size, sizeof(gyre_decoder),
                         INT64_MAX, ", for its gyre_decoder");
    gyre__validate_not_null(&validator, "decode", options.decode);
    if (options.max_size == GYRE_OFF) options.max_size = INT32_MAX;
    GYRE__RESOLVE_OPTION(&validator, &options, max_size, GYRE_DEFAULT_MAX_FRAME, 1, INT32_MAX);
    if (options.timeout) GYRE__RESOLVE_LIMIT(&validator, &options, timeout, 0);
    int error = gyre__validator_report(&validator, gyre_context_loop(context));
    if (error) return error;
    decoder_state *self = gyre_context_state(context);
    if (!self->decode) self->is_draining = gyre_channel_is_draining(gyre_context_channel(context));
    if (self->decode != options.decode) self->seen_size = self->required_size = 0;
    self->decode = options.decode;
    self->scans_lines = false;
    self->max_size = (uint32_t)options.max_size;
    self->timeout = options.timeout;
    return 0;
}
