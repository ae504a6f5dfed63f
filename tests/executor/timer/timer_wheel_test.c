/* Compares the timer wheel with a reference model that scans an array. */
#include "base/clock.h"
#include "executor/timer/timer_wheel.h"
#include "support/test.h"

enum { ENTRY_COUNT = 64, STEP_COUNT = 2000, SEED_COUNT = 120 };

typedef struct {
    gyre__timer_wheel_entry entry;
    enum { ABSENT, WAITING, DUE } state;
    int64_t deadline;
    long sequence_number;
} entry_model;

static gyre__timer_wheel wheel;
static entry_model models[ENTRY_COUNT];
static uint64_t seed;
static int64_t now;
static long next_sequence_number;

/* Returns durations of every magnitude up to `max_bits` bits, so that all levels are used. */
static int64_t get_random_duration(unsigned max_bits) {
    uint64_t value = next_random(&seed) << 8;
    return (int64_t)(value >> (63 - next_random(&seed) % max_bits));
}

static entry_model *find_first_in_state(unsigned state) {
    entry_model *first = nullptr;
    for (entry_model *candidate = models; candidate < models + ENTRY_COUNT; candidate++)
        if (candidate->state == state && (!first || candidate->deadline < first->deadline ||
                                          (candidate->deadline == first->deadline &&
                                           candidate->sequence_number < first->sequence_number)))
            first = candidate;
    return first;
}

static void remove_entry(entry_model *model) {
    if (model->state != ABSENT) gyre__timer_wheel_remove(&wheel, &model->entry);
    model->state = ABSENT;
}

static void set_entry(entry_model *model, unsigned max_bits) {
    uint64_t deadline_kind = next_random(&seed) % 8;
    int64_t duration = get_random_duration(max_bits);
    if (deadline_kind == 0)
        model->deadline = now - duration;
    else if (deadline_kind < 3)
        model->deadline = models[next_random(&seed) % ENTRY_COUNT].deadline;
    else
        model->deadline =
            deadline_kind == 3 && duration == 0 ? GYRE_FOREVER : gyre_time_after(now, duration);
    model->state = WAITING;
    model->sequence_number = next_sequence_number++;
    if (!gyre__timer_wheel_try_postpone(&wheel, &model->entry, model->deadline))
        gyre__timer_wheel_set(&wheel, &model->entry, model->deadline);
}

static void expire_entries() {
    gyre__timer_wheel_expire(&wheel, now);
    if (find_first_in_state(DUE)) return;
    for (entry_model *candidate = models; candidate < models + ENTRY_COUNT; candidate++)
        if (candidate->state == WAITING && candidate->deadline <= now) candidate->state = DUE;
    /* A next deadline at or before `now` would make the loop spin. */
    if (!find_first_in_state(DUE) && now != GYRE_FOREVER)
        assert_true(gyre__timer_wheel_get_next_deadline(&wheel) > now);
}

static void pop_entries(uint64_t max_count) {
    for (entry_model *due_model = nullptr; max_count-- && (due_model = find_first_in_state(DUE));
         due_model->state = ABSENT) {
        assert_true(gyre__timer_wheel_has_expired(&wheel));
        assert_ptr_equal(gyre__timer_wheel_pop_expired(&wheel), &due_model->entry);
    }
}

static void check_wheel() {
    const entry_model *due_model = find_first_in_state(DUE),
                      *first = due_model ? due_model : find_first_in_state(WAITING);
    assert_int_equal(gyre__timer_wheel_has_expired(&wheel), due_model != nullptr);
    int64_t next_deadline = gyre__timer_wheel_get_next_deadline(&wheel);
    assert_true(first ? next_deadline <= first->deadline : next_deadline == GYRE_FOREVER);
}

static void run_random_step(unsigned max_bits) {
    entry_model *model = &models[next_random(&seed) % ENTRY_COUNT];
    uint64_t action = next_random(&seed) % 10;
    if (action < 6) {
        set_entry(model, max_bits);
    } else if (action < 8) {
        remove_entry(model);
    } else {
        now = gyre_time_after(now, get_random_duration(max_bits < 52 ? max_bits : 52));
        expire_entries();
        pop_entries(next_random(&seed) % 16);
    }
    check_wheel();
}

/* Contract: timer-order */
static void entries_expire_in_the_order_of_the_model(void **) {
    for (unsigned run_number = 1; run_number <= SEED_COUNT; run_number++) {
        seed = run_number;
        now = get_random_duration(62);
        gyre__timer_wheel_init(&wheel);
        for (int i = 0; i < ENTRY_COUNT; i++) models[i] = (entry_model){};
        for (int i = 0; i < STEP_COUNT; i++) run_random_step(4 + run_number % 60);
        pop_entries(ENTRY_COUNT);
        now = GYRE_FOREVER;
        expire_entries();
        pop_entries(ENTRY_COUNT);
        check_wheel();
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_expire_in_the_order_of_the_model),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
