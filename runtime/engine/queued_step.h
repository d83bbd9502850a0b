/* A step on its way through the device: what was queued for it, and where its results go. */
#ifndef MOEC_ENGINE_QUEUED_STEP_H
#define MOEC_ENGINE_QUEUED_STEP_H

#include "runtime/engine/step_staging.h"

typedef enum {
    HEAD_SAMPLES,
    HEAD_VERIFIES, /* It samples after a draft, which counts only if that stands. */
    HEAD_SCORES,
    HEAD_FILLS, /* Keeps a decode step's head row i on row i; the result is not used. */
} head_purpose;

typedef struct {
    step_head_row row;
    uint32_t part;
    head_purpose purpose;
} head_task;

typedef struct {
    step_choice choice;
    program_list programs; /* Those that have been queued for the current slice. */
    int body;
    int head; /* This is the head program of the current slice, or EXECUTOR_NO_PROGRAM. */
    head_task *tasks;
    uint32_t task_count;
    /* The head takes the tasks a slice at a time. Only scoring ever needs a second slice. */
    uint32_t slice_start;
    uint32_t slice_count;
    bool awaits_masks; /* The slice's head is not queued yet. */
    bool awaits_rows;  /* The masks depend on drafts, which arrive in `placed_rows`. */
    bool reads_logits;
    bool reads_routing;
    bool reads_clocks;
    bool is_sampled;
    uint64_t mark;
    double queued_at;

    step_row placed_rows[STEP_MAX_SEQUENCES];
    step_result results[STEP_MAX_HEAD_ROWS];
    uint32_t refined_parts; /* Of a sampled step: what its sketched head read of the true one. */
    float *logits;          /* These three are allocated when first wanted. */
    int32_t *routing;
    uint64_t *clocks;
} queued_step;

/* Close it after a failure too. */
MOEC_MUST_USE moec_status queued_step_open(queued_step *self, const step_staging *shared,
                                           moec_error *err);
void queued_step_close(queued_step *self);

/* Queues `choice` with the first slice of the head. The caller sets `is_sampled` and
 * `reads_clocks`. A plain decode step is one write, one run, one read and one mark. A choice
 * without parts runs only its body, on padded rows, and leaves nothing to wait for. */
MOEC_MUST_USE moec_status queued_step_queue(queued_step *self, step_staging *shared,
                                            prefix_cache *cache, moec_error *err);

/* While a step has more slices, no other step may be queued, since that would overwrite what the
 * body left for the head. */
bool queued_step_has_more_slices(const queued_step *self);
MOEC_MUST_USE moec_status queued_step_queue_next_slice(queued_step *self, step_staging *shared,
                                                       moec_error *err);

/* Queues the head of a step that awaits masks, once they are in `shared`. Nothing else may be
 * queued between its body and this. */
MOEC_MUST_USE moec_status queued_step_queue_masked_head(queued_step *self, step_staging *shared,
                                                        moec_error *err);
/* Gives the sequence that task slice_start + index needs a mask from, or NULL. */
sequence *queued_step_mask_owner(const queued_step *self, uint32_t index);

/* Call this before making a step's masks. */
MOEC_MUST_USE moec_status queued_step_wait_for_drafts(queued_step *self, const step_staging *shared,
                                                      moec_error *err);
/* Gives the drafts that follow a task which needs a mask. */
uint32_t queued_step_drafts(const queued_step *self, uint32_t index, int32_t *out_drafts);

/* These two are for task slice_start + index, once the mark has been waited for. The first counts
 * the drafts after it that stand. */
uint32_t queued_step_accepted(const queued_step *self, uint32_t index);
position_outcome queued_step_outcome(const queued_step *self, const step_staging *shared,
                                     uint32_t index);

/* Drops the results of a sequence that has ended. */
void queued_step_forget(queued_step *self, const sequence *ended);

#endif
