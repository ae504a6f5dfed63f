/* Callbacks in rotation, for gyre-bench and the C and C++ peers. A real program passes many
 * different functions to a loop, so a workload with one function would overstate the benefit of
 * branch prediction and of any fast path for repeated functions. */
#ifndef BENCH_ROTATION_H
#define BENCH_ROTATION_H

#include <stddef.h>

static constexpr size_t CALLBACK_COUNT = 8;

/* Marks the body that the callbacks share. Each callback gets a copy, and makes no extra call. */
#define CALLBACK_BODY [[gnu::always_inline]] static inline

/* Emits no instruction, but keeps the compiler from merging functions that differ in `index`. */
#define PREVENT_MERGING(index) __asm__ volatile("" : : "i"(index))

#define DEFINE_CALLBACK(name, index, result_type, parameters, ...)                                 \
    static result_type name##_##index parameters {                                                 \
        [[maybe_unused]] constexpr size_t own_index = (index);                                     \
        [[maybe_unused]] constexpr size_t next_index = ((index) + 1) % CALLBACK_COUNT;             \
        PREVENT_MERGING(index);                                                                    \
        __VA_ARGS__;                                                                               \
    }

/* Defines the array `name` of CALLBACK_COUNT distinct functions, whose body is the last argument.
 * In the body, `own_index` and `next_index` are the indexes of the function and its successor. */
#define DEFINE_CALLBACKS(name, result_type, parameters, ...)                                       \
    typedef result_type name##_fn parameters;                                                      \
    static name##_fn name##_0, name##_1, name##_2, name##_3, name##_4, name##_5, name##_6,         \
        name##_7;                                                                                  \
    static name##_fn *const name[CALLBACK_COUNT] = {name##_0, name##_1, name##_2, name##_3,        \
                                                    name##_4, name##_5, name##_6, name##_7};       \
    DEFINE_CALLBACK(name, 0, result_type, parameters, __VA_ARGS__)                                 \
    DEFINE_CALLBACK(name, 1, result_type, parameters, __VA_ARGS__)                                 \
    DEFINE_CALLBACK(name, 2, result_type, parameters, __VA_ARGS__)                                 \
    DEFINE_CALLBACK(name, 3, result_type, parameters, __VA_ARGS__)                                 \
    DEFINE_CALLBACK(name, 4, result_type, parameters, __VA_ARGS__)                                 \
    DEFINE_CALLBACK(name, 5, result_type, parameters, __VA_ARGS__)                                 \
    DEFINE_CALLBACK(name, 6, result_type, parameters, __VA_ARGS__)                                 \
    DEFINE_CALLBACK(name, 7, result_type, parameters, __VA_ARGS__)                                 \
    static_assert(CALLBACK_COUNT == 8)

/* The function of `callbacks` for operation number `index`. */
#define SELECT_CALLBACK(callbacks, index) ((callbacks)[(size_t)(index) % CALLBACK_COUNT])

#endif
