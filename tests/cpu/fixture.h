/* What the tests of the CPU kernels share. */
#ifndef MOEC_TESTS_CPU_FIXTURE_H
#define MOEC_TESTS_CPU_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdlib.h>

#include "runtime/cpu/kernels/kernels.h"

static inline int random_below(uint64_t *seed, int limit)
{
    return (int)(mix_bits((*seed)++) % (uint64_t)limit);
}

/* From -1 to 1. */
static inline float random_float(uint64_t *seed)
{
    return (float)random_below(seed, 1 << 24) * 0x1p-23F - 1;
}

/* Each is its own allocation, so that a sanitizer sees a kernel step outside it. */
static inline void *zeros(size_t count, size_t item_bytes)
{
    void *memory = calloc(MOEC_MAX(count, 1), item_bytes);
    if (!memory)
        abort();
    return memory;
}

static inline float *random_floats(uint64_t *seed, size_t count, float scale)
{
    float *values = zeros(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = scale * random_float(seed);
    return values;
}

static inline cpu_machine open_machine(int threads, const vector_functions *vector)
{
    cpu_machine machine = {.vector = vector};
    moec_error err;
    assert_int_equal(pool_open(threads, &machine.pool, &err), MOEC_OK);
    return machine;
}

/* Fails for NaN too. */
static inline void expect_near(double value, double expected, double tolerance)
{
    if (!(fabs(value - expected) <= tolerance))
        fail_msg("%.9g is not within %.3g of %.9g", value, tolerance, expected);
}

#endif
