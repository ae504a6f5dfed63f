/* How tasks, completions and wake-ups reach a loop that sleeps and terminates. The inlines have the
 * names of functions in src/executor/{task,loop,shutdown}. Each step is one atomic operation,
 * together with any adjacent lock or unlock, which keeps the state space small.
 *
 * Memory is sequentially consistent here, so ThreadSanitizer checks the weaker orderings. Timers
 * and selector rebuilds are not modelled. The end-of-turn queue is a second instance of this queue,
 * and a batch is a locked push of several tasks.
 *
 * The caller defines:
 *   REMOTE_TASKS  the number of tasks, which PRODUCERS threads share
 *   LOCAL_TASKS   the number of tasks that the loop may submit to itself
 *   POSTS         1 for a thread that posts a completion, otherwise 0
 *   TRIMS         how often the loop may free its chunk
 *   LIMIT         the task limit
 *   SHUTDOWN_RACE 0 if the shutdown request waits for the producers, otherwise 1
 *
 * A lost wake-up appears as an invalid end state. Each FAULT_ macro injects one known bug. */

#define TASKS (REMOTE_TASKS + LOCAL_TASKS)
#define CHUNK_CAPACITY 3 /* the first slot needs the lock; producers can race for the others */
#define LOCAL_CAPACITY 1
#define NO_INDEX 255

#define RUNNING 0
#define DRAINING 1
#define CLOSING 2

#define EMPTY 0
#define POSTED 1
#define CLOSED 2

/* The shared queue. A slot holds its task's number plus 1, or 0 until published. `slot_base` is the
 * number of the chunk that producers write to. */
byte tail, head, claim_end, write_end, slot_base, slots[TASKS + TRIMS];
bool is_tail_locked, is_closed, is_queue_locked;

/* The local queue holds a task's number plus 1, or 0 if it is empty. */
byte local_task, insert_index = NO_INDEX;

/* wakeup.h and completion_queue.h */
bool is_sleeping, has_prepared_to_sleep, has_state_changed;
byte remote_completions;
short unsent_count; /* wake-ups acquired minus wake-ups sent */

/* The selector. `has_event` is the eventfd's edge, which one wait consumes. */
bool is_selector_open = true, has_event;

byte phase;
bool is_immediate;

/* Used only in assertions. The sets have one bit for each task. */
byte accepted_set, returned_set, run_set, predecessor_set[TASKS];
byte completion_run_count, acquired_count, finished_producer_count;

#define BIT(task) (1 << (task))
#define LENGTH (tail - head + (local_task != 0))
#define HAS_WORK (LENGTH > 0 || remote_completions == POSTED || has_state_changed)
#define IS_ALL_WORK_DONE \
    (finished_producer_count == PRODUCERS && LENGTH == 0 && completion_run_count == POSTS)

inline record_acquisition() {
    is_sleeping = false;
    must_wake = true;
    acquired_count++;
    assert(acquired_count == 1)
}

/* The load before the exchange is only an optimization, so both are one step. */
inline try_acquire_wakeup() {
    if
#ifdef FAULT_ACQUIRE_WITHOUT_EXCHANGE /* within one sleep, so that no other check fails first */
    :: is_sleeping -> d_step { if :: has_prepared_to_sleep -> record_acquisition() :: else fi }
#else
    :: d_step { is_sleeping -> record_acquisition() }
#endif
    :: !is_sleeping
    fi
}

inline send_wakeup() {
    if
    :: d_step { must_wake -> assert(is_selector_open); has_event = true; must_wake = false };
        unsent_count--
    :: !must_wake
    fi
}

inline wake() {
    try_acquire_wakeup();
    send_wakeup()
}

inline queue_close() {
    d_step { !is_queue_locked -> is_tail_locked = true; is_closed = true }
}

/* Only a local push that races with a producer can exceed the limit. */
inline record_acceptance() {
    accepted_set = accepted_set | BIT(task);
    assert(LENGTH <= LIMIT + (LOCAL_TASKS > 0))
}

inline push_tasks_locked() {
    if
    :: phase == CLOSING || is_closed
    :: d_step { !is_queue_locked && !is_closed -> is_queue_locked = true; is_tail_locked = true };
        if
        :: LENGTH >= LIMIT -> d_step { is_tail_locked = false; is_queue_locked = false }
        :: d_step {
                LENGTH < LIMIT ->
                if
                :: tail == write_end -> slot_base++; write_end = write_end + CHUNK_CAPACITY
                :: else
                fi;
                slots[tail] = task + 1
            };
            d_step {
                claim_end = head + LIMIT - (LOCAL_TASKS > 0) * LOCAL_CAPACITY;
                claim_end = (claim_end < write_end -> claim_end : write_end)
            };
            d_step { tail++; is_tail_locked = false; is_queue_locked = false; record_acceptance() };
            wake()
        fi
    fi
}

inline claim_and_publish() {
    do
    :: index = (is_tail_locked -> NO_INDEX : tail);
        if
        :: d_step { index >= claim_end -> index = 0 }; push_tasks_locked(); break
        :: d_step { index < claim_end -> base = slot_base };
            if
            :: d_step {
                    !is_tail_locked && tail == index ->
                    assert(base == slot_base);
                    base = 0;
                    tail++;
                    record_acceptance()
                };
                try_acquire_wakeup();
                d_step { slots[index] = task + 1; index = 0 };
                send_wakeup();
                break
            :: d_step { is_tail_locked || tail != index -> index = 0; base = 0 }
            fi
        fi
    od;
    skip /* Spin does not allow `break` to jump into the caller's next d_step. */
}

/* A task must run after every task whose submission returned before its own began. */
#if POSTS /* The other searches check the order. */
#define BEGIN_SUBMISSION skip
#define END_SUBMISSION skip
#else
#define BEGIN_SUBMISSION predecessor_set[task] = returned_set
#define END_SUBMISSION returned_set = returned_set | (accepted_set & BIT(task))
#endif

proctype producer(byte task) {
    byte index, base;
    bool must_wake;
    do
    :: d_step { task < REMOTE_TASKS -> BEGIN_SUBMISSION };
        claim_and_publish();
        d_step { END_SUBMISSION; task = task + PRODUCERS }
    :: d_step { task >= REMOTE_TASKS -> finished_producer_count++ }; break
    od
}

proctype poster() {
    bool must_wake;
    if
    :: d_step { remote_completions == EMPTY -> remote_completions = POSTED }; wake()
    :: d_step { remote_completions == CLOSED -> completion_run_count++ } /* inline */
    fi
}

/* Its notification would hide a lost wake-up, so in some runs it first waits for all work. */
proctype shutdown_requester() {
    bool must_wake;
    if
    :: SHUTDOWN_RACE
    :: true -> IS_ALL_WORK_DONE
    fi;
    if
    :: d_step { phase == RUNNING -> phase = DRAINING }
    :: is_immediate = true; queue_close(); phase = CLOSING
    fi;
    has_state_changed = true;
    wake()
}

inline finish_sleep() {
    d_step {
        if
        :: !is_sleeping -> unsent_count++
        :: else -> is_sleeping = false
        fi;
        has_prepared_to_sleep = false;
        acquired_count = 0
    }
}

/* A wait may return spuriously, but need not. */
inline block_on_selector() {
    d_step { has_prepared_to_sleep = true; is_sleeping = true };
#ifndef FAULT_NO_RECHECK
    if
    :: LENGTH > 0 -> goto awake
    :: else
    fi;
    if
    :: remote_completions == POSTED -> goto awake
    :: else
    fi;
    if
    :: has_state_changed -> goto awake
    :: else
    fi;
#endif
    if
    :: true -> d_step { has_event -> has_event = false }
    :: true
    fi;
awake:
    finish_sleep()
}

inline run_completions() {
    d_step {
        if
        :: remote_completions == POSTED -> remote_completions = EMPTY; completion_run_count++
        :: else
        fi
    }
}

/* gyre_loop_submit on the loop's thread. `task` is the next local task. */
inline submit_locally() {
    d_step {
        task < TASKS ->
        BEGIN_SUBMISSION;
        if
        :: !local_task && !is_tail_locked && tail - head <= LIMIT / 2 -> insert_index = tail
        :: else
        fi
    };
    if
    :: !local_task && !is_tail_locked && insert_index == tail ->
        d_step { local_task = task + 1; record_acceptance() }
    :: else -> claim_and_publish()
    fi;
    d_step { END_SUBMISSION; task++ }
}

inline record_run(number) {
    assert(accepted_set & ~run_set & BIT(number));
    assert((predecessor_set[number] & ~run_set) == 0);
    predecessor_set[number] = 0;
    run_set = run_set | BIT(number);
    remaining_count--
}

#ifdef FAULT_LOCAL_TASK_RUNS_FIRST
#define IS_LOCAL_NEXT (local_task != 0)
#else
#define IS_LOCAL_NEXT (local_task && head == insert_index)
#endif

/* Any callback may submit a task. The pass stops early at a slot that is not yet published. */
inline run_tasks() {
    do
    :: d_step {
            remaining_count && IS_LOCAL_NEXT ->
            record_run(local_task - 1);
            local_task = 0
        }
    :: d_step {
            remaining_count && !IS_LOCAL_NEXT && slots[head] ->
            record_run(slots[head] - 1);
            slots[head] = 0;
            head++
        }
#if LOCAL_TASKS
    :: submit_locally()
#endif
    :: d_step {
            !remaining_count || (!IS_LOCAL_NEXT && !slots[head]) ->
            remaining_count = 0
        };
        break
    od;
    skip
}

/* free_read_chunk_if_empty */
inline trim_queue() {
    d_step { trim_count < TRIMS && !is_queue_locked && !is_closed && LENGTH == 0 ->
        trim_count++;
#ifndef FAULT_TRIM_SKIPS_NO_INDEX
        tail++;
        head++;
#endif
        claim_end = tail;
        write_end = tail;
        slot_base++
    }
}

proctype loop() {
    byte index, base, remaining_count, trim_count, earlier_set, task = REMOTE_TASKS;
    bool must_wake, has_drain_begun;
    do
    ::  /* A strategy may block although work is pending. A poll may consume the event. */
        if
        :: block_on_selector()
        :: d_step { HAS_WORK -> has_event = false }
        fi;

        remaining_count = LENGTH;
        run_completions();
        run_tasks();
#if TRIMS
        if
        :: trim_queue()
        :: true
        fi;
#endif

        /* gyre__loop_advance_shutdown */
        has_state_changed = false;
        if
        :: phase == RUNNING
        :: else ->
            d_step {
                earlier_set = (has_drain_begun -> earlier_set : accepted_set);
                has_drain_begun = true
            };
            if
            :: is_immediate || (earlier_set & ~run_set) == 0 -> earlier_set = 0; break
            :: else
            fi
        fi
    od;

    /* gyre__loop_terminate */
    queue_close();
    phase = CLOSING;
    run_completions();
    do
    :: d_step { LENGTH > 0 && (IS_LOCAL_NEXT || slots[head]) ->
            remaining_count = LENGTH
        };
        run_tasks()
    :: LENGTH == 0 -> break
    od;
#ifndef FAULT_NO_WAIT_FOR_SENDERS
    (unsent_count == 0);
#endif
    is_selector_open = false;
    do
    :: d_step { remote_completions == EMPTY -> remote_completions = CLOSED }; break
    :: remote_completions == POSTED -> run_completions()
    od
}

init {
    atomic {
        run shutdown_requester();
        run loop();
        run producer(0);
#if PRODUCERS > 1
        run producer(1);
#endif
#if POSTS
        run poster()
#endif
    };
    d_step {
        _nr_pr == 1 ->
        assert(run_set == accepted_set);
        assert(completion_run_count == POSTS)
    }
}
