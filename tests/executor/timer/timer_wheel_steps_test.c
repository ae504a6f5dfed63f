/* Expiries that take many steps, with entries set and removed between the steps. */
#include "executor/timer/timer_wheel.h"
#include "support/test.h"

enum {
    ENTRY_COUNT = 8 * GYRE__WHEEL_ENTRIES_PER_STEP,
    MAX_RANGE_BITS = 48,
    EXPIRY_COUNT = 4,
    CHANGES_PER_STEP = 40
};

typedef struct {
    gyre__timer_wheel_entry entry;
    bool is_present;
    long sequence_number;
} entry_model;

static gyre__timer_wheel wheel;
static entry_model models[ENTRY_COUNT];
static uint64_t seed, deadline_range;
static int64_t now;
static long last_sequence_number;

static void set_entry(entry_model *model, int64_t deadline) {
    model->is_present = true;
    model->sequence_number = ++last_sequence_number;
    if (!gyre__timer_wheel_try_postpone(&wheel, &model->entry, deadline))
        gyre__timer_wheel_set(&wheel, &model->entry, deadline);
}

static int64_t get_random_deadline(int64_t start_time) {
    return start_time + (int64_t)(next_random(&seed) % deadline_range);
}

static void change_random_entries() {
    for (int i = 0; i < CHANGES_PER_STEP; i++) {
        entry_model *model = &models[next_random(&seed) % ENTRY_COUNT];
        if (model->is_present && i % 2) {
            gyre__timer_wheel_remove(&wheel, &model->entry);
            model->is_present = false;
        } else {
            set_entry(model, get_random_deadline(now - (int64_t)deadline_range / 2));
        }
    }
}

/* Checks that an expiry yields, in order, exactly the entries that were due at its start and have
 * not been modified since. Returns the number of steps. */
static int run_and_check_expiry() {
    long initial_sequence_number = last_sequence_number, previous_sequence_number = 0;
    int64_t previous_deadline = INT64_MIN;
    int step_count = 0;
    for (; step_count == 0 || wheel.expiry_in_progress; step_count++) {
        gyre__timer_wheel_expire(&wheel, now + step_count);
        while (gyre__timer_wheel_has_expired(&wheel)) {
            entry_model *expired_model =
                GYRE__CONTAINER(gyre__timer_wheel_pop_expired(&wheel), entry_model, entry);
            int64_t deadline = expired_model->entry.deadline;
            assert_true(expired_model->is_present && deadline <= now &&
                        expired_model->sequence_number <= initial_sequence_number);
            assert_true(deadline > previous_deadline ||
                        (deadline == previous_deadline &&
                         expired_model->sequence_number > previous_sequence_number));
            previous_deadline = deadline;
            previous_sequence_number = expired_model->sequence_number;
            expired_model->is_present = false;
        }
        if (wheel.expiry_in_progress)
            assert_true(gyre__timer_wheel_get_next_deadline(&wheel) <= now);
        change_random_entries();
    }
    for (entry_model *model = models; model < models + ENTRY_COUNT; model++)
        assert_false(model->is_present && model->sequence_number <= initial_sequence_number &&
                     model->entry.deadline <= now);
    return step_count;
}

/* Contract: timer-order */
static void an_incremental_expiry_keeps_the_order(void **) {
    for (seed = 1, deadline_range = 2; deadline_range < UINT64_C(1) << MAX_RANGE_BITS;
         deadline_range *= 4) {
        now = get_random_deadline(INT64_C(1) << 50);
        gyre__timer_wheel_init(&wheel);
        for (int i = 0; i < ENTRY_COUNT; i++) models[i] = (entry_model){};
        for (int round = 0; round < EXPIRY_COUNT; round++) {
            /* Alternates between random deadlines, which descend through the levels, and sorted
             * deadlines. */
            for (int i = 0; i < ENTRY_COUNT; i++)
                set_entry(&models[i],
                          round % 2 ? now + (int64_t)(deadline_range * (uint64_t)i / ENTRY_COUNT)
                                    : get_random_deadline(now));
            now += (int64_t)deadline_range * 3 / 4;
            assert_true(run_and_check_expiry() > 1);
        }
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_incremental_expiry_keeps_the_order),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
