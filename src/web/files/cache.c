/* An entry replaces the system calls of a lookup with one stat of the full path. That stat is not
 * confined to the root, but it only confirms that the path still leads to the bytes that a confined
 * lookup has read. Requests for a file in demand wait until the loop has read its other input, and
 * share one stat, which is then later than the arrival of each. */
#include "web/files/cache.h"

#include "util/compiler.h"
#include "util/list.h"
#include <gyre/loop.h>
#include <gyre/services.h>
#include <gyre/timer.h>
#include <string.h>

/* So short that the kernel still caches the path, and stat does not block. It also bounds the delay
 * of what stat cannot see: a new variant, or a store through a mapping on tmpfs. */
static constexpr int64_t ENTRY_LIFETIME = GYRE_MS(100);
/* Longer, since a snapshot is expensive to renew. */
static constexpr int64_t SNAPSHOT_LIFETIME = GYRE_SECONDS(1);
/* About one turn of a busy loop. */
static constexpr int64_t MAX_SHARED_CHECK_INTERVAL = GYRE_MS(1);
static constexpr size_t MAX_CACHE_SIZE = 4 << 20;
static constexpr size_t SLOT_COUNT = 1024;

typedef struct {
    gyre__list node;
    size_t allocated_size, slot_index;
    int64_t expiry_time, check_time;
    uint64_t checked_sequence_number; /* the last that had been issued at the last check */
    uint64_t files_id;
    gyre__web_accepted_codings accepted_codings;
    gyre__web_file file;
    const char *path, *variant_path; /* in `full_path`, and after it */
    char full_path[];
} cache_entry;

typedef struct {
    gyre_buffer_pool *buffers;
    gyre__list entries, snapshot_entries; /* oldest first */
    gyre_timer timer; /* removes the snapshots, whose capacity all loops share */
    size_t size;      /* without snapshots */
    uint64_t sequence_number;
    cache_entry *slots[SLOT_COUNT]; /* A collision evicts, so no lookup searches. */
} file_cache;

static const char ATTACHMENT_KEY = 0;

static size_t get_slot_index(const gyre_web_files *files, const gyre__web_file_query *query) {
    static constexpr uint64_t MULTIPLIER = 0x9e3779b97f4a7c15;
    uint64_t hash;
    static_assert(sizeof hash == sizeof query->accepted_codings.weights);
    memcpy(&hash, query->accepted_codings.weights, sizeof hash);
    hash = hash * MULTIPLIER + files->id;
    for (const char *byte = query->path; *byte; byte++) hash = (hash ^ (uint8_t)*byte) * MULTIPLIER;
    return (hash >> 40) % SLOT_COUNT;
}

static size_t get_entry_size(const cache_entry *entry) {
    return entry->allocated_size + (entry->file.content ? entry->file.version.size : 0);
}

static void remove_entry(file_cache *self, cache_entry *entry) {
    self->slots[entry->slot_index] = nullptr;
    self->size -= get_entry_size(entry);
    gyre__list_remove(&entry->node);
    gyre__web_close_file(&entry->file);
    gyre_buffer_pool_free(self->buffers, entry, entry->allocated_size);
}

/* Removes the entries that have expired by `now`, and those above the size limit. */
static void evict_entries(file_cache *self, int64_t now) {
    while (!gyre__list_is_empty(&self->entries)) {
        cache_entry *oldest = GYRE__CONTAINER(self->entries.next, cache_entry, node);
        if (oldest->expiry_time > now && self->size <= MAX_CACHE_SIZE) return;
        remove_entry(self, oldest);
    }
}

/* Removes the snapshots that have expired by `now`, and starts the timer for the next. */
static void evict_snapshots(file_cache *self, int64_t now) {
    while (!gyre__list_is_empty(&self->snapshot_entries)) {
        cache_entry *oldest = GYRE__CONTAINER(self->snapshot_entries.next, cache_entry, node);
        if (oldest->expiry_time > now && !gyre_timer_start_at(&self->timer, oldest->expiry_time))
            return;
        remove_entry(self, oldest);
    }
}

static void handle_timer(void *cache, int status) {
    evict_snapshots(cache, status ? INT64_MAX : gyre_loop_now(gyre_loop_current()));
}

static void destroy_cache(void *cache) {
    file_cache *self = cache;
    evict_snapshots(self, INT64_MAX);
    evict_entries(self, INT64_MAX);
    gyre_buffer_pool_free(self->buffers, self, sizeof *self);
}

static file_cache *create_cache(gyre_loop *loop) {
    gyre_buffer_pool *buffers = gyre_loop_buffers(loop);
    file_cache *self = gyre_buffer_pool_allocate(buffers, sizeof *self);
    if (!self) return nullptr;
    *self = (file_cache){.buffers = buffers};
    gyre__list_init(&self->entries);
    gyre__list_init(&self->snapshot_entries);
    gyre_timer_init(&self->timer, loop, handle_timer, self);
    if (!gyre_loop_add_attachment(loop, &ATTACHMENT_KEY, self, destroy_cache)) return self;
    destroy_cache(self);
    return nullptr;
}

static bool has_version(const char *path, const gyre__web_file_version *expected) {
    struct stat status;
    if (stat(path, &status)) return false;
    gyre__web_file_version version = gyre__web_get_file_version(&status);
    return memcmp(&version, expected, sizeof version) == 0;
}

static bool is_unchanged(const cache_entry *entry) {
    return has_version(entry->full_path, &entry->file.original_version) &&
           (!entry->file.coding || has_version(entry->variant_path, &entry->file.version));
}

static cache_entry *find_entry(const file_cache *self, const gyre_web_files *files,
                               const gyre__web_file_query *query) {
    cache_entry *entry = self ? self->slots[get_slot_index(files, query)] : nullptr;
    return entry && entry->files_id == files->id && strcmp(entry->path, query->path) == 0 &&
                   memcmp(entry->accepted_codings.weights, query->accepted_codings.weights,
                          sizeof query->accepted_codings.weights) == 0
               ? entry
               : nullptr;
}

uint64_t gyre__web_join_file_check(gyre_loop *loop, const gyre_web_files *files,
                                   const gyre__web_file_query *query) {
    if (files->max_staleness) return 0;
    file_cache *self = gyre_loop_get_attachment(loop, &ATTACHMENT_KEY);
    const cache_entry *entry = find_entry(self, files, query);
    return entry && gyre_loop_now(loop) - entry->check_time < MAX_SHARED_CHECK_INTERVAL
               ? ++self->sequence_number
               : 0;
}

bool gyre__web_find_cached_file(gyre_loop *loop, const gyre_web_files *files,
                                const gyre__web_file_query *query, uint64_t sequence_number,
                                gyre__web_file *file) {
    file_cache *self = gyre_loop_get_attachment(loop, &ATTACHMENT_KEY);
    cache_entry *entry = find_entry(self, files, query);
    if (!entry) return false;
    int64_t now = gyre_loop_now(loop);
    bool needs_check = (!files->max_staleness || entry->file.snapshot) &&
                       (!sequence_number || entry->checked_sequence_number < sequence_number);
    if (now >= entry->expiry_time || (needs_check && !is_unchanged(entry))) {
        remove_entry(self, entry);
        return false;
    }
    if (needs_check) {
        entry->checked_sequence_number = self->sequence_number;
        entry->check_time = now;
    }
    *file = entry->file;
    gyre__web_retain_file(file);
    return true;
}

void gyre__web_cache_file(gyre_loop *loop, const gyre_web_files *files,
                          const gyre__web_file_query *query, const gyre__web_file *file) {
    if (!file->is_cacheable) return;
    file_cache *self = gyre_loop_get_attachment(loop, &ATTACHMENT_KEY);
    if (!self) self = create_cache(loop);
    if (!self) return;
    const char *suffix = gyre__web_get_variant_suffix(file->coding);
    size_t path_size = strlen(files->root) + sizeof "/" + strlen(query->path);
    size_t size = sizeof(cache_entry) + path_size + (file->coding ? path_size + strlen(suffix) : 0);
    cache_entry *entry = gyre_buffer_pool_allocate(self->buffers, size);
    if (!entry) return;
    int64_t now = gyre_loop_now(loop);
    int64_t lifetime = files->max_staleness ? files->max_staleness : ENTRY_LIFETIME;
    if (file->snapshot) lifetime = SNAPSHOT_LIFETIME;
    *entry = (cache_entry){.allocated_size = size,
                           .slot_index = get_slot_index(files, query),
                           .expiry_time = gyre_time_after(now, lifetime),
                           .check_time = now,
                           .files_id = files->id,
                           .accepted_codings = query->accepted_codings,
                           .file = *file,
                           .variant_path = entry->full_path + path_size};
    char *path = stpcpy(stpcpy(entry->full_path, files->root), "/");
    stpcpy(path, query->path);
    entry->path = path;
    if (file->coding)
        stpcpy(mempcpy(entry->full_path + path_size, entry->full_path, path_size - 1), suffix);
    gyre__web_retain_file(file);
    if (self->slots[entry->slot_index]) remove_entry(self, self->slots[entry->slot_index]);
    self->slots[entry->slot_index] = entry;
    self->size += get_entry_size(entry);
    gyre__list_append(file->snapshot ? &self->snapshot_entries : &self->entries, &entry->node);
    if (file->snapshot) evict_snapshots(self, now);
    evict_entries(self, now);
}
