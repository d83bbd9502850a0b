/* The ways to run a mixture-of-experts layer. Each is a row; one is chosen per layer and bucket. */
#ifndef MOEC_LOWER_BACKEND_H
#define MOEC_LOWER_BACKEND_H

#include "passes/lower/lowering.h"

typedef struct {
    const moec_target *target;
    int tokens;
    int experts;
    ir_routing_rule rule;
    int hidden;
    int intermediate;
    int shared;   /* Further experts, which every token takes. */
    int matrices; /* In each expert: three, or two without a gate. */
    weight_format format;
    const char *keeps_16_bits; /* Why its activations may not be quantised, or NULL. */
    bool has_drafts; /* Most tokens are drafts, which share experts with their neighbours. */
} moe_problem;

typedef struct moe_backend {
    const char *name;
    /* NULL if it can run the layer; otherwise why it cannot. */
    const char *(*why_not)(const moe_problem *problem);
    double (*microseconds)(const moe_problem *problem);
    /* Its scratch is the temporaries that this asks for. */
    op_lowering *lower;
    bool leads_in_prefill; /* Where it can run, it takes every prefill bucket whatever the costs. */
} moe_backend;

/* Lowers an IR_EXPERTS through the backend that was chosen for its layer and bucket. */
op_lowering lower_experts;

/* The most rows that an IR_EXPERTS gets in a bucket: with a batch, those of every replica. */
int rows_of_experts(const moec_module *module, const ir_op *op, int bucket_rows);
moe_problem moe_problem_of(const moec_module *module, const ir_op *op, int tokens);
/* How many different experts the tokens choose, if routing is uniform. */
double moe_distinct_experts(const moe_problem *problem);
/* Of gate, up and down together. */
double moe_expert_bytes(const moe_problem *problem);

static inline int moe_pairs_per_token(const moe_problem *problem)
{
    return problem->rule.top_k + problem->shared;
}

static inline double moe_pairs(const moe_problem *problem)
{
    return (double)problem->tokens * moe_pairs_per_token(problem);
}

static inline double moe_operations(const moe_problem *problem)
{
    return 2 * problem->matrices * moe_pairs(problem) * problem->hidden * problem->intermediate;
}

#endif
