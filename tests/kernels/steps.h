/* Runs one step on a rig, and holds every row of it against the reference.
 *
 * Scratch memory is NaN beforehand, so padded rows have NaN activations and router logits. They
 * must leave the cache, the routing record and the counters as they were. */
#ifndef MOEC_TESTS_KERNELS_STEPS_H
#define MOEC_TESTS_KERNELS_STEPS_H

#include "tests/kernels/rig.h"

/* On |logits - reference| / |reference|. */
typedef struct {
    double each_row;
    double mean; /* In a step of enough rows. */
} error_limits;

typedef struct {
    plan_program_kind kind;
    int rows[REFERENCE_MAX_SEQUENCES]; /* How many come next from each sequence. */
    error_limits tolerance;
    int nan_row; /* If not 0, this row takes NAN_TOKEN. */
    /* So many of each sequence's first rows are STEP_CACHE_ONLY. The step's first must then have
     * been skipped. */
    int cache_only_rows[REFERENCE_MAX_SEQUENCES];
} test_step;

/* Now and then a sum in another order rounds to the next BF16 value, and that sets off more in the
 * next matrix. Two roundings that differ everywhere would stay below 2^-8, but most rows have none.
 */
#define PRODUCT_TOLERANCE ((error_limits){0x1p-8, 5e-4})
/* Rounded probabilities do make every later rounding differ, and there are three in all. */
#define ATTENTION_TOLERANCE ((error_limits){0x1p-7, 0x1p-8})

void check_step(test_rig *rig, test_step step);

/* A decode step of the first `sequences` sequences. */
void check_decode(test_rig *rig, int sequences, error_limits tolerance);
/* A prefill step of sequence 0. */
void check_prefill(test_rig *rig, int rows, error_limits tolerance);

#endif
