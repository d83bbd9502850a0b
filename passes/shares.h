/* What each rank gets of a fused graph's heads, columns, experts, tokens and layers. */
#ifndef MOEC_PASSES_SHARES_H
#define MOEC_PASSES_SHARES_H

#include "passes/ir/ir.h"
#include "runtime/plan/split.h"

typedef struct {
    int first;
    int count; /* 0: there is too little for every rank to have some. */
} share;

typedef struct {
    share queries;
    share keys; /* Where ranks outnumber these heads, several have the same one. */
} head_share;

/* The first ranks get one more where it does not divide. */
share share_evenly(int total, int ranks, int index);

/* Of the columns that a matrix reads, cut only where its blocks of scales end. */
share share_columns(const ir_matrix *matrix, int ranks, int index);

/* `attend` is in `graph`. */
head_share share_heads(const ir_graph *graph, const ir_op *attend, int ranks, int index);

/* Every share has the same size, so the last ones may run past the end. */
share share_tokens(int vocabulary, int ranks, int index);

/* Refuses a split that leaves some rank without a share, and names the nearest that would not. */
MOEC_MUST_USE moec_status shares_check(const ir_graph *graph, const plan_split *split,
                                       moec_error *err);

#endif
