/* Tells the device what the scheduler has chosen: slots, pages, states, and the rows or chains. */
#ifndef MOEC_ENGINE_STEP_STAGING_H
#define MOEC_ENGINE_STEP_STAGING_H

#include "runtime/engine/masks.h"
#include "runtime/engine/scheduler.h"

/* The host's buffers in which a step is put together. All queued steps use the same ones. */
typedef struct {
    const plan_file *plan;
    executor *device;
    engine_sizes sizes;
    size_t clock_count;
    moerun_forcing forcing;
    step_header *step; /* The step's rows follow this header. */
    step_chains chains;
    int chains_buffer;
    uint32_t *token_states;
    mask_batch masks;
    /* The device has the first `known_places` of these. */
    state_places places[STEP_MAX_SEQUENCES];
    uint32_t known_places;
} step_staging;

/* Close it after a failure too. */
MOEC_MUST_USE moec_status step_staging_open(step_staging *self, const plan_file *plan,
                                            executor *device, const engine_sizes *sizes,
                                            moec_error *err);
void step_staging_close(step_staging *self);

/* Writes what has changed of the sequences' slots, page tables and places of states. */
MOEC_MUST_USE moec_status step_staging_write_sequences(step_staging *self, prefix_cache *cache,
                                                       const step_choice *choice, moec_error *err);

/* One of these two follows, once `step` has its head rows. The second is for a decode step that the
 * device must place. */
MOEC_MUST_USE moec_status step_staging_write_rows(step_staging *self, const page_pool *pools,
                                                  const step_choice *choice, moec_error *err);
MOEC_MUST_USE moec_status step_staging_write_chains(step_staging *self, const step_choice *choice,
                                                    moec_error *err);

#endif
