/* gyre_pool: worker threads for blocking jobs.
 *
 * Concurrency: `lock` guards the fields after it, and the list links of every job. No callback runs
 * and no future completes while it is held.
 *
 * Wake-ups are chained: unlock_pool signals one sleeping worker if a job is ready and no worker is
 * spinning or already signalled. That worker takes a job and unlocks, which may signal the next.
 *
 * Of the jobs with one key, only the oldest is active, which means ready or running. The others are
 * in its `blocked_jobs`, and the first of those becomes active when it ends. */
#include "executor/thread_pool/thread_pool.h"

#include "base/hash_table.h"
#include "base/sync.h"
#include "executor/future/free_list.h"
#include "executor/loop/completion_queue.h"
#include "executor/shutdown/hold.h"
#include "util/refcount.h"

enum { THREADS_PER_CPU = 4, MAX_THREADS = 4096, DEFAULT_QUEUE_LIMIT = 1 << 16 };

/* A job's listener often submits the next job within this time, which then needs no wake-up. After
 * a spin that finds no job, workers skip the next spins, with exponential backoff: the loop may
 * need the same CPU. */
static constexpr int64_t MAX_SPIN_TIME = GYRE_US(10);
enum { MAX_SKIPPED_SPINS = 64 };

typedef struct {
    gyre_future future;
    gyre_pool *pool;
    gyre_call_fn fn;
    void *arg;
    bool has_key, is_active;
    gyre__hash_entry key_entry;
    gyre__list waiting_link; /* in `waiting_jobs`, until the job starts or is cancelled */
    gyre__list queue_link;   /* meanwhile in `ready_jobs`, or in the active job's `blocked_jobs` */
    gyre__list blocked_jobs;
} pool_job;

struct gyre_pool {
    gyre_allocator allocator;
    gyre__thread_options thread_options;
    sigset_t creator_signal_mask;
    unsigned fork_generation;
    gyre__log log;
    size_t max_threads, queue_limit;
    bool can_spin;
    const gyre_loop *owner;  /* see gyre__pool_set_owner */
    gyre__refcount refcount; /* the owner, each weak reference, and each job's future */

    pthread_mutex_t lock;
    pthread_cond_t job_available;
    atomic_bool has_ready_job; /* relaxed: a hint to the spinning worker, which then takes `lock` */
    gyre__list waiting_jobs, ready_jobs;
    gyre_pool_cleanup *cleanups; /* a stack; each counts in `active_job_count` */
    gyre__hash_table active_jobs_by_key;
    size_t waiting_job_count, active_job_count, thread_count, sleeping_thread_count;
    int64_t spin_backoff, spins_to_skip;
    bool has_spinning_thread;
    bool is_signal_pending; /* no worker has woken since the last signal */
    bool is_closed, is_cancelling;
    pthread_t threads[];
};

static size_t get_pool_size(size_t max_threads) {
    return sizeof(gyre_pool) + max_threads * sizeof(pthread_t);
}

static int check_fork(const gyre_pool *pool) {
    return gyre__is_inherited(pool->fork_generation) ? gyre__report_use_after_fork(&pool->log) : 0;
}

static void release_pool(gyre_pool *pool) {
    if (!gyre__refcount_decrement(&pool->refcount)) return;
    gyre__hash_table_destroy(&pool->active_jobs_by_key, &pool->allocator);
    pthread_cond_destroy(&pool->job_available);
    pthread_mutex_destroy(&pool->lock);
    gyre__free(&pool->allocator, pool, get_pool_size(pool->max_threads));
}

/* With `lock` held. */
static bool has_work(const gyre_pool *pool) {
    return !gyre__list_is_empty(&pool->ready_jobs) || pool->cleanups;
}

/* Accesses `pool` after unlocking it, so the caller must keep `pool` alive. */
static void unlock_pool(gyre_pool *pool) {
    bool has_ready_job = has_work(pool);
    bool should_signal = has_ready_job && pool->sleeping_thread_count && !pool->is_signal_pending &&
                         !pool->has_spinning_thread;
    pool->is_signal_pending |= should_signal;
    atomic_store_explicit(&pool->has_ready_job, has_ready_job, memory_order_relaxed);
    pthread_mutex_unlock(&pool->lock);
    if (should_signal) gyre__os->pthread_cond_signal(&pool->job_available);
}

/* The functions from here to wait_for_work are called, and return, with `lock` held. */

static void activate_job(gyre_pool *pool, pool_job *job) {
    job->is_active = true;
    if (job->has_key) gyre__hash_table_insert(&pool->active_jobs_by_key, &job->key_entry);
    gyre__list_append(&pool->ready_jobs, &job->queue_link);
    pool->active_job_count++;
}

/* Activates the next job with the key of `job`, which has ended or been cancelled. */
static void release_key(gyre_pool *pool, pool_job *job) {
    gyre__hash_table_remove(&pool->active_jobs_by_key, &job->key_entry);
    gyre__list *link = gyre__list_pop(&job->blocked_jobs);
    if (!link) return;
    pool_job *next_job = GYRE__CONTAINER(link, pool_job, queue_link);
    gyre__list_splice(&next_job->blocked_jobs, &job->blocked_jobs);
    activate_job(pool, next_job);
}

/* The caller takes over the queue's reference to `job`. */
static void dequeue_job(gyre_pool *pool, pool_job *job) {
    gyre__list_remove(&job->waiting_link);
    gyre__list_remove(&job->queue_link);
    pool->waiting_job_count--;
}

static void dequeue_cancelled_job(gyre_pool *pool, pool_job *job) {
    dequeue_job(pool, job);
    if (!job->is_active) return;
    pool->active_job_count--;
    if (job->has_key) release_key(pool, job);
}

static void close_pool(gyre_pool *pool) {
    pool->is_closed = true;
    gyre__os->pthread_cond_broadcast(&pool->job_available);
}

static void spin_for_job(gyre_pool *pool) {
    if (pool->spins_to_skip) {
        pool->spins_to_skip--;
        return;
    }
    pool->has_spinning_thread = true;
    unlock_pool(pool);
    bool is_locked = false;
    for (int64_t deadline = gyre_now() + MAX_SPIN_TIME; !is_locked && gyre_now() < deadline;) {
        gyre__cpu_relax();
        /* The submitter may still hold `lock`, and pthread_mutex_lock would then sleep. */
        is_locked = atomic_load_explicit(&pool->has_ready_job, memory_order_relaxed) &&
                    pthread_mutex_trylock(&pool->lock) == 0;
    }
    if (!is_locked) pthread_mutex_lock(&pool->lock);
    pool->has_spinning_thread = false;
    pool->spin_backoff =
        is_locked ? 0 : gyre__next_backoff(pool->spin_backoff, 1, MAX_SKIPPED_SPINS);
    pool->spins_to_skip = pool->spin_backoff;
}

/* Returns false if the worker should exit. Jobs that are still blocked on a key are then left to
 * the worker that runs the key's active job. */
static bool wait_for_work(gyre_pool *pool) {
    if (!has_work(pool) && !pool->is_closed && pool->can_spin && !pool->has_spinning_thread)
        spin_for_job(pool);
    while (!has_work(pool) && !pool->is_closed) {
        pool->sleeping_thread_count++;
        gyre__os->pthread_cond_wait(&pool->job_available, &pool->lock);
        pool->sleeping_thread_count--;
        pool->is_signal_pending = false;
    }
    return pool->cleanups || (has_work(pool) && !pool->is_cancelling);
}

/* This and run_next_job are called with `lock` held, and release it. */
static void run_next_cleanup(gyre_pool *pool) {
    gyre_pool_cleanup cleanup = *pool->cleanups;
    pool->cleanups = cleanup.private_next;
    unlock_pool(pool);
    cleanup.private_fn(cleanup.private_arg);
}

static void run_next_job(gyre_pool *pool) {
    pool_job *job = GYRE__CONTAINER(pool->ready_jobs.next, pool_job, queue_link);
    dequeue_job(pool, job);
    unlock_pool(pool);
    gyre__this_thread.job = job;
    gyre__future_run_call(&job->future, job->fn, job->arg);
    gyre__this_thread.job = nullptr;
    if (job->has_key) {
        pthread_mutex_lock(&pool->lock);
        release_key(pool, job);
        unlock_pool(pool);
    }
    /* Before this worker takes another job, which a slow value destructor would delay. */
    gyre_future_release(&job->future);
}

static void *run_worker(void *arg) {
    gyre_pool *pool = arg;
    gyre__this_thread.pool = pool;
    gyre__this_thread.pool_owner = pool->owner;
    gyre__thread_set_name(pool->log.name);
    gyre__thread_set_signal_mask(&pool->creator_signal_mask);
    pthread_mutex_lock(&pool->lock);
    while (wait_for_work(pool)) {
        if (pool->cleanups)
            run_next_cleanup(pool);
        else
            run_next_job(pool);
        pthread_mutex_lock(&pool->lock);
        pool->active_job_count--;
    }
    unlock_pool(pool);
    return nullptr;
}

/* With `lock` held. Fails only if the pool would have no thread at all. */
static int start_worker_if_needed(gyre_pool *pool) {
    if (pool->active_job_count < pool->thread_count || pool->thread_count == pool->max_threads)
        return 0;
    int error = gyre__thread_start(&pool->thread_options, run_worker, pool,
                                   &pool->threads[pool->thread_count]);
    if (!error) pool->thread_count++;
    return pool->thread_count ? 0 : error;
}

/* With `lock` held. */
static int enqueue_job(gyre_pool *pool, pool_job *job) {
    if (pool->is_closed) return GYRE_ESHUTDOWN;
    if (pool->waiting_job_count >= pool->queue_limit) return GYRE_EQUEUEFULL;
    gyre__hash_table *table = &pool->active_jobs_by_key;
    gyre__hash_entry *active =
        job->has_key ? gyre__hash_table_find(table, job->key_entry.key) : nullptr;
    if (active) {
        gyre__list_append(&GYRE__CONTAINER(active, pool_job, key_entry)->blocked_jobs,
                          &job->queue_link);
    } else {
        int error = job->has_key ? gyre__hash_table_reserve(table, &pool->allocator) : 0;
        if (!error) error = start_worker_if_needed(pool);
        if (error) return error;
        activate_job(pool, job);
    }
    gyre__list_append(&pool->waiting_jobs, &job->waiting_link);
    pool->waiting_job_count++;
    gyre__active_request_begin(job->future.loop);
    return 0;
}

static void dispose_job(gyre_future *future) {
    release_pool(GYRE__CONTAINER(future, pool_job, future)->pool);
    gyre__future_recycle(future);
}

/* Dequeues the job at once, so that it stops counting against `queue_limit`. */
static void on_job_cancel(gyre_future *future) {
    pool_job *job = GYRE__CONTAINER(future, pool_job, future);
    pthread_mutex_lock(&job->pool->lock);
    bool is_waiting = gyre__list_is_linked(&job->waiting_link);
    if (is_waiting) dequeue_cancelled_job(job->pool, job);
    unlock_pool(job->pool);
    if (is_waiting) gyre_future_release(future);
}

static void on_job_complete(gyre_future *future) {
    gyre__active_request_end(future->loop);
}

static bool job_needs_this_thread(const gyre_future *future) {
    const pool_job *job = GYRE__CONTAINER(future, const pool_job, future);
    const pool_job *running_job = gyre__this_thread.job;
    if (!running_job || running_job->pool != job->pool) return false;
    return running_job == job || job->pool->max_threads == 1 ||
           (running_job->has_key && job->has_key &&
            running_job->key_entry.key == job->key_entry.key);
}

/* `key` is NULL for a job without a key. */
static int submit_job(gyre_pool *pool, gyre_loop *loop, const uint64_t *key, gyre_call_fn fn,
                      void *arg, gyre_future **future) {
    static const gyre__future_vtable vtable = {.dispose = dispose_job,
                                               .on_cancel = on_job_cancel,
                                               .on_complete = on_job_complete,
                                               .needs_this_thread = job_needs_this_thread,
                                               .size = sizeof(pool_job),
                                               .free_list = GYRE__FREE_LIST_JOB};
    if (!fn) return -EINVAL;
    if (check_fork(pool)) return GYRE_EFORKED;
    if (!loop) loop = gyre_loop_current();
    if (!loop) {
        gyre__log_write(&pool->log, GYRE_LOG_ERROR,
                        "gyre_pool_submit%s: loop is NULL, and the calling thread runs no loop",
                        key ? "_keyed" : "");
        return -EINVAL;
    }
    int error = gyre__loop_ensure_started(loop, GYRE__LOOP_CLOSING);
    if (!error) error = gyre__check_listener_limit(loop);
    if (error) return error;
    /* One reference for the caller, and one for the queue. */
    pool_job *job = gyre__future_new_cached(loop, &vtable, 2 * GYRE__FUTURE_REFERENCE);
    if (!job) return -ENOMEM;
    gyre__refcount_increment(&pool->refcount);
    job->pool = pool;
    job->fn = fn;
    job->arg = arg;
    job->has_key = key != nullptr;
    job->is_active = false;
    job->key_entry.key = key ? *key : 0;
    gyre__list_init(&job->blocked_jobs);

    pthread_mutex_lock(&pool->lock);
    error = enqueue_job(pool, job);
    unlock_pool(pool);
    if (error)
        dispose_job(&job->future);
    else
        gyre__future_return_or_release(&job->future, future);
    return error;
}

int gyre_pool_submit(gyre_pool *pool, gyre_loop *loop, gyre_call_fn fn, void *arg,
                     gyre_future **future) {
    return submit_job(pool, loop, nullptr, fn, arg, future);
}

int gyre_pool_submit_keyed(gyre_pool *pool, gyre_loop *loop, uint64_t key, gyre_call_fn fn,
                           void *arg, gyre_future **future) {
    return submit_job(pool, loop, &key, fn, arg, future);
}

gyre_pool *gyre_pool_retain_weak(gyre_pool *pool) {
    gyre__refcount_increment(&pool->refcount);
    return pool;
}

void gyre_pool_release_weak(gyre_pool *pool) {
    if (pool) release_pool(pool);
}

static bool enqueue_cleanup(gyre_pool *pool, gyre_pool_cleanup *cleanup) {
    gyre_pool_retain_weak(pool); /* The cleanup may release the caller's reference. */
    pthread_mutex_lock(&pool->lock);
    bool is_accepted = !pool->is_closed && !start_worker_if_needed(pool);
    if (is_accepted) {
        cleanup->private_next = pool->cleanups;
        pool->cleanups = cleanup;
        pool->active_job_count++;
    }
    unlock_pool(pool);
    release_pool(pool);
    return is_accepted;
}

void gyre_pool_submit_cleanup(gyre_pool *pool, gyre_pool_cleanup *storage, void (*fn)(void *arg),
                              void *arg) {
    *storage = (gyre_pool_cleanup){.private_fn = fn, .private_arg = arg};
    if (check_fork(pool) || !enqueue_cleanup(pool, storage)) fn(arg);
}

int gyre_pool_new_sized(const gyre_pool_options *user_options, size_t size, gyre_pool **output) {
    gyre__validator validator = {.function = "gyre_pool_new"};
    gyre_pool_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    const char *name = options.name ? options.name : "gyre-pool";
    gyre__thread_options thread_options = {.factory = options.thread_factory,
                                           .stack_size = options.stack_size};
    GYRE__RESOLVE_OPTION(&validator, &options, threads, 0, 1, MAX_THREADS);
    GYRE__RESOLVE_LIMIT(&validator, &options, queue_limit, DEFAULT_QUEUE_LIMIT);
    gyre__validate_allocator(&validator, &options.allocator);
    gyre__validate_thread_options(&validator, &thread_options);
    int error = gyre__validator_report_to_logger(&validator, options.logger, name);
    if (!error) error = gyre__register_fork_handler();
    if (error) return error;

    if (!options.threads) options.threads = THREADS_PER_CPU * gyre__count_usable_cpus();
    gyre_pool *pool = gyre__allocate_zeroed(&options.allocator, get_pool_size(options.threads));
    if (!pool) return -ENOMEM;
    pool->allocator = options.allocator;
    pool->thread_options = thread_options;
    gyre__thread_get_signal_mask(&pool->creator_signal_mask);
    pool->fork_generation = gyre__fork_generation;
    gyre__log_init(&pool->log, options.logger, name);
    pool->max_threads = options.threads;
    pool->queue_limit = (size_t)options.queue_limit;
    pool->can_spin = gyre__can_spin();
    gyre__refcount_init(&pool->refcount, 1);
    pthread_mutex_init(&pool->lock, nullptr);
    pthread_cond_init(&pool->job_available, nullptr);
    gyre__list_init(&pool->waiting_jobs);
    gyre__list_init(&pool->ready_jobs);
    *output = pool;
    return 0;
}

void gyre__pool_set_owner(gyre_pool *pool, const gyre_loop *owner) {
    pool->owner = owner;
}

bool gyre__pool_is_busy(gyre_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    bool is_busy = pool->active_job_count;
    unlock_pool(pool);
    return is_busy;
}

void gyre_pool_shutdown_now(gyre_pool *pool) {
    if (check_fork(pool)) return;
    gyre__refcount_increment(&pool->refcount); /* A cancelled job's listener may free the pool. */
    pthread_mutex_lock(&pool->lock);
    pool->is_cancelling = true;
    close_pool(pool);
    size_t cancelled_count = pool->waiting_job_count;
    while (!gyre__list_is_empty(&pool->waiting_jobs)) {
        pool_job *job = GYRE__CONTAINER(pool->waiting_jobs.next, pool_job, waiting_link);
        dequeue_cancelled_job(pool, job);
        unlock_pool(pool);
        gyre_future_cancel(&job->future);
        gyre_future_release(&job->future);
        pthread_mutex_lock(&pool->lock);
    }
    unlock_pool(pool);
    if (cancelled_count)
        gyre__log_write(&pool->log, GYRE_LOG_WARNING, "shutdown cancelled %zu waiting %s",
                        cancelled_count, cancelled_count == 1 ? "job" : "jobs");
    release_pool(pool);
}

int gyre_pool_free(gyre_pool *pool) {
    if (!pool) return 0;
    if (check_fork(pool)) return GYRE_EFORKED;
    if (gyre__this_thread.pool == pool) return -EDEADLK;
    pthread_mutex_lock(&pool->lock);
    close_pool(pool);
    unlock_pool(pool);
    for (size_t i = 0; i < pool->thread_count; i++)
        gyre__os->pthread_join(pool->threads[i], nullptr);
    release_pool(pool);
    return 0;
}
