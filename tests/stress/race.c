#include "stress/race.h"

#include <sched.h>

enum { MAX_RACE_THREADS = 8 };

typedef struct {
    race_fn function;
    void *arg;
    atomic_size_t *unstarted_count;
    uint64_t start_delay;
    pthread_t thread;
} race_thread;

static void *run_thread(void *arg) {
    race_thread *self = arg;
    --*self->unstarted_count;
    while (*self->unstarted_count) sched_yield();
    for (volatile uint64_t i = 0; i < self->start_delay; i++) continue;
    self->function(self->arg);
    return nullptr;
}

void race_run(const race_fn *functions, size_t function_count, void *arg) {
    static uint64_t seed = 1;
    race_thread threads[MAX_RACE_THREADS];
    atomic_size_t unstarted_count = function_count;
    for (size_t i = 0; i < function_count; i++) {
        uint64_t max_delay = UINT64_C(1) << next_random(&seed) % 15;
        threads[i] = (race_thread){.function = functions[i],
                                   .arg = arg,
                                   .unstarted_count = &unstarted_count,
                                   .start_delay = next_random(&seed) % max_delay};
        if (pthread_create(&threads[i].thread, nullptr, run_thread, &threads[i])) abort();
    }
    for (size_t i = 0; i < function_count; i++) pthread_join(threads[i].thread, nullptr);
}

bool race_should_continue(int round, int max_round_count) {
    static int64_t deadline;
    if (round == 0) deadline = gyre_now() + GYRE_SECONDS(1);
    return round == 0 || (round < max_round_count && gyre_now() < deadline);
}
