/* Decides which rows of which sequences make up each step. It never talks to the device.
 *
 * Sequences are admitted in order of arrival, once a slot and the pages for their prompt are free.
 * When a running one needs a page and there is none, the newest is paused: it loses its slot and
 * pages, and waits at the front to go on from what is still cached. The oldest is never paused, so
 * each one ends.
 *
 * With several stages, a sampled token comes back through the host, so its sequence sits out until
 * then. A step takes only a share of the sequences, which leaves the others for the next ones.
 *
 * In a decode step, drafts take only pages that are spare. Until the host has read how many of them
 * stood, it knows a sequence's position only roughly, which is too little for a prefill body. So
 * such a sequence sits out one step of those.
 *
 * Slots and pages are reused as soon as their last step is queued, which is safe because the
 * executor keeps the order of its calls. */
#ifndef MOEC_ENGINE_SCHEDULER_H
#define MOEC_ENGINE_SCHEDULER_H

#include "runtime/engine/cache/prefix_cache.h"
#include "runtime/engine/drafts/drafter.h"

/* Consecutive rows of one sequence. */
typedef struct {
    sequence *owner; /* NULL once it has ended. */
    uint32_t first_position;
    uint32_t row_count;
    uint32_t draft_count; /* So many further rows follow. */
    uint32_t draft_grade;
    uint32_t cache_only_rows; /* No head reads so many of the first. The queued step sets it. */
} step_part;

typedef struct {
    bool uses_prefill_body;
    uint32_t row_count; /* It includes the drafts. */
    uint32_t draft_count;
    /* The body may be larger than the rows need, if another replica needs a larger bucket. */
    uint32_t body_rows;
    uint32_t prompt_row_count;
    uint32_t part_count; /* With 0, there is nothing to run now. */
    step_part parts[STEP_MAX_SEQUENCES];
} step_choice;

typedef struct {
    engine_sizes sizes;
    uint32_t stages;
    prefix_cache cache;
    drafter drafter; /* Its owner opens it. */
    /* Both lists have the oldest first, and every running sequence is older than any waiting
     * one. */
    sequence_list waiting;
    sequence_list running;
    uint32_t waiting_count;
    uint32_t running_count;
    bool slot_is_taken[STEP_MAX_SEQUENCES];
    bool decode_is_owed;
    bool decode_was_owed; /* This is the state before the last choice, for scheduler_put_off. */
    uint64_t pauses;
    uint64_t cached_tokens;
} scheduler;

/* `idle_limit` is the prefix cache's. Close the scheduler after a failure too. */
MOEC_MUST_USE moec_status scheduler_open(scheduler *self, const plan_file *plan,
                                         const engine_sizes *sizes, uint32_t idle_limit,
                                         moec_error *err);
void scheduler_close(scheduler *self);

void scheduler_add(scheduler *self, sequence *arrival);
void scheduler_remove(scheduler *self, sequence *leaver);

/* Gives each chosen row its pages. */
void scheduler_choose(scheduler *self, step_choice *out_choice);
/* Empties the choice that was just made. Its rows keep their pages, and their turn. */
void scheduler_put_off(scheduler *self, step_choice *choice);
/* Moves the chosen sequences on. Call it once the step is queued. */
void scheduler_advance(scheduler *self, const step_choice *choice);

#endif
