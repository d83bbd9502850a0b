/* Estimates how long a decode step takes, from its launches and the bytes that they declare.
 * Nothing is timed, so the same requests always get the same steps. */
#ifndef MOEC_DRAFTS_STEP_COST_H
#define MOEC_DRAFTS_STEP_COST_H

#include "runtime/executor/programs.h"

typedef struct {
    const plan_file *plan;
    /* By the index of a program that a decode step may run: its launches and dense weights. */
    double *program_seconds;
    /* These are summed over a body's layers. */
    double expert_bytes;
    double state_bytes;
    double key_bytes[STEP_MAX_CACHE_KINDS];
} step_costs;

typedef struct {
    uint32_t sequences;
    uint32_t mean_position;
    uint32_t drafts;
    /* The draft model runs so often, for so many sequences. */
    uint32_t passes;
    uint32_t drafting_sequences;
} step_shape;

/* The distinct experts of a layer that so many rows choose on this rank, if they route uniformly.
 */
double uniform_experts(const plan_file *plan, double rows);

/* The plan must be able to verify drafts. Close it after a failure too. */
MOEC_MUST_USE moec_status step_costs_open(step_costs *self, const plan_file *plan, moec_error *err);
void step_costs_close(step_costs *self);

/* The step's rows must fit a decode bucket. */
double step_costs_estimate(const step_costs *self, const engine_sizes *sizes, step_shape step);

#endif
