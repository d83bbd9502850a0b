/* Decides how many drafts each sequence of a decode step gets.
 *
 * It takes the length that gives most tokens for the step's estimated time, by the share of drafts
 * that have stood lately. When that is none, it still tries one now and then, ever more seldom,
 * since otherwise it could not learn that the text has changed. */
#ifndef MOEC_DRAFTS_DRAFTER_H
#define MOEC_DRAFTS_DRAFTER_H

#include "runtime/engine/drafts/step_cost.h"
#include "runtime/engine/request/sequence.h"

enum {
    /* A longer match is a better guess, so lookup has a grade for each power of two of its length.
     * A draft model has only the first. */
    DRAFT_GRADES = 5,
};

/* Of a grade's latest drafts, with the older ones counting less. */
typedef struct {
    double accepted;
    double judged; /* A draft is judged only if those before it stood. */
} draft_record;

/* One that is {0} never drafts. */
typedef struct {
    engine_sizes sizes;
    bool has_fixed_length;
    step_costs costs;
    draft_record records[DRAFT_GRADES];
    uint32_t steps_without; /* The steps that could have had drafts, since the last that had. */
    uint32_t trial_period;
} drafter;

/* One sequence of a step. */
typedef struct {
    sequence *owner;
    uint32_t room; /* For so many drafts. */
    /* drafter_choose sets these two. */
    uint32_t count;
    uint32_t grade;
} draft_offer;

/* Close it after a failure too. */
MOEC_MUST_USE moec_status drafter_open(drafter *self, const plan_file *plan,
                                       const engine_sizes *sizes, bool has_fixed_length,
                                       moec_error *err);
void drafter_close(drafter *self);

/* With lookup, it also leaves each sequence's guesses. */
void drafter_choose(drafter *self, draft_offer *offers, uint32_t count);
void drafter_observe(drafter *self, uint32_t grade, uint32_t drafted, uint32_t accepted);

#endif
