/* Evaluates an unfused graph one row at a time, in double precision.
 *
 * It rounds to BF16 where the kernels store BF16: the inputs of matrices, q, k and v, and with
 * one backend each expert's results. What is left between the two is the order of sums, and
 * attention's rounded probabilities. */
#ifndef MOEC_TESTS_KERNELS_REFERENCE_H
#define MOEC_TESTS_KERNELS_REFERENCE_H

#include "passes/ir/ir.h"

enum {
    REFERENCE_MAX_SEQUENCES = 32,
    REFERENCE_MAX_LAYERS = 2,
    REFERENCE_MAX_TOP_K = 16,
};

typedef struct {
    ir_graph graph;
    double **values[IR_MAX_FUNCTIONS];
    bool rounds_expert_results;
    const double *carried;
    const double *normed; /* The last norm's result, which is BF16 values times the next. */
    double norm_factor;
    moec_bytes caches[REFERENCE_MAX_SEQUENCES]
                     [REFERENCE_MAX_LAYERS]; /* double [position, 2, width] */
    int experts[REFERENCE_MAX_TOP_K];        /* Those that the last row chose. */
} reference;

/* Copies the graph, since the passes rewrite them. The weights stay the graph's. */
void reference_open(reference *out_self, const ir_graph *graph);
void reference_close(reference *self);

/* A sequence's rows must come in order. The logits are valid until the next call. */
const double *reference_row(reference *self, int sequence, int position, int token);

#endif
